import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.records import Reply
from pytest_modeleval.scorers.stock import Stock, final_state, workflow

START = {"nut": {"free": 4, "reserved": 1}}
TASK = {"initial_state": START, "target_state": {"nut": {"free": 1, "reserved": 4}}, "max_steps": 2}


def call(tool, quantity=None, **more):
    return {"tool": tool, "sku": "nut", **({} if quantity is None else {"quantity": quantity}), **more}


def plan(*actions):
    return json.dumps({"actions": actions})


@pytest.mark.parametrize("task", [TASK, json.dumps(TASK)])
def test_any_way_to_the_target_is_right(task):
    assert workflow(plan(call("read"), call("reserve", 3)), workflow=task)
    assert workflow("<think>4?</think>" + plan(call("reserve", 4), call("release", 1)), workflow=task)
    assert START == {"nut": {"free": 4, "reserved": 1}}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("", "not JSON"),
        ("[]", "nothing else"),
        ('{"actions": {}}', "nothing else"),
        ('{"actions": [], "note": 1}', "nothing else"),
        (plan(), "expected"),
        (plan(call("reserve", 2)), "expected"),
        (plan(*[call("reserve", 1)] * 3), "the limit is 2"),
        (plan(call("reserve", 5), call("release", 2)), "action 1: 'nut' has 4 free"),
        (plan(call("reserve", 3), call("_move")), "action 2: its `tool`"),
        (plan(call(["read"])), "its `tool`"),
        (plan("read"), "its `tool`"),
        (plan(call("reserve")), "reserve takes"),
        (plan(call("reserve", 3, urgent=True)), "reserve takes"),
        (plan(call("reserve", 3, sku=["nut"])), "no product"),
        (plan(call("release", -3)), "whole number"),
        (plan(call("reserve", "3")), "whole number"),
        (plan(call("reserve", 2), call("reserve", True)), "whole number"),
    ],
)
def test_a_bad_plan_is_a_wrong_answer(reply, why):
    score = workflow(reply, workflow=TASK)
    assert score.value is False
    assert why in score.why


@pytest.mark.parametrize(
    "task",
    ["{", None, {}, {**TASK, "max_steps": -1}, {**TASK, "target_state": {"nut": {"free": 9, "reserved": 0}}}],
)
def test_a_broken_or_impossible_task_is_refused(task):
    with pytest.raises(ValueError, match=r"workflow|target_state"):
        workflow("", workflow=task)


@given(st.lists(st.tuples(st.sampled_from(["reserve", "release"]), st.integers(-2, 6))))
def test_no_calls_make_or_lose_stock(calls):
    stock = Stock(START)
    for tool, quantity in calls:
        before = stock.read("nut")
        try:
            getattr(stock, tool)("nut", quantity)
        except ValueError:
            assert stock.read("nut") == before
        assert sum(stock.state["nut"].values()) == 5
        assert min(stock.state["nut"].values()) >= 0


def test_final_state_compares_as_json_does():
    reply = Reply(state={"lamp": True, "dial": (2.0,)})
    assert final_state("", reply=reply, target_state={"dial": [2], "lamp": True})
    assert final_state("", reply=reply, target_state='{"dial": [2], "lamp": true}')
    assert final_state("", reply=reply, target_state={"dial": [2], "lamp": 1}).value is False


def test_a_reply_without_a_state_is_an_error_not_a_wrong_answer():
    score = final_state("", reply=Reply(), target_state=START)
    assert score.value is None
    assert "no state" in score.error
