"""Fetches one split of a data set on the Hugging Face hub, as lines of JSON."""

import re
import tempfile
from pathlib import Path

from pytest_modeleval.errors import Misuse, excerpt, nearest
from pytest_modeleval.files import cache_folder, read_text, write_text
from pytest_modeleval.records import digest
from pytest_modeleval.suites.schema import Data

PREFIX = "hf://datasets/"
COMMIT = re.compile("[0-9a-f]{40}")


def fetch(data: Data, where: str) -> tuple[str, str | None]:
    """The rows, and the commit that they come from. A commit's rows are fetched only once."""
    name = data.data.removeprefix(PREFIX).rstrip("/")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise Misuse(
            f"{where}: {data.data!r} names no data set. Write {PREFIX}OWNER/NAME, "
            "and choose within it by the keys config, split and revision."
        )
    # `datasets` reads a folder of that name in place of the hub, whatever the revision.
    local = Path(name).is_dir()
    if local and data.revision:
        raise Misuse(
            f"{where}: the local folder {name} would be read in place of {data.data} at revision "
            f"{data.revision!r}. Move the folder, or remove the key revision to read it."
        )
    try:
        if local:
            return _download(name, data, None), None
        commit = data.revision or ""
        if not COMMIT.fullmatch(commit):
            commit = latest_commit(name, data.revision)
        kept = cache_folder() / "data" / f"{digest([name, data.config, data.split, commit])}.jsonl"
        if not kept.exists():
            text = _download(name, data, commit)
            kept.parent.mkdir(parents=True, exist_ok=True)
            write_text(kept, text)
        return read_text(kept), commit
    except ImportError as error:
        raise Misuse(f"{where}: {error}. Run: pip install 'pytest-modeleval[data]'") from None
    except Exception as error:
        raise Misuse(f"{where}: {data.data} cannot be loaded: {_cause(error)}") from None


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
    with tempfile.TemporaryDirectory() as empty:
        splits = datasets.load_dataset(name, data.config, revision=commit, streaming=True, cache_dir=empty)
        split = data.split or (str(next(iter(splits))) if len(splits) == 1 else "test")
        if split not in splits:
            raise Misuse(f"it has no split {split!r}. {nearest(split, map(str, splits))} Set the key split.")
        return "".join(line + "\n" for line in json_lines(splits[split].with_format("arrow").iter(1000)))


def _cause(error: BaseException) -> str:
    """What went wrong, by the names of the errors: which HTTP library raises them depends on versions."""
    chain: list[BaseException] = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    kinds = {kind.__name__ for one in chain for kind in type(one).__mro__}
    if "GatedRepoError" in kinds or "gated dataset" in str(error):
        return "it is gated. Ask for access on its page, then set HF_TOKEN or run: hf auth login"
    if "RevisionNotFoundError" in kinds:
        return "it has no such revision. Correct that key, or remove it."
    if "RepositoryNotFoundError" in kinds:
        return "the hub has no such data set. Check the name; for a private one, set HF_TOKEN."
    if kinds & {"ConnectionError", "TransportError", "Timeout"}:
        return f"the hub cannot be reached ({excerpt(str(chain[-1]))}). Connect to the network and try again."
    return excerpt(" ".join(str(error).split()), 600)
