"""Runs the replies to HumanEval, MBPP and their variants in our sandbox.

lm-eval scores these tasks in two steps. A filter makes a whole program of each reply. Then a metric hands the
program and the document's target, which is its tests, to `code_eval`: code from the hub, which runs them with
no sandbox. We keep the task's prompts, stop strings and filters. Its metric is never called, and we run the
same program and tests as `python_tests` does.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from pytest_modeleval.records import Score
from pytest_modeleval.scorers.code.python import python_tests, run_tests
from pytest_modeleval.scorers.declare import traits_of
from pytest_modeleval.stats.pass_at_k import any_of
from pytest_modeleval.tasks.cache import installed
from pytest_modeleval.tasks.documents import Document, Responses
from pytest_modeleval.tasks.modules import Function, named_functions

_METRIC_OF_MODULE = {
    "lm_eval.tasks.humaneval.utils": "pass_at_k",
    "lm_eval.tasks.humaneval_infilling.utils": "pass_at_k",
    "lm_eval.tasks.mbpp.utils": "pass_at_1",
}
"""lm-eval's metrics that do nothing but pass programs and tests to `code_eval`."""


def replaced_files(config: Mapping[str, Any]) -> set[Path]:
    """If a task's YAML is scored by such metrics alone, the files that hold them. Otherwise none."""
    known = {Function(_file_of(module), name) for module, name in _METRIC_OF_MODULE.items()}
    files = set()
    for entry in config.get("metric_list") or []:
        functions = named_functions(entry.get("metric")) if isinstance(entry, dict) else []
        if not functions or Function(functions[0].file.resolve(), functions[0].name) not in known:
            return set()
        files.add(functions[0].file)
    return set() if config.get("process_results") else files


def code_metrics(task: Any) -> dict[str, int]:
    """For a loaded task of this kind, each metric's name in lm-eval, with its k. Empty for any other task."""
    metrics = {}
    for entry in task.config.metric_list or []:
        function = entry["metric"]
        if not callable(function) or _METRIC_OF_MODULE.get(function.__module__) != function.__name__:
            return {}
        if function.__name__ == "pass_at_1":
            metrics["pass_at_1"] = 1
        else:
            counts = entry["k"] if isinstance(entry["k"], list) else [entry["k"]]
            # As in `code_eval`, pass@k takes k replies or more.
            metrics |= {f"pass@{k}": k for k in counts if k <= task.config.repeats}
    return {} if task.config.process_results else metrics


@contextmanager
def code_eval_disarmed() -> Iterator[None]:
    """While this lasts, lm-eval finds those modules imported already, with a `code_eval` that does nothing.

    As they are imported, they fetch the real one and try it out.
    """
    from lm_eval.tasks._yaml_loader import _load_module_with_cache

    metric = SimpleNamespace(compute=lambda **_: None)
    with _modules_hidden(*_METRIC_OF_MODULE):
        with _modules_hidden("evaluate"):
            sys.modules["evaluate"] = SimpleNamespace(load=lambda _: metric)  # type: ignore[assignment]
            for module in _METRIC_OF_MODULE:
                _load_module_with_cache(_file_of(module))
        yield


@contextmanager
def _modules_hidden(*names: str) -> Iterator[None]:
    """Takes these modules out of `sys.modules`, and afterwards leaves their places as they were."""
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)


def _file_of(module: str) -> Path:
    return (installed().parent / f"{module.replace('.', '/')}.py").resolve()


def describe_sandbox(folder: Path) -> str:
    """What the scores depend on besides the task. Raises `Misuse` if the sandbox does not work."""
    traits = traits_of(python_tests)
    assert traits is not None
    assert traits.prepare is not None
    return f"python_tests {traits.version}, {traits.prepare({}, folder)}"


def tests_of(document: Document) -> str:
    return str(document.task.doc_to_target(document.content))


def pass_at_k(document: Document, responses: Responses, filter_name: str, k: int, folder: Path) -> Score:
    """Whether the document's one program passes or, of several, the chance that one of k does."""
    outcomes = _outcomes(document, responses, filter_name, folder)
    if len(outcomes) == 1:
        return outcomes[0]
    passed = sum(outcome.value is True for outcome in outcomes)
    chance = any_of(np.array([passed], float), len(outcomes), k)[0]
    return Score(float(chance), why=f"{passed} of {len(outcomes)} replies passed the tests")


@lru_cache(maxsize=4)
def _outcomes(document: Document, responses: Responses, filter_name: str, folder: Path) -> list[Score]:
    """Each k asks for these in turn, and the sandbox's own cache keeps no time-out."""
    if "pass_at_1" in code_metrics(document.task):
        # MBPP's filter puts three backticks before a reply, and would take a first `def` for the language.
        responses = tuple(tuple(f"\n{text}" for text in repeats) for repeats in responses)
    [programs] = document.filtered(responses)[filter_name]
    if isinstance(programs, str):
        programs = [programs]
    tests = tests_of(document)
    outcomes = {program: run_tests(program, tests, folder) for program in dict.fromkeys(programs)}
    return [outcomes[program] for program in programs]
