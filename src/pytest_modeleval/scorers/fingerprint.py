"""Tells whether two scores came from the same code."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from pytest_modeleval.records import digest

_LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib"))


def is_installed(file: str) -> bool:
    """Whether `file` belongs to Python or to a library, and not to the user's project."""
    path = Path(file)
    ours = path.is_relative_to(Path(__file__).parents[1])
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return ours or in_packages or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))


def code_fingerprint(modules: Iterable[ModuleType | None]) -> str:
    """A digest of the modules' source, and of the scoring code that they import."""
    return digest(sorted({source for module in modules if module for source in _sources(module)}))


@cache
def _sources(root: ModuleType) -> frozenset[str]:
    own = root.__name__.partition(".")[0]
    packages: tuple[str, ...] = (
        "pytest_modeleval.scorers.",
        "pytest_modeleval.sandbox.",
        "pytest_modeleval.reasoning",
    )
    packages += () if own == "pytest_modeleval" else (f"{own}.",)
    seen, waiting = {root}, [root]
    while waiting:
        for value in list(vars(waiting.pop()).values()):
            named = inspect.isfunction(value) or inspect.isclass(value)
            module = sys.modules.get(value.__module__) if named else value
            if (
                isinstance(module, ModuleType)
                and module not in seen
                and (file := vars(module).get("__file__"))
            ):
                ours = module.__name__.startswith(packages) or module.__name__ == "pytest_modeleval.scorers"
                if ours or not is_installed(file):
                    seen.add(module)
                    waiting.append(module)
    files = (Path(module.__file__) for module in seen if module.__file__)
    return frozenset(hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() for file in files)
