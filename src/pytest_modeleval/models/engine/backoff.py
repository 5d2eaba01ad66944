"""Lowers an engine's batch limits when memory runs out, and raises them again later.

Memory may be short for a moment only, as when another process peaks or one batch is unusually long. So a cut
is undone once a few batches have run well. It may also be short for good, and each failed batch wastes work.
So whenever memory runs out after a cut was undone, the wait doubles. With room for only 64 rows of 128:

    128 fails,  4 batches of 64,  128 fails,  8 batches of 64,  128 fails,  16 batches of 64, ...
"""

from typing import Generic, TypeVar

Limits = TypeVar("Limits")

_FIRST_WAIT = 4
"""In batches."""


class Backoff(Generic[Limits]):
    def __init__(self, full_limits: Limits) -> None:
        self.limits = full_limits
        """Those that apply now."""
        self._full_limits = full_limits
        self._before_cuts: list[Limits] = []
        """What the limits were before each cut that is still in force, latest last."""
        self._wait = _FIRST_WAIT
        self._batches_since_change = 0.0
        self._last_change_was_a_rise = False

    def cut_to(self, limits: Limits) -> None:
        if self._last_change_was_a_rise:
            self._wait *= 2
        self._last_change_was_a_rise = False
        self._before_cuts.append(self.limits)
        self.limits = limits
        self._batches_since_change = 0

    def count_success(self, batches: float) -> None:
        """Count work that fitted in memory, and undo the latest cut once there has been enough of it."""
        self._batches_since_change += batches
        if self._before_cuts and self._batches_since_change >= self._wait:
            self.limits = self._before_cuts.pop()
            self._batches_since_change = 0
            self._last_change_was_a_rise = True

    def undo_all_cuts(self) -> None:
        self.limits = self._full_limits
        self._before_cuts.clear()
