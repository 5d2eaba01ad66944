"""One claim: that some items, taken together, are down by less than a bound.

A claim that moves average more than -2 points is a claim that `move + 0.02 × size`, summed over the units, is
above zero. In that form it needs no count of the replies that a metric applies to, which is not known until
they have all run. Likewise, a relative tolerance of 2% adds 0.02 times the baseline's value. The bet is on
each unit's sum, and not its mean, so a large cluster weighs as much as it does in the full run.
"""

from collections.abc import Hashable, Mapping, Sequence
from math import floor
from typing import NamedTuple

from pytest_modeleval.gates.early.readings import Measure, Reading
from pytest_modeleval.gates.quick_gates import CATEGORY_DROP, METRIC_MARGINS, metric_drop
from pytest_modeleval.stats.bets import ROUNDING, BetOnTotal, Population

_SHARE_STEPS = 20
"""The share of a pool that moved is rounded down to twentieths, so that its bet is seldom made again."""


class Bound(NamedTuple):
    """How far down something may be."""

    points: float = 0.0
    """As a share of its scale."""
    relative: float = 0.0
    """As a share of the baseline's value."""

    def slack(self, reading: Reading) -> float:
        """Above zero if the reading is within the bound."""
        return reading.move + self.points * reading.size + self.relative * reading.before


def bounds_of(measure: Measure, margin: float, *, of_category: bool) -> list[Bound]:
    """A tolerance allows the larger of its two kinds, so it is enough to be within one of them."""
    points = CATEGORY_DROP if of_category else metric_drop(margin)
    allowed = measure.allowed
    if not allowed.is_declared:
        return [Bound(points)]
    if allowed.absolute or not allowed.relative:
        return [Bound(min(points, allowed.absolute / measure.scale))]
    if measure.record.bounds and min(measure.record.bounds) < 0 and not measure.is_applying:
        # The baseline's value may have either sign, so no share of it can be counted on.
        return [Bound()]
    return [Bound(points), Bound(relative=allowed.relative)]


class Claim:
    """That a population's readings, together with those that are `known`, are within a bound."""

    def __init__(self, population: Population, bound: Bound, known: Reading, worst: float) -> None:
        """No item's slack is under `-worst`."""
        self._bound, self._moves = bound, known.move
        self._bet = BetOnTotal(population, worst, bound.slack(known))

    def add(self, reading: Reading) -> None:
        self._moves += reading.move
        self._bet.add(self._bound.slack(reading))

    @property
    def is_shown(self) -> bool:
        """What is not down at all is within any bound, even one of zero."""
        return self._bet.is_won or (self._bet.is_over and self._moves > -ROUNDING)

    @property
    def is_refuted(self) -> bool:
        return self._bet.is_over and not self.is_shown


class PoolClaim:
    """That several metrics together are within the margin.

    In the verdict, a metric in which nothing moved does not water down its pool's drop. So the margin shrinks
    with the share of the pool that has been seen to move. It stops at a fifth, beyond which each metric's
    own claim is the stricter. The share is only ever a reason to ask for more, so the guarantee for the mean
    of all the metrics is kept.
    """

    def __init__(self, sizes: Sequence[int], weights: Mapping[Hashable, float], margin: float) -> None:
        """`sizes` are the drawn units'. `weights` has the number of items of each metric."""
        self.weights = weights
        self._population, self._margin = Population(sizes), margin
        self._unmoved, self._weight = set(weights), sum(weights.values())
        self._weight_moved = 0.0
        self._known = Reading()
        self._readings: list[Reading] = []
        self._renew()

    def note_move(self, metric: Hashable) -> None:
        """Call it before adding the reading in which the metric moved."""
        if metric in self._unmoved:
            self._unmoved.remove(metric)
            self._weight_moved += self.weights[metric]
            if self._narrowed() != self._bound:
                self._renew()

    def add_known(self, reading: Reading) -> None:
        self._known = self._known.plus(reading)
        self._renew()

    def add(self, reading: Reading) -> None:
        self._readings.append(reading)
        self.claim.add(reading)

    def _narrowed(self) -> Bound:
        if not self._weight_moved:
            return Bound(self._margin)
        share = floor(_SHARE_STEPS * self._weight_moved / self._weight + ROUNDING) / _SHARE_STEPS
        return Bound(self._margin * max(share, 1 / METRIC_MARGINS))

    def _renew(self) -> None:
        """Makes the bet again, from its first unit.

        It has one floor whatever the bound, so a bet that wins on a narrower one would win on the margin too.
        """
        self._bound = self._narrowed()
        self.claim = Claim(self._population, self._bound, self._known, worst=1.0)
        for reading in self._readings:
            self.claim.add(reading)
