"""The contamination check: whether a suite's items are in a model's training data.

A suite is small and training data may be huge. So the items are indexed, and the data is streamed past them
once, in memory that does not grow with it. Both sides are compared as arrays of hashed words.

    items           ->  passages  ->  indexes
                                         |
    training files  ->  text  ->  blocks of words  ->  matches

Start with `search`, which joins the parts:

    passages   what to look for in each item, without the template that all prompts share
    training   a file's text, in pieces, whatever its format
    words      text as hashed words
    blocks     the pieces as overlapping blocks of words
    verbatim   exact copies and shared 13-grams
    near       near copies

`signs` has two slower checks that use a model. They only list suspects.

`hooks` runs the search before a run and for `modeleval compare --train`. `command` is `modeleval overlap`,
and `report` words its results.
"""
