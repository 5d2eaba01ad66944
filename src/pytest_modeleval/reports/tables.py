"""The tables of results that the terminal, Markdown and HTML share. Their cells are not escaped.

A *row* is a `MetricResult`: a metric, or one category or slice of it. It gives one `TableLine`, and a second
if the metric began or ceased to apply to some replies. Each of `COLUMNS` takes one cell from a line:

    quiz     score [95% interval]     n  change [95% interval]  lost/won       p
    correct  34.7% [32.2, 37.3]    1319      -4.3 [-7.1, -1.5]   209/152  0.0032  WORSE
"""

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
"""Lines of cells, with the headings first. A label that starts with `INDENT` belongs to the one above it."""

INDENT = "  "
LONGEST_CATEGORY = 40
SCORE_HEADING = "score [95% interval]"


@dataclass(frozen=True)
class TableLine:
    label: str
    row: MetricResult | None
    """None for a line that has only a change: the whole run's, or that in how often a metric applies."""
    change: TestedChange | None

    @property
    def share(self) -> bool:
        """Whether its figures are shown in percent."""
        return self.row.share if self.row else True


@dataclass(frozen=True)
class ReportColumn:
    heading: str
    of_row: Callable[[MetricResult], str] | None = None
    of_change: Callable[[TestedChange, TableLine], str] | None = None
    """For a line that `of_row` cannot fill."""
    flush_right: bool = True

    @property
    def needs_baseline(self) -> bool:
        return self.of_row is None

    def cell(self, line: TableLine) -> str:
        if self.of_row and line.row:
            return self.of_row(line.row)
        if self.of_change and line.change:
            return self.of_change(line.change, line)
        return ""


def score_cell(row: Measurement[Change]) -> str:
    """The row's value with its interval, or why it has none."""
    if row.estimate:
        return phrases.rate(row.estimate, row.share)
    if _never_applied(row):
        return "needs a baseline" if row.awaits_baseline else "never applied"
    coverage = row.coverage
    text = f"no rate: {coverage.scored} of {coverage.expected} scored"
    if coverage.errors:
        text += f", {figures.count(coverage.errors, 'error')}"
    return text


def size_cell(row: Measurement[Change]) -> str:
    """The n behind the row's value: `100`, or `100 (3 unread, 90 paired)`."""
    if row.estimate is None:
        return "0" if _never_applied(row) else ""
    remarks = []
    if row.coverage.unread:
        remarks.append(f"{row.coverage.unread} unread")
    if row.change and row.change.n < row.estimate.replies:
        remarks.append(f"{row.change.n} paired")
    size = phrases.size(row.estimate, row.share)
    return f"{size} ({', '.join(remarks)})" if remarks else size


def _never_applied(row: Measurement[Change]) -> bool:
    return row.coverage.expected > 0 and row.coverage.not_applicable == row.coverage.expected


def _verdict_cell(change: TestedChange, line: TableLine) -> str:
    """In capitals where it fails the run."""
    row = line.row
    if row and row.slice:
        return ""
    if row and row.advisory:
        return change.verdict
    if change.fails:
        return change.verdict.upper()
    if row and row.classes:
        return "A CLASS COLLAPSED"
    return change.verdict


COLUMNS = [
    ReportColumn(SCORE_HEADING, of_row=score_cell, flush_right=False),
    ReportColumn("n", of_row=size_cell, of_change=lambda change, _: str(change.n)),
    ReportColumn("change [95% interval]", of_change=lambda change, line: phrases.changed(change, line.share)),
    ReportColumn("lost/won", of_change=lambda change, _: f"{change.lost}/{change.won}"),
    ReportColumn("p", of_change=lambda change, _: figures.p_value(change.p)),
    ReportColumn("", of_change=_verdict_cell, flush_right=False),
]
"""Those with no `of_row` are shown only where there is a baseline."""

FLUSH_RIGHT = [position for position, column in enumerate(COLUMNS, start=1) if column.flush_right]
"""For `aligned`. Position 0 holds the labels."""


def is_paired(report: Report) -> bool:
    """Whether any metric was compared with a baseline."""
    return any(row.change or row.applies for row in report.metrics)


def changes_of(row: MetricResult) -> list[TestedChange]:
    """The change in the row's value and that in how often its metric applies, where it has them."""
    return [change for change in (row.change, row.applies) if change]


def row_label(row: MetricResult) -> str:
    """The metric's name without its suite or, indented, the category's."""
    if row.category is None:
        return row.metric
    return INDENT + excerpt(row.category, LONGEST_CATEGORY)


def lines_of(row: MetricResult, label: str) -> list[TableLine]:
    is_overall = row.category is None
    if is_overall and row.stands_in:
        label += f" ({row.stands_in})"
    if is_overall and row.advisory:
        label += " (advisory)"
    lines = [TableLine(label, row, row.change)]
    if row.applies and (row.applies.lost or row.applies.won) and not row.slice:
        applying_label = f"{INDENT}(how often it applies)" if is_overall else f"{label} (applies)"
        lines.append(TableLine(applying_label, None, row.applies))
    return lines


def pool_line(pool: PoolResult, report: Report) -> TableLine:
    """A pool's line in a table that has other lines too."""
    label = WHOLE_RUN if len(report.pools) == 1 else f"{WHOLE_RUN}, {pool.description}"
    return TableLine(label, None, pool.change)


def table_of(heading: str, lines: Sequence[TableLine]) -> Table:
    """`heading` stands above the labels."""
    columns = COLUMNS
    if not any(line.change for line in lines):
        columns = [column for column in COLUMNS if not column.needs_baseline]
    table = [[heading, *(column.heading for column in columns)]]
    for line in lines:
        table.append([line.label, *(column.cell(line) for column in columns)])
    return table


def suite_heading(row: MetricResult) -> str:
    return f"{row.suite} (partial)" if row.partial else row.suite


def suite_tables(report: Report) -> Iterator[Table]:
    """A table for the whole run, then one for each suite."""
    if report.pools:
        yield _pools_table(report.pools)
    for _, group in groupby(report.metrics, key=lambda row: row.suite):
        rows = list(group)
        yield _table_of_rows(suite_heading(rows[0]), rows)


def slice_tables(report: Report) -> Iterator[Table]:
    """A table for each metric and each column that it is sliced by."""
    for (name, column), rows in groupby(report.slices, key=lambda row: (row.name, row.slice)):
        yield _table_of_rows(f"{name} by {column}", rows)


def _pools_table(pools: list[PoolResult]) -> Table:
    lines = []
    for pool in pools:
        label = pool.description if len(pools) > 1 else f"{len(pool.metrics)} metrics, pooled"
        lines.append(TableLine(label, None, pool.change))
    return table_of(WHOLE_RUN, lines)


def _table_of_rows(heading: str, rows: Iterable[MetricResult]) -> Table:
    lines = []
    for row in rows:
        lines += lines_of(row, row_label(row))
    return table_of(heading, lines)


def trial_lines(row: MetricResult, most: int) -> list[str]:
    """The rate in each of the first `most` trials, then what the trials show together."""
    if row.trials is None:
        return []
    lines = []
    for trial, estimate in enumerate(row.trials.by_trial[:most]):
        rate = phrases.rate_of(estimate, share=True) if estimate else "never applied"
        lines.append(f"trial {trial}: {rate}")
    for pass_k in row.trials.pass_k:
        lines.append(f"pass@{pass_k.k}: {phrases.rate_of(pass_k.any_good, share=True)}")
        lines.append(f"pass^{pass_k.k}: {phrases.rate_of(pass_k.all_good, share=True)}")
    lines.append(f"{figures.count(row.trials.flipped, 'item')} flipped between trials")
    return lines


def aligned(table: Table, right: Sequence[int] = ()) -> list[str]:
    """Escaped lines for a terminal. The columns at the positions in `right` are flush right."""
    escaped = [list(map(plain, cells)) for cells in table]
    widths = [max(map(len, column)) for column in zip(*escaped, strict=True)]
    lines = []
    for cells in escaped:
        padded = []
        for position, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            padded.append(cell.rjust(width) if position in right else cell.ljust(width))
        lines.append("  ".join(padded).rstrip())
    return lines
