"""Tests that stay valid however often they are looked at, so that a run may stop as soon as one is won.

Each is a gambler who starts with a wealth of 1, and bets on unit after unit. While what it bets against is
true, no bet is in its favour. By Ville's inequality, the chance that its wealth ever reaches k is then at
most 1 in k. The best share of the wealth to stake depends on the data, so the wealth is split among several
stakes, and the test reads their mean.

`BetOnLosses` shows that a model is worse. `BetOnTotal` shows that it is not much worse.
"""

from collections.abc import Sequence
from itertools import accumulate

STAKES_ON_LOSSES = (0.1, 0.2, 0.4, 0.8)
STAKES_ON_TOTAL = (0.03, 0.06, 0.12, 0.25, 0.5, 0.75, 0.95)
WRONG_TOTALS = 0.05
"""The largest chance of showing that a total is above zero when it is not."""
ROUNDING = 1e-9


class BetOnLosses:
    """Bets that each move is a loss.

    If swapping the two models would change nothing, each move is as likely to be a gain of the same size, so
    the bets are fair. The sign-flip test rests on the same.
    """

    def __init__(self, false_alarms: float) -> None:
        self._wealth_needed = 1 / false_alarms
        self._wealths = [1.0] * len(STAKES_ON_LOSSES)
        self._largest = self._total = 0.0

    def add(self, move: float, could_be: float = 0.0) -> None:
        """A gambler wins its whole stake on the largest loss, and loses it on the largest gain.

        Betting on the move's size, and not only its sign, keeps many small losses from outweighing a few
        large gains. The size is known without the sign, so dividing by the largest so far keeps the bet fair.
        `could_be` is a size that is allowed for although no move has had it yet.
        """
        self._largest = max(self._largest, abs(move), could_be)
        self._total += move
        for at, stake in enumerate(STAKES_ON_LOSSES):
            self._wealths[at] *= 1 - stake * move / self._largest

    @property
    def is_won(self) -> bool:
        """The wealth alone would do. But the moves so far should also add up to a loss."""
        return self._total < 0 and sum(self._wealths) / len(self._wealths) >= self._wealth_needed


class Population:
    """Units that are drawn without replacement, of which only the sizes are known beforehand."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """`sizes` are in drawn order. Only what is left is read from them, never which unit is next."""
        self.units = len(sizes)
        self.largest_left = list(accumulate(reversed(sizes), max, initial=0))[::-1]
        self.size_left = list(accumulate(reversed(sizes), initial=0))[::-1]
        """Both are by the number of units drawn."""


class BetOnTotal:
    """Bets that the values of a population's units, drawn in a random order, add up to more than zero.

    Suppose that they add up to zero. The units that are left must then cancel those drawn so far, which gives
    their mean, and that is what the next draw is expected to be. No value is under a known floor. Measured
    from that floor, the draw over its expectation is never negative, and is 1 on average, or less if the
    total is below zero. The staked part of the wealth is multiplied by it.

    The floor is that of the largest unit left. So one large unit that might be lost holds the bet back, as
    it should: any number of small ones say nothing of it.
    """

    def __init__(self, population: Population, worst: float, known: float = 0.0) -> None:
        """No unit's value is under `-worst` times its size. `known` is the value of all that is not drawn."""
        self._population, self._worst = population, worst
        self._wealths = [1.0] * len(STAKES_ON_TOTAL)
        self._drawn, self._total = 0, known
        self.is_won = self._is_certain()
        """Once it is true, it stays so."""

    @property
    def is_over(self) -> bool:
        return self._drawn == self._population.units

    def add(self, value: float) -> None:
        depth = self._worst * self._population.largest_left[self._drawn]
        expected = -self._total / (self._population.units - self._drawn)
        ratio = max(0.0, value + depth) / max(ROUNDING, expected + depth)
        self._drawn += 1
        self._total += value
        if self.is_won:
            return
        wealths = self._wealths
        for at, stake in enumerate(STAKES_ON_TOTAL):
            wealths[at] *= 1 - stake + stake * ratio
        is_rich = sum(wealths) / len(wealths) >= 1 / WRONG_TOTALS
        # Once every unit is drawn the total is known, and no bet is needed.
        self.is_won = self._is_certain() or (is_rich and not self.is_over)

    def _is_certain(self) -> bool:
        """Whether the total is above zero even if every unit that is left is at its worst."""
        return self._total - self._worst * self._population.size_left[self._drawn] > ROUNDING
