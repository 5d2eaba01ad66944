"""Reads rows from JSON: from one object on each line, or from a document that holds a list of them.

It is stricter than Python's parser in refusing a repeated key, of which that would keep only the last. And
each float remembers how it was written.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import odd_character
from pytest_modeleval.records import Row
from pytest_modeleval.suites.rows import MAX_ROW_CHARACTERS, Located, Written, check_size, column_names

MAX_NESTING = 64

_QUOTED_AROUND_ERROR = 30
"""How many characters a message quotes on each side of a syntax error."""


def rows_of_lines(
    name: str, lines: Iterable[str], unit: str, columns: Sequence[str] | None = None
) -> list[Located]:
    """The rows in lines of JSON. Messages name the source `name`, and call each line a `unit`."""
    advice = "Put one JSON object on each line, or name the file .json."
    rows = []
    for number, raw_line in enumerate(lines, 1):
        # Files that were joined may have a byte-order mark on any line.
        line = raw_line.lstrip("\ufeff").strip()
        if not line:
            continue
        place = f"{name}, {unit} {number}"
        check_size(place, len(line))
        row = _as_row(place, _parse(place, line, advice), columns)
        if not _is_empty(row):
            rows.append(Located(place, row))
    return rows


def rows_of_document(name: str, text: str, key: str | None, columns: Sequence[str] | None) -> list[Located]:
    """The rows in a JSON file, which is a list of them or holds one: under `key`, if that is given."""
    advice = "Write one list of objects, or name a file with an object on each line .jsonl."
    entries = _parse(name, text, advice)
    if key is not None:
        entries = _under_key(name, entries, key)
    elif isinstance(entries, dict):
        entries = _only_list_of_objects(name, entries)
    if not isinstance(entries, list):
        raise Misuse(f"{name}: holds {brief(entries)}, not a list. Write one list of objects.")

    # Measuring a row means writing it out again, which only a large file is worth.
    may_hold_large_row = len(text) > MAX_ROW_CHARACTERS
    rows = []
    for number, entry in enumerate(entries, 1):
        place = f"{name}, entry {number}"
        if may_hold_large_row:
            check_size(place, len(json.dumps(entry, ensure_ascii=False)))
        row = _as_row(place, entry, columns)
        if not _is_empty(row):
            rows.append(Located(place, row))
    return rows


def _under_key(name: str, document: Any, key: str) -> Any:
    """The value at a path such as "splits.test". A key that itself has dots is tried first."""
    if isinstance(document, dict) and key in document:
        return document[key]
    value = document
    for part in key.split("."):
        table = value if isinstance(value, dict) else {}
        if part not in table:
            raise Misuse(f"{name}: has no key {part!r}, which `rows` names. {nearest(part, table)}")
        value = table[part]
    return value


def _only_list_of_objects(name: str, document: dict[str, Any]) -> list[Any]:
    """The rows of a document such as `{"version": 1, "data": [{...}, {...}]}`."""
    candidates = []
    for value in document.values():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            candidates.append(value)
    if len(candidates) != 1:
        raise Misuse(
            f"{name}: holds an object with the keys {brief(list(document))}, and no one list of rows. "
            'Write one list of objects, or in a suite name its key, as in rows = "data".'
        )
    return candidates[0]


def _as_row(place: str, value: Any, columns: Sequence[str] | None) -> Row:
    """An object as a row. With `columns`, a list of as many values will do too."""
    if columns and isinstance(value, list) and len(value) == len(columns):
        value = dict(zip(columns, value, strict=True))
    if not isinstance(value, dict):
        raise Misuse(f'{place}: {brief(value)} is not an object. Write each row as {{"column": value}}.')
    return Row(zip(column_names(place, list(value)), value.values(), strict=True))


def _is_empty(row: Row) -> bool:
    return all(value in (None, "") for value in row.values())


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    parsed = dict(pairs)
    if len(parsed) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice")
            seen.add(key)
    return parsed


def _constant(name: str) -> Written | None:
    """The value of NaN, Infinity or -Infinity. NaN is null, as pandas writes it for a missing value."""
    return None if name == "NaN" else Written(name)


_DECODER = json.JSONDecoder(
    parse_float=Written, parse_constant=_constant, object_pairs_hook=_object_without_repeats
)


def _parse(place: str, text: str, advice: str) -> Any:
    """The value of some JSON. A syntax error with no clearer cause gets the `advice`."""
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise _syntax_error(place, text, error, advice) from None
    except ValueError as error:
        raise Misuse(f"{place}: {error}. Correct the row.") from None
    except RecursionError:
        raise _too_deep(place) from None

    # Counting brackets is quick, and spares most rows the walk.
    if text.count("[") + text.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING:
        raise _too_deep(place)
    return value


def _depth(value: Any) -> int:
    """How many lists and objects lie inside one another, at most."""
    depth = 0
    containers = [value] if isinstance(value, dict | list) else []
    while containers:
        depth += 1
        inner = []
        for container in containers:
            children = container.values() if isinstance(container, dict) else container
            inner += [child for child in children if isinstance(child, dict | list)]
        containers = inner
    return depth


def _syntax_error(place: str, text: str, error: json.JSONDecodeError, advice: str) -> Misuse:
    if "\n" in text:
        place = f"{place}, line {error.lineno}"
    start = max(0, error.pos - _QUOTED_AROUND_ERROR)
    quote = brief(text[start : error.pos + _QUOTED_AROUND_ERROR])
    advice = odd_character(text[error.pos : error.pos + 1]) or advice
    return Misuse(f"{place}: not JSON ({error.msg}, near {quote}). {advice}")


def _too_deep(place: str) -> Misuse:
    return Misuse(
        f"{place}: nested more than {MAX_NESTING} levels deep, which is the limit. Flatten the row."
    )
