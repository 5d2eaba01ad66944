"""Bootstrap intervals, for metrics that have no closed-form interval.

The bootstrap draws as many units as there are, with replacement, and computes the metric again. It does so
`RESAMPLES` times, and the middle 95% of the results is the interval.

Every metric is a function of sums over the units, so only each resample's sums are needed. Those can be drawn
at a cost that does not grow with the number of units, in one of three ways:

1. Few units are drawn one by one.
2. Many units with few distinct values, such as true/false scores, are drawn by value: one multinomial draw
   says how often each value was picked.
3. Of many distinct values, only the outliers are drawn by value. The sum of the others is drawn from its
   normal limit, which is close because none of them can sway it.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.stats.intervals import Floats, Interval, Z, student_ratio

RESAMPLES = 10_000

FEW_DIFFERENT = 10
"""If fewer units than this differ from the rest, a bootstrap's interval is far too narrow.

It can only draw values that were seen. Callers then widen it, to allow for units that were not.
"""

_MOST_UNITS_DRAWN_SINGLY = 200
_MOST_VALUES_ALL_DRAWN = 32
_OUTLIER_SHARE = 0.01
"""A unit is an outlier if it makes up more than this share of some column's variance."""

Function = Callable[[Floats], Floats]
"""A metric. It takes a table of sums, with a column for each count, and gives a value for each row."""


def resampled_sums(*columns: Floats, seed: int = 0) -> Floats:
    """Each column's total in each resample: a row for each column, with `RESAMPLES` entries.

    A column has an entry for each unit. One resample draws the same units for all columns.
    """
    rng = np.random.default_rng(seed)
    units = len(columns[0])
    if units <= _MOST_UNITS_DRAWN_SINGLY:
        picks = rng.integers(units, size=(RESAMPLES, units))
        return np.array([column[picks].sum(axis=1) for column in columns])

    table = np.column_stack(columns)
    values, counts = np.unique(table, axis=0, return_counts=True)
    squared_deviations = (values - table.mean(axis=0)) ** 2
    is_outlier = (squared_deviations > _OUTLIER_SHARE * units * table.var(axis=0)).any(axis=1)
    if len(values) <= _MOST_VALUES_ALL_DRAWN or is_outlier.all():
        times_drawn = rng.multinomial(units, counts / units, RESAMPLES)
        return (times_drawn @ values).T
    return _sums_with_normal_limit(rng, values, counts, is_outlier).T


def _sums_with_normal_limit(
    rng: np.random.Generator, values: Floats, counts: NDArray[np.intp], is_outlier: NDArray[np.bool_]
) -> Floats:
    """A row of sums for each resample. `values` are the distinct rows, and `counts` their frequencies."""
    units = int(counts.sum())
    ordinary, ordinary_counts = values[~is_outlier], counts[~is_outlier]

    # Each outlier is an outcome of its own, and the last outcome stands for any ordinary unit.
    chances = np.append(counts[is_outlier], ordinary_counts.sum()) / units
    times_drawn = rng.multinomial(units, chances, RESAMPLES)
    outliers_drawn, ordinary_drawn = times_drawn[:, :-1], times_drawn[:, -1:]

    # The sum of m ordinary units has m times their mean, and m times their covariance.
    mean = np.average(ordinary, axis=0, weights=ordinary_counts)
    covariance = np.atleast_2d(np.cov(ordinary, rowvar=False, fweights=ordinary_counts, ddof=0))
    noise = rng.multivariate_normal(np.zeros(len(mean)), covariance, RESAMPLES, check_valid="ignore")
    outlier_sums = outliers_drawn @ values[is_outlier]
    sums: Floats = outlier_sums + ordinary_drawn * mean + np.sqrt(ordinary_drawn) * noise
    return sums


def percentiles(resampled: Floats) -> Interval:
    """The percentile interval: the middle 95% of the resampled values."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Interval(float(low), float(high))


def widened(interval: Interval, estimate: float, units: int) -> Interval:
    """A percentile interval, stretched about its estimate to make up for having few units.

    The bootstrap's variance divides by n where the unbiased one divides by n - 1, and it takes no account of
    that variance being estimated. The factor √(n / (n - 1)) · t / z corrects both, and tends to 1.
    """
    factor = sqrt(units / (units - 1)) * student_ratio(units)
    return Interval(
        estimate - factor * max(0.0, estimate - interval.low),
        estimate + factor * max(0.0, interval.high - estimate),
    )


def ratio(sums: Floats, sizes: Floats) -> Floats:
    """`sums / sizes`, entry by entry, and zero where nothing was counted."""
    return np.divide(sums, sizes, out=np.zeros(len(sums)), where=sizes > 0)


def bootstrap_ratio(sums: Floats, sizes: Floats) -> Interval:
    """The percentile interval of `sums.sum() / sizes.sum()`. A mean is such a ratio too."""
    total_sums, total_sizes = resampled_sums(sums, sizes)
    return percentiles(ratio(total_sums, total_sizes))


def value_of(function: Function, table: Floats) -> float:
    """A metric's value. `table` has a row for each unit and a column for each count."""
    return float(function(table.sum(axis=0, keepdims=True))[0])


def interval_of(function: Function, table: Floats) -> Interval | None:
    """An interval around `value_of(function, table)`, or None for a single unit.

    It covers both the widened bootstrap's interval and the jackknife's, as either alone is too narrow on
    skewed counts.
    """
    units = len(table)
    if units == 1:
        return None
    value = value_of(function, table)

    resampled = function(resampled_sums(*table.T).T)
    bootstrap = widened(percentiles(resampled), value, units)

    # The jackknife's standard error is √(n - 1) times the spread of the values with one unit left out.
    leave_one_out = function(table.sum(axis=0) - table)
    students_t = Z * student_ratio(units)
    jackknife_reach = students_t * sqrt(units - 1) * float(leave_one_out.std())

    return Interval(min(bootstrap.low, value - jackknife_reach), max(bootstrap.high, value + jackknife_reach))
