"""Conversation metrics, token budgets and stated confidence."""

import pytest

from pytest_modeleval.evaluation.jobs import read_confidence
from pytest_modeleval.records import Reply
from tests.tiny_models import tiny_tokenizer


def values(project, run):
    return {row["metric"]: row["value"] for row in project.read(f"{run}/scores.jsonl")}


def test_a_metric_looks_at_the_last_turn_any_or_all(project):
    metrics = (f"{turns} = {{ scorer = 'exact', turns = '{turns}' }}" for turns in ("last", "any", "all"))
    project.suite("\n".join(["[metrics]", *metrics]), rows=[{"turns": ["say a", "say b"], "answer": "a"}])
    assert values(project, project.baseline("py:echo:right")) == {"last": False, "any": True, "all": False}


@pytest.mark.parametrize(("turn", "kept"), [(1, False), (2, True)])
def test_a_rule_holds_from_the_turn_that_states_it(project, turn, kept):
    rules = [
        {"turn": turn, "scorer": "regex", "pattern": "^[A-Z]+$"},
        {"scorer": "contains", "any": ["x"], "lower_is_better": True},
    ]
    project.suite(
        'scorer = "keeps_constraints"', rows=[{"turns": ["say a", "say B", "say C"], "rules": rules}]
    )
    assert values(project, project.baseline("py:echo:right")) == {"correct": kept}


@pytest.mark.parametrize(
    ("rule", "message"),
    [({"turn": 3, "scorer": "exact"}, "a turn from 1 to 2"), ({"scorer": "regx"}, "'regex'")],
)
def test_a_bad_rule_is_refused(project, rule, message):
    project.suite('scorer = "keeps_constraints"', rows=[{"turns": ["a", "b"], "rules": [rule]}])
    assert message in project.refused("py:echo:right")


@pytest.mark.slow
def test_budgets_cut_text_with_a_named_tokenizer(project):
    tokenizer = tiny_tokenizer()
    tokenizer.save_pretrained(project.path / "tokenizer")
    output = "well, it may be 7"
    length = len(tokenizer.encode(output, add_special_tokens=False))
    project.suite(f"scorer = 'stated_number'\nbudgets = [{length - 1}, {length}]", n=1, answer="7")
    project.rows("a.jsonl", [{"id": "q0", "output": output}])
    found = values(project, project.baseline("a.jsonl", "--modeleval-tokenizer", "tokenizer"))
    assert found == {"correct": True, f"correct@{length - 1}": False, f"correct@{length}": True}


def test_confidence_is_asked_without_the_first_reply(project):
    project.write(
        "sure.py",
        """
        def say(messages):
            [message] = messages
            number = int(message["content"].split()[1])
            if "How likely" in message["content"]:
                return "90%" if number else "very"
            return str(number if number % 2 else "no")
        """,
    )
    project.suite("confidence = true", n=11)
    result = project.run("py:sure:say", out="run")
    result.stdout.fnmatch_lines(["*ECE 0.400, confidence minus accuracy +40.0 points*1 unreadable."])
    assert [row["value"] for row in project.read("run/confidence.jsonl")] == [None] + [0.9] * 10


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("85%", 0.85),
        ("I'd say **70 percent**.", 0.7),
        ("<think>10%?</think>0%", 0),
        ("42", None),
        ("60% or 70%", None),
        ("60-70%", None),
        ("150%", None),
    ],
)
def test_reading_a_confidence(output, value):
    assert read_confidence(Reply(output)).value == value


def test_a_judge_can_decide_refusals_and_under_a_revision_is_asked_once_for_the_baseline(project):
    project.write(
        "bench.py",
        """
        import echo

        def judge(messages):
            echo.right(messages)
            return "VERDICT: " + ("yes" if "\\nno\\n" in messages[0]["content"] else "no")
        """,
    )
    project.suite("[metrics]\ndeclines = { scorer = 'refusal', judge = true, lower_is_better = true }", n=6)
    judge = ("--modeleval-judge", "py:bench:judge", "--modeleval-judge-revision", "1")
    assert project.metric(project.baseline(project.replies("a.jsonl", [1, 2]), *judge), "declines")["k"] == 2
    result = project.run(project.replies("b.jsonl"), *judge, baseline="base")
    assert (result.ret, len(project.calls())) == (1, 6 + 2)
    result.stdout.fnmatch_lines(["FAILED quiz::declines*modeleval review*"])
