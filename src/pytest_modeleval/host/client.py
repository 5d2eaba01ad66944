"""Starts a model host, and matches its answers to the calls they belong to."""

import itertools
import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any, cast

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.host.jobs import STATUS, Job, Status, Trace
from pytest_modeleval.models.backend import Checked, ModelOptions
from pytest_modeleval.records import Identity, Reply
from pytest_modeleval.runs.schema import Speed


class Host:
    """A child process that holds the only copy of a model. If it dies, every call fails with `RunStopped`."""

    def __init__(self, show_output: bool = False) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "pytest_modeleval.host.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if show_output else self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._gone: RunStopped | None = None
        self._counted = (time.monotonic(), 0)
        self.speeds: list[float] = []
        self.peak_memory = self.reused = 0
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._read, self._reap)]
        for thread in self._threads:
            thread.start()

    def open(self, options: ModelOptions) -> Future[Identity]:
        return self._call("open", options)

    def check(self, jobs: Sequence[Job]) -> Future[Checked]:
        return self._call("check", jobs)

    def tool_schemas(self, job: Job) -> Future[tuple[dict[str, Any], ...]]:
        return self._call("tool_schemas", job)

    def forget(self) -> Future[None]:
        return self._call("forget")

    def start(self, run_id: str, fresh: bool, shared: bool) -> Future[None]:
        """`shared`: replies may come from other runs, and go to them."""
        return self._call("start", run_id, fresh, shared)

    def warm_up(self, jobs: Sequence[Job]) -> Future[None]:
        return self._call("warm_up", jobs)

    def trace(self, jobs: Sequence[Job]) -> Future[list[Trace]]:
        return self._call("trace", jobs)

    def submit(self, jobs: Sequence[Job]) -> list[Future[Reply]]:
        numbered = [self._expect() for _ in jobs]
        accepted = self._call("run", {number: job for (number, _), job in zip(numbered, jobs, strict=True)})
        accepted.add_done_callback(self._fail_unless_accepted)
        return [future for _, future in numbered]

    def speed(self) -> Speed | None:
        if len(self.speeds) < 2:
            return None
        low, median, high = (
            round(value, 1) for value in statistics.quantiles(self.speeds, method="inclusive")
        )
        return Speed(median=median, low=low, high=high)

    def close(self) -> None:
        self._fail("the model host was closed")
        self._process.kill()
        for thread in self._threads:
            thread.join(timeout=10)
        for pipe in (self._process.stdin, self._log):
            with suppress(OSError):
                cast(IO[bytes], pipe).close()

    def _expect(self) -> tuple[int, Future[Any]]:
        future: Future[Any] = Future()
        with self._lock:
            number = next(self._numbers)
            if self._gone:
                future.set_exception(self._gone)
            else:
                self._waiting[number] = future
        return number, future

    def _call(self, method: str, *arguments: Any) -> Future[Any]:
        number, future = self._expect()
        calls = cast(IO[bytes], self._process.stdin)
        # A broken pipe means that the host is gone, which the reader reports.
        with self._writing, suppress(OSError, ValueError):
            calls.write(pickle.dumps((number, method, arguments)))
            calls.flush()
        return future

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as answers, suppress(Exception):
            while True:
                number, value, reused = pickle.load(answers)
                self.reused = max(self.reused, reused)
                if number == STATUS:
                    self._note(value)
                    continue
                with self._lock:
                    future = self._waiting.pop(number, None)
                if future:
                    (future.set_exception if isinstance(value, Exception) else future.set_result)(value)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._fail(self._cause_of_death())

    def _reap(self) -> None:
        """Once the host ends, kill the processes that it started, which would hold its pipes open."""
        self._process.wait()
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _cause_of_death(self) -> str:
        status = self._process.returncode
        how = "was killed, perhaps for want of memory" if status == -9 else f"died with status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the model host {how}" + (f"; its last output: {last}" if last else "")

    def _fail_unless_accepted(self, call: Future[None]) -> None:
        if error := call.exception():
            self._fail(str(error))

    def _fail(self, why: str) -> None:
        with self._lock:
            self._gone = self._gone or RunStopped(why)
            waiting, self._waiting = self._waiting, {}
        for future in waiting.values():
            future.set_exception(self._gone)

    def _note(self, status: Status) -> None:
        self.peak_memory = max(self.peak_memory, status.memory_bytes)
        then, tokens = self._counted
        now = time.monotonic()
        if status.tokens > tokens or not tokens:
            self._counted = (now, status.tokens)
        if status.tokens > tokens > 0:
            self.speeds.append((status.tokens - tokens) / (now - then))
