"""Refusing, before a run, the gates that no result could pass."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import ceil

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.columns import NO_CATEGORY, unit_of
from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.gates.limits import limit_fault, limit_of
from pytest_modeleval.records import Item
from pytest_modeleval.runs.schema import SuiteRecord
from pytest_modeleval.stats.intervals import wilson
from pytest_modeleval.stats.sizing import fewest_items_below
from pytest_modeleval.suites.schema import Gate


def check_gates(suite: SuiteRecord, name: str, items: Iterable[Item], rates: Collection[str]) -> None:
    """`items` are the whole suite's, and `rates` the metrics known to be true or false."""
    whole = list(items)
    categories: dict[str | None, list[Item]] = {}
    for item in whole:
        categories.setdefault(item.category, []).append(item)
    for gate in suite.gates:
        if gate.metric not in rates:
            continue
        place = f"{suite.path or name}: the gate on {gate.metric!r}"
        if fault := limit_fault(gate):
            raise Misuse(f"{place}: {fault}")
        if not ((limit := limit_of(gate)) and limit.room):
            continue
        room = limit.room(gate.limit)
        if gate.per_category and set(categories) != {None}:
            for category, group in categories.items():
                _check_size(place, gate, room, f"the category {brief(category or NO_CATEGORY)}", group)
        elif whole:
            _check_size(place, gate, room, "the suite", whole)


def _check_size(place: str, gate: Gate, room: float, scope: str, items: list[Item]) -> None:
    # A perfect score has no scatter, so each unit counts as one reply, whatever its trials.
    sizes = Counter(map(unit_of, items)).values()
    worth = len(items) ** 2 / sum(size**2 for size in sizes)
    if wilson(0, worth).high < room:
        return
    fewest = fewest_items_below(room)
    clustered = worth < len(items)
    have = figures.count(len(items), "item") + (
        f" in {figures.count(len(sizes), 'cluster')}" if clustered else ""
    )
    need = f"{fewest} clusters of equal size, or about {ceil(fewest * len(items) / worth)} items like these"
    raise Misuse(
        f"{place}: {gate.kind} = {gate.limit:.12g} can never pass, as {scope} has only {have}. "
        f"Even a perfect score needs {need if clustered else f'{fewest} items'}. "
        "Add items (`modeleval size` says how many), loosen the limit, or gate with max_count."
    )
