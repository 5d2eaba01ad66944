"""What drop a test could have detected, and how many items it would take to say more."""

from dataclasses import replace
from math import ceil

from pytest_modeleval.analysis.changes import Change, exceeds
from pytest_modeleval.gates.report import WANTED_DROP, TestedChange
from pytest_modeleval.stats.paired import ALPHA
from pytest_modeleval.stats.sizing import detectable_drop, items_for_drop

UNSETTLED = 0.1
"""A drop of this share of the scale is pointed out, where it passes."""


def with_power(change: TestedChange, sample: Change, alpha: float) -> TestedChange:
    """Adds what could be detected of a drop that is made of moves like those in `sample`."""
    churn = sample.churn
    is_unconfirmed = change.verdict in ("inconclusive", "no detectable change")
    is_large = change.drop > 0 and not exceeds(UNSETTLED * change.scale, change.drop)
    unsettled = is_unconfirmed and is_large and not change.is_tolerated
    if churn is None:
        return replace(change, unsettled=unsettled)

    # The sizing formulas count tests that each have ALPHA, and measure a drop in steps.
    tests, step = change.tests * ALPHA / alpha, churn.step * change.scale
    changed = churn.lost + churn.won
    steps_detected = detectable_drop(changed, churn.n, tests)
    # A whole step on every unit is where the formula gives up. Only for a rate is that a drop of any size.
    is_detectable = steps_detected < 1 or step == 1
    detectable = steps_detected * step

    wanted = None
    if unsettled:
        wanted = change.drop
    elif detectable > WANTED_DROP * change.scale:
        wanted = WANTED_DROP * change.scale
    items_needed = None
    if wanted:
        units_needed = items_for_drop(min(1.0, wanted / step), changed / churn.n, tests)
        items_needed = max(ceil(units_needed * sample.items / churn.n), sample.items + 1)

    is_possible = not exceeds(detectable, sample.worst.drop)
    return replace(
        change,
        unsettled=unsettled,
        detectable_drop=detectable if is_detectable and is_possible else None,
        items_needed=items_needed,
    )
