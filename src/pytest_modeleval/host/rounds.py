"""Runs many callers of a model side by side, so that timing has no say in which calls share a batch.

A *caller* is a thread that asks a model, waits for the reply, and may then ask again: a conversation, a
pipeline, a tool loop, or a scorer with its judge. In 16 bits, a reply can depend on what else is in its
batch. If each call were sent as it came, that would depend on how fast each thread happened to run, and the
same command would give other replies each time.

So calls are held back, and sent in *rounds*. A round goes out once the last one is answered and every caller
is waiting. Its calls go together, in the order in which their callers were started:

    caller 1    work  held |= reply =|  tool ......... held |== reply ==|
    caller 2    work ..... |=== reply ===|  held            |= reply =|
    caller 3    held       |== reply ==|  ends
    caller 4                              work  held        |=== reply ===|
                           round 1                          round 2

Each round then meets an idle model, and what it holds follows from the replies so far. The cost is that a
round lasts as long as its longest reply. So where batches do not change replies, no call is held.

A caller that holds a lock while it asks keeps the others from ever being ready. So if calls are held and
nothing happens for a while, the rounds `end`: from then on, each call is sent as it comes. They also end if a
caller makes calls side by side, as an async pipeline may, since nothing then shows when it is waiting.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from pytest_modeleval.errors import RunStopped, describe
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.models.backend import batches_change_replies
from pytest_modeleval.records import Identity, Key, Reply, Request

T = TypeVar("T")

Submit = Callable[[Sequence[Job]], list[Future[Reply]]]
"""Hands jobs of one call each to a model, all together."""

PATIENCE_SECONDS = 10.0

CALLERS_AT_ONCE = 128
"""So many fill a batch. With many more, the user's code could run out of files or connections."""


@dataclass(eq=False)
class Caller:
    rounds: "Rounds"
    key: Key
    number: int
    """Its place in each round."""
    is_waiting: bool = False
    """Its call is held for the next round."""

    def ask(self, submit: Submit, request: Request) -> Reply:
        """Call the model behind `submit`, and wait for its reply."""
        job = Job(self.key, replace(request, in_series=True), request.prompt)
        return self.rounds.send(self, submit, job).result()


@dataclass(eq=False)
class Pool:
    """Runs up to `size` callers at once, first come, first served."""

    size: int
    threads: ThreadPoolExecutor
    unfinished: int = 0
    running: set[Caller] = field(default_factory=set)

    @property
    def is_waiting(self) -> bool:
        """Whether every caller that has room to run has started, and is waiting."""
        all_have_started = len(self.running) == min(self.size, self.unfinished)
        return all_have_started and all(caller.is_waiting for caller in self.running)


class _HeldCall(NamedTuple):
    caller: Caller
    submit: Submit
    job: Job
    sent: Future[Future[Reply]]


class Rounds:
    """Make a `pool`, and `start` callers in it. Those that come together must be started while `paused`."""

    def __init__(
        self, models: Sequence[Identity], say: Callable[[str], None], time_limit: float = math.inf
    ) -> None:
        """`models` are all that the callers will ask. `say` tells the user if the rounds end.

        `time_limit` is that on a caller's own code, which a round must not use up by keeping a lock taken.
        """
        self.holds_calls = any(map(batches_change_replies, models))
        self._say = say
        self._patience = min(PATIENCE_SECONDS, time_limit / 4)

        self._changed = threading.Condition()
        """Guards all state here and in the pools and callers, and wakes the thread that sends rounds."""
        self._numbers = itertools.count()
        self._pools: list[Pool] = []
        self._held: list[_HeldCall] = []
        self._pauses = 0
        """No round is sent while there are any. Each call of the last round is one, until it is answered."""
        if self.holds_calls:
            threading.Thread(target=self._send_rounds, daemon=True).start()

    def pool(self, size: int) -> Pool:
        with self._changing():
            self._pools.append(Pool(size, ThreadPoolExecutor(size)))
            return self._pools[-1]

    def start(self, pool: Pool, key: Key, work: Callable[[Caller], T]) -> Future[T]:
        """Run `work` for one trial, as soon as the pool has room."""

        def run(caller: Caller) -> T:
            with self._changing():
                pool.running.add(caller)
            try:
                return work(caller)
            finally:
                with self._changing():
                    pool.running.remove(caller)
                    pool.unfinished -= 1

        with self._changing():
            pool.unfinished += 1
            return pool.threads.submit(run, Caller(self, key, next(self._numbers)))

    def send(self, caller: Caller, submit: Submit, job: Job) -> Future[Reply]:
        """Submit a caller's job, now or else with the next round. It blocks until then."""
        sent: Future[Future[Reply]] = Future()
        with self._changing():
            is_held = self.holds_calls
            if is_held:
                caller.is_waiting = True
                self._held.append(_HeldCall(caller, submit, job, sent))
        return sent.result() if is_held else submit([job])[0]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Send no round meanwhile, however long that takes."""
        self._add_pauses(1)
        try:
            yield
        finally:
            self._add_pauses(-1)

    def end(self, why: str) -> None:
        """Send the calls that are held, and hold no more."""
        with self._changing():
            if self.holds_calls:
                self.holds_calls = False
                self._say(f"{why}, so calls now go as they come. Another run may give a few other replies")

    def close(self) -> None:
        """Start no more callers, and hold no more calls. It does not wait."""
        with self._changing():
            self.holds_calls = False
        for pool in self._pools:
            pool.threads.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify()

    def _add_pauses(self, count: int) -> None:
        with self._changing():
            self._pauses += count

    def _send_rounds(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._wait_for_round()
                is_last = not self.holds_calls
                calls, self._held = self._held, []
                for call in calls:
                    call.caller.is_waiting = False
            self._send_round(calls)

    def _wait_for_round(self) -> None:
        while self.holds_calls:
            if self._pauses or not self._held:
                self._changed.wait()
            elif all(pool.is_waiting for pool in self._pools):
                return
            elif not self._changed.wait(self._patience):
                self.end(f"a round of calls waited {self._patience:g} s for a pipeline, a tool or a scorer")

    def _send_round(self, calls: list[_HeldCall]) -> None:
        calls_by_model: dict[Submit, list[_HeldCall]] = {}
        for call in sorted(calls, key=lambda call: call.caller.number):
            calls_by_model.setdefault(call.submit, []).append(call)

        for submit, models_calls in calls_by_model.items():
            try:
                futures = submit([call.job for call in models_calls])
            except Exception as error:
                # Nothing reads this thread's own result, and the callers are waiting.
                for call in models_calls:
                    call.sent.set_exception(RunStopped(f"a round could not be sent: {describe(error)}"))
                continue
            self._add_pauses(len(futures))
            for call, future in zip(models_calls, futures, strict=True):
                future.add_done_callback(lambda _: self._add_pauses(-1))
                call.sent.set_result(future)
