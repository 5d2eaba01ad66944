"""The fallback engine: transformers' batched `generate`, for models that cannot share prefixes exactly.

Those are model types that our attention is not tested with, such as recurrent, hybrid and encoder-decoder
ones; models whose rotary embeddings change with the length of the text; and models spread over devices.

Each step takes the oldest job and the waiting jobs that are most like it, and runs them as one padded batch:

- Jobs that write go through `generate` until the last of them is done. It only runs the model and keeps its
  cache. We pick the tokens and decide when to stop, with the same code as the shared-prefix engine, so that
  settings and seeds mean the same in both.
- Passages to score go through one plain forward pass, each after its whole prompt.

Padding must not change a reply. A prompt to continue is padded on the left, which some models cannot ignore;
with those, only prompts of equal length share a batch. A text to score is padded on the right, where no
causal model can see it.
"""

import inspect
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.engine.backoff import Backoff
from pytest_modeleval.models.engine.hardware import TUNINGS, memory_budget, ran_out_of_memory, send
from pytest_modeleval.models.engine.head import Head, Scoring, deliver_scores
from pytest_modeleval.models.engine.job import BATCHES_AHEAD, EngineJob
from pytest_modeleval.models.engine.sampling import deliver_tokens, next_tokens

Tokens = tuple[int, ...]

PADDABLE_RECURRENT_FAMILIES = (
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "qwen3_next",
    "lfm2",
    "mamba",
    "mamba2",
    "falcon_mamba",
    "falcon_h1",
    "jamba",
    "granitemoehybrid",
    "nemotron_h",
)
"""Families whose recurrent layers mask padding, so that it leaves their state untouched. Each is tested."""

_BIAS_SETTINGS = ("use_bias", "mamba_proj_bias", "conv_bias")
"""A bias would turn masked padding back into something other than zero."""

_ROWS_ON_CUDA = 64
_ROWS_ELSEWHERE = 16
_STEPS_IN_A_SCORING_BATCH = 4
"""A batch of passages, with its padding, has at most this many times `Tuning.step_tokens`."""

_ASSUMED_LAYERS = 32
"""For a configuration that does not give its number of layers."""
_ACTIVATION_WIDTHS = 32
"""An upper estimate of one token's activations inside a layer, in multiples of the model's width."""


class _ScoredRow(NamedTuple):
    """One row of a batch of passages."""

    encoder_ids: Tokens
    """Empty unless the model has an encoder."""
    decoder_ids: Tokens


class GenerateEngine:
    """An `Engine` for any model that transformers can generate with."""

    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model = model
        self._device = model.device
        self._tuning = TUNINGS[self._device.type]
        self._has_encoder = bool(model.config.is_encoder_decoder)
        self._decoder_start_id = model.generation_config.decoder_start_token_id
        if self._decoder_start_id is None:
            self._decoder_start_id = model.generation_config.bos_token_id
        # `generate` takes whatever it is not told from the model's own settings, so it gets blank ones.
        model.generation_config = GenerationConfig()

        self._ignores_padding = _ignores_padding(model)
        self._rope_fixed_until = architecture.rope_fixed_until
        self._backoff = Backoff(_ROWS_ON_CUDA if self._device.type == "cuda" else _ROWS_ELSEWHERE)
        self._most_tokens = memory_budget(self._device) // _bytes_per_token(model)
        """Of a batch, padding included. One job alone may have more."""
        self._waiting: list[EngineJob] = []

    @property
    def _most_rows(self) -> int:
        """Of a batch. It is halved for a while when memory runs out."""
        return self._backoff.limits

    @property
    def room(self) -> int:
        return BATCHES_AHEAD * self._most_rows - len(self._waiting)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, job: EngineJob) -> None:
        self._waiting.append(job)

    def step(self) -> None:
        oldest = self._waiting[0]
        if oldest.passages:
            scoring = self._next_passages(oldest)
            jobs = [job for job, _ in scoring]
            run_batch = partial(self._score, scoring)
        else:
            jobs = self._next_writers(oldest)
            run_batch = partial(self._write, jobs)

        for job in jobs:
            job.start()
        # Passages may share a row, so there can be more of them than rows.
        rows = min(len(jobs), self._most_rows)
        if not ran_out_of_memory(run_batch):
            self._backoff.count_success(batches=1)
        elif rows > 1:
            self._backoff.cut_to(rows // 2)
        else:
            # This one job was the cause, so the others need not crawl.
            oldest.fail_for_memory()
            self._backoff.undo_all_cuts()
        self._waiting = [job for job in self._waiting if not job.done]

    # Choosing a batch

    def _jobs_like(self, oldest: EngineJob) -> list[EngineJob]:
        """The waiting jobs that write, or score, as `oldest` does. The nearest in length come first."""
        alike = [job for job in self._waiting if bool(job.passages) == bool(oldest.passages)]
        return sorted(alike, key=lambda job: abs(len(job.encoded.prompt) - len(oldest.encoded.prompt)))

    def _next_writers(self, oldest: EngineJob) -> list[EngineJob]:
        jobs = [job for job in self._jobs_like(oldest) if self._may_write_together(oldest, job)]
        jobs = jobs[: self._most_rows]
        max_new_tokens = oldest.request.decoding.max_new_tokens
        while len(jobs) > 1:
            width = max(len(job.encoded.prompt) for job in jobs) + max_new_tokens
            if len(jobs) * width <= self._most_tokens:
                break
            jobs.pop()
        return jobs

    def _may_write_together(self, first: EngineJob, second: EngineJob) -> bool:
        max_new_tokens = first.request.decoding.max_new_tokens
        if second.request.decoding.max_new_tokens != max_new_tokens:
            return False
        lengths = {len(first.encoded.prompt), len(second.encoded.prompt)}
        if len(lengths) == 1:
            return True
        return self._ignores_padding and max(lengths) + max_new_tokens <= self._rope_fixed_until

    def _next_passages(self, oldest: EngineJob) -> Scoring:
        most_tokens = min(self._most_tokens, _STEPS_IN_A_SCORING_BATCH * self._tuning.step_tokens)
        scoring: Scoring = []
        # Passages with the same inputs, such as choices of one token, share a row.
        rows = set()
        width = 0
        for job in self._jobs_like(oldest):
            for passage in job.unscored_passages:
                rows.add((job.encoded.prompt, passage.inputs))
                width = max(width, len(job.encoded.prompt) - 1 + len(passage.inputs))
                too_large = len(rows) > self._most_rows or len(rows) * width > most_tokens
                if len(rows) > 1 and (too_large or width > self._rope_fixed_until):
                    return scoring
                scoring.append((job, passage))
        return scoring

    # Running a batch

    def _write(self, jobs: Sequence[EngineJob]) -> None:
        position = 0

        def force_our_tokens(_input_ids: Tensor, logits: Tensor) -> Tensor:
            """Pick each row's token from logits [row, vocabulary], and leave `generate` no other choice."""
            nonlocal position
            # A job that is here again, after memory ran out, first replays the tokens that it already has.
            rows = [row for row, job in enumerate(jobs) if not job.done and len(job.generated) == position]
            writing = [jobs[row] for row in rows]
            deliver_tokens(next_tokens(logits[rows], writing), writing)
            # A row that is done stays in the batch, and is fed token 0.
            tokens = [job.generated[position] if position < len(job.generated) else 0 for job in jobs]
            forced = torch.full_like(logits, -math.inf)
            forced[range(len(jobs)), tokens] = 0
            position += 1
            return forced

        def all_done(*_: Any, **__: Any) -> Tensor:
            return torch.full((len(jobs),), all(job.done for job in jobs), device=self._device)

        self._reset_dynamic_rope()
        self._model.generate(
            **self._padded([job.encoded.prompt for job in jobs], on_the_left=not self._has_encoder),
            generation_config=GenerationConfig(
                max_new_tokens=jobs[0].request.decoding.max_new_tokens,
                do_sample=False,
                use_cache=True,
                decoder_start_token_id=self._decoder_start_id if self._has_encoder else None,
            ),
            logits_processor=[force_our_tokens],
            stopping_criteria=[all_done],
        )

    def _score(self, scoring: Scoring) -> None:
        row_numbers: dict[_ScoredRow, int] = {}
        predicting = []  # For each target, the row and the column whose logits predict it.
        for job, passage in scoring:
            # A passage's inputs begin with the prompt's last token. A decoder has a start token instead.
            if self._has_encoder:
                row = _ScoredRow(job.encoded.prompt, (self._decoder_start_id, *passage.inputs[1:]))
            else:
                row = _ScoredRow((), job.encoded.prompt[:-1] + passage.inputs)
            number = row_numbers.setdefault(row, len(row_numbers))
            end = len(row.decoder_ids)
            predicting += [(number, column) for column in range(end - len(passage.targets), end)]

        self._reset_dynamic_rope()
        hidden = self._head.hidden(lambda: self._forward(list(row_numbers)))  # [row * column, width]
        columns = len(hidden) // len(row_numbers)
        hidden = hidden[send([number * columns + column for number, column in predicting], hidden.device)]
        deliver_scores(self._head.score(hidden, scoring).cpu().numpy(), scoring)

    def _forward(self, rows: Sequence[_ScoredRow]) -> Tensor:
        """Logits, as [row, column, vocabulary]."""
        inputs = self._padded([row.decoder_ids for row in rows])
        if self._has_encoder:
            encoder_inputs = self._padded([row.encoder_ids for row in rows])
            inputs = {"decoder_input_ids": inputs["input_ids"], **encoder_inputs}
        logits: Tensor = self._model(**inputs, use_cache=False, return_dict=True).logits
        return logits

    @cached_property
    def _head(self) -> Head:
        one_token = [_ScoredRow((0,), (0,))]
        return Head(self._model, lambda: self._forward(one_token), self._tuning.logits_at_once)

    def _reset_dynamic_rope(self) -> None:
        """Dynamic rotary embeddings keep the longest text's frequencies until they meet a short text."""
        if any("dynamic" in str(getattr(module, "rope_type", "")) for module in self._model.modules()):
            self._model(**self._padded([(0,)]), use_cache=False)

    def _padded(self, rows: Sequence[Tokens], on_the_left: bool = False) -> dict[str, Tensor]:
        """A model's `input_ids` and `attention_mask`, each as [row, column]."""
        ids = np.zeros((len(rows), max(map(len, rows))), int)
        mask = np.zeros_like(ids)
        for number, row in enumerate(rows):
            columns = slice(-len(row), None) if on_the_left else slice(len(row))
            ids[number, columns] = row
            mask[number, columns] = 1
        return {"input_ids": send(ids, self._device), "attention_mask": send(mask, self._device)}


def _ignores_padding(model: Any) -> bool:
    """Whether padding a prompt leaves the model's reply as it is.

    It does not if padding runs through a recurrent state, or shifts positions that the model counts itself.
    """
    if model.config.is_encoder_decoder:
        return True
    config = model.config.get_text_config(decoder=True)
    has_bias = any(getattr(config, setting, False) for setting in _BIAS_SETTINGS)
    if config.model_type in PADDABLE_RECURRENT_FAMILIES and not has_bias:
        return True
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    layer_types = getattr(config, "layer_types", None) or []
    only_attends = all("attention" in kind and "linear" not in kind for kind in layer_types)
    return takes_positions and only_attends and not getattr(model, "_is_stateful", False)


def _bytes_per_token(model: Any) -> int:
    """An upper estimate: every layer's keys and values at full width, and one layer's activations."""
    config = model.config.get_text_config(decoder=True)
    layers = getattr(config, "num_hidden_layers", None) or _ASSUMED_LAYERS
    width = model.get_input_embeddings().embedding_dim
    return int((2 * layers + _ACTIVATION_WIDTHS) * width * model.dtype.itemsize)
