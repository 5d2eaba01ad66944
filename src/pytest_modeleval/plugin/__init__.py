"""The pytest plugin: it runs an `evaluation` as a pytest session.

To pytest, a plugin is any module or object with *hooks*: functions named `pytest_*`, which pytest calls at
fixed points of a session. A hook marked `wrapper=True` runs around all the other plugins' hooks of that name,
which are called at its `yield`. `tryfirst=True` puts a hook first, or a wrapper outermost.

An *eval item* is a pytest test that scores one reply. A suite file gives one for each trial of each row, and
so does a Python test with the marker `modeleval`. A wrong answer is a score, and fails no test. What fails is
a *gate*: after the last eval item, each gate is reported as one more test.

Every pytest run loads this module, with `arguments` and `private`, so these three import almost nothing. The
other hooks are methods of five objects, which are registered only when they are needed:

| object | registered | in | job |
|---|---|---|---|
| `collection.Collection` | with a model, or at the first suite | every process | loads suites, plans |
| `runner.Runner` | with a model | every process | gets each reply, and has it scored |
| `python_tests.Fixtures` | with a model | every process | `item`, `reply` and `record` |
| `drawing.DrawingLoop` | if the run may end early | every process | runs eval items as they are drawn |
| `controller.Controller` | with a model | the main process | holds the run, reports its gates |

A session goes like this, which is also the order to read in:

1. **Start.** `arguments` adds the options. If there may be a model, `activation` settles them, with the help
   of `repeats` and `defaults`, and registers the objects.
2. **Collection.** `collection` turns suites into eval items (`nodes`) and a plan. The runner hands the plan
   to the controller, which sets the model to work on all the items at once.
3. **Each eval item.** `runner` waits for its reply from the controller. The suite's metrics score it, or a
   Python test does (`python_tests`). The scores go back on pytest's test report (`reporting`).
4. **The end.** `controller` has the run decided and stored, and reports the gates.

With xdist, the main process collects nothing and runs no test. Each worker collects everything, and runs its
share of the eval items. Its runner reaches the controller through a `link`, and xdist itself carries the test
reports back. So there is one run and one copy of the model, however many workers there are. Only the
controller needs numpy and scipy: keep them out of whatever else is imported here.

In a run that may end early, the scores so far decide which eval items run. `drawing` then takes the place of
pytest's loop for them, and the model is set to work a wave at a time.

`rescoring` stands apart. It is a second plugin, which runs a project's tests on stored replies.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.plugin import arguments
from pytest_modeleval.plugin.arguments import MARKER

RESTART_WITH = pytest.StashKey[list[str]]()
"""Set if pytest has misread its arguments, and must start again with these."""


def pytest_addoption(parser: pytest.Parser) -> None:
    arguments.add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, Any]:
    """Surrounds the loading of the first conftest.py files, which pytest finds from its test paths.

    Before it, the values of our options must be told from those paths. After it, the conftest.py files have
    added their options, and it is known whether `--model` and `--baseline` are free.
    """
    if corrected := arguments.restart_arguments(early_config):
        # A session cannot be replaced from this hook. Until it can, it is given nothing to load or refuse.
        early_config.stash[RESTART_WITH] = corrected
        early_config.known_args_namespace.noconftest = True
        args.clear()
    arguments.remove_values_from_paths(early_config, args)
    result = yield
    early_config.stash[arguments.OUR_SHORT_NAMES] = arguments.add_short_names(parser, args)
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | pytest.ExitCode | None:
    """Start again, if that is needed. An exit status from here takes the place of pytest's own session."""
    if RESTART_WITH not in config.stash:
        return None
    return pytest.main(config.stash[RESTART_WITH], list(config.invocation_params.plugins or ()))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(suite_file or **suite_keys): score a model's reply to each item of a suite"
    )
    if config.pluginmanager.has_plugin(f"{__name__}.rescoring"):
        # That registers objects of its own, and the project's default model must not run.
        return
    if arguments.may_evaluate(config):
        from pytest_modeleval.plugin.activation import activate

        activate(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(".eval.toml"):
        return None
    from pytest_modeleval.plugin.collection import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
    """Repeat a marked Python test for each trial of its suite.

    This follows every other `parametrize`, so that the item's id is the last part of the test's id.
    """
    result = yield
    if marker := metafunc.definition.get_closest_marker(MARKER):
        from pytest_modeleval.plugin.collection import collection_of

        collection_of(metafunc.config).parametrize(metafunc, marker)
    return result
