"""Reads the lists of tools that `tool_calls` takes, and finds the names in them that were mistyped.

A mistyped name in `forbidden` or `only` matches no call, so its check passes whatever the model does. That a
name is never seen shows nothing, since a good model never calls a forbidden tool. What does show is a tool,
declared, expected or called, whose name is *nearly* a listed one:

- the same but for case and separators, as `deleteUser` and `delete_user`;
- the same but for a namespace, as `mcp__shop__refund` and `refund`;
- one slip of the keyboard away: a letter added, dropped or replaced, or two swapped.

Tools are also named alike on purpose, so a digit (`pay_v1`, `pay_v2`) or a word's replaced first letter
(`get_plan`, `set_plan`) is no slip. For the rest, such as `get_order` and `get_orders`, a suite can list
its `known_tools`. Names are then checked against those, and nothing is guessed.
"""

import re
from collections.abc import Collection
from os.path import commonprefix
from typing import Any, TypeGuard

from pytest_modeleval.errors import brief, nearest
from pytest_modeleval.records import from_cell

ToolNames = list[str] | str | None

_TOOL_NAME = re.compile(r"[^\s,;(){}\[\]]+")
_PATTERN_MARK = re.compile(r"[*?|^$]")
_NAMESPACE = re.compile(r".*(?:__|[./:])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\WA-Z_]+")
_SHORTEST_WITH_A_SLIP = 4
"""Shorter names, such as `ls` and `ln`, are a letter apart by design."""


def is_tool_name(name: Any) -> TypeGuard[str]:
    return isinstance(name, str) and _TOOL_NAME.fullmatch(name) is not None


def read_tool_names(value: ToolNames, option: str) -> set[str]:
    names = from_cell(value) or []
    if not isinstance(names, list):
        names = [names]
    if not all(is_tool_name(name) and not _PATTERN_MARK.search(name) for name in names):
        raise ValueError(
            f"{option} = {brief(value)}. Give a list of tools by their whole names, "
            'such as ["refund", "cancel"]'
        )
    return set(names)


def check_spelling(option: str, listed: set[str], seen: Collection[str], known: set[str]) -> None:
    """Raises ValueError if a `listed` name seems to be meant for another.

    `seen` are the tools that are declared, expected or called, and `known` the suite's `known_tools`.
    """
    for name in sorted(listed):
        if known and name not in known:
            raise ValueError(f"{option} has {name!r}, which is not in known_tools. {nearest(name, known)}")
        if known or name in seen:
            continue
        for other in sorted(set(seen) - listed):
            if is_near_miss(name, other):
                raise ValueError(
                    f"{option} has {name!r}, which would miss the calls of {other!r}. "
                    "Correct it or, if these are two tools, list all of the tools in known_tools"
                )


def is_near_miss(one: str, other: str) -> bool:
    bare_one, bare_other = _NAMESPACE.sub("", one), _NAMESPACE.sub("", other)
    # Two namespaces may each have a tool of one name, so a namespace is dropped only beside none.
    one_is_bare = bare_one == one or bare_other == other
    if one_is_bare and _letters(bare_one) == _letters(bare_other):
        return True
    return _letters(one) == _letters(other) or _is_one_slip_apart(_words(one), _words(other))


def _words(name: str) -> str:
    """`getOrder` and `get-order` both give `get_order`."""
    return "_".join(_WORD.findall(name)).casefold()


def _letters(name: str) -> str:
    return _words(name).replace("_", "")


def _is_one_slip_apart(one: str, other: str) -> bool:
    if min(len(one), len(other)) < _SHORTEST_WITH_A_SLIP:
        return False
    start = commonprefix([one, other])  # noqa: RUF071
    one, other = one.removeprefix(start), other.removeprefix(start)
    end = commonprefix([one[::-1], other[::-1]])[::-1]  # noqa: RUF071
    one, other = one.removesuffix(end), other.removesuffix(end)

    # Only the parts that differ are left.
    if any(character.isdigit() for character in one + other):
        return False
    if len(one) == len(other) == 1:
        starts_a_word = start == "" or start.endswith("_")
        return not starts_a_word
    is_swap = len(one) == 2 and one == other[::-1]
    return is_swap or len(one + other) == 1
