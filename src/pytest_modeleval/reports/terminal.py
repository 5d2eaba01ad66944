"""The summary at the end of a pytest run."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_modeleval.analysis import figures
from pytest_modeleval.errors import excerpt
from pytest_modeleval.files import shown
from pytest_modeleval.gates.report import WHOLE_RUN, MetricResult, Report
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.items import applying_name, item_lines, item_results
from pytest_modeleval.reports.notes import notes_by_kind, power, warnings
from pytest_modeleval.reports.tables import (
    FLUSH_RIGHT,
    aligned,
    lines_of,
    pool_line,
    slice_tables,
    suite_tables,
    table_of,
    trial_lines,
)
from pytest_modeleval.runs.schema import Run

TRIALS_SHOWN = 10
OF_A_KIND = 3
"""How many notes or settings of one kind a short summary has."""
FEW_LINES = 12
"""It has so many lines at most of categories, of slices and of trials."""


def summary(run: Run, report: Report, *, verbose: bool = False, folder: Path | None = None) -> list[str]:
    """It ends with the verdict. Unless `verbose`, what did not move is left to the reports in `folder`."""
    heads = [("unconfirmed", text) for text in warnings(report)]
    heads += [(label, f"{label:<9} {text}") for label, text in settings(run)]
    remarks = [note for note in notes_by_kind(run, report) if verbose or note[0] != "category"]
    slices = [line for table in slice_tables(report) for line in ("", *aligned(table, right=FLUSH_RIGHT))]
    trials = [line for row in report.metrics for line in _trials(row)]
    if verbose:
        tables = [line for table in suite_tables(report) for line in ("", *aligned(table, right=FLUSH_RIGHT))]
        if len({key[:2] for key in run.results.replies}) == 1:
            results = item_results(run, report.gains)
            shown_items = "\n".join(line for result in results for line in item_lines(result))
            tables = ["", *shown_items.expandtabs(4).splitlines(), *tables]
        top, body, below = (
            [text for _, text in heads],
            tables + slices + trials,
            [text for _, text in remarks],
        )
    else:
        rows = _telling(report)
        top, below = _few(heads), _few(remarks)
        extras = [part for part in (slices, trials) if len(part) <= FEW_LINES + 2]
        body = [*_short_table(report, rows), *(line for part in extras for line in part)]
        if len(rows) < len(report.metrics) or len(extras) < 2 or len(top + below) < len(heads + remarks):
            below.append("The rest is in the reports, or add -v.")
    below += power(report)
    ending = [
        *verdict_lines(report),
        *([_show_command(report, folder)] if folder and report.exit_status else []),
    ]
    return [plain(line) for line in (*top, *body, *([""] if below else []), *below, "", *ending)]


def _few(lines: Iterable[tuple[str, str]]) -> list[str]:
    """The first few of each kind. The last one kept says how many more there are."""
    listed = list(lines)
    total, seen, kept = Counter(kind for kind, _ in listed), Counter[str](), []
    for kind, text in listed:
        seen[kind] += 1
        if seen[kind] <= OF_A_KIND:
            more = total[kind] - OF_A_KIND if seen[kind] == OF_A_KIND else 0
            kept.append(text + (f" ({more} more like this)" if more else ""))
    return kept


def _telling(report: Report) -> list[MetricResult]:
    """Every metric, and the categories that moved most. With no baseline, the categories if they are few."""
    categories = [row for row in report.metrics if row.category is not None]
    if any(row.change or row.applies for row in report.metrics):
        changes = {id(row): [found for found in (row.change, row.applies) if found] for row in categories}
        categories = [
            r for r in categories if any(c.verdict != "no detectable change" for c in changes[id(r)])
        ]
        categories.sort(key=lambda row: min((not c.fails, c.adjusted_p) for c in changes[id(row)]))
    elif len(categories) > FEW_LINES:
        categories = []
    kept = {id(row) for row in categories[:FEW_LINES]}
    return [row for row in report.metrics if row.category is None or id(row) in kept]


def _short_table(report: Report, rows: list[MetricResult]) -> list[str]:
    suites = list(dict.fromkeys(row.suite for row in rows))
    lines = [pool_line(pool, report) for pool in report.pools]
    for row in rows:
        label = row.metric if len(suites) == 1 else row.name
        lines += lines_of(row, label if row.category is None else f"  {excerpt(row.category, 40)}")
    heading = suites[0] + " (partial)" * rows[0].partial if len(suites) == 1 else "metric"
    return ["", *aligned(table_of(heading, lines), right=FLUSH_RIGHT)] if lines else []


def _trials(row: MetricResult) -> Iterator[str]:
    if lines := trial_lines(row, TRIALS_SHOWN):
        yield from ("", f"{row.name} by trial", *(f"  {line}" for line in lines))


def _show_command(report: Report, folder: Path) -> str:
    """The command that shows the items behind the failures."""
    names = {gate.name for gate in report.gates if not gate.passed}
    rows = [r for r in report.metrics if any(f"{name} ".startswith(f"{r.name} ") for name in names)]
    words = ["modeleval", "show", shown(folder)]
    if report.verdict == "incomplete":
        words.append(
            "--error" if any(r.coverage.errors or r.coverage.baseline_errors for r in rows) else "--all"
        )
    elif names == {WHOLE_RUN} and len(report.pools) > 1 and report.deciding_pool:
        words.append(f"--pool={report.deciding_pool.number}")
    elif len({row.name for row in rows}) == 1 and (WHOLE_RUN not in names or _is_whole_run(rows[0], report)):
        words += _metric_filters(rows[0])
    return f"To see the items: {shlex.join(words)}"


def _is_whole_run(row: MetricResult, report: Report) -> bool:
    """Whether all that the whole run lost was lost in this metric."""
    return bool(report.whole and row.change and set(report.whole.lost_keys) <= set(row.change.lost_keys))


def _metric_filters(row: MetricResult) -> list[str]:
    suite = f"--suite={row.suite}"
    if row.applies and row.applies.fails and not (row.change and row.change.fails):
        return [suite, f"--metric={applying_name(row.metric)}"]
    if row.change and row.change.lost:
        return [suite, f"--metric={row.metric}"]
    return [suite, f"--metric={row.metric}", "--wrong"]


def verdict_lines(report: Report) -> list[str]:
    if report.verdict == "pass":
        rest = f" {len(report.unjudged)} more not judged." if report.unjudged else ""
        return [f"PASSED {figures.count(len(report.gates), 'gate')}.{rest}"]
    if report.verdict == "ungated" and any(row.change for row in report.metrics):
        return ["Nothing was gated: every metric is advisory, or could not have failed."]
    if report.verdict == "ungated":
        return ["Nothing was gated: there is no --baseline, and no [[gate]] that works without one."]
    if report.verdict == "shard":
        return ["Nothing was gated: this is a shard."]
    return [f"FAILED {gate.name}: {gate.reason}" for gate in report.gates if not gate.passed]
