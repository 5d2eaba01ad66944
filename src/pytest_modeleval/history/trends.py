"""What the verdict's paired test finds in a history: a decline over the whole of it, and drops in one step.

Bands look only at the latest move, and take every earlier one for noise. They miss a slow decline and an old
cliff. So each metric's newest checkpoint is tested against its oldest, and each against the one before it.

The largest of fifteen steps looks large even in a level history. So the steps of all metrics are corrected
together, as a run's metrics are, and so are the tests from end to end. Each of these two families has a lone
test's 2.5% of false alarms. Tolerances are not read: a history says what changed, and gates nothing.

A pair of checkpoints is tested on all the items that both have, and on as many seeds of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_modeleval.analysis.changes import Change, measure_change
from pytest_modeleval.analysis.pools import Member, Pool, PoolKind
from pytest_modeleval.comparison.paired_scores import paired, paired_applying
from pytest_modeleval.comparison.stretches import in_stretches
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
    """Of one metric, of how often one applies, or of the whole run."""

    share: bool
    overall: Leg
    """From the oldest checkpoint that has a score to the newest."""
    steps: list[Leg]

    @property
    def largest_drop(self) -> Leg | None:
        """None if no step went down. Of two that are as large, the surer."""
        drops = [step for step in self.steps if step.change.drop > 0]
        return max(drops, key=lambda step: (round(step.change.drop, 12), -step.change.p_worse), default=None)

    @property
    def real_drops(self) -> list[Leg]:
        return [step for step in self.steps if step.is_real_drop]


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
    for name, line in untested.items():
        end_tests[name] = Test(name, line.changes[line.ends], "metric")
        for span in line.steps:
            step_tests[name, span] = Test((name, span), line.changes[span], "metric")
    end_budget = Budget(list(end_tests.values()), repeats=1)
    step_budget = Budget(list(step_tests.values()), repeats=1)

    def leg(span: Span, change: TestedChange) -> Leg:
        before, after = (all_series[0].checkpoints[position].name for position in span)
        return Leg(span, before, after, change)

    tested = {}
    for name, line in untested.items():
        steps = [leg(span, step_budget.decide(step_tests[name, span])) for span in line.steps]
        tested[name] = Trend(line.share, leg(line.ends, end_budget.decide(end_tests[name])), steps)
    return tested


def _measure(all_series: Sequence[Series]) -> dict[str, _Untested]:
    """Time is left out: the load on a machine moves all replies' times together, which any test confirms."""
    lines: dict[str, _Untested | None] = {WHOLE_RUN: None}
    members: dict[Span, list[Member]] = {}
    for series in all_series:
        if series.is_timed:
            continue
        with_score = [at for at, checkpoint in enumerate(series.checkpoints) if checkpoint.estimate]
        values = _changes(series, with_score, applying=False)
        lines[series.name] = _untested(series.share, with_score, values)
        if series.is_pooled:
            for span, change in values.items():
                member = Member(series.suite, series.metric, False, _ONE_POOL, change)
                members.setdefault(span, []).append(member)

        # A check of code does not apply to a model that has stopped writing any.
        with_replies = [at for at, checkpoint in enumerate(series.checkpoints) if checkpoint.draws]
        applying = _changes(series, with_replies, applying=True)
        if any(change.moved for change in applying.values()):
            lines[series.name + APPLYING] = _untested(True, with_replies, applying)

    if any(len(of_one_span) > 1 for of_one_span in members.values()):
        pooled = {span: Pool(_ONE_POOL, of_one_span).change() for span, of_one_span in members.items()}
        lines[WHOLE_RUN] = _untested(True, sorted({at for span in pooled for at in span}), pooled)
    return {name: line for name, line in lines.items() if line}


def _untested(share: bool, positions: Sequence[int], changes: dict[Span, Change]) -> _Untested | None:
    if not changes:
        return None
    # Where the two ends share no item, the longest leg that can be compared stands in.
    ends = max(changes, key=lambda span: (span[1] - span[0], span[1]))
    return _Untested(share, ends, changes, [span for span in pairwise(positions) if span in changes])


def _changes(series: Series, positions: Sequence[int], *, applying: bool) -> dict[Span, Change]:
    """Between neighbours among these checkpoints, and from the first to the last."""
    spans = list(pairwise(positions))
    if len(spans) > 1:
        spans.append((positions[0], positions[-1]))
    changes = {}
    for span in spans:
        earlier, later = (series.scores[position] for position in span)
        seeds = min(len(earlier), len(later))
        before, after = side_by_side(earlier[:seeds]), side_by_side(later[:seeds])
        if applying:
            pair = paired_applying(before, after, series.lower_is_better)
        else:
            pair = paired(before, after, series.lower_is_better)
            if seeds == 1:
                pair = in_stretches(pair, earlier[0].results, later[0].results)
        if pair and (change := measure_change(pair)):
            changes[span] = change
    return changes
