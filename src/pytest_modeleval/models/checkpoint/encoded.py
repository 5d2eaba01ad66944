"""A request as token ids, and the log-probabilities that come back for them.

A request asks either for text to be written after a prompt, or for the log-probability of given
*continuations* of the prompt. Each continuation is scored in one or more *passages*: runs of tokens that the
model reads in one go. With the prompt `A B C` and the continuation `x y z`:

    the model first reads    A B
    the passage's inputs         C x y
    the passage's targets        x y z     (each is predicted from the input above it)

A *document* is a continuation of an empty prompt. It may be longer than the model's context, so it is cut
into windows, and each window is a passage.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from pytest_modeleval.records import Request, digest
from pytest_modeleval.tokens import ID, LOGPROB, TokenScores, pack

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LOGPROB_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class TokenPassage:
    """A run of tokens to score in one go. The model reads it after all of the prompt but its last token."""

    continuation: int
    """The number of the continuation that it is part of."""
    inputs: tuple[int, ...]
    targets: tuple[int, ...]
    """What the last `len(targets)` inputs should predict. Any earlier inputs are only context."""
    top: int = 0
    """How many of the likeliest tokens to report at each target."""
    at_ids: "NDArray[Any] | None" = None
    """[target, n]: further tokens whose log-probabilities are wanted at each target."""


@dataclass(frozen=True, slots=True)
class PassageScores:
    """The log-probabilities that a model gave at each target of a passage."""

    logprobs: "NDArray[Any]"
    """[target]: of the targets themselves."""
    greedy: bool
    """Whether every target was the likeliest token."""
    top_ids: "NDArray[Any]"
    """[target, top]: the likeliest tokens, best first."""
    top_logprobs: "NDArray[Any]"
    at_logprobs: "NDArray[Any]"
    """[target, n]: of the passage's `at_ids`."""


@dataclass(frozen=True, slots=True)
class Encoded:
    """A request as token ids."""

    prompt: tuple[int, ...]
    continuations: tuple[tuple[int, ...], ...] = ()
    """The tokens of each text to score. Empty if the model is to write."""
    window: int | None = None
    """For documents, the most tokens that are read at once."""
    token_ends: tuple[tuple[int, ...], ...] = ()
    """For each continuation, where each token ends in its text. Empty unless scores are wanted by token."""
    top: int = 0
    at_ids: tuple[Any, ...] = ()
    """For each continuation, None or a table like `TokenPassage.at_ids`."""

    def passages(self) -> list[TokenPassage]:
        """The passages of every continuation, in order."""
        passages = []
        for number, (tokens, at_ids) in enumerate(zip_longest(self.continuations, self.at_ids)):
            # `inputs[n]` is the token before `tokens[n]`.
            inputs = (self.prompt[-1], *tokens)
            for read, predicted in _windows(len(tokens), self.window or len(tokens)):
                wanted_ids = None if at_ids is None else at_ids[predicted]
                passages.append(TokenPassage(number, inputs[read], tokens[predicted], self.top, wanted_ids))
        return passages


def request_digest(request: Request) -> str:
    """The same for requests that differ only in their seeds or in `in_series`, and so are encoded alike."""
    decoding = request.decoding.model_copy(update={"seed": 0})
    unseeded = replace(request, seed=0, decoding=decoding, in_series=False)
    # `repr` keeps the order of keys, which matters: a template shows tools and arguments in that order.
    return digest(repr(unseeded))


def _windows(length: int, window: int) -> Iterator[tuple[slice, slice]]:
    """For each window of a text, the inputs that it reads and the tokens that it predicts.

    As in lm-eval, each token is predicted once, and the last window is filled up with earlier tokens. So 10
    tokens in windows of 4 are read as 0-3, 4-7 and 6-9, and the last of these predicts only 8 and 9.
    """
    for start in range(0, length, window):
        end = min(start + window, length)
        yield slice(max(0, end - window), end), slice(start, end)


def joined_scores(
    texts: Sequence[str], encoded: Encoded, scores: Sequence[PassageScores]
) -> tuple[dict[str, float], dict[str, TokenScores] | None]:
    """A reply's `logprobs` and `tokens`, from the scores of all of `encoded.passages()`."""
    scores_by_text: list[list[PassageScores]] = [[] for _ in texts]
    for passage, passage_scores in zip(encoded.passages(), scores, strict=True):
        scores_by_text[passage.continuation].append(passage_scores)

    logprobs = {}
    tokens = {}
    for number, (text, parts) in enumerate(zip(texts, scores_by_text, strict=True)):
        logprobs[text] = sum(float(part.logprobs.sum(dtype=float)) for part in parts)
        if encoded.token_ends:
            tokens[text] = token_scores(parts, encoded.token_ends[number])
    return logprobs, tokens or None


def token_scores(passages: Sequence[PassageScores], token_ends: Sequence[int]) -> TokenScores:
    """Join the scores of one continuation's passages, in the form that a reply holds."""
    import numpy as np

    def packed_logprobs(tables: list["NDArray[Any]"]) -> str:
        # They are packed as float16, in which a very low one would become minus infinity.
        return pack(np.maximum(np.concatenate(tables), np.finfo(LOGPROB).min), LOGPROB)

    logprobs = np.concatenate([passage.logprobs for passage in passages])
    scores = TokenScores(
        ends=list(token_ends),
        logprobs=logprobs.astype(float).round(_LOGPROB_DECIMALS).tolist(),
        greedy=all(passage.greedy for passage in passages),
    )
    if passages[0].top_ids.size:
        scores["top_ids"] = pack(np.concatenate([passage.top_ids for passage in passages]), ID)
        scores["top_logprobs"] = packed_logprobs([passage.top_logprobs for passage in passages])
    if passages[0].at_logprobs.size:
        scores["at_logprobs"] = packed_logprobs([passage.at_logprobs for passage in passages])
    return scores


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest prefix that two runs of tokens share."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))
