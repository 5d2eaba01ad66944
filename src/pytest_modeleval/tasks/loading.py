"""Has lm-eval load a task or group and build its requests, as its own command would."""

import inspect
import io
import json
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, is_dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from pytest_modeleval.errors import Misuse, describe, excerpt
from pytest_modeleval.records import Item, digest
from pytest_modeleval.suites.data import data_hash
from pytest_modeleval.suites.lm_eval import clustered
from pytest_modeleval.tasks.cache import cached, installed
from pytest_modeleval.tasks.code import code_eval_disarmed
from pytest_modeleval.tasks.data_sets import DataSets, watch_data_sets
from pytest_modeleval.tasks.documents import Document, documents_of
from pytest_modeleval.tasks.examples import no_document_as_its_own_example
from pytest_modeleval.tasks.index import Definition, find, is_path
from pytest_modeleval.tasks.metrics import TaskMetric, metrics_of
from pytest_modeleval.tasks.needs import TOKENIZER_KEYS, TOKENIZER_LINE, needs_of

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
    system: str | None = None
    metadata: str | None = None
    """As JSON, so that a source can be a key."""

    def as_list(self) -> list[Any]:
        """As a metric's options hold it. Stored runs that use neither of the last two lack them."""
        return list(self if self.system or self.metadata else self[:3])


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
    runs_code: bool
    """Some of its replies are run in the sandbox."""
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
                # To unpickle a task that runs code would import its metric, which `code` must disarm first.
                can_keep=lambda built: not built.data_sets.untraceable and not built.runs_code,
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
    definition = None
    try:
        definition = find(source.lm_eval, folder, _metadata(source, folder))
        return _build(definition, source)
    except Misuse:
        raise
    except Exception as error:
        cause = excerpt(" ".join(describe(error).split()), 600).rstrip(".")
        advice = (definition and _unmet_needs(definition)) or _advice(error)
        raise Misuse(f"lm-eval cannot load {source.lm_eval}: {cause}.{advice}") from None


def _metadata(source: Source, folder: Path) -> dict[str, Any]:
    """The suite's `metadata`. The path of a tokenizer starts from the suite's folder."""
    metadata: dict[str, Any] = json.loads(source.metadata or "{}")
    for key in TOKENIZER_KEYS:
        name = metadata.get(key)
        if name and isinstance(name, str) and (folder / name).is_dir():
            metadata[key] = str((folder / name).resolve())
    return metadata


def _unmet_needs(definition: Definition) -> str:
    """All that the task lacks, and not only what it stopped at."""
    try:
        needs = needs_of(definition.yaml_files)
    except Exception:
        # Its files are faulty, which lm-eval has just reported.
        return ""
    advice = ""
    if needs.packages:
        advice += f" It needs packages that are not installed: {needs.install_command}"
    if needs.tokenizer and not definition.has_tokenizer:
        advice += f"{'.' if advice else ''} It needs a tokenizer. Add to the suite: {TOKENIZER_LINE}"
    return advice


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return " Install what the task needs."
    if "gated" in str(error):
        return " Accept its terms on the hub, and set HF_TOKEN."
    if isinstance(error, ConnectionError):
        return " The first run of a task needs the network, to download its data."
    return ""


def _build(definition: Definition, source: Source) -> LoadedTask:
    with watch_data_sets() as data_sets, ExitStack() as safeguards:
        if definition.runs_code:
            safeguards.enter_context(code_eval_disarmed())
        if definition.has_tokenizer:
            safeguards.enter_context(_no_code_from_tokenizers())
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
        runs_code=definition.runs_code,
        data_sets=data_sets,
    )


@contextmanager
def _no_code_from_tokenizers() -> Iterator[None]:
    """RULER loads its tokenizer with `trust_remote_code=True`, and a checkpoint's own code must never run."""
    from transformers import AutoTokenizer

    load_tokenizer = AutoTokenizer.from_pretrained

    def load_without_code(*args: Any, **keywords: Any) -> Any:
        return load_tokenizer(*args, **keywords | {"trust_remote_code": False})

    with patch.object(AutoTokenizer, "from_pretrained", load_without_code):
        yield


def _build_requests(task: Any, source: Source) -> None:
    """Build them for every document, even under `sample`: each one's examples depend on the earlier draws."""
    task_shots = task.get_config("num_fewshot")
    # As in lm-eval, a task that says 0 keeps it.
    if source.num_fewshot is None or task_shots == 0:
        task.set_config("num_fewshot", task_shots or 0)
    else:
        task.set_config("num_fewshot", source.num_fewshot)
    task.set_fewshot_seed(FEWSHOT_SEED)
    with no_document_as_its_own_example(task):
        task.build_all_requests(
            system_instruction=source.system,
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
