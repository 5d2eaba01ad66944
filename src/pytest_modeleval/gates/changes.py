"""Pairs a metric with its baseline, and measures the change."""

from dataclasses import replace
from math import isclose

import numpy as np

from pytest_modeleval.gates.columns import Column
from pytest_modeleval.gates.counts import counted_change, without_rounding
from pytest_modeleval.gates.estimates import estimate
from pytest_modeleval.gates.report import Change, Kind, Pairs
from pytest_modeleval.stats.intervals import Floats, Interval, design_effect, poisson_high, tango, wilson
from pytest_modeleval.stats.paired import Tails, sign_flip
from pytest_modeleval.stats.resampling import FEW_DIFFERENT, ratio, sampled_sign_flip, widened


def paired(before: Column, after: Column, kind: Kind, lower_is_better: bool) -> tuple[Column, Column]:
    """Both columns, cut to the replies that are compared. Only those stay `scored`."""
    both = before.scored & after.scored
    if not lower_is_better or after.formula:
        both &= before.applies & after.applies
    elif kind != "ratio":
        # Harm in a reply that gave the baseline nothing to judge is new harm.
        before, after = (replace(side, sizes=both.astype(float)) for side in (before, after))
    return before.only(both), without_rounding(before, after).only(both)


def unit_totals(before: Column, after: Column) -> Pairs:
    used = after.by_unit(after.scored) > 0
    return Pairs(*(after.by_unit(a)[used] for a in (before.values, before.sizes, after.values, after.sizes)))


def applying(column: Column) -> Column:
    """Whether a conditional metric applies, as a true/false metric of its own."""
    values, sizes = column.applies.astype(float), column.scored.astype(float)
    return replace(column, values=values, sizes=sizes, formula=None, counts=None)


def change(before: Column, after: Column, kind: Kind, *, share: bool, lower_is_better: bool) -> Change | None:
    """None if no reply pairs. The verdict is left to `levels.judge`."""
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
    effect, moves = None, _moves(pairs)
    if after.formula:
        delta, interval, tails, moves = counted_change(after.formula, before, after)
    elif share and kind != "ratio":
        down, up = (won, lost) if lower_is_better else (lost, won)
        delta = (up - down) / n
        effect = design_effect(moves, pairs.after_size, lost + won - n * delta**2, least=items / n)
        interval, tails = tango(down / effect, up / effect, n / effect), sign_flip(moves)
    else:
        delta, interval, tails = _resampled(pairs, moves, span, share, before.is_count and after.is_count)
    by_item, baseline = gain.sum(axis=1), estimate(before, share)
    if after.formula and baseline:
        seen = np.array([baseline.value, baseline.value + delta])
    room = None
    if baseline and kind == "rate":
        room = 1 - baseline.value if lower_is_better else baseline.value
    elif baseline and (kind == "ratio" or (kind == "formula" and share)) and not lower_is_better:
        room = baseline.value
    return Change(
        before=baseline,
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
        scale=1.0 if share else float(max(seen.max(), 0) - min(seen.min(), 0)),
        effect=effect,
        pairs=pairs,
        gains=-moves if lower_is_better else moves,
        room=room,
        relative=bool(after.formula and after.formula.relative and baseline and baseline.value),
    )


def _moves(pairs: Pairs) -> Floats:
    """Each unit's change. Measured from the pooled ratio, it changes only its sign when the runs swap."""
    sizes = pairs.before_size.sum(), pairs.after_size.sum()
    pooled = (pairs.before.sum() + pairs.after.sum()) / sum(sizes) if all(sizes) else 0.0
    moves: Floats = pairs.after - pairs.before - pooled * (pairs.after_size - pairs.before_size)
    return moves


def _resampled(
    pairs: Pairs, moves: Floats, span: float, share: bool, counts: bool
) -> tuple[float, Interval | None, Tails]:
    sums = np.array([pairs.before.sum(), pairs.after.sum()])
    sizes = np.array([pairs.before_size.sum(), pairs.after_size.sum()])
    was, now = ratio(sums, sizes).tolist()
    delta = 0.0 if isclose(was, now, rel_tol=1e-13) else now - was
    units, tails = len(moves), sampled_sign_flip(moves)
    if units == 1:
        return delta, None, tails
    low, high = widened(pairs.bootstrap(), delta, units)
    changes = ratio(pairs.after, pairs.after_size) - ratio(pairs.before, pairs.before_size)
    if units - np.unique(changes.round(12), return_counts=True)[1].max() < FEW_DIFFERENT:
        # Nearly all moved alike, so resampling cannot show the units that would move otherwise.
        unseen = (span + abs(delta)) * wilson(0, units).high
        if counts and sizes.all():
            # Where nothing was counted there is no span, only the Poisson score bound.
            unseen = max(unseen, poisson_high(0, float(sizes.min())))
        low, high = min(low, delta - unseen), max(high, delta + unseen)
    return delta, Interval(max(low, -1.0), min(high, 1.0)) if share else Interval(low, high), tails
