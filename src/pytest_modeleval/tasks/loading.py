"""Has lm-eval load a task or group and build its prompts, as its own command would."""

import inspect
import io
import random
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, is_dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, describe, excerpt
from pytest_modeleval.records import Item, digest
from pytest_modeleval.suites.data import data_hash
from pytest_modeleval.suites.lm_eval import clustered
from pytest_modeleval.tasks.cache import cached, installed
from pytest_modeleval.tasks.data_sets import DataSets, watching
from pytest_modeleval.tasks.documents import Document, documents_of
from pytest_modeleval.tasks.index import find, is_path
from pytest_modeleval.tasks.metrics import TaskMetric, metrics_of

PYTHON_SEED, OTHER_SEED = 0, 1234
"""lm-eval's defaults, on which its few-shot draws and some tasks' shuffles depend."""
DATA = ("dataset", "task_docs", "sampler", "_instances", "_training_docs", "_fewshot_docs")
"""The attributes of a task that scoring does without."""
NOT_COMPARED = (
    "task",
    "task_alias",
    "tag",
    "metadata",
    "generation_kwargs",
    "dataset_path",
    "dataset_kwargs",
)
"""Mere labels, and settings whose effects are compared item by item."""


class Source(NamedTuple):
    """The keys of a suite that decide what lm-eval builds."""

    lm_eval: str
    num_fewshot: int | None
    chat: bool


@dataclass(frozen=True)
class Loaded:
    items: list[Item]
    documents: dict[str, Document]
    metrics: list[TaskMetric]
    settings: dict[str, Any]
    """By task, its version and settings."""
    sha256: str
    code: str
    """A digest of the settings and the modules that decide its scores."""
    own_code: bool
    """Modules from outside lm-eval score it."""
    data: DataSets


_latest: dict[tuple[Source, Path], Loaded] = {}


def load(source: Source, folder: Path) -> Loaded:
    """The task or group as it is now. A YAML's path starts from `folder`."""
    _compile_templates_once()
    make = partial(_make, source, folder)
    with _as_lm_eval():
        if is_path(source.lm_eval):
            found = make()
        else:
            found = cached(
                source,
                make,
                is_current=lambda kept: kept.data.are_unchanged(),
                can_keep=lambda made: not made.data.untraceable,
            )
    _latest[source, folder.resolve()] = found
    return found


def loaded(source: Source, folder: Path) -> Loaded:
    """The task or group as this process last loaded it."""
    return _latest.get((source, folder.resolve())) or load(source, folder)


def _compile_templates_once() -> None:
    """lm-eval compiles a template at each use, which is most of the time that its prompts take."""
    installed()
    from lm_eval.utils import env

    vars(env).setdefault("from_string", lru_cache(1024)(env.from_string))


@contextmanager
def _as_lm_eval() -> Iterator[None]:
    """With lm-eval's seeds, and without its progress bars."""
    import numpy as np

    python, numpy = random.getstate(), np.random.get_state()
    random.seed(PYTHON_SEED)
    np.random.seed(OTHER_SEED)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _make(source: Source, folder: Path) -> Loaded:
    try:
        return _build(source, folder)
    except Misuse:
        raise
    except Exception as error:
        cause = excerpt(" ".join(describe(error).split()), 600).rstrip(".")
        raise Misuse(f"lm-eval cannot load {source.lm_eval}: {cause}.{_advice(error)}") from None


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return " Install what the task needs."
    if "gated" in str(error):
        return " Accept its terms on the hub, and set HF_TOKEN."
    if isinstance(error, ConnectionError):
        return " The first run of a task needs the network, to download its data."
    return ""


def _build(source: Source, folder: Path) -> Loaded:
    manager, wanted, top, modules = find(source.lm_eval, folder)
    with watching() as data:
        found = manager.load([wanted])
        for task in found["tasks"].values():
            _build_requests(task, source)
    tasks, group = found["tasks"], found["groups"].get(top)
    items, documents, settings = [], {}, {}
    for name, task in tasks.items():
        for item, document in documents_of(task, None if name == top and not group else name):
            items.append(item)
            documents[item.id] = document
        settings[name] = _settings(task)
    metrics = metrics_of(items, documents, group)
    if any(map(_may_read_anything, tasks.values())):
        data.untraceable = True
    else:
        for task in tasks.values():
            vars(task).update(dict.fromkeys(DATA))
    code = digest([settings, data_hash(modules)])
    own_code = any(not module.resolve().is_relative_to(installed().resolve()) for module in modules)
    return Loaded(
        clustered(items), documents, metrics, settings, digest(list(documents)), code, own_code, data
    )


def _build_requests(task: Any, source: Source) -> None:
    """For every document, even under `sample`: each one's examples depend on the draws before it."""
    own = task.get_config("num_fewshot")
    # A task that says 0 keeps it.
    task.set_config(
        "num_fewshot", (own or 0) if own == 0 or source.num_fewshot is None else source.num_fewshot
    )
    task.set_fewshot_seed(OTHER_SEED)
    task.build_all_requests(
        apply_chat_template=source.chat,
        fewshot_as_multiturn=True,
        # The messages stay as they are, for each model's own template.
        chat_template=(lambda messages, **_: messages) if source.chat else None,
    )


def _may_read_anything(task: Any) -> bool:
    """Whether it gets its documents by code of its own, and not from `datasets`."""
    from lm_eval.api.task import ConfigurableTask

    return type(task) is not ConfigurableTask or bool(task.config.custom_dataset)


def _settings(task: Any) -> dict[str, Any]:
    """Its version, and the settings that are not empty. A long one stands as a digest."""
    settings = {"version": task.VERSION}
    for key, value in sorted(vars(task.config).items()):
        if key not in NOT_COMPARED and (value := _plain(value)):
            settings[key] = value if len(repr(value)) < 30 else digest(value)[:8]
    return settings


def _plain(value: Any) -> Any:
    """A setting as JSON that is the same on every machine."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {key: part for key, part in asdict(value).items() if part}
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, partial):
        return _plain([value.func, value.args, value.keywords])
    if isinstance(value, str | int | float | None):
        return value
    with suppress(TypeError, OSError):
        return inspect.getsource(value)
    return type(value).__name__
