"""The keys and values of past tokens, in two places: the store and the pages.

The *store* holds the nodes of the prefix tree. A node never grows, so it takes one run of slots, and
attention reads it as a slice.

The *pages* hold what belongs to one row alone: the end of its prompt, and the tokens that it has written.
That grows at every step, so a row gets pages of a fixed number of slots, one more whenever its last is full.

Both keep one tensor, a *pool*, for each layer. Pools are sized by what is in use, with some room to spare
within the memory budget. Both are made from a `kv_template`: for each layer, one token's keys and values as
[kv, kv head, 1, feature], which gives that layer's shape, dtype and device.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.hardware import Integers, Tuning, return_freed_memory, send
from pytest_modeleval.models.engine.prefix_tree import Node
from pytest_modeleval.models.engine.scheduler import STARTING, Writers

_SPARE_SLOTS = 2048
"""A new pool has a share more than is needed, and this much on top."""
_TOLERATED_SLOTS = 8192
"""A pool is made smaller only when it has twice the size that a new one would get, and this much on top."""

_STEPS_IN_THE_STORE = 3
"""Prompts pass through the store on their way to pages. One step's are copied as the next are computed."""

_FREE = -1
"""The owner of a page that is not in use."""


class _Slots(NamedTuple):
    store: int
    pages: int


class Cache:
    """The store and the pages, which share one budget.

    A recorded step holds the addresses of the pools, and is lost when they move. So on a device that records,
    pools grow in larger leaps, and one shrinks only if the other needs its memory.
    """

    def __init__(self, kv_template: Sequence[Tensor], tuning: Tuning) -> None:
        self._records = tuning.recorder is not None
        self._passing_slots = _STEPS_IN_THE_STORE * tuning.step_tokens if self._records else 0
        self.store = Store(kv_template)
        self.pages = Pages(kv_template, tuning.page, slot_major=self._records)
        self.moves = 0
        """How often the pools have moved in memory."""

    def prepare(
        self, writers: Writers, states: dict[Node, range], *, keep: int, borrow: int, budget: int
    ) -> int:
        """Make room for a step: in the pages for `writers`, and in the store as `Store.allocate` does."""
        store, pages = self.store, self.pages
        lengths = pages.past_lengths(writers)
        needed = _Slots(sum(map(len, states.values())) + keep + borrow, pages.slots_for(lengths))
        sizes = self._sizes_for(needed, budget)
        resized = sizes != (store.capacity, pages.capacity)

        # The one that shrinks goes first, to make way for the other.
        if sizes.store < store.capacity:
            store.compact(states, sizes.store)
        copies = {place: [states[node] for node in start.nodes] for place, start in writers.starts.items()}
        pages.arrange(writers.previous_places, lengths, copies, store, sizes.pages)
        if sizes.store > store.capacity:
            store.compact(states, sizes.store)
        if resized:
            self.moves += 1
            return_freed_memory()
        return store.allocate(states, keep=keep, borrow=borrow)

    def _sizes_for(self, needed: _Slots, budget: int) -> _Slots:
        current = _Slots(self.store.capacity, self.pages.capacity)
        if all(map(self._suits, current, needed)):
            return current
        # Full pages must not squeeze the store so that each new prompt moves the pools.
        passing = min(self._passing_slots, budget // 16)
        least = _Slots(max(needed.store, passing), needed.pages)
        store, pages = (
            size if self._suits(size, slots) else self._roomy(slots)
            for size, slots in zip(current, least, strict=True)
        )
        most = max(budget + passing, sum(least))
        if store + pages > most:
            # What is left is shared out by size. Pages, which grow at every step, get at least half.
            left = most - sum(least)
            store = least.store + min(left * least.store // sum(least), left // 2)
            pages = most - store
        return _Slots(store, pages - pages % self.pages.page)

    def _roomy(self, needed: int) -> int:
        return needed + (needed if self._records else needed // 4) + _SPARE_SLOTS

    def _suits(self, size: int, needed: int) -> bool:
        return needed <= size and (self._records or size <= 2 * self._roomy(needed) + _TOLERATED_SLOTS)


class Store:
    """The keys and values of the tree's nodes.

    Slots are handed out in order, and a node that is dropped leaves a gap. When the slots run out, the nodes
    that remain move together.
    """

    def __init__(self, kv_template: Sequence[Tensor]) -> None:
        self.pools = [layer[:, :, :0] for layer in kv_template]
        """For each layer, [kv, kv head, slot, feature]."""
        self.capacity = 0
        self._next_slot = 0

    def allocate(self, states: dict[Node, range], *, keep: int, borrow: int) -> int:
        """Find `keep + borrow` consecutive free slots, and return the first.

        Nodes keep their slots. Passages borrow theirs, which come last and are free again at the next call.
        `states` has the slots that are in use, and is updated if they move.
        """
        if self._next_slot + keep + borrow > self.capacity:
            self.compact(states, self.capacity)
        first_slot = self._next_slot
        self._next_slot += keep
        return first_slot

    def compact(self, states: dict[Node, range], capacity: int) -> None:
        """Move the slots in use to the front, of new pools if `capacity` is another."""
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
            if capacity != self.capacity:
                kv, heads, _, features = pool.shape
                self.pools[layer] = _new_pool(pool, kv, heads, capacity, features)
            self.pools[layer][:, :, :used] = pool.index_select(2, index)
        self.capacity = capacity


class Pages:
    """The keys and values that rows do not share.

    The pages in use are always the first of the pool, with no gaps. So attention can take them as one slice,
    as a batch in which each page meets the one query of its own row. A row's pages may lie in any order.

    With pages of 4 slots, and rows A and B of 6 and 3 tokens, their newest included:

        page        0              1              2
        slots       A0 A1 A2 A3    B0 B1 B2 --    A4 A5 -- --
        `owners`    A              B              A
        `ages`      5              2              1

    Attention masks the empty slots. But a mask does not hide a NaN, so an empty slot never keeps what another
    row left there: one row's NaN must not spoil the reply of the next.

    The pool's last page is never in use. The rows that pad a recorded step write to it.
    """

    def __init__(self, kv_template: Sequence[Tensor], page: int, *, slot_major: bool) -> None:
        """With `slot_major`, a slot's heads lie together in memory, as flash attention reads them."""
        self.page = page
        """The number of slots in one."""
        self._slot_major = slot_major
        self._device = kv_template[0].device
        self.pools = [layer.new_empty(2, 0, layer.shape[1], page, layer.shape[3]) for layer in kv_template]
        """For each layer, [kv, page, kv head, slot, feature]."""
        self.capacity = 0
        """In slots."""
        self.owners = np.empty(0, int)
        """[page]: whose page it is, as a place among the step's writers."""
        self.ages = np.empty(0, int)
        """[page]: how many tokens before its row's newest one the page's first slot lies."""
        self.newest = np.empty((2, 0), int)
        """[2, row]: the page, and the slot in it, for the token that each row reads in this step."""
        self._lengths = np.empty(0, int)
        """[row]: how many tokens each row has in its pages, once the current step's is written."""

    def past_lengths(self, writers: Writers) -> Integers:
        """[row]: how many tokens each of the next step's writers has in its pages before that step."""
        # `STARTING` picks the appended zero.
        lengths: Integers = np.append(self._lengths, 0)[np.array(writers.previous_places, int)]
        for place, start in writers.starts.items():
            lengths[place] = sum(len(node.tokens) for node in start.nodes)
        return lengths

    def slots_for(self, past_lengths: Integers) -> int:
        """The capacity that a step with such rows needs."""
        pages = int((past_lengths // self.page + 1).sum())
        return (pages + 1) * self.page if pages else 0

    def arrange(
        self,
        previous_places: Sequence[int],
        past_lengths: Integers,
        copies: Mapping[int, Sequence[range]],
        store: Store,
        capacity: int,
    ) -> None:
        """Prepare a step: make a slot for the next token of each writer, and free all other rows' pages.

        A row that is starting first gets a copy of the slots of the store that `copies` has for its place.
        """
        page_counts = past_lengths // self.page + 1
        in_use = int(page_counts.sum())
        owners, ages = self._pages_carried_over(np.array(previous_places, int), in_use)
        kept = np.flatnonzero(owners != _FREE)
        free = np.flatnonzero(owners[:in_use] == _FREE)

        # Pages from the far end move into the gaps that finished rows have left.
        move_from = kept[kept >= in_use]
        move_to, new_pages = free[: len(move_from)], free[len(move_from) :]
        new_counts = page_counts - np.bincount(owners[kept], minlength=len(page_counts))
        owners[move_to], ages[move_to] = owners[move_from], ages[move_from]

        # A row's new pages are its last, so the very last holds its newest token.
        new_owners = np.repeat(np.arange(len(new_counts)), new_counts)
        later_pages = new_counts[new_owners] - 1 - ranks_in_runs(new_counts)
        owners[new_pages] = new_owners
        ages[new_pages] = past_lengths[new_owners] % self.page + later_pages * self.page

        self.owners, self.ages = owners[:in_use], ages[:in_use]
        self._lengths = past_lengths + 1
        last_pages = np.flatnonzero(self.ages < self.page)
        self.newest = np.empty((2, len(past_lengths)), int)
        self.newest[:, self.owners[last_pages]] = last_pages, self.ages[last_pages]

        self._move(move_from, move_to)
        if capacity != self.capacity:
            self._resize(capacity)
        copies = {place: states for place, states in sorted(copies.items()) if states}
        has_copy = np.zeros(len(past_lengths), bool)
        has_copy[list(copies)] = True
        is_copied = has_copy[new_owners]
        self._clear(new_pages[~is_copied])
        self._fill(new_pages[is_copied], list(copies.values()), store)

    def write(self, layer: int, kv: Tensor, newest: Tensor) -> None:
        """Store the rows' new keys and values, [kv, kv head, row, feature]. `newest` is on the device."""
        # Indexing by page and slot together puts the axis of rows first.
        self.pools[layer][:, newest[0], :, newest[1]] = kv.permute(2, 0, 1, 3)

    def _pages_carried_over(self, previous_places: Integers, in_use: int) -> tuple[Integers, Integers]:
        """The `owners` and `ages` of the pages one step on, for at least `in_use` of them."""
        new_places = np.full(len(self._lengths), _FREE)
        going_on = np.flatnonzero(previous_places != STARTING)
        new_places[previous_places[going_on]] = going_on
        unused = np.full(max(0, in_use - len(self.owners)), _FREE)
        return np.append(new_places[self.owners], unused), np.append(self.ages + 1, unused)

    def _move(self, move_from: Integers, move_to: Integers) -> None:
        if len(move_from):
            source, target = send([move_from, move_to], self._device)
            for pool in self.pools:
                pool[:, target] = pool.index_select(1, source)

    def _resize(self, capacity: int) -> None:
        count = capacity // self.page
        kept = min(len(self.owners), self.capacity // self.page)
        for layer, pool in enumerate(self.pools):
            kv, _, heads, slots, features = pool.shape
            if self._slot_major:
                self.pools[layer] = _new_pool(pool, kv, count, slots, heads, features).transpose(2, 3)
            else:
                self.pools[layer] = _new_pool(pool, kv, count, heads, slots, features)
            self.pools[layer][:, :kept] = pool[:, :kept]
        self.capacity = capacity

    def _clear(self, pages: Integers) -> None:
        if len(pages):
            index = send(pages, self._device)
            for pool in self.pools:
                pool.index_fill_(1, index, 0)

    def _fill(self, pages: Integers, copies: Sequence[Sequence[range]], store: Store) -> None:
        """Copy each row's slots of the store to its run of `pages`."""
        if not len(pages):
            return
        pieces = []
        for states in copies:
            pieces += [np.arange(slots.start, slots.stop) for slots in states]
            # Whole pages are copied, so the empty slots repeat the row's own first one.
            pieces.append(np.full(self.page - sum(map(len, states)) % self.page, states[0].start))
        target, source = send(pages, self._device), send(np.concatenate(pieces), self._device)
        for pool, stored in zip(self.pools, store.pools, strict=True):
            # From [kv, kv head, page * slot, feature] to [kv, page, kv head, slot, feature].
            pool[:, target] = stored.index_select(2, source).unflatten(2, (-1, self.page)).transpose(1, 2)


def _new_pool(like: Tensor, *shape: int) -> Tensor:
    """On CUDA, torch would keep the old pool of the layer before, and cut a smaller one out of it.

    The rest of that could never be given back. So pages that shrink would make no room for the store.
    """
    torch.cuda.empty_cache()
    return like.new_empty(shape)


def ranks_in_runs(counts: Integers) -> Integers:
    """Counts from 0 in each of several runs: [2, 0, 3] gives [0, 1, 0, 1, 2]."""
    ranks: Integers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return ranks
