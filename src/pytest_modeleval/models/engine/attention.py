"""Attention in parts.

A query's keys lie in several places: shared prefixes, its own stretch of prompt, pages. Each place gives
an output and the log of its softmax denominator, from which the whole follows exactly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pytest_modeleval.models.engine.kernels import as_mask
from pytest_modeleval.models.engine.tuning import send

Numbers = NDArray[Any]
Kernel = Callable[..., tuple[Tensor, Tensor]]

TILE_QUERIES, TILE_KEYS = 64, 256


@dataclass(frozen=True, slots=True)
class AttentionPart:
    """Tokens of the batch, and a run of the store's slots that they attend to."""

    queries: range
    slots: range
    keys: Numbers
    """For each key: its position in its text, the first query that sees it, and one past the last."""
    causal: bool = False
    """Its keys are its queries' own, and they make one text."""

    def needs_no_mask(self, positions: Numbers, window: float) -> bool:
        """Whether each query sees each key."""
        earliest, first, end = self.keys[0].min(), self.keys[1].max(), self.keys[2].min()
        reach = positions[self.queries.start : self.queries.stop].max() - earliest
        return bool(first <= self.queries.start and end >= self.queries.stop and reach < window)

    def cut(self, queries: int, keys: int, positions: Numbers, window: float) -> Iterator["AttentionPart"]:
        """Pieces of at most so many queries and keys, without the keys at either end that they cannot see."""
        for start in range(0, len(self.queries), queries):
            some = self.queries[start : start + queries]
            recent = self.keys[0] > positions[some.start : some.stop].min() - window
            seen = np.flatnonzero(recent & (self.keys[1] < some.stop) & (self.keys[2] > some.start))
            for first in range(seen[0], seen[-1] + 1, keys) if len(seen) else ():
                end = min(first + keys, seen[-1] + 1)
                yield replace(self, queries=some, slots=self.slots[first:end], keys=self.keys[:, first:end])


def _mask(queries: Numbers, positions: Numbers, keys: Numbers, window: float, like: Tensor) -> Tensor:
    """[..., query, key], from the queries' places in the batch, the batch's positions, and a part's keys."""
    place, position = send(np.stack([queries, positions[queries]]), like.device).unsqueeze(-1)
    key_position, first, end = send(keys, like.device).unsqueeze(-2)
    seen = (first <= place) & (place < end)
    return as_mask(seen if window == math.inf else seen & (key_position > position - int(window)), like.dtype)


class InPlace:
    """One call for one part, which reads the store where it lies.

    Like `Tiled`, it takes queries as [key head, token, query head in its group, feature], and returns
    outputs and weights in that order, with a token for each of `owners`.
    """

    def __init__(
        self, part: AttentionPart, positions: Numbers, window: float, like: Tensor, causal: bool
    ) -> None:
        self._queries, self._slots = (slice(each.start, each.stop) for each in (part.queries, part.slots))
        self.owners = np.arange(part.queries.start, part.queries.stop)
        self._causal, self._mask = causal, None
        if not causal and not part.needs_no_mask(positions, window):
            self._mask = _mask(self.owners, positions, part.keys, window, like)[None, None]

    def __call__(self, kernel: Kernel, queries: Tensor, pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        queries, states = queries[:, self._queries], pool[:, :, None, self._slots]
        if not self._causal and self._mask is None:
            # A group's heads as more queries of one head: the matrix products are larger, and so faster.
            output, weight = kernel(queries.flatten(1, 2)[:, None], *states, scale, None)
            return output.reshape(queries.shape), weight.reshape(queries.shape[:3])
        keys, values = states.expand(-1, -1, queries.shape[2], -1, -1)
        causal = {"causal": True} if self._causal else {}
        output, weight = kernel(queries.transpose(1, 2), keys, values, scale, self._mask, **causal)
        return output.transpose(1, 2), weight.transpose(1, 2)


class Tiled:
    """One call for any number of small parts, which are gathered and padded to one size."""

    def __init__(
        self, parts: Sequence[AttentionPart], positions: Numbers, window: float, like: Tensor, group: int
    ) -> None:
        height, width = max(len(part.queries) for part in parts), max(len(part.slots) for part in parts)
        owners, keys = np.full((len(parts), height), -1), np.zeros((3, len(parts), width), int)
        # A mask does not hide a NaN, so the padding is the part's own first slot.
        slots = np.repeat([[part.slots.start] for part in parts], width, 1)
        for at, part in enumerate(parts):
            owners[at, : len(part.queries)] = np.arange(part.queries.start, part.queries.stop)
            slots[at, : len(part.slots)] += np.arange(len(part.slots))
            keys[:, at, : len(part.slots)] = part.keys
        self.owners, queries = owners.ravel(), owners.clip(0)
        self._queries, self._slots = send(queries.ravel(), like.device), send(slots.ravel(), like.device)
        self._mask = _mask(queries.repeat(group, 1), positions, keys, window, like)[None]

    def __call__(self, kernel: Kernel, queries: Tensor, pool: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        queries, tiles = queries.index_select(1, self._queries), self._mask.shape[1]
        states = pool.index_select(2, self._slots).unflatten(2, (tiles, -1))
        tiled = queries.view(len(queries), tiles, -1, queries.shape[3])
        output, weight = kernel(tiled, *states, scale, self._mask)
        return output.reshape(queries.shape), weight.reshape(queries.shape[:3])


class Join:
    """Weighs each token's partial outputs by their denominators, and adds them up, always in one order."""

    def __init__(self, owners: Numbers, tokens: int, queries: Tensor) -> None:
        """`owners` names the token of each partial output, or is -1 for padding."""
        heads, _, group, features = queries.shape
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        tokens_of = owners[order]
        ranks = np.arange(len(order)) - np.searchsorted(tokens_of, tokens_of)
        # Two more outputs, both zero: one pads the table, and one stands for a sink.
        table = np.full((tokens, ranks.max() + 2), len(owners))
        table[tokens_of, ranks], table[:, -1] = order, len(owners) + 1
        offsets = np.arange(heads)[:, None] * (len(owners) + 2) * group + np.arange(group)
        index = send(table * group, queries.device)[:, None] + send(offsets.reshape(-1, 1), queries.device)
        self._index = index.flatten(0, 1)
        self._outputs = queries.new_zeros(heads, 2, group, features)
        self._weights = queries.new_full((heads, 2, group), -math.inf, dtype=torch.float32)

    def __call__(self, partials: Sequence[tuple[Tensor, Tensor]], sinks: Tensor | None) -> Tensor:
        """The whole, by [token and head, feature]. A sink is a score for each head that draws no value."""
        outputs = torch.cat([*(output for output, _ in partials), self._outputs], 1)
        weights = torch.cat([*(weight for _, weight in partials), self._weights], 1)
        if sinks is not None:
            weights[:, -1] = sinks.view(len(weights), -1)
        shares = weights.view(-1)[self._index].softmax(-1).to(outputs.dtype)
        return functional.embedding_bag(
            self._index, outputs.flatten(0, 2), per_sample_weights=shares, mode="sum"
        )
