import json

import pytest

from pytest_modeleval.errors import Misuse, ModelError
from pytest_modeleval.models.function import as_reply
from pytest_modeleval.models.replay import read_replies
from pytest_modeleval.records import Item, Reply, Row
from pytest_modeleval.reports.exchange import said
from pytest_modeleval.runs.conversation import is_own_conversation, whole_conversation


def user(text):
    return {"role": "user", "content": text}


def answer(text):
    return {"role": "assistant", "content": text}


def step(name):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [answer("") | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": name, "content": "ok"}]


def names(reply):
    return [call["name"] for call in reply.all_tool_calls]


SYSTEM = {"role": "system", "content": "Help."}
HISTORY = [user("yes"), *step("find"), answer("Sure?"), user("yes")]


@pytest.mark.parametrize(
    "returned",
    [
        step("refund"),
        [*step("refund"), answer("Done.")],
        [user("yes"), *step("refund"), answer("Done.")],
        [SYSTEM, *HISTORY, *step("refund"), answer("Done.")],
        [SYSTEM, user("Policy: none.\n\nyes"), *step("refund")],
        [step("refund")[0] | {"content": None, "refusal": None, "function_call": None}, step("refund")[1]],
    ],
)
def test_a_turn_s_steps_are_the_same_however_much_history_comes_with_them(returned):
    assert as_reply({"output": "Done.", "messages": returned}, "f", HISTORY).messages == step("refund")
    assert as_reply(Reply("Done.", messages=returned), "f", HISTORY).messages == step("refund")


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("called refund", "is not a list"),
        (["refund"], "message 1 is 'refund'"),
        ([{"type": "function_call", "name": "refund"}], "has the role None"),
        ([answer([{"type": "tool_use", "name": "refund", "input": {}}])], "which is not text"),
        ([answer("") | {"tool_calls": [{"name": "refund", "args": {}}]}], "without `arguments`"),
        (
            [answer("") | {"tool_calls": [{"function": {"name": "f", "arguments": [1]}}]}],
            "without `arguments`",
        ),
        ([answer("") | {"tool_calls": [{"function": {"arguments": "{}"}}]}], "names no tool"),
        ([answer("") | {"tool_calls": {"name": "refund"}}], "not a list"),
        ([answer("") | {"function_call": {"name": "refund"}}], "function_call"),
        ([*step("refund"), user("yes"), *step("note")], "a user's message that we did not send"),
        ([answer("Sure?"), user("I agree"), answer("Fine"), user("Thanks")], "that we did not send"),
        ([answer("x" * 4_000_001)], "the limit is"),
    ],
    ids=range(12),
)
def test_messages_in_another_format_are_an_error(returned, cause):
    with pytest.raises(ModelError, match=cause):
        as_reply({"output": "Done.", "messages": returned}, "f", HISTORY)


ITEM = Item("s", "7", "hi")


@pytest.fixture
def recorded(tmp_path):
    def read(messages, item=ITEM, **columns):
        path = tmp_path / "replies.jsonl"
        path.write_text(json.dumps({"id": "7", "messages": messages, **columns}))
        [reply] = read_replies(path, {"s": [item]}).values()
        return reply

    return read


def test_a_recorded_conversation_is_split_into_turns(recorded):
    messages = [user("hi"), *step("find"), answer("Sure?"), user("yes"), *step("refund"), answer("Done.")]
    messages.append(user("Error: thanks"))
    reply = recorded([SYSTEM, *messages])
    assert recorded(json.dumps([SYSTEM, *messages])) == reply == recorded([SYSTEM, *messages], output="Done.")
    assert (reply.output, [(turn.text, names(turn)) for turn in reply.turns]) == (
        "Done.",
        [("Sure?", ["find"]), ("Done.", ["refund"])],
    )
    assert whole_conversation(ITEM, reply) == messages
    assert is_own_conversation(ITEM, reply)
    assert [label for label, _ in said(ITEM, reply)] == [message["role"] for message in messages[1:]]


def test_a_recording_may_end_with_a_tool_or_leave_out_the_prompt_or_the_answer(recorded):
    reply = recorded([user("hi"), *step("transfer")])
    assert (reply.output, names(reply)) == ("", ["transfer"])
    reply = recorded(step("find"), output="Found.", tool_calls=step("find")[0]["tool_calls"])
    assert whole_conversation(ITEM, reply) == [user("hi"), *step("find"), answer("Found.")]
    assert names(reply) == ["find"]


SCRIPTED = Item("s", "7", "a", turns=["a", "b", "c"])
LAST_REQUEST = [user("a"), answer("1"), user("b"), *step("find"), answer("2"), user("c")]


@pytest.mark.parametrize("output", ["3", "2"])
def test_an_output_answers_the_user_s_last_message(recorded, output):
    reply = recorded(LAST_REQUEST, SCRIPTED, output=output)
    assert reply == recorded([*LAST_REQUEST, answer(output)], SCRIPTED)
    assert [(turn.text, names(turn)) for turn in reply.turns] == [("1", []), ("2", ["find"]), (output, [])]


@pytest.mark.parametrize("messages", [LAST_REQUEST, LAST_REQUEST[:-1]])
def test_a_recording_that_breaks_off_is_an_error(recorded, messages):
    assert "answer only 2 of the item's 3 turns" in recorded(messages, SCRIPTED).error


def test_calls_that_came_with_the_prompt_are_not_the_model_s(recorded):
    item = Item("s", "7", HISTORY)
    assert names(recorded([*HISTORY, *step("refund"), answer("Done.")], item)) == ["refund"]


def test_a_column_that_is_only_the_prompt_or_the_answer_key_is_no_recording(recorded):
    shots = [user("1 + 1"), answer("2"), user("hi")]
    for messages in ("hi", [SYSTEM, user("Q: hi")], shots, [user("hi"), answer("the key")], [], None):
        assert recorded(messages, output="x") == Reply("x")
    # A reply that is empty or missing must not be taken from the key beside it.
    assert recorded([user("hi"), answer("the key")], output="") == Reply("")
    assert "the output is null" in recorded([user("hi"), answer("the key")], output=None).error
    with_key = [user("hi"), *step("find"), answer("the key")]
    assert recorded(with_key, Item("s", "7", with_key[:1], row=Row(messages=with_key)), output="x") == Reply(
        "x"
    )


@pytest.mark.parametrize(
    "messages", ["[{broken", 3, [{"content": "x"}], [user("hi"), answer("x") | {"tool_calls": "f"}]]
)
@pytest.mark.parametrize("columns", [{}, {"output": "x"}])
def test_a_malformed_recording_is_refused_by_its_item(recorded, messages, columns):
    with pytest.raises(Misuse, match="line 1: the messages of item '7'"):
        recorded(messages, **columns)
