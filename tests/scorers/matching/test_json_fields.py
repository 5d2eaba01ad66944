import json

import pytest

from pytest_modeleval.scorers import json_fields

KEY = {"name": "Åsa", "paid": True, "total": 2.5, "tags": ["a", "b"], "to": {"city": "Oslo", "zip": None}}


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        (json.dumps(KEY), 6),
        (f"Here it is:\n```json\n{json.dumps(KEY | {'more': 1}, indent=2)}\n```\nUse {{braces}}.", 6),
        ('{"name": " A\\u030asa ", "total": 2.50}', 2),
        ('{"name": "åsa", "paid": 1, "total": "2.5", "tags": ["b", "a"], "to": "Oslo"}', 0),
        ('{"to": {"city": "Oslo"}}', 1),
        ('{"to.city": "Oslo", "city": "Oslo"}', 0),
        (f'<think>{json.dumps(KEY)}</think>{{"paid": true}}', 1),
    ],
)
def test_each_field_of_the_key_counts_once(reply, right):
    score = json_fields(reply, json.dumps(KEY))
    assert (score.value, score.out_of, score.unread) == (right, 6, False)


@pytest.mark.parametrize(
    "reply", ["", '{"paid": true', '{"paid": false, "paid": true}', '{"paid": false} or {"paid": true}']
)
def test_a_reply_without_one_valid_object_loses_every_field(reply):
    score = json_fields(reply, KEY)
    assert (score.value, score.out_of, score.unread) == (0, 6, True)


@pytest.mark.parametrize("key", [None, "{}", "Oslo", "[1]", []])
def test_a_key_without_fields_is_refused(key):
    with pytest.raises(ValueError, match="answer"):
        json_fields("", key)
