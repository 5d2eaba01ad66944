"""What we put on pytest's test reports.

pytest makes a report for each of a test's three phases: setup, call and teardown. The terminal, JUnit XML and
other plugins know a test only by these. xdist sends them from a worker to the main process, with any
attributes that were added. We use them to carry an eval item's scores, to show a wrong answer, and to
announce the gates.
"""

from typing import Any, Literal

import pytest

from pytest_modeleval.evaluation.trials import Scored
from pytest_modeleval.reports.escape import plain

_SCORES = "modeleval_scores"
_OUTCOME = "modeleval_outcome"

ReplyOutcome = Literal["right", "wrong", "unjudged", "does not apply"]
"""How a reply did, in an eval item that pytest counts as passed. An `unjudged` one has a score in error."""

_STATUS: dict[str, Any] = {
    "wrong": ("wrong", "w", ("WRONG", {"yellow": True})),
    "unjudged": ("unjudged", "?", ("UNJUDGED", {"red": True})),
    "does not apply": ("n/a", "-", "DOES NOT APPLY"),
}
"""Each outcome's word in pytest's last line, its letter in the row of dots, and its word under `-v`."""


def attach_scores(report: pytest.TestReport, scored: Scored) -> None:
    setattr(report, _SCORES, scored.to_json())


def has_scores(report: pytest.TestReport) -> bool:
    return hasattr(report, _SCORES)


def take_scores(report: pytest.TestReport) -> Scored | None:
    """The scores on a report. They are taken off it, since pytest keeps reports until the session ends."""
    as_json = vars(report).pop(_SCORES, None)
    return Scored.from_json(as_json) if as_json else None


def attach_outcome(report: pytest.TestReport, outcome: ReplyOutcome) -> None:
    setattr(report, _OUTCOME, outcome)


def shown_status(report: pytest.TestReport | pytest.CollectReport) -> Any:
    """The answer to `pytest_report_teststatus`. None leaves the report to pytest, as for a right answer."""
    if not report.passed:
        return None
    return _STATUS.get(getattr(report, _OUTCOME, ""))


def report_gate(
    config: pytest.Config, name: str, outcome: Literal["passed", "failed", "skipped"], reason: str
) -> None:
    """Announce a gate as if it were a test that has just run.

    Only setting the exit status would leave pytest's summary and its JUnit file clean when a gate fails.
    """
    message = plain(f"{name}: {reason}")
    node_id = plain(name)
    suite = node_id.partition("::")[0]
    location = (suite, None, node_id)
    # The text of a failure, or the file, line and reason of a skip.
    longrepr: Any = {"passed": None, "failed": message, "skipped": (suite, None, message)}[outcome]

    config.hook.pytest_runtest_logstart(nodeid=node_id, location=location)
    for report in (
        pytest.TestReport(node_id, location, {}, "passed", None, "setup"),
        pytest.TestReport(node_id, location, {}, outcome, longrepr, "call"),
        pytest.TestReport(node_id, location, {}, "passed", None, "teardown"),
    ):
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(nodeid=node_id, location=location)


def escape_failure(report: pytest.TestReport) -> None:
    """Keep a reply in a traceback, or in captured output, from acting as a command in a CI log."""
    escaped = escaped_lines(report.longreprtext)
    # Where nothing changes, pytest's own object stays, which has colours and the line that failed.
    if escaped != report.longreprtext:
        report.longrepr = escaped
    report.sections = [(title, escaped_lines(text)) for title, text in report.sections]


def escaped_lines(text: str) -> str:
    """`plain`, for a text whose line breaks are to stay."""
    return "\n".join(plain(line) for line in text.split("\n"))
