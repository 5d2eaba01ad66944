"""The folder that keeps a search's runs, and how a search that was stopped resumes.

The same command has the same folder. When it is repeated, no kept verdict is believed as it stands: weights
may have been retrained in place, and a suite, a baseline, a default or a file that a scorer reads may have
been edited. Only pytest knows all that a verdict rests on. So each run is made again, and replaces the kept
one. That generates nothing which the cache holds, and the cache knows weights by their content.
A repeated search may take another path. It then hides the earlier runs that it did not make again, which a
`modeleval history DIR/*` would take for its own.

An endpoint's or a function's replies are cached under the id of their run. With `--modeleval-resume`, by
which the user says that those have not changed, each run takes over the id of the one that it replaces. That
goes back no further than the last search without the option, before which they may have been others.
"""

import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_text, shown, write_text
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import digest
from pytest_modeleval.runs.folder import LOCK, short_name, writing
from pytest_modeleval.runs.schema import Manifest
from pytest_modeleval.runs.store import MANIFEST, begin_run, read_manifest
from pytest_modeleval.training.bisect.words import Job

RESUME = "--modeleval-resume"
_STATE = ".bisect.json"


def default_folder(job: Job) -> Path:
    words = [word for word in job.pytest_words if word not in (RESUME, "--modeleval-fresh")]
    return Path("runs", f"bisect-{digest([job.checkpoints, job.baselines, words])[:8]}")


class KeptRuns:
    def __init__(self, folder: Path, job: Job) -> None:
        """Raises `Misuse` if `folder` holds anything but a search of these checkpoints."""
        self._folder, self._checkpoints = folder, job.checkpoints
        self._on_disk = self._read_state()
        self._begun = self._on_disk if RESUME in job.pytest_words else []
        """The positions of the runs that this search has begun, or the one that it resumes."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self._folder / LOCK, blocking=False)
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise Misuse(f"{shown(self._folder)}: another bisect is writing there.") from None
        try:
            yield
        finally:
            (self._folder / LOCK).unlink(missing_ok=True)
            lock.release()
            if not _visible_names(self._folder):
                (self._folder / _STATE).unlink(missing_ok=True)
                with suppress(OSError):
                    self._folder.rmdir()

    @contextmanager
    def folder_for(self, position: int) -> Iterator[Path]:
        """Yield the folder for a checkpoint's run. If none is stored there, the kept run is put back."""
        folder = self._folder_of(position)
        set_aside = _hidden(folder)
        state_before, is_refused = self._on_disk, False
        to_resume = _run_to_resume(folder) if position in self._begun else None

        with writing(folder):
            shutil.rmtree(set_aside, ignore_errors=True)
            if folder.exists():
                folder.rename(set_aside)
            if to_resume:
                folder.mkdir()
                begin_run(folder, to_resume.model_copy(update={"status": "running"}))
            self._begun = sorted({*self._begun, position})
            self._write_state(self._begun)
        try:
            yield folder
        except Misuse:
            is_refused = True
            raise
        finally:
            if is_refused or not (folder / MANIFEST).exists():
                self._write_state(state_before)
                shutil.rmtree(folder, ignore_errors=True)
                if set_aside.exists():
                    set_aside.rename(folder)
            shutil.rmtree(set_aside, ignore_errors=True)

    def hide_all_but(self, positions: Collection[int]) -> None:
        for position in range(len(self._checkpoints)):
            folder = self._folder_of(position)
            if position not in positions and folder.exists():
                with writing(folder):
                    shutil.rmtree(_hidden(folder), ignore_errors=True)
                    folder.rename(_hidden(folder))

    def _folder_of(self, position: int) -> Path:
        # The number tells `a/final` from `b/final`, and has a shell list the runs oldest first.
        number = str(position + 1).zfill(len(str(len(self._checkpoints))))
        return self._folder / f"{number}-{short_name(self._checkpoints[position])}"

    def _read_state(self) -> list[int]:
        if not self._folder.exists() or (self._folder.is_dir() and not _visible_names(self._folder)):
            return []
        with suppress(Misuse, ValueError, KeyError, TypeError):
            state = json.loads(read_text(self._folder / _STATE))
            if state["checkpoints"] == self._checkpoints:
                return list(state["begun"])
        raise Misuse(
            f"{shown(self._folder)}: holds something other than a bisect of these checkpoints, and is left "
            "as it is. Name another folder with --out."
        )

    def _write_state(self, begun: Sequence[int]) -> None:
        self._on_disk = list(begun)
        write_text(
            self._folder / _STATE, json.dumps({"checkpoints": self._checkpoints, "begun": self._on_disk})
        )


def _hidden(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}")


def _visible_names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.name.startswith(".")]


def _run_to_resume(folder: Path) -> Manifest | None:
    """The kept run, if it asked an endpoint or a function in any role. Other replies need no run's id."""
    if not (folder / MANIFEST).is_file():
        return None
    manifest = read_manifest(folder)
    models = [manifest.subject.model]
    models += [record.judge for _, _, record in manifest.metrics() if record.judge]
    models += [suite.user.model for suite in manifest.suites.values() if suite.user and suite.user.model]
    if any(backend_of(model).weights_change_unseen for model in models):
        return manifest
    return None
