"""Goes through a comparison, and measures every metric: overall, by category and by slice.

Each `Measurement` is one row of a report. A figure is withheld wherever it could mislead: a metric with any
error has no value, since the replies that broke may be the bad ones, and neither has one that was cut short.
Nor has one that a quick run only sampled: the sample leans to the categories that lost most. A shard has
values and no changes, as it holds only a part of the items.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pytest_modeleval.analysis.changes import Change, measure_change
from pytest_modeleval.analysis.estimates import (
    Calibration,
    Estimate,
    Trials,
    bad_outcomes,
    calibrate,
    estimate,
    over_trials,
)
from pytest_modeleval.analysis.head_to_head import HeadToHead, head_to_head
from pytest_modeleval.analysis.pools import Member, PoolKind, without_silence
from pytest_modeleval.comparison import answered, parsed_calls
from pytest_modeleval.comparison.allowances import allowance, default_allowance
from pytest_modeleval.comparison.moves import reply_gains
from pytest_modeleval.comparison.paired_scores import PairedScores, classes_of, paired, paired_applying
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.comparison.stretches import in_stretches
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.metrics.columns import Column, Flags, Kind, Rows, Sheet
from pytest_modeleval.metrics.counts import comparable, sums
from pytest_modeleval.records import Key, column_name
from pytest_modeleval.runs.schema import Run, budget_metric, gated_metrics, with_suites
from pytest_modeleval.stats.intervals import Floats

KIND_IN_WORDS = {"rate": "true or false", "numeric": "numbers", "ratio": "ratios", "formula": "counts"}
MOST_SLICES = 1000
"""A column with more values is an id or a text, not a way to group items."""

C = TypeVar("C", bound=Change, covariant=True)
"""A row's changes are plain `Change`s here. A caller may put a subclass, which says more, in their place."""


@dataclass(frozen=True)
class Coverage:
    """How many replies a row rests on, and how many are missing from it."""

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
    """One row of results: a metric, or one category of it."""

    suite: str
    metric: str
    category: str | None
    kind: Kind
    share: bool
    """It is shown in percent. Plain numbers never are, even if all are 0 or 1 and so tested as a share."""
    lower_is_better: bool
    coverage: Coverage
    estimate: Estimate | None
    """None if the metric never applied, or if a rate would hide errors or an early stop."""
    bad: int | None
    """The number of bad outcomes; None if the values do not say which are bad."""
    bad_ids: tuple[str, ...] = ()
    partial: bool = False
    """Only some of the suite's items were selected."""
    sampled: bool = False
    """The run passed early, without some of the suite's items."""
    budget: int | None = None
    """Set in a row of the same replies, cut to so many tokens."""
    change: C | None = None
    """None if errors or an early stop withhold the value, or the baseline has an error in the metric.

    It is also None where there is nothing to compare: with no baseline or no paired reply, in a shard, and at
    a smaller token budget.
    """
    in_sample: Change | None = None
    """In a sampled metric's overall row, what the baseline had to lose. Its drop and its p mean nothing."""
    applies: C | None = None
    """The change in how often the metric applies, where that is not always: a check of code needs code."""
    classes: Mapping[str, C] = field(default_factory=dict)
    """For a metric such as macro-F1, the classes that lost replies, with the change in their recall."""
    trials: Trials | None = None
    head_to_head: HeadToHead | None = None
    """In the overall row of a pairwise metric."""
    understated: float = 0.0
    """How much higher the value could be, if it is only a lower bound."""
    advisory: bool = False
    """The user allows it any drop."""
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
    """Further tables of text by title, such as a confusion matrix."""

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
    """Each `suite::metric` that the baseline has no score for."""
    calibration: list[Calibration] = field(default_factory=list)


def analyse(comparison: Comparison) -> Analysis:
    """The metric `answered` is measured only if `comparison` has been through `with_answered`."""
    run = comparison.run
    analysis = Analysis(errors=list(run.manifest.problems))
    for suite in sorted(run.manifest.suites):
        sheet = Sheet(run, suite)
        held, size = len(sheet.ids), sheet.record.size
        if held < size and not (_expects_gaps(run, sheet) or run.manifest.is_shard):
            analysis.errors.append(f"{suite}: the run holds {held} of its {size} items")
        metrics = [ScoredMetric(comparison, sheet, name) for name in gated_metrics(sheet.record)]
        silent_in_one_run = _silent_in_one_run(metrics)
        for metric in metrics:
            _add_metric(analysis, metric, silent_in_one_run)
    return analysis


def members_of(comparison: Comparison) -> list[Member]:
    """What `analyse` gives as `members`, without the cost of its categories and slices."""
    members: list[Member] = []
    for suite, record in comparison.run.manifest.suites.items():
        sheet = Sheet(comparison.run, suite)
        metrics = [ScoredMetric(comparison, sheet, name) for name in gated_metrics(record)]
        silent_in_one_run = _silent_in_one_run(metrics)
        for metric in metrics:
            members += _pool_members(metric, metric.row(), silent_in_one_run)
    return members


def gains_of(comparison: Comparison) -> dict[tuple[str, str], Gains]:
    """What `analyse` gives as `gains`, without the cost of its intervals."""
    gains = {}
    for suite, record in comparison.run.manifest.suites.items():
        sheet = Sheet(comparison.run, suite)
        for metric in gated_metrics(record):
            gains[suite, metric] = ScoredMetric(comparison, sheet, metric).gains()
    return gains


def sliced_by(run: Run, typed: str) -> Run:
    """`run`, with the column that the user `typed` as its suites' only slice."""
    column = column_name(typed)
    rows = [item.row for items in run.items.values() for item in items.values()]
    values = {str(row[column]) for row in rows if column in row}
    if not values:
        columns = {name for row in rows for name in row}
        raise Misuse(f"--by {typed}: no item has that column. {nearest(column, columns)}")
    if len(values) > MOST_SLICES:
        raise Misuse(f"--by {typed}: it has {len(values)} values, and the limit is {MOST_SLICES}.")
    return with_suites(run, {name: {"slices": (column,)} for name in run.manifest.suites})


class ScoredMetric:
    """One metric of one suite, read from both runs and paired. `row` measures all of it, or some items."""

    def __init__(self, comparison: Comparison, sheet: Sheet, name: str, budget: int | None = None) -> None:
        """With a `budget`, it is the metric on replies cut to so many tokens, and has no baseline."""
        run, baseline = comparison.run, comparison.baseline
        self.comparison, self.sheet, self.budget = comparison, sheet, budget
        self.record = sheet.record.metrics[name]
        self.name = name if budget is None else budget_metric(name, budget)
        self._is_shard = run.manifest.is_shard

        self.after = sheet.column(run.results, self.name, allow_gaps=_expects_gaps(run, sheet))
        self.before = None if budget else _baselines_column(comparison, sheet, name)
        if self.before:
            self.before, self.after = comparable(self.before, self.after)
        columns = [self.after, self.before] if self.before else [self.after]
        self.kinds = sorted({kind for column in columns for kind in column.kinds})
        if len(self.kinds) > 1:
            # Scores of mixed kinds have no sum, so each counts as an error.
            broken = self.after.broken | self.after.scored
            self.after = replace(self.after, broken=broken, scored=np.zeros_like(broken))
        self.share = all(column.is_share for column in columns)

        self.allowed = allowance(comparison.terms, sheet.record, self.name, rate=self.share)
        # A tolerance on the metric's value says nothing of how often the metric applies.
        self.allowed_applying = default_allowance(comparison.terms)

        self.pair: PairedScores | None = None
        self.applying: PairedScores | None = None
        """Whether the metric applies to each reply, as a true/false metric of its own."""
        self._gains: Floats | None = None
        if self.before and baseline:
            pair = paired(self.before, self.after, self.record.lower_is_better)
            self.pair = in_stretches(pair, baseline.results, run.results)
            self.applying = paired_applying(self.before, self.after, self.record.lower_is_better)
            self._gains = reply_gains(self.pair)

        lacks_items = len(sheet.ids) < sheet.record.size and not (sheet.record.partial or self._is_shard)
        self._is_sampled = run.manifest.is_sampled(sheet.suite)
        is_cut_short = lacks_items or self._is_sampled or run.manifest.stopped_early is not None
        self._has_value = not (is_cut_short or self.after.broken.any())
        baseline_is_sound = self.before is not None and not self.before.broken.any()
        self._has_change = self._has_value and baseline_is_sound and not self._is_shard

    @property
    def kind(self) -> Kind:
        return self.kinds[0] if self.kinds else "rate"

    def each_trial(self) -> Column:
        """The run's scores with its trials apart, even where the metric scores an item once over them."""
        if not self.record.trials:
            return self.after
        return self.sheet.column(self.comparison.run.results, self.name, allow_gaps=True, each_trial=True)

    def errors(self) -> Iterator[str]:
        name = f"{self.sheet.suite}::{self.name}"
        for error in self.after.errors:
            yield f"{name}, {error}"
        if self.before and not self._is_shard:
            for error in self.before.errors:
                yield f"{name}{self.comparison.suffix}, the baseline's {error}"
        if len(self.kinds) > 1:
            mixed = " with ".join(KIND_IN_WORDS[kind] for kind in self.kinds)
            yield f"{name}: its scores mix {mixed}. Keep to one"

    def gains(self) -> Gains:
        def by_key(gains: Floats | None) -> dict[Key, float]:
            if gains is None:
                return {}
            moved = gains != 0
            return dict(zip(self.after.keys(moved), gains[moved].tolist(), strict=True))

        return Gains(by_key(self._gains), by_key(reply_gains(self.applying) if self.applying else None))

    def row(self, category: str | None = None, rows: Rows | None = None) -> Measurement[Change]:
        """The metric as a whole, or on the `rows` of one category."""
        if rows is None:
            rows = np.arange(len(self.sheet.ids))
        after = self.after[rows]

        value = bad = None
        understated = 0.0
        if self._has_value:
            value = estimate(after, self.share)
            if value and after.formula and after.formula.understated:
                understated = after.formula.understated(sums(after))
            bad = bad_outcomes(after, self.share, self.record.lower_is_better)
        value_change = applying_change = in_sample = None
        if self._is_sampled and self.pair and category is None:
            in_sample = measure_change(self.pair, self.allowed, self._gains)
        if self._has_change and self.pair and self._gains is not None:
            value_change = measure_change(self.pair[rows], self.allowed, self._gains[rows])
        if self._has_change and self.applying:
            applying_change = measure_change(self.applying[rows], self.allowed_applying)

        return Measurement(
            suite=self.sheet.suite,
            metric=self.name,
            category=category,
            kind=self.kind,
            share=self.share and self.kind != "numeric",
            lower_is_better=self.record.lower_is_better,
            coverage=self._coverage(after, rows, is_overall=category is None),
            estimate=value,
            bad=None if bad is None else int(bad.sum()),
            bad_ids=() if bad is None else tuple(after.ids[bad.any(axis=1)]),
            partial=self.sheet.record.partial,
            sampled=self._is_sampled,
            budget=self.budget,
            change=value_change,
            in_sample=in_sample,
            applies=applying_change,
            understated=understated,
            advisory=self.allowed.advisory,
            awaits_baseline=value is None and self.record.needs_baseline and self.before is None,
        )

    def _coverage(self, after: Column, rows: Rows, *, is_overall: bool) -> Coverage:
        expected = after.scored.size
        if is_overall and not self._is_shard:
            # Items that the run does not even hold are missing too.
            expected = max(expected, self.sheet.record.size * after.scored.shape[1])
        before = self.before[rows] if self.before and not self._is_shard else None
        return Coverage(
            expected=expected,
            scored=int(after.scored.sum()),
            not_applicable=int((after.scored & ~after.applies).sum()),
            errors=int(after.broken.sum()),
            baseline_errors=int(before.broken.sum()) if before else 0,
            unread=int(after.unread.sum()),
            baseline_unread=int(before.unread.sum()) if before else 0,
        )


def _expects_gaps(run: Run, sheet: Sheet) -> bool:
    """Whether some replies were left unscored on purpose, so that a missing score is no error."""
    manifest = run.manifest
    return sheet.record.partial or manifest.is_sampled(sheet.suite) or manifest.stopped_early is not None


def _baselines_column(comparison: Comparison, sheet: Sheet, metric: str) -> Column | None:
    """None if the baseline has nothing to say of the metric, not even an error."""
    baseline = comparison.baseline
    if baseline is None:
        return None
    unpaired = baseline.record.unpaired.get(sheet.suite, ())
    column = sheet.column(baseline.results, metric, allow_gaps=True, skip=unpaired)
    if not (column.scored.any() or column.broken.any()):
        return None
    if _expects_gaps(comparison.run, sheet) or column.scored.all():
        return column
    # It does have the metric, so any paired item without a score is an error.
    return sheet.column(baseline.results, metric, allow_gaps=False, skip=unpaired)


def _add_metric(analysis: Analysis, metric: ScoredMetric, silent_in_one_run: Flags | None) -> None:
    run, sheet = metric.comparison.run, metric.sheet
    overall = _with_details(metric.row(), metric)
    analysis.errors += metric.errors()
    analysis.gains[sheet.suite, metric.name] = metric.gains()
    analysis.members += _pool_members(metric, overall, silent_in_one_run)
    ran_whole = not (run.manifest.is_shard or _expects_gaps(run, sheet))
    if metric.comparison.baseline and metric.before is None and ran_whole:
        analysis.unpaired.append(overall.name)
    if overall.estimate and overall.kind == "rate" and sheet.record.confidence == metric.name:
        scores = metric.each_trial()
        analysis.calibration.append(
            calibrate(sheet, run.results, metric.name, scores, overall.lower_is_better)
        )

    analysis.rows.append(overall)
    for category, rows in sheet.categories.items():
        analysis.rows.append(metric.row(category, rows))
    for column in sheet.record.slices:
        groups = sheet.slices(column)
        if len(groups) <= MOST_SLICES:
            for value, rows in groups.items():
                analysis.slices.append(replace(metric.row(value, rows), slice=column))
    for budget in sorted(sheet.record.budgets):
        name = budget_metric(metric.name, budget)
        # A judged metric is not scored at smaller budgets.
        if any(name in run.results.scores.get(key, ()) for key in sheet.keys):
            shortened = ScoredMetric(metric.comparison, sheet, metric.name, budget)
            analysis.errors += shortened.errors()
            analysis.rows.append(shortened.row())


def _with_details(row: Measurement[Change], metric: ScoredMetric) -> Measurement[Change]:
    """Adds what only a metric's overall row has: its trials and classes, and the figures beside its own."""
    record, after = metric.record, metric.after
    if row.estimate is None:
        return row

    row = replace(row, beside=_figures_beside(after, metric))
    if record.pairwise and metric.pair:
        pairs = head_to_head(metric.comparison, metric.name, after.keys(after.applies))
        row = replace(row, head_to_head=pairs)
    if row.kind == "rate" and metric.sheet.record.trials > 1:
        row = replace(row, trials=over_trials(metric.each_trial(), row.lower_is_better))
    if row.change and metric.pair:
        row = replace(row, classes=_classes_that_lost(metric.pair, metric))
        if metric.before and not record.needs_baseline:
            row = replace(row, baseline_beside=_figures_beside(metric.before, metric))
    if after.formula:
        row = replace(row, tables=after.formula.table(sums(after)))
        if after.formula is not FORMULAS[str(record.formula)]:
            # `comparable` has swapped the formula, as perplexity for bits per byte.
            row = replace(row, stands_in=after.formula.label)
    return row


def _figures_beside(column: Column, metric: ScoredMetric) -> Mapping[str, float]:
    if not column.applies.any():
        return {}
    if column.formula:
        return column.formula.beside(sums(column))
    if not metric.record.spread:
        return {}
    median, high = np.quantile(column.own_values[column.applies], [0.5, 0.95])
    return {"median": float(median), "95th percentile": float(high)}


def _classes_that_lost(pair: PairedScores, metric: ScoredMetric) -> dict[str, Change]:
    changes = {}
    for name, of_class in classes_of(pair).items():
        lost_any = (of_class.after.values < of_class.before.values).any()
        if lost_any and (recall := measure_change(of_class, metric.allowed)):
            changes[name] = recall
    return changes


def _silent_in_one_run(metrics: list[ScoredMetric]) -> Flags | None:
    """The replies of a suite that hold an answer in only one of the two runs."""
    for metric in metrics:
        if metric.record is answered.RECORD and metric.pair:
            differs: Flags = metric.pair.before.values != metric.pair.after.values
            return differs
    return None


def _pool_members(
    metric: ScoredMetric, row: Measurement[Change], silent_in_one_run: Flags | None
) -> Iterator[Member]:
    """The metric's parts in the whole run: its value, and how often it applies."""
    if row.advisory or row.partial or metric.after.is_usage or metric.record.pairwise:
        return
    if metric.record is parsed_calls.RECORD:
        # It is about the server, so a gain in it must offset none of the model's losses.
        return
    value_change = row.change
    if value_change and metric.pair and row.lower_is_better and silent_in_one_run is not None:
        value_change = measure_change(without_silence(metric.pair, silent_in_one_run), metric.allowed)

    # A check of presence joins its pool only if it moved. In most runs that pool then does not exist.
    of_presence = metric.record is answered.RECORD
    if value_change and (value_change.moved or not of_presence):
        allowed, unit = metric.allowed, ""
        if allowed.absolute and not metric.share:
            unit = metric.record.scorer or metric.name
        kind = PoolKind(of_presence, allowed.absolute, allowed.relative, unit)
        yield Member(row.suite, row.metric, is_applying=False, kind=kind, change=value_change)
    if row.applies and row.applies.moved:
        allowed = metric.allowed_applying
        kind = PoolKind(of_presence=True, absolute=allowed.absolute, relative=allowed.relative)
        yield Member(row.suite, row.metric, is_applying=True, kind=kind, change=row.applies)
