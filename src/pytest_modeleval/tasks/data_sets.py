"""Notes which data sets a task reads as it loads, so that a kept task is dropped once one of them changes.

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
from pytest_modeleval.tasks.refusals import strings


class HubData(NamedTuple):
    name: str
    revision: str | None


@dataclass
class DataSets:
    """The data that a task read, each with its state at that time."""

    local: dict[tuple[str, ...], str] = field(default_factory=dict)
    """A stamp of the files, by their paths or globs."""
    commits: dict[HubData, str | None] = field(default_factory=dict)
    """None where the hub could not be reached."""
    copies: dict[str, str] = field(default_factory=dict)
    """By its name on the hub, a stamp of the copies that `datasets` holds."""
    untraceable: bool = False
    """It read something whose changes we could not see, such as a URL."""

    def are_unchanged(self) -> bool:
        if self.untraceable or any(stamp(patterns) != then for patterns, then in self.local.items()):
            return False
        for data, then in self.commits.items():
            if now := _commit_of(data):
                unchanged = now == then
            else:
                # Without the hub, `datasets` serves its newest copy, which another program may have fetched.
                unchanged = _stamp_of_copies(data.name) == self.copies[data.name]
            if not unchanged:
                return False
        return True

    def note(self, path: str, keys: Mapping[str, Any]) -> str | None:
        """Note a call of `load_dataset` that is about to be made. Returns the stamp of its local files."""
        files = list(strings(keys.get("data_files")))
        if any("://" in place for place in (path, *files)):
            self.untraceable = True
            return None

        folder = keys.get("data_dir")
        # The name of a format, such as "json", comes with files to read.
        is_format = "/" not in path and bool(files or folder)
        if is_format:
            base = glob.escape(str(folder or ""))
            patterns = tuple(str(Path(base, file)) for file in files) or (base,)
        elif Path(path).is_dir():
            patterns = (glob.escape(path), *(str(Path(glob.escape(path), file)) for file in files))
        else:
            # A folder of that name would take the hub's place.
            self.local[glob.escape(path),] = stamp([])
            data = HubData(path, keys.get("revision"))
            if data not in self.commits:
                self.commits[data] = _commit_of(data)
            return None

        if patterns not in self.local:
            self.local[patterns] = stamp(patterns)
        return self.local[patterns]


@contextmanager
def watching() -> Iterator[DataSets]:
    """Notes the data sets that are loaded meanwhile, and has local ones read as they are now."""
    import datasets

    load_dataset, read = datasets.load_dataset, DataSets()

    def load_as_it_is(path: str, *args: Any, **keys: Any) -> Any:
        named = dict(zip(("name", "data_dir", "data_files"), args, strict=False)) | keys
        if files_stamp := read.note(str(path), named):
            keys["cache_dir"] = str(Path(keys.get("cache_dir") or tasks_folder(), files_stamp))
        return load_dataset(path, *args, **keys)

    with patch.object(datasets, "load_dataset", load_as_it_is):
        yield read
    read.copies = {data.name: _stamp_of_copies(data.name) for data in read.commits}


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

    *owner, own_name = name.split("/")
    folder = Path(config.HF_DATASETS_CACHE, "___".join([*owner, camelcase_to_snakecase(own_name)]))
    return stamp([glob.escape(str(folder)) + "/**/dataset_info.json"])
