"""Finds lm-eval's own tasks, groups and tags, which are defined in some 14,000 YAML files.

lm-eval parses them all to make its index, which takes ten seconds or so. Merely reading them takes a
twentieth of that. And a file can define a name only if the name is written in it, or in a file that it
includes. So `Search` picks out those files by their text, and has lm-eval index them alone.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_modeleval.tasks.cache import cached, installed
from pytest_modeleval.tasks.refusals import CHECKED_KEYS

INDEXED_KEYS = ("task", "group", "tag", *CHECKED_KEYS)
"""What an entry keeps of its YAML file. lm-eval reads the file again to load the task."""

_SKIPPED_FOLDERS = {"__pycache__", ".ipynb_checkpoints"}
_NEVER_INCLUDED = (".py", ".md")
"""An included file may have any other name, such as `_default_template_yaml`."""

_ONLY_WORDS = re.sub(rb"[^\w.-]", b" ", bytes(range(256)))
"""A table for `bytes.translate`, which turns all but ASCII letters, digits, `_`, `.` and `-` into spaces."""


def builtin_folder() -> Path:
    return installed() / "tasks"


def builtin_index() -> dict[str, Any]:
    """lm-eval's index entry for each of its own names. It is for listing them, and is slow the first time."""
    return cached(["index", INDEXED_KEYS], _build_index)


def _build_index() -> dict[str, Any]:
    from lm_eval.tasks import TaskManager

    entries: dict[str, Any] = TaskManager().task_index
    for entry in entries.values():
        if entry.cfg:
            entry.cfg = _indexed(entry.cfg)
    return entries


def _indexed(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in INDEXED_KEYS if key in config}


class Search:
    """Gives the entries that lm-eval's index of the folder `root` has for some names."""

    def __init__(self, root: Path) -> None:
        self.names: set[str] = set()
        """All that have been searched for."""
        self._texts = _read_files(root)
        self._files_by_word: dict[bytes, list[str]] = {}
        for file, text in self._texts.items():
            for word in _words(text):
                self._files_by_word.setdefault(word, []).append(file)
        self._configs: dict[str, dict[str, Any]] = {}
        """Of the files that have been picked out. That of a file which defines nothing is empty."""

    def entries_with(self, names: Iterable[str]) -> dict[str, Any]:
        """The entries for these names and for all earlier ones. Any that lm-eval lacks is left out.

        A tag's entry is final once its tasks have been searched for too, since one of them may prove to be
        defined in an earlier file.
        """
        from lm_eval.tasks._index import TaskIndex

        for name in names:
            self.names.add(name)
            for file in self._files_with(name):
                self._pick(file)

        entries: dict[str, Any] = {}
        # Of two files that define one name, the first in this order counts.
        for file, config in sorted(self._configs.items()):
            # lm-eval too passes over a file that defines nothing.
            with suppress(Exception):
                TaskIndex.process_cfg(config, Path(file), entries)
        return {name: entry for name, entry in entries.items() if name in self.names}

    def _files_with(self, name: str) -> Iterable[str]:
        """Every file in which `name` is written as a whole, and perhaps some others."""
        words = _words(name.encode(errors="replace"))
        return self._files_by_word.get(max(words, key=len), ()) if words else self._texts

    def _pick(self, file: str) -> None:
        """Parse a file, and every file that may include it."""
        from lm_eval.tasks._yaml_loader import load_yaml

        if file in self._configs:
            return
        self._configs[file] = {}
        if file.endswith(".yaml"):
            with suppress(Exception):
                self._configs[file] = _indexed(load_yaml(file, resolve_func=False))

        folder, _, name = file.rpartition(os.sep)
        for other in self._files_with(name):
            # Hundreds of folders have a template of one name. From another folder, it takes a path.
            if other.rpartition(os.sep)[0] == folder or os.fsencode(f"/{name}") in self._texts[other]:
                self._pick(other)


def _read_files(root: Path) -> dict[str, bytes]:
    """By its path, each file that may be YAML. Paths are strings, as `pathlib` would double the time."""
    texts = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - _SKIPPED_FOLDERS
        for name in names:
            if not name.endswith(_NEVER_INCLUDED):
                path = folder + os.sep + name
                with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    texts[path] = file.read()
    return texts


def _words(text: bytes) -> set[bytes]:
    return set(text.translate(_ONLY_WORDS).split())
