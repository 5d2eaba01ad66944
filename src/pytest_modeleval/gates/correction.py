"""The multiple-comparison correction: a run makes many tests, and they share one budget of false alarms.

Tests are made at three levels: the whole run's pools, each metric, and each category. The levels in which
anything moved split the budget evenly, and within a level each p is corrected for the others' tests. With
three levels and three baselines, a corrected p must be at most 0.045 / 3 / 3 = 0.005.

Bonferroni's correction would multiply p by the number of tests. But a test in which three items changed can
never give a p below 1/8, so it cannot raise a false alarm at 0.01, and need not be paid for. Each test adds
only its real chance of giving a p as small as the one in question. One with no moves adds nothing.

For example, one test gives p = 1/128, having lost 7 items of 7 that changed. Twenty others have three changed
items each. Bonferroni's corrected p would be 21/128. Here it stays 1/128, as none of them could go so low.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.stats.paired import ALPHA

Level = Literal["whole", "metric", "category"]

ALL_LEVELS = 0.045
"""What the levels may spend on false alarms together. Early stop has the rest of 5%.

Collapses are not tests, and have no share of it: see `collapses`.
"""
_SLACK = 1 + 1e-8
"""A test's own p, reached by other arithmetic, must count as attained."""


def alpha_for(levels: Collection[Level], repeats: int) -> float:
    """The largest corrected p that confirms a drop, at each of these levels.

    The levels split the budget, though none gets more than the `ALPHA` (0.025) of a lone test. That is then
    divided among the `repeats`: every checkpoint and baseline for which such a set of tests is made.
    """
    return min(ALPHA, ALL_LEVELS / max(1, len(levels))) / repeats


class Possible(NamedTuple):
    """The values of p that one test could give."""

    smallest: float
    listed: Floats | None = None
    """All of them, in rising order. None if any p from `smallest` up is possible."""


class Correction:
    """For the tests of one level in which something moved.

    A test that can give only the listed values of p gives one as small as x with a chance equal to the
    largest listed value up to x. As x grows, that chance is a staircase. The tests' chances are added up
    ahead of time, into one staircase, so that correcting a p is a binary search however many tests there are.
    """

    def __init__(self, tests: Sequence[Possible]) -> None:
        self.tests = len(tests)
        listed = [test.listed for test in tests if test.listed is not None]
        values = np.concatenate([[0.0], *listed])
        rises = np.concatenate([[0.0], *(np.diff(of_one_test, prepend=0) for of_one_test in listed)])
        order = np.argsort(values)
        self._stair_edges, self._stair_heights = values[order], np.cumsum(rises[order])
        self._smallest_unlisted = np.sort([test.smallest for test in tests if test.listed is None])

    def chance_of(self, p: float) -> float:
        """A bound on the chance that any of the tests gives a p this small, were nothing changed."""
        stair = np.searchsorted(self._stair_edges, p * _SLACK, side="right") - 1
        # Each unlisted test that can reach p does so with a chance of p, as in Bonferroni's correction.
        unlisted = np.searchsorted(self._smallest_unlisted, p * _SLACK, side="right")
        return float(self._stair_heights[stair] + unlisted * p)

    def adjusted(self, p: float) -> float:
        """The corrected p of one of the tests."""
        return min(1.0, max(p, self.chance_of(p)))
