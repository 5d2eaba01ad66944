"""Attention for a step in which rows only write, in a form that can be recorded.

torch's flash operator takes any number of *runs*. A run is some consecutive queries, and consecutive slots of
a pool that they all see, given as a first slot and a length. It reads the keys where they lie, and needs no
mask. Runs may overlap, and come in any order. Each layer calls it twice, and `join` adds up the results:

    over the pages    a run for each page, with the one query of its row
    over the store    a run for each node and each `height` rows that read it, so that it is read once for all

A sliding window only moves a run's first slot. That differs from row to row, so in such a layer each row has
its own runs in the store too.

A recording has fixed sizes, its `Shape`, and reads all else from one tensor of integers. `Layout` works those
out for a batch, and pads them to a shape. A padding run reads the first slot of its pool, and its result goes
to no row. A padding row writes to the pool's spare page, and takes the results of row 0, so that it holds
ordinary numbers wherever the model looks across rows, as some quantized layers do.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.batch import Batch
from pytest_modeleval.models.engine.hardware import Integers
from pytest_modeleval.models.engine.join import PADDING, Join, join_table
from pytest_modeleval.models.engine.kv_cache import Cache, Pages, ranks_in_runs
from pytest_modeleval.models.engine.prefix_tree import LONGEST_NODE

_HEIGHTS = (1, 16, 128)
"""The kernel takes up to 128 queries of a run together. Fewer waste less where nodes have few readers."""

_FEWEST_ROWS = 16
_FEWEST_RESULTS = 4
_ROWS_AT_FULL_SPEED = 256
"""Up to about here a step's time goes to reading the weights, and padding rows are nearly free."""

_MOST_RUNS = 2**15
"""One launch spans at most 65,535."""


class Calls(NamedTuple):
    """The sizes of the two calls in the layers of one reach."""

    reach: float
    height: int
    """The number of queries in each run of the store."""
    page_runs: int
    store_runs: int
    results: int
    """The most partial results of one row."""


class Shape(NamedTuple):
    rows: int
    calls: tuple[Calls, ...]

    @property
    def is_too_large(self) -> bool:
        return any(max(calls.page_runs, calls.store_runs) > _MOST_RUNS for calls in self.calls)

    def covers(self, other: "Shape") -> bool:
        """Whether a step of the other shape can be padded to this one."""
        if self.rows < other.rows or len(self.calls) != len(other.calls):
            return False
        for ours, theirs in zip(self.calls, other.calls, strict=True):
            if (ours.reach, ours.height) != (theirs.reach, theirs.height):
                return False
            if ours.page_runs < theirs.page_runs or ours.store_runs < theirs.store_runs:
                return False
            if ours.results < theirs.results:
                return False
        return True


class _Runs(NamedTuple):
    owners: Integers
    """[run, query]: the row of each query, or `PADDING`."""
    first_slots: Integers
    lengths: Integers

    @classmethod
    def none(cls, height: int) -> "_Runs":
        return cls(np.empty((0, height), int), np.empty(0, int), np.empty(0, int))

    def without_first(self, hidden: Integers) -> "_Runs":
        """Leave out so many of each run's first keys, and the runs that are then empty."""
        hidden = hidden.clip(0).astype(int)
        kept = hidden < self.lengths
        return _Runs(self.owners[kept], (self.first_slots + hidden)[kept], (self.lengths - hidden)[kept])

    def padded(self, count: int) -> "_Runs":
        extra = count - len(self.lengths)
        return _Runs(
            np.append(self.owners, np.full(extra * self.owners.shape[1], PADDING)),
            # The operator wants one more, as if for the end of the last run, and does not use it.
            np.append(self.first_slots, np.zeros(extra + 1, int)),
            # A run of no keys would have an `lse` of plus infinity.
            np.append(self.lengths, np.ones(extra, int)),
        )


class Layout:
    """Where the rows of one step find their keys."""

    def __init__(
        self, positions: Integers, newest: Integers, runs: dict[float, tuple[_Runs, _Runs]], pages: Pages
    ) -> None:
        """`runs` has those of the pages and those of the store, for each reach."""
        self._positions = positions
        self._newest = newest
        self._runs = runs
        self._spare_page = pages.capacity // pages.page - 1

    @classmethod
    def of(cls, batch: Batch, windows: Iterable[int | None]) -> "Layout":
        pages, runs = batch.cache.pages, {}
        for reach in sorted({batch.reach(window) for window in windows}):
            runs[reach] = _runs_in_pages(pages, reach), _runs_in_store(batch, reach)
        return cls(batch.positions, pages.newest, runs, pages)

    @classmethod
    def blank(cls, shape: Shape, pages: Pages) -> "Layout":
        """All padding, so that running it changes nothing that is in use."""
        runs = {calls.reach: (_Runs.none(1), _Runs.none(calls.height)) for calls in shape.calls}
        return cls(np.empty(0, int), np.empty((2, 0), int), runs, pages)

    def shape(self) -> Shape:
        """The smallest that holds it, of a few."""
        rows = max(_FEWEST_ROWS, _power_of_two(len(self._positions)))
        if rows > _ROWS_AT_FULL_SPEED:
            stride = rows // 8
            rows = math.ceil(len(self._positions) / stride) * stride

        all_calls = []
        for reach, (in_pages, in_store) in self._runs.items():
            owners = np.append(in_pages.owners, in_store.owners)
            most_results = int(np.bincount(owners[owners != PADDING]).max())
            calls = Calls(
                reach,
                height=in_store.owners.shape[1],
                page_runs=_power_of_two(max(len(in_pages.lengths), rows)),
                store_runs=_power_of_two(len(in_store.lengths)),
                results=max(_FEWEST_RESULTS, _power_of_two(most_results)),
            )
            all_calls.append(calls)
        return Shape(rows, tuple(all_calls))

    def padded(self, shape: Shape) -> list[Integers]:
        """The integers that `FlashAttention` reads, as flat arrays whose sizes depend on `shape` alone."""
        count = len(self._positions)
        newest = np.repeat([[self._spare_page], [0]], shape.rows, axis=1)
        newest[:, :count] = self._newest
        arrays = [np.append(self._positions, np.zeros(shape.rows - count, int)), newest.ravel()]
        for calls in shape.calls:
            in_pages, in_store = self._runs[calls.reach]
            in_pages, in_store = in_pages.padded(calls.page_runs), in_store.padded(calls.store_runs)
            table = join_table(np.append(in_pages.owners, in_store.owners), shape.rows, calls.results)
            table[count:] = table[0] if count else 0
            arrays += [*in_pages, *in_store, table.ravel()]
        return arrays


def _power_of_two(count: int) -> int:
    """The least that is as large, or 0 for 0."""
    return 1 << (count - 1).bit_length() if count else 0


def _runs_in_pages(pages: Pages, reach: float) -> _Runs:
    first_slots = np.arange(len(pages.owners)) * pages.page
    runs = _Runs(pages.owners[:, None], first_slots, np.minimum(pages.ages + 1, pages.page))
    return runs if reach == math.inf else runs.without_first(pages.ages + 1 - reach)


def _runs_in_store(batch: Batch, reach: float) -> _Runs:
    if not batch.prefixes:
        return _Runs.none(1)
    columns = [(rows.start, len(rows), slots.start, len(slots), at) for rows, slots, at in batch.prefixes]
    first_rows, readers, first_slots, lengths, first_positions = np.array(columns).T
    height = 1
    if reach == math.inf:
        total_readers = int(readers.sum())
        # The largest whose runs are, on the whole, at least a quarter full.
        height = max(size for size in _HEIGHTS if size * len(readers) <= 4 * total_readers)

    run_counts = -(-readers // height)
    prefix = np.repeat(np.arange(len(readers)), run_counts)  # [run]
    reader = ranks_in_runs(run_counts)[:, None] * height + np.arange(height)  # [run, query]
    owners = np.where(reader < readers[prefix, None], first_rows[prefix, None] + reader, PADDING)
    runs = _Runs(owners, first_slots[prefix], lengths[prefix])
    if reach == math.inf:
        return runs
    return runs.without_first(batch.positions[owners[:, 0]] - first_positions[prefix] + 1 - reach)


class FlashAttention:
    """The attention of one forward pass. Nothing in it comes from the host, and nothing goes there."""

    def __init__(self, cache: Cache, shape: Shape, integers: Sequence[Tensor]) -> None:
        """`integers` is `Layout.padded` on the device, as int32."""
        self._cache = cache
        arrays = iter(integers)
        self.positions = next(arrays).long()
        self._newest = next(arrays).long().view(2, -1)
        self._calls: dict[float, tuple[_Call, _Call, Tensor]] = {}
        """For each reach, the call over the pages, that over the store, and the table that joins them."""
        for calls in shape.calls:
            in_pages = _Call(next(arrays), next(arrays), next(arrays), 1, cache.pages.page)
            in_store = _Call(next(arrays), next(arrays), next(arrays), calls.height, LONGEST_NODE)
            self._calls[calls.reach] = in_pages, in_store, next(arrays).long().view(shape.rows, -1)
        self._joins: dict[Any, Join] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        scaling: float,
        sliding_window: int | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        """As `Batch.attend`."""
        if softcap:
            raise NotImplementedError("torch's flash operator cannot cap scores")
        pages, store = self._cache.pages, self._cache.store
        pages.write(layer, torch.cat([key, value]), self._newest)

        queries = query[0].transpose(0, 1)  # [row, head, feature]
        reach = sliding_window if sliding_window in self._calls else math.inf
        in_pages, in_store, table = self._calls[reach]
        # Each pool is viewed as [kv, slot, kv head, feature].
        partials = [in_pages(queries, pages.pools[layer].transpose(2, 3).flatten(1, 2), scaling)]
        if in_store.result_count:
            partials.append(in_store(queries, store.pools[layer].transpose(1, 2), scaling))

        kind = (reach, queries.shape)
        if kind not in self._joins:
            # To the join, all heads are one group.
            self._joins[kind] = Join(table, in_pages.result_count + in_store.result_count, queries[None])
        return self._joins[kind](partials, s_aux).view(1, *queries.shape)


class _Call:
    """One call of the operator, for `_Runs` that are on the device. There is a result for each query."""

    def __init__(
        self, owners: Tensor, first_slots: Tensor, lengths: Tensor, height: int, longest: int
    ) -> None:
        self.result_count = len(owners)
        # Row 0 stands in for the padding queries.
        self._rows = owners.clamp(min=0).long()
        self._first_queries = torch.arange(len(first_slots), dtype=torch.int32, device=owners.device) * height
        self._first_slots = first_slots
        self._lengths = lengths
        self._height = height
        self._longest = longest

    def __call__(self, queries: Tensor, pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Outputs as [1, result, head, feature], and their `lse` as [1, result, head]."""
        dropout, is_causal, return_debug_mask = 0.0, False, False
        output, lse, *_ = torch.ops.aten._flash_attention_forward.default(
            queries.index_select(0, self._rows),
            pool[0],
            pool[1],
            self._first_queries,
            self._first_slots,
            self._height,
            self._longest,
            dropout,
            is_causal,
            return_debug_mask,
            scale=scale,
            seqused_k=self._lengths,
        )
        # It gives `lse` as [head, result].
        return output[None], lse.t()[None]
