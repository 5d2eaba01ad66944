from pathlib import Path

import pytest

from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.rust.rules import RULES
from pytest_modeleval.rust.training_data.checks import find_problems
from pytest_modeleval.rust.training_data.entries import Entry
from tests.rust.public import fenced

CLEAN = fenced("fn double(n: u8) -> u8 {\n    n * 2\n}")


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([CLEAN + "This compiles." + "\n" + fenced('fn main() {\n    println!("hi");\n}')], []),
        ([fenced('let n = 2;\nprintln!("{n}");')], []),
        (["No code is needed."], []),
        ([fenced("fn f(n: u64) -> u8 { n as u8 }")], [(1, 1, "clippy")]),
        ([fenced("#![allow(clippy::pedantic)]\nfn f(n: u64) -> u8 { n as u8 }")], [(1, 1, "clippy")]),
        ([fenced("fn unused() {}\nfn main() {}")], [(1, 1, "clippy")]),
        ([fenced("#[test]\nfn t() { let unused = 1; }")], [(1, 1, "clippy")]),
        ([CLEAN + fenced("fn four() -> u8 { double(2) }")], [(1, 2, "clippy")]),
        ([fenced("fn f() {\n    // Nothing.\n}")], [(1, 1, "rules")]),
        (
            [fenced("#[test]\nfn t() { assert_eq!(1 + 1, 3); }"), "All tests pass."],
            [(1, 1, "tests"), (2, None, "false_claim")],
        ),
        (["Great question! Let's delve into it."], [(1, None, "slop")]),
        ([fenced("fn f() { nope(); }") + "Models end with </think> here."], [(1, 1, "clippy")]),
        (["Here: " + fenced("fn f() { nope(); }")], [(1, 1, "clippy")]),
        (["<think>" + fenced("fn f() { nope(); }") + "</think>" + CLEAN], []),
        (["Models open with:\n<think>\n" + fenced("fn f() { nope(); }")], [(1, 1, "clippy")]),
        (["<think>Hmm"], [(1, None, "empty")]),
    ],
)
def test_problems(replies, expected):
    problems = find_problems(Entry("a", {}, tuple(replies)), Compiler.of(Path()), list(RULES))
    assert [(problem.reply, problem.block, problem.check) for problem in problems] == expected
