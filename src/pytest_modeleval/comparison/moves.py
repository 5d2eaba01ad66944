"""The move: one signed number for how much better or worse a unit got, whatever the kind of metric.

Every metric is a function f of counts that are summed over its items. A rate or a mean is a sum of values
over a sum of sizes, and macro-F1 or perplexity is a `Formula` of named counts. Let S be the mean of the two
runs' sums, and d the change in one unit's counts. The part of the change that is due to that unit is

    f(S + d/2) - f(S - d/2)

Swapping the unit's two replies turns d into -d and leaves S as it is. That flips the sign of this part and
changes no other, which is what makes the sign-flip test exact. Unless f is linear, the parts add up to the
real change only roughly, so reports and tolerances use `rise`.

The move is that part as a share of the metric's scale, times the number of items, and above zero for a
gain. So one lost true/false item moves by -1, a lost cluster of five by -5, and one lost trial of three by
-1/3. Metrics of any kind and size are then on one footing, and can be pooled.

The *scale* is what counts as 100 points: 1 for a rate or a preference, the metric's own level for a
perplexity, the range that a scorer declares, and otherwise that of the values seen, stretched to include 0.

The sign-flip test is in `stats.paired`. It supposes that a unit's two replies could as well have come
from each other's model. Each move is then as likely to have the other sign, and the test asks how rarely such
flips give a sum as low as the real one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.comparison.paired_scores import PairedScores
from pytest_modeleval.metrics.columns import FLOAT_ROUNDING, Column
from pytest_modeleval.metrics.counts import Counts, count_names, counts_of, function_of, table_of
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.stats.resampling import Function, ratio, value_of

Units = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class CountTables:
    """Both runs' counts, with a column for each kind of count, and a row for each unit or for each reply."""

    before: Floats
    after: Floats
    formula: Function | None
    """None for a rate, a mean or a ratio. Its two columns are then the values and the sizes."""

    def function(self, totals: Floats) -> Floats:
        """The metric's value for each row of summed counts."""
        return self.formula(totals) if self.formula else ratio(totals[:, 0], totals[:, 1])

    def rise(self) -> float:
        """The real change in the metric's value."""
        if self.formula is None and (self.before[:, 1] == self.after[:, 1]).all():
            # Subtracting first keeps one huge value from hiding the others' changes.
            size = float(self.after[:, 1].sum())
            rise = float(_differences(self.before[:, 0], self.after[:, 0]).sum())
            all_movement = float(np.abs(self.after[:, 0] - self.before[:, 0]).sum())
            if size == 0 or abs(rise) <= FLOAT_ROUNDING * all_movement:
                # Gains and losses cancel, and only their rounding is left.
                return 0.0
            return rise / size
        was, now = value_of(self.function, self.before), value_of(self.function, self.after)
        return float(_differences(np.array(was), np.array(now)))

    def parts(self, totals: "CountTables | None" = None) -> Floats:
        """Each row's part in the rise. S is taken from `totals` if these rows are only some of all."""
        totals = totals or self
        was, now = totals.before.sum(axis=0), totals.after.sum(axis=0)
        middle = (was + now) / 2  # S
        half = _differences(self.before, self.after) / 2  # d/2, for each row
        parts = np.zeros(len(half))
        moved = half.any(axis=1)
        if not moved.any():
            return parts
        half = half[moved]
        if self.formula:
            parts[moved] = _differences(self.formula(middle - half), self.formula(middle + half))
        elif was[1] and now[1]:
            # With S = (a, b) and d/2 = (x, y), as values and sizes, the part is
            # (a + x)/(b + y) - (a - x)/(b - y). It is put over a common denominator to keep its precision.
            (a, b), (x, y) = middle, half.T
            parts[moved] = 2 * _differences(a * y, x * b) / np.maximum(b**2 - y**2, FLOAT_ROUNDING * b**2)
        else:
            # One run gave a ratio nothing to count, and its value is 0. All that the other counted is change.
            parts[moved] = half[:, 0] / middle[1]
        return parts


class Moves(NamedTuple):
    """The moves of one metric, or of a pool, with an entry for each unit."""

    units: Units
    """Each unit's number, from `unit_of`. It is the same in every metric and suite."""
    items: Floats
    """How many items each unit has. Where texts were cut up, each stretch counts as an item."""
    values: Floats
    """Above zero for a gain."""

    @property
    def lost(self) -> int:
        return int((self.values < 0).sum())

    @property
    def won(self) -> int:
        return int((self.values > 0).sum())

    def standard_error(self) -> float:
        """The cluster-robust standard error of the mean move of an item."""
        units, items = len(self.units), self.items.sum()
        residuals = self.values - self.items * self.values.sum() / items
        return float(np.sqrt(units / max(1, units - 1) * (residuals**2).sum()) / items)


class UnitMoves(NamedTuple):
    moves: Moves
    tables: CountTables
    """The counts by unit that they come from."""
    scale: float
    """What they are a share of."""


def unit_moves(pair: PairedScores) -> UnitMoves:
    units, items, tables = _by_unit(pair)
    scale = _scale(pair, tables)
    values = pair.good_sign * tables.parts() * items.sum() / (scale or 1.0)
    return UnitMoves(Moves(units, items, values), tables, scale)


def reply_gains(pair: PairedScores) -> Floats:
    """Each reply's part in the metric's gain, laid out as its columns are. Below zero, the reply is lost."""
    gains = np.zeros(pair.compared.shape)
    if pair.compared.any():
        gains[pair.compared] = pair.good_sign * _by_reply(pair).parts()
    return gains


def _by_reply(pair: PairedScores) -> CountTables:
    """A row of counts for each compared reply."""
    formula = pair.after.formula
    if formula is None:
        return CountTables(_values_and_sizes(pair.before), _values_and_sizes(pair.after), None)
    names, rows = count_names(pair.before, pair.after), range(int(pair.compared.sum()))
    before, after = (table_of(counts_of(side), rows, names) for side in (pair.before, pair.after))
    return CountTables(before, after, function_of(formula, names))


def _by_unit(pair: PairedScores) -> tuple[Units, Floats, CountTables]:
    """Each unit's name, its number of items, and its counts."""
    item_of_reply = np.nonzero(pair.compared)[0]
    units = pair.after.units[item_of_reply]
    # The trials of an item share its weight of 1.
    weights = 1 / pair.compared.sum(axis=1)[item_of_reply]
    if pair.after.stretches is None:
        tables = _by_reply(pair)
    else:
        tables, reply_of_row, number_in_text = _by_stretch(pair)
        # Units' numbers are digests, far apart, so adding a small offset gives a new one. The nth stretches
        # of all the texts in one unit, whether copies or a cluster, stay one unit.
        units, weights = units[reply_of_row] + number_in_text, weights[reply_of_row]

    names, unit_of_row = np.unique(units, return_inverse=True)

    def summed(table: Floats) -> Floats:
        totals = np.zeros((len(names), table.shape[1]))
        np.add.at(totals, unit_of_row, table)
        return totals

    items = np.bincount(unit_of_row, weights).astype(float)
    return names, items, replace(tables, before=summed(tables.before), after=summed(tables.after))


def _by_stretch(pair: PairedScores) -> tuple[CountTables, list[int], Units]:
    """A row for each stretch of text. Also gives which reply each row is of, and its number in that text."""
    assert pair.after.formula
    assert pair.before.stretches is not None
    assert pair.after.stretches is not None
    before: list[Counts] = []
    after: list[Counts] = []
    reply_of_row: list[int] = []
    number_in_text: list[int] = []
    texts = zip(pair.before.stretches[pair.compared], pair.after.stretches[pair.compared], strict=True)
    for reply, (was, now) in enumerate(texts):
        before += was
        after += now
        reply_of_row += [reply] * len(now)
        number_in_text += range(len(now))
    names, rows = count_names(pair.before, pair.after), range(len(after))
    function = function_of(pair.after.formula, names)
    tables = CountTables(table_of(before, rows, names), table_of(after, rows, names), function)
    return tables, reply_of_row, np.array(number_in_text, np.int64)


def _values_and_sizes(column: Column) -> Floats:
    return np.column_stack([column.values[column.scored], column.sizes[column.scored]])


def _scale(pair: PairedScores, tables: CountTables) -> float:
    """What counts as 100 points. Like S, it stays the same when a unit's two replies are swapped."""
    if pair.share or pair.after.is_pairwise:
        return 1.0
    if pair.after.bounds:
        lowest, highest = pair.after.bounds
        return highest - lowest
    if pair.after.formula and pair.after.formula.relative:
        return abs(value_of(tables.function, (tables.before + tables.after) / 2))
    values = pair.values_seen
    return float(max(values.max(), 0) - min(values.min(), 0))


def _differences(before: Floats, after: Floats) -> Floats:
    """`after - before`, and zero where floating point alone tells them apart."""
    noise = FLOAT_ROUNDING * np.maximum(np.abs(before), np.abs(after))
    return np.where(np.abs(after - before) > noise, after - before, 0.0)
