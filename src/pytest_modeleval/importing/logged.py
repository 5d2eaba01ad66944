"""What each harness's reader hands over, and the run that is made of it."""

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


@dataclass(frozen=True)
class LoggedMetric:
    lower_is_better: bool | None
    """None where the log does not say."""
    made_by: Any
    """All that the log tells of how the scores were made, beyond the items and `Decoding`."""
    scores: dict[Key, Score]


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    model: Identity
    decoding: Decoding
    items: list[Item]
    replies: dict[Key, Reply]
    metrics: dict[str, LoggedMetric]
    trials: int = 1
    caveat: str = ""
    left_out: list[str] = field(default_factory=list)
    generates: bool = True


def assemble(tasks: Sequence[Task], lower_is_better: Mapping[str, bool]) -> Run:
    suites: dict[str, SuiteRecord] = {}
    results = Results()
    for task in tasks:
        if task.model != tasks[0].model or task.name in suites:
            raise Misuse(
                f"{shown(task.path)}: is of another model than the logs beside it, or repeats a task. "
                "Import one log, or a folder with one log for each task of one model."
            )
        if not task.metrics:
            continue
        suites[task.name] = SuiteRecord(
            metrics={name: _record(task, name, lower_is_better) for name in task.metrics},
            size=len(task.items),
            chat=not isinstance(task.items[0].prompt, str),
            asks=("reply",) if task.generates else (),
            decoding=task.decoding,
            trials=task.trials,
        )
        results.replies.update(task.replies)
        for name, metric in task.metrics.items():
            is_rate = all(
                each.value in (0, 1, None) and each.out_of is None for each in metric.scores.values()
            )
            for key in task.replies:
                score = metric.scores.get(key, Score(None, error="the log has no score for it"))
                if is_rate and score.value is not None:
                    score = replace(score, value=bool(score.value))
                results.scores.setdefault(key, {})[name] = score
    if not suites:
        reasons = " ".join(line for task in tasks for line in task.left_out) or "Score it first."
        raise Misuse(f"{shown(tasks[0].path)}: has no score that can be paired item by item. {reasons}")
    broken = any(reply.error for reply in results.replies.values()) or any(
        score.error for scores in results.scores.values() for score in scores.values()
    )
    manifest = new_manifest(
        Subject(model=tasks[0].model), suites=suites, status="incomplete" if broken else "finished"
    )
    items = {task.name: {item.id: item for item in task.items} for task in tasks if task.name in suites}
    return Run(manifest, items, results)


def _record(task: Task, name: str, directions: Mapping[str, bool]) -> MetricRecord:
    metric = task.metrics[name]
    lower_is_better = directions.get(name, metric.lower_is_better)
    if lower_is_better is None:
        raise Misuse(
            f"{shown(task.path)}: the log does not say which way {name!r} is good. "
            f"Add --higher-is-better {name} or --lower-is-better {name}."
        )
    # Functions are logged with their address in memory, which differs in every run.
    made_by = re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(metric.made_by, sort_keys=True, default=str))
    return MetricRecord(
        source="imported",
        lower_is_better=lower_is_better,
        fingerprint=digest([task.model.engine, made_by]),
        tools=task.model.engine,
        note=f"Scored by {task.model.engine}; imported from {task.path.name}.{task.caveat}",
    )
