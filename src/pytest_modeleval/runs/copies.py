"""Finds the items that ask the same. `modeleval freeze` mentions them, and `modeleval audit` lists them."""

from collections.abc import Iterable
from typing import NamedTuple

from pytest_modeleval.records import Item, digest
from pytest_modeleval.runs.identity import keys_of, substance


class Repeats(NamedTuple):
    """Each entry is a group of two or more items, in the order that they were given."""

    copies: list[list[Item]]
    """They have the same key too, and may lie in several suites."""
    conflicts: list[list[Item]]
    """They are of one suite, and their keys differ. Another suite may score the question in its own way."""


def find_repeats(items: Iterable[Item]) -> Repeats:
    by_question: dict[str, list[Item]] = {}
    for item in items:
        by_question.setdefault(digest(substance(item, with_key=False)), []).append(item)

    repeats = Repeats([], [])
    for same_question in by_question.values():
        if len(same_question) > 1:
            repeats.copies.extend(_copies(same_question))
            repeats.conflicts.extend(_conflicts(same_question))
    return repeats


def _copies(same_question: list[Item]) -> list[list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in same_question:
        groups.setdefault(digest(substance(item)), []).append(item)
    return [group for group in groups.values() if len(group) > 1]


def _conflicts(same_question: list[Item]) -> list[list[Item]]:
    by_suite: dict[str, list[Item]] = {}
    for item in same_question:
        if keys_of(item):
            by_suite.setdefault(item.suite, []).append(item)
    # The order of the accepted answers means nothing.
    return [group for group in by_suite.values() if len({frozenset(keys_of(item)) for item in group}) > 1]
