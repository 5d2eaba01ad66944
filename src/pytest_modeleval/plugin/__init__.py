"""The pytest plugin. This module is loaded by every pytest run, so it imports the rest only on use."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.plugin import arguments
from pytest_modeleval.plugin.arguments import MARKER

RESTART = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    arguments.add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, Any]:
    if joined := arguments.restart_arguments(early_config):
        early_config.stash[RESTART] = joined
        early_config.known_args_namespace.noconftest = True
        args.clear()
    arguments.hide_values(early_config, args)
    result = yield
    early_config.stash[arguments.OWN_SHORT_NAMES] = arguments.add_short_names(parser, args)
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | pytest.ExitCode | None:
    if RESTART not in config.stash:
        return None
    return pytest.main(config.stash[RESTART], list(config.invocation_params.plugins or ()))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(suite_file or **suite_keys): score a model's reply to each item of a suite"
    )
    # `rescoring.py` brings a collection of its own, and a project's default model must not run then.
    if not config.pluginmanager.has_plugin(f"{__name__}.rescoring") and arguments.may_evaluate(config):
        from pytest_modeleval.plugin.activation import activate

        activate(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(".eval.toml"):
        return None
    from pytest_modeleval.plugin.collection import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
    # After all others, so that the item's id is the last part of the test's.
    result = yield
    if marker := metafunc.definition.get_closest_marker(MARKER):
        from pytest_modeleval.plugin.collection import collection_of

        collection_of(metafunc.config).parametrize(metafunc, marker)
    return result
