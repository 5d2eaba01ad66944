"""Exact tests on paired counts, and Holm's correction."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaln

from pytest_modeleval.stats.intervals import Floats

ALPHA = 0.025
"""The chance of a false "worse" that each of the two families of tests may spend."""


class Tails(NamedTuple):
    """The chance, were nothing changed, of a total at least as low, and of one at least as high."""

    lower: float
    upper: float

    @property
    def two_sided(self) -> float:
        return min(1.0, 2 * min(self))


def mcnemar(down: int, up: int) -> Tails:
    return Tails(
        float(betainc(down, up + 1, 0.5)) if down else 1.0,
        float(betainc(up, down + 1, 0.5)) if up else 1.0,
    )


def sign_flip(differences: Floats) -> Tails:
    """The exact test on whole numbers, one for each unit."""
    steps, counts = np.unique(np.abs(differences[differences != 0]).astype(int), return_counts=True)
    if len(steps) <= 1:
        return mcnemar(int((differences < 0).sum()), int((differences > 0).sum()))
    # chances[i] is the chance that the positive differences add up to first + i.
    chances, first = np.ones(1), 0
    for step, count in zip(steps.tolist(), counts.tolist(), strict=True):
        heads = np.arange(count + 1)
        coin = np.exp(gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1) - count * log(2))
        coin, fewest = _without_zero_tails(coin)
        wider = np.zeros(len(chances) + step * (len(coin) - 1))
        for index, chance in enumerate(coin):
            wider[index * step : index * step + len(chances)] += chance * chances
        chances, cut = _without_zero_tails(wider)
        first += fewest * step + cut
    seen = int(differences[differences > 0].sum()) - first
    lower, upper = chances[: max(0, seen + 1)].sum(), chances[max(0, seen) :].sum()
    return Tails(min(1.0, float(lower)), min(1.0, float(upper)))


def _without_zero_tails(chances: Floats) -> tuple[Floats, int]:
    """Keeps the work in step with the spread of the total and not with its range."""
    kept = np.flatnonzero(chances > 1e-150)
    return chances[kept[0] : kept[-1] + 1], int(kept[0])


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given."""
    adjusted, largest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, largest)
    return adjusted
