"""Runs eval items in the order that they are drawn, in a run that may end early.

pytest fixes its list of tests after collection, and xdist deals that list out in large parts. Here the
scores so far decide which items run next, and whether any do. So the eval items are taken off pytest's list,
and a loop of our own follows pytest's: it asks the controller for a case, runs that item as pytest would, and
asks again until none is left. An item that is never drawn makes no report at all.

Under xdist, every worker runs this loop once it has done its ordinary tests. A worker holds no item but the
one that it is running, so none can wait for scores that only it could make. The modes of `--dist` that keep
tests together still do: the controller gives a group's cases only to the worker that got its first.
"""

from collections.abc import Generator

import pytest

from pytest_modeleval.errors import describe
from pytest_modeleval.evaluation.plan import Case
from pytest_modeleval.plugin.link import DIST_MODE, DrawingLink
from pytest_modeleval.plugin.nodes import EVAL
from pytest_modeleval.plugin.private import TerminalReporter, tear_down_for, xdist_worker
from pytest_modeleval.plugin.reporting import has_scores


class DrawingLoop:
    def __init__(self, link: DrawingLink) -> None:
        self._link = link
        self._items: dict[Case, pytest.Item] = {}
        self._sent_scores = False
        """Whether the item that is running has reported its scores."""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """This follows the runner's hook, which hands over the plan, and precedes that of xdist's worker."""
        self._items = {item.stash[EVAL].case: item for item in session.items if EVAL in item.stash}
        session.items[:] = [item for item in session.items if EVAL not in item.stash]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """As the innermost wrapper, this ends before the controller's decides the run."""
        result = yield
        if self._items and not (session.shouldfail or session.shouldstop):
            self._run_drawn_items(session)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._sent_scores |= has_scores(report)

    def _run_drawn_items(self, session: pytest.Session) -> None:
        worker = xdist_worker(session.config)
        groups = {case: group for case, item in self._items.items() if (group := _group_of(item))}
        self._link.keep_together(groups)
        terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        if isinstance(terminal, TerminalReporter):
            # It would start a line of dots whenever the draw goes on to another file.
            terminal.showfspath = False

        while case := self._link.draw(worker.workerid if worker else "main"):
            if case not in self._items:
                self._link.break_off(f"the workers collected different items of {case.key.suite}")
                break
            # The list comes to hold the items that ran, as it does in any other run.
            session.items.append(self._items[case])
            if worker:
                worker.item_index = len(session.items) - 1
            self._run(self._items[case])
            if session.shouldfail or session.shouldstop:
                break
        self._tear_down_for(session, None)

        # A worker tells xdist of these by itself.
        if session.shouldfail and not worker:
            raise session.Failed(session.shouldfail)
        if session.shouldstop and not worker:
            raise session.Interrupted(session.shouldstop)

    def _run(self, item: pytest.Item) -> None:
        self._tear_down_for(item.session, item)
        self._sent_scores = False
        # The next item is not known yet. With the parent in its place, only the test's own fixtures end.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        if not self._sent_scores:
            # The controller would wait for them for ever.
            self._link.break_off(f"no result came for {item.nodeid}")

    def _tear_down_for(self, session: pytest.Session, item: pytest.Item | None) -> None:
        """End the fixtures of earlier items that `item` does not share. They may have served any of those."""
        try:
            tear_down_for(session, item)
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            self._link.break_off(f"a fixture broke as it was torn down: {describe(error)}")


def _group_of(item: pytest.Item) -> str | None:
    """What xdist's mode would keep on one worker with `item`. None if it may run on any."""
    mode = getattr(item.config, "workerinput", {}).get(DIST_MODE)
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope" and item.parent:
        return item.parent.nodeid
    if mode == "loadgroup":
        marks = item.iter_markers("xdist_group")
        names = {str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks}
        return "_".join(sorted(names)) or None
    return None
