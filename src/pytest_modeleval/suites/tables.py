"""Reads the rows of a table that a user brings, such as a suite's data, a file of replies or some labels.

The file's suffix says which reader is used.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.suites.delimited import rows_of_cells
from pytest_modeleval.suites.json_rows import rows_of_document, rows_of_lines
from pytest_modeleval.suites.rows import MARKDOWN_FENCE, Located

COLUMNAR = (".parquet", ".arrow")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", *COLUMNAR)

_USUAL_SEPARATOR = {".csv": ",", ".tsv": "\t"}


def read_rows(path: Path, columns: Sequence[str] | None = None, key: str | None = None) -> list[Located]:
    """Every row that is not empty.

    `columns` names the columns of a file without a header, and `key` the list of rows in a JSON object.
    """
    name = shown(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise Misuse(f"{name}: {suffix or 'this'!r} files cannot be read. Save it as {', '.join(SUFFIXES)}.")
    if suffix in COLUMNAR:
        return rows_of_lines(name, _columnar_lines(path), unit="row")

    text = _without_fence(read_text(path))
    if suffix in _USUAL_SEPARATOR:
        return rows_of_cells(name, text, _USUAL_SEPARATOR[suffix], columns)
    if suffix == ".json":
        return rows_of_document(name, text, key, columns)
    # Not splitlines(): U+2028 may stand unescaped inside a JSON string.
    return rows_of_lines(name, text.split("\n"), unit="line", columns=columns)


def _columnar_lines(path: Path) -> Iterator[str]:
    try:
        from pytest_modeleval.suites.columnar import file_lines
    except ImportError as error:
        raise Misuse(f"{shown(path)}: {error}. Run: pip install 'pytest-modeleval[data]'") from None
    return file_lines(path)


def _without_fence(text: str) -> str:
    """The text without a Markdown fence around all of it, as a chat would give it.

    Its lines keep their numbers.
    """
    opening = MARKDOWN_FENCE.match(text)
    if not opening:
        return text
    marks = opening["marks"]
    rest = text[opening.end() :]
    if not rest.startswith("\n") or not text.rstrip().endswith("\n" + marks):
        return text
    blank_lines_above = "\n" * opening[0].count("\n")
    return blank_lines_above + rest.rstrip().removesuffix(marks)
