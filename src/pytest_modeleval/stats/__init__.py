"""Statistics on plain numbers. Nothing here knows of runs, suites or gates.

Every interval is a 95% interval, and all resampling is seeded, so the same numbers always give the same
result. A *unit* is what counts as one independent observation: a cluster of items, or an item with all of its
trials. Most functions take arrays with an entry for each unit.

The gate rests on these, which are best read in this order:

    intervals    closed-form intervals for a rate, and for the difference of two
    resampling   bootstrap intervals, for means, ratios and any function of summed counts
    paired       the sign-flip test, which decides whether a model got worse
    bets         tests that may be looked at after every unit, which end a run early
    sizing       the drop that a number of items can detect, and the items that a question needs

Each of the others stands alone:

    formula      how a metric is declared as a function of summed counts
    macro_f1     one such metric
    pass_at_k    pass@k and pass^k, over repeated trials
    calibration  stated confidence against accuracy
    enrichment   whether one group of items fails more often than the others
    agreement    a judge's verdicts against reference labels

docs/reference/formulas.md gives the same formulas for users.
"""
