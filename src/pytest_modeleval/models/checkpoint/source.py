"""Finds the folder that a model's name stands for: one on disk, or one downloaded from the hub."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown

# `owner/name@revision`, in which the owner and the revision are optional.
_HUB_ID = re.compile(r"(?P<repo>(?:(?P<owner>\w[\w.-]*)/)?\w[\w.-]*)(?:@(?P<revision>\S+))?")
_FULL_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True, slots=True)
class ModelSource:
    """Where the files of a model, an adapter or a tokenizer are."""

    name: str
    """As messages and stored runs give it."""
    folder: Path
    commit: str | None = None
    """The hub's commit. None for a folder of the user's own."""

    def fetch(self, patterns: Sequence[str]) -> None:
        """Download the files of a hub model that match `patterns`, unless they are in the folder already."""
        if self.commit:
            repo = self.name.partition("@")[0]
            _download(repo, self.commit, patterns, self.name)


def locate(name: str, patterns: Sequence[str], place: str, *, needs_owner: bool = True) -> ModelSource:
    """Find a folder or a hub id. Of a hub model, only the files that match `patterns` are downloaded.

    `place` is the option or the setting that gave the name, for messages. By default a hub id must have an
    owner, since a bare word is more often a mistyped folder than one of the hub's few ids without one.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        return ModelSource(shown(path), path.resolve())
    if path.is_file():
        raise Misuse(f"{place}: {name} is a file. Name the folder that holds the model's files.")

    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or (needs_owner and not hub_id["owner"]):
        raise Misuse(f"{place}: there is no folder {name!r}. Check the path; a hub id is written owner/name.")
    owner = hub_id["owner"]
    if owner and Path(owner).is_dir():
        raise Misuse(
            f"{place}: there is no folder {name!r}. Check the path; it is not taken for a hub id, "
            f"as {owner}/ is a folder here."
        )
    folder = _download(hub_id["repo"], hub_id["revision"], patterns, f"{place}: there is no folder {name!r}")
    # The hub's cache names each snapshot's folder after its commit.
    return ModelSource(name, folder, commit=folder.name)


def _download(repo: str, revision: str | None, patterns: Sequence[str], message_start: str) -> Path:
    """The folder of a snapshot in the hub's cache. A commit that is cached needs no network."""
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    wanted = list(patterns)
    if revision and _FULL_COMMIT.fullmatch(revision):
        with suppress(Exception):
            # Only with the commit's list of files at hand can the cache tell that none is missing.
            hub.get_cached_repo_tree(repo, revision=revision)
            folder = hub.snapshot_download(
                repo, revision=revision, allow_patterns=wanted, local_files_only=True
            )
            return Path(folder)
    try:
        with disable_progress_bars():
            return Path(hub.snapshot_download(repo, revision=revision, allow_patterns=wanted))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Misuse(
            f"{message_start}, and {repo}@{revision or 'main'} could not be fetched from the hub ({reason}). "
            "Check the name, the revision and the network; for a private or gated model, run `hf auth login`."
        ) from None
