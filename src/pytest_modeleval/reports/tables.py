"""The table of results that the terminal, Markdown and HTML share. Its cells are not escaped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Measurement
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import WHOLE_RUN, MetricResult, PoolResult, Report, TestedChange
from pytest_modeleval.reports.escape import plain

Table = list[list[str]]

SCORE_HEADING = "score [95% interval]"


@dataclass(frozen=True)
class TableLine:
    label: str
    row: MetricResult | None
    """None for a line that has only a change: the whole run's, or that in how often a metric applies."""
    change: TestedChange | None

    @property
    def share(self) -> bool:
        return self.row.share if self.row else True


@dataclass(frozen=True)
class ReportColumn:
    heading: str
    of_row: Callable[[MetricResult], str] | None = None
    of_change: Callable[[TestedChange, TableLine], str] | None = None
    """For a line that `of_row` cannot fill."""
    flush_right: bool = True

    def cell(self, line: TableLine) -> str:
        if self.of_row and line.row:
            return self.of_row(line.row)
        return self.of_change(line.change, line) if self.of_change and line.change else ""


def _rate(row: Measurement[Change]) -> str:
    coverage = row.coverage
    if row.estimate:
        return phrases.rate(row.estimate, row.share)
    if coverage.not_applicable == coverage.expected > 0:
        return "needs a baseline" if row.awaits_baseline else "never applied"
    errors = f", {figures.count(coverage.errors, 'error')}" if coverage.errors else ""
    return f"no rate: {coverage.scored} of {coverage.expected} scored{errors}"


def _size(row: Measurement[Change]) -> str:
    if row.estimate is None:
        return "0" if row.coverage.not_applicable == row.coverage.expected > 0 else ""
    beside = [f"{row.coverage.unread} unread"] if row.coverage.unread else []
    if row.change and row.change.n < row.estimate.replies:
        beside.append(f"{row.change.n} paired")
    return phrases.size(row.estimate, row.share) + (f" ({', '.join(beside)})" if beside else "")


def _verdict(found: TestedChange, line: TableLine) -> str:
    """In capitals where it fails the run."""
    if line.row and (line.row.slice or line.row.advisory):
        return "" if line.row.slice else found.verdict
    if line.row and line.row.classes and not found.fails:
        return "A CLASS COLLAPSED"
    return found.verdict.upper() if found.fails else found.verdict


COLUMNS = [
    ReportColumn(SCORE_HEADING, _rate, flush_right=False),
    ReportColumn("n", _size, lambda found, _: str(found.n)),
    ReportColumn("change [95% interval]", None, lambda found, line: phrases.changed(found, line.share)),
    ReportColumn("lost/won", None, lambda found, _: f"{found.lost}/{found.won}"),
    ReportColumn("p", None, lambda found, _: figures.p_value(found.p)),
    ReportColumn("", None, _verdict, flush_right=False),
]
"""Those with no `of_row` are shown only where there is a baseline."""
FLUSH_RIGHT = [at for at, column in enumerate(COLUMNS, 1) if column.flush_right]


def lines_of(row: MetricResult, label: str) -> Iterator[TableLine]:
    remarks = [row.stands_in, "advisory" * row.advisory] if row.category is None else []
    yield TableLine(label + "".join(f" ({remark})" for remark in remarks if remark), row, row.change)
    if row.applies and (row.applies.lost or row.applies.won) and not row.slice:
        label = "  (how often it applies)" if row.category is None else f"{label} (applies)"
        yield TableLine(label, None, row.applies)


def table_of(heading: str, lines: Iterable[TableLine]) -> Table:
    listed = list(lines)
    columns = [column for column in COLUMNS if column.of_row or any(line.change for line in listed)]
    cells = ([line.label, *(column.cell(line) for column in columns)] for line in listed)
    return [[heading, *(column.heading for column in columns)], *cells]


def pool_line(pool: PoolResult, report: Report) -> TableLine:
    """A pool's line in a table that has other lines too."""
    label = WHOLE_RUN if len(report.pools) == 1 else f"{WHOLE_RUN}, {pool.label}"
    return TableLine(label, None, pool.change)


def _pool_label(pool: PoolResult, report: Report) -> str:
    """A pool's name under the heading `whole run`."""
    label = f"{len(pool.metrics)} metrics, pooled"
    return label if len(report.pools) == 1 else f"{pool.label}: {label}"


def suite_tables(report: Report) -> Iterator[Table]:
    """A table for the whole run, then one for each suite. A category's label is indented."""
    if report.pools:
        lines = (TableLine(_pool_label(pool, report), None, pool.change) for pool in report.pools)
        yield table_of(WHOLE_RUN, lines)
    for (suite, partial), rows in groupby(report.metrics, lambda row: (row.suite, row.partial)):
        lines = (
            line
            for row in rows
            for line in lines_of(
                row, row.metric if row.category is None else f"  {excerpt(row.category, 40)}"
            )
        )
        yield table_of(suite + " (partial)" * partial, lines)


def slice_tables(report: Report) -> Iterator[Table]:
    for (name, column), rows in groupby(report.slices, lambda row: (row.name, row.slice)):
        lines = (line for row in rows for line in lines_of(row, f"  {excerpt(str(row.category), 40)}"))
        yield table_of(f"{name} by {column}", lines)


def rate_cells(row: Measurement[Change]) -> list[str]:
    return [_rate(row), _size(row)]


def trial_lines(row: MetricResult, most: int) -> list[str]:
    """Each of the first `most` trials, then what they show together."""
    if row.trials is None:
        return []
    lines = [
        f"trial {index}: {phrases.rate_of(found, True) if found else 'never applied'}"
        for index, found in enumerate(row.trials.by_trial[:most])
    ]
    for each in row.trials.pass_k:
        lines.append(f"pass@{each.k}: {phrases.rate_of(each.any_good, True)}")
        lines.append(f"pass^{each.k}: {phrases.rate_of(each.all_good, True)}")
    return [*lines, f"{figures.count(row.trials.flipped, 'item')} flipped between trials"]


def aligned(table: Table, right: Sequence[int] = ()) -> list[str]:
    """Escaped lines for a terminal. The columns in `right` are flush right."""
    cells = [[plain(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]
