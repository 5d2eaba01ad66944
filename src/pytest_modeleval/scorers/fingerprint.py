"""Tells whether two scores came from the same code, by a digest of the code that a scorer can reach.

    LIMIT = 50
    UNUSED = 1

    @scorer
    def short(text, answer):
        return len(text) < LIMIT and scorers.exact(text, answer)

The fingerprint of `short` starts from the top-level statement that defines it. Each name in that statement is
followed to the statements that set it, through imports and into other files, and so on from those. Here that
takes in `LIMIT = 50`, and leaves out `UNUSED = 1`. Nothing is imported or run for this.

- The user's statements count by their syntax trees, so layout, comments and file names do not matter.
- A library's code is not followed. It counts by the dotted name that is used.
- Nor is ours. A built-in scorer counts by its name and version ("exact 2"), so we may move or reword it.
- A statement can change a score without being named, as `RULES.append(...)` does. In every file that is
  reached or imported, statements with such side effects count too.
- Where a statement could reach any name at all, as with `globals()`, its whole file counts.

Stored runs and labels hold these digests. Any change to what is listed, or to its order, makes them all
stale.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import digest
from pytest_modeleval.scorers.declare import traits_named

_OUR_PACKAGE = __name__.partition(".")[0]
_INSTALLED_FOLDERS = (*sys.modules[_OUR_PACKAGE].__path__, *map(sysconfig.get_path, ("stdlib", "platstdlib")))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec", "__import__", "import_module", "modules", "score_with"}
"""Code that mentions one of these can reach a name that it never spells out."""
_DOCSTRING_LOOKUPS = {"__doc__", "getdoc"}


def is_installed(file: str) -> bool:
    """Whether `file` belongs to Python, to a library or to us, and not to the user's project."""
    path = Path(file)
    if file.startswith("<frozen") or "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    return any(path.is_relative_to(folder) for folder in _INSTALLED_FOLDERS)


def code_fingerprint(
    modules: Iterable[ModuleType | None], name: str = "", packages: Iterable[str] = ()
) -> str:
    """A digest of the modules, or of their `name` alone, and of all that this reaches in the project.

    The modules' own packages, and `packages`, are followed even where they are installed.
    """
    roots = [module for module in modules if module]
    root_packages = {root.__name__.partition(".")[0] for root in roots}
    walk = _Walk({*packages, *root_packages} - {_OUR_PACKAGE})
    for root in roots:
        walk.enter(_Target(root.__name__, getattr(root, "__file__", None), name))
    return walk.fingerprint()


def unimported_fingerprint(spec: str, folder: Path) -> str:
    """As `code_fingerprint`, of the `module:name` that the model host would import from `folder`."""
    module, _, name = spec.partition(":")
    walk = _Walk({module.partition(".")[0]} - {_OUR_PACKAGE})
    usual_path = list(sys.path)
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    try:
        walk.enter(_Target(module, _file_of(module), name))
        return walk.fingerprint()
    finally:
        sys.path[:] = usual_path


def syntax_of(tree: Any, docstrings: bool = False) -> Any:
    """A syntax tree as JSON that is the same in every version of Python. Imports are left out."""
    if isinstance(tree, list):
        parts = [part for part in tree if not isinstance(part, _IMPORTS)]
        if not docstrings:
            parts = [part for part in parts if not _is_docstring(part)]
        return [syntax_of(part, docstrings) for part in parts]
    if isinstance(tree, ast.Constant):
        return ascii(tree.value)
    if isinstance(tree, ast.JoinedStr):
        # Some versions put empty strings among the parts of an f-string.
        return syntax_of([part for part in tree.values if getattr(part, "value", None) != ""])
    if isinstance(tree, ast.AST):
        # Empty fields are left out, since newer versions add some.
        fields = {}
        for key, value in ast.iter_fields(tree):
            if value is not None and (syntax := syntax_of(value, docstrings)):
                fields[key] = syntax
        return [type(tree).__name__, fields]
    return ascii(tree)


class _Target(NamedTuple):
    """Something in a module."""

    module: str
    file: str | None
    path: str
    """A dotted name inside the module. If it is empty, the target is all of the module."""


class _Source:
    """A module's top-level statements, with an index of the names that they set and import."""

    def __init__(self, module: str, file: str, text: bytes) -> None:
        try:
            body = ast.parse(text).body
        except SyntaxError:
            # The file then counts by its bytes.
            body = ast.parse(f"unparsed({text!r})").body
        self.body = [statement for statement in body if not isinstance(statement, _IMPORTS)]
        self.setters: dict[str, list[ast.stmt]] = {}
        """The statements that set each name."""
        self.imports: dict[str, list[str]] = {}
        """The dotted paths that each name is imported from, in any scope of the module."""

        package = module if Path(file).stem == "__init__" else module.rpartition(".")[0]
        for statement in body:
            for name in _names_set_by(statement):
                self.setters.setdefault(name, []).append(statement)
            for name, path in _imports_in(statement, package):
                self.imports.setdefault(name, []).append(path)


_cached_source = cache(_Source)


class _Walk:
    """Lists statements in the order in which names lead to them, which does not depend on their files."""

    def __init__(self, packages: set[str]) -> None:
        """`packages` are followed even if they are installed."""
        self._package_prefixes = tuple(f"{package}." for package in packages)
        self._listing: list[ast.stmt | int | str] = []
        """What is digested: statements, the numbers of those met again, and names for code not followed."""
        self._numbers: dict[ast.stmt, int] = {}
        self._unexplored: list[tuple[_Source, ast.stmt]] = []
        """Listed statements whose own names have not been followed yet."""
        self._sources: dict[str, _Source] = {}
        """By file, every module that was reached, and all of the project that those import."""
        self._listed_whole: set[_Source] = set()
        self._being_entered: set[tuple[_Source, str]] = set()
        """Guards against modules that import a name from each other."""

    def enter(self, target: _Target) -> None:
        """List the code that a target stands for."""
        if not target.file or not self._follows(target):
            self._listing += _stand_ins(f"{target.module}.{target.path}".rstrip("."))
            return
        source = self._source(target.module, target.file)
        name = target.path.partition(".")[0]
        if not name or (name not in source.setters and name not in source.imports):
            self._list_whole(source)
        elif (source, target.path) not in self._being_entered:
            self._being_entered.add((source, target.path))
            self._follow_name(source, target.path)
            self._being_entered.remove((source, target.path))

    def fingerprint(self) -> str:
        """A digest of all that has been entered, and of all that this reaches."""
        self._explore()
        self._list_side_effects()
        self._explore()
        statements = [entry for entry in self._listing if isinstance(entry, ast.AST)]
        reads_docstrings = any(_DOCSTRING_LOOKUPS.intersection(_identifiers(tree)) for tree in statements)
        return digest(syntax_of(self._listing, reads_docstrings))

    def _explore(self) -> None:
        """Follow the names in each listed statement, until no new statement turns up."""
        while self._unexplored:
            source, statement = self._unexplored.pop()
            for path in dict.fromkeys(_dotted_names(statement)):
                self._follow_name(source, path)
            if _DYNAMIC_LOOKUPS.intersection(_identifiers(statement)):
                self._list_whole(source)

    def _follow_name(self, source: _Source, path: str) -> None:
        """List what sets the first name of a dotted `path`, here or in the module that it comes from."""
        name, dot, rest = path.partition(".")
        self._list(source, source.setters.get(name, ()))
        origins = [imported + dot + rest for imported in source.imports.get(name, ())]
        origins += source.imports.get("*", [])
        for origin in dict.fromkeys(origins):
            self.enter(_locate(origin))

    def _list(self, source: _Source, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            if statement in self._numbers:
                self._listing.append(self._numbers[statement])
                continue
            self._listing.append(statement)
            # A docstring gets no number, or adding one would shift those of the later statements.
            if not _is_docstring(statement):
                self._numbers[statement] = len(self._numbers)
                self._unexplored.append((source, statement))

    def _list_whole(self, source: _Source) -> None:
        if source in self._listed_whole:
            return
        self._listed_whole.add(source)
        self._list(source, source.body)
        # Fixtures and scorers are imported only to be discovered, so no statement need name them.
        for target in self._followed_imports(source, sorted(source.imports)):
            self.enter(target)

    def _list_side_effects(self) -> None:
        effects = {}
        for source in self._sources.values():
            effects[source] = [
                statement for statement in source.body if self._has_side_effects(source, statement)
            ]
        # Ordered by content, so that neither the files' names nor the order of imports matters.
        for source in sorted(effects, key=lambda source: digest(syntax_of(effects[source]))):
            self._list(source, effects[source])

    def _has_side_effects(self, source: _Source, statement: ast.stmt) -> bool:
        """Whether it can change a score without being named: `RULES.append(...)`, `@register`, a hook."""
        if isinstance(statement, _DEFINITIONS):
            evaluated = [*statement.decorator_list, *getattr(statement, "bases", ())]
            is_hook = statement.name.startswith("pytest_")
            if is_hook or any("autouse" in _identifiers(expression) for expression in evaluated):
                return True
            called = [node.func if isinstance(node, ast.Call) else node for node in evaluated]
            return self._names_project_code(source, called)

        if isinstance(statement, ast.Assign | ast.AnnAssign):
            nodes = list(ast.walk(statement))
            if any(isinstance(node, ast.Attribute | ast.Subscript) and _is_assigned(node) for node in nodes):
                return True
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            return self._names_project_code(source, called)

        is_main_guard = isinstance(statement, ast.If) and "__name__" in _identifiers(statement.test)
        return not is_main_guard and not _is_docstring(statement)

    def _names_project_code(self, source: _Source, expressions: list[ast.expr]) -> bool:
        names = {path.partition(".")[0] for expression in expressions for path in _dotted_names(expression)}
        return bool(names & source.setters.keys() or self._followed_imports(source, names))

    def _follows(self, target: _Target) -> bool:
        """Whether the target is in Python source that counts by its syntax."""
        if not target.file or not target.file.endswith(".py"):
            return False
        return f"{target.module}.".startswith(self._package_prefixes) or not is_installed(target.file)

    def _followed_imports(self, source: _Source, names: Iterable[str]) -> list[_Target]:
        """What these names are imported from, leaving out libraries."""
        targets: list[_Target] = []
        for name in names:
            targets += map(_locate, sorted(source.imports.get(name, ())))
        return [target for target in targets if self._follows(target)]

    def _source(self, module: str, file: str) -> _Source:
        """A file's statements. The project's files that it imports are read too, for their side effects."""
        if file not in self._sources:
            source = self._sources[file] = _cached_source(module, file, Path(file).read_bytes())
            for imported in self._followed_imports(source, source.imports):
                assert imported.file
                self._source(imported.module, imported.file)
        return self._sources[file]


def _stand_ins(path: str) -> list[str]:
    """What is listed for code that is not followed.

    A library's dotted path stands for itself. Of ours, only a built-in scorer counts, by its last name alone,
    whichever module that was imported from. The bare package `scorers` stands for all of them.
    """
    if path.partition(".")[0] != _OUR_PACKAGE:
        return [path]
    last_name = path.rpartition(".")[2]
    names = [name for name in sorted(SCORERS.ours) if last_name in (name, "scorers")]
    return [f"{name} {traits_named(name).version}" for name in names]


# Questions about syntax trees.


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_assigned(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _names_set_by(node: ast.AST) -> Iterator[str]:
    """The module's names that a top-level statement sets. A function also sets those it declares `global`."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
        for inner in ast.walk(node):
            if isinstance(inner, ast.Global):
                yield from inner.names
    elif isinstance(node, ast.Name) and _is_assigned(node):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_set_by(child)


def _identifiers(tree: ast.AST) -> Iterator[str]:
    """The name of every variable, attribute, parameter and keyword argument in it."""
    for node in ast.walk(tree):
        for field in ("id", "attr", "arg"):
            if hasattr(node, field):
                yield getattr(node, field)


def _dotted_names(node: ast.AST) -> Iterator[str]:
    """The names in it, each with its attributes (`tables.BANNED`), in order."""
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    if isinstance(root, ast.Name):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _dotted_names(child)


def _imports_in(statement: ast.stmt, package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import in the statement binds, and the dotted path that the name stands for.

    A wildcard import comes under the name "*". `import a.b` binds only `a`, but it also runs `a.b`, which
    comes under the empty name.
    """
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.asname:
                    yield alias.asname, alias.name
                else:
                    top = alias.name.partition(".")[0]
                    yield top, top
                yield "", alias.name
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            for alias in node.names:
                yield alias.asname or alias.name, f"{module}.{alias.name}".removesuffix(".*")


# Finding files.


def _locate(path: str) -> _Target:
    """Split a dotted path after its longest start that is a module."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        module = ".".join(parts[:length])
        if file := _file_of(module):
            return _Target(module, file, ".".join(parts[length:]))
    return _Target(path, None, "")


def _file_of(module: str) -> str | None:
    """A module's file, found without importing it or its package."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    # Given a dotted name, `find_spec` would import the packages above it.
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
        if spec is None:
            return None
        if not inner:
            return spec.origin
        for folder in spec.submodule_search_locations or ():
            for file in (Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")):
                if file.is_file():
                    return str(file)
    except (ImportError, ValueError):
        pass
    return None
