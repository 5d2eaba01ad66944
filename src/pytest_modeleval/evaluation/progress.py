"""Says how far the model is while the run waits for it."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from statistics import fmean
from typing import NamedTuple, TypeVar

from pytest_modeleval.evaluation.live import Live

T = TypeVar("T")

FIRST_SECONDS = 5
"""A run that is quicker than this says nothing."""
EVERY_SECONDS = 10
RECENT_SPEEDS = 20
"""How many of the host's latest measurements of its speed are averaged."""


class _Mark(NamedTuple):
    time: float
    replies: int


class Progress:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._lock = threading.Lock()
        self._due = time.monotonic() + FIRST_SECONDS
        self._name = ""
        self._source: Live | None = None
        self._at_most: int | None = None
        self._start: _Mark | None = None
        """When the model was first seen working.

        Cached replies come before that, and say nothing of its pace.
        """

    def watch(self, name: str, source: Live, at_most: int | None = None) -> None:
        """Report on this model from now on. If it is asked in waves, give the trials of a full run."""
        self._name, self._source, self._start = name, source, None
        self._at_most = at_most

    def wait(self, future: futures.Future[T]) -> T:
        """The future's result. Several threads may be waiting at once."""
        while not future.done():
            futures.wait([future], timeout=0.5)
            with self._lock:
                self._tick()
        return future.result()

    def _tick(self) -> None:
        now = time.monotonic()
        if self._source and not self._start and self._source.host.speeds:
            done, _ = self._source.finished()
            self._start = _Mark(now, done)
        if now >= self._due:
            self._due = now + EVERY_SECONDS
            self._say(self._line(now))

    def _line(self, now: float) -> str:
        if not self._source:
            return "fetching and checking the model"
        done, total = self._source.finished()
        total = self._at_most or total
        line = f"{self._name}: {done} of {'at most ' if self._at_most else ''}{total} replies"
        if self._start and done < total:
            line += f", {fmean(self._source.host.speeds[-RECENT_SPEEDS:]):.0f} tokens/s"
            made = done - self._start.replies
            # The first few replies say little about the pace.
            if made > total / 20:
                minutes, seconds = divmod(round((total - done) * (now - self._start.time) / made), 60)
                line += f", {'at most' if self._at_most else 'about'} {minutes}:{seconds:02} left"
        return line
