"""Pairing a metric with its baseline, and the verdict on each change."""

from dataclasses import replace
from math import ceil, isclose

import numpy as np

from pytest_modeleval.gates.columns import Column
from pytest_modeleval.gates.estimates import estimate
from pytest_modeleval.gates.report import WANTED_DROP, Change, ChangeVerdict, Kind, MetricResult, Pairs
from pytest_modeleval.stats.intervals import Floats, Interval, Z, design_effect, poisson_high, tango, wilson
from pytest_modeleval.stats.paired import ALPHA, Tails, holm, sign_flip
from pytest_modeleval.stats.resampling import FEW_DIFFERENT, ratio, sampled_sign_flip, widened
from pytest_modeleval.stats.sizing import detectable_drop, items_for_drop, standard_errors_needed

LARGE_DROP = 0.10
LARGE_CATEGORY_DROP = 0.50
LARGE_CATEGORY_ITEMS = 5


def exceeds(value: float, limit: float) -> bool:
    """`value > limit`, where a tie stays a tie whatever rounding did to it."""
    return value > limit and not isclose(value, limit, rel_tol=1e-9)


def paired(before: Column, after: Column, kind: Kind, lower_is_better: bool) -> tuple[Column, Column]:
    """Both columns, cut to the replies that are compared. Only those stay `scored`."""
    both = before.scored & after.scored
    if not lower_is_better:
        both &= before.applies & after.applies
    elif kind != "ratio":
        # Harm in a reply that gave the baseline nothing to judge is new harm.
        before, after = (replace(side, sizes=both.astype(float)) for side in (before, after))
    return before.only(both), after.only(both)


def unit_totals(before: Column, after: Column) -> Pairs:
    used = after.by_unit(after.scored) > 0
    return Pairs(*(after.by_unit(a)[used] for a in (before.values, before.sizes, after.values, after.sizes)))


def change_in_applying(before: Column, after: Column) -> Change | None:
    """How often a conditional metric applies, as a true/false metric of its own."""
    was, now = (
        replace(side, values=side.applies.astype(float), sizes=side.scored.astype(float))
        for side in (before, after)
    )
    return change(was, now, "rate", share=True, lower_is_better=False)


def change(before: Column, after: Column, kind: Kind, *, share: bool, lower_is_better: bool) -> Change | None:
    """None if no reply pairs. The verdict is left to `with_verdicts`."""
    before, after = paired(before, after, kind, lower_is_better)
    n, items = int(after.scored.sum()), int(after.scored.any(axis=1).sum())
    if not n:
        return None
    pairs = unit_totals(before, after)
    was, now = (ratio(side.values.ravel(), side.sizes.ravel()) for side in (before, after))
    gain = (was - now if lower_is_better else now - was).reshape(after.values.shape)
    lost, won = int((gain < 0).sum()), int((gain > 0).sum())
    seen = np.concatenate([was[after.scored.ravel()], now[after.scored.ravel()]])
    span = 1.0 if share else float(seen.max() - seen.min())
    interval: Interval | None
    effect = None
    if share and kind != "ratio":
        down, up = (won, lost) if lower_is_better else (lost, won)
        delta, moves = (up - down) / n, pairs.after - pairs.before
        effect = design_effect(moves, pairs.after_size, lost + won - n * delta**2, least=items / n)
        interval, tails = tango(down / effect, up / effect, n / effect), sign_flip(moves)
    else:
        delta, interval, tails = _resampled(pairs, span, share, before.is_count and after.is_count)
    by_item = gain.sum(axis=1)
    return Change(
        before=estimate(before, share),
        n=n,
        items=items,
        lost=lost,
        won=won,
        lost_ids=tuple(after.ids[by_item < 0]),
        won_ids=tuple(after.ids[by_item > 0]),
        delta=delta,
        drop=delta if lower_is_better else -delta,
        interval=interval,
        p_worse=tails.upper if lower_is_better else tails.lower,
        p_better=tails.lower if lower_is_better else tails.upper,
        span=span,
        effect=effect,
        pairs=pairs,
    )


def _resampled(pairs: Pairs, span: float, share: bool, counts: bool) -> tuple[float, Interval | None, Tails]:
    sums = np.array([pairs.before.sum(), pairs.after.sum()])
    sizes = np.array([pairs.before_size.sum(), pairs.after_size.sum()])
    was, now = ratio(sums, sizes).tolist()
    delta = 0.0 if isclose(was, now, rel_tol=1e-13) else now - was
    # Measured from the pooled ratio, a unit's move changes only its sign when the runs swap.
    pooled = sums.sum() / sizes.sum() if sizes.all() else 0.0
    moves: Floats = pairs.after - pairs.before - pooled * (pairs.after_size - pairs.before_size)
    units, tails = len(moves), sampled_sign_flip(moves)
    if units == 1:
        return delta, None, tails
    low, high = widened(pairs.bootstrap(), delta, units)
    if np.count_nonzero(moves) < FEW_DIFFERENT:
        unseen = span * wilson(0, units).high
        if counts and sizes.all():
            # Where nothing was counted there is no span, only the Poisson score bound.
            unseen = max(unseen, poisson_high(0, float(sizes.min())))
        low, high = min(low, delta - unseen), max(high, delta + unseen)
    return delta, Interval(max(low, -1.0), min(high, 1.0)) if share else Interval(low, high), tails


def with_verdicts(rows: list[MetricResult], own_limits: set[tuple[str, str]]) -> list[MetricResult]:
    """Correct the overall tests together, and the categories' together.

    `own_limits` are the metrics whose suites say how large a drop may be.
    """
    rows = list(rows)
    for overall in (True, False):
        family = [
            (index, found is row.applies, found)
            for index, row in enumerate(rows)
            for found in (row.change, row.applies)
            if found and (row.category is None) == overall
        ]
        worse = holm([found.p_worse for *_, found in family])
        better = holm([found.p_better for *_, found in family])
        for (index, applying, found), p_worse, p_better in zip(family, worse, better, strict=True):
            row = rows[index]
            # A limit on the metric's value says nothing of how often the metric applies.
            guarded = applying or (row.suite, row.metric) not in own_limits
            verdict: ChangeVerdict = "no detectable change"
            if p_worse <= ALPHA:
                verdict = "worse"
            elif guarded and _is_large(found, overall):
                verdict = "inconclusive"
            elif p_better <= ALPHA:
                verdict = "better"
            judged = replace(found, verdict=verdict, tests=len(family), adjusted_p=min(p_worse, p_better))
            judged = _with_power(judged)
            rows[index] = replace(row, applies=judged) if applying else replace(row, change=judged)
    return rows


def _is_large(found: Change, overall: bool) -> bool:
    share = LARGE_DROP if overall else LARGE_CATEGORY_DROP
    if found.drop <= 0 or exceeds(share * found.span, found.drop):
        return False
    items = max(len(found.lost_ids) - len(found.won_ids), (found.lost - found.won) * found.items / found.n)
    return overall or items >= LARGE_CATEGORY_ITEMS


def _with_power(found: Change) -> Change:
    open_question = found.verdict == "inconclusive"
    needed = None
    if found.effect is not None:
        changed, n = (found.lost + found.won) / found.effect, found.n / found.effect
        detectable = detectable_drop(changed, n, found.tests)
        if open_question or detectable > WANTED_DROP:
            wanted = found.drop if open_question else WANTED_DROP
            needed = ceil(items_for_drop(wanted, changed / n, found.tests) * (found.items / n))
    elif found.interval is not None and found.interval.high > found.interval.low:
        standard_error = (found.interval.high - found.interval.low) / (2 * Z)
        detectable = standard_errors_needed(found.tests) * standard_error
        if open_question:
            fewest = items_for_drop(1.0, 1.0, found.tests) * found.items / found.units
            needed = ceil(max(fewest, found.items * (detectable / found.drop) ** 2))
    else:
        return found
    return replace(found, detectable_drop=detectable, items_needed=needed and max(needed, found.items + 1))
