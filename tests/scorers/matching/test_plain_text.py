import http.server
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.scorers.matching.plain_text import contains, exact, json_schema, regex

PERSON = {
    "type": "object",
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "required": ["age"],
    "$defs": {"age": {"type": "number", "minimum": 0}},
}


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


@pytest.mark.parametrize("schema", [PERSON, json.dumps(PERSON)])
def test_json_schema_names_the_place_of_a_fault(schema):
    assert json_schema('<think>{}</think>{"age": 3}', schema=schema)
    assert json_schema('{"age": 3}', schema)
    score = json_schema('{"age": -1}', schema=schema)
    assert (score.value, score.why) == (False, "at $.age: -1 is less than the minimum of 0")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "NaN",
        "[-Infinity]",
        "1e999",
        '{"a": 1, "a": 2}',
        "{} {}",
        "{'a': 1}",
        "```json\n{}\n```",
        "[" * 9999,
    ],
    ids=lambda reply: reply[:20],
)
def test_only_strict_json_is_json(reply):
    score = json_schema(reply, schema={})
    assert score.value is False
    assert score.why.startswith("not JSON")


def test_a_remote_reference_is_refused_and_never_fetched():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        schema = {"properties": {"a": {"$ref": f"http://127.0.0.1:{server.server_port}/a.json"}}}
        try:
            with pytest.raises(ValueError, match="Nothing is fetched"):
                json_schema('{"a": 1}', schema=schema)
        finally:
            server.shutdown()
    assert asked == []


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
