"""Runs pytest in a child process, with our options given as Python values."""

import os
import shlex
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.evaluation.options import Options, baseline_list

Name = str | os.PathLike[str]
"""A path, or anything else that the command line takes as text."""

_USAGE_ERROR = 4
"""pytest's exit status when it refuses a run."""
_LINES_KEPT = 40

_LAUNCHER_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("TORCHELASTIC_", "ACCELERATE_", "FSDP_"),
)
"""How their names start. They would make the child load its model as one of the training's processes."""


class Ended(NamedTuple):
    exit_status: int
    last_lines: str
    """Of what pytest printed, for a message to quote."""


def run_pytest(
    paths: Name | Iterable[Name] | None, options: Mapping[str, Any], args: Sequence[str], quiet: bool
) -> Ended:
    """`options` are by the fields of `Options`, and `args` are pytest's own. A refusal raises `Misuse`.

    With None for `paths`, pytest takes them from `args` or from its settings.
    """
    path_names = [] if paths is None else _as_list(paths)
    if (paths is not None and not path_names) or isinstance(args, str):
        raise Misuse('paths takes one path or more, and args a list of words, such as ["-n", "4"].')
    # -P keeps the working directory off `sys.path`, as the `pytest` command does. -u gives each line as it is
    # printed. -p loads our plugin even where plugins are not loaded by themselves.
    command = [sys.executable, "-P", "-u", "-m", "pytest", "-p", "modeleval", "-q"]
    command += [*args, *_flags(options), *path_names]

    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        # The child needs room for a model of its own.
        torch.cuda.empty_cache()
    ended = _run(command, quiet)
    if ended.exit_status == _USAGE_ERROR:
        _, _, refusal = ended.last_lines.partition("ERROR: ")
        raise Misuse(refusal or ended.last_lines)
    return ended


def baseline_names(baseline: Name | Iterable[Name] | None) -> tuple[str, ...]:
    """The argument `baseline`, which is one name, several or None. Raises `Misuse` for an empty list."""
    if baseline is None:
        return ()
    return baseline_list(_as_list(baseline), "baseline")


def server_flags(serve_args: str | Iterable[Any]) -> str:
    """The argument `serve_args`, which is a line as a shell takes it, or a list of words."""
    return serve_args if isinstance(serve_args, str) else shlex.join(map(str, serve_args))


def _as_list(names: Name | Iterable[Name]) -> list[str]:
    if isinstance(names, str | os.PathLike):
        return [os.fspath(names)]
    return [os.fspath(name) for name in names]


def _flags(options: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its option by `=`, so that pytest cannot take it for a test path."""
    known = {field.name: field.type for field in fields(Options)}
    flags = []
    for name, value in options.items():
        if name not in known:
            raise Misuse(f"unknown option {name!r}. {nearest(name, known)}")
        flag = "--modeleval-" + name.replace("_", "-")
        if name == "baseline":
            flags += [f"{flag}={baseline}" for baseline in baseline_names(value)]
        elif name == "quick" and value is False:
            # If it were left out, the project's default would pass a sample in place of the full run.
            flags.append(f"{flag}=0")
        elif value is True:
            if known[name] is not bool:
                raise Misuse(f"{name} takes a value, not True. See {flag} in pytest --help.")
            flags.append(flag)
        elif name == "serve_args" and value:
            flags.append(f"{flag}={server_flags(value)}")
        elif isinstance(value, list | tuple):
            flags.append(f"{flag}={','.join(map(str, value))}")
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags


def _environment() -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_VARIABLES)
    }
    # So that the child can import whatever the caller can.
    environment["PYTHONPATH"] = os.pathsep.join(folder for folder in sys.path if folder)
    environment["PYTHONIOENCODING"] = "utf-8"
    return environment


def _run(command: Sequence[str], quiet: bool) -> Ended:
    last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
    with subprocess.Popen(
        command,
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as child:
        try:
            for line in child.stdout or ():
                last_lines.append(line)
                if not quiet:
                    # A notebook shows what goes through `print`, and not what a child writes.
                    print(line, end="", flush=True)
        except BaseException:
            child.terminate()
            child.wait()
            raise
    return Ended(child.returncode, "".join(last_lines).strip())
