"""Runs lm-eval's tasks as suites. lm-eval gives documents, prompts and scores; we run the model and gate.

In lm-eval's words, a *task* has *documents*, and builds one or more *requests* for each. The model's
*responses* pass through the task's *filters*, each metric gives the document a value, and an *aggregation*
turns those values into the task's figure. A *group* is a set of tasks. Here a task or group is a suite, a
document is an item, and the tasks of a group are its categories.

From a suite file to a suite:

1. `suite` reads a file that has the key `lm_eval`, and makes a `Suite` of what `loading` gives.
2. `loading` has lm-eval build every request. Before that, `index` finds the task, among the user's files or
   the `builtin` ones, and `refusals` checks that it can run here. `examples` keeps each document out of its
   own prompt.
3. `documents` makes an item of each document, and `metrics` learns which metrics the task has.

From a reply to a figure:

4. `scorer` has lm-eval score each reply, unless that would run it: `code` does so in our sandbox.
5. `aggregations` restates lm-eval's aggregations as functions of summed counts, which can be resampled.
6. `rates` decides, once all scores are in, which means are true/false rates.

Loading is slow, so `cache` keeps a loaded task, and `data_sets` tells when its data has changed. `command` is
`modeleval add`, which says what a task `needs`. That and `refusals` read a task's code through `modules`.
lm-eval is optional and slow to import, so it is imported only inside functions.
"""
