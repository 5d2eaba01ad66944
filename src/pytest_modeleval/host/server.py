"""The host's own side: answers the calls that arrive on standard input, until it closes."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, BinaryIO

import psutil

from pytest_modeleval.cache import Cache, cache_folder
from pytest_modeleval.errors import Misuse, ModelError, RunStopped, describe
from pytest_modeleval.host.cached_model import CachedModel, forget
from pytest_modeleval.host.jobs import STATUS, Job, Status, Trace
from pytest_modeleval.host.play import check_job, first_request, play
from pytest_modeleval.models.asynchronous import DEFAULT_CONCURRENCY
from pytest_modeleval.models.backend import Checked, Model, ModelOptions, check_requests, open_model
from pytest_modeleval.records import Identity, Reply, Request

PLAYED_AT_ONCE = 128
STATUS_SECONDS = 0.5


class Server:
    model: Model
    cached: CachedModel

    def __init__(self, answers: BinaryIO) -> None:
        self.answers = answers
        self.sending = threading.Lock()
        self.cache = Cache(cache_folder())

    def open(self, options: ModelOptions) -> Identity:
        self.model = open_model(options, self.cache.memo)
        self.timeout = options.timeout
        self.concurrency = options.concurrency or DEFAULT_CONCURRENCY
        self.players = ThreadPoolExecutor(max(PLAYED_AT_ONCE, options.concurrency or 0))
        # More of them would wait for each other in the user's code, and that wait would be timed.
        self.timed_players = ThreadPoolExecutor(self.concurrency)
        return self.model.identity

    def check(self, jobs: Sequence[Job]) -> Checked:
        for job in jobs:
            check_job(job)
        return check_requests(self.model, [first_request(job) for job in jobs])

    def tool_schemas(self, job: Job) -> tuple[dict[str, Any], ...]:
        return first_request(job).tools

    def forget(self) -> None:
        forget(self.model, self.cache)

    def start(self, run_id: str, fresh: bool, shared: bool) -> None:
        self.cached = CachedModel(self.model, self.cache, run_id, fresh, shared)
        threading.Thread(target=self._report_status, daemon=True).start()

    def run(self, jobs: dict[int, Job]) -> None:
        """Start the jobs. Each is answered under its own number."""
        single = {number: job.request for number, job in jobs.items() if job.is_single_call}
        futures = dict(zip(single, self.cached.submit(list(single.values())), strict=True))
        for number, job in jobs.items():
            future = futures.get(number) or self._players(job).submit(play, job, self._ask, self.timeout)
            future.add_done_callback(partial(self._finish, number, job))

    def trace(self, jobs: Sequence[Job]) -> list[Trace]:
        """Run the jobs to their ends, and keep each call's reply as the model gave it."""
        futures = [self._players(job).submit(self._trace, job) for job in jobs]
        return [future.result() for future in futures]

    def warm_up(self, jobs: Sequence[Job]) -> None:
        """Run each timed job as many times at once as the run will, and drop the replies.

        First calls load weights, open connections and fill a pipeline's indexes, and none of that is latency.
        One job is repeated, so that a server's own cache learns as little as it can of the suite.
        """
        for job in jobs:
            self.trace([job] * self.concurrency)

    def status(self) -> Status:
        tokens = getattr(self.model, "tokens_generated", self.cached.output_tokens)
        return Status(tokens, psutil.Process().memory_info().rss)

    def call(self, number: int, method: str, arguments: Sequence[Any]) -> None:
        function: Callable[..., Any] = getattr(self, method)
        try:
            self._send(number, function(*arguments))
        except (Misuse, RunStopped) as error:
            self._send(number, type(error)(str(error)))
        except BaseException as error:
            traceback.print_exc()
            self._send(number, RunStopped(f"the model host failed: {describe(error)}"))

    def _ask(self, request: Request) -> Reply:
        return self.cached.submit([request])[0].result()

    def _players(self, job: Job) -> ThreadPoolExecutor:
        return self.timed_players if job.request.timed else self.players

    def _trace(self, job: Job) -> Trace:
        calls: list[Reply] = []

        def ask(request: Request) -> Reply:
            calls.append(reply := self._ask(request))
            return reply

        try:
            reply = ask(job.request) if job.is_single_call else play(job, ask, self.timeout)
        except (RunStopped, Misuse) as error:
            raise RunStopped(str(error)) from None
        except BaseException as error:
            reply = _failed(error)
        return Trace(job, reply, calls)

    def _finish(self, number: int, job: Job, future: Future[Reply]) -> None:
        try:
            # A job that was played has had each of its calls read already.
            self._send(number, job.read(future.result()) if job.is_single_call else future.result())
        except (RunStopped, Misuse) as error:
            self._send(number, RunStopped(str(error)))
        except BaseException as error:
            self._send(number, _failed(error))

    def _report_status(self) -> None:
        while True:
            time.sleep(STATUS_SECONDS)
            self._send(STATUS, self.status())

    def _send(self, number: int, value: Any) -> None:
        reused = self.cached.reused if hasattr(self, "cached") else 0
        data = pickle.dumps((number, value, reused))
        with self.sending:
            self.answers.write(data)
            self.answers.flush()


def _failed(error: BaseException) -> Reply:
    if not isinstance(error, ModelError):
        traceback.print_exception(error)
    return Reply(error=describe(error))


def main() -> None:
    # Users' code prints and reads input; neither may touch the pipes.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    server = Server(answers)
    # This thread only reads, so it sees the pipe close however busy the model is.
    in_turn = ThreadPoolExecutor(1)
    try:
        while True:
            in_turn.submit(server.call, *pickle.load(calls))
    finally:
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


if __name__ == "__main__":
    main()
