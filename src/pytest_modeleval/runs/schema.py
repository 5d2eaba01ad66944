"""A run in memory. It holds all that its verdict and reports are derived from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pytest_modeleval.records import Decoding, Identity, Item, Key, Reply, Schema, Score
from pytest_modeleval.suites.schema import Example, Gate

FORMAT = 3
"""Each format only adds fields to the one before, so all are read alike."""
NO_PIPELINE = "none"
OURS = "modeleval"
"""The key under which our Inspect tasks keep their facts in a log's metadata."""


class Subject(Schema):
    """The thing under test."""

    model: Identity
    system_prompt: str | None = None
    pipeline: str | None = None
    replayed_from: str | None = None


class MetricRecord(Schema):
    source: Literal["scorer", "test", "recorded", "imported"]
    lower_is_better: bool
    fingerprint: str
    scorer: str | None = None
    """None where each row names its own."""
    options: dict[str, Any] = {}
    turns: Literal["last", "any", "all"] = "last"
    path: str | None = None
    """The file that defines the metric."""
    test: str | None = None
    """The metric of the Python test that recorded this one."""
    blocks: bool = False
    """Any bad outcome fails the run, unless the suite gives the metric a limit."""
    formula: str | None = None
    allows: dict[str, float] = {}
    spread: bool = False
    timed: bool = False
    """These four are as its scorer declares them."""
    needs_baseline: bool = False
    """It scores a reply against the baseline's, and the baseline's against itself."""
    costly: bool = False
    judged: bool = False
    tools: str | None = None
    """What else the scores depend on: a toolchain's version, an index's hash."""
    judge: Identity | None = None
    unchecked: str | None = None
    """Why this judged metric cannot be gated yet, and how to fix that. Its gates fail."""
    note: str | None = None
    """Shown with the metric: how well its judge did, or where its scores came from."""


class SuiteRecord(Schema):
    metrics: dict[str, MetricRecord]
    size: int
    """The number of items in the whole suite; a shard or a partial run holds fewer."""
    path: str | None = None
    text: str | None = None
    sha256: str | None = None
    asks: tuple[str, ...] = ("reply",)
    """What the model gives: a `reply`, and each kind of text that a scorer needs log-probabilities of."""
    chat: bool = True
    examples: tuple[Example, ...] = ()
    decoding: Decoding = Decoding()
    trials: int = 1
    gates: tuple[Gate, ...] = ()
    pipeline: str | None = None
    tools: tuple[str, ...] = ()
    tool_schemas: tuple[dict[str, Any], ...] | None = None
    """The tools as the model was told of them."""
    opens_reasoning: bool | None = None
    """A chat template that we cannot see opens the reasoning. None where nothing has shown either way."""
    max_steps: int | None = None
    budgets: tuple[int, ...] = ()
    """Smaller values of `max_new_tokens`. Their scores are stored as `budget_metric` names them."""
    confidence: str | None = None
    """The metric that stated confidences are held against."""
    slices: tuple[str, ...] = ()
    """Further columns to report by."""
    task: dict[str, Any] | None = None
    """What defines a suite that another harness supplies: its version and settings, for comparison."""
    accepted_overlap: dict[str, str] = {}
    tokens: str | None = None
    """A digest of the token ids of every prompt."""
    seeded_as: dict[str, str] = {}
    """By id, the id that an item's seeds come from, where its row has moved since the baseline."""
    partial: bool = False
    """Some of its tests were deselected or never reached."""


def budget_metric(metric: str, budget: int) -> str:
    return f"{metric}@{budget}"


class Difference(Schema):
    """One way in which a run is unlike its baseline."""

    setting: str
    """The word that `--modeleval-vary` takes for it, or `edited` where none is needed."""
    what: str
    baseline: str
    candidate: str


class FloorCounts(Schema):
    """How many of the baseline's replies are above a metric's worst score, as stored and as scored today."""

    replies: int = 0
    scored_then: int = 0
    """Those that the metric applied to."""
    above_then: int = 0
    scored_now: int = 0
    above_now: int = 0


class BaselineRecord(Schema):
    name: str
    subject: Subject
    content: str | None = None
    """A digest of its stored replies and scores, which tells two runs of one model apart."""
    differences: tuple[Difference, ...] = ()
    """Those that the user allowed, and the edits that need no leave."""
    unpaired: dict[str, tuple[str, ...]] = {}
    """By suite, the ids that were added, removed or reworded."""
    recorded: dict[str, dict[str, str]] = {}
    """By suite, each metric that the baseline's tests recorded, and its test."""
    applied: dict[str, tuple[str, ...]] = {}
    """By suite, the gated metrics that applied to some reply when the baseline was stored."""
    sizes: dict[str, int] = {}
    """By suite, under today's name where it has one, how many items the baseline has."""
    edited: dict[str, tuple[str, ...]] = {}
    """By suite, the paired items whose rows have changed since, so that their scores may."""
    rescored: tuple[str, ...] = ()
    """A sentence for each metric on which today's code gives the baseline another rate than it stored."""
    floor_counts: dict[str, FloorCounts] = {}
    """A shard's, by `suite::metric`. Only their sums show whether the baseline fell to the worst score."""


class Speed(Schema):
    """Output tokens a second while the model was generating: the median and the quartiles."""

    median: float
    low: float
    high: float


class Manifest(Schema):
    format: int = FORMAT
    status: Literal["running", "incomplete", "partial", "shard", "finished"]
    id: str
    created: str
    subject: Subject
    suites: dict[str, SuiteRecord] = {}
    baseline: BaselineRecord | None = None
    vary: tuple[str, ...] = ()
    tolerance: float | None = None
    relative_tolerance: float | None = None
    """Both are for the metrics that have no tolerance of their own."""
    looks: int = 1
    """How many runs share one budget of false alarms with this one, as a training's checkpoints do."""
    reused: int = 0
    """How many replies came from the cache, and not from the model."""
    failed_tests: tuple[str, ...] = ()
    """The ordinary tests that failed beside a shard. They fail the merged run."""
    shard: tuple[int, int] | None = None
    behind_names: dict[str, str] = {}
    """In a shard, digests of what `subject` and `suites` only name: replayed replies, pipelines and tools."""
    not_run: tuple[str, ...] = ()
    """The suites and metrics that lie outside the paths on the command line."""
    problems: tuple[str, ...] = ()
    """Why the run is incomplete, beyond the errors in its rows."""
    promoted: str | None = None
    """Why it was made the baseline although it failed."""
    stopped_early: str | None = None
    """The `suite::metric` whose losses stopped the run. The run fails."""
    environment: dict[str, str] = {}
    tokens_per_second: Speed | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Confidence:
    output: str
    value: float | None
    """From 0 to 1; None if the output could not be read."""


@dataclass(frozen=True)
class Results:
    """One system's replies and scores. A score that is absent was never made; it is not "does not apply"."""

    replies: dict[Key, Reply] = field(default_factory=dict)
    scores: dict[Key, dict[str, Score]] = field(default_factory=dict)
    confidence: dict[Key, Confidence] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    items: dict[str, dict[str, Item]]
    """By suite, then by id."""
    results: Results
    baseline: Results | None = None
    """The baseline's replies to the paired items, scored by the same code as `results`."""

    def pipeline(self, suite: str) -> str | None:
        """The pipeline that a suite's replies go through: the command line's, else its own."""
        pipeline = self.manifest.subject.pipeline or self.manifest.suites[suite].pipeline
        return None if pipeline == NO_PIPELINE else pipeline


def with_manifest(run: Run, **changes: Any) -> Run:
    """A copy of `run` with some fields of its manifest changed."""
    return replace(run, manifest=run.manifest.model_copy(update=changes))


def with_suites(run: Run, changes: Mapping[str, Mapping[str, Any]]) -> Run:
    """A copy of `run` with some fields of its suites changed."""
    suites = {name: s.model_copy(update=changes.get(name, {})) for name, s in run.manifest.suites.items()}
    return with_manifest(run, suites=suites)
