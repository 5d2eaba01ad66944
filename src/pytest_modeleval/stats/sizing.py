"""Power and sample size: what a number of items can show, and how many a question needs.

Each answer is worked out for the test or the interval that the gate really uses, and not from the textbook
formula for two independent samples.
"""

from bisect import bisect_left
from math import ceil, sqrt

import numpy as np
from scipy.special import betainc, ndtr, ndtri

from pytest_modeleval.stats.intervals import Floats, Z
from pytest_modeleval.stats.paired import ALPHA

POWER = 0.8
"""A drop counts as detectable if the gate catches it with this chance."""
MAX_ITEMS = 10_000_000
"""Searches for a size give up past this."""

_SIMULATED_RUNS = 4000
_NEAR_POWER = POWER - 0.02
_ROUNDING = 1e-12


def standard_errors_needed(tests: float = 1) -> float:
    """How many standard errors a drop must be for the gate to catch it with chance `POWER`.

    This is the usual z(1 - α) + z(power), with α shared equally among the `tests` (Bonferroni).
    """
    return float(ndtri(1 - ALPHA / tests) + ndtri(POWER))


def detectable_drop(changed: float, n: float, tests: float = 1) -> float:
    """The smallest detectable drop in a rate, for `n` paired items of which `changed` were lost or won.

    This is the normal approximation to McNemar's test, in which only items that change add variance. If x
    more items are lost, the drop is x / √(changed + x) standard errors. So x solves x² = k(changed + x),
    where √k is `standard_errors_needed`. One more item is added, as a continuity correction.
    """
    k = standard_errors_needed(tests) ** 2
    further_losses = (k + sqrt(k * k + 4 * k * changed)) / 2
    return min(1.0, (further_losses + 1) / n)


def items_for_drop(drop: float, churn: float, tests: float = 1) -> int:
    """The fewest items on which `drop` is detectable, where the share `churn` of items changes either way.

    This inverts `detectable_drop`. With x = drop·n - 1 and changed = churn·n, its equation becomes
    drop²·n² - 2b·n + (1 + k) = 0, and n is the larger root.
    """
    k = standard_errors_needed(tests) ** 2
    b = drop + k * (drop + churn) / 2
    return ceil((b + sqrt(b**2 - drop**2 * (1 + k))) / drop**2)


def fewest_items_below(bound: float, hits: int = 0) -> int:
    """The fewest items among which `hits` leave Wilson's interval wholly below `bound`.

    The interval ends at the bound when n·bound - hits = z·√(n·bound·(1 - bound)), a quadratic in √n.
    """
    discriminant = Z**2 * bound * (1 - bound) + 4 * bound * hits
    root_of_n = (Z * sqrt(bound * (1 - bound)) + sqrt(discriminant)) / (2 * bound)
    return int(root_of_n**2) + 1


def first_likely_below(bound: float, true_rate: float) -> int | None:
    """The fewest items on which a model with `true_rate` passes `below = bound` with chance `POWER`.

    None if that is past `MAX_ITEMS`.

    The chance rises in a sawtooth. It jumps at each size that allows one more hit, and falls until the next.
    So only those sizes are tried.
    """
    hits_allowed = 0
    while (n := fewest_items_below(bound, hits_allowed)) <= MAX_ITEMS:
        # The binomial chance of at most that many hits.
        chance = betainc(n - hits_allowed, hits_allowed + 1, 1 - true_rate)
        if chance >= POWER:
            return n
        if chance > _NEAR_POWER:
            hits_allowed += 1
        else:
            # Far from the goal, strides of 0.1% save trying millions of sizes.
            hits_allowed += 1 + hits_allowed // 1000
    return None


def items_for_half_width(rate: float, half_width: float) -> int:
    """The fewest items on which Wilson's interval around `rate` is at most twice `half_width` wide.

    Its half-width is z·√(n·rate·(1 - rate) + z²/4) / (n + z²). Squared, that gives a quadratic in n.
    """
    variance = rate * (1 - rate)
    squared_half = half_width**2
    root = sqrt((variance - 2 * squared_half) ** 2 + squared_half * (1 - 4 * squared_half))
    return max(1, ceil(Z**2 * (variance - 2 * squared_half + root) / (2 * squared_half)))


def resampled_units_for_drop(gains: Floats, mean_drop: float | None = None, tests: float = 1) -> int | None:
    """How many units, drawn like these, the gate needs to catch their drop with chance `POWER`.

    `gains` has each unit's net number of replies won. The answer comes from simulated runs, so it allows for
    clusters and trials, which `items_for_drop` cannot.

    With `mean_drop`, the gains keep their sizes, and take the mix of signs at which a unit loses that much on
    average. None if there is no drop, the gains are too small for it, or it takes over `MAX_ITEMS`.
    """
    outcomes, counts = np.unique(gains, return_counts=True)
    chances = counts / len(gains)
    if mean_drop is not None:
        mean_size = float(np.abs(gains).mean())
        if mean_drop > mean_size:
            return None
        chance_of_loss = (1 + mean_drop / mean_size) / 2
        outcomes = np.concatenate([-np.abs(outcomes), np.abs(outcomes)])
        chances = np.concatenate([chance_of_loss * chances, (1 - chance_of_loss) * chances])

    mean_gain = outcomes @ chances
    if mean_gain > -_ROUNDING:
        return None

    def has_enough_power(units: int) -> bool:
        p_values = _simulated_p_values(outcomes, chances, units)
        return bool((p_values <= ALPHA / tests).mean() >= POWER)

    units = bisect_left(range(MAX_ITEMS + 1), True, lo=1, key=has_enough_power)
    return units if units <= MAX_ITEMS else None


def _simulated_p_values(outcomes: Floats, chances: Floats, units: int) -> Floats:
    """The one-sided p of each of many runs, whose `units` each gain one of `outcomes` with its chance."""
    times_drawn = np.random.default_rng(0).multinomial(units, chances, _SIMULATED_RUNS)
    distinct_sizes = set(np.abs(outcomes[outcomes != 0]))
    if len(distinct_sizes) == 1:
        # McNemar's exact test, on all the runs at once.
        lost = times_drawn @ (outcomes < 0)
        won = times_drawn @ (outcomes > 0)
        return np.where(lost > 0, betainc(np.maximum(lost, 1), won + 1, 0.5), 1)

    # The sign-flip test is too slow for this many runs. This is its normal approximation, with a
    # continuity correction.
    totals = times_drawn @ outcomes
    variances = np.maximum(times_drawn @ outcomes**2, 1)
    p_values: Floats = ndtr((totals + 1) / np.sqrt(variances))
    return p_values
