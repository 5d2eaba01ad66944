"""`LoggedTask`, which each harness's reader gives, and the run that is made of such tasks."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.records import Decoding, Identity, Item, Key, Reply, Score, digest
from pytest_modeleval.runs.schema import MetricRecord, Results, Run, Subject, SuiteRecord
from pytest_modeleval.runs.store import new_manifest

MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
"""As in `<function score at 0x7f01>`, which is how a log writes a function. It differs in every run."""


@dataclass(frozen=True)
class LoggedMetric:
    lower_is_better: bool | None
    """None where the log does not say."""
    settings: Any
    """All that the log tells of how the scores were made, beyond the items and the decoding.

    The metric's fingerprint is a digest of this, so stored runs depend on its exact shape.
    """
    scores: dict[Key, Score]


@dataclass(frozen=True)
class LoggedTask:
    """What becomes one suite."""

    name: str
    path: Path
    """The file to name in messages."""
    model: Identity
    decoding: Decoding
    items: list[Item]
    replies: dict[Key, Reply]
    metrics: dict[str, LoggedMetric]
    trials: int = 1
    caveat: str = ""
    """A sentence to add to each metric's note."""
    left_out: list[str] = field(default_factory=list)
    """A sentence on each metric that could not be imported."""
    generates: bool = True
    """False if the model was asked only for log-probabilities."""


def left_out_of(tasks: Sequence[LoggedTask]) -> list[str]:
    sentences = []
    for task in tasks:
        sentences += task.left_out
    return sentences


def make_run(tasks: Sequence[LoggedTask], lower_is_better: Mapping[str, bool]) -> Run:
    """A run with a suite for each task that has a metric. It is incomplete if a reply or a score failed."""
    model = tasks[0].model
    suites: dict[str, SuiteRecord] = {}
    items = {}
    results = Results()
    for task in tasks:
        if task.model != model or task.name in suites:
            raise Misuse(
                f"{shown(task.path)}: is of another model than the logs beside it, or repeats a task. "
                "Import one log, or a folder with one log for each task of one model."
            )
        if task.metrics:
            suites[task.name] = _suite_record(task, lower_is_better)
            items[task.name] = {item.id: item for item in task.items}
            results.replies.update(task.replies)
            results.scores.update(_scores(task))
    if not suites:
        reasons = " ".join(left_out_of(tasks)) or "Score it first."
        raise Misuse(f"{shown(tasks[0].path)}: has no score that can be paired item by item. {reasons}")

    status = "incomplete" if _has_errors(results) else "finished"
    manifest = new_manifest(Subject(model=model), suites=suites, status=status)
    return Run(manifest, items, results)


def _suite_record(task: LoggedTask, lower_is_better: Mapping[str, bool]) -> SuiteRecord:
    return SuiteRecord(
        metrics={name: _metric_record(task, name, lower_is_better) for name in task.metrics},
        size=len(task.items),
        chat=not isinstance(task.items[0].prompt, str),
        asks=("reply",) if task.generates else (),
        decoding=task.decoding,
        trials=task.trials,
    )


def _metric_record(task: LoggedTask, name: str, directions: Mapping[str, bool]) -> MetricRecord:
    metric = task.metrics[name]
    lower_is_better = directions.get(name, metric.lower_is_better)
    if lower_is_better is None:
        raise Misuse(
            f"{shown(task.path)}: the log does not say which way {name!r} is good. "
            f"Add --higher-is-better {name} or --lower-is-better {name}."
        )
    harness = task.model.engine
    settings = MEMORY_ADDRESS.sub("", json.dumps(metric.settings, sort_keys=True, default=str))
    note = f"Scored by {harness}; imported from {task.path.name}."
    if task.caveat:
        note += f" {task.caveat}"
    return MetricRecord(
        source="imported",
        lower_is_better=lower_is_better,
        fingerprint=digest([harness, settings]),
        tools=harness,
        note=note,
    )


def _scores(task: LoggedTask) -> dict[Key, dict[str, Score]]:
    """Each reply's score on each metric. Where a metric has only 0s and 1s, they become false and true."""
    scores: dict[Key, dict[str, Score]] = {key: {} for key in task.replies}
    for name, metric in task.metrics.items():
        is_rate = all(
            score.value in (0, 1, None) and score.out_of is None for score in metric.scores.values()
        )
        for key in task.replies:
            score = metric.scores.get(key, Score(None, error="the log has no score for it"))
            if is_rate and score.value is not None:
                score = replace(score, value=bool(score.value))
            scores[key][name] = score
    return scores


def _has_errors(results: Results) -> bool:
    if any(reply.error for reply in results.replies.values()):
        return True
    return any(score.error for scores in results.scores.values() for score in scores.values())
