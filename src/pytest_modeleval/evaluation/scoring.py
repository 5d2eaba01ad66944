"""Scores replies, and holds one suite as a run sees it: its metrics, its tests and its keys."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.evaluation.budgets import cut
from pytest_modeleval.evaluation.metrics import Metric
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import PlannedSuite, shard_of
from pytest_modeleval.evaluation.readings import Reading, merged
from pytest_modeleval.files import shown
from pytest_modeleval.records import Item, Key, Reply, Score, column_name
from pytest_modeleval.runs.schema import MetricRecord, SuiteRecord, budget_metric
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.judges.asking import Judge
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.data import find_files
from pytest_modeleval.suites.load import Suite
from pytest_modeleval.suites.schema import ANSWERED, MetricSpec

RESERVED = ("::", "@")


def check_metric_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in RESERVED):
        raise ValueError(f"{name!r} cannot name a metric. Give text without {' or '.join(RESERVED)}")


def metric_specs(suite: Suite) -> dict[str, MetricSpec]:
    """A suite's metrics. Its default one stays while [metrics] names only scorers that are advisory."""
    specs = suite.spec.metrics
    if specs is None or (specs and all(_is_advisory(spec.scorer) for spec in specs.values())):
        specs = _default_metric(suite) | (specs or {})
    return {name: s.model_copy(update={"scorer": s.scorer or suite.spec.scorer}) for name, s in specs.items()}


def _is_advisory(scorer: str | None) -> bool:
    return bool((traits_named(scorer).allows or {}).get("advisory"))


def _default_metric(suite: Suite) -> dict[str, MetricSpec]:
    """`correct`, or `perplexity` for bare texts. Nothing where there is nothing to score by."""
    if scorer := suite.spec.scorer:
        # One that has a default gate of its own measures something other than being right.
        return {scorer if traits_named(scorer).allows else "correct": MetricSpec()}
    if suite.text is None:
        return {}
    if any(item.answer is not None or item.row.get("scorer") for item in suite.items):
        return {"correct": MetricSpec()}
    return {} if any(item.prompt for item in suite.items) else {"perplexity": MetricSpec(scorer="perplexity")}


def score_reply(
    metrics: Iterable[Metric],
    item: Item,
    reply: Reply,
    known: Mapping[str, Score] | None = None,
    judge: Judge | None = None,
    budgets: Iterable[int] = (),
    baseline: Reply | None = None,
) -> dict[str, Score]:
    """Every score of one reply: for each metric, and again under each token budget. `known` ones stand."""
    scores, shortened = {}, {budget: cut(reply, budget) for budget in budgets}
    for metric in metrics:
        name = metric.name
        scores[name] = known[name] if known and name in known else metric.score(item, reply, judge, baseline)
        for budget, shorter in () if metric.judged else shortened.items():
            if metric.needs_baseline:
                score = Score(None, why="the baseline's reply has no shorter form")
            elif metric.is_advisory:
                # How long a shorter reply would have taken, or what it would have cost, is not known.
                score = Score(None, why="it is measured only on the whole reply")
            else:
                score = scores[name] if shorter is reply else metric.score(item, shorter)
            scores[budget_metric(name, budget)] = score
    return scores


class SuiteScoring:
    def __init__(self, suite: Suite, options: Options | None) -> None:
        self.suite, self.options = suite, options
        self.where = shown(suite.path)
        self.items = {item.id: item for item in suite.items}
        self.trials = (options and options.trials) or suite.spec.trials
        self.specs = metric_specs(suite)
        self.metrics: dict[str, Metric] = {}
        self.records: dict[str, MetricRecord] = {}
        self.tests: dict[str, str] = {}
        """The node that defines each Python test's metric."""
        self.own_metrics_collected = False
        self.tests_record = False

    @cached_property
    def keys(self) -> list[Key]:
        items = self.suite.items
        if self.options and self.options.early_stop:
            # It brings numpy and scipy, which xdist's workers otherwise do without.
            from pytest_modeleval.gates.early_stop import unit_order

            items = unit_order(items)
        if shard := self.options and self.options.shard_numbers:
            items = [item for item in items if shard_of(item, shard[1]) == shard[0]]
        return [Key(item.suite, item.id, trial) for item in items for trial in range(self.trials)]

    def add_test(self, name: str, node: str, record: MetricRecord, uses_record: bool) -> None:
        if self.tests.setdefault(name, node) != node:
            raise Misuse(
                f"{node}: {self.tests[name]} is already the metric {name!r} of this suite. Rename one."
            )
        self.records[name] = record
        self.tests_record |= uses_record

    def plan(self, registry: Registry, selected: int) -> PlannedSuite:
        """Check the suite, of whose cases `selected` are to run."""
        spec, own = self.suite.spec, self.specs
        if not own and not self.tests:
            raise Misuse(
                f"{self.where}: nothing scores this suite: its rows have no answer, and it has no "
                '[metrics] and no Python test. Add one, or name the column: answer = "{{ target }}".'
            )
        for name in own:
            try:
                # Another harness's names stand as they are, and its suites have no budgets.
                check_metric_name(name.replace("@", "") if self.suite.task else name)
            except ValueError as error:
                raise Misuse(f"{self.where}: {error}.") from None
            if name in self.tests:
                raise Misuse(f"{self.tests[name]}: {self.where} already has the metric {name!r}. Rename one.")
        if self.own_metrics_collected:
            self.metrics = {name: Metric(name, own[name], self.suite.path, registry) for name in own}
        self.records |= {
            name: m.check(self.suite.items, self.suite.places) for name, m in self.metrics.items()
        }
        asks = {ask for metric in self.metrics.values() for ask in metric.asks}
        if "reply" in asks or self.tests:
            self.suite.require_prompts()
        readings = self._readings()
        windows = {each.window for found in readings.values() for each in found if each.of == "documents"}
        asks |= {f"documents in windows of {window}" if window else "documents" for window in windows}
        seed = self.options and self.options.seed
        record = SuiteRecord(
            metrics={name: self.records[name] for name in (*self.metrics, *sorted(self.tests))},
            size=len(self.items),
            path=self.where,
            text=self.suite.text,
            sha256=self.suite.sha256,
            asks=tuple(sorted(asks | {"reply"} if self.tests else asks)),
            chat=spec.chat,
            examples=self.suite.examples,
            decoding=spec.decoding if seed is None else spec.decoding.model_copy(update={"seed": seed}),
            trials=self.trials,
            gates=tuple(gate for gate in spec.gate if gate.metric in self.records or gate.metric not in own),
            pipeline=spec.pipeline,
            tools=spec.tools,
            max_steps=spec.max_steps if spec.tools else None,
            budgets=self._budgets(),
            confidence=self._confidence(),
            slices=tuple(map(column_name, spec.slices)),
            task=self.suite.task,
            accepted_overlap=spec.accepted_overlap,
            partial=selected < len(self.keys) * (len(self.tests) + bool(self.metrics)),
        )
        self._check_gates()
        return PlannedSuite(
            record=record,
            items=self.items,
            folder=shown(self.suite.folder),
            train=[
                shown(file)
                for pattern in spec.train
                for file in find_files(pattern, self.suite.path, "train")
            ],
            readings=readings,
            timed=any(metric.timed for metric in self.metrics.values()),
            columns={name: metric.columns for name, metric in self.metrics.items()},
            not_run=[name for name in own if name not in self.metrics],
            rates={*self.tests, *(name for name, metric in self.metrics.items() if metric.is_rate)},
        )

    def is_good(self, scores: Mapping[str, Score], recorded: Mapping[str, bool]) -> bool | None:
        """False if any true-or-false metric came out bad; None if no metric applies."""
        judging = {name: record for name, record in self.records.items() if not record.allows.get("advisory")}
        lower = {name: record.lower_is_better for name, record in judging.items()} | dict(recorded)
        values = {
            name: score.value for name, score in scores.items() if name in lower and score.value is not None
        }
        return not any(value is lower[name] for name, value in values.items()) if values else None

    def _readings(self) -> dict[str, tuple[Reading, ...]]:
        found = {}
        for id_ in self.items:
            try:
                found[id_] = merged(each for metric in self.metrics.values() for each in metric.readings[id_])
            except ValueError as error:
                raise Misuse(f"{self.suite.places.get(id_, self.where)}: {error}.") from None
        return found

    def _check_gates(self) -> None:
        known = {*self.specs, *self.tests, ANSWERED}
        for gate in self.suite.spec.gate:
            if gate.metric not in known and not self.tests_record:
                raise Misuse(
                    f"{self.where}: a gate has metric = {gate.metric!r}, which this run does not score. "
                    f"{nearest(gate.metric, known)} If a Python test gives it, run that test's file too."
                )
            if gate.per_category and not any(item.category for item in self.suite.items):
                raise Misuse(
                    f"{self.where}: a gate has per_category = true, and no item has a category. "
                    "Add that column, or remove the key."
                )

    def _budgets(self) -> tuple[int, ...]:
        spec = self.suite.spec
        if any(budget >= spec.decoding.max_new_tokens for budget in spec.budgets):
            raise Misuse(
                f"{self.where}: budgets = {list(spec.budgets)}. "
                f"Each must be below max_new_tokens, {spec.decoding.max_new_tokens}."
            )
        return tuple(sorted(set(spec.budgets))) if self.metrics else ()

    def _confidence(self) -> str | None:
        asked, own = self.suite.spec.confidence, self.specs
        name = next(iter([*own, *self.tests])) if asked is True else asked or None
        if name and name not in own and name not in self.tests:
            raise Misuse(
                f"{self.where}: confidence = {name!r} is no metric. {nearest(name, [*own, *self.tests])}"
            )
        return name if name in self.records else None
