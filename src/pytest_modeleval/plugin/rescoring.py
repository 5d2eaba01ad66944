"""A pytest plugin that scores stored replies for `comparison/project_code.py`, which alone loads it.

Each suite gets the stored run's items in place of its own, and its Python tests run on the stored replies
as they would on a model's. No other test runs, no model or judge is opened, and no run is stored.
"""

import pickle
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.comparison.project_code import OPTION, Answer, Job, answer_file, sampled
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.scoring import SuiteScoring
from pytest_modeleval.evaluation.trials import Delivery, Scored
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.plugin.collection import COLLECTION, Collection, conftests
from pytest_modeleval.plugin.nodes import EVAL
from pytest_modeleval.plugin.runner import SCORES, Runner
from pytest_modeleval.records import Key, Score
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.load import Suite

TURNED_OFF: dict[str, Any] = {
    "xmlpath": None,
    "no_cov": True,
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "keyword": "",
    "markexpr": "",
    "maxfail": 0,
    "stepwise": False,
    "usepdb": False,
}
"""What a project's `addopts` may ask for, and must not get here: reports, workers, and selections."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(OPTION, type=Path)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    vars(config.option).update(TURNED_OFF)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    rescoring = Rescoring(config, config.getoption(OPTION))
    config.pluginmanager.register(rescoring, COLLECTION)
    config.pluginmanager.register(Runner(rescoring, rescoring), "modeleval-runner")


class Rescoring(Collection):
    """The session's collection, and also the `Link` from which its runner gets the replies."""

    def __init__(self, config: pytest.Config, job_file: Path) -> None:
        super().__init__(config, None, runs=True)
        self._job_file = job_file
        self._job: Job = pickle.loads(job_file.read_bytes())
        self._scores: dict[Key, dict[str, Score]] = {}

    def _add(self, suite: Suite) -> SuiteScoring:
        items = self._job.items.get(suite.name, {})
        scoring = super()._add(replace(suite, items=list(items.values())))
        scoring.keys = [key for key in self._job.replies if key.suite == suite.name]
        scoring.trials = 1 + max((key.trial for key in scoring.keys), default=0)
        return scoring

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = []
        for item in items:
            if EVAL in item.stash:
                case = item.stash[EVAL].case
                if case.test in self._job.metrics[case.key.suite]:
                    wanted.append(item)
        items[:] = wanted

    def plan(self, items: list[pytest.Item]) -> Plan:
        """There is nothing to check, since no model will run."""
        return Plan({}, [], [], [])

    def begin(self, plan: Plan | str) -> bool:
        return True

    def deliver(self, key: Key) -> Delivery:
        return Delivery(key, self._job.replies[key])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if scores := vars(report).pop(SCORES, None):
            scored = Scored.from_json(scores)
            own = self._scores.setdefault(scored.case.key, {})
            # As in a run, the first outcome stands under a rerun plugin.
            for name, score in scored.scores.own.items():
                own.setdefault(name, score)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        self._apply_scorers()
        problem = next(iter([*self._misuse, *self._broken]), None)
        answer_file(self._job_file).write_bytes(pickle.dumps(Answer(self._scores, problem)))
        return result

    def _apply_scorers(self) -> None:
        """Score each metric that is no Python test, with the options that the run stored."""
        for suite, records in self._job.metrics.items():
            items = self._job.items[suite]
            for name, record in records.items():
                if record.source != "scorer":
                    continue
                metric = Metric.stored(
                    name, record, Registry(conftests(self.config, Path(record.path or "")))
                )
                try:
                    metric.check(items.values(), {})
                except Misuse as error:
                    self._misuse.append(str(error))
                    continue
                for key in sampled(self._job, suite, record):
                    reply, baseline = self._job.replies[key], self._job.baselines.get(key)
                    score = metric.score(items[key.id], reply, baseline=baseline)
                    self._scores.setdefault(key, {})[name] = score
