"""What a backend needs to know of a checkpoint before any weights load.

A run whose replies are all cached should not pay the seconds that importing transformers takes. So this
module imports it only when a question comes that the cache cannot answer.
"""

import gc
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytest_modeleval.models.backend import Checked, Memo
from pytest_modeleval.models.checkpoint.encoded import request_digest
from pytest_modeleval.models.checkpoint.identity import Hashes, hash_checkpoint
from pytest_modeleval.records import Request, digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint
    from pytest_modeleval.models.checkpoint.prompter import Prompter


class CheckpointReader:
    """Hashes a checkpoint, and loads its configuration and tokenizer, each on first use."""

    def __init__(self, checkpoint: "Checkpoint", versions: list[Any], memo: Memo) -> None:
        """`versions` are JSON values that name all the code, ours and others', that shapes a reply."""
        self.checkpoint = checkpoint
        self._versions = versions
        self._memo = memo
        self._lock = threading.Lock()
        self._prompter: Prompter | None = None

    @cached_property
    def hashes(self) -> Hashes:
        return hash_checkpoint(self.checkpoint, self._memo)

    @cached_property
    def key(self) -> str:
        """Stands for these files under this code. What is cached of the checkpoint is keyed on it."""
        return digest([self.hashes.whole, self._versions])

    def prompter(self) -> "Prompter":
        """Loaded by the first call, which may come from any thread."""
        with self._lock:
            if self._prompter is None:
                self._prompter = self._load_prompter()
            return self._prompter

    def describe_tokenizer(self) -> dict[str, Any]:
        """The fields of `records.Tokenizer` other than its hash, as JSON values."""
        prompter = self.prompter()
        return {
            "probe": prompter.probe(),
            "end_ids": sorted(prompter.end_ids),
            "chat_template": prompter.template.source,
        }

    def check(self, requests: Sequence[Request]) -> Checked:
        """`Prompter.check`, from the cache if the same requests were checked before."""

        def compute() -> list[Any]:
            checked = self.prompter().check(requests)
            return [checked.tokens, list(checked.refused.items())]

        request_digests = [request_digest(request) for request in requests]
        # Refusals quote the tokenizer's name.
        key = ["check", self.key, self.checkpoint.tokenizer.name, digest(request_digests)]
        tokens, refused = self._memo(key, compute)
        return Checked(tokens, dict(refused))

    def _load_prompter(self) -> "Prompter":
        with gc_paused_to_import(f"{__package__}.prompter"):
            from pytest_modeleval.models.checkpoint.architecture import read_architecture
            from pytest_modeleval.models.checkpoint.prompter import Prompter

        try:
            return Prompter(self.checkpoint.tokenizer, read_architecture(self.checkpoint))
        finally:
            # After a failure too, since a file that is being written is then the likely cause.
            self.checkpoint.require_unchanged()


@contextmanager
def gc_paused_to_import(module: str) -> Iterator[None]:
    """Pause the garbage collector around code that may import `module`, unless that is imported already.

    Collections take a third of the time of importing torch and transformers.
    """
    if module in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # What was imported stays for good, so later collections need not look at it.
        gc.freeze()
        gc.enable()
