"""Runs eval items: waits for each one's replies, has them scored, and puts the scores on its report.

pytest runs a test inside the hook `pytest_runtest_protocol`. That calls the hooks of the three phases (setup,
call and teardown), and `pytest_runtest_makereport` after each. `Runner` has a part in them in that order:

1. protocol: wait for the replies;
2. setup: note that no marker has skipped the test;
3. call: turn a Python test's asserts into a score;
4. makereport: note any exception and, after teardown, attach the scores.

A baseline's reply must be scored by the same code as the candidate's. A `SuiteItem` scores them all in one
call. A Python test takes one `reply`, so it is run once for each baseline, with its fixtures and without
reports, before the run on the candidate's reply that pytest shows.
"""

from collections.abc import Generator

import pytest

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.evaluation.trials import Scored, TrialScores
from pytest_modeleval.plugin.collection import Collection
from pytest_modeleval.plugin.link import Link, is_worker
from pytest_modeleval.plugin.nodes import EVAL, Attempt, EvalState
from pytest_modeleval.plugin.private import run_unreported
from pytest_modeleval.plugin.python_tests import Fixtures, as_scorer, note_exception
from pytest_modeleval.plugin.reporting import ReplyOutcome, attach_outcome, attach_scores, escape_failure
from pytest_modeleval.records import Score
from pytest_modeleval.reports.escape import plain

_LONGEST_ERROR = 4000
"""In characters, as it is stored."""


def register_runner(config: pytest.Config, collection: Collection, link: Link) -> None:
    config.pluginmanager.register(Runner(collection, link), "modeleval-runner")
    config.pluginmanager.register(Fixtures(), "modeleval-fixtures")


class Runner:
    """In its hooks, `item` is pytest's name for a test of any kind. Ordinary tests pass through unchanged."""

    def __init__(self, collection: Collection, link: Link) -> None:
        self._collection, self._link = collection, link
        self._on_baseline = False
        """Whether a Python test is now running on a baseline's reply."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Hand over the plan. If the run is refused, no test runs, and the controller says why.

        This is first because in the same hook an xdist worker tells the main process which tests it has.
        """
        config = session.config
        goes_on_after_errors = config.option.continue_on_collection_errors or is_worker(config)
        if session.testsfailed and not goes_on_after_errors:
            # pytest is about to stop for an error of collection, so no model should start.
            return
        try:
            plan = self._collection.plan(session.items)
        except Misuse as error:
            self._link.refuse(str(error))
            session.items.clear()
            return
        if not self._link.begin(plan):
            session.items.clear()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Wait for the replies. As the outermost wrapper, this is outside any plugin's time-out."""
        state = item.stash.get(EVAL, None)
        if state is None or self._on_baseline:
            return (yield)
        delivery = self._link.deliver(state.case.key)
        if isinstance(delivery, RunStopped):
            # This ends pytest's loop over the tests, as `-x` does.
            item.session.shouldfail = plain(str(delivery))
            return (yield)

        state.delivery = delivery
        if state.case.test:
            for name, reply in delivery.baselines.items():
                state.attempt = state.baselines[name] = Attempt(reply)
                self._run_on_baseline(item)
        state.attempt = Attempt(delivery.reply)
        try:
            return (yield)
        finally:
            state.forget_replies()

    def _run_on_baseline(self, item: pytest.Item) -> None:
        """Go through the whole hook again, so that other plugins' wrappers, such as time-outs, apply too."""
        self._on_baseline = True
        try:
            # pytest tears down what `nextitem` does not need. With the parent, that is only the test's own
            # fixtures, and those of its class, its module and the session stay.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        finally:
            self._on_baseline = False

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_unreported(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """The same hook, inside all its wrappers. True keeps pytest from running and reporting the test."""
        if self._on_baseline:
            run_unreported(item, nextitem)
            return True
        if EVAL in item.stash and item.stash[EVAL].delivery is None:
            # The run has stopped, and there is no reply to score.
            return True
        return None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """pytest calls this after it has applied skip markers, and before it sets up any fixture."""
        state = item.stash.get(EVAL, None)
        if state is None or state.attempt is None:
            return
        state.attempt.began = True
        if state.case.test and state.attempt.reply.error:
            pytest.fail(plain(f"no reply: {state.attempt.reply.error}"), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """For this one call, replace a Python test's function with one that scores the reply.

        A failed assert is thus caught before pytest or any plugin sees it. Otherwise `-x` would stop at a
        wrong answer, and a rerun plugin would try it again.
        """
        state = item.stash.get(EVAL, None)
        if state is None or state.attempt is None or not isinstance(item, pytest.Function):
            return (yield)
        test = item.obj
        item.obj = as_scorer(test, item.path, state.attempt, metric=str(state.case.test))
        try:
            yield
        finally:
            item.obj = test

        # The runs on the baselines' replies have no reports, so their errors are shown on the candidate's.
        if not self._on_baseline:
            for name, attempt in state.baselines.items():
                if attempt.error:
                    which = f" ({name})" if len(state.baselines) > 1 else ""
                    pytest.fail(plain(f"on the baseline's reply{which}: {attempt.error}"), pytrace=False)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        state = item.stash.get(EVAL, None)
        if state is None or state.attempt is None:
            return report
        attempt, test = state.attempt, state.case.test

        if report.failed:
            escape_failure(report)
        # A `SuiteItem` that fails for an error in one score has said so in that score. Its others stand.
        is_scored_suite_item = test is None and bool(attempt.scores)
        if call.excinfo and attempt.began and not is_scored_suite_item:
            note_exception(call.excinfo.value, attempt, test)
        if call.when == "call" and report.passed and (test is None or test in attempt.scores):
            attach_outcome(report, _outcome(state, attempt))
        # Only now are the scores final, since a fixture may break as it is torn down.
        if call.when == "teardown" and not self._on_baseline:
            attach_scores(report, _all_scores(state, attempt))
        return report


def _outcome(state: EvalState, candidate: Attempt) -> ReplyOutcome:
    """How the candidate's reply did, for pytest's row of dots. It is wrong if so against any baseline."""
    against_each_baseline = [candidate.scores | relative for relative in state.relative.values()]
    results = set()
    for scores in against_each_baseline or [candidate.scores]:
        if any(score.error for score in scores.values()):
            return "unjudged"
        results.add(state.scoring.is_good(scores, candidate.recorded))
    if False in results:
        return "wrong"
    return "right" if True in results else "does not apply"


def _all_scores(state: EvalState, candidate: Attempt) -> Scored:
    recorded: dict[str, bool] = {}
    for attempt in (*state.baselines.values(), candidate):
        recorded |= attempt.recorded
    baselines = {name: _final_scores(state, attempt) for name, attempt in state.baselines.items()}
    scores = TrialScores(_final_scores(state, candidate), baselines, state.relative)
    return Scored(state.case, scores, recorded)


def _final_scores(state: EvalState, attempt: Attempt) -> dict[str, Score]:
    """An attempt's scores or, if it broke, an error for each metric that it was to give or has recorded."""
    metrics = [state.case.test] if state.case.test else list(state.scoring.metrics)
    lacks_a_score = any(metric not in attempt.scores for metric in metrics)
    if attempt.began and attempt.error is None and lacks_a_score:
        attempt.error = "the test did not run to a verdict"
    if attempt.error is None:
        return attempt.scores
    return dict.fromkeys([*metrics, *attempt.recorded], Score(None, error=attempt.error[:_LONGEST_ERROR]))
