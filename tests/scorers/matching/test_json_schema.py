import http.server
import json
import threading

import pytest

from pytest_modeleval.scorers.matching.json_schema import json_schema

PERSON = {
    "type": "object",
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "required": ["age"],
    "$defs": {"age": {"type": "number", "minimum": 0}},
}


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
