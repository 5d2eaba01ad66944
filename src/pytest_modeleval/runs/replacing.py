"""Replaces the run in a folder, so that a crash at any moment leaves the old run or the new one.

No file system swaps two folders portably. So the new run is written to a hidden folder inside the old one,
and one rename makes it the one that readers take. Its files are then copied into place.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_modeleval.files import write_text
from pytest_modeleval.runs.folder import claimed, writing
from pytest_modeleval.runs.store import PROMOTED, remove_earlier_files

_DRAFT = ".draft"


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. The run that is written there then replaces the one in `folder`."""
    draft = folder / _DRAFT
    with claimed(folder / ".promoting"), writing(folder):
        shutil.rmtree(draft, ignore_errors=True)
        if (folder / PROMOTED).is_dir():
            _settle(folder)
        draft.mkdir()
        try:
            yield draft
            draft.rename(folder / PROMOTED)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        # The new run already counts. If the disk is full now, the next replacement completes this.
        with suppress(OSError):
            _settle(folder)


def _settle(folder: Path) -> None:
    """Copy the new run's files into place, and drop the hidden folder that held them."""
    new_files = {path.name: path for path in (folder / PROMOTED).iterdir() if not path.name.startswith(".")}
    remove_earlier_files(folder, keep=new_files)
    for name, path in new_files.items():
        write_text(folder / name, path.read_bytes().decode())
    # Renamed first, so that no reader meets it half removed.
    shutil.rmtree((folder / PROMOTED).rename(folder / _DRAFT))
