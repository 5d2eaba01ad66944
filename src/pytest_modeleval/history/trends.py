"""What the verdict's paired test finds in a history: a decline over the whole of it, and drops in one step.

Bands look only at the latest move, and take every earlier one for noise. They miss a slow decline and an old
cliff. So each metric's newest checkpoint is tested against its oldest, and each against the one before it.

The largest of fifteen steps looks large even in a level history. So the steps of all metrics are corrected
together, as a run's metrics are, and so are the tests from end to end. Each of these two families has a lone
test's 2.5% of false alarms. Each category is tested too, since a topic that is lost whole may barely move its
metric. Categories are corrected apart from metrics, and the two levels then split a family's share.

Tolerances are not read: a history says what changed, and gates nothing.

A pair of checkpoints is tested on all the items that both have, and on as many seeds of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from pytest_modeleval.analysis.changes import Change, measure_change
from pytest_modeleval.analysis.pools import Member, Pool, PoolKind
from pytest_modeleval.comparison.moves import reply_gains
from pytest_modeleval.comparison.paired_scores import PairedScores, paired, paired_applying
from pytest_modeleval.comparison.stretches import in_stretches
from pytest_modeleval.gates.correction import Level
from pytest_modeleval.gates.regressions import Budget, Test
from pytest_modeleval.gates.report import WHOLE_RUN, TestedChange
from pytest_modeleval.history.series import Series, side_by_side

Span = tuple[int, int]
"""The positions of an earlier and a later checkpoint."""
APPLYING = " (how often it applies)"
_ONE_POOL = PoolKind(of_presence=False, absolute=0.0, relative=0.0)


@dataclass(frozen=True)
class Leg:
    """The change from one checkpoint to a later one."""

    span: Span
    before: str
    after: str
    change: TestedChange

    @property
    def is_real_drop(self) -> bool:
        return self.change.verdict == "worse"


@dataclass(frozen=True)
class Trend:
    """Of one metric, of how often one applies, of a category of either, or of the whole run."""

    share: bool
    overall: Leg
    """From the oldest checkpoint that has a score to the newest."""
    steps: list[Leg]
    categories: dict[str, "Trend"] = field(default_factory=dict)

    @property
    def largest_drop(self) -> Leg | None:
        """None if no step went down. Of two that are as large, the surer."""
        drops = [step for step in self.steps if step.change.drop > 0]
        return max(drops, key=lambda step: (round(step.change.drop, 12), -step.change.p_worse), default=None)

    @property
    def real_drops(self) -> list[Leg]:
        return [step for step in self.steps if step.is_real_drop]

    @property
    def real_falls(self) -> list[Leg]:
        """The real drops, and the decline from end to end if that is real."""
        return [leg for leg in (*self.steps, self.overall) if leg.is_real_drop]

    def with_categories(self) -> list["Trend"]:
        return [self, *self.categories.values()]


class _Place(NamedTuple):
    """Names what one trend is of."""

    name: str
    category: str | None = None

    @property
    def level(self) -> Level:
        return "metric" if self.category is None else "category"


@dataclass(frozen=True)
class _Untested:
    share: bool
    ends: Span
    changes: dict[Span, Change]
    """Of each step, and from end to end."""
    steps: list[Span]


def trends(all_series: Sequence[Series]) -> dict[str, Trend]:
    """By name, with the whole run's first. A metric that no two checkpoints can be compared on has none."""
    untested = _measure(all_series)
    end_tests, step_tests = {}, {}
    for place, line in untested.items():
        end_tests[place] = Test(place, line.changes[line.ends], place.level)
        for span in line.steps:
            step_tests[place, span] = Test((place, span), line.changes[span], place.level)
    end_budget, step_budget = _budget(list(end_tests.values())), _budget(list(step_tests.values()))

    def leg(span: Span, change: TestedChange) -> Leg:
        before, after = (all_series[0].checkpoints[position].name for position in span)
        return Leg(span, before, after, change)

    tested: dict[str, Trend] = {}
    for place, line in untested.items():
        steps = [leg(span, step_budget.decide(step_tests[place, span])) for span in line.steps]
        trend = Trend(line.share, leg(line.ends, end_budget.decide(end_tests[place])), steps)
        if place.category is None:
            tested[place.name] = trend
        else:
            tested[place.name].categories[place.category] = trend
    return tested


def _budget(family: Sequence[Test]) -> Budget:
    """A run's two levels would spend nearly 5% between them, and a history has two such families."""
    levels = {test.level for test in family if test.change.moved}
    return Budget(family, repeats=max(1, len(levels)))


def _measure(all_series: Sequence[Series]) -> dict[_Place, _Untested]:
    """Time is left out: the load on a machine moves all replies' times together, which any test confirms."""
    lines: dict[_Place, _Untested] = {}
    members: dict[Span, list[Member]] = {}
    for series in all_series:
        if series.is_timed:
            continue
        with_score = [at for at, checkpoint in enumerate(series.checkpoints) if checkpoint.estimate]
        values = _changes(series, with_score, applying=False)
        for category, changes in values.items():
            lines[_Place(series.name, category)] = _untested(series.share, with_score, changes)
        if series.is_pooled:
            for span, change in values.get(None, {}).items():
                member = Member(series.suite, series.metric, False, _ONE_POOL, change)
                members.setdefault(span, []).append(member)

        # A check of code does not apply to a model that has stopped writing any.
        with_replies = [at for at, checkpoint in enumerate(series.checkpoints) if checkpoint.draws]
        applying = _changes(series, with_replies, applying=True)
        if any(change.moved for change in applying.get(None, {}).values()):
            for category, changes in applying.items():
                lines[_Place(series.name + APPLYING, category)] = _untested(True, with_replies, changes)

    if all(len(of_one_span) == 1 for of_one_span in members.values()):
        return lines
    pooled = {span: Pool(_ONE_POOL, of_one_span).change() for span, of_one_span in members.items()}
    positions = sorted({at for span in pooled for at in span})
    return {_Place(WHOLE_RUN): _untested(True, positions, pooled), **lines}


def _untested(share: bool, positions: Sequence[int], changes: dict[Span, Change]) -> _Untested:
    # Where the two ends share no item, the longest leg that can be compared stands in.
    ends = max(changes, key=lambda span: (span[1] - span[0], span[1]))
    return _Untested(share, ends, changes, [span for span in pairwise(positions) if span in changes])


def _changes(
    series: Series, positions: Sequence[int], *, applying: bool
) -> dict[str | None, dict[Span, Change]]:
    """Between neighbours among these checkpoints, and from the first to the last.

    They are by category, after the whole metric's under None.
    """
    spans = list(pairwise(positions))
    if len(spans) > 1:
        spans.append((positions[0], positions[-1]))
    changes: dict[str | None, dict[Span, Change]] = {}
    for span in spans:
        pair = _pair(series, span, applying=applying)
        if pair is None:
            continue
        gains = reply_gains(pair)
        measured: dict[str | None, Change | None] = {None: measure_change(pair, gains=gains)}
        for name, rows in series.categories.items():
            measured[name] = measure_change(pair[rows], gains=gains[rows])
        for category, change in measured.items():
            if change:
                changes.setdefault(category, {})[span] = change
    return changes


def _pair(series: Series, span: Span, *, applying: bool) -> PairedScores | None:
    earlier, later = (series.scores[position] for position in span)
    seeds = min(len(earlier), len(later))
    before, after = side_by_side(earlier[:seeds]), side_by_side(later[:seeds])
    if applying:
        return paired_applying(before, after, series.lower_is_better)
    pair = paired(before, after, series.lower_is_better)
    return in_stretches(pair, earlier[0].results, later[0].results) if seeds == 1 else pair
