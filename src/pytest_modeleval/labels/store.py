"""The `labels/` folder: what raters said of replies. labels/README.md gives the format.

Each review appends to a new file of its own. So two raters never write to one file, git never has
to merge one, and a line that a crash cut short is always a file's last.
"""

import json
import os
import re
import secrets
import unicodedata
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
    model_serializer,
)

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.records import Item, Reply, Schema, digest
from pytest_modeleval.runs.identity import wording

FOLDER = Path("labels")
FORMAT = 1
SUFFIX = ".labels.jsonl"
_REPAIR = "Restore the line from version control, or delete it."

Hash = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


def short_hash(*values: object) -> str:
    return digest(values)[:16]


def item_hash(item: Item, *more: object) -> str:
    return short_hash(*wording(item), *more)


def reply_hash(reply: Reply) -> str:
    return short_hash(reply.output, reply.turn_outputs, reply.tool_calls)


def rater_name(name: str) -> str:
    """The name in one spelling, so that "Kim " and "kim" are never two raters who agree."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class _Line(Schema):
    format: int = Field(default=FORMAT, ge=1, strict=True)
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    suite: str


class _Label(_Line):
    rater: Annotated[str, AfterValidator(rater_name)]
    human: StrictBool
    id: str
    item: Hash


class Verdict(_Label):
    """Whether a reply meets a rubric. It holds whichever model is the judge."""

    kind: Literal["verdict"] = "verdict"
    rubric: Hash
    reply: Hash
    value: StrictBool
    imported: StrictBool = False
    """It came from a table, so we do not know how its reply was chosen for labelling."""

    @model_serializer(mode="wrap")
    def _as_stored(self, usual: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """Only an imported label has the field."""
        return {name: value for name, value in usual(self).items() if name != "imported" or value}


class Preference(_Label):
    """The better of two replies."""

    kind: Literal["choice"] = "choice"
    replies: tuple[Hash, Hash]
    better: Hash | None
    """None is a tie."""


class Span(Schema):
    start: int
    end: int
    text: str


class Marks(_Label):
    """The slop in a reply, which may be none."""

    kind: Literal["marks"] = "marks"
    reply: Hash
    spans: tuple[Span, ...]


class Drawn(Schema):
    id: str
    item: Hash
    reply: Hash
    category: str | None
    verdict: StrictBool
    stratum: int = Field(ge=1)
    """How many replies in the pool have this category and verdict."""


class ReviewSample(_Line):
    """The replies that were put before raters, and what one judge had said of them."""

    kind: Literal["sample"] = "sample"
    metric: str
    rubric: Hash
    judge: Hash
    code: Literal["bytes", "syntax"] = "bytes"
    """Whether `judge` covers the user's own code by its files' bytes or by its syntax."""
    pool: Hash
    """Names all the replies and verdicts that it was drawn from."""
    yes: int = Field(ge=0)
    no: int = Field(ge=0)
    drawn: tuple[Drawn, ...]


Line = Verdict | Preference | Marks | ReviewSample


def read_labels(folder: Path) -> list[Line]:
    """Every line of every label file, oldest first."""
    if not folder.is_dir():
        return []
    try:
        paths = sorted(p for p in folder.iterdir() if p.name.endswith(SUFFIX) and p.name[0] != ".")
    except OSError as error:
        raise Misuse(f"{shown(folder)}: cannot be read: {error.strerror}. Check its permissions.") from None
    if not paths:
        return []
    adapter: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="kind")])
    return sorted((line for path in paths for line in _lines(path, adapter)), key=lambda line: line.time)


def _lines(path: Path, adapter: TypeAdapter[Line]) -> Iterator[Line]:
    # After a power cut, the part of a file that never reached the disk can read as zeros.
    texts = read_text(path).rstrip("\0").split("\n")
    for number, text in enumerate(texts, 1):
        if not (text := text.lstrip("\ufeff").strip()):
            continue
        place = f"{shown(path)}, line {number}"
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError) as error:
            glued = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
            if number == len(texts) and text[0] == "{" and text.count('"format"') < 2 and not glued:
                return
            raise Misuse(f"{place}: {brief(text)} is not one JSON object. {_REPAIR}") from None
        if not isinstance(stored, dict) or not {"format", "time"} <= stored.keys():
            raise Misuse(f"{place}: {brief(text)} is not a label: it lacks a format or a time. {_REPAIR}")
        if isinstance(stored["format"], int) and stored["format"] > FORMAT:
            raise Misuse(
                f"{place}: the label is in format {brief(stored['format'])}, and this version reads format "
                f"{FORMAT}. Upgrade pytest-modeleval."
            )
        try:
            yield adapter.validate_python(stored)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            field = ".".join(map(str, first["loc"][1:])) or "kind"
            value = "" if first["type"] == "missing" else f" = {brief(first['input'])}"
            raise Misuse(f"{place}: {field}{value}. {first['msg']}. {_REPAIR}") from None


class LabelWriter:
    """Appends one rater's labels to a new file. A line is on the disk when `append` returns."""

    def __init__(self, folder: Path, rater: str, human: bool) -> None:
        self.folder, self.rater, self.human = folder, rater_name(rater), human
        self._path: Path | None = None
        if not self.rater or not self.rater.isprintable():
            raise Misuse(f"{brief(rater)} cannot be a rater's name. Give a printable one with --rater.")

    def append(self, line: Line, *more: Line) -> None:
        name = re.sub(r"[^a-z0-9]+", "-", self.rater).strip("-")[:40] or "rater"
        path = self._path or self.folder / f"{line.time:%Y-%m-%d}-{name}-{secrets.token_hex(4)}{SUFFIX}"
        # A write that fails may leave half a line, so the next one must go to another file.
        self._path = None
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                texts = (json.dumps(each.model_dump(), default=datetime.isoformat) for each in (line, *more))
                file.write("".join(f"{text}\n" for text in texts).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise Misuse(
                f"{shown(path)}: cannot be written: {error.strerror}. Fix that, then try again."
            ) from None
        self._path = path
