"""Reads and writes the `labels/` folder, whose files hold one JSON object a line.

Each review appends to a new file of its own. So two raters never write to one file, git never has
to merge one, and a line that a crash cut short is always a file's last.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.labels.schema import FORMAT, Line, Rater, rater_name

FOLDER = Path("labels")
SUFFIX = ".labels.jsonl"

_RATER_LENGTH = 40
"""How many characters of a rater's name go into a file's name."""
_BYTE_ORDER_MARK = "\ufeff"
_REPAIR = "Restore the line from version control, or delete it."


def read_labels(folder: Path) -> list[Line]:
    """Every line of every label file, oldest first."""
    paths = label_files(folder)
    if not paths:
        return []
    adapter: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="kind")])
    lines: list[Line] = []
    for path in paths:
        lines += _read_file(path, adapter)
    return sorted(lines, key=lambda line: line.time)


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

    def append(self, *lines: Line) -> None:
        """The lines are on the disk when this returns."""
        if not lines:
            return
        path = self._path or self._new_path(lines[0].time)
        text = "".join(json.dumps(line.model_dump(), default=datetime.isoformat) + "\n" for line in lines)
        # A write that fails may leave half a line, so the next one must go to another file.
        self._path = None
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise Misuse(
                f"{shown(path)}: cannot be written: {error.strerror}. Fix that, then try again."
            ) from None
        self._path = path

    def _new_path(self, time: datetime) -> Path:
        """DATE-RATER-RANDOM.labels.jsonl, with only the ASCII letters and digits of the rater's name."""
        rater = re.sub(r"[^a-z0-9]+", "-", self.rater.name).strip("-")[:_RATER_LENGTH] or "rater"
        return self.folder / f"{time:%Y-%m-%d}-{rater}-{secrets.token_hex(4)}{SUFFIX}"
