"""A suite's metrics. A *metric* is a scorer with its options, under the name that a suite gives it.

Applying one to a reply:

- `metric` checks a metric before the run, and then scores each reply with it. Start here.
- `logprobs`: the texts whose log-probabilities a metric needs, and the tables that come back.
- `budgets`: what a reply would have been under a smaller limit on tokens.

Reading one from a run:

- `records`: what a run's manifest says of a metric.
- `columns` lays one metric's scores out as arrays, and `counts` does so for the counts behind a formula.
- `trials` scores an item once over its trials, for pass^k and pass@k.
"""
