"""Runs eval items: waits for each reply, scores it, and puts the scores on pytest's report."""

from collections.abc import Callable, Generator
from copy import deepcopy
from typing import Any

import pytest

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.scoring import check_metric_name
from pytest_modeleval.evaluation.trials import Scored, TrialScores
from pytest_modeleval.plugin.collection import Collection
from pytest_modeleval.plugin.link import Link
from pytest_modeleval.plugin.nodes import EVAL, Attempt, Eval
from pytest_modeleval.plugin.private import run_unreported
from pytest_modeleval.plugin.verdicts import does_not_apply, explanation, scoring
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.scorers.calling import as_score

SCORES = "modeleval_scores"
OUTCOME = "modeleval_outcome"


class Runner:
    def __init__(self, collection: Collection, link: Link) -> None:
        self._collection, self._link = collection, link
        self._on_baseline = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        if session.testsfailed and not (
            config.option.continue_on_collection_errors or hasattr(config, "workerinput")
        ):
            return
        plan: Plan | str
        try:
            plan = self._collection.plan(session.items)
        except Misuse as error:
            plan = str(error)
        if not self._link.begin(plan):
            session.items.clear()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """The wait is here, outside any test's time-out."""
        found = item.stash.get(EVAL, None)
        if found is None or self._on_baseline:
            return (yield)
        delivery = self._link.deliver(found.case.key)
        if isinstance(delivery, str):
            item.session.shouldfail = plain(delivery)
            return (yield)
        found.delivery = delivery
        if found.case.test:
            for name, reply in delivery.baselines.items():
                found.attempt = found.baselines[name] = Attempt(reply)
                self._on_baseline = True
                try:
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
                finally:
                    self._on_baseline = False
        found.attempt = Attempt(delivery.reply)
        try:
            return (yield)
        finally:
            found.delivery = found.attempt = None
            found.baselines, found.relative = {}, {}

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_unreported(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if self._on_baseline:
            run_unreported(item, nextitem)
            return True
        return True if EVAL in item.stash and item.stash[EVAL].delivery is None else None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after skip markers have had their turn, and before any fixture."""
        found = item.stash.get(EVAL, None)
        if found and found.attempt:
            found.attempt.began = True
            if found.case.test and (error := found.attempt.reply.error):
                pytest.fail(plain(f"no reply: {error}"), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        found = item.stash.get(EVAL, None)
        if not (found and found.attempt and isinstance(item, pytest.Function)):
            return (yield)
        scores, name, test = found.attempt.scores, str(found.case.test), item.obj
        item.obj = scoring(test, item.path, lambda score: scores.update({name: score}))
        try:
            yield
        finally:
            item.obj = test
        errors = [attempt.error for attempt in found.baselines.values() if attempt.error]
        if errors and not self._on_baseline:
            pytest.fail(plain(f"on the baseline's reply: {errors[0]}"), pytrace=False)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        found = item.stash.get(EVAL, None)
        if not (found and (attempt := found.attempt)):
            return report
        if report.failed:
            _make_plain(report)
        if call.excinfo and attempt.began:
            self._note(found, attempt, call.excinfo.value)
        if call.when == "call" and report.passed and found.case.test in (None, *attempt.scores):
            setattr(report, OUTCOME, _outcome(found, attempt))
        if call.when == "teardown" and not self._on_baseline:
            recorded: dict[str, bool] = {}
            for one in (*found.baselines.values(), attempt):
                recorded |= one.recorded
            baselines = {name: _final(found, theirs) for name, theirs in found.baselines.items()}
            scores = TrialScores(_final(found, attempt), baselines, found.relative)
            setattr(report, SCORES, Scored(found.case, scores, recorded).to_json())
        return report

    def _note(self, found: Eval, attempt: Attempt, error: BaseException) -> None:
        if does_not_apply(error) and found.case.test:
            attempt.scores.setdefault(found.case.test, as_score(Score(None, why=explanation(error) or None)))
        elif not (found.case.test is None and attempt.scores):
            attempt.error = attempt.error or explanation(Exception(describe(error))).removeprefix("Failed: ")

    @pytest.fixture
    def item(self, request: pytest.FixtureRequest) -> Item:
        """The item that an eval test is scoring. `item["column"]` reads its row."""
        # A copy, as is the reply: what one test changes must reach neither the next nor the stored run.
        return deepcopy(_current(request)[0].item)

    @pytest.fixture
    def reply(self, request: pytest.FixtureRequest) -> Reply:
        """The model's reply to the item."""
        return deepcopy(_current(request)[1].reply)

    @pytest.fixture
    def record(self, request: pytest.FixtureRequest) -> Callable[..., None]:
        """`record(name, value, lower_is_better=...)` adds a metric; a number needs its direction."""
        found, attempt = _current(request)
        # A rerun plugin sets the fixture up again.
        attempt.recorded.clear()

        def record(name: str, value: Any, lower_is_better: bool | None = None) -> None:
            check_metric_name(name)
            if name in found.scoring.records or name in attempt.recorded:
                raise ValueError(f"record: the metric {name!r} already has a value. Choose another name.")
            score = as_score(Score(None) if value is None else value)
            if lower_is_better is None and score.out_of is None and not isinstance(score.value, bool | None):
                raise ValueError(f"record: {name!r} is a number, so say lower_is_better=True or False.")
            attempt.scores[name], attempt.recorded[name] = score, bool(lower_is_better)

        return record


def _make_plain(report: pytest.TestReport) -> None:
    """Keep a reply in a traceback, or in captured output, from acting as a CI log's command."""

    def lines(text: str) -> str:
        return "\n".join(map(plain, text.split("\n")))

    if (text := lines(report.longreprtext)) != report.longreprtext:
        report.longrepr = text
    report.sections = [(title, lines(text)) for title, text in report.sections]


def _current(request: pytest.FixtureRequest) -> tuple[Eval, Attempt]:
    found = request.node.stash.get(EVAL, None)
    if not (found and found.attempt):
        pytest.fail(
            f"the fixture {request.fixturename!r} needs @pytest.mark.modeleval on the test.", pytrace=False
        )
    return found, found.attempt


def _outcome(found: Eval, attempt: Attempt) -> str:
    """The word for the candidate's reply in pytest's progress line.

    It is wrong if so against any baseline.
    """
    views = [attempt.scores | relative for relative in found.relative.values()] or [attempt.scores]
    if any(score.error for scores in views for score in scores.values()):
        return "unjudged"
    is_good = {found.scoring.is_good(scores, attempt.recorded) for scores in views}
    if False in is_good:
        return "wrong"
    return "right" if True in is_good else "does not apply"


def _final(found: Eval, attempt: Attempt) -> dict[str, Score]:
    names = [found.case.test] if found.case.test else list(found.scoring.metrics)
    if attempt.error is None and attempt.began and any(name not in attempt.scores for name in names):
        attempt.error = "the test did not run to a verdict"
    if attempt.error is None:
        return attempt.scores
    return dict.fromkeys([*names, *attempt.recorded], Score(None, error=attempt.error[:4000]))
