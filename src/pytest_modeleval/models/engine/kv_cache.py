"""The keys and values of past tokens, in two places: the store and the pages.

The *store* holds the nodes of the prefix tree. A node never grows, so it takes one run of slots, and
attention reads it as a slice.

The *pages* hold what belongs to one row alone: the end of its prompt, and the tokens that it has written.
That grows at every step, so a row gets pages of `PAGE` slots, one more whenever its last is full.

Both keep one tensor, a *pool*, for each layer. Pools are sized by what is in use, with some room to spare,
and never by the memory budget. Both are made from a `kv_template`: for each layer, one token's keys and
values as [kv, kv head, 1, feature], which gives that layer's shape, dtype and device.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from torch import Tensor

from pytest_modeleval.models.engine.hardware import return_freed_memory, send
from pytest_modeleval.models.engine.scheduler import PAGE, BatchRow, Node

# A new pool has a quarter more than is needed, and this much on top.
_SPARE_SLOTS = 1024
_SPARE_PAGES = 32
# A pool is made smaller only when it has twice the size that a new one would get, and this much on top.
_TOLERATED_SLOTS = 4096
_TOLERATED_PAGES = 256


class Store:
    """The keys and values of the tree's nodes.

    Slots are handed out in order, and a node that is dropped leaves a gap. When the slots run out, the nodes
    that remain move together into new pools.
    """

    def __init__(self, kv_template: Sequence[Tensor]) -> None:
        self.pools = [layer[:, :, :0] for layer in kv_template]
        """For each layer, [kv, kv head, slot, feature]."""
        self._next_slot = 0

    def allocate(self, states: dict[Node, range], *, keep: int, borrow: int) -> int:
        """Find `keep + borrow` consecutive free slots, and return the first.

        Nodes keep their slots. Passages borrow theirs, which come last and are free again at the next call.
        `states` has the slots that are in use, and is updated if they move.
        """
        capacity = self.pools[0].shape[2]
        needed = sum(map(len, states.values())) + keep + borrow
        new_capacity = needed + needed // 4 + _SPARE_SLOTS
        is_full = self._next_slot + keep + borrow > capacity
        if is_full or capacity > 2 * new_capacity + _TOLERATED_SLOTS:
            self._compact(states, new_capacity)
        first_slot = self._next_slot
        self._next_slot += keep
        return first_slot

    def _compact(self, states: dict[Node, range], capacity: int) -> None:
        """Move the slots in use to the front of new pools."""
        old_slots = np.zeros(capacity, int)
        used = 0
        for node, slots in states.items():
            states[node] = range(used, used + len(slots))
            old_slots[used : used + len(slots)] = np.arange(slots.start, slots.stop)
            used += len(slots)
        self._next_slot = used

        index = send(old_slots[:used], self.pools[0].device)
        # One layer at a time, so that the whole store never exists twice.
        for layer, pool in enumerate(self.pools):
            kv, heads, _, features = pool.shape
            self.pools[layer] = pool.new_empty(kv, heads, capacity, features)
            self.pools[layer][:, :, :used] = pool.index_select(2, index)
        return_freed_memory()


@dataclass(slots=True)
class _PageChanges:
    """What must be done to every layer's pool before a step."""

    moves: list[tuple[int, int]] = field(default_factory=list)
    """Pages to move, from where to where."""
    to_clear: list[int] = field(default_factory=list)
    """New pages to fill with zeros."""
    to_fill: list[int] = field(default_factory=list)
    """New pages to fill from the store."""
    from_slots: list[int] = field(default_factory=list)
    """The store's slots to fill them from: `PAGE` for each."""


class Pages:
    """The keys and values that rows do not share.

    The pages in use are always the first of the pool, with no gaps. So attention can take them as one slice,
    as a batch in which each page meets the one query of its own row. A row's pages may lie in any order.

    With pages of 4 slots, and rows A and B of 6 and 3 tokens, their newest included:

        page             0              1              2
        slots            A0 A1 A2 A3    B0 B1 B2 --    A4 A5 -- --
        `page_owners`    A              B              A
        `ages`           5              2              1

    Attention masks the empty slots. But a mask does not hide a NaN, so an empty slot never keeps what another
    row left there: one row's NaN must not spoil the reply of the next.
    """

    def __init__(self, kv_template: Sequence[Tensor]) -> None:
        self._device = kv_template[0].device
        self._pools = [layer.new_empty(2, 0, layer.shape[1], PAGE, layer.shape[3]) for layer in kv_template]
        """For each layer, [kv, page, kv head, slot, feature]."""
        self._pages_of: dict[BatchRow, list[int]] = {}
        self._lengths: dict[BatchRow, int] = {}
        """How many tokens each row has in its pages, once the current step's is written."""
        self.page_owners = np.empty(0, int)
        """[page]: whose page it is, as a position among the step's writing rows."""
        self.ages = np.empty(0, int)
        """[page]: how many tokens before its row's newest one the page's first slot lies."""

    def arrange(
        self, rows: Sequence[BatchRow], starting: Mapping[BatchRow, Sequence[range]], store: Store
    ) -> None:
        """Prepare a step: make a slot for the next token of each of `rows`, and free all other rows' pages.

        A row that is `starting` first gets a copy of the given slots of the store.
        """
        past_lengths = self._lengths | {row: sum(map(len, states)) for row, states in starting.items()}
        self._lengths = {row: past_lengths[row] + 1 for row in rows}
        self._pages_of = {row: self._pages_of.get(row, []) for row in rows}

        page_counts = [math.ceil(length / PAGE) for length in self._lengths.values()]
        in_use = sum(page_counts)
        free = sorted(set(range(in_use)).difference(*self._pages_of.values()), reverse=True)
        self.page_owners = np.empty(in_use, int)
        self.ages = np.empty(in_use, int)
        changes = _PageChanges()
        for number, (row, page_count) in enumerate(zip(rows, page_counts, strict=True)):
            pages = self._pages_of[row]
            # Pages from the far end move into the gaps that finished rows have left.
            for index, page in enumerate(pages):
                if page >= in_use:
                    pages[index] = free.pop()
                    changes.moves.append((page, pages[index]))
            new_pages = [free.pop() for _ in range(page_count - len(pages))]
            pages += new_pages

            slots_to_copy = list(chain(*starting.get(row, ())))
            if slots_to_copy:
                # Whole pages are copied, so the empty slots repeat the row's own first one.
                padding = slots_to_copy[:1] * (page_count * PAGE - len(slots_to_copy))
                changes.from_slots += slots_to_copy + padding
                changes.to_fill += new_pages
            else:
                changes.to_clear += new_pages
            self.page_owners[pages] = number
            self.ages[pages] = range(past_lengths[row], -1, -PAGE)

        self._apply(changes, in_use, store)
        self._newest_pages = send([pages[-1] for pages in self._pages_of.values()], self._device)
        self._newest_slots = send([past_lengths[row] % PAGE for row in rows], self._device)

    def write(self, layer: int, newest: Tensor) -> Tensor:
        """Store the rows' newest keys and values, [kv, kv head, row, feature], in one layer.

        Returns that layer's pages in use, as [kv, page, kv head, slot, feature].
        """
        pool = self._pools[layer]
        # Indexing by page and slot together puts the axis of rows first.
        pool[:, self._newest_pages, :, self._newest_slots] = newest.permute(2, 0, 1, 3)
        return pool[:, : len(self.page_owners)]

    def _apply(self, changes: _PageChanges, in_use: int, store: Store) -> None:
        capacity = self._pools[0].shape[1]
        new_capacity = in_use + in_use // 4 + _SPARE_PAGES
        resize = in_use > capacity or capacity > 2 * new_capacity + _TOLERATED_PAGES

        move_from, move_to = send(np.reshape(changes.moves, (-1, 2)).T, self._device)
        to_clear = send(changes.to_clear, self._device)
        to_fill = send(changes.to_fill, self._device)
        from_slots = send(changes.from_slots, self._device)
        for layer, pool in enumerate(self._pools):
            if changes.moves:
                pool[:, move_to] = pool.index_select(1, move_from)
            if resize:
                kept = pool[:, :in_use]
                pool = self._pools[layer] = pool.new_empty(2, new_capacity, *pool.shape[2:])
                pool[:, : kept.shape[1]] = kept
            if changes.to_clear:
                pool.index_fill_(1, to_clear, 0)
            if changes.to_fill:
                # From [kv, kv head, page * slot, feature] to [kv, page, kv head, slot, feature].
                copied = store.pools[layer].index_select(2, from_slots)
                pool[:, to_fill] = copied.unflatten(2, (-1, PAGE)).transpose(1, 2)
        if resize:
            return_freed_memory()
