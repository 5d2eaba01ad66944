"""From what the scores show to a verdict: pass, or fail on a real regression and not on noise.

A *gate* is one thing that a run must pass, and is shown as one pytest test. With a baseline, every metric has
a default gate, and the gate `whole run` tests them together. A suite may add *limits* of its own, such as
`above = 0.8`. A run passes if no gate fails. Start with `verdict`, which calls the rest in this order:

1. `analysis.measure` (outside this package) gives a row for each metric and category, with its change from
   the baseline: the drop, its p values, and the *moves* of its units. A *unit* is a cluster of items, or else
   one item. Its move is above zero if it was won, and below zero if it was lost. A *pool* is the metrics that
   share a tolerance, tested as one.
2. `levels` lists the run's statistical tests: one for each pool, metric and category.
3. `regressions` says whether each change fails: by its p, after the `correction` for many tests, or as one of
   the `collapses`. It also says what could have been detected.
4. `suite_gates` says which gates each suite has. `default_gates` words the default ones from step 3's
   results, and `limits` decides the suite's own.

The results are the types in `report`. `early_stop` ends a run that has already lost, and `ranking` orders
several runs against one baseline.
"""
