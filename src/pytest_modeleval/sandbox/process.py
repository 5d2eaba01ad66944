"""Runs one command in the sandbox, and stops it at a limit."""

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
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits, Tools, walls

WATCH_EVERY = 0.1
CHUNK = 2**16
# An xdist worker lives on for a while after pytest is killed, and its sandbox would with it.
CONTROLLER = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else None


class SandboxError(Misuse):
    """The command never started, so nothing is known about the code."""


@dataclass(frozen=True)
class Finished:
    status: int
    """128 + n after signal n."""
    stdout: bytes
    stderr: bytes
    limit: str | None = None
    """The limit that stopped it, as a sentence."""

    @property
    def out(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def ending(self) -> str:
        if self.status - 128 in set(signal.Signals):
            return f"was killed by {signal.Signals(self.status - 128).name}"
        return f"exited with status {self.status}"


def run(command: Sequence[str], tools: Tools, limits: Limits, stdin: bytes = b"") -> Finished:
    """Run `command` in an empty folder that lives in memory, and vanishes with it."""
    pipe = subprocess.PIPE
    # An empty environment here, not --clearenv: the sandbox's first process keeps what it was given.
    with subprocess.Popen(
        [*walls(tools, limits), *command], stdin=pipe, stdout=pipe, stderr=pipe, env={}, bufsize=0
    ) as process:
        try:
            stdout, stderr, limit = _exchange(process, stdin, limits)
        except BaseException:
            process.kill()
            raise
    if not stdout.startswith(b"\n"):
        raise SandboxError(
            f"the sandbox did not start: {limit or stderr.decode(errors='replace').strip()[:500]}. "
            "It needs bubblewrap 0.8 or later and permission to make namespaces; no code runs without it."
        )
    if process.returncode < 0 and limit is None:
        raise SandboxError(f"the sandbox was killed from outside, by signal {-process.returncode}.")
    if process.returncode == 128 + signal.SIGXFSZ:
        limit = f"hit the file size limit of {limits.disk // MIB} MiB"
    return Finished(process.returncode, stdout[1:], stderr, limit)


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
    return finished.limit is None and finished.status != 128 + signal.SIGKILL


def _encode(finished: Finished) -> bytes:
    return json.dumps([finished.status, finished.out, finished.err]).encode()


def _decode(data: bytes) -> Finished:
    status, out, err = json.loads(data)
    return Finished(status, out.encode(), err.encode())


def _exchange(
    process: "subprocess.Popen[bytes]", stdin: bytes, limits: Limits
) -> tuple[bytes, bytes, str | None]:
    """Feed and read the process until its pipes close, which they do when the whole sandbox is gone."""
    assert process.stdin
    assert process.stdout
    assert process.stderr
    stdout, stderr, unsent = bytearray(), bytearray(), memoryview(stdin)
    started = watched = time.monotonic()
    limit = None
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        while pipes.get_map():
            if CONTROLLER not in (None, os.getppid()):
                raise SandboxError("pytest has ended, so the code was stopped.")
            ready = pipes.select(WATCH_EVERY)
            if limit and not ready:
                break
            for key, _ in ready:
                if key.data is None:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:CHUNK]) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        pipes.unregister(process.stdin)
                        process.stdin.close()
                elif not (chunk := os.read(key.fd, CHUNK)):
                    pipes.unregister(key.fileobj)
                elif not limit:
                    key.data.extend(chunk)
            now = time.monotonic()
            if limit:
                continue
            if len(stdout) + len(stderr) > limits.output:
                limit = f"hit the output limit of {limits.output // MIB} MiB"
            elif now - started > limits.seconds:
                limit = f"hit the time limit of {limits.seconds:g} s"
            elif now - watched > WATCH_EVERY:
                watched = now
                if _memory_below(process.pid) > limits.memory:
                    limit = f"hit the memory limit of {limits.memory // MIB} MiB"
            if limit:
                process.kill()
    return bytes(stdout), bytes(stderr), limit


def _memory_below(pid: int) -> int:
    """The kernel's limit is for one process, so the sum over all of them is watched from outside."""
    import psutil

    total = 0
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += child.memory_info().rss
    return total
