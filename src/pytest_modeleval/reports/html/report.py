"""`report.html`: a header with the run's verdict and all its gates, then the results, then the items.

What depends on the baseline is a `Panel`, and the page has one for each baseline. It shows one at a time.
"""

from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.causes.replies import CAUSES
from pytest_modeleval.errors import some
from pytest_modeleval.gates.report import Decision, Report, Verdict
from pytest_modeleval.reports import meanings
from pytest_modeleval.reports.baselines import name_among_several, split_shared
from pytest_modeleval.reports.causes import explained_gates
from pytest_modeleval.reports.html.charts import charts
from pytest_modeleval.reports.html.forest import Group, forest, slice_forest
from pytest_modeleval.reports.html.item_data import items_json
from pytest_modeleval.reports.html.key import Entry, key
from pytest_modeleval.reports.html.links import address, linked_gates
from pytest_modeleval.reports.html.moved_texts import SHADES, MovedText, moved_texts
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.plots import Chart
from pytest_modeleval.reports.markdown import MOST_LISTED, quoted_errors
from pytest_modeleval.reports.notes import NOT_GATED, detectable_drop, notes, unconfirmed_drops
from pytest_modeleval.reports.settings import Setting, settings
from pytest_modeleval.reports.tables import COLUMNS, Table, is_paired, trial_lines
from pytest_modeleval.reports.verdict import failed_gates, passed_gates, verdict_lines

HEADLINES: dict[Verdict, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "incomplete": "Incomplete",
    "ungated": "Not gated",
    "shard": "One shard",
}


@dataclass(frozen=True, kw_only=True)
class Panel:
    """All that the page shows of one `Report`, apart from its gates and its items."""

    baseline: str | None
    """Its name, in a run with several."""
    address: str
    verdict: Verdict
    is_leading: bool
    whole_run: str | None
    settings: list[Setting]
    """Only those that the baselines do not all share."""
    is_paired: bool
    results: list[Group]
    slices: list[Group]
    notes: list[str]
    key: list[Entry]
    trials: dict[str, list[str]]
    """By metric."""
    charts: list[Chart]
    tables: list[tuple[str, str | None, Table]]
    """Each after its title and its meaning."""
    moved_texts: list[MovedText]


def render(decision: Decision) -> str:
    reports, leading = decision.reports, decision.leading_report
    shared_settings, settings_by_baseline = split_shared([settings(report.comparison) for report in reports])
    panels = []
    for report, its_settings in zip(reports, settings_by_baseline, strict=True):
        panels.append(_panel(report, its_settings, is_leading=report is leading))
    linked = linked_gates(decision)
    return fill(
        Path("report.html"),
        manifest=leading.comparison.run.manifest,
        verdict=decision.verdict,
        headlines=HEADLINES,
        meanings=meanings,
        cause_key=_cause_key(decision),
        gate_count=figures.count(len(decision.gates), "gate"),
        why_ungated=[] if decision.gates else verdict_lines(decision),
        warnings=unconfirmed_drops(*reports),
        failed=[linked[gate] for gate in failed_gates(decision)],
        passed=[linked[gate] for gate in passed_gates(decision)],
        skipped=[linked[gate] for gate in decision.skipped],
        errors=quoted_errors(decision),
        settings=shared_settings,
        panels=panels,
        is_compared=bool(decision.compared.baselines),
        value_columns=[column for column in COLUMNS if not column.needs_baseline],
        change_columns=[column for column in COLUMNS if column.needs_baseline],
        shades=", ".join(f"{least:g}" for least in SHADES),
        items=items_json(decision),
    )


def _panel(report: Report, its_settings: list[Setting], is_leading: bool) -> Panel:
    # The header lists the gates that were skipped.
    note_texts = [note.text for note in notes(report) if not note.kind.startswith(NOT_GATED)]
    note_texts += detectable_drop(report)
    results, slices = forest(report), slice_forest(report)
    columns = [column for column in COLUMNS if is_paired(report) or not column.needs_baseline]
    tables = []
    for row in report.metrics:
        for title, table in row.tables.items():
            tables.append((f"{title} of {row.name}", meanings.TABLES.get(title), table))
    return Panel(
        baseline=name_among_several(report),
        address=address(report),
        verdict=report.verdict,
        is_leading=is_leading,
        whole_run=_whole_run_line(report),
        settings=its_settings,
        is_paired=is_paired(report),
        results=results,
        slices=slices,
        notes=note_texts,
        key=key([*results, *slices], columns, [*note_texts, *(gate.title for gate in report.gates)]),
        trials={row.name: trial_lines(row, MOST_LISTED) for row in report.metrics if row.trials},
        charts=list(charts(report)),
        tables=tables,
        moved_texts=moved_texts(report),
    )


def _cause_key(decision: Decision) -> list[Entry]:
    """What the lines under the failed gates mean."""
    explained = explained_gates(decision)
    entries = []
    for cause, meaning in CAUSES.items():
        if cause not in ("wrong", "worse") and any(cause in entry.causes for entry in explained):
            entries.append(Entry(cause.replace("-", " "), f"{meaning.capitalize()}."))
    if any(entry.explanation.topics for entry in explained):
        entries.append(Entry("common among them", meanings.TOPICS))
    return entries


def _whole_run_line(report: Report) -> str | None:
    pool = report.deciding_pool
    if pool is None:
        return None
    # A metric with a tolerance of its own is in another pool, or in none, and may have fared otherwise.
    is_everything = all(member.kind == pool.kind or member.kind.of_presence for member in report.members)
    if is_everything:
        name = "Whole run"
    elif pool.kind.of_presence:
        name = f"Whole run, counting only {pool.description}"
    else:
        name = f"Whole run, counting only {some(pool.metrics)}"
    change = pool.change
    return (
        f"{name}: {change.verdict}. {phrases.changed(change, share=True)} points, "
        f"with {figures.count(change.lost, 'reply', 'replies')} lost and {change.won} won of {change.n}."
    )
