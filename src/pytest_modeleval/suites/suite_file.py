"""Reads a suite file's keys and checks them against `SuiteSpec`.

Most of this file is about mistakes. It turns the errors of the TOML parser and of pydantic into one message,
with the line, the value and what to write instead.
"""

import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.extensions import SUITE_KINDS
from pytest_modeleval.files import odd_character, read_text, shown
from pytest_modeleval.records import Decoding
from pytest_modeleval.suites.schema import FewShot, Gate, Sample, SuiteSpec
from pytest_modeleval.suites.user import UserSpec

_MODEL_OF_TABLE: dict[str, type[BaseModel]] = {
    "decoding": Decoding,
    "gate": Gate,
    "fewshot": FewShot,
    "sample": Sample,
    "user": UserSpec,
}

_UNKNOWN_KEY = "extra_forbidden"
"""pydantic's name for that kind of error."""
_ADVICE_BY_ERROR_TYPE = {
    "tuple_type": "It should be a list, in square brackets",
    "model_type": "It should be a table of keys",
    "dict_type": "It should be a table of keys",
    "string_type": "It should be text, in quotes",
}
"""For the errors that pydantic words in Python's terms, and not in TOML's."""

# A line as YAML would have it: trials: 2
_KEY_WITH_COLON = re.compile(r"\s*[\w.]+\s*:")


def read_keys(path: Path) -> tuple[str, dict[str, Any]]:
    """A suite file's text, and its keys as TOML gives them."""
    text = read_text(path)
    try:
        return text, tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Misuse(f"{shown(path)}: not TOML: {error}. {_toml_advice(text, str(error))}") from None


def parse_keys(keys: Mapping[str, Any], where: str, text: str = "") -> SuiteSpec:
    """The keys, checked. A message opens with `where`, and gives the key's line if `text` shows it."""
    try:
        return SuiteSpec.model_validate(keys)
    except ValidationError as invalid:
        errors = invalid.errors()
    # A misspelt key also makes a required one missing; the misspelling is the cause.
    unknown_keys = [error for error in errors if error["type"] == _UNKNOWN_KEY]
    raise Misuse(_explain((unknown_keys or errors)[0], where, text))


def ordinary_keys(
    keys: Mapping[str, Any], where: str, text: str, own: Collection[str], allowed: Collection[str]
) -> SuiteSpec:
    """`parse_keys` for another kind of suite, such as an lm-eval task, which has no `data`.

    That kind's loader reads its `own` keys itself, and the first of them marks the kind. Of the keys of an
    ordinary suite, only the `allowed` ones may be used.
    """
    known = {*own, *allowed}
    if unknown := keys.keys() - known:
        key = min(unknown)
        if key in SuiteSpec.model_fields:
            kind = next(iter(own))
            raise Misuse(f"{where}: a suite with {kind} cannot have the key {key!r}. Remove it.")
        advice = _unknown_key_advice([key]) if key in Decoding.model_fields else nearest(key, known)
        raise Misuse(f"{where}: unknown key {key!r}. {advice}")

    ordinary = {key: value for key, value in keys.items() if key not in own}
    return parse_keys(ordinary | {"data": ""}, where, text)


def _toml_advice(text: str, error: str) -> str:
    """The likeliest cause of the parser's `error`."""
    before_first_key = text.partition("=")[0]
    if "```" in before_first_key:
        return "It is inside a Markdown fence. Keep only the lines between the ``` marks."
    if position := re.search(r"line (\d+), column (\d+)", error):
        line = text.split("\n")[int(position[1]) - 1]
        column = int(position[2]) - 1
        if advice := odd_character(line[column : column + 1]):
            return advice
        if _KEY_WITH_COLON.match(line):
            return "Write key = value, not key: value."
    if re.search("overwrite|twice|[Dd]uplicate", error):
        return "A key or table appears twice. Keep one."
    return "Text goes in straight quotes; use 'single quotes' around backslashes."


def _explain(error: Mapping[str, Any], where: str, text: str) -> str:
    """The message for one of pydantic's errors."""
    key_path = _key_path(error)
    key = ".".join(key_path)
    if error["type"] == "missing":
        return f"{where}: the key {key!r} is missing. Add it."

    line = _line_of(key_path[-1], text)
    place = where if line is None else f"{where}, line {line}"
    if error["type"] == _UNKNOWN_KEY:
        return f"{place}: unknown key {key!r}. {_unknown_key_advice(key_path)}"
    return f"{place}: {key} = {brief(error['input'])}. {_value_advice(key, error)}."


def _key_path(error: Mapping[str, Any]) -> list[str]:
    """The key that an error is about, after the tables that it lies in: ["decoding", "seed"]."""
    # pydantic's location also holds positions in lists.
    names = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == _UNKNOWN_KEY:
        return names
    # For a value that may have several types, it holds the one that was being tried too.
    return [name for name in names if name not in ("str", "bool") and "[" not in name]


def _line_of(name: str, text: str) -> int | None:
    """The number of the line that opens with a key or table of this name, if only one does."""
    opening = re.compile(rf"\s*\[*{re.escape(name)}\b")
    numbers = [number for number, line in enumerate(text.split("\n"), 1) if opening.match(line)]
    return numbers[0] if len(numbers) == 1 else None


def _unknown_key_advice(key_path: list[str]) -> str:
    name = key_path[-1]
    if len(key_path) == 1:
        if name in Decoding.model_fields:
            return "Move it under [decoding]."
        return nearest(name, [*SuiteSpec.model_fields, *SUITE_KINDS])

    table = key_path[-2]
    # In TOML, a key that is added at the end of a file falls into its last table.
    if name in SuiteSpec.model_fields:
        return f"Move it above the first table, out of [{table}]."
    return nearest(name, _MODEL_OF_TABLE[table].model_fields)


def _value_advice(key: str, error: Mapping[str, Any]) -> str:
    """What the value should be, as a sentence without its full stop."""
    if key == "gate" and error["type"] == "tuple_type":
        return "Write [[gate]], with two pairs of brackets"
    if error["type"] in _ADVICE_BY_ERROR_TYPE:
        return _ADVICE_BY_ERROR_TYPE[error["type"]]
    # pydantic writes "Input should be ...", and puts "Value error, " before our own validators' messages.
    advice = re.sub("^Input", "It", error["msg"].removeprefix("Value error, "))
    starts_with_a_key = "_" in advice.partition(" ")[0]
    return advice if starts_with_a_key else advice[0].upper() + advice[1:]
