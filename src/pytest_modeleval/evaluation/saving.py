"""From a finished run to its verdict and its folder."""

import json
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.extensions import AMENDMENTS
from pytest_modeleval.files import shown
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.reports import markdown
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.html import report as html
from pytest_modeleval.runs.folder import claimed
from pytest_modeleval.runs.rows import items_in_order, results_in_order
from pytest_modeleval.runs.schema import with_manifest
from pytest_modeleval.runs.store import REPORT_DATA

REPORT = "report.html"


def conclude(compared: ComparedRun) -> Decision:
    """Decide a run, once side features have had their say: raters' labels, for one, may replace verdicts."""
    # In the stored order, so that the reports do not depend on which test finished first.
    compared = replace(compared, run=items_in_order(compared.run)).map_results(results_in_order)
    for amend in AMENDMENTS.values():
        compared = amend(compared)
    if compared.run.manifest.status == "incomplete":
        # Labels may now stand in for the verdicts that could not be read.
        compared = replace(compared, run=with_manifest(compared.run, status=status_of(compared)))
    return decide_run(compared)


def save(folder: Path, decision: Decision) -> None:
    reports = {
        REPORT_DATA: json.dumps(report_data(decision), indent=1, ensure_ascii=False) + "\n",
        "report.md": markdown.render(decision),
        REPORT: html.render(decision),
    }
    write_compared_run(folder, decision.compared, reports)


def save_new_run(compared: ComparedRun, folder: Path) -> Decision:
    """Decide a run that was put together outside pytest, and store it."""
    with claimed(folder) as unfinished:
        if unfinished:
            raise Misuse(f"{shown(folder)}: holds an unfinished run. Give another folder.")
        decision = conclude(compared)
        save(folder, decision)
    return decision


def status_of(compared: ComparedRun) -> str:
    """How far a run got, whatever its verdict."""
    manifest = compared.run.manifest
    if manifest.problems or _has_errors(compared):
        return "incomplete"
    if any(suite.partial for suite in manifest.suites.values()):
        return "partial"
    if manifest.passed_early:
        return "quick"
    return "shard" if manifest.shard else "finished"


def _has_errors(compared: ComparedRun) -> bool:
    for results in compared.all_results():
        for scores in results.scores.values():
            if any(score.error for score in scores.values()):
                return True
    return False
