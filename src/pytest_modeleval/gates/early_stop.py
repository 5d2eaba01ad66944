"""Stopping a run that has already lost, by a test that may be checked after every unit at no cost.

Think of a gambler who bets, unit after unit, that the next move is a loss. If swapping the two models
would change nothing, each move is as likely to be a gain of the same size, so the bets are fair. The full
gate's sign-flip test rests on the same. By Ville's inequality, the chance that the gambler's wealth ever
grows 200-fold is then at most 1 in 200. So the run may stop as soon as it has. Where several metrics,
baselines or checkpoints are watched, the wealth must grow so many times more.

Units are counted in a fixed shuffled order, whenever their replies finish. Short replies finish first, and
may be the wrong ones.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pytest_modeleval.comparison.allowances import Allowance, allowance
from pytest_modeleval.comparison.moves import CountTables
from pytest_modeleval.comparison.paired_scores import paired
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.metrics.columns import Column, column_of
from pytest_modeleval.metrics.counts import comparable, function_of, sums, table_of
from pytest_modeleval.records import Item, Key, Score
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.runs.schema import SuiteRecord, gated_metrics
from pytest_modeleval.stats.formula import TALLY, Formula

STAKES = np.array([0.1, 0.2, 0.4, 0.8])
"""The wealth is split among gamblers who each stake one of these shares, as the drop's size is unknown."""
FALSE_ALARMS = 0.005
"""The part of a run's 5% that early stop may spend. All metrics, baselines and looks share it."""
_LARGEST_EXPONENT = 700
"""`exp` of much more overflows."""


class _Counts(NamedTuple):
    """Named counts in both runs: of one unit, or summed over many."""

    before: Mapping[str, float]
    after: Mapping[str, float]


def _shuffled_units(items: Iterable[Item]) -> dict[str, list[list[Item]]]:
    """By suite, each unit's items. A unit's number is a digest, so sorting by it shuffles them."""
    suites: dict[str, dict[int, list[Item]]] = {}
    for item in items:
        suites.setdefault(item.suite, {}).setdefault(unit_of(item), []).append(item)
    return {suite: [units[unit] for unit in sorted(units)] for suite, units in suites.items()}


def unit_order(items: Iterable[Item]) -> list[Item]:
    """Suite by suite, in a fixed shuffle that keeps clusters together and depends only on their names."""
    return [item for units in _shuffled_units(items).values() for unit in units for item in unit]


class EarlyStop:
    """Watches a run against one baseline. Feed it scores as they finish, in any order."""

    def __init__(self, comparison: Comparison, items: Iterable[Item]) -> None:
        """Only the settings of `comparison` are read. `items` are all that will run."""
        self.stopped: str | None = None
        self._suffix = comparison.suffix
        self._watches: dict[tuple[str, str], _Watch] = {}
        for name, units in _shuffled_units(items).items():
            suite = comparison.run.manifest.suites[name]
            for metric in gated_metrics(suite):
                # These bets cannot show that a drop is past a tolerance, so a metric that has one is left
                # out.
                if allowance(comparison.terms, suite, metric, rate=True) == Allowance():
                    self._watches[name, metric] = _Watch(suite, metric, units)
        chances_to_stop = len(self._watches) * comparison.terms.looks * comparison.budget_shares
        self._wealth_needed = chances_to_stop / FALSE_ALARMS

    def add(self, key: Key, scores: Mapping[str, Score], baseline: Mapping[str, Score]) -> str | None:
        """The name of the gate that stops the run, once there is one.

        A reply's metrics may come in separate calls, each with the baseline's score if it has one.
        """
        for metric, score in scores.items():
            watch = self._watches.get((key.suite, metric))
            if watch and not self.stopped:
                watch.add(key, baseline.get(metric), score)
                if watch.advance(self._wealth_needed):
                    self.stopped = f"{key.suite}::{metric}{self._suffix}"
        return self.stopped


class _Watch:
    """The bets on one metric, as its suite's units finish."""

    def __init__(self, suite: SuiteRecord, metric: str, units: list[list[Item]]) -> None:
        self._suite, self._metric, self._units = suite, metric, units
        self._lower_is_better = suite.metrics[metric].lower_is_better
        self._places = {item.id: place for place, unit in enumerate(units) for item in unit}
        self._missing = [len(unit) * suite.trials for unit in units]
        """For each unit, how many of its replies have yet to be scored."""
        self._scores: dict[Key, tuple[Score | None, Score]] = {}
        self._counted = 0
        """How many units have been bet on. They are the first so many."""

        self._formula: Formula | None = None
        self._items_counted = 0
        self._sums_before, self._sums_after = Counter[str](), Counter[str]()
        """The baseline's counts and ours, summed over the units counted so far."""
        self._units_that_moved: list[_Counts] = []
        self._total_move = self._largest_move = 0.0
        self._log_wealth = np.zeros(len(STAKES))

    def add(self, key: Key, before: Score | None, after: Score) -> None:
        if key.id in self._places and key not in self._scores:
            self._scores[key] = before, after
            self._missing[self._places[key.id]] -= 1

    def advance(self, wealth_needed: float) -> bool:
        """Count the units that are ready, in order. True once the metric is shown to be worse."""
        while self._counted < len(self._units) and not self._missing[self._counted]:
            move = self._count(self._units[self._counted])
            self._counted += 1
            if move == 0:
                continue
            self._bet_on(move)
            # The bets alone would do. The other conditions make sure that the units counted so far are down.
            if move < 0 and self._total_move < 0 and self._wealth() >= wealth_needed and self._is_down():
                return True
        return False

    def _bet_on(self, move: float) -> None:
        """A gambler wins its whole stake on the largest loss, and loses it on the largest gain.

        Betting on the move's size, and not only its sign, keeps many small losses from outweighing a few
        large gains. The size is known without the sign, so dividing by the largest so far keeps the bet fair.
        """
        self._largest_move = max(self._largest_move, abs(move))
        if self._formula:
            # A reply of a rare class may yet move it as far as a whole true/false item would.
            self._largest_move = max(self._largest_move, 1.0)
        self._log_wealth += np.log1p(-STAKES * move / self._largest_move)
        self._total_move += move

    def _wealth(self) -> float:
        return float(np.exp(np.minimum(self._log_wealth, _LARGEST_EXPONENT)).mean())

    def _count(self, unit: list[Item]) -> float:
        """Adds a unit to the sums, and gives its move, in the metric's unit.

        A move is the unit's effect on the metric at the level of all units' sums. The full test knows those
        sums. Here they are of the units counted so far, and a move is never revised, since a bet cannot be
        taken back.
        """
        keys = [Key(item.suite, item.id, trial) for item in unit for trial in range(self._suite.trials)]
        scores = [self._scores[key] for key in keys]
        if all(_is_plain_tie(before, after) for before, after in scores):
            return 0.0
        one_unit = [0] * len(unit)
        before = column_of(self._suite, self._metric, unit, one_unit, [before for before, _ in scores])
        after = column_of(self._suite, self._metric, unit, one_unit, [after for _, after in scores])
        before, after = comparable(before, after)
        pair = paired(before, after, self._lower_is_better)
        if not pair.compared.any():
            return 0.0
        # Once any unit needs the formula's stand-in, as bits per byte for perplexity, it holds for all.
        if self._formula is None or pair.after.formula is self._formula.otherwise:
            self._formula = pair.after.formula

        counts = _Counts(_summed(pair.before), _summed(pair.after))
        self._sums_before.update(counts.before)
        self._sums_after.update(counts.after)
        self._items_counted += len(unit)
        if counts.before == counts.after:
            return 0.0
        self._units_that_moved.append(counts)
        [part] = self._tables([counts]).parts(self._totals())
        return pair.good_sign * float(part) * self._items_counted

    def _is_down(self) -> bool:
        """Whether the full gate would find a drop in the units counted so far, and in their moves too."""
        totals, good_sign = self._totals(), -1 if self._lower_is_better else 1
        sum_of_moves = self._tables(self._units_that_moved).parts(totals).sum()
        return bool(good_sign * totals.rise() < 0 and good_sign * sum_of_moves < 0)

    def _totals(self) -> CountTables:
        return self._tables([_Counts(self._sums_before, self._sums_after)])

    def _tables(self, rows: list[_Counts]) -> CountTables:
        names, function = ["values", "sizes"], None
        if self._formula:
            all_names = self._sums_before.keys() | self._sums_after.keys()
            names = sorted(name for name in all_names if not name.startswith(TALLY))
            function = function_of(self._formula, names)
        before = table_of([row.before for row in rows], range(len(rows)), names)
        after = table_of([row.after for row in rows], range(len(rows)), names)
        return CountTables(before, after, function)


def _summed(column: Column) -> Mapping[str, float]:
    if column.formula:
        return sums(column)
    return {"values": column.values.sum(), "sizes": column.sizes.sum()}


def _is_plain_tie(before: Score | None, after: Score) -> bool:
    """Whether two plain scores are equal, as most are, so that counting them can be skipped.

    A tie in a ratio or a formula cannot be skipped: its counts still bear on the other units' moves.
    """
    if before is None or before.value != after.value:
        return False
    return all(score.out_of is None and score.counts is None for score in (before, after))
