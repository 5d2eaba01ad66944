"""Reads an Inspect log, with Inspect's own reader."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import shown
from pytest_modeleval.importing.logged import LoggedMetric, Task
from pytest_modeleval.records import Decoding, Identity, Item, Key, Reply, Row, Score, column_name
from pytest_modeleval.runs.schema import OURS

GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
DECODING = {"max_tokens": "max_new_tokens", "stop_seqs": "stop"} | {
    name: name for name in ("temperature", "top_p", "top_k", "seed")
}
CHANGES_NO_REPLY = {
    "adaptive_connections",
    "attempt_timeout",
    "batch",
    "cache",
    "cache_prompt",
    "extra_headers",
    "max_connections",
    "max_retries",
    "max_transient_retries",
    "stream_idle_timeout",
    "timeout",
}


def read(path: Path) -> Task:
    log = _load(path)
    name, trials = log.eval.task, log.eval.config.epochs or 1
    items: dict[str, Item] = {}
    replies: dict[Key, Reply] = {}
    found: dict[tuple[str, str], dict[Key, tuple[Any, Any]]] = {}
    for sample in log.samples:
        key = Key(name, str(sample.id), sample.epoch - 1)
        replies[key] = _reply(sample)
        if key.id not in items or not (sample.error or key.trial):
            items[key.id] = _item(key, sample, log)
        for scorer, score in (sample.scores or {}).items():
            for metric, value in _parts(scorer, score.value):
                found.setdefault((scorer, metric), {})[key] = (value, score)
    expected = len(log.eval.dataset.sample_ids or items) * trials
    if not len(replies) == len(log.samples) == expected:
        raise Misuse(
            f"{shown(path)}: holds {len(replies)} of its {expected} samples. Use `inspect eval-retry`."
        )

    settings = log.eval.model_generate_config.merge(log.plan.config).model_dump(exclude_none=True)
    stated = {ours: settings.pop(theirs) for theirs, ours in DECODING.items() if theirs in settings}
    if log.eval.model_args.get("do_sample") is False:
        stated["temperature"] = 0.0
    try:
        decoding = Decoding(**stated)
    except ValueError:
        raise Misuse(f"{shown(path)}: has decoding settings out of range: {stated}.") from None
    unstated = [each for each in ("max_new_tokens", "temperature") if each not in stated]
    shared = [
        log.eval.task_version,
        unstated,
        {setting: value for setting, value in settings.items() if setting not in CHANGES_NO_REPLY},
        log.eval.model_dump(include={"model_roles"}, exclude_none=True),
    ]
    metrics, left_out = {}, []
    for (scorer, metric), values in found.items():
        scores = {key: _score(value, score) for key, (value, score) in values.items()}
        if not any(_number(value) is not None for value, _ in values.values()):
            left_out.append(f"{name}::{metric} is left out: its values are neither grades nor numbers.")
            continue
        ours = (log.eval.metadata or {}).get(OURS, {}).get(metric, {})
        is_graded = any(isinstance(value, str) and value in GRADES for value, _ in values.values())
        # Inspect numbers the second use of a scorer: `match`, `match1`.
        options = [each.options for each in log.eval.scorers or [] if scorer.startswith(_short(each.name))]
        lower_is_better = ours.get("lower_is_better", False if is_graded else None)
        metrics[metric] = LoggedMetric(lower_is_better, [metric, options, ours, shared], scores)
    caveat = f" The log leaves {' and '.join(unstated)} to the provider's default." if unstated else ""
    return Task(
        name, path, _model(log), decoding, [*items.values()], replies, metrics, trials, caveat, left_out
    )


def _load(path: Path) -> Any:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise Misuse(
            f"{shown(path)}: reading an Inspect log needs Inspect. Install the extra [inspect]."
        ) from None
    try:
        log = read_eval_log(str(path.absolute()), resolve_attachments=True)
    except Exception as error:
        cause = describe(error).partition("\n")[0]
        raise Misuse(f"{shown(path)}: Inspect cannot read it ({cause}). Name a whole Inspect log.") from None
    if log.status != "success" or getattr(log, "invalidated", False):
        state = "has invalidated samples" if log.status == "success" else f"has the status {log.status!r}"
        raise Misuse(f"{shown(path)}: {state}. Finish it with `inspect eval-retry`.")
    if not log.samples:
        raise Misuse(f"{shown(path)}: holds no samples. Run it again without --no-log-samples.")
    return log


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _model(log: Any) -> Identity:
    arguments = log.eval.model_args
    dtype, device = arguments.get("dtype") or arguments.get("torch_dtype"), arguments.get("device")
    return Identity(
        name=str(arguments.get("model_path") or log.eval.model),
        backend=f"inspect {log.eval.model.partition('/')[0]}",
        device=device and str(device).partition(":")[0],
        dtype=dtype and str(dtype).removeprefix("torch."),
        quantization=arguments.get("quantization"),
        engine=f"Inspect {log.eval.packages.get('inspect_ai', '(version unknown)')}",
    )


def _item(key: Key, sample: Any, log: Any) -> Item:
    """A sample as an item. Its prompt is what the model saw before its first reply, after the solvers."""
    prompt = []
    for message in sample.messages:
        if message.role == "assistant" and message.source == "generate":
            break
        prompt.append({"role": message.role, "content": message.text})
    metadata = sample.model_dump(mode="json", include={"metadata"})["metadata"] or {}
    columns = (
        (metric.options or {}).get("cluster")
        for scorer in log.eval.scorers or []
        for metric in (scorer.metrics if isinstance(scorer.metrics, list) else [])
        if hasattr(metric, "options")
    )
    category, cluster = metadata.get("category"), metadata.get(next(filter(None, columns), "cluster"))
    parts = (part for message in sample.messages if message.role == "user" for part in message.content)
    if cluster is None and any(getattr(part, "type", "text") != "text" for part in parts):
        # Only text is kept, and two questions about different pictures are no copies.
        cluster = key.id
    return Item(
        key.suite,
        key.id,
        prompt or [{"role": "user", "content": str(sample.input)}],
        answer=sample.target or None,
        category=None if category is None else str(category),
        cluster=None if cluster is None else str(cluster),
        choices=sample.choices,
        row=Row({column_name(name): value for name, value in metadata.items()}),
    )


def _reply(sample: Any) -> Reply:
    if sample.error:
        return Reply(error=sample.error.message)
    output = sample.output
    return Reply(
        output.completion,
        "length" if output.choices and output.stop_reason in ("max_tokens", "model_length") else "stop",
        prompt_tokens=output.usage and output.usage.input_tokens,
        output_tokens=output.usage and output.usage.output_tokens,
        seconds=output.time,
    )


def _parts(scorer: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{scorer}.{name}", part) for name, part in value.items())
    else:
        yield scorer, value


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        value = GRADES.get(value, WORDS.get(value.lower(), value))
    with suppress(TypeError, ValueError):
        return float(value)
    return None


def _score(value: Any, score: Any) -> Score:
    if ours := (score.metadata or {}).get(OURS):
        return Score(
            ours["value"], score.answer, score.explanation, ours["out_of"], unread=ours.get("unread", False)
        )
    number = _number(value)
    # Inspect leaves such a sample out, or counts it as 0. Either would hide a grader that broke.
    if number is None or not math.isfinite(number):
        return Score(None, score.answer, score.explanation, error=f"Inspect's score is {value!r}")
    return Score(number, score.answer, score.explanation)
