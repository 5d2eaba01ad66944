"""The metric `calls_parsed`, which keeps a server with a broken tool parser from passing.

We read a tool call from a reply's text, so the model is scored on what it meant to do. But the server's own
clients look only in `tool_calls`, and would get none. `calls_parsed` is false for each reply in which a
server left a call in the text. Like `answered`, it is worked out whenever a comparison is read.
"""

from dataclasses import replace

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.records import UNPARSED_CALLS, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, Scores, with_metrics, with_scores
from pytest_modeleval.suites.schema import CALLS_PARSED

RECORD = MetricRecord(
    source="scorer",
    scorer=CALLS_PARSED,
    lower_is_better=False,
    fingerprint="",
    note=(
        "It is false where the server left a tool call in the text, so that its clients would get none. "
        "Check its tool parser or, if yours read the text, give this metric a [[gate]] with advisory = true."
    ),
)


def with_parsed_calls(comparison: Comparison) -> Comparison:
    """Adds the metric to each suite in which the run's server left a call in the text, or that gates it."""
    run, baseline = comparison.run, comparison.baseline
    with_unparsed = {
        key.suite for key, reply in run.results.replies.items() if reply.meta.get(UNPARSED_CALLS)
    }
    suites = set()
    for name, suite in run.manifest.suites.items():
        is_gated = any(gate.metric == CALLS_PARSED for gate in suite.gates)
        if CALLS_PARSED not in suite.metrics and (is_gated or name in with_unparsed):
            suites.add(name)
            run = with_metrics(run, name, {CALLS_PARSED: RECORD})
    if not suites:
        return comparison

    if baseline:
        model = baseline.record.subject.model
        # An endpoint has no `engine` in the runs of a release that did not record where its calls were.
        is_known = model.backend != "endpoint" or model.engine is not None
        before = _scores(baseline.results, suites, is_known)
        baseline = replace(baseline, results=baseline.results.with_scores(before))
    return replace(comparison, run=with_scores(run, _scores(run.results, suites)), baseline=baseline)


def _scores(results: Results, suites: set[str], is_known: bool = True) -> Scores:
    scores = {}
    for key, reply in results.replies.items():
        if key.suite in suites and reply.error is None:
            score = calls_parsed(reply) if is_known else Score(None, why="that release did not record it")
            scores[key] = {CALLS_PARSED: score}
    return scores


def calls_parsed(reply: Reply) -> Score:
    if reply.meta.get(UNPARSED_CALLS):
        return Score(False, why="the server left a tool call in the text")
    return Score(True)
