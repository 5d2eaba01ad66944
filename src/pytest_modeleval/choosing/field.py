"""The runs that are ranked, with their scores on the items and metrics that all of them have.

A score on other items could put a worse model first, so every run is cut to the shared ones. That must not
let one short run take a whole suite out of the comparison, and then win on what is left. So a run that lacks
much of a suite is set aside, and has no say in which items are shared.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_modeleval import figures
from pytest_modeleval.comparison import answered
from pytest_modeleval.comparison.alignment import aligned_with
from pytest_modeleval.comparison.allowances import Allowance, allowance
from pytest_modeleval.comparison.paired_scores import PairedScores, paired
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.comparison.shortfalls import LEAST_PAIRED_PERCENT
from pytest_modeleval.comparison.stretches import in_stretches
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.metrics.columns import Column, Sheet
from pytest_modeleval.metrics.counts import comparable
from pytest_modeleval.metrics.records import is_usage
from pytest_modeleval.runs.schema import MetricRecord, Run, gated_metrics


@dataclass(frozen=True)
class SharedMetric:
    """One gated metric, which every ranked run has."""

    sheet: Sheet
    metric: str
    record: MetricRecord
    allowed: Allowance
    columns: Mapping[str, Column]
    """By run."""

    @property
    def suite(self) -> str:
        return self.sheet.suite

    @property
    def name(self) -> str:
        return f"{self.suite}::{self.metric}"

    @property
    def is_share(self) -> bool:
        """Whether it lies from 0 to 1."""
        return all(column.is_share for column in self.columns.values())

    @property
    def in_percent(self) -> bool:
        """Plain numbers are never shown in percent, even if all are 0 or 1."""
        return self.is_share and not any("numeric" in column.kinds for column in self.columns.values())


@dataclass(frozen=True)
class Field:
    runs: Mapping[str, Run]
    """By folder, the baseline first. They hold the same items, under the same ids."""
    metrics: Sequence[SharedMetric]
    """Those that make up the score."""
    answered: Mapping[str, SharedMetric]
    """By suite, where any run left a reply unanswered. It is no part of the score, as in a gate's pools."""
    metrics_left_out: Sequence[str]
    """Gated metrics that are not in the score: some run lacks them, or they read the baseline's reply."""
    items_left_out: int
    """The most that any run has beyond the shared ones."""
    terms: Terms

    @property
    def items(self) -> int:
        return _item_count(next(iter(self.runs.values())))

    @property
    def pairs(self) -> int:
        return len(self.runs) * (len(self.runs) - 1) // 2

    def pair(self, metric: SharedMetric, before: str, after: str) -> PairedScores:
        pair = paired(metric.columns[before], metric.columns[after], metric.record.lower_is_better)
        return in_stretches(pair, self.runs[before].results, self.runs[after].results)


def set_aside(candidates: Mapping[str, Decision]) -> dict[str, str]:
    """The candidates that cannot be ranked, and why. Each has been decided against the one baseline."""
    paired_items = {name: _paired_items(decision) for name, decision in candidates.items()}
    most: dict[str, int] = {}
    for counts in paired_items.values():
        for suite, count in counts.items():
            most[suite] = max(most.get(suite, 0), count)

    reasons = {}
    for name, decision in candidates.items():
        if decision.verdict == "incomplete":
            reasons[name] = "its comparison with the baseline is incomplete"
            continue
        for suite in sorted(most):
            count = paired_items[name].get(suite, 0)
            if 100 * count < LEAST_PAIRED_PERCENT * most[suite]:
                reasons[name] = f"it has only {count} of the {figures.count(most[suite], 'item')} of {suite}"
                break
    return reasons


def field_of(stored: Mapping[str, Run], terms: Terms) -> Field:
    """`stored` has the baseline first. Each of the others has been found comparable with it."""
    baseline = next(iter(stored.values()))

    def how_complete_and_recent(name: str) -> tuple[int, str]:
        manifest = stored[name].manifest
        return sum(suite in baseline.items for suite, _, _ in manifest.metrics()), manifest.created

    # All runs are scored as this one is. The newest has the latest answer keys.
    reference = max(reversed(list(stored)), key=how_complete_and_recent)
    runs = aligned_with(reference, stored, terms)

    shared = {}
    for suite, items in runs[reference].items.items():
        in_all = [id_ for id_ in items if all(id_ in run.items.get(suite, ()) for run in runs.values())]
        if in_all:
            shared[suite] = {id_: items[id_] for id_ in in_all}
    *with_answered, as_scored = answered.all_with_answered([*runs.values(), runs[reference]])
    runs = {name: replace(run, items=shared) for name, run in zip(runs, with_answered, strict=True)}

    metrics, answered_by_suite, left_out = [], {}, []
    for suite in sorted(shared):
        sheet = Sheet(replace(as_scored, items=shared), suite)
        for name in gated_metrics(sheet.record):
            record = sheet.record.metrics[name]
            if is_usage(record) or allowance(terms, sheet.record, name, rate=True).advisory:
                continue
            metric = None if record.needs_baseline else _shared_metric(runs, sheet, name, terms)
            if metric is None:
                left_out.append(f"{suite}::{name}")
            elif record is answered.RECORD:
                answered_by_suite[suite] = metric
            else:
                metrics.append(metric)
    items_left_out = max(map(_item_count, stored.values())) - _item_count(runs[reference])
    return Field(runs, metrics, answered_by_suite, left_out, items_left_out, terms)


def _shared_metric(runs: Mapping[str, Run], sheet: Sheet, name: str, terms: Terms) -> SharedMetric | None:
    """None unless every run has a score of the same kind for every reply."""
    columns = [sheet.column(run.results, name, allow_gaps=False) for run in runs.values()]
    kinds = {kind for column in columns for kind in column.kinds}
    if len(kinds) > 1 or any(column.errors for column in columns):
        return None
    allowed = allowance(terms, sheet.record, name, rate=all(column.is_share for column in columns))
    by_run = dict(zip(runs, comparable(*columns), strict=True))
    return SharedMetric(sheet, name, sheet.record.metrics[name], allowed, by_run)


def _paired_items(decision: Decision) -> dict[str, int]:
    """By suite, how many of the run's items the baseline has too."""
    [baseline] = decision.compared.baselines
    counts: dict[str, int] = {}
    for key in baseline.results.replies:
        if key.trial == 0:
            counts[key.suite] = counts.get(key.suite, 0) + 1
    return counts


def _item_count(run: Run) -> int:
    return sum(map(len, run.items.values()))
