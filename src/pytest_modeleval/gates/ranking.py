"""Orders several runs against one baseline, and finds which of them cannot be told apart."""

from collections.abc import Callable, Mapping
from itertools import combinations

from pytest_modeleval.gates.report import Report

FALSE_ALARMS = 0.05
"""The chance of telling any two equally good runs apart. It is divided among all the pairs."""


def rank(
    baseline: str, reports: Mapping[str, Report], compare: Callable[[str, str], Report]
) -> dict[str, list[str]]:
    """The runs' names, the baseline's too, best first. Each has the names of those that it is level with.

    `reports` has each run's report against the baseline. `compare` gives that of one run against another.
    A run that shares no metric with the baseline cannot be placed, and is left out. Two runs are level unless
    their two-sided p tells them apart, so two that share no metric are level too.
    """
    changes = {name: report.overall()[1] for name, report in reports.items()}
    drops = {baseline: 0.0} | {name: change.drop for name, change in changes.items() if change}
    level_with: dict[str, list[str]] = {name: [] for name in sorted(drops, key=lambda name: drops[name])}
    pairs = list(combinations(level_with, 2))
    for one, other in pairs:
        if one == baseline:
            change = changes[other]
        elif other == baseline:
            change = changes[one]
        else:
            _, change = compare(one, other).overall()
        if change is None or change.p > FALSE_ALARMS / len(pairs):
            level_with[one].append(other)
            level_with[other].append(one)
    return level_with
