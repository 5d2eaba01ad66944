"""The summary at the end of a pytest run."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.errors import excerpt
from pytest_modeleval.files import shown
from pytest_modeleval.gates.report import WHOLE_RUN, Decision, MetricResult, Report
from pytest_modeleval.reports.context import settings, shared_and_own
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.items import applying_name, item_lines, item_results
from pytest_modeleval.reports.notes import Note, notes_by_kind, power, warnings
from pytest_modeleval.reports.tables import (
    FLUSH_RIGHT,
    Table,
    aligned,
    lines_of,
    pool_line,
    slice_tables,
    suite_tables,
    table_of,
    trial_lines,
)

TRIALS_SHOWN = 10
OF_A_KIND = 3
"""How many notes or settings of one kind a short summary has."""
FEW_LINES = 12
"""It has so many lines at most of categories, of slices and of trials."""


def summary(decision: Decision, *, verbose: bool = False, folder: Path | None = None) -> list[str]:
    """It ends with the verdict. Unless `verbose`, what did not move is left to the reports in `folder`.

    With several baselines each has a section, and what is the same for all stands above and below those.
    """
    reports = decision.reports
    shared_heads, own_heads = shared_and_own([_heads(report) for report in reports])
    shared_remarks, own_remarks = shared_and_own([_remarks(report, verbose) for report in reports])
    groups = [shared_heads, shared_remarks, *own_heads, *own_remarks]
    is_abridged = not verbose and any(len(_few(group)) < len(group) for group in groups)

    def texts(notes: list[Note]) -> list[str]:
        return [text for _, text in notes] if verbose else _few(notes)

    lines = texts(shared_heads)
    for report, heads, remarks in zip(reports, own_heads, own_remarks, strict=True):
        body, is_whole = (_all_tables(report), True) if verbose else _short_tables(report)
        is_abridged |= not is_whole
        if len(reports) == 1:
            lines += body
        else:
            lines += ["", f"--{report.comparison.suffix} --", *texts(heads), *body]
            lines += _paragraph([*texts(remarks), *power(report)])

    below = texts(shared_remarks)
    if is_abridged:
        below.append("The rest is in the reports, or add -v.")
    if len(reports) == 1:
        below += power(reports[0])
    lines += [*_paragraph(below), "", *verdict_lines(decision)]
    if folder and decision.exit_status:
        lines.append(_show_command(decision.leading_report, folder))
    return [plain(line) for line in lines]


def _paragraph(lines: list[str]) -> list[str]:
    return ["", *lines] if lines else []


def _heads(report: Report) -> list[Note]:
    unconfirmed = [("unconfirmed", text) for text in warnings(report)]
    return unconfirmed + [(label, f"{label:<9} {text}") for label, text in settings(report.comparison)]


def _remarks(report: Report, verbose: bool) -> list[Note]:
    return [(kind, text) for kind, text in notes_by_kind(report) if verbose or kind != "category"]


def _spaced(tables: Iterable[Table]) -> list[str]:
    return [line for table in tables for line in ("", *aligned(table, right=FLUSH_RIGHT))]


def _all_trials(report: Report) -> list[str]:
    return [line for row in report.metrics for line in _trials(row)]


def _all_tables(report: Report) -> list[str]:
    """Every row and, if the run is of a single item, that item in full."""
    lines = []
    if len({key[:2] for key in report.comparison.run.results.replies}) == 1:
        results = item_results(report.comparison, report.gains)
        item = "\n".join(line for result in results for line in item_lines(result))
        lines = ["", *item.expandtabs(4).splitlines()]
    return [*lines, *_spaced(suite_tables(report)), *_spaced(slice_tables(report)), *_all_trials(report)]


def _short_tables(report: Report) -> tuple[list[str], bool]:
    """The rows that say most, and whether those are all that there are."""
    rows = _telling(report)
    lines, is_whole = _short_table(report, rows), len(rows) == len(report.metrics)
    for part in (_spaced(slice_tables(report)), _all_trials(report)):
        # A part opens with a blank line and a heading.
        if len(part) <= FEW_LINES + 2:
            lines += part
        else:
            is_whole = False
    return lines, is_whole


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
    names = {gate.title for gate in report.gates if not gate.passed}
    rows = [r for r in report.metrics if any(f"{name} ".startswith(f"{r.name} ") for name in names)]
    words = ["modeleval", "show", shown(folder)]
    if report.comparison.suffix and report.comparison.baseline:
        words.append(f"--baseline={report.comparison.baseline.name}")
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


def verdict_lines(decision: Decision) -> list[str]:
    if decision.verdict == "pass":
        rest = f" {len(decision.skipped)} more not gated." if decision.skipped else ""
        return [f"PASSED {figures.count(len(decision.gates), 'gate')}.{rest}"]
    if decision.verdict == "ungated":
        if any(row.change for report in decision.reports for row in report.metrics):
            return ["Nothing was gated: every metric is advisory, or could not have failed."]
        return ["Nothing was gated: there is no --baseline, and no [[gate]] that works without one."]
    if decision.verdict == "shard":
        return ["Nothing was gated: this is a shard."]
    return [f"FAILED {gate.name}: {gate.reason}" for gate in decision.gates if not gate.passed]
