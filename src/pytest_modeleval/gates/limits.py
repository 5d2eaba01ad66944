"""The gates that a suite adds with `[[gate]]`, each of which holds a metric to a limit.

| key | passes if |
|---|---|
| `above`, `below` | the metric's whole 95% interval is on that side of the limit |
| `max_count` | at most so many replies are bad |
| `max_drop` | the observed drop from the baseline is at most the limit |
| `margin` | the drop's whole 95% interval is under the limit: a test of non-inferiority |

These are the user's own bars, so they spend none of the budget of false alarms. A `[[gate]]` may instead hold
an *allowance* (a tolerance, or `advisory`), which is no gate of its own and only loosens the default one.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from math import ceil, inf
from pkgutil import resolve_name
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.causes.scope import Scope
from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.gates.default_gates import (
    AT_THE_FLOOR,
    CANNOT_FAIL,
    doubt_in_lower_bound,
    in_category,
    listed_items,
    lost_items,
    lost_scope,
    row_that_covers,
    wrong_scope,
)
from pytest_modeleval.gates.report import GateOutcome, GateResult, MetricResult, SkippedGate, TestedChange
from pytest_modeleval.metrics.columns import NO_CATEGORY
from pytest_modeleval.records import Item
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.runs.schema import MetricRecord, SuiteRecord
from pytest_modeleval.stats.intervals import wilson
from pytest_modeleval.stats.sizing import fewest_items_below
from pytest_modeleval.suites.schema import GATE_KINDS, Gate

FEWEST_RESAMPLED = 10
"""A bootstrap interval on fewer units is too unsure to pass a gate."""


class Ruling(NamedTuple):
    """What a limit makes of one row."""

    passed: bool
    text: str
    ids: tuple[str, ...] = ()
    """The items to look at, if it failed."""
    could_fail: bool = True
    """False if the worst possible candidate would pass too."""
    spare: float = inf
    """How much higher a metric in which lower is better could be, and still pass."""
    missed_by: float = 0
    """If it failed, how far it is past the limit. A message names the worst categories first."""


@dataclass(frozen=True)
class Limit:
    """One kind of limit. `Gate`, in `suites/schema.py`, names the one for each of its keys."""

    rule: Callable[[Gate, MetricResult], Ruling | None]
    """Rules on a metric, or on one of its categories. None where there is nothing to rule on."""
    paired: bool = False
    """It needs a baseline, and replaces the rule for a collapse at its level."""
    caps_bad_outcomes: tuple[bool, ...] = ()
    """The values of `lower_is_better` for which it bounds how many replies are bad."""
    is_count: bool = False
    """Its value is a number of replies, not in the metric's unit."""
    room: Callable[[float], float] | None = None
    """For a bound on a rate's interval: how far from a perfect score the interval may reach."""


def limit_of(gate: Gate) -> Limit | None:
    """None for an allowance."""
    if gate.is_allowance:
        return None
    limit: Limit = resolve_name(f"{__package__}.{GATE_KINDS[gate.kind]}")
    return limit


def is_paired(gate: Gate) -> bool:
    limit = limit_of(gate)
    return limit is not None and limit.paired


def gate_name(suite: str, gate: Gate) -> str:
    """As in `quiz::correct above 0.8 per category`."""
    name = f"{suite}::{gate.metric} {gate.kind}"
    if not isinstance(gate.limit, bool):
        name += f" {gate.limit:.12g}"
    elif not gate.limit:
        name += " false"
    return f"{name} per category" if gate.per_category else name


def limit_gate(name: str, gate: Gate, limit: Limit, rows: list[MetricResult]) -> GateOutcome:
    """Decide one limit. `rows` are its metric's overall row, and then its categories'."""
    overall, *categories = rows
    rulings = []
    for row in categories if gate.per_category and categories else [overall]:
        if ruling := limit.rule(gate, row):
            if ruling.passed and (doubt := doubt_in_lower_bound(row, ruling.spare)):
                ruling = Ruling(False, doubt)
            rulings.append((row, ruling))
    if not rulings:
        why = "No reply is paired with one of the baseline" if limit.paired else "The metric never applied"
        return GateResult(name, False, f"{why}, so there is nothing to hold against the limit.")

    failed = [(row, ruling) for row, ruling in rulings if not ruling.passed]
    if failed:
        failed.sort(key=lambda entry: -entry[1].missed_by)
        text = figures.first(in_category(row, ruling.text) for row, ruling in failed)
        covering = row_that_covers([row for row, _ in failed], overall)
        return GateResult(name, False, text, _items_behind(failed, limit), _scope(covering, limit))
    if any(ruling.could_fail for _, ruling in rulings):
        return GateResult(name, True, figures.first(in_category(row, ruling.text) for row, ruling in rulings))
    if limit.paired and overall.change and not overall.change.worst.drop:
        return SkippedGate(name, AT_THE_FLOOR)
    return SkippedGate(name, f"{CANNOT_FAIL}: even the worst model would stay within this limit.")


def _scope(row: MetricResult, limit: Limit) -> Scope | None:
    if not limit.paired:
        return wrong_scope(row)
    if row.change or row.applies:
        return lost_scope(row, applying=row.change is None)
    return None


def _items_behind(failed: list[tuple[MetricResult, Ruling]], limit: Limit) -> str:
    ids = tuple(id_ for _, ruling in failed for id_ in ruling.ids)
    if not limit.paired:
        return listed_items("Items", ids)
    first_row, _ = failed[0]
    if len(failed) == 1 and first_row.change and ids == first_row.change.lost_ids:
        return lost_items(first_row.change)
    return listed_items("Lost", ids)


# The kinds of limit.


def _bound(gate: Gate, row: MetricResult) -> Ruling | None:
    """A bound must be shown to hold, so a row with no rate fails it. That row breaks no `max_count`."""
    estimate = row.estimate
    if estimate is None:
        return Ruling(False, "The metric never applied, so it has no rate to hold against the limit.")
    if estimate.interval is None or (estimate.resampled and estimate.units < FEWEST_RESAMPLED):
        return _too_few(estimate.units)
    low, high = estimate.interval
    passed = exceeds(low, gate.limit) if gate.kind == "above" else exceeds(gate.limit, high)
    limit = f"{100 * gate.limit:.10g}%" if row.share else f"{gate.limit:.12g}"
    verb = "is" if passed else "is not"
    text = f"{phrases.rate_of(estimate, row.share)}, {verb} wholly {gate.kind} {limit}."
    if gate.kind == "above":
        return Ruling(passed, text, missed_by=gate.limit - low)
    return Ruling(passed, text, spare=gate.limit - high, missed_by=high - gate.limit)


def _max_count(gate: Gate, row: MetricResult) -> Ruling | None:
    if row.estimate is None:
        return None
    if row.bad is None:
        return Ruling(False, "Its values do not say which outcomes are bad. Gate it with above or below.")
    text = f"{figures.count(row.bad, 'bad outcome')} in {row.coverage.scored}; {gate.limit} allowed."
    could_fail = row.coverage.scored > gate.limit
    return Ruling(row.bad <= gate.limit, text, row.bad_ids, could_fail, missed_by=row.bad - gate.limit)


def _max_drop(gate: Gate, row: MetricResult) -> Ruling | None:
    change = row.change
    if change is None:
        return _with_nothing_paired(row)
    passed = not exceeds(change.drop, gate.limit)
    verb = "not worse" if passed else "worse"
    text = f"{_the_change(change, row)}: {verb} by more than {_limit_on_a_drop(gate, row)}."
    could_fail = exceeds(change.worst.drop, gate.limit)
    spare = gate.limit - change.drop
    return Ruling(passed, text, change.lost_ids, could_fail, spare, missed_by=-spare)


def _margin(gate: Gate, row: MetricResult) -> Ruling | None:
    change = row.change
    if change is None:
        return _with_nothing_paired(row)
    if change.interval is None or (not change.true_or_false and change.units < FEWEST_RESAMPLED):
        return _too_few(change.units)
    largest_likely_drop = change.interval.high if row.lower_is_better else -change.interval.low
    passed = exceeds(gate.limit, largest_likely_drop)

    worst_drop = change.worst.drop
    if worst_drop and change.before and change.before.interval:
        # The worst candidate has one fixed score, so its drop is exactly as unsure as the baseline's value.
        low, high = change.before.interval
        worst_drop += change.before.value - low if row.lower_is_better else high - change.before.value
    could_fail = not (exceeds(gate.limit, worst_drop) or change.worst.reached)

    verb = "rules" if passed else "does not rule"
    text = f"{_the_change(change, row)}, which {verb} out being worse by {_limit_on_a_drop(gate, row)}."
    spare = gate.limit - largest_likely_drop
    return Ruling(passed, text, change.lost_ids, could_fail, spare, missed_by=-spare)


def _with_nothing_paired(row: MetricResult) -> Ruling | None:
    if row.applies and row.applies.lost:
        return Ruling(False, "It no longer applies where it did in the baseline.", row.applies.lost_ids)
    return None


def _the_change(change: TestedChange, row: MetricResult) -> str:
    return f"The change is {figures.moved(change.delta, change.interval, row.share)}, n = {change.n}"


def _limit_on_a_drop(gate: Gate, row: MetricResult) -> str:
    return f"{100 * gate.limit:.10g} points" if row.share else f"{gate.limit:.12g}"


def _too_few(units: int) -> Ruling:
    have = figures.count(units, "independent item")
    return Ruling(False, f"With {have} its interval cannot be trusted. It needs {FEWEST_RESAMPLED}.")


ABOVE = Limit(_bound, caps_bad_outcomes=(False,), room=lambda limit: 1 - limit)
BELOW = Limit(_bound, caps_bad_outcomes=(True,), room=lambda limit: limit)
MAX_COUNT = Limit(_max_count, caps_bad_outcomes=(False, True), is_count=True)
MAX_DROP = Limit(_max_drop, paired=True)
MARGIN = Limit(_margin, paired=True)


# Gates that no result could pass are refused before the run.


def check_gates(suite: SuiteRecord, name: str, items: Iterable[Item], rates: Collection[str]) -> None:
    """Raises `Misuse`. `items` are the whole suite's, and `rates` the metrics known to be true or false."""
    all_items = list(items)
    by_category: dict[str | None, list[Item]] = {}
    for item in all_items:
        by_category.setdefault(item.category, []).append(item)

    for gate in suite.gates:
        place = f"{suite.path or name}: the gate on {gate.metric!r}"
        if gate.metric in suite.metrics and (fault := _fault_for_bounds(gate, suite.metrics[gate.metric])):
            raise Misuse(f"{place}: {fault}")
        if gate.metric not in rates:
            continue
        if fault := fault_for_a_rate(gate):
            raise Misuse(f"{place}: {fault}")
        limit = limit_of(gate)
        if not (limit and limit.room):
            continue
        room = limit.room(gate.limit)
        if gate.per_category and set(by_category) != {None}:
            for category, its_items in by_category.items():
                _check_size(place, gate, room, f"the category {brief(category or NO_CATEGORY)}", its_items)
        elif all_items:
            _check_size(place, gate, room, "the suite", all_items)


def _fault_for_bounds(gate: Gate, record: MetricRecord) -> str | None:
    """Why the gate makes no sense for a metric whose scorer declares its range, if it does not."""
    if record.pairwise and gate.relative_tolerance:
        return "the baseline's value is 0, so no share of it allows anything. Give tolerance instead."
    if record.bounds and gate.kind in ("above", "below"):
        lowest, highest = record.bounds
        if not lowest < gate.limit < highest:
            return f"{gate.kind} = {gate.limit:.12g}. Give a value between {lowest:g} and {highest:g}."
    return None


def fault_for_a_rate(gate: Gate) -> str | None:
    """Why the gate's value makes no sense for a metric from 0 to 1, if it does not."""
    written, limit = f"{gate.kind} = {gate.limit:.12g}", limit_of(gate)
    is_count = limit is not None and limit.is_count
    if gate.tolerance == 1 or not (is_count or 0 <= gate.limit <= 1):
        # Most likely it was written in percent.
        example = gate.limit if 1 <= gate.limit < 100 else 5
        return f"{written} is not a rate from 0 to 1. For {example:g}%, write {example / 100:g}."
    if limit and limit.room and limit.room(gate.limit) == 0:
        return f"{written} can never pass. To allow no bad outcome, write max_count = 0."
    return None


def _check_size(place: str, gate: Gate, room: float, scope: str, items: list[Item]) -> None:
    """Refuse a bound that even a perfect score's interval would cross, on so few items."""
    # A perfect score has no scatter, so trials add nothing, and n is Kish's effective number of units.
    unit_sizes = Counter(map(unit_of, items)).values()
    effective_n = len(items) ** 2 / sum(size**2 for size in unit_sizes)
    if wilson(0, effective_n).high < room:
        return

    fewest = fewest_items_below(room)
    have, need = figures.count(len(items), "item"), f"{fewest} items"
    if effective_n < len(items):
        have += f" in {figures.count(len(unit_sizes), 'cluster')}"
        like_these = ceil(fewest * len(items) / effective_n)
        need = f"{fewest} clusters of equal size, or about {like_these} items like these"
    raise Misuse(
        f"{place}: {gate.kind} = {gate.limit:.12g} can never pass, as {scope} has only {have}. "
        f"Even a perfect score needs {need}. "
        "Add items (`modeleval size` says how many), loosen the limit, or gate with max_count."
    )
