"""Goes through a run, and measures every metric: overall, by category and by slice."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pytest_modeleval.analysis import answered
from pytest_modeleval.analysis.allowances import allowance
from pytest_modeleval.analysis.changes import Change, change
from pytest_modeleval.analysis.columns import Column, Flags, Kind, Rows, Sheet
from pytest_modeleval.analysis.counts import comparable, sums
from pytest_modeleval.analysis.estimates import (
    Calibration,
    Estimate,
    Trials,
    bad_outcomes,
    calibrate,
    estimate,
    over_trials,
)
from pytest_modeleval.analysis.moves import reply_gains
from pytest_modeleval.analysis.pairs import Pair, applying, classes_of, paired
from pytest_modeleval.analysis.pools import Member, PoolKind
from pytest_modeleval.analysis.stretches import in_stretches
from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.records import Key
from pytest_modeleval.runs.schema import Run, SuiteRecord, budget_metric
from pytest_modeleval.stats.intervals import Floats

VALUES = {"rate": "true or false", "numeric": "numbers", "ratio": "ratios", "formula": "counts"}
MOST_SLICES = 1000
"""A column with more values is an id or a text, not a way to group items."""

C = TypeVar("C", bound=Change, covariant=True)


@dataclass(frozen=True)
class Coverage:
    expected: int
    scored: int
    """Includes the replies that the metric does not apply to."""
    not_applicable: int
    errors: int
    baseline_errors: int = 0
    unread: int = 0
    """The replies in which the scorer found no answer to read."""
    baseline_unread: int = 0


@dataclass(frozen=True)
class Measurement(Generic[C]):
    """One row of results: a metric, or one category of it. `gates` adds a verdict to each change."""

    suite: str
    metric: str
    category: str | None
    kind: Kind
    share: bool
    """It is a count out of a count, and is shown in percent."""
    lower_is_better: bool
    coverage: Coverage
    estimate: Estimate | None
    """None if the metric never applied, or if a rate would hide errors or an early stop."""
    bad: int | None
    """The number of bad outcomes; None if the values do not say which are bad."""
    bad_ids: tuple[str, ...] = ()
    partial: bool = False
    budget: int | None = None
    change: C | None = None
    applies: C | None = None
    """The change in how often a conditional metric applies."""
    classes: Mapping[str, C] = field(default_factory=dict)
    """For a metric such as macro-F1, the classes that lost replies, with the change in their recall."""
    trials: Trials | None = None
    advisory: bool = False
    awaits_baseline: bool = False
    """Its scorer compares with the baseline's reply, and the run has no baseline."""
    slice: str | None = None
    """The column, if `category` is one of its values and not a category."""
    stands_in: str | None = None
    """What is shown in place of the metric's usual figure, which the runs cannot be compared on."""
    beside: Mapping[str, float] = field(default_factory=dict)
    """Further figures, by name. A name that ends in % is a share."""
    baseline_beside: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, list[list[str]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.suite}::{self.metric}"


def by_metric(rows: list[Measurement[C]]) -> dict[tuple[str, str], list[Measurement[C]]]:
    """By suite and metric, its overall row and then its categories'. Smaller token budgets are left out."""
    metrics: dict[tuple[str, str], list[Measurement[C]]] = {}
    for row in rows:
        if row.budget is None:
            metrics.setdefault((row.suite, row.metric), []).append(row)
    return metrics


class Gains(NamedTuple):
    """The replies that moved in one metric, each with its gain. One that is below zero is lost."""

    value: dict[Key, float]
    applies: dict[Key, float]
    """In whether the metric applies to the reply."""


@dataclass
class Analysis:
    rows: list[Measurement[Change]] = field(default_factory=list)
    slices: list[Measurement[Change]] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    """The metrics that are pooled."""
    gains: dict[tuple[str, str], Gains] = field(default_factory=dict)
    """By suite and metric."""
    errors: list[str] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    calibration: list[Calibration] = field(default_factory=list)


def gated_metrics(suite: SuiteRecord) -> list[str]:
    """All but the scores at smaller token budgets."""
    budgeted = {budget_metric(metric, budget) for metric in suite.metrics for budget in suite.budgets}
    return [metric for metric in suite.metrics if metric not in budgeted]


def is_shard(run: Run) -> bool:
    return run.manifest.status == "shard" or run.manifest.shard is not None


def analyse(run: Run) -> Analysis:
    """`run` must have been through `with_answered`."""
    analysis = Analysis(errors=list(run.manifest.problems))
    for suite in sorted(run.manifest.suites):
        sheet = Sheet(run, suite)
        if len(sheet.ids) < sheet.record.size and not (_expects_gaps(run, sheet) or is_shard(run)):
            analysis.errors.append(
                f"{suite}: the run holds {len(sheet.ids)} of its {sheet.record.size} items"
            )
        metrics = [ScoredMetric(run, sheet, name) for name in gated_metrics(sheet.record)]
        silence_moved = _silence_moved(metrics)
        for metric in metrics:
            _add_metric(analysis, metric, silence_moved)
    return analysis


def gains_of(run: Run) -> dict[tuple[str, str], Gains]:
    """What `analyse` gives as `gains`, without the cost of its intervals."""
    gains = {}
    for suite, record in run.manifest.suites.items():
        sheet = Sheet(run, suite)
        for metric in gated_metrics(record):
            gains[suite, metric] = ScoredMetric(run, sheet, metric).gains()
    return gains


class ScoredMetric:
    """One metric of one suite, read from both runs and paired."""

    def __init__(self, run: Run, sheet: Sheet, name: str, budget: int | None = None) -> None:
        """With a `budget`, it is the metric on replies cut to so many tokens, and has no baseline."""
        self.run, self.sheet, self.budget = run, sheet, budget
        self.record = sheet.record.metrics[name]
        self.name = name if budget is None else budget_metric(name, budget)
        self.after = sheet.column(run.results, self.name, gaps=_expects_gaps(run, sheet))
        self.before = None if budget else _read_baseline(run, sheet, name)
        if self.before:
            self.before, self.after = comparable(self.before, self.after)
        sides = [self.after, self.before] if self.before else [self.after]
        self.kinds = sorted({kind for side in sides for kind in side.kinds})
        if len(self.kinds) > 1:
            # Scores of mixed kinds have no sum, so each counts as an error.
            after = self.after
            self.after = replace(after, broken=after.broken | after.scored, scored=after.scored & False)
        self.share = all(side.is_share for side in sides)
        self.allowed = allowance(run.manifest, sheet.suite, self.name, rate=self.share)
        # A tolerance on the metric's value says nothing of how often the metric applies.
        self.allowed_applying = allowance(run.manifest, sheet.suite, None, rate=True)

        self.pair: Pair | None = None
        self.applying: Pair | None = None
        if self.before and run.baseline:
            pair = paired(self.before, self.after, self.record.lower_is_better)
            self.pair = in_stretches(pair, run.baseline, run.results)
            self.applying = applying(self.before, self.after, self.record.lower_is_better)
        self._gains = reply_gains(self.pair) if self.pair else None

        cut_short = run.manifest.stopped_early is not None or (
            len(sheet.ids) < sheet.record.size and not (sheet.record.partial or is_shard(run))
        )
        self.has_value = not (cut_short or self.after.broken.any())
        """False where a figure would hide errors, or items that never ran."""
        self.is_compared = bool(
            self.has_value and self.before and not self.before.broken.any() and not is_shard(run)
        )

    @property
    def kind(self) -> Kind:
        return self.kinds[0] if self.kinds else "rate"

    def errors(self) -> Iterator[str]:
        name = f"{self.sheet.suite}::{self.name}"
        for error in self.after.errors:
            yield f"{name}, {error}"
        for error in self.before.errors if self.before and not is_shard(self.run) else ():
            yield f"{name}, the baseline's {error}"
        if len(self.kinds) > 1:
            yield f"{name}: its scores mix {' with '.join(VALUES[kind] for kind in self.kinds)}. Keep to one"

    def gains(self) -> Gains:
        def by_key(gains: Floats | None) -> dict[Key, float]:
            if gains is None:
                return {}
            return dict(zip(self.after.keys(gains != 0), gains[gains != 0].tolist(), strict=True))

        return Gains(by_key(self._gains), by_key(reply_gains(self.applying) if self.applying else None))

    def row(self, category: str | None = None, rows: Rows | None = None) -> Measurement[Change]:
        """The metric as a whole, or on the `rows` of one category."""
        suite, lower_is_better = self.sheet.record, self.record.lower_is_better
        rows = np.arange(len(self.sheet.ids)) if rows is None else rows
        now = self.after[rows]
        was = self.before[rows] if self.before and not is_shard(self.run) else None
        is_whole_suite = category is None and not is_shard(self.run)
        coverage = Coverage(
            expected=max(now.scored.size, suite.size * suite.trials if is_whole_suite else 0),
            scored=int(now.scored.sum()),
            not_applicable=int((now.scored & ~now.applies).sum()),
            errors=int(now.broken.sum()),
            baseline_errors=int(was.broken.sum()) if was else 0,
            unread=int(now.unread.sum()),
            baseline_unread=int(was.unread.sum()) if was else 0,
        )
        bad = bad_outcomes(now, self.share, lower_is_better) if self.has_value else None
        value_change = applying_change = None
        if self.is_compared and self.pair and self._gains is not None:
            value_change = self.allowed.apply(change(self.pair[rows], self._gains[rows]))
        if self.is_compared and self.applying:
            applying_change = self.allowed_applying.apply(change(self.applying[rows]))
        return Measurement(
            suite=self.sheet.suite,
            metric=self.name,
            category=category,
            kind=self.kind,
            share=self.share and self.kind != "numeric",
            lower_is_better=lower_is_better,
            coverage=coverage,
            estimate=estimate(now, self.share) if self.has_value else None,
            bad=None if bad is None else int(bad.sum()),
            bad_ids=() if bad is None else tuple(now.ids[bad.any(axis=1)]),
            partial=suite.partial,
            budget=self.budget,
            change=value_change,
            applies=applying_change,
            advisory=self.allowed.advisory,
        )


def _expects_gaps(run: Run, sheet: Sheet) -> bool:
    return sheet.record.partial or run.manifest.stopped_early is not None


def _read_baseline(run: Run, sheet: Sheet, metric: str) -> Column | None:
    """None if the baseline has nothing to say of the metric, not even an error."""
    if run.baseline is None:
        return None
    skip = run.manifest.baseline.unpaired.get(sheet.suite, ()) if run.manifest.baseline else ()
    column = sheet.column(run.baseline, metric, gaps=True, skip=skip)
    if not (column.scored.any() or column.broken.any()):
        return None
    if _expects_gaps(run, sheet) or column.scored.all():
        return column
    return sheet.column(run.baseline, metric, gaps=False, skip=skip)


def _add_metric(analysis: Analysis, metric: ScoredMetric, silence_moved: Flags | None) -> None:
    run, sheet = metric.run, metric.sheet
    overall = _with_details(metric.row(), metric)
    analysis.errors += metric.errors()
    analysis.gains[sheet.suite, metric.name] = metric.gains()
    analysis.members += _members(metric, overall, silence_moved)
    if (
        metric.before is None
        and run.baseline is not None
        and not (is_shard(run) or _expects_gaps(run, sheet))
    ):
        analysis.unpaired.append(overall.name)
    if overall.estimate and overall.kind == "rate" and sheet.record.confidence == metric.name:
        calibration = calibrate(sheet, run.results, metric.name, metric.after, overall.lower_is_better)
        analysis.calibration.append(calibration)

    analysis.rows.append(overall)
    analysis.rows += [metric.row(category, rows) for category, rows in sheet.categories.items()]
    for column in sheet.record.slices:
        groups = sheet.slices(column)
        if len(groups) <= MOST_SLICES:
            analysis.slices += [
                replace(metric.row(value, rows), slice=column) for value, rows in groups.items()
            ]
    for budget in sorted(sheet.record.budgets):
        name = budget_metric(metric.name, budget)
        if any(name in run.results.scores.get(key, ()) for key in sheet.keys):
            shortened = ScoredMetric(run, sheet, metric.name, budget)
            analysis.errors += shortened.errors()
            analysis.rows.append(shortened.row())


def _with_details(row: Measurement[Change], metric: ScoredMetric) -> Measurement[Change]:
    """Adds what only a metric's overall row has: its trials and classes, and the figures beside its own."""
    record, after = metric.record, metric.after
    if row.estimate is None:
        return replace(row, awaits_baseline=record.needs_baseline and metric.before is None)

    def beside(column: Column | None) -> Mapping[str, float]:
        if column is None or not column.applies.any():
            return {}
        if column.formula:
            return column.formula.beside(sums(column))
        if not record.spread:
            return {}
        median, high = np.quantile(column.own_values[column.applies], [0.5, 0.95])
        return {"median": float(median), "95th percentile": float(high)}

    classes = {}
    for name, own in classes_of(metric.pair).items() if row.change and metric.pair else ():
        if (own.after.values < own.before.values).any() and (recall := metric.allowed.apply(change(own))):
            classes[name] = recall
    formula, has_trials = after.formula, row.kind == "rate" and metric.sheet.record.trials > 1
    return replace(
        row,
        classes=classes,
        trials=over_trials(after, row.lower_is_better) if has_trials else None,
        beside=beside(after),
        baseline_beside=beside(metric.before) if row.change and not record.needs_baseline else {},
        tables=formula.table(sums(after)) if formula else {},
        stands_in=formula.label if formula and formula is not FORMULAS[str(record.formula)] else None,
    )


def _silence_moved(metrics: list[ScoredMetric]) -> Flags | None:
    """The replies of a suite that hold an answer in only one of the two runs."""
    for metric in metrics:
        if metric.record is answered.RECORD and metric.pair:
            moved: Flags = metric.pair.before.values != metric.pair.after.values
            return moved
    return None


def _members(metric: ScoredMetric, row: Measurement[Change], silence_moved: Flags | None) -> Iterator[Member]:
    """The metric's parts in the whole run: its value, and how often it applies."""
    if row.advisory or row.partial or metric.after.is_usage:
        return
    value_change = row.change
    if value_change and metric.pair and row.lower_is_better and silence_moved is not None:
        # Silence does no harm, but that is no gain to set against losses elsewhere.
        value_change = metric.allowed.apply(change(metric.pair.only(~silence_moved)))
    is_guard = metric.record is answered.RECORD
    if value_change and (value_change.moved or not is_guard):
        allowed, unit = metric.allowed, ""
        if allowed.absolute and not metric.share:
            unit = metric.record.scorer or metric.name
        kind = PoolKind(is_guard, allowed.absolute, allowed.relative, unit)
        yield Member(row.suite, row.metric, False, kind, value_change)
    if row.applies and row.applies.moved:
        kind = PoolKind(True, metric.allowed_applying.absolute, metric.allowed_applying.relative)
        yield Member(row.suite, row.metric, True, kind, row.applies)
