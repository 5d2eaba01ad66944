"""Gives one run sole use of its output folder."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.runs.schema import Manifest
from pytest_modeleval.runs.store import MANIFEST, read_manifest

LOCK = ".lock"


def short_name(model: str) -> str:
    """A model's name, as a part of a folder's."""
    without_revision = model.partition("@")[0].rstrip("/\\")
    # What follows the last separator of a path, a hub id, `URL#name` or `py:module:function`.
    last_part = re.split(r"[/\\#:]", without_revision)[-1]
    return re.sub(r"[^\w.]+", "-", last_part).strip("-.")[:60] or "model"


def new_folder(model: str) -> Path:
    """Make `runs/<time>-<model>`."""
    stem = f"{datetime.now():%Y-%m-%d-%H%M%S}-{short_name(model)}"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}").absolute()
        with writing(folder), suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def unfinished_run(folder: Path) -> Manifest | None:
    """The run in `folder` that may be resumed. Anything else in it is refused."""
    another = "Give another folder."
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise Misuse(f"{shown(folder)}: is a file, so a run cannot be stored there. {another}")
    if not (folder / MANIFEST).exists():
        if others := sorted(path.name for path in folder.iterdir() if not path.name.startswith(".")):
            raise Misuse(
                f"{shown(folder)}: holds {others[0]} and is not a run, so none is stored there. {another}"
            )
        return None
    manifest = read_manifest(folder)
    if manifest.status not in ("running", "incomplete"):
        raise Misuse(
            f"{shown(folder)}: already holds a run ({manifest.status}), which is never overwritten. "
            "Give another folder. To replace a baseline, then run `modeleval promote`."
        )
    return manifest


@contextmanager
def claimed(folder: Path) -> Iterator[Manifest | None]:
    """Lock `folder`, and yield the unfinished run in it, if any."""
    unfinished_run(folder)
    lock = FileLock(folder / LOCK, blocking=False, thread_local=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise Misuse(f"{shown(folder)}: another run is writing there. Give another folder.") from None
    try:
        yield unfinished_run(folder)
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        # This fails unless the folder is empty, as it is when no run was stored.
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failure to write in `folder` into `Misuse`."""
    try:
        yield
    except OSError as error:
        raise Misuse(f"{shown(folder)}: cannot be written: {error.strerror}. Give another folder.") from None
