"""Reads rows from the tables that users bring, without retyping a value."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.records import Row, column_name

MAX_ROW_CHARACTERS = 32_000_000
MAX_NESTING = 64
SEPARATORS = ",;\t|"


class Located(NamedTuple):
    place: str
    """The file and line, for messages."""
    row: Row
    typed: bool = True
    """False where every cell is text."""


class Written(float):
    """A number that prints as the file wrote it: 1.10 stays 1.10."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def read_rows(path: Path, columns: Sequence[str] | None = None) -> list[Located]:
    """Every row that is not empty. `columns` names the columns of a file without a header."""
    name, kind = shown(path), path.suffix.lower()
    if kind not in (".jsonl", ".json", ".csv", ".tsv"):
        raise Misuse(
            f"{name}: {kind or 'this'!r} files cannot be read. Save it as .jsonl, .json, .csv or .tsv."
        )
    text = read_text(path)
    if kind in (".csv", ".tsv"):
        return list(_delimited(name, text, "\t" if kind == ".tsv" else ",", columns))
    values = _json_lines(name, text) if kind == ".jsonl" else _json_list(name, text)
    rows = (Located(place, _row(place, value, columns)) for place, value in values)
    return [found for found in rows if any(value not in (None, "") for value in found.row.values())]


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


def _check_size(place: str, size: int) -> None:
    if size > MAX_ROW_CHARACTERS:
        raise Misuse(
            f"{place}: the row has {size:,} characters; the limit is {MAX_ROW_CHARACTERS:,}. Shorten it."
        )


def _json_lines(name: str, text: str) -> Iterator[tuple[str, Any]]:
    # Not splitlines(): U+2028 may stand unescaped inside a JSON string.
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():
            place = f"{name}, line {number}"
            _check_size(place, len(line))
            yield place, _parse(place, line, "Put one JSON object on each line, or name the file .json.")


def _json_list(name: str, text: str) -> Iterator[tuple[str, Any]]:
    value = _parse(
        name, text, "Write one list of objects, or name a file with an object on each line .jsonl."
    )
    if not isinstance(value, list):
        raise Misuse(f"{name}: holds {brief(value)}, not a list. Write one list of objects.")
    for number, entry in enumerate(value, 1):
        place = f"{name}, entry {number}"
        if len(text) > MAX_ROW_CHARACTERS:
            _check_size(place, len(json.dumps(entry, ensure_ascii=False)))
        yield place, entry


def _row(place: str, value: Any, columns: Sequence[str] | None) -> Row:
    if columns and isinstance(value, list) and len(value) == len(columns):
        value = dict(zip(columns, value, strict=True))
    if not isinstance(value, dict):
        raise Misuse(f'{place}: {brief(value)} is not an object. Write each row as {{"column": value}}.')
    return Row(zip(_names(place, list(value)), value.values(), strict=True))


def _names(place: str, written: Sequence[str]) -> list[str]:
    names = [column_name(name) for name in written]
    if len(set(names)) < len(names):
        first: dict[str, int] = {}
        for at, name in enumerate(names):
            if name and first.setdefault(name, at) != at:
                raise Misuse(
                    f"{place}: the columns {written[first[name]]!r} and {written[at]!r} have the same name "
                    "(case and spacing do not count). Rename one."
                )
    return names


def _delimited(name: str, text: str, usual: str, columns: Sequence[str] | None) -> Iterator[Located]:
    names = None if columns is None else _names(f"{name}: columns", columns)
    header = "`columns`"
    for number, cells in _cells(name, text, usual, len(columns or ())):
        place = f"{name}, line {number}"
        _check_size(place, sum(map(len, cells)))
        if names is None:
            names, header = _names(place, cells), f"the header on line {number}"
        elif cells and column_name(cells[0]) == names[0] and [column_name(cell) for cell in cells] == names:
            continue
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


def _cells(name: str, text: str, usual: str, width: int) -> list[tuple[int, list[str]]]:
    """The line number and cells of each row that is not empty."""
    if declared := re.match(r"sep=(.)\n", text):
        separator, text, padded = declared[1], text[declared.end() - 1 :], False
    else:
        opening = re.sub(r'"[^"]*"', "_", text[:100_000]).split("\n")
        first, *others = [line for line in opening if line.strip(" " + SEPARATORS)][:50] or [""]

        def fit(mark: str) -> int:
            """Without a header, the separator is the one that gives the most rows the stated width."""
            return (
                sum(line.count(mark) + 1 == width for line in (first, *others))
                if width
                else first.count(mark)
            )

        separator = max(usual + ("" if width == 1 else SEPARATORS), key=fit)
        padded = 0 < first.count(separator) == first.count(separator + " ")
    lines = text.split("\n") if separator == "\t" and '"' in text else []
    raw = [(n, line.split("\t")) for n, line in enumerate(lines, 1) if line.strip()]
    # Many programs write tab-separated files without quoting, so that a quote is only a character.
    plain = len({len(cells) for _, cells in raw}) == 1 and len(raw[0][1]) > 1
    try:
        rows = list(_quoted(name, text, separator, padded))
    except Misuse:
        if not plain:
            raise
        return raw
    return raw if plain and len(rows) < len(raw) else rows


def _quoted(name: str, text: str, separator: str, padded: bool) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=padded, strict=True)
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise Misuse(
            f"{name}, line {number}: {error}. A cell that opens with a quote must close with one, "
            'and a quote inside it is doubled ("").'
        ) from None
