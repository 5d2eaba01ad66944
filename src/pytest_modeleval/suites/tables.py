"""Reads rows from the tables that users bring, without retyping a value."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import odd_character, read_text, shown
from pytest_modeleval.records import Row, column_name
from pytest_modeleval.suites.delimited import split_cells
from pytest_modeleval.suites.rows import MAX_ROW_CHARACTERS, Located, Written, check_size, column_names

MAX_NESTING = 64
COLUMNAR = (".parquet", ".arrow")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", *COLUMNAR)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w -]*")


def read_rows(path: Path, columns: Sequence[str] | None = None, key: str | None = None) -> list[Located]:
    """Every row that is not empty.

    `columns` names the columns of a file without a header, and `key` the list in a JSON object.
    """
    name, kind = shown(path), path.suffix.lower()
    if kind not in SUFFIXES:
        raise Misuse(f"{name}: {kind or 'this'!r} files cannot be read. Save it as {', '.join(SUFFIXES)}.")
    if kind in COLUMNAR:
        try:
            from pytest_modeleval.suites.columnar import file_lines
        except ImportError as error:
            raise Misuse(f"{name}: {error}. Run: pip install 'pytest-modeleval[data]'") from None
        return json_rows(name, file_lines(path), "row")
    text = _unfenced(read_text(path))
    if kind in (".csv", ".tsv"):
        return list(_delimited(name, text, "\t" if kind == ".tsv" else ",", columns))
    if kind == ".json":
        return _filled(_json_list(name, text, key), columns)
    # Not splitlines(): U+2028 may stand unescaped inside a JSON string.
    return json_rows(name, text.split("\n"), "line", columns)


def json_rows(
    name: str, lines: Iterable[str], unit: str, columns: Sequence[str] | None = None
) -> list[Located]:
    """The rows of lines of JSON. Messages call each line a `unit`."""
    return _filled(_json_lines(name, lines, unit), columns)


def _filled(values: Iterable[tuple[str, Any]], columns: Sequence[str] | None) -> list[Located]:
    rows = (Located(place, _row(place, value, columns)) for place, value in values)
    return [found for found in rows if any(value not in (None, "") for value in found.row.values())]


def _unfenced(text: str) -> str:
    """The text without a Markdown fence around all of it. Its lines keep their numbers."""
    opening = _FENCE.match(text)
    if opening and text[opening.end() :].startswith("\n") and text.rstrip().endswith("\n" + opening[1]):
        return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix(opening[1])
    return text


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        twice = next(key for key, _ in pairs if key in seen or seen.add(key))  # type: ignore[func-returns-value]
        raise ValueError(f"the key {twice!r} appears twice")
    return found


# pandas writes NaN for a missing value.
_DECODER = json.JSONDecoder(
    parse_float=Written,
    parse_constant=lambda name: None if name == "NaN" else Written(name),
    object_pairs_hook=_unique_keys,
)


def _parse(place: str, text: str, advice: str) -> Any:
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        near = brief(text[max(0, error.pos - 30) : error.pos + 30])
        advice = odd_character(text[error.pos : error.pos + 1]) or advice
        raise Misuse(f"{place}{line}: not JSON ({error.msg}, near {near}). {advice}") from None
    except ValueError as error:
        raise Misuse(f"{place}: {error}. Correct the row.") from None
    except RecursionError:
        raise _too_deep(place) from None
    level = [value] if text.count("[") + text.count("{") > MAX_NESTING else []
    for _ in range(MAX_NESTING):
        inner = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        if not (level := [v for values in inner for v in values if isinstance(v, dict | list)]):
            return value
    raise _too_deep(place)


def _too_deep(place: str) -> Misuse:
    return Misuse(
        f"{place}: nested more than {MAX_NESTING} levels deep, which is the limit. Flatten the row."
    )


def _json_lines(name: str, lines: Iterable[str], unit: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines, 1):
        if line := line.lstrip("\ufeff").strip():
            place = f"{name}, {unit} {number}"
            check_size(place, len(line))
            yield place, _parse(place, line, "Put one JSON object on each line, or name the file .json.")


def _under(name: str, value: Any, key: str | None) -> Any:
    """What a JSON file has under `key`, which may have dots. With none, its only list of objects."""
    if key is None and isinstance(value, dict):
        lists = [key for key, part in value.items() if isinstance(part, list) and part]
        tables = [key for key in lists if isinstance(value[key][0], dict)]
        if len(tables) != 1:
            raise Misuse(
                f"{name}: holds an object with the keys {brief(list(value))}, and no one list of rows. "
                'Write one list of objects, or in a suite name its key, as in rows = "data".'
            )
        key = tables[0]
    for part in [] if key is None else [key] if isinstance(value, dict) and key in value else key.split("."):
        if not isinstance(value, dict) or part not in value:
            known = value if isinstance(value, dict) else ()
            raise Misuse(f"{name}: has no key {part!r}, which `rows` names. {nearest(part, known)}")
        value = value[part]
    return value


def _json_list(name: str, text: str, key: str | None) -> Iterator[tuple[str, Any]]:
    advice = "Write one list of objects, or name a file with an object on each line .jsonl."
    value = _under(name, _parse(name, text, advice), key)
    if not isinstance(value, list):
        raise Misuse(f"{name}: holds {brief(value)}, not a list. Write one list of objects.")
    for number, entry in enumerate(value, 1):
        place = f"{name}, entry {number}"
        if len(text) > MAX_ROW_CHARACTERS:
            check_size(place, len(json.dumps(entry, ensure_ascii=False)))
        yield place, entry


def _row(place: str, value: Any, columns: Sequence[str] | None) -> Row:
    if columns and isinstance(value, list) and len(value) == len(columns):
        value = dict(zip(columns, value, strict=True))
    if not isinstance(value, dict):
        raise Misuse(f'{place}: {brief(value)} is not an object. Write each row as {{"column": value}}.')
    return Row(zip(column_names(place, list(value)), value.values(), strict=True))


def _delimited(name: str, text: str, usual: str, columns: Sequence[str] | None) -> Iterator[Located]:
    names = None if columns is None else column_names(f"{name}: columns", columns)
    header = "`columns`"
    for count, (number, cells) in enumerate(split_cells(name, text, usual, len(columns or ()))):
        place = f"{name}, line {number}"
        check_size(place, sum(map(len, cells)))
        if len(cells) == 1 and _FENCE.fullmatch(cells[0]):
            raise Misuse(f"{place}: this is a Markdown fence. Keep only the table that is inside it.")
        if (
            count == 1
            and len(cells) > 1
            and all(re.fullmatch(r" *(:?-+:|:-+|---+)? *", cell) for cell in cells)
        ):
            raise Misuse(f"{place}: this is the rule of a Markdown table. Save the table as CSV.")
        if names is None:
            names, header = column_names(place, cells), f"the header on line {number}"
        elif column_name(cells[0]) == names[0] and [column_name(cell) for cell in cells] == names:
            if count:
                raise Misuse(f"{place}: the row repeats {header}. Remove it; if it is data, rename a column.")
        else:
            # An unnamed first column is the index that pandas writes.
            stray = [c for at, c in enumerate(cells) if at and c.strip() and not any(names[at : at + 1])]
            if stray:
                raise Misuse(
                    f"{place}: {header} has no name for the cell {brief(stray[0])}. Remove any title above "
                    "the header, and put quotes around cells that hold the separator."
                )
            cells += [""] * (len(names) - len(cells))
            yield Located(
                place, Row(pair for pair in zip(names, cells, strict=False) if pair[0]), typed=False
            )
