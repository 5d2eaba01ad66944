"""Finds what a task needs that is not here: packages, or a tokenizer. None of its code is imported.

lm-eval's tasks do not declare their packages, and an import stops at the first that is missing. So their code
is read. The top level of each module that the YAML names will run, and so will each function that it names.
Code that runs may name further functions, classes and modules, and those are read in turn. Many tasks share
one module, so an import inside a function counts only if that function is reached in this way.
"""

import ast
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_modeleval.tasks.modules import Function, imported_files, named_functions, parse

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_PACKAGE_OF_MODULE = {
    "antlr4": "antlr4-python3-runtime",
    "bs4": "beautifulsoup4",
    "iso639": "iso639-lang",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "sklearn": "scikit-learn",
    "tinyBenchmarks": "git+https://github.com/felipemaiapolo/tinyBenchmarks",
    "yaml": "pyyaml",
}
"""The modules that are installed under another name."""

TOKENIZER_KEYS = ("tokenizer", "pretrained", "model")
"""The keys of `metadata` under which a task looks for a tokenizer."""
TOKENIZER_LINE = 'metadata = { tokenizer = "FOLDER OR HUB ID" }'


@dataclass(frozen=True)
class Needs:
    packages: list[str]
    """Those that are not installed, as pip takes them."""
    tokenizer: bool
    """It makes its documents to a length in tokens, and its YAML names no tokenizer."""

    @property
    def install_command(self) -> str:
        return shlex.join(["pip", "install", *self.packages])


def needs_of(yaml_files: Iterable[Path]) -> Needs:
    """What the tasks and groups in these files need."""
    from lm_eval.tasks._yaml_loader import load_yaml

    code, data_code = _ReachedCode(), _ReachedCode()
    for file in yaml_files:
        config = load_yaml(file, resolve_func=False)
        # lm-eval imports what an included file names, even where the including file replaces that key.
        for function in named_functions(list(_with_included(file))):
            code.add_module(function.file)
        code.add_functions(named_functions(config))
        if not names_tokenizer(config.get("metadata")):
            data_code.add_functions(named_functions(config.get("custom_dataset")))

    missing = [module for module in code.outside_modules if not _is_installed(module)]
    return Needs(sorted(set(map(_requirement, missing))), tokenizer="AutoTokenizer" in data_code.names)


def names_tokenizer(metadata: Any) -> bool:
    return isinstance(metadata, dict) and any(metadata.get(key) for key in TOKENIZER_KEYS)


def _with_included(file: Path) -> Iterator[dict[str, Any]]:
    """The keys of a YAML file, and of each that it includes, apart."""
    from lm_eval.tasks._yaml_loader import load_yaml

    config = load_yaml(file, resolve_func=False, recursive=False)
    yield config
    included = config.get("include") or []
    for name in [included] if isinstance(included, str) else included:
        yield from _with_included(file.parent / name)


@dataclass
class _ReachedCode:
    """The code that may run. A name stands for every function and class of that name, in any module read."""

    outside_modules: set[str] = field(default_factory=set)
    """What it imports from beyond its own files."""
    names: set[str] = field(default_factory=set)
    """The variables and attributes that it uses."""
    _files: set[Path] = field(default_factory=set)
    _unreached: dict[str, list[tuple[ast.AST, Path]]] = field(default_factory=dict)
    """By name, the definitions that nothing has used so far, each with its folder."""

    def add_functions(self, functions: Iterable[Function]) -> None:
        for function in functions:
            self.add_module(function.file)
            self._use(function.name)

    def add_module(self, file: Path) -> None:
        if file in self._files:
            return
        self._files.add(file)
        for statement in parse(file).body:
            if isinstance(statement, _Definition) and not self._is_used(statement):
                self._unreached.setdefault(statement.name, []).append((statement, file.parent))
            else:
                self._read(statement, file.parent)

    def _is_used(self, definition: _Definition) -> bool:
        # A decorator may register a filter or a metric, for the YAML to name by a string.
        is_registered = any("register" in ast.unparse(decorator) for decorator in definition.decorator_list)
        return is_registered or definition.name in self.names

    def _use(self, name: str) -> None:
        self.names.add(name)
        for definition, folder in self._unreached.pop(name, []):
            self._read(definition, folder)

    def _read(self, code: ast.AST, folder: Path) -> None:
        for node in _nodes_that_must_run(code):
            if isinstance(node, ast.Name):
                self._use(node.id)
            elif isinstance(node, ast.Attribute):
                self._use(node.attr)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._read_import(node, folder)

    def _read_import(self, statement: ast.Import | ast.ImportFrom, folder: Path) -> None:
        for file in imported_files(statement, folder):
            self.add_module(file)
        for alias in statement.names:
            if alias.asname:
                self._use(alias.name)

        modules = [alias.name for alias in statement.names]
        if isinstance(statement, ast.ImportFrom):
            modules = [statement.module] if statement.module and not statement.level else []
        for module in modules:
            package = module.partition(".")[0]
            if not (folder / f"{package}.py").is_file() and not (folder / package).is_dir():
                self.outside_modules.add(package)


def _nodes_that_must_run(root: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, without what only a type checker or a script runs, nor imports that may fail."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and re.search(r"TYPE_CHECKING|__name__ ==", ast.unparse(node.test)):
            waiting += node.orelse
        elif isinstance(node, ast.Try) and node.handlers and not _complains(node):
            waiting += [part for part in node.body if not isinstance(part, ast.Import | ast.ImportFrom)]
            waiting += [*node.orelse, *node.finalbody]
        else:
            waiting += ast.iter_child_nodes(node)


def _complains(attempt: ast.Try) -> bool:
    """Whether a failure is raised again, printed or logged, and not made up for in silence."""
    statements = [statement for handler in attempt.handlers for statement in handler.body]
    return any(isinstance(statement, ast.Raise | ast.Expr) for statement in statements)


def _is_installed(module: str) -> bool:
    return module in sys.stdlib_module_names or find_spec(module) is not None


def _requirement(module: str) -> str:
    """A module's package, with the version and the extras that lm-eval asks for, if it lists the package."""
    package = _PACKAGE_OF_MODULE.get(module, module).replace("_", "-")
    for line in requires("lm_eval") or []:
        requirement = line.partition(";")[0].strip()
        name = re.split(r"[^\w.-]", requirement)[0]
        if name.replace("_", "-").lower() == package.lower():
            return requirement
    return package
