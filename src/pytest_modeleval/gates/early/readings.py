"""What one item's scores say of each thing that its suite is gated on.

These are the verdict's moves (see `comparison.moves`), for the metrics in which an item's move needs no other
item: true or false, and numbers within declared bounds. No item can then move by more than 1, which is what
lets a sample vouch for the rest.

The verdict works on arrays of all the items, which would be far too slow to build for each one. So this
applies the same rules, those of `comparison.paired_scores`, to plain values. It departs from the verdict only
where that makes passing harder: an error is a whole loss, and a reply that gave nothing to score in either
run is no evidence. `tests/gates/early/test_readings.py` holds the two together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_modeleval.analysis.pools import PoolKind
from pytest_modeleval.comparison import answered, parsed_calls
from pytest_modeleval.comparison.allowances import Allowance, allowance, default_allowance
from pytest_modeleval.comparison.paired_scores import (
    is_applying_gated,
    is_only_rounding,
    value_if_not_applying,
)
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.metrics.columns import rounding_of
from pytest_modeleval.metrics.trials import item_score
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, SuiteRecord, gated_metrics
from pytest_modeleval.suites.schema import CALLS_PARSED


class Pair(NamedTuple):
    """One trial of one item, beside one baseline's. A baseline that lacks the item has None and no scores."""

    reply: Reply | None
    scores: Mapping[str, Score]
    baseline_reply: Reply | None
    baseline_scores: Mapping[str, Score]


Scored = Sequence[tuple[Item, Sequence[Pair]]]
"""Some items, each with its trials."""


class Reading(NamedTuple):
    """Of one item, or summed over several. The trials of an item share its size of 1."""

    move: float = 0.0
    """As a share of the metric's scale, and above zero for a gain."""
    size: float = 0.0
    """How much was compared. A metric need not apply to every reply."""
    before: float = 0.0
    """The baseline's value, as a share of the scale."""

    def plus(self, other: "Reading") -> "Reading":
        return Reading(self.move + other.move, self.size + other.size, self.before + other.before)


NOTHING = Reading()
WORST = Reading(move=-1.0, size=1.0)


@dataclass(frozen=True, eq=False)
class Measure:
    """One thing that a suite is gated on: a metric's value, or how often the metric applies."""

    suite: SuiteRecord
    metric: str
    record: MetricRecord
    allowed: Allowance
    pool: PoolKind | None
    """None if it is in no pool."""
    is_applying: bool = False

    @property
    def scale(self) -> float:
        if self.record.bounds is None or self.is_applying:
            return 1.0
        lowest, highest = self.record.bounds
        return highest - lowest

    def read(self, trials: Sequence[Pair]) -> Reading:
        """The reading of one item."""
        scores = self._scores(trials)
        if len(scores) == 1:
            return self._read(*scores[0])
        total = NOTHING
        for before, after in scores:
            total = total.plus(self._read(before, after))
        return Reading(*(amount / len(scores) for amount in total))

    def _scores(self, trials: Sequence[Pair]) -> list[tuple[Score | None, Score | None]]:
        """The baseline's score and ours: for each trial, or just once if the metric joins its trials."""
        if self.record is answered.RECORD:
            return [(_answered(pair.baseline_reply), _answered(pair.reply)) for pair in trials]
        if self.record is parsed_calls.RECORD:
            return [(_calls_parsed(pair.baseline_reply), _calls_parsed(pair.reply)) for pair in trials]
        scores = [(pair.baseline_scores.get(self.metric), pair.scores.get(self.metric)) for pair in trials]
        if not self.record.trials:
            return scores
        rule, lower_is_better = self.record.trials, self.record.lower_is_better
        before, after = (item_score(side, rule, lower_is_better).score for side in zip(*scores, strict=True))
        return [(before, after)]

    def _read(self, before: Score | None, after: Score | None) -> Reading:
        if before is None or after is None:
            return NOTHING
        if before.error is not None or after.error is not None:
            # The run will be incomplete, unless a rater's label stands in. That may be a loss.
            return WORST
        was, now = before.value, after.value
        if self.is_applying:
            was, now = was is not None, now is not None
        elif was is None and now is None:
            # This shows nothing, not even what kind of values the metric has.
            return NOTHING
        elif self.record is answered.RECORD and not (was or now):
            # A suite with no answer at all fails, so silence in both runs must not help it to pass.
            return NOTHING

        lower_is_better = self.record.lower_is_better and not self.is_applying
        if was is None or now is None:
            no_harm = value_if_not_applying(lower_is_better, self.record.bounds)
            if no_harm is None:
                return NOTHING
            was, now = (no_harm if value is None else value for value in (was, now))
        gain = was - now if lower_is_better else now - was
        if gain and self.record.bounds:
            rounding = rounding_of(self.suite, None, (was, now))
            if is_only_rounding(was, now, rounding):
                gain = 0.0
        return Reading(gain / self.scale, 1.0, was / self.scale)


def measures_of(suite: SuiteRecord, terms: Terms) -> list[Measure]:
    """All that the default gates of a sampled suite would test. Advisory metrics are left out."""
    records = {metric: suite.metrics[metric] for metric in gated_metrics(suite)}
    if "reply" in suite.asks:
        records[answered.metric_name(suite)] = answered.RECORD
        records.setdefault(CALLS_PARSED, parsed_calls.RECORD)

    measures = []
    for metric, record in records.items():
        allowed = allowance(terms, suite, metric, rate=record.bounds is None)
        if allowed.advisory:
            continue
        if record is parsed_calls.RECORD:
            measures.append(Measure(suite, metric, record, allowed, pool=None))
            continue
        of_presence = record is answered.RECORD
        pool = PoolKind(of_presence, allowed.absolute, allowed.relative)
        measures.append(Measure(suite, metric, record, allowed, pool))
        # A sampled metric that has no bounds is true or false.
        if not of_presence and is_applying_gated(record.lower_is_better, counts_events=record.bounds is None):
            allowed = default_allowance(terms)
            pool = PoolKind(True, allowed.absolute, allowed.relative)
            measures.append(Measure(suite, metric, record, allowed, pool, is_applying=True))
    return measures


def is_bounded(score: Score | None, record: MetricRecord) -> bool:
    """Whether a score is of a kind whose moves have a limit. A plain 0 or 1 is not: the next may be 1,000."""
    if score is None or score.value is None:
        return True
    return score.out_of is None and (isinstance(score.value, bool) or record.bounds is not None)


def is_silent_in_one_run(trials: Sequence[Pair]) -> bool:
    """Whether any trial of an item holds an answer in only one of the two runs."""
    for pair in trials:
        before, after = _answered(pair.baseline_reply), _answered(pair.reply)
        if before is not None and after is not None and before.value != after.value:
            return True
    return False


def _answered(reply: Reply | None) -> Score | None:
    return None if reply is None or reply.error is not None else answered.answered(reply)


def _calls_parsed(reply: Reply | None) -> Score | None:
    return None if reply is None or reply.error is not None else parsed_calls.calls_parsed(reply)
