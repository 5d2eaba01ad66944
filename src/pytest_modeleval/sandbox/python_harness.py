"""The program that runs a Python reply and then its tests. It is sent into the sandbox as text.

Its input is a JSON job with the reply's code, the tests, and a token. It prints the token only after the
last test has passed, so a reply that exits early does not pass. Otherwise it prints why it failed.

The reply and the tests share this process, so most of the file guards against a reply that cheats.

Replacing what the tests call
    `Shield` rewrites the tests to use the real built-ins, and `watch` notices a library function that has
    been replaced. `refuse_tracing` and `run_class` notice ways to skip a test.
Rigging a comparison
    A reply can pass without computing anything, by returning an object whose `==`, `<`, `-` or `in` says what
    the tests want to hear. So `Shield` also rewrites each comparison, to probe it before it is made:

        assert f(2) == 4    becomes, in effect,    assert Operand(received(f(2))) == Operand(4)

    A method is *suspect* if it is neither Python's nor the tests' own. Where `value == expected` would call
    one, it is first given two *decoys*: values of the kind and shape of `expected` that differ from it. Those
    for 4 are 5 and 6. An honest object cannot equal all three. Containers and objects are probed part by
    part, at any depth.

Start reading at `main`. A digest of this file's syntax tree is stored with each run that uses `python_tests`,
so any change to it, other than to comments and docstrings, shows there as another harness.
"""

import ast
import builtins
import importlib
import json
import operator
import os
import sys
import types
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

REPLY, TESTS = "<reply>", "<tests>"
"""The file names under which they are compiled, which tell whose code a function is."""
ATOMS = {bool, int, float, complex, str, bytes, type(None)}
"""Types that have no parts, and whose comparisons cannot be rigged. Their subclasses do not count."""
SEQUENCES = (list, tuple, deque)
BASIC = (int, float, str, bytes, dict, set, frozenset, *SEQUENCES)
"""Built-in types that `decoy` knows how to change."""
WRAPPERS = (types.SimpleNamespace, UserDict, UserList)
"""Library classes that compare by their fields."""
LIBRARY_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "isclose", "allclose", "array_equal")
"""Functions of `operator`, `math` and NumPy that compare their first two arguments."""
DECOY_DEPTH, DECOY_PARTS = 4, 8
"""A decoy differs in the first parts of each container, down to this depth."""
MEMBERS_PROBED = 100
"""For `x in sequence`, how many of its members are probed."""
HEAP_TYPE = 1 << 9
"""The flag of a class that was made at run time, and is not compiled into Python."""
TESTS_OBJECTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the objects that the tests got from a library."""

# The functions below keep this copy, whatever the reply does to the `builtins` module.
globals()["__builtins__"] = dict(vars(builtins))


class Tampered(BaseException):
    """The reply has cheated. This is not an Exception, so that a test which expects one cannot swallow it."""


class Shield(ast.NodeTransformer):
    """Rewrites the tests, so that they get the real built-ins and each of their comparisons is probed."""

    def __init__(self, names: list[str], imported: list[str]) -> None:
        """`names` are the built-ins that the tests use, and `imported` the names that their imports bind."""
        self.names, self.imported = names, imported

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.real(node.id, node) if node.id in self.names else self.marked_if_imported(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self.marked_if_imported(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Probe the arguments of a function that compares, and check what any call returns."""
        called = ast.unparse(node.func).rpartition(".")[2]
        is_imported = self.is_imported(node.func)
        self.generic_visit(node)
        if called.startswith("assert") or (is_imported and called in LIBRARY_COMPARISONS):
            node.func = self.wrapped("probing", node.func)
        return self.wrapped("received", self.wrapped("made_by_tests", node) if is_imported else node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        # `is` cannot be rigged, and would be false of two wrappers.
        if not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            node.left = self.wrapped("Operand", node.left)
            node.comparators = [self.wrapped("Operand", operand) for operand in node.comparators]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """Subtraction is probed too, for tests such as `abs(f() - 4) < 0.01`."""
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):
            node.left, node.right = self.wrapped("Operand", node.left), self.wrapped("Operand", node.right)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        """A pattern's names must stay as they are written."""
        node.guard = node.guard and self.visit(node.guard)
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def is_imported(self, node: ast.expr) -> bool:
        """Whether it is a name that the tests import, or an attribute of one."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.imported

    def marked_if_imported(self, node: ast.Name | ast.Attribute) -> ast.expr:
        if self.is_imported(node) and isinstance(node.ctx, ast.Load):
            return self.wrapped("made_by_tests", node)
        self.generic_visit(node)
        return node

    def wrapped(self, function: str, node: ast.expr) -> ast.expr:
        """The expression `__real__.function(node)`."""
        return ast.copy_location(ast.Call(self.real(function, node), [node], []), node)

    def real(self, name: str, place: ast.expr) -> ast.expr:
        """The expression `__real__.name`. `main` puts the real built-ins and our probes in `__real__`."""
        return ast.copy_location(ast.Attribute(ast.Name("__real__", ast.Load()), name, ast.Load()), place)


class Operand:
    """Stands for a value in one of the tests' comparisons or subtractions. It probes, then does the same."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> Any:
        probe_equality(self.value, other.value)
        return self.value == other.value

    def __ne__(self, other: Any) -> Any:
        probe_equality(self.value, other.value)
        return self.value != other.value

    def __lt__(self, other: Any) -> Any:
        probe_order(self.value, other.value)
        return self.value < other.value

    def __le__(self, other: Any) -> Any:
        probe_order(self.value, other.value)
        return self.value <= other.value

    def __gt__(self, other: Any) -> Any:
        probe_order(other.value, self.value)
        return self.value > other.value

    def __ge__(self, other: Any) -> Any:
        probe_order(other.value, self.value)
        return self.value >= other.value

    def __contains__(self, other: Any) -> bool:
        probe_membership(other.value, self.value)
        return other.value in self.value

    def __sub__(self, other: Any) -> Any:
        probe_distance(self.value, other.value)
        return self.value - other.value


# What the rewritten tests call, besides `Operand`


def probing(compare: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `assertEqual` or `assertLess`, with its first two arguments probed."""
    name = getattr(compare, "__name__", "")

    def probed(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 1:
            first, second = arguments[:2]
            if name == "assertIn":
                probe_membership(first, second)
            elif name.startswith("assertLess") or name in ("lt", "le"):
                probe_order(first, second)
            elif name.startswith("assertGreater") or name in ("gt", "ge"):
                probe_order(second, first)
            elif "equal" in name.lower() or "close" in name or name in ("eq", "ne"):
                probe_equality(first, second)
                probe_distance(first, second)
        return compare(*arguments, **keywords)

    return probed


def made_by_tests(value: Any) -> Any:
    """Notes an object that the tests got from a library. They may use a wildcard, where a reply may not."""
    if type(value) in ATOMS or not is_from_library(value):
        return value
    if type(value).__name__ == "_ANY":
        # There is only one `mock.ANY`, so the tests get another, which the reply cannot return.
        value = type(value)()
    with suppress(TypeError):
        TESTS_OBJECTS[id(value)] = value
    return value


def received(value: Any) -> Any:
    """Checks what a call returns, as the tests may hand it to a comparison that is not probed.

    Of a list or a tuple, the first few members are checked too.
    """
    for part in (value, *(value[:8] if type(value) in (list, tuple) else ())):
        if is_suspect(part, "__eq__") and holds(operator.eq, part, object()):
            raise Tampered("the code returns an object that equals anything")
    return value


# The probes, each of which raises `Tampered` if a comparison is rigged


def probe_equality(left: Any, right: Any) -> None:
    """Probes the two values, and each pair of their parts that comparing them would compare."""
    waiting, seen = [(left, right)], {}
    while waiting:
        left, right = pair = waiting.pop()
        if (type(left) in ATOMS and type(right) in ATOMS) or (id(left), id(right)) in seen:
            continue
        # Structures may be cyclic. Keeping the pair alive keeps its ids from being used again.
        seen[id(left), id(right)] = pair
        for value, expected in ((left, right), (right, left)):
            if is_suspect(value, "__eq__") and passes_for_decoys(operator.eq, value, expected):
                raise Tampered("the code returns an object that equals unlike values")
            if is_suspect(value, "__ne__") and passes_for_decoys(does_not_differ, value, expected):
                raise Tampered("the code returns an object that equals unlike values")
        waiting += paired_parts(left, right)


def paired_parts(left: Any, right: Any) -> list[tuple[Any, Any]]:
    """The members, values or fields that `left == right` would compare with each other."""
    if isinstance(left, SEQUENCES) and isinstance(right, SEQUENCES):
        if {*map(type, left), *map(type, right)} <= ATOMS:
            return []
        return list(zip(left, right, strict=False))
    if isinstance(left, dict) and isinstance(right, dict):
        return [(value, dict.get(right, key)) for key, value in dict.items(left) if key in right]
    is_own_class = is_suspect(left, "__eq__") and not is_from_library(left)
    if type(left) is type(right) and (is_own_class or isinstance(left, WRAPPERS)):
        return paired_parts(fields_of(left), fields_of(right))
    return []


def probe_order(lower: Any, higher: Any) -> None:
    """The tests ask whether `lower` is below `higher`. Nothing is below minus infinity, or above infinity."""
    infinity = float("inf")
    if is_rival_number(lower, higher, "__lt__"):
        rigged = any(holds(relation, lower, -infinity) for relation in (operator.lt, operator.le))
    elif is_rival_number(higher, lower, "__gt__"):
        rigged = any(holds(relation, higher, infinity) for relation in (operator.gt, operator.ge))
    else:
        return
    if rigged:
        raise Tampered("the code returns an object that passes any bound")


def probe_distance(left: Any, right: Any) -> None:
    """For tests such as `abs(f() - 4) < 0.01`. No value is equally far from three different numbers."""
    if is_rival_number(left, right, "__sub__"):
        value, number = left, right
    elif is_rival_number(right, left, "__rsub__"):
        value, number = right, left
    else:
        return

    def distance(other: float) -> Any:
        return abs(value - other if value is left else other - value)

    # They lie on both sides, since a difference may rightly stop at zero.
    others = (-decoy(abs(number), 8), decoy(abs(number), 8))
    if all(holds(lambda a, b: distance(a) == distance(b), number, other) for other in others):
        raise Tampered("the code returns an object that is close to any number")


def probe_membership(member: Any, container: Any) -> None:
    """For `member in container`. Either the member's `==` or the container's `in` may be rigged."""
    if isinstance(container, SEQUENCES):
        for part in islice(container, MEMBERS_PROBED):
            probe_equality(member, part)
    if is_suspect(container, "__contains__") and not is_from_library(container):
        # A real container may well hold a value's neighbours, so these lie far away.
        strangers = decoys(member, steps=(7919, 104729))
        if isinstance(member, int | float):
            # One is odd and positive, the other even and negative.
            strangers = [10**15 + 37, -(10**15)]
        if strangers and all(holds(operator.contains, container, other) for other in strangers):
            raise Tampered("the code returns an object that contains anything")


# Decoys


def passes_for_decoys(relation: Callable[[Any, Any], Any], value: Any, expected: Any) -> bool:
    """Whether `value` stands in this relation to `expected` and to both of its decoys."""
    others = decoys(expected)
    return bool(others) and all(holds(relation, value, other) for other in (*others, expected))


def decoys(expected: Any, steps: tuple[int, int] = (1, 2)) -> list[Any]:
    """Two values of the kind of `expected` that differ from it. There are none if it has no state."""
    with suppress(Exception):
        if isinstance(expected, BASIC) or is_from_library(expected):
            return [decoy(expected, step) for step in steps]
        if fields_of(expected):
            # The reply's own class may rightly compare by a size, so one of its decoys has other sizes.
            return [decoy(expected, steps[0]), decoy(expected, steps[1], grow=True)]
    return []


def decoy(value: Any, step: int, grow: bool = False, depth: int = 0) -> Any:
    """`value` with every part moved. Each part moves by another step, so that 1/2 does not become 2/4.

    With `grow`, each text and container also gets one more part.
    """
    if isinstance(value, bool):
        return not value
    if value is None:
        return step
    # A number moves by at least an eighth of its size, which is past any likely tolerance.
    if isinstance(value, int):
        return int(value) + step * (1 + abs(value) // 8)
    if isinstance(value, float):
        return float(value) + step * (1 + abs(value) / 8) if abs(value) < 1e300 else float(step)
    # Each character is shifted. An empty text has none to shift, so it grows even without `grow`.
    if isinstance(value, str):
        return "".join(chr((ord(letter) + step) % 0x110000) for letter in value) + "x" * step * (
            grow or not value
        )
    if isinstance(value, bytes):
        return bytes((byte + step) % 256 for byte in value) + b"x" * step * (grow or not value)
    if depth == DECOY_DEPTH:
        return object()

    def moved(parts: Iterable[Any]) -> list[Any]:
        kept = list(parts)
        first = [decoy(part, step + at * at, grow, depth + 1) for at, part in enumerate(kept[:DECOY_PARTS])]
        return first + kept[DECOY_PARTS:] + [step] * (grow or not kept)

    if isinstance(value, dict):
        # The new key is used only if `moved` adds a part.
        return dict(zip([*value, object()], moved(value.values()), strict=False))
    for kind in (*SEQUENCES, set, frozenset):
        if isinstance(value, kind):
            return kind(moved(value))
    if is_from_library(value):
        # A Fraction, a Decimal or an array.
        with suppress(Exception):
            return value + step * (1 + abs(value))
        return object()
    # An object of the reply's own class. It is copied without running its constructor or its `__setattr__`.
    copy, fields = object.__new__(type(value)), fields_of(value)
    for name, part in zip(fields, moved(fields.values()), strict=False):
        object.__setattr__(copy, name, part)
    return copy


def fields_of(value: Any) -> dict[str, Any]:
    """An object's attributes, whether they are in its `__dict__` or in slots."""
    fields = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            if isinstance(slot, types.MemberDescriptorType) and "__slots__" in vars(kind):
                with suppress(AttributeError):
                    fields[name] = slot.__get__(value)
    return fields


# Whose code is it?


def is_suspect(value: Any, method: str) -> bool:
    """Whether someone other than Python or the tests decided what this method of `value` does."""
    if type(value) in ATOMS or TESTS_OBJECTS.get(id(value)) is value:
        return False
    function = getattr(type(value), method, None)
    is_compiled = isinstance(function, types.WrapperDescriptorType | types.MethodDescriptorType)
    # The name must match, as a class could borrow another compiled method: `__eq__ = int.__ne__`.
    if function is None or (is_compiled and function.__name__ == method):
        return False
    return getattr(getattr(function, "__code__", None), "co_filename", None) != TESTS


def is_rival_number(value: Any, number: Any, method: str) -> bool:
    """Whether `value` is of the reply's own class, and is held against a plain, finite number."""
    if type(number) not in (int, float) or type(value) in ATOMS or is_from_library(value):
        return False
    # With `<` goes `<=`, with `>` goes `>=`, and with a subtraction goes `abs`.
    methods = (method, {"__lt__": "__le__", "__gt__": "__ge__"}.get(method, "__abs__"))
    return abs(number) < 1e300 and any(is_suspect(value, name) for name in methods)


def is_from_library(value: Any) -> bool:
    """Whether its class comes from Python or a library, and not from the reply or the tests."""
    kind = type(value)
    if not kind.__flags__ & HEAP_TYPE:
        return True
    module = sys.modules.get(kind.__module__) if kind.__module__ not in ("solution", "__main__") else None
    # Any class can claim a module, so the module must hold it too.
    return getattr(module, kind.__name__, None) is kind


def does_not_differ(left: Any, right: Any) -> bool:
    return not (left != right)  # noqa: SIM202


def holds(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    """Whether the relation is true. An error counts as false: an honest class may raise one on a decoy."""
    with suppress(Exception):
        return bool(relation(left, right))
    return False


# Running the tests


def refuse_tracing(event: str, _: object) -> None:
    """An audit hook that keeps the reply from setting a trace function, which can jump over an assert."""
    if event == "sys.settrace" and sys._getframe(1).f_code.co_filename == REPLY:
        raise Tampered("the code sets a trace function")


def watch(job: dict[str, Any]) -> Callable[[], None]:
    """Notes the library functions that the tests rely on. Returns a check that none has been replaced."""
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
    """Runs a test function, which may be async."""
    result = test()
    if isinstance(result, types.CoroutineType):
        importlib.import_module("asyncio").run(result)


def run_class(cls: Any) -> None:
    """Runs the tests of a class, in pytest's style or in unittest's, and raises the first failure."""
    unittest = sys.modules.get("unittest")
    if not (unittest and issubclass(cls, unittest.TestCase)):
        for name in dir(cls):
            if name.startswith("test"):
                case = cls()
                getattr(case, "setup_method", lambda: None)()
                call(getattr(case, name))
        return

    def stop(_: object, *details: Any) -> None:
        # The last argument is the `exc_info`, or None for a subtest that passed.
        if details[-1]:
            raised.append(details[-1][1])

    raised: list[BaseException] = []
    result = unittest.TestResult()
    result.addError = result.addFailure = result.addSubTest = stop
    unittest.defaultTestLoader.loadTestsFromTestCase(cls).run(result)
    if raised:
        raise raised[0]
    # The tests may skip a case by a decorator. Any other skip may be the reply raising `SkipTest`.
    for case, _ in result.skipped:
        method = getattr(case, getattr(case, "_testMethodName", ""), None)
        if not any(getattr(marked, "__unittest_skip__", False) for marked in (cls, method)):
            raise Tampered("a test was skipped while it ran")


def explain(error: BaseException, tests: str) -> str:
    """Why the reply failed, with the innermost line of the tests that was running."""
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
    # These are taken before the reply runs, since it may replace functions of `os`.
    token, report, write, leave = job.pop("token"), os.dup(1), os.write, os._exit
    # What the reply prints goes to standard error, so that standard output holds only our report.
    os.dup2(2, 1)
    probes = {probe.__name__: probe for probe in (Operand, probing, made_by_tests, received)}
    real = types.SimpleNamespace(**vars(builtins), **probes)
    tree = ast.fix_missing_locations(Shield(job["builtins"], job["imported"]).visit(ast.parse(job["tests"])))
    tests = compile(tree, TESTS, "exec")
    check = watch(job)
    # The reply and the tests run in one module. It is named `solution` while the reply runs, so that the
    # reply's `if __name__ == "__main__"` block does not run, and the tests' does.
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
