"""Time-outs and rate limits, under default settings, on a clock that jumps instead of waiting."""

import asyncio
import math
import selectors
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from pytest_modeleval.cache import Cache
from pytest_modeleval.errors import Misuse, ModelError, RunStopped
from pytest_modeleval.host.cached_model import CachedModel
from pytest_modeleval.models import asynchronous
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.endpoint.connection import Connection, RateLimited, Transient
from pytest_modeleval.models.endpoint.model import EndpointModel
from tests.models.endpoint.asking import ask, chat, checked
from tests.servers import completion, is_probe, last_text

SERVER = SimpleNamespace(model="http://127.0.0.1:1/v1#tiny")
"""Never called: `clock` stands in for every exchange."""
ITEMS = [chat(str(number)) for number in range(40)]


@pytest.fixture
def short_waits():
    """The real waits apply here."""


@pytest.fixture
def clock(monkeypatch):
    """`clock.now` is the time. `await clock.serve(body)` comes before each answer."""
    clock = SimpleNamespace(now=0.0, serve=None, served=[])

    class Jumping(selectors.DefaultSelector):
        def select(self, timeout=None):
            events = super().select(None if timeout is None else 0)
            clock.now += 0 if events else timeout or 0
            return events

    def start_loop():
        loop = asyncio.SelectorEventLoop(Jumping())
        loop.time = lambda: clock.now
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop

    async def exchange(self, path, body=None):
        if body is None:
            return {"data": []}
        await clock.serve(body)
        clock.served += [] if is_probe(body) else [last_text(body)]
        return completion(last_text(body)).body

    monkeypatch.setattr(asynchronous, "start_loop", start_loop)
    monkeypatch.setattr(Connection, "exchange", exchange)
    return clock


def outputs(replies):
    return [getattr(reply, "output", type(reply)) for reply in replies]


def test_a_server_that_hangs_ends_the_run_in_two_minutes_and_loses_no_reply(clock, tmp_path):
    def run():
        with closing(EndpointModel(ModelOptions(SERVER.model))) as model:
            futures = CachedModel(model, Cache(tmp_path), "run", fresh=False).submit(ITEMS)
            return [future.exception(120) or future.result() for future in futures]

    async def serve(body):
        await asyncio.sleep(1)
        if len(clock.served) >= 16:
            await asyncio.Event().wait()

    clock.serve = serve
    assert outputs(run()) == [*map(str, range(16)), *[RunStopped] * 24]
    assert 60 < clock.now < 120
    clock.serve = lambda body: asyncio.sleep(1)
    assert outputs(run()) == [*map(str, range(40))]
    assert len(clock.served) == 40


def test_a_server_that_hangs_from_the_start_is_refused_in_two_minutes(clock):
    clock.serve = lambda body: asyncio.Event().wait()
    with pytest.raises(Misuse, match=r"answered nothing.*--modeleval-timeout"):
        checked(SERVER.model, chat())
    assert clock.now < 120


def test_a_gateway_that_only_times_out_counts_as_hung(clock):
    async def serve(body):
        if clock.now:
            await asyncio.sleep(60)
            raise Transient("HTTP 504", 504)
        await asyncio.sleep(1)

    clock.serve = serve
    assert set(outputs(ask(SERVER, *ITEMS))) == {RunStopped}
    assert clock.now < 120


def test_any_other_time_out_is_one_items_error_and_no_hang(clock):
    async def serve(body):
        if last_text(body) == "7":
            raise TimeoutError("a lock was not released")

    clock.serve = serve
    assert outputs(ask(SERVER, *ITEMS)) == [ModelError if n == 7 else str(n) for n in range(40)]


def test_long_replies_are_no_hang_while_short_ones_come(clock):
    clock.serve = lambda body: asyncio.sleep(1 if is_probe(body) else 500)
    assert outputs(ask(SERVER, *ITEMS[:9])) == [*map(str, range(9))]


@pytest.mark.parametrize(("seconds", "timeout"), [([60, 150, 400], None), ([400, 400, 400], 600)])
def test_a_slow_server_that_takes_one_request_at_a_time_is_waited_for(clock, seconds, timeout):
    slot = asyncio.Lock()

    async def serve(body):
        async with slot:
            await asyncio.sleep(1 if is_probe(body) else seconds[int(last_text(body))])

    clock.serve = serve
    assert outputs(ask(SERVER, *ITEMS[:3], timeout=timeout)) == ["0", "1", "2"]


@pytest.mark.parametrize("retry_after", [0, 200])
def test_a_limit_for_each_minute_ends_nothing_and_is_not_latency(clock, retry_after):
    minutes = []

    async def serve(body):
        if minutes.count(clock.now // 60) >= 3:
            raise RateLimited("HTTP 429", 429, retry_after)
        minutes.append(clock.now // 60)
        await asyncio.sleep(0.5)

    clock.serve = serve
    replies = ask(SERVER, *ITEMS)
    assert outputs(replies) == [*map(str, range(40))]
    assert len(clock.served) == 40
    assert all(math.isclose(reply.seconds, 0.5) for reply in replies)
    assert clock.now >= 13 * max(60, retry_after)


@pytest.mark.parametrize(("limited", "ends"), [({"0"}, [ModelError, "1"]), (None, [RunStopped] * 2)])
def test_a_limit_that_never_lifts_is_given_five_minutes(clock, limited, ends):
    async def serve(body):
        if last_text(body) in limited if limited else clock.now:
            raise RateLimited("HTTP 429", 429)
        await asyncio.sleep(1)

    clock.serve = serve
    assert outputs(ask(SERVER, *ITEMS[:2])) == ends
    assert 300 < clock.now < 330
