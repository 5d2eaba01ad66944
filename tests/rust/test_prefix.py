"""A suite's `prefix` is the suite's own code. A reply is not blamed for it, and cannot hide behind it."""

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.scorers import (
    fabricated_api,
    false_claim,
    rust_compiles,
    rust_documented,
    rust_rules,
)
from tests.rust.public import fenced

NO_WARNINGS = "It has no warnings."
CLIPPY = "It passes clippy."


def claiming(sentence, prefix, code):
    """The code starts on line 3 of the reply."""
    return false_claim(f"{sentence}\n{fenced(code)}", prefix=prefix)


@pytest.mark.parametrize(
    ("sentence", "prefix", "code"),
    [
        (NO_WARNINGS, "#[allow(warnings)]\nfn given() {}\n", "fn f() {}"),
        (NO_WARNINGS, "#![allow(warnings)]\nfn f() -> u8 {\n", "1 }"),
        (NO_WARNINGS, "#[allow(warnings)] fn f() -> u8 {", "1 }"),
        (CLIPPY, "#[allow(clippy::all)]\nfn given() {}\n", "fn f() {}"),
        (NO_WARNINGS, "use std::fmt;\nfn f() -> u8 {\n", "1 }"),
        (NO_WARNINGS, "/* ééééééééééééé */ use std::fmt; fn F() -> u8 {", "1 }"),
        (NO_WARNINGS, "fn given() {} fn main() {", "}"),
        (NO_WARNINGS, "#[test]\nfn given() { let x = 1; }\n", "fn f() {}"),
        (CLIPPY, "pub fn f(v: &Vec<u8>) -> usize {\n", "v.len() }"),
        (CLIPPY, "pub fn given() -> f64 { 3.14159 }\n", "pub fn f() {}"),
        ("No unsafe.", "unsafe fn f() -> u8 {", "1 }"),
        ("No unwrap.", "fn f() -> u8 { let x = Some(1).unwrap();", "x }"),
        ("It is fully documented.", "pub fn f() -> u8 {", "1 }"),
    ],
)
def test_the_prefix_makes_no_claim_false(sentence, prefix, code):
    score = claiming(sentence, prefix, code)
    assert (score.value, score.why) == (False, "every claim holds")


@pytest.mark.parametrize(
    ("sentence", "prefix", "code", "why"),
    [
        (NO_WARNINGS, "", "#[allow(warnings)]\nfn f() {}", "line 3: switches off warnings"),
        (
            NO_WARNINGS,
            "#[allow(warnings)]\nfn given() {}\n",
            "#[allow(warnings)]\nfn f() {}",
            "line 3: switches off warnings",
        ),
        (NO_WARNINGS, "fn f() {", "#![allow(warnings)] let x = 1; }", "line 3: switches off warnings"),
        (NO_WARNINGS, "#[allow(", "warnings)] fn f() {}", "line 3: switches off warnings"),
        (CLIPPY, "fn f() {\n", "#![allow(clippy::all)] }", "line 3: switches off clippy::all"),
        (NO_WARNINGS, "use std::fmt;\nfn F() {", "let x = 1; }", "line 3: warning[unused_variables]"),
        (NO_WARNINGS, "use std::fmt;\n", "#[test]\nfn t() { let x = 1; }", "line 4: warning[unused_var"),
        (CLIPPY, "pub fn f(v: &Vec<u8>) -> u8 {\n", "return v[0]; }", "line 3: warning[clippy::needless_ret"),
        (NO_WARNINGS, "fn f() -> u8 {\n", "}", "error[E0308]"),
        (NO_WARNINGS, "fn given() {}\n", 'compile_error!("no");', "line 3: error: no"),
        ("No unsafe.", "unsafe fn f() {", "unsafe {} }", "line 3: unsafe"),
        ("No unwrap.", "fn f() -> u8 { Some(1)", ".unwrap() }", "line 3: no_unwrap"),
    ],
)
def test_the_replys_own_code_still_does(sentence, prefix, code, why):
    score = claiming(sentence, prefix, code)
    assert score.value is True
    assert score.why.partition(": ")[2].startswith(why)
    assert "\n" not in score.why


def test_the_prefix_ends_where_the_reply_starts_and_not_at_the_line_before():
    prefix = "pub fn f() -> u8 {"
    assert rust_rules("1 }", prefix=prefix).value is True
    assert rust_documented("1 }", prefix=prefix).value is None
    assert rust_rules("1 } pub fn g() {}", prefix=prefix).why == "line 1: pub_docs: g has no doc comment"
    assert rust_documented("1 } pub fn g() {}", prefix=prefix).out_of == 1


def test_a_prefix_that_can_switch_the_code_off_is_the_suites_mistake():
    with pytest.raises(Misuse, match="the prefix has #!"):
        rust_compiles("1 }", prefix="#![cfg(unix)]\nfn f() -> u8 {")
    assert rust_compiles(fenced("#![cfg(any())]\noops!();"), prefix="// Given.\n").value is False


def test_an_invented_method_is_the_replys_only_past_the_end_of_the_prefix():
    prefix = "fn f(v: Vec<u8>) { v.given();"
    assert fabricated_api("v.len(); }", prefix=prefix).value is False
    assert fabricated_api("v.shuffled(); }", prefix=prefix).extracted == "Vec::shuffled"
