"""One suite as pytest's tests see it: its metrics, its Python tests, and the trials that are to run.

A `SuiteScoring` is filled in during collection, in every process that runs tests. Its `plan` then checks the
suite as a whole. It stays in that process, where the tests use its metrics to score replies.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain

from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import PlannedSuite, shard_of
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.files import shown
from pytest_modeleval.metrics.logprobs import TextsToScore, merged
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.records import Key, Score, column_name
from pytest_modeleval.runs.schema import MetricRecord, SuiteRecord, UserRecord
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.answer_columns import hidden_columns
from pytest_modeleval.suites.data import find_files
from pytest_modeleval.suites.load import Suite
from pytest_modeleval.suites.schema import ANSWERED, CALLS_PARSED, MetricSpec
from pytest_modeleval.suites.user import USER_PROMPT

RESERVED = ("::", "@")
"""These join a metric's name to its suite's, and to a token budget."""


def check_metric_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in RESERVED):
        raise ValueError(f"{name!r} cannot name a metric. Give text without {' or '.join(RESERVED)}")


def metric_specs(suite: Suite) -> dict[str, MetricSpec]:
    """A suite's metrics, by name. Adding only advisory ones, such as latency, does not remove its default."""
    specs = suite.spec.metrics
    only_advisory = specs and all(_is_advisory(spec.scorer) for spec in specs.values())
    if specs is None or only_advisory:
        specs = _default_metric(suite) | (specs or {})
    return {
        name: spec.model_copy(update={"scorer": spec.scorer or suite.spec.scorer})
        for name, spec in specs.items()
    }


def _is_advisory(scorer: str | None) -> bool:
    return bool((traits_named(scorer).allows or {}).get("advisory"))


def _default_metric(suite: Suite) -> dict[str, MetricSpec]:
    """`correct`, or `perplexity` for bare texts. Nothing where there is nothing to score by."""
    if scorer := suite.spec.scorer:
        # One that has a default gate of its own measures something other than being right.
        return {scorer if traits_named(scorer).allows else "correct": MetricSpec()}
    if suite.text is None:
        # It has no file, being the keys of a marker on a Python test, and that test scores it.
        return {}
    if any(item.answer is not None or item.row.get("scorer") for item in suite.items):
        return {"correct": MetricSpec()}
    return {} if any(item.prompt for item in suite.items) else {"perplexity": MetricSpec(scorer="perplexity")}


class SuiteScoring:
    def __init__(self, suite: Suite, options: Options | None) -> None:
        """`options` is None where there is no model, and the suite's items are only collected."""
        self.suite, self.options = suite, options
        self.where = shown(suite.path)
        self.items = {item.id: item for item in suite.items}
        self.trials = options.trials if options and options.trials else suite.spec.trials
        self.specs = metric_specs(suite)
        self.own_metrics_collected = False
        """False if only a Python test's marker names the suite, whose file is outside pytest's paths."""
        self.metrics: dict[str, Metric] = {}
        """The suite file's own, once `plan` has made them."""
        self.tests: dict[str, str] = {}
        """By the metric that it gives, the node id of each Python test."""
        self.records: dict[str, MetricRecord] = {}
        """Of both sorts of metric."""
        self._a_test_records = False
        """Whether a test takes the `record` fixture, and so may give metrics that are not yet known."""

    @cached_property
    def keys(self) -> list[Key]:
        """The trials of this shard, or of the whole suite, in running order."""
        items = self.suite.items
        if self.options and self.options.shard_numbers:
            number, shards = self.options.shard_numbers
            items = [item for item in items if shard_of(item, shards) == number]
        return [Key(item.suite, item.id, trial) for item in items for trial in range(self.trials)]

    def add_test(self, name: str, node: str, record: MetricRecord, uses_record: bool) -> None:
        """Make a Python test the suite's metric `name`."""
        if self.tests.setdefault(name, node) != node:
            raise Misuse(
                f"{node}: {self.tests[name]} is already the metric {name!r} of this suite. Rename one."
            )
        self.records[name] = record
        self._a_test_records |= uses_record

    def plan(self, registry: Registry, selected: int) -> PlannedSuite:
        """Check the suite, of whose cases `selected` are to run. Raises `Misuse`."""
        self._check_names()
        if self.own_metrics_collected:
            for name, spec in self.specs.items():
                self.metrics[name] = Metric(name, spec, self.suite.path, registry)
        for name, metric in self.metrics.items():
            self.records[name] = metric.check(self.suite.items, self.suite.places)

        asks = {ask for metric in self.metrics.values() for ask in metric.asks}
        if self.tests:
            asks.add("reply")
        if "reply" in asks:
            self.suite.require_prompts()
        texts_to_score = self._texts_to_score()
        for needs in texts_to_score.values():
            for need in needs:
                if need.kind == "documents":
                    asks.add(f"documents in windows of {need.window}" if need.window else "documents")

        record = self._record(asks, selected)
        self._check_gates()
        self._check_judge()
        train = [
            file
            for pattern in self.suite.spec.train
            for file in find_files(pattern, self.suite.path, "train")
        ]
        columns = {name: metric.columns for name, metric in self.metrics.items()}
        return PlannedSuite(
            record=record,
            items=self.items,
            folder=shown(self.suite.folder),
            train=[shown(file) for file in train],
            texts_to_score=texts_to_score,
            timed=any(metric.timed for metric in self.metrics.values()),
            columns=columns,
            hidden_columns=hidden_columns(self.suite, chain(*columns.values())),
            not_run=[name for name in self.specs if name not in self.metrics],
            may_record=self._a_test_records,
            rates={*self.tests, *(name for name, metric in self.metrics.items() if metric.is_rate)},
        )

    def is_good(self, scores: Mapping[str, Score], recorded: Mapping[str, bool]) -> bool | None:
        """For pytest's progress line: False if any true/false metric came out bad, and None if none applies.

        `recorded` says, for each metric that a test recorded, whether lower is better.
        """
        lower_is_better = {
            name: record.lower_is_better
            for name, record in self.records.items()
            if not record.allows.get("advisory")
        }
        lower_is_better |= recorded
        applied = [name for name in scores if name in lower_is_better and scores[name].value is not None]
        if not applied:
            return None
        # True is bad where lower is better, and False where it is not. A number is neither.
        return not any(scores[name].value is lower_is_better[name] for name in applied)

    def _check_names(self) -> None:
        if not self.specs and not self.tests:
            raise Misuse(
                f"{self.where}: nothing scores this suite: its rows have no answer, and it has no "
                '[metrics] and no Python test. Add one, or name the column: answer = "{{ target }}".'
            )
        for name in self.specs:
            try:
                # Another harness's names, such as pass@1, stand as they are. Its suites have no budgets.
                check_metric_name(name.replace("@", "") if self.suite.task else name)
            except ValueError as error:
                raise Misuse(f"{self.where}: {error}.") from None
            if name in self.tests:
                raise Misuse(f"{self.tests[name]}: {self.where} already has the metric {name!r}. Rename one.")

    def _record(self, asks: set[str], selected: int) -> SuiteRecord:
        spec, decoding = self.suite.spec, self.suite.spec.decoding
        if self.options and self.options.seed is not None:
            decoding = decoding.model_copy(update={"seed": self.options.seed})
        # A gate on one of the file's own metrics is dropped if those are not run.
        gates = [gate for gate in spec.gate if gate.metric in self.records or gate.metric not in self.specs]
        cases_for_each_trial = len(self.tests) + (1 if self.metrics else 0)
        return SuiteRecord(
            metrics={name: self.records[name] for name in (*self.metrics, *sorted(self.tests))},
            size=len(self.items),
            path=self.where,
            text=self.suite.text,
            sha256=self.suite.sha256,
            asks=tuple(sorted(asks)),
            chat=spec.chat,
            examples=self.suite.examples,
            decoding=decoding,
            trials=self.trials,
            gates=tuple(gates),
            pipeline=spec.pipeline,
            tools=spec.tools,
            max_steps=spec.max_steps if spec.tools else None,
            user=self._user(),
            budgets=self._budgets(),
            confidence=self._confidence(),
            slices=tuple(map(column_name, spec.slices)),
            task=self.suite.task,
            accepted_overlap=spec.accepted_overlap,
            partial=selected < len(self.keys) * cases_for_each_trial,
        )

    def _texts_to_score(self) -> dict[str, tuple[TextsToScore, ...]]:
        by_id = {}
        for id_ in self.items:
            try:
                by_id[id_] = merged(
                    need for metric in self.metrics.values() for need in metric.texts_to_score[id_]
                )
            except ValueError as error:
                raise Misuse(f"{self.suite.places.get(id_, self.where)}: {error}.") from None
        return by_id

    def _check_judge(self) -> None:
        options = self.options
        if options is None or (options.judge and not is_stored(options.judge)):
            return
        for name, record in self.records.items():
            if record.judged and (options.baseline or not record.pairwise):
                raise Misuse(
                    f"{self.where}: the metric {name!r} needs a judge. "
                    "Name a checkpoint, an endpoint or a function with --modeleval-judge."
                )

    def _check_gates(self) -> None:
        known = {*self.specs, *self.tests, ANSWERED, CALLS_PARSED}
        for gate in self.suite.spec.gate:
            if gate.metric not in known and not self._a_test_records:
                raise Misuse(
                    f"{self.where}: a gate has metric = {gate.metric!r}, which this run does not score. "
                    f"{nearest(gate.metric, known)} If a Python test gives it, run that test's file too."
                )
            if gate.per_category and not any(item.category for item in self.suite.items):
                raise Misuse(
                    f"{self.where}: a gate has per_category = true, and no item has a category. "
                    "Add that column, or remove the key."
                )

    def _user(self) -> UserRecord | None:
        user = self.suite.spec.user
        if user is None:
            return None
        options = self.options
        is_played_now = options and not all(map(is_stored, (options.model, *options.baseline)))
        if options and is_played_now and (not options.user or is_stored(options.user)):
            raise Misuse(
                f"{self.where}: its [user] needs a model to play the part. "
                "Name a checkpoint, an endpoint or a function with --modeleval-user."
            )
        return UserRecord(prompt=USER_PROMPT, max_turns=user.max_turns, decoding=user.decoding_with_budget)

    def _budgets(self) -> tuple[int, ...]:
        spec = self.suite.spec
        if any(budget >= spec.decoding.max_new_tokens for budget in spec.budgets):
            raise Misuse(
                f"{self.where}: budgets = {list(spec.budgets)}. "
                f"Each must be below max_new_tokens, {spec.decoding.max_new_tokens}."
            )
        return tuple(sorted(set(spec.budgets))) if self.metrics else ()

    def _confidence(self) -> str | None:
        """The metric that stated confidences are held against. `confidence = true` means the first."""
        asked, names = self.suite.spec.confidence, [*self.specs, *self.tests]
        if not asked:
            return None
        name = names[0] if asked is True else asked
        if name not in names:
            raise Misuse(f"{self.where}: confidence = {name!r} is no metric. {nearest(name, names)}")
        return name if name in self.records else None
