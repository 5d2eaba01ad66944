"""Finds and reads the rows that a suite's `data` names: in tables, in text files or on the hub."""

import hashlib
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import encode, read_bytes, read_text, shown
from pytest_modeleval.records import Row, digest
from pytest_modeleval.suites import hub
from pytest_modeleval.suites.json_rows import rows_of_lines
from pytest_modeleval.suites.rows import Located, check_size
from pytest_modeleval.suites.schema import Data
from pytest_modeleval.suites.tables import COLUMNAR, read_rows

_WILDCARDS = frozenset("*?[")
_HUB_KEYS = ("config", "split", "revision")


class LoadedRows(NamedTuple):
    rows: list[Located]
    sha256: str
    """The hash of the data, which `modeleval freeze` writes into the suite."""
    commit: str | None = None
    """The revision of a data set on the hub."""


def is_remote(data: Data) -> bool:
    """Whether `data` is an address, and not a path."""
    return "://" in data.data


def load_rows(data: Data, path: Path, columns: Sequence[str] | None, key_prefix: str = "") -> LoadedRows:
    """The rows that `data` names, for the suite at `path`.

    `columns` is for files without a header. `key_prefix` is for messages, such as "fewshot." for that table.
    """
    if is_remote(data):
        _refuse_rows_key(data, path, key_prefix)
        text, commit = hub.fetch(data, shown(path))
        rows = rows_of_lines(data.data, text.split("\n"), unit="row")
        return LoadedRows(rows, hashlib.sha256(encode(text)).hexdigest(), commit)

    files = find_files(data.data, path, f"{key_prefix}data")
    _refuse_hub_keys(data, path, key_prefix)
    if any(file.suffix.lower() != ".json" for file in files):
        _refuse_rows_key(data, path, key_prefix)

    glob_root = _folder_before_wildcards(path.parent / Path(data.data).expanduser())
    rows = []
    for file in files:
        if file.suffix.lower() == ".txt":
            rows += _rows_of_text_file(file, glob_root)
        else:
            rows += read_rows(file, columns, data.rows)
    return LoadedRows(rows, data_hash(files))


def find_files(pattern: str, path: Path, key: str) -> list[Path]:
    """The files, sorted, that a name or glob stands for. It is the value of `key` in the suite at `path`."""
    written = Path(pattern).expanduser()
    target = path.parent / written
    # A file's own name may hold a wildcard, as in "results[1].csv".
    if target.is_file():
        return [target]

    files = []
    if _has_wildcard(pattern):
        # Path.glob takes only relative patterns.
        start = Path(target.anchor) if written.is_absolute() else path.parent
        matches = start.glob(str(target.relative_to(start)))
        files = sorted(match for match in matches if not match.is_dir())
    if files:
        return files

    advice = "For a folder, give a glob." if target.is_dir() else f"Paths start from {shown(path.parent)}/."
    raise Misuse(f"{shown(path)}: {key} = {pattern!r} names no file. {advice}")


def data_hash(files: Sequence[Path]) -> str:
    """The SHA-256 of one file, or a digest of several files' hashes.

    In text, CRLF counts as LF, since a checkout may change line ends.
    """
    hashes = []
    for file in files:
        content = read_bytes(file)
        if file.suffix.lower() not in COLUMNAR:
            content = content.replace(b"\r\n", b"\n")
        hashes.append(hashlib.sha256(content).hexdigest())
    return hashes[0] if len(hashes) == 1 else digest(hashes)


def _has_wildcard(text: str) -> bool:
    return not _WILDCARDS.isdisjoint(text)


def _folder_before_wildcards(pattern: Path) -> Path:
    """`docs`, for both `docs/**/*.txt` and `docs/a.txt`."""
    return Path(*takewhile(lambda part: not _has_wildcard(part), pattern.parent.parts))


def _rows_of_text_file(file: Path, glob_root: Path) -> list[Located]:
    """One row with the file's whole text, whose id is its path under `glob_root`. An empty file has none."""
    text = read_text(file)
    check_size(shown(file), len(text))
    if not text.strip():
        return []
    return [Located(shown(file), Row(id=file.relative_to(glob_root).as_posix(), text=text))]


def _refuse_rows_key(data: Data, path: Path, key_prefix: str) -> None:
    if data.rows is not None:
        raise _misplaced_key(f"{key_prefix}rows", "a .json file", data, path)


def _refuse_hub_keys(data: Data, path: Path, key_prefix: str) -> None:
    for key in _HUB_KEYS:
        if getattr(data, key) is not None:
            raise _misplaced_key(f"{key_prefix}{key}", f"{hub.PREFIX}OWNER/NAME", data, path)


def _misplaced_key(key: str, purpose: str, data: Data, path: Path) -> Misuse:
    return Misuse(f"{shown(path)}: {key} is for {purpose}, and the data is {data.data!r}. Remove it.")
