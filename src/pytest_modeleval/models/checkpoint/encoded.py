"""The texts that a request scores, cut into passages that a model reads at once, and joined again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

from pytest_modeleval.tokens import ID, LOGPROB, TokenScores, pack

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class TokenPassage:
    text: int
    """Which continuation it is part of."""
    inputs: tuple[int, ...]
    """What the model reads, after all of the prompt but its last token."""
    targets: tuple[int, ...]
    """The tokens that the last of those should predict."""
    top: int = 0
    at_ids: "NDArray[Any] | None" = None


@dataclass(frozen=True, slots=True)
class PassageScores:
    """What a model made of a passage. Each array has a row for each target."""

    logprobs: "NDArray[Any]"
    greedy: bool
    top_ids: "NDArray[Any]"
    top_logprobs: "NDArray[Any]"
    at_logprobs: "NDArray[Any]"


@dataclass(frozen=True, slots=True)
class Encoded:
    prompt: tuple[int, ...]
    options: tuple[tuple[int, ...], ...] = ()
    """The tokens of each continuation to score."""
    window: int | None = None
    """For documents, the most tokens that are read at once."""
    ends: tuple[tuple[int, ...], ...] = ()
    """Where each token of each continuation ends in its text, if they are scored one by one."""
    top: int = 0
    at_ids: tuple[Any, ...] = ()

    def passages(self) -> list[TokenPassage]:
        passages = []
        for text, (option, at) in enumerate(zip_longest(self.options, self.at_ids)):
            inputs = (self.prompt[-1], *option)
            for start, first, end in windows(len(option), self.window or len(option)):
                at_ids = None if at is None else at[first:end]
                passages.append(TokenPassage(text, inputs[start:end], option[first:end], self.top, at_ids))
        return passages


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def windows(length: int, window: int) -> Iterator[tuple[int, int, int]]:
    """Where each window of a text starts to read, starts to predict, and ends.

    As in lm-eval, each token is predicted once, and the last window is filled up with earlier tokens.
    """
    for first in range(0, length, window):
        end = min(first + window, length)
        yield max(0, end - window), first, end


def by_text(passages: Sequence[TokenPassage], scored: Sequence[PassageScores]) -> list[list[PassageScores]]:
    pairs = groupby(zip(passages, scored, strict=True), key=lambda pair: pair[0].text)
    return [[part for _, part in group] for _, group in pairs]


def token_scores(parts: Sequence[PassageScores], ends: Sequence[int]) -> TokenScores:
    import numpy as np

    def table(name: str) -> "NDArray[Any]":
        return np.concatenate([getattr(part, name) for part in parts])

    def packed(name: str) -> str:
        return pack(np.maximum(table(name), np.finfo(LOGPROB).min), LOGPROB)

    logprobs = table("logprobs").astype(float).round(6).tolist()
    scores = TokenScores(ends=list(ends), logprobs=logprobs, greedy=all(part.greedy for part in parts))
    if parts[0].top_ids.size:
        scores["top_ids"], scores["top_logprobs"] = pack(table("top_ids"), ID), packed("top_logprobs")
    if parts[0].at_logprobs.size:
        scores["at_logprobs"] = packed("at_logprobs")
    return scores
