"""95% score intervals for rates and for their differences."""

from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Z = 1.959963984540054

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    low: float
    high: float


def wilson(hits: float, n: float) -> Interval:
    """Counts may be fractional, as they are after division by a design effect."""
    if not 0 <= hits <= n or n <= 0:
        raise ValueError(f"{hits} of {n} is not a rate")
    centre = (hits + Z**2 / 2) / (n + Z**2)
    half = Z * sqrt(hits * (n - hits) / n + Z**2 / 4) / (n + Z**2)
    return Interval(0.0 if hits == 0 else centre - half, 1.0 if hits == n else centre + half)


def poisson_high(events: float, size: float) -> float:
    """The upper score bound for events per unit of size."""
    return (events + Z**2 / 2 + Z * sqrt(events + Z**2 / 4)) / size


def student_ratio(units: int) -> float:
    """How much wider than the normal one Student's interval is, for two or more units."""
    return float(stdtrit(units - 1, 0.975)) / Z


def design_effect(sums: Floats, sizes: Floats, independent: float, least: float = 1.0) -> float:
    """How many replies are worth one independent reply.

    `independent` is the variance that the total would have if no replies shared a unit.
    """
    units, n = len(sizes), float(sizes.sum())
    typical = float((sizes**2).sum()) / n
    if units == 1 or typical == 1:
        return typical
    scatter = units / (units - 1) * float(((sums - sums.sum() / n * sizes) ** 2).sum())
    # With no scatter to learn from, as at 0% and 100%, the added terms count each unit once.
    effect = (scatter + typical**2) / (independent + typical) * student_ratio(units) ** 2
    return min(max(effect, least), typical)


def rate_design_effect(hits: Floats, sizes: Floats) -> float:
    total, n = float(hits.sum()), float(sizes.sum())
    return design_effect(hits, sizes, total * (1 - total / n))


def clustered_wilson(hits: Floats, sizes: Floats) -> Interval:
    """For units of several replies each. Units of one give plain Wilson."""
    effect = rate_design_effect(hits, sizes)
    return wilson(float(hits.sum()) / effect, float(sizes.sum()) / effect)


def newcombe(before: float, around_before: Interval, after: float, around_after: Interval) -> Interval:
    """For `after - before` on different items, from the interval around each."""
    return Interval(
        after - before - hypot(after - around_after.low, around_before.high - before),
        after - before + hypot(around_after.high - after, before - around_before.low),
    )


def tango(down: float, up: float, n: float) -> Interval:
    """For `(up - down) / n`, where `down` of `n` paired items turned false and `up` turned true."""
    return Interval(_tango_low(down, up, n), -_tango_low(up, down, n))


def _tango_low(down: float, up: float, n: float) -> float:
    outside, inside = -1.0, (up - down) / n
    for _ in range(48):
        d = (outside + inside) / 2
        b = -(down + up) + (2 * n - up + down) * d
        q = (sqrt(max(0.0, b * b + 8 * n * down * d * (1 - d))) - b) / (4 * n)
        if up - down - n * d > Z * sqrt(max(0.0, n * (2 * q + d * (1 - d)))):
            outside = d
        else:
            inside = d
    return outside
