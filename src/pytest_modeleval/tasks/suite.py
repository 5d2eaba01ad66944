"""Makes a suite of a file that has the key `lm_eval`, by laying the file's keys over the loaded task."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.records import Decoding, Item
from pytest_modeleval.scorers.code.python_job import job_for
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.suites.load import Suite
from pytest_modeleval.suites.schema import MetricSpec, SuiteSpec
from pytest_modeleval.suites.selection import select
from pytest_modeleval.suites.suite_file import ordinary_keys
from pytest_modeleval.suites.templates import is_template
from pytest_modeleval.tasks.code import code_metrics, tests_of
from pytest_modeleval.tasks.loading import LoadedTask, Source, load
from pytest_modeleval.tasks.metrics import TaskMetric
from pytest_modeleval.tasks.rates import SCORER

TASK_KEYS = ("lm_eval", "num_fewshot", "window", "system", "metadata")
"""The keys that only this kind of suite has, or that it reads in its own way."""
ORDINARY_KEYS = (
    *("sha256", "sample", "exclude", "chat", "trials", "decoding", "pipeline"),
    *("metrics", "gate", "budgets", "slices", "train", "accepted_overlap"),
)
"""The keys of an ordinary suite that it may have too."""


def task_suite(name: str, path: Path, text: str, keys: Mapping[str, Any]) -> Suite:
    """The suite for the file at `path`, which has this text and these keys."""
    where = shown(path)
    spec = ordinary_keys({"chat": False, **keys}, where, text, TASK_KEYS, ORDINARY_KEYS)
    try:
        source = _source(keys, spec)
        task = load(source, path.parent)
    except Misuse as error:
        raise Misuse(f"{where}: {error}") from None

    selected_ids = set(select(spec, path, {item.id: item.row for item in task.items}))
    items = [item for item in task.items if item.id in selected_ids]
    _check_keys_apply(spec, items, where)
    if source.system and not any(item.prompt for item in items):
        raise Misuse(f"{where}: this task has no prompts. Remove system.")
    _check_tests(task, items, where)
    decoding, items = _split_decoding(spec.decoding, items)
    items = [replace(item, suite=name, calls=_with_window(item.calls, keys.get("window"))) for item in items]
    metrics = _metrics(task, source, spec, items, where)

    places = {
        item_id: f"{where}, document {document.position} of {document.task_name}"
        for item_id, document in task.documents.items()
    }
    spec = spec.model_copy(update={"decoding": decoding, "metrics": metrics})
    return Suite(name, path, text, spec, task.sha256, items, places, examples=(), task=task.settings)


def _source(keys: Mapping[str, Any], spec: SuiteSpec) -> Source:
    if not isinstance(keys["lm_eval"], str):
        raise Misuse(f"lm_eval = {brief(keys['lm_eval'])}. Give one task or group, in quotes.")
    for key, minimum in (("num_fewshot", 0), ("window", 2)):
        if key in keys and (type(keys[key]) is not int or keys[key] < minimum):
            raise Misuse(f"{key} = {brief(keys[key])}. Give a whole number, {minimum} or more.")
    system, metadata = keys.get("system", ""), keys.get("metadata", {})
    if not isinstance(system, str):
        raise Misuse(f"system = {brief(system)}. Give a text, in quotes.")
    if is_template(system):
        raise Misuse(
            f"system = {brief(system)}. In a task's suite it is one text for all documents, and no template."
        )
    if not isinstance(metadata, dict):
        raise Misuse(f"metadata = {brief(metadata)}. Give a table of keys.")
    return Source(
        lm_eval=keys["lm_eval"].strip(),
        num_fewshot=keys.get("num_fewshot"),
        chat=spec.chat,
        system=system or None,
        metadata=json.dumps(metadata, sort_keys=True, default=str) if metadata else None,
    )


def _check_tests(task: LoadedTask, items: Sequence[Item], where: str) -> None:
    """Refuse a document whose tests `python_tests` would not take, before any reply is made."""
    for item in items:
        document = task.documents[item.id]
        if code_metrics(document.task):
            try:
                job_for("", tests_of(document))
            except Misuse as error:
                raise Misuse(
                    f"{where}, document {document.position} of {document.task_name}: {error} "
                    f"Or leave it out: exclude = [{json.dumps(item.id)}]"
                ) from None


def _check_keys_apply(spec: SuiteSpec, items: Sequence[Item], where: str) -> None:
    """Refuse the keys that are about generated replies, if the task asks the model for something else."""
    needing_one_reply = [key for key in ("pipeline", "budgets") if getattr(spec, key)]
    for name, metric in (spec.metrics or {}).items():
        if metric.scorer and traits_named(metric.scorer).generates:
            needing_one_reply.append(f"the metric {name!r}")
    if needing_one_reply and any(item.calls for item in items):
        raise Misuse(
            f"{where}: {needing_one_reply[0]} needs one generated reply to each document, and this task "
            "takes log-probabilities or several replies. Remove it."
        )
    # `thinking` changes the prompt, so it matters to log-probabilities too.
    sets_generation = bool(spec.decoding.model_fields_set - {"thinking"})
    if sets_generation and all(item.decoding is None for item in items):
        raise Misuse(f"{where}: this task generates nothing. Remove [decoding].")


def _split_decoding(from_file: Decoding, items: Sequence[Item]) -> tuple[Decoding, list[Item]]:
    """The suite's decoding, and the items with only the settings in which they depart from it.

    Each item comes with its task's settings. Those on which all agree become the suite's, and those in the
    suite file override both.
    """
    generating = [item.decoding for item in items if item.decoding is not None]
    suite_settings = _common_settings(generating) | from_file.model_dump(exclude_unset=True)
    trimmed_items = []
    for item in items:
        departures = {key: value for key, value in (item.decoding or {}).items() if key not in suite_settings}
        trimmed_items.append(replace(item, decoding=departures or None))
    return Decoding(**suite_settings), trimmed_items


def _common_settings(all_settings: list[dict[str, Any]]) -> dict[str, Any]:
    if not all_settings:
        return {}
    common = {}
    for key, value in all_settings[0].items():
        if all(settings.get(key) == value for settings in all_settings):
            common[key] = value
    return common


def _with_window(calls: list[dict[str, Any]] | None, window: int | None) -> list[dict[str, Any]] | None:
    """The calls, with the suite's `window` in those that score a whole text."""
    if calls is None or window is None:
        return calls
    return [call | {"window": window} if "window" in call else call for call in calls]


def _metrics(
    task: LoadedTask, source: Source, spec: SuiteSpec, items: Sequence[Item], where: str
) -> dict[str, MetricSpec]:
    """The task's metrics that can be gated, then those that the suite file adds."""
    task_sizes = Counter(task.documents[item.id].task_name for item in items)
    task_metrics = _by_suite_name([metric for metric in task.metrics if metric.task in task_sizes])
    from_file = spec.metrics or {}

    gated: dict[str, dict[str, Any]] = {}
    left_out = []
    for name, per_task in task_metrics.items():
        override = from_file.get(name, MetricSpec())
        if override.model_dump(exclude_unset=True).keys() - {"lower_is_better"}:
            raise Misuse(f"{where}: {name!r} is the task's metric, and takes only lower_is_better.")
        lower_is_better = override.lower_is_better
        if lower_is_better is None:
            lower_is_better = per_task[0].lower_is_better

        if per_task[0].aggregation is None:
            left_out.append(f"{name} (it cannot be paired document by document)")
        elif lower_is_better is None:
            left_out.append(f'{name} (give it lower_is_better under [metrics."{name}"])')
        else:
            gated[name] = _metric_keys(per_task, lower_is_better, source, task_sizes)
            if task.has_user_code:
                gated[name]["own_code"] = True
            if marks := {mark for metric in per_task for mark in metric.marks}:
                gated[name]["marks"] = sorted(marks)

    added = {name: metric for name, metric in from_file.items() if name not in task_metrics}
    for name, metric in added.items():
        if not metric.scorer:
            suggestion = nearest(name, task_metrics)
            raise Misuse(f"{where}: the metric {name!r} is not the task's, and has no scorer. {suggestion}")
    if not gated:
        raise Misuse(f"{where}: no metric of {source.lm_eval} can be gated. Left out: {some(left_out, 20)}.")
    if left_out:
        # The first metric carries the note, so that reports show it once.
        first_metric = next(iter(gated.values()))
        first_metric["note"] = f"Left out of this suite: {'; '.join(left_out)}."
    return {name: MetricSpec.model_validate(keys) for name, keys in gated.items()} | added


def _metric_keys(
    per_task: list[TaskMetric], lower_is_better: bool, source: Source, task_sizes: Mapping[str, int]
) -> dict[str, Any]:
    """A metric as a suite file would write it. `scorer.lm_eval` explains the options."""
    first = per_task[0]
    tasks = [metric.task for metric in per_task]
    sizes_differ = len({task_sizes[task] for task in tasks}) > 1
    return {
        "source": source.as_list(),
        "metric": first.metric,
        "filter": first.filter,
        "note": "",
        "scorer": SCORER,
        "lower_is_better": lower_is_better,
        "aggregation": first.aggregation,
        # Among tasks of one size the weighting changes nothing, and a plain rate gets the exact test.
        "evenly": first.evenly and sizes_differ,
        "tasks": tasks if len(tasks) < len(task_sizes) else [],
    }


def _by_suite_name(metrics: Sequence[TaskMetric]) -> dict[str, list[TaskMetric]]:
    """Gather the metrics of a group's tasks under the names that the suite gives them.

    Tasks may use one name for metrics that differ in aggregation or direction. These stay apart, and each
    adds the name of its first task, as in `score,task_a` and `score,task_b`.
    """
    by_meaning: dict[tuple[str, str | None, bool | None], list[TaskMetric]] = {}
    for metric in sorted(metrics, key=lambda metric: metric.task):
        by_meaning.setdefault((metric.name, metric.aggregation, metric.lower_is_better), []).append(metric)
    meaning_counts = Counter(per_task[0].name for per_task in by_meaning.values())

    by_name = {}
    for per_task in by_meaning.values():
        first = per_task[0]
        name = first.name
        if meaning_counts[name] > 1:
            name += f",{first.task.replace('::', '.')}"
        by_name[name] = per_task
    return by_name
