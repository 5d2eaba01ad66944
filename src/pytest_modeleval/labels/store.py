"""Reads and writes the `labels/` folder, whose files hold one JSON object a line.

Each review appends to a new file of its own. So two raters never write to one file, git never has
to merge one, and a line that a crash cut short is always a file's last.

Any file may be deleted, to withdraw its labels, so none depends on another. Verdicts check a judge only
together with the sample that they were asked for, and so each file of them opens with a copy of it.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.labels.schema import FORMAT, Line, Rater, ReviewSample, Verdict, rater_name

FOLDER = Path("labels")
SUFFIX = ".labels.jsonl"

_RATER_LENGTH = 40
"""How many characters of a rater's name go into a file's name."""
_BYTE_ORDER_MARK = "\ufeff"
_REPAIR = "Restore the line from version control, or delete it."


def read_labels(folder: Path) -> list[Line]:
    """Every line of every label file, oldest first."""
    lines: list[Line] = []
    for of_file in _lines_by_file(folder):
        lines += of_file
    return sorted(lines, key=lambda line: line.time)


def _lines_by_file(folder: Path) -> list[list[Line]]:
    paths = label_files(folder)
    if not paths:
        return []
    adapter: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="kind")])
    return [list(_read_file(path, adapter)) for path in paths]


def label_files(folder: Path) -> list[Path]:
    """The files that hold labels, without hidden ones. The folder need not exist."""
    if not folder.is_dir():
        return []
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise Misuse(f"{shown(folder)}: cannot be read: {error.strerror}. Check its permissions.") from None
    return [path for path in paths if path.name.endswith(SUFFIX) and not path.name.startswith(".")]


def _read_file(path: Path, adapter: TypeAdapter[Line]) -> Iterator[Line]:
    # After a power cut, the part of a file that never reached the disk can read as zeros.
    texts = read_text(path).rstrip("\0").split("\n")
    for number, text in enumerate(texts, 1):
        text = text.lstrip(_BYTE_ORDER_MARK).strip()
        if not text:
            continue
        place = f"{shown(path)}, line {number}"
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            lacks_line_break = number == len(texts)
            if lacks_line_break and _is_start_of_one_line(text, error):
                return
            raise Misuse(f"{place}: {brief(text)} is not one JSON object. {_REPAIR}") from None
        if not isinstance(fields, dict) or not {"format", "time"} <= fields.keys():
            raise Misuse(f"{place}: {brief(text)} is not a label: it lacks a format or a time. {_REPAIR}")
        yield _validated(fields, place, adapter)


def _is_start_of_one_line(text: str, error: Exception) -> bool:
    """Whether broken JSON may be what a crash left of one line.

    Two lines that were run together are not. To skip those would lose a finished label.
    """
    follows_whole_object = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
    return text.startswith("{") and text.count('"format"') <= 1 and not follows_whole_object


def _validated(fields: dict[str, Any], place: str, adapter: TypeAdapter[Line]) -> Line:
    if isinstance(fields["format"], int) and fields["format"] > FORMAT:
        raise Misuse(
            f"{place}: the label is in format {brief(fields['format'])}, and this version reads format "
            f"{FORMAT}. Upgrade pytest-modeleval."
        )
    try:
        return adapter.validate_python(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        if error["type"] == "value_error":
            raise Misuse(f"{place}: {error['ctx']['error']}. {_REPAIR}") from None
        # An error's location starts with the line's kind, and is empty if the kind itself is wrong. For a
        # verdict it ends with the first type that was tried.
        field = ".".join(str(part) for part in error["loc"][1:] if part != "bool") or "kind"
        value = "" if error["type"] == "missing" else f" = {brief(error['input'])}"
        raise Misuse(f"{place}: {field}{value}. {error['msg']}. {_REPAIR}") from None


class LabelWriter:
    """Appends one rater's labels to a new file, which is made when the first of them comes."""

    def __init__(self, folder: Path, rater: str, human: bool) -> None:
        name = rater_name(rater)
        if not name or not name.isprintable():
            raise Misuse(f"{brief(rater)} cannot be a rater's name. Give a printable one with --rater.")
        self.folder = folder
        self.rater = Rater(name, human)
        self._path: Path | None = None
        self._size = 0
        """Of the file, as we left it."""
        self._sample: ReviewSample | None = None

    def use_sample(self, sample: ReviewSample) -> None:
        """Say which sample the coming labels are for. It is stored with the first of them.

        Labels that are stored already may count in this sample too, as they do under a new judge. They must
        not depend on this rater's file, which may never be made. The sample then also gets a file to itself.
        """
        if not sample.drawn:
            return
        self._sample = sample
        files = _lines_by_file(self.folder)
        has_own_file = any(len(lines) == 1 and sample.is_same_as(lines[0]) for lines in files)
        if not has_own_file and any(_needs_sample(lines, sample) for lines in files):
            _write(_new_path(self.folder, "sample", sample.time), [sample])

    def append(self, first: Line, *more: Line) -> Path:
        """The lines are on the disk, in the file that is returned, when this returns."""
        lines = [first, *more]
        path = self._untouched_file()
        if path is None:
            path = _new_path(self.folder, self.rater.name, first.time)
            if self._sample:
                lines.insert(0, self._sample)
        # A write that fails may leave half a line, so the next one must go to another file.
        self._path = None
        self._size = _write(path, lines)
        self._path = path
        return path

    def _untouched_file(self) -> Path | None:
        """Our file, unless it was deleted or edited. It may then lack its sample, or its last line break."""
        if self._path and self._path.exists() and self._path.stat().st_size == self._size:
            return self._path
        return None


def _needs_sample(lines: Sequence[Line], sample: ReviewSample) -> bool:
    """Whether a file has a person's label of a reply in the sample, and not the sample itself."""
    if any(sample.is_same_as(line) for line in lines):
        return False
    drawn = {(sample.suite, sample.rubric, reply.name) for reply in sample.drawn}
    by_people = [line for line in lines if isinstance(line, Verdict) and line.human]
    return any((label.suite, label.rubric, label.name) in drawn for label in by_people)


def _new_path(folder: Path, owner: str, time: datetime) -> Path:
    """DATE-OWNER-RANDOM.labels.jsonl, with only the ASCII letters and digits of the owner's name."""
    name = re.sub(r"[^a-z0-9]+", "-", owner).strip("-")[:_RATER_LENGTH] or "rater"
    return folder / f"{time:%Y-%m-%d}-{name}-{secrets.token_hex(4)}{SUFFIX}"


def _write(path: Path, lines: Sequence[Line]) -> int:
    """Append the lines, and return the file's size."""
    text = "".join(json.dumps(line.model_dump(), default=datetime.isoformat) + "\n" for line in lines)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
            return file.tell()
    except OSError as error:
        raise Misuse(
            f"{shown(path)}: cannot be written: {error.strerror}. Fix that, then try again."
        ) from None
