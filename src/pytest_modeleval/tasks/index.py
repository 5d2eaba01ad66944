"""Finds a task, group or tag by its name or by its YAML file's path, without importing any of its code.

lm-eval's own tasks (`builtin`) are not searched at all for a user's file that needs none of them.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import read_bytes, shown
from pytest_modeleval.tasks.builtin import Search, builtin_folder, builtin_index
from pytest_modeleval.tasks.cache import installed
from pytest_modeleval.tasks.code import replaced_files
from pytest_modeleval.tasks.needs import names_tokenizer
from pytest_modeleval.tasks.refusals import check_task


class Definition(NamedTuple):
    """A task, group or tag that has been found and checked, and is ready to load."""

    manager: Any
    """An lm-eval `TaskManager` that knows it."""
    name_or_path: str
    """What to ask the manager for."""
    name: str
    scoring_modules: list[Path]
    """The files of the code that scores it."""
    yaml_files: list[Path]
    """Its own, and those of the tasks and groups that it holds."""
    runs_code: bool
    """Some task of it has replies that are run as programs."""
    has_tokenizer: bool
    """Its `metadata`, or that of one of its tasks, names a tokenizer."""


def is_path(source: str) -> bool:
    """Whether a suite's `lm_eval` names a file, and not one of lm-eval's own tasks."""
    return source.endswith((".yaml", ".yml"))


def find(source: str, folder: Path, metadata: dict[str, Any] | None = None) -> Definition:
    """`source` is a name, or a YAML file's path from `folder`. Raises `Misuse` if it cannot run here.

    `metadata` goes to the code with which a task makes its documents.
    """
    installed()
    from lm_eval.tasks import TaskManager

    path = folder / source
    config = _read_yaml(path) if is_path(source) else {"task": source}
    is_group_file = "group" in config and "class" not in config
    is_task_file = is_path(source) and not is_group_file
    name = config["group"] if is_group_file else config["task"]

    # A group's own tasks lie beside its file.
    manager = TaskManager(
        include_defaults=False, include_path=path.parent if is_group_file else None, metadata=metadata
    )
    entries = manager.task_index
    if not is_task_file and _Members(config, entries).names - entries.keys():
        entries.update(_with_builtin(config, entries))
        if name not in entries:
            raise _no_such_task(name, builtin_index() | entries)

    members = _Members(config, entries)
    modules = set()
    for member in members.configs:
        member_name = member["task"] if isinstance(member.get("task"), str) else name
        modules.update(check_task(member, member_name))
    yaml_files = {entries[member].yaml_path for member in members.names & entries.keys()} - {None}
    all_metadata = [metadata, *(member.get("metadata") for member in members.configs)]
    return Definition(
        manager=manager,
        name_or_path=str(path) if is_task_file else name,
        name=name,
        scoring_modules=sorted(modules),
        yaml_files=[path] if is_task_file else sorted(yaml_files),
        runs_code=any(replaced_files(member) for member in members.configs),
        has_tokenizer=any(map(names_tokenizer, all_metadata)),
    )


def _with_builtin(config: dict[str, Any], users_entries: dict[str, Any]) -> dict[str, Any]:
    """The user's entries, and lm-eval's for the other names that `config` holds, at any depth."""
    search, entries = Search(builtin_folder()), users_entries
    while names := _Members(config, entries).names - users_entries.keys() - search.names:
        entries = search.entries_with(names) | users_entries
    return entries


def _no_such_task(name: str, entries: Mapping[str, Any]) -> Misuse:
    close = get_close_matches(name.lower(), entries, n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    return Misuse(f"lm-eval has no task {name!r}.{suggestion} To search, run: modeleval add --list WORD")


def _read_yaml(path: Path) -> dict[str, Any]:
    """A YAML file's keys, with none of its code imported."""
    from lm_eval.tasks._yaml_loader import load_yaml

    # This gives our usual message for a file that is missing or unreadable.
    read_bytes(path)
    try:
        config: dict[str, Any] = load_yaml(path, resolve_func=False)
    except Exception as error:
        raise Misuse(f"{shown(path)}: not a task's YAML: {' '.join(describe(error).split())}") from None
    if not isinstance(config.get("group", config.get("task")), str):
        raise Misuse(f"{shown(path)}: names no task or group. Give it a line such as `task: my_task`.")
    return config


class _Members:
    """A task or group, and every task, group and tag that it holds, at any depth."""

    def __init__(self, config: dict[str, Any], entries: Mapping[str, Any]) -> None:
        self.configs: list[dict[str, Any]] = []
        """The keys of each one that is written out in place, or that `entries` has."""
        self.names: set[str] = set()
        """Every name that was met, whether or not `entries` has it."""
        self._entries = entries
        self._add(config)

    def _add(self, member: Any) -> None:
        if isinstance(member, dict):
            self.configs.append(member)
            self._add([member.get("group"), member.get("task")])
        elif isinstance(member, list):
            for part in member:
                self._add(part)
        elif isinstance(member, str) and member not in self.names:
            self.names.add(member)
            if entry := self._entries.get(member):
                # A tag has no keys. Its `tags` are the names of its tasks.
                self._add(entry.cfg or sorted(entry.tags))
