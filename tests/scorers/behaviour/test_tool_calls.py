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
    ],
)
def test_a_key_that_cannot_be_read_is_refused(expected, options, cause):
    with pytest.raises(ValueError, match=cause):
        score(expected, [FIND], **options)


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
