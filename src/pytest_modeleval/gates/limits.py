"""Each kind of `[[gate]]` that is a test of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.gates.report import MetricResult
from pytest_modeleval.suites.schema import GATE_KINDS, Gate

FEWEST_RESAMPLED = 10
"""A bootstrap interval on fewer units is too unsure to pass a gate."""


class Ruling(NamedTuple):
    passed: bool
    text: str
    ids: tuple[str, ...] = ()
    could_fail: bool = True
    """False if the worst possible candidate would pass too."""


@dataclass(frozen=True)
class Limit:
    judge: Callable[[Gate, MetricResult], Ruling | None]
    """Rules on a metric or on one of its categories. None where there is nothing to judge."""
    paired: bool = False
    """It needs a baseline, and replaces the collapse rule at its level."""
    caps: tuple[bool, ...] = ()
    """The values of `lower_is_better` for which it bounds the bad outcomes, and so lifts a block."""
    is_count: bool = False
    """Its value is a number of replies, not in the metric's unit."""
    room: Callable[[float], float] | None = None
    """For a bound on a rate's interval: how far from a perfect score the interval may reach."""


def limit_of(gate: Gate) -> Limit | None:
    """None for an allowance."""
    limit: Limit | None = (
        None if gate.is_allowance else resolve_name(f"{__package__}.{GATE_KINDS[gate.kind]}")
    )
    return limit


def is_paired(gate: Gate) -> bool:
    limit = limit_of(gate)
    return limit is not None and limit.paired


def gate_name(suite: str, gate: Gate) -> str:
    limit = f" {gate.limit:.12g}" if gate.advisory is None else "" if gate.advisory else " false"
    return f"{suite}::{gate.metric} {gate.kind}{limit}{' per category' * gate.per_category}"


def limit_fault(gate: Gate) -> str | None:
    """Why the gate's value makes no sense for a true/false metric."""
    written, limit = f"{gate.kind} = {gate.limit:.12g}", limit_of(gate)
    if gate.tolerance == 1 or not (0 <= gate.limit <= 1 or (limit and limit.is_count)):
        example = gate.limit if 1 <= gate.limit < 100 else 5
        return f"{written} is not a rate from 0 to 1. For {example:g}%, write {example / 100:g}."
    if limit and limit.room and limit.room(gate.limit) == 0:
        return f"{written} can never pass. To allow no bad outcome, write max_count = 0."
    return None


def _bound(gate: Gate, row: MetricResult) -> Ruling | None:
    found = row.estimate
    if found is None:
        return Ruling(False, "The metric never applied, so it has no rate to hold against the limit.")
    if found.interval is None or (found.resampled and found.units < FEWEST_RESAMPLED):
        return _too_few(found.units)
    low, high = found.interval
    passed = exceeds(low, gate.limit) if gate.kind == "above" else exceeds(gate.limit, high)
    limit = f"{100 * gate.limit:.10g}%" if row.share else f"{gate.limit:.12g}"
    verb = "is" if passed else "is not"
    return Ruling(passed, f"{figures.rate_of(found, row.share)}, {verb} wholly {gate.kind} {limit}.")


def _count(gate: Gate, row: MetricResult) -> Ruling | None:
    if row.estimate is None:
        return None
    if row.bad is None:
        return Ruling(False, "Its values do not say which outcomes are bad. Gate it with above or below.")
    text = f"{figures.count(row.bad, 'bad outcome')} in {row.coverage.scored}; {gate.limit} allowed."
    return Ruling(row.bad <= gate.limit, text, row.bad_ids, could_fail=row.coverage.scored > gate.limit)


def _drop(gate: Gate, row: MetricResult) -> Ruling | None:
    found = row.change
    if found is None:
        if row.applies and row.applies.lost:
            return Ruling(False, "It no longer applies where it did in the baseline.", row.applies.lost_ids)
        return None
    limit = f"{100 * gate.limit:.10g} points" if row.share else f"{gate.limit:.12g}"
    text = f"The change is {figures.moved(found.delta, found.interval, row.share)}, n = {found.n}"
    worst_drop = found.worst.drop
    if gate.kind == "max_drop":
        passed = not exceeds(found.drop, gate.limit)
        text = f"{text}: {'not ' if passed else ''}worse by more than {limit}."
        return Ruling(passed, text, found.lost_ids, could_fail=exceeds(worst_drop, gate.limit))
    if found.interval is None or (not found.true_or_false and found.units < FEWEST_RESAMPLED):
        return _too_few(found.units)
    passed = exceeds(gate.limit, found.interval.high if row.lower_is_better else -found.interval.low)
    if worst_drop and found.before and found.before.interval:
        # The worst candidate has one fixed score, so its drop is exactly as unsure as the baseline's value.
        low, high = found.before.interval
        worst_drop += found.before.value - low if row.lower_is_better else high - found.before.value
    could_fail = not (exceeds(gate.limit, worst_drop) or found.worst.reached)
    text = f"{text}, which {'rules' if passed else 'does not rule'} out being worse by {limit}."
    return Ruling(passed, text, found.lost_ids, could_fail)


def _too_few(units: int) -> Ruling:
    have = figures.count(units, "independent item")
    return Ruling(False, f"With {have} its interval cannot be trusted. It needs {FEWEST_RESAMPLED}.")


ABOVE = Limit(_bound, caps=(False,), room=lambda limit: 1 - limit)
BELOW = Limit(_bound, caps=(True,), room=lambda limit: limit)
MAX_COUNT = Limit(_count, caps=(False, True), is_count=True)
MAX_DROP = MARGIN = Limit(_drop, paired=True)
