import pytest

from pytest_modeleval.rust.scorers import rust_doctests


def documented(body, fence="", example="use my_crate::add;\nassert_eq!(add(2, 2), 4);"):
    comment = "".join(f"/// {line}\n" for line in ["Adds.", "", f"```{fence}", *example.split("\n"), "```"])
    return f"````rust\n{comment}pub fn add(a: i32, b: i32) -> i32 {{ {body} }}\n````"


@pytest.mark.parametrize(
    ("reply", "value", "why"),
    [
        (documented("a + b"), True, "1 of 1 examples ran"),
        (documented("a - b"), False, "line 4 failed: assertion"),
        (documented("std::process::exit(0)"), False, "line 4 failed"),
        (documented("a + b", example="add(2, 2);"), False, "cannot find function `add`"),
        (documented("a + b", "ignore"), False, "marked not to run"),
        (documented("a + b", "no_run"), False, "marked not to run"),
        (documented("oops"), False, "line 8: error[E0425]"),
        (documented("a + b", "text"), None, "no doc comment has an example"),
        ("No code.", None, "no doc comment has an example"),
    ],
)
def test_doctests(reply, value, why):
    score = rust_doctests(reply)
    assert score.value is value
    assert why in score.why
