"""Seeded bootstrap and sign-flip resampling, at a cost that does not grow with the number of units.

Equal units are drawn together, by their count. Past `EXACT_KINDS` distinct values, the most extreme
are drawn so, and the sum of the others, none of which can sway it, is drawn from its normal limit.
"""

from math import sqrt

import numpy as np

from pytest_modeleval.stats.intervals import Floats, Interval, student_ratio
from pytest_modeleval.stats.paired import Tails

RESAMPLES = 10_000
EXACT_KINDS = 64


def resampled_sums(*columns: Floats, seed: int = 0) -> Floats:
    """For each column, its total in each resample of the units."""
    rng = np.random.default_rng(seed)
    table = np.column_stack(columns)
    kinds, counts = np.unique(table, axis=0, return_counts=True)
    if len(kinds) <= EXACT_KINDS:
        return (rng.multinomial(len(table), counts / len(table), RESAMPLES) @ kinds).T
    spread = table.std(axis=0)
    distance = (np.abs(kinds - table.mean(axis=0)) / np.where(spread > 0, spread, 1)).max(axis=1)
    order = np.argsort(-distance, kind="stable")
    far, near = order[:EXACT_KINDS], order[EXACT_KINDS:]
    drawn = rng.multinomial(len(table), np.append(counts[far], counts[near].sum()) / len(table), RESAMPLES)
    mean = np.average(kinds[near], axis=0, weights=counts[near])
    covariance = np.atleast_2d(np.cov(kinds[near], rowvar=False, fweights=counts[near], ddof=0))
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


def sampled_sign_flip(differences: Floats) -> Tails:
    """The sign-flip test on any numbers, one for each unit."""
    rng = np.random.default_rng(0)
    steps, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    far, near = slice(-EXACT_KINDS, None), slice(None, -EXACT_KINDS)
    heads = rng.binomial(counts[far], 0.5, (RESAMPLES, len(counts[far])))
    totals = (2 * heads - counts[far]) @ steps[far]
    totals += rng.standard_normal(RESAMPLES) * sqrt(counts[near] @ steps[near] ** 2)
    # Sums taken in another order differ in their last bits, and a tie must count in both tails.
    seen, slack = differences.sum(), 1e-12 * np.abs(differences).sum()
    return Tails(
        (int((totals <= seen + slack).sum()) + 1) / (RESAMPLES + 1),
        (int((totals >= seen - slack).sum()) + 1) / (RESAMPLES + 1),
    )
