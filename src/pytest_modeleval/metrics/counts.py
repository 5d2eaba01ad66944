"""The counts behind a metric that is a `Formula`, as tables that numpy can sum."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pytest_modeleval.metrics.columns import Column
from pytest_modeleval.stats.formula import TALLY, Formula
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.stats.resampling import Function

Counts = Mapping[str, float]


def counts_of(column: Column) -> list[Counts]:
    """The counts of each reply that the metric applies to."""
    assert column.counts is not None
    return list(column.counts[column.applies])


def sums(column: Column) -> dict[str, float]:
    """Every count's total, tallies included."""
    total: Counter[str] = Counter()
    for counts in counts_of(column):
        total.update(counts)
    return dict(total)


def count_names(*columns: Column) -> list[str]:
    """The names of the counts that the formula reads."""
    names: set[str] = set()
    for column in columns:
        names.update(*counts_of(column))
    return sorted(name for name in names if not name.startswith(TALLY))


def table_of(all_counts: Sequence[Counts], rows: Iterable[int], names: Sequence[str]) -> Floats:
    """A table with a column for each name. `rows` says which row each set of counts is added to."""
    rows = list(rows)
    table = np.zeros((max(rows, default=-1) + 1, len(names)))
    places = {name: place for place, name in enumerate(names)}
    for row, counts in zip(rows, all_counts, strict=True):
        for name, count in counts.items():
            if name in places:
                table[row, places[name]] += count
    return table


def unit_table(column: Column, names: Sequence[str]) -> Floats:
    """A row of summed counts for each unit."""
    item_of_reply = np.nonzero(column.applies)[0]
    _, rows = np.unique(column.units[item_of_reply], return_inverse=True)
    return table_of(counts_of(column), rows.tolist(), names)


def function_of(formula: Formula, names: Sequence[str]) -> Function:
    """The formula, as a function of a table of sums with these columns."""

    def function(totals: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values: Floats = np.nan_to_num(
                formula.value(dict(zip(names, totals.T, strict=True))), posinf=1e100
            )
        return values

    return function


def comparable(*columns: Column) -> list[Column]:
    """Several models' columns of one metric, under a formula that means the same in each.

    Perplexity is per token, so it does not compare if two tokenizers cut a text into unlike numbers of
    tokens. Such a formula names the count that must be equal, and another formula to use if it is not.
    """
    formula = columns[0].formula
    if formula and formula.needs_equal:
        first_trials = [column.counts[:, 0] for column in columns if column.counts is not None]
        for counts_of_one_item in zip(*first_trials, strict=True):
            if len({counts.get(formula.needs_equal) for counts in counts_of_one_item if counts}) > 1:
                return [replace(column, formula=formula.otherwise) for column in columns]
    return list(columns)


def residuals(formula: Formula, column: Column) -> Floats:
    """Each reply's pull on the metric, on a scale where the metric moves as their mean does."""
    names, all_counts = count_names(column), counts_of(column)
    step = 1e-4  # The pull is the formula's slope along the reply's own counts, by a central difference.
    table, function = table_of(all_counts, range(len(all_counts)), names), function_of(formula, names)
    total, pulls = table.sum(axis=0), np.zeros(column.values.shape)
    up, down = function(total + step * table), function(total - step * table)
    pulls[column.applies] = (up - down) / (2 * step) * len(table)
    return pulls
