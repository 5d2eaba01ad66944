"""`python_tests`: runs a reply's Python against the row's tests."""

import ast
import json
import re
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Score, digest
from pytest_modeleval.sandbox import bubblewrap
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits, Tools
from pytest_modeleval.sandbox.process import run, run_cached
from pytest_modeleval.scorers.code.python_job import job_for
from pytest_modeleval.scorers.code.python_solution import code_to_run
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.fingerprint import syntax_of


@cache
def _interpreter(folder: Path) -> tuple[list[str], Tools]:
    """This Python and its installed packages, proven to start in the sandbox."""
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    packages = sorted({Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")})
    found = (path.name for place in packages for path in place.glob("*.dist-info"))
    installed = sorted(name for name in found if not name.startswith("pytest_modeleval-"))
    libraries = Path(sys.base_prefix, sys.platlibdir).resolve()
    tools = Tools(
        version=digest([sys.version, installed]),
        paths=(program, libraries, *packages),
        environment={
            "PYTHONPATH": ":".join(map(str, packages)),
            "LD_LIBRARY_PATH": str(libraries),
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        },
        hidden=(folder,),
    )
    harness = Path(bubblewrap.__file__).with_name("python_harness.py").read_text(encoding="utf-8")
    command = [str(program), "-B", "-P", "-W", "ignore", "-c", harness]
    probe = run(command, tools, Limits(), job_for("x = 1", "assert x").encode())
    if probe.status or probe.limit:
        raise Misuse(
            f"Python does not work in the sandbox: {probe.limit or probe.err.strip()[-500:]}. "
            f"Check that every user may read {libraries}."
        )
    return command, tools


def _prepare(_: Mapping[str, Any], folder: Path) -> str:
    command, tools = _interpreter(folder.resolve())
    harness = digest(syntax_of(ast.parse(command[-1])))
    return f"Python {sys.version.split()[0]}, harness {harness[:8]}, packages {tools.version[:8]}"


@scorer(costly=True, prepare=_prepare, lower_is_better=False, version=3)
def python_tests(
    text: str,
    *,
    tests: str,
    folder: Path = Path(),
    prefix: str = "",
    timeout: PositiveFloat = 60,
    memory_mb: PositiveInt = 2048,
) -> Score:
    """The row's tests pass, run in the sandbox after the reply's code."""
    code = code_to_run(text, prefix)
    job = job_for(code or "", tests)
    command, tools = _interpreter(folder.resolve())
    if code is None:
        return Score(False, why="the reply has no Python code", unread=True)
    finished = run_cached(command, tools, Limits(seconds=timeout, memory=memory_mb * MIB), job)
    if finished.limit:
        return Score(False, why=finished.limit)
    if finished.status == 0 and finished.out == json.loads(job)["token"]:
        return Score(True, why="the tests passed")
    if finished.status == 1 and finished.out:
        is_prose = code == prefix + text and finished.out.startswith(("SyntaxError", "IndentationError"))
        return Score(False, why=re.sub(r" at 0x[0-9a-f]+", "", finished.out[:1000]), unread=is_prose)
    return Score(False, why=f"the code {finished.ending} before the tests had finished")
