import pytest

from pytest_modeleval.reasoning import find_stop, without_reasoning


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (" 8 ", " 8 "),
        ("<think>6?</think>\n8", "8"),
        ("<think>maybe 8", ""),
        ("it could be 8</think>no", "no"),
        ("<think>a</think>8<think>b", "8"),
        ("<think>a</think>b</think>8", "8"),
    ],
)
def test_the_answer_without_reasoning(output, answer):
    assert without_reasoning(output) == answer


@pytest.mark.parametrize(
    ("output", "kept"),
    [("a\nb", "a"), ("<think>a\nb", None), ("\n<think>a\n</think>\n\n8\n9", "\n<think>a\n</think>\n\n8")],
)
def test_a_stop_string_counts_only_outside_reasoning(output, kept):
    at = find_stop(output, ["\n"])
    assert (None if at is None else output[:at]) == kept


def test_a_tag_in_quotes_is_only_mentioned():
    answer = 'Drop `<think>` with s.replace("</think>", "").'
    assert without_reasoning(answer) == answer
    assert without_reasoning(f"<think>About '</think>' tags.</think>{answer}") == answer
