"""Decides which of a task's means are true/false rates, such as accuracy, and which are means of numbers.

The two get different tests, and lm-eval does not tell them apart: it gives 1.0 for a right answer, and also
for a perfect token overlap. So the scorer gives true or false for every 1 or 0, and this step looks at all
values before the verdict. A metric is a rate if all of them, every baseline's included, are 0 or 1.

Every run imports this module, so it imports none of the rest of this package.
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import Results, budget_metric, with_metrics

SCORER = "lm_eval"
"""The name of `scorer.lm_eval` in the table of scorers."""


def settle_rates(compared: ComparedRun) -> ComparedRun:
    """The run, with the values of each of lm-eval's means either all Booleans or all floats."""
    for suite_name, metric, record in compared.run.manifest.metrics():
        if record.scorer == SCORER and record.options["aggregation"] == "mean":
            compared = _settle(compared, suite_name, metric)
    return compared


def _settle(compared: ComparedRun, suite_name: str, metric: str) -> ComparedRun:
    suite = compared.run.manifest.suites[suite_name]
    # The metric at each token budget must be of the same kind as the metric itself.
    metrics = {metric, *(budget_metric(metric, budget) for budget in suite.budgets)}
    is_rate = all(_are_all_0_or_1(results, suite_name, metrics) for results in compared.all_results())

    record = suite.metrics[metric]
    if record.formula:
        record = record.model_copy(update={"formula": "lm_eval_rate" if is_rate else "lm_eval_mean"})
        compared = replace(compared, run=with_metrics(compared.run, suite_name, {metric: record}))

    value_type = bool if is_rate else float
    return compared.map_results(lambda results: _converted(results, suite_name, metrics, value_type))


def _are_all_0_or_1(results: Results, suite_name: str, metrics: set[str]) -> bool:
    return all(score.value in (0, 1, None) for _, _, score in _scores(results, suite_name, metrics))


def _converted(results: Results, suite_name: str, metrics: set[str], value_type: type[float]) -> Results:
    scores = dict(results.scores)
    for key, metric, score in _scores(results, suite_name, metrics):
        if score.value is not None and type(score.value) is not value_type:
            scores[key] = scores[key] | {metric: replace(score, value=value_type(score.value))}
    return replace(results, scores=scores)


def _scores(results: Results, suite_name: str, metrics: set[str]) -> Iterator[tuple[Key, str, Score]]:
    """Each score of these metrics, with its reply's key and its metric."""
    for key, scores in results.scores.items():
        if key.suite == suite_name:
            for metric in metrics & scores.keys():
                yield key, metric, scores[metric]
