"""The host's own side: answers the calls that arrive on standard input, until that closes.

The main thread only reads calls. A second thread carries them out, one at a time and in order. Jobs of one
call go straight to the model, all together, so that it can batch them. Each other job runs in a thread, as
a caller in `rounds`, and waits there for each of its calls. So does every job of a model that keeps its
conversations.

The model that plays a simulated user has a host of its own, which this one starts. It ends with this one.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, TypeVar

import psutil

from pytest_modeleval.cache import Cache, cache_folder
from pytest_modeleval.errors import Misuse, ModelError, RunStopped, describe
from pytest_modeleval.host.cached_model import CachedModel, forget
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.conversations import converse, with_new_id
from pytest_modeleval.host.jobs import Ask, Job, Trace
from pytest_modeleval.host.multi_call import check_job, first_request, pipeline_remembers, run_job
from pytest_modeleval.host.protocol import NOTICE, STATUS, Answer, Call, Status
from pytest_modeleval.host.rounds import CALLERS_AT_ONCE, Caller, Pool, Rounds
from pytest_modeleval.models.asynchronous import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from pytest_modeleval.models.backend import (
    Checked,
    Model,
    ModelOptions,
    SharesMemory,
    StartsServer,
    backend_for,
    backend_of,
    batches_change_replies,
    check_requests,
    keeps_conversations,
    open_model,
)
from pytest_modeleval.models.user_code import in_thread
from pytest_modeleval.records import Identity, Reply, Request

T = TypeVar("T")

CONVERSATIONS_ON_A_GPU = 512
"""So many run at once, if they run none of the user's code. More would fit, but each takes a thread."""
STATUS_SECONDS = 0.5


class Server:
    """Carries out calls. The methods that they name are described in `client.Host`."""

    def __init__(self, answers: BinaryIO) -> None:
        self._answers = answers
        self._write_lock = threading.Lock()
        self._cache = Cache(cache_folder())
        self._model: Model
        self._cached_model: CachedModel | None = None
        self._user: Host | None = None
        self._identities: list[Identity] = []
        """The model's, and the simulated user's."""

    def handle(self, call: Call) -> None:
        method: Callable[..., Any] = getattr(self, call.method)
        try:
            self._send(call.number, method(*call.arguments))
        except (Misuse, RunStopped) as error:
            self._send(call.number, type(error)(str(error)))
        except BaseException as error:
            traceback.print_exc()
            self._send(call.number, RunStopped(f"the model host failed: {describe(error)}"))

    def open_early(self, options: ModelOptions, will_generate: bool) -> None:
        open_early = backend_for(options.name).open_early
        assert open_early
        # `open` will meet the same fault, and report it.
        with suppress(Exception):
            open_early(options, self._cache.memo, will_generate)

    def use_path(self, folders: Sequence[str]) -> None:
        sys.path[:] = dict.fromkeys([*folders, *sys.path])
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)

    def open(self, options: ModelOptions) -> Identity:
        self._model = open_model(options, self._cache.memo)
        self._timeout = options.timeout
        self._concurrency = options.concurrency or DEFAULT_CONCURRENCY
        self._identities = [self._model.identity]
        return self._model.identity

    def keeps_conversations(self) -> bool:
        return keeps_conversations(self._model)

    def concurrency(self) -> int | None:
        if backend_of(self._model.identity).runs_here:
            return None
        return getattr(self._model, "concurrency", self._concurrency)

    def batches_change_replies(self) -> bool:
        return any(map(batches_change_replies, self._identities))

    def memory_share(self) -> float:
        return self._model.memory_share() if isinstance(self._model, SharesMemory) else 1.0

    def open_user(self, options: ModelOptions, samples: Sequence[Job]) -> Identity:
        self._user = Host(show_output=True)
        try:
            identity = self._user.open(options).result()
            checked = self._user.check(samples).result()
            # Each baseline has a user too, and they run one after another.
            self._user.unload().result()
        except RunStopped as error:
            raise Misuse(f"the simulated user {options.name} cannot be opened: {error}") from None
        for position, why in checked.refused.items():
            raise Misuse(f"{samples[position].key.suite}: the simulated user: {why}")
        self._identities.append(identity)
        return identity.model_copy(update={"unsent": checked.unsent})

    def start_user(self, run_id: str, fresh: bool) -> None:
        if self._user:
            self._user.start(run_id, fresh, shared=True).result()

    def check(self, jobs: Sequence[Job]) -> Checked:
        for job in jobs:
            check_job(job)
        return check_requests(self._model, [first_request(job) for job in jobs])

    def tool_schemas(self, job: Job) -> tuple[dict[str, Any], ...]:
        return first_request(job).tools

    def unload(self) -> None:
        if isinstance(self._model, StartsServer):
            self._model.unload()

    def has_failed(self) -> bool:
        return isinstance(self._model, StartsServer) and self._model.has_failed()

    def forget(self) -> None:
        forget(self._model, self._cache)

    def start(self, run_id: str, fresh: bool, shared: bool) -> None:
        self._cached_model = CachedModel(self._model, self._cache, run_id, fresh, shared)
        self._rounds = Rounds(self._identities, partial(self._send, NOTICE), self._timeout or DEFAULT_TIMEOUT)
        self._pool = self._wide_pool = self._rounds.pool(max(CALLERS_AT_ONCE, self._concurrency))
        if self._model.identity.device == "cuda":
            self._wide_pool = self._rounds.pool(CONVERSATIONS_ON_A_GPU)
        # Any more timed jobs would wait for each other in the user's code, and that wait would be timed.
        # Any more conversations would only be left open, and be lost if the run stopped.
        self._narrow_pool = self._rounds.pool(self._concurrency)
        threading.Thread(target=self._keep_sending_status, daemon=True).start()

    def run(self, jobs: dict[int, Job]) -> None:
        """Start the jobs. Each is answered under its own number, when it ends."""
        single_calls = {number: job for number, job in jobs.items() if job.is_single_call}
        if keeps_conversations(self._model):
            single_calls = {}
        futures = self._submit(list(single_calls.values()))
        for (number, job), future in zip(single_calls.items(), futures, strict=True):
            future.add_done_callback(partial(self._send_reply, number, job))

        others = {number: job for number, job in jobs.items() if number not in single_calls}
        if futures and others and self._rounds.holds_calls:
            # The single calls are a round of their own. Further calls to the host must not wait for it.
            in_thread(partial(self._run_as_callers_after, futures, others))
        else:
            self._run_as_callers(others)

    def trace(self, jobs: Sequence[Job]) -> list[Trace]:
        # A pipeline that remembers must hear only the run's own conversations, so the model is asked bare.
        jobs = [replace(job, pipeline=None) if pipeline_remembers(job) else job for job in jobs]
        with self._rounds.paused():
            futures = [self._start_caller(self._trace_job, job) for job in jobs]
        return [future.result() for future in futures]

    def warm_up(self, jobs: Sequence[Job]) -> None:
        """Run each timed job as many times at once as the run will.

        First calls load weights, open connections and fill a pipeline's indexes, and none of that is latency.
        One job is repeated, so that a server's own cache learns as little as it can of the suite.
        """
        for job in jobs:
            self.trace([job] * self._concurrency)

    def _submit(self, jobs: Sequence[Job]) -> list[Future[Reply]]:
        """Hand jobs of one call each to the model."""
        assert self._cached_model, "`start` comes before any job"
        return self._cached_model.submit([job.request for job in jobs])

    def _run_as_callers(self, jobs: dict[int, Job]) -> None:
        with self._rounds.paused():
            for number, job in jobs.items():
                future = self._start_caller(self._run_job, job)
                future.add_done_callback(partial(self._send_reply, number, job))

    def _run_as_callers_after(self, futures: Sequence[Future[Reply]], jobs: dict[int, Job]) -> None:
        wait(futures)
        try:
            self._run_as_callers(jobs)
        except Exception as error:
            # As when no more threads may start. `run` has returned, so it cannot report this.
            for number in jobs:
                self._send(number, RunStopped(f"the model host failed: {describe(error)}"))

    def _start_caller(self, work: Callable[[Job, Caller], T], job: Job) -> Future[T]:
        return self._rounds.start(self._pool_for(job), job.key, partial(work, job))

    def _pool_for(self, job: Job) -> Pool:
        if job.request.timed or keeps_conversations(self._model) or pipeline_remembers(job):
            return self._narrow_pool
        return self._pool if job.runs_users_code else self._wide_pool

    def _run_job(self, job: Job, caller: Caller) -> Reply:
        if keeps_conversations(self._model):
            assert self._cached_model
            return converse(self._cached_model, job, partial(self._play, caller))
        if pipeline_remembers(job):
            job = with_new_id(job)
        return self._play(caller, job, partial(caller.ask, self._submit))

    def _play(self, caller: Caller, job: Job, ask: Ask) -> Reply:
        if job.is_single_call:
            return ask(job.request)
        ask_user = partial(caller.ask, self._user.submit) if self._user else None
        return run_job(job, ask, self._timeout, ask_user, self._rounds.end)

    def _trace_job(self, job: Job, caller: Caller) -> Trace:
        calls: list[Reply] = []

        def ask_and_record(request: Request) -> Reply:
            reply = caller.ask(self._submit, request)
            calls.append(reply)
            return reply

        try:
            reply = job.with_transcript(self._play(caller, job, ask_and_record))
        except (RunStopped, Misuse) as error:
            raise RunStopped(str(error)) from None
        except BaseException as error:
            reply = _error_reply(error)
        return Trace(job, reply, calls)

    def _send_reply(self, number: int, job: Job, future: Future[Reply]) -> None:
        try:
            reply = future.result()
            # `run_job` has done this for each call of the other jobs.
            if job.is_single_call:
                reply = job.with_transcript(job.restore_opening_tag(reply))
            self._send(number, reply)
        except (RunStopped, Misuse) as error:
            self._send(number, RunStopped(str(error)))
        except BaseException as error:
            self._send(number, _error_reply(error))

    def _keep_sending_status(self) -> None:
        assert self._cached_model
        while True:
            time.sleep(STATUS_SECONDS)
            # A model that counts tokens as it generates them shows progress before any reply has ended.
            tokens = getattr(self._model, "tokens_generated", self._cached_model.output_tokens)
            self._send(STATUS, Status(tokens, psutil.Process().memory_info().rss))

    def _send(self, number: int, value: Any) -> None:
        reused = self._cached_model.reused if self._cached_model else 0
        decode_steps = getattr(self._model, "decode_steps", None) if self._cached_model else None
        data = pickle.dumps(Answer(number, value, reused, decode_steps))
        with self._write_lock:
            self._answers.write(data)
            self._answers.flush()


def _error_reply(error: BaseException) -> Reply:
    # A `ModelError` explains itself. Any other is unexpected, so its traceback goes to the log.
    if not isinstance(error, ModelError):
        traceback.print_exception(error)
    return Reply(error=describe(error))


def _take_over_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """The pipes for calls and answers. The user's code then reads nothing, and prints to standard error."""
    stdin, stdout, stderr = 0, 1, 2
    calls = os.fdopen(os.dup(stdin), "rb")
    answers = os.fdopen(os.dup(stdout), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), stdin)
    os.dup2(stderr, stdout)
    return calls, answers


def main() -> None:
    calls, answers = _take_over_standard_streams()
    server = Server(answers)
    # This thread only reads, so it sees the pipe close however busy the model is.
    handler = ThreadPoolExecutor(1)
    try:
        while True:
            handler.submit(server.handle, pickle.load(calls))
    finally:
        # pytest has gone. End at once, with every process that the user's code started.
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


if __name__ == "__main__":
    main()
