"""The base class of models that answer one request at a time, such as functions and endpoints.

Requests wait in a queue, and up to `concurrency` workers take them from it. The workers are tasks on an
event loop with a thread of its own. The queue and the workers are touched only in that thread: `submit` and
`close`, which any thread may call, only hand their work over to the loop.
"""

import asyncio
import threading
import time
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from pytest_modeleval.errors import ModelError, RunStopped, describe
from pytest_modeleval.models.backend import Model, ModelOptions, backend_for
from pytest_modeleval.records import MAX_REPLY_CHARACTERS, Identity, Reply, Request

DEFAULT_CONCURRENCY = 8
DEFAULT_TIMEOUT = 600.0
"""In seconds."""


def start_loop() -> asyncio.AbstractEventLoop:
    """An event loop on a thread that never delays the exit."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def check_length(reply: Reply) -> Reply:
    """The reply, unless it is too long to store, which raises `ModelError`."""
    if len(reply.output) > MAX_REPLY_CHARACTERS:
        raise ModelError(
            f"the reply has {len(reply.output):,} characters, and the limit is {MAX_REPLY_CHARACTERS:,}"
        )
    return reply


class AsyncModel(Model):
    """Calls `answer` for the requests in order, `concurrency` at a time.

    An exception is that request's error, but a `RunStopped` fails every unfinished and later request too.
    """

    def __init__(self, options: ModelOptions, hash: str | None = None) -> None:
        """`hash` is a digest of whatever code or file makes the model what it is, if there is one."""
        self.identity = Identity(
            name=options.name,
            backend=backend_for(options.name).name,
            hash=hash,
            revision=options.revision,
            quantization=options.quantization,
        )
        self.concurrency = options.concurrency or DEFAULT_CONCURRENCY
        self.timeout = options.timeout or DEFAULT_TIMEOUT
        self._loop = start_loop()
        self._queue: asyncio.Queue[tuple[Request, Future[Reply]]] = asyncio.Queue()
        self._workers: list[asyncio.Task[None]] = []
        self._starting = asyncio.Lock()
        self._stop_reason: str | None = None

    @abstractmethod
    async def answer(self, request: Request) -> Reply:
        """The reply, cut at its first stop string, within `timeout` seconds.

        It is timed for you, unless it has `seconds`.
        """

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        work = [(request, Future[Reply]()) for request in requests]
        self._loop.call_soon_threadsafe(self._accept, work)
        return [future for _, future in work]

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop, "the model was closed")

    def _accept(self, work: list[tuple[Request, Future[Reply]]]) -> None:
        for entry in work:
            self._queue.put_nowait(entry)
        if self._stop_reason is not None:
            self._stop(self._stop_reason)
            return
        new_workers = min(len(work), self.concurrency - len(self._workers))
        for _ in range(new_workers):
            self._workers.append(self._loop.create_task(self._work()))

    def _stop(self, reason: str) -> None:
        """Fail the requests that are under way or queued. The first reason given stands."""
        self._stop_reason = self._stop_reason or reason
        for worker in self._workers:
            worker.cancel()
        while not self._queue.empty():
            _, future = self._queue.get_nowait()
            if future.set_running_or_notify_cancel():
                future.set_exception(RunStopped(self._stop_reason))

    async def _work(self) -> None:
        while self._stop_reason is None:
            # Workers set off one after another. If they started together, their requests would advance in
            # lockstep, and none would be sent until all were ready.
            async with self._starting:
                await asyncio.sleep(0)
            request, future = await self._queue.get()
            # This is false if the caller has cancelled the future.
            if future.set_running_or_notify_cancel():
                await self._answer_into(future, request)

    async def _answer_into(self, future: Future[Reply], request: Request) -> None:
        started = time.perf_counter()
        try:
            reply = check_length(await self.answer(request)).tagged(request.decoding)
        except RunStopped as error:
            future.set_exception(RunStopped(str(error)))
            self._stop(str(error))
        except asyncio.CancelledError:
            future.set_exception(RunStopped(self._stop_reason))
        except Exception as error:
            # A new exception, because the old one's traceback holds HTTP requests, and so API keys.
            future.set_exception(ModelError(describe(error)))
        else:
            future.set_result(replace(reply, seconds=reply.seconds or time.perf_counter() - started))
