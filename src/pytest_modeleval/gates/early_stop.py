"""Stopping a run that has already lost, by a test that stays valid however often it is looked at.

Think of a gambler who bets, unit after unit, that the next move is a loss. If the models are equally good,
each move is as likely to be a gain, so the bets are fair. By Ville's inequality, the chance that the
gambler's wealth ever grows 200-fold is then at most 1 in 200. So the run may stop as soon as it has.

Units are counted in a fixed shuffled order, whenever their replies finish. Short replies finish first, and
may be the wrong ones.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from pytest_modeleval.analysis.allowances import Allowance, allowance
from pytest_modeleval.analysis.columns import column_of, unit_of
from pytest_modeleval.analysis.counts import comparable, function_of, sums, table_of
from pytest_modeleval.analysis.measure import gated_metrics
from pytest_modeleval.analysis.moves import Tally
from pytest_modeleval.analysis.pairs import paired
from pytest_modeleval.records import Item, Key, Score
from pytest_modeleval.runs.schema import Manifest, SuiteRecord
from pytest_modeleval.stats.formula import TALLY, Formula

STAKES = np.array([0.1, 0.2, 0.4, 0.8])
"""The wealth is split among gamblers who each stake one of these shares, as the drop's size is unknown."""
FALSE_ALARMS = 0.005


def _shuffled_units(items: Iterable[Item]) -> dict[str, list[list[Item]]]:
    suites: dict[str, dict[int, list[Item]]] = {}
    for item in items:
        suites.setdefault(item.suite, {}).setdefault(unit_of(item), []).append(item)
    return {suite: [units[unit] for unit in sorted(units)] for suite, units in suites.items()}


def unit_order(items: Iterable[Item]) -> list[Item]:
    """Suite by suite, in a fixed shuffle that keeps clusters together and depends only on their names."""
    return [item for units in _shuffled_units(items).values() for unit in units for item in unit]


class EarlyStop:
    """Feed it scores as they finish, in any order. `items` are all that will run."""

    def __init__(self, manifest: Manifest, items: Iterable[Item]) -> None:
        self.stopped: str | None = None
        self._watches: dict[tuple[str, str], _Watch] = {}
        for name, units in _shuffled_units(items).items():
            suite = manifest.suites[name]
            for metric in gated_metrics(suite):
                # These bets cannot show that a drop is past a tolerance.
                if allowance(manifest, name, metric, rate=True) == Allowance():
                    self._watches[name, metric] = _Watch(suite, metric, units)
        self._wealth_needed = len(self._watches) * manifest.looks / FALSE_ALARMS

    def add(self, key: Key, scores: Mapping[str, Score], baseline: Mapping[str, Score]) -> str | None:
        """The `suite::metric` that stops the run, once there is one.

        A reply's metrics may come in separate calls, each with the baseline's score if it has one.
        """
        for metric, score in scores.items():
            watch = self._watches.get((key.suite, metric))
            if watch and not self.stopped:
                watch.add(key, baseline.get(metric), score)
                if watch.advance(self._wealth_needed):
                    self.stopped = f"{key.suite}::{metric}"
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

        self._formula: Formula | None = None
        self._items = 0
        self._sums = Counter[str](), Counter[str]()
        """The baseline's counts and ours, summed over the units counted so far."""
        self._moved: list[tuple[dict[str, float], dict[str, float]]] = []
        """The counts of each of those units that moved."""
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
            # A bet on the move's size, and not only its sign, keeps many small losses from outweighing a
            # few large gains. A formula's rare classes may yet move by a whole point each.
            self._largest_move = max(self._largest_move, abs(move), 1.0 if self._formula else 0.0)
            self._log_wealth += np.log1p(-STAKES * move / self._largest_move)
            self._total_move += move
            wealth = np.exp(np.minimum(self._log_wealth, 700)).mean()
            if move < 0 and self._total_move < 0 and wealth >= wealth_needed and self._is_down():
                return True
        return False

    def _count(self, unit: list[Item]) -> float:
        """Adds a unit to the sums, and gives its move, in the metric's unit.

        The full test takes S from all units. Here it comes from those counted so far, and a move is never
        revised, since a bet cannot be taken back.
        """
        keys = [Key(item.suite, item.id, trial) for item in unit for trial in range(self._suite.trials)]
        scores = [self._scores[key] for key in keys]
        if all(_is_plain_tie(*both) for both in scores):
            return 0.0
        columns = [
            column_of(self._suite, self._metric, unit, [0] * len(unit), side)
            for side in zip(*scores, strict=True)
        ]
        before, after = comparable(*columns)
        pair = paired(before, after, self._lower_is_better)
        if not pair.compared.any():
            return 0.0
        if self._formula is None or pair.after.formula is self._formula.otherwise:
            self._formula = pair.after.formula

        was, now = (
            sums(side) if side.formula else {"values": side.values.sum(), "sizes": side.sizes.sum()}
            for side in (pair.before, pair.after)
        )
        self._sums[0].update(was)
        self._sums[1].update(now)
        self._items += len(unit)
        if was == now:
            return 0.0
        self._moved.append((was, now))
        [part] = self._tally([(was, now)]).parts(self._tally([self._sums]))
        return pair.good_sign * float(part) * self._items

    def _is_down(self) -> bool:
        """Whether the full gate would find a drop in the units counted so far, and in their moves too."""
        totals, good_sign = self._tally([self._sums]), -1 if self._lower_is_better else 1
        return good_sign * totals.rise() < 0 and good_sign * self._tally(self._moved).parts(totals).sum() < 0

    def _tally(self, rows: Iterable[tuple[Mapping[str, float], Mapping[str, float]]]) -> Tally:
        names = ["values", "sizes"]
        if self._formula:
            names = sorted(
                name for name in self._sums[0].keys() | self._sums[1] if not name.startswith(TALLY)
            )
        before, after = (table_of(side, range(len(side)), names) for side in zip(*rows, strict=True))
        return Tally(before, after, function_of(self._formula, names) if self._formula else None)


def _is_plain_tie(before: Score | None, after: Score) -> bool:
    """Most replies are one. Unlike a tie in a ratio or a formula, it has no bearing on the others' moves."""
    if before is None or before.value != after.value:
        return False
    return all(score.out_of is None and score.counts is None for score in (before, after))
