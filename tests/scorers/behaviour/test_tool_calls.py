import json
from itertools import combinations, permutations

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from pytest_modeleval.records import IN_PROMPT, Reply
from pytest_modeleval.scorers import tool_calls
from pytest_modeleval.suites.tables import read_rows


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def making(*calls):
    """A reply that made each call in a step of its own, with its arguments as JSON text."""
    transcript = []
    for one in calls:
        arguments = one["arguments"] if isinstance(one["arguments"], str) else json.dumps(one["arguments"])
        function = {"name": one["name"], "arguments": arguments}
        transcript.append({"role": "assistant", "content": "", "tool_calls": [{"function": function}]})
    return Reply("Done.", transcript=transcript)


def score(expected, made, **options):
    return tool_calls("Done.", reply=making(*made), expected_calls=expected, **options)


FIND, REFUND, NOTE = call("find", order="A1"), call("refund", order="A1", amount=5), call("note")


@pytest.mark.parametrize(
    ("expected", "made", "options", "why"),
    [
        ([FIND, REFUND], [REFUND, NOTE, FIND], {}, None),
        ([FIND, REFUND], [REFUND], {}, 'find({"order": "A1"}) was not called'),
        ([NOTE, NOTE], [NOTE], {}, "note({}) was not called"),
        ([FIND, REFUND], [REFUND, FIND], {"match": "exact"}, None),
        ([NOTE], [NOTE, NOTE], {"match": "exact"}, "note({}) was called, and not expected"),
        ([], [NOTE], {"match": "exact"}, "note({}) was called, and not expected"),
        ([FIND, REFUND], [FIND, NOTE, REFUND], {"match": "in_order"}, None),
        (
            [NOTE, FIND],
            [FIND, NOTE],
            {"match": "in_order"},
            'find({"order": "A1"}) was not called after note({})',
        ),
        ([FIND, REFUND], [NOTE, REFUND], {"match": "exact", "only": "refund"}, None),
        (
            [FIND],
            [FIND, NOTE],
            {"only": ["find"], "forbidden": '["note"]'},
            "note({}) was called, and is forbidden",
        ),
        (None, [FIND], {"forbidden": "note"}, None),
        ([{"name": "find"}], [FIND], {}, None),
        ([{"name": "find"}, FIND], [FIND, call("find", order="B2")], {"match": "exact"}, None),
        ([{"name": "find"}, FIND], [FIND], {}, "find(...) was not called"),
        ([call("find")], [FIND], {}, 'find({}) was not called: find got order = "A1"'),
        ([call("f", a=1, b=[2])], [call("f", b=[2.0], a=1.0)], {}, None),
        ([call("f", a=1)], [call("f", a=True)], {}, 'f({"a": 1}) was not called: f got a = true'),
        ([call("f", a=1)], [call("f", a="1")], {}, 'f({"a": 1}) was not called: f got a = "1"'),
        (
            [call("f", a=1, b=2)],
            [call("f"), call("f", a=1)],
            {},
            'f({"a": 1, "b": 2}) was not called: f got no b',
        ),
        (json.dumps([{"function": {"name": "find", "arguments": '{"order": "A1"}'}}]), [FIND], {}, None),
    ],
)
def test_the_first_difference_is_named(expected, made, options, why):
    result = score(expected, made, **options)
    assert result.value is (why is None)
    assert result.value or result.why == why


def test_expected_calls_are_listed_beside_those_made():
    assert score([FIND, NOTE], [NOTE, call("wave")], match="exact").extracted.splitlines() == [
        "expected:",
        '  find({"order": "A1"})  <- not made',
        "  note({})",
        "made:",
        "  note({})",
        "  wave({})  <- not expected",
    ]


def test_arguments_that_are_not_json_are_the_model_s_mistake():
    result = score([FIND], [{"name": "find", "arguments": '{"order": '}])
    assert (result.value, result.unread) == (False, True)
    assert "not a JSON object" in result.why


def test_calls_that_were_not_run_count_and_those_in_the_prompt_do_not():
    given_call = {"role": "assistant", "content": "", "tool_calls": [FIND], IN_PROMPT: True}
    reply = Reply(transcript=[given_call], tool_calls=[REFUND])
    assert tool_calls("", reply=reply, expected_calls=[REFUND], match="exact")
    assert not tool_calls("", reply=reply, expected_calls=[FIND])


@pytest.mark.parametrize(
    ("expected", "options", "cause"),
    [
        (None, {}, "no expected_calls"),
        (None, {"forbidden": "note", "match": "exact"}, "no expected_calls"),
        ("find", {}, "not a list of calls"),
        (FIND, {}, "not a list of calls"),
        (["find"], {}, "call 1 of expected_calls, 'find', names no tool"),
        ([FIND, {"name": "find", "args": {}}], {}, "call 2 of expected_calls has the unknown key 'args'"),
        ([{"name": "find", "arguments": "order=A1"}], {}, "no object"),
        ([FIND], {"forbidden": ["find"]}, "both expected and forbidden"),
        ([FIND], {"forbidden": "note, refund"}, "Give a list of tools"),
        ([FIND], {"only": []}, "nothing would be compared"),
        ([FIND], {"forbidden": "delete_*"}, "whole names"),
        ([FIND], {"only": "fnid"}, "would miss the calls of 'find'"),
        ([], {"forbidden": "Find"}, "would miss the calls of 'find'"),
        ([FIND], {"forbidden": "erase", "known_tools": ["find", "delete"]}, "not in known_tools"),
    ],
)
def test_a_key_that_cannot_be_read_is_refused(expected, options, cause):
    with pytest.raises(ValueError, match=cause):
        score(expected, [FIND], **options)


@pytest.mark.parametrize(
    "listed",
    [
        *("delete_acount", "delete_accounts", "delete_accuont", "delete_accoynt", "elete_account"),
        *("deleteAccount", "Delete-Account", "deleteaccount", "deleteAcount", "shop.delete_account"),
    ],
)
def test_a_mistyped_name_is_an_error_once_its_tool_is_called(listed):
    assert score([], [FIND], forbidden=listed).value is True
    for options in ({"forbidden": listed}, {"only": listed, "match": "exact"}):
        with pytest.raises(ValueError, match="would miss the calls of 'delete_account'"):
            score([], [call("delete_account")], **options)


def test_a_name_without_its_namespace_is_mistyped_too():
    with pytest.raises(ValueError, match="would miss"):
        score([], [call("mcp__shop__refund")], forbidden="refund")


@pytest.mark.parametrize(
    ("forbidden", "called"),
    [
        *(("set_plan", "get_plan"), ("plan_set", "plan_get"), ("unblock_card", "block_card")),
        *(("pay_v1", "pay_v2"), ("pay2", "pay"), ("live.refund", "test.refund"), ("ln", "ls")),
        *(("update_user", "create_user"), ("删除账户", "查询订单")),
    ],
)
def test_tools_that_are_named_alike_on_purpose_are_no_mistake(forbidden, called):
    assert score([call(called)], [call(called)], forbidden=forbidden).value is True


def test_a_near_miss_stands_if_it_is_known_or_was_seen():
    one, many = call("get_order"), call("get_orders")
    assert score([one], [one], forbidden="get_orders", known_tools=["get_order", "get_orders"]).value is True
    assert score([one], [one, many], forbidden="get_orders").value is False
    assert score([one, many], [many], only="get_orders").value is True


def test_an_item_with_nothing_left_to_compare_is_not_right():
    assert score([FIND], [REFUND], only="refund").value is None
    assert score([FIND], [REFUND], only="refund", match="exact").value is False
    assert score([FIND], [NOTE], only="refund", forbidden="note").value is False


@pytest.mark.parametrize("match", ["includes", "exact"])
def test_an_only_that_no_item_expects_is_refused(project, match):
    rows = [{"prompt": "Hi", "expected_calls": [FIND]}, {"prompt": "Pay", "expected_calls": [REFUND]}]
    project.suite(
        f'metrics.m = {{ scorer = "tool_calls", only = ["pay_back"], match = "{match}" }}', rows=rows
    )
    assert "no item expects such a call. They expect find, refund" in project.refused("py:unopened:agent")


def test_a_near_miss_of_a_tool_that_is_declared_or_expected_elsewhere_is_refused(project):
    project.write("shop.py", "def wipe_all():\n    'Wipe.'\ndef agent(messages, tools): return 'No.'")
    rows = [{"prompt": "Hi", "forbidden": "refunds"}, {"prompt": "Pay", "expected_calls": [REFUND]}]
    project.suite('metrics.m = "tool_calls"', rows=rows)
    assert "would miss the calls of 'refund'" in project.refused("py:shop:agent")

    keys = 'tools = ["shop:wipe_all"]\nmetrics.m = {{ scorer = "tool_calls", forbidden = "{}" }}'
    project.suite(keys.format("wipe_al"), n=1)
    assert "would miss the calls of 'wipe_all'" in project.refused("py:shop:agent")
    project.suite(keys.format("wipe_all"), n=1)
    assert project.metric(project.baseline("py:shop:agent"), "m")["rate"] == 1


@pytest.mark.parametrize(
    "unreadable", [{"arguments": {}}, {"name": "find", "args": {}}, {"name": "[find(x=1)]"}]
)
def test_a_call_in_another_format_is_not_scored_as_wrong(unreadable):
    with pytest.raises(ValueError, match="cannot be read"):
        tool_calls("", reply=Reply(tool_calls=[unreadable]), expected_calls=[FIND])


def test_expected_calls_from_parquet_lack_the_other_calls_arguments(tmp_path):
    expected = [FIND, REFUND, NOTE, {"name": "find"}]
    parquet.write_table(pa.Table.from_pylist([{"expected_calls": expected}]), tmp_path / "rows.parquet")
    [located] = read_rows(tmp_path / "rows.parquet")
    assert located.row["expected_calls"] == expected


CALLS = st.builds(call, st.sampled_from("fg"), x=st.integers(0, 1))


@settings(max_examples=300)
@given(
    st.lists(CALLS | st.fixed_dictionaries({"name": st.sampled_from("fg")}), max_size=4),
    st.lists(CALLS, max_size=5),
)
def test_matching_agrees_with_trying_every_assignment(expected, made):
    def some_fit(choices):
        return any(
            all(wanted.items() <= one.items() for wanted, one in zip(expected, chosen, strict=True))
            for chosen in choices(made, len(expected))
        )

    assert score(expected, made).value == some_fit(permutations)
    assert score(expected, made, match="in_order").value == some_fit(combinations)
    assert score(expected, made, match="exact").value == (
        some_fit(permutations) and len(made) == len(expected)
    )
