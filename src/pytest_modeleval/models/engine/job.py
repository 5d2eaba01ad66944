"""One request on its way to a reply, and what an engine must offer to serve such jobs.

A job either *writes* (it generates text) or *scores* (it is a log-probability request). The engine feeds it
tokens, or the scores of its passages. The job itself decides when it is complete, and resolves its future.

A *passage* is a run of tokens to score in one go, after all of the prompt but its last token. With the prompt
`A B C` and the continuation `x y z`, there is one passage, and each input's logits predict the target below:

    inputs     C x y
    targets    x y z

A long document is cut into several. In windows of 4 tokens, `a b c d e f` after the start token `^` is:

    inputs     ^ a b c        b c d e
    targets    a b c d            e f

The second is filled up with earlier tokens, as context only, so it has fewer targets than inputs. At each
target, a passage may also ask for the `top` likeliest tokens, and for the log-probabilities of the tokens in
`at_ids`, such as those that another model found likeliest. `head` shows the table that comes of it.
"""

import math
import time
import weakref
from collections.abc import Callable, Container
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.checkpoint.encoded import Encoded, PassageScores, TokenPassage, joined_scores
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.records import Reply, Request

BATCHES_AHEAD = 4
"""An engine takes this many batches of jobs ahead of time, to see which of them go well together."""

_NOT_A_NUMBER = (
    "the model's logits are NaN or infinite. Its weights may have diverged; "
    "if it ran in float16, try --modeleval-dtype float32."
)


@dataclass(eq=False, slots=True, weakref_slot=True)
class EngineJob:
    request: Request
    encoded: Encoded
    """The request as token ids: its prompt, and any continuations to score."""
    future: Future[Reply]
    output: Output
    """Decodes the tokens that are written, and looks for stop strings."""
    end_ids: Container[int]
    """The tokens that end a reply."""
    on_token: Callable[[], None]
    """Called for each token that is written."""
    started: float | None = None
    generated: list[int] = field(default_factory=list)
    passages: list[TokenPassage] = field(init=False)
    """The runs of tokens to score: one for each continuation, or for each window of a long document.

    A passage's inputs begin with the prompt's last token. Empty for a job that writes.
    """
    scored: list[PassageScores] = field(default_factory=list)
    """The scores of the first passages, in their order."""
    done: bool = field(init=False, default=False)
    """Whether it was answered, failed or was cancelled. To ask the future would take its lock every time."""
    samples: bool = field(init=False)
    _most_tokens: int = field(init=False)
    """These two are read for every token. With a thousand rows, a look into each request is slow."""

    def __post_init__(self) -> None:
        self.passages = self.encoded.passages()
        self.samples = bool(self.request.decoding.temperature)
        self._most_tokens = self.request.decoding.max_new_tokens
        # A future keeps its callbacks for good, and must not keep the job's tokens with them.
        reference = weakref.ref(self)

        def note_done(_: Future[Reply]) -> None:
            if job := reference():
                job.done = True

        self.future.add_done_callback(note_done)

    @property
    def unscored_passages(self) -> list[TokenPassage]:
        return self.passages[len(self.scored) :]

    def start(self) -> None:
        """Start the clock for `Reply.seconds`, unless it runs already."""
        if self.started is None:
            self.started = time.perf_counter()

    def add_token(self, token: int | None) -> None:
        """Take the next token, and reply if it is the last. None stands for logits that are not numbers.

        A job that is done ignores it, so an engine may begin a step before it knows the last one's tokens.
        """
        if self.done:
            return
        if token is None:
            self._fail(_NOT_A_NUMBER)
            return
        self.generated.append(token)
        self.on_token()
        if token in self.end_ids:
            self.output.skip()
            stopped = True
        else:
            stopped = self.output.add(token)
        if stopped or len(self.generated) == self._most_tokens:
            finished = self.output.finish()
            self._reply(
                output=finished.text,
                token_ends=finished.token_ends,
                finish_reason="stop" if stopped or finished.stopped else "length",
                **self.output.markup,
            )

    def add_scores(self, scores: PassageScores) -> None:
        """Take the scores of the next passage, and reply if it is the last."""
        self.scored.append(scores)
        if len(self.scored) < len(self.passages):
            return

        logprobs, tokens = joined_scores(self.request.continuations, self.encoded, self.scored)
        if all(map(math.isfinite, logprobs.values())):
            self._reply(logprobs=logprobs, tokens=tokens)
        else:
            self._fail(_NOT_A_NUMBER)

    def fail_for_memory(self) -> None:
        """Give up on a job that runs out of memory even in a batch of its own."""
        if self.encoded.window:
            self._fail(
                f"there is not enough memory to read {self.encoded.window} tokens at once. "
                "Free some, set a smaller window, or try --modeleval-dtype bfloat16."
            )
        else:
            self._fail(
                f"there is not enough memory for this prompt of {len(self.encoded.prompt)} tokens, even "
                "alone. Free some, shorten it, lower max_new_tokens, or try --modeleval-dtype bfloat16."
            )

    def _fail(self, reason: str) -> None:
        self.done = True
        fail_future(self.future, ModelError(reason))

    def _reply(self, **fields: Any) -> None:
        reply = Reply(
            seconds=None if self.started is None else time.perf_counter() - self.started,
            prompt_tokens=len(self.encoded.prompt),
            output_tokens=len(self.generated),
            **fields,
        )
        self.done = True
        # Another thread may have cancelled or failed it meanwhile.
        with suppress(InvalidStateError):
            self.future.set_result(reply)


def fail_future(future: Future[Reply], error: Exception) -> None:
    """Fail a future, unless it is done already, as it is if its caller cancelled it."""
    with suppress(InvalidStateError):
        future.set_exception(error)


class Engine(Protocol):
    """Serves jobs in batches. Only the worker thread calls it."""

    @property
    def room(self) -> int:
        """How many more jobs it would take now."""

    @property
    def busy(self) -> bool:
        """Whether it has jobs left."""

    def add(self, job: EngineJob) -> None: ...

    def step(self) -> None:
        """Run one batch. Running out of memory is no error: the engine goes on with smaller batches."""
