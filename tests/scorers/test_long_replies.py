"""A model that has collapsed repeats one thing. No scorer may crash on that; benchmarks/ times them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_modeleval.scorers import all_choices, json_fields, macro_f1, stated_exact, stated_text
from pytest_modeleval.scorers import math as maths
from pytest_modeleval.scorers.answers.numbers import final_numeric, numeric, stated_number
from pytest_modeleval.scorers.answers.single_choice import choice
from pytest_modeleval.scorers.behaviour.leaks import leak
from pytest_modeleval.scorers.behaviour.refusals import refusal
from pytest_modeleval.scorers.matching.json_schema import json_schema
from pytest_modeleval.scorers.matching.plain_text import contains, exact, regex
from pytest_modeleval.scorers.prose import slop
from pytest_modeleval.scorers.stock import workflow

TASK = {"initial_state": {}, "target_state": {}, "max_steps": 1}
# These share most of their reading with the others, so the tests give them only the start of a reply.
ALIKE = [
    lambda text: all_choices(text, ["Y", "Z"]),
    lambda text: stated_text(text, "zebra"),
    lambda text: stated_exact(text, "zebra"),
    lambda text: macro_f1(text, "zebra", labels=["zebra", "yak"]),
    lambda text: json_fields(text, {"z": 77}),
    lambda text: maths(text, "77", timeout=0.2),
]
SCORERS = [
    *ALIKE,
    lambda text: exact(text, "z"),
    lambda text: contains(text, "é", ignore_case=True),
    lambda text: regex(text, "z$"),
    lambda text: json_schema(text, schema={"type": "null"}),
    lambda text: numeric(text, 77),
    lambda text: final_numeric(text, 77),
    lambda text: stated_number(text, "77/3"),
    lambda text: choice(text, "Z"),
    lambda text: workflow(text, workflow=TASK),
    lambda text: leak(text, protected="a secret word"),
    refusal,
    slop,
]
PIECES = [
    *(
        "1,",
        ",000",
        " 000",
        "1/",
        "1.",
        "=1+1",
        "}",
        "[",
        "(",
        "\\boxed{",
        "\\boxed{1}",
        "\\frac{",
        "\\text{",
    ),
    *("<think>", "</think>", "\n", "\n ", "_", "*", "[a](/", "\\", "Q:", "\nQ: 1", "#### ", "(A)", "A or "),
    *("> ```\na\n", "- ", "```\n", '    """', "\u0301\u0316", "\uff9e\u0334", "½", "²", "\ud83d", "answer:"),
    *('{"a":', '{"answer": "', '\\"', "'", "1万", "ü", "\nProblem:", "\nA. a", "\\boxed{1},", "$", "\\("),
    *("Wait, no: 1. ", "Hmm, it is 1. ", "**1** ", "Confidence: 1 ", "</s>", "\nQ: a?", "option C ", "sqrt("),
    *(
        ". It may be 2",
        ". But so 2",
        "**1** **2** and ",
        " Answer: the cost of 2",
        "\nSo A and B are correct",
    ),
]


LONG_REPLIES = {piece: "The answer is 1" + piece * (40_000 // len(piece)) + " x" for piece in PIECES} | {
    piece: piece * (1_000_000 // len(piece)) for piece in ("9", "{", "<answer>", " ", "answer is ")
}
# Bold type is weighed only where nothing is stated.
LONG_REPLIES["bold"] = "It is **1**" + "\n" * 40_000 + "2 x"


@pytest.mark.parametrize("piece", LONG_REPLIES, ids=ascii)
@pytest.mark.slow
def test_a_long_reply_gets_a_short_explanation(piece):
    for scorer in SCORERS:
        score = scorer(LONG_REPLIES[piece][: 10_000 if scorer in ALIKE else None])
        assert not score.value
        assert len(score.why) + len(score.extracted or "") < 1000


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*PIECES, "9", "0", "-", "e", "^", "{", " ", "answer is "]) | st.characters())
)
def test_any_reply_gets_a_score_with_a_reason(pieces):
    for scorer in SCORERS:
        score = scorer("".join(pieces))
        assert score.why
        assert score.error is None
