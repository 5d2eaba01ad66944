"""Makes a suite of a file that has the key `lm_eval`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.records import Decoding, Item
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.suites.load import Suite
from pytest_modeleval.suites.schema import MetricSpec, SuiteSpec
from pytest_modeleval.suites.selection import select
from pytest_modeleval.suites.suite_file import ordinary_keys
from pytest_modeleval.tasks.loading import Loaded, Source, load
from pytest_modeleval.tasks.metrics import TaskMetric
from pytest_modeleval.tasks.rates import SCORER

OWN = ("lm_eval", "num_fewshot", "window")
ORDINARY = (
    *("sha256", "sample", "exclude", "chat", "trials", "decoding", "pipeline"),
    *("metrics", "gate", "budgets", "slices", "train", "accepted_overlap"),
)


def task_suite(name: str, path: Path, text: str, keys: Mapping[str, Any]) -> Suite:
    where = shown(path)
    spec = ordinary_keys({"chat": False, **keys}, where, text, OWN, ORDINARY)
    try:
        source = _source(keys, spec)
        found = load(source, path.parent)
    except Misuse as error:
        raise Misuse(f"{where}: {error}") from None
    kept = set(select(spec, path, {item.id: item.row for item in found.items}))
    items = [item for item in found.items if item.id in kept]
    _check_generation(spec, items, where)
    decoding, items = _with_decoding(spec.decoding, items)
    items = [replace(item, suite=name, calls=_with_window(item, keys.get("window"))) for item in items]
    metrics = _metrics(found, source, spec, items, where)
    places = {
        id_: f"{where}, document {document.requests[0].doc_id} of {document.task.task_name}"
        for id_, document in found.documents.items()
    }
    spec = spec.model_copy(update={"decoding": decoding, "metrics": metrics})
    return Suite(name, path, text, spec, found.sha256, items, places, (), found.settings)


def _source(keys: Mapping[str, Any], spec: SuiteSpec) -> Source:
    if not isinstance(keys["lm_eval"], str):
        raise Misuse(f"lm_eval = {brief(keys['lm_eval'])}. Give one task or group, in quotes.")
    for key, least in (("num_fewshot", 0), ("window", 2)):
        if key in keys and (type(keys[key]) is not int or keys[key] < least):
            raise Misuse(f"{key} = {brief(keys[key])}. Give a whole number, {least} or more.")
    return Source(keys["lm_eval"].strip(), keys.get("num_fewshot"), spec.chat)


def _check_generation(spec: SuiteSpec, items: Sequence[Item], where: str) -> None:
    """Refuse the keys that need one generated reply, where some document takes something else."""
    needing = [key for key in ("pipeline", "budgets") if getattr(spec, key)]
    needing += [
        f"the metric {name!r}"
        for name, metric in (spec.metrics or {}).items()
        if metric.scorer and traits_named(metric.scorer).generates
    ]
    if needing and any(item.calls for item in items):
        raise Misuse(
            f"{where}: {needing[0]} needs one generated reply to each document, and this task takes "
            "log-probabilities or several replies. Remove it."
        )
    if spec.decoding.model_fields_set - {"thinking"} and all(item.decoding is None for item in items):
        raise Misuse(f"{where}: this task generates nothing. Remove [decoding].")


def _with_decoding(given: Decoding, items: Sequence[Item]) -> tuple[Decoding, list[Item]]:
    """The suite's settings, and the items with what they have besides. The user's go before the task's."""
    chosen = given.model_dump(exclude_unset=True)
    own = [
        {k: v for k, v in item.decoding.items() if k not in chosen}
        for item in items
        if item.decoding is not None
    ]
    shared = (
        {key: value for key, value in own[0].items() if all(o.get(key) == value for o in own)} if own else {}
    )

    def besides(item: Item) -> dict[str, Any] | None:
        return {k: v for k, v in (item.decoding or {}).items() if k not in chosen | shared} or None

    return Decoding(**shared, **chosen), [replace(item, decoding=besides(item)) for item in items]


def _with_window(item: Item, window: int | None) -> list[dict[str, Any]] | None:
    return item.calls and [
        call | {"window": window} if window and "window" in call else call for call in item.calls
    ]


def _metrics(
    found: Loaded, source: Source, spec: SuiteSpec, items: Sequence[Item], where: str
) -> dict[str, MetricSpec]:
    """The task's metrics that can be paired, then the user's own."""
    sizes = Counter(found.documents[item.id].task.task_name for item in items)
    given = dict(spec.metrics or {})
    named = _by_name([metric for metric in found.metrics if metric.task in sizes])
    metrics, left_out = {}, []
    for name, own in named.items():
        first, changed = own[0], given.pop(name, MetricSpec())
        if changed.model_dump(exclude_unset=True).keys() - {"lower_is_better"}:
            raise Misuse(f"{where}: {name!r} is the task's metric, and takes only lower_is_better.")
        lower = first.lower_is_better if changed.lower_is_better is None else changed.lower_is_better
        if first.aggregation is None:
            left_out.append(f"{name} (it cannot be paired document by document)")
        elif lower is None:
            left_out.append(f'{name} (give it lower_is_better under [metrics."{name}"])')
        else:
            options = {"source": list(source), "metric": first.metric, "filter": first.filter, "note": ""}
            metrics[name] = options | {
                "scorer": SCORER,
                "lower_is_better": lower,
                "aggregation": first.aggregation,
                # Among tasks of one size, a mean is a plain rate, which has the exact test.
                "evenly": first.evenly and len({sizes[each.task] for each in own}) > 1,
                "tasks": [each.task for each in own] if len(own) < len(sizes) else [],
            }
            if found.own_code:
                metrics[name]["own_code"] = True
    if unknown := next((name for name, metric in given.items() if not metric.scorer), None):
        raise Misuse(
            f"{where}: the metric {unknown!r} is not the task's, and has no scorer. {nearest(unknown, named)}"
        )
    if not metrics:
        raise Misuse(f"{where}: no metric of {source.lm_eval} can be gated. Left out: {some(left_out, 20)}.")
    if left_out:
        next(iter(metrics.values()))["note"] = f"Left out of this suite: {'; '.join(left_out)}."
    return {name: MetricSpec.model_validate(keys) for name, keys in metrics.items()} | given


def _by_name(metrics: Sequence[TaskMetric]) -> dict[str, list[TaskMetric]]:
    """Where a group's tasks mean unlike things by one name, each meaning adds its first task's."""
    meanings: dict[tuple[str, str | None, bool | None], list[TaskMetric]] = {}
    for metric in sorted(metrics, key=lambda metric: metric.task):
        meanings.setdefault((metric.name, metric.aggregation, metric.lower_is_better), []).append(metric)
    count = Counter(name for name, _, _ in meanings)
    return {
        name if count[name] == 1 else f"{name},{own[0].task.replace('::', '.')}": own
        for (name, _, _), own in meanings.items()
    }
