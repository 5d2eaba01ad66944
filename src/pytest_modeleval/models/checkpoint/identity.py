"""Identifies a checkpoint by the content of its files, wherever it lies and whatever it is called.

Hashing gigabytes of weights takes seconds, so each file's hash is cached under its path and its stamp.
"""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.models.backend import Memo
from pytest_modeleval.models.checkpoint.stamps import Stamp, require_unchanged
from pytest_modeleval.records import digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint

_CLOCK_TICK_NS = 2 * 10**9
"""Some file systems keep times only to this precision."""


class Hashes(NamedTuple):
    whole: str
    """Of every file that inference reads."""
    tokenizer: str
    """Of the tokenizer's and the chat template's files alone."""


def hash_checkpoint(checkpoint: "Checkpoint", memo: Memo) -> Hashes:
    """Raises `RunStopped` if a file changes before it is done."""
    hashes = hash_files(checkpoint.files, checkpoint.stamps, memo)
    tokenizer_hashes = {name: value for name, value in hashes.items() if name.startswith("tokenizer/")}
    return Hashes(digest(hashes), digest(tokenizer_hashes))


def hash_files(
    files: Mapping[str, Path], stamps: Mapping[str, Stamp | None], memo: Memo
) -> dict[str, str | None]:
    """By name, each file's hash, or None if it is absent. Raises `RunStopped` if one changes meanwhile."""
    hashes: dict[str, str | None] = {}
    for name, path in files.items():
        stamp = stamps[name]
        hashes[name] = None if stamp is None else _cached_hash(path, stamp, memo)
    require_unchanged(files, stamps)
    return hashes


def _cached_hash(path: Path, stamp: Stamp, memo: Memo) -> str:
    # A file that was written this very moment could be written again under the same stamp.
    if abs(time.time_ns() - stamp.changed_ns) < _CLOCK_TICK_NS:
        return _hash_file(path)
    return str(memo(["file hash", str(path), *stamp], lambda: _hash_file(path)))


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the file.") from None
