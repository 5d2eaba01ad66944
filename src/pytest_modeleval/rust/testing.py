"""Runs a row's tests, a reply's own tests, and its documentation's examples."""

import re
import shlex
from collections import Counter

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.records import digest
from pytest_modeleval.rust import documentation, rigging, syntax
from pytest_modeleval.rust.compiler import RUSTC, Compiler, Result, failed_build
from pytest_modeleval.rust.program import Program

ROW = "modeleval_row"
LAST = "zzzz_modeleval"
BUILT = "built\n"
NO_TESTS = "the row's tests run no #[test] function, so they could not fail. Give them one."
RIGGED = Result(False, "the code defines a comparison that passes for unlike values")
STANDARD_MACROS = re.compile(
    r"(debug_)?assert(_eq|_ne)?|panic|unreachable|unimplemented|todo|matches|vec|format|write(ln)?|dbg"
    r"|concat|stringify"
)
SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored;.*$", re.MULTILINE)
PANIC = re.compile(r"^thread '(.+?)'.* panicked at (.+?):(\d+):\d+:\n(.*)((?:\n +(?:left|right): .*)*)", re.M)
# A program that returns from main never calls `exit` itself, so one that does has stopped early.
NO_EXIT = (
    '#![no_std] unsafe extern "C" { safe fn abort() -> !; } '
    '#[unsafe(no_mangle)] extern "C" fn __wrap_exit(_: i32) -> ! { abort() }'
)


def refuse_empty(tests: str) -> None:
    """Refuse a row's tests that could not fail."""
    if not syntax.TEST_ATTRIBUTE.search(tests):
        raise Misuse(NO_TESTS)
    words = Counter(re.findall(r"\w+", tests))
    for function, before in syntax.items(syntax.parse(tests), "function_item"):
        name, asserts = syntax.field(function, "name"), re.search(r"\bassert\w*!", syntax.text(function))
        in_impl = function.parent and function.parent.parent and function.parent.parent.type == "impl_item"
        if asserts and words[name] == 1 and not (syntax.test_attributes(before) or in_impl):
            raise Misuse(f"the row's tests never call {name}(), so it could not fail. Mark it #[test].")


def row_tests(compiler: Compiler, program: Program, tests: str) -> Result:
    """Run the row's tests and not the reply's, in a module of their own so that no names clash."""
    tree = syntax.parse(tests)
    called = set(syntax.macro_calls(tree))
    for definition in syntax.find(program.tree, "macro_definition"):
        name = syntax.field(definition, "name").removeprefix("r#")
        if name in called and STANDARD_MACROS.fullmatch(name):
            return Result(False, f"the code redefines {name}!, which the tests use")
    code, module = _without_tests(program), f"\nmod {ROW} {{ use super::*;\n{tests}"
    result = _run(compiler, program, code + module, in_module=True)
    if result is None:
        raise Misuse(NO_TESTS)
    if result.passed and (probed := rigging.with_probes(code)):
        # Probes may upset honest code in other ways, so only their own finding counts.
        second = _run(compiler, program, probed + module, in_module=True)
        if second == RIGGED:
            return RIGGED
    return result


def own_tests(compiler: Compiler, program: Program) -> Result | None:
    """Run the reply's own tests. None if it has none."""
    if not syntax.has_tests(program.tree):
        return None
    return _run(compiler, program, program.code, in_module=False) or Result(False, "none of its tests runs")


def _without_tests(program: Program) -> str:
    """The code with its own tests blanked out, line for line."""
    code = bytearray(files.encode(program.code))
    for item, before in syntax.items(program.tree, "mod_item", "function_item"):
        if syntax.marks_test(before) or (
            item.type == "mod_item" and "cfg(test)" in syntax.attributes(before)
        ):
            for node in (item, *before):
                span = slice(node.start_byte, node.end_byte)
                code[span] = re.sub(rb"[^\n]", b" ", code[span])
    return code.decode()


def _run(compiler: Compiler, program: Program, source: str, in_module: bool) -> Result | None:
    """Build and run the tests in `source`. None if none ran.

    A last test, named by a digest that the code cannot know, shows that the others ran to their end.
    """
    proof = f"t{digest(source)[:32]}"
    source += f"\nmod {LAST} {{ #[test] fn {proof}() {{}} }}\n" + "}" * in_module
    only = f"{ROW}::" * in_module
    build = shlex.join(["rustc", *RUSTC, "--crate-name=reply", *compiler.flags, "-Awarnings", "--test"])
    script = f"{build} && echo {BUILT.strip()} && exec ./reply {only} </dev/null"
    finished = compiler.run(["sh", "-c", script], source)
    if not finished.out.startswith(BUILT):
        return failed_build(finished, program)
    if rigging.RIGGED in finished.err:
        return RIGGED
    if finished.limit:
        return Result(False, f"the tests {finished.limit}")
    _, reached_end, report = finished.out.partition(f"{LAST}::{proof} ... ")
    summaries = SUMMARY.findall(report)
    if not reached_end or not summaries:
        cause = "overflowed its stack" if "overflowed its stack" in finished.err else finished.ending
        return Result(False, f"the code {cause} before the tests had finished")
    passed, failed = int(summaries[-1][0]) - 1, int(summaries[-1][1])
    if failed or finished.status:
        return Result(False, f"{failed} of {passed + failed} tests failed{_first_panic(report, source)}")
    return Result(True, f"{passed} of {passed} tests passed") if passed else None


def _first_panic(report: str, source: str) -> str:
    panic = PANIC.search(report)
    if panic is None:
        return ""
    test, file, row, message, values = panic.groups()
    lines = source.split("\n")
    place = (
        f" at `{lines[int(row) - 1].strip()[:200]}`" if file == "<anon>" and int(row) <= len(lines) else ""
    )
    # Hash maps and sets print in another order each time.
    said = re.sub(r"\{.*\}", "{..}", message + values)
    said = re.sub(r"0x[0-9a-f]{8,}", "0x..", said)
    return f"; {test.removeprefix(f'{ROW}::')}{place}: {' '.join(said.split())[:300]}"


def doctests(compiler: Compiler, program: Program) -> Result | None:
    """Run the examples in doc comments. None if there are none."""
    examples = documentation.examples(program)
    if not examples:
        return None
    if not (built := compiler.build(program)).passed:
        return built
    name = _crate_name(compiler, program, "\n".join(example.code for example in examples))
    flags = shlex.join(["lib.rs", "--crate-name", name, "--crate-type", "lib", *compiler.flags])
    script = (
        f"cat > lib.rs && rustc {flags} -Awarnings && "
        f"echo '{NO_EXIT}' | rustc - --edition 2024 --crate-type lib --emit obj=exit.o && "
        f"rustdoc --test {flags} --extern {name}=lib{name}.rlib -Clink-arg=$PWD/exit.o"
        " -Clink-arg=-Wl,--wrap=exit"
    )
    finished = compiler.run(["sh", "-c", script], program.code)
    if finished.limit:
        return Result(False, f"the examples {finished.limit}")
    results = re.findall(r"^test lib\.rs - .*\(line (\d+)\)(.*) \.\.\. (\w+)", finished.out, re.MULTILINE)
    problems = [
        f"the example at line {program.line(int(row)) or row} "
        + ("failed" if result == "FAILED" else "is marked not to run")
        for row, mode, result in sorted(results, key=lambda found: int(found[0]))
        if result != "ok" or mode == " - compile"
    ]
    if not problems and (finished.status or len(results) < len(examples)):
        problems = [f"rustdoc ran {len(results)} of {len(examples)} examples"]
    if not problems:
        return Result(True, f"{len(results)} of {len(results)} examples ran")
    cause = re.search(r"^error(\[\w+\])?: (?!aborting).*|^assertion .*", finished.out, re.MULTILINE)
    return Result(False, some(problems) + (f": {cause[0][:300]}" if cause else ""))


def _crate_name(compiler: Compiler, program: Program, examples: str) -> str:
    """The name that the examples call the reply's crate by."""
    known = {"crate", "self", "super", *compiler.crates}
    defined = {syntax.field(item, "name") for item in program.tree.children}
    for root, item in re.findall(r"(?<![\w:.])([a-z_][a-z0-9_]*)::(\w+|[{*])", examples):
        if root not in known and (item in defined or item in "{*"):
            return str(root)
    return "reply"
