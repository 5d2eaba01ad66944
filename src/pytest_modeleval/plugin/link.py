"""How the process that runs tests reaches the one that holds the run.

Under xdist that is an execnet channel, which also reaches workers on other machines.
"""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.trials import Delivery
from pytest_modeleval.records import Key

CHANNEL = "modeleval_channel"


class Link(Protocol):
    def begin(self, plan: Plan | str) -> bool:
        """Hand over the plan, or what is wrong with it. False if nothing may run."""

    def deliver(self, key: Key) -> Delivery | str:
        """Wait for a reply. Text says why the run has stopped."""


class Channel(Protocol):
    def send(self, item: object) -> None: ...

    def receive(self) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...


class WorkerLink:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._calls = 0

    def begin(self, plan: Plan | str) -> bool:
        return bool(self._call("begin", plan))

    def deliver(self, key: Key) -> Delivery | str:
        delivery: Delivery | str = self._call("deliver", key)
        return delivery

    def _call(self, method: str, argument: object) -> Any:
        self._calls += 1
        self._channel.send((self._calls, method, pickle.dumps(argument)))
        # An answer to a call that was interrupted must never be taken for this one's.
        while (answer := self._channel.receive())[0] != self._calls:
            pass
        return pickle.loads(answer[1])


def serve(channel: Channel, link: Link) -> None:
    """Answer one worker until it leaves."""
    with suppress(OSError, EOFError):
        for number, method, argument in channel:
            channel.send((number, pickle.dumps(getattr(link, method)(pickle.loads(argument)))))
