"""Runs the examples in a program's doc comments, with rustdoc."""

import re
import shlex

from pytest_modeleval.errors import some
from pytest_modeleval.rust import documentation, syntax
from pytest_modeleval.rust.compiler import MESSAGE_LENGTH, Compiler, Result
from pytest_modeleval.rust.program import Program
from pytest_modeleval.sandbox.process import Finished

ABORT_ON_EXIT = (
    '#![no_std] unsafe extern "C" { safe fn abort() -> !; } '
    '#[unsafe(no_mangle)] extern "C" fn __wrap_exit(_: i32) -> ! { abort() }'
)
"""Linked into each example in place of `exit`.

rustdoc goes by an example's exit status, so `process::exit(0)` would pass one before its assertions ran.
An example that returns from `main` never calls `exit` itself.
"""

RESULT_LINE = re.compile(
    r"^test lib\.rs - .*\(line (?P<line>\d+)\)(?P<mode>.*) \.\.\. (?P<outcome>\w+)", re.MULTILINE
)
"""Such as `test lib.rs - add (line 3) ... ok`."""
NO_RUN_MODE = " - compile"
"""The `mode` of an example that is marked `no_run`."""
CAUSE = re.compile(r"^error(\[\w+\])?: (?!aborting).*|^assertion .*", re.MULTILINE)
"""A compiler error or a failed assertion, in rustdoc's output."""
PATH_START = re.compile(r"(?<![\w:.])([a-z_][a-z0-9_]*)::(\w+|[{*])")
"""The first two segments of a path such as `my_crate::add`, `my_crate::*` or `my_crate::{`."""


def run_doctests(compiler: Compiler, program: Program) -> Result | None:
    """Passes if every example runs without failing. None if there are no examples."""
    examples = documentation.examples(program)
    if not examples:
        return None
    build = compiler.build(program)
    if not build.passed:
        return build

    crate = _crate_name(compiler, program, "\n".join(example.code for example in examples))
    flags = shlex.join(["lib.rs", "--crate-name", crate, "--crate-type", "lib", *compiler.flags])
    steps = [
        "cat > lib.rs",
        f"rustc {flags} -Awarnings",
        f"echo '{ABORT_ON_EXIT}' | rustc - --edition 2024 --crate-type lib --emit obj=exit.o",
        f"rustdoc --test {flags} --extern {crate}=lib{crate}.rlib"
        " -Clink-arg=$PWD/exit.o -Clink-arg=-Wl,--wrap=exit",
    ]
    finished = compiler.run(["sh", "-c", " && ".join(steps)], program.code)
    return _read_output(finished, program, len(examples))


def _crate_name(compiler: Compiler, program: Program, example_code: str) -> str:
    """The name by which the examples import the reply's crate. A reply is free to make one up."""
    other_roots = {"crate", "self", "super", *compiler.crates}
    defined = {syntax.field(node, "name") for node in program.tree.children}
    for root, member in PATH_START.findall(example_code):
        if root not in other_roots and (member in defined or member in ("{", "*")):
            return str(root)
    return "reply"


def _read_output(finished: Finished, program: Program, example_count: int) -> Result:
    if finished.limit:
        return Result(False, f"the examples {finished.limit}")

    results = sorted(RESULT_LINE.finditer(finished.out), key=lambda result: int(result["line"]))
    problems = []
    for result in results:
        line = program.reply_line(int(result["line"])) or result["line"]
        if result["outcome"] == "FAILED":
            problems.append(f"the example at line {line} failed")
        elif result["outcome"] != "ok" or result["mode"] == NO_RUN_MODE:
            problems.append(f"the example at line {line} is marked not to run")
    if not problems and (finished.status or len(results) < example_count):
        problems.append(f"rustdoc ran {len(results)} of {example_count} examples")
    if not problems:
        return Result(True, f"{len(results)} of {len(results)} examples ran")

    why = some(problems)
    if cause := CAUSE.search(finished.out):
        why += f": {cause[0][:MESSAGE_LENGTH]}"
    return Result(False, why)
