"""The keys and values that rows do not share, in pages that one attention call reads where they lie."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain

import numpy as np
from torch import Tensor

from pytest_modeleval.models.engine.memory import return_freed_memory
from pytest_modeleval.models.engine.scheduler import PAGE
from pytest_modeleval.models.engine.store import Store
from pytest_modeleval.models.engine.tuning import send


class Pages:
    """Pages in use are kept together at the front, so that attention reads nothing else."""

    def __init__(self, token: Sequence[Tensor]) -> None:
        self._device = token[0].device
        self._pools = [layer.new_empty(2, 0, layer.shape[1], PAGE, layer.shape[3]) for layer in token]
        """For each layer: [key or value, page, head, slot, feature]."""
        self._pages: dict[Hashable, list[int]] = {}
        self._lengths: dict[Hashable, int] = {}

    def arrange(
        self, rows: Sequence[Hashable], starting: Mapping[Hashable, Sequence[range]], store: Store
    ) -> None:
        """Make a slot for the next token of each row, and forget all other rows.

        A row that is starting gets a copy of the given slots of the store.
        """
        before = self._lengths | {row: sum(map(len, states)) for row, states in starting.items()}
        self._lengths = {row: before[row] + 1 for row in rows}
        self._pages = {row: self._pages.get(row, []) for row in rows}
        counts = [-(-length // PAGE) for length in self._lengths.values()]
        total = sum(counts)
        free = sorted(set(range(total)).difference(*self._pages.values()), reverse=True)
        moves, blank, copied, slots = [], [], [], []
        self.owners, self.ages = np.empty(total, int), np.empty(total, int)
        """Each page's row, and how many tokens before the row's newest its first slot lies."""
        for number, ((row, pages), count) in enumerate(zip(self._pages.items(), counts, strict=True)):
            for at, page in enumerate(pages):
                if page >= total:
                    pages[at] = free.pop()
                    moves.append((page, pages[at]))
            new = [free.pop() for _ in range(count - len(pages))]
            pages += new
            if source := list(chain(*starting.get(row, ()))):
                # A mask does not hide a NaN, so spare slots must hold nothing of another row's.
                slots += source + source[:1] * (count * PAGE - len(source))
                copied += new
            else:
                blank += new
            self.owners[pages], self.ages[pages] = number, range(before[row], -1, -PAGE)
        self._fill(total, moves, blank, copied, slots, store)
        self._last_page = send([pages[-1] for pages in self._pages.values()], self._device)
        self._last_slot = send([before[row] % PAGE for row in rows], self._device)

    def write(self, layer: int, newest: Tensor) -> Tensor:
        """Store each row's [key or value, head, row, feature], and return the layer's pages in use."""
        pool = self._pools[layer]
        pool[:, self._last_page, :, self._last_slot] = newest.permute(2, 0, 1, 3)
        return pool[:, : len(self.owners)]

    def _fill(
        self,
        total: int,
        moves: list[tuple[int, int]],
        blank: list[int],
        copied: list[int],
        slots: list[int],
        store: Store,
    ) -> None:
        size, roomy = self._pools[0].shape[1], total + total // 4 + 32
        resize = total > size or size > 2 * roomy + 256
        old, new = send(np.reshape(moves, (-1, 2)).T, self._device)
        to_blank, to_copy, from_slots = (send(numbers, self._device) for numbers in (blank, copied, slots))
        for layer, pool in enumerate(self._pools):
            if moves:
                pool[:, new] = pool.index_select(1, old)
            if resize:
                kept, pool = pool[:, :total], pool.new_empty(2, roomy, *pool.shape[2:])
                pool[:, : kept.shape[1]], self._pools[layer] = kept, pool
            if blank:
                pool.index_fill_(1, to_blank, 0)
            if copied:
                states = store.pools[layer].index_select(2, from_slots)
                pool[:, to_copy] = states.unflatten(2, (-1, PAGE)).transpose(1, 2)
        if resize:
            return_freed_memory()
