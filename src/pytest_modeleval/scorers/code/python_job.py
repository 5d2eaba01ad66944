"""Reads a row's Python tests, and makes the harness's input from them.

Tests that could not fail would pass every reply, so they are refused here. The job also lists what the tests
take from Python and from libraries, so that the harness can keep the reply's code from replacing it.
"""

import ast
import builtins
import json
from collections.abc import Iterator

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import digest

Function = ast.FunctionDef | ast.AsyncFunctionDef

_REPLY_MODULES = ("solution", "__main__")
"""The names under which tests may import the reply's code."""


def job_for(code: str, tests: str) -> str:
    """The harness's input, as JSON. Raises `Misuse` if the tests are unusable."""
    try:
        tree = ast.parse(tests)
    except (SyntaxError, ValueError) as error:
        raise Misuse(f"the row's tests are not valid Python: {error}. Correct them.") from None
    _refuse_idle_checks(tree)

    nodes = list(ast.walk(tree))
    modules = _imported_modules(nodes)
    job = {
        "code": code,
        "tests": tests,
        "entries": _entry_points(tree, _names_read(nodes)),
        "builtins": _builtins_used(nodes, modules),
        "imports": sorted(modules - {*_REPLY_MODULES, "__future__"}),
        "imported": _imported_names(nodes),
        "attributes": _attributes_read(nodes),
    }
    return json.dumps({**job, "token": digest(job)})


# What the tests use.


def _names_read(nodes: list[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _names_bound(nodes: list[ast.AST]) -> set[str]:
    """The names that the tests set for themselves, in any scope."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, Function | ast.ClassDef | ast.ExceptHandler) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
    return names


def _builtins_used(nodes: list[ast.AST], modules: set[str]) -> list[str]:
    """The names for which the tests must get Python's own built-in, whatever the reply defines."""
    # `super()` works only when it is called by that bare name.
    free_names = _names_read(nodes) - _names_bound(nodes) - {"super"}
    built_in = {name for name in free_names if hasattr(builtins, name)}
    if built_in == free_names and "solution" not in modules:
        # Tests that use nothing else must be about a function with a built-in's name, such as `sum`.
        return []
    return sorted(name for name in built_in if not name.startswith("__"))


def _imported_modules(nodes: list[ast.AST]) -> set[str]:
    modules: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module)
    return modules


def _imported_names(nodes: list[ast.AST]) -> list[str]:
    """The names that the tests' imports bind to libraries, and to things in them."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name != "solution":
                    names.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom) and node.module not in _REPLY_MODULES:
            names.update(alias.asname or alias.name for alias in node.names)
    if "*" in names:
        # Such an import may bring these, which equal many values and are the tests' to use.
        names |= {"ANY", "approx"}
    return sorted(names)


def _attributes_read(nodes: list[ast.AST]) -> list[str]:
    """What the tests may take from a module, such as the `isclose` of `math`, and never set themselves."""
    read: set[str] = set()
    written = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            read.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            read.add(node.attr)
        elif isinstance(node, ast.Attribute):
            written.add(node.attr)
    return sorted(read - written)


# Whether the tests can fail.


def _entry_points(tree: ast.Module, names_read: set[str]) -> list[str]:
    """The test functions and classes that the tests leave to a runner, and that the harness must call."""
    entries = []
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and _has_tests(node):
            entries.append(node.name)
        elif isinstance(node, Function) and node.name not in names_read:
            if _is_test(node) and not node.args.args:
                entries.append(node.name)
            elif _is_test(node) or _contains(node, ast.Assert):
                raise Misuse(
                    f"the row's tests define {node.name}() and never call it, so it could not fail. "
                    f"End them with a call, such as `{node.name}({{{{ entry_point }}}})`."
                )

    run_directly = [node for node in tree.body if not isinstance(node, Function | ast.ClassDef)]
    if not entries and not any(_contains(node, ast.Assert, ast.Call, ast.Raise) for node in run_directly):
        raise Misuse("the row's tests check nothing. Give them an assert, a call or a test_ function.")
    return entries


def _refuse_idle_checks(parent: ast.AST, may_expect_error: bool = False) -> None:
    """Refuse the first statement, at any depth, that looks like a check and is none."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and (advice := _advice_if_idle(node, parent, may_expect_error)):
            raise Misuse(f"line {node.lineno} of the row's tests could not fail. {advice}")
        _refuse_idle_checks(node, may_expect_error or isinstance(node, ast.With | ast.Try))


def _advice_if_idle(statement: ast.stmt, parent: ast.AST, may_expect_error: bool) -> str | None:
    if isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Tuple):
        return "A tuple is always true: remove its brackets."

    # Under `with` or `try`, the check may be that a bare expression raises.
    if isinstance(statement, ast.Expr) and not may_expect_error:
        expression = statement.value
        if isinstance(expression, ast.Compare):
            return "Put assert before the comparison."
        called = ast.unparse(expression.func) if isinstance(expression, ast.Call) else ""
        if called in ("testmod", "doctest.testmod"):
            return "Write: assert not doctest.testmod().failed"

    if isinstance(statement, Function) and _is_test(statement):
        gives_a_value = any(map(_returns_or_yields, _outside_inner_functions(statement)))
        if gives_a_value and not _is_mentioned(statement.name, parent):
            return "What a test returns or yields is ignored: use assert."

    if isinstance(statement, ast.ClassDef) and isinstance(parent, ast.ClassDef) and _has_tests(statement):
        return "A nested class is not run: move it to the top level."
    return None


def _is_test(function: Function) -> bool:
    return function.name.startswith("test")


def _has_tests(node: ast.ClassDef) -> bool:
    return any(isinstance(member, Function) and _is_test(member) for member in node.body)


def _contains(tree: ast.AST, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(tree))


def _returns_or_yields(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _is_mentioned(name: str, scope: ast.AST) -> bool:
    """Whether a variable or an attribute in `scope` has this name."""
    return any(name in (getattr(node, "id", None), getattr(node, "attr", None)) for node in ast.walk(scope))


def _outside_inner_functions(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, Function | ast.Lambda):
            yield node
            yield from _outside_inner_functions(node)
