"""A run's items, replies and scores as sorted JSON lines, and back."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pytest_modeleval.records import Item, Key, Reply, Row, Score, digest
from pytest_modeleval.runs.schema import Confidence, Results, Run
from pytest_modeleval.suites.rows import Written

BASELINE = "baseline_"
FILES = (
    "items.jsonl",
    "outputs.jsonl",
    "scores.jsonl",
    "confidence.jsonl",
    f"{BASELINE}outputs.jsonl",
    f"{BASELINE}scores.jsonl",
    f"{BASELINE}confidence.jsonl",
)
_ALWAYS = ("output", "value")
_IF_SET = ("meta", "unread", "labelled", "overturned")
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
    """Sorts 2 before 10."""
    return [part.zfill(20) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", id_))], id_


def key_order(key: Key) -> tuple[Any, ...]:
    return key.suite, id_order(key.id), key.trial


def stored_fields(record: Item | Reply | Score | Confidence) -> dict[str, Any]:
    """A record's fields, without the empty ones."""
    pairs = ((name, getattr(record, name)) for name in record.__dataclass_fields__)
    return {
        name: value
        for name, value in pairs
        if name in _ALWAYS or (value is not None and (name not in _IF_SET or value))
    }


def content_digest(results: Results) -> str:
    """A digest of replies and their scores, whatever their suites are called and however long they took."""
    rows = []
    for key, reply in results.replies.items():
        values = {metric: score.value for metric, score in results.scores.get(key, {}).items()}
        rows.append(digest([key.id, key.trial, stored_fields(reply) | {"seconds": None}, values]))
    return digest(sorted(rows))


def item_from(row: Mapping[str, Any]) -> Item:
    return Item(**{**row, "row": Row(row["row"])})


def in_order(run: Run) -> Run:
    """The same run, ordered as it is stored, so that reports do not depend on who finished first."""

    def ordered(results: Results) -> Results:
        keys = sorted({*results.replies, *results.scores}, key=key_order)
        return Results(
            {key: results.replies[key] for key in keys if key in results.replies},
            {key: dict(sorted(results.scores[key].items())) for key in keys if results.scores.get(key)},
            {key: results.confidence[key] for key in keys if key in results.confidence},
        )

    items = {
        name: {id_: found[id_] for id_ in sorted(found, key=id_order)} for name, found in run.items.items()
    }
    suites = dict(sorted(run.manifest.suites.items()))
    return Run(
        run.manifest.model_copy(update={"suites": suites}),
        dict(sorted(items.items())),
        ordered(run.results),
        run.baseline and ordered(run.baseline),
    )


def to_files(run: Run) -> Iterator[tuple[str, str]]:
    """The name and text of each file of rows."""
    yield (
        "items.jsonl",
        _lines((stored_fields(item) for items in run.items.values() for item in items.values()), _as_written),
    )
    for prefix, results in (("", run.results), (BASELINE, run.baseline)):
        if results is None:
            continue
        yield (
            f"{prefix}outputs.jsonl",
            _lines(key._asdict() | stored_fields(r) for key, r in results.replies.items()),
        )
        yield (
            f"{prefix}scores.jsonl",
            _lines(
                key._asdict() | {"metric": metric} | stored_fields(score)
                for key, scores in results.scores.items()
                for metric, score in scores.items()
            ),
        )
        if results.confidence:
            yield (
                f"{prefix}confidence.jsonl",
                _lines(k._asdict() | stored_fields(c) for k, c in results.confidence.items()),
            )


def items_from(text: str) -> Iterator[Item]:
    return map(item_from, _rows(text, Written))


def results_from(texts: Mapping[str, str], prefix: str = "") -> Results:
    def keyed(name: str) -> Iterator[tuple[Key, dict[str, Any]]]:
        for row in _rows(texts.get(prefix + name, "")):
            yield Key(row.pop("suite"), row.pop("id"), row.pop("trial")), row

    results = Results(
        replies={key: Reply(**row) for key, row in keyed("outputs.jsonl")},
        confidence={key: Confidence(**row) for key, row in keyed("confidence.jsonl")},
    )
    for key, row in keyed("scores.jsonl"):
        metric = row.pop("metric")
        results.scores.setdefault(key, {})[metric] = _score_from(row)
    return results


def _score_from(row: dict[str, Any]) -> Score:
    # `extracted` alone would not do: it may hold a model's own words.
    if row.get("why") == "labelled on the review page" and row.get("extracted") in _RELEASED_LABELS:
        row |= {"labelled": True, "verdict": _RELEASED_LABELS[row["extracted"]]}
    return Score(**row)


def _as_written(value: Any) -> str:
    """JSON in which a row's 2.50 stays 2.50, as a template that is scored again must see it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_written(str(k))}: {_as_written(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_written, value)) + "]"
    return str(value) if isinstance(value, Written) else _ENCODER.encode(value)


def _lines(rows: Iterable[Mapping[str, Any]], encode: Callable[[Any], str] = _ENCODER.encode) -> str:
    text = "".join(encode(row) + "\n" for row in rows)
    return _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _rows(text: str, number: type[float] = float) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder(parse_float=number)
    return (decoder.decode(line) for line in text.split("\n") if line)
