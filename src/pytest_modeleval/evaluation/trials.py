"""One trial of one item: the replies that its tests are given, and the scores that they send back.

The candidate's reply and each baseline's are scored at one time and by the same code. A scorer that has been
edited since a baseline was stored then changes both sides alike.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.evaluation.plan import Case
from pytest_modeleval.metrics.metric import NO_BASELINE, Metric, score_reply
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.runs.rows import stored_fields
from pytest_modeleval.scorers.judges.asking import Judge

ByMetric = dict[str, Score]


@dataclass(frozen=True)
class TrialScores:
    own: ByMetric = field(default_factory=dict)
    """The candidate's."""
    baselines: dict[str, ByMetric] = field(default_factory=dict)
    """By its name, each baseline's."""
    relative: dict[str, ByMetric] = field(default_factory=dict)
    """By each baseline's name, the candidate's scores on the metrics that read that baseline's reply."""

    def against(self, baseline: str) -> ByMetric:
        """All of the candidate's scores, as they hold against one baseline."""
        return self.own | self.relative.get(baseline, {})

    def first_error(self) -> str | None:
        for by_metric in (self.own, *self.baselines.values(), *self.relative.values()):
            for score in by_metric.values():
                if score.error:
                    return score.error
        return None


@dataclass(frozen=True)
class Delivery:
    """What a test is given."""

    key: Key
    reply: Reply
    baselines: dict[str, Reply] = field(default_factory=dict)
    """By name, the reply of each baseline that has this item."""
    known: TrialScores = field(default_factory=TrialScores)
    """The scores that need not be made: a judge's verdicts, and costly ones that a baseline stored."""


@dataclass(frozen=True)
class Scored:
    """What a test sends back, on pytest's report. No scores at all means that a marker skipped it."""

    case: Case
    scores: TrialScores
    recorded: dict[str, bool]
    """For each metric that a Python test recorded, whether lower is better."""

    def to_json(self) -> str:
        scores = self.scores
        parts = [self.case, scores.own, scores.baselines, scores.relative, self.recorded]
        return json.dumps(parts, default=stored_fields)

    @classmethod
    def from_json(cls, text: str) -> "Scored":
        (key, test), own, baselines, relative, recorded = json.loads(text)
        scores = TrialScores(
            _scores_from(own),
            {name: _scores_from(fields) for name, fields in baselines.items()},
            {name: _scores_from(fields) for name, fields in relative.items()},
        )
        return cls(Case(Key(*key), test), scores, recorded)


def score_trial(
    metrics: Collection[Metric],
    item: Item,
    delivery: Delivery,
    judge: Judge | None = None,
    budgets: Iterable[int] = (),
) -> TrialScores:
    """Apply the metrics to every reply of a delivery. Only the candidate's is scored at smaller `budgets`."""
    relative_metrics, known = [metric for metric in metrics if metric.needs_baseline], delivery.known
    known_of_own = known.own
    if delivery.baselines:
        # These are scored below, against each baseline.
        known_of_own = known_of_own | {metric.name: NO_BASELINE for metric in relative_metrics}
    scores = TrialScores(score_reply(metrics, item, delivery.reply, known_of_own, judge, budgets))

    for name, theirs in delivery.baselines.items():
        # On a relative metric, the baseline is held against itself, which gives the value for "no change".
        # A pairwise one gives its tie without asking anybody.
        scores.baselines[name] = score_reply(
            metrics, item, theirs, known.baselines.get(name), judge, baseline=theirs
        )
        if relative_metrics:
            scores.relative[name] = score_reply(
                relative_metrics, item, delivery.reply, known.relative.get(name), judge, baseline=theirs
            )
    return scores


def _scores_from(fields_by_metric: Mapping[str, Any]) -> ByMetric:
    return {metric: Score(**fields) for metric, fields in fields_by_metric.items()}
