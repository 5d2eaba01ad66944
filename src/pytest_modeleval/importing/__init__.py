"""Turns the logs of lm-eval or Inspect into a run, so that `modeleval compare` can gate on them.

Nothing is scored again: the logs' scores stand as they are. Read it in this order:

1. `logs` has `import_run`, which finds the logs at a path and picks their reader.
2. `lm_eval_log` and `inspect_log` are the readers. Each gives a `LoggedTask` for every suite to be.
3. `logged` defines `LoggedTask`, and makes a run of a list of them.

`command` is `modeleval import`.
"""
