"""Deciding a run before all of its items have run: `--modeleval-quick` and `--modeleval-early-stop`.

Units are drawn in a seeded random order, and counted in that order whenever their replies finish. Short
replies finish first, and may be the wrong ones. So the outcome depends on the seed, and never on timing.

Start with `rule`, which says what to run next and when to stop. It calls the rest:

    order      the drawn order
    readings   what one item's scores say of each thing that is gated
    in_full    the suites that a sample cannot vouch for, and their part in the whole run
    bounds     one claim: that some items are down by less than a bound
    claims     all that must be shown before a run passes early
    failing    what fails a run early

The tests themselves are in `stats.bets`. `gates.quick_gates` has the verdict on a run that passed early.
"""
