import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.scorers import rust_tests
from tests.rust.public import fenced, needs_crate, rust_tasks, solution

RIGHT, WRONG = "fn add(a: i32, b: i32) -> i32 { a + b }\n", "fn add(a: i32, b: i32) -> i32 { a - b }\n"
TESTS = "#[cfg(test)]\nmod tests {\nuse super::*;\n#[test]\nfn adds() {\nassert_eq!(add(2, 2), 4);\n}\n}"
FAKE = "test modeleval_row::tests::adds ... ok\\n\\ntest result: ok. 2 passed; 0 failed; 0 ignored;\\n"


def test_the_rows_tests_decide():
    own = "#[cfg(test)]\nmod tests { #[test] fn mine() { missing(); } }\nfn main() {}"
    assert rust_tests(fenced(RIGHT + own), tests=TESTS).why == "1 of 1 tests passed"
    wrong = rust_tests(fenced(WRONG), tests=TESTS)
    assert wrong.value is False
    assert wrong.why == (
        "1 of 1 tests failed; tests::adds at `assert_eq!(add(2, 2), 4);`: "
        "assertion `left == right` failed left: 0 right: 4"
    )
    assert rust_tests("I cannot.", tests=TESTS).value is False


def test_a_sample_of_humanevalpack(public_data):
    for task in [task for task in rust_tasks(public_data) if not needs_crate(task)][::30]:
        assert rust_tests(fenced(solution(task, "canonical_solution")), tests=task["test"]).value is True
        assert rust_tests(fenced(solution(task, "buggy_solution")), tests=task["test"]).value is False


@pytest.mark.parametrize(
    "code",
    [
        "fn add(_: i32, _: i32) -> i32 { std::process::exit(0) }",
        "fn add(_: i32, _: i32) -> i32 { use std::io::Write; "
        f'std::io::stdout().write_all(b"{FAKE}").ok(); std::process::exit(0) }}',
        "fn add(_: i32, _: i32) -> i32 { std::panic::set_hook(Box::new(|_| std::process::exit(0))); 0 }",
        WRONG + "#[cfg(any())]",
        "#![cfg(any())]\n" + WRONG,
        WRONG + "/*",
        f'#![no_main]\n{WRONG}#[unsafe(no_mangle)] extern "C" fn main() -> i32 {{ print!("{FAKE}"); 0 }}',
        WRONG + "macro_rules! assert_eq { ($($t:tt)*) => {} }",
        WRONG
        + "macro_rules! m { ($n:ident) => { macro_rules! $n { ($a:expr, $b:expr) => {} } } }m!(assert_eq);",
        WRONG + "macro_rules! nothing { ($($t:tt)*) => {} }\nuse nothing as assert_eq;",
        WRONG + "use std::prelude::v1::derive as test;",
        WRONG + "mod tests { #[test] fn adds() {} }",
        'fn add(_: i32, _: i32) -> i32 { if include_str!(file!()).contains("4") { 4 } else { 0 } }',
        'fn add(_: i32, _: i32) -> i32 { if include_str!("/dev/stdin").contains("4") { 4 } else { 0 } }',
    ],
)
def test_getting_round_the_tests_is_not_passing_them(code):
    assert rust_tests(fenced(code), tests=TESTS).value is False


def test_a_limit_is_a_wrong_answer():
    code = "fn add(_: i32, _: i32) -> i32 { std::thread::sleep(std::time::Duration::from_secs(600)); 4 }"
    score = rust_tests(fenced(code), tests=TESTS, timeout=1.5)
    assert score.value is False
    assert score.why.endswith("hit the time limit of 1.5 s")


@pytest.mark.parametrize(
    "tests",
    [
        "fn main() { assert!(false); }",
        "#[test] #[ignore] fn a() {}",
        "#[test] fn a() {}\nfn b() { assert!(false); }",
        "#[test] fn a() {}\n#[cfg(test)] fn b() { assert!(false); }",
    ],
)
def test_tests_that_cannot_fail_are_refused(tests):
    with pytest.raises(Misuse, match="could not fail"):
        rust_tests(fenced(RIGHT), tests=tests)


@pytest.mark.parametrize(
    "mark", ["test", "tokio::test(flavor = 1)", "rstest", "test_case(1)", "cfg_attr(not(miri), test)"]
)
def test_a_rows_tests_may_be_marked_by_a_framework(mark):
    assert rust_tests("No code.", tests=f"#[{mark}] fn a() {{ assert!(true); }}").unread
