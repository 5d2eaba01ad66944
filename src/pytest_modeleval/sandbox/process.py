"""Runs one command in the sandbox, and stops it at a limit.

The kernel enforces the limits on processes, on files, and on each process's memory. The rest are watched
from here: the time, the size of the output, and the memory of all the processes together.
"""

import json
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

from pytest_modeleval import files
from pytest_modeleval.cache import Codec, get_or_make
from pytest_modeleval.errors import Misuse
from pytest_modeleval.sandbox.bubblewrap import MIB, STARTED, Limits, Tools, sandbox_prefix

WATCH_SECONDS = 0.1
CHUNK_BYTES = 2**16
SIGNALLED = 128
"""A command that signal n ended has this status, plus n."""
XDIST_CONTROLLER = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else None
"""In a worker, its parent's id. A worker outlives a killed pytest for a while, and its sandbox must not."""


class SandboxError(Misuse):
    """The command never started, so nothing is known about the code."""


@dataclass(frozen=True)
class Finished:
    """How a command ended, and what it wrote."""

    status: int
    stdout: bytes
    stderr: bytes
    limit: str | None = None
    """The limit that stopped it, as in "hit the time limit of 60 s"."""

    @property
    def out(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def ending(self) -> str:
        """The status in words, as in "was killed by SIGSEGV"."""
        signal_number = self.status - SIGNALLED
        if signal_number in set(signal.Signals):
            return f"was killed by {signal.Signals(signal_number).name}"
        return f"exited with status {self.status}"


def run(command: Sequence[str], tools: Tools, limits: Limits, stdin: bytes = b"") -> Finished:
    """Run `command` in an empty folder that lives in memory, and vanishes with it."""
    with subprocess.Popen(
        [*sandbox_prefix(tools, limits), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # bwrap's --clearenv would not do: the sandbox's first process keeps what it was given.
        env={},
        bufsize=0,
    ) as process:
        try:
            supervisor = _Supervisor(process, stdin, limits)
            limit = supervisor.wait()
        except BaseException:
            process.kill()
            raise
    stdout, stderr = bytes(supervisor.stdout), bytes(supervisor.stderr)
    if not stdout.startswith(STARTED):
        raise SandboxError(
            f"the sandbox did not start: {limit or stderr.decode(errors='replace').strip()[:500]}. "
            "It needs bubblewrap 0.8 or later and permission to make namespaces; no code runs without it."
        )
    # A negative status is that of bwrap itself, and not of the command inside.
    if process.returncode < 0 and limit is None:
        raise SandboxError(f"the sandbox was killed from outside, by signal {-process.returncode}.")
    if process.returncode == SIGNALLED + signal.SIGXFSZ:
        limit = f"hit the file size limit of {limits.disk // MIB} MiB"
    return Finished(process.returncode, stdout.removeprefix(STARTED), stderr, limit)


def run_cached(command: Sequence[str], tools: Tools, limits: Limits, stdin: str) -> Finished:
    """Like `run`, for a command whose input and output are text. The result is cached."""
    return get_or_make(
        ["sandbox", tools.version, dict(tools.environment), command, astuple(limits), stdin],
        lambda: run(command, tools, limits, files.encode(stdin)),
        Codec(_encode, _decode),
        can_keep=_ended_by_itself,
    )


def _ended_by_itself(finished: Finished) -> bool:
    """A command that was stopped or killed might do better next time: a busy machine may be to blame."""
    return finished.limit is None and finished.status != SIGNALLED + signal.SIGKILL


def _encode(finished: Finished) -> bytes:
    return json.dumps([finished.status, finished.out, finished.err]).encode()


def _decode(data: bytes) -> Finished:
    status, out, err = json.loads(data)
    return Finished(status, out.encode(), err.encode())


class _Supervisor:
    """Feeds a process its input, collects its output, and kills it when it passes a limit."""

    def __init__(self, process: "subprocess.Popen[bytes]", stdin: bytes, limits: Limits) -> None:
        self._process = process
        self._limits = limits
        self._unsent = memoryview(stdin)
        self._started = time.monotonic()
        self._memory_checked = self._started
        self._limit_hit: str | None = None
        self.stdout = bytearray()
        self.stderr = bytearray()

    def wait(self) -> str | None:
        """Go on until the pipes close, as they do when the whole sandbox is gone. Returns any limit hit."""
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin
        assert stdout
        assert stderr
        os.set_blocking(stdin.fileno(), False)
        with selectors.DefaultSelector() as pipes:
            pipes.register(stdin, selectors.EVENT_WRITE)
            pipes.register(stdout, selectors.EVENT_READ, self.stdout)
            pipes.register(stderr, selectors.EVENT_READ, self.stderr)
            while pipes.get_map():
                if XDIST_CONTROLLER is not None and os.getppid() != XDIST_CONTROLLER:
                    raise SandboxError("pytest has ended, so the code was stopped.")
                ready = pipes.select(WATCH_SECONDS)
                # After a kill, pipes that stay open and silent are not waited for.
                if self._limit_hit and not ready:
                    break
                for pipe, _ in ready:
                    if pipe.fileobj is stdin:
                        self._send_input(pipe.fd)
                        if not self._unsent:
                            pipes.unregister(stdin)
                            stdin.close()
                    elif chunk := os.read(pipe.fd, CHUNK_BYTES):
                        if not self._limit_hit:
                            pipe.data.extend(chunk)
                    else:
                        pipes.unregister(pipe.fileobj)
                if not self._limit_hit:
                    self._limit_hit = self._limit_passed()
                    if self._limit_hit:
                        self._process.kill()
        return self._limit_hit

    def _send_input(self, descriptor: int) -> None:
        try:
            written = os.write(descriptor, self._unsent[:CHUNK_BYTES])
        except BrokenPipeError:
            # The command does not want the rest.
            written = len(self._unsent)
        self._unsent = self._unsent[written:]

    def _limit_passed(self) -> str | None:
        limits, now = self._limits, time.monotonic()
        if len(self.stdout) + len(self.stderr) > limits.output:
            return f"hit the output limit of {limits.output // MIB} MiB"
        if now - self._started > limits.seconds:
            return f"hit the time limit of {limits.seconds:g} s"
        # Listing the processes is too slow to do for each chunk of output.
        if now - self._memory_checked > WATCH_SECONDS:
            self._memory_checked = now
            if _memory_of_descendants(self._process.pid) > limits.memory:
                return f"hit the memory limit of {limits.memory // MIB} MiB"
        return None


def _memory_of_descendants(pid: int) -> int:
    import psutil

    total = 0
    # Any of these processes may end at any moment.
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += child.memory_info().rss
    return total
