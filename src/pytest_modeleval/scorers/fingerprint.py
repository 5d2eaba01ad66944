"""Tells whether two scores came from the same code.

Users' code counts by its syntax trees, so layout, comments and file names do not. Ours counts only by
the versions that the built-in scorers declare.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import digest
from pytest_modeleval.scorers.declare import traits_named

_US = __name__.partition(".")[0]
_LIBRARIES = (*sys.modules[_US].__path__, *map(sysconfig.get_path, ("stdlib", "platstdlib")))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_REACH_ANY_NAME = {"globals", "eval", "exec", "__import__", "import_module", "modules", "score_with"}


def is_installed(file: str) -> bool:
    """Whether `file` belongs to Python or to a library, and not to the user's project."""
    path = Path(file)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))


def code_fingerprint(
    modules: Iterable[ModuleType | None], name: str = "", packages: Iterable[str] = ()
) -> str:
    """A digest of the modules, or of their `name` alone, and of all that this reaches in the project.

    Their own packages and `packages` are followed too, even where they are installed.
    """
    roots = list(filter(None, modules))
    reach = _Reach({*packages, *(root.__name__.partition(".")[0] for root in roots)} - {_US})
    for root in roots:
        reach.enter(root.__name__, getattr(root, "__file__", None), name)
    return reach.fingerprint()


def unimported_fingerprint(spec: str, folder: Path) -> str:
    """As `code_fingerprint`, of the `module:name` that the model host would import from `folder`."""
    module, _, name = spec.partition(":")
    reach = _Reach({module.partition(".")[0]} - {_US})
    usual_path = list(sys.path)
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    try:
        reach.enter(module, _file_of(module), name)
        return reach.fingerprint()
    finally:
        sys.path[:] = usual_path


def syntax_of(tree: Any, docstrings: bool = False) -> Any:
    """A syntax tree as lists that are alike in every version of Python."""
    if isinstance(tree, list):
        kept = (part for part in tree if docstrings or not _is_docstring(part))
        return [syntax_of(part, docstrings) for part in kept if not isinstance(part, _IMPORTS)]
    if isinstance(tree, ast.JoinedStr):
        return syntax_of([part for part in tree.values if getattr(part, "value", None) != ""])
    if isinstance(tree, ast.AST) and not isinstance(tree, ast.Constant):
        fields = {
            key: syntax_of(value, docstrings) for key, value in ast.iter_fields(tree) if value is not None
        }
        return [type(tree).__name__, {key: value for key, value in fields.items() if value}]
    return ascii(tree.value if isinstance(tree, ast.Constant) else tree)


class _Source:
    """A module's top-level statements."""

    def __init__(self, name: str, file: str, text: bytes) -> None:
        try:
            body = ast.parse(text).body
        except SyntaxError:
            body = ast.parse(f"unparsed({text!r})").body
        self.body = [statement for statement in body if not isinstance(statement, _IMPORTS)]
        self.binding: dict[str, list[ast.stmt]] = {}
        self.imports: dict[str, list[str]] = {}
        """By the name that they bind, whatever the scope."""
        package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
        for statement in body:
            for bound in _bound(statement):
                self.binding.setdefault(bound, []).append(statement)
            for bound, target in _imported(statement, package):
                self.imports.setdefault(bound, []).append(target)


_read = cache(_Source)


class _Reach:
    """Lists code in the order that names lead to it, which is the same wherever it is kept."""

    def __init__(self, packages: set[str]) -> None:
        self.found: list[object] = []
        self._packages = tuple(f"{package}." for package in packages)
        self._sources: dict[str, _Source] = {}
        self._places: dict[ast.stmt, int] = {}
        self._entered: set[tuple[_Source, str]] = set()
        self._waiting: list[tuple[_Source, ast.stmt]] = []

    def enter(self, module: str, file: str | None, path: str) -> None:
        """Reach the dotted `path` in a module, or with no path all of it."""
        if not (file and self._follows(module, file)):
            self.found += _outside(f"{module}.{path}".rstrip("."))
            return
        source, name = self._source(module, file), path.partition(".")[0]
        if name not in source.binding and not (name and name in source.imports):
            self._whole(source)
        elif (source, path) not in self._entered:
            self._entered.add((source, path))
            self._name(source, path)
            self._entered.remove((source, path))

    def fingerprint(self) -> str:
        """A digest of all that has been entered, and of all that this reaches."""
        self._finish()
        trees = [part for part in self.found if isinstance(part, ast.AST)]
        reads_docstrings = any({"__doc__", "getdoc"} & {*_words(tree)} for tree in trees)
        return digest(syntax_of(self.found, reads_docstrings))

    def _finish(self) -> None:
        """Reach what the code so far names, and then what importing it may have done to that."""
        self._drain()
        effects = {s: [each for each in s.body if self._has_effects(s, each)] for s in self._sources.values()}
        for source in sorted(effects, key=lambda source: digest(syntax_of(effects[source]))):
            self._take(source, effects[source])
        self._drain()

    def _drain(self) -> None:
        while self._waiting:
            source, statement = self._waiting.pop()
            for path in dict.fromkeys(_paths(statement)):
                self._name(source, path)
            if _REACH_ANY_NAME.intersection(_words(statement)):
                self._whole(source)

    def _take(self, source: _Source, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            if statement in self._places:
                self.found.append(self._places[statement])
                continue
            self.found.append(statement)
            if not _is_docstring(statement):
                self._places[statement] = len(self._places)
                self._waiting.append((source, statement))

    def _name(self, source: _Source, path: str) -> None:
        name, dot, rest = path.partition(".")
        self._take(source, source.binding.get(name, ()))
        named = [target + dot + rest for target in source.imports.get(name, ())]
        for target in dict.fromkeys(named + source.imports.get("*", [])):
            self.enter(*_split(target))

    def _whole(self, source: _Source) -> None:
        if (source, "") not in self._entered:
            self._entered.add((source, ""))
            self._take(source, source.body)
            # Fixtures and scorers are imported to be found, and never named.
            for found in self._own_imports(source, sorted(source.imports)):
                self.enter(*found)

    def _follows(self, module: str, file: str) -> bool:
        return file.endswith(".py") and (f"{module}.".startswith(self._packages) or not is_installed(file))

    def _own_imports(self, source: _Source, names: Iterable[str]) -> list[tuple[str, str, str]]:
        found = (_split(target) for name in names for target in sorted(source.imports.get(name, ())))
        return [(module, file, path) for module, file, path in found if file and self._follows(module, file)]

    def _source(self, module: str, file: str) -> _Source:
        if file not in self._sources:
            source = self._sources[file] = _read(module, file, Path(file).read_bytes())
            for imported, its_file, _ in self._own_imports(source, source.imports):
                self._source(imported, its_file)
        return self._sources[file]

    def _has_effects(self, source: _Source, statement: ast.stmt) -> bool:
        """Whether it can change a score unnamed: `RULES.append(...)`, `@register`, a pytest hook."""
        if isinstance(statement, _DEFINITIONS):
            run = [*statement.decorator_list, *getattr(statement, "bases", ())]
            if statement.name.startswith("pytest_") or any("autouse" in _words(part) for part in run):
                return True
            run = [part.func if isinstance(part, ast.Call) else part for part in run]
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            if any(isinstance(n, ast.Attribute | ast.Subscript) and _is_set(n) for n in ast.walk(statement)):
                return True
            run = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
        else:
            is_main = isinstance(statement, ast.If) and "__name__" in _words(statement.test)
            return not (is_main or _is_docstring(statement))
        names = {path.partition(".")[0] for part in run for path in _paths(part)}
        return bool(names & source.binding.keys() or self._own_imports(source, names))


def _outside(path: str) -> list[str]:
    """What stands for code that is not followed: a library's name, or our scorers' names and versions."""
    if path.partition(".")[0] != _US:
        return [path]
    name = path.rpartition(".")[2]
    return [
        f"{each} {traits_named(each).version}" for each in sorted(SCORERS.ours) if name in (each, "scorers")
    ]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_set(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _bound(statement: ast.AST) -> Iterator[str]:
    """The module's names that a top-level statement sets."""
    if isinstance(statement, _DEFINITIONS):
        yield statement.name
        yield from (name for n in ast.walk(statement) if isinstance(n, ast.Global) for name in n.names)
    elif isinstance(statement, ast.Name) and _is_set(statement):
        yield statement.id
    else:
        yield from (name for child in ast.iter_child_nodes(statement) for name in _bound(child))


def _words(tree: ast.AST) -> Iterator[str]:
    return (getattr(n, key) for n in ast.walk(tree) for key in ("id", "attr", "arg") if hasattr(n, key))


def _paths(node: ast.AST) -> Iterator[str]:
    """The dotted names that it reads, in order."""
    inner = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    if isinstance(inner, ast.Name):
        yield ast.unparse(node)
    else:
        yield from (path for child in ast.iter_child_nodes(node) for path in _paths(child))


def _imported(statement: ast.stmt, package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import in it binds, and the dotted path that the name stands for."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
                yield "", alias.name
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((a.asname or a.name, f"{module}.{a.name}".removesuffix(".*")) for a in node.names)


def _split(path: str) -> tuple[str, str | None, str]:
    """The longest start of `path` that is a module, its file, and the rest."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        if file := _file_of(module := ".".join(parts[:length])):
            return module, file, ".".join(parts[length:])
    return path, None, ""


def _file_of(name: str) -> str | None:
    """A module's file, found without importing it or its package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    top, *inner = name.split(".")
    with suppress(ImportError, ValueError):
        spec = find_spec(top)
        if not inner:
            return spec.origin if spec else None
        for folder in (spec.submodule_search_locations or ()) if spec else ():
            for file in (Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")):
                if file.is_file():
                    return str(file)
    return None
