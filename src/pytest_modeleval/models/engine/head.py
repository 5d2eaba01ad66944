"""Runs a model's output layer (its *head*) apart from the rest, and makes log-probabilities with it.

Logits are [token, vocabulary], which is far larger than the hidden states, and most tokens of a step need
none. So the forward pass is stopped just before the output layer. The layer is then applied to the tokens
that matter, and when scoring, to a few of them at a time.

Some models do more after that layer, such as scaling or capping the logits. No family is known here by name:
`Head` tries the model once, and if the layer alone gives other logits, it has the model finish them. That
takes a second call of the model for each piece of logits, in which two things are swapped:

    the body (all the layers)    is skipped, and gives what it gave in the trial
    the output layer             gets our hidden states in place of the body's
    whatever follows             runs as it is

Where the body is no module of its own, as in T5, it cannot be skipped, and runs on one token.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.checkpoint.encoded import PassageScores, TokenPassage
from pytest_modeleval.models.engine.hardware import send
from pytest_modeleval.models.engine.job import EngineJob

Scoring = list[tuple[EngineJob, TokenPassage]]
"""The passages that one forward pass scores, each with its job."""

_FEWEST_TOKENS_AT_ONCE = 64

_TRIAL_MAGNITUDE = 50
"""Hidden states this large give logits large enough for a cap to show."""


class Head:
    def __init__(self, model: Any, run_one_token: Callable[[], Tensor], logits_at_once: int) -> None:
        """`run_one_token` runs the model on any one token, and returns its logits."""
        self._layer = model.get_output_embeddings()
        self._run_one_token = run_one_token

        self._body = model.base_model
        self._body_outputs: list[Any] = []
        """What the body returned in the trial. Empty if it did not return before the output layer ran."""

        with self._body.register_forward_hook(lambda _, _inputs, output: self._body_outputs.append(output)):
            one_token = self.hidden(run_one_token)
        trial = torch.linspace(-_TRIAL_MAGNITUDE, _TRIAL_MAGNITUDE, one_token.shape[-1]).to(one_token)[None]
        logits = self._logits_through_model(trial)
        self._layer_suffices = torch.equal(logits.float(), self._layer(trial).to(logits.device).float())
        vocabulary = logits.shape[-1]
        self._tokens_at_once = max(_FEWEST_TOKENS_AT_ONCE, logits_at_once // vocabulary)

    def hidden(self, forward: Callable[[], object]) -> Tensor:
        """Run a forward pass up to the output layer, and return that layer's input as [token, width]."""

        def stop(_: Any, inputs: tuple[Tensor, ...]) -> None:
            raise _ReachedHead(inputs[0])

        with self._layer.register_forward_pre_hook(stop):
            try:
                forward()
            except _ReachedHead as reached:
                hidden: Tensor = reached.args[0]
                return hidden.flatten(0, -2)
        raise RuntimeError("the model did not call its output layer")

    def logits(self, hidden: Tensor) -> Tensor:
        """From [token, width] to [token, vocabulary]."""
        if self._layer_suffices:
            logits: Tensor = self._layer(hidden)
            return logits
        return self._logits_through_model(hidden)

    def score(self, hidden: Tensor, scoring: Scoring) -> Tensor:
        """A table for `deliver_scores`. Like `hidden`, it has a line for each target of each passage.

        It is one float32 tensor, so that it comes back from the device in one piece. For a passage with the
        targets `e f`, a `top` of 2, and `at_ids` of `[[p], [q]]`:

                      the top ids    their log-probabilities    the target's    those of `at_ids`
            at `e`    e  s           -0.4  -1.6                 -0.4 (e)        -5.0 (p)
            at `f`    t  f           -0.7  -1.2                 -1.2 (f)        -3.1 (q)

        All passages get as many columns as the one that wants most, and `deliver_scores` drops the excess.
        """
        widths = _table_widths(scoring)
        wanted_ids = np.zeros((len(hidden), 1 + widths.at_ids), int)
        for _, passage, lines in _table_lines(scoring):
            wanted_ids[lines, 0] = passage.targets
            if passage.at_ids is not None:
                wanted_ids[lines, 1 : 1 + passage.at_ids.shape[1]] = passage.at_ids

        pieces = []
        for start in range(0, len(hidden), self._tokens_at_once):
            lines = slice(start, start + self._tokens_at_once)
            logprobs = self.logits(hidden[lines]).log_softmax(-1, dtype=torch.float32)
            if widths.top > 1:
                top_logprobs, top_ids = logprobs.topk(widths.top)
            else:
                top_logprobs, top_ids = logprobs.max(-1, keepdim=True)
            wanted_logprobs = logprobs.gather(1, send(wanted_ids[lines], logprobs.device))
            pieces.append(torch.cat([top_ids.float(), top_logprobs, wanted_logprobs], 1))
        return torch.cat(pieces)

    def _logits_through_model(self, hidden: Tensor) -> Tensor:
        """Call the model on one token, and swap `hidden` in as the input of its output layer."""
        with self._body_skipped(), self._layer.register_forward_pre_hook(lambda *_: hidden[None]):
            return self._run_one_token()[0]

    @contextmanager
    def _body_skipped(self) -> Iterator[None]:
        """Even one token would read all the weights, which can take as long as a whole step."""
        forward = self._body.forward
        if self._body_outputs:
            self._body.forward = lambda *_, **__: self._body_outputs[0]
        try:
            yield
        finally:
            self._body.forward = forward


class _ReachedHead(BaseException):
    """Ends a forward pass. It is no `Exception`, so that the model's own code lets it through."""


def deliver_scores(numbers: Any, scoring: Scoring) -> None:
    """Give each job its lines of the table that `Head.score` made. `numbers` is that table, in NumPy."""
    widths = _table_widths(scoring)
    table = numbers.reshape(-1, 2 * widths.top + 1 + widths.at_ids)
    top_ids, top_logprobs, wanted_logprobs = np.split(table, [widths.top, 2 * widths.top], axis=1)
    for job, passage, lines in _table_lines(scoring):
        at_count = 0 if passage.at_ids is None else passage.at_ids.shape[1]
        scores = PassageScores(
            logprobs=wanted_logprobs[lines, 0],
            greedy=bool((top_ids[lines, 0] == passage.targets).all()),
            top_ids=top_ids[lines, : passage.top],
            top_logprobs=top_logprobs[lines, : passage.top],
            at_logprobs=wanted_logprobs[lines, 1 : 1 + at_count],
        )
        job.add_scores(scores)


class _Widths(NamedTuple):
    """The most tokens of each kind that any passage wants at each target."""

    top: int
    at_ids: int


def _table_widths(scoring: Scoring) -> _Widths:
    # The likeliest token is always needed, to tell whether the targets are the greedy ones.
    top, at_ids = 1, 0
    for _, passage in scoring:
        top = max(top, passage.top)
        if passage.at_ids is not None:
            at_ids = max(at_ids, passage.at_ids.shape[1])
    return _Widths(top, at_ids)


def _table_lines(scoring: Scoring) -> Iterator[tuple[EngineJob, TokenPassage, slice]]:
    """Each job and passage, with the passage's lines of the table."""
    start = 0
    for job, passage in scoring:
        end = start + len(passage.targets)
        yield job, passage, slice(start, end)
        start = end
