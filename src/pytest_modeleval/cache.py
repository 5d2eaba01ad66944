"""The cache on disk, which keeps slow results between runs.

It holds models' replies, the results of sandboxed commands, data sets from the hub and lm-eval's tasks.
The same rules hold for all of them.

Keys
    A key is a JSON value that lists everything on which the result depends. Its digest names the entry.
Storage
    Entries are rows of one SQLite database, which threads and processes may share. Files that another
    program must open, such as compiled libraries, get a folder of their own beside it.
Damage
    Each row and each folder has a checksum. One that does not match counts as absent, and is made again.
Failure
    A cache that cannot be read is empty, and one that cannot be written keeps nothing. Either costs time,
    and neither raises an error or changes a result.

Most callers want `get_or_make`, or `get_or_make_folder`. The model host keeps a `Cache` open, because it
looks up thousands of replies and stores each one later, when it arrives.
"""

import atexit
import json
import os
import shutil
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from platformdirs import user_cache_dir

from pytest_modeleval.records import digest

T = TypeVar("T")

DATABASE = "replies.sqlite"
"""It holds every kind of entry, though most are replies."""
BUSY_SECONDS = 30
"""How long to wait for another process that is writing to the database."""
CHECKSUM_FILE = ".checksum"


def cache_folder() -> Path:
    """Where the cache is. Deleting it loses only time."""
    return Path(os.environ.get("MODELEVAL_CACHE") or user_cache_dir("pytest-modeleval"))


class Codec(NamedTuple):
    """Turns a value into bytes, and back. An entry that `decode` raises an error for counts as absent."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


JSON = Codec(encode=lambda value: json.dumps(value).encode(), decode=json.loads)


class Cache:
    """A connection to the database in `folder`. Threads may share it. It opens at its first use."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / DATABASE
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, name: str, codec: Codec = JSON) -> Any:
        """The value of an entry, or None if it is absent or damaged. `name` is the digest of its key."""
        rows = self._execute("SELECT value, checksum FROM entries WHERE key = ?", name)
        if not rows:
            return None
        data, checksum = rows[0]
        # SQLite does not notice a changed byte inside a value.
        if not isinstance(data, bytes) or checksum != _checksum(name, data):
            return None
        try:
            return codec.decode(data)
        except Exception:
            return None

    def put(self, name: str, value: Any, codec: Codec = JSON) -> None:
        """Store a value, if the cache can be written. `name` is the digest of its key."""
        data = codec.encode(value)
        self._execute("REPLACE INTO entries VALUES (?, ?, ?)", name, data, _checksum(name, data))

    def memo(self, key: Any, compute: Callable[[], Any]) -> Any:
        """The JSON value under `key`, computed if it is absent. This is the `Memo` that backends are given.

        Unlike `get_or_make` it takes no lock, since only one process of a run opens the model.
        """
        name = digest(["memo", key])
        # The value is kept in a list, so that None can be stored too.
        boxed = self.get(name)
        if boxed is None:
            # By way of JSON, so that the first caller gets what later ones will: a list for a tuple.
            boxed = json.loads(json.dumps([compute()]))
            self.put(name, boxed)
        return boxed[0]

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        """The rows that a statement gives, or none if it fails."""
        with self._lock:
            try:
                return self._connect().execute(statement, values).fetchall()
            # Damaged text cannot be decoded, and a value of over 2 GiB overflows.
            except (sqlite3.Error, OSError, UnicodeDecodeError, OverflowError) as error:
                self._disconnect()
                if _shows_damaged_file(error):
                    with suppress(OSError):
                        self._path.unlink()
                return []

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Replies and answer keys are private, and SQLite would create a file that everyone may read.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
            self._connection = sqlite3.connect(
                self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            # These are for speed. Write-ahead logging is unsafe in the network home folders of clusters.
            self._connection.execute("PRAGMA synchronous = OFF")
            self._connection.execute("PRAGMA journal_mode = TRUNCATE")
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB, checksum INTEGER)"
            )
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _shows_damaged_file(error: Exception) -> bool:
    # The low byte of an extended result code is its primary code.
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _checksum(name: str, data: bytes) -> int:
    """It covers the name too, so that one entry's data is never taken for another's."""
    return zlib.crc32(data, zlib.crc32(name.encode()))


def get_or_make(
    key: object,
    make: Callable[[], T],
    codec: Codec = JSON,
    *,
    is_current: Callable[[T], bool] = lambda _: True,
    can_keep: Callable[[T], bool] = lambda _: True,
) -> T:
    """The cached value for `key`, or else what `make` returns, which is then cached.

    Of several processes that ask at once, one makes the value and the others wait for it. Nothing is cached
    if `make` raises an error, or returns a value that fails `can_keep` or cannot be encoded. `is_current` is
    for dependencies that the key cannot list: a cached value that fails it is made again.
    """
    name = digest(key)
    with locked(name), closing(Cache(cache_folder())) as database:
        cached: T | None = database.get(name, codec)
        if cached is not None and is_current(cached):
            return cached
        value = make()
        if can_keep(value):
            # A codec may raise anything, as pickle does.
            with suppress(Exception):
                database.put(name, value, codec)
        return value


_checked_folders: dict[Path, Path] = {}
"""The folders that this process has checked or made: where each belongs, and where it is."""


def get_or_make_folder(key: object, make: Callable[[], Mapping[str, bytes]]) -> Path:
    """Like `get_or_make`, for files that must be opened by path. `make` gives each one's name and content.

    Any user may read and run the files, since the sandbox may run as another user. If the cache cannot be
    written, they are in a temporary folder that lasts as long as this process.
    """
    name = digest(key)
    in_cache = cache_folder().resolve() / "folders" / name
    folder = _checked_folders.get(in_cache)
    if folder is not None and folder.is_dir():
        return folder

    folder = in_cache
    with locked(name):
        if not _is_intact(folder):
            contents = make()
            try:
                _write_folder(folder, contents)
            except OSError:
                folder = _temporary_folder() / name
                _write_folder(folder, contents)
    _checked_folders[in_cache] = folder
    return folder


def _write_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    for file_name, data in contents.items():
        (folder / file_name).write_bytes(data)
        (folder / file_name).chmod(0o755)
    # This comes last, so that a process that is killed meanwhile leaves a folder that is not intact.
    checksums = {file_name: zlib.crc32(data) for file_name, data in contents.items()}
    (folder / CHECKSUM_FILE).write_bytes(digest(checksums).encode())


def _is_intact(folder: Path) -> bool:
    try:
        paths = [path for path in folder.iterdir() if path.name != CHECKSUM_FILE]
        checksums = {path.name: zlib.crc32(path.read_bytes()) for path in paths}
        return (folder / CHECKSUM_FILE).read_bytes() == digest(checksums).encode()
    except OSError:
        return False


def folder_for_library(name: str) -> Path:
    """A folder in which another library may keep a cache of its own. It is temporary if ours is read-only."""
    folder = cache_folder() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return _temporary_folder() / name


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="modeleval-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keep other processes from taking this name meanwhile. Where no lock can be had, go on without."""
    from filelock import FileLock

    # Subfolders keep any one folder from holding too many files.
    path = cache_folder() / "locks" / name[:2] / name
    with ExitStack() as stack:
        # filelock raises NotImplementedError on a file system that has no locks.
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path))
        yield
