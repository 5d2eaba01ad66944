"""A transformers checkpoint, LoRA adapter or hub id as a `Model`.

Importing torch takes seconds, so this module leaves it until something is needed that `memo` does not know.
"""

import gc
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.backend import Checked, Memo, Model, ModelOptions
from pytest_modeleval.models.engine.device import choose_device, memory_to_spread_over
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels
from pytest_modeleval.models.engine.job import Engine
from pytest_modeleval.models.engine.quantized import package_versions, quantization_of, require_quantizer
from pytest_modeleval.models.engine.worker import Worker
from pytest_modeleval.records import Identity, Reply, Request, Tokenizer, digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.architecture import Architecture
    from pytest_modeleval.models.checkpoint.prompter import Prompter

ENGINE_VERSION = 5
"""Raise it with any change to this package that can change a reply or a refusal: caches are keyed by it."""

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft")


class LocalModel(Model):
    def __init__(self, options: ModelOptions, memo: Memo) -> None:
        try:
            versions: list[Any] = [ENGINE_VERSION, *map(version, _LIBRARIES)]
        except PackageNotFoundError as error:
            raise Misuse(
                f"{options.name}: not a stored run or a .jsonl file, and running a checkpoint needs "
                f"{error.name}. Check the name, or install pytest-modeleval with its extra [hf]."
            ) from None
        from pytest_modeleval.models.checkpoint.files import CONFIG, find_checkpoint, read_settings

        hide_hub_kernels()
        self._memo = memo
        self._checkpoint = checkpoint = find_checkpoint(options)
        with _importing("torch"):
            self._device, self._dtype = choose_device(options, memo)
        self._spread = memory_to_spread_over(self._device, checkpoint.weight_bytes(self._dtype), memo)
        self._quantization = quantization_of(read_settings(checkpoint.model.folder / CONFIG))
        if self._quantization:
            versions += [self._device, package_versions()]
        self._lock = threading.Lock()
        self._opened: tuple[Architecture, Prompter] | None = None
        self._worker = Worker(self._load)

        content, tokenizer = checkpoint.hashes(memo)
        self._content = digest([content, versions])
        facts = memo(["local model", self._content], self._facts)
        named = checkpoint.adapter or checkpoint.model
        self.identity = Identity(
            name=named.name,
            backend="transformers",
            hash=content,
            commit=named.commit,
            base=checkpoint.model.name if checkpoint.adapter else None,
            device=self._device.partition(":")[0],
            dtype=self._dtype,
            quantization=facts["quantization"],
            engine="generate" if self._spread else facts["engine"],
            tokenizer=Tokenizer(hash=tokenizer, **facts["tokenizer"]),
        )
        self.cache_key = digest([self._content, self.identity.device, self._dtype])

    @property
    def tokens_generated(self) -> int:
        return self._worker.tokens_generated

    def check(self, requests: Sequence[Request]) -> Checked:
        def compute() -> list[Any]:
            checked = self._open()[1].check(requests)
            return [checked.tokens, list(checked.refused.items())]

        # As text, because a template shows the keys of tools and their arguments in the order given.
        asked = [digest(repr(_unseeded(request))) for request in requests]
        tokens, refused = self._memo(
            ["check", self._content, self._checkpoint.tokenizer.name, digest(asked)], compute
        )
        return Checked(tokens, dict(refused))

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        return self._worker.submit(requests)

    def close(self) -> None:
        self._worker.stop("The model was closed.")

    def _open(self) -> tuple["Architecture", "Prompter"]:
        with self._lock:
            if not self._opened:
                with _importing("pytest_modeleval.models.checkpoint.prompter"):
                    from pytest_modeleval.models.checkpoint.architecture import read_architecture
                    from pytest_modeleval.models.checkpoint.prompter import Prompter

                try:
                    architecture = read_architecture(self._checkpoint)
                    prompter = Prompter(self._checkpoint.tokenizer, architecture)
                finally:
                    self._checkpoint.require_unchanged()
                self._opened = architecture, prompter
            return self._opened

    def _facts(self) -> dict[str, Any]:
        architecture, prompter = self._open()
        name = self._checkpoint.model.name
        return {
            "engine": "shared-prefix" if architecture.shares_prefixes else "generate",
            "quantization": self._quantization and require_quantizer(name, self._quantization, self._device),
            "tokenizer": {
                "probe": prompter.probe(),
                "end_ids": sorted(prompter.end_ids),
                "chat_template": prompter.template.source,
            },
        }

    def _load(self) -> tuple["Prompter", Engine]:
        architecture, prompter = self._open()
        with _importing(f"{__package__}.weights"):
            from pytest_modeleval.models.engine.weights import load_engine

        return prompter, load_engine(self._checkpoint, architecture, self._device, self._dtype, self._spread)


def _unseeded(request: Request) -> Request:
    return replace(request, seed=0, decoding=request.decoding.model_copy(update={"seed": 0}))


@contextmanager
def _importing(module: str) -> Iterator[None]:
    """Pause the garbage collector, which takes a third of the time to import torch and transformers."""
    if module in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
