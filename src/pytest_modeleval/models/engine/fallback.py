"""Batched `generate`, for models that the shared-prefix engine cannot serve exactly."""

import inspect
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.encoded import TokenPassage
from pytest_modeleval.models.engine.head import Head, Scoring, deliver_scores
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.memory import memory_budget, ran_out_of_memory
from pytest_modeleval.models.engine.sampling import deliver_tokens, next_tokens
from pytest_modeleval.models.engine.tuning import TUNINGS, send

Tokens = tuple[int, ...]

_WINDOW_IN_BATCHES = 4

MASK_THEIR_STATE = (
    *("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2", "mamba", "mamba2"),
    *("falcon_mamba", "falcon_h1", "jamba", "granitemoehybrid", "nemotron_h"),
)
"""Families with recurrent layers that padding leaves untouched. Each is tested."""


class GenerateEngine:
    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model, self._device = model, model.device
        self._seq2seq = bool(model.config.is_encoder_decoder)
        self._start = model.generation_config.decoder_start_token_id
        if self._start is None:
            self._start = model.generation_config.bos_token_id
        # `generate` fills whatever it is not told from the settings saved with the checkpoint.
        model.generation_config = GenerationConfig()
        config = model.config.get_text_config(decoder=True)
        # Padding would run through a recurrent state, or shift positions that the model counts itself.
        biased = any(getattr(config, name, False) for name in ("use_bias", "mamba_proj_bias", "conv_bias"))
        self._may_pad = (
            self._seq2seq
            or (config.model_type in MASK_THEIR_STATE and not biased)
            or (
                "position_ids" in inspect.signature(model.forward).parameters
                and not getattr(model, "_is_stateful", False)
                and all("attention" in kind and "linear" not in kind for kind in _layer_kinds(model))
            )
        )
        self._rope_fixed_until = architecture.rope_fixed_until
        self._tuning = TUNINGS[self._device.type]
        self._rows = self._most_rows = 64 if self._device.type == "cuda" else 16
        layers = getattr(config, "num_hidden_layers", None) or 32
        # An upper estimate: keys and values at full width, and one layer's activations.
        token_bytes = (2 * layers + 32) * model.get_input_embeddings().embedding_dim * model.dtype.itemsize
        self._tokens = memory_budget(self._device) // token_bytes
        self._waiting: list[EngineJob] = []

    @property
    def room(self) -> int:
        return _WINDOW_IN_BATCHES * self._rows - len(self._waiting)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, job: EngineJob) -> None:
        self._waiting.append(job)

    def step(self) -> None:
        first = self._waiting[0]
        scoring = self._next_passages(first) if first.passages else []
        jobs = [job for job, _ in scoring] or self._next_writers(first)
        for job in jobs:
            job.start()
        if ran_out_of_memory(lambda: self._score(scoring) if scoring else self._write(jobs)):
            self._rows = min(len(jobs), self._rows) // 2
            if not self._rows:
                first.fail_for_memory()
                self._rows = self._most_rows
        self._waiting = [job for job in self._waiting if not job.done]

    def _nearest(self, first: EngineJob) -> list[EngineJob]:
        """The jobs of the oldest one's kind, by how near to it they are in length."""
        alike = [job for job in self._waiting if bool(job.passages) == bool(first.passages)]
        return sorted(alike, key=lambda job: abs(len(job.encoded.prompt) - len(first.encoded.prompt)))

    def _next_writers(self, first: EngineJob) -> list[EngineJob]:
        budget = first.request.decoding.max_new_tokens

        def kind(job: EngineJob) -> tuple[int, int]:
            length = len(job.encoded.prompt)
            pads = self._may_pad and length + budget <= self._rope_fixed_until
            return job.request.decoding.max_new_tokens, 0 if pads else length

        jobs = [job for job in self._nearest(first) if kind(job) == kind(first)][: self._rows]
        while jobs[1:] and len(jobs) * (max(len(job.encoded.prompt) for job in jobs) + budget) > self._tokens:
            jobs.pop()
        return jobs

    def _next_passages(self, first: EngineJob) -> Scoring:
        """As many as make one batch. Their padding comes last, where even a recurrent model cannot see it."""
        scoring: list[tuple[EngineJob, TokenPassage]] = []
        rows, width, most = set(), 0, min(self._tokens, 4 * self._tuning.step_tokens)
        for job in self._nearest(first):
            for passage in job.passages[len(job.scored) :]:
                rows.add((job.encoded.prompt, passage.inputs))
                width = max(width, len(job.encoded.prompt) - 1 + len(passage.inputs))
                full = len(rows) > self._rows or len(rows) * width > most or width > self._rope_fixed_until
                if full and len(rows) > 1:
                    return scoring
                scoring.append((job, passage))
        return scoring

    def _write(self, jobs: Sequence[EngineJob]) -> None:
        steps = 0

        def choose(_: Tensor, logits: Tensor) -> Tensor:
            """Leave `generate` only our token. After running out of memory, earlier ones are replayed."""
            nonlocal steps
            live = [row for row, job in enumerate(jobs) if not job.done and len(job.generated) == steps]
            writing = [jobs[row] for row in live]
            deliver_tokens(next_tokens(logits[live], writing), writing)
            forced = torch.full_like(logits, -math.inf)
            forced[range(len(jobs)), [(job.generated[steps : steps + 1] or [0])[0] for job in jobs]] = 0
            steps += 1
            return forced

        def finished(*_: Any, **__: Any) -> Tensor:
            return torch.full((len(jobs),), all(job.done for job in jobs), device=self._device)

        prompts = [job.encoded.prompt for job in jobs]
        self._forget_lengths()
        self._model.generate(
            **self._padded(prompts, left=not self._seq2seq),
            generation_config=GenerationConfig(
                max_new_tokens=jobs[0].request.decoding.max_new_tokens,
                do_sample=False,
                use_cache=True,
                decoder_start_token_id=self._start if self._seq2seq else None,
            ),
            logits_processor=[choose],
            stopping_criteria=[finished],
        )

    def _score(self, scoring: Scoring) -> None:
        rows: dict[tuple[Tokens, Tokens], int] = {}
        places = []
        for job, passage in scoring:
            if self._seq2seq:
                row = job.encoded.prompt, (self._start, *passage.inputs[1:])
            else:
                row = (), job.encoded.prompt[:-1] + passage.inputs
            number, end = rows.setdefault(row, len(rows)), len(row[1])
            places += [(number, at) for at in range(end - len(passage.targets), end)]
        self._forget_lengths()
        hidden = self._head.hidden(lambda: self._forward(list(rows)))
        width = len(hidden) // len(rows)
        hidden = hidden[send([number * width + at for number, at in places], hidden.device)]
        deliver_scores(self._head.score(hidden, scoring).cpu().numpy(), scoring)

    def _forward(self, rows: Sequence[tuple[Tokens, Tokens]]) -> Tensor:
        """Each row is what an encoder reads, if there is one, and what the decoder does."""
        inputs = self._padded([decoded for _, decoded in rows])
        if self._seq2seq:
            inputs = {"decoder_input_ids": inputs["input_ids"], **self._padded([read for read, _ in rows])}
        logits: Tensor = self._model(**inputs, use_cache=False, return_dict=True).logits
        return logits

    @cached_property
    def _head(self) -> Head:
        return Head(self._model, lambda: self._forward([((0,), (0,))]), self._tuning.logits_at_once)

    def _forget_lengths(self) -> None:
        """Reset dynamic rotary embeddings, which keep the longest text's frequencies until a short one."""
        for module in self._model.modules():
            if "dynamic" in str(getattr(module, "rope_type", "")):
                self._model(**self._padded([(0,)]), use_cache=False)
                return

    def _padded(self, rows: Sequence[Tokens], left: bool = False) -> dict[str, Tensor]:
        ids, mask = np.zeros((2, len(rows), max(map(len, rows))), int)
        for number, row in enumerate(rows):
            filled = slice(-len(row), None) if left else slice(len(row))
            ids[number, filled], mask[number, filled] = row, 1
        return {"input_ids": send(ids, self._device), "attention_mask": send(mask, self._device)}


def _layer_kinds(model: Any) -> list[str]:
    return getattr(model.config.get_text_config(decoder=True), "layer_types", None) or []
