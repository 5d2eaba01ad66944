"""A second pytest plugin, which scores stored replies with a project's own tests and scorers.

Commands such as `modeleval compare` must know whether stored scores still hold, and only pytest can load that
code. So `comparison/project_code.py` writes a `Job` to a file, starts pytest with this plugin, and reads an
`Answer` from another file. Nothing else loads it.

The `Runner` is the usual one, so a Python test runs just as it would on a model's reply. `StoredCollection`
takes the place of the collection, and `Rescorer` that of the controller. No other test runs, no model or
judge is opened, and no run is stored.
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
from pytest_modeleval.evaluation.trials import Delivery
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.plugin.collection import Collection, conftests
from pytest_modeleval.plugin.nodes import EVAL
from pytest_modeleval.plugin.reporting import take_scores
from pytest_modeleval.plugin.runner import register_runner
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.load import Suite

_TURNED_OFF: dict[str, Any] = {
    # Files of results, which would replace those of the user's own sessions.
    "xmlpath": None,
    "no_cov": True,
    # xdist's workers.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    # Whatever leaves tests out, or stops at one.
    "keyword": "",
    "markexpr": "",
    "maxfail": 0,
    "stepwise": False,
    "usepdb": False,
}
"""What a project's `addopts` may ask for and must not get here, by the names in `config.option`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(OPTION, type=Path)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """A wrapper, since xdist reads its options in this same hook."""
    vars(config.option).update(_TURNED_OFF)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    job_file: Path = config.getoption(OPTION)
    job: Job = pickle.loads(job_file.read_bytes())
    collection = StoredCollection(config, job)
    collection.register()
    rescorer = Rescorer(config, job, collection, answer_file(job_file))
    config.pluginmanager.register(rescorer, "modeleval-rescorer")
    register_runner(config, collection, rescorer)


class StoredCollection(Collection):
    """Gives each suite the job's items in place of its own, and keeps only the tests that the job names."""

    def __init__(self, config: pytest.Config, job: Job) -> None:
        super().__init__(config, options=None, runs_items=True)
        self._job = job

    def add_suite(self, suite: Suite) -> SuiteScoring:
        items = self._job.items.get(suite.name, {})
        scoring = super().add_suite(replace(suite, items=list(items.values())))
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
        return Plan(suites={}, cases=[], paths=[], problems=[])


class Rescorer:
    """Gives the runner the stored replies, gathers the scores, and writes the answer."""

    def __init__(self, config: pytest.Config, job: Job, collection: Collection, answer_path: Path) -> None:
        self._config, self._job, self._collection = config, job, collection
        self._answer_path = answer_path
        self._scores: dict[Key, dict[str, Score]] = {}

    def begin(self, plan: Plan) -> bool:
        return True

    def refuse(self, why: str) -> None:
        self._collection.refusals.append(why)

    def deliver(self, key: Key) -> Delivery:
        return Delivery(key, self._job.replies[key])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if scored := take_scores(report):
            scores = self._scores.setdefault(scored.case.key, {})
            # As in a run, the first score stands, whatever a rerun plugin tries next.
            for metric, score in scored.scores.own.items():
                scores.setdefault(metric, score)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """The loop runs the Python tests. The other metrics need only the conftest.py files to be loaded."""
        result = yield
        for suite, records in self._job.metrics.items():
            for name, record in records.items():
                if record.source == "scorer":
                    self._apply_scorer(suite, name, record)

        problems = [*self._collection.refusals, *self._collection.problems]
        answer = Answer(self._scores, problems[0] if problems else None)
        self._answer_path.write_bytes(pickle.dumps(answer))
        return result

    def _apply_scorer(self, suite: str, name: str, record: MetricRecord) -> None:
        """Use today's code, with the options that the run stored."""
        registry = Registry(conftests(self._config, Path(record.path or "")))
        metric = Metric.stored(name, record, registry)
        items = self._job.items[suite]
        try:
            metric.check(items.values(), {})
        except Misuse as error:
            self.refuse(str(error))
            return
        for key in sampled(self._job, suite, record):
            reply, baseline = self._job.replies[key], self._job.baselines.get(key)
            self._scores.setdefault(key, {})[name] = metric.score(items[key.id], reply, baseline=baseline)
