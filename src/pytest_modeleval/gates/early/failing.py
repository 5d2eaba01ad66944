"""Fails a run that has already lost, by bets on its moves (`BetOnLosses`).

There is a bet on each metric. Where there are several, there is also one on their true/false items and marks
together, as in the verdict's pool: with many suites, each has had only a few items when the loss is plain.
And there is one on `answered` in each suite, since silence lowers no metric of harm.

These bets cannot show that a drop is past a tolerance, so a metric that has one is left out.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_modeleval.comparison import answered
from pytest_modeleval.comparison.allowances import Allowance, allowance
from pytest_modeleval.comparison.moves import CountTables
from pytest_modeleval.comparison.paired_scores import paired
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.early.readings import Measure, Scored, is_bounded, measures_of
from pytest_modeleval.gates.report import WHOLE_RUN
from pytest_modeleval.metrics.columns import Column, column_of
from pytest_modeleval.metrics.counts import comparable, function_of, sums, table_of
from pytest_modeleval.metrics.records import is_usage
from pytest_modeleval.records import Item, Score
from pytest_modeleval.runs.schema import MetricRecord, SuiteRecord, gated_metrics
from pytest_modeleval.stats.bets import ROUNDING, BetOnLosses
from pytest_modeleval.stats.formula import TALLY, Formula

FALSE_ALARMS = 0.005
"""The part of a run's 5% that failing early may spend. All bets, baselines and looks share it."""
FOR_SILENCE = 0.1
"""The share of that for the bets on `answered`. It is small, as most runs have no empty reply."""

_Scores = Sequence[tuple[Score | None, Score | None]]
"""The baseline's score and ours, item by item, and within an item trial by trial."""


class Losses:
    """The bets against one baseline."""

    def __init__(self, comparison: Comparison) -> None:
        """Only the settings of `comparison` are read."""
        self._suffix = comparison.suffix
        suites = comparison.run.manifest.suites
        watched = [
            (name, metric)
            for name, suite in suites.items()
            for metric in gated_metrics(suite)
            if allowance(comparison.terms, suite, metric, rate=True) == Allowance()
        ]
        false_alarms = FALSE_ALARMS / (comparison.terms.looks * comparison.budget_shares)
        self._silence: dict[str, tuple[Measure, BetOnLosses]] = {}
        for name, suite in suites.items():
            for measure in measures_of(suite, comparison.terms):
                if measure.record is answered.RECORD and measure.allowed == Allowance():
                    self._silence[name] = measure, BetOnLosses(FOR_SILENCE * false_alarms / len(suites))
        false_alarms *= 1 - FOR_SILENCE
        self._pool: BetOnLosses | None = None
        if sum(_is_pooled(suites[name].metrics[metric]) for name, metric in watched) > 1:
            false_alarms /= 2
            self._pool = BetOnLosses(false_alarms)
        self._moved_in_pool: set[str] = set()
        self._watches: dict[str, list[_Watch]] = {}
        for name, metric in watched:
            watch = _Watch(name, suites[name], metric, false_alarms / len(watched))
            self._watches.setdefault(name, []).append(watch)

    def count(self, parts: Mapping[str, Scored], *, pooled: bool) -> str | None:
        """Counts a unit's items, by suite. Gives the name of the gate that fails, if one does.

        A unit is one toss of the coin, so the pool must get only one lot of its items.
        """
        total, moved = 0.0, set()
        for suite, scored in parts.items():
            items = [item for item, _ in scored]
            pairs = [pair for _, trials in scored for pair in trials]
            for watch in self._watches.get(suite, ()):
                scores = [
                    (pair.baseline_scores.get(watch.metric), pair.scores.get(watch.metric)) for pair in pairs
                ]
                move = watch.count(items, scores)
                if move < 0 and watch.has_lost():
                    return watch.name + self._suffix
                if move and (share := watch.pooled_share(move, scores)):
                    total += share
                    moved.add(watch.name)
            if gate := self._count_silence(suite, scored):
                return gate + self._suffix
        if self._pool is None or not pooled or abs(total) < ROUNDING:
            return None
        # As in the verdict's pool, an item is lost only once, however many metrics it fails.
        most = sum(map(len, parts.values()))
        self._pool.add(max(-most, min(most, total)))
        self._moved_in_pool |= moved
        if total > 0 or not self._pool.is_won:
            return None
        return (WHOLE_RUN if len(self._moved_in_pool) > 1 else min(self._moved_in_pool)) + self._suffix

    def _count_silence(self, suite: str, scored: Scored) -> str | None:
        if suite not in self._silence:
            return None
        measure, bet = self._silence[suite]
        move = 0.0
        for _, trials in scored:
            if any(pair.reply != pair.baseline_reply for pair in trials):
                move += measure.read(trials).move
        if abs(move) < ROUNDING:
            return None
        bet.add(move)
        return f"{suite}::{measure.metric}" if move < 0 and bet.is_won else None


def _is_pooled(record: MetricRecord) -> bool:
    """A formula's scale is not known until the end."""
    return not (record.formula or record.pairwise or is_usage(record))


class _Counts(NamedTuple):
    """Named counts in both runs: of one unit, or summed over many."""

    before: Mapping[str, float]
    after: Mapping[str, float]


class _Watch:
    """The bet on one metric."""

    def __init__(self, name: str, suite: SuiteRecord, metric: str, false_alarms: float) -> None:
        self.name, self.metric = f"{name}::{metric}", metric
        self._suite, self._record = suite, suite.metrics[metric]
        self._bet = BetOnLosses(false_alarms)

        self._formula: Formula | None = None
        self._items_counted = 0
        self._sums_before, self._sums_after = Counter[str](), Counter[str]()
        """The baseline's counts and ours, summed over the units counted so far."""
        self._units_that_moved: list[_Counts] = []

    def count(self, unit: Sequence[Item], scores: _Scores) -> float:
        """Bets on a unit, and gives its move, in the metric's unit."""
        move = self._move(unit, scores)
        if move:
            # A reply of a rare class may yet move a formula as far as a whole true/false item would.
            self._bet.add(move, could_be=1.0 if self._formula else 0.0)
        return move

    def has_lost(self) -> bool:
        return self._bet.is_won and self._is_down()

    def pooled_share(self, move: float, scores: _Scores) -> float:
        """A move as a share of the metric's scale, or 0 if it has no known scale."""
        record = self._record
        if not _is_pooled(record) or not all(is_bounded(score, record) for pair in scores for score in pair):
            return 0.0
        lowest, highest = record.bounds or (0, 1)
        return move / (highest - lowest)

    def _move(self, unit: Sequence[Item], scores: _Scores) -> float:
        """Adds a unit to the sums, and gives its move.

        A move is the unit's effect on the metric at the level of all units' sums. The full test knows those
        sums. Here they are of the units counted so far, and a move is never revised, since a bet cannot be
        taken back.
        """
        if all(_is_plain_tie(before, after) for before, after in scores):
            return 0.0
        one_unit = [0] * len(unit)
        before = column_of(self._suite, self.metric, unit, one_unit, [before for before, _ in scores])
        after = column_of(self._suite, self.metric, unit, one_unit, [after for _, after in scores])
        before, after = comparable(before, after)
        pair = paired(before, after, self._record.lower_is_better)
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
        totals, good_sign = self._totals(), -1 if self._record.lower_is_better else 1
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


def _is_plain_tie(before: Score | None, after: Score | None) -> bool:
    """Whether two plain scores are equal, as most are, so that counting them can be skipped.

    A tie in a ratio or a formula cannot be skipped: its counts still bear on the other units' moves.
    """
    if before is None or after is None or before.value != after.value:
        return False
    return all(score.out_of is None and score.counts is None for score in (before, after))
