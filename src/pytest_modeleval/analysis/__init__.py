"""What the scores show: each metric's value, its change from the baseline, and the changes pooled.

Nothing here gives a verdict; `gates` does that. `measure.analyse` is the way in. It goes through a
`Comparison`, which is a run beside one baseline, and for each metric and category calls on:

1. `estimates`, for one model's value and its 95% interval.
2. `changes`, for the change from the baseline, with its interval and p values.
3. `pools`, which adds up the changes of many metrics, to find a small drop that is spread over all of them.

`phrases` puts estimates and changes into words. `side_by_side` has two comparisons that only inform.

This package is given its data in these forms, by `metrics` and `comparison`:

- A *column* is one model's scores on one metric, as arrays with a row for each item and a column for each
  trial. Each score is a value out of a size, and the metric is the sum of the values over the sum of the
  sizes. The size is 1 except in a ratio, and 0 where the metric does not apply. A *formula*, such as macro-F1
  or perplexity, is instead a function of summed counts. A *share* is any metric that lies from 0 to 1.
- A *pair* is two columns, `before` (the baseline's) and `after`, cut to the replies that both have.
- A *unit* is what is independent of the rest: a cluster of items, or else one item with its trials and
  copies.
- A *move* is one unit's change as a signed share of the metric's scale, above zero for a gain. One lost
  true/false item moves by -1. The *sign-flip test* asks how rarely moves with random signs would add up to as
  little as these do. On true/false items it is McNemar's exact test.
"""
