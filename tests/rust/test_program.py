from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.rust.program import program_of
from tests.rust.public import fenced


def test_only_rust_blocks_are_code():
    reply = "```toml\na = 1\n```\n```\n3 apples\n```\n```\nfn a() {}\n```\n```Rust,no_run\nfn b() {}\n```"
    assert program_of(reply).code == "fn a() {}\nfn b() {}"
    assert program_of("fn a() {}") is None
    assert program_of(fenced("// to do")) is None


def test_a_later_block_replaces_what_it_defines_again():
    first = fenced("use std::fmt;\n/// Old.\nfn a() { old }\nfn b() {}")
    program = program_of(first + fenced("use std::{fmt, io};\nfn a() {}"))
    assert program.code == "fn b() {}\nuse std::{fmt, io};\nfn a() {}"
    assert program.reply_lines == (5, 8, 9)


def test_loose_statements_go_into_a_function():
    program = program_of(fenced('let x = a();\nfn a() {}\nprintln!("{x:?}");'))
    assert program.code == 'fn a() {}\nfn main() {\nlet x = a();\nprintln!("{x:?}");\n}'
    assert program.reply_lines == (3, None, 2, 4, None)


def test_a_prefix_is_continued_or_replaced():
    prefix = "use std::fmt;\nfn a() -> u8 {"
    assert program_of(" 1 }", prefix).code == "use std::fmt;\nfn a() -> u8 { 1 }"
    assert program_of(fenced(" 1 }"), prefix).code == "use std::fmt;\nfn a() -> u8 { 1 }"
    assert program_of(fenced("fn a() -> u8 { 2 }"), prefix).code == "use std::fmt;\nfn a() -> u8 { 2 }"


def test_code_with_only_a_closing_fence_is_read():
    program = program_of("fn a() {}\n```\nCall it:\n" + fenced("fn b() { a() }"))
    assert (program.code, program.reply_lines) == ("fn a() {}\nfn b() { a() }", (1, 5))
    assert program_of("    1\n}\n```\nDone.", "fn a() -> u8 {\n").code == "fn a() -> u8 {\n    1\n}"


WORDS = [
    "fn a() {}",
    "let x = 1;",
    ";",
    "\n",
    "// é",
    "/// d",
    "}",
    "x",
    "m!();",
    "\ud83d",
    "use a::b;",
    "\r",
]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=8).map("".join), max_size=3))
def test_every_line_knows_where_it_came_from(blocks):
    if program := program_of("".join(map(fenced, blocks))):
        assert len(program.reply_lines) == program.code.count("\n") + 1
