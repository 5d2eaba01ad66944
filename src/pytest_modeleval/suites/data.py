"""Finds the rows that a suite names: in tables, in text files or on the hub."""

import hashlib
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import encode, read_bytes, read_text, shown
from pytest_modeleval.records import Row, digest
from pytest_modeleval.suites import hub
from pytest_modeleval.suites.rows import Located, check_size
from pytest_modeleval.suites.schema import Data
from pytest_modeleval.suites.tables import COLUMNAR, json_rows, read_rows

WILDCARDS = set("*?[")


class Rows(NamedTuple):
    rows: list[Located]
    sha256: str
    commit: str | None = None
    """The revision of a data set on the hub."""


def load_rows(data: Data, path: Path, columns: Sequence[str] | None, table: str = "") -> Rows:
    """The rows for the suite at `path`. `table` is what precedes the keys' names in it."""
    where = shown(path)
    if "://" in data.data:
        _refuse_keys(data, f"{where}: {table}", "rows")
        text, commit = hub.fetch(data, where)
        rows = json_rows(data.data, text.split("\n"), "row")
        return Rows(rows, hashlib.sha256(encode(text)).hexdigest(), commit)
    files = find_files(data.data, path, f"{table}data")
    _refuse_keys(data, f"{where}: {table}", "config", "split", "revision")
    if any(file.suffix.lower() != ".json" for file in files):
        _refuse_keys(data, f"{where}: {table}", "rows")
    pattern = path.parent / Path(data.data).expanduser()
    top = Path(*takewhile(WILDCARDS.isdisjoint, pattern.parent.parts))
    rows = []
    for file in files:
        rows += _document(file, top) if file.suffix.lower() == ".txt" else read_rows(file, columns, data.rows)
    return Rows(rows, data_hash(files))


def _refuse_keys(data: Data, opening: str, *keys: str) -> None:
    if key := next((key for key in keys if getattr(data, key) is not None), None):
        purpose = "a .json file" if key == "rows" else f"{hub.PREFIX}OWNER/NAME"
        raise Misuse(f"{opening}{key} is for {purpose}, and the data is {data.data!r}. Remove it.")


def _document(file: Path, top: Path) -> list[Located]:
    """A text file as a row, whose id is its path under `top`. An empty file gives none."""
    text = read_text(file)
    check_size(shown(file), len(text))
    return [Located(shown(file), Row(id=file.relative_to(top).as_posix(), text=text))] if text.strip() else []


def find_files(pattern: str, path: Path, key: str) -> list[Path]:
    """The files that a key of the suite at `path` names."""
    whole = path.parent / Path(pattern).expanduser()
    if whole.is_file():
        return [whole]
    start = Path(whole.anchor) if Path(pattern).expanduser().is_absolute() else path.parent
    matches = start.glob(str(whole.relative_to(start))) if WILDCARDS & set(pattern) else ()
    if not (found := sorted(match for match in matches if not match.is_dir())):
        advice = (
            "For a folder, give a glob." if whole.is_dir() else f"Paths start from {shown(path.parent)}/."
        )
        raise Misuse(f"{shown(path)}: {key} = {pattern!r} names no file. {advice}")
    return found


def data_hash(files: Sequence[Path]) -> str:
    """The SHA-256 of the data. In text, line ends count as LF, since a checkout may change them."""
    hashes = []
    for file in files:
        data = read_bytes(file)
        same = data if file.suffix.lower() in COLUMNAR else data.replace(b"\r\n", b"\n")
        hashes.append(hashlib.sha256(same).hexdigest())
    return hashes[0] if len(hashes) == 1 else digest(hashes)
