"""Every use of pytest's private names, so that a new pytest can break only this file."""

import pytest
from _pytest.runner import runtestprotocol
from _pytest.terminal import TerminalReporter

__all__ = ["TerminalReporter", "option_names", "parameter_ids", "run_unreported", "write_own_line"]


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


def write_own_line(terminal: TerminalReporter, line: str) -> None:
    """Write a line, first ending any row of progress dots."""
    if terminal._tw.width_of_current_line:
        terminal.write("\n")
    terminal.write(f"{line}\n", flush=True)
