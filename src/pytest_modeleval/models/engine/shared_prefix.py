"""The shared-prefix engine: transformers' own model code, with our attention and our batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from pytest_modeleval.models.engine.batch import Batch
from pytest_modeleval.models.engine.head import Head, deliver_scores
from pytest_modeleval.models.engine.kernels import agrees_with_plain
from pytest_modeleval.models.engine.memory import memory_budget, ran_out_of_memory
from pytest_modeleval.models.engine.pages import Pages
from pytest_modeleval.models.engine.sampling import deliver_tokens, next_tokens
from pytest_modeleval.models.engine.scheduler import BatchLimits, Scheduler, Step
from pytest_modeleval.models.engine.store import Store
from pytest_modeleval.models.engine.tuning import TUNINGS, send

ATTENTION = "modeleval"

_MOST_STORED = 2**21
"""A launch on CUDA can span no more than 65,535 pages."""


def _attention(
    module: Any, *states: Any, modeleval_attend: Callable[..., Tensor], **settings: Any
) -> tuple[Tensor, None]:
    query, key, value = states[:3]
    return modeleval_attend(module.layer_idx, query, key, value, **settings), None


AttentionInterface.register(ATTENTION, _attention)


class SharedPrefixEngine(Scheduler):
    """Runs each step that it plans as one forward pass."""

    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        model.set_attn_implementation(ATTENTION)
        layers: dict[int, Tensor] = {}

        def record(layer: int, query: Tensor, key: Tensor, value: Tensor, **_: Any) -> Tensor:
            layers[layer] = torch.cat([key, value])
            return query.transpose(1, 2)

        tuning = TUNINGS[self._device.type]
        self._head = Head(model, lambda: self._forward([0], [0], record), tuning.logits_at_once)
        self._token = [layers[layer] for layer in range(len(layers))]
        """One token's keys and values in each layer, for their shapes."""
        widths = {layer.shape[-1]: layer for layer in self._token}.values()
        usable = tuning.kernel and all(agrees_with_plain(tuning.kernel, layer) for layer in widths)
        self.tuning = tuning if usable else replace(tuning, kernel=None)
        self._store, self._pages = Store(self._token), Pages(self._token)
        stored = min(memory_budget(self._device) // sum(layer.nbytes for layer in self._token), _MOST_STORED)
        limits = BatchLimits(tuning.rows, tuning.step_tokens, stored, tuning.worth_sharing)
        super().__init__(limits, lambda slots, at: (slots[:at], slots[at:]))

    def step(self) -> None:
        if ran_out_of_memory(lambda: self._run(self.plan())):
            self._store, self._pages = Store(self._token), Pages(self._token)
            self.shrink()
        self.retire()

    def _run(self, step: Step) -> None:
        batch = Batch(step, self.tree.states, self._store, self._pages, self.tuning)
        if not batch.tokens:
            return
        hidden = self._head.hidden(lambda: self._forward(batch.tokens, batch.positions, batch.attend))
        scoring = [(row.job, passage) for row, passages in step.scoring for passage in passages]
        writing = [row.job for row in step.writing]
        results = []
        if scoring:
            results.append(self._head.score(hidden[send(batch.scored, self._device)], scoring).ravel())
        if writing:
            results.append(next_tokens(self._head.logits(hidden[batch.first_writer :]), writing))
        if results:
            # The step's one wait for the device.
            numbers = torch.cat(results).cpu().numpy()
            deliver_scores(numbers[: len(numbers) - len(writing)], scoring)
            deliver_tokens(numbers[len(numbers) - len(writing) :], writing)

    def _forward(self, tokens: list[int], positions: list[int], attend: Any) -> Tensor:
        ids, position_ids = send([[tokens], [positions]], self._device)
        logits: Tensor = self._model(
            input_ids=ids,
            position_ids=position_ids,
            use_cache=False,
            return_dict=True,
            modeleval_attend=attend,
        ).logits
        return logits
