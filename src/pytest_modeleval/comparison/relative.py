"""Scores that depend on the baseline, such as drift. These are called *relative* scores.

A relative score holds against one baseline only. So it is kept with that baseline, as
`Baseline.relative_scores`, and the run itself has `NO_BASELINE` in its place. The baseline is scored against
itself, which gives the value that means "no change". A *pairwise* score, such as a judge's preference, is a
relative one for which that value is known to be a tie, so there nothing is asked.
"""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.schema import Baseline, ComparedRun
from pytest_modeleval.metrics.logprobs import NOT_MEASURED, own_token_scores
from pytest_modeleval.metrics.metric import NO_BASELINE
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import Run, Scores, with_manifest, with_metrics, with_scores

MetricName = tuple[str, str]
"""A suite, and one of its metrics."""


def relative_metrics(run: Run) -> set[MetricName]:
    return {(suite, name) for suite, name, record in run.manifest.metrics() if record.needs_baseline}


def split_relative_scores(run: Run, paired: Container[Key]) -> tuple[Run, Scores]:
    """`run` with blanks for the relative scores of the `paired` replies, and those scores."""
    metrics = relative_metrics(run)
    if not metrics:
        return run, {}
    of_paired = {key: scores for key, scores in run.results.scores.items() if key in paired}
    relative = _only(of_paired, metrics)
    return with_scores(run, _filled_with(NO_BASELINE, relative)), relative


def without_relative_scores(run: Run) -> Run:
    """`run` with a blank for every relative score, so that none is taken to hold against another baseline."""
    return split_relative_scores(run, paired=run.results.scores)[0]


def own_part(run: Run) -> Run:
    """`run` without anything that was measured against a baseline, in its scores or in its replies."""
    replies = {key: own_token_scores(reply) for key, reply in run.results.replies.items()}
    return without_relative_scores(replace(run, results=replace(run.results, replies=replies)))


def without_partly_measured(compared: ComparedRun) -> ComparedRun:
    """Leaves out each relative metric that could not be measured on every item.

    Drift needs the model's log-probabilities of the tokens that the baseline found likeliest. Replies that
    were stored without this baseline have those only where the two models agree. Measuring just these items
    would hide all that moved. If such a metric is gated, the run is incomplete.
    """
    run, baselines = compared.run, []
    for baseline in compared.baselines:
        unmeasured = _unmeasured(baseline)
        if unmeasured:
            results, relative = baseline.results, baseline.relative_scores
            results = results.with_scores(_filled_with(NOT_MEASURED, _only(results.scores, unmeasured)))
            blanks = _filled_with(NOT_MEASURED, _only(relative, unmeasured))
            relative = {key: scores | blanks.get(key, {}) for key, scores in relative.items()}
            baseline = Baseline(baseline.record, results, relative)
        baselines.append(baseline)
        for suite, metric in sorted(unmeasured):
            run = _saying_why(replace(compared, run=run), baseline, suite, metric)
    return ComparedRun(run, tuple(baselines), compared.terms)


def _unmeasured(baseline: Baseline) -> set[MetricName]:
    metrics: set[MetricName] = set()
    for key, scores in baseline.relative_scores.items():
        metrics.update((key.suite, name) for name, score in scores.items() if score == NOT_MEASURED)
    return metrics


def _saying_why(compared: ComparedRun, baseline: Baseline, suite_name: str, metric: str) -> Run:
    """The run with a problem, if the unmeasured metric is gated, and otherwise with a note."""
    run = compared.run
    suite = run.manifest.suites[suite_name]
    note = (
        f"not measured: it needs the model itself to be run with --baseline {baseline.name}, "
        "and that baseline to have been made with this metric."
    )
    has_limit = any(gate.metric == metric and not gate.is_allowance for gate in suite.gates)
    if has_limit or not allowance(compared.terms, suite, metric, rate=False).advisory:
        problems = (*run.manifest.problems, f"{suite_name}::{metric} was {note}")
        return with_manifest(run, status="incomplete", problems=problems)
    return with_metrics(run, suite_name, {metric: suite.metrics[metric].model_copy(update={"note": note})})


def _only(scores: Scores, metrics: Container[MetricName]) -> Scores:
    kept: Scores = {}
    for key, by_metric in scores.items():
        for name, score in by_metric.items():
            if (key.suite, name) in metrics:
                kept.setdefault(key, {})[name] = score
    return kept


def _filled_with(blank: Score, scores: Mapping[Key, Mapping[str, Any]]) -> Scores:
    return {key: dict.fromkeys(by_metric, blank) for key, by_metric in scores.items()}
