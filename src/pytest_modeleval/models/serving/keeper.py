"""Runs a server, and ends it with all that it started once our standard input closes.

    python keeper.py PROGRAM ARGUMENT...

The model host holds the other end of that pipe. The system closes it however the host ends, even by SIGKILL,
so no server depends on our getting a chance to clean up. The keeper has a session of its own, so that a
signal to the process group of pytest or of the host does not take it along.

Servers start workers, which may start sessions of their own and outlive their parents. On Linux the keeper
is a *subreaper*: such an orphan becomes its child, and not init's, so it can still be found.

The keeper exits when the server does, with the server's status. As in a shell, that is 128 + N for signal N.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 3.0
"""How long a server has to end by itself. One that is killed leaves its shared memory behind."""
STOP_SECONDS = 60.0
"""How long others wait for a keeper. Even a killed process takes a while to give up a GPU."""
_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def keepers_of(pid: int) -> list[psutil.Process]:
    """The keepers that the process `pid` has started."""
    keepers = []
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            with suppress(psutil.Error):
                if __file__ in child.cmdline():
                    keepers.append(child)
    return keepers


def wait_for_end(processes: list[psutil.Process], seconds: float) -> None:
    """Unlike `psutil.wait_procs`, this does not wait for a zombie, which a container may never clear."""
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose main thread has ended shows as a zombie, while its other threads still hold memory.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _kill_descendants() -> None:
    """It goes on until none is left, since one may start another just before it is killed."""
    while alive := list(filter(is_alive, psutil.Process().children(recursive=True))):
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_SECONDS)


def main(command: list[str]) -> None:
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    server = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        # Should the keeper itself be killed, the system kills the server.
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )

    def wait_for_host() -> None:
        os.read(sys.stdin.fileno(), 1)
        ending.set()

    def wait_for_server() -> None:
        server.wait()
        ending.set()

    threading.Thread(target=wait_for_host, daemon=True).start()
    waiting_for_server = threading.Thread(target=wait_for_server, daemon=True)
    waiting_for_server.start()
    ending.wait()

    server.terminate()
    waiting_for_server.join(GRACE_SECONDS)
    _kill_descendants()
    waiting_for_server.join()
    sys.exit(server.returncode if server.returncode >= 0 else 128 - server.returncode)


if __name__ == "__main__":
    main(sys.argv[1:])
