"""The base class of models that answer one request at a time, such as functions and endpoints.

Requests wait in a queue, and up to `concurrency` workers take them from it. They wait in *batches*, which
hold one request each unless a subclass can answer several in one go. The workers are tasks on an event loop
with a thread of its own. The queue and the workers are touched only in that thread: `submit` and `close`,
which any thread may call, only hand their work over to the loop.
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

_Batch = list[tuple[Request, Future[Reply]]]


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
        self._queue: asyncio.Queue[_Batch] = asyncio.Queue()
        self._workers: list[asyncio.Task[None]] = []
        self._starting = asyncio.Lock()
        self._stop_reason: str | None = None

    @abstractmethod
    async def answer(self, request: Request) -> Reply:
        """The reply, cut at its first stop string, within `timeout` seconds.

        It is timed for you, unless it has `seconds`.
        """

    def batches(self, requests: Sequence[Request]) -> list[list[int]]:
        """The positions of the requests that `answer_batch` is to get together."""
        return [[position] for position in range(len(requests))]

    async def answer_batch(self, requests: Sequence[Request]) -> list[Reply]:
        """If it fails for several requests, it is called again for each alone, to find which is at fault."""
        return [await self.answer(request) for request in requests]

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        work = [(request, Future[Reply]()) for request in requests]
        batches = [[work[position] for position in batch] for batch in self.batches(requests)]
        self._loop.call_soon_threadsafe(self._accept, batches)
        return [future for _, future in work]

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop, "the model was closed")

    def _accept(self, batches: list[_Batch]) -> None:
        for batch in batches:
            self._queue.put_nowait(batch)
        if self._stop_reason is not None:
            self._stop(self._stop_reason)
            return
        new_workers = min(len(batches), self.concurrency - len(self._workers))
        for _ in range(new_workers):
            self._workers.append(self._loop.create_task(self._work()))

    def _stop(self, reason: str) -> None:
        """Fail the requests that are under way or queued. The first reason given stands."""
        self._stop_reason = self._stop_reason or reason
        for worker in self._workers:
            worker.cancel()
        while not self._queue.empty():
            _fail(_still_wanted(self._queue.get_nowait()), RunStopped, self._stop_reason)

    async def _work(self) -> None:
        while self._stop_reason is None:
            # Workers set off one after another. If they started together, their requests would advance in
            # lockstep, and none would be sent until all were ready.
            async with self._starting:
                await asyncio.sleep(0)
            if batch := _still_wanted(await self._queue.get()):
                await self._answer_into(batch)

    async def _answer_into(self, batch: _Batch) -> None:
        started = time.perf_counter()
        try:
            if self._stop_reason is not None:
                raise RunStopped(self._stop_reason)
            replies = list(map(check_length, await self.answer_batch([request for request, _ in batch])))
        except RunStopped as error:
            _fail(batch, RunStopped, str(error))
            self._stop(str(error))
        except asyncio.CancelledError:
            _fail(batch, RunStopped, self._stop_reason)
        except Exception as error:
            if len(batch) == 1:
                # A new exception, because the old one's traceback holds HTTP requests, and so API keys.
                _fail(batch, ModelError, describe(error))
                return
            for entry in batch:
                await self._answer_into([entry])
        else:
            seconds = time.perf_counter() - started
            for (request, future), reply in zip(batch, replies, strict=True):
                timed = reply if reply.seconds else replace(reply, seconds=seconds)
                future.set_result(timed.tagged(request.decoding))


def _still_wanted(batch: _Batch) -> _Batch:
    """The batch, less what its callers have cancelled. The rest can no longer be cancelled."""
    return [(request, future) for request, future in batch if future.set_running_or_notify_cancel()]


def _fail(batch: _Batch, kind: type[Exception], reason: str | None) -> None:
    for _, future in batch:
        future.set_exception(kind(reason))
