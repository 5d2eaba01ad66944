"""The verdict on each change: of a pool, a metric or a category.

A change fails in one of two ways, and in neither while its drop is within its tolerance:

- `worse`: the sign-flip test confirms it, after the correction for many tests, and the value really fell.
- `inconclusive`: the test does not confirm it, but it is a collapse.

A pass means little unless a failure was possible, so two more things are worked out:

- The same two rules are applied to the worst that could have happened. If that would pass too, the gate has
  shown nothing, and is not reported as passed. The further t-test of a category under a tolerance is left out
  here, as the worst case has no known scatter.
- The test's power: what drop it would usually detect, and how many items it would take to say more.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from math import ceil

from pytest_modeleval.analysis.changes import Change, exceeds
from pytest_modeleval.gates.collapses import Losses, Rule, has_collapsed
from pytest_modeleval.gates.correction import Correction, Level, Possible, alpha_for
from pytest_modeleval.gates.report import WANTED_DROP, ChangeVerdict, TestedChange
from pytest_modeleval.stats.paired import ALPHA, attainable, t_test_past
from pytest_modeleval.stats.sizing import detectable_drop, items_for_drop

MOST_UNITS_NEEDED = 64
"""Losing so many units is confirmed under any correction."""
UNSETTLED = 0.1
"""A drop of this share of the scale is pointed out, where it passes."""


@dataclass(frozen=True, eq=False)
class Test:
    name: Hashable
    """Tells it from the run's other tests."""
    change: Change
    level: Level | None
    """None for one that is tested by itself and spends none of the budget, as an advisory metric is."""
    collapses: tuple[Rule, ...] = ()
    """The rules for a collapse that hold for it."""
    levels_it_would_move: frozenset[Level] = frozenset()
    """Were its units lost, tests at these levels would have moves too, and take their share of the budget."""

    @property
    def must_confirm_past_tolerance(self) -> bool:
        """Whether the test must confirm not only a drop, but that the drop is past the tolerance.

        Where a metric is down by nearly its tolerance, chance alone takes some of its categories past that.
        """
        return self.level == "category" and self.change.tolerance > 0

    def possible(self) -> Possible:
        """The values of p that it could have given, had its moves had other signs."""
        moves = self.change.moves
        smallest = 0.5 ** (moves.lost + moves.won)
        if self.must_confirm_past_tolerance:
            # Its p may be a t-test's, which can take any value.
            return Possible(smallest)
        return Possible(smallest, attainable(moves.values))


class Budget:
    """One run's budget of false alarms. It is made from all of the run's tests, and then decides each."""

    def __init__(self, tests: Sequence[Test], repeats: int, not_made: Sequence[Level] = ()) -> None:
        """`repeats` is how many times such a set of tests is made: the looks times the baselines.

        `not_made` has the level of each further test that the full run would pay for, where this is a quick
        one. Each is allowed any p, so that no test is easier to fail than it would have been.
        """
        self._repeats = repeats
        self._all_levels = {test.level for test in tests if test.level} | set(not_made)
        # A test in which nothing moved counts for nothing, so adding one cannot excuse another.
        moved = [test for test in tests if test.level and test.change.moved]
        self._levels_that_moved = {test.level for test in moved if test.level} | set(not_made)
        self._possible = {test.name: test.possible() for test in moved}
        # The correction for the level None has no tests, and so leaves a p as it is.
        self._corrections: dict[Level | None, Correction] = {}
        for level in (*self._all_levels, None):
            made = [self._possible[test.name] for test in moved if test.level == level]
            self._corrections[level] = Correction(made + [Possible(0.0)] * not_made.count(level))

    def decide(self, test: Test, whole_pool: Change | None = None) -> TestedChange:
        """A pool is tested on the members that moved. `whole_pool` has all, for what might have happened."""
        change = test.change
        alpha = alpha_for(self._levels_that_moved, self._repeats)
        verdict, adjusted_p = self._verdict(test, alpha)

        potential = replace(test, change=whole_pool) if whole_pool else test
        worst = potential.change.worst
        # If this run is as bad as can be and did not fail, then nothing could. If it did fail, this is not
        # read.
        could_fail = not worst.reached and self._worst_case_fails(potential, len(worst.units))
        tested = TestedChange(
            **{field.name: getattr(change, field.name) for field in fields(change)},
            verdict=verdict,
            adjusted_p=adjusted_p,
            alpha=alpha,
            tests=max(1, self._corrections[test.level].tests),
            could_fail=could_fail,
        )
        if not (could_fail or tested.fails):
            tested = replace(tested, items_to_fail=self._items_to_fail(potential))
        # Power is for a drop that would move every level that has a test, so each of those takes its share.
        return _with_power(tested, potential.change, alpha_for(self._all_levels, self._repeats))

    def has_collapsed(self, test: Test) -> bool:
        return not test.change.is_tolerated and self._is_collapse(test, Losses.of(test.change))

    def _verdict(self, test: Test, alpha: float) -> tuple[ChangeVerdict, float]:
        """The verdict, and the corrected p on which it turns."""
        change, correction = test.change, self._corrections[test.level]
        leans_down = change.p_worse < change.p_better
        adjusted_p = correction.adjusted(min(change.p_worse, change.p_better))
        is_confirmed = not exceeds(adjusted_p, alpha)
        # A formula's moves can add up to another sign than its real change, so both must agree.
        is_worse = is_confirmed and leans_down and change.drop > 0
        is_better = is_confirmed and not leans_down and change.drop < 0

        is_past_tolerance = not change.is_tolerated
        if leans_down and is_past_tolerance and test.must_confirm_past_tolerance:
            standard_error = change.moves.standard_error() * change.scale
            p_past_tolerance = t_test_past(change.drop, change.tolerance, standard_error, change.units)
            adjusted_p = correction.adjusted(max(change.p_worse, p_past_tolerance))
            is_past_tolerance = not exceeds(adjusted_p, alpha)

        if is_worse and is_past_tolerance:
            return "worse", adjusted_p
        if self.has_collapsed(test):
            return "inconclusive", adjusted_p
        if is_worse and change.is_tolerated:
            return "worse, within tolerance", adjusted_p
        if is_worse:
            return "worse, maybe within tolerance", adjusted_p
        return "better" if is_better else "no detectable change", adjusted_p

    def _is_collapse(self, test: Test, losses: Losses) -> bool:
        # Only perplexity has a rule that turns on this, so it is not worked out for other metrics.
        testable = not test.change.is_perplexity or self._would_confirm(test, losses.units)
        return any(
            has_collapsed(test.change, losses, rule, repeats=self._repeats, testable=testable)
            for rule in test.collapses
        )

    # What could have happened.

    def _would_confirm(self, test: Test, lost: int) -> bool:
        """Whether losing so many units and winning none is confirmed, with the other tests as they are."""
        p = 0.5**lost
        # The corrected p is this p, plus the other tests' chances of one as small. The level's correction
        # includes this test with its real moves, so that part is taken out.
        others = self._corrections[test.level].chance_of(p)
        if real := self._possible.get(test.name):
            others -= Correction([real]).chance_of(p)
        levels = self._levels_that_moved | test.levels_it_would_move
        if test.level:
            levels.add(test.level)
        return not exceeds(others + p, alpha_for(levels, self._repeats))

    def _worst_case_fails(self, test: Test, lost: int) -> bool:
        """Whether the worst candidate would fail, on a suite grown until it has so many units to lose."""
        change, worst = test.change, test.change.worst
        if not worst.units or not exceeds(worst.drop, change.tolerance):
            return False
        growth = lost / len(worst.units)
        losses = Losses(
            drop=worst.drop,
            units=round(change.units * growth),
            lost=lost,
            won=0,
            net_items_lost=round(worst.items * growth),
        )
        return self._is_collapse(test, losses) or self._would_confirm(test, lost)

    def _items_to_fail(self, test: Test) -> int | None:
        """How many items like these it takes for the worst candidate to fail. None if no number would do."""
        units_to_lose = len(test.change.worst.units)
        for lost in range(units_to_lose + 1, units_to_lose + MOST_UNITS_NEEDED):
            if self._worst_case_fails(test, lost):
                return ceil(test.change.items * lost / units_to_lose)
        return None


def _with_power(change: TestedChange, sample: Change, alpha: float) -> TestedChange:
    """Adds what could be detected of a drop that is made of moves like those in `sample`.

    The sizing formulas are for true/false items. `sample.churn` retells any metric's moves as such items,
    each of which is worth one `step`.
    """
    is_unconfirmed = change.verdict in ("inconclusive", "no detectable change")
    is_large = change.drop > 0 and not exceeds(UNSETTLED * change.scale, change.drop)
    change = replace(change, unsettled=is_unconfirmed and is_large and not change.is_tolerated)
    churn = sample.churn
    if churn is None:
        return change

    # The formulas take a number of tests that share ALPHA. A smaller `alpha` is as if there were more.
    tests = change.tests * ALPHA / alpha
    step, changed = churn.step * change.scale, churn.lost + churn.won
    detectable_in_steps = detectable_drop(changed, churn.n, tests)
    detectable = detectable_in_steps * step
    # The formula gives 1 when it gives up. For a rate that reads as "any drop could be missed"; else as
    # nothing.
    has_meaning = detectable_in_steps < 1 or step == 1
    if has_meaning and not exceeds(detectable, sample.worst.drop):
        change = replace(change, detectable_drop=detectable)

    if change.unsettled:
        drop_to_detect = change.drop
    elif detectable > WANTED_DROP * change.scale > 0:
        drop_to_detect = WANTED_DROP * change.scale
    else:
        return change
    units_needed = items_for_drop(min(1.0, drop_to_detect / step), changed / churn.n, tests)
    return replace(change, items_needed=max(ceil(units_needed * sample.items / churn.n), sample.items + 1))
