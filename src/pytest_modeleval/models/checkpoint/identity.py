"""Identifies a checkpoint by the content of its files, wherever it lies and whatever it is called.

Hashing gigabytes of weights takes seconds, so each file's hash is cached under its path and its stamp.
A file's SHA-256 cannot be split among cores. So several files are hashed at once, and while one block of a
file is hashed, the next is read. `start_hashing` lets the caller do other work meanwhile.
"""

import hashlib
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from io import RawIOBase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.models.backend import Memo
from pytest_modeleval.models.checkpoint.stamps import Stamp, require_unchanged
from pytest_modeleval.records import digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint

_CLOCK_TICK_NS = 2 * 10**9
"""Some file systems keep times only to this precision."""

_FILES_AT_ONCE = 8

_BLOCK_BYTES = 64 * 2**20
"""After each block, a thread waits some milliseconds for the interpreter if another is importing. With the
usual blocks of 256 KiB, those waits would take far longer than the hashing."""

_LARGE_BYTES = 2**30
"""Hashing so much takes about a second."""

_hashers = ThreadPoolExecutor(_FILES_AT_ONCE)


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

    def hash_of(name: str) -> str | None:
        stamp = stamps[name]
        return None if stamp is None else _cached_hash(files[name], stamp, memo)

    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        hashes = dict(zip(files, pool.map(hash_of, files), strict=True))
    require_unchanged(files, stamps)
    return hashes


def start_hashing(checkpoint: "Checkpoint", memo: Memo) -> bool:
    """If much is unknown, hash it in the background for `hash_checkpoint`. Says whether that is under way.

    It may be called again, to see whether that is still so.
    """
    unknown = []
    for name, stamp in checkpoint.stamps.items():
        if stamp and not _is_cached(checkpoint.files[name], stamp, memo):
            unknown.append((checkpoint.files[name], stamp))
    if sum(stamp.size for _, stamp in unknown) < _LARGE_BYTES:
        return False
    hashes = [_hash_once_settled(path, stamp) for path, stamp in unknown]
    return not all(hashed.done() for hashed in hashes)


def wait_until_settled(checkpoint: "Checkpoint") -> None:
    """From then on, no file can change unseen. So what is read before its hash is known still fits that."""
    time.sleep(max(_seconds_until_settled(stamp) for stamp in checkpoint.stamps.values() if stamp))


def _seconds_until_settled(stamp: Stamp) -> float:
    """A file that was written this very moment could be written again under the same stamp."""
    age = time.time_ns() - stamp.changed_ns
    return (_CLOCK_TICK_NS - age) / 10**9 if abs(age) < _CLOCK_TICK_NS else 0


def _key(path: Path, stamp: Stamp) -> list[str | int]:
    return ["file hash", str(path), *stamp]


def _cached_hash(path: Path, stamp: Stamp, memo: Memo) -> str:
    if _seconds_until_settled(stamp):
        return _hash_file(path, stamp)
    return str(memo(_key(path, stamp), lambda: _hash_once_settled(path, stamp).result()))


def _is_cached(path: Path, stamp: Stamp, memo: Memo) -> bool:
    def give_up() -> NoReturn:
        raise LookupError

    try:
        memo(_key(path, stamp), give_up)
    except LookupError:
        return False
    return True


@cache
def _hash_once_settled(path: Path, stamp: Stamp) -> Future[str]:
    """Once in a process, even if the cache on disk cannot be written."""

    def wait_and_hash() -> str:
        # A trainer may have saved it just now, and only the hashes of files that have settled are kept.
        time.sleep(_seconds_until_settled(stamp))
        return _hash_file(path, stamp)

    return _hashers.submit(wait_and_hash)


def _hash_file(path: Path, stamp: Stamp) -> str:
    try:
        with path.open("rb", buffering=0) as file:
            if stamp.size <= _BLOCK_BYTES:
                return hashlib.sha256(file.readall()).hexdigest()
            return _hash_in_blocks(file)
    except OSError as error:
        raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the file.") from None


def _hash_in_blocks(file: RawIOBase) -> str:
    hashed = hashlib.sha256()
    block, next_block = (memoryview(bytearray(_BLOCK_BYTES)) for _ in range(2))
    with ThreadPoolExecutor(1) as reader:
        length = file.readinto(block)
        while length:
            reading = reader.submit(file.readinto, next_block)
            hashed.update(block[:length])
            length = reading.result()
            block, next_block = next_block, block
    return hashed.hexdigest()
