"""How far apart every two runs are, and where one is far weaker than its score suggests.

**The gap** is the gate's pool of all metrics, tested by the same sign-flip test on the same moves. It is in
points, which are hundredths of each metric's scale.

Among thirty equal runs, the one that scores highest is well ahead by luck alone, and its plain 95% interval
will often say that the lead is real. So `FALSE_ALARMS` is divided among all the pairs (Bonferroni), both for
the tests and for the `bounds`. All bounds then hold together, and so do those of whichever run is picked
after looking at them.

**A weak spot** is a metric or a category on which a run would fail the gate, if the strongest of its rivals
there were the baseline. The gap cannot show one, since gains elsewhere may cancel it. The strongest rival is
picked after looking too, so the gate's budget is divided among the pairs in the same way.

**A doubt** is a metric on which a run is far below that rival, with too few items to confirm it. A small
suite can lose a quarter of its items, and hardly move the gap or its bounds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pytest_modeleval.analysis.changes import Churn, measure_change
from pytest_modeleval.analysis.pools import interval_around, mean_share, summed_by_unit, without_silence
from pytest_modeleval.choosing.field import Field, SharedMetric
from pytest_modeleval.comparison.allowances import default_allowance
from pytest_modeleval.comparison.moves import unit_moves
from pytest_modeleval.comparison.paired_scores import PairedScores, paired_applying
from pytest_modeleval.gates.correction import Level
from pytest_modeleval.gates.regressions import Budget, Test
from pytest_modeleval.gates.report import TestedChange
from pytest_modeleval.metrics.columns import Rows
from pytest_modeleval.stats.intervals import Interval, tango
from pytest_modeleval.stats.paired import sign_flip

FALSE_ALARMS = 0.05
"""The chance of telling any two equally good runs apart, and that of any bound being wrong."""
_ANYTHING = Interval(-1.0, 1.0)


class Evidence(NamedTuple):
    """What the bounds of a gap are made from."""

    churn: Churn
    bounded_units: int
    """The units of the metrics that have a worst value, in which one reply can cross the whole scale."""
    bounded_share: float
    """How much of the gap's weight those metrics have."""
    z: float

    def bounds(self, lead: float, growth: float = 1.0) -> Interval:
        """With `growth`, as they would be on that many times the items, if those moved alike.

        Where one metric moves a little on every item, the churn's steps are tiny, and so is its interval. But
        a rate beside it, which did not move, may be worse on items that were not drawn. So the bounds reach
        at least as far as they would if only the bounded metrics were there, and none had moved.
        """
        lost, won, n, step = self.churn
        low, high = interval_around(Churn(lost * growth, won * growth, n * growth, step), lead, self.z)
        if not self.bounded_units:
            return Interval(low, high)
        unseen = self.bounded_share * tango(0, 0, self.bounded_units * growth, self.z).high
        return Interval(max(-1.0, min(low, lead - unseen)), min(1.0, max(high, lead + unseen)))


class Gap(NamedTuple):
    """How far one run is ahead of another. Below zero, it is behind."""

    lead: float
    interval: Interval
    """The plain 95% interval, as a gate gives it."""
    is_real: bool
    """The two runs can be told apart."""
    bounds: Interval
    """A wider interval, which allows for the number of pairs. It reaches past zero unless `is_real`."""
    evidence: Evidence | None
    """None if no metric applies to the same reply in both runs."""

    def reversed(self) -> "Gap":
        interval, bounds = (Interval(-high, -low) for low, high in (self.interval, self.bounds))
        evidence = self.evidence
        if evidence:
            churn = evidence.churn
            evidence = evidence._replace(churn=churn._replace(lost=churn.won, won=churn.lost))
        return Gap(-self.lead + 0.0, interval, self.is_real, bounds, evidence)


Gaps = dict[tuple[str, str], Gap]
"""By two runs, in either order: how far the first is ahead of the second."""


def all_gaps(field: Field) -> Gaps:
    gaps = {}
    for one, other in combinations(field.runs, 2):
        gaps[other, one] = _gap(field, before=one, after=other)
        gaps[one, other] = gaps[other, one].reversed()
    return gaps


def _gap(field: Field, before: str, after: str) -> Gap:
    """As `pools.pooled` would give it, without each metric's own interval, which is slow to make."""
    gains, scales, all_moves, bounded = [], [], [], []
    for metric in field.metrics:
        pair = field.pair(metric, before, after)
        if pair.lower_is_better and (answered := field.answered.get(metric.suite)):
            pair = without_silence(pair, answered.columns[before].values != answered.columns[after].values)
        if pair.compared.any():
            moves, tables, scale = unit_moves(pair)
            gains.append(pair.good_sign * tables.rise())
            scales.append(scale)
            all_moves.append((metric.suite, moves))
            if pair.share or pair.after.bounds:
                bounded.append(moves)
    if not all_moves:
        return Gap(0.0, _ANYTHING, is_real=False, bounds=_ANYTHING, evidence=None)

    lead = mean_share(gains, scales, [moves for _, moves in all_moves])
    totals, capped = summed_by_unit(all_moves)
    tails, churn = sign_flip(capped.values), Churn.of(totals)
    alpha_of_one_side = FALSE_ALARMS / field.pairs / 2
    # As in a gate, the moves and the real change must agree on the direction.
    is_real = lead != 0 and (tails.upper if lead > 0 else tails.lower) <= alpha_of_one_side

    evidence = Evidence(
        churn,
        bounded_units=len(np.unique(np.concatenate([moves.units for moves in bounded]))) if bounded else 0,
        bounded_share=float(sum(moves.items.sum() for moves in bounded) / totals.items.sum()),
        z=-float(ndtri(alpha_of_one_side)),
    )
    low, high = evidence.bounds(lead)
    # The test is exact and the bounds are not, so it has the last word on which side of zero they lie.
    if not is_real:
        low, high = min(low, 0.0), max(high, 0.0)
    elif lead > 0:
        low = max(low, 0.0)
    else:
        high = min(high, 0.0)
    return Gap(lead, interval_around(churn, lead), is_real, Interval(low, high), evidence)


@dataclass(frozen=True, eq=False)
class Part:
    """A metric, or one category of it, that may be a weak spot."""

    metric: SharedMetric
    is_applying: bool
    """It stands for how often the metric applies, and not for its value."""
    category: str | None
    rows: Rows


class WeakSpot(NamedTuple):
    part: Part
    rival: str
    """The run that is strongest there."""
    change: TestedChange
    """From the rival to the weak run."""


class Weaknesses(NamedTuple):
    """One run's, the surest first."""

    spots: list[WeakSpot]
    doubts: list[WeakSpot]


def weaknesses(field: Field, names: Sequence[str], rivals: Sequence[str]) -> dict[str, Weaknesses]:
    tests: dict[str, dict[tuple[Part, str], Test]] = {name: {} for name in names}
    for metric in (*field.metrics, *field.answered.values()):
        for name, part, rival, test in _tests_on(field, metric, names, rivals):
            tests[name][part, rival] = test

    by_run = {}
    for name, of_one_run in tests.items():
        budget = Budget(list(of_one_run.values()), repeats=field.pairs)
        decided = [WeakSpot(part, rival, budget.decide(test)) for (part, rival), test in of_one_run.items()]
        by_run[name] = Weaknesses([], [])
        for spot in sorted(decided, key=lambda spot: spot.change.p_worse):
            if spot.change.fails:
                by_run[name].spots.append(spot)
            elif spot.change.unsettled and spot.part.category is None:
                by_run[name].doubts.append(spot)
    return by_run


def _tests_on(
    field: Field, metric: SharedMetric, names: Sequence[str], rivals: Sequence[str]
) -> Iterator[tuple[str, Part, str, Test]]:
    """Each run's test on each part of one metric, with the rival that it is held against there."""

    @cache
    def whole_pair(before: str, after: str, is_applying: bool) -> PairedScores | None:
        if is_applying:
            columns = metric.columns
            return paired_applying(columns[before], columns[after], metric.record.lower_is_better)
        return field.pair(metric, before, after)

    def pair_on(part: Part, before: str, after: str) -> PairedScores | None:
        whole = whole_pair(before, after, part.is_applying)
        return whole[part.rows] if whole and whole.compared[part.rows].any() else None

    for part in _parts(metric):
        strongest = rivals[0]
        for rival in rivals[1:]:
            pair = pair_on(part, strongest, rival)
            if pair and pair.good_sign * unit_moves(pair).tables.rise() > 0:
                strongest = rival

        level: Level = "metric" if part.category is None else "category"
        allowed = default_allowance(field.terms) if part.is_applying else metric.allowed
        for name in names:
            pair = None if name == strongest else pair_on(part, strongest, name)
            if pair and (change := measure_change(pair, allowed)):
                yield name, part, strongest, Test(part, change, level, collapses=(level,))


def _parts(metric: SharedMetric) -> Iterator[Part]:
    sheet = metric.sheet
    for is_applying in (False, True):
        yield Part(metric, is_applying, None, np.arange(len(sheet.ids)))
        # A lone category would repeat its metric.
        if len(sheet.categories) > 1:
            for category, rows in sheet.categories.items():
                yield Part(metric, is_applying, category, rows)
