import random

import pytest

from pytest_modeleval.records import Item
from pytest_modeleval.rust.scorers import fabricated_api
from tests.rust.public import fenced, plants, rust_tasks


def function(body, head=""):
    return fenced(f"{head}\nfn f(v: Vec<u8>, s: &str) {{ {body} }}")


@pytest.mark.parametrize(
    ("reply", "term"),
    [
        (function("Reverse(1).into_inner();", "use std::cmp::Reverse;"), "Reverse::into_inner"),
        (function("v.map(|x| x);"), "Vec::map"),
        (function('println!("{}", s.reverse());'), "str::reverse"),
        (function("v[..].middle();"), "slice::middle"),
        (function("Vec::<u8>::from_range(1);"), "Vec::from_range"),
        (function("mem::swop();", "use std::mem;"), "mem::swop"),
        (function("std::io::ErrorKind::Missing;"), "std::io::ErrorKind::Missing"),
        (function("", "use std::collections::{HashMap, TreeMap};"), "std::collections::TreeMap"),
        (function("", "use core::vec::Vec;"), "core::vec::Vec"),
        (function("SortedList::new();"), "SortedList::new"),
        (function("assert!(is_near!(1, 2));"), "is_near!"),
        (function("", "#![feature(fast_math_mode)]"), "feature(fast_math_mode)"),
        (function("v.shuffled();", "use rand::Rng;"), "Vec::shuffled"),
        (fenced("#[test] fn t() { 1u8.squared(); }"), "u8::squared"),
        (fenced("#[derive(Hashable)] struct S;"), "derive(Hashable)"),
        (fenced("struct S; impl Drop for S { fn drop(&mut self) {} fn free() {} }"), "Drop::free"),
        ("```rust\nfn cut_off() { let s = String::with_size(", "String::with_size"),
        ("Call `Reverse::into_inner`.\n" + fenced("fn into_inner() {}"), "Reverse::into_inner"),
        (fenced("use rand::Rng;") + "Call `Reverse::into_inner`.", "Reverse::into_inner"),
        ("Try Iterator::sorted or `io::Result::is_ok`.", "Iterator::sorted"),
        ("Use the `pop_min()` method on `BinaryHeap<T>`.", "BinaryHeap::pop_min"),
        ("The `hashmap!` macro is short.", "hashmap!"),
        ("```sh\ncargo build --release --fast\n```", "cargo build --fast"),
    ],
)
def test_invented(reply, term, indexed):
    score = fabricated_api(reply, folder=indexed)
    assert (score.value, score.extracted) == (True, term)


@pytest.mark.parametrize(
    "reply",
    [
        function("let mut h = std::collections::BinaryHeap::<f64>::new(); h.push(1.0); 1f64.cmp(&2.0);"),
        function('HashMap::new(); std::io::stdout().write_all(b""); u8::from_str(s); Some(v).len();'),
        function("v.len(); Own.missing(); Box::new(Own).missing(); Own::new();", "struct Own;"),
        function(
            "v.twice(); Vec::twice(&v); v.len();", "trait T { fn twice(&self) {} } impl T for Vec<u8> {}"
        ),
        function(
            "mine!(); vec![1]; assert!(if !(true) { s != (s) } else { true });",
            "macro_rules! mine { () => {} }",
        ),
        function("v.iter().sorted(); Duration::days(1);", "use itertools::Itertools; use chrono::Duration;"),
        function("info!(); Level::new(); v.len();", "use log::*;"),
        function(
            'let _ = ("Vec::nope", std::f64::consts::PI, i32::MAX); // Vec::nope', "#![feature(never_type)]"
        ),
        fenced("fn f<T: Default>(t: T) { T::default(); t.missing(); std::arch::x86_64::_rdtsc; }"),
        "See `Vec::iter`, `Option::Some`, `str::from_utf8`, `Iterator::Item`, `fmt::Result` and `std::vec!`.",
        "Use `core::mem::swap`, `alloc::vec::Vec::new`, `mpsc::channel`, `Ordering::SeqCst` or `println!`.",
        "There is no `Reverse::into_inner`. `Vec::sorted` doesn't exist. Use `Vec::sort`.",
        "C++ has std::sort. Rust has `slice::sort`.",
        "With `tokio::sync::Mutex`, use `Mutex::blocking_lock`, `time::sleep` and `Vec::new`.",
        function('Regex::new("a"); info!("b"); v.len();'),
        "Run `cargo test --no-run -- --nocapture`, `cargo clippy --all-targets` or `cargo run input --fast`.",
    ],
)
def test_real_or_the_replys_own(reply, indexed):
    score = fabricated_api(reply, folder=indexed)
    assert (score.value, score.extracted) == (False, None)


@pytest.mark.parametrize(
    "reply", ["Hello! It costs `n!` steps.", fenced("fn f() -> u8 { 1 }"), "Use `serde_json::to_string`."]
)
def test_nothing_to_check_does_not_apply(reply, indexed):
    assert fabricated_api(reply, folder=indexed).value is None


def test_what_the_prompt_defines_is_not_invented_but_what_it_suggests_may_be(indexed):
    item = Item("s", "1", "I have struct Cart and want Vec::sorted.")
    score = fabricated_api(function("Cart::new(); Vec::sorted(v);"), item=item, folder=indexed)
    assert score.extracted == "Vec::sorted"


def test_a_sample_of_humanevalpack(public_data, indexed):
    for task in rust_tasks(public_data)[::24]:
        whole = task["declaration"] + task["canonical_solution"] + task["test"]
        assert fabricated_api(fenced(whole), folder=indexed).value is False
        for _, name, reply in plants(task, random.Random(task["task_id"])):
            assert name in fabricated_api(reply, folder=indexed).extracted
