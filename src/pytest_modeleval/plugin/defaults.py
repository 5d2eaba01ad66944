"""Decides which project's `[tool.modeleval]` a session follows.

A *project* is a folder whose pyproject.toml has that table. A repository may hold several, side by side or
one inside another, but a run has one set of options.

Options are needed before collection, so the project is chosen from the paths that pytest was given. Only
collection shows where the eval items really lie. The run is then refused if the project of any of them would
have given it other options, since following the wrong table could turn a gate off unseen.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.evaluation.options import OFF, is_off, project_defaults, server_of, without_none
from pytest_modeleval.evaluation.project import project_folder
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.files import shown
from pytest_modeleval.plugin.arguments import PREFIX, given_paths, project_start
from pytest_modeleval.runs.store import is_run
from pytest_modeleval.suites.load import SUFFIX


class ProjectDefaults:
    def __init__(self, config: pytest.Config, typed: dict[str, Any]) -> None:
        """`typed` are the options that pytest's arguments give. Raises `Misuse` for a faulty table."""
        self._typed = typed
        start = project_start(config)
        self._outer = project_folder(start, start)
        """The project of the working directory. A path with no table above it belongs to this one."""
        paths = given_paths(config)
        self._project = self._choose_project(paths)
        """The one that the session follows."""
        self.values = self._defaults_of(self._project)
        """The defaults that apply, by the fields of `Options`."""
        if "model" not in self.values and "model" not in typed:
            self._refuse_lost_model(paths)

    def check(self, folders: Iterable[Path]) -> None:
        """Refuse eval items, in `folders`, that would run without their own project's defaults."""
        for folder in sorted(folders):
            project = project_folder(folder, self._outer)
            if project != self._project:
                self._refuse_other_defaults(folder, self._defaults_of(project))
            self._refuse_lost_baseline()

    def _choose_project(self, paths: list[Path]) -> Path:
        projects = [project_folder(path, self._outer) for path in paths]
        if len(set(projects)) > 1:
            # The paths without a suite file may hold only ordinary tests, whose projects do not matter.
            for path, project in zip(paths, projects, strict=True):
                if path.name.endswith(SUFFIX) or any(path.rglob(f"*{SUFFIX}")):
                    return project
        for project in projects:
            if project != self._outer:
                return project
        return self._outer

    def _defaults_of(self, project: Path) -> dict[str, Any]:
        """A project's defaults, less those that the typed options replace or leave no sense in."""
        defaults = project_defaults(project)
        options = without_none(defaults | self._typed)
        dropped = set(self._typed)
        if "baseline" not in options or "shard" in options:
            dropped |= {"early_stop", "quick"}
        if is_stored(options.get("model", OFF)):
            # The replies are made already.
            dropped |= {"system", "pipeline"}
        # These describe the default model, judge and user, and would be false of any other.
        if "model" in defaults and defaults["model"] != options.get("model"):
            dropped |= {"revision", "quantization", "prices"}
        if is_stored(model := options.get("model", OFF)) and is_run(Path(model)):
            # A stored run keeps the prices that it was made with.
            dropped.add("prices")
        server = server_of(options.get("model", OFF), options.get("serve"))
        if server != defaults.get("serve"):
            dropped.add("serve")
        # One program's flags mean nothing to another.
        default_server = defaults.get("serve") or server_of(defaults.get("model", OFF), None)
        if server is None or default_server not in (None, server):
            dropped.add("serve_args")
        for role in ("judge", "user"):
            if role in defaults and defaults[role] != options.get(role):
                dropped.add(f"{role}_revision")
        return {name: value for name, value in defaults.items() if name not in dropped and value is not False}

    def _refuse_other_defaults(self, folder: Path, theirs: dict[str, Any]) -> None:
        """`theirs` are the defaults of the project that `folder` belongs to."""
        for name in sorted(theirs.keys() | self.values.keys()):
            if theirs.get(name) == self.values.get(name):
                continue
            key = name.replace("_", "-")
            raise Misuse(
                f"{shown(folder)}: its project's [tool.modeleval] gives {_in_words(key, theirs.get(name))}, "
                f"but this run follows the project in {shown(self._project)}/, which gives "
                f"{_in_words(key, self.values.get(name))}. Run one project at a time, as in "
                f"`pytest {shown(folder)}`, or set {PREFIX}{key} for all."
            )

    def _refuse_lost_model(self, paths: list[Path]) -> None:
        """With no model, eval items are skipped. That must not happen to a project that names one."""
        projects = {project_folder(path, self._outer) for path in paths}
        if self._project.is_relative_to(self._outer):
            projects.add(self._outer)
        for project in sorted(projects):
            if project_defaults(project).get("model", OFF) != OFF:
                raise Misuse(
                    f"{shown(project / 'pyproject.toml')}: its [tool.modeleval] names a model, but this run "
                    f"follows the project in {shown(self._project)}/, which names none. "
                    "Run one project at a time from its own folder, or give --model."
                )

    def _refuse_lost_baseline(self) -> None:
        """A nested project's table replaces the outer one whole, which must not drop its baseline unseen."""
        if "baseline" in self.values or "baseline" in self._typed:
            return
        outer = self._outer
        if self._project.is_relative_to(outer) and not is_off(project_defaults(outer).get("baseline", OFF)):
            raise Misuse(
                f"{shown(self._project / 'pyproject.toml')}: its [tool.modeleval] names no baseline, and "
                f"it replaces the table in {shown(outer / 'pyproject.toml')}, which does. "
                'Name one there, or write baseline = "none".'
            )


def _in_words(key: str, value: Any) -> str:
    """One setting of a table, as a message quotes it."""
    if value is None:
        return f"no {key}"
    if key == "serve-args":
        # They may hold an API key.
        return "serve-args of its own"
    if "://" in str(value):
        # An endpoint's address may hold an API key.
        return f"an endpoint as {key}"
    if isinstance(value, tuple):
        value = value[0] if len(value) == 1 else list(value)
    return f"{key} = {brief(value)}"
