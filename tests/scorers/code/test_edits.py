import pytest

from pytest_modeleval.scorers import edits_only

CODE = "a = 1\nb = 2\nc = 3\nd = 4"


def fenced(*blocks):
    return "\n\n".join(f"```python\n{block}\n```" for block in blocks)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (fenced(CODE.replace("2", "5")), True),
        (fenced(CODE.replace("2", "5").replace("\n", "  \n\n")), True),
        (fenced(CODE, CODE.replace("2", "5"), "print(b)"), True),
        (fenced(CODE.replace("2", "5").replace("4", "6")), False),
        (fenced("b = 5"), False),
        (fenced(CODE), False),
        ("Change b to 5.", False),
    ],
)
def test_edits_only(text, value):
    assert edits_only(text, code=CODE, max_changed_lines=1).value is value


def test_edits_only_does_not_apply_without_code():
    assert edits_only(fenced(CODE)).value is None


def test_code_with_only_a_closing_fence_is_compared():
    assert edits_only("a = 1\nb = 3\n```", code="a = 1\nb = 2", max_changed_lines=1).value is True
