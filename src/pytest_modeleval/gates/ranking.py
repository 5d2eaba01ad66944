"""Orders several runs against one baseline, and finds which of them cannot be told apart."""

from collections.abc import Callable, Mapping
from itertools import combinations

from pytest_modeleval.gates.report import Report

FALSE_ALARMS = 0.05


def rank(
    baseline: str, reports: Mapping[str, Report], compare: Callable[[str, str], Report]
) -> dict[str, list[str]]:
    """The names, best first, each with those that it is level with. `compare` pairs two of the runs."""
    changes = {name: report.overall()[1] for name, report in reports.items()}
    drops = {baseline: 0.0} | {name: found.drop for name, found in changes.items() if found}
    level: dict[str, list[str]] = {name: [] for name in sorted(drops, key=drops.__getitem__)}
    pairs = list(combinations(level, 2))
    for one, other in pairs:
        if baseline in (one, other):
            found = changes[other if one == baseline else one]
        else:
            found = compare(one, other).overall()[1]
        if found is None or found.p > FALSE_ALARMS / len(pairs):
            level[one].append(other)
            level[other].append(one)
    return level
