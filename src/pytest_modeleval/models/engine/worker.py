"""The thread that owns the weights."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from pytest_modeleval.errors import ModelError, RunStopped, describe
from pytest_modeleval.models.engine.job import Engine, EngineJob, fail
from pytest_modeleval.records import Reply, Request

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.prompter import Prompter

_SECONDS_TO_LEAVE = 10


class Worker:
    """Starts, and loads the model, when the first request comes."""

    def __init__(self, load: Callable[[], tuple["Prompter", Engine]]) -> None:
        self.tokens_generated = 0
        self._load = load
        self._changed = threading.Condition()
        self._queue: deque[tuple[Request, Future[Reply], bool]] = deque()
        self._unfinished: set[Future[Reply]] = set()
        self._stopped: str | None = None
        self._thread = threading.Thread(target=self._run, name="modeleval-model", daemon=True)

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        futures: list[Future[Reply]] = [Future() for _ in requests]
        with self._changed:
            for request, future in zip(requests, futures, strict=True):
                if self._stopped:
                    fail(future, RunStopped(self._stopped))
                    continue
                self._unfinished.add(future)
                future.add_done_callback(self._forget)
                self._queue.append((request, future, len(requests) == 1))
            if self._queue and self._thread.ident is None:
                atexit.register(self._leave)
                self._thread.start()
            self._changed.notify()
        return futures

    def stop(self, why: str) -> None:
        with self._changed:
            self._stopped = self._stopped or why
            self._queue.clear()
            unfinished = list(self._unfinished)
            self._changed.notify()
        for future in unfinished:
            fail(future, RunStopped(self._stopped))

    def _forget(self, future: Future[Reply]) -> None:
        with self._changed:
            self._unfinished.discard(future)
        if future.cancelled():
            # Until then, `concurrent.futures.wait` does not see a cancelled future as done.
            future.set_running_or_notify_cancel()

    def _leave(self) -> None:
        """End the thread at exit, as the interpreter aborts if it shuts down with one inside torch."""
        self.stop("The process is ending.")
        self._thread.join(_SECONDS_TO_LEAVE)

    def _run(self) -> None:
        try:
            prompter, engine = self._load()
            import torch

            with torch.inference_mode():
                while self._take(prompter, engine):
                    if engine.busy:
                        engine.step()
        except BaseException as error:
            self.stop(str(error) if isinstance(error, RunStopped) else f"The model failed: {describe(error)}")
        finally:
            atexit.unregister(self._leave)

    def _take(self, prompter: "Prompter", engine: Engine) -> bool:
        """Wait for work, hand the engine as much as it has room for, and say whether to go on."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or engine.busy or self._stopped)
            taken = [self._queue.popleft() for _ in range(min(engine.room, len(self._queue)))]
        for request, future, alone in taken:
            if future.done():
                continue
            try:
                encoded = prompter.encode(request)
            except ModelError as error:
                fail(future, error)
            else:
                output = prompter.output(request, encoded)
                engine.add(EngineJob(request, encoded, future, output, prompter.end_ids, self._count, alone))
        return not self._stopped

    def _count(self) -> None:
        self.tokens_generated += 1
