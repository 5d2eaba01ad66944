"""Whole pytest runs against servers."""

import itertools
import json
from collections import Counter
from pathlib import Path

import pytest

from pytest_modeleval.records import Decoding, Request
from pytest_modeleval.runs.store import load_finished_run, load_run
from tests.models.endpoint import providers
from tests.models.endpoint.asking import checked
from tests.servers import FAULTS, FakeServer, Response, completion, is_probe, last_text, real_server

EXAMPLES = Path(__file__).parents[3] / "examples"
ITEMS = 60
KEY = "sk-made-up-0123456789"


@pytest.fixture
def run(pytester):
    pytester.makefile(".csv", echo="prompt,answer\n" + "".join(f"{n},{n}\n" for n in range(ITEMS)))
    pytester.makefile(".eval.toml", echo='data = "echo.csv"')
    return lambda model, *options, out="run": pytester.runpytest_subprocess(
        f"--model={model}", f"--modeleval-out={out}", *options, timeout=300
    )


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_fifth_of_requests_fail_and_every_item_is_scored_once(run):
    numbers, faults, answered = itertools.count(), itertools.cycle(FAULTS.values()), Counter()

    def answer(body):
        if next(numbers) % 5 == 0:
            return next(faults)
        answered[last_text(body)] += 1
        return last_text(body)

    with FakeServer(answer, delay=0.05, gather=6) as server:
        result = run(server.model, "-n2", "--modeleval-concurrency=6", "--modeleval-timeout=1")
    assert result.ret == 0
    assert len(server.bodies) >= ITEMS + len(FAULTS)
    assert server.most_in_flight == 6
    assert [row["value"] for row in lines("run/scores.jsonl")] == [True] * ITEMS
    assert len(answered) == ITEMS


@pytest.fixture
def short_waits_in_the_host(pytester):
    """What `short_waits` does here, for each Python that pytester starts: its folder is on their path."""
    pytester.makepyfile(
        sitecustomize="""
        from pytest_modeleval.models.endpoint import retries

        retries.FIRST_WAIT, retries.LONGEST_WAIT = 0.001, 0.01
        """
    )


@pytest.mark.usefixtures("short_waits_in_the_host")
def test_a_server_that_dies_leaves_an_incomplete_run_that_resumes(run):
    def answer(body):
        if len(first.bodies) > 30:
            first.die()
            return FAULTS["cut"]
        return last_text(body)

    with FakeServer(answer) as first:
        result = run(first.model, "--modeleval-concurrency=1")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*stopped answering*"])
    assert load_run(Path("run")).manifest.status == "incomplete"
    with FakeServer(port=first.port) as second:
        assert (run(second.model).ret, second.bodies) == (4, [])
        assert run(second.model, "--modeleval-resume").ret == 0
        assert len(second.bodies) == ITEMS - 30
        assert [row["value"] for row in lines("run/scores.jsonl")] == [True] * ITEMS
        # The weights may have changed since, so a new run asks again.
        assert run(second.model, out="again").ret == 0
        assert len(second.bodies) == 2 * ITEMS - 30


def test_the_key_is_in_no_output_and_no_file(run, pytester, monkeypatch, cache_folder):
    monkeypatch.setenv("MODELEVAL_API_KEY", KEY)
    with FakeServer(key="another") as server:
        refused = run(server.model)
    assert refused.ret == 4
    echoes = {"1": Response(f"bad request from {KEY}", 400), "2": KEY}
    with FakeServer(lambda body: echoes.get(last_text(body), "0"), key=KEY) as server:
        result = run(server.model, "--junitxml=junit.xml", "--showlocals", "-vv")
    assert result.ret == 1
    assert "[key]" in Path("run/outputs.jsonl").read_text()
    files = [path for folder in (pytester.path, cache_folder) for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    assert KEY not in refused.stdout.str() + refused.stderr.str()


def test_tools_go_through_the_endpoint_s_own_calls(run):
    def answer(body):
        assert [tool["function"]["name"] for tool in body["tools"]] == ["read", "release", "reserve"]
        if body["messages"][-1]["role"] == "tool":
            return body["messages"][-2]["tool_calls"][0]["function"]["arguments"]
        name, quantity, *_, sku = last_text(body).lower().strip(".").split()
        arguments = json.dumps({"sku": sku, "quantity": int(quantity) if quantity.isdigit() else quantity})
        call = {"id": "x", "type": "function", "function": {"name": name, "arguments": arguments}}
        return completion(None, "tool_calls", tool_calls=[call])

    with FakeServer(answer) as server:
        assert run(server.model, EXAMPLES / "tools").ret == 0
    assert [row["id"] for row in lines("run/scores.jsonl") if not row["value"]] == ["reserve-all"]
    assert lines("run/outputs.jsonl")[0]["output"] == '{"sku": "washer", "quantity": 3}'


def test_a_real_server_replies_as_the_checkpoint_does(run, pytester, real_model):
    pytester.makefile(".csv", stories="prompt,answer\nOnce upon a time,\nThe three primary colours are,\n")
    suite = 'data = "stories.csv"\nanswer = "a"\ndecoding = { max_new_tokens = 12, %s }\n'
    pytester.makefile(".eval.toml", plain=suite % 'stop = [","]' + "chat = false")
    pytester.makefile(".eval.toml", sampled=suite % "temperature = 1.0" + "trials = 2")
    suites = [EXAMPLES / "endpoint", "plain.eval.toml"]
    assert run(real_model, *suites, "--modeleval-device=cpu", out="local").ret == 0
    with real_server(real_model) as address:
        assert run(address, *suites, "sampled.eval.toml", out="served").ret == 0
        started = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Well,"}]
        assert "does not continue it" in checked(address, Request(started, Decoding())).refused[0]
    local, served = (load_finished_run(Path(name)).results.replies for name in ("local", "served"))
    assert len(local) == 10
    for key, reply in local.items():
        assert (served[key].output, served[key].finish_reason) == (reply.output, reply.finish_reason)
    assert len({reply.output for key, reply in served.items() if key.suite == "sampled"}) > 2


def test_gemini_gets_its_signatures_back(project):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}

    def answer(body):
        calls = [call for message in body["messages"] for call in message.get("tool_calls", [])]
        if calls:
            return "done" if signed.items() <= calls[0].items() else Response("no thought_signature", 400)
        call = {"id": "x", "function": {"name": "read", "arguments": '{"sku": "bolt"}'}, **signed}
        return completion(None, "tool_calls", tool_calls=[call])

    with FakeServer(answer) as server:
        project.run(server.model, out="run", paths=[str(EXAMPLES / "tools")])
    assert {row["output"] for row in lines("run/outputs.jsonl")} == {"done"}


def test_what_was_not_sent_is_stored_shown_and_compared(run):
    with FakeServer(providers.reply, sees_probes=True) as server:
        assert run(server.model, out="base").ret == 0
        server.answer = providers.claude
        result = run(server.model, "--baseline=base")
    assert load_finished_run(Path("run")).manifest.subject.model.unsent == ("top_p",)
    result.stdout.fnmatch_lines(["*would not take*top_p*"])


def test_a_reasoning_model_judges_with_its_own_decoding_and_is_cached(run, pytester):
    def judge(body):
        found = providers.openai_reasoning(body)
        return completion("VERDICT: yes") if found.status == 200 and not is_probe(body) else found

    suite = 'data = "echo.csv"\n[metrics.good]\nscorer = "judge"\nrubric = "It is good."\n'
    with FakeServer() as model, FakeServer(judge, sees_probes=True) as server:
        options = (model.model, f"--modeleval-judge={server.model}", "--modeleval-judge-revision=1")
        pytester.makefile(".eval.toml", echo=suite)
        refused = run(*options)
        assert (refused.ret, model.bodies) == (4, [])
        assert "judge_decoding" in refused.stdout.str() + refused.stderr.str()
        own = 'judge_decoding = { temperature = 1.0, extra = { reasoning_effort = "low" } }'
        pytester.makefile(".eval.toml", echo=suite + own)
        assert run(*options).ret == 0
        assert server.bodies[-1]["reasoning_effort"] == "low"
        server.bodies.clear()
        assert (run(*options, out="again").ret, server.bodies) == (0, [])
    assert [row["value"] for row in lines("again/scores.jsonl")] == [True] * ITEMS
    assert "top_p" in load_finished_run(Path("again")).manifest.suites["echo"].metrics["good"].judge.unsent
