"""Reads rows from CSV and TSV text, as spreadsheets and people write it.

1. The separator is found. A file named .csv may use semicolons, as Excel does in much of Europe, or tabs or
   bars.
2. The text is split into records of cells.
3. The first record names the columns, unless the caller does, and each later one is a row. Whatever shows
   that this is no plain table, such as a title above the header, is refused.

Every cell stays text.
"""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Row, column_name
from pytest_modeleval.suites.rows import MARKDOWN_FENCE, Located, check_size, column_names

SEPARATORS = ",;\t|"

_SAMPLED_CHARACTERS = 100_000
_SAMPLED_LINES = 50
"""The separator is chosen on this much of a file's opening."""
_LARGEST_CELL = 2**31 - 1
"""The most that the csv module allows on every platform. Our own limit is checked by `check_size`."""

# Excel's way to name the separator, on a first line of its own: sep=;
_DECLARED_SEPARATOR = re.compile(r"sep=(.)(?=\n)")
_QUOTED = re.compile(r'"[^"]*"')
# (...), [...] or {...}, within a line and with no bracket of the same kind inside.
_BRACKETED = re.compile(r"\([^()\n]*\)|\[[^\[\]\n]*\]|\{[^{}\n]*\}")
# A cell of the line under a Markdown table's header: ---, :-:, :- or -:, or nothing outside the outer bars.
_MARKDOWN_RULE_CELL = re.compile(r" *(:?-+:|:-+|---+)? *")


class _Record(NamedTuple):
    """The cells of a header or a row."""

    line: int
    """Where it starts, from 1. A quoted cell may run over several lines."""
    cells: list[str]


def rows_of_cells(name: str, text: str, usual_separator: str, columns: Sequence[str] | None) -> list[Located]:
    """The rows of the file `name`. `columns` names the columns where there is no header."""
    names = None
    source_of_names = "`columns`"
    if columns:
        names = column_names(f"{name}: columns", columns)

    rows = []
    records = _split(name, text, usual_separator, len(columns) if columns else None)
    for position, (line, cells) in enumerate(records):
        place = f"{name}, line {line}"
        check_size(place, sum(map(len, cells)))
        _refuse_markdown(place, cells, position)

        if names is None:
            names = column_names(place, cells)
            source_of_names = f"the header on line {line}"
        elif not _is_header(cells, names):
            rows.append(Located(place, _as_row(place, cells, names, source_of_names), typed=False))
        elif position > 0:
            # At the top, a header that only repeats `columns` is harmless, and is skipped.
            raise Misuse(
                f"{place}: the row repeats {source_of_names}. Remove it; if it is data, rename a column."
            )
    return rows


def _refuse_markdown(place: str, cells: list[str], position: int) -> None:
    if len(cells) == 1 and MARKDOWN_FENCE.fullmatch(cells[0]):
        raise Misuse(f"{place}: this is a Markdown fence. Keep only the table that is inside it.")
    is_under_header = position == 1
    if is_under_header and len(cells) > 1 and all(_MARKDOWN_RULE_CELL.fullmatch(cell) for cell in cells):
        raise Misuse(f"{place}: this is the rule of a Markdown table. Save the table as CSV.")


def _is_header(cells: list[str], names: list[str]) -> bool:
    # The first cell alone rules out nearly every row, and more cheaply.
    return column_name(cells[0]) == names[0] and [column_name(cell) for cell in cells] == names


def _as_row(place: str, cells: list[str], names: list[str], source_of_names: str) -> Row:
    """The cells by name. Those missing at the end are blank, and one without a name must be blank."""
    row = Row()
    for position, cell in enumerate(cells):
        name = names[position] if position < len(names) else ""
        if name:
            row[name] = cell
        # An unnamed first column is the index that pandas writes.
        elif position > 0 and cell.strip():
            raise Misuse(
                f"{place}: {source_of_names} has no name for the cell {brief(cell)}. Remove any title above "
                "the header, and put quotes around cells that hold the separator."
            )
    for name in names[len(cells) :]:
        if name:
            row[name] = ""
    return row


def _split(name: str, text: str, usual_separator: str, width: int | None) -> list[_Record]:
    """The records that are not empty. `width` is the number of columns of a file without a header."""
    if declared := _DECLARED_SEPARATOR.match(text):
        separator = declared[1]
        text = text[declared.end() :]  # Its line break stays, so that lines keep their numbers.
        is_padded = False
    else:
        lines = _opening_lines(text)
        separator = _likeliest_separator(lines, usual_separator, width)
        is_padded = _is_padded(lines[0], separator)

    # Many programs write tab-separated files without quoting, so that a quote is only a character. Such a
    # file shows itself by being a regular table as it stands, which obeying its quotes would spoil.
    unquoted = None
    if separator == "\t" and '"' in text:
        unquoted = _split_at_every_tab(text)
    try:
        records = _split_with_quoting(name, text, separator, is_padded)
    except Misuse:
        if unquoted is None:
            raise
        return unquoted
    if unquoted is not None and len(records) < len(unquoted):
        return unquoted
    return records


def _opening_lines(text: str) -> list[str]:
    """The first lines that hold something, or one empty line. Quoted text is masked, with its separators."""
    opening = _QUOTED.sub("_", text[:_SAMPLED_CHARACTERS])
    lines = [line for line in opening.split("\n") if line.strip(" " + SEPARATORS)]
    return lines[:_SAMPLED_LINES] or [""]


def _likeliest_separator(lines: list[str], usual_separator: str, width: int | None) -> str:
    """The separator that gives the most rows as many cells as there are columns."""
    # A mark inside brackets, as in P(a|b), is part of a column's name.
    header = _BRACKETED.sub("_", lines[0])
    rows = lines[1:] if width is None else lines

    def merit(separator: str) -> tuple[int, bool, int]:
        per_row = header.count(separator) if width is None else width - 1
        if per_row == 0:
            return -1, False, 0
        fitting_rows = sum(1 for row in rows if row.count(separator) == per_row)
        # In a tie a bar loses, as it often separates values within a cell. Then more columns win.
        return fitting_rows, separator != "|", per_row

    # Of equals, max() takes the first.
    return max(usual_separator + SEPARATORS, key=merit)


def _is_padded(first_line: str, separator: str) -> bool:
    """Whether a space follows every separator, as in `id, prompt, answer`. It is then no part of a cell."""
    separators = first_line.count(separator)
    return separators > 0 and first_line.count(separator + " ") == separators


def _split_at_every_tab(text: str) -> list[_Record] | None:
    """A record for each line, whatever its quotes. None unless all have the same width, of two or more."""
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.replace('""', "").strip():
            records.append(_Record(number, line.split("\t")))
    widths = {len(record.cells) for record in records}
    if len(widths) != 1 or widths == {1}:
        return None
    return records


def _split_with_quoting(name: str, text: str, separator: str, is_padded: bool) -> list[_Record]:
    csv.field_size_limit(_LARGEST_CELL)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=is_padded, strict=True)
    records = []
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records.append(_Record(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Misuse(
            f"{name}, line {line}: {error}. A cell that opens with a quote must close with one, "
            'and a quote inside it is doubled ("").'
        ) from None
    return records
