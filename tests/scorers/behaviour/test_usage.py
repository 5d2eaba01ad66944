import pytest

from pytest_modeleval import Reply, scorers
from tests.servers import FakeServer, Response, last_text
from tests.tiny_models import tiny_tokenizer

SUITE = """
[metrics]
correct = "contains"
latency = "latency"
read = "prompt_tokens"
written = "output_tokens"
cost = { scorer = "cost", prompt_price = 2, output_price = 10 }
"""


def counting(body):
    words = sum(len(message["content"].split()) for message in body["messages"])
    choice = {"message": {"content": last_text(body)}, "finish_reason": "stop"}
    return Response({"choices": [choice], "usage": {"prompt_tokens": words, "completion_tokens": 3}})


def test_usage_is_reported_until_a_gate_limits_it(project):
    project.suite(SUITE, n=12)
    project.write("long.txt", "word " * 14)
    with FakeServer(counting) as server:
        same = (server.model, "--modeleval-revision=1")
        project.baseline(*same)
        assert project.run(*same, "--modeleval-system=long.txt", baseline="base", out="long").ret == 0
        project.suite(SUITE + '[[gate]]\nmetric = "read"\nrelative_tolerance = 0.5', n=12)
        assert project.run(*same, "--modeleval-system=long.txt", baseline="base", out="gated").ret == 1
    means = [project.metric("long", name)["mean"] for name in ("read", "written", "cost")]
    assert means == pytest.approx([16, 3, 62e-6])
    assert [g["name"] for g in project.read("gated/report.json")["gates"] if not g["passed"]] == [
        "quiz::read"
    ]
    assert project.read("gated/manifest.json")["reused"] == 0


@pytest.mark.parametrize("pipeline", ["none", "own:client"])
def test_an_unknown_count_is_no_saving(project, pipeline):
    project.suite('[metrics]\ntokens = "output_tokens"', n=3)
    project.write("own.py", "def client(question, model): return 'asked elsewhere'")
    result = project.run("py:echo:right", f"--modeleval-pipeline={pipeline}", out="run")
    assert project.verdict("run") == "incomplete"
    assert "has no output_tokens" in result.stdout.str()


def test_cost_is_priced_or_stated():
    assert scorers.cost("", reply=Reply(meta={"cost": 0.5})).value == 0.5
    assert scorers.cost("", reply=Reply(meta={"cost": "0.5"})).error
    assert scorers.cost("", reply=Reply(output_tokens=1), prompt_price=1, output_price=1).error
    assert scorers.latency("", reply=Reply()).error


@pytest.mark.parametrize("prices", ["prompt_price = 1", "prompt_price = -1, output_price = 1"])
def test_bad_prices_are_refused(project, prices):
    project.suite(f'[metrics]\ncost = {{ scorer = "cost", {prices} }}', n=3)
    assert "prompt_price" in project.refused("py:echo:right")


@pytest.mark.slow
def test_token_budgets_leave_usage_alone(project):
    tiny_tokenizer().save_pretrained(project.path / "tokenizer")
    project.suite('budgets = [1]\n[metrics]\ncorrect = "contains"\nlatency = "latency"\ncost = "cost"', n=3)
    project.write("paid.py", "def say(messages): return {'output': 'well, it is 1', 'meta': {'cost': 0.5}}")
    project.baseline("py:paid:say", "--modeleval-tokenizer=tokenizer")
    assert project.metric("base", "cost")["mean"] == 0.5


COLD = """
    import itertools

    _calls = {name: itertools.count() for name in ("model", "pipeline")}

    def say(messages):
        return "cold" if next(_calls["model"]) < 8 else "warm"

    def through(question, model):
        cold = next(_calls["pipeline"]) < 8
        answer = model(question.messages).text
        return "cold" if cold else answer
    """


@pytest.mark.parametrize("pipeline", ["", 'pipeline = "cold:through"'])
def test_first_calls_are_not_timed_on_either_side(project, pipeline):
    project.write("cold.py", COLD)
    project.suite(f'{pipeline}\n[metrics]\nlatency = "latency"', n=12)
    project.run("py:cold:say", baseline="py:cold:say", out="run")
    for side in ("outputs", "baseline_outputs"):
        assert [row["output"] for row in project.read(f"run/{side}.jsonl")] == ["warm"] * 12
