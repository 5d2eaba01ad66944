"""Tells whether files have changed, without reading them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.errors import RunStopped, some
from pytest_modeleval.files import shown


class Stamp(NamedTuple):
    """What the file system says of a file. Writing to the file changes it."""

    size: int
    inode: int
    modified_ns: int
    changed_ns: int
    """Unlike `modified_ns`, a program cannot set this back."""


def stamp_of(path: Path) -> Stamp | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return Stamp(stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)


def require_unchanged(files: Mapping[str, Path], stamps: Mapping[str, Stamp | None]) -> None:
    """Raises `RunStopped` if any file was written, added or removed since it got its stamp."""
    changed = [shown(path) for name, path in files.items() if stamp_of(path) != stamps[name]]
    if changed:
        raise RunStopped(
            f"{some(changed)} changed while the model was being loaded. "
            "Wait until the trainer has finished saving, or evaluate a copy."
        )
