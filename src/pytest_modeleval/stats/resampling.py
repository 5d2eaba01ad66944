"""The seeded bootstrap, at a cost that does not grow with the number of units.

Up to `FEW` units are drawn one by one. Past that, equal units are drawn together, by their count.
Where there are many distinct values too, those that can sway the total are drawn so, and the sum of
the others is drawn from its normal limit.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np

from pytest_modeleval.stats.intervals import Floats, Interval, Z, student_ratio

RESAMPLES = 10_000
FEW_DIFFERENT = 10
"""A bootstrap collapses when fewer units differ from the rest. Wilson's bound says how many may."""
FEW = 200
FEW_KINDS = 32
SWAY = 0.01
"""A unit with a larger share of the variance can sway the total."""


def resampled_sums(*columns: Floats, seed: int = 0) -> Floats:
    """For each column, its total in each resample of the units."""
    rng = np.random.default_rng(seed)
    units = len(columns[0])
    if units <= FEW:
        picks = rng.integers(units, size=(RESAMPLES, units))
        return np.array([column[picks].sum(axis=1) for column in columns])
    table = np.column_stack(columns)
    kinds, counts = np.unique(table, axis=0, return_counts=True)
    far = ((kinds - table.mean(axis=0)) ** 2 > SWAY * units * table.var(axis=0)).any(axis=1)
    if len(kinds) <= FEW_KINDS or far.all():
        return (rng.multinomial(units, counts / units, RESAMPLES) @ kinds).T
    drawn = rng.multinomial(units, np.append(counts[far], counts[~far].sum()) / units, RESAMPLES)
    mean = np.average(kinds[~far], axis=0, weights=counts[~far])
    covariance = np.atleast_2d(np.cov(kinds[~far], rowvar=False, fweights=counts[~far], ddof=0))
    noise = rng.multivariate_normal(np.zeros(len(columns)), covariance, RESAMPLES, check_valid="ignore")
    sums: Floats = drawn[:, :-1] @ kinds[far] + drawn[:, -1:] * mean + np.sqrt(drawn[:, -1:]) * noise
    return sums.T


def ratio(sums: Floats, sizes: Floats) -> Floats:
    """Zero where nothing was counted."""
    return np.divide(sums, sizes, out=np.zeros(len(sums)), where=sizes > 0)


def percentiles(resampled: Floats) -> Interval:
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Interval(float(low), float(high))


def bootstrap_ratio(sums: Floats, sizes: Floats) -> Interval:
    return percentiles(ratio(*resampled_sums(sums, sizes)))


def widened(interval: Interval, estimate: float, units: int) -> Interval:
    """A percentile interval is too narrow on few units, by the factor that Student's t corrects."""
    factor = sqrt(units / (units - 1)) * student_ratio(units)
    return Interval(
        estimate - factor * max(0.0, estimate - interval.low),
        estimate + factor * max(0.0, interval.high - estimate),
    )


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
