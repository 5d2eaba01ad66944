"""The tokens of one step, and what each of them attends to.

The model is transformers' own, and believes that it reads one long text. In truth the step's tokens come from
many rows, side by side with no padding, each with its own position id:

    | nodes of the tree to compute | passages to score | one token for each row that writes |

That works because attention is the only layer in which tokens meet, and attention is ours. Each forward pass
is handed a callback, `Batch.attend`, which every layer calls with its queries, keys and values. The callback
stores the new keys and values, and lets each token see its own past, which is:

- every node above it in the tree, whole;
- if it is in a node or a passage, the tokens up to itself there;
- if it is a writing row's, that row's pages.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.checkpoint.encoded import TokenPassage, common_length
from pytest_modeleval.models.engine.attention import AttentionPart, AttentionPlan
from pytest_modeleval.models.engine.hardware import Tuning, send
from pytest_modeleval.models.engine.kv_cache import Cache
from pytest_modeleval.models.engine.prefix_tree import Node
from pytest_modeleval.models.engine.scheduler import BatchRow, Step

Attend = Callable[..., Tensor]
"""A function like `Batch.attend`."""

Forward = Callable[[Tensor, Tensor, Attend], Tensor]
"""Runs the model on ids and positions, each [token], and gives its last hidden states as [token, width]."""


class Prefix(NamedTuple):
    """A node of the tree, and a run of the batch's tokens that see all of it."""

    queries: range
    slots: range
    first_position: int


class Batch:
    """A token's *index* is its place in the batch.

    Making one also prepares the cache. It arranges the pages, takes slots in the store, and enters the slots
    of the step's nodes in `states`. The keys and values themselves are written by `attend`.
    """

    def __init__(
        self, step: Step, states: dict[Node, range], cache: Cache, tuning: Tuning, budget: int
    ) -> None:
        self.cache = cache
        self._tuning = tuning
        self._writers = writers = step.writers
        self._tokens: list[int] = []
        self._positions: list[int] = []
        """These two leave out the writers."""
        self.predicting: list[int] = []
        """For each target of each passage, the index of the token whose logits predict it."""
        self._blocks: list[AttentionPart] = []
        self._readers: dict[Node, list[range]] = {}
        """For each node, the runs of tokens that come after it in their texts, and so see all of it."""
        self._plans: dict[Any, AttentionPlan] = {}

        node_tokens = sum(len(node.tokens) for node in step.nodes)
        passage_tokens = 0
        for _, passages in step.scoring:
            passage_tokens += sum(len(passage.inputs) for passage in passages)
        self._first_slot = cache.prepare(
            writers, states, keep=node_tokens, borrow=passage_tokens, budget=budget
        )
        """The tokens of nodes and passages go to the store in the batch's order, from this slot on."""

        for node in step.nodes:
            states[node] = self._add_node(node)
        for row, passages in step.scoring:
            self._add_passages(row, passages)
        self.first_writer = index = len(self._tokens)
        """The index from which on each token is a writing row's."""
        for node, count in writers.groups:
            self._add_readers(range(index, index + count), node.path())
            index += count

        self.positions = np.array(self._positions + writers.positions, int)
        """[token]: each one's place in its own text."""
        self.first_read = min(node_tokens, len(self.positions) - 1)
        """No logits are made of the tokens before this index. Some quantized layers must be left one."""
        self.prefixes: list[Prefix] = []
        for node, runs in self._readers.items():
            self.prefixes += [Prefix(queries, states[node], node.start) for queries in runs]

    def ids(self, previous: Tensor) -> Tensor:
        """[token]. `previous` has the tokens that the previous step wrote, which only the device may know."""
        known = list(self._tokens)
        # Indices into `previous`, followed by `known`.
        sources = np.array(self._writers.previous_places, int)
        for place, start in self._writers.starts.items():
            sources[place] = len(previous) + len(known)
            known.append(start.token)
        sources = np.append(np.arange(self.first_writer) + len(previous), sources)
        return torch.cat([previous, send(known, previous.device)])[send(sources, previous.device)]

    def reach(self, sliding_window: int | None) -> float:
        """How far back a layer sees. A window that no token has outgrown hides nothing."""
        return sliding_window if sliding_window and sliding_window <= self._last_position else math.inf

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
        """One layer's attention. The arguments are transformers', and `s_aux` is its name for sinks.

        `query` is [1, head, token, feature], and `key` and `value` are [1, kv head, token, feature].
        The result is [1, token, head, feature].

        The other keywords are ignored: `dropout`, which is zero outside training, and the arguments of the
        forward call that transformers hands down. The tests compare each family with its own attention.
        """
        # [kv head, token, group, feature]
        queries = query[0].unflatten(0, (key.shape[1], -1)).transpose(1, 2).contiguous()
        reach = self.reach(sliding_window)
        store, pages, first_writer = self.cache.store, self.cache.pages, self.first_writer
        # All layers of one kind share a plan, so its masks and indices are made once in a step.
        kind = (reach, softcap, queries.shape)
        if kind not in self._plans:
            self._plans[kind] = AttentionPlan(
                [*self._blocks, *(AttentionPart.for_prefix(*prefix) for prefix in self.prefixes)],
                pages,
                first_writer=first_writer,
                positions=self.positions,
                reach=reach,
                softcap=softcap,
                tuning=self._tuning,
                like=queries,
            )

        # The new keys and values go to the cache first, so that attention finds every key there.
        new = torch.cat([key, value])  # [kv, kv head, token, feature]
        pool = store.pools[layer]
        if first_writer > 0:
            pool[:, :, self._first_slot : self._first_slot + first_writer] = new[:, :, :first_writer]
        page_pool = None
        if first_writer < len(self.positions):
            pages.write(layer, new[:, :, first_writer:], self._newest)
            page_pool = pages.pools[layer][:, : len(pages.owners)]

        output = self._plans[kind].attend(queries, pool, page_pool, scaling, sinks=s_aux)
        return output.view(1, len(self.positions), -1, query.shape[3])

    @cached_property
    def _last_position(self) -> int:
        return int(self.positions.max())

    @cached_property
    def _newest(self) -> Tensor:
        pages = self.cache.pages
        return send(pages.newest, pages.pools[0].device)

    def _add_node(self, node: Node) -> range:
        """Returns its slots in the store."""
        seen_until = [len(node.tokens)] * len(node.tokens)
        return self._add_block(node.tokens, range(node.start, node.end), seen_until, node.path()[:-1])

    def _add_passages(self, row: BatchRow, passages: Sequence[TokenPassage]) -> None:
        """Add a row's passages, so that whatever they begin with alike is computed once.

        Passages with the same first token form a small tree of their own, which is laid out depth first. The
        tokens that see a token are then the run from itself to the end of its subtree. For the passages
        `A B C`, `A B D` and `A E`:

            index         0  1  2  3  4
            token         A  B  C  D  E
            seen until    5  4  3  4  5
        """
        indices_of: dict[tuple[int, ...], list[int]] = {}
        # Sorted order is depth-first order.
        distinct_inputs = sorted({passage.inputs for passage in passages})
        for _, branches in groupby(distinct_inputs, key=lambda inputs: inputs[0]):
            block_start = len(self._tokens)
            tokens: list[int] = []
            positions: list[int] = []
            seen_until: list[int] = []
            path: list[int] = []  # Where in `tokens` the latest branch lies.
            for inputs in branches:
                shared = common_length([tokens[index] for index in path], inputs)
                new_tokens = inputs[shared:]
                path[shared:] = range(len(tokens), len(tokens) + len(new_tokens))
                tokens += new_tokens
                positions += range(row.node.end + shared, row.node.end + len(inputs))
                seen_until += [0] * len(new_tokens)
                for index in path:
                    seen_until[index] = len(tokens)
                indices_of[inputs] = [block_start + index for index in path]
            self._add_block(tokens, positions, seen_until, row.node.path())

        for passage in passages:
            self.predicting += indices_of[passage.inputs][-len(passage.targets) :]

    def _add_block(
        self, tokens: Sequence[int], positions: Sequence[int], seen_until: Sequence[int], above: list[Node]
    ) -> range:
        """Add tokens that go to the store and attend to one another. Returns their slots."""
        queries = self._append(tokens, positions, above)
        slots = range(self._first_slot + queries.start, self._first_slot + queries.stop)
        self._blocks.append(AttentionPart.for_block(queries, slots, positions, seen_until))
        return slots

    def _append(self, tokens: Sequence[int], positions: Sequence[int], above: list[Node]) -> range:
        """Add tokens that see all of the nodes `above`. Returns their indices."""
        indices = range(len(self._tokens), len(self._tokens) + len(tokens))
        self._tokens += tokens
        self._positions += positions
        self._add_readers(indices, above)
        return indices

    def _add_readers(self, indices: range, nodes: list[Node]) -> None:
        for node in nodes:
            runs = self._readers.setdefault(node, [])
            if runs and runs[-1].stop == indices.start:
                runs[-1] = range(runs[-1].start, indices.stop)
            else:
                runs.append(indices)
