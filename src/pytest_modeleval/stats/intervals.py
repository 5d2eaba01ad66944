"""95% intervals for rates and for their differences.

These are score intervals, or are built from them: they hold each value that a score test would not reject.
The textbook interval, the estimate ± 1.96 standard errors, shrinks to a point at 0% and 100% and covers too
little near them. That is where many evals lie: 0 leaks in 25 replies does not show a rate of 0%.
"""

from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Z = 1.959963984540054
"""The 97.5% point of the normal distribution."""

_BISECTIONS = 48
"""Halving the range from -1 to 1 this often leaves less than 1e-14."""

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    low: float
    high: float


def wilson(hits: float, n: float) -> Interval:
    """Wilson's score interval for the rate `hits / n`.

    Counts may be fractional, as they are after division by a design effect.
    """
    if not 0 <= hits <= n or n <= 0:
        raise ValueError(f"{hits} of {n} is not a rate")
    centre = (hits + Z**2 / 2) / (n + Z**2)
    half_width = Z * sqrt(hits * (n - hits) / n + Z**2 / 4) / (n + Z**2)
    # At 0% and 100% the formula reaches the end of the range only to within rounding.
    low = 0.0 if hits == 0 else centre - half_width
    high = 1.0 if hits == n else centre + half_width
    return Interval(low, high)


def poisson_high(events: float, size: float) -> float:
    """The upper end of the score interval for a Poisson rate, `events / size`.

    Unlike a bootstrap's upper end, it is above zero when no event was seen.
    """
    return (events + Z**2 / 2 + Z * sqrt(events + Z**2 / 4)) / size


def student_ratio(units: int) -> float:
    """t / z: how much wider Student's interval is than the normal one. It needs two or more units."""
    return float(stdtrit(units - 1, 0.975)) / Z


def design_effect(sums: Floats, sizes: Floats, independent: float, least: float = 1.0) -> float:
    """How many of these replies are worth one independent reply.

    Replies in one unit tend to agree, so their total varies more than that of independent replies would. The
    design effect is the ratio of the two variances. Dividing the counts by it lets an interval that assumes
    independence be used on clustered replies.

    `sums` and `sizes` are each unit's total and its number of replies. `independent` is the variance that the
    grand total would have if no replies shared a unit. The result is kept between `least` and the typical
    size of a unit, at which each unit counts as one reply.
    """
    units = len(sizes)
    replies = float(sizes.sum())
    # The size of the unit that a random reply lies in, on average.
    typical_size = float((sizes**2).sum()) / replies
    if units == 1 or typical_size == 1:
        return typical_size

    residuals = sums - sums.sum() / replies * sizes
    clustered = units / (units - 1) * float((residuals**2).sum())
    # At 0% and 100% both variances are zero. The added terms then make the ratio the typical size.
    variance_ratio = (clustered + typical_size**2) / (independent + typical_size)
    # The variance is estimated from the units, so Student's t applies, where the interval will use z.
    effect = variance_ratio * student_ratio(units) ** 2
    return min(max(effect, least), typical_size)


def rate_design_effect(hits: Floats, sizes: Floats) -> float:
    """The design effect of a rate, for which independent replies have the binomial variance np(1 - p)."""
    total_hits = float(hits.sum())
    replies = float(sizes.sum())
    return design_effect(hits, sizes, independent=total_hits * (1 - total_hits / replies))


def clustered_wilson(hits: Floats, sizes: Floats) -> Interval:
    """Wilson's interval for units of several replies each, on counts divided by the design effect.

    Units of one reply give the plain interval.
    """
    effect = rate_design_effect(hits, sizes)
    return wilson(float(hits.sum()) / effect, float(sizes.sum()) / effect)


def newcombe(before: float, around_before: Interval, after: float, around_after: Interval) -> Interval:
    """Newcombe's interval for `after - before`, where the two were measured on different items.

    Each end adds, in quadrature, how far the two intervals reach in its direction. So it keeps their
    asymmetry, and needs nothing but the intervals, however they were made.
    """
    reach_down = hypot(after - around_after.low, around_before.high - before)
    reach_up = hypot(around_after.high - after, before - around_before.low)
    return Interval(after - before - reach_down, after - before + reach_up)


def tango(down: float, up: float, n: float, z: float = Z) -> Interval:
    """Tango's score interval for the change in a rate on the same `n` items, `(up - down) / n`.

    `down` of the items turned from true to false, and `up` from false to true. Items that did not change add
    no noise, so this is narrower than an unpaired interval where the two runs mostly agree. It has a width
    even if no item changed. A larger `z` gives an interval that holds more often than 95% of the time.
    """
    # The upper end is the lower end of the opposite change.
    return Interval(_tango_low(down, up, n, z), -_tango_low(up, down, n, z))


def _tango_low(down: float, up: float, n: float, z: float) -> float:
    """The lowest change that the score test does not reject. It has no closed form, so this bisects."""
    rejected = -1.0
    accepted = (up - down) / n
    for _ in range(_BISECTIONS):
        change = (rejected + accepted) / 2
        # Were this the true change, the likeliest chance that an item turns false would be the larger root
        # of 2n·q² + b·q - down·change·(1 - change).
        b = -(down + up) + (2 * n - up + down) * change
        q = (sqrt(max(0.0, b * b + 8 * n * down * change * (1 - change))) - b) / (4 * n)
        variance = max(0.0, n * (2 * q + change * (1 - change)))
        if up - down - n * change > z * sqrt(variance):
            rejected = change
        else:
            accepted = change
    return rejected
