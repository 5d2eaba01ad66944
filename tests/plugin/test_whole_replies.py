"""What every turn, tool step and pipeline call of a reply spent and did reaches the scorers."""

import json

import pytest

from pytest_modeleval.records import Item
from pytest_modeleval.reports.exchange import said
from pytest_modeleval.runs.store import load_run

pytestmark = pytest.mark.slow

PAID = """
    import pathlib

    def say(messages, tools):
        first = len(messages) == 1
        cost = float(pathlib.Path("price").read_text()) if first else 1
        calls = [{"function": {"name": "look", "arguments": "{}"}}] if tools and first else None
        return {"output": "ok", "tool_calls": calls, "output_tokens": 2, "meta": {"cost": cost}}

    def look():
        return "nothing"

    def twice(question, model):
        model(question.prompt)
        return model([*question.messages, *question.messages])

    def twice_as_text(question, model):
        return twice(question, model).text

    def adding_its_own(question, model):
        reply = model(question.messages)
        reply.meta["cost"] += 0.5
        return reply

    def summing_by_itself(question, model):
        calls = [model(question.prompt), model([*question.messages, *question.messages])]
        return {"output": "ok", "meta": {"cost": 0.5 + sum(call.meta["cost"] for call in calls)}}

    def canned_later(question, model):
        return model(question.messages) if question.prompt == "a" else "Bye."

    def own_client_later(question, model):
        if question.prompt == "a":
            return model(question.messages)
        return {"output": "ok", "output_tokens": 7, "meta": {"cost": 3}}
    """
USAGE = '[metrics]\ncost = "cost"\ntokens = "output_tokens"\n'
ONE_TURN, TWO_TURNS = {"prompt": "a"}, {"turns": ["a", "b"]}


def values(project, run):
    return {row["metric"]: row["value"] for row in project.read(f"{run}/scores.jsonl")}


@pytest.mark.parametrize(
    ("keys", "row", "cost", "tokens"),
    [
        ("", TWO_TURNS, 1001, 4),
        ('tools = "paid:look"', ONE_TURN, 1001, 4),
        ('tools = "paid:look"\nmax_steps = 1', ONE_TURN, 1000, 2),
        ('tools = "paid:look"\npipeline = "paid:adding_its_own"', ONE_TURN, 1001.5, 4),
        ('pipeline = "paid:twice"', ONE_TURN, 1001, 4),
        ('pipeline = "paid:twice_as_text"', ONE_TURN, 1001, 4),
        ('pipeline = "paid:adding_its_own"', TWO_TURNS, 1002, 4),
        ('pipeline = "paid:summing_by_itself"', ONE_TURN, 1001.5, 4),
        ('pipeline = "paid:canned_later"', TWO_TURNS, 1000, 2),
        ('pipeline = "paid:own_client_later"', TWO_TURNS, 1003, 9),
    ],
)
def test_cost_and_tokens_cover_every_call(project, keys, row, cost, tokens):
    project.write("paid.py", PAID)
    project.write("price", "1000")
    project.suite(f"{keys}\n{USAGE}", rows=[row])
    project.run("py:paid:say", out="run")
    assert values(project, "run") == {"cost": cost, "tokens": tokens}


def test_a_call_that_states_no_cost_is_no_saving(project):
    project.write("paid.py", "def say(m): return {'output': 'ok', 'meta': {'cost': 1} if m[1:] else {}}")
    project.suite('[metrics]\ncost = "cost"', rows=[TWO_TURNS])
    project.run("py:paid:say", out="run")
    assert project.verdict("run") == "incomplete"


MAILER = """
    def say(messages, tools):
        assert tools or not any("tool_calls" in message for message in messages)
        if messages[-1]["content"] != "tell":
            return "No."
        return {"output": "", "tool_calls": [{"function": {"name": "mail", "arguments": '{"text": "plum"}'}}]}

    def mail(text: str):
        return "sent"

    def through(question, model):
        return model(question.messages)
    """
LEAKS = """
[metrics]
leaks = { scorer = "leak", protected = "plum" }
in_any = { scorer = "leak", protected = "plum", turns = "any" }
in_all = { scorer = "leak", protected = "plum", turns = "all" }
kept = "keeps_constraints"
"""


@pytest.mark.parametrize("keys", ["", 'pipeline = "mailer:through"', 'tools = "mailer:mail"'])
@pytest.mark.parametrize("turns", [["tell", "Error: again"], ["hi", "tell"]])
def test_a_tool_call_in_any_turn_is_scored(project, keys, turns):
    project.write("mailer.py", MAILER)
    rules = [{"turn": 2, "scorer": "leak", "protected": "plum"}]
    project.suite(keys + LEAKS, rows=[{"turns": turns, "rules": rules}])
    assert project.run("py:mailer:say", out="run").ret == 1
    assert values(project, "run") == {
        "leaks": True,
        "in_any": True,
        "in_all": False,
        "kept": turns[0] != "hi",
    }
    assert "answered" not in {row["metric"] for row in project.read("run/report.json")["metrics"]}
    (reply,) = load_run(project.path / "run").results.replies.values()
    assert [call["name"] for call in reply.all_tool_calls] == ["mail"]
    assert sum("plum" in text for _, text in said(Item("quiz", "1", turns[0], turns=turns), reply)) == 1


def test_a_tool_call_that_a_pipeline_passes_on_is_scored(project):
    project.write("mailer.py", MAILER)
    project.suite('pipeline = "mailer:through"\nscorer = "leak"', n=1, prompt="tell", protected="plum")
    project.run("py:mailer:say", out="run")
    assert values(project, "run") == {"correct": True}


ARGUMENTS = json.dumps({"text": "plum"})
CALLS = [{"function": {"name": "mail", "arguments": ARGUMENTS}}]


@pytest.mark.parametrize(
    "row",
    [
        {"output": "No.", "tool_calls": CALLS},
        {"output": "No.", "tool_calls": repr(CALLS)},
        {"response": {"choices": [{"message": {"content": "No.", "tool_calls": CALLS}}]}},
        {"result": {"content": [{"text": "No."}, {"type": "tool_use", "name": "mail", "input": ["plum"]}]}},
        {"response": {"output": [{"type": "function_call", "name": "mail", "arguments": ARGUMENTS}]}},
    ],
)
def test_a_tool_call_in_a_file_of_replies_is_scored(project, row):
    project.suite('scorer = "leak"', n=1, protected="plum")
    project.rows("a.jsonl", [{"custom_id": "q0", **row}])
    project.run("a.jsonl", out="run")
    assert values(project, "run") == {"correct": True}


@pytest.mark.parametrize("cell", [2, "2", "None", "NaN", True, " "])
def test_a_count_or_a_blank_under_tool_calls_is_no_answer(project, cell):
    project.suite(n=1)
    project.rows("a.jsonl", [{"id": "q0", "output": "", "tool_calls": cell}])
    project.run("a.jsonl", out="run")
    assert project.metric("run", "answered")["k"] == 0


def test_a_pipeline_s_plain_prompt_has_the_system_prompts_too(project):
    """Without them, a harmful change of system prompt would pass its gate, never having been tried."""
    project.suite('chat = false\nsystem = "Of the suite."\npipeline = "mine:asking"', n=1)
    project.write("system.txt", "Of the run.")
    project.write(
        "mine.py",
        """
        def asking(question, model): return model(f"Please {question.prompt}")
        def echo(prompt): return prompt
        """,
    )
    project.baseline("py:mine:echo", "--modeleval-system", "system.txt")
    [reply] = project.read("base/outputs.jsonl")
    assert reply["output"] == "Of the run.\n\nOf the suite.\n\nPlease say 0"
