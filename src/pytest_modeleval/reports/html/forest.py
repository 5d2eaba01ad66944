"""The table of results as a forest plot: each line's change is a dot, with a bar for its interval.

With no baseline, each line's value is drawn instead. Lines come in groups that share an axis. All changes in
shares are drawn on one scale, so that bars of one length mean the same in every metric. Any other metric has
a scale of its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil
from typing import NamedTuple

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.measure import by_metric
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import MetricResult, PoolResult, Report, TestedChange
from pytest_modeleval.reports import meanings
from pytest_modeleval.reports.html.links import pool_address, row_address
from pytest_modeleval.reports.html.plots import Mark, Scale, Ticks, extent, scale_of
from pytest_modeleval.reports.tables import TableLine, changes_of, lines_of, pool_line

MOST_CATEGORIES = 100
LONGEST_LABEL = 60
AXIS_CHARACTERS = 24
"""How many fit side by side above the narrowest bar."""


class Bar(NamedTuple):
    """A line of the table, with its drawing."""

    line: TableLine
    address: str
    mark: Mark | None
    tone: str
    """The classes in page.css that colour it. A line that is not gated has none."""


@dataclass(frozen=True)
class Group:
    """A pool of the whole run, a metric with its categories, or a metric with the values of one column."""

    remarks: list[str]
    """Shown under its first line's label."""
    ticks: Ticks
    zero: float | None
    """Where "no change" lies. None if values are drawn, and not changes."""
    lines: list[Bar]
    left_out: int = 0
    """How many categories there are beyond `MOST_CATEGORIES`."""
    meaning: str | None = None
    """What its first line measures."""


def forest(report: Report) -> list[Group]:
    """The pools, and then each metric with its categories."""
    metrics = list(by_metric(report.metrics).values())
    share_scale = _share_scale(metrics, report.pools)
    groups = [_pool_group(report, pool, share_scale) for pool in report.pools]
    suites = report.comparison.run.manifest.suites
    for rows in metrics:
        overall = rows[0]
        meaning = meanings.metric_meaning(overall, suites[overall.suite].metrics[overall.metric])
        groups.append(replace(_metric_group(report, rows, share_scale), meaning=meaning))
    return groups


def slice_forest(report: Report) -> list[Group]:
    """A group for each metric and each column that it is sliced by, headed by the metric's overall row."""
    metrics = by_metric(report.metrics)
    slices = [row for row in report.slices if row.budget is None]
    sliced_metrics = []
    for (suite, metric, _), rows in groupby(slices, key=lambda row: (row.suite, row.metric, row.slice)):
        overall = metrics[suite, metric][0]
        sliced_metrics.append([overall, *rows])
    share_scale = _share_scale(sliced_metrics, pools=[])
    return [_metric_group(report, rows, share_scale) for rows in sliced_metrics]


def _share_scale(metrics: list[list[MetricResult]], pools: list[PoolResult]) -> Scale:
    changes: list[TestedChange | None] = [pool.change for pool in pools]
    for rows in metrics:
        changes += [row.change for row in _rows_shown(rows) if row.share]
    return _scale_of_changes(changes, share=True)


def _scale_of_changes(changes: Iterable[TestedChange | None], share: bool) -> Scale:
    values = [0.0]
    for change in changes:
        if change:
            delta, interval = phrases.as_shown(change)
            values += [delta, *(interval or ())]
    return scale_of(values, share)


def _rows_shown(rows: list[MetricResult]) -> list[MetricResult]:
    """Of too many categories, those that failed come first, then those that fell furthest."""
    overall, *categories = rows
    if len(categories) <= MOST_CATEGORIES:
        return rows

    def concern(row: MetricResult) -> tuple[bool, float]:
        failed = any(change.fails for change in changes_of(row))
        if row.change:
            return failed, row.change.drop
        return failed, row.bad or 0

    return [overall, *sorted(categories, key=concern, reverse=True)[:MOST_CATEGORIES]]


def _pool_group(report: Report, pool: PoolResult, scale: Scale) -> Group:
    line = pool_line(pool, report)
    mark = scale.mark(pool.change.delta, pool.change.interval)
    return Group(
        remarks=[f"{len(pool.metrics)} metrics, pooled", *_tolerance_remark(pool.change, share=True)],
        ticks=_thinned(scale.ticks(signed=True, unit="")),
        zero=scale.at(0),
        lines=[Bar(line, pool_address(report, pool), mark, _tone(line))],
        meaning=meanings.of_movers(pool.moved) if pool.leaves_some_out else meanings.WHOLE_RUN,
    )


def _metric_group(report: Report, all_rows: list[MetricResult], share_scale: Scale) -> Group:
    """`all_rows` are a metric's overall row, and then its categories' or its slices'."""
    rows = _rows_shown(all_rows)
    overall = rows[0]
    draws_changes = bool(changes_of(overall))
    if draws_changes:
        # A change such as perplexity's is shown in percent of the baseline's value.
        is_relative = bool(overall.change and overall.change.relative)
        scale = share_scale
        if not overall.share:
            scale = _scale_of_changes([row.change for row in rows], share=is_relative)
        ticks = scale.ticks(signed=True, unit="%" if is_relative else "")
    else:
        values = [0, 1] if overall.share else [0, *extent(row.estimate for row in rows)]
        scale = scale_of(values, overall.share)
        ticks = scale.ticks()

    bars: list[Bar] = []
    for row in rows:
        bars += _bars(report, row, scale, draws_changes)
    return Group(
        remarks=_remarks(overall, sliced_by=rows[-1].slice),
        ticks=_thinned(ticks) if any(bar.mark for bar in bars) else [],
        zero=scale.at(0) if draws_changes else None,
        lines=bars,
        left_out=len(all_rows) - len(rows),
    )


def _remarks(overall: MetricResult, sliced_by: str | None) -> list[str]:
    remarks = []
    if overall.lower_is_better:
        remarks.append("lower is better")
    if overall.partial:
        remarks.append("partial")
    if sliced_by:
        remarks.append(f"by {sliced_by}")
    else:
        remarks += _tolerance_remark(overall.change, overall.share)
    return remarks


def _tolerance_remark(change: TestedChange | None, share: bool) -> list[str]:
    if change and change.tolerance:
        return [f"tolerance {phrases.part(change.tolerance, change, share)}"]
    return []


def _thinned(ticks: Ticks) -> Ticks:
    """Keeps only as many labels as fit, evenly spaced, with zero's among them."""
    labels = [label for _, label in ticks]
    label_width = max(map(len, labels)) + 1
    stride = ceil(label_width * (len(labels) - 1) / AXIS_CHARACTERS)
    zero_index = next((index for index, label in enumerate(labels) if label in ("0", "0%")), 0)
    thinned = []
    for index, (x, label) in enumerate(ticks):
        is_kept = (index - zero_index) % stride == 0
        thinned.append((x, label if is_kept else ""))
    return thinned


def _bars(report: Report, row: MetricResult, scale: Scale, draws_changes: bool) -> Iterator[Bar]:
    label = row.name if row.category is None else excerpt(row.category, LONGEST_LABEL)
    is_gated = not (row.advisory or row.slice)
    for line in lines_of(row, label):
        # The line for how often a metric applies is a share, which the metric's scale may not be.
        is_applying = line.row is None
        mark = None
        if row.change and not is_applying:
            mark = scale.mark(*phrases.as_shown(row.change))
        elif row.estimate and not draws_changes:
            mark = scale.mark(row.estimate.value, row.estimate.interval)
        address = row_address(report, row, applying=is_applying)
        yield Bar(line, address, mark, _tone(line) if is_gated else "")


def verdict_tone(verdict: str) -> str:
    """A verdict as a class, such as `worse-within-tolerance`."""
    return verdict.replace(",", "").replace(" ", "-")


def _tone(line: TableLine) -> str:
    classes = []
    if line.change:
        classes.append(verdict_tone(line.change.verdict))
    if line.row and line.row.classes:
        # One of its classes collapsed.
        classes.append("inconclusive")
    return " ".join(classes)
