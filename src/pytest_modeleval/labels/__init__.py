"""What raters say of replies, and what follows from it.

A *rater* is a person, or a model whose labels are kept apart and never count as a person's. A rater gives
three kinds of *label*: the verdict that a judge was asked for, which of two runs' replies is better, and
which of a reply's words are slop. Labels live in the project's `labels/` folder, and not in a run. They name
a reply by hashes of its content, so they hold in every run in which that reply turns up. Read in this order:

1. `schema` has the labels and the hashes, and `store` reads and writes the folder.
2. `review/` is `modeleval review`, which collects labels on a web page or from a table.
3. `judge_check/` compares a judge with people's labels. `preference` and `marks` sum up the other two kinds.
4. `applying` gives a run the results just before its verdict. The core reaches it through `hooks`.

Two files serve several of these: `agreement` measures how well two sets of labels agree, and `columns` reads
labels from a user's table.
"""
