"""Reads what lm-evaluation-harness writes under `--log_samples`."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.importing.logged import LoggedMetric, Task
from pytest_modeleval.records import Identity, Item, Key, Reply, Row, Score, column_name
from pytest_modeleval.suites.lm_eval import clustered, decoding_of, item_ids, metric_name

Json = dict[str, Any]

SCORING_KEYS = ("output_type", "process_results", "doc_to_choice", "repeats")
AGAIN = "Run lm-eval again with --log_samples."
DATE = "????-??-??T??-??-*"
"""A glob for the time that ends the name of each file of one run."""


def is_results(file: Path) -> bool:
    """Inspect's logs have their time at the start of their names."""
    return file.match("results_*.json") or file.match(f"*_{DATE}.json")


def read(path: Path) -> list[Task]:
    try:
        results = json.loads(read_text(path))
        groups: dict[str, list[Task]] = {}
        for name in results["n-samples"]:
            top = _top(name, results.get("group_subtasks") or {})
            groups.setdefault(top, []).append(_task(name, top, results, path))
        tasks = [own[0] if own[0].name == top else _group(top, own, path) for top, own in groups.items()]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = describe(error).partition("\n")[0]
        raise Misuse(f"{shown(path)}: not as lm-eval 0.4 writes its results ({cause}). {AGAIN}") from None
    if not tasks:
        raise Misuse(f"{shown(path)}: lists no task. {AGAIN}")
    return tasks


def _top(name: str, groups: Json) -> str:
    """The outermost group that holds a task, or else the task."""
    above = min((group for group, members in groups.items() if name in members), default=None)
    return name if above is None else _top(above, {key: groups[key] for key in groups if key != above})


def _group(name: str, tasks: list[Task], path: Path) -> Task:
    """One suite, with the tasks as its categories. A metric does not apply to a task that lacks it."""
    left_out = [line for task in tasks for line in task.left_out]
    tasks = sorted([task for task in tasks if task.metrics] or tasks, key=lambda task: task.name)
    replies = {key: reply for task in tasks for key, reply in task.replies.items()}
    decodings = [task.decoding for task in tasks if task.generates] or [tasks[0].decoding]
    alike = all(decoding == decodings[0] for decoding in decodings)
    metrics = {}
    for label in dict.fromkeys(label for task in tasks for label in task.metrics):
        having = [task for task in tasks if label in task.metrics]
        ways = {task.metrics[label].lower_is_better for task in having}
        for way in sorted(ways, key=str):
            own = [task for task in having if task.metrics[label].lower_is_better is way]
            scores = dict.fromkeys(replies, Score(None, why="its task has no such metric"))
            scores |= {key: score for task in own for key, score in task.metrics[label].scores.items()}
            # A suite has one `Decoding`, so unlike ones are compared through the fingerprint.
            made_by = {t.name: [t.metrics[label].made_by, alike or t.decoding.model_dump()] for t in own}
            metrics[f"{label},{own[0].name}" if len(ways) > 1 else label] = LoggedMetric(way, made_by, scores)
    items = clustered([item for task in tasks for item in task.items])
    whole = Task(name, path, tasks[0].model, decodings[0], items, replies, metrics, left_out=left_out)
    return replace(whole, generates=any(task.generates for task in tasks))


def _task(name: str, suite: str, results: Json, path: Path) -> Task:
    file = path.with_name(f"samples_{name}_{path.stem.rpartition('_')[2]}.jsonl")
    config = results["configs"][name]
    rows = sorted(_with_filters(_rows(file), config), key=lambda row: row["doc_id"])
    # There is a row for each document and filter.
    documents = {row["doc_id"]: row for row in rows}
    filters = sorted({row["filter"] for row in rows})
    expected = results["n-samples"][name]["effective"]
    distinct = {(row["doc_id"], row["filter"]) for row in rows}
    if not rows or len(documents) != expected or not len(rows) == len(distinct) == expected * len(filters):
        raise Misuse(f"{shown(file)}: does not hold each of the {expected} items once a filter. {AGAIN}")
    items = _items(name, suite, documents)
    keys = {position: Key(suite, item.id, 0) for position, item in items.items()}
    decoding, other_settings = decoding_of(
        config.get("generation_kwargs") or {}, results["config"].get("torch_seed") or 0
    )

    metrics, left_out = {}, []
    for reported, value in results["results"][name].items():
        metric, comma, filter_name = reported.partition(",")
        if not comma or metric.endswith("_stderr"):
            continue
        label = metric_name(metric, filter_name)
        own = [row for row in rows if row["filter"] == filter_name]
        if not own:
            raise Misuse(f"{shown(file)}: has no rows for the filter {filter_name!r}. {AGAIN}")
        entry = _entry(config.get("metric_list"), "metric", metric)
        values = [row.get(metric) for row in own]
        numbers = [each for each in values if isinstance(each, int | float) and math.isfinite(each)]
        is_numeric = len(numbers) == len(values) and entry.get("aggregation", "mean") == "mean"
        if not (is_numeric and math.isclose(fmean(numbers), value, abs_tol=1e-6)):
            if is_numeric and "aggregation" in entry:
                raise Misuse(
                    f"{shown(file)}: {label} averages {fmean(numbers):g}, but {value:g} was reported. {AGAIN}"
                )
            left_out.append(f"{name}::{label} is left out: it is not a mean of one number an item.")
            continue
        higher = results.get("higher_is_better", {}).get(name, {}).get(metric)
        made_by = [
            results["versions"].get(name),
            entry,
            _entry(config.get("filter_list"), "name", filter_name),
            [config.get(key) for key in SCORING_KEYS],
            other_settings,
        ]
        metrics[label] = LoggedMetric(
            None if higher is None else not higher,
            made_by,
            {keys[row["doc_id"]]: Score(row[metric], _text(row["filtered_resps"])) for row in own},
        )
    replies = {keys[position]: Reply(_text(row["resps"])) for position, row in documents.items()}
    task = Task(name, file, _model(results), decoding, clustered([*items.values()]), replies, metrics)
    generates = config.get("output_type", "generate_until") == "generate_until"
    return replace(task, left_out=left_out, generates=generates)


def _rows(file: Path) -> list[Json]:
    if not file.is_file():
        raise Misuse(f"{shown(file)}: is missing, and the scores of single items are in it. {AGAIN}")
    rows = []
    # Not `read_rows`: lm-eval writes NaN, and its numbers must stay numbers.
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise Misuse(f"{shown(file)}, line {number}: not JSON: {error}. {AGAIN}") from None
    return rows


def _with_filters(rows: list[Json], config: Json) -> list[Json]:
    """Logs of 0.4.5 and before name no filter. A document's rows come in the order of the filters."""
    names = [entry["name"] for entry in config.get("filter_list") or [{"name": "none"}]]
    turns: dict[int, Iterator[str]] = defaultdict(lambda: cycle(names))
    return [{"filter": next(turns[row["doc_id"]])} | row for row in rows]


def _entry(entries: list[Json] | None, key: str, name: str) -> Json:
    return next((entry for entry in entries or [] if entry.get(key) == name), {})


def _text(value: Any) -> str:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _items(task: str, suite: str, documents: dict[int, Json]) -> dict[int, Item]:
    """The items, by `doc_id`. That is only a position, so their own ids come from their content."""
    category = None if task == suite else task
    ids = item_ids((row["doc_hash"] for row in documents.values()), category)
    items = {}
    for id_, (position, row) in zip(ids, documents.items(), strict=True):
        calls = list(row["arguments"].values())
        continuations = [call["arg_1"] for call in calls if isinstance(call.get("arg_1"), str)]
        items[position] = Item(
            suite,
            id_,
            prompt=_text(calls[0]["arg_0"]),
            answer=_text(row["target"]),
            category=category,
            choices=continuations or None,
            row=Row({column_name(name): value for name, value in row["doc"].items()}),
        )
    return items


def _model(results: Json) -> Identity:
    config = results["config"]
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(pair.split("=", 1) for pair in arguments.split(",") if "=" in pair)
    dtype = config.get("model_dtype") or arguments.get("dtype")
    quantization = [flag for flag in ("load_in_4bit", "load_in_8bit") if str(arguments.get(flag)) == "True"]
    return Identity(
        name=results.get("model_name") or config["model"],
        backend=f"lm-eval {config['model']}",
        commit=config.get("model_sha") or None,
        device=config.get("device") and config["device"].partition(":")[0],
        dtype=dtype and dtype.removeprefix("torch."),
        quantization=next(iter(quantization), arguments.get("quantization")),
        engine=f"lm-eval {results.get('lm_eval_version', '(version unknown)')}",
    )
