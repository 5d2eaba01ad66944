"""Finds the folder that a name stands for: on disk, or downloaded from the hub."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown

_HUB_ID = re.compile(r"(?P<repo>(?:(?P<owner>\w[\w.-]*)/)?\w[\w.-]*)(?:@(?P<revision>\S+))?")


@dataclass(frozen=True, slots=True)
class ModelSource:
    name: str
    """As messages and stored runs give it."""
    folder: Path
    commit: str | None = None

    def fetch(self, patterns: Sequence[str]) -> None:
        """Make sure that those of a hub model's files are in the folder."""
        if self.commit:
            _download(self.name.partition("@")[0], self.commit, patterns, self.name)


def locate(name: str, patterns: Sequence[str], place: str, *, needs_owner: bool = True) -> ModelSource:
    """Find `name`, downloading only the files that match `patterns`. `place` is where the name was given.

    A bare word is a mistyped folder more often than one of the hub's few ids without an owner.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        return ModelSource(shown(path), path.resolve())
    if path.is_file():
        raise Misuse(f"{place}: {name} is a file. Name the folder that holds the model's files.")
    hub = _HUB_ID.fullmatch(name)
    if not hub or (needs_owner and not hub["owner"]):
        raise Misuse(f"{place}: there is no folder {name!r}. Check the path; a hub id is written owner/name.")
    if hub["owner"] and Path(hub["owner"]).is_dir():
        raise Misuse(
            f"{place}: there is no folder {name!r}. Check the path; it is not taken for a hub id, "
            f"as {hub['owner']}/ is a folder here."
        )
    folder = _download(hub["repo"], hub["revision"], patterns, f"{place}: there is no folder {name!r}")
    return ModelSource(name, folder, commit=folder.name)


def _download(repo: str, revision: str | None, patterns: Sequence[str], place: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(Exception):
            # Only with the commit's list of files at hand can the cache tell that none is missing.
            hub.get_cached_repo_tree(repo, revision=revision)
            return Path(
                hub.snapshot_download(
                    repo, revision=revision, allow_patterns=[*patterns], local_files_only=True
                )
            )
    try:
        with disable_progress_bars():
            return Path(hub.snapshot_download(repo, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Misuse(
            f"{place}, and {repo}@{revision or 'main'} could not be fetched from the hub ({reason}). "
            "Check the name, the revision and the network; for a private or gated model, run `hf auth login`."
        ) from None
