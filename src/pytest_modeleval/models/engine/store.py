"""The keys and values of the tree's nodes, each node in one run of slots."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pytest_modeleval.models.engine.memory import return_freed_memory
from pytest_modeleval.models.engine.tuning import send


class Store:
    """Slots are handed out in order. When they run out, those still in use move to pools of a new size."""

    def __init__(self, token: Sequence[Tensor]) -> None:
        """`token` has a token's state in each layer, as a pool does: [key or value, head, slot, feature]."""
        self.pools = [layer[:, :, :0] for layer in token]
        self._next = 0

    def make_room(self, states: dict[Any, range], keep: int, borrow: int) -> int:
        """The first of `keep + borrow` free slots. The borrowed ones, which come last, are for one step."""
        used, size = sum(map(len, states.values())), self.pools[0].shape[2]
        needed = used + keep + borrow
        roomy = needed + needed // 4 + 1024
        if self._next + keep + borrow > size or size > 2 * roomy + 4096:
            self._move(states, roomy)
        self._next += keep
        return self._next - keep

    def _move(self, states: dict[Hashable, range], size: int) -> None:
        kept, self._next = np.zeros(size, int), 0
        for node, slots in states.items():
            states[node] = range(self._next, self._next + len(slots))
            kept[self._next : self._next + len(slots)] = np.arange(slots.start, slots.stop)
            self._next += len(slots)
        index = send(kept[: self._next], self.pools[0].device)
        for layer, pool in enumerate(self.pools):
            self.pools[layer] = pool.new_empty(*pool.shape[:2], size, pool.shape[3])
            self.pools[layer][:, :, : self._next] = pool.index_select(2, index)
        return_freed_memory()
