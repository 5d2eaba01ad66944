import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.scorers import rust_documented, rust_rules
from tests.rust.public import fenced

DISPLAY = "impl fmt::Display for E { fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { Ok(()) } }\n"
ERROR = "impl std::error::Error for E {}\n"
USES = "fn f() -> Result<u8, E> { Ok(1) }\n"
KEPT = {
    "no_unwrap": [
        "fn f() { x.unwrap_or(1); x.unwrap_or_default(); }",
        '/// Never calls x.unwrap().\nfn f() { g("x.unwrap()"); }',
        "#[expect(dead_code)]\nfn f() {}",
        "impl P { fn expect(&self) {} fn f(&self) { self.expect(); } }",
    ],
    "error_enum": [
        "fn f() -> Option<u8> { None }",
        "enum E { A }\n" + DISPLAY + ERROR + USES,
        "enum E { A }\ntype Result<T> = std::result::Result<T, E>;\n" + DISPLAY + ERROR,
        "fn f<T, E>(r: Result<T, E>) -> Result<T, E> { r }",
        "impl Read for R { fn read(&mut self, b: &mut [u8]) -> io::Result<usize> { Ok(0) } }",
        "fn f() { let r: Result<Vec<u8>, _> = g(); }",
    ],
    "pub_docs": [
        "/// Doc.\n#[derive(Debug)]\npub struct S { pub x: u8 }",
        '/** Doc. */\npub fn f() {}\n#[doc = "Doc."]\npub const C: u8 = 1;',
        "pub(crate) fn f() {}\nfn g() {}\npub use std::fmt;",
        "pub mod m {\n//! Doc.\n}",
    ],
    "no_body_comments": [
        '// Above.\nfn f() { g("// text"); } // After.',
        "impl S {\n// Between.\nfn f() {} }",
    ],
    "no_index_loops": [
        "fn f() { for (i, x) in v.iter().enumerate() {} for x in &v[0..n] {} }",
        "fn f() { for _ in 0..n {} for c in 'a'..='z' {} }",
    ],
}
BROKEN = {
    "no_unwrap": [
        "fn f() {\nx.unwrap(); }",
        'fn f() { x\n.expect("y"); }',
        "#[test] fn t() {\nassert_eq!(f().unwrap(), 1); }",
        "fn f() {\nv.map(Option::unwrap); }",
        "/// ~~~\n/// f().unwrap();\n/// ~~~\nfn f() {}",
    ],
    "error_enum": [
        "\nfn f() -> Result<u8, String> { g() }",
        "\nfn f() -> Result<u8, &'static str> { g() }",
        "\nfn main() -> Result<(), Box<dyn std::error::Error>> { g() }",
        "\nfn f() -> anyhow::Result<u8> { g() }",
        "use anyhow::Result;\nfn f() -> Result<u8> { g() }",
        "\nfn f() -> Result<u8, ParseIntError> { g() }",
        "type Oops = String;\nfn f() -> Result<u8, Oops> { g() }",
        "impl FromStr for S {\ntype Err = String; }",
        'fn f() {\nlet r = Err("no"); }',
        "\nenum E { A }\n" + DISPLAY + USES,
        "\nstruct E;\n" + DISPLAY + ERROR + USES,
        "#[derive(thiserror::Error)]\nenum E { A }\n" + USES,
    ],
    "pub_docs": [
        "// Not a doc.\npub fn f() {}",
        "///\npub fn f() {}",
        "//! The crate's.\npub fn f() {}",
        "impl S {\npub fn f() {} }",
        "#[macro_export]\nmacro_rules! m { () => {} }",
    ],
    "no_body_comments": ["fn f() {\n// Why.\n}", "impl S { fn f() {\ng(|| /* why */ 1); } }"],
    "no_index_loops": [
        "fn f() {\nfor i in 0..n {} }",
        "fn f() {\nfor i in (1..=v.len()).rev().step_by(2) {} }",
        "fn f() {\nwhile i < v.len() { i += 1; } }",
    ],
}


def cases(table):
    return [(rule, code) for rule, codes in table.items() for code in codes]


@pytest.mark.parametrize(("rule", "code"), cases(KEPT))
def test_kept(rule, code):
    assert rust_rules(fenced(code), select=[rule]).why == f"keeps {rule}"


@pytest.mark.parametrize(("rule", "code"), cases(BROKEN))
def test_broken_on_its_second_line(rule, code):
    score = rust_rules("Here:\n" + fenced(code), select=[rule])
    assert (score.value, score.extracted) == (False, rule)
    assert score.why.startswith(f"line 4: {rule}: ")


def test_all_rules_apply_unless_some_are_selected():
    reply = fenced("pub fn f() { x.unwrap(); }")
    assert rust_rules(reply).extracted == "no_unwrap, pub_docs"
    assert rust_rules(reply, select=["no_index_loops"]).value is True
    with pytest.raises(Misuse, match="one or more of no_unwrap"):
        rust_rules(reply, select=[])


def test_no_code_does_not_apply_and_broken_code_does_not_pass():
    assert rust_rules("Use an iterator.").value is None
    assert rust_rules("```rust\nfn f() { let").extracted == "syntax"


def test_a_prefix_is_not_held_against_the_reply():
    assert rust_rules("1 }", prefix="pub fn f() -> u8 {\n").value is True


def test_documented_is_a_ratio():
    score = rust_documented(fenced("/// Doc.\npub struct S;\nimpl S {\npub fn a() {}\nfn b() {}\n}"))
    assert (score.value, score.out_of, score.why) == (1, 2, "no doc comment: a (line 5)")
    assert rust_documented(fenced("fn private() {}")).value is None
