"""Times a job as if none of its calls had waited in our queue.

The stopwatch runs with the clock. When a call ends, it is set back to when that call would have ended with
no queue: the time at which it began, plus the seconds that the model says it took.

Say a pipeline works for 3 s, and then makes a call that waits for 60 s and takes 1 s. When the call ends,
the stopwatch is set back from 64 s to 4 s.
"""

import threading
from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self._zero = perf_counter()
        """The clock's time at which the stopwatch would have read 0."""
        self._last_event = 0.0
        """When a call last began or ended. Calls that overlap never set the stopwatch back past that."""
        self._all_calls_timed = True
        self._lock = threading.Lock()

    def call_begins(self) -> float:
        """The time now, to be given to `call_ends`."""
        with self._lock:
            self._last_event = perf_counter() - self._zero
            return self._last_event

    def call_ends(self, began: float, seconds: float | None) -> None:
        with self._lock:
            if seconds is None:
                self._all_calls_timed = False
            self._last_event = max(self._last_event, began + (seconds or 0))
            self._zero = perf_counter() - self._last_event

    def seconds(self) -> float | None:
        """The job's time so far. None if some call's time is unknown, as a cached reply's is."""
        return perf_counter() - self._zero if self._all_calls_timed else None
