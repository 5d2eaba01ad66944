"""A run in memory: a `Manifest` of its settings, its items, and the `Results` of one model on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from pytest_modeleval.records import Decoding, Identity, Item, Key, Prices, Reply, Schema, Score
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
    prices: Prices | None = None
    """The model's own. They change no reply, and are no part of what tells two models apart."""

    @model_serializer(mode="wrap")
    def _without_unused_prices(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = serialize(self)
        if fields.get("prices") is None:
            fields.pop("prices", None)
        return fields


class MetricRecord(Schema):
    source: Literal["scorer", "test", "recorded", "imported"]
    lower_is_better: bool
    fingerprint: str
    """A digest of the code and the options that make its scores."""
    scorer: str | None = None
    """None where each row names its own."""
    options: dict[str, Any] = {}
    turns: Literal["last", "any", "all"] = "last"
    trials: Literal["all", "any"] | None = None
    """It scores each item once over its trials. The stored scores are still each trial's own."""
    path: str | None = None
    """The file that defines the metric."""
    test: str | None = None
    """The metric of the Python test that recorded this one."""
    blocks: bool = False
    """Any bad outcome fails the run, unless the suite gives the metric a limit."""
    formula: str | None = None
    """The name of the function of summed counts that the metric is, if it is no mean or ratio."""
    allows: dict[str, float] = {}
    """The `tolerance`, `relative_tolerance` or `advisory` that holds until the user gives another."""
    spread: bool = False
    """Its median and 95th percentile are shown beside its mean."""
    timed: bool = False
    """It reads how long a reply took."""
    needs_baseline: bool = False
    """Its scorer reads a second model's reply too, so its scores belong to a comparison and not to a run."""
    pairwise: bool = False
    """Each score says that the reply won (1), tied (0) or lost (-1) against the baseline's."""
    bounds: tuple[float, float] | None = None
    """The lowest and the highest value that a score can have, where its scorer says."""
    costly: bool = False
    """Its scores are slow to make, so stored ones are reused while the fingerprint holds."""
    judged: bool = False
    """It needs a judge."""
    tools: str | None = None
    """What else the scores depend on: a toolchain's version, an index's hash."""
    judge: Identity | None = None
    unchecked: str | None = None
    """Why this judged metric cannot be gated yet, and how to fix that. Its gates fail."""
    trusted: str | None = None
    """Says that its judge is not checked, and is gated on the suite's word. Every report shows it."""
    note: str | None = None
    """Shown with the metric: how well its judge did, or where its scores came from."""


class UserRecord(Schema):
    """A suite's simulated user. Each item has its own goal."""

    prompt: str
    """What the user's model is told, with places for the goal and for the word that ends a conversation."""
    max_turns: int
    decoding: Decoding
    model: Identity | None = None
    """None where the conversations were recorded elsewhere."""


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
    user: UserRecord | None = None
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
    """By id, the id that an item's seeds come from, where its row had another id in an earlier run."""
    partial: bool = False
    """Some of its tests were deselected or never reached."""


def budget_metric(metric: str, budget: int) -> str:
    return f"{metric}@{budget}"


def gated_metrics(suite: SuiteRecord) -> list[str]:
    """The suite's metrics, less the copies of them at smaller token budgets."""
    budgeted = {budget_metric(metric, budget) for metric in suite.metrics for budget in suite.budgets}
    return [metric for metric in suite.metrics if metric not in budgeted]


class Speed(Schema):
    """Output tokens a second while the model was generating: the median and the quartiles."""

    median: float
    low: float
    high: float


class QuickPass(Schema):
    """What a sample showed, in a run that passed before all of its items had run."""

    margin: float
    seed: str
    """The order of the items follows from it."""
    counted: int
    """How many items the pass rests on. The run may hold a few more, which were under way."""
    items: int
    """How many the full run has."""
    sampled: dict[str, int]
    """The suites of which only some items were counted, and how many."""
    in_full: dict[str, str] = {}
    """The suites that a sample cannot vouch for, and why. They were gated as in any run."""
    moved: dict[str, dict[str, tuple[int, int]]] = {}
    """How many counted replies were lost and won, for each sampled `suite::metric` in which any was.

    There is one table for each baseline, under a digest of it and of the scorers and tolerances. The pass
    holds for no others.
    """


class Manifest(Schema):
    format: int = FORMAT
    status: Literal["running", "incomplete", "partial", "shard", "quick", "finished"]
    id: str
    created: str
    subject: Subject
    suites: dict[str, SuiteRecord] = {}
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
    """The reason that `modeleval promote` was given for accepting the run although it failed."""
    stopped_early: str | None = None
    """The name of the gate whose failure stopped the run."""
    passed_early: QuickPass | None = None
    environment: dict[str, str] = {}
    tokens_per_second: Speed | None = None
    peak_memory_bytes: int | None = None
    decode_steps: str | None = None
    """How our engine wrote tokens on CUDA: `recorded`, or `plain: ` and why it could not or gave that up."""

    @property
    def is_shard(self) -> bool:
        """Whether the run is one part of a whole, finished or not."""
        return self.status == "shard" or self.shard is not None

    def is_sampled(self, suite: str) -> bool:
        """Whether the run passed early without some of the suite's items."""
        return self.passed_early is not None and suite in self.passed_early.sampled

    def metrics(self) -> Iterator[tuple[str, str, MetricRecord]]:
        """Every metric of the run: its suite, its name and its record."""
        for suite_name, suite in self.suites.items():
            for name, record in suite.metrics.items():
                yield suite_name, name, record

    @property
    def is_imported(self) -> bool:
        """Whether another harness made the run. Its scores then cannot be made again."""
        return any(record.source == "imported" for _, _, record in self.metrics())


@dataclass(frozen=True, slots=True)
class Confidence:
    output: str
    value: float | None
    """From 0 to 1; None if the output could not be read."""


Scores = dict[Key, dict[str, Score]]
"""By reply, then by metric. A score that is absent was never made, which is not "does not apply"."""


@dataclass(frozen=True)
class Results:
    """One model's replies and their scores."""

    replies: dict[Key, Reply] = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)
    confidence: dict[Key, Confidence] = field(default_factory=dict)

    def with_scores(self, scores: Mapping[Key, Mapping[str, Score]]) -> "Results":
        """A copy with these scores added. Each replaces any of the same reply and metric."""
        merged = {key: {**self.scores.get(key, {}), **added} for key, added in scores.items()}
        return replace(self, scores=self.scores | merged)


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    items: dict[str, dict[str, Item]]
    """By suite, then by id."""
    results: Results

    def pipeline(self, suite: str) -> str | None:
        """The pipeline that a suite's replies go through: the command line's, else its own."""
        pipeline = self.manifest.subject.pipeline or self.manifest.suites[suite].pipeline
        return None if pipeline == NO_PIPELINE else pipeline

    def has_temperature(self, suite: str) -> bool:
        """Whether any of a suite's replies was asked at a temperature above 0. An item may set its own."""
        record = self.manifest.suites[suite]
        if "reply" not in record.asks:
            return False
        for item in self.items[suite].values():
            overrides = item.decoding or {}
            if overrides.get("temperature", record.decoding.temperature):
                return True
        return False


def with_manifest(run: Run, **changes: Any) -> Run:
    """A copy of `run` with some fields of its manifest changed."""
    return replace(run, manifest=run.manifest.model_copy(update=changes))


def with_suites(run: Run, changes: Mapping[str, Mapping[str, Any]]) -> Run:
    """A copy of `run` with some fields of its suites changed. `changes` is by suite, then by field."""
    suites = {}
    for name, suite in run.manifest.suites.items():
        suites[name] = suite.model_copy(update=changes.get(name, {}))
    return with_manifest(run, suites=suites)


def with_metrics(run: Run, suite: str, records: Mapping[str, MetricRecord]) -> Run:
    """A copy of `run` in which one suite has these metrics. Each replaces any of the same name."""
    return with_suites(run, {suite: {"metrics": {**run.manifest.suites[suite].metrics, **records}}})


def with_scores(run: Run, scores: Mapping[Key, Mapping[str, Score]]) -> Run:
    """A copy of `run` with these scores added. Each replaces any of the same reply and metric."""
    return replace(run, results=run.results.with_scores(scores)) if scores else run
