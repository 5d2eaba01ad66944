"""The verdict on each change: of a pool, a metric or a category.

A change fails in one of two ways, and in neither while its drop is within its tolerance:

- `worse`: the sign-flip test confirms it, after the correction for many tests, and the value really fell.
- `inconclusive`: the test does not confirm it, but it is a collapse.

The same two rules are then applied to the worst that could have happened. If that would pass too, the gate
has shown nothing, and is not reported as passed.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from math import ceil

from pytest_modeleval.analysis.changes import Change, exceeds
from pytest_modeleval.gates.collapses import Losses, Rule, has_collapsed
from pytest_modeleval.gates.correction import Correction, Level, Possible, alpha_for
from pytest_modeleval.gates.power import with_power
from pytest_modeleval.gates.report import ChangeVerdict, TestedChange
from pytest_modeleval.stats.paired import attainable, t_test_past

MOST_UNITS_NEEDED = 64
"""Losing so many units is confirmed under any correction."""


@dataclass(frozen=True, eq=False)
class Test:
    name: Hashable
    change: Change
    level: Level | None
    """None for one that is tested by itself and spends none of the budget, as an advisory metric is."""
    collapses: tuple[Rule, ...] = ()
    """The rules for a collapse that hold for it."""
    moves_with: frozenset[Level] = frozenset()
    """The other levels in which something would move, if it did."""

    @property
    def must_pass_tolerance(self) -> bool:
        """Whether it fails only when the test confirms that its drop is past its tolerance.

        Where a metric is down by nearly its tolerance, chance alone takes some of its categories past that.
        """
        return self.level == "category" and self.change.tolerance > 0

    def possible(self) -> Possible:
        moves = self.change.moves
        listed = None if self.must_pass_tolerance else attainable(moves.values)
        return Possible(0.5 ** (moves.lost + moves.won), listed)


class Budget:
    """One run's budget of false alarms. It is made from all of the run's tests, and then decides each."""

    def __init__(self, tests: Sequence[Test], looks: int) -> None:
        self._looks = looks
        self._all_levels = {test.level for test in tests if test.level}
        # A test in which nothing moved counts for nothing, so adding one cannot excuse another.
        moved = [test for test in tests if test.level and test.change.moved]
        self._possible = {test.name: test.possible() for test in moved}
        self._levels = {test.level for test in moved if test.level}
        self._corrections = {
            level: Correction([self._possible[test.name] for test in moved if test.level == level])
            for level in (*self._all_levels, None)
        }

    def decide(self, test: Test, whole_pool: Change | None = None) -> TestedChange:
        """A pool is tested on the members that moved. `whole_pool` has all, for what might have happened."""
        change, correction = test.change, self._corrections[test.level]
        alpha = alpha_for(self._levels, self._looks)
        is_down = change.p_worse < change.p_better
        adjusted_p = correction.adjusted(min(change.p_worse, change.p_better))
        is_confirmed = not exceeds(adjusted_p, alpha)
        # A formula's moves can add up to another sign than its real change, so both must agree.
        is_worse = is_confirmed and is_down and change.drop > 0

        is_past_tolerance = not change.is_tolerated
        if is_down and is_past_tolerance and test.must_pass_tolerance:
            # Reports give the p on which the gate turns, which is now this stricter one.
            adjusted_p = correction.adjusted(max(change.p_worse, _p_past_tolerance(change)))
            is_past_tolerance = not exceeds(adjusted_p, alpha)

        verdict: ChangeVerdict
        if is_worse and is_past_tolerance:
            verdict = "worse"
        elif self.has_collapsed(test):
            verdict = "inconclusive"
        elif is_worse:
            verdict = "worse, within tolerance" if change.is_tolerated else "worse, maybe within tolerance"
        elif is_confirmed and not is_down and change.drop < 0:
            verdict = "better"
        else:
            verdict = "no detectable change"

        potential = replace(test, change=whole_pool) if whole_pool else test
        worst = potential.change.worst
        could_fail = self._worst_fails(potential, len(worst.units)) and not worst.reached
        tested = TestedChange(
            **{field.name: getattr(change, field.name) for field in fields(change)},
            verdict=verdict,
            adjusted_p=adjusted_p,
            alpha=alpha,
            tests=max(1, correction.tests),
            could_fail=could_fail,
        )
        if not (could_fail or tested.fails):
            tested = replace(tested, items_to_fail=self._items_to_fail(potential))
        # A drop that is to be detected would move every level.
        return with_power(tested, potential.change, alpha_for(self._all_levels, self._looks))

    def has_collapsed(self, test: Test) -> bool:
        return not test.change.is_tolerated and self._is_collapse(test, Losses.of(test.change))

    def _is_collapse(self, test: Test, losses: Losses) -> bool:
        testable = not test.change.is_perplexity or self._would_confirm(test, losses.units)
        return any(
            has_collapsed(test.change, losses, rule, looks=self._looks, testable=testable)
            for rule in test.collapses
        )

    def _would_confirm(self, test: Test, lost: int) -> bool:
        """Whether losing so many units and winning none is confirmed, with the other tests as they are."""
        p = 0.5**lost
        others = self._corrections[test.level].chance_of(p)
        if own := self._possible.get(test.name):
            others -= Correction([own]).chance_of(p)
        levels = self._levels | test.moves_with | ({test.level} if test.level else set())
        return not exceeds(others + p, alpha_for(levels, self._looks))

    def _worst_fails(self, test: Test, lost: int) -> bool:
        """Whether the worst candidate would fail, on a suite large enough for it to lose so many units."""
        change, worst = test.change, test.change.worst
        if not worst.units or not exceeds(worst.drop, change.tolerance):
            return False
        growth = lost / len(worst.units)
        losses = Losses(worst.drop, round(change.units * growth), lost, 0, round(worst.items * growth))
        return self._is_collapse(test, losses) or self._would_confirm(test, lost)

    def _items_to_fail(self, test: Test) -> int | None:
        """How many items like these it takes for the worst candidate to fail. None if no number would do."""
        at_stake = len(test.change.worst.units)
        for lost in range(at_stake + 1, at_stake + MOST_UNITS_NEEDED):
            if self._worst_fails(test, lost):
                return ceil(test.change.items * lost / at_stake)
        return None


def _p_past_tolerance(change: Change) -> float:
    standard_error = change.moves.standard_error() * change.scale
    return t_test_past(change.drop, change.tolerance, standard_error, change.units)
