"""Runs `#[test]` functions on a program: those of the suite's row, or the reply's own.

The reply's code runs in the same process as the tests, so it could exit early or print a summary of its own.
To catch that, one more test is added, which runs last. Its name is a digest of the source, which the code
cannot know. Only a summary that follows this name in the output is believed.

With a row's tests, the source is:

    ...the reply's code, with its own tests blanked out...
    mod modeleval_row { use super::*;
        ...the row's tests...
        mod zzzz_modeleval { #[test] fn t<digest>() {} }
    }
"""

import re
import shlex
from collections import Counter

from tree_sitter import Node

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import digest
from pytest_modeleval.rust import rigging, syntax
from pytest_modeleval.rust.compiler import (
    MESSAGE_LENGTH,
    RUSTC_ARGUMENTS,
    STDIN_NAME,
    Compiler,
    Result,
    failed_build,
)
from pytest_modeleval.rust.program import Program
from pytest_modeleval.sandbox.process import Finished

ROW_MODULE = "modeleval_row"
"""Holds the row's tests, so that their names cannot clash with the reply's."""
LAST_MODULE = "zzzz_modeleval"
"""Holds the added test. Tests run one at a time, in the order of their names."""
BUILT = "built"
"""Printed between the build and the tests, to tell a failure of one from a failure of the other."""

NO_TESTS = "the row's tests run no #[test] function, so they could not fail. Give them one."
RIGGED = Result(False, "the code defines a comparison that passes for unlike values")

STANDARD_MACROS = re.compile(
    r"(debug_)?assert(_eq|_ne)?|panic|unreachable|unimplemented|todo|matches|vec|format|write(ln)?|dbg"
    r"|concat|stringify"
)
"""Macros that tests rely on. A reply that defines its own `assert_eq!` could make any test pass."""
SUMMARY = re.compile(
    r"^test result: \w+\. (?P<passed>\d+) passed; (?P<failed>\d+) failed; \d+ ignored;.*$", re.MULTILINE
)
PANIC = re.compile(
    r"^thread '(?P<test>.+?)'.* panicked at (?P<file>.+?):(?P<line>\d+):\d+:\n"
    # The message's first line, and the two values of an `assert_eq!`.
    r"(?P<message>.*(?:\n +(?:left|right): .*)*)",
    re.MULTILINE,
)
QUOTED_LINE_LENGTH = 200


def check_can_fail(tests: str) -> None:
    """Raise `Misuse` if a row's tests have no test function, or have assertions that nothing calls."""
    if not syntax.TEST_ATTRIBUTE.search(tests):
        raise Misuse(NO_TESTS)
    word_counts = Counter(re.findall(r"\w+", tests))
    for function in syntax.declarations(syntax.parse(tests), "function_item"):
        # A trait's method can be called without being named, as `eq` is by `==`.
        if function.test_attributes or _is_method(function.node):
            continue
        asserts = re.search(r"\bassert\w*!", syntax.text(function.node))
        if asserts and word_counts[function.name] == 1:
            raise Misuse(
                f"the row's tests never call {function.name}(), so it could not fail. Mark it #[test]."
            )


def _is_method(function: Node) -> bool:
    body = function.parent
    return body is not None and body.parent is not None and body.parent.type == "impl_item"


def run_row_tests(compiler: Compiler, program: Program, tests: str) -> Result:
    """Run the row's tests, and not the reply's own."""
    if macro := _redefined_macro(program, tests):
        return Result(False, f"the code redefines {macro}!, which the tests use")

    code = _without_tests(program)
    result = _run(compiler, program, code, tests)
    if result is None:
        raise Misuse(NO_TESTS)
    if not result.passed:
        return result

    probed_code = rigging.with_probes(code)
    # Probes may break honest code in other ways, so this second run counts only if a probe finds rigging.
    if probed_code and _run(compiler, program, probed_code, tests) == RIGGED:
        return RIGGED
    return result


def run_own_tests(compiler: Compiler, program: Program) -> Result | None:
    """Run the reply's own tests. None if it has none."""
    if not syntax.has_tests(program.tree):
        return None
    return _run(compiler, program, program.code) or Result(False, "none of its tests runs")


def _redefined_macro(program: Program, tests: str) -> str | None:
    """A standard macro that the tests call and the program defines, if there is one."""
    called = set(syntax.macro_calls(syntax.parse(tests)))
    for definition in syntax.find(program.tree, "macro_definition"):
        name = syntax.field(definition, "name").removeprefix("r#")
        if name in called and STANDARD_MACROS.fullmatch(name):
            return name
    return None


def _without_tests(program: Program) -> str:
    """The code with spaces in place of its own tests, so that every other line keeps its number."""
    code = bytearray(files.encode(program.code))
    for declaration in syntax.declarations(program.tree, "mod_item", "function_item"):
        is_test_module = declaration.node.type == "mod_item" and "cfg(test)" in declaration.attributes
        if declaration.is_test or is_test_module:
            for node in (declaration.node, *declaration.preamble):
                span = slice(node.start_byte, node.end_byte)
                code[span] = re.sub(rb"[^\n]", b" ", code[span])
    return code.decode()


def _run(compiler: Compiler, program: Program, code: str, row_tests: str | None = None) -> Result | None:
    """Build `code` and run the row's tests, or without those its own. None if no test ran.

    `code` is the program's, perhaps edited. `program` gives the reply's line for a compiler error.
    """
    if row_tests is None:
        source, closing_brace, name_filter = code, "", ""
    else:
        source = f"{code}\nmod {ROW_MODULE} {{ use super::*;\n{row_tests}"
        closing_brace, name_filter = "}", f"{ROW_MODULE}::"
    last_test = f"t{digest(source)[:32]}"
    source += f"\nmod {LAST_MODULE} {{ #[test] fn {last_test}() {{}} }}\n{closing_brace}"

    build = ["rustc", *RUSTC_ARGUMENTS, "--crate-name=reply", *compiler.flags, "-Awarnings", "--test"]
    script = f"{shlex.join(build)} && echo {BUILT} && exec ./reply {name_filter} </dev/null"
    finished = compiler.run(["sh", "-c", script], source)
    if not finished.out.startswith(f"{BUILT}\n"):
        return failed_build(finished, program)
    return _read_test_output(finished, source, last_test)


def _read_test_output(finished: Finished, source: str, last_test: str) -> Result | None:
    if rigging.ALARM in finished.err:
        return RIGGED
    if finished.limit:
        return Result(False, f"the tests {finished.limit}")

    # This is empty if the last test never started.
    report = finished.out.partition(f"{LAST_MODULE}::{last_test} ... ")[2]
    summaries = list(SUMMARY.finditer(report))
    if not summaries:
        cause = "overflowed its stack" if "overflowed its stack" in finished.err else finished.ending
        return Result(False, f"the code {cause} before the tests had finished")

    # The report quotes what failed tests printed, so only its last summary is the test runner's.
    summary = summaries[-1]
    passed = int(summary["passed"]) - 1  # without the added test
    failed = int(summary["failed"])
    if failed or finished.status:
        return Result(False, f"{failed} of {passed + failed} tests failed{_first_panic(report, source)}")
    if not passed:
        return None
    return Result(True, f"{passed} of {passed} tests passed")


def _first_panic(report: str, source: str) -> str:
    """A clause with the first failed test's name, the line that panicked and the message. May be empty."""
    panic = PANIC.search(report)
    if panic is None:
        return ""
    test = panic["test"].removeprefix(f"{ROW_MODULE}::")

    place = ""
    lines, line = source.split("\n"), int(panic["line"])
    if panic["file"] == STDIN_NAME and line <= len(lines):
        place = f" at `{lines[line - 1].strip()[:QUOTED_LINE_LENGTH]}`"

    # A hash map's order and a pointer's address differ from run to run, and the explanation should not.
    message = re.sub(r"\{.*\}", "{..}", panic["message"])
    message = re.sub(r"0x[0-9a-f]{8,}", "0x..", message)
    message = " ".join(message.split())
    return f"; {test}{place}: {message[:MESSAGE_LENGTH]}"
