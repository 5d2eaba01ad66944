"""Lays a `Decision` out for people and programs. Nothing is measured or decided here.

The parts that every format shares are plain text, which each format escapes for itself:

- `settings`: how the numbers were made. They stand above the results.
- `tables`: the results, with one line for each metric, category and slice.
- `notes`: the sentences below the tables, on what limits the numbers.
- `verdict`: the closing lines, and which metric each gate is about.
- `causes`: what lies behind each failed gate, with the filters that list it.
- `items` and `exchange`: what happened to each reply, and its prompt and text.
- `meanings`: one sentence for each kind of metric, figure and mark.
- `baselines`: what to show once, and what for each, when a run has several baselines.
- `escape`: makes text from models and data files harmless.

The formats are `terminal` (read it first), `markdown`, `data` (JSON) and `html`. `github` and `comment` pass
the Markdown to GitHub Actions, and `comparison` has the further tables of `modeleval compare`. `outcome` is
what every command returns.
"""
