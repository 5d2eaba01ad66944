"""The order in which a run's units are drawn. It imports no numpy, so that xdist's workers need none."""

from collections.abc import Iterable
from hashlib import sha256

from pytest_modeleval.records import Item
from pytest_modeleval.runs.identity import unit_of


def drawn_units(items: Iterable[Item], seed: str) -> dict[int, list[Item]]:
    """Each unit's items, by its number. The units of all suites are shuffled together.

    Two units come in the same order whatever else the run has, and however its items were listed.
    """
    units: dict[int, list[Item]] = {}
    for item in items:
        units.setdefault(unit_of(item), []).append(item)
    shuffled = sorted(units, key=lambda unit: sha256(f"{seed} {unit}".encode()).digest())
    return {unit: units[unit] for unit in shuffled}


def unit_order(items: Iterable[Item], seed: str) -> list[Item]:
    """The items in drawn order, with each unit's together."""
    return [item for unit in drawn_units(items, seed).values() for item in unit]
