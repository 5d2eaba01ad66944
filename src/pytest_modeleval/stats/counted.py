"""The value and the interval of any function of counts that are summed over units.

A table has a row for each unit and a column for each count. A function takes such a table of sums, and
gives a value for each of its rows.
"""

from collections.abc import Callable
from math import sqrt

from pytest_modeleval.stats.intervals import Floats, Interval, Z, student_ratio
from pytest_modeleval.stats.resampling import percentiles, resampled_sums, widened

Function = Callable[[Floats], Floats]


def value_of(function: Function, table: Floats) -> float:
    return float(function(table.sum(axis=0, keepdims=True))[0])


def interval_of(function: Function, table: Floats) -> Interval | None:
    """It covers both the bootstrap's and the jackknife's, as either alone is too narrow on skewed counts."""
    if (units := len(table)) == 1:
        return None
    value = value_of(function, table)
    low, high = widened(percentiles(function(resampled_sums(*table.T).T)), value, units)
    reach = Z * student_ratio(units) * sqrt(units - 1) * float(function(table.sum(axis=0) - table).std())
    return Interval(min(low, value - reach), max(high, value + reach))
