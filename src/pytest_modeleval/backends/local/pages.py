"""The keys and values that rows do not share, in pages that one attention call reads where they lie."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pytest_modeleval.backends.local.attention import attend
from pytest_modeleval.backends.local.scheduler import PAGE


@dataclass(frozen=True, slots=True)
class Layout:
    """Where one step's rows have their pages."""

    owners: Tensor
    """The row of each page."""
    unused: Tensor
    """Masks the slots of each page that hold no token."""
    table: Tensor
    """The pages of each row, padded with its first."""
    padding: Tensor
    last_page: Tensor
    last_slot: Tensor


class Pages:
    """Pages in use are kept together at the front, so that attention reads nothing else."""

    def __init__(self, token: Tensor) -> None:
        """`token` is one token's state: [layer, key or value, head, 1, feature]."""
        self._token = token
        self.clear()

    def clear(self) -> None:
        self._layers = [self._allocate(0) for _ in self._token]
        self._owners: list[Hashable] = []
        self._pages: dict[Hashable, list[int]] = {}
        self._lengths: dict[Hashable, int] = {}

    def open(self, row: Hashable, states: Sequence[Tensor]) -> None:
        """Start a row off with the states of its prompt."""
        self._pages[row], self._lengths[row] = [], sum(state.shape[3] for state in states)
        for part in torch.cat(list(states), dim=3).split(PAGE, dim=3) if states else ():
            page = self._new_page(row)
            for pool, layer in zip(self._layers, part, strict=True):
                pool[page, :, :, : layer.shape[2]] = layer

    def close(self, row: Hashable) -> None:
        self._lengths.pop(row, None)
        for hole in sorted(self._pages.pop(row, ()), reverse=True):
            owner = self._owners.pop()
            if hole < (last := len(self._owners)):
                for pool in self._layers:
                    pool[hole] = pool[last]
                self._owners[hole] = owner
                self._pages[owner][self._pages[owner].index(last)] = hole

    def extend(self, rows: Sequence[Hashable]) -> Layout:
        """Make a slot for the next token of each open row."""
        for row in rows:
            if self._lengths[row] % PAGE == 0:
                self._new_page(row)
            self._lengths[row] += 1
        pages = [self._pages[row] for row in rows]
        slots = [(self._lengths[row] - 1) % PAGE for row in rows]
        filled = [PAGE] * len(self._owners)
        for own, slot in zip(pages, slots, strict=True):
            filled[own[-1]] = slot + 1
        number, widest = {row: at for at, row in enumerate(rows)}, max(map(len, pages))
        device = self._token.device
        return Layout(
            owners=torch.tensor([number[row] for row in self._owners], device=device),
            unused=self._mask(filled, PAGE),
            table=torch.tensor([own + own[:1] * (widest - len(own)) for own in pages], device=device),
            padding=self._mask([len(own) for own in pages], widest).view(-1, widest, 1, 1),
            last_page=torch.tensor([own[-1] for own in pages], device=device),
            last_slot=torch.tensor(slots, device=device),
        )

    def attend(
        self, layer: int, layout: Layout, queries: Tensor, state: Tensor, scale: float
    ) -> tuple[Tensor, Tensor]:
        """Store each row's new key and value, and attend to all its pages. Rows come first in each tensor."""
        pool = self._layers[layer][: len(self._owners)]
        pool[layout.last_page, :, :, layout.last_slot] = state
        queries = queries.index_select(0, layout.owners)
        outputs, weights = attend(queries, pool[:, 0], pool[:, 1], scale, layout.unused)
        weights = weights[layout.table] + layout.padding
        weight = weights.logsumexp(1)
        shares = (weights - weight[:, None]).exp_().unsqueeze(-1)
        outputs = outputs.index_select(0, layout.table.view(-1)).unflatten(0, layout.table.shape)
        return outputs.mul_(shares).sum(1), weight

    def _mask(self, counts: list[int], width: int) -> Tensor:
        past = torch.arange(width) >= torch.tensor(counts).view(-1, 1, 1, 1)
        return torch.where(past, -math.inf, 0.0).to(self._token)

    def _allocate(self, pages: int) -> Tensor:
        _, _, heads, _, features = self._token.shape
        return self._token.new_empty(pages, 2, heads, PAGE, features)

    def _new_page(self, row: Hashable) -> int:
        page = len(self._owners)
        for at, pool in enumerate(self._layers):
            if page == len(pool):
                self._layers[at] = self._allocate(page + page // 4 + 16)
                self._layers[at][:page] = pool
            # A mask does not hide a NaN that was left in the slot.
            self._layers[at][page].zero_()
        self._owners.append(row)
        self._pages[row].append(page)
        return page
