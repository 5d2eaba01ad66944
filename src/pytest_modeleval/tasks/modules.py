"""Finds and reads the Python files that a task's YAML names, without importing them."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.tasks.cache import installed


class Function(NamedTuple):
    """What a `!function` in a task's YAML stands for."""

    file: Path
    name: str


def nested_strings(value: Any) -> Iterator[str]:
    """Every string in a nest of lists and dicts, apart from the dicts' keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from nested_strings(list(value.values()))
    elif isinstance(value, list):
        for part in value:
            yield from nested_strings(part)


def named_functions(yaml_value: Any) -> list[Function]:
    """Each `!function` in a part of a YAML. lm-eval gives one as `/folder/of/the/yaml/module.function`."""
    functions = []
    for text in nested_strings(yaml_value):
        reference = Path(text)
        if reference.is_absolute():
            module, _, name = reference.name.rpartition(".")
            if file := _module_file(reference.parent, module):
                functions.append(Function(file, name))
    return functions


def imported_files(statement: ast.Import | ast.ImportFrom, folder: Path) -> set[Path]:
    """The files that a statement imports from `folder`, or from among lm-eval's tasks."""
    names = [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module:
        # In `from a import b`, either `a` or `a.b` is the module.
        names = [statement.module, *(f"{statement.module}.{name}" for name in names)]
    files = [_module_file(folder, name) for name in names]
    return {file for file in files if file}


def parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise Misuse(f"{shown(file)}: not Python: {error}.") from None


def _module_file(folder: Path, module: str) -> Path | None:
    """The file of a module that lies in `folder` or among lm-eval's tasks. None for any other."""
    if module.startswith("lm_eval.tasks."):
        folder = installed().parent
    path = folder / f"{module.replace('.', '/')}.py"
    # A prompt that begins with a slash may be too long to be a path, for which `Path.is_file` raises.
    return path if os.path.isfile(path) else None  # noqa: PTH113
