# ruff: noqa: F811
from types import SimpleNamespace

import pytest

from pytest_modeleval.host import stopwatch
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.host.multi_call import run_job
from pytest_modeleval.models import user_code
from pytest_modeleval.records import Decoding, Key, Reply, Request
from tests.user_modules import write_module  # noqa: F401

JOB = Job(Key("s", "1", 0), Request("hi", Decoding()), "hi", pipeline="mine:run")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clock.now)
    return clock


@pytest.mark.parametrize(("seconds", "total"), [(1.0, 5.0), (None, None)])
def test_a_pipeline_s_time_is_its_own_and_its_calls_without_our_queue(write_module, clock, seconds, total):
    write_module("""
        def run(question, model):
            model("a")
            run.work()
            return model("b")
    """)

    def ask(request):
        clock.now += 60
        return Reply("x", seconds=seconds)

    user_code.load(JOB.pipeline).work = lambda: setattr(clock, "now", clock.now + 3)
    assert run_job(JOB, ask).seconds == total


def test_calls_that_overlap_take_as_long_as_the_longest(clock):
    watch = stopwatch.Stopwatch()
    for began, seconds in [(watch.call_begins(), seconds) for seconds in (2, 5, 1)]:
        clock.now += 60
        watch.call_ends(began, seconds)
    assert watch.seconds() == 5


def test_a_pipeline_with_a_client_of_its_own_does_not_use_zero_tokens(write_module):
    write_module("def run(question, model): return {'output': 'x', 'output_tokens': 3}")
    reply = run_job(JOB, None)
    assert (reply.prompt_tokens, reply.output_tokens) == (None, 3)
