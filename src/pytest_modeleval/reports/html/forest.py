"""The table of results, with each change drawn beside its figures; with no baseline, each rate."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from typing import NamedTuple

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.measure import by_metric
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import MetricResult, PoolResult, Report, TestedChange
from pytest_modeleval.reports.html.address import address, pool_view, row_address
from pytest_modeleval.reports.html.plots import Mark, Scale, Ticks, extent, scale_of
from pytest_modeleval.reports.tables import TableLine, lines_of, pool_line

MOST_CATEGORIES = 100
AXIS_CHARACTERS = 24
"""How many fit side by side above the narrowest bar."""


class Bar(NamedTuple):
    line: TableLine
    address: str
    mark: Mark | None
    gated: bool = True


@dataclass(frozen=True)
class Group:
    """The whole run, a metric with its categories, or a metric with the values of one column."""

    remarks: list[str]
    ticks: Ticks
    zero: float | None
    lines: list[Bar]
    left_out: int = 0


def forest(report: Report) -> list[Group]:
    metrics = list(by_metric(report.metrics).values())
    # Shares are drawn on one scale, so that bars of one length mean the same in every metric.
    shares = _shares(metrics, report.pools)
    groups = []
    for pool in report.pools:
        mark = shares.mark(pool.change.delta, pool.change.interval)
        bar = Bar(pool_line(pool, report), address(**pool_view(pool)), mark)
        remarks = [f"{len(pool.metrics)} metrics, pooled", *_tolerance(pool.change, True)]
        groups.append(Group(remarks, _spaced(shares.ticks("+", "")), shares.at(0), [bar]))
    return groups + [_group(rows, shares) for rows in metrics]


def slice_forest(report: Report) -> list[Group]:
    metrics = by_metric(report.metrics)
    slices = (row for row in report.slices if row.budget is None)
    columns = [
        [metrics[key[:2]][0], *rows] for key, rows in groupby(slices, lambda r: (r.suite, r.metric, r.slice))
    ]
    shares = _shares(columns, [])
    return [_group(rows, shares) for rows in columns]


def _shares(groups: list[list[MetricResult]], pools: list[PoolResult]) -> Scale:
    changes = (row.change for rows in groups for row in _most_telling(rows) if row.share)
    return scale_of(_reach([*(pool.change for pool in pools), *changes]), True)


def is_paired(report: Report) -> bool:
    return any(row.change or row.applies for row in report.metrics)


def _most_telling(rows: list[MetricResult]) -> list[MetricResult]:
    """In a long list, the categories that failed come first, then those that fell furthest."""
    if len(rows) - 1 <= MOST_CATEGORIES:
        return rows

    def concern(row: MetricResult) -> tuple[bool, float]:
        failed = any(c and c.fails for c in (row.change, row.applies))
        return failed, row.change.drop if row.change else row.bad or 0

    return [rows[0], *sorted(rows[1:], key=concern, reverse=True)[:MOST_CATEGORIES]]


def _reach(changes: Iterable[TestedChange | None]) -> list[float]:
    shown = (phrases.as_shown(found) for found in changes if found)
    return [0.0, *(value for delta, interval in shown for value in (delta, *(interval or ())))]


def _spaced(ticks: Ticks) -> Ticks:
    """Only as many labels as fit, with zero's among them."""
    labels = [label for _, label in ticks]
    every = ceil((max(map(len, labels)) + 1) * (len(labels) - 1) / AXIS_CHARACTERS)
    zero = next((at for at, label in enumerate(labels) if label.rstrip("%") == "0"), 0)
    return [(x, "" if (at - zero) % every else label) for at, (x, label) in enumerate(ticks)]


def _group(every: list[MetricResult], shares: Scale) -> Group:
    rows = _most_telling(every)
    whole = rows[0]
    paired = bool(whole.change or whole.applies)
    relative = bool(whole.change and whole.change.relative)
    if paired:
        scale = shares if whole.share else scale_of(_reach(row.change for row in rows), relative)
    else:
        values = (value for row in rows if row.estimate for value in extent(row.estimate))
        scale = scale_of([0, 1] if whole.share else [0, *values], whole.share)
    lines = [bar for row in rows for bar in _bars(row, scale, paired)]
    ticks = _spaced(scale.ticks("+", "%" * relative) if paired else scale.ticks())
    remarks = ["lower is better"] * whole.lower_is_better + ["partial"] * whole.partial
    remarks += [f"by {rows[-1].slice}"] if rows[-1].slice else _tolerance(whole.change, whole.share)
    return Group(remarks, ticks, scale.at(0) if paired else None, lines, len(every) - len(rows))


def _tolerance(found: TestedChange | None, share: bool) -> list[str]:
    return [f"tolerance {phrases.part(found.tolerance, found, share)}"] if found and found.tolerance else []


def _bars(row: MetricResult, scale: Scale, paired: bool) -> Iterator[Bar]:
    for line in lines_of(row, row.name if row.category is None else excerpt(row.category, 60)):
        mark = None
        if line.row and row.change:
            mark = scale.mark(*phrases.as_shown(row.change))
        elif row.estimate and not paired:
            mark = scale.mark(row.estimate.value, row.estimate.interval)
        yield Bar(
            line, row_address(row, applying=line.row is None), mark, gated=not (row.advisory or row.slice)
        )
