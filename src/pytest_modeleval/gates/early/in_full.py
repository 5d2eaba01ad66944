"""The suites that a sample cannot vouch for. They run in full, and have their usual gates.

They are part of the whole run too, so their exact changes go into its claim, as the part that is known.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_modeleval.analysis.measure import members_of
from pytest_modeleval.analysis.pools import Member
from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.schema import Comparison, Terms
from pytest_modeleval.gates.early.readings import Pair
from pytest_modeleval.gates.quick_gates import pairs_any_item
from pytest_modeleval.gates.suite_gates import limit_gates_of
from pytest_modeleval.metrics.records import is_usage
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, SuiteRecord, gated_metrics, with_manifest

RECORDS_METRICS = "a test records metrics of its own"
_NOT_RECORDED = Score(None)


def why_in_full(name: str, comparisons: Sequence[Comparison]) -> str | None:
    """The reason, as far as the settings show it. The scores may give another: see `why_not_bounded`."""
    run, terms = comparisons[0].run, comparisons[0].terms
    suite = run.manifest.suites[name]
    if limit_gates_of(name, suite):
        return "it has a limit or a blocking metric"
    records = [comparison.baseline.record for comparison in comparisons if comparison.baseline]
    if any(record.recorded.get(name) for record in records):
        return RECORDS_METRICS
    if not any(pairs_any_item(comparison, name) for comparison in comparisons):
        return "no baseline has its items"
    for metric, record in watched_metrics(suite, terms):
        if record.formula:
            return f"{metric} is a formula"
        if record.pairwise:
            # Its gate also fails if the judge went by the order of the replies, which a few cannot show.
            return f"{metric} is a preference"
        if is_usage(record):
            return f"{metric} has no bounds"
    return None


def why_not_bounded(metric: str, score: Score) -> str:
    # Nothing says beforehand whether a ratio's denominator depends on the reply, or how large it can be.
    return f"{metric} has no bounds" if score.out_of is None else f"{metric} is a ratio"


def watched_metrics(suite: SuiteRecord, terms: Terms) -> Iterator[tuple[str, MetricRecord]]:
    """The metrics whose default gates can fail."""
    for metric in gated_metrics(suite):
        if not allowance(terms, suite, metric, rate=False).advisory:
            yield metric, suite.metrics[metric]


def exact_members(
    comparison: Comparison,
    suites: Collection[str],
    pairs: Mapping[Key, Pair],
    recorded: Mapping[str, Mapping[str, bool]],
) -> list[Member]:
    """The pooled metrics of these `suites`, as the verdict will measure them from all their `pairs`.

    `recorded` says, for each suite and each metric that its tests recorded, whether lower is better.
    """
    assert comparison.baseline
    ours, theirs = Results(), Results()
    for key, pair in pairs.items():
        blanks = dict.fromkeys(recorded.get(key.suite, ()), _NOT_RECORDED)
        sides = (ours, pair.reply, pair.scores), (theirs, pair.baseline_reply, pair.baseline_scores)
        for results, reply, scores in sides:
            if reply is not None:
                results.replies[key] = reply
                results.scores[key] = blanks | {metric: _as_number(scores[metric]) for metric in scores}

    records = {}
    for name in suites:
        suite = comparison.run.manifest.suites[name]
        metrics = dict(suite.metrics)
        for metric, lower_is_better in recorded.get(name, {}).items():
            metrics[metric] = MetricRecord(source="recorded", lower_is_better=lower_is_better, fingerprint="")
        records[name] = suite.model_copy(update={"metrics": metrics})
    run = replace(with_manifest(comparison.run, suites=records), results=ours)
    baseline = replace(comparison.baseline, results=theirs)
    return members_of(with_answered(replace(comparison, run=run, baseline=baseline)))


def _as_number(score: Score) -> Score:
    """Until a run ends, an lm-eval task's scores may mix numbers with true and false. The moves are alike."""
    return replace(score, value=float(score.value)) if isinstance(score.value, bool) else score
