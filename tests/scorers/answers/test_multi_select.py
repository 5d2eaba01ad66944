import pytest

from pytest_modeleval.records import Item
from pytest_modeleval.scorers import all_choices, choice

TREES = Item("quiz", "1", "Which?", choices=["Oak", "Pine", "Elm, not yew", "Fir"])


@pytest.mark.parametrize(
    ("reply", "letters"),
    [
        *[
            (reply, "A, C")
            for reply in (
                *("A, C", "C and A", "AC", "A C", "a, c", "(A), (C)", "(A)(C)", "**A** & **C**.", "[A, C]"),
                *("The correct answers are A and C.", "Answer: options A and C, because B is evergreen."),
                *("A and C are correct. B is not.", "Answer: A and C, but not B.", r"\boxed{A, C}"),
                *(r"\boxed{A} and \boxed{C}", '{"answers": ["A", "C"], "why": "not B"}', "答案：A、C"),
                *("答案是A和C。", "Die Antworten sind A und C.", "A. Oak\nC. Elm, not yew", "A\nC"),
                "The correct options are:\n\n- **A)** Oak\n\n- **C)** Elm, not yew\n\nThat is all.",
                *("Answer: A) Oak, C) Elm", "Answer: A (Oak) and C (Elm)", "A, C\n\nQuestion: Which?\nB, D"),
            )
        ],
        ("A", "A"),
        ("Answer: A. Oak", "A"),
        ("A, B, C, D", "A, B, C, D"),
        ("A or C", None),
        ("Answer: A, C, or maybe B.", None),
        ("Answer: A. C is also correct.", None),
        ("A. Right\nB. Wrong\nC. Right", None),
        ("A tree loses its leaves.", None),
        ("I cannot tell.", None),
        ("BAD", None),
    ],
)
def test_the_whole_set_is_read_or_none(reply, letters):
    score = all_choices(reply, ["A", "C"], item=TREES)
    assert (score.extracted, score.value, score.unread) == (letters, letters == "A, C", letters is None)


@pytest.mark.parametrize("key", [["C", "a"], "A, C", "AC", "A and C", "(A); (C)", '["A", "C"]'])
def test_a_key_may_be_written_in_many_ways(key):
    assert all_choices("A, C", key)
    assert not all_choices("A", key)


@pytest.mark.parametrize("key", ["", [], "Oak", "A, E", "A or C"])
def test_a_key_that_names_no_options_is_refused(key):
    with pytest.raises(ValueError, match="answer"):
        all_choices("", key, item=TREES)


def test_choice_points_to_it_for_a_key_of_several_letters():
    with pytest.raises(ValueError, match="all_choices"):
        choice("A", "A, C")
