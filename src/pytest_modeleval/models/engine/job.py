"""One request on its way to a reply, whichever engine serves it."""

import math
import time
from collections.abc import Callable, Container
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.checkpoint.encoded import (
    Encoded,
    PassageScores,
    TokenPassage,
    by_text,
    token_scores,
)
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.records import Reply, Request

NOT_A_NUMBER = (
    "the model's logits are NaN or infinite. Its weights may have diverged; "
    "if it ran in float16, try --modeleval-dtype float32."
)


@dataclass(eq=False, slots=True)
class EngineJob:
    request: Request
    encoded: Encoded
    future: Future[Reply]
    output: Output
    end_ids: Container[int]
    on_token: Callable[[], None]
    alone: bool = False
    """It was submitted by itself, like a turn of a conversation, so later prompts may extend its own."""
    generated: list[int] = field(default_factory=list)
    started: float | None = None
    passages: list[TokenPassage] = field(init=False)
    scored: list[PassageScores] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.passages = self.encoded.passages()

    @property
    def done(self) -> bool:
        """Answered, failed or cancelled."""
        return self.future.done()

    def start(self) -> None:
        self.started = self.started or time.perf_counter()

    def add(self, token: int | None) -> None:
        """Take the next token; None stands for logits that are not numbers."""
        if token is None:
            return self.fail(NOT_A_NUMBER)
        self.generated.append(token)
        self.on_token()
        ended = token in self.end_ids
        stopped = self.output.skip() if ended else self.output.add(token)
        if ended or stopped or len(self.generated) == self.request.decoding.max_new_tokens:
            text, ends, stopped = self.output.finish()
            reason = "stop" if ended or stopped else "length"
            self._reply(output=text, token_ends=ends, finish_reason=reason, **self.output.markup)
        return None

    def score(self, scored: PassageScores) -> None:
        """Take what the model made of the next passage."""
        self.scored.append(scored)
        if len(self.scored) < len(self.passages):
            return None
        texts, parts = self.request.continuations, by_text(self.passages, self.scored)
        sums = [sum(float(part.logprobs.sum(dtype=float)) for part in text) for text in parts]
        if not all(map(math.isfinite, sums)):
            return self.fail(NOT_A_NUMBER)
        tokens = dict(zip(texts, map(token_scores, parts, self.encoded.ends), strict=False))
        return self._reply(logprobs=dict(zip(texts, sums, strict=True)), tokens=tokens or None)

    def fail(self, why: str) -> None:
        fail(self.future, ModelError(why))

    def fail_for_memory(self) -> None:
        if self.encoded.window:
            return self.fail(
                f"there is not enough memory to read {self.encoded.window} tokens at once. "
                "Free some, set a smaller window, or try --modeleval-dtype bfloat16."
            )
        return self.fail(
            f"there is not enough memory for this prompt of {len(self.encoded.prompt)} tokens, even alone. "
            "Free some, shorten it, lower max_new_tokens, or try --modeleval-dtype bfloat16."
        )

    def _reply(self, **fields: Any) -> None:
        seconds = time.perf_counter() - self.started if self.started else None
        fields |= {"prompt_tokens": len(self.encoded.prompt), "output_tokens": len(self.generated)}
        with suppress(InvalidStateError):
            self.future.set_result(Reply(seconds=seconds, **fields))


def fail(future: Future[Reply], error: Exception) -> None:
    """Fail a future, unless its caller has cancelled it."""
    with suppress(InvalidStateError):
        future.set_exception(error)


class Engine(Protocol):
    @property
    def room(self) -> int:
        """How many more jobs it would look ahead to."""

    @property
    def busy(self) -> bool: ...

    def add(self, job: EngineJob) -> None: ...

    def step(self) -> None:
        """Do a little of the work."""
