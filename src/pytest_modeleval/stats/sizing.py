"""What a number of items can show, and how many a question needs."""

from math import ceil, sqrt

import numpy as np
from scipy.special import betainc, ndtri

from pytest_modeleval.stats.intervals import Floats, Z
from pytest_modeleval.stats.paired import ALPHA

POWER = 0.8
MAX_ITEMS = 10_000_000


def standard_errors_needed(tests: int = 1) -> float:
    """How large a drop must be for the gate to catch it with `POWER`, among so many tests."""
    return float(ndtri(1 - ALPHA / tests) + ndtri(POWER))


def detectable_drop(changed: float, n: float, tests: int = 1) -> float:
    """For `n` paired items of which `changed` were lost or won."""
    k = standard_errors_needed(tests) ** 2
    return min(1.0, ((k + sqrt(k * k + 4 * k * changed)) / 2 + 1) / n)


def items_for_drop(drop: float, churn: float, tests: int = 1) -> int:
    """The inverse of `detectable_drop`, where the share `churn` of items changes either way."""
    k = standard_errors_needed(tests) ** 2
    half = drop + k * (drop + churn) / 2
    return ceil((half + sqrt(half**2 - drop**2 * (1 + k))) / drop**2)


def fewest_items_below(bound: float, hits: int = 0) -> int:
    """The fewest items among which `hits` leave Wilson's interval wholly below `bound`."""
    root = (Z * sqrt(bound * (1 - bound)) + sqrt(Z**2 * bound * (1 - bound) + 4 * bound * hits)) / (2 * bound)
    return int(root**2) + 1


def chance_below(bound: float, true_rate: float, n: Floats) -> Floats:
    """For each size, the chance that Wilson's interval lies wholly below `bound`."""
    most = np.ceil(n * bound - Z * np.sqrt(n * bound * (1 - bound))) - 1
    allowed = np.maximum(most, 0)
    return np.where(most < 0, 0.0, betainc(n - allowed, allowed + 1, 1 - true_rate))


def first_likely_below(bound: float, true_rate: float) -> int | None:
    """The first size that passes with chance `POWER`; None if that is past `MAX_ITEMS`."""
    # While the number of hits allowed stays the same the chance only falls, so only the steps can be first.
    hits = 0
    while (n := fewest_items_below(bound, hits)) <= MAX_ITEMS:
        chance = betainc(n - hits, hits + 1, 1 - true_rate)
        if chance >= POWER:
            return n
        hits += 1 if chance > POWER - 0.02 else 1 + hits // 1000
    return None


def items_for_half_width(rate: float, half_width: float) -> int:
    """The fewest items whose Wilson interval, at `rate`, reaches no further than `half_width` on average."""
    spread, square = rate * (1 - rate), half_width**2
    root = sqrt((spread - 2 * square) ** 2 + square * (1 - 4 * square))
    return max(1, ceil(Z**2 * (spread - 2 * square + root) / (2 * square)))
