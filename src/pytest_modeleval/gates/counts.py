"""A metric whose scores carry named counts: its value, and its change, by its `Formula`."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from pytest_modeleval.gates.columns import Column
from pytest_modeleval.gates.report import Estimate
from pytest_modeleval.stats.counted import influences, interval_of, swap_test, value_of
from pytest_modeleval.stats.formula import TALLY, Formula
from pytest_modeleval.stats.intervals import Floats, Interval, wilson
from pytest_modeleval.stats.paired import Tails
from pytest_modeleval.stats.resampling import FEW_DIFFERENT


def sums(column: Column) -> dict[str, float]:
    """Every count's total, tallies included."""
    total: Counter[str] = Counter()
    for counts in _counts(column):
        total.update(counts)
    return dict(total)


def comparable(*columns: Column) -> list[Column]:
    """The columns under a formula that means the same in each: tokenizers may count unlike tokens."""
    formula = columns[0].formula
    if formula and formula.needs_equal:
        firsts = [column.counts[:, 0] for column in columns if column.counts is not None]
        for replies in zip(*firsts, strict=True):
            if len({counts.get(formula.needs_equal) for counts in replies if counts}) > 1:
                return [replace(column, formula=formula.otherwise) for column in columns]
    return list(columns)


def without_rounding(before: Column, after: Column) -> Column:
    """`after`, with the baseline's scores where only a model's rounding tells the two apart."""
    if not (after.formula and after.formula.rounding) or before.counts is None or after.counts is None:
        return after
    same = np.abs(after.values - before.values) < after.formula.rounding * before.values
    values, counts = np.where(same, before.values, after.values), np.where(same, before.counts, after.counts)
    return replace(after, values=values, counts=counts)


def counted_estimate(formula: Formula, column: Column) -> Estimate:
    names = _names(column)
    table, function = _table(column, names), partial(_apply, formula, names)
    value, replies, interval = (
        value_of(function, table),
        int(column.applies.sum()),
        interval_of(function, table),
    )
    if formula.share and interval:
        # Resampling cannot invent a mistake, or a success, that was never seen.
        unseen = wilson(0, len(table)).high
        low, high = min(interval.low, value * (1 - unseen)), max(interval.high, value + unseen * (1 - value))
        interval = Interval(max(low, 0.0), min(high, 1.0))
    elif interval and value >= 0:
        interval = Interval(max(interval.low, 0.0), interval.high)
    return Estimate(value * replies, replies, replies, len(table), interval, resampled=True)


def counted_change(
    formula: Formula, before: Column, after: Column
) -> tuple[float, Interval | None, Tails, Floats]:
    """The change, its interval, its test and each unit's part in it. The columns hold the same replies."""
    names = _names(before, after)
    was, now, function = _table(before, names), _table(after, names), partial(_apply, formula, names)
    start = value_of(function, was)

    def difference(both: Floats) -> Floats:
        old, new = map(function, np.hsplit(both, 2))
        # A relative change is surer than an absolute one, which grows and shrinks with the baseline's value.
        return start * (new / old - 1) if formula.relative else new - old

    both, moves = np.hstack([was, now]), influences(function, was, now)
    delta, interval = value_of(difference, both), interval_of(difference, both)
    if formula.share and interval and np.count_nonzero(moves) < FEW_DIFFERENT:
        unseen = wilson(0, len(both)).high
        interval = Interval(min(interval.low, delta - unseen), max(interval.high, delta + unseen))
    if formula.share and interval:
        interval = Interval(max(interval.low, -1.0), min(interval.high, 1.0))
    return delta, interval, swap_test(function, was, now), moves


def residuals(formula: Formula, column: Column) -> Floats:
    """Each reply's pull on the metric, on a scale where the metric moves as their mean does."""
    names, step = _names(column), 1e-4
    table = np.array([[counts.get(name, 0.0) for name in names] for counts in _counts(column)])
    total, pulls = table.sum(axis=0), np.zeros(column.values.shape)
    up, down = (_apply(formula, names, total + sign * step * table) for sign in (1, -1))
    pulls[column.applies] = (up - down) / (2 * step) * len(table)
    return pulls


def _counts(column: Column) -> list[dict[str, float]]:
    assert column.counts is not None
    return list(column.counts[column.applies])


def _names(*columns: Column) -> list[str]:
    return sorted({name for column in columns for name in sums(column) if not name.startswith(TALLY)})


def _table(column: Column, names: list[str]) -> Floats:
    units, rows = np.unique(column.units[np.nonzero(column.applies)[0]], return_inverse=True)
    table, places = np.zeros((len(units), len(names))), {name: at for at, name in enumerate(names)}
    for row, counts in zip(rows, _counts(column), strict=True):
        for name in counts.keys() & places.keys():
            table[row, places[name]] += counts[name]
    return table


def _apply(formula: Formula, names: list[str], totals: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values: Floats = np.nan_to_num(formula.value(dict(zip(names, totals.T, strict=True))), posinf=1e100)
    return values
