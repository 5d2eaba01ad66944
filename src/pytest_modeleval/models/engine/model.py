"""A checkpoint as a `Model`: its identity, and the thread that loads its weights and serves requests.

Importing torch takes seconds, and loading weights takes more. A run whose replies are all cached needs
neither. So a `LocalModel` loads the weights at its first request, and takes what it can from the *memo*, a
cache on disk for small facts: `memo(key, compute)` returns the JSON value that an earlier run stored under
`key`, or else calls `compute` and stores its result.

A large checkpoint that was not seen before must be hashed before anything is known of it. Its replies are
unlikely to be cached, so that time is used to import the libraries, and then to load the weights after all.
"""

import atexit
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, describe
from pytest_modeleval.models.backend import Checked, Memo, Model, ModelOptions
from pytest_modeleval.models.checkpoint.identity import start_hashing, wait_until_settled
from pytest_modeleval.models.checkpoint.reader import CheckpointReader, gc_paused_to_import
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels
from pytest_modeleval.models.engine.job import Engine, EngineJob, fail_future
from pytest_modeleval.models.engine.support import (
    can_share_prefixes,
    choose_device,
    memory_to_spread_over,
    quantizer_versions,
    require_quantizer,
)
from pytest_modeleval.records import Identity, Reply, Request, Tokenizer, digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint
    from pytest_modeleval.models.checkpoint.prompter import Prompter

ENGINE_VERSION = 7
"""Caches are keyed on this. Raise it with any change that can alter a checkpoint's reply or a refusal.

That includes changes to `models/checkpoint/`. Then run `python -m tests.models.engine.recording`.
"""

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft")
"""Caches are keyed on the versions of these too."""

_SHORT_REPLY = 16
"""For replies of at most so many tokens, most of the work is in reading the prompts."""

_SECONDS_TO_EXIT = 10
"""How long the process waits, as it ends, for the worker to finish its step."""

_early_readers: list[CheckpointReader] = []
"""What `open_early` has read, which may hold a loaded tokenizer."""


class LocalModel(Model):
    """A transformers checkpoint or a LoRA adapter, from a folder or the hub, run in this process."""

    def __init__(self, options: ModelOptions, memo: Memo, checkpoint: "Checkpoint | None" = None) -> None:
        """Give the `checkpoint` if it has been found already, which for a name on the hub takes a request."""
        versions = _code_versions(options.name)
        self._checkpoint = checkpoint = checkpoint or _find(options)
        is_hashing = start_hashing(checkpoint, memo)
        with gc_paused_to_import("torch"):
            self._device, self._dtype = choose_device(options, memo)
        self._spread = memory_to_spread_over(self._device, checkpoint.weight_bytes(self._dtype), memo)
        self._quantization = checkpoint.quantization()
        if self._quantization:
            # Whether it can run at all depends on these, and that answer is cached.
            versions += [self._device, quantizer_versions()]
        self._reader = _early_one_if_alike(CheckpointReader(checkpoint, versions, memo))
        self._alone = options.alone
        self._worker = _Worker(self._load)
        self._early_weights: Any = None
        if is_hashing:
            self._load_while_hashing(options, memo)

        facts = memo(["local model", self._reader.key], self._read_facts)
        named = checkpoint.adapter or checkpoint.model
        kind_of_device = self._device.partition(":")[0]
        self.identity = Identity(
            name=named.name,
            backend="transformers",
            hash=self._reader.hashes.whole,
            commit=named.commit,
            base=checkpoint.model.name if checkpoint.adapter else None,
            device=kind_of_device,
            dtype=self._dtype,
            quantization=facts["quantization"],
            engine="generate" if self._spread else facts["engine"],
            tokenizer=Tokenizer(hash=self._reader.hashes.tokenizer, **facts["tokenizer"]),
        )
        # `_spread` is left out on purpose, as are the batch and the make of GPU. It chooses the engine, and
        # whether a float32 adapter is merged, and either way the same numbers are computed, up to rounding.
        self.cache_key = digest([self._reader.key, kind_of_device, self._dtype])

    @property
    def tokens_generated(self) -> int:
        return self._worker.tokens_generated

    @property
    def decode_steps(self) -> str | None:
        """As `Manifest.decode_steps`."""
        return self._worker.decode_steps

    def check(self, requests: Sequence[Request]) -> Checked:
        return self._reader.check(requests)

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        return self._worker.submit(requests)

    def close(self) -> None:
        self._worker.stop("The model was closed.")

    def memory_share(self) -> float:
        with gc_paused_to_import("torch"):
            import torch

            from pytest_modeleval.models.engine.hardware import free_memory

        return self._checkpoint.weight_bytes(self._dtype) / max(1, free_memory(torch.device(self._device)))

    def _read_facts(self) -> dict[str, Any]:
        """The parts of the identity that only transformers can tell, as JSON values for `memo`."""
        architecture = self._reader.prompter().architecture
        method = None
        if self._quantization:
            method = require_quantizer(self._checkpoint.model.name, self._quantization, self._device)
        return {
            "engine": "shared-prefix" if can_share_prefixes(architecture) else "generate",
            "quantization": method,
            "tokenizer": self._reader.describe_tokenizer(),
        }

    def _load_while_hashing(self, options: ModelOptions, memo: Memo) -> None:
        """On this thread, since the user's code is imported next, and may load a model of its own."""
        _import_engine()
        wait_until_settled(self._checkpoint)
        # This loads the tokenizer, and refuses a quantizer that must not run.
        self._read_facts()
        if options.runs_first and start_hashing(self._checkpoint, memo):
            # If the run gets that far, the worker will meet the same fault, and report it.
            with suppress(Exception):
                self._early_weights = self._load_weights()

    def _load_weights(self) -> Any:
        architecture = self._reader.prompter().architecture
        _import_engine()
        from pytest_modeleval.models.engine.weights import load_weights

        return load_weights(self._checkpoint, architecture, self._device, self._dtype, self._spread)

    def _load(self, writes_little: bool = False) -> tuple["Prompter", Engine]:
        model, self._early_weights = self._early_weights, None
        if model is None:
            model = self._load_weights()
        from pytest_modeleval.models.engine.weights import make_engine

        prompter = self._reader.prompter()
        engine = make_engine(
            model,
            self._checkpoint,
            prompter.architecture,
            self._dtype,
            self._spread,
            self._alone,
            writes_little,
        )
        return prompter, engine


def open_early(options: ModelOptions, memo: Memo, will_generate: bool) -> None:
    """Hash the checkpoint and, if its replies cannot all be cached, import what will run it."""
    checkpoint = _find(options)
    if start_hashing(checkpoint, memo):
        _import_engine()
        if start_hashing(checkpoint, memo):
            # To wait for it would keep the weights from loading meanwhile, once the options are settled.
            return
    _early_readers.append(LocalModel(options, memo, checkpoint)._reader)
    # It took transformers only if the cache knew nothing of this checkpoint.
    if will_generate or "transformers" in sys.modules:
        _import_engine()


def _find(options: ModelOptions) -> "Checkpoint":
    # This needs safetensors. It is imported late, so that `_code_versions` can name a missing library.
    from pytest_modeleval.models.checkpoint.files import find_checkpoint

    hide_hub_kernels()
    return find_checkpoint(options)


def _early_one_if_alike(reader: CheckpointReader) -> CheckpointReader:
    """The reader from `open_early`, if that found the same files, with the same stamps and hashes."""
    for early in _early_readers:
        if (early.checkpoint, early.key) == (reader.checkpoint, reader.key):
            return early
    return reader


def _import_engine() -> None:
    """torch, and transformers' code for models. These take most of the time that a run needs to start."""
    module = f"{__package__}.weights"
    with gc_paused_to_import(module):
        import_module(module)


def _code_versions(model_name: str) -> list[Any]:
    """Our version and the libraries'. Raises `Misuse` if one of them is not installed."""
    try:
        return [ENGINE_VERSION, *map(version, _LIBRARIES)]
    except PackageNotFoundError as error:
        raise Misuse(
            f"{model_name}: not a stored run or a .jsonl file, and running a checkpoint needs "
            f"{error.name}. Check the name, or install pytest-modeleval with its extra [hf]."
        ) from None


class _Submission(NamedTuple):
    request: Request
    future: Future[Reply]


class _Worker:
    """The one thread that touches the weights. It starts, and loads them, when the first request comes.

    Any thread may submit requests. The worker moves them from its queue to the engine as the engine has room,
    and steps the engine for as long as it has work. A `ModelError` in tokenizing fails that one request. Any
    other error stops the worker, and fails every unfinished and later request with `RunStopped`.
    """

    def __init__(self, load: Callable[[bool], tuple["Prompter", Engine]]) -> None:
        self.tokens_generated = 0
        self.decode_steps: str | None = None
        self._load = load
        self._thread = threading.Thread(target=self._run, name="modeleval-model", daemon=True)
        self._changed = threading.Condition()
        """Guards the three attributes below, and wakes the thread."""
        self._queue: deque[_Submission] = deque()
        self._unfinished: set[Future[Reply]] = set()
        self._stop_reason: str | None = None

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        futures: list[Future[Reply]] = [Future() for _ in requests]
        with self._changed:
            for request, future in zip(requests, futures, strict=True):
                if self._stop_reason:
                    fail_future(future, RunStopped(self._stop_reason))
                    continue
                self._unfinished.add(future)
                future.add_done_callback(self._forget)
                self._queue.append(_Submission(request, future))
            never_started = self._thread.ident is None
            if self._queue and never_started:
                atexit.register(self._stop_at_exit)
                self._thread.start()
            self._changed.notify()
        return futures

    def stop(self, reason: str) -> None:
        """Fail all that is unfinished, without waiting for the thread. The first reason given is kept."""
        with self._changed:
            self._stop_reason = self._stop_reason or reason
            self._queue.clear()
            unfinished = list(self._unfinished)
            self._changed.notify()
        for future in unfinished:
            fail_future(future, RunStopped(self._stop_reason))

    def _forget(self, future: Future[Reply]) -> None:
        with self._changed:
            self._unfinished.discard(future)
        if future.cancelled():
            # Without this, `concurrent.futures.wait` does not see a cancelled future as done.
            future.set_running_or_notify_cancel()

    def _stop_at_exit(self) -> None:
        """The interpreter aborts if it shuts down while a thread is inside torch."""
        self.stop("The process is ending.")
        self._thread.join(_SECONDS_TO_EXIT)

    def _run(self) -> None:
        try:
            prompter, engine = self._load(self._queue_writes_little())
            import torch

            with torch.inference_mode():
                while True:
                    self._add_jobs(self._wait_for_work(engine), prompter, engine)
                    if self._stop_reason:
                        break
                    self.decode_steps = getattr(engine, "decode_steps", None)
                    if engine.busy:
                        engine.step()
        except RunStopped as error:
            self.stop(str(error))
        except BaseException as error:
            self.stop(f"The model failed: {describe(error)}")
        finally:
            atexit.unregister(self._stop_at_exit)

    def _queue_writes_little(self) -> bool:
        """Whether the first requests are all for scores or short replies. They are mostly the whole run."""
        with self._changed:
            requests = [submission.request for submission in self._queue]
        return all(each.continuations or each.decoding.max_new_tokens <= _SHORT_REPLY for each in requests)

    def _wait_for_work(self, engine: Engine) -> list[_Submission]:
        """Sleep while there is nothing to do. Then take as much from the queue as the engine has room for."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or engine.busy or self._stop_reason)
            return [self._queue.popleft() for _ in range(min(engine.room, len(self._queue)))]

    def _add_jobs(self, submissions: list[_Submission], prompter: "Prompter", engine: Engine) -> None:
        """Encode on this thread, between steps, so that no race decides which jobs share a batch."""
        wanted = [submission for submission in submissions if not submission.future.done()]
        results = prompter.encode_all([submission.request for submission in wanted])
        for (request, future), encoded in zip(wanted, results, strict=True):
            if isinstance(encoded, ModelError):
                fail_future(future, encoded)
                continue
            output = prompter.output(request, encoded)
            engine.add(EngineJob(request, encoded, future, output, prompter.end_ids, self._count_token))

    def _count_token(self) -> None:
        self.tokens_generated += 1
