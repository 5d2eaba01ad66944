"""Learns which metrics a task gives, and how each is aggregated over its documents.

A task's YAML does not settle this: its own code may add metrics, and may aggregate them by any function. So a
few documents are scored on made-up responses, to see which metrics come out and what their values look like.
An aggregation that is not one of lm-eval's own is recognized by what it returns for a sample input.

Such a function may be a mean that skips a *mark*: RULER gives a document -1 for every length but its own.
Its metrics are those lengths, whichever it declares, so they are read from its documents.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, isclose
from numbers import Real
from statistics import fmean
from typing import Any

from pytest_modeleval.records import Item
from pytest_modeleval.suites.lm_eval import metric_name
from pytest_modeleval.tasks.aggregations import AGGREGATIONS
from pytest_modeleval.tasks.code import code_metrics
from pytest_modeleval.tasks.documents import Document

DOCUMENTS_TRIED = 5
"""The most documents of each task that are scored on made-up responses."""

_TRIAL_VALUES = (0.0, 1.0, 1.0, 0.25, 0.0, 1.0, 1.0)
_USUAL_MARK = -1.0
_RULER = "lm_eval.tasks.ruler.common_utils"
"""The module that scores RULER's tasks."""


@dataclass(frozen=True)
class TaskMetric:
    """One metric of one task, under one of the task's filters."""

    task: str
    metric: str
    filter: str
    aggregation: str | None
    """Its name in `AGGREGATIONS`. None if it is none of those, and so cannot be gated."""
    lower_is_better: bool | None
    """None if the task does not say."""
    evenly: bool
    """The group's figure is the plain mean of its tasks' figures, whatever their sizes."""
    marks: tuple[float, ...] = ()
    """The values by which the task says that the metric does not apply to a document."""

    @property
    def name(self) -> str:
        return metric_name(self.metric, self.filter)


def metrics_of(items: Sequence[Item], documents: Mapping[str, Document], group: Any) -> list[TaskMetric]:
    """The metrics of each task. `group` is lm-eval's `Group` that holds the tasks, or None."""
    items_by_task: dict[str | None, list[Item]] = {}
    for item in items:
        items_by_task.setdefault(item.category, []).append(item)

    metrics: list[TaskMetric] = []
    for task_items in items_by_task.values():
        task = documents[task_items[0].id].task
        if code_metrics(task):
            metrics += _higher_means(task, code_metrics(task), group)
        elif getattr(task.config.process_results, "__module__", None) == _RULER:
            lengths = {documents[item.id].content["max_length"] for item in task_items}
            metrics += _higher_means(task, map(str, sorted(lengths)), group, marks=(_USUAL_MARK,))
        else:
            step = ceil(len(task_items) / DOCUMENTS_TRIED)
            metrics += _task_metrics(task, _sample_values(task_items[::step], documents), group)
    return metrics


def _sample_values(items: Sequence[Item], documents: Mapping[str, Document]) -> dict[str, list[Any]]:
    """By metric, the values that these items get for made-up responses."""
    values: dict[str, list[Any]] = {}
    for item in items:
        document = documents[item.id]
        try:
            results = document.scores(document.made_up_responses(str(item.answer)))
        except ImportError:
            # Every real reply would meet this too, once it had been paid for.
            raise
        except Exception:
            # A made-up response may break the task's code. The metrics that it declares then have to do.
            continue
        for result in results.values():
            for metric, value in result.values.items():
                values.setdefault(metric, []).append(value)
    return values


def _higher_means(
    task: Any, names: Iterable[str], group: Any, marks: tuple[float, ...] = ()
) -> Iterator[TaskMetric]:
    """Metrics that are known to be means in which higher is better."""
    for name in names:
        for task_filter in task._filters:
            evenly = _weights_tasks_evenly(group, name, task_filter.name)
            yield TaskMetric(
                task.task_name,
                name,
                task_filter.name,
                "mean",
                lower_is_better=False,
                evenly=evenly,
                marks=marks,
            )


def _task_metrics(task: Any, sample_values: dict[str, list[Any]], group: Any) -> Iterator[TaskMetric]:
    names = list(sample_values)
    # A task's own code may give a metric for only some documents, so the declared ones count too. lm-eval's
    # code gives every metric each time, though perhaps in parts with other names than the declared one.
    if callable(task.config.process_results) or not sample_values:
        names += [name for name in task.aggregation() if name not in sample_values]

    for name in names:
        function, values = task.aggregation().get(name), sample_values.get(name, [])
        aggregation = _aggregation_name(function, values)
        higher_is_better = task.higher_is_better().get(name)
        for task_filter in task._filters:
            yield TaskMetric(
                task=task.task_name,
                metric=name,
                filter=task_filter.name,
                aggregation=aggregation,
                lower_is_better=None if higher_is_better is None else not higher_is_better,
                evenly=_weights_tasks_evenly(group, name, task_filter.name),
                marks=_marks(function, values) if aggregation == "mean" else (),
            )


def _weights_tasks_evenly(group: Any, metric: str, filter_name: str) -> bool:
    if not group:
        return False
    for aggregate in group.aggregate_metric_list or ():
        covers_filter = not aggregate.filter_list or filter_name in aggregate.filter_list
        if aggregate.metric == metric and covers_filter and not aggregate.weight_by_size:
            return True
    return False


def _aggregation_name(function: Any, values: list[Any]) -> str | None:
    """The name in `AGGREGATIONS` for a task's function. `values` are a sample of what it aggregates."""
    name = "mean" if function is None else _registered_name(function)
    # numpy's and torch's scalars become Python's.
    values = [value.item() if getattr(value, "shape", None) == () else value for value in values]
    if name in ("mean", "nanmean"):
        are_numbers = all(isinstance(value, Real | None) for value in values)
        return "mean" if are_numbers else None
    if name is None:
        # The function is the task's own, and may raise anything.
        with suppress(Exception):
            return _name_by_behaviour(function, values)
    return name


def _registered_name(function: Any) -> str | None:
    """The name under which lm-eval has this function, if it is one that we support."""
    from lm_eval.api.registry import get_aggregation

    for name in ("nanmean", *AGGREGATIONS):
        if name != "pooled" and get_aggregation(name) is function:
            return name
    return None


def _name_by_behaviour(function: Any, values: list[Any]) -> str | None:
    if all(isinstance(value, Real) for value in values):
        return "mean" if isclose(function(list(_TRIAL_VALUES)), fmean(_TRIAL_VALUES)) else None
    if all(_is_list_of_booleans(value) for value in values):
        # Two of these seven are true. The mean of the three lists' means would be a half.
        lists = [[True, False], [True], [False, False, False, False]]
        return "pooled" if isclose(function(lists), 2 / 7) else None
    return None


def _marks(mean: Any, values: list[Any]) -> tuple[float, ...]:
    """The numbers that a task's own mean skips. We try the usual one, and any `values` beyond 0 to 1."""
    candidates = {_USUAL_MARK}
    for value in values:
        if isinstance(value, int | float) and (value < 0 or value > 1):
            candidates.add(float(value))
    return tuple(sorted(value for value in candidates if skips(mean, value)))


def skips(mean: Any, value: float) -> bool:
    """Whether a task's function for a mean leaves this value out."""
    try:
        return isclose(mean([*_TRIAL_VALUES, value]), fmean(_TRIAL_VALUES))
    except Exception:
        # The function is the task's own, and may raise anything.
        return False


def _is_list_of_booleans(value: Any) -> bool:
    return all(isinstance(part, bool) for part in value)
