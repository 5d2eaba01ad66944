"""How one metric changed from the baseline: by how much, how surely, and how much worse it could have got."""

from dataclasses import dataclass, field
from math import inf, isclose
from typing import NamedTuple

import numpy as np

from pytest_modeleval.analysis.columns import FLOAT_ROUNDING
from pytest_modeleval.analysis.estimates import Estimate, estimate
from pytest_modeleval.analysis.moves import Moves, Tally, reply_gains, unit_moves
from pytest_modeleval.analysis.pairs import Pair, classes_of
from pytest_modeleval.records import Key
from pytest_modeleval.stats.intervals import Floats, Interval, design_effect, poisson_high, tango, wilson
from pytest_modeleval.stats.paired import sign_flip
from pytest_modeleval.stats.resampling import (
    FEW_DIFFERENT,
    interval_of,
    percentiles,
    ratio,
    resampled_sums,
    value_of,
    widened,
)


def exceeds(value: float, limit: float) -> bool:
    """`value > limit`, where a tie stays a tie whatever rounding did to it."""
    return value > limit and not isclose(value, limit, rel_tol=1e-9)


class Churn(NamedTuple):
    """A change, told as one of `n` independent true/false items that are each worth `step` of the scale.

    These counts have the same mean and variance as the real moves, so the formulas for plain true/false
    items serve for every kind of metric. They need not be whole numbers.
    """

    lost: float
    won: float
    n: float
    step: float = 1.0

    @classmethod
    def of(cls, moves: Moves, least_step: float = 0.0) -> "Churn":
        units = len(moves.units)
        values = moves.values * units / moves.items.sum()
        if not values.any():
            return cls(0, 0, units, least_step or 1.0)
        squares, sizes = float((values**2).sum()), float(np.abs(values).sum())
        step = max(squares / sizes, least_step)
        changed = squares / step**2
        lost = changed * float(-values[values < 0].sum()) / sizes
        return cls(lost, max(0.0, changed - lost), units, step)


class Worst(NamedTuple):
    """What would have happened had every reply been as bad as the metric allows."""

    drop: float
    """Infinite where values have no end on the bad side."""
    units: frozenset[int]
    """Those that would be lost: the baseline left them something to lose."""
    items: int
    reached: bool
    """Every reply of this run is that bad."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """`delta` has the sign of the metric's value. Lost, won and the drop follow what is good."""

    before: Estimate | None
    """The baseline on the paired replies. None for a pool, and where it gave a ratio nothing to count."""
    n: int
    """The number of paired replies."""
    items: int
    lost_keys: tuple[Key, ...]
    won_keys: tuple[Key, ...]
    lost_ids: tuple[str, ...]
    """The items that fell, over all their trials, with the largest falls first."""
    won_ids: tuple[str, ...]
    delta: float
    drop: float
    interval: Interval | None
    p_worse: float
    p_better: float
    scale: float
    """What counts as 100 points, in the metric's unit."""
    moves: Moves = field(repr=False, compare=False)
    tally: Tally = field(repr=False, compare=False)
    churn: Churn | None = field(repr=False)
    """None if nothing moved, and nothing else says how far a reply would move the metric."""
    worst: Worst = field(repr=False)
    true_or_false: bool = False
    relative: bool = False
    """It is shown in percent of the baseline's value."""
    is_perplexity: bool = False
    in_stretches: bool = False
    """Its units are stretches of a few long texts."""
    tolerance: float = 0.0
    """The largest drop that is allowed, in the metric's unit."""

    @property
    def lost(self) -> int:
        return len(self.lost_keys)

    @property
    def won(self) -> int:
        return len(self.won_keys)

    @property
    def units(self) -> int:
        return len(self.moves.units)

    @property
    def moved(self) -> bool:
        return bool(self.moves.values.any())

    @property
    def p(self) -> float:
        return min(1.0, 2 * min(self.p_worse, self.p_better))

    @property
    def is_tolerated(self) -> bool:
        return self.tolerance > 0 and not exceeds(self.drop, self.tolerance)


def change(pair: Pair, gains: Floats | None = None) -> Change | None:
    """None if no reply pairs.

    A category is given its replies' `gains` in the whole metric. A reply is then lost or won in the same
    way wherever it is counted or listed.
    """
    if not pair.compared.any():
        return None
    gains = reply_gains(pair) if gains is None else gains
    moves, tally, scale = unit_moves(pair)
    tails, delta = sign_flip(moves.values), tally.rise()
    baseline, formula = estimate(pair.before, pair.share), pair.after.formula

    churn: Churn | None
    interval: Interval | None
    if pair.true_or_false:
        churn = _independent_replies(pair, tally)
        down, up = (churn.won, churn.lost) if pair.lower_is_better else (churn.lost, churn.won)
        interval = tango(down, up, churn.n)
    elif formula:
        churn, interval = _churn(pair, moves), _formula_interval(pair, tally, moves)
    else:
        churn, interval = _churn(pair, moves), _resampled_interval(pair, tally, scale)

    by_item = gains.sum(axis=1)
    by_item[np.abs(by_item) <= FLOAT_ROUNDING * np.abs(gains).sum(axis=1)] = 0  # Trials that cancel out.
    order = np.argsort(-np.abs(by_item), kind="stable")
    return Change(
        before=baseline,
        n=int(pair.compared.sum()),
        items=int(pair.compared.any(axis=1).sum()),
        lost_keys=tuple(pair.after.keys(gains < 0)),
        won_keys=tuple(pair.after.keys(gains > 0)),
        lost_ids=tuple(pair.after.ids[order[by_item[order] < 0]]),
        won_ids=tuple(pair.after.ids[order[by_item[order] > 0]]),
        delta=delta,
        drop=-pair.good_sign * delta + 0.0,
        interval=interval,
        p_worse=tails.lower,
        p_better=tails.upper,
        scale=scale,
        moves=moves,
        tally=tally,
        churn=churn,
        worst=_worst(pair, moves, value_of(tally.function, tally.before)),
        true_or_false=pair.true_or_false,
        relative=bool(formula and formula.relative and baseline and baseline.value),
        is_perplexity=bool(formula and formula.nats_count),
        in_stretches=pair.after.stretches is not None,
    )


def resampled_rises(tally: Tally, seed: int = 0) -> Floats:
    """For a rate, a mean or a ratio: its change in each bootstrap resample of the units."""
    (before, before_size), (after, after_size) = tally.before.T, tally.after.T
    if (before_size == after_size).all():
        return ratio(*resampled_sums(after - before, after_size, seed=seed))
    sums = resampled_sums(before, before_size, after, after_size, seed=seed)
    return ratio(sums[2], sums[3]) - ratio(sums[0], sums[1])


def _independent_replies(pair: Pair, tally: Tally) -> Churn:
    """The true/false replies lost, won and compared, each divided by the design effect of their units."""
    rises = pair.after.values - pair.before.values
    lost, won = int((pair.good_sign * rises < 0).sum()), int((pair.good_sign * rises > 0).sum())
    replies, items = int(pair.compared.sum()), int(pair.compared.any(axis=1).sum())
    variance_if_independent = lost + won - (won - lost) ** 2 / replies
    unit_rises, unit_sizes = tally.after[:, 0] - tally.before[:, 0], tally.after[:, 1]
    effect = design_effect(unit_rises, unit_sizes, variance_if_independent, least=items / replies)
    return Churn(lost / effect, won / effect, replies / effect)


def _churn(pair: Pair, moves: Moves) -> Churn | None:
    class_sizes = [len(own.after.ids) for own in classes_of(pair).values()]
    if class_sizes:
        # Each class weighs the same, so one reply of a rare class moves the metric far. A drop may well be
        # made of such replies, whether or not any has moved in this run.
        typical_step = sum(class_sizes) * sum(1 / size for size in class_sizes) / len(class_sizes) ** 2
        return Churn.of(moves, least_step=typical_step)
    if moves.values.any() or (pair.share and not pair.after.formula):
        return Churn.of(moves)
    return None


def _resampled_interval(pair: Pair, tally: Tally, scale: float) -> Interval | None:
    units, delta = len(tally.before), tally.rise()
    if units == 1:
        return None
    low, high = widened(percentiles(resampled_rises(tally)), delta, units)

    rises = (tally.function(tally.after) - tally.function(tally.before)).round(12)
    distinct, times = np.unique(rises, return_counts=True)
    if units - times.max() < FEW_DIFFERENT:
        # Nearly all moved alike, so resampling cannot show the units that would move otherwise.
        if pair.share:
            reach = scale + abs(delta)
        elif distinct[times.argmax()] == 0:
            # Moves are rare here, and one may cross the whole range of the values.
            reach = float(np.ptp(pair.values_seen)) + abs(delta)
        else:
            # Everything shifted, as when a prompt grows by 33 tokens. The values' range says nothing of that.
            reach = float(np.ptp(rises))
        unseen = reach * wilson(0, units).high
        fewest_counted = min(tally.before[:, 1].sum(), tally.after[:, 1].sum())
        if pair.before.is_count and pair.after.is_count and fewest_counted:
            # Where no event was counted there is no range, only the Poisson score bound.
            unseen = max(unseen, poisson_high(0, float(fewest_counted)))
        low, high = min(low, delta - unseen), max(high, delta + unseen)
    return Interval(max(low, -1.0), min(high, 1.0)) if pair.share else Interval(low, high)


def _formula_interval(pair: Pair, tally: Tally, moves: Moves) -> Interval | None:
    assert pair.after.formula
    is_relative, start = pair.after.formula.relative, value_of(tally.function, tally.before)

    def rise(both: Floats) -> Floats:
        old, new = map(tally.function, np.hsplit(both, 2))
        # A relative change is surer than an absolute one, which grows and shrinks with the baseline's value.
        return start * (new / old - 1) if is_relative else new - old

    interval = interval_of(rise, np.hstack([tally.before, tally.after]))
    if interval is None:
        return None
    low, high = interval
    if not pair.share:
        # Nothing falls by more than 100%.
        return Interval(max(low, -start), high) if is_relative and start > 0 else interval
    if np.count_nonzero(moves.values) < FEW_DIFFERENT:
        delta, unseen = tally.rise(), wilson(0, len(moves.units)).high
        low, high = min(low, delta - unseen), max(high, delta + unseen)
    return Interval(max(low, -1.0), min(high, 1.0))


def _worst(pair: Pair, moves: Moves, baseline_value: float) -> Worst:
    items = pair.compared.any(axis=1)
    end = _bad_end(pair, baseline_value)
    if end is None:
        return Worst(inf, frozenset(moves.units.tolist()), int(items.sum()), reached=False)
    at_stake = (pair.compared & (pair.before.own_values != end)).any(axis=1)
    reached = bool((pair.after.own_values[pair.compared] == end).all())
    units = frozenset(pair.after.units[at_stake].tolist())
    return Worst(abs(baseline_value - end), units, int(at_stake.sum()), reached)


def _bad_end(pair: Pair, baseline_value: float) -> float | None:
    """The worst value that the metric can take. Plain numbers do not say, so their values must tell."""
    if pair.share:
        return 1.0 if pair.lower_is_better else 0.0
    values = pair.values_seen
    if values.min() < 0 or baseline_value < 0:
        return None
    if not pair.lower_is_better:
        return 0.0
    # Penalties that reach 1 and never pass it are on that scale.
    return 1.0 if values.max() == 1 and not (pair.after.is_usage or pair.after.formula) else None
