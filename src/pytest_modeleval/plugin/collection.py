"""Collects suites and the Python tests that score them, and makes the plan."""

import inspect
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.scoring import SuiteScoring
from pytest_modeleval.files import shown
from pytest_modeleval.plugin.arguments import MARKER, given_paths
from pytest_modeleval.plugin.defaults import ProjectDefaults
from pytest_modeleval.plugin.nodes import EVAL, Eval, SuiteItem, node_name, suite_items
from pytest_modeleval.plugin.private import parameter_ids
from pytest_modeleval.records import Key
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.fingerprint import code_fingerprint
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.load import Suite, load_suite, suite_from_keys

COLLECTION = "modeleval-collection"
PARAMETER = "_modeleval"
NO_MODEL = "no --model was given"


def conftests(config: pytest.Config, above: Path) -> list[ModuleType]:
    """The conftest.py modules that apply to a file."""
    modules = (plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType))
    files = {module: Path(module.__file__ or "") for module in modules}
    return [
        module
        for module, file in sorted(files.items(), key=lambda pair: pair[1])
        if file.name == "conftest.py" and above.absolute().resolve().is_relative_to(file.parent.resolve())
    ]


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        if scoring := collection_of(self.config).load(self.path):
            yield from suite_items(self, scoring, "")
        else:
            yield SuiteItem.from_parent(self, name="suite")


def collection_of(config: pytest.Config) -> "Collection":
    """The session's collection. With no model, the first suite that is found starts it."""
    if not config.pluginmanager.has_plugin(COLLECTION):
        config.pluginmanager.register(Collection(config, None), COLLECTION)
    collection = config.pluginmanager.get_plugin(COLLECTION)
    assert isinstance(collection, Collection)
    return collection


class Collection:
    def __init__(
        self,
        config: pytest.Config,
        options: Options | None,
        runs: bool = False,
        defaults: ProjectDefaults | None = None,
    ) -> None:
        """Unless it `runs`, eval items are collected and skipped."""
        self.config, self.options, self.runs = config, options, runs
        self._defaults = defaults
        self.suites: dict[str, SuiteScoring] = {}
        self._loaded: dict[object, SuiteScoring | None] = {}
        self._misuse: list[str] = []
        self._modules: dict[str, pytest.Collector] = {}
        self._broken: list[str] = []

    def load(self, path: Path, keys: dict[str, Any] | None = None) -> SuiteScoring | None:
        """The suite of a file, or of a marker's keys. None if it is refused; the plan then says why."""
        known = (
            (path.resolve(), None) if keys is None else (path.parent.resolve(), repr(sorted(keys.items())))
        )
        if known not in self._loaded:
            try:
                self._loaded[known] = self._add(
                    load_suite(path) if keys is None else suite_from_keys(keys, path)
                )
            except Misuse as error:
                self._misuse.append(str(error))
                self._loaded[known] = None
        return self._loaded[known]

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        node = metafunc.definition
        if len(marker.args) + bool(marker.kwargs) != 1:
            self._misuse.append(
                f"{node.nodeid}: the marker takes one suite file, or a suite's keys. Give one."
            )
            return
        if marker.args:
            scoring = self.load(node.path.parent / str(marker.args[0]))
        else:
            keys = {
                key: str(value) if isinstance(value, Path) else value for key, value in marker.kwargs.items()
            }
            scoring = self.load(node.path, keys)
        if scoring is None:
            return
        if not marker.args and (module := node.getparent(pytest.Module)):
            self._modules.setdefault(scoring.suite.name, module)
        metafunc.fixturenames.append(PARAMETER)
        # A shard with none of the items still has the test's metric.
        cases: list[Key | None] = [*scoring.keys] or [None]
        values = [(scoring, key) for key in cases]
        names = [node_name(key, scoring.trials) if key else "none" for _, key in values]
        metafunc.parametrize(PARAMETER, values, ids=names)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        if not isinstance(made, list):
            return made
        return [node for node in made if not isinstance(node, pytest.Function) or self._adopt(node)]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken.append(f"{report.nodeid} could not be collected")
        elif report.skipped and isinstance(report.longrepr, tuple):
            file = self.config.rootpath / report.fspath
            if file.is_file() and f"mark.{MARKER}".encode() in file.read_bytes():
                self._broken.append(
                    f"{report.nodeid} holds eval tests, and was skipped: {report.longrepr[2]}"
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for name, module in self._modules.items():
            items += suite_items(module, self.suites[name], f"{name}-")
        for item in items:
            if EVAL in item.stash or isinstance(item, SuiteItem) or item.get_closest_marker(MARKER):
                if not self.runs:
                    item.add_marker(pytest.mark.skip(reason=NO_MODEL))
                elif EVAL not in item.stash and not self._misuse:
                    self._misuse.append(
                        f"{item.nodeid}: pytest cannot repeat it for each item. Use a function."
                    )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self.config.option.collectonly:
            return
        try:
            # With no model, a machine need not have what the scorers run on.
            if self.options or self._misuse:
                self.plan(session.items)
        except Misuse as error:
            raise pytest.UsageError("\n".join(map(plain, str(error).split("\n")))) from None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.options is None:
            taken = any(arg.partition("=")[0] == "--model" for arg in self.config.invocation_params.args)
            hint = " to this plugin. Another one owns that name, so use --modeleval-model" * taken
            terminalreporter.write_line(f"modeleval: eval items were skipped: {NO_MODEL}{hint}.")

    def plan(self, items: list[pytest.Item]) -> Plan:
        """Raises `Misuse`."""
        if self._misuse:
            raise Misuse(self._misuse[0])
        if self._defaults:
            self._defaults.check({item.path.parent for item in items if EVAL in item.stash})
        cases = list(dict.fromkeys(item.stash[EVAL].case for item in items if EVAL in item.stash))
        selected = Counter(case.key.suite for case in cases)
        suites = {
            name: scoring.plan(Registry(conftests(self.config, scoring.suite.path)), selected[name])
            for name, scoring in sorted(self.suites.items())
        }
        return Plan(suites, cases, [shown(path) for path in given_paths(self.config)], self._broken)

    def _add(self, suite: Suite) -> SuiteScoring:
        if other := self.suites.get(suite.name):
            raise Misuse(
                f"{shown(suite.path)}: another suite, in {other.where}, is also named {suite.name!r}. "
                'Rename one file, or give the marker name="...".'
            )
        self.suites[suite.name] = SuiteScoring(suite, self.options)
        return self.suites[suite.name]

    def _adopt(self, test: pytest.Function) -> bool:
        """Make a marked test a metric of its suite. False if it stands for no item."""
        callspec = getattr(test, "callspec", None)
        if callspec is None or PARAMETER not in callspec.params:
            return True
        scoring, key = callspec.params[PARAMETER]
        *others, _ = parameter_ids(test)
        suffix = f"[{'-'.join(others)}]" if others else ""
        name = (test.originalname.removeprefix("test_") + suffix).replace("@", "_").replace("::", "_")
        node = f"{test.parent and test.parent.nodeid}::{test.originalname}{suffix}"
        if scoring.tests.get(name) != node:
            modules = [inspect.getmodule(inspect.unwrap(test.function)), *conftests(self.config, test.path)]
            record = MetricRecord(
                source="test",
                lower_is_better=False,
                fingerprint=code_fingerprint(modules),
                path=shown(test.path),
            )
            try:
                scoring.add_test(name, node, record, "record" in test.fixturenames)
            except Misuse as error:
                self._misuse.append(str(error))
        if key:
            test.stash[EVAL] = Eval(scoring, Case(key, name))
            test.extra_keyword_matches.update(filter(None, [scoring.items[key.id].category]))
        return key is not None
