"""Checks the checkpoints, or their runs, that a command is given oldest first."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from pytest_modeleval.errors import Misuse
from pytest_modeleval.runs.rows import id_order


def check_oldest_first(
    names: Sequence[str], noun: str, keep_order: bool, command_with: Callable[[Sequence[str]], list[str]]
) -> None:
    """Refuse a name that is given twice, and an order that seems to be a shell's and not the training's.

    `command_with` gives the user's command with the names in another order. They are not simply sorted,
    since a number may be a part of a commit's hash or of `epoch-0.25`.
    """
    for name, times in Counter(names).items():
        if times > 1:
            raise Misuse(f"{name} is named twice. Name each {noun} once, oldest first.")
    by_number = _by_number(names)
    if by_number != list(names) and not keep_order:
        raise Misuse(
            f"the {noun}s are in a shell's order, not by number, which may not be oldest first. "
            f"Add --keep-order if it is, or run: {shlex.join(command_with(by_number))}"
        )


def _by_number(names: Sequence[str]) -> list[str]:
    """The names, with those that are in a shell's order put in the order of their numbers.

    A model may have been typed before or after the shell's pattern. So the names that differ in nothing but
    their numbers are sorted among themselves, and the others keep their places.
    """
    places_by_shape: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places_by_shape.setdefault(re.sub(r"[0-9]+", "0", name), []).append(place)
    ordered = list(names)
    for places in places_by_shape.values():
        alike = [names[place] for place in places]
        if _is_in_a_shells_order(alike):
            for place, name in zip(places, sorted(alike, key=id_order), strict=True):
                ordered[place] = name
    if ordered == list(names) and _is_in_a_shells_order(ordered):
        # Their words differ too, as in `1000-final` and `200-warm`.
        return sorted(names, key=id_order)
    return ordered


def _is_in_a_shells_order(names: list[str]) -> bool:
    """A shell expands `step-*` in the order of the alphabet, which puts step-1000 before step-200.

    Under most languages' settings, that order ignores case and punctuation.
    """
    return names in (sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name.lower())))
