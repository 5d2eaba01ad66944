"""`json_fields`, for replies that extract a record."""

from contextlib import suppress
from typing import Any

from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.json_parsing import json_option, object_spans, read_json
from pytest_modeleval.scorers.text.unicode import normalized

FieldPath = tuple[str, ...]
Fields = dict[FieldPath, Any]
"""A record's values by path: `{"a": {"b": 1}}` is `{("a", "b"): 1}`. A list is one value."""


@scorer(lower_is_better=False)
def json_fields(text: str, answer: Any) -> Score:
    """A ratio: the answer's fields that the reply's JSON object gets right. Other fields do not count.

    Of several accepted answers, the one that the reply comes closest to is used.
    """
    answers = answer if isinstance(answer, list) and answer else [answer]
    keys = [_key_fields(record) for record in answers]
    records = _first_two_objects(without_reasoning(text))
    if len(records) != 1:
        problem = "several different JSON objects" if records else "no valid JSON object"
        return Score(0, None, f"the reply has {problem}", out_of=len(keys[0]), unread=True)

    [record] = records
    given = _flattened(record)
    key = min(keys, key=lambda key: len(_wrong_paths(given, key)) / len(key))
    wrong = _wrong_paths(given, key)
    faults = []
    for path in wrong:
        value = brief(given[path]) if path in given else "missing"
        faults.append(f"{'.'.join(path)} is {value}")
    why = some(faults) if faults else "every field is right"
    return Score(len(key) - len(wrong), excerpt(str(record)), why, out_of=len(key))


def _key_fields(answer: Any) -> Fields:
    record = json_option(answer, "answer")
    if not isinstance(record, dict) or not record:
        raise ValueError(
            f"the answer {brief(answer)} is not a JSON object with fields. Give the right record."
        )
    return _flattened(record)


def _first_two_objects(text: str) -> list[dict[str, Any]]:
    """Up to two valid objects that differ. A second is enough to show that the reply is ambiguous."""
    records: list[dict[str, Any]] = []
    for start, end in object_spans(text):
        with suppress(ValueError, RecursionError):
            record = read_json(text[start:end])
            if not any(_are_equal(record, earlier) for earlier in records):
                records.append(record)
        if len(records) == 2:
            break
    return records


def _flattened(record: dict[str, Any]) -> Fields:
    # A stack in place of recursion, since a reply may nest as deeply as the parser allows.
    fields = {}
    unvisited: list[tuple[FieldPath, Any]] = [((), record)]
    while unvisited:
        path, value = unvisited.pop()
        if isinstance(value, dict) and value:
            unvisited += [((*path, name), inner) for name, inner in reversed(value.items())]
        else:
            fields[path] = value
    return fields


def _wrong_paths(given: Fields, key: Fields) -> list[FieldPath]:
    return [path for path in key if path not in given or not _are_equal(given[path], key[path])]


def _are_equal(one: Any, other: Any) -> bool:
    """Equality in JSON, where true is not 1. Text is trimmed."""
    if isinstance(one, str) and isinstance(other, str):
        return normalized("NFC", one.strip()) == normalized("NFC", other.strip())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_are_equal(one[name], other[name]) for name in one)
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    return bool(one == other)
