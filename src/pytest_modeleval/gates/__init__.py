"""From what the scores show to a verdict. Start with `verdict.decide`.

1. `levels` lists the run's tests: one for each pool, metric and category.
2. `regressions` says whether each fails: by its p, after the `correction` for many tests, or by one of the
   `collapses`. `power` adds what it could have detected.
3. `suite_gates` says which gates a suite has. `rules` words the default ones, and `limits` decides those
   that the suite adds.
"""
