import math

import pytest

from pytest_modeleval.records import Item, Reply
from pytest_modeleval.scorers.logprobs.choices import likeliest

CITIES = Item("quiz", "1", "Which?", choices=["Rome", "Paris", "Santiago de Compostela"])


def pick(logprobs, answer="B", item=CITIES, **options):
    return likeliest("", answer, reply=Reply(logprobs=logprobs), item=item, **options)


def test_likeliest_sums_or_divides_by_bytes():
    logprobs = dict(zip(CITIES.choices, [-6.0, -5.0, -11.0], strict=True))
    assert (pick(logprobs).value, pick(logprobs).extracted) == (True, "B")
    assert (pick(logprobs, per_byte=True).value, pick(logprobs, per_byte=True).extracted) == (False, "C")
    assert pick({"A": -2.0, "B": -math.inf, "C": -1.0}, ["A", "C"], of="letter").extracted == "C"


def test_likeliest_counts_bytes_not_characters():
    item = Item("quiz", "1", "Which?", choices=["ab", "猫"])
    assert pick({"ab": -4.0, "猫": -5.0}, item=item, per_byte=True)


def test_a_tie_is_no_answer_unless_the_options_are_the_same():
    assert pick(dict.fromkeys(CITIES.choices, -1.0), "A").value is False
    assert pick({"x": -1.0, "y": -2.0}, item=Item("quiz", "1", "Which?", choices=["x", "x", "y"]))


@pytest.mark.parametrize("logprobs", [None, {"A": -1.0, "B": -2.0}, {"A": -1.0, "B": math.nan, "C": -3.0}])
def test_a_missing_log_probability_is_an_error_not_a_wrong_answer(logprobs):
    score = pick(logprobs, of="letter")
    assert score.value is None
    assert "no log-probability" in score.error


def test_likeliest_needs_choices():
    with pytest.raises(ValueError, match="choices"):
        pick({}, item=Item("quiz", "1", "Which?"))
