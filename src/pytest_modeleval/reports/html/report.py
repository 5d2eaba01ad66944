"""`report.html`."""

from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import Decision, Report
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.html.address import linked_gates
from pytest_modeleval.reports.html.charts import charts
from pytest_modeleval.reports.html.forest import forest, is_paired, slice_forest
from pytest_modeleval.reports.html.moved import SHADES, moved_texts
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.rows import items_json
from pytest_modeleval.reports.markdown import CHARACTERS, LISTED
from pytest_modeleval.reports.notes import NOT_GATED, notes_by_kind, power, warnings
from pytest_modeleval.reports.tables import COLUMNS, trial_lines
from pytest_modeleval.reports.terminal import verdict_lines

HEADLINES = {
    "pass": "Passed",
    "fail": "Failed",
    "incomplete": "Incomplete",
    "ungated": "Not gated",
    "shard": "One shard",
}


def render(decision: Decision) -> str:
    report = decision.leading_report
    run = report.comparison.run
    gates = {gate: linked for one in decision.reports for gate, linked in linked_gates(one).items()}
    notes = [text for kind, text in notes_by_kind(report) if not kind.startswith(NOT_GATED)]
    return fill(
        Path("report.html"),
        manifest=run.manifest,
        verdict=decision.verdict,
        headline=HEADLINES[decision.verdict],
        gates=figures.count(len(decision.gates), "gate"),
        ungated=[] if decision.gates else verdict_lines(decision),
        warnings=warnings(report),
        whole=_whole(report),
        failed=[gates[gate] for gate in decision.gates if not gate.passed],
        passed=[gates[gate] for gate in decision.gates if gate.passed],
        unjudged=[gates[gate] for gate in decision.skipped],
        errors=[excerpt(error, CHARACTERS) for error in decision.errors[:LISTED]],
        settings=settings(report.comparison),
        groups=forest(report),
        slices=slice_forest(report),
        paired=is_paired(report),
        left=[column for column in COLUMNS if column.of_row],
        right=[column for column in COLUMNS if not column.of_row and is_paired(report)],
        notes=[*notes, *power(report)],
        trials=[(row, trial_lines(row, LISTED)) for row in report.metrics if row.trials],
        tables=[(f"{title} of {row.name}", t) for row in report.metrics for title, t in row.tables.items()],
        moved=moved_texts(report.comparison),
        shades=", ".join(f"{least:g}" for least in SHADES),
        charts=list(charts(run, report)),
        items=items_json(report),
    )


def _whole(report: Report) -> str | None:
    pool = report.deciding_pool
    if pool is None:
        return None
    # A metric with a tolerance of its own is in another pool, or in none, and may have fared otherwise.
    is_everything = all(member.kind == pool.kind or member.kind.of_presence for member in report.members)
    name = "Whole run" if is_everything else f"Whole run ({pool.label})"
    found, lost = pool.change, figures.count(pool.change.lost, "reply", "replies")
    return (
        f"{name}: {found.verdict}. {phrases.changed(found, True)} points, "
        f"with {lost} lost and {found.won} won of {found.n}."
    )
