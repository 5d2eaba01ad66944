"""Notes which data sets a task reads as it loads, so that a cached task is dropped once one of them changes.

Two caches could serve old rows. Ours keeps the loaded task. That of `datasets` keeps its own copy of the
data: it takes a local folder for unchanged whatever happens in it, and a local file while its modification
time stays. So every call of `load_dataset` is watched, and local data gets a new cache folder whenever any
of its files changes.
"""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from pytest_modeleval.suites.hub import COMMIT, latest_commit
from pytest_modeleval.tasks.cache import stamp, tasks_folder
from pytest_modeleval.tasks.modules import nested_strings


class HubData(NamedTuple):
    name: str
    revision: str | None


@dataclass
class DataSets:
    """The data that a task read, each with its state at that time."""

    local_stamps: dict[tuple[str, ...], str] = field(default_factory=dict)
    """A stamp of local files, by the glob patterns that match them."""
    commits: dict[HubData, str | None] = field(default_factory=dict)
    """The commit of each data set on the hub. None where the hub could not be reached."""
    copy_stamps: dict[str, str] = field(default_factory=dict)
    """By a data set's name on the hub, a stamp of the copies that `datasets` holds."""
    untraceable: bool = False
    """The task read something whose changes we could not see, such as a URL."""

    def are_unchanged(self) -> bool:
        if self.untraceable:
            return False
        for patterns, old_stamp in self.local_stamps.items():
            if stamp(patterns) != old_stamp:
                return False
        return all(self._is_unchanged_on_hub(data) for data in self.commits)

    def _is_unchanged_on_hub(self, data: HubData) -> bool:
        if commit := _commit_of(data):
            return commit == self.commits[data]
        # Without the hub, `datasets` serves its newest copy, which another program may have fetched.
        return _stamp_of_copies(data.name) == self.copy_stamps[data.name]

    def note(self, path: str, arguments: Mapping[str, Any]) -> str | None:
        """Note a call of `load_dataset` that is about to be made. For local data, returns its stamp."""
        data_files = list(nested_strings(arguments.get("data_files")))
        if any("://" in place for place in (path, *data_files)):
            self.untraceable = True
            return None

        patterns = _local_patterns(path, arguments.get("data_dir"), data_files)
        if patterns is None:
            self._note_hub_data(HubData(path, arguments.get("revision")))
            return None
        if patterns not in self.local_stamps:
            self.local_stamps[patterns] = stamp(patterns)
        return self.local_stamps[patterns]

    def _note_hub_data(self, data: HubData) -> None:
        # A local folder of that name would take the hub's place, so it must stay without files.
        same_name_here = (glob.escape(data.name),)
        self.local_stamps[same_name_here] = stamp([])
        if data not in self.commits:
            self.commits[data] = _commit_of(data)


def _local_patterns(path: str, data_dir: Any, data_files: list[str]) -> tuple[str, ...] | None:
    """Glob patterns for the files that these arguments of `load_dataset` name. None if it is on the hub."""
    # The name of a format, such as "json", comes with files to read.
    is_format = "/" not in path and bool(data_files or data_dir)
    if is_format:
        folder = glob.escape(str(data_dir or ""))
        if not data_files:
            return (folder,)
        return tuple(str(Path(folder, file)) for file in data_files)
    if Path(path).is_dir():
        folder = glob.escape(path)
        return (folder, *(str(Path(folder, file)) for file in data_files))
    return None


@contextmanager
def watch_data_sets() -> Iterator[DataSets]:
    """Notes the data sets that are loaded meanwhile, and has local ones read as they are now."""
    import datasets

    data_sets = DataSets()
    real_load_dataset = datasets.load_dataset

    def load_dataset(path: str, *args: Any, **keywords: Any) -> Any:
        positional = dict(zip(("name", "data_dir", "data_files"), args, strict=False))
        if files_stamp := data_sets.note(str(path), positional | keywords):
            keywords["cache_dir"] = str(Path(keywords.get("cache_dir") or tasks_folder(), files_stamp))
        return real_load_dataset(path, *args, **keywords)

    with patch.object(datasets, "load_dataset", load_dataset):
        yield data_sets
    data_sets.copy_stamps = {data.name: _stamp_of_copies(data.name) for data in data_sets.commits}


def _commit_of(data: HubData) -> str | None:
    if data.revision and COMMIT.fullmatch(data.revision):
        return data.revision
    try:
        return latest_commit(data.name, data.revision)
    except Exception:
        # Offline, `datasets` falls back on its copy. Any other fault is for it to report.
        return None


def _stamp_of_copies(name: str) -> str:
    from datasets import config
    from datasets.naming import camelcase_to_snakecase

    # `datasets` keeps `openai/SomeData` in the folder `openai___some_data`.
    *owner, short_name = name.split("/")
    folder = Path(config.HF_DATASETS_CACHE, "___".join([*owner, camelcase_to_snakecase(short_name)]))
    return stamp([glob.escape(str(folder)) + "/**/dataset_info.json"])
