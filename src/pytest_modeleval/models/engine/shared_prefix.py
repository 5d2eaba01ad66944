"""The shared-prefix engine: runs each step that the scheduler plans as one forward pass.

The model is transformers' own, and believes that it reads one long text. In truth the step's tokens come from
many rows, side by side with no padding, each with its own position id:

    | nodes of the tree to compute | passages to score | one token for each row that writes |

That works because attention is the only layer in which tokens meet, and attention is ours. We register it
with transformers, and hand each forward pass a callback, `Batch.attend`, which every layer calls with its
queries, keys and values. The callback stores the new keys and values, and lets each token see its own past.

`Batch` works out that past as a list of `AttentionPart`s. A token sees:
- every node above it in the tree, whole;
- if it is in a node or a passage, the tokens up to itself there;
- if it is a writing row's, that row's pages.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from pytest_modeleval.models.checkpoint.encoded import TokenPassage, common_length
from pytest_modeleval.models.engine.attention import AttentionPart, AttentionPlan
from pytest_modeleval.models.engine.hardware import TUNINGS, Tuning, memory_budget, ran_out_of_memory, send
from pytest_modeleval.models.engine.head import Head, Scoring, deliver_scores
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.kernels import agrees_with_plain
from pytest_modeleval.models.engine.kv_cache import Pages, Store
from pytest_modeleval.models.engine.sampling import deliver_tokens, next_tokens
from pytest_modeleval.models.engine.scheduler import BatchLimits, BatchRow, Node, Scheduler, Step

_ATTENTION_NAME = "modeleval"

_MOST_STORED_TOKENS = 2**21
"""Whatever the memory. This is 32,768 pages, well within the 65,535 that one CUDA kernel launch can span."""


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None = None,
    *,
    modeleval_attend: Callable[..., Tensor],
    **settings: Any,
) -> tuple[Tensor, None]:
    """What each attention layer calls. transformers passes `modeleval_attend` down from the forward call.

    There is no `attention_mask`: transformers builds one only for an attention that also registers a function
    for masks. So a layer's sliding window reaches us only in `settings`. Each of `support.ENGINE_FAMILIES`
    that can slide passes it there, and a family that put it in the mask alone must not be added to them.
    """
    return modeleval_attend(module.layer_idx, query, key, value, **settings), None


AttentionInterface.register(_ATTENTION_NAME, _attention)


class SharedPrefixEngine:
    """An `Engine` for models in which only causal attention mixes positions."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._device = model.device
        model.set_attn_implementation(_ATTENTION_NAME)
        tuning = TUNINGS[self._device.type]

        kv_by_layer: dict[int, Tensor] = {}

        def note_kv(layer: int, query: Tensor, key: Tensor, value: Tensor, **_: Any) -> Tensor:
            kv_by_layer[layer] = torch.cat([key, value])
            return query.transpose(1, 2)  # Anything of the right shape will do.

        def run_one_token() -> Tensor:
            return self._forward([0], [0], note_kv)

        # The head calls this now, as a trial, which also shows what each layer has to store. If the model
        # caps or scales its logits, the head calls it again for all later logits, with the layers skipped.
        self._head = Head(model, run_one_token, tuning.logits_at_once)
        self._kv_template = [kv_by_layer[layer] for layer in range(len(kv_by_layer))]
        """For each layer, one token's keys and values, as [kv, kv head, 1, feature]."""

        self.tuning = _without_faulty_kernel(tuning, self._kv_template)
        self._store = Store(self._kv_template)
        self._pages = Pages(self._kv_template)
        bytes_per_token = sum(layer.nbytes for layer in self._kv_template)
        stored_tokens = min(memory_budget(self._device) // bytes_per_token, _MOST_STORED_TOKENS)
        self._scheduler = Scheduler(
            BatchLimits(tuning.rows, tuning.step_tokens, stored_tokens, tuning.node_overhead)
        )

    @property
    def room(self) -> int:
        return self._scheduler.room

    @property
    def busy(self) -> bool:
        return self._scheduler.busy

    def add(self, job: EngineJob) -> None:
        self._scheduler.add(job)

    def step(self) -> None:
        if ran_out_of_memory(lambda: self._run(self._scheduler.plan())):
            # The step broke off somewhere, so nothing in the cache can be trusted.
            self._store = Store(self._kv_template)
            self._pages = Pages(self._kv_template)
            self._scheduler.shrink()
        self._scheduler.retire()

    def _run(self, step: Step) -> None:
        batch = Batch(step, self._scheduler.tree.states, self._store, self._pages, self.tuning)
        if not batch.tokens:
            return
        hidden = self._head.hidden(lambda: self._forward(batch.tokens, batch.positions, batch.attend))

        scoring: Scoring = []
        for row, passages in step.scoring:
            scoring += [(row.job, passage) for passage in passages]
        writing = [row.job for row in step.writing]
        results = []
        if scoring:
            results.append(self._head.score(hidden[send(batch.predicting, self._device)], scoring).ravel())
        if writing:
            results.append(next_tokens(self._head.logits(hidden[batch.first_writer :]), writing))
        if not results:
            return

        # Scores and tokens come back in one piece, so that a step waits for the device only once.
        numbers = torch.cat(results).cpu().numpy()
        first_token = len(numbers) - len(writing)
        deliver_scores(numbers[:first_token], scoring)
        deliver_tokens(numbers[first_token:], writing)

    def _forward(self, tokens: list[int], positions: list[int], attend: Callable[..., Tensor]) -> Tensor:
        """Run the model, with `attend` as its attention. The logits are [1, token, vocabulary]."""
        ids, position_ids = send([[tokens], [positions]], self._device)
        logits: Tensor = self._model(
            input_ids=ids,
            position_ids=position_ids,
            use_cache=False,
            return_dict=True,
            modeleval_attend=attend,
        ).logits
        return logits


def _without_faulty_kernel(tuning: Tuning, kv_template: Sequence[Tensor]) -> Tuning:
    """Keep the device's fused kernel only if it passes a trial at each size of head that the model has."""
    one_layer_of_each_size = {layer.shape[-1]: layer for layer in kv_template}.values()
    kernel = tuning.fused_kernel
    if kernel and all(agrees_with_plain(kernel, layer) for layer in one_layer_of_each_size):
        return tuning
    return replace(tuning, fused_kernel=None)


class Batch:
    """The tokens of one step, and what each of them attends to. A token's *index* is its place in the batch.

    Making one also prepares the cache. It arranges the pages, takes slots in the store, and enters the slots
    of the step's nodes in `states`. The keys and values themselves are written by `attend`.
    """

    def __init__(
        self, step: Step, states: dict[Node, range], store: Store, pages: Pages, tuning: Tuning
    ) -> None:
        self._store = store
        self._pages = pages
        self._tuning = tuning
        self.tokens: list[int] = []
        self.positions: list[int] = []
        """Of each token, in its own text."""
        self.predicting: list[int] = []
        """For each target of each passage, the index of the token whose logits predict it."""
        self._parts: list[AttentionPart] = []
        self._readers: dict[Node, list[range]] = {}
        """For each node, the runs of tokens that come after it in their texts, and so see all of it."""
        self._plans: dict[Any, AttentionPlan] = {}

        # Pages come first: they copy from nodes that may just have been dropped, and that the store could
        # lose as it makes room.
        pages.arrange(step.writing, step.starting, store)
        node_tokens = sum(len(node.tokens) for node in step.nodes)
        passage_tokens = 0
        for _, passages in step.scoring:
            passage_tokens += sum(len(passage.inputs) for passage in passages)
        self._first_slot = store.allocate(states, keep=node_tokens, borrow=passage_tokens)
        """The tokens of nodes and passages go to the store in the batch's order, from this slot on."""

        for node in step.nodes:
            states[node] = self._add_node(node)
        for row, passages in step.scoring:
            self._add_passages(row, passages)
        self.first_writer = len(self.tokens)
        """The index from which on each token is a writing row's."""
        for row in step.writing:
            prompt, generated = row.job.encoded.prompt, row.job.generated
            newest_token = generated[-1] if generated else prompt[-1]
            self._append([newest_token], [len(prompt) + len(generated) - 1], row.node.path())

        for node, runs in self._readers.items():
            for queries in runs:
                self._parts.append(AttentionPart.for_prefix(queries, states[node], node.start))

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
        # A window that no token has outgrown hides nothing.
        reach = sliding_window if sliding_window and sliding_window <= self._last_position else math.inf
        # All layers of one kind share a plan, so its masks and indices are made once in a step.
        kind = (reach, softcap, queries.shape)
        if kind not in self._plans:
            self._plans[kind] = AttentionPlan(
                self._parts,
                self._pages,
                first_writer=self.first_writer,
                positions=np.array(self.positions),
                reach=reach,
                softcap=softcap,
                tuning=self._tuning,
                like=queries,
            )

        # The new keys and values go to the cache first, so that attention finds every key there.
        new = torch.cat([key, value])  # [kv, kv head, token, feature]
        pool, first_writer = self._store.pools[layer], self.first_writer
        if first_writer > 0:
            pool[:, :, self._first_slot : self._first_slot + first_writer] = new[:, :, :first_writer]
        page_pool = None
        if first_writer < len(self.tokens):
            page_pool = self._pages.write(layer, new[:, :, first_writer:])

        output = self._plans[kind].attend(queries, pool, page_pool, scaling, sinks=s_aux)
        return output.view(1, len(self.tokens), -1, query.shape[3])

    @cached_property
    def _last_position(self) -> int:
        return max(self.positions)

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
            block_start = len(self.tokens)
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
        self._parts.append(AttentionPart.for_block(queries, slots, positions, seen_until))
        return slots

    def _append(self, tokens: Sequence[int], positions: Sequence[int], above: list[Node]) -> range:
        """Add tokens that see all of the nodes `above`. Returns their indices."""
        indices = range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.positions += positions
        for node in above:
            runs = self._readers.setdefault(node, [])
            if runs and runs[-1].stop == indices.start:
                runs[-1] = range(runs[-1].start, indices.stop)
            else:
                runs.append(indices)
        return indices
