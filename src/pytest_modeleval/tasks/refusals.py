"""Refuses the tasks that cannot run here, before any of their code is imported.

Those are the tasks that need images or sound, and those that execute a model's reply, which lm-eval would do
outside our sandbox, unless `code` can take that over. Not every such task is marked `unsafe_code`, so the
modules that score a task are also read for calls such as `exec`. This catches ordinary tasks. It is no
defence against one that hides what it does.
"""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.tasks.code import replaced_files
from pytest_modeleval.tasks.modules import imported_files, named_functions, nested_strings, parse

UNSAFE_NAMES = {
    # Python's and SymPy's functions that run a text as Python.
    *("exec", "eval", "parse_expr", "sympify"),
    # The metric that does so, and the attribute by which a task's class says that it does.
    *("code_eval", "UNSAFE_CODE"),
}
SCORING_KEYS = ("process_results", "metric_list", "filter_list", "class")
"""The keys of a task's YAML that may name code which sees a reply."""
CHECKED_KEYS = (*SCORING_KEYS, "unsafe_code", "doc_to_image", "doc_to_audio")
"""All the keys that `check_task` reads."""


def check_task(config: Mapping[str, Any], name: str) -> list[Path]:
    """Raise `Misuse` if the task cannot run here. Otherwise return the files of the modules that score it.

    Those are the modules that its YAML names, and what they import from beside them or from lm-eval's tasks.
    """
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        raise Misuse(f"the task {name} gives the model images or sound, and only text is supported.")
    scoring_values = list(nested_strings([config.get(key) for key in SCORING_KEYS]))
    replaced = replaced_files(config)
    if (config.get("unsafe_code") and not replaced) or "code_eval" in scoring_values:
        raise _unsafe(name, "it is marked unsafe")

    modules = list(dict.fromkeys(function.file for function in named_functions(scoring_values)))
    # The list grows as imports are found, and the loop goes on to those.
    for module in modules:
        if module in replaced:
            continue
        for node in ast.walk(parse(module)):
            if unsafe_name := _unsafe_name(node):
                raise _unsafe(name, f"{module.name} uses {unsafe_name}")
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules += sorted(imported_files(node, module.parent) - set(modules))
    return modules


def _unsafe_name(node: ast.AST) -> str | None:
    """The one of `UNSAFE_NAMES` that this node uses, if any."""
    if isinstance(node, ast.Name) and node.id in UNSAFE_NAMES:
        return node.id
    # A method named `eval` is a model's or a table's, and not Python's.
    if isinstance(node, ast.Attribute) and node.attr in UNSAFE_NAMES and node.attr != "eval":
        return node.attr
    # A metric is loaded by its name, as in `evaluate.load("code_eval")`.
    if isinstance(node, ast.Constant) and node.value == "code_eval":
        return "code_eval"
    return None


def _unsafe(name: str, why: str) -> Misuse:
    return Misuse(
        f"the task {name} may run model-written code outside the sandbox ({why}). "
        'Write a suite of its data with the scorer "python_tests", which has one.'
    )
