"""Keeps what a sandboxed command gave, by command, input and toolchain."""

import json
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from pytest_modeleval import files
from pytest_modeleval.records import digest
from pytest_modeleval.sandbox.bubblewrap import Limits, Tools
from pytest_modeleval.sandbox.process import Finished, run


@contextmanager
def slot(key: object) -> Iterator[Path]:
    """A path in the cache that no other process touches meanwhile, so that each thing is built once."""
    from filelock import FileLock

    name = digest(key)
    path = files.cache_folder().resolve() / "code" / name[:2] / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        yield path


def run_cached(command: Sequence[str], tools: Tools, limits: Limits, stdin: str) -> Finished:
    """Like `run`. A run that was stopped or killed is never kept: a busy machine may be to blame."""
    with slot([tools.version, dict(tools.environment), command, astuple(limits), stdin]) as path:
        with suppress(OSError, ValueError):
            status, out, err = json.loads(path.read_bytes())
            return Finished(status, out.encode(), err.encode())
        finished = run(command, tools, limits, files.encode(stdin))
        if finished.limit is None and finished.status != 128 + signal.SIGKILL:
            files.write_text(path, json.dumps([finished.status, finished.out, finished.err]))
        return finished
