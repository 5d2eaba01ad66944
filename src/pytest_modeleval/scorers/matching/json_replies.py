"""`json_fields`, for replies that extract a record."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answers.json_answer import object_spans
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.strict_json import json_option, read_json
from pytest_modeleval.scorers.text.unicode import normalized

Fields = dict[tuple[str, ...], Any]


@scorer(lower_is_better=False)
def json_fields(text: str, answer: Any) -> Score:
    """A ratio: the answer's fields that the reply's JSON object gets right. Other fields do not count."""
    keys = [_key(one) for one in (answer if isinstance(answer, list) and answer else [answer])]
    records = _objects(without_reasoning(text))
    if len(records) != 1:
        found = "several different JSON objects" if records else "no valid JSON object"
        return Score(0, None, f"the reply has {found}", out_of=len(keys[0]), unread=True)
    given = dict(_fields(records[0]))
    misses = [
        [path for path in key if path not in given or not _same(given[path], key[path])] for key in keys
    ]
    key, wrong = min(zip(keys, misses, strict=True), key=lambda pair: len(pair[1]) / len(pair[0]))
    faults = (f"{'.'.join(path)} is {brief(given[path]) if path in given else 'missing'}" for path in wrong)
    why = some(faults) if wrong else "every field is right"
    return Score(len(key) - len(wrong), excerpt(str(records[0])), why, out_of=len(key))


def _key(answer: Any) -> Fields:
    record = json_option(answer, "answer")
    if not isinstance(record, dict) or not record:
        raise ValueError(
            f"the answer {brief(answer)} is not a JSON object with fields. Give the right record."
        )
    return dict(_fields(record))


def _objects(text: str) -> list[dict[str, Any]]:
    """The first two different objects of a reply."""
    found: list[dict[str, Any]] = []
    for start, end in object_spans(text):
        with suppress(ValueError, RecursionError):
            record = read_json(text[start:end])
            if not any(_same(record, other) for other in found):
                found.append(record)
        if len(found) == 2:
            break
    return found


def _fields(record: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value by its path. An inner object's fields count one by one, and a list is one value."""
    waiting: list[tuple[tuple[str, ...], Any]] = [((), record)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict) and value:
            waiting += [((*path, name), inner) for name, inner in reversed(value.items())]
        else:
            yield path, value


def _same(one: Any, other: Any) -> bool:
    """Equality in JSON, where true is not 1. Text is trimmed."""
    if isinstance(one, str) and isinstance(other, str):
        return normalized("NFC", one.strip()) == normalized("NFC", other.strip())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
