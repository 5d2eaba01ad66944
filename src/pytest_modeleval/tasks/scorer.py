"""The scorer behind each metric of a task."""

from collections.abc import Mapping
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
    OF_CLASSES,
    OF_LIKELIHOOD,
    over_tasks,
    task_counts,
)
from pytest_modeleval.tasks.documents import GENERATE, Document
from pytest_modeleval.tasks.loading import Source, loaded

PERPLEXITY_TOLERANCE = 0.01
"""Even harmless rounding of the weights raises a perplexity significantly."""

_scores = lru_cache(maxsize=4)(Document.scores)
"""lm-eval gives all of a reply's metrics at once, and we ask for each in turn."""


def _is_counted(aggregation: str, evenly: bool) -> bool:
    return aggregation != "mean" or evenly


def _record(options: Mapping[str, Any]) -> dict[str, Any]:
    aggregation = options["aggregation"]
    return {
        "formula": AGGREGATIONS[aggregation].formula if _is_counted(aggregation, options["evenly"]) else None,
        "allows": {"relative_tolerance": PERPLEXITY_TOLERANCE} if aggregation in OF_LIKELIHOOD else {},
        "note": options["note"] or None,
        # A user's module may read files that no fingerprint covers, so its scores are never reused.
        "costly": not options.get("own_code"),
    }


def _prepare(options: Mapping[str, Any], folder: Path) -> str:
    code = loaded(Source(*options["source"]), folder).code
    return f"lm-eval {version('lm_eval')}, task {code[:8]}"


# Some tasks score with a second model, or not quite repeatably, so a baseline's scores are reused.
@scorer(harness=_record, prepare=_prepare, costly=True)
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
) -> Score:
    """lm-eval's own score of the reply. `tasks` are those that have the metric, unless all do."""
    document = loaded(Source(*source), folder).documents.get(item.id)
    if document is None:
        raise ValueError("the task no longer has this document")
    task = document.task.task_name
    if tasks and task not in tasks:
        return Score(None, why="its task has no such metric")
    filtered, values = _scores(document, document.responses(reply))[filter]
    value, extracted = values.get(metric), _extracted(document, filtered)
    if value is None or (aggregation == "mean" and isnan(value) and _skips_nan(document, metric)):
        return Score(None, extracted, "the task gives it no value")
    how, counts = AGGREGATIONS[aggregation], None
    if _is_counted(aggregation, evenly):
        counts = task_counts(task, how.counts(value), evenly)
        value = value[0] == value[1] if aggregation in OF_CLASSES else over_tasks(how.value, counts)
    # `settle_rates` makes them all numbers again, if some are.
    is_rate = aggregation in ("mean", *OF_CLASSES) and value in (0, 1)
    return Score(bool(value) if is_rate else float(value), extracted, counts=counts)


def _skips_nan(document: Document, metric: str) -> bool:
    return getattr(document.task.aggregation().get(metric), "__name__", None) == "nanmean"


def _extracted(document: Document, filtered: list[Any]) -> str:
    """The answer that the filter took, or each log-probability."""
    parts = []
    for request, response in zip(document.requests, filtered, strict=True):
        if request.request_type != GENERATE and isinstance(response, tuple | float):
            response = f"{response[0] if isinstance(response, tuple) else response:.3f}"
        parts.append(response if isinstance(response, str) else brief(response, 400))
    return ", ".join(parts)
