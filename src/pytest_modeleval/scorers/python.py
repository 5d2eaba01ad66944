"""`python_tests`: runs a reply's Python against the row's tests."""

import ast
import builtins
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
from pytest_modeleval.sandbox.cache import run_cached
from pytest_modeleval.sandbox.process import run
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.markdown import code_blocks

LANGUAGES = ("python", "python3", "py")
Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def _interpreter(folder: Path) -> tuple[list[str], Tools]:
    """This Python and its installed packages, proven to start in the sandbox."""
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    packages = sorted({Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")})
    installed = sorted(path.name for place in packages for path in place.glob("*.dist-info"))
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
    probe = run(command, tools, Limits(), _job("x = 1", "assert x").encode())
    if probe.status or probe.limit:
        raise Misuse(
            f"Python does not work in the sandbox: {probe.limit or probe.err.strip()[-500:]}. "
            f"Check that every user may read {libraries}."
        )
    return command, tools


def _prepare(_: Mapping[str, Any], folder: Path) -> str:
    command, tools = _interpreter(folder.resolve())
    return f"Python {sys.version.split()[0]}, harness {digest(command[-1])[:8]}, packages {tools.version[:8]}"


@scorer(costly=True, prepare=_prepare, lower_is_better=False)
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
    code = _code(text, prefix)
    job = _job(prefix + code, tests)
    command, tools = _interpreter(folder.resolve())
    if not code.strip():
        return Score(False, why="the reply has no Python code")
    finished = run_cached(command, tools, Limits(seconds=timeout, memory=memory_mb * MIB), job)
    if finished.limit:
        return Score(False, why=finished.limit)
    if finished.status == 0 and finished.out == json.loads(job)["token"]:
        return Score(True, why="the tests passed")
    if finished.status == 1 and finished.out:
        return Score(False, why=re.sub(r" at 0x[0-9a-f]+", "", finished.out[:1000]))
    return Score(False, why=f"the code {finished.ending} before the tests had finished")


def _code(text: str, prefix: str) -> str:
    """The blocks marked as Python, else the unmarked ones, else the whole reply."""
    blocks = code_blocks(text)
    chosen = [b for b in blocks if b.language in LANGUAGES] or [b for b in blocks if not b.language]
    if not chosen:
        return text
    code = "\n".join(block.code for block in chosen if not block.code.lstrip().startswith(">>>"))
    return "\n" + code if prefix else code


def _job(code: str, tests: str) -> str:
    """What the harness needs. Tests that could not fail are refused."""
    try:
        tree = ast.parse(tests)
    except (SyntaxError, ValueError) as error:
        raise Misuse(f"the row's tests are not valid Python: {error}. Correct them.") from None
    nodes = list(ast.walk(tree))
    read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    free = read - _bound(nodes) - {"super"}
    standard = {name for name in free if hasattr(builtins, name) and not name.startswith("__")}
    attributes = [n for n in nodes if isinstance(n, ast.Attribute)]
    imported = [n for n in nodes if isinstance(n, ast.ImportFrom)]
    modules = {a.name for n in nodes if isinstance(n, ast.Import) for a in n.names}
    modules |= {n.module for n in imported if n.module}
    names_the_reply = "solution" in modules or any(not hasattr(builtins, name) for name in free)
    job = {
        "code": code,
        "tests": tests,
        "entries": _entries(tree, read),
        # Tests that use nothing but built-in names are about a function that shares one, such as `sum`.
        "builtins": sorted(standard) if names_the_reply else [],
        "imports": sorted(modules - {"solution", "__main__", "__future__"}),
        "attributes": sorted(
            ({n.attr for n in attributes} | {a.name for n in imported for a in n.names})
            - {n.attr for n in attributes if not isinstance(n.ctx, ast.Load)}
        ),
    }
    return json.dumps({**job, "token": digest(job)})


def _bound(nodes: list[ast.AST]) -> set[str]:
    names = {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
    names |= {n.name for n in nodes if isinstance(n, Function | ast.ClassDef | ast.ExceptHandler) and n.name}
    names |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    return names | {(n.asname or n.name).split(".")[0] for n in nodes if isinstance(n, ast.alias)}


def _entries(tree: ast.Module, read: set[str]) -> list[str]:
    """The test functions and classes that the tests define and leave to a runner."""

    def has(node: ast.AST, *kinds: type) -> bool:
        return any(isinstance(inner, kinds) for inner in ast.walk(node))

    entries = []
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            if any(isinstance(m, Function) and m.name.startswith("test") for m in node.body):
                entries.append(node.name)
        elif isinstance(node, Function) and node.name not in read:
            if node.name.startswith("test") and not node.args.args:
                entries.append(node.name)
            elif has(node, ast.Assert) or node.name.startswith("test"):
                raise Misuse(
                    f"the row's tests define {node.name}() and never call it, so it could not fail. "
                    f"End them with a call, such as `{node.name}({{{{ entry_point }}}})`."
                )
    statements = [node for node in tree.body if not isinstance(node, Function | ast.ClassDef)]
    if not entries and not any(has(node, ast.Assert, ast.Call, ast.Raise) for node in statements):
        raise Misuse("the row's tests check nothing. Give them an assert, a call or a test_ function.")
    return entries
