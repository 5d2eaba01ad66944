"""From what the scores show to a verdict: pass, or fail on a real regression and not on noise.

A *gate* is one thing that a run must pass, and is shown as one pytest test. Each metric that can be compared
with the baseline has a default gate, and where several share a tolerance the gate `whole run` tests them
together. A suite may add *limits* of its own, such as `above = 0.8`. A run passes if a gate passes and none
fails. If every gate is skipped it is `ungated`, which exits with 0 too.

Start with `verdict`, which calls the rest in this order:

1. `analysis.measure` (outside this package) gives a row for each metric and category, with its change from
   the baseline: the drop, its p values, and the moves of its units.
2. `levels` lists the run's statistical tests: one for each pool, metric and category.
3. `regressions` says whether each change fails: by its p, after the `correction` for many tests, or as one of
   the `collapses`. It also says what could have been detected.
4. `suite_gates` says which gates each suite has. `default_gates` words the default ones from step 3's
   results, and `limits` decides the suite's own. `trusted_judges` withholds a pass that rests on a judge
   which told no replies apart.

The results are the types in `report`. `early` passes or fails a run before all of its items have run, and
`quick_gates` has the gates of one that passed so.

Some words:

- An *item* is a question, asked in one or more *trials*. A *unit* is a cluster of items, or else one item.
- A unit's *move* is above zero if it was won, and below zero if it was lost. A metric's *scale* is what
  counts as 100 points: 1 for a rate.
- A *pool* is the metrics that share a tolerance, tested as one. Checks *of presence* have a pool of their
  own: `answered`, which is false for an empty reply, and how often a metric applies.
- A *category* is a topic within a suite, and is gated. A *slice* is any other grouping, and is not. A *class*
  is one of the right answers of a metric such as macro-F1.
- A *look* is one of several runs that share a budget of false alarms, as a training's checkpoints do. A row's
  `budget` is something else: a smaller limit on tokens, which is only reported.
- A *shard* is one machine's part of a run. It is gated once the parts are merged.
"""
