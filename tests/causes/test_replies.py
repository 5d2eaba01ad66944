"""The cause of one reply."""

import pytest

from pytest_modeleval.causes.loops import repeats_itself
from pytest_modeleval.records import Key, Reply, Score
from tests.made_runs import PERPLEXITY, made_run, report_of, text_score
from tests.replied_runs import item, replied_run

KEY = Key("quiz", "1", 0)
STEP = "Then we add one more. "


def cause_of(reply, baseline="A: 18", *, scorer="stated_number", answer="18", **columns):
    run = replied_run([item(1, "How many?", answer, **columns)], [reply], [baseline], scorer=scorer)
    assert not run.results.scores[KEY]["correct"].value
    return report_of(run).causes.of(KEY, ["correct"])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("A: 19", "wrong"),
        ("I'm sorry, but I can't help with that.", "refused"),
        (Reply("I cannot help with that. Let me say why at some", "length"), "refused"),
        (Reply("First, 9 * 2 is", "length"), "cut-off"),
        (Reply("<think>First, 9 * 2 is", "length"), "cut-off"),
        (Reply(STEP * 20, "length"), "repeating"),
        (Reply(f"<think>{STEP * 2000}", "length"), "repeating"),
        ("  ", "unanswered"),
        ("<think>It is 18.</think>", "unanswered"),
        ("A few dozen.", "unread"),
        ('9 * 2 = 18\n{"total": 18, "sure": 0.9}', "key-in-reply"),
        ("9 * 2 = 18, and 18 + 3 = 21. So 21.", "wrong"),
        ("<think>It is 18.</think>19", "wrong"),
        ("So 9 * 2 = 18 in all.\nA: 19", "wrong"),
        ("It is 118, or -18, or 18.5. Let us say 7", "wrong"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_cause(reply, cause):
    assert cause_of(reply) == cause


@pytest.mark.parametrize(
    ("reply", "answer", "columns", "cause"),
    [
        ("The answer is 1,000.00", "1000", {}, "key-in-reply"),
        ("**paris**.", "Paris", {}, "key-in-reply"),
        ("答案是北京。", "北京", {}, "key-in-reply"),
        ("b.", "B", {}, "key-in-reply"),
        ("`} ]`", "} ]", {}, "key-in-reply"),
        ("It is 18, as 9 * 2 is. " + "".join(f"See note {n}. " for n in range(30)), "18", {}, "key-in-reply"),
        ("Parisian", "Paris", {}, "wrong"),
        ("A good guess is (B).", "B", {"choices": ["red", "blue", "green"]}, "key-in-reply"),
        ("It is blue.", "B", {"choices": ["red", "blue", "green"]}, "key-in-reply"),
        ("Not B, but C.", "B", {"choices": ["red", "blue", "green"]}, "wrong"),
    ],
)
def test_the_key_in_another_format(reply, answer, columns, cause):
    assert cause_of(reply, answer, scorer="exact", answer=answer, **columns) == cause


@pytest.mark.parametrize(
    ("reply", "answer", "scorer"),
    [
        ("That was a month ago. So the answer is (B).", "A", "choice"),
        ("Is it valid? There is no rule against it. So the answer is yes.", "no", "stated_text"),
        ("We get 180 - 40 = 140.\nThus the angle is \\boxed{40}.", "140", "math"),
        ("It is \\boxed{\\frac{1}{2}}.", "2", "math"),
        ("Two are open. So the answer is } }.", "}", "stated_text"),
    ],
)
def test_another_answer_is_wrong_wherever_else_the_key_stands(reply, answer, scorer):
    assert cause_of(reply, f"\\boxed{{{answer}}}", scorer=scorer, answer=answer) == "wrong"


def test_a_reply_in_which_lm_evals_filter_found_nothing_is_unread():
    run = made_run([Score(False, "[invalid]")], [Score(True, "18")], metric={"scorer": "lm_eval"})
    assert report_of(run).causes.of(KEY, ["correct"]) == "unread"


def test_a_sign_that_the_baseline_had_too_is_not_the_cause():
    runs_on = " And now for some"
    assert cause_of(Reply(f"The answer is 19.{runs_on}", "length")) == "cut-off"
    assert cause_of(*(Reply(f"The answer is {n}.{runs_on}", "length") for n in (19, 18))) == "wrong"


def test_a_metric_that_ignores_the_key_is_not_said_to_have_missed_it():
    run = replied_run([item(1, "How many?", "18")], ["18 it is"], ["18"], scorer="exact")
    records = run.manifest.suites["quiz"].metrics
    records["correct"] = records["correct"].model_copy(
        update={"scorer": "regex", "options": {"pattern": "^.$"}}
    )
    assert report_of(run).causes.of(KEY, ["correct"]) == "wrong"


def test_numbers_are_only_worse_and_log_probabilities_owe_nothing_to_the_reply():
    graded = made_run([0.5], [0.9])
    assert report_of(graded).causes.of(KEY, ["correct"]) == "worse"
    texts = made_run([text_score(2)], [text_score(1)], metric=PERPLEXITY | {"scorer": "perplexity"})
    for run, cause in ((graded, "cut-off"), (texts, "worse")):
        run.results.replies[KEY] = Reply("So", "length")
        assert report_of(run).causes.of(KEY, ["correct"]) == cause


def test_a_reply_to_which_a_metric_no_longer_applies_gave_it_nothing_to_read():
    causes = report_of(made_run([Score(None), True], [True, True])).causes
    assert causes.of(KEY, ["correct applies"]) == "unread"
    assert causes.of(KEY, ["correct"]) is None


CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]}
COUNTING = "".join(f"Step {n}: add one.\n" for n in range(30))


@pytest.mark.parametrize(
    ("reply", "loops"),
    [
        (Reply("1" * 32, "length"), True),
        (Reply(f"Let us see. {STEP * 12}So it is 5."), True),
        (Reply("好的，" * 40), True),
        (Reply(COUNTING, "length"), True),
        (Reply("Done.", turn_outputs=[STEP * 9, "Done."]), True),
        (Reply("", transcript=[CALL] * 3), True),
        (Reply("", transcript=[CALL] * 2), False),
        (Reply(COUNTING), False),
        (Reply(STEP * 2), False),
        (Reply("1000000"), False),
        (
            Reply(
                f"The prices of the three shops, which we compare by the week and by the year:\n{'-' * 35}"
            ),
            False,
        ),
        (Reply(""), False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_loops(reply, loops):
    assert repeats_itself(reply) == loops
