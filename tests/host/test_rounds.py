"""Callers of a model that the test answers by hand, or after delays that differ from run to run."""

import random
import threading
import time
from concurrent.futures import Future
from contextlib import closing

import pytest

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.host import rounds as rounds_module
from pytest_modeleval.host.rounds import Rounds
from pytest_modeleval.models.backend import batches_change_replies
from pytest_modeleval.records import Decoding, Identity, Key, Reply, Request
from tests.project import until

ON_A_GPU = Identity(name="ckpt", backend="transformers", device="cuda", dtype="bfloat16")
EXACT = Identity(name="ckpt", backend="transformers", device="cpu", dtype="float32")
KEY = Key("suite", "item", 0)
HANGS = 120


class Model:
    """Notes each batch. With `delays` it echoes each prompt a moment later, and otherwise never."""

    def __init__(self, delays=None):
        self.batches, self.futures, self._delays = [], [], delays
        self.was_busy = False

    def submit(self, jobs):
        self.was_busy |= not all(future.done() for future in self.futures)
        futures = [Future() for _ in jobs]
        self.futures += futures
        self.batches.append([job.request.prompt for job in jobs])
        for job, future in zip(jobs, futures, strict=True):
            if self._delays:
                delay = self._delays.random() / 200
                threading.Timer(delay, future.set_result, [Reply(job.request.prompt)]).start()
        return futures


def request(text):
    return Request(text, Decoding())


@pytest.fixture
def rounds(monkeypatch):
    monkeypatch.setattr(rounds_module, "PATIENCE_SECONDS", HANGS)
    with closing(Rounds([ON_A_GPU], print)) as rounds:
        yield rounds


def start_all(rounds, size, works):
    pool = rounds.pool(size)
    with rounds.paused():
        return [rounds.start(pool, KEY, work) for work in works]


def asking(model, name, calls, delays):
    def work(caller):
        heard = []
        for call in range(calls):
            time.sleep(delays.random() / 200)
            heard.append(caller.ask(model.submit, request(f"{name}{call}")).output)
        return heard

    return work


@pytest.mark.parametrize("seed", range(5))
def test_batches_follow_from_the_callers_order_whatever_the_timing(rounds, seed):
    delays = random.Random(seed)
    model = Model(delays)
    calls = {"a": 3, "b": 1, "c": 0, "d": 2, "e": 2, "f": 1}
    futures = start_all(rounds, 3, [asking(model, name, count, delays) for name, count in calls.items()])
    assert [future.result(HANGS) for future in futures][:3] == [["a0", "a1", "a2"], ["b0"], []]
    assert model.batches == [["a0", "b0", "d0"], ["a1", "d1", "e0"], ["a2", "e1", "f0"]]
    assert not model.was_busy


def test_a_round_waits_for_every_pool_and_gives_each_model_its_own_calls(rounds):
    delays = random.Random(0)
    model, user = Model(delays), Model(delays)
    with rounds.paused():
        futures = start_all(rounds, 1, [asking(model, name, 1, delays) for name in "ab"])
        futures += start_all(rounds, 9, [asking(user, "u", 2, delays), asking(model, "c", 2, delays)])
    for future in futures:
        future.result(HANGS)
    assert (model.batches, user.batches) == ([["a0", "c0"], ["b0", "c1"]], [["u0"], ["u1"]])


def test_callers_that_wait_for_each_other_go_on_without_rounds_well_within_their_time_limit():
    model, lock, said = Model(random.Random(0)), threading.Lock(), []
    rounds = Rounds([ON_A_GPU], said.append, time_limit=0.2)

    def work(caller):
        with lock:
            return [caller.ask(model.submit, request("a")).output for _ in range(3)]

    assert [future.result(HANGS) for future in start_all(rounds, 4, [work] * 4)] == [["a"] * 3] * 4
    assert [line.split(" for ")[0] for line in said] == ["a round of calls waited 0.05 s"]


def test_a_slow_model_does_not_use_up_the_patience(rounds, monkeypatch):
    model = Model()

    def twice(caller):
        caller.ask(model.submit, request("a0"))
        caller.ask(model.submit, request("a1"))

    start_all(rounds, 2, [twice, lambda caller: caller.ask(model.submit, request("b0"))])
    until(lambda: model.futures)
    monkeypatch.setattr(rounds, "_patience", 0.001)
    model.futures[0].set_result(Reply())
    time.sleep(0.1)
    assert (rounds.holds_calls, model.batches) == (True, [["a0", "b0"]])
    rounds.close()
    until(lambda: len(model.futures) == 3)
    for future in model.futures[1:]:
        future.set_result(Reply())


def test_a_round_that_cannot_be_sent_fails_its_callers_and_not_later_ones(rounds):
    def refuse(jobs):
        raise ValueError("gone")

    model = Model(random.Random(0))
    works = [lambda caller, to=to: caller.ask(to, request("a")) for to in (refuse, model.submit)]
    failed, answered = start_all(rounds, 1, works)
    assert isinstance(failed.exception(HANGS), RunStopped)
    assert answered.result(HANGS).output == "a"


def test_where_batches_change_nothing_no_call_waits_for_another():
    model, answered = Model(random.Random(0)), threading.Event()

    def quick(caller):
        caller.ask(model.submit, request("a"))
        assert not caller.rounds.holds_calls
        answered.set()

    with closing(Rounds([EXACT], print)) as rounds:
        slow, _ = start_all(rounds, 2, [lambda _: answered.wait(HANGS), quick])
        assert slow.result()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"dtype": "bfloat16"}, True),
        ({"quantization": "bitsandbytes"}, True),
        ({"device": "cuda"}, True),
        ({"name": "http://127.0.0.1:1/v1#m", "backend": "endpoint", "dtype": None, "device": None}, False),
    ],
)
def test_which_models_replies_depend_on_their_batches(changes, expected):
    assert batches_change_replies(EXACT.model_copy(update=changes)) is expected
