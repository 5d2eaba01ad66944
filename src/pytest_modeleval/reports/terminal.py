"""The summary at the end of a pytest run: settings, tables, notes, and last the verdict.

It is meant to fit on a screen. Unless it is verbose, it leaves out the categories that did not move and cuts
long lists short, and then says that the reports have the rest.
"""

import os
import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pytest_modeleval.files import shown
from pytest_modeleval.gates.report import WHOLE_RUN, Decision, GateResult, MetricResult, Report
from pytest_modeleval.reports.baselines import FOR_ALL, name_among_several, split_shared
from pytest_modeleval.reports.causes import explained_gates, scope_options, summary_lines
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.items import item_lines, item_results
from pytest_modeleval.reports.notes import DOUBTFUL_CATEGORY, Note, detectable_drop, notes, unconfirmed_drops
from pytest_modeleval.reports.settings import settings
from pytest_modeleval.reports.tables import (
    FLUSH_RIGHT,
    Table,
    aligned,
    changes_of,
    is_paired,
    lines_of,
    pool_line,
    row_label,
    slice_tables,
    suite_heading,
    suite_tables,
    table_of,
    trial_lines,
)
from pytest_modeleval.reports.verdict import failed_gates, metric_of, verdict_lines

MOST_TRIALS = 10
MOST_OF_A_KIND = 3
"""How many notes or settings of one kind a short summary has."""
MOST_LINES = 12
"""How many lines a short summary has of categories, of slices and of trials."""
MOST_EXPLAINED = 3
"""Of how many failed gates a short summary gives the causes."""
PUBLIC_LOG = "MODELEVAL_PUBLIC_LOG"
"""Where this variable is set, as the Action sets it, the summary quotes no prompt, key or reply."""

Block = tuple[str, ...]
"""Lines that are kept or left out together."""


def summary(decision: Decision, *, verbose: bool = False, folder: Path | None = None) -> list[str]:
    """Escaped lines. If the run fails and is stored in `folder`, the last says how to see its items."""
    writer = _Writer(verbose)
    if len(decision.reports) == 1:
        lines = _against_one(decision.reports[0], writer)
    else:
        lines = _against_several(decision.reports, writer)
    lines.append("")
    lines += _failures(decision, verbose, folder) if decision.exit_status else verdict_lines(decision)
    return [plain(line) for line in lines]


def _may_quote_items() -> bool:
    return not os.environ.get(PUBLIC_LOG)


def _failures(decision: Decision, verbose: bool, folder: Path | None) -> list[str]:
    """A line for each failed gate, and under those that lost most, up to three on their causes."""
    explained = sorted(explained_gates(decision), key=lambda entry: -entry.explanation.replies)
    by_gate = {entry.gate: entry for entry in (explained if verbose else explained[:MOST_EXPLAINED])}
    for_all = _show_command(decision.leading_report, folder) if folder else None

    lines = []
    for gate, verdict_line in zip(failed_gates(decision), verdict_lines(decision), strict=True):
        lines.append(verdict_line)
        if entry := by_gate.get(gate):
            lines += [f"  {line}" for line in summary_lines(entry, item_text=_may_quote_items())]
            if folder and (command := entry.command(shown(folder))) != for_all:
                lines.append(f"  To list them: {command}")
    if len(by_gate) < len(explained):
        lines.append(f"The causes of {len(explained) - len(by_gate)} more are in the reports, or add -v.")
    if for_all:
        lines.append(f"To see the items: {for_all}")
    return lines


class _Writer:
    """Writes each part in full or in short, and remembers whether it has left anything out."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._has_left_out = False

    def notes(self, all_notes: list[Note]) -> list[str]:
        """In short, the first few of each kind. The last one kept says how many more there are."""
        if self._verbose:
            return [note.text for note in all_notes]
        all_notes = [note for note in all_notes if note.kind != DOUBTFUL_CATEGORY]
        totals, seen = Counter(note.kind for note in all_notes), Counter[str]()
        lines = []
        for kind, text in all_notes:
            seen[kind] += 1
            if seen[kind] > MOST_OF_A_KIND:
                self._has_left_out = True
            elif seen[kind] == MOST_OF_A_KIND and totals[kind] > MOST_OF_A_KIND:
                lines.append(f"{text} ({totals[kind] - MOST_OF_A_KIND} more like this)")
            else:
                lines.append(text)
        return lines

    def tables(self, report: Report) -> list[str]:
        """In full, a table for each suite. In short, one table of the rows that say most. Then the slices."""
        if self._verbose:
            lines = [*_only_item(report), *_spaced(suite_tables(report))]
        else:
            rows = _notable_rows(report)
            if len(rows) < len(report.metrics):
                self._has_left_out = True
            lines = _short_table(report, rows)
        return lines + self._unless_long(_spaced(slice_tables(report)))

    def trials(self, blocks: list[Block]) -> list[str]:
        return self._unless_long([line for block in blocks for line in block])

    def where_the_rest_is(self) -> list[str]:
        """Call it after the other parts are written."""
        return ["The rest is in the reports, or add -v."] if self._has_left_out else []

    def _unless_long(self, lines: list[str]) -> list[str]:
        opening_lines = 2  # A blank one, and a heading.
        if self._verbose or len(lines) <= opening_lines + MOST_LINES:
            return lines
        self._has_left_out = True
        return []


def _against_one(report: Report, writer: _Writer) -> list[str]:
    """Also for a run with no baseline."""
    lines = writer.notes([*_warnings(report), *_settings(report)])
    lines += writer.tables(report)
    lines += writer.trials(_trials(report))
    remarks = writer.notes(notes(report))
    return lines + _paragraph([*remarks, *writer.where_the_rest_is(), *detectable_drop(report)])


def _against_several(reports: list[Report], writer: _Writer) -> list[str]:
    """A section for each baseline. The shared settings stand above those, and the shared results below."""
    shared_settings, settings_by_baseline = split_shared([_settings(report) for report in reports])
    shared_trials, trials_by_baseline = split_shared([_trials(report) for report in reports])
    shared_notes, notes_by_baseline = split_shared([notes(report) for report in reports])

    lines = writer.notes([*_warnings(*reports), *shared_settings])
    for position, report in enumerate(reports):
        lines += ["", f"--{report.comparison.suffix} --"]
        lines += writer.notes(settings_by_baseline[position])
        lines += writer.tables(report)
        lines += writer.trials(trials_by_baseline[position])
        lines += _paragraph([*writer.notes(notes_by_baseline[position]), *detectable_drop(report)])

    shared = writer.trials(shared_trials) + _paragraph(writer.notes(shared_notes))
    if shared:
        # The heading takes the place of the blank line that opens the first part.
        lines += ["", f"-- {FOR_ALL} --", *shared[1:]]
    return lines + _paragraph(writer.where_the_rest_is())


def _warnings(*reports: Report) -> list[Note]:
    return [Note("unconfirmed", text) for text in unconfirmed_drops(*reports)]


def _settings(report: Report) -> list[Note]:
    """As notes, so that a long list with one label is cut short in the same way."""
    lines = settings(report.comparison, item_text=_may_quote_items())
    return [Note(setting.label, setting.line) for setting in lines]


def _trials(report: Report) -> list[Block]:
    blocks: list[Block] = []
    for row in report.metrics:
        if row.trials:
            indented = [f"  {line}" for line in trial_lines(row, MOST_TRIALS)]
            blocks.append(("", f"{row.name} by trial", *indented))
    return blocks


def _paragraph(lines: list[str]) -> list[str]:
    return ["", *lines] if lines else []


def _spaced(tables: Iterable[Table]) -> list[str]:
    lines = []
    for table in tables:
        lines += _paragraph(aligned(table, right=FLUSH_RIGHT))
    return lines


def _only_item(report: Report) -> list[str]:
    """If the run is of a single item, that item in full."""
    items = {(key.suite, key.id) for key in report.comparison.run.results.replies}
    if len(items) != 1 or not _may_quote_items():
        return []
    fields: list[str] = []
    for result in item_results(report.comparison, report.gains):
        fields += item_lines(result)
    # A field may have many lines, whose breaks would otherwise be escaped.
    return ["", *"\n".join(fields).expandtabs(4).splitlines()]


def _notable_rows(report: Report) -> list[MetricResult]:
    """Every metric, and the categories that moved most. With no baseline, the categories if they are few."""
    categories = [row for row in report.metrics if row.category is not None]
    if is_paired(report):
        moved = [row for row in categories if _has_moved(row)]
        categories = sorted(moved, key=_failed_then_surest)[:MOST_LINES]
    elif len(categories) > MOST_LINES:
        categories = []
    # Rows cannot be hashed.
    kept = {id(row) for row in categories}
    return [row for row in report.metrics if row.category is None or id(row) in kept]


def _has_moved(row: MetricResult) -> bool:
    return any(change.verdict != "no detectable change" for change in changes_of(row))


def _failed_then_surest(row: MetricResult) -> tuple[bool, float]:
    return min((not change.fails, change.adjusted_p) for change in changes_of(row))


def _short_table(report: Report, rows: list[MetricResult]) -> list[str]:
    """The pools and `rows` in one table. A lone suite is named in the heading, and not on each line."""
    is_one_suite = len({row.suite for row in rows}) == 1
    lines = [pool_line(pool, report) for pool in report.pools]
    for row in rows:
        needs_suite = row.category is None and not is_one_suite
        lines += lines_of(row, row.name if needs_suite else row_label(row))
    if not lines:
        return []
    heading = suite_heading(rows[0]) if is_one_suite else "metric"
    return _spaced([table_of(heading, lines)])


def _show_command(report: Report, folder: Path) -> str:
    """The command that shows the items behind the report's failures."""
    words = ["modeleval", "show", shown(folder)]
    if baseline := name_among_several(report):
        words.append(f"--baseline={baseline}")
    return shlex.join(words + _show_filters(report))


def _show_filters(report: Report) -> list[str]:
    """The narrowest filters that hide no failure. With none, `show` lists all that was lost."""
    failed = failed_gates(report)
    overall_rows = {row.name: row for row in report.metrics if row.category is None}
    failed_metrics = {metric_of(gate, overall_rows) for gate in failed}
    rows = [row for name, row in overall_rows.items() if name in failed_metrics]
    titles = {gate.title for gate in failed}

    if report.verdict == "incomplete":
        has_errors = any(row.coverage.errors or row.coverage.baseline_errors for row in rows)
        return ["--error" if has_errors else "--all"]
    if titles == {WHOLE_RUN} and len(report.pools) > 1 and report.deciding_pool:
        return [f"--pool={report.deciding_pool.number}"]
    if len(rows) == 1 and (WHOLE_RUN not in titles or _explains_whole_run(rows[0], report)):
        return _metric_filters(rows[0], failed)
    return []


def _explains_whole_run(row: MetricResult, report: Report) -> bool:
    """Whether all that the whole run lost was lost in this metric."""
    if report.whole is None or row.change is None:
        return False
    return set(report.whole.lost_keys) <= set(row.change.lost_keys)


def _metric_filters(row: MetricResult, failed: list[GateResult]) -> list[str]:
    scopes = {gate.scope for gate in failed if gate.title != WHOLE_RUN}
    # What the whole run lost may lie outside the category that failed.
    if len(scopes) == 1 and (scope := scopes.pop()) and not (scope.category and failed[0].title == WHOLE_RUN):
        return scope_options(scope)
    filters = [f"--suite={row.suite}", f"--metric={row.metric}"]
    return filters if row.change and row.change.lost else [*filters, "--wrong"]
