"""Collects suites and the Python tests that score them, and makes the plan.

A suite is found in three ways:

- pytest meets its `*.eval.toml` file, and `SuiteFile` collects it;
- a Python test names that file, with `@pytest.mark.modeleval("quiz.eval.toml")`;
- a Python test's marker holds the suite's keys, and there is no file.

However often it is found, it is loaded once. A marked test becomes a metric of its suite in two steps:
`Collection.parametrize` repeats it for each trial, and `pytest_pycollect_makeitem` makes an eval item of each
repetition.

What is wrong with a suite is not raised where it is found, which would make it an error of collection. It is
kept until `Collection.plan`. So a run with a model is refused as misuse, with one plain message, and a run
without one goes on with its ordinary tests.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.scoring import SuiteScoring
from pytest_modeleval.files import shown
from pytest_modeleval.plugin.arguments import MARKER, given_paths
from pytest_modeleval.plugin.defaults import ProjectDefaults
from pytest_modeleval.plugin.nodes import EVAL, SuiteItem, make_eval_item, node_name, suite_items
from pytest_modeleval.plugin.private import TerminalReporter, parameter_ids
from pytest_modeleval.plugin.reporting import escaped_lines
from pytest_modeleval.records import Key
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.fingerprint import code_fingerprint
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.load import Suite, load_suite, suite_from_keys

SKIPPED_EVAL_TESTS = "holds eval tests, and was skipped"
"""In the plan's problems, these words follow the name of a module that skipped itself on import."""
_PLUGIN_NAME = "modeleval-collection"
_PARAMETER = "_modeleval"
"""The hidden parameter over which a marked test is repeated. Its values are `_Repetition`s."""
_NO_MODEL = "no --model was given"


class _Repetition(NamedTuple):
    scoring: SuiteScoring
    key: Key | None
    """None in a placeholder, for a shard that has none of the suite's items."""


def collection_of(config: pytest.Config) -> "Collection":
    """The session's collection. With no model there is none until the first suite is found."""
    if not config.pluginmanager.has_plugin(_PLUGIN_NAME):
        Collection(config, options=None).register()
    collection = config.pluginmanager.get_plugin(_PLUGIN_NAME)
    assert isinstance(collection, Collection)
    return collection


def conftests(config: pytest.Config, file: Path) -> list[ModuleType]:
    """The loaded conftest.py modules that apply to `file`, by their paths. They may define scorers."""
    modules = []
    for plugin in config.pluginmanager.get_plugins():
        if not isinstance(plugin, ModuleType):
            continue
        path = _path_of(plugin)
        if path.name == "conftest.py" and file.resolve().is_relative_to(path.parent.resolve()):
            modules.append(plugin)
    return sorted(modules, key=_path_of)


def _path_of(module: ModuleType) -> Path:
    return Path(module.__file__ or "")


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        scoring = collection_of(self.config).load_file(self.path)
        if scoring is None:
            # A placeholder, which never runs. With no model, it shows the faulty suite as skipped.
            yield SuiteItem.from_parent(self, name="suite")
        else:
            yield from suite_items(self, scoring)


class Collection:
    """The suites of a session. Each process that collects has one, so under xdist each worker does."""

    def __init__(
        self,
        config: pytest.Config,
        options: Options | None,
        defaults: ProjectDefaults | None = None,
        *,
        runs_items: bool = False,
    ) -> None:
        """`options` is None with no model. Unless it `runs_items`, eval items are collected and skipped."""
        self._config, self._options, self._defaults = config, options, defaults
        self._runs_items = runs_items
        self._suites: dict[str, SuiteScoring] = {}
        self._loaded: dict[Hashable, SuiteScoring | None] = {}
        """By where each suite came from. None if it was refused."""
        self._modules: dict[str, pytest.Collector] = {}
        """For each suite that has no file, the module of the first test whose marker holds its keys."""
        self.refusals: list[str] = []
        """What is wrong with suites and markers. With any, no test runs."""
        self.problems: list[str] = []
        """The files that could not be collected. With any, the run is incomplete."""

    def register(self) -> None:
        self._config.pluginmanager.register(self, _PLUGIN_NAME)

    def plan(self, items: list[pytest.Item]) -> Plan:
        """Check the suites, and say what is to run. `items` are the selected tests. Raises `Misuse`."""
        if self.refusals:
            raise Misuse(self.refusals[0])
        eval_items = [item for item in items if EVAL in item.stash]
        if self._defaults:
            self._defaults.check({item.path.parent for item in eval_items})

        # A test may be selected twice.
        cases = list(dict.fromkeys(item.stash[EVAL].case for item in eval_items))
        selected = Counter(case.key.suite for case in cases)
        suites = {}
        for name, scoring in sorted(self._suites.items()):
            registry = Registry(conftests(self._config, scoring.suite.path))
            suites[name] = scoring.plan(registry, selected[name])
        paths = [shown(path) for path in given_paths(self._config)]
        collected = [(name, id_) for name in self._suites for id_ in suites[name].items]
        places = {item: place for place, item in enumerate(collected)}
        cases.sort(key=lambda case: (places[case.key.suite, case.key.id], case.key.trial))
        return Plan(suites, cases, paths, self.problems)

    # Loading suites. Each method gives None for a suite that is refused.

    def load_file(self, path: Path) -> SuiteScoring | None:
        return self._load_once(path.resolve(), lambda: load_suite(path))

    def _load_from_marker(self, test: pytest.Item, marker: pytest.Mark) -> SuiteScoring | None:
        if len(marker.args) == 1 and not marker.kwargs:
            return self.load_file(test.path.parent / str(marker.args[0]))
        if marker.args or not marker.kwargs:
            self.refusals.append(
                f"{test.nodeid}: the marker takes one suite file, or a suite's keys. Give one."
            )
            return None

        keys = {key: str(value) if isinstance(value, Path) else value for key, value in marker.kwargs.items()}
        # The tests of one folder that give the same keys share a suite.
        origin = (test.path.parent.resolve(), repr(sorted(keys.items())))
        scoring = self._load_once(origin, lambda: suite_from_keys(keys, test.path))
        module = test.getparent(pytest.Module)
        if scoring and module:
            self._modules.setdefault(scoring.suite.name, module)
        return scoring

    def _load_once(self, origin: Hashable, load: Callable[[], Suite]) -> SuiteScoring | None:
        if origin not in self._loaded:
            try:
                self._loaded[origin] = self.add_suite(load())
            except Misuse as error:
                self.refusals.append(str(error))
                self._loaded[origin] = None
        return self._loaded[origin]

    def add_suite(self, suite: Suite) -> SuiteScoring:
        """Results are stored by the suite's name, so a second suite of the same name raises `Misuse`."""
        if other := self._suites.get(suite.name):
            raise Misuse(
                f"{shown(suite.path)}: another suite, in {other.where}, is also named {suite.name!r}. "
                'Rename one file, or give the marker name="...".'
            )
        scoring = SuiteScoring(suite, self._options)
        self._suites[suite.name] = scoring
        return scoring

    # Python tests.

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        """Repeat a marked test for each trial of its suite."""
        scoring = self._load_from_marker(metafunc.definition, marker)
        if scoring is None:
            return
        repetitions = [_Repetition(scoring, key) for key in scoring.keys]
        ids = [node_name(key, scoring.trials) for key in scoring.keys]
        if not repetitions:
            # Every shard must list the test among its metrics, even one that has nothing for it to score.
            repetitions, ids = [_Repetition(scoring, None)], ["none"]
        # pytest refuses a parameter that the test does not take, unless it is listed among its fixtures.
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, repetitions, ids=ids)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        """Make eval items of the nodes that pytest has just made for a marked test, one for each repetition.

        None is deselected yet. So a test that `-k` leaves out is still a metric, and its suite runs in part.
        """
        nodes = yield
        if not isinstance(nodes, list):
            return nodes
        kept = []
        for node in nodes:
            if repetition := _repetition_of(node):
                scoring, key = repetition
                metric = self._add_as_metric(node, scoring)
                if key is None:
                    continue
                make_eval_item(node, scoring, Case(key, metric))
            kept.append(node)
        return kept

    def _add_as_metric(self, test: pytest.Function, scoring: SuiteScoring) -> str:
        """Make a test a metric of its suite, unless an earlier repetition has. Returns the metric's name.

        Each value of the user's own parameter is a metric: `test_short[10-q7]` scores item q7 on `short[10]`.
        """
        users_ids = parameter_ids(test)[:-1]
        suffix = f"[{'-'.join(users_ids)}]" if users_ids else ""
        metric = test.originalname.removeprefix("test_") + suffix
        metric = metric.replace("@", "_").replace("::", "_")
        assert test.parent
        node_id = f"{test.parent.nodeid}::{test.originalname}{suffix}"
        if scoring.tests.get(metric) == node_id:
            return metric

        module = inspect.getmodule(inspect.unwrap(test.function))
        record = MetricRecord(
            source="test",
            lower_is_better=False,
            fingerprint=code_fingerprint([module, *conftests(self._config, test.path)]),
            path=shown(test.path),
        )
        try:
            scoring.add_test(metric, node_id, record, uses_record="record" in test.fixturenames)
        except Misuse as error:
            self.refusals.append(str(error))
        return metric

    # The rest of collection, in the order that pytest calls it.

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Note each file that may have taken eval items with it. The run must not pass without them."""
        if report.failed:
            self.problems.append(f"{report.nodeid} could not be collected")
        elif report.skipped and isinstance(report.longrepr, tuple):
            # The module skipped itself on import, so only its text can show whether it has marked tests.
            file = self._config.rootpath / report.fspath
            if file.is_file() and f"mark.{MARKER}".encode() in file.read_bytes():
                _, _, reason = report.longrepr
                self.problems.append(f"{report.nodeid} {SKIPPED_EVAL_TESTS}: {reason}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Add the eval items of the suites that have no file. It is first, so that `-k` applies to them."""
        for name, module in self._modules.items():
            items.extend(suite_items(module, self._suites[name], prefix=f"{name}-"))

        for item in items:
            is_eval_item = EVAL in item.stash
            if not (is_eval_item or isinstance(item, SuiteItem) or item.get_closest_marker(MARKER)):
                continue
            if not self._runs_items:
                item.add_marker(pytest.mark.skip(reason=_NO_MODEL))
            elif not is_eval_item and not self.refusals:
                # It is marked, and was never parametrized: a method of a `unittest.TestCase`, for example.
                self.refusals.append(f"{item.nodeid}: pytest cannot repeat it for each item. Use a function.")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Under `--collect-only` there is no runner to ask for the plan, so the suites are checked here."""
        if not self._config.option.collectonly:
            return
        # With no model the scorers are not checked, since this machine need not have what they run on.
        if self._options or self.refusals:
            try:
                self.plan(session.items)
            except Misuse as error:
                raise pytest.UsageError(escaped_lines(str(error))) from None

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._options is not None:
            return
        why = _NO_MODEL
        if any(arg.partition("=")[0] == "--model" for arg in self._config.invocation_params.args):
            why += " to this plugin. Another one owns that name, so use --modeleval-model"
        terminalreporter.write_line(f"modeleval: eval items were skipped: {why}.")


def _repetition_of(node: object) -> _Repetition | None:
    """None unless `node` is a marked test that `Collection.parametrize` has repeated."""
    if not (isinstance(node, pytest.Function) and hasattr(node, "callspec")):
        return None
    repetition = node.callspec.params.get(_PARAMETER)
    return repetition if isinstance(repetition, _Repetition) else None
