"""Reads and checks a suite's keys, and words what is wrong with them."""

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

TABLES: dict[str, type[BaseModel]] = {
    "decoding": Decoding,
    "gate": Gate,
    "fewshot": FewShot,
    "sample": Sample,
}
EXPECTED = {
    "tuple_type": "It should be a list, in square brackets",
    "model_type": "It should be a table of keys",
    "dict_type": "It should be a table of keys",
    "string_type": "It should be text, in quotes",
}


def read_keys(path: Path) -> tuple[str, dict[str, Any]]:
    """A suite file's text and keys."""
    text = read_text(path)
    try:
        return text, tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Misuse(f"{shown(path)}: not TOML: {error}. {_toml_advice(text, str(error))}") from None


def _toml_advice(text: str, error: str) -> str:
    if "```" in text.partition("=")[0]:
        return "It is inside a Markdown fence. Keep only the lines between the ``` marks."
    if at := re.search(r"line (\d+), column (\d+)", error):
        line, column = text.split("\n")[int(at[1]) - 1], int(at[2]) - 1
        if advice := odd_character(line[column : column + 1]):
            return advice
        if re.match(r"\s*[\w.]+\s*:", line):
            return "Write key = value, not key: value."
    if re.search("overwrite|twice|[Dd]uplicate", error):
        return "A key or table appears twice. Keep one."
    return "Text goes in straight quotes; use 'single quotes' around backslashes."


def ordinary_keys(
    keys: Mapping[str, Any], where: str, text: str, own: Collection[str], allowed: Collection[str]
) -> SuiteSpec:
    """The keys of another kind of suite, which has no `data`.

    Its loader reads the `own` keys, of which the first marks the kind. Of ours, it takes the `allowed` ones.
    """
    known = {*own, *allowed}
    for key in sorted(keys.keys() - known):
        if key in SuiteSpec.model_fields:
            raise Misuse(f"{where}: a suite with {next(iter(own))} cannot have the key {key!r}. Remove it.")
        advice = _instead([key]) if key in Decoding.model_fields else nearest(key, known)
        raise Misuse(f"{where}: unknown key {key!r}. {advice}")
    return parse_keys({key: keys[key] for key in keys if key not in own} | {"data": ""}, where, text)


def parse_keys(keys: Mapping[str, Any], where: str, text: str = "") -> SuiteSpec:
    try:
        return SuiteSpec.model_validate(keys)
    except ValidationError as invalid:
        # A misspelt key also makes a required one missing; the misspelling is the cause.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [part for part in error["loc"] if isinstance(part, str) and part != "str" and "[" not in part]
    key = ".".join(path)
    lines = [
        n for n, line in enumerate(text.split("\n"), 1) if re.match(rf"\s*\[*{re.escape(path[-1])}\b", line)
    ]
    place = f"{where}, line {lines[0]}" if len(lines) == 1 else where
    if error["type"] == "extra_forbidden":
        raise Misuse(f"{place}: unknown key {key!r}. {_instead(path)}")
    if error["type"] == "missing":
        raise Misuse(f"{where}: the key {key!r} is missing. Add it.")
    advice = EXPECTED.get(error["type"]) or re.sub("^Input", "It", error["msg"].removeprefix("Value error, "))
    if key == "gate" and error["type"] == "tuple_type":
        advice = "Write [[gate]], with two pairs of brackets"
    raise Misuse(f"{place}: {key} = {brief(error['input'])}. {advice[0].upper()}{advice[1:]}.")


def _instead(path: list[str]) -> str:
    name = path[-1]
    if len(path) > 1 and name in SuiteSpec.model_fields:
        return f"Move it above the first table, out of [{path[0]}]."
    if len(path) == 1 and name in Decoding.model_fields:
        return "Move it under [decoding]."
    return nearest(
        name, TABLES[path[0]].model_fields if len(path) > 1 else [*SuiteSpec.model_fields, *SUITE_KINDS]
    )
