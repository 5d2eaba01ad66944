import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.scorers.matching.json_schema import json_schema
from pytest_modeleval.scorers.matching.plain_text import contains, exact, regex


def test_exact_trims_and_nothing_more():
    assert exact("<think>Oslo?</think>\n Rome \n", ["Roma", " Rome"])
    assert exact("7", 7)
    for reply in ("rome", "Rome.", "<think>Rome", ""):
        assert exact(reply, "Rome").value is False


def test_contains_takes_the_answer_or_its_options():
    assert contains("It is Rome.", ["Oslo", "Rome"]).extracted == "Rome"
    assert not contains("<think>Rome</think>Oslo", "Rome")
    assert not contains("It is Rome.", "Rome", any=["Oslo"])
    assert not contains("more", any="Rome")
    assert contains("It is Rome.", any='["Oslo", "Rome"]')
    assert contains("a b", all=["a", "b"], any=["b", "c"])
    assert contains("a b", all=["a", "c"]).why == "lacks 'c'"
    assert contains("a b", all=["a"], any=["c"]).why == "has none of 'c'"


def test_contains_minds_case_unless_told_and_never_the_unicode_form():
    assert not contains("STRASSE", "Straße")
    assert contains("STRASSE", "Straße", ignore_case=True)
    assert contains("cafe\u0301", "café")
    assert not contains("cafe\u0301", "cafe")


def test_regex_searches_the_trimmed_answer():
    assert regex("Order AB-12 shipped", pattern=r"[A-Z]+-\d+").extracted == "AB-12"
    assert regex("<think>no</think> yes \n", ["^no$", "^yes$"])
    assert not regex("yes", "yes", pattern="no")


@pytest.mark.parametrize(
    ("scorer", "options", "message"),
    [
        (exact, {"answer": None}, "no answer"),
        (exact, {"answer": " "}, "empty"),
        (contains, {}, "no answer"),
        (contains, {"answer": ""}, "empty"),
        (contains, {"any": ["a", ""]}, "empty"),
        (contains, {"all": []}, "empty"),
        (regex, {"pattern": ""}, "empty"),
        (regex, {"answer": [".*", "("]}, "not a regular expression"),
        (json_schema, {}, "no schema"),
        (json_schema, {"schema": "{"}, "not JSON"),
        (json_schema, {"schema": "7"}, "not a JSON Schema"),
        (json_schema, {"schema": {"type": "text"}}, "not a JSON Schema"),
        (json_schema, {"schema": {"pattern": "("}}, "not a JSON Schema"),
        (json_schema, {"schema": {"items": {"$ref": "#/$defs/gone"}}}, "not inside it"),
        (json_schema, {"schema": {"$ref": "#"}}, "without end"),
    ],
)
def test_a_bad_key_or_option_is_refused_on_an_empty_reply(scorer, options, message):
    with pytest.raises(ValueError, match=message):
        scorer("", **options)


@given(st.text(min_size=1).filter(str.strip), st.text(" \n\t"))
def test_a_text_equals_and_contains_itself(text, space):
    assert exact(space + text + space, text)
    assert not exact(text + "!", text)
    assert contains(f"[{text}]", text)
