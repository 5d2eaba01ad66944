"""Where batches change replies, the same command makes the same batches, however its threads are timed."""

import pytest

pytestmark = pytest.mark.slow

MOODY = '''
"""Claims to be on a GPU. It notes each batch, and whether it was busy, and answers after random delays."""

import random, threading
from concurrent.futures import Future

import numpy as np

from pytest_modeleval.host import rounds
from pytest_modeleval.models.backend import Backend, Model
from pytest_modeleval.records import Identity, Reply, Tokenizer, digest
from pytest_modeleval.tokens import ID, LOGPROB, pack

rounds.PATIENCE_SECONDS = 600


class Moody(Model):
    def __init__(self, options, memo):
        tokenizer = Tokenizer(hash="", probe="", end_ids=(), chat_template=None)
        place = {"device": "cuda", "dtype": "bfloat16", "tokenizer": tokenizer}
        self.identity = Identity(name=options.name, backend="moody", hash=options.name, **place)
        self._futures, self._role = [], options.role

    def submit(self, requests):
        if self.identity.name == "moody:broken":
            raise ValueError("no room")
        with open(f"batches-{self._role}.txt", "a") as batches:
            is_busy = not all(future.done() for future in self._futures)
            print("busy" if is_busy else "idle", len(requests), digest(repr(requests)), file=batches)
        futures = [Future() for _ in requests]
        self._futures += futures
        slowest = random.choice(futures)
        for future, request in zip(futures, requests):
            seconds = 0.3 if future is slowest else random.random() / 50
            threading.Timer(seconds, future.set_result, [self._reply(request)]).start()
        return futures

    def _reply(self, request):
        if not request.continuations:
            return Reply("Yes." if self._role == "judge" else digest(repr(request.prompt))[:8])
        scores = {"ends": [8], "logprobs": [-1.0], "greedy": True}
        if request.top:
            scores |= {"top_ids": pack(np.zeros((1, 1)), ID), "top_logprobs": pack(-np.ones((1, 1)), LOGPROB)}
        texts = request.continuations
        return Reply(logprobs=dict.fromkeys(texts, -1.0), tokens=dict.fromkeys(texts, scores))


BACKEND = Backend("moody", Moody, log_probabilities=True, runs_here=True, weights_change_unseen=False)
'''

PIPELINES = """
import asyncio, random, time

def in_turn(question, model):
    reply = question.prompt
    for _ in range(1 + int(question.id[1:]) % 3):
        time.sleep(random.random() / 50)
        reply = model(reply).text
    return reply

second_may_ask = None

async def second_waits_for_first(question, model):
    global second_may_ask
    second_may_ask = second_may_ask or asyncio.Event()
    if question.id == "q1":
        await second_may_ask.wait()
    reply = await model(question.prompt)
    second_may_ask.set()
    return reply
"""

ADVISORY = "[[gate]]\nmetric = 'm'\nadvisory = true"
JUDGED = f"[metrics]\nm = {{ scorer = 'judge', rubric = 'x' }}\n{ADVISORY}"
ANY_REPLY = "[metrics]\nm = { scorer = 'regex', pattern = '.' }"


@pytest.fixture
def installed(project, monkeypatch):
    project.install_backend("moody", MOODY, monkeypatch)
    project.write("evals/steps.py", PIPELINES)
    return project


def batches_of_a_run(project, model, *arguments, **keys):
    """By the role of each model, a line for each time that it was sent requests."""
    for old in project.path.glob("batches-*.txt"):
        old.unlink()
    result = project.run(model, "--modeleval-fresh", *arguments, **keys)
    assert result.ret == 0, result.stdout.str() + result.stderr.str()
    files = project.path.glob("batches-*.txt")
    return {file.stem.removeprefix("batches-"): file.read_text().splitlines() for file in files}


def sizes_if_repeatable(project, model, *arguments):
    batches = batches_of_a_run(project, model, *arguments)
    assert batches_of_a_run(project, model, *arguments) == batches
    assert {line.split()[0] for lines in batches.values() for line in lines} == {"idle"}
    return {role: [int(line.split()[1]) for line in lines] for role, lines in batches.items()}


def test_pipelines_conversations_and_plain_items_together(installed):
    installed.suite(f"pipeline = 'steps:in_turn'\n{ANY_REPLY}", name="a", n=30)
    talks = [{"turns": [f"hello {number}", "again"]} for number in range(5)]
    installed.suite(ANY_REPLY, name="c", rows=talks)
    installed.suite(f"system = 'd'\n{ANY_REPLY}", name="d", n=7)
    assert sizes_if_repeatable(installed, "moody:a") == {"model": [7, 30 + 5, 20 + 5, 10]}


def test_only_conversations_without_the_users_code_run_in_greater_numbers(installed):
    installed.suite(f"pipeline = 'steps:in_turn'\n{ANY_REPLY}", name="a", n=150)
    talks = [{"turns": [f"hello {number}", "again"]} for number in range(200)]
    installed.suite(ANY_REPLY, name="b", rows=talks)
    first_batch = batches_of_a_run(installed, "moody:a")["model"][0]
    assert first_batch.split()[1] == str(128 + 200)


def test_an_async_pipeline_is_not_held_back_and_the_run_says_so(installed):
    installed.suite(f"pipeline = 'steps:second_waits_for_first'\n{ANY_REPLY}", n=2)
    result = installed.run("moody:a")
    assert result.ret == 0
    assert result.stdout.str().count("steps:second_waits_for_first is async") == 1


def test_a_model_that_takes_no_requests_stops_the_run(installed):
    installed.suite(ANY_REPLY, rows=[{"id": number, "turns": ["hello", "again"]} for number in range(600)])
    result = installed.run("moody:broken")
    assert result.ret == 1
    assert "the model took no requests: ValueError: no room" in result.stdout.str()


def test_a_plugin_that_shuffles_the_tests_does_not_shuffle_the_batches(installed):
    installed.suite(ANY_REPLY, name="a")
    installed.suite(f"system = 'b'\n{ANY_REPLY}", name="b")
    shuffled = batches_of_a_run(installed, "moody:a", "--randomly-seed=1", plugins=["randomly"])
    assert shuffled == batches_of_a_run(installed, "moody:a")


def test_a_simulated_user(installed):
    installed.suite(f"[user]\ngoal = '{{{{ prompt }}}}'\nmax_turns = 3\n{ANY_REPLY}", n=20)
    sizes = sizes_if_repeatable(installed, "moody:a", "--modeleval-user=moody:u")
    assert sizes["model"] == [20] * 3
    assert set(sizes["user"]) == {20}


def test_a_judge_of_replies_that_arrive_in_any_order(installed):
    installed.suite(JUDGED, n=30)
    assert sizes_if_repeatable(installed, "py:echo:slow", "--modeleval-judge=moody:j") == {"judge": [30]}


def test_drift(installed):
    installed.suite("metrics.drift = 'drift'", n=30)
    assert sizes_if_repeatable(installed, "moody:a") == {"model": [30, 30]}


@pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_a_quick_run(installed, workers):
    installed.suite(ANY_REPLY, n=2000)
    installed.rows("base.jsonl", [{"id": f"q{number}", "output": "x"} for number in range(2000)])
    quick = ["--baseline=base.jsonl", "--modeleval-quick=0.0025", *workers]
    assert len(sizes_if_repeatable(installed, "moody:a", *quick)["model"]) > 1


NOTING_STEPS = """
import random, time
from pytest_modeleval.host import rounds
from pytest_modeleval.models.engine.scheduler import Scheduler

rounds.PATIENCE_SECONDS = 600
plan = Scheduler.plan

def plan_and_note(scheduler):
    step = plan(scheduler)
    with open("steps.txt", "a") as steps:
        print([node.tokens for node in step.nodes], step.writers.positions, file=steps)
    return step

Scheduler.plan = plan_and_note

def twice(question, model):
    time.sleep(random.random() / 20)
    first = model(question.messages)
    time.sleep(random.random() / 20)
    return model([*question.messages, {"role": "assistant", "content": first.text}, *question.messages])
"""


def test_the_engine_takes_the_very_same_steps_in_16_bits(project):
    from tests.tiny_models import save_tiny_model

    save_tiny_model(project.path / "ckpt")
    project.write("evals/noting.py", NOTING_STEPS)
    project.suite("pipeline = 'noting:twice'\n[decoding]\nmax_new_tokens = 12", n=24)
    steps = []
    for out in ("first", "second"):
        project.run("ckpt", "--modeleval-dtype=bfloat16", "--modeleval-fresh", out=out)
        steps.append((project.path / "steps.txt").read_text())
        (project.path / "steps.txt").unlink()
    assert steps[0] == steps[1]
    assert project.content("first") == project.content("second")
    assert len(project.read("first/outputs.jsonl")) == 24
