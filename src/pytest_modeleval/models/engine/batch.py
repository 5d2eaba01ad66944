"""The tokens of one forward pass, side by side without padding, and what each of them attends to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.checkpoint.encoded import TokenPassage, common_length
from pytest_modeleval.models.engine.attention import (
    TILE_KEYS,
    TILE_QUERIES,
    AttentionPart,
    InPlace,
    Join,
    Tiled,
)
from pytest_modeleval.models.engine.kernels import as_mask, plain
from pytest_modeleval.models.engine.pages import Pages
from pytest_modeleval.models.engine.scheduler import PAGE, BatchRow, Step
from pytest_modeleval.models.engine.store import Store
from pytest_modeleval.models.engine.tree import Node
from pytest_modeleval.models.engine.tuning import Tuning, send

_WORTH_A_CALL = 512
"""Where each call costs a launch, parts with fewer queries than this share one."""

_MASKED_AT_ONCE = 1024
"""The most queries of a call whose mask, or whose scores, are held in memory."""


@dataclass(frozen=True, slots=True)
class _Plan:
    """How all layers of one kind attend."""

    calls: list[InPlace | Tiled]
    page_owners: Tensor | None
    page_mask: Tensor | None
    join: Join


class Batch:
    """Stretches of prompts come first, then passages to score, then one token for each row that writes."""

    def __init__(
        self, step: Step, states: dict[Node, range], store: Store, pages: Pages, tuning: Tuning
    ) -> None:
        self._states, self._store, self._pages, self._tuning = states, store, pages, tuning
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._parts: list[AttentionPart] = []
        self._readers: dict[Node, list[range]] = {}
        self._plans: dict[Any, _Plan] = {}

        pages.arrange(step.writing, dict(step.starting), store)
        keep = sum(len(node.tokens) for node in step.nodes)
        borrow = sum(len(passage.inputs) for _, passages in step.scoring for passage in passages)
        self._first_slot = store.make_room(states, keep, borrow)
        for node in step.nodes:
            ends = [len(node.tokens)] * len(node.tokens)
            states[node] = self._add_block(node.tokens, range(node.start, node.end), ends, node.path()[:-1])
        self.scored = [place for row, passages in step.scoring for place in self._add_passages(row, passages)]
        """The places in the batch whose logits predict the passages' targets."""
        self.first_writer = len(self.tokens)
        for row in step.writing:
            prompt, generated = row.job.encoded.prompt, row.job.generated
            self._append((generated or prompt)[-1:], [len(prompt) + len(generated) - 1], row.node.path())
        for node, readers in self._readers.items():
            for queries in readers:
                keys = np.repeat([[node.start], [queries.start], [queries.stop]], len(node.tokens), 1)
                keys[0] += np.arange(len(node.tokens))
                self._parts.append(AttentionPart(queries, states[node], keys))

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
        """One layer's attention, from [1, head, token, feature] to [1, token, head, feature]."""
        queries = query[0].unflatten(0, (key.shape[1], -1)).transpose(1, 2).contiguous()
        fused = None if softcap else self._tuning.kernel
        kernel = fused or partial(plain, cap=softcap)
        window = sliding_window if sliding_window and sliding_window <= self._furthest else math.inf
        if (kind := (window, fused, queries.shape)) not in self._plans:
            self._plans[kind] = self._plan(queries, window, bool(fused))
        plan, pool, stored = self._plans[kind], self._store.pools[layer], self.first_writer
        states = torch.cat([key, value])
        if stored:
            pool[:, :, self._first_slot : self._first_slot + stored] = states[:, :, :stored]
        partials = [call(kernel, queries, pool, scaling) for call in plan.calls]
        if plan.page_owners is not None:
            paged = self._pages.write(layer, states[:, :, stored:])
            by_page = queries.transpose(0, 1).index_select(0, plan.page_owners)
            if query.dtype == torch.float32 and not self._tuning.queued:
                # With so few queries to a page, this is faster than the CPU's fused kernel.
                kernel = partial(plain, cap=softcap)
            output, weight = kernel(by_page, *paged, scaling, plan.page_mask)
            partials.append((output.transpose(0, 1), weight.transpose(0, 1)))
        return plan.join(partials, s_aux).view(1, len(self.tokens), -1, query.shape[3])

    @cached_property
    def _furthest(self) -> int:
        return max(self.positions)

    def _plan(self, queries: Tensor, window: float, fused: bool) -> _Plan:
        positions = np.array(self.positions)
        small: list[AttentionPart] = []
        calls: list[InPlace | Tiled] = []
        for part in self._parts:
            if self._tuning.queued and len(part.queries) < _WORTH_A_CALL:
                small += part.cut(TILE_QUERIES, TILE_KEYS, positions, window)
            elif fused and part.causal and len(part.queries) <= window:
                calls.append(InPlace(part, positions, window, queries, causal=True))
            elif fused and part.needs_no_mask(positions, window):
                calls.append(InPlace(part, positions, window, queries, causal=False))
            else:
                pieces = part.cut(_MASKED_AT_ONCE, len(part.slots), positions, window)
                calls += [InPlace(piece, positions, window, queries, causal=False) for piece in pieces]
        if small:
            calls.append(Tiled(small, positions, window, queries, group=queries.shape[2]))
        owners, page_owners, page_mask = [call.owners for call in calls], None, None
        if len(self._pages.owners):
            owners.append(self._pages.owners + self.first_writer)
            page_owners = send(owners[-1], queries.device)
            ages = self._pages.ages.reshape(-1, 1, 1, 1) - np.arange(PAGE)
            page_mask = as_mask(send((ages >= 0) & (ages < window), queries.device, bool), queries.dtype)
        return _Plan(calls, page_owners, page_mask, Join(np.concatenate(owners), len(positions), queries))

    def _add_passages(self, row: BatchRow, passages: Sequence[TokenPassage]) -> list[int]:
        """Add a row's passages, computing once what they begin with alike, and return their `scored`."""
        places: dict[tuple[int, ...], list[int]] = {}
        # In sorted order, the tokens that follow from a token stand right after it.
        for _, alike in groupby(sorted({passage.inputs for passage in passages}), lambda inputs: inputs[0]):
            tokens: list[int] = []
            positions: list[int] = []
            ends: list[int] = []
            path: list[int] = []
            for inputs in alike:
                shared = common_length([tokens[at] for at in path], inputs)
                path[shared:] = range(len(tokens), len(tokens) + len(inputs) - shared)
                tokens += inputs[shared:]
                positions += range(row.node.end + shared, row.node.end + len(inputs))
                ends += [0] * (len(inputs) - shared)
                for at in path:
                    ends[at] = len(tokens)
                places[inputs] = [len(self.tokens) + at for at in path]
            self._add_block(tokens, positions, ends, row.node.path())
        return [place for passage in passages for place in places[passage.inputs][-len(passage.targets) :]]

    def _add_block(
        self, tokens: Sequence[int], positions: Sequence[int], ends: Sequence[int], above: list[Node]
    ) -> range:
        """Add tokens, each of which is seen by those from itself up to its end. Returns their slots."""
        span = self._append(tokens, positions, above)
        slots = range(self._first_slot + span.start, self._first_slot + span.stop)
        keys = np.stack([np.array(positions), np.arange(span.start, span.stop), np.add(ends, span.start)])
        self._parts.append(AttentionPart(span, slots, keys, causal=min(ends) == len(tokens)))
        return slots

    def _append(self, tokens: Sequence[int], positions: Sequence[int], above: list[Node]) -> range:
        span = range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.positions += positions
        for node in above:
            readers = self._readers.setdefault(node, [])
            adjoins = readers and readers[-1].stop == span.start
            readers.append(range(readers.pop().start, span.stop) if adjoins else span)
        return span
