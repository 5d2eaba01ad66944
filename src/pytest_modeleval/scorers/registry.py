"""Finds scorers by name."""

import sys
from collections.abc import Iterable
from types import ModuleType

from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.files import shown
from pytest_modeleval.scorers.declare import ScorerFunction, traits_of
from pytest_modeleval.scorers.fingerprint import code_fingerprint


class Registry:
    """The built-in and installed scorers, and those that the user's `modules` declare or import."""

    def __init__(self, modules: Iterable[ModuleType] = ()) -> None:
        self._declared: dict[str, dict[ScorerFunction, ModuleType]] = {}
        """For each name, the scorers that have it, and the first module in which each was seen."""
        for module in modules:
            for name, value in list(vars(module).items()):
                if callable(value) and traits_of(value):
                    self._declared.setdefault(name, {}).setdefault(value, module)

    def __contains__(self, name: str) -> bool:
        return name in self._declared or name in SCORERS

    def find(self, name: str, place: str) -> ScorerFunction:
        """The one scorer of this name. If there is none, or several, the `Misuse` starts with `place`."""
        # By function, since to import a scorer into another module does not define it again.
        origins: dict[ScorerFunction, str] = {}
        if name in SCORERS.ours:
            origins[SCORERS[name]] = "pytest-modeleval"
        elif name in SCORERS:
            origins[SCORERS[name]] = SCORERS.entry(name).value
        for function, module in self._declared.get(name, {}).items():
            origins.setdefault(function, shown(module.__file__ or module.__name__))

        if not origins:
            known = nearest(name, {*self._declared, *SCORERS})
            raise Misuse(f"{place}: unknown scorer {name!r}. {known} Your own need @scorer, in conftest.py.")
        if len(origins) > 1:
            raise Misuse(
                f"{place}: the scorer {name!r} is defined by {' and '.join(origins.values())}. Rename one."
            )
        return next(iter(origins))

    def fingerprint(self, name: str) -> str:
        """A digest of the code behind a scorer. For a built-in, that is only its name and version."""
        function = self.find(name, name)
        package = function.__module__.partition(".")[0]
        users_module = self._declared.get(name, {}).get(function)
        if users_module and name not in SCORERS.ours:
            return code_fingerprint([users_module], name, [package])
        entry = SCORERS.entry(name)
        return code_fingerprint([sys.modules[entry.module]], entry.attr, [package])
