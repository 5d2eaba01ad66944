"""What the scores show: each metric's value, its change from the baseline, and the changes pooled.

Nothing here gives a verdict; `gates` does that. Start with `measure.analyse`, which goes through a run:

1. `columns` lays one metric's scores out as arrays, and `estimates` gives their value and its interval.
2. `pairs` keeps the replies that can be compared with the baseline's.
3. `moves` turns each unit's change into one signed number. Tests, pools and lists of lost replies read these.
4. `changes` sums a metric's moves up, with a p value and an interval.
5. `pools` adds up the moves of many metrics, to find a small drop that is spread over all of them.

A *unit* is what is independent of the rest: a cluster of items, or else one item with its trials and copies.
"""
