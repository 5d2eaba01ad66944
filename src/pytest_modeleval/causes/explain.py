"""Explains each failed gate: how many of its replies have each cause, and which topics they gather in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_modeleval.causes.filters import Filter, category_of
from pytest_modeleval.causes.replies import CAUSES, Causes
from pytest_modeleval.causes.scope import Scope, applied_metric, is_wrong
from pytest_modeleval.causes.topics import FeatureIndex, Outcome, find_topics, has_high_odds
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.metrics.columns import Flags
from pytest_modeleval.metrics.trials import item_score
from pytest_modeleval.records import Item, Key, Score, column_name
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stats.paired import ALPHA

FAIR_PART = 0.25
"""Of the losses of a suite's worst metric."""


@dataclass(frozen=True)
class Topic:
    filter: Filter
    causes: dict[str, int]
    """Of the lost replies that the filter picks, the largest first."""
    share_of_lost: float
    share_of_others: float
    """Of the replies that were at risk and were not lost."""
    is_public: bool
    """It is a suite, a category or a slice, whose names every summary has. Any other is an item's text."""
    shares_apart: tuple[float, float] | None = None
    """The same two shares without the items of the surer topics, if it stands out only then."""

    @property
    def replies(self) -> int:
        return sum(self.causes.values())


@dataclass(frozen=True, eq=False)
class Explanation:
    """Where its scope has no change, read "wrong" for "lost"."""

    scope: Scope
    causes: dict[str, int]
    """How many of the lost replies have each, the largest first."""
    topics: list[Topic]

    @property
    def replies(self) -> int:
        return sum(self.causes.values())


def explain(comparison: Comparison, causes: Causes, scopes: Sequence[Scope]) -> list[Explanation | None]:
    """An explanation for each scope, or None if it has no reply.

    Scopes with the very same replies share one, as `whole run` does with the only metric that lost any.
    """
    replies = [frozenset(_causes_by_reply(comparison.run, causes, scope)) for scope in scopes]
    # A metric's scope is the narrower, so it stands for a pool's.
    distinct: dict[frozenset[tuple[Key, str]], Scope] = {}
    for its_replies, scope in sorted(zip(replies, scopes, strict=True), key=lambda pair: bool(pair[1].pool)):
        if its_replies:
            distinct.setdefault(its_replies, scope)

    explanations, index = {}, FeatureIndex()
    for its_replies, scope in distinct.items():
        # Every search of the run shares one chance of naming a topic that is none.
        alpha = ALPHA / (len(distinct) * comparison.budget_shares)
        cause_by_key = dict(its_replies)
        losing = replace(scope, metrics=_losing_metrics(scope, causes, cause_by_key))
        topics = _topics(comparison, losing, cause_by_key, alpha, index)
        explanations[its_replies] = Explanation(scope, _counted(cause_by_key.values()), topics)
    return [explanations.get(its_replies) for its_replies in replies]


def _causes_by_reply(run: Run, causes: Causes, scope: Scope) -> Iterator[tuple[Key, str]]:
    metrics = _metrics_by_suite(scope)
    for key in scope.change.lost_keys if scope.change else _wrong_keys(run, scope):
        names = metrics[key.suite]
        if scope.change:
            names = [name for name in names if causes.is_lost(key, name)]
        if cause := causes.of(key, names):
            yield key, cause


def _wrong_keys(run: Run, scope: Scope) -> Iterator[Key]:
    [(suite, metric)] = scope.metrics
    lower_is_better = run.manifest.suites[suite].metrics[metric].lower_is_better
    for _, keys in _items(run, scope):
        for key in keys:
            score = run.results.scores.get(key, {}).get(metric)
            if score is not None and is_wrong(score, lower_is_better):
                yield key


def _metrics_by_suite(scope: Scope) -> dict[str, list[str]]:
    metrics: dict[str, list[str]] = {}
    for suite, name in scope.metrics:
        metrics.setdefault(suite, []).append(name)
    return metrics


def _items(run: Run, scope: Scope) -> Iterator[tuple[Item, list[Key]]]:
    """The items of the scope's suites and category, lost or not, each with the keys of its trials."""
    for suite in _metrics_by_suite(scope):
        trials = range(run.manifest.suites[suite].trials)
        for item in run.items[suite].values():
            if scope.category in (None, category_of(item)):
                yield item, [Key(suite, item.id, trial) for trial in trials]


def _counted(causes: Iterable[str]) -> dict[str, int]:
    counts = Counter(causes)
    return {
        cause: counts[cause] for cause in sorted(CAUSES, key=lambda cause: -counts[cause]) if counts[cause]
    }


def _losing_metrics(scope: Scope, causes: Causes, lost: Iterable[Key]) -> tuple[tuple[str, str], ...]:
    """In each suite, the metrics that have a fair part of its losses. Only they put an item at risk.

    Beside a metric that is nearly always right, every item would be at risk. The easy topics, which have most
    to lose in the other metrics, would then seem to be the cause.
    """
    metrics = _metrics_by_suite(scope)
    losses = Counter(
        (key.suite, name) for key in lost for name in metrics[key.suite] if causes.is_lost(key, name)
    )
    most = {suite: max(losses[suite, name] for name in names) for suite, names in metrics.items()}
    return tuple(
        (suite, name) for suite, name in scope.metrics if losses[suite, name] >= FAIR_PART * most[suite]
    )


def _topics(
    comparison: Comparison, scope: Scope, cause_by_key: dict[Key, str], alpha: float, index: FeatureIndex
) -> list[Topic]:
    metrics = _metrics_by_suite(scope)
    won_keys = set(scope.change.won_keys if scope.change else ())
    outcomes = []
    for item, keys in _items(comparison.run, scope):
        lost = sum(key in cause_by_key for key in keys)
        won = sum(key in won_keys for key in keys)
        at_risk = max(lost, *(_at_risk(comparison, scope, keys, name) for name in metrics[item.suite]))
        if at_risk or won:
            outcomes.append(Outcome(item, at_risk, lost, won))

    all_others = sum(outcome.at_risk - outcome.lost for outcome in outcomes)
    if not all_others:
        return []
    topics: list[Topic] = []
    unexplained = np.ones(len(outcomes), bool)
    for found in find_topics(outcomes, alpha, index):
        picked = [outcome for outcome, is_picked in zip(outcomes, found.items, strict=True) if is_picked]
        names = {(outcome.item.suite, outcome.item.id) for outcome in picked}
        causes = [cause for key, cause in cause_by_key.items() if (key.suite, key.id) in names]
        others = sum(outcome.at_risk - outcome.lost for outcome in picked)
        is_public = _is_public(found.filter, {suite for suite, _ in names}, comparison.run)
        of_lost, of_others = len(causes) / len(cause_by_key), others / all_others
        apart = None
        if topics and not has_high_odds(of_lost, of_others, 1 - of_lost, 1 - of_others):
            apart = _shares_among(outcomes, unexplained, found.items)
        topics.append(Topic(found.filter, _counted(causes), of_lost, of_others, is_public, apart))
        unexplained &= ~found.items
    return sorted(topics, key=lambda topic: -topic.replies)


def _shares_among(outcomes: list[Outcome], among: Flags, picked: Flags) -> tuple[float, float]:
    """Of the outcomes that are `among`: the share of the lost replies that is `picked`, and of the others."""
    lost = np.array([outcome.lost for outcome in outcomes]) * among
    others = np.array([outcome.at_risk - outcome.lost for outcome in outcomes]) * among
    return float(lost[picked].sum() / max(1, lost.sum())), float(others[picked].sum() / max(1, others.sum()))


def _at_risk(comparison: Comparison, scope: Scope, keys: list[Key], name: str) -> int:
    """How many of one item's replies could have been lost in this metric, or could have been wrong."""
    records = comparison.run.manifest.suites[keys[0].suite].metrics
    metric = name if name in records else applied_metric(name)
    record = records[metric]
    scores = [comparison.run.results.scores.get(key, {}).get(metric) for key in keys]
    if all(score is None for score in scores):
        # The run stopped before it.
        return 0
    if scope.change is None or comparison.baseline is None:
        return sum(score is not None and score.value is not None for score in scores)

    before = [comparison.baseline.results.scores.get(key, {}).get(metric) for key in keys]
    if record.trials:
        before = [item_score(before, record.trials, record.lower_is_better).score]
    if name != metric:
        return sum(score is not None and score.value is not None for score in before)
    return sum(score is not None and _leaves_room_to_fall(score, record.lower_is_better) for score in before)


def _leaves_room_to_fall(score: Score, lower_is_better: bool) -> bool:
    if lower_is_better:
        # A harm can be new even where the baseline gave the metric nothing to score.
        return score.value is not True
    is_at_the_floor = score.value is False or (score.out_of is not None and score.value == 0)
    return score.value is not None and not is_at_the_floor


def _is_public(chosen: Filter, suites: set[str], run: Run) -> bool:
    if chosen.option == "where":
        column = chosen.value.partition("=")[0]
        return any(column in map(column_name, run.manifest.suites[suite].slices) for suite in suites)
    return chosen.option != "word"
