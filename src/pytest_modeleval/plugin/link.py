"""How the process that runs the tests reaches the one that holds the run.

Without xdist they are the same process, and the `Link` is the controller itself. With xdist, each worker has
a `WorkerLink`, which forwards every call to a thread of the main process:

    worker: Runner -> WorkerLink  ==== channel ====>  main process: _answer_calls -> Controller

The channel belongs to execnet, the library that xdist is built on, so it also reaches workers on other
machines. It carries only built-in types, which is why arguments and results are pickled.
"""

import pickle
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

import pytest

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.trials import Delivery
from pytest_modeleval.records import Key

_CHANNEL = "modeleval_channel"
"""The channel's key in `workerinput`, the dict that xdist sends to a worker as it starts."""
DIST_MODE = "modeleval_dist"
"""The key there of `--dist`, which xdist resets in a worker's own options."""


class Link(Protocol):
    """After collection, a runner calls `begin` or `refuse`. It then calls `deliver` for each eval item."""

    def begin(self, plan: Plan) -> bool:
        """Hand over the plan. False if no test may run."""

    def refuse(self, why: str) -> None:
        """Say why there is no plan."""

    def deliver(self, key: Key) -> Delivery | RunStopped:
        """Wait for one trial's replies. The error is returned, and not raised, so that it can be sent."""


class DrawingLink(Link, Protocol):
    """In a run that may end early, a runner also calls `draw` before each eval item."""

    def keep_together(self, groups: Mapping[Case, str]) -> None:
        """Name the group of each case that has one. A group's cases all go to one runner."""

    def draw(self, runner: str) -> Case | None:
        """Wait for the next case that this runner is to score. None if no more are needed."""

    def break_off(self, why: str) -> None:
        """End the run as incomplete."""


class Channel(Protocol):
    """What we use of execnet's, which need not be installed."""

    def send(self, item: object) -> None: ...

    def receive(self) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


class WorkerLink:
    """The worker's end of the channel."""

    def __init__(self, config: pytest.Config) -> None:
        self._channel: Channel = config.workerinput[_CHANNEL]  # type: ignore[attr-defined]
        self._call_number = 0

    def begin(self, plan: Plan) -> bool:
        return bool(self._call("begin", plan))

    def refuse(self, why: str) -> None:
        self._call("refuse", why)

    def deliver(self, key: Key) -> Delivery | RunStopped:
        delivery: Delivery | RunStopped = self._call("deliver", key)
        return delivery

    def keep_together(self, groups: Mapping[Case, str]) -> None:
        self._call("keep_together", groups)

    def draw(self, runner: str) -> Case | None:
        case: Case | None = self._call("draw", runner)
        return case

    def break_off(self, why: str) -> None:
        self._call("break_off", why)

    def _call(self, method: str, argument: object) -> Any:
        self._call_number += 1
        self._channel.send((self._call_number, method, pickle.dumps(argument)))
        while True:
            call_number, result = self._channel.receive()
            # Any other number is the answer to an earlier call, whose wait was interrupted.
            if call_number == self._call_number:
                return pickle.loads(result)


def serve_worker(worker: Any, link: Link) -> None:
    """In the main process, give a worker that is about to start a channel, and pass its calls to `link`.

    Each worker gets a thread of its own, since `deliver` blocks. `worker` is xdist's `WorkerController`.
    """
    channel = worker.gateway.newchannel()
    worker.workerinput[_CHANNEL] = channel
    worker.workerinput[DIST_MODE] = worker.config.getoption("dist")
    threading.Thread(target=_answer_calls, args=(channel, link), daemon=True).start()


def _answer_calls(channel: Channel, link: Link) -> None:
    # These errors mean that the worker has gone.
    with suppress(OSError, EOFError):
        for call_number, method, argument in channel:
            result = getattr(link, method)(pickle.loads(argument))
            channel.send((call_number, pickle.dumps(result)))
