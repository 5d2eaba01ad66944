"""Tells whether two scores came from the same code."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

from pytest_modeleval.records import digest

_OURS = Path(__file__).parents[1]
_LIBRARIES = (_OURS, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")))


def is_installed(file: str) -> bool:
    """Whether `file` belongs to Python or to a library, and not to the user's project."""
    path = Path(file)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))


def code_fingerprint(modules: Iterable[ModuleType | None]) -> str:
    """A digest of the modules' source, and of what they import from their own package or project."""
    return digest(sorted({_hash(file) for module in modules if module for file in _sources(module)}))


@cache
def _sources(root: ModuleType) -> set[Path]:
    own = root.__name__.partition(".")[0]
    files: set[Path] = set()
    waiting = [(root.__name__, getattr(root, "__file__", None))]
    while waiting:
        name, file = waiting.pop()
        top = name.partition(".")[0]
        if top == _OURS.name:
            files |= _built_in()
        elif (
            file
            and file.endswith(".py")
            and (top == own or not is_installed(file))
            and Path(file) not in files
        ):
            files.add(Path(file))
            waiting += ((imported, _file_of(imported)) for imported in _imports(name, Path(file)))
    return files


@cache
def _built_in() -> set[Path]:
    return {_OURS / "reasoning.py", *_OURS.glob("scorers/**/*.py"), *_OURS.glob("sandbox/*.py")}


def _imports(name: str, file: Path) -> Iterator[str]:
    """What may be a module in any import statement: a constant leaves no trace of where it came from."""
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _file_of(name: str) -> str | None:
    """Found without importing it or its package."""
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


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
