"""What the scores show: each metric's value, its change from the baseline, and the changes pooled.

Nothing here gives a verdict; `gates` does that. `measure.analyse` is the way in. It goes through a
`Comparison`, which is a run beside one baseline, and for each metric and category calls on:

1. `estimates`, for one model's value and its 95% interval.
2. `changes`, for the change from the baseline, with its interval and p values.
3. `pools`, which adds up the changes of many metrics, to find a small drop that is spread over all of them.

`head_to_head` counts a pairwise metric's wins and losses, and its judge's leanings.
`phrases` puts estimates and changes into words. `side_by_side` has two comparisons that only inform.

This package is given its data in these forms, by `metrics` and `comparison`:

- A *reply* is one trial of one item. A *unit* is what is independent of the rest: a cluster of items, or else
  one item with its trials and its copies, which are items that ask the same.
- A *column* is one model's scores on one metric, as arrays with a row for each item and a column for each
  trial. Each score is a *value* out of a *size*, and the metric is the sum of the values over the sum of the
  sizes. The size is 1 except in a ratio, and 0 where the metric does not apply. A reply's *own value* is its
  value over its size. A *formula*, such as macro-F1 or perplexity, is instead a function of summed counts.
- A metric is a *share* if each score is a whole count out of a whole count, as true or false is, or if its
  formula is declared to lie from 0 to 1. A mark of 0.7 is a plain number. *Usage* is time, tokens or cost.
- A *pair* is two columns, `before` (the baseline's) and `after`, cut to the replies that both have. A
  perplexity of a few long texts is cut into *stretches* of text, which are then its units.
- A *rise* is a change in a metric's value. A *gain* is a change for the better, so it is minus the rise where
  lower is better.
- A metric's *scale* is what counts as 100 points: 1 for a share, its own level for a perplexity, and for
  plain numbers the range that holds 0 and both runs' values, such as 0 to 9 seconds.
- A *move* is one unit's gain, in scales, counted for each of its items. One lost true/false item moves by -1,
  and a lost cluster of five by -5.
- The *sign-flip test* gives the moves random signs, and asks how rarely their total is this low or lower. On
  true/false items it is McNemar's exact test.
"""
