"""How one metric changed from the baseline: by how much, how surely, and how much worse it could have got.

The p values come from the sign-flip test on the moves, for every kind of metric. The interval is only
reported, or held against a limit of the user's, and its method depends on the kind:

| kind | interval for the change |
|---|---|
| true or false, or pairwise | Tango's score interval, on counts that are adjusted for clusters and trials |
| a mean or a ratio | a bootstrap over units |
| a formula | a bootstrap over units, of the formula on their summed counts |

A bootstrap can only repeat what it has seen. Where hardly any unit differs from the rest, its interval is
widened to allow for a few that would. That is not done for a formula with no bounds, such as perplexity.
"""

from dataclasses import dataclass, field
from math import inf, isclose
from typing import NamedTuple

import numpy as np

from pytest_modeleval.analysis.estimates import Estimate, effective_counts, estimate
from pytest_modeleval.comparison.allowances import Allowance
from pytest_modeleval.comparison.moves import CountTables, Moves, reply_gains, unit_moves
from pytest_modeleval.comparison.paired_scores import PairedScores, classes_of
from pytest_modeleval.metrics.columns import FLOAT_ROUNDING
from pytest_modeleval.records import Key
from pytest_modeleval.stats.intervals import Floats, Interval, poisson_high, tango, wilson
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
    """A change, retold as if it were of `n` independent true/false items, each worth `step` of the scale.

    The formulas for intervals and for power are made for such items. These counts give about the same mean
    and variance as the real moves, so those formulas serve for every kind of metric. They need not be whole.
    """

    lost: float
    won: float
    n: float
    step: float = 1.0

    @classmethod
    def of(cls, moves: Moves, least_step: float = 0.0) -> "Churn":
        """If k items each move by ±`step`, the magnitudes add up to k × step, and the squares to k × step².

        Solving those two for the real moves gives `step` and k, and k is split into lost and won as the
        magnitudes are. Where `least_step` is larger it is used instead. That keeps the variance, which is
        what power depends on, and understates the mean.
        """
        units = len(moves.units)
        # Moves grow with a unit's number of items. These are as if an average unit had one.
        values = moves.values * units / moves.items.sum()
        if not values.any():
            return cls(0, 0, units, least_step or 1.0)
        sum_of_squares, sum_of_magnitudes = float((values**2).sum()), float(np.abs(values).sum())
        step = max(sum_of_squares / sum_of_magnitudes, least_step)
        changed = sum_of_squares / step**2
        lost = changed * float(-values[values < 0].sum()) / sum_of_magnitudes
        return cls(lost, max(0.0, changed - lost), units, step)


class WorstCase(NamedTuple):
    """What would have happened had every reply been as bad as the metric allows.

    It shows whether there was anything to detect: against a baseline that scored 0%, nothing can be lost.
    """

    drop: float
    """Infinite where values have no end on the bad side."""
    units: frozenset[int]
    """Those that would be lost: the baseline left them something to lose."""
    items: int
    """How many items would be lost."""
    reached: bool
    """Every reply of this run really is that bad."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """The change in one metric, one category of it, or one pool of metrics."""

    before: Estimate | None
    """The baseline on the paired replies.

    None for a pool or a pairwise metric, and where the baseline gave a ratio nothing to count.
    """
    n: int
    """The number of paired replies."""
    items: int
    """The number of paired items."""
    lost_keys: tuple[Key, ...]
    """The replies that got worse."""
    won_keys: tuple[Key, ...]
    lost_ids: tuple[str, ...]
    """The items that got worse over all their trials, with the largest falls first.

    A pool lists `suite::id` of each item with any lost reply, in order. An item may then be in `won_ids` too.
    """
    won_ids: tuple[str, ...]
    delta: float
    """The rise in the metric's value."""
    drop: float
    """How much worse it got. That is `delta` where lower is better, and otherwise `-delta`."""
    interval: Interval | None
    """For `delta`."""
    p_worse: float
    p_better: float
    """Both are one-sided, and not corrected for other tests."""
    scale: float
    """What counts as 100 points, in the metric's unit."""
    moves: Moves = field(repr=False, compare=False)
    tables: CountTables = field(repr=False, compare=False)
    """The counts by unit that the moves come from."""
    churn: Churn | None = field(repr=False)
    """None if nothing moved, and nothing else says how far a reply would move the metric."""
    worst: WorstCase = field(repr=False)
    true_or_false: bool = False
    pairwise: bool = False
    """Each reply won, tied or lost against the baseline's, which has no value of its own."""
    relative: bool = False
    """It is shown in percent of the baseline's value."""
    is_perplexity: bool = False
    in_stretches: bool = False
    """Its units are stretches of a few long texts."""
    tolerance: float = 0.0
    """The largest drop that the user allows, in the metric's unit."""

    @property
    def lost(self) -> int:
        """In replies. `moves.lost` counts units."""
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
        """Two-sided."""
        return min(1.0, 2 * min(self.p_worse, self.p_better))

    @property
    def is_tolerated(self) -> bool:
        return self.tolerance > 0 and not exceeds(self.drop, self.tolerance)


def measure_change(
    pair: PairedScores, allowed: Allowance | None = None, gains: Floats | None = None
) -> Change | None:
    """None if no reply pairs.

    `gains` are each reply's part in the change. For a category, pass its replies' gains in the whole metric.
    A reply is then lost or won in the same way wherever it is counted or listed.
    """
    if not pair.compared.any():
        return None
    if gains is None:
        gains = reply_gains(pair)
    moves, tables, scale = unit_moves(pair)
    tails, delta = sign_flip(moves.values), tables.rise()
    formula, is_pairwise = pair.after.formula, pair.after.is_pairwise
    baseline = None if is_pairwise else estimate(pair.before, pair.share)

    churn: Churn | None
    interval: Interval | None
    if pair.true_or_false or is_pairwise:
        churn = _churn_of_whole_moves(pair, tables)
        fell, rose = (churn.won, churn.lost) if pair.lower_is_better else (churn.lost, churn.won)
        interval = tango(fell, rose, churn.n)
    elif formula:
        churn, interval = _churn_of_numbers(pair, moves), _formula_interval(pair, tables, moves)
    else:
        churn, interval = _churn_of_numbers(pair, moves), _resampled_interval(pair, tables, scale)

    lost_ids, won_ids = _lost_and_won_ids(pair, gains)
    baseline_value = baseline.value if baseline else 0.0
    return Change(
        before=baseline,
        n=int(pair.compared.sum()),
        items=int(pair.compared.any(axis=1).sum()),
        lost_keys=tuple(pair.after.keys(gains < 0)),
        won_keys=tuple(pair.after.keys(gains > 0)),
        lost_ids=lost_ids,
        won_ids=won_ids,
        delta=delta,
        drop=-pair.good_sign * delta + 0.0,  # Adding 0.0 turns -0.0 into 0.0.
        interval=interval,
        p_worse=tails.lower,
        p_better=tails.upper,
        scale=scale,
        moves=moves,
        tables=tables,
        churn=churn,
        worst=_worst_case(pair, moves, value_of(tables.function, tables.before)),
        true_or_false=pair.true_or_false,
        pairwise=is_pairwise,
        relative=bool(formula and formula.relative and baseline_value),
        is_perplexity=bool(formula and formula.nats_count),
        in_stretches=pair.after.stretches is not None,
        tolerance=allowed.tolerance(baseline_value) if allowed else 0.0,
    )


def resampled_rises(tables: CountTables, seed: int = 0) -> Floats:
    """For a rate, a mean or a ratio: its change in each bootstrap resample of the units."""
    (before, before_size), (after, after_size) = tables.before.T, tables.after.T
    if (before_size == after_size).all():
        return ratio(*resampled_sums(after - before, after_size, seed=seed))
    was, was_size, now, now_size = resampled_sums(before, before_size, after, after_size, seed=seed)
    return ratio(now, now_size) - ratio(was, was_size)


def _lost_and_won_ids(pair: PairedScores, gains: Floats) -> tuple[tuple[str, ...], tuple[str, ...]]:
    by_item = gains.sum(axis=1)
    trials_cancel_out = np.abs(by_item) <= FLOAT_ROUNDING * np.abs(gains).sum(axis=1)
    by_item[trials_cancel_out] = 0
    largest_first = np.argsort(-np.abs(by_item), kind="stable")
    ids, by_item = pair.after.ids[largest_first], by_item[largest_first]
    return tuple(ids[by_item < 0]), tuple(ids[by_item > 0])


def _churn_of_whole_moves(pair: PairedScores, tables: CountTables) -> Churn:
    """For a metric in which each reply is simply lost, won or neither."""
    gains = pair.good_sign * (pair.after.values - pair.before.values)
    unit_rises, unit_sizes = tables.after[:, 0] - tables.before[:, 0], tables.after[:, 1]
    return Churn(*effective_counts(gains, pair.compared, unit_rises, unit_sizes))


def _churn_of_numbers(pair: PairedScores, moves: Moves) -> Churn | None:
    class_sizes = [len(of_class.after.ids) for of_class in classes_of(pair).values()]
    if class_sizes:
        # Each class weighs the same, so one reply of a rare class moves the metric far. A drop may well be
        # made of such replies, whether or not any has moved in this run. Among n items in c classes, a reply
        # of a class of size s moves by about n / (c × s). This is the mean of that over the classes.
        typical_step = sum(class_sizes) * sum(1 / size for size in class_sizes) / len(class_sizes) ** 2
        return Churn.of(moves, least_step=typical_step)
    if moves.values.any() or (pair.share and not pair.after.formula):
        return Churn.of(moves)
    return None


def _resampled_interval(pair: PairedScores, tables: CountTables, scale: float) -> Interval | None:
    units, delta = len(tables.before), tables.rise()
    if units == 1:
        return None
    # `widened` is Student's correction, for a bootstrap being too narrow on few units.
    low, high = widened(percentiles(resampled_rises(tables)), delta, units)
    unseen = _reach_of_unseen_units(pair, tables, scale)
    if unseen is not None:
        low, high = min(low, delta - unseen), max(high, delta + unseen)
    return _within_100_points(low, high) if pair.share else Interval(low, high)


def _reach_of_unseen_units(pair: PairedScores, tables: CountTables, scale: float) -> float | None:
    """Where nearly all units moved alike: how far from `delta` those that would move otherwise could take it.

    That is the largest share of units that a sample of this size may miss, times how far one could move.
    None where enough units differ for resampling to be trusted.
    """
    units, delta = len(tables.before), tables.rise()
    rises = (tables.function(tables.after) - tables.function(tables.before)).round(12)
    distinct, times = np.unique(rises, return_counts=True)
    if units - times.max() >= FEW_DIFFERENT:
        return None

    if pair.share or pair.after.bounds:
        farthest = scale + abs(delta)
    elif distinct[times.argmax()] == 0:
        # Moves are rare here, and one may cross the whole range of the values.
        farthest = float(np.ptp(pair.values_seen)) + abs(delta)
    else:
        # Everything shifted, as when a prompt grows by 33 tokens. The values' range says nothing of that.
        farthest = float(np.ptp(rises))
    reach = farthest * wilson(0, units).high

    smaller_size = min(tables.before[:, 1].sum(), tables.after[:, 1].sum())
    if pair.before.is_count and pair.after.is_count and smaller_size:
        # Where no event was counted there is no range, only the Poisson score bound.
        reach = max(reach, poisson_high(0, float(smaller_size)))
    return reach


def _formula_interval(pair: PairedScores, tables: CountTables, moves: Moves) -> Interval | None:
    assert pair.after.formula
    is_relative, start = pair.after.formula.relative, value_of(tables.function, tables.before)

    def rise(both_runs_sums: Floats) -> Floats:
        old, new = map(tables.function, np.hsplit(both_runs_sums, 2))
        # A relative change is surer than an absolute one, which grows and shrinks with the baseline's value.
        return start * (new / old - 1) if is_relative else new - old

    # Side by side, so that a unit is drawn for both runs or for neither.
    interval = interval_of(rise, np.hstack([tables.before, tables.after]))
    if interval is None:
        return None
    low, high = interval
    if pair.share:
        if np.count_nonzero(moves.values) < FEW_DIFFERENT:
            delta, unseen = tables.rise(), wilson(0, len(moves.units)).high
            low, high = min(low, delta - unseen), max(high, delta + unseen)
        return _within_100_points(low, high)
    if is_relative and start > 0:
        # Nothing falls by more than 100%.
        return Interval(max(low, -start), high)
    return interval


def _within_100_points(low: float, high: float) -> Interval:
    return Interval(max(low, -1.0), min(high, 1.0))


def _worst_case(pair: PairedScores, moves: Moves, baseline_value: float) -> WorstCase:
    worst_value = _worst_value(pair, baseline_value)
    if worst_value is None:
        items = int(pair.compared.any(axis=1).sum())
        return WorstCase(inf, frozenset(moves.units.tolist()), items, reached=False)
    could_be_lost = (pair.compared & (pair.before.own_values != worst_value)).any(axis=1)
    return WorstCase(
        drop=abs(baseline_value - worst_value),
        units=frozenset(pair.after.units[could_be_lost].tolist()),
        items=int(could_be_lost.sum()),
        reached=bool((pair.after.own_values[pair.compared] == worst_value).all()),
    )


def _worst_value(pair: PairedScores, baseline_value: float) -> float | None:
    """The worst value that the metric can take, or None if it has none.

    Where numbers declare no bounds, it is guessed from their values. A wrong guess never hides a drop. It
    changes only whether a gate that did not fail is shown as passed, or as one that could not have failed.
    """
    if pair.share:
        return 1.0 if pair.lower_is_better else 0.0
    if pair.after.bounds:
        return max(pair.after.bounds) if pair.lower_is_better else min(pair.after.bounds)
    values = pair.values_seen
    if values.min() < 0 or baseline_value < 0:
        return None
    if not pair.lower_is_better:
        return 0.0
    # Penalties that reach 1 and never pass it are taken to be on a scale from 0 to 1.
    is_penalty = not (pair.after.is_usage or pair.after.formula)
    return 1.0 if is_penalty and values.max() == 1 else None
