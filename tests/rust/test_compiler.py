import sqlite3
from contextlib import closing

import pytest

from pytest_modeleval.cache import DATABASE
from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.scorers import false_claim, rust_compiles
from pytest_modeleval.scorers.declare import traits_of
from tests.rust.public import fenced


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("fn unused() {}", True),
        ('fn main() { println!("hi"); }', True),
        ("let v = vec![1];\nv.len()", True),
        ("fn main() -> String { String::new() }", False),
        ("pub fn f() -> u8 { 255 + 1 }", False),
        ("#![cfg(any())]\nfn f() -> u8 { oops }", False),
        ("fn cut_off() {", False),
        ("// to do", False),
        ("use rand::Rng;", False),
    ],
)
def test_what_builds(code, value):
    assert rust_compiles(fenced(code)).value is value


def test_an_error_is_given_by_its_line_in_the_reply():
    reply = "Two blocks.\n\n" + fenced("fn a() {}") + "\nAnd:\n" + fenced("fn b() -> u8 {\n    1.0\n}")
    assert rust_compiles(reply).why == "line 10: error[E0308]: mismatched types"


def test_the_edition_can_be_chosen():
    reply = fenced("fn f(gen: u8) {}")
    assert (rust_compiles(reply).value, rust_compiles(reply, edition=2021).value) == (False, True)


def test_the_compiler_sees_no_file_and_no_variable(tmp_path, monkeypatch):
    (tmp_path / "key.txt").write_text("swordfish")
    monkeypatch.setenv("ANSWER_KEY", "swordfish")
    code = f'const A: &str = include_str!("{tmp_path}/key.txt");\nconst B: &str = env!("ANSWER_KEY");'
    why = rust_compiles(fenced(code), folder=tmp_path).why
    assert "No such file" in why
    assert "`ANSWER_KEY` not defined" in why


def test_one_build_serves_several_metrics(cache_folder):
    reply = "This compiles.\n" + fenced("fn f() {}")
    assert rust_compiles(reply).value is True
    assert false_claim(reply).value is False
    with closing(sqlite3.connect(cache_folder / DATABASE)) as database:
        assert database.execute("SELECT count(*) FROM entries").fetchall() == [(1,)]


def test_a_missing_toolchain_is_found_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Misuse, match="put rustc on PATH"):
        traits_of(rust_compiles).prepare({}, tmp_path)


def test_a_broken_toolchain_is_found_before_the_run(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/rustc").write_text(f'#!/bin/sh\n[ "$1" = --print ] && echo {tmp_path}\n')
    (tmp_path / "bin/rustc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with pytest.raises(Misuse, match="cannot build an empty program"):
        traits_of(rust_compiles).prepare({}, tmp_path)
