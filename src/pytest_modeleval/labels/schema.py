"""The lines of a label file, and the hashes by which they name items and replies.

Users commit these files, so a hash must never change: their labels would stop matching, without any error.
The `labels/README.md` at the top of the repository describes the format for them.
"""

import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    StrictBool,
    StrictInt,
    model_serializer,
    model_validator,
)

from pytest_modeleval.records import Item, Reply, Schema, digest
from pytest_modeleval.runs.identity import wording

FORMAT = 2
"""The newest that can be read. It adds verdicts that are numbers, and `fills_in`.

A line that has neither is written in format 1.
"""
HASH_DIGITS = 16

Hash = Annotated[str, Field(pattern=f"^[0-9a-f]{{{HASH_DIGITS}}}$")]
Value = StrictBool | StrictInt
"""A verdict: yes or no, a mark, or 1, 0 or -1 for a reply that is better than, like or worse than another."""


def format_for(value: int, fills_in: bool = False) -> int:
    """The format of a line that holds this verdict."""
    return 1 if isinstance(value, bool) and not fills_in else 2


def short_hash(*values: object) -> str:
    return digest(values)[:HASH_DIGITS]


def item_hash(item: Item, *more: object) -> str:
    """A hash of the item's wording, and of anything `more` that a label depends on."""
    return short_hash(*wording(item), *more)


def reply_hash(reply: Reply) -> str:
    return short_hash(reply.output, reply.turn_outputs, reply.tool_calls)


class ReplyName(NamedTuple):
    """How a label names a reply within a suite. Equal replies to one item share a name, in every run."""

    id: str
    """The item's."""
    item: str
    """A hash, so that an item's labels end when it is reworded."""
    reply: str
    """A hash too."""


def rater_name(name: str) -> str:
    """The name in one spelling, so that "Kim " and "kim" are never two raters who agree."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Rater(NamedTuple):
    """Who gave a label. A person and a model of the same name are two raters."""

    name: str
    human: bool

    def __str__(self) -> str:
        return self.name if self.human else f"{self.name} (a model)"


class _Line(Schema):
    format: int = Field(default=1, ge=1, strict=True)
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    suite: str


class _Label(_Line):
    """One rater's answer about one item."""

    rater: Annotated[str, AfterValidator(rater_name)]
    human: StrictBool
    id: str
    item: Hash

    @property
    def given_by(self) -> Rater:
        return Rater(self.rater, self.human)

    def later_than(self, replaced: "_Label") -> Self:
        """This label, dated so that it is the one that counts, even if the other's clock ran ahead."""
        return self.model_copy(update={"time": max(self.time, replaced.time + timedelta(microseconds=1))})


class Verdict(_Label):
    """A rater's answer to the question that a judge is asked. It holds whichever model is the judge."""

    kind: Literal["verdict"] = "verdict"
    rubric: Hash
    reply: Hash
    """For a pairwise metric, it covers the baseline's reply too."""
    value: Value
    imported: StrictBool = False
    """It came from a table, so we do not know how its reply was chosen for labelling."""
    fills_in: StrictBool = False
    """The page asked for it because a table lacked it, so its reply was not chosen at random either."""

    @property
    def name(self) -> ReplyName:
        return ReplyName(self.id, self.item, self.reply)

    @model_validator(mode="after")
    def _is_in_its_format(self) -> Self:
        if self.format < format_for(self.value):
            raise ValueError(f"value = {self.value}, and in format 1 it is true or false")
        return self

    @model_serializer(mode="wrap")
    def _as_stored(self, serialize: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """Leaves out `imported` and `fills_in` unless they are true."""
        fields = serialize(self)
        if not self.imported:
            fields.pop("imported", None)
        if not self.fills_in:
            fields.pop("fills_in", None)
        return fields


class Preference(_Label):
    """The better of two replies."""

    kind: Literal["choice"] = "choice"
    replies: tuple[Hash, Hash]
    """In the order in which they were shown."""
    better: Hash | None
    """None is a tie."""


class Span(Schema):
    """Neighbouring words of a reply. `start` and `end` count characters, with reasoning left out."""

    start: int
    end: int
    text: str


class Marks(_Label):
    """The slop that a rater marked in a reply. With no spans, they read it and marked nothing."""

    kind: Literal["marks"] = "marks"
    reply: Hash
    spans: tuple[Span, ...]

    @property
    def name(self) -> ReplyName:
        return ReplyName(self.id, self.item, self.reply)


class Drawn(Schema):
    """One reply in a sample, with the judge's verdict on it at that time."""

    id: str
    item: Hash
    reply: Hash
    category: str | None
    verdict: Value
    stratum: int = Field(ge=1)
    """How many replies in the pool have this category and verdict."""

    @property
    def name(self) -> ReplyName:
        return ReplyName(self.id, self.item, self.reply)


class ReviewSample(_Line):
    """The replies that were drawn for raters to label, and what one judge had said of them.

    With this line, the judge's check needs nothing more of the run that was reviewed.
    """

    kind: Literal["sample"] = "sample"
    metric: str
    rubric: Hash
    judge: Hash
    code: Literal["bytes", "syntax"] = "bytes"
    """Whether `judge` covers the user's own code by its files' bytes or by its syntax."""
    pool: Hash
    """A hash of the *pool*: all the replies and verdicts that the sample was drawn from."""
    yes: int = Field(ge=0)
    no: int = Field(ge=0)
    """These two count the pool's replies by the judge's verdict."""
    numbers: dict[int, int] = {}
    """This counts them instead, where the verdicts are numbers."""
    drawn: tuple[Drawn, ...]

    @property
    def pool_sizes(self) -> dict[int, int]:
        """By verdict."""
        return self.numbers or {True: self.yes, False: self.no}

    def is_same_as(self, line: "Line") -> bool:
        """Whether the line is this sample, stored at whatever time."""
        return isinstance(line, ReviewSample) and line.model_copy(update={"time": self.time}) == self

    @model_serializer(mode="wrap")
    def _as_stored(self, serialize: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """Leaves out `numbers` unless there are any."""
        fields = serialize(self)
        if not self.numbers:
            fields.pop("numbers", None)
        return fields


Label = Verdict | Preference | Marks
Line = Label | ReviewSample
