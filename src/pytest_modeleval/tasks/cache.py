"""Caches what is slow to get from lm-eval, until what it came from changes.

lm-eval's tasks hold functions and data sets, so they are pickled. A pickle is good only for the code that
made it. So each one begins with a stamp of lm-eval's files and ours, and is ignored once that differs.
"""

import glob
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from pytest_modeleval.cache import Codec, folder_for_library, get_or_make
from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import digest

T = TypeVar("T")


def tasks_folder() -> Path:
    """Where the `datasets` library keeps its copies of tasks' local data."""
    return folder_for_library("tasks")


def installed() -> Path:
    """The folder of the lm-eval package."""
    spec = find_spec("lm_eval")
    if spec is None or spec.origin is None:
        raise Misuse("lm-eval's tasks need lm-eval. Install pytest-modeleval with its extra [lm-eval].")
    return Path(spec.origin).parent


def cached(
    key: object,
    make: Callable[[], T],
    is_current: Callable[[T], bool] = lambda _: True,
    can_keep: Callable[[T], bool] = lambda _: True,
) -> T:
    """`get_or_make` for something of lm-eval's. What cannot be pickled is made again each time."""
    # The code's stamp is not in the key, so that a new entry replaces the stale one, which may be large.
    return get_or_make(
        ["lm-eval", str(installed()), key],
        make,
        Codec(_pickle, _unpickle),
        is_current=is_current,
        can_keep=can_keep,
    )


def _pickle(value: Any) -> bytes:
    return _code_stamp() + pickle.dumps(value)


def _unpickle(data: bytes) -> Any:
    if not data.startswith(_code_stamp()):
        raise ValueError("it was pickled by other code")
    return pickle.loads(data.removeprefix(_code_stamp()))


@cache
def _code_stamp() -> bytes:
    lm_eval_files = glob.escape(str(installed()))
    our_files = glob.escape(str(Path(__file__).parents[1])) + "/**/*.py"
    return stamp([lm_eval_files, our_files]).encode()


def stamp(patterns: Iterable[str]) -> str:
    """A digest of the name, size and times of each file that these glob patterns match, or that is under one.

    `cp -p`, rsync and tar can give new content an old modification time, but not an old change time.
    """
    files = []
    for pattern in patterns:
        for match in glob.glob(pattern, recursive=True):  # noqa: PTH207
            for path in _files_at(os.path.realpath(match)):
                # It may have been removed meanwhile.
                with suppress(OSError):
                    status = os.stat(path)  # noqa: PTH116
                    files.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(sorted(files))


def _files_at(path: str) -> Iterator[str]:
    """The real path of a file, or of each file under a folder. Compiled Python is left out.

    lm-eval has 16,000 files, and every run looks at them. With `pathlib` that takes eight times as long.
    """
    try:
        entries = list(os.scandir(path))
    except OSError:
        if os.path.isfile(path) and not path.endswith(".pyc"):  # noqa: PTH113
            yield path
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_at(entry.path)
        elif entry.is_file() and not entry.name.endswith(".pyc"):
            yield os.path.realpath(entry) if entry.is_symlink() else entry.path
