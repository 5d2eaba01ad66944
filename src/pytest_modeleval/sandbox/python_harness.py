"""The program that runs a reply and then its tests. It is sent into the sandbox as text.

Its input holds a token, which it prints only after the last test has passed.
"""

import ast
import builtins
import importlib
import json
import os
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

REPLY, TESTS = "<reply>", "<tests>"

# The functions below keep this copy, whatever the reply does to the `builtins` module.
globals()["__builtins__"] = dict(vars(builtins))


class Tampered(BaseException):
    """Not an Exception, so that a test which expects one does not swallow it."""


class Shield(ast.NodeTransformer):
    """Gives tests the real built-ins whatever the reply defines, and checks what their calls return."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.real(node.id, node) if node.id in self.names else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return ast.copy_location(ast.Call(self.real("comparable", node), [node], []), node)

    def real(self, name: str, place: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Attribute(ast.Name("__real__", ast.Load()), name, ast.Load()), place)


def comparable(value: Any) -> Any:
    for part in (value, *(value[:8] if type(value) in (list, tuple) else ())):
        with suppress(Exception):
            if type(part).__module__ != "builtins" and (part == object()) is True:
                raise Tampered("the code returns an object that equals anything")
    return value


def refuse_tracing(event: str, _: object) -> None:
    """A trace function can jump over an assert."""
    if event == "sys.settrace" and sys._getframe(1).f_code.co_filename == REPLY:
        raise Tampered("the code sets a trace function")


def watch(job: dict[str, Any]) -> Callable[[], None]:
    """A check that the library functions which the tests rely on are still the real ones."""
    modules = {}
    for name in job["imports"]:
        with suppress(ImportError):
            modules[name] = importlib.import_module(name)
    watched = [(module, name) for module in modules.values() for name in job["attributes"]]
    if unittest := sys.modules.get("unittest"):
        # It would exit; the harness runs the cases itself.
        vars(unittest)["main"] = lambda *_, **__: None
        for owner in (unittest.TestCase, unittest.TestSuite, unittest.TestResult, unittest.TestLoader):
            watched += [(owner, name) for name in vars(owner)]
    before = [(owner, name, value) for owner, name in watched if callable(value := vars(owner).get(name))]

    def check() -> None:
        replaced = [name for name, module in modules.items() if sys.modules.get(name) is not module]
        replaced += [f"{o.__name__}.{name}" for o, name, value in before if vars(o).get(name) is not value]
        if replaced:
            raise Tampered(f"the code replaces {replaced[0]}, which the tests use")

    return check


def call(test: Callable[[], Any]) -> None:
    result = test()
    if isinstance(result, types.CoroutineType):
        importlib.import_module("asyncio").run(result)


def run_class(cls: Any) -> None:
    unittest = sys.modules.get("unittest")
    if not (unittest and issubclass(cls, unittest.TestCase)):
        for name in dir(cls):
            if name.startswith("test"):
                case = cls()
                getattr(case, "setup_method", lambda: None)()
                call(getattr(case, name))
        return

    def stop(_: object, *details: Any) -> None:
        if details[-1]:
            raised.append(details[-1][1])

    raised: list[BaseException] = []
    result = unittest.TestResult()
    result.addError = result.addFailure = result.addSubTest = stop
    unittest.defaultTestLoader.loadTestsFromTestCase(cls).run(result)
    if raised:
        raise raised[0]
    for case, _ in result.skipped:
        method = getattr(case, getattr(case, "_testMethodName", ""), None)
        if not any(getattr(marked, "__unittest_skip__", False) for marked in (cls, method)):
            raise Tampered("a test was skipped while it ran")


def explain(error: BaseException, tests: str) -> str:
    if isinstance(error, Tampered):
        return str(error)
    place, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == TESTS:
            line = tests.split("\n")[trace.tb_lineno - 1].strip()
            place = f" at line {trace.tb_lineno} of the tests: {line[:200]}"
        trace = trace.tb_next
    if isinstance(error, SystemExit):
        return f"the code exited before the tests had finished{place}"
    message = str(error)[:300]
    return f"{type(error).__name__}{f' ({message})' if message else ''}{place}"


def main() -> None:
    job = json.load(sys.stdin)
    token, report, write, leave = job.pop("token"), os.dup(1), os.write, os._exit
    os.dup2(2, 1)
    real = types.SimpleNamespace(**vars(builtins), comparable=comparable)
    tree = ast.fix_missing_locations(Shield(job["builtins"]).visit(ast.parse(job["tests"])))
    tests = compile(tree, TESTS, "exec")
    check = watch(job)
    module = sys.modules["__main__"] = sys.modules["solution"] = types.ModuleType("solution")
    scope = vars(module)
    scope["__builtins__"] = builtins
    sys.addaudithook(refuse_tracing)
    try:
        exec(compile(job["code"], REPLY, "exec"), scope)
        check()
        scope.update(__name__="__main__", __real__=real)
        exec(tests, scope)
        for test in [scope[name] for name in job["entries"]]:
            run_class(test) if isinstance(test, type) else call(test)
        check()
    except BaseException as error:
        write(report, explain(error, job["tests"]).encode(errors="backslashreplace"))
        leave(1)
    write(report, token.encode())
    leave(0)


if __name__ == "__main__":
    main()
