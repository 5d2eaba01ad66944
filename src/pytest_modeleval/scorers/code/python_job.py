"""Reads a row's Python tests, for the harness. Tests that could not fail are refused."""

import ast
import builtins
import json
from collections.abc import Iterator

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import digest

Function = ast.FunctionDef | ast.AsyncFunctionDef


def job_for(code: str, tests: str) -> str:
    """The harness's input."""
    try:
        tree = ast.parse(tests)
    except (SyntaxError, ValueError) as error:
        raise Misuse(f"the row's tests are not valid Python: {error}. Correct them.") from None
    nodes = list(ast.walk(tree))
    for node, advice in _idle_checks(tree):
        raise Misuse(f"line {node.lineno} of the row's tests could not fail. {advice}")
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
        "imported": _imported_names(nodes),
        "attributes": sorted(
            ({n.attr for n in attributes} | {a.name for n in imported for a in n.names})
            - {n.attr for n in attributes if not isinstance(n.ctx, ast.Load)}
        ),
    }
    return json.dumps({**job, "token": digest(job)})


def _imported_names(nodes: list[ast.AST]) -> list[str]:
    """The names that the tests' imports bind to libraries, and to things in them."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {a.asname or a.name.partition(".")[0] for a in node.names if a.name != "solution"}
        elif isinstance(node, ast.ImportFrom) and node.module not in ("solution", "__main__"):
            names |= {a.asname or a.name for a in node.names}
    if "*" in names:
        # The wildcards that such an import may bring.
        names |= {"ANY", "approx"}
    return sorted(names)


def _idle_checks(parent: ast.AST, guarded: bool = False) -> Iterator[tuple[ast.stmt, str]]:
    """Statements that look like checks and are none. Under `with` or `try`, raising may be the check."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple):
            yield node, "A tuple is always true: remove its brackets."
        elif isinstance(node, ast.Expr) and not guarded:
            called = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
            if isinstance(node.value, ast.Compare):
                yield node, "Put assert before the comparison."
            elif called.removeprefix("doctest.") == "testmod":
                yield node, "Write: assert not doctest.testmod().failed"
        elif isinstance(node, Function) and node.name.startswith("test"):
            if any(map(_gives_value, _own_nodes(node))) and not _is_called(node, parent):
                yield node, "What a test returns or yields is ignored: use assert."
        elif isinstance(node, ast.ClassDef) and isinstance(parent, ast.ClassDef) and _has_tests(node):
            yield node, "A nested class is not run: move it to the top level."
        yield from _idle_checks(node, guarded or isinstance(node, ast.With | ast.Try))


def _gives_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom) or (isinstance(node, ast.Return) and bool(node.value))


def _is_called(function: Function, scope: ast.AST) -> bool:
    names = (getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(scope))
    return function.name in names


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """All below `parent`, but not what is inside other functions."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, Function | ast.Lambda):
            yield node
            yield from _own_nodes(node)


def _has_tests(node: ast.ClassDef) -> bool:
    return any(isinstance(member, Function) and member.name.startswith("test") for member in node.body)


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
            if _has_tests(node):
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
