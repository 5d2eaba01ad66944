"""A reply with no answer to read is told from a wrong one."""

import pytest

from pytest_modeleval import scorers

TASK = {"initial_state": {}, "target_state": {}, "max_steps": 1}


@pytest.mark.parametrize(
    ("name", "options", "wrong"),
    [
        ("numeric", {"answer": 4}, "5"),
        ("final_numeric", {"answer": 4}, "<answer>5</answer>"),
        ("stated_number", {"answer": 4}, "It is 5."),
        ("choice", {"answer": "A"}, "B"),
        ("all_choices", {"answer": ["A", "C"]}, "A"),
        ("stated_text", {"answer": "Oslo"}, "Bergen"),
        ("macro_f1", {"answer": "bug", "labels": ["bug", "idea"]}, "idea"),
        ("math", {"answer": "4"}, "5"),
        ("json_fields", {"answer": {"a": 1}}, '{"a": 2}'),
        ("json_schema", {"schema": {"type": "object"}}, "[]"),
        ("workflow", {"workflow": TASK}, '{"actions": [1]}'),
        ("edits_only", {"code": "a", "max_changed_lines": 0}, "```\nb\n```"),
        ("python_tests", {"tests": "assert x == 4"}, "x = 5"),
        ("python_tests", {"tests": "assert x == 4"}, "```python\nx = = 4\n```"),
        pytest.param("rust_compiles", {}, "```rust\nfn f() -> i32 { true }\n```", marks=pytest.mark.slow),
    ],
)
def test_unread_is_not_wrong(name, options, wrong):
    scores = [getattr(scorers, name)(text, **options) for text in (wrong, "That is hard to say.", "")]
    assert [(score.value, score.unread) for score in scores] == [(False, False), (False, True), (False, True)]
