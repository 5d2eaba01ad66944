"""One life of a server: starts it under the `keeper`, waits until it answers, and says why it failed."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import IO, Any, cast

import psutil

from pytest_modeleval.errors import Misuse, RunStopped, brief, describe, excerpt
from pytest_modeleval.models.serving import keeper
from pytest_modeleval.models.serving.flags import masked

LOOPBACK = "127.0.0.1"
PORTS = range(20000, 32768)
"""The system gives none of these to other programs' connections, so it stays free for the server."""
START_SECONDS = 1800.0
"""The largest models take many minutes to load and to compile."""
POLL_SECONDS = 0.1
HEALTH_SECONDS = 30.0
"""SGLang generates a token before it says that it is well."""
LINES_SHOWN = 15
LONGEST_LINE = 400
KILLED = 128 + signal.SIGKILL
"""The keeper's status after SIGKILL, which is what Linux sends when memory runs out."""

_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|bad_alloc|(failed|unable) to allocate|(not enough|insufficient|no available) memory"
    r"|available KV cache memory \(|free memory on device .* is less than",
    re.IGNORECASE,
)
_ERROR = re.compile(r"\w(Error|Exception): |\berror: ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def free_port() -> int:
    # The user's code may have seeded `random`, and two runs would then choose alike.
    for port in random.SystemRandom().sample(PORTS, 100):
        with socket.socket() as trial, suppress(OSError):
            trial.bind((LOOPBACK, port))
            return port
    raise Misuse(f"no port from {PORTS.start} to {PORTS.stop - 1} can be opened on {LOOPBACK} for a server.")


@dataclass(frozen=True)
class Launch:
    name: str
    """The program, as messages call it."""
    command: Sequence[str]
    environment: Mapping[str, str]
    port: int
    secrets: Sequence[str]
    """They are masked in the log, whose end is stored with a run that fails."""
    memory_advice: str
    fatal_warnings: Mapping[str, str]
    """Texts in the log that show a fault although the server starts, each with what to tell the user."""


class ServerProcess:
    def __init__(self, launch: Launch) -> None:
        """Starts the server, and does not wait for it."""
        self._launch = launch
        self._last_lines: deque[str] = deque(maxlen=LINES_SHOWN)
        self._first_error: str | None = None
        """After a worker's error, vLLM and SGLang go on for pages about what followed from it."""
        self._memory_error: str | None = None
        self._warned_of: str | None = None
        self.ended: Future[int] = Future()
        """Gets the server's exit status, once all that it started is gone too."""
        self.ended.set_running_or_notify_cancel()

        self._keeper = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, *launch.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=launch.environment,
            start_new_session=True,
        )
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._wait_for_end, daemon=True).start()

    def wait_until_ready(self, seconds: float) -> None:
        """Raises `RunStopped` if the server ends, or does not answer in time."""
        name, deadline = self._launch.name, time.monotonic() + seconds
        while not (self._listens() and self._is_healthy()):
            if self.ended.done():
                raise self.death("while starting")
            if time.monotonic() > deadline:
                raise self.with_log(
                    f"{name} did not answer on {LOOPBACK}:{self._launch.port} within {seconds:g} s. It must "
                    "run as a child of ours, so not in a container. If it is slow, raise --modeleval-timeout."
                )
            time.sleep(POLL_SECONDS)
        if self._warned_of:
            raise self.with_log(f"{name} {self._warned_of}")

    def post(self, path: str, body: Any, api_key: str | None) -> Any:
        """The JSON that one request gets back, for a check before the server is used. Raises `RunStopped`."""
        headers = {"content-type": "application/json"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        try:
            with closing(HTTPConnection(LOOPBACK, self._launch.port, timeout=START_SECONDS)) as connection:
                connection.request("POST", path, json.dumps(body), headers)
                response = connection.getresponse()
                text = masked(response.read().decode(errors="replace"), self._launch.secrets)
            if response.status == HTTPStatus.OK:
                return json.loads(text)
            problem = f"HTTP {response.status}: {brief(text, LONGEST_LINE)}"
        except (OSError, HTTPException, ValueError) as error:
            problem = describe(error)
        raise self.with_log(f"{self._launch.name} fails on a short prompt: {problem}.")

    def stop(self) -> None:
        """Returns once the server is gone, and its memory is free."""
        cast(IO[bytes], self._keeper.stdin).close()
        with suppress(TimeoutError):
            self.ended.result(keeper.STOP_SECONDS)

    def death(self, when: str) -> RunStopped:
        """The error for a server that has ended."""
        name, status = self._launch.name, self.ended.result()
        if self._memory_error:
            return self.with_log(f"{name} ran out of memory {when}. {self._launch.memory_advice}")
        if status == KILLED:
            return self.with_log(
                f"{name} was killed {when}, perhaps for want of memory. {self._launch.memory_advice}"
            )
        return self.with_log(f"{name} ended with status {status} {when}.")

    def with_log(self, message: str) -> RunStopped:
        lines = list(self._last_lines)
        cause = self._memory_error or self._first_error
        if cause and cause not in lines:
            lines = [cause, "...", *lines]
        if not lines:
            return RunStopped(f"{message} Its log is empty.")
        return RunStopped("\n    ".join([f"{message} The end of its log:", *lines]))

    def _listens(self) -> bool:
        """Whether the port is held by our server. Nothing is sent to it until then.

        Another process may have taken the port since we chose it, and may well be a server of other weights.
        """
        addresses = set()
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._keeper.pid).children(recursive=True):
                with suppress(psutil.Error):
                    for connection in process.net_connections("tcp"):
                        if (
                            connection.status == psutil.CONN_LISTEN
                            and connection.laddr.port == self._launch.port
                        ):
                            addresses.add(connection.laddr.ip)
        if others := addresses - {LOOPBACK}:
            raise self.with_log(
                f"{self._launch.name} listens on {min(others)}, though it was told to use only {LOOPBACK}. "
                "If it is started by a script, have that pass its arguments on unchanged."
            )
        return bool(addresses)

    def _is_healthy(self) -> bool:
        try:
            with closing(HTTPConnection(LOOPBACK, self._launch.port, timeout=HEALTH_SECONDS)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def _read_log(self) -> None:
        with cast(IO[bytes], self._keeper.stdout) as log:
            for data in log:
                # A progress bar writes each of its states after a carriage return.
                line = _COLOUR.sub("", data.decode(errors="replace").rstrip().rpartition("\r")[2])
                if line := masked(line, self._launch.secrets):
                    # pytest's `-s` shows this.
                    print(line, file=sys.stderr)
                    self._note(line)

    def _note(self, line: str) -> None:
        shown = excerpt(line, LONGEST_LINE)
        self._last_lines.append(shown)
        if not self._memory_error and _OUT_OF_MEMORY.search(line):
            self._memory_error = shown
        if not self._first_error and _ERROR.search(line):
            self._first_error = shown
        for warning, meaning in self._launch.fatal_warnings.items():
            if warning in line:
                self._warned_of = meaning

    def _wait_for_end(self) -> None:
        status = self._keeper.wait()
        if status < 0:
            # The keeper was killed, so it could not end the server's workers.
            with suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            status = 128 - status
        self._log_reader.join(timeout=2)
        self.ended.set_result(status)
