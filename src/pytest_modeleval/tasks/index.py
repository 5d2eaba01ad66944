"""Finds a task, group or tag by name or path."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import read_bytes, shown
from pytest_modeleval.tasks.cache import cached, installed
from pytest_modeleval.tasks.refusals import CHECKED, check_task


class Found(NamedTuple):
    manager: Any
    """A `TaskManager` that knows the task or group."""
    wanted: str
    """What to ask it for."""
    name: str
    modules: list[Path]
    """The files of the code that scores it."""


def is_path(source: str) -> bool:
    return source.endswith((".yaml", ".yml"))


def index() -> dict[str, Any]:
    """lm-eval's entry for each of its own tasks, groups and tags."""

    def make() -> dict[str, Any]:
        from lm_eval.tasks import TaskManager

        entries: dict[str, Any] = TaskManager().task_index
        # lm-eval reads a task's file again to load it.
        for entry in entries.values():
            entry.cfg = entry.cfg and {
                key: entry.cfg[key] for key in ("task", "group", *CHECKED) if key in entry.cfg
            }
        return entries

    return cached(["index", CHECKED], make)


def find(source: str, folder: Path) -> Found:
    """The task, group or tag of a name, or of a YAML's path from `folder`."""
    installed()
    from lm_eval.tasks import TaskManager

    config = _read(folder / source) if is_path(source) else {"task": source}
    is_group = "group" in config and "class" not in config
    name = config["group" if is_group else "task"]
    # A group's own tasks lie beside it.
    manager = TaskManager(include_defaults=False, include_path=(folder / source).parent if is_group else None)
    entries = manager.task_index
    named: set[str] = set()
    list(_definitions(config, entries, named))
    if (is_group or not is_path(source)) and named - entries.keys():
        entries.update(index() | entries)
        if name not in entries:
            close = get_close_matches(name.lower(), entries, n=1)
            offer = f" Did you mean {close[0]!r}?" if close else ""
            raise Misuse(f"lm-eval has no task {name!r}.{offer} To search, run: modeleval add --list WORD")
    modules = {
        module
        for each in _definitions(config, entries, set())
        for module in check_task(each, each["task"] if isinstance(each.get("task"), str) else name)
    }
    wanted = str(folder / source) if is_path(source) and not is_group else name
    return Found(manager, wanted, name, sorted(modules))


def _read(path: Path) -> dict[str, Any]:
    """A YAML file's keys, with none of its code imported."""
    from lm_eval.tasks._yaml_loader import load_yaml

    read_bytes(path)
    try:
        config: dict[str, Any] = load_yaml(path, resolve_func=False)
    except Exception as error:
        raise Misuse(f"{shown(path)}: not a task's YAML: {' '.join(describe(error).split())}") from None
    if not isinstance(config.get("group", config.get("task")), str):
        raise Misuse(f"{shown(path)}: names no task or group. Give it a line such as `task: my_task`.")
    return config


def _definitions(config: Any, entries: Mapping[str, Any], seen: set[str]) -> Iterator[dict[str, Any]]:
    """`config`, and that of each task or group that it names, at any depth. `seen` gets the names."""
    if isinstance(config, dict):
        yield config
        config = [config.get("group"), config.get("task")]
    if isinstance(config, list):
        for member in config:
            yield from _definitions(member, entries, seen)
    elif isinstance(config, str) and config not in seen:
        seen.add(config)
        if entry := entries.get(config):
            yield from _definitions(entry.cfg or sorted(entry.tags), entries, seen)
