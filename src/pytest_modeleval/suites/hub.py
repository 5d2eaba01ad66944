"""Fetches one split of a data set on the Hugging Face hub, as lines of JSON."""

import re
import tempfile
from pathlib import Path

from pytest_modeleval.cache import Codec, get_or_make
from pytest_modeleval.errors import Misuse, excerpt, nearest
from pytest_modeleval.suites.schema import Data

PREFIX = "hf://datasets/"
COMMIT = re.compile("[0-9a-f]{40}")
"""A whole commit hash. Unlike a branch or a tag, it always stands for the same rows."""
OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
ROWS_PER_BATCH = 1000


def fetch(data: Data, where: str) -> tuple[str, str | None]:
    """The rows, and the commit that they come from, which is None if a local folder stands in for the hub.

    A commit's rows are cached, so a suite that is pinned to one needs the network only once.
    """
    name = data.data.removeprefix(PREFIX).rstrip("/")
    if not OWNER_AND_NAME.fullmatch(name):
        raise Misuse(
            f"{where}: {data.data!r} names no data set. Write {PREFIX}OWNER/NAME, "
            "and choose within it by the keys config, split and revision."
        )
    # `datasets` reads a folder of that name in place of the hub, whatever the revision.
    is_local = Path(name).is_dir()
    if is_local and data.revision:
        raise Misuse(
            f"{where}: the local folder {name} would be read in place of {data.data} at revision "
            f"{data.revision!r}. Move the folder, or remove the key revision to read it."
        )
    try:
        if is_local:
            return _download(name, data, None), None
        commit = data.revision or ""
        if not COMMIT.fullmatch(commit):
            commit = latest_commit(name, data.revision)
        rows = get_or_make(
            ["hub data", name, data.config, data.split, commit],
            lambda: _download(name, data, commit),
            Codec(str.encode, bytes.decode),
        )
        return rows, commit
    except ImportError as error:
        raise Misuse(f"{where}: {error}. Run: pip install 'pytest-modeleval[data]'") from None
    except Exception as error:
        raise Misuse(f"{where}: {data.data} cannot be loaded: {_explain(error)}") from None


def latest_commit(name: str, revision: str | None) -> str:
    """The commit that a branch or tag of a data set stands for now. Raises if the hub cannot say."""
    from datasets import config
    from huggingface_hub import HfApi

    if config.HF_HUB_OFFLINE:
        raise ConnectionError("offline mode is on")
    return str(HfApi().dataset_info(name, revision=revision, timeout=30).sha)


def _download(name: str, data: Data, commit: str | None) -> str:
    import datasets

    from pytest_modeleval.suites.columnar import json_lines

    # Streaming fetches only one split. With its own cache, `datasets` would answer a failure with
    # whichever revision it last saw.
    with tempfile.TemporaryDirectory() as no_cache:
        splits = datasets.load_dataset(name, data.config, revision=commit, streaming=True, cache_dir=no_cache)
        split_names = [str(split) for split in splits]
        default_split = split_names[0] if len(split_names) == 1 else "test"
        split = data.split or default_split
        if split not in split_names:
            raise Misuse(f"it has no split {split!r}. {nearest(split, split_names)} Set the key split.")
        batches = splits[split].with_format("arrow").iter(ROWS_PER_BATCH)
        return "".join(line + "\n" for line in json_lines(batches))


def _explain(error: BaseException) -> str:
    """What went wrong, and the way out.

    Errors are told apart by their classes' names, because which HTTP library raises them depends on versions.
    """
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    class_names: set[str] = set()
    for cause in causes:
        class_names.update(base.__name__ for base in type(cause).__mro__)

    if "GatedRepoError" in class_names or "gated dataset" in str(error):
        return "it is gated. Ask for access on its page, then set HF_TOKEN or run: hf auth login"
    if "RevisionNotFoundError" in class_names:
        return "it has no such revision. Correct that key, or remove it."
    if "RepositoryNotFoundError" in class_names:
        return "the hub has no such data set. Check the name; for a private one, set HF_TOKEN."
    if class_names & {"ConnectionError", "TransportError", "Timeout"}:
        root_cause = excerpt(str(causes[-1]))
        return f"the hub cannot be reached ({root_cause}). Connect to the network and try again."
    return excerpt(" ".join(str(error).split()), 600)
