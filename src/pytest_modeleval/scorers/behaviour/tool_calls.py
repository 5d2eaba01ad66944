"""`tool_calls`: whether the model made the calls that the item expects, over all of its turns.

Each expected call needs a call of its own: one refund does not meet two. An expected call without `arguments`
is met by any call of its tool, so it must not take the one call that a fuller expectation needs.

- In any order, the expected calls with arguments choose first, and the others take what is left. Nothing
  better is possible, since calls that are equal serve exactly the same expectations.
- In order, each takes the first call that fits after the one before it. That leaves the most for the rest.
"""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.records import Reply, Score
from pytest_modeleval.runs.conversation import as_json_text
from pytest_modeleval.scorers.behaviour.tool_names import (
    ToolNames,
    check_spelling,
    is_tool_name,
    read_tool_names,
)
from pytest_modeleval.scorers.declare import Options, scorer
from pytest_modeleval.scorers.text.json_parsing import canonical_json, read_json

_KEYS = {"name", "arguments", "id", "type"}
_FORM = 'Write each as {"name": "a_tool", "arguments": {"an_argument": "its value"}}'
_LONGEST_CALL = 300
"""The most characters of one call that are shown."""


@dataclass(frozen=True, eq=False)
class _Call:
    name: str
    arguments: Any
    """An object. None in an expected call that takes any. Text in a call that gave no object."""

    @property
    def signature(self) -> tuple[str, str]:
        return self.name, canonical_json(self.arguments)

    def is_met_by(self, made: "_Call") -> bool:
        return self.name == made.name and (self.arguments is None or self.signature == made.signature)

    def __str__(self) -> str:
        arguments = "..." if self.arguments is None else as_json_text(self.arguments)
        return f"{self.name}({excerpt(arguments, _LONGEST_CALL)})"


def _check_names(options_of_items: Sequence[Options], declared: set[str]) -> None:
    """Refuses a name that nearly is a declared or an expected tool's, and an `only` that no item expects."""
    listed: dict[str, set[str]] = {"forbidden": set(), "only": set(), "known_tools": set()}
    expected: set[str] = set()
    for options in options_of_items:
        for option, names in listed.items():
            names |= read_tool_names(options.get(option), option)
        expected |= {call.name for call in _expected(options.get("expected_calls", []))}
    for option in ("forbidden", "only"):
        check_spelling(option, listed[option], expected | declared, listed["known_tools"])
    if listed["only"] and not listed["only"] & expected:
        raise ValueError(
            f"`only` has {some(sorted(listed['only']))}, and no item expects such a call. They expect "
            f"{some(sorted(expected), 10) or 'none'}. Correct it or, to ban a tool, use `forbidden`"
        )


@scorer(version=2, shows_extracted=True, check_items=_check_names)
def tool_calls(
    text: str,
    *,
    reply: Reply,
    expected_calls: Any = None,
    match: Literal["includes", "exact", "in_order"] = "includes",
    only: ToolNames = None,
    forbidden: ToolNames = None,
    known_tools: ToolNames = None,
) -> Score:
    """Each expected call was made, with equal arguments, and no `forbidden` tool was called.

    `match = "exact"` allows no other calls, and `"in_order"` fixes the order. `only` limits the tools.
    `known_tools` are all that there are, against which the names in `only` and `forbidden` are checked.
    """
    if expected_calls is None and (forbidden is None or only is not None or match != "includes"):
        raise ValueError("there is no expected_calls. Give the row that column, with [] for no calls")
    expected = _expected(expected_calls if expected_calls is not None else [])
    forbidden_tools = read_tool_names(forbidden, "forbidden")
    if clash := next((call for call in expected if call.name in forbidden_tools), None):
        raise ValueError(f"{clash.name} is both expected and forbidden")
    all_made = [_made(call) for call in reply.all_tool_calls]
    seen = {call.name for call in (*expected, *all_made)}
    known = read_tool_names(known_tools, "known_tools")
    check_spelling("forbidden", forbidden_tools, seen, known)

    made = all_made
    if only is not None:
        compared = read_tool_names(only, "only")
        if not compared:
            raise ValueError("`only` names no tool, so nothing would be compared")
        check_spelling("only", compared, seen, known)
        expected = [call for call in expected if call.name in compared]
        made = [call for call in all_made if call.name in compared]
        if not (expected or forbidden_tools or match == "exact"):
            return Score(None, why="the item expects no call of a tool in `only`")

    missing, spare = _unmatched(expected, made)
    banned = [call for call in all_made if call.name in forbidden_tools]
    difference = None
    if banned:
        difference = f"{banned[0]} was called, and is forbidden"
    elif missing:
        difference = _why_missing(missing[0], spare)
    elif match == "exact" and spare:
        difference = f"{spare[0]} was called, and not expected"
    elif match == "in_order":
        difference = _first_out_of_order(expected, made)

    marks = dict.fromkeys(spare if match == "exact" else (), "not expected")
    marks |= dict.fromkeys(missing, "not made") | dict.fromkeys(banned, "forbidden")
    listing = f"{_listed('expected', expected, marks)}\n{_listed('made', all_made, marks)}"
    if difference is None:
        return Score(True, listing, "every expected call was made" if expected else "no wrong call was made")
    unread = bool(missing) and any(isinstance(call.arguments, str) for call in spare)
    return Score(False, listing, difference, unread=unread)


# Matching.


def _unmatched(expected: Sequence[_Call], made: Sequence[_Call]) -> tuple[list[_Call], list[_Call]]:
    """The expected calls that no call meets, and the calls that meet none, each in their order."""
    matched: set[_Call] = set()
    for by_name in (False, True):
        waiting: dict[object, deque[_Call]] = defaultdict(deque)
        for call in made:
            if call not in matched:
                waiting[call.name if by_name else call.signature].append(call)
        for call in expected:
            fitting = waiting[call.name if by_name else call.signature]
            if fitting and by_name == (call.arguments is None):
                matched.update([call, fitting.popleft()])
    return [call for call in expected if call not in matched], [call for call in made if call not in matched]


def _first_out_of_order(expected: Sequence[_Call], made: Sequence[_Call]) -> str | None:
    """All of `expected` were made, so the first of them is always found."""
    later_calls = iter(made)
    for position, call in enumerate(expected):
        if not any(call.is_met_by(candidate) for candidate in later_calls):
            return f"{call} was not called after {expected[position - 1]}"
    return None


# Saying what differs.


def _why_missing(call: _Call, spare: Sequence[_Call]) -> str:
    """Where its tool was called otherwise, this names the first argument that differs in the nearest call."""
    others = [other for other in spare if other.name == call.name]
    if not others:
        return f"{call} was not called"
    differences = [_different_arguments(call.arguments, other.arguments) for other in others]
    return f"{call} was not called: {call.name} got {min(differences, key=len)[0]}"


def _different_arguments(expected: dict[str, Any], given: Any) -> list[str]:
    if isinstance(given, str):
        return [f"{brief(given)}, which is not a JSON object"]
    differences = []
    for name in expected | given:
        if name not in given:
            differences.append(f"no {name}")
        elif name not in expected or canonical_json(expected[name]) != canonical_json(given[name]):
            value = json.dumps(given[name], ensure_ascii=False)
            differences.append(f"{name} = {excerpt(value, _LONGEST_CALL)}")
    return differences


def _listed(title: str, calls: Sequence[_Call], marks: dict[_Call, str]) -> str:
    if not calls:
        return f"{title}: no calls"
    lines = [f"  {call}  <- {marks[call]}" if call in marks else f"  {call}" for call in calls]
    return "\n".join([f"{title}:", *lines])


# Reading calls.


def _expected(value: Any) -> list[_Call]:
    entries = _parsed(value)
    if not isinstance(entries, list):
        raise ValueError(f"expected_calls = {brief(value)} is not a list of calls. {_FORM}")
    calls = []
    for number, entry in enumerate(entries, 1):
        where = f"call {number} of expected_calls"
        fields = entry.get("function", entry) if isinstance(entry, dict) else None
        if not isinstance(fields, dict) or not is_tool_name(fields.get("name")):
            raise ValueError(f"{where}, {brief(entry)}, names no tool. {_FORM}")
        # Arguments under another key would be ignored, and then any call of the tool would pass.
        if unknown := (entry.keys() | fields.keys()) - _KEYS - {"function"}:
            raise ValueError(f"{where} has the unknown key {min(unknown)!r}. {_FORM}")
        arguments = fields.get("arguments")
        if arguments is not None and not isinstance(_parsed(arguments), dict):
            raise ValueError(f"{where} has arguments = {brief(arguments)}, which is no object. {_FORM}")
        calls.append(_Call(fields["name"], _parsed(arguments)))
    return calls


def _made(call: dict[str, Any]) -> _Call:
    name, arguments = call.get("name"), call.get("arguments")
    is_bare = is_tool_name(name) and call.keys() <= _KEYS
    if not isinstance(name, str) or (arguments is None and not is_bare):
        raise ValueError(f"the reply's tool call {brief(call)} cannot be read. {_FORM}")
    if arguments in (None, ""):
        return _Call(name, {})
    parsed = _parsed(arguments)
    return _Call(name, parsed if isinstance(parsed, dict) else as_json_text(arguments))


def _parsed(value: Any) -> Any:
    """What a text holds as JSON. Any other value, and any other text, is unchanged."""
    try:
        return read_json(value) if isinstance(value, str) else value
    except ValueError:
        return value
