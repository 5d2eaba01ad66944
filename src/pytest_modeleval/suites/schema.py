"""The keys of a suite file, as pydantic models. `SuiteSpec`, at the end, is the whole file.

docs/reference/suites.md explains each key, and docs/reference/gates.md those of a `[[gate]]`.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pytest_modeleval.records import Decoding, Prompt, Schema
from pytest_modeleval.suites.user import UserSpec

MAX_TRIALS = 10_000
ANSWERED = "answered"
"""The metric that every suite which generates has, without asking for it."""
CALLS_PARSED = "calls_parsed"
"""The metric that a suite with tools gets if a server leaves their calls in the text."""
_USUAL_KEYS = {
    *("answer", "answers", "solution", "canonical_solution", "reference", "rubric"),
    *("tests", "target_state", "protected", "expected"),
}


def is_usual_key(column: str) -> bool:
    """Whether a column's name says that it is for scoring the item, and not for the model."""
    return column in _USUAL_KEYS or column.startswith("expected_")


def _one_text_as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _number_as_text(value: Any) -> Any:
    # isinstance() would take true and false for numbers.
    return str(value) if type(value) is int else value


Count = Annotated[int, Field(ge=1, strict=True)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_one_text_as_list)]
"""A list of texts, where a single one needs no brackets."""
Ids = tuple[Annotated[str, BeforeValidator(_number_as_text)], ...]
"""A list of ids, where a row's number needs no quotes."""


def _kind(limit: str | None, **bounds: Any) -> Any:
    """A field of `Gate` that makes it one kind of gate. `bounds` are pydantic's, on its value.

    `limit` is the `module:name`, within gates/, of the `Limit` that decides such a gate. It is named, as that
    package lies above this one. An allowance has none.
    """
    return Field(default=None, strict=True, json_schema_extra={"limit": limit}, **bounds)


class Gate(Schema):
    """A `[[gate]]`: a metric, and exactly one of the keys that give the gate its kind.

    A *limit*, such as `above`, is a test of its own. An *allowance*, such as `tolerance`, changes the gate
    that the metric has by default. `trust_judge` is an allowance that may also stand beside another kind.
    """

    metric: str
    per_category: bool = False
    reason: str | None = None

    above: float | None = _kind("limits:ABOVE")
    below: float | None = _kind("limits:BELOW")
    max_count: int | None = _kind("limits:MAX_COUNT", ge=0)
    max_drop: float | None = _kind("limits:MAX_DROP", ge=0)
    margin: float | None = _kind("limits:MARGIN", ge=0)
    tolerance: float | None = _kind(None, ge=0)
    relative_tolerance: float | None = _kind(None, ge=0, lt=1)
    advisory: bool | None = _kind(None)
    trust_judge: bool | None = _kind(None)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        kinds = [kind for kind in GATE_KINDS if getattr(self, kind) is not None]
        if self.trust_judge and not (self.reason or "").strip():
            raise ValueError("trust_judge needs a reason, which every report will show")
        if "trust_judge" in kinds and (len(kinds) > 1 or not self.trust_judge):
            kinds.remove("trust_judge")
        if len(kinds) != 1:
            raise ValueError(
                f"a gate has exactly one of {', '.join(GATE_KINDS)}; write one [[gate]] for each"
            )
        if self.per_category and self.is_allowance:
            raise ValueError(f"{self.kind} covers the metric's categories as it is; remove per_category")
        return self

    @property
    def kind(self) -> str:
        """The name of the first key of `GATE_KINDS` that is set."""
        return next(kind for kind in GATE_KINDS if getattr(self, kind) is not None)

    @property
    def is_allowance(self) -> bool:
        return GATE_KINDS[self.kind] is None

    @property
    def limit(self) -> float:
        """The value of that key."""
        limit: float = getattr(self, self.kind)
        return limit


GATE_KINDS = {
    name: field.json_schema_extra["limit"]
    for name, field in Gate.model_fields.items()
    if isinstance(field.json_schema_extra, dict)
}
"""For each kind of gate, where its `Limit` is, or None for an allowance."""


class MetricSpec(Schema):
    """An entry of `[metrics]`. Any further key is an option of the scorer."""

    model_config = ConfigDict(extra="allow")

    scorer: str | None = None
    lower_is_better: bool | None = None
    turns: Literal["last", "any", "all"] = "last"
    """Which replies of a conversation are scored."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        """`correct = "exact"` is short for `correct = { scorer = "exact" }`."""
        return {"scorer": value} if isinstance(value, str) else value


class Data(Schema):
    """The keys that say where rows come from, for a suite's items and for its examples."""

    data: str
    """A file, a glob, or a data set on the hub."""
    rows: str | None = None
    """The key of a JSON file that holds the rows."""

    # For a data set on the hub.
    config: str | None = None
    split: str | None = None
    revision: str | None = None


class FewShot(Data):
    """`fewshot`: the first `count` rows of this data go before each prompt, as examples."""

    count: Count
    answer: str | None = None
    """A template for the examples' replies, where they should say more than the answer key."""


class Example(Schema):
    """A rendered few-shot example."""

    prompt: Prompt
    answer: str


class Sample(Schema):
    """`sample`: only a fixed subset of `count` items is run."""

    count: Count
    seed: int = 0
    by: str | None = None
    """The column that rows are chosen by, in place of their ids."""


class SuiteSpec(Data):
    """A whole suite file."""

    # How the data is checked and read, and which of its rows are run.
    sha256: str | None = None
    columns: tuple[str, ...] | None = None
    exclude: Ids = ()
    sample: Sample | None = None
    ignore_media: bool = False
    """Accept rows with images, sound or video, none of which the model is given."""

    # How a row becomes an item. All but `count_from` are templates over the row.
    id: str | None = None
    prompt: str | list[dict[str, str]] | None = None
    answer: str | list[str] | None = None
    category: str | None = None
    cluster: str | None = None
    scorer: str | None = None
    system: str | None = None
    choices: str | list[str] | None = None
    count_from: Literal[0, 1] | None = None
    turns: str | list[str] | None = None
    tests: str | None = None
    text: str | None = None

    # How the model is asked.
    chat: bool = True
    fewshot: FewShot | None = None
    trials: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    decoding: Decoding = Decoding()
    pipeline: str | None = None
    tools: Texts = ()
    max_steps: Count = 8
    user: UserSpec | None = None

    # How its replies are scored, gated and reported.
    metrics: dict[str, MetricSpec] | None = None
    gate: tuple[Gate, ...] = ()
    budgets: tuple[Count, ...] = ()
    slices: Texts = ()
    confidence: bool | str = False

    # Training files that must not hold the items, and a reason for each id that they may hold.
    train: Texts = ()
    accepted_overlap: dict[str, Annotated[str, Field(min_length=1)]] = {}
