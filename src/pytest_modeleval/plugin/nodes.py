"""A suite file as pytest sees it: one item for each trial of each row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.evaluation.plan import Case
from pytest_modeleval.evaluation.scoring import SuiteScoring
from pytest_modeleval.evaluation.trials import Delivery, score_trial
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.escape import plain


@dataclass
class Attempt:
    """The scoring of one reply, as it goes on."""

    reply: Reply
    scores: dict[str, Score] = field(default_factory=dict)
    recorded: dict[str, bool] = field(default_factory=dict)
    began: bool = False
    error: str | None = None


@dataclass
class Eval:
    """What makes a pytest item an eval item."""

    scoring: SuiteScoring
    case: Case
    delivery: Delivery | None = None
    attempt: Attempt | None = None
    """On the reply that the test is scoring now: each baseline's in turn, and last the candidate's."""
    baselines: dict[str, Attempt] = field(default_factory=dict)
    relative: dict[str, dict[str, Score]] = field(default_factory=dict)
    """By each baseline's name, the candidate's scores against it."""

    @property
    def item(self) -> Item:
        return self.scoring.items[self.case.key.id]


EVAL = pytest.StashKey[Eval]()


def node_name(key: Key, trials: int) -> str:
    return plain(key.id) + (f"-trial{key.trial}" if trials > 1 else "")


def suite_items(parent: pytest.Collector, scoring: SuiteScoring, prefix: str) -> Iterator[pytest.Item]:
    scoring.own_metrics_collected = True
    for key in scoring.keys if scoring.specs else ():
        item = SuiteItem.from_parent(parent, name=prefix + node_name(key, scoring.trials))
        item.stash[EVAL] = Eval(scoring, Case(key, None))
        if category := scoring.items[key.id].category:
            item.extra_keyword_matches.add(category)
        yield item


class SuiteItem(pytest.Item):
    def runtest(self) -> None:
        found = self.stash[EVAL]
        assert found.attempt
        assert found.delivery
        scoring = found.scoring
        budgets = scoring.suite.spec.budgets
        scores = score_trial(scoring.metrics.values(), found.item, found.delivery, budgets=budgets)
        found.attempt.scores, found.relative = scores.own, scores.relative
        for name, reply in found.delivery.baselines.items():
            found.baselines[name] = Attempt(reply, scores.baselines[name])

        sides = [("", scores.own), *(("", relative) for relative in scores.relative.values())]
        sides += [("the baseline's ", theirs) for theirs in scores.baselines.values()]
        errors = []
        for whose, by_metric in sides:
            for name, score in by_metric.items():
                # A label may yet stand in for a judge's verdict. If none does, the run is incomplete.
                is_judged = name in scoring.records and scoring.records[name].judged
                if score.error and not is_judged:
                    errors.append(f"{whose}{name}: {score.error}")
        if errors:
            pytest.fail(plain(errors[0]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return (
            str(excinfo.value)
            if excinfo.errisinstance(pytest.fail.Exception)
            else super().repr_failure(excinfo)
        )
