"""Attention in parts: each place that holds keys is attended to apart, and the results are joined exactly.

A token's keys lie in several places: nodes of the prefix tree, its own node or passage, and its row's pages.
Gathering them for each token would copy a shared prefix once for every row. Instead, all the queries that see
one place attend to it together, where it lies.

Softmax allows that, as `join` shows, if each part also gives the log-sum-exp (`lse`) of its scores.

A layer with a sliding window sees only the latest tokens. Its `reach` is the size of that window: a query at
position `q` sees a key at position `k` only if `q - k < reach`. In other layers the reach is infinite.

An `AttentionPlan` turns a step's parts into calls of a kernel. There are three kinds:

    _InPlaceCall   one part, read as a slice of the store
    _TiledCall     many small parts, gathered and padded to one size; for devices on which calls are costly
    _PagesCall     every page, each with the one query of its row

Each takes the step's queries as [kv head, token, group, feature]. It returns *partial results*: outputs as
[kv head, result, group, feature], and their `lse` as [kv head, result, group]. Its `owners` give the token
that each result belongs to, and `Join` adds up the results of each token.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.hardware import Integers, Tuning, send
from pytest_modeleval.models.engine.join import PADDING, Join, join_table
from pytest_modeleval.models.engine.kernels import Kernel, as_mask, plain
from pytest_modeleval.models.engine.kv_cache import Pages

# Indices into the first axis of `AttentionPart.visibility`.
_POSITION = 0
_FIRST_QUERY = 1
_END_QUERY = 2

_QUERIES_WORTH_A_CALL = 512
"""On a device where each call costs a launch, parts with fewer queries than this are tiled."""
_TILE_QUERIES = 64
_TILE_KEYS = 256

_MASKED_QUERIES_AT_ONCE = 1024
"""The most queries of a call whose mask, or whose scores, are held in memory as [query, key]."""


@dataclass(frozen=True, slots=True)
class AttentionPart:
    """A run of the batch's tokens, and a run of the store's slots that they attend to."""

    queries: range
    """The indices of the tokens in the batch."""
    slots: range
    visibility: Integers
    """[3, slot]: says which queries see the key in each slot. Masks are made from it.

    For a node at positions 40 to 42 of its text, which is computed as tokens 5 to 7 of the batch:

        _POSITION       40  41  42     the key's position in its text, for sliding windows
        _FIRST_QUERY     5   6   7     the index of the first query that sees it
        _END_QUERY       8   8   8     one past the last
    """
    causal: bool = False
    """The keys are the queries' own, and make one text, so a kernel's causal mode can replace a mask."""

    @classmethod
    def for_prefix(cls, queries: range, slots: range, first_position: int) -> "AttentionPart":
        """Every query sees every key, as the tokens below a node of the tree see that node."""
        visibility = np.repeat([[first_position], [queries.start], [queries.stop]], len(slots), axis=1)
        visibility[_POSITION] += np.arange(len(slots))
        return cls(queries, slots, visibility)

    @classmethod
    def for_block(
        cls, queries: range, slots: range, positions: Sequence[int], seen_until: Sequence[int]
    ) -> "AttentionPart":
        """The keys are the queries' own. Token n is seen from itself up to, but not by, `seen_until[n]`."""
        first_queries = np.arange(queries.start, queries.stop)
        end_queries = np.add(seen_until, queries.start)
        visibility = np.stack([np.array(positions), first_queries, end_queries])
        return cls(queries, slots, visibility, causal=min(seen_until) == len(queries))

    def needs_no_mask(self, positions: Integers, reach: float) -> bool:
        """Whether each query sees each key, none of them being too far back for a sliding window.

        `positions` gives each token of the whole batch its position in its own text.
        """
        queries, visibility = self.queries, self.visibility
        if visibility[_FIRST_QUERY].max() > queries.start or visibility[_END_QUERY].min() < queries.stop:
            return False
        longest_distance = positions[queries.start : queries.stop].max() - visibility[_POSITION].min()
        return bool(longest_distance < reach)

    def cut(
        self, most_queries: int, most_keys: int, positions: Integers, reach: float
    ) -> Iterator["AttentionPart"]:
        """Cut the part into pieces, leaving out the keys at either end that a piece's queries cannot see."""
        key_positions, first_queries, end_queries = self.visibility
        for offset in range(0, len(self.queries), most_queries):
            queries = self.queries[offset : offset + most_queries]
            in_reach = key_positions > positions[queries.start : queries.stop].min() - reach
            seen = np.flatnonzero(in_reach & (first_queries < queries.stop) & (end_queries > queries.start))
            if not len(seen):
                continue
            end_of_seen = seen[-1] + 1
            for start in range(seen[0], end_of_seen, most_keys):
                end = min(start + most_keys, end_of_seen)
                yield replace(
                    self,
                    queries=queries,
                    slots=self.slots[start:end],
                    visibility=self.visibility[:, start:end],
                )


class AttentionPlan:
    """How all the layers of one kind attend in one step: the kernel calls, with their masks and indices."""

    def __init__(
        self,
        parts: Sequence[AttentionPart],
        pages: Pages,
        *,
        first_writer: int,
        positions: Integers,
        reach: float,
        softcap: float | None,
        tuning: Tuning,
        like: Tensor,
    ) -> None:
        """
        `first_writer` is the index of the first writing row's token, and `positions` gives each token's place
        in its text. `like` is a layer's queries, whose shape, dtype and device are taken.
        """
        plain_kernel = partial(plain, softcap=softcap)
        # The fused kernels cannot cap scores.
        fused_kernel = None if softcap else tuning.fused_kernel
        kernel = fused_kernel or plain_kernel

        self._store_calls: list[_InPlaceCall | _TiledCall] = []
        tiles: list[AttentionPart] = []
        for part in parts:
            if tuning.queued and len(part.queries) < _QUERIES_WORTH_A_CALL:
                tiles += part.cut(_TILE_QUERIES, _TILE_KEYS, positions, reach)
            elif fused_kernel and part.causal and len(part.queries) <= reach:
                self._store_calls.append(_InPlaceCall(kernel, part, causal=True))
            elif fused_kernel and part.needs_no_mask(positions, reach):
                self._store_calls.append(_InPlaceCall(kernel, part))
            else:
                for piece in part.cut(_MASKED_QUERIES_AT_ONCE, len(part.slots), positions, reach):
                    mask = _mask_of_part(piece, positions, reach, like)
                    self._store_calls.append(_InPlaceCall(kernel, piece, mask=mask))
        if tiles:
            self._store_calls.append(_TiledCall(kernel, tiles, positions, reach, like))
        owners = [call.owners for call in self._store_calls]

        if len(pages.owners):
            # With so few queries to a page, ordinary operations are faster than the CPU's fused kernel.
            is_float32_on_cpu = like.dtype == torch.float32 and not tuning.queued
            page_kernel = plain_kernel if is_float32_on_cpu else kernel
            self._pages_call = _PagesCall(page_kernel, pages, first_writer, reach, like)
            owners.append(self._pages_call.owners)
        all_owners = np.concatenate(owners)
        self._join = Join(send(join_table(all_owners, like.shape[1]), like.device), len(all_owners), like)

    def attend(
        self, queries: Tensor, pool: Tensor, page_pool: Tensor | None, scale: float, sinks: Tensor | None
    ) -> Tensor:
        """One layer's attention, as [token * head, feature].

        `pool` is the layer's store, [kv, kv head, slot, feature]. `page_pool` holds its pages in use,
        [kv, page, kv head, slot, feature], or None if no row is writing.
        """
        partials = [call(queries, pool, scale) for call in self._store_calls]
        if page_pool is not None:
            partials.append(self._pages_call(queries, page_pool, scale))
        return self._join(partials, sinks)


class _InPlaceCall:
    """Attends to one part, reading the store where it lies. There is one result for each of its queries."""

    def __init__(
        self, kernel: Kernel, part: AttentionPart, *, mask: Tensor | None = None, causal: bool = False
    ) -> None:
        self.owners = np.arange(part.queries.start, part.queries.stop)
        self._kernel = partial(kernel, causal=True) if causal else kernel
        self._queries = slice(part.queries.start, part.queries.stop)
        self._slots = slice(part.slots.start, part.slots.stop)
        self._mask = mask
        self._all_keys_visible = mask is None and not causal

    def __call__(self, queries: Tensor, pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        # The kernel's axis of batches is ours of kv heads.
        queries = queries[:, self._queries]  # [kv head, query, group, feature]
        cached = pool[:, :, None, self._slots]  # [kv, kv head, 1, slot, feature]
        if self._all_keys_visible:
            # The heads of a group can pass as more queries of one head. Larger matrix products are faster.
            folded = queries.flatten(1, 2)[:, None]  # [kv head, 1, query * group, feature]
            output, lse = self._kernel(folded, *cached, scale, None)
            return output.reshape(queries.shape), lse.reshape(queries.shape[:3])
        keys, values = cached.expand(-1, -1, queries.shape[2], -1, -1)  # [kv head, group, slot, feature]
        output, lse = self._kernel(queries.transpose(1, 2), keys, values, scale, self._mask)
        return output.transpose(1, 2), lse.transpose(1, 2)


class _TiledCall:
    """Attends to any number of small parts in one call, by gathering them and padding them to one size."""

    def __init__(
        self, kernel: Kernel, tiles: Sequence[AttentionPart], positions: Integers, reach: float, like: Tensor
    ) -> None:
        height = max(len(tile.queries) for tile in tiles)
        width = max(len(tile.slots) for tile in tiles)
        owners = np.full((len(tiles), height), PADDING)
        # A padding slot stays at zeros: it is seen by the queries from 0 up to 0, which is by none.
        visibility = np.zeros((3, len(tiles), width), int)
        # A mask does not hide a NaN, so a tile's slots are padded with its own first one.
        slots = np.repeat([[tile.slots.start] for tile in tiles], width, axis=1)
        for number, tile in enumerate(tiles):
            owners[number, : len(tile.queries)] = np.arange(tile.queries.start, tile.queries.stop)
            slots[number, : len(tile.slots)] += np.arange(len(tile.slots))
            visibility[:, number, : len(tile.slots)] = tile.visibility
        # Token 0 stands in for the padding queries, whose results `Join` ignores.
        queries = owners.clip(0)

        self.owners = owners.ravel()
        self._kernel = kernel
        self._tile_count = len(tiles)
        self._queries = send(queries.ravel(), like.device)
        self._slots = send(slots.ravel(), like.device)
        group = like.shape[2]
        self._mask = _mask(queries.repeat(group, axis=1), visibility, positions, reach, like)[None]
        """[1, tile, query * group, slot]"""

    def __call__(self, queries: Tensor, pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        # The kernel's batches are our kv heads, and its heads are our tiles.
        queries = queries.index_select(1, self._queries)  # [kv head, tile * query, group, feature]
        # [kv, kv head, tile, slot, feature]
        cached = pool.index_select(2, self._slots).unflatten(2, (self._tile_count, -1))
        # [kv head, tile, query * group, feature]
        folded = queries.view(len(queries), self._tile_count, -1, queries.shape[3])
        output, lse = self._kernel(folded, *cached, scale, self._mask)
        return output.reshape(queries.shape), lse.reshape(queries.shape[:3])


class _PagesCall:
    """Attends to all pages in one call. There is one result for each page."""

    def __init__(self, kernel: Kernel, pages: Pages, first_writer: int, reach: float, like: Tensor) -> None:
        self.owners = pages.owners + first_writer
        self._kernel = kernel
        self._queries = send(self.owners, like.device)
        # How many tokens before its row's newest each slot lies. For an empty slot that is negative.
        ages = pages.ages.reshape(-1, 1, 1, 1) - np.arange(pages.page)
        visible = (ages >= 0) & (ages < reach)
        self._mask = as_mask(send(visible, like.device, bool), like.dtype)
        """[page, 1, 1, slot]"""

    def __call__(self, queries: Tensor, page_pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        # The kernel's batches are our pages, and its queries are the heads of a group.
        by_page = queries.transpose(0, 1).index_select(0, self._queries)  # [page, kv head, group, feature]
        output, lse = self._kernel(by_page, *page_pool, scale, self._mask)
        return output.transpose(0, 1), lse.transpose(0, 1)


def _mask_of_part(part: AttentionPart, positions: Integers, reach: float, like: Tensor) -> Tensor | None:
    """[1, 1, query, slot], or None if nothing is hidden."""
    if part.needs_no_mask(positions, reach):
        return None
    queries = np.arange(part.queries.start, part.queries.stop)
    return _mask(queries, part.visibility, positions, reach, like)[None, None]


def _mask(queries: Integers, visibility: Integers, positions: Integers, reach: float, like: Tensor) -> Tensor:
    """The mask [..., query, slot], for the indices [..., query] and their `visibility` [3, ..., slot]."""
    index, position = send(np.stack([queries, positions[queries]]), like.device).unsqueeze(-1)
    key_position, first_query, end_query = send(visibility, like.device).unsqueeze(-2)
    visible = (first_query <= index) & (index < end_query)
    if reach != math.inf:
        visible = visible & (key_position > position - int(reach))
    return as_mask(visible, like.dtype)
