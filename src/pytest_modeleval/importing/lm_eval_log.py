"""Reads what lm-evaluation-harness writes under `--log_samples`.

One run of it leaves these files side by side:

    results_TIME.json          every task's settings and figures, the groups, and the model
    samples_TASK_TIME.jsonl    a row for each document and filter: the requests, responses and metric values

A metric is imported only if the mean of its rows' values is the figure that lm-eval reported. That leaves out
those, such as BLEU or perplexity, whose figure is some other function of the rows.
"""

import json
import math
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.importing.logged import LoggedMetric, LoggedTask, left_out_of
from pytest_modeleval.records import Identity, Item, Key, Reply, Row, Score, column_name
from pytest_modeleval.suites.lm_eval import clustered, decoding_of, item_ids, metric_name

Json = dict[str, Any]

TIME_GLOB = "????-??-??T??-??-*"
"""Matches the time that ends the name of each file of one run."""
SCORING_KEYS = ("output_type", "process_results", "doc_to_choice", "repeats")
"""The settings of a task that bear on all of its metrics."""
MEAN_TOLERANCE = 1e-6
RUN_AGAIN = "Run lm-eval again with --log_samples."


def is_results_file(file: Path) -> bool:
    """lm-eval puts the time at the end of a file's name, and Inspect at the start."""
    return file.match("results_*.json") or file.match(f"*_{TIME_GLOB}.json")


def read(path: Path) -> list[LoggedTask]:
    """Each outermost group, and each task that is in no group. `path` is the results file."""
    try:
        suites = _read_suites(path)
    # The JSON is read without a schema, so any of these means that it has another shape.
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = describe(error).partition("\n")[0]
        raise Misuse(f"{shown(path)}: not as lm-eval 0.4 writes its results ({cause}). {RUN_AGAIN}") from None
    if not suites:
        raise Misuse(f"{shown(path)}: lists no task. {RUN_AGAIN}")
    return suites


def _read_suites(path: Path) -> list[LoggedTask]:
    results = json.loads(read_text(path))
    tasks_by_suite: dict[str, list[LoggedTask]] = {}
    for name in results["n-samples"]:
        suite = _outermost_group(name, results.get("group_subtasks") or {})
        tasks_by_suite.setdefault(suite, []).append(_read_task(name, suite, results, path))

    suites = []
    for suite, tasks in tasks_by_suite.items():
        is_lone_task = tasks[0].name == suite
        suites.append(tasks[0] if is_lone_task else _merge_group(suite, tasks, path))
    return suites


def _outermost_group(name: str, members_by_group: Json) -> str:
    """The outermost group that holds a task, or else the task. Of several, the first by name counts."""
    remaining = dict(members_by_group)
    while parents := [group for group, members in remaining.items() if name in members]:
        name = min(parents)
        # Each group is passed once, so groups that hold each other end the loop too.
        del remaining[name]
    return name


# One task


def _read_task(name: str, suite: str, results: Json, results_path: Path) -> LoggedTask:
    time = results_path.stem.rpartition("_")[2]
    file = results_path.with_name(f"samples_{name}_{time}.jsonl")
    config = results["configs"][name]
    rows = sorted(_with_filter_names(_read_rows(file), config), key=lambda row: row["doc_id"])
    _check_complete(rows, results["n-samples"][name]["effective"], file)

    # The rows of one document differ only in what their filters made of it, so any one will do.
    documents = {row["doc_id"]: row for row in rows}
    items = _items(name, suite, documents)
    keys = {doc_id: Key(suite, item.id, 0) for doc_id, item in items.items()}
    seed = results["config"].get("torch_seed") or 0
    decoding, other_generation_settings = decoding_of(config.get("generation_kwargs") or {}, seed)

    metrics, left_out = {}, []
    for heading, figure in results["results"][name].items():
        # A figure's heading is `metric,filter`. Others, such as `alias`, have no comma.
        metric, comma, filter_name = heading.partition(",")
        if not comma or metric.endswith("_stderr"):
            continue
        label = metric_name(metric, filter_name)
        filter_rows = [row for row in rows if row["filter"] == filter_name]
        if not filter_rows:
            raise Misuse(f"{shown(file)}: has no rows for the filter {filter_name!r}. {RUN_AGAIN}")
        metric_config = _find_entry(config.get("metric_list"), "metric", metric)
        values = [row.get(metric) for row in filter_rows]
        if not _is_mean_of(values, figure, metric_config, where=f"{shown(file)}: {label}"):
            left_out.append(f"{name}::{label} is left out: it is not a mean of one number an item.")
            continue

        higher_is_better = results.get("higher_is_better", {}).get(name, {}).get(metric)
        metrics[label] = LoggedMetric(
            lower_is_better=None if higher_is_better is None else not higher_is_better,
            settings=[
                results["versions"].get(name),
                metric_config,
                _find_entry(config.get("filter_list"), "name", filter_name),
                [config.get(key) for key in SCORING_KEYS],
                other_generation_settings,
            ],
            scores={
                keys[row["doc_id"]]: Score(row[metric], _text(row["filtered_resps"])) for row in filter_rows
            },
        )

    return LoggedTask(
        name=name,
        path=file,
        model=_model(results),
        decoding=decoding,
        items=clustered(list(items.values())),
        replies={keys[doc_id]: Reply(_text(row["resps"])) for doc_id, row in documents.items()},
        metrics=metrics,
        left_out=left_out,
        generates=config.get("output_type", "generate_until") == "generate_until",
    )


def _read_rows(file: Path) -> list[Json]:
    if not file.is_file():
        raise Misuse(f"{shown(file)}: is missing, and the scores of single items are in it. {RUN_AGAIN}")
    rows = []
    # The reader of suites' data will not do: lm-eval writes NaN, and its numbers must stay numbers.
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise Misuse(f"{shown(file)}, line {number}: not JSON: {error}. {RUN_AGAIN}") from None
    return rows


def _with_filter_names(rows: list[Json], config: Json) -> list[Json]:
    """Logs of 0.4.5 and before name no filter. There, a document's rows come in the order of the filters."""
    names = [entry["name"] for entry in config.get("filter_list") or [{"name": "none"}]]
    earlier_rows: Counter[int] = Counter()
    named_rows = []
    for row in rows:
        name = names[earlier_rows[row["doc_id"]] % len(names)]
        earlier_rows[row["doc_id"]] += 1
        named_rows.append({"filter": name} | row)
    return named_rows


def _check_complete(rows: list[Json], document_count: int, file: Path) -> None:
    """Refuse a file that lacks a document under some filter, or has it twice."""
    doc_ids = {row["doc_id"] for row in rows}
    filters = {row["filter"] for row in rows}
    pairs = {(row["doc_id"], row["filter"]) for row in rows}
    has_each_pair_once = len(rows) == len(pairs) == len(doc_ids) * len(filters)
    if not rows or len(doc_ids) != document_count or not has_each_pair_once:
        raise Misuse(
            f"{shown(file)}: does not hold each of the {document_count} items once a filter. {RUN_AGAIN}"
        )


def _is_mean_of(values: list[Any], figure: Any, metric_config: Json, where: str) -> bool:
    """Whether lm-eval's figure is the mean of these values.

    If the task says that it is, and it is not, then the rows are not those of this run, which is a `Misuse`.
    """
    are_numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
    if not are_numbers or metric_config.get("aggregation", "mean") != "mean":
        return False
    mean = fmean(values)
    if math.isclose(mean, figure, abs_tol=MEAN_TOLERANCE):
        return True
    if "aggregation" in metric_config:
        raise Misuse(f"{where} averages {mean:g}, but {figure:g} was reported. {RUN_AGAIN}")
    return False


def _find_entry(entries: list[Json] | None, key: str, value: str) -> Json:
    """The first entry whose `key` is `value`, or an empty one."""
    for entry in entries or []:
        if entry.get(key) == value:
            return entry
    return {}


def _text(value: Any) -> str:
    """A logged value as text. lm-eval wraps even a single response in lists, for requests and for repeats."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _items(task: str, suite: str, documents: dict[int, Json]) -> dict[int, Item]:
    """The items, by `doc_id`. That is only a position, so their own ids come from their content."""
    category = None if task == suite else task
    ids = item_ids((row["doc_hash"] for row in documents.values()), category)
    items = {}
    for item_id, (doc_id, row) in zip(ids, documents.items(), strict=True):
        # A request's `arg_0` is its context. `arg_1` is a continuation, or else the generation settings.
        requests = list(row["arguments"].values())
        continuations = [request["arg_1"] for request in requests if isinstance(request.get("arg_1"), str)]
        items[doc_id] = Item(
            suite,
            item_id,
            prompt=_text(requests[0]["arg_0"]),
            answer=_text(row["target"]),
            category=category,
            choices=continuations or None,
            row=Row({column_name(name): value for name, value in row["doc"].items()}),
        )
    return items


def _model(results: Json) -> Identity:
    config = results["config"]
    arguments = _model_arguments(config)
    device = config.get("device")
    dtype = config.get("model_dtype") or arguments.get("dtype")
    return Identity(
        name=results.get("model_name") or config["model"],
        backend=f"lm-eval {config['model']}",
        commit=config.get("model_sha") or None,
        device=device.partition(":")[0] if device else device,
        dtype=dtype.removeprefix("torch.") if dtype else dtype,
        quantization=_quantization(arguments),
        engine=f"lm-eval {results.get('lm_eval_version', '(version unknown)')}",
    )


def _model_arguments(config: Json) -> Json:
    """`--model_args`, which is logged either as a table or as it was typed: `pretrained=m,dtype=float16`."""
    arguments: Json | str = config.get("model_args") or {}
    if isinstance(arguments, str):
        return dict(pair.split("=", 1) for pair in arguments.split(",") if "=" in pair)
    return arguments


def _quantization(arguments: Json) -> str | None:
    for flag in ("load_in_4bit", "load_in_8bit"):
        if str(arguments.get(flag)) == "True":
            return flag
    return arguments.get("quantization")


# A group


def _merge_group(name: str, tasks: list[LoggedTask], path: Path) -> LoggedTask:
    """One suite, with the tasks as its categories. Tasks that have no metric are dropped."""
    left_out = left_out_of(tasks)
    # If none has a metric, the group is kept whole, and `make_run` passes over it.
    tasks = [task for task in tasks if task.metrics] or tasks
    tasks = sorted(tasks, key=lambda task: task.name)

    items: list[Item] = []
    replies: dict[Key, Reply] = {}
    for task in tasks:
        items += task.items
        replies |= task.replies
    decodings = [task.decoding for task in tasks if task.generates] or [tasks[0].decoding]
    share_decoding = all(decoding == decodings[0] for decoding in decodings)

    metrics = {}
    for label, tasks_by_direction in _tasks_by_metric(tasks).items():
        for direction in sorted(tasks_by_direction, key=str):
            metric_tasks = tasks_by_direction[direction]
            # One name may stand for metrics of opposite directions. Each then adds its first task's name.
            merged_label = label if len(tasks_by_direction) == 1 else f"{label},{metric_tasks[0].name}"
            metrics[merged_label] = _merge_metric(label, metric_tasks, list(replies), share_decoding)

    return LoggedTask(
        name=name,
        path=path,
        model=tasks[0].model,
        decoding=decodings[0],
        items=clustered(items),
        replies=replies,
        metrics=metrics,
        left_out=left_out,
        generates=any(task.generates for task in tasks),
    )


def _tasks_by_metric(tasks: list[LoggedTask]) -> dict[str, dict[bool | None, list[LoggedTask]]]:
    """The tasks that have each metric, by its name and then by its `lower_is_better`."""
    by_metric: dict[str, dict[bool | None, list[LoggedTask]]] = {}
    for task in tasks:
        for label, metric in task.metrics.items():
            by_direction = by_metric.setdefault(label, {})
            by_direction.setdefault(metric.lower_is_better, []).append(task)
    return by_metric


def _merge_metric(label: str, tasks: list[LoggedTask], keys: list[Key], share_decoding: bool) -> LoggedMetric:
    """The metric of these tasks, for all the `keys` of the group. It does not apply to other tasks' items."""
    scores = dict.fromkeys(keys, Score(None, why="its task has no such metric"))
    settings = {}
    for task in tasks:
        metric = task.metrics[label]
        scores |= metric.scores
        # A suite records one decoding. If the tasks' differ, they are compared through the fingerprint.
        decoding = True if share_decoding else task.decoding.model_dump()
        settings[task.name] = [metric.settings, decoding]
    return LoggedMetric(tasks[0].metrics[label].lower_is_better, settings, scores)
