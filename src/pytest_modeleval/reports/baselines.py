"""Laying out a run that has several baselines, and so several `Report`s.

Much of a report comes out the same against every baseline, such as the model's settings, its trials and its
calibration. Which parts do is not fixed, since some metrics score a reply by comparing it with the
baseline's. So each format makes its parts for every baseline, and `split_shared` finds those to show once.
"""

from collections.abc import Hashable, Sequence
from typing import TypeVar

from pytest_modeleval.gates.report import Decision, Report

T = TypeVar("T", bound=Hashable)

FOR_ALL = "for all baselines"
"""Heads the parts that are the same against every baseline, as `vs NAME` heads the others."""


def name_among_several(report: Report) -> str | None:
    """The name of the report's baseline. None if the run has no other baseline to tell it from."""
    comparison = report.comparison
    if comparison.baseline and comparison.suffix:
        return comparison.baseline.name
    return None


def failing_first(decision: Decision) -> list[Report]:
    """The leading report, then the others that fail, then the rest."""
    leading = decision.leading_report
    others = [report for report in decision.reports if report is not leading]
    return [leading, *sorted(others, key=lambda report: report.exit_status, reverse=True)]


def split_shared(by_baseline: Sequence[Sequence[T]]) -> tuple[list[T], list[list[T]]]:
    """The parts that every baseline has, and then each baseline's remaining parts. Their order is kept."""
    in_all = set(by_baseline[0]).intersection(*by_baseline[1:])
    shared = [part for part in by_baseline[0] if part in in_all]
    remaining = []
    for parts in by_baseline:
        remaining.append([part for part in parts if part not in in_all])
    return shared, remaining
