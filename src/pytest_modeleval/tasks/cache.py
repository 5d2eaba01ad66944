"""Keeps what is slow to get from lm-eval, until what it came from changes."""

import glob
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import cache_folder
from pytest_modeleval.records import digest

T = TypeVar("T")


def tasks_folder() -> Path:
    return cache_folder() / "tasks"


def installed() -> Path:
    """lm-eval's folder."""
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
    """What `make` gives. A kept value serves while it `is_current`, and neither lm-eval nor we change."""
    path = tasks_folder() / digest([str(installed()), key])
    path.parent.mkdir(parents=True, exist_ok=True)
    # One of xdist's workers makes it, and the others wait.
    with FileLock(path.with_suffix(".lock")):
        # A file that is absent or damaged is made again. Unpickling may raise anything.
        with suppress(Exception), path.open("rb") as file:
            if pickle.load(file) == _code_stamp():
                kept: T = pickle.load(file)
                if is_current(kept):
                    return kept
        value = make()
        # Not every task's code can be pickled.
        with suppress(Exception):
            if can_keep(value):
                path.write_bytes(pickle.dumps(_code_stamp()) + pickle.dumps(value))
        return value


@cache
def _code_stamp() -> str:
    ours = glob.escape(str(Path(__file__).parents[1])) + "/**/*.py"
    return stamp([glob.escape(str(installed())), ours])


def stamp(patterns: Iterable[str]) -> str:
    """A digest of the name, size and times of each file in or under these paths.

    `cp -p`, rsync and tar can give new content an old modification time, but not an old change time.
    """
    matches = [Path(match) for pattern in patterns for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    paths = [path for match in matches for path in (match, *match.rglob("*")) if path.suffix != ".pyc"]
    files = []
    for path in filter(Path.is_file, paths):
        status = path.stat()
        files.append((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(sorted(files))
