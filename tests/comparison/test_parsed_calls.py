"""A server whose clients would get no tool calls fails, however well its model calls them."""

import json
from dataclasses import replace

import pytest

from pytest_modeleval.runs.schema import with_manifest
from pytest_modeleval.runs.store import load_run, write_run
from tests.servers import FakeServer, completion

ARGUMENTS = {"sku": "bolt", "quantity": 2}
CALL = {"id": "1", "type": "function", "function": {"name": "reserve", "arguments": json.dumps(ARGUMENTS)}}
SUITE = """
tools = "pytest_modeleval.scorers.stock:Stock"
metrics.done = "final_state"
"""


@pytest.fixture
def served(project):
    """Runs the suite on one server, which leaves in the text the calls of the items that it is given."""
    in_text = set()

    def answer(body):
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        if int(body["messages"][0]["content"].split()[-1]) in in_text:
            return f"<function=reserve>{json.dumps(ARGUMENTS)}</function>"
        return completion(None, "tool_calls", tool_calls=[CALL])

    def run(unparsed, keys="", **options):
        states = {"initial_state": {"free": 5, "reserved": 0}, "target_state": {"free": 3, "reserved": 2}}
        project.suite(SUITE + keys, n=20, **{name: {"bolt": units} for name, units in states.items()})
        in_text.clear()
        in_text.update(unparsed)
        return project.run(f"{server.url}#tiny", **options)

    with FakeServer(answer) as server:
        yield run


def test_a_parser_that_broke_fails_its_own_gate_unless_the_suite_allows_it(project, served):
    assert served([], out="base").ret == 0
    assert "calls_parsed" not in json.dumps(project.read("base/report.json"))

    result = served(range(8), baseline="base", out="broken")
    result.stdout.fnmatch_lines(["*Check its tool*", "FAILED quiz::calls_parsed*"])
    assert (project.metric("broken", "done")["rate"], project.metric("broken", "calls_parsed")["rate"]) == (
        1,
        0.6,
    )
    assert project.cli("compare", "base", "broken")[0] == 1
    assert (
        "left a tool call in the text"
        in project.cli("show", "broken", "--metric", "calls_parsed", "--lost")[1]
    )

    allowed = '[[gate]]\nmetric = "calls_parsed"\nadvisory = true'
    assert served(range(8), allowed, baseline="base", out="allowed").ret == 0


def test_a_server_that_never_had_a_parser_passes_even_against_a_run_that_does_not_say_so(project, served):
    assert served(range(20), out="base").ret == 0
    assert served(range(20), baseline="base", out="same").ret == 0

    run = load_run(project.path / "base")
    subject = run.manifest.subject
    subject = subject.model_copy(update={"model": subject.model.model_copy(update={"engine": None})})
    replies = {key: replace(reply, meta={}) for key, reply in run.results.replies.items()}
    older = replace(with_manifest(run, subject=subject), results=replace(run.results, replies=replies))
    write_run(project.path / "base", older, reports={})
    assert served(range(20), baseline="base", out="upgraded").ret == 0
