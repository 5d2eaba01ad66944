"""Every use of pytest's and xdist's private names, so that a new version can break only this file."""

from typing import Any

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol
from _pytest.terminal import TerminalReporter

__all__ = [
    "TerminalReporter",
    "add_junit_property",
    "option_names",
    "parameter_ids",
    "run_unreported",
    "tear_down_for",
    "write_own_line",
    "xdist_worker",
]


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    """Add a property to the JUnit file's test suite, if there is such a file."""
    if junit := config.stash.get(xml_key, None):
        junit.add_global_property(name, value)


def option_names(parser: pytest.Parser) -> set[str]:
    """Every flag that pytest, a plugin or a conftest.py has added so far."""
    groups = [*parser._groups, parser._anonymous]
    names: set[str] = set()
    for group in groups:
        for option in group.options:
            names.update(option.names())
    return names


def parameter_ids(test: pytest.Function) -> list[str]:
    """The parts of a parametrized test's id, one for each `parametrize`."""
    return list(test.callspec._idlist)


def run_unreported(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Run a test with its fixtures, and report nothing.

    The output that it printed and the properties that it recorded are dropped, or the reports of its next run
    would hold them.
    """
    runtestprotocol(item, log=False, nextitem=nextitem)
    item._report_sections.clear()
    item.user_properties.clear()


def tear_down_for(session: pytest.Session, item: pytest.Item | None) -> None:
    """End the fixtures of the classes and modules that `item` is not in. With None, end all."""
    session._setupstate.teardown_exact(item)


def xdist_worker(config: pytest.Config) -> Any:
    """The plugin that sends a worker's reports to the main process. None outside a worker.

    It takes each report to be of `session.items[its item_index]`. xdist sends its source to the worker, so
    its class cannot be imported.
    """
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "WorkerInteractor":
            return plugin
    return None


def write_own_line(terminal: TerminalReporter, line: str) -> None:
    """Write a line, first ending any row of progress dots."""
    if terminal._tw.width_of_current_line:
        terminal.write("\n")
    terminal.write(f"{line}\n", flush=True)
