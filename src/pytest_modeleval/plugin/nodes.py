"""Eval items, as nodes of pytest's collection tree.

There are two sorts. A `SuiteItem` scores a reply with the metrics of a suite file. A marked Python test stays
an ordinary `pytest.Function`. What makes either one an eval item is the `EvalState` in its stash, which is
where pytest lets plugins keep their data on a node.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.evaluation.plan import Case
from pytest_modeleval.evaluation.scoring import SuiteScoring
from pytest_modeleval.evaluation.trials import Delivery, TrialScores, score_trial
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.escape import plain


@dataclass
class Attempt:
    """The scoring of one reply by one eval item, as far as it has got."""

    reply: Reply
    scores: dict[str, Score] = field(default_factory=dict)
    recorded: dict[str, bool] = field(default_factory=dict)
    """For each metric that a Python test added through `record`, whether lower is better."""
    began: bool = False
    """It stays False if a marker skips the test."""
    error: str | None = None
    """What broke, if anything did. Each of the scores then becomes this error."""


@dataclass
class EvalState:
    """What an eval item is to score and, while it runs, its replies and scores."""

    scoring: SuiteScoring
    case: Case

    delivery: Delivery | None = None
    attempt: Attempt | None = None
    """On the reply that is being scored now. A Python test takes each baseline's, then the candidate's."""
    baselines: dict[str, Attempt] = field(default_factory=dict)
    """By each baseline's name, the attempt on its reply."""
    relative: dict[str, dict[str, Score]] = field(default_factory=dict)
    """By each baseline's name, the candidate's scores on the metrics that read that baseline's reply."""

    @property
    def item(self) -> Item:
        return self.scoring.items[self.case.key.id]

    def forget_replies(self) -> None:
        """Free their memory. pytest keeps every node until the session ends."""
        self.delivery = self.attempt = None
        self.baselines, self.relative = {}, {}


EVAL = pytest.StashKey[EvalState]()


def make_eval_item(node: pytest.Item, scoring: SuiteScoring, case: Case) -> None:
    state = EvalState(scoring, case)
    node.stash[EVAL] = state
    if state.item.category:
        # So that `-k` selects by category.
        node.extra_keyword_matches.add(state.item.category)


def node_name(key: Key, trials: int) -> str:
    name = plain(key.id)
    return f"{name}-trial{key.trial}" if trials > 1 else name


def suite_items(parent: pytest.Collector, scoring: SuiteScoring, prefix: str = "") -> Iterator[pytest.Item]:
    """An eval item for each trial of a suite, unless it has no metric and only Python tests score it."""
    scoring.own_metrics_collected = True
    if not scoring.specs:
        return
    for key in scoring.keys:
        node = SuiteItem.from_parent(parent, name=prefix + node_name(key, scoring.trials))
        make_eval_item(node, scoring, Case(key, test=None))
        yield node


class SuiteItem(pytest.Item):
    """Applies a suite's metrics to one trial's replies. It fails only if a score could not be made."""

    def runtest(self) -> None:
        state = self.stash[EVAL]
        assert state.attempt
        assert state.delivery
        scoring = state.scoring
        budgets = scoring.suite.spec.budgets
        scores = score_trial(scoring.metrics.values(), state.item, state.delivery, budgets=budgets)

        state.attempt.scores = scores.own
        state.relative = scores.relative
        for name, reply in state.delivery.baselines.items():
            state.baselines[name] = Attempt(reply, scores.baselines[name])
        if error := _first_error(scores, scoring):
            pytest.fail(plain(error), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """The file, line and title under which pytest shows the test."""
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        """A score's error is shown alone, since the traceback would hold only pytest's code and ours."""
        if excinfo.errisinstance(pytest.fail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo)


def _first_error(scores: TrialScores, scoring: SuiteScoring) -> str | None:
    """A judge's errors fail no test: a label may yet stand in for its verdict, or the run is incomplete."""
    groups = [("", by_metric) for by_metric in (scores.own, *scores.relative.values())]
    groups += [("the baseline's ", by_metric) for by_metric in scores.baselines.values()]
    for whose, by_metric in groups:
        for metric, score in by_metric.items():
            is_judged = metric in scoring.records and scoring.records[metric].judged
            if score.error and not is_judged:
                return f"{whose}{metric}: {score.error}"
    return None
