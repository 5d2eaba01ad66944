"""Refuses the tasks that cannot run here, before any of their code is imported.

Those are the tasks that need images or sound, and those that execute a model's reply, which lm-eval would do
outside our sandbox. Not every such task is marked `unsafe_code`, so the modules that score a task are also
read for calls such as `exec`. This catches ordinary tasks. It is no defence against one that hides what it
does.
"""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.tasks.cache import installed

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
    if config.get("unsafe_code") or "code_eval" in scoring_values:
        raise _unsafe(name, "it is marked unsafe")

    modules = _named_modules(scoring_values)
    # The list grows as imports are found, and the loop goes on to those.
    for module in modules:
        for node in ast.walk(_parse(module)):
            if unsafe_name := _unsafe_name(node):
                raise _unsafe(name, f"{module.name} uses {unsafe_name}")
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules += sorted(_imported_modules(node, module.parent) - set(modules))
    return modules


def nested_strings(value: Any) -> Iterator[str]:
    """Every string in a nest of lists and dicts, apart from the dicts' keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from nested_strings(list(value.values()))
    elif isinstance(value, list):
        for part in value:
            yield from nested_strings(part)


def _named_modules(yaml_values: list[str]) -> list[Path]:
    """The file behind each `!function`. lm-eval gives one as `/folder/of/the/yaml/module.function`."""
    modules = []
    for value in yaml_values:
        reference = Path(value)
        if reference.is_absolute():
            file = _module_file(reference.parent, reference.name.rpartition(".")[0])
            if file and file not in modules:
                modules.append(file)
    return modules


def _imported_modules(statement: ast.Import | ast.ImportFrom, folder: Path) -> set[Path]:
    names = [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module:
        # In `from a import b`, either `a` or `a.b` is the module.
        names = [statement.module, *(f"{statement.module}.{name}" for name in names)]
    files = [_module_file(folder, name) for name in names]
    return {file for file in files if file}


def _module_file(folder: Path, module: str) -> Path | None:
    """The file of a module that lies in `folder` or among lm-eval's tasks. None for any other."""
    if module.startswith("lm_eval.tasks."):
        folder = installed().parent
    path = folder / f"{module.replace('.', '/')}.py"
    return path if path.is_file() else None


def _parse(module: Path) -> ast.AST:
    try:
        return ast.parse(module.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise Misuse(f"{shown(module)}: not Python: {error}.") from None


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
