"""A run's items, replies and scores as sorted JSON lines, and back."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pytest_modeleval.records import Item, Key, Reply, Row, Score, digest
from pytest_modeleval.runs.schema import Confidence, Results, Run, Scores
from pytest_modeleval.suites.rows import Written

ITEMS, OUTPUTS, SCORES, CONFIDENCE = "items.jsonl", "outputs.jsonl", "scores.jsonl", "confidence.jsonl"
_STORED_EVEN_IF_NONE = ("output", "value")
_STORED_ONLY_IF_TRUE = ("meta", "unread", "labelled")
_RELEASED_LABELS = {
    "human label (judge: yes)": True,
    "human label (judge: no)": False,
    "human label (judge: no verdict)": None,
}
"""In format-1 rows without `labelled`, these words in `extracted` mark a label and give the verdict."""
_ENCODER = json.JSONEncoder(ensure_ascii=False)
# Editors and str.splitlines() take these for line ends.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


def id_order(id_: str) -> tuple[list[str], str]:
    """A key that sorts ids as people count: 2 before 10."""
    parts = re.split("([0-9]+)", id_)
    # The split leaves each run of digits at an odd position.
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return parts, id_


def key_order(key: Key) -> tuple[Any, ...]:
    return key.suite, id_order(key.id), key.trial


def stored_fields(record: Item | Reply | Score | Confidence) -> dict[str, Any]:
    """A record's fields, without the empty ones."""
    fields = {}
    for name in record.__dataclass_fields__:
        value = getattr(record, name)
        is_empty = value is None or (name in _STORED_ONLY_IF_TRUE and not value)
        if not is_empty or name in _STORED_EVEN_IF_NONE:
            fields[name] = value
    return fields


def content_digest(results: Results) -> str:
    """A digest of replies and their scores, whatever their suites' names, their times and their prices."""
    rows = []
    for key, reply in results.replies.items():
        values = {metric: score.value for metric, score in results.scores.get(key, {}).items()}
        fields = stored_fields(reply) | {"seconds": None}
        fields.pop("prices", None)
        rows.append(digest([key.id, key.trial, fields, values]))
    return digest(sorted(rows))


def items_in_order(run: Run) -> Run:
    """The same run, with its suites and items in the order that they are stored in."""
    items = {}
    for suite in sorted(run.items):
        items[suite] = {id_: run.items[suite][id_] for id_ in sorted(run.items[suite], key=id_order)}
    suites = dict(sorted(run.manifest.suites.items()))
    return Run(run.manifest.model_copy(update={"suites": suites}), items, run.results)


def results_in_order(results: Results) -> Results:
    keys = sorted({*results.replies, *results.scores}, key=key_order)
    return Results(
        {key: results.replies[key] for key in keys if key in results.replies},
        {key: dict(sorted(results.scores[key].items())) for key in keys if results.scores.get(key)},
        {key: results.confidence[key] for key in keys if key in results.confidence},
    )


def items_text(run: Run) -> str:
    rows = (stored_fields(item) for items in run.items.values() for item in items.values())
    return _lines(rows, _as_written)


def items_from(text: str) -> Iterator[Item]:
    for fields in _rows(text, Written):
        yield Item(**{**fields, "row": Row(fields["row"])})


def results_files(results: Results, prefix: str = "") -> dict[str, str]:
    """By name, the text of each file that holds these results. Each name starts with `prefix`."""
    files = {prefix + OUTPUTS: _keyed_text(results.replies), prefix + SCORES: scores_text(results.scores)}
    if results.confidence:
        files[prefix + CONFIDENCE] = _keyed_text(results.confidence)
    return files


def results_from(files: Mapping[str, str], prefix: str = "") -> Results:
    """The reverse of `results_files`."""
    outputs, scores, confidence = (files.get(prefix + name, "") for name in (OUTPUTS, SCORES, CONFIDENCE))
    return Results(
        replies={key: Reply(**fields) for key, fields in _keyed_rows(outputs)},
        scores=scores_from(scores),
        confidence={key: Confidence(**fields) for key, fields in _keyed_rows(confidence)},
    )


def scores_text(scores: Scores) -> str:
    rows = []
    for key, by_metric in scores.items():
        for metric, score in by_metric.items():
            rows.append(key._asdict() | {"metric": metric} | stored_fields(score))
    return _lines(rows)


def scores_from(text: str) -> Scores:
    scores: Scores = {}
    for key, fields in _keyed_rows(text):
        metric = fields.pop("metric")
        scores.setdefault(key, {})[metric] = _score_from(fields)
    return scores


def _keyed_text(records: Mapping[Key, Reply] | Mapping[Key, Confidence]) -> str:
    return _lines(key._asdict() | stored_fields(record) for key, record in records.items())


def _keyed_rows(text: str) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each row's key, and its other fields."""
    for row in _rows(text):
        yield Key(row.pop("suite"), row.pop("id"), row.pop("trial")), row


def _score_from(row: dict[str, Any]) -> Score:
    # `extracted` alone would not do: it may hold a model's own words.
    if row.get("why") == "labelled on the review page" and row.get("extracted") in _RELEASED_LABELS:
        row |= {"labelled": True, "verdict": _RELEASED_LABELS[row["extracted"]]}
    return Score(**row)


def _as_written(value: Any) -> str:
    """JSON in which a row's 2.50 stays 2.50, as a template that is scored again must see it."""
    if isinstance(value, dict):
        members = [f"{_as_written(str(key))}: {_as_written(inner)}" for key, inner in value.items()]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_written, value)) + "]"
    return str(value) if isinstance(value, Written) else _ENCODER.encode(value)


def _lines(rows: Iterable[Mapping[str, Any]], encode: Callable[[Any], str] = _ENCODER.encode) -> str:
    text = "".join(encode(row) + "\n" for row in rows)
    return _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _rows(text: str, number: type[float] = float) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder(parse_float=number)
    return (decoder.decode(line) for line in text.split("\n") if line)
