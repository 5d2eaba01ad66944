"""Writes a run's folder, and reads it back only if it is whole.

The manifest lists every other file with its hash, and is itself sealed by a digest. So an edited, missing or
half-written file is noticed, and the run does not open.
"""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import encode, read_bytes, shown, write_text
from pytest_modeleval.records import digest
from pytest_modeleval.runs import rows
from pytest_modeleval.runs.environment import environment
from pytest_modeleval.runs.schema import FORMAT, Manifest, Run, Subject

MANIFEST = "manifest.json"
REPORT_DATA = "report.json"
PROMOTED = ".promoted"
_RESTORE = "Restore the run from version control, or make it again."
_RUN_IN_FULL = (
    "Make it again with --modeleval-quick 0 and without early stop, which reuses any cached replies."
)


@dataclass(frozen=True)
class Attachments:
    """What is stored with a run and is not its own evidence.

    It is hashed with the rest, and not read here.
    """

    fields: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of manifest.json."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Further files: the text of each, by its name."""


NO_ATTACHMENTS = Attachments()


@dataclass(frozen=True)
class _ManifestFile:
    manifest: Manifest
    attached_fields: dict[str, Any]
    hashes: dict[str, str]
    """Of the run's other files, by name."""


def new_manifest(subject: Subject, **fields: Any) -> Manifest:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    usual = {"status": "finished", "id": uuid.uuid4().hex, "created": created, "environment": environment()}
    return Manifest.model_validate({"subject": subject} | usual | fields)


def is_run(path: Path) -> bool:
    """Whether `path` is a run's folder, and not a checkpoint with a manifest.json of its own."""
    path = _current(path)
    if (path / "config.json").exists():
        return False
    return (path / MANIFEST).is_file() or (path / rows.OUTPUTS).is_file()


def begin_run(folder: Path, manifest: Manifest) -> None:
    """Mark `folder` as holding a run that is under way."""
    # The files of an unfinished run stay listed until `write_run` replaces or removes them.
    _write_manifest(folder, _ManifestFile(manifest, {}, _hashes_in(folder)))


def write_run(
    folder: Path, run: Run, reports: Mapping[str, str], attachments: Attachments = NO_ATTACHMENTS
) -> None:
    """Store a run. The manifest goes last, so one that was cut short is never taken for finished."""
    files = {rows.ITEMS: rows.items_text(run), **rows.results_files(run.results), **attachments.files}
    hashes = {name: _hash(name, text) for name, text in files.items()}
    if REPORT_DATA in reports:
        hashes[REPORT_DATA] = _hash(REPORT_DATA, reports[REPORT_DATA])
    for name, text in {**files, **reports}.items():
        write_text(folder / name, text)
    remove_earlier_files(folder, keep=hashes)
    _write_manifest(folder, _ManifestFile(run.manifest, dict(attachments.fields), hashes))


def remove_earlier_files(folder: Path, keep: Collection[str]) -> None:
    """Remove the files that the manifest in `folder` lists, apart from those to `keep`."""
    outdated = _hashes_in(folder).keys() - set(keep)
    # Going by the folder's own listing keeps a manifest from naming a file elsewhere.
    for path in list(folder.iterdir()):
        if path.name in outdated:
            path.unlink()


def read_manifest(folder: Path) -> Manifest:
    return _read_manifest_file(folder, _current(folder) / MANIFEST).manifest


def load_run(folder: Path) -> Run:
    return load_with_attachments(folder)[0]


def load_finished_run(folder: Path) -> Run:
    """A run that can be compared: every item of its suites was scored."""
    run = load_run(folder)
    check_finished(folder, run.manifest)
    return run


def load_with_attachments(folder: Path) -> tuple[Run, Attachments]:
    stored = _read_manifest_file(folder, _current(folder) / MANIFEST)
    if stored.manifest.status == "running":
        raise Misuse(
            f"{shown(folder)}: the run has not finished. If it was stopped, repeat its command with "
            f"--modeleval-out {shown(folder)} --modeleval-resume."
        )
    files = _read_files(folder, stored.hashes)
    run = Run(stored.manifest, {name: {} for name in stored.manifest.suites}, rows.results_from(files))
    for item in rows.items_from(files[rows.ITEMS]):
        run.items[item.suite][item.id] = item
    own_files = (rows.ITEMS, rows.OUTPUTS, rows.SCORES, rows.CONFIDENCE, REPORT_DATA)
    attached_files = {name: text for name, text in files.items() if name not in own_files}
    return run, Attachments(stored.attached_fields, attached_files)


def check_finished(folder: Path, manifest: Manifest) -> None:
    """Raises `Misuse`, with what to do, unless the run in `folder` scored every item of its suites."""
    ways_out = {
        "incomplete": f"Repeat its command with --modeleval-out {shown(folder)} --modeleval-resume.",
        "partial": "Make it again without -k, -x, --lf or any other selection.",
        "shard": "Join the shards with modeleval merge.",
        "quick": f"It passed on a sample of its items. {_RUN_IN_FULL}",
    }
    if manifest.stopped_early:
        ways_out["partial"] = f"It stopped early, as {manifest.stopped_early} was worse. {_RUN_IN_FULL}"
    if manifest.status in ways_out:
        why = f" ({manifest.problems[0].rstrip('.')})" if manifest.problems else ""
        raise Misuse(
            f"{shown(folder)}: the run's status is {manifest.status!r}, not 'finished'{why}. "
            f"{ways_out[manifest.status]}"
        )


def _current(folder: Path) -> Path:
    """Where a run's files are.

    While `promote` replaces them, and if it was killed, they are in a subfolder.
    """
    return folder / PROMOTED if (folder / PROMOTED).is_dir() else folder


def _write_manifest(folder: Path, contents: _ManifestFile) -> None:
    fields = contents.manifest.model_dump() | contents.attached_fields | {"files": contents.hashes}
    # The seal must be of the values as a reader gets them back from JSON.
    fields = json.loads(json.dumps(fields))
    text = json.dumps(fields | {"seal": digest(fields)}, indent=1, ensure_ascii=False)
    write_text(folder / MANIFEST, text + "\n")


def _read_manifest_file(folder: Path, path: Path) -> _ManifestFile:
    if not path.is_file():
        raise Misuse(f"{shown(folder)}: not a stored run: there is no {MANIFEST} in it. Name a run's folder.")
    try:
        fields = json.loads(_read(path))
        version = fields["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Misuse(f"{shown(path)}: not the manifest of a run. {_RESTORE}") from None
    if version not in range(1, FORMAT + 1):
        raise Misuse(
            f"{shown(path)}: the run is in format {version!r}, and this version reads up to {FORMAT}. "
            "Upgrade pytest-modeleval."
        )
    seal = fields.pop("seal", None)
    if seal != digest(fields):
        raise Misuse(f"{shown(path)}: has been edited since the run was stored. {_RESTORE}")
    hashes = fields.pop("files")
    own_fields = {name: fields.pop(name) for name in Manifest.model_fields if name in fields}
    return _ManifestFile(Manifest.model_validate(own_fields), fields, hashes)


def _hashes_in(folder: Path) -> dict[str, str]:
    """What the manifest that lies directly in `folder` lists. Nothing if there is no sound one."""
    with suppress(Misuse):
        return _read_manifest_file(folder, folder / MANIFEST).hashes
    return {}


def _read_files(folder: Path, hashes: Mapping[str, str]) -> dict[str, str]:
    files = {}
    for name, expected in hashes.items():
        path = _current(folder) / name
        if not path.is_file():
            if name == REPORT_DATA:
                # A report can be made again, so it may be left out of version control.
                continue
            raise Misuse(f"{shown(path)}: is missing from the run. {_RESTORE}")
        files[name] = _read(path)
        if _hash(name, files[name]) != expected:
            raise Misuse(f"{shown(path)}: has been edited: its hash is not the one in {MANIFEST}. {_RESTORE}")
    return files


def _read(path: Path) -> str:
    """A run's file. git may have changed its line ends; any other damage shows in its hash."""
    return read_bytes(path).decode(errors="replace").replace("\r\n", "\n")


def _hash(name: str, text: str) -> str:
    if name == REPORT_DATA:
        # Formatters lay JSON out as they like; only its values count.
        try:
            return digest(json.loads(text))
        except ValueError:
            return ""
    return hashlib.sha256(encode(text)).hexdigest()
