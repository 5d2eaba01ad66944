"""`report.html`."""

from pathlib import Path

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.answered import with_answered
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import Report
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.html.address import linked_gates
from pytest_modeleval.reports.html.charts import charts
from pytest_modeleval.reports.html.forest import forest, is_paired, slice_forest
from pytest_modeleval.reports.html.moved import SHADES, moved_texts
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.rows import items_json
from pytest_modeleval.reports.markdown import CHARACTERS, LISTED
from pytest_modeleval.reports.notes import UNJUDGED, notes_by_kind, power, warnings
from pytest_modeleval.reports.tables import COLUMNS, trial_lines
from pytest_modeleval.reports.terminal import verdict_lines
from pytest_modeleval.runs.schema import Run

HEADLINES = {
    "pass": "Passed",
    "fail": "Failed",
    "incomplete": "Incomplete",
    "ungated": "Not gated",
    "shard": "One shard",
}


def render(run: Run, report: Report) -> str:
    gates = linked_gates(report)
    notes = [text for kind, text in notes_by_kind(run, report) if not kind.startswith(UNJUDGED)]
    return fill(
        Path("report.html"),
        manifest=run.manifest,
        verdict=report.verdict,
        headline=HEADLINES[report.verdict],
        gates=figures.count(len(report.gates), "gate"),
        ungated=[] if report.gates else verdict_lines(report),
        warnings=warnings(report),
        whole=_whole(report),
        failed=[gates[gate] for gate in report.gates if not gate.passed],
        passed=[gates[gate] for gate in report.gates if gate.passed],
        unjudged=[gates[gate] for gate in report.unjudged],
        errors=[excerpt(error, CHARACTERS) for error in report.errors[:LISTED]],
        settings=settings(run),
        groups=forest(report),
        slices=slice_forest(report),
        paired=is_paired(report),
        left=[column for column in COLUMNS if column.of_row],
        right=[column for column in COLUMNS if not column.of_row and is_paired(report)],
        notes=[*notes, *power(report)],
        trials=[(row, trial_lines(row, LISTED)) for row in report.metrics if row.trials],
        tables=[(f"{title} of {row.name}", t) for row in report.metrics for title, t in row.tables.items()],
        moved=moved_texts(run),
        shades=", ".join(f"{least:g}" for least in SHADES),
        charts=list(charts(run, report)),
        items=items_json(with_answered(run), report),
    )


def _whole(report: Report) -> str | None:
    pool = report.deciding_pool
    if pool is None:
        return None
    # A metric with a tolerance of its own is in another pool, or in none, and may have fared otherwise.
    is_everything = all(member.kind == pool.kind or member.kind.of_guards for member in report.members)
    name = "Whole run" if is_everything else f"Whole run ({pool.label})"
    found, lost = pool.change, figures.count(pool.change.lost, "reply", "replies")
    return (
        f"{name}: {found.verdict}. {figures.changed(found, True)} points, "
        f"with {lost} lost and {found.won} won of {found.n}."
    )
