"""Turns a stream of small pieces of work into a few large ones.

A transaction of the cache costs about as much for a hundred replies as for one, and a fast model gives
thousands a second.
"""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

PAUSE_SECONDS = 0.01
"""After each burst. Work that arrives at any other time is taken up at once."""


class Bursts(Generic[T]):
    """Calls `handle`, in a thread of its own, with all that has been added since the last call, in order."""

    def __init__(self, handle: Callable[[list[T]], None]) -> None:
        self._handle = handle
        self._waiting: SimpleQueue[T] = SimpleQueue()
        threading.Thread(target=self._keep_handling, daemon=True).start()

    def add(self, work: T) -> None:
        self._waiting.put(work)

    def _keep_handling(self) -> None:
        while True:
            burst = [self._waiting.get()]
            for _ in range(self._waiting.qsize()):
                burst.append(self._waiting.get())
            self._handle(burst)
            time.sleep(PAUSE_SECONDS)
