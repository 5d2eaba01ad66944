"""Has lm-eval load a task or group and build its requests, as its own command would."""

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
from pytest_modeleval.tasks.data_sets import DataSets, watch_data_sets
from pytest_modeleval.tasks.documents import Document, documents_of
from pytest_modeleval.tasks.index import find, is_path
from pytest_modeleval.tasks.metrics import TaskMetric, metrics_of

# lm-eval's default seeds, on which its few-shot draws and some tasks' shuffles depend.
PYTHON_SEED = 0
NUMPY_SEED = 1234
FEWSHOT_SEED = 1234

DATA_ATTRIBUTES = ("dataset", "task_docs", "sampler", "_instances", "_training_docs", "_fewshot_docs")
"""The attributes of an lm-eval task that hold its data. Scoring needs none of them."""

UNCOMPARED_SETTINGS = (
    # Mere labels.
    *("task", "task_alias", "tag", "metadata"),
    # Their effects are compared item by item.
    *("generation_kwargs", "dataset_path", "dataset_kwargs"),
)
LONG_SETTING = 30
"""A setting whose `repr` has this many characters is recorded as a digest."""


class Source(NamedTuple):
    """The keys of a suite that decide what lm-eval builds."""

    lm_eval: str
    num_fewshot: int | None
    chat: bool


@dataclass(frozen=True)
class LoadedTask:
    """A task or a group, with all of its documents."""

    items: list[Item]
    documents: dict[str, Document]
    """By item id."""
    metrics: list[TaskMetric]
    settings: dict[str, Any]
    """By task, its version and settings."""
    sha256: str
    """A digest of the item ids, which are digests of the documents."""
    scoring_digest: str
    """A digest of the settings, and of the modules that decide its scores."""
    has_user_code: bool
    """A module from outside lm-eval takes part in scoring it."""
    data_sets: DataSets


_last_loaded: dict[tuple[Source, Path], LoadedTask] = {}


def load(source: Source, folder: Path) -> LoadedTask:
    """The task or group as it is now. A YAML file's path starts from `folder`."""
    _cache_compiled_templates()
    with _lm_eval_seeds(), _silenced():
        if is_path(source.lm_eval):
            # The cache would not notice a change in the user's YAML, or in the files that it names.
            task = _build_or_explain(source, folder)
        else:
            task = cached(
                source,
                partial(_build_or_explain, source, folder),
                is_current=lambda kept: kept.data_sets.are_unchanged(),
                can_keep=lambda built: not built.data_sets.untraceable,
            )
    _last_loaded[source, folder.resolve()] = task
    return task


def last_loaded(source: Source, folder: Path) -> LoadedTask:
    """The task or group as this process last loaded it. This is fast enough to call for every reply."""
    return _last_loaded.get((source, folder.resolve())) or load(source, folder)


def _cache_compiled_templates() -> None:
    """lm-eval compiles a Jinja template at each use, which is most of the time that its prompts take."""
    installed()
    from lm_eval.utils import env

    if "from_string" not in vars(env):
        env.from_string = lru_cache(maxsize=1024)(env.from_string)


@contextmanager
def _lm_eval_seeds() -> Iterator[None]:
    import numpy as np

    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(PYTHON_SEED)
    np.random.seed(NUMPY_SEED)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _silenced() -> Iterator[None]:
    """Hides lm-eval's progress bars."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def _build_or_explain(source: Source, folder: Path) -> LoadedTask:
    """A task runs code of its own as it loads, so any error may come. Each becomes a `Misuse`."""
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


def _build(source: Source, folder: Path) -> LoadedTask:
    definition = find(source.lm_eval, folder)
    with watch_data_sets() as data_sets:
        loaded = definition.manager.load([definition.name_or_path])
        for task in loaded["tasks"].values():
            _build_requests(task, source)
    tasks, group = loaded["tasks"], loaded["groups"].get(definition.name)

    items, documents, settings = [], {}, {}
    for name, task in tasks.items():
        is_whole_suite = name == definition.name and not group
        for item, document in documents_of(task, category=None if is_whole_suite else name):
            items.append(item)
            documents[item.id] = document
        settings[name] = _settings(task)
    metrics = metrics_of(items, documents, group)

    if any(_loads_own_data(task) for task in tasks.values()):
        data_sets.untraceable = True
    else:
        for task in tasks.values():
            _drop_data(task)

    modules, lm_eval_folder = definition.scoring_modules, installed().resolve()
    return LoadedTask(
        items=clustered(items),
        documents=documents,
        metrics=metrics,
        settings=settings,
        sha256=digest(list(documents)),
        scoring_digest=digest([settings, data_hash(modules)]),
        has_user_code=any(not module.resolve().is_relative_to(lm_eval_folder) for module in modules),
        data_sets=data_sets,
    )


def _build_requests(task: Any, source: Source) -> None:
    """Build them for every document, even under `sample`: each one's examples depend on the earlier draws."""
    task_shots = task.get_config("num_fewshot")
    # As in lm-eval, a task that says 0 keeps it.
    if source.num_fewshot is None or task_shots == 0:
        task.set_config("num_fewshot", task_shots or 0)
    else:
        task.set_config("num_fewshot", source.num_fewshot)
    task.set_fewshot_seed(FEWSHOT_SEED)
    task.build_all_requests(
        apply_chat_template=source.chat,
        fewshot_as_multiturn=True,
        # The messages stay as they are, for each model's own template.
        chat_template=(lambda messages, **_: messages) if source.chat else None,
    )


def _loads_own_data(task: Any) -> bool:
    """Whether it gets its documents by code of its own, which may read anything, and not from `datasets`."""
    from lm_eval.api.task import ConfigurableTask

    return type(task) is not ConfigurableTask or bool(task.config.custom_dataset)


def _drop_data(task: Any) -> None:
    """Keep the data sets out of the cache. Each request holds its own document."""
    for name in DATA_ATTRIBUTES:
        vars(task)[name] = None


def _settings(task: Any) -> dict[str, Any]:
    """A task's version and the settings that are not empty, by which two runs of it are compared."""
    settings = {"version": task.VERSION}
    for key, setting in sorted(vars(task.config).items()):
        if key in UNCOMPARED_SETTINGS:
            continue
        if value := _as_json(setting):
            settings[key] = value if len(repr(value)) < LONG_SETTING else digest(value)[:8]
    return settings


def _as_json(value: Any) -> Any:
    """A setting as JSON that is the same on every machine. A function becomes its source code."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {key: part for key, part in asdict(value).items() if part}
    if isinstance(value, dict):
        return {str(key): _as_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(part) for part in value]
    if isinstance(value, partial):
        return _as_json([value.func, value.args, value.keywords])
    if isinstance(value, str | int | float | None):
        return value
    with suppress(TypeError, OSError):
        return inspect.getsource(value)
    return type(value).__name__
