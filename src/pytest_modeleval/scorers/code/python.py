"""`python_tests`: runs a reply's Python against the row's tests, in the sandbox.

The program that is run is the harness, `sandbox/python_harness.py`. It gets a job on its standard input,
which holds the code, the tests and a token. It prints the token only once the last test has passed, so code
that merely exits with status 0 does not pass. If a test fails, it prints why, and exits with status 1.
"""

import json
import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PositiveFloat, PositiveInt

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Score, digest
from pytest_modeleval.sandbox import bubblewrap
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits, Tools
from pytest_modeleval.sandbox.process import run, run_cached
from pytest_modeleval.scorers.code.python_job import job_for
from pytest_modeleval.scorers.code.python_solution import code_to_run
from pytest_modeleval.scorers.declare import scorer

_HARNESS_NAME = "3af4daea"
"""Stored fingerprints hold this, so it is fixed. A change to the harness raises the scorer's version."""
_SECONDS = 60
_MEMORY_MB = 2048
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class _Interpreter(NamedTuple):
    command: list[str]
    """Starts the harness."""
    tools: Tools


@cache
def _interpreter(hidden_folder: Path) -> _Interpreter:
    """This Python and its installed packages, once a trial has shown that they work in the sandbox.

    The suite's folder is hidden from the code, since it holds the answers.
    """
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    libraries = Path(sys.base_prefix, sys.platlibdir).resolve()
    package_folders = sorted({Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")})
    tools = Tools(
        version=digest([sys.version, _installed_packages(package_folders)]),
        paths=(program, libraries, *package_folders),
        environment={
            "PYTHONPATH": ":".join(map(str, package_folders)),
            "LD_LIBRARY_PATH": str(libraries),
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        },
        hidden=(hidden_folder,),
    )
    harness = Path(bubblewrap.__file__).with_name("python_harness.py").read_text(encoding="utf-8")
    command = [str(program), "-B", "-P", "-W", "ignore", "-c", harness]

    trial = run(command, tools, Limits(), job_for("x = 1", "assert x").encode())
    if trial.status or trial.limit:
        raise Misuse(
            f"Python does not work in the sandbox: {trial.limit or trial.err.strip()[-500:]}. "
            f"Check that every user may read {libraries}."
        )
    return _Interpreter(command, tools)


def _installed_packages(folders: list[Path]) -> list[str]:
    """Each package's name and version. Ours is left out, or every upgrade would make stored scores stale."""
    names = [path.name for folder in folders for path in folder.glob("*.dist-info")]
    return sorted(name for name in names if not name.startswith("pytest_modeleval-"))


def _describe_interpreter(options: Mapping[str, Any], folder: Path) -> str:
    packages = _interpreter(folder.resolve()).tools.version
    return f"Python {sys.version.split()[0]}, harness {_HARNESS_NAME}, packages {packages[:8]}"


@scorer(costly=True, prepare=_describe_interpreter, lower_is_better=False, version=4)
def python_tests(
    text: str,
    *,
    tests: str,
    folder: Path = Path(),
    prefix: str = "",
    timeout: PositiveFloat = _SECONDS,
    memory_mb: PositiveInt = _MEMORY_MB,
) -> Score:
    """The row's tests pass, run in the sandbox after `prefix` and the reply's code."""
    code = code_to_run(text, prefix)
    if code is None:
        # Bad tests and a broken sandbox are refused even for a reply with no code.
        job_for("", tests)
        _interpreter(folder.resolve())
        return Score(False, why="the reply has no Python code", unread=True)

    score = run_tests(code, tests, folder, timeout, memory_mb)
    # A reply that had no code to extract, and that does not parse, is most likely prose.
    is_prose = code == prefix + text and str(score.why).startswith(("SyntaxError", "IndentationError"))
    return replace(score, unread=is_prose)


def run_tests(
    code: str, tests: str, folder: Path, timeout: float = _SECONDS, memory_mb: int = _MEMORY_MB
) -> Score:
    """Whether the tests pass after this code, which is run as it stands."""
    job = job_for(code, tests)
    command, tools = _interpreter(folder.resolve())
    finished = run_cached(command, tools, Limits(seconds=timeout, memory=memory_mb * MIB), job)
    if finished.limit:
        return Score(False, why=finished.limit)
    if finished.status == 0 and finished.out == json.loads(job)["token"]:
        return Score(True, why="the tests passed")
    if finished.status == 1 and finished.out:
        # Addresses would make the same failure read differently in each run.
        return Score(False, why=_MEMORY_ADDRESS.sub("", finished.out[:1000]))
    return Score(False, why=f"the code {finished.ending} before the tests had finished")
