"""The scorer behind every metric of a task. `suite` writes its options; a suite file never does."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from math import isnan
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.tasks.aggregations import (
    AGGREGATIONS,
    CLASS_AGGREGATIONS,
    LIKELIHOOD_AGGREGATIONS,
    mean_over_tasks,
    task_counts,
)
from pytest_modeleval.tasks.code import code_metrics, describe_sandbox, pass_at_k
from pytest_modeleval.tasks.documents import GENERATE, Document
from pytest_modeleval.tasks.loading import Source, last_loaded
from pytest_modeleval.tasks.metrics import skips

PERPLEXITY_TOLERANCE = 0.01
"""Without one, even harmless rounding of the weights would fail: it raises a perplexity significantly."""

_document_scores = lru_cache(maxsize=4)(Document.scores)
"""lm-eval gives all of a reply's metrics at once, and we ask for each in turn."""


def _needs_formula(aggregation: str, evenly: bool) -> bool:
    """Whether the metric is anything but the plain mean of its documents' values."""
    return aggregation != "mean" or evenly


def _record_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the `MetricRecord` that differ from one of lm-eval's metrics to another."""
    aggregation = options["aggregation"]
    formula = None
    if _needs_formula(aggregation, options["evenly"]):
        formula = AGGREGATIONS[aggregation].formula
    allows = {}
    if aggregation in LIKELIHOOD_AGGREGATIONS:
        allows["relative_tolerance"] = PERPLEXITY_TOLERANCE
    return {
        "formula": formula,
        "allows": allows,
        "note": options["note"] or None,
        # A user's module may read files that no fingerprint covers, so its scores are never reused.
        "costly": not options.get("own_code"),
    }


def _prepare(options: Mapping[str, Any], folder: Path) -> str:
    task = last_loaded(Source(*options["source"]), folder)
    tools = f"lm-eval {version('lm_eval')}, task {task.scoring_digest[:8]}"
    return f"{tools}, {describe_sandbox(folder)}" if task.runs_code else tools


# Some tasks score with a second model, or not quite repeatably, so a baseline's scores are reused.
@scorer(harness=_record_fields, prepare=_prepare, costly=True)
def lm_eval(
    text: str,
    *,
    item: Item,
    reply: Reply,
    folder: Path,
    source: Any,
    metric: str,
    filter: str,
    aggregation: str,
    evenly: bool,
    tasks: Any,
    note: str,
    own_code: bool = False,
    marks: Any = (),
) -> Score:
    """lm-eval's own score of the reply.

    `source` is a `Source` as a list. `metric`, `filter`, `aggregation`, `evenly` and `marks` are as in
    `TaskMetric`. `tasks` lists the tasks of the group that have this metric, and is empty if all do. `note`
    and `own_code` are only for `_record_fields`.
    """
    document = last_loaded(Source(*source), folder).documents.get(item.id)
    if document is None:
        raise ValueError("the task no longer has this document")
    if tasks and document.task_name not in tasks:
        return Score(None, why="its task has no such metric")

    if k := code_metrics(document.task).get(metric):
        score = pass_at_k(document, document.responses(reply), filter, k, folder)
        if evenly:
            own_counts = AGGREGATIONS["mean"].counts(score.value)
            return replace(score, counts=task_counts(document.task_name, own_counts, evenly))
        return score

    result = _document_scores(document, document.responses(reply))[filter]
    extracted = _extracted(document, result.responses)
    value = result.values.get(metric)
    if value is None or (aggregation == "mean" and _is_skipped(value, marks, document, metric)):
        return Score(None, extracted, "the task gives it no value")

    counts = None
    if _needs_formula(aggregation, evenly):
        counts = task_counts(document.task_name, AGGREGATIONS[aggregation].counts(value), evenly)
        # The metric comes from the counts. The value says only how this one reply did.
        if aggregation in CLASS_AGGREGATIONS:
            true_class, predicted_class = value
            return Score(bool(true_class == predicted_class), extracted, counts=counts)
        value = mean_over_tasks(AGGREGATIONS[aggregation].figure, counts)

    # If other documents turn out to have other values, `settle_rates` makes this a number again.
    if aggregation == "mean" and value in (0, 1):
        return Score(bool(value), extracted, counts=counts)
    return Score(float(value), extracted, counts=counts)


def _is_skipped(value: float, marks: Any, document: Document, metric: str) -> bool:
    """Whether the task's mean leaves this value out. In a group, some tasks may skip what others count."""
    return (isnan(value) or value in marks) and skips(document.task.aggregation().get(metric), value)


def _extracted(document: Document, filtered_responses: list[Any]) -> str:
    """For each request, the answer that the filter took, or the log-probability."""
    parts = []
    for request, response in zip(document.requests, filtered_responses, strict=True):
        if request.request_type != GENERATE and isinstance(response, tuple | float):
            logprob = response[0] if isinstance(response, tuple) else response
            parts.append(f"{logprob:.3f}")
        elif isinstance(response, str):
            parts.append(response)
        else:
            parts.append(brief(response, 400))
    return ", ".join(parts)
