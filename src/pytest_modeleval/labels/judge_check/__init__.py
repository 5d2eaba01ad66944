"""Checks a judge against people's labels. Until it has passed, its gates fail unless the suite trusts it.

1. `judged_metric` finds a metric's replies, the judge's verdicts on them, and people's labels of them.
   `scales` says what a verdict can be: yes or no, a mark, or won, tied or lost.
2. `sampling` draws the replies that raters are asked about, and later weights their labels.
3. `changed_judge` notices a judge that no longer gives the verdicts on which it was checked.
4. `check` puts these together, and decides.

`command` is `modeleval judge-check`. It also compares any two columns of labels, with no run, once
`two_columns` has paired their rows.
"""
