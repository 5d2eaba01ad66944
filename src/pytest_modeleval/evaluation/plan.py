"""What a run is to do: all that collection found, in a form that an xdist worker can send."""

import os.path
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.metrics.logprobs import TextsToScore
from pytest_modeleval.records import Item, Key, digest
from pytest_modeleval.runs.schema import Run, SuiteRecord


class Case(NamedTuple):
    """One pytest item."""

    key: Key
    test: str | None
    """The metric of a Python test; None for the suite's own metrics."""


@dataclass(frozen=True)
class PlannedSuite:
    record: SuiteRecord
    """As the run's manifest will hold it."""
    items: dict[str, Item]
    """All of them, whatever is selected."""
    folder: str
    """The suite file's, from which its pipeline and tools are imported."""
    train: list[str]
    """The training files that its items must not be in."""
    rates: set[str]
    """The metrics known to be true or false."""
    texts_to_score: dict[str, tuple[TextsToScore, ...]]
    """By id, the texts whose log-probabilities the metrics need."""
    timed: bool
    """A metric reads how long the replies took."""
    columns: dict[str, set[str]]
    """By metric, the columns that its scorer takes as parameters."""
    hidden_columns: frozenset[str]
    """Those that a pipeline may not read."""
    not_run: list[str]
    """The suite file's own metrics, where only its Python tests were collected."""
    may_record: bool
    """A Python test takes the `record` fixture, and so may give metrics that are not yet known."""


@dataclass(frozen=True)
class Plan:
    suites: dict[str, PlannedSuite]
    cases: list[Case]
    """The selected ones, in the order of the suites' files and data, even if a plugin shuffles the tests.

    Their replies are asked for in this order, which decides what shares a batch.
    """
    paths: list[str]
    """Those on the command line."""
    problems: list[str]
    """Files that could not be collected. They make the run incomplete."""

    @property
    def keys(self) -> list[Key]:
        """The replies that the cases need, in their order."""
        return list(dict.fromkeys(case.key for case in self.cases))


def shard_of(item: Item, shards: int) -> int:
    """The item's shard, from 1. It depends only on the item's name, so every machine agrees."""
    return int(digest([item.suite, item.id])[:12], 16) % shards + 1


def not_asked_for(baseline: Run, plan: Plan) -> list[str]:
    """The baseline's suites and `suite::metric`s that the plan lacks only because of the paths given.

    `pytest evals/maths` leaves other suites out on purpose. One whose file no longer exists, or lies within
    the paths and was not collected, has gone missing, and is not listed.
    """
    given = [form for path in plan.paths for form in _absolute_forms(Path(path))]
    origin = _folder_it_was_run_from(baseline, plan)

    def lies_elsewhere(path: str | None) -> bool:
        file = origin / (path or "")
        is_within = any(form.is_relative_to(folder) for form in _absolute_forms(file) for folder in given)
        return file.is_file() and not is_within

    left_out = []
    for name, suite in baseline.manifest.suites.items():
        planned = plan.suites[name].record.metrics if name in plan.suites else {}
        metrics = [
            metric
            for metric, record in suite.metrics.items()
            if (record.test or metric) not in planned and lies_elsewhere(record.path)
        ]
        if name not in plan.suites and len(metrics) == len(suite.metrics):
            left_out.append(name)
        else:
            left_out += [f"{name}::{metric}" for metric in metrics]
    return left_out


def _absolute_forms(path: Path) -> tuple[Path, Path]:
    """With its symbolic links kept, and with them followed."""
    return Path(os.path.abspath(path)), path.resolve()  # noqa: PTH100


def _folder_it_was_run_from(baseline: Run, plan: Plan) -> Path:
    """Where the baseline's relative paths start from, as a suite that both runs have shows it."""
    for name in sorted(baseline.manifest.suites.keys() & plan.suites.keys()):
        then = Path(baseline.manifest.suites[name].path or "").parts
        today, _ = _absolute_forms(Path(plan.suites[name].record.path or ""))
        if then and today.parts[-len(then) :] == then:
            return Path(*today.parts[: -len(then)])
    return Path.cwd()
