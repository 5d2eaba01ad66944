"""The shared-prefix engine: runs each step that the scheduler plans as one forward pass.

A step has two halves. It is *launched*: the `Batch` is laid out, and the model is called, or a recording of
that call is replayed. Then its tokens and scores are *delivered* to the jobs. A GPU works through a queue, so
there each step is delivered only after the next has been launched, whose writers take their tokens on the
device. All that Python does for a step then happens while the device is busy with another:

    Python    launch 1    launch 2    deliver 1    launch 3    deliver 2
    device           |---- step 1 ----|------ step 2 ------|------ step 3 ---

The lag is always one step, however fast either side is, so timing has no say in what shares a batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

from pytest_modeleval.models.engine.batch import Attend, Batch
from pytest_modeleval.models.engine.graphs import RecordedSteps
from pytest_modeleval.models.engine.hardware import (
    TUNINGS,
    Tuning,
    cache_budget,
    fetch,
    ran_out_of_memory,
    send,
)
from pytest_modeleval.models.engine.head import Head, Scoring, deliver_scores
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.kernels import agrees_with_plain
from pytest_modeleval.models.engine.kv_cache import Cache
from pytest_modeleval.models.engine.last_layer import LastLayer
from pytest_modeleval.models.engine.norms import use_torch_rms_norm
from pytest_modeleval.models.engine.sampling import deliver_tokens, next_tokens
from pytest_modeleval.models.engine.scheduler import BatchLimits, BatchRow, Scheduler, Step

_ATTENTION_NAME = "modeleval"

_MOST_STORED_TOKENS = 2**21
"""Whatever the memory. Their pages are then well within the 65,535 that one CUDA kernel launch can span."""

_LAYERS_IN_TRANSIT = 2
"""While keys and values move, as many as two layers' worth of them exist twice."""


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None = None,
    *,
    modeleval_attend: Attend,
    **settings: Any,
) -> tuple[Tensor, None]:
    """What each attention layer calls. transformers passes `modeleval_attend` down from the forward call.

    There is no `attention_mask`: transformers builds one only for an attention that also registers a function
    for masks. So a layer's sliding window reaches us only in `settings`. Each of `support.ENGINE_FAMILIES`
    that can slide passes it there, and a family that put it in the mask alone must not be added to them.
    """
    return modeleval_attend(module.layer_idx, query, key, value, **settings), None


AttentionInterface.register(_ATTENTION_NAME, _attention)


class _Launched(NamedTuple):
    """A step whose results are on their way."""

    scoring: Scoring
    writing: list[BatchRow]
    wait_for_numbers: Callable[[], Any]
    """Gives the scores and then the tokens, as one array."""


class SharedPrefixEngine:
    """An `Engine` for models in which only causal attention mixes positions."""

    def __init__(self, model: Any, alone: bool = False) -> None:
        """`alone` says that no other model will need the device's memory."""
        self._model = model
        self._device = model.device
        model.set_attn_implementation(_ATTENTION_NAME)
        # GPT-2 looks for padding among its ids, which waits for the device. A batch has none.
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None
        tuning = TUNINGS[self._device.type]
        if self._device.type == "cuda":
            # For this thread alone. Streams and graphs belong to the current device.
            torch.cuda.set_device(self._device)
        if tuning.recorder:
            use_torch_rms_norm(model)

        kv_by_layer: dict[int, Tensor] = {}
        windows: set[int | None] = set()

        def note_layer(layer: int, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
            kv_by_layer[layer] = torch.cat([key, value])
            windows.add(settings.get("sliding_window"))
            return query.transpose(1, 2)  # Anything of the right shape will do.

        zero = send([0], self._device)
        # The head calls this now, as a trial, which also shows what each layer has to store. If the model
        # caps or scales its logits, the head calls it again for all later logits, with the layers skipped.
        self._head = Head(model, lambda: self._call_model(zero, zero, note_layer), tuning.logits_at_once)
        self._kv_template = [kv_by_layer[layer] for layer in range(len(kv_by_layer))]
        """For each layer, one token's keys and values, as [kv, kv head, 1, feature]."""
        self._last_layer = LastLayer(model, len(kv_by_layer) - 1)

        self.tuning = tuning = _without_faulty_kernel(tuning, self._kv_template)
        self._cache = Cache(self._kv_template, tuning)
        self._recorded = RecordedSteps(self._forward, windows, tuning)
        self._recorded.try_out(self._kv_template)
        self._newest_tokens = zero[:0]
        """On the device: what each writer of the latest step wrote."""
        self._in_flight: _Launched | None = None

        layer_bytes = [layer.nbytes for layer in self._kv_template]
        bytes_per_token = sum(layer_bytes) + _LAYERS_IN_TRANSIT * max(layer_bytes)
        self._scheduler = Scheduler(
            BatchLimits(
                rows=tuning.rows,
                step_tokens=tuning.step_tokens,
                stored_tokens=min(cache_budget(self._device, alone) // bytes_per_token, _MOST_STORED_TOKENS),
                node_overhead=tuning.node_overhead,
                page=tuning.page,
                admission_pause=tuning.admission_pause,
            )
        )

    @property
    def room(self) -> int:
        return self._scheduler.room

    @property
    def busy(self) -> bool:
        return self._scheduler.busy

    @property
    def decode_steps(self) -> str | None:
        return self._recorded.account

    def add(self, job: EngineJob) -> None:
        self._scheduler.add(job)

    def step(self) -> None:
        previous, self._in_flight = self._in_flight, None
        step = self._scheduler.plan()
        out_of_memory = ran_out_of_memory(lambda: self._launch(step))
        if not self.tuning.recorder:
            # Here nothing would run meanwhile, and a lag would only compute a token too many.
            previous, self._in_flight = self._in_flight, None
        if previous:
            _deliver(previous)
        if out_of_memory:
            # The step broke off somewhere, so nothing in the cache can be trusted.
            self._recorded.forget()
            self._cache = Cache(self._kv_template, self.tuning)
            self._scheduler.shrink()
        self._scheduler.retire()

    def _launch(self, step: Step) -> None:
        """Queue all the work of a step on the device, and wait for none of it."""
        scheduler, writers = self._scheduler, step.writers
        batch = Batch(step, scheduler.tree.states, self._cache, self.tuning, scheduler.limits.stored_tokens)
        if not len(batch.positions):
            return
        ids = batch.ids(self._newest_tokens)
        hidden = self._recorded.run(batch, ids) if step.only_writes else None
        if hidden is None:
            with self._last_layer.skipping(batch.first_read):
                hidden = self._forward(ids, send(batch.positions, self._device), batch.attend)

        scoring: Scoring = []
        for row, passages in step.scoring:
            scoring += [(row.job, passage) for passage in passages]
        results = []
        if scoring:
            results.append(self._head.score(hidden[send(batch.predicting, self._device)], scoring).ravel())
        if writers.rows:
            logits = self._head.logits(hidden[batch.first_writer :])
            tokens = next_tokens(logits, [row.job for row in writers.rows], writers.positions)
            # A row that got no token has failed, and may read any.
            self._newest_tokens = tokens.clamp(min=0).long()
            results.append(tokens)
        if results:
            # Scores and tokens come back in one piece, so that a step waits for the device only once.
            self._in_flight = _Launched(scoring, writers.rows, fetch(torch.cat(results)))

    def _forward(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self._head.hidden(lambda: self._call_model(ids, positions, attend))

    def _call_model(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Run the model, with `attend` as its attention. The logits are [1, token, vocabulary]."""
        logits: Tensor = self._model(
            input_ids=ids[None],
            position_ids=positions[None],
            use_cache=False,
            return_dict=True,
            modeleval_attend=attend,
        ).logits
        return logits


def _deliver(step: _Launched) -> None:
    numbers = step.wait_for_numbers()
    first_token = len(numbers) - len(step.writing)
    deliver_scores(numbers[:first_token], step.scoring)
    # Since the launch, a row may have been preempted. If its job has ended, that ignores the token.
    wanted = [row.writing for row in step.writing]
    deliver_tokens(numbers[first_token:][wanted], [row.job for row in compress(step.writing, wanted)])


def _without_faulty_kernel(tuning: Tuning, kv_template: Sequence[Tensor]) -> Tuning:
    """Keep the device's fused kernel only if it passes a trial at each size of head that the model has."""
    one_layer_of_each_size = {layer.shape[-1]: layer for layer in kv_template}.values()
    kernel = tuning.fused_kernel
    if kernel and all(agrees_with_plain(kernel, layer) for layer in one_layer_of_each_size):
        return tuning
    return replace(tuning, fused_kernel=None)
