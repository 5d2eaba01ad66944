"""Reads an Inspect log, with Inspect's own reader.

A log holds one task. It has a *sample* for each item and *epoch*, which is our trial, and each sample has a
score from each of the task's scorers. If the task came from our own `suite_task`, the log also holds our
scores and directions, in metadata under the key `OURS`.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import shown
from pytest_modeleval.importing.logged import LoggedMetric, LoggedTask
from pytest_modeleval.records import Decoding, Identity, Item, Key, Reply, Row, Score, column_name
from pytest_modeleval.runs.schema import OURS

GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
"""Correct, partly correct, incorrect, and no answer."""
WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}

DECODING_NAMES = {
    "max_tokens": "max_new_tokens",
    "stop_seqs": "stop",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
}
"""Our name for each of Inspect's generation settings that `Decoding` has."""
TRANSPORT_SETTINGS = {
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
"""Generation settings that change no reply, so that two runs may differ in them."""


def is_log_file(file: Path) -> bool:
    """A log in JSON is known by its name, which starts with the date."""
    return file.suffix == ".eval" or file.match("????-??-??T*.json")


def read(path: Path) -> LoggedTask:
    log = _load(path)
    trials = log.eval.config.epochs or 1
    items: dict[str, Item] = {}
    replies: dict[Key, Reply] = {}
    for sample in log.samples:
        key = _key(sample, log)
        replies[key] = _reply(sample)
        # Samples may come in any order. An item is taken from its first trial, if that succeeded.
        if key.id not in items or (key.trial == 0 and not sample.error):
            items[key.id] = _item(key, sample, log)

    expected = len(log.eval.dataset.sample_ids or items) * trials
    if len(replies) != expected or len(log.samples) != expected:
        raise Misuse(
            f"{shown(path)}: holds {len(replies)} of its {expected} samples. Use `inspect eval-retry`."
        )

    generation = _generation(log, path)
    metrics, left_out = _metrics(log, generation)
    caveat = ""
    if generation.unstated:
        caveat = f"The log leaves {' and '.join(generation.unstated)} to the provider's default."
    return LoggedTask(
        name=log.eval.task,
        path=path,
        model=_model(log),
        decoding=generation.decoding,
        items=list(items.values()),
        replies=replies,
        metrics=metrics,
        trials=trials,
        caveat=caveat,
        left_out=left_out,
    )


def _load(path: Path) -> Any:
    """Inspect's `EvalLog`. A log that is unfinished or has no samples is refused."""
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

    remedy = "Finish it with `inspect eval-retry`."
    if log.status != "success":
        raise Misuse(f"{shown(path)}: has the status {log.status!r}. {remedy}")
    if getattr(log, "invalidated", False):
        raise Misuse(f"{shown(path)}: has invalidated samples. {remedy}")
    if not log.samples:
        raise Misuse(f"{shown(path)}: holds no samples. Run it again without --no-log-samples.")
    return log


# The model and its settings


def _model(log: Any) -> Identity:
    arguments = log.eval.model_args
    device = arguments.get("device")
    dtype = arguments.get("dtype") or arguments.get("torch_dtype")
    provider = log.eval.model.partition("/")[0]
    return Identity(
        name=str(arguments.get("model_path") or log.eval.model),
        backend=f"inspect {provider}",
        device=str(device).partition(":")[0] if device else None,
        dtype=str(dtype).removeprefix("torch.") if dtype else dtype,
        quantization=arguments.get("quantization"),
        engine=f"Inspect {log.eval.packages.get('inspect_ai', '(version unknown)')}",
    )


class _Generation(NamedTuple):
    decoding: Decoding
    unstated: list[str]
    """The settings for which `decoding` has our default, though the provider used its own."""
    other_settings: dict[str, Any]
    """Those that `Decoding` lacks, and that may change a reply."""


def _generation(log: Any, path: Path) -> _Generation:
    settings = log.eval.model_generate_config.merge(log.plan.config).model_dump(exclude_none=True)
    stated = {ours: settings[theirs] for theirs, ours in DECODING_NAMES.items() if theirs in settings}
    if log.eval.model_args.get("do_sample") is False:
        stated["temperature"] = 0.0
    try:
        decoding = Decoding(**stated)
    except ValueError:
        raise Misuse(f"{shown(path)}: has decoding settings out of range: {stated}.") from None

    unstated = [name for name in ("max_new_tokens", "temperature") if name not in stated]
    other_settings = {
        name: value
        for name, value in settings.items()
        if name not in DECODING_NAMES and name not in TRANSPORT_SETTINGS
    }
    return _Generation(decoding, unstated, other_settings)


# Items and replies


def _key(sample: Any, log: Any) -> Key:
    # Epochs count from 1, and trials from 0.
    return Key(log.eval.task, str(sample.id), sample.epoch - 1)


def _item(key: Key, sample: Any, log: Any) -> Item:
    metadata = sample.model_dump(mode="json", include={"metadata"})["metadata"] or {}
    category = metadata.get("category")
    cluster = metadata.get(_cluster_column(log))
    if cluster is None and _has_media(sample):
        # Only text is kept, and two questions about different pictures are no copies.
        cluster = key.id
    return Item(
        key.suite,
        key.id,
        _prompt(sample),
        answer=sample.target or None,
        category=None if category is None else str(category),
        cluster=None if cluster is None else str(cluster),
        choices=sample.choices,
        row=Row({column_name(name): value for name, value in metadata.items()}),
    )


def _prompt(sample: Any) -> list[dict[str, Any]]:
    """What the model saw before its first reply, with all that the solvers had added."""
    messages = []
    for message in sample.messages:
        if message.role == "assistant" and message.source == "generate":
            break
        messages.append({"role": message.role, "content": message.text})
    return messages or [{"role": "user", "content": str(sample.input)}]


def _cluster_column(log: Any) -> str:
    """The metadata's key for a sample's cluster: the one in `stderr(cluster=...)`, or else `cluster`."""
    for scorer in log.eval.scorers or []:
        if not isinstance(scorer.metrics, list):
            continue
        for metric in scorer.metrics:
            options = getattr(metric, "options", None) or {}
            if options.get("cluster"):
                return str(options["cluster"])
    return "cluster"


def _has_media(sample: Any) -> bool:
    """Whether a user's message holds anything but text, such as an image."""
    for message in sample.messages:
        if message.role != "user" or isinstance(message.content, str):
            continue
        if any(part.type != "text" for part in message.content):
            return True
    return False


def _reply(sample: Any) -> Reply:
    if sample.error:
        return Reply(error=sample.error.message)
    output, usage = sample.output, sample.output.usage
    was_cut_off = output.choices and output.stop_reason in ("max_tokens", "model_length")
    return Reply(
        output.completion,
        finish_reason="length" if was_cut_off else "stop",
        prompt_tokens=usage.input_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else None,
        seconds=output.time,
    )


# Metrics


class _MetricName(NamedTuple):
    scorer: str
    metric: str
    """The scorer's name, or `scorer.key` if its scores are dicts."""


class _LoggedValue(NamedTuple):
    value: Any
    score: Any
    """Inspect's `Score` that holds the value, perhaps among others."""


def _metrics(log: Any, generation: _Generation) -> tuple[dict[str, LoggedMetric], list[str]]:
    """The metrics, and a sentence on each that is left out."""
    task_settings = [
        log.eval.task_version,
        generation.unstated,
        generation.other_settings,
        log.eval.model_dump(include={"model_roles"}, exclude_none=True),
    ]
    metrics, left_out = {}, []
    for (scorer, metric), logged in _values_by_metric(log).items():
        values = [entry.value for entry in logged.values()]
        if all(_as_number(value) is None for value in values):
            left_out.append(
                f"{log.eval.task}::{metric} is left out: its values are neither grades nor numbers."
            )
            continue
        our_record = (log.eval.metadata or {}).get(OURS, {}).get(metric, {})
        metrics[metric] = LoggedMetric(
            lower_is_better=_lower_is_better(our_record, values),
            settings=[metric, _scorer_options(log, scorer), our_record, task_settings],
            scores={key: _score(entry.value, entry.score) for key, entry in logged.items()},
        )
    return metrics, left_out


def _values_by_metric(log: Any) -> dict[_MetricName, dict[Key, _LoggedValue]]:
    by_metric: dict[_MetricName, dict[Key, _LoggedValue]] = {}
    for sample in log.samples:
        key = _key(sample, log)
        for scorer, score in (sample.scores or {}).items():
            if isinstance(score.value, dict):
                values = {f"{scorer}.{name}": value for name, value in score.value.items()}
            else:
                values = {scorer: score.value}
            for metric, value in values.items():
                by_metric.setdefault(_MetricName(scorer, metric), {})[key] = _LoggedValue(value, score)
    return by_metric


def _lower_is_better(our_record: dict[str, Any], values: list[Any]) -> bool | None:
    """Inspect records no direction. But a higher grade is always the better one."""
    has_grades = any(isinstance(value, str) and value in GRADES for value in values)
    direction: bool | None = our_record.get("lower_is_better", False if has_grades else None)
    return direction


def _scorer_options(log: Any, scorer: str) -> list[Any]:
    """The options of each of the task's scorers that this name may stand for."""
    options = []
    for declared in log.eval.scorers or []:
        # Samples name a scorer without its package, and number its later uses: `match`, then `match1`.
        if scorer.startswith(declared.name.rpartition("/")[2]):
            options.append(declared.options)
    return options


def _as_number(value: Any) -> float | None:
    if isinstance(value, str):
        if value in GRADES:
            return GRADES[value]
        if value.lower() in WORDS:
            return WORDS[value.lower()]
    with suppress(TypeError, ValueError):
        return float(value)
    return None


def _score(value: Any, score: Any) -> Score:
    if ours := (score.metadata or {}).get(OURS):
        return Score(
            ours["value"], score.answer, score.explanation, ours["out_of"], unread=ours.get("unread", False)
        )
    number = _as_number(value)
    # Inspect leaves such a sample out, or counts it as 0. Either would hide a grader that broke.
    if number is None or not math.isfinite(number):
        return Score(None, score.answer, score.explanation, error=f"Inspect's score is {value!r}")
    return Score(number, score.answer, score.explanation)
