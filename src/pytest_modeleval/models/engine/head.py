"""A model's output layer, run apart from the rest, so that a long text's logits never exist all at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.checkpoint.encoded import PassageScores, TokenPassage
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.tuning import send

Scoring = Sequence[tuple[EngineJob, TokenPassage]]


class Head:
    def __init__(self, model: Any, one_token: Callable[[], Tensor], logits_at_once: int) -> None:
        """`one_token` runs the model on any one token, and returns its logits."""
        self._layer, self._one_token = model.get_output_embeddings(), one_token
        sample = self.hidden(one_token)
        loud = torch.linspace(-50, 50, sample.shape[-1]).to(sample)[None]
        logits = self._through_model(loud)
        self._plain = torch.equal(logits.float(), self._layer(loud).to(logits.device).float())
        self._rows = max(64, logits_at_once // logits.shape[-1])

    def hidden(self, forward: Callable[[], object]) -> Tensor:
        """What a forward pass hands to the output layer, by [token, feature]. The pass ends there."""

        def stop(_: Any, inputs: tuple[Tensor, ...]) -> None:
            raise _Reached(inputs[0])

        with self._layer.register_forward_pre_hook(stop):
            try:
                forward()
            except _Reached as reached:
                hidden: Tensor = reached.args[0]
                return hidden.flatten(0, -2)
        raise RuntimeError("the model did not call its output layer")

    def logits(self, hidden: Tensor) -> Tensor:
        return self._layer(hidden) if self._plain else self._through_model(hidden)

    def score(self, hidden: Tensor, scoring: Scoring) -> Tensor:
        """A table for `deliver_scores`. Like `hidden`, it has a row for each target of each passage."""
        top, width = _widths(scoring)
        wanted = np.zeros((len(hidden), 1 + width), int)
        for _, passage, rows in _rows(scoring):
            wanted[rows, 0] = passage.targets
            if passage.at_ids is not None:
                wanted[rows, 1 : 1 + passage.at_ids.shape[1]] = passage.at_ids
        tables = []
        for start in range(0, len(hidden), self._rows):
            rows = slice(start, start + self._rows)
            logprobs = self.logits(hidden[rows]).log_softmax(-1, dtype=torch.float32)
            best, ids = logprobs.topk(top) if top > 1 else logprobs.max(-1, keepdim=True)
            at = logprobs.gather(1, send(wanted[rows], logprobs.device))
            tables.append(torch.cat([ids.float(), best, at], 1))
        return torch.cat(tables)

    def _through_model(self, hidden: Tensor) -> Tensor:
        """Logits with whatever the model does after its output layer, such as scaling or capping them."""
        with self._layer.register_forward_pre_hook(lambda *_: hidden[None]):
            return self._one_token()[0]


def deliver_scores(numbers: Any, scoring: Scoring) -> None:
    """Give each job its rows of the table that `Head.score` made."""
    top, width = _widths(scoring)
    ids, best, at = np.split(numbers.reshape(-1, 2 * top + 1 + width), [top, 2 * top], axis=1)
    for job, passage, rows in _rows(scoring):
        asked = 0 if passage.at_ids is None else passage.at_ids.shape[1]
        greedy = bool((ids[rows, 0] == passage.targets).all())
        tops = ids[rows, : passage.top], best[rows, : passage.top]
        job.score(PassageScores(at[rows, 0], greedy, *tops, at[rows, 1 : 1 + asked]))


def _widths(scoring: Scoring) -> tuple[int, int]:
    """The most top tokens, and the most given ones, that any passage wants."""
    given = [passage.at_ids.shape[1] for _, passage in scoring if passage.at_ids is not None]
    return max([1, *(passage.top for _, passage in scoring)]), max(given, default=0)


def _rows(scoring: Scoring) -> Iterator[tuple[EngineJob, TokenPassage, slice]]:
    start = 0
    for job, passage in scoring:
        yield job, passage, slice(start, start := start + len(passage.targets))


class _Reached(BaseException):
    """Ends a forward pass. It is no `Exception`, so that the model's own code lets it through."""
