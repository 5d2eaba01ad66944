"""Answers log-probability requests, through a server that can echo a prompt's tokens with their scores.

To score a continuation, the prompt and the continuation are sent as one text, and the prompt is sent alone
too. The tokens that the two echoes share are the context, and the rest belong to the continuation:

    "It is"        ->  <s>  It  _is
    "It is red"    ->  <s>  It  _is  _red      so "red" has the log-probability of `_red`

A token may span the join. The context then ends before that token for every continuation of the request, so
that all of them are scored from the same place.

After an empty prompt, a continuation is a whole document. The first token of a text has no log-probability,
so something must stand before it: the server's start token or, if it adds none, a line break.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint.request_bodies import Unsupported
from pytest_modeleval.models.endpoint.responses import Usage, parse
from pytest_modeleval.models.endpoint.retries import Caller, Post
from pytest_modeleval.records import Reply, Request
from pytest_modeleval.tokens import TokenScores

PATH = "/completions"
PROBE = "one two three four five six"
PROBE_ENDINGS = (" seven", " apples")
BATCH_NOISE = 0.3
"""The nats by which a server's batches may move one log-probability."""
START_TOKEN = "start token"
"""In `Identity.unsent`, where a line break had to stand before each document instead."""
CHARACTERS_PER_LOST_TOKEN = 4
"""How far to look ahead for a token's text, for itself and for each token before it that was not found."""


class Logprobs(BaseModel):
    tokens: list[str] = []
    token_logprobs: list[FiniteFloat | None] = []
    top_logprobs: list[dict[str, float] | None] = []


class EchoChoice(BaseModel):
    logprobs: Logprobs | None = None


class EchoResponse(BaseModel):
    choices: list[EchoChoice] = Field(min_length=1)
    usage: Usage | None = None


class Token(NamedTuple):
    text: str
    logprob: float | None
    top: dict[str, float] | None
    """The likeliest tokens at its position, with their log-probabilities."""


def problem_with_logprobs(request: Request) -> str | None:
    """Why no server can answer this log-probability request, if none can."""
    if not isinstance(request.prompt, str):
        return (
            "an endpoint gives log-probabilities only after plain prompts. "
            "Set `chat = false`, or use a checkpoint."
        )
    if request.top:
        return (
            "an endpoint gives no ids of its likeliest tokens, which this metric compares. Use a checkpoint."
        )
    return None


class LogprobServer:
    """A server, as it answers log-probability requests. Call `probe` first."""

    def __init__(self, caller: Caller, model_name: str) -> None:
        self._caller = caller
        self._model_name = model_name
        self._before_documents = ""

    async def probe(self) -> None:
        """Raises `Unsupported` unless the server gives each token of a prompt its own log-probability."""
        advice = "Use a checkpoint, or a server that does, such as vLLM or SGLang."
        try:
            first, second = [await self._echo(PROBE + ending) for ending in PROBE_ENDINGS]
        except ModelError as error:
            raise Unsupported(
                f"the server gives no log-probabilities of a prompt: {error}. {advice}"
            ) from None
        if not _are_lined_up(first, second):
            raise Unsupported(
                "the server does not line its log-probabilities up with their tokens, as llama-cpp-python "
                f"does not for a model with no start token. {advice}"
            )
        first_token = first[0].text.strip()
        adds_no_start_token = bool(first_token) and PROBE.startswith(first_token)
        self._before_documents = "\n" if adds_no_start_token else ""
        if self._caller.short_request is None:
            self._caller.short_request = Post(PATH, self._body(PROBE))

    def unsent(self, request: Request) -> list[str]:
        is_document = not request.prompt
        return [START_TOKEN] if is_document and self._before_documents else []

    async def score(self, request: Request) -> Reply:
        assert isinstance(request.prompt, str)
        is_document = not request.prompt
        prompt = request.prompt or self._before_documents
        whole_texts = [_join(prompt, text, request.verbatim) for text in request.continuations]
        echoes = [await self._echo(text) for text in whole_texts]

        # As in lm-eval, the whitespace at the end of a verbatim prompt is scored with the continuation.
        context = prompt.rstrip() if request.verbatim and not is_document else prompt
        context_tokens = await self._echo(context) if context else []
        context_length = min(_shared_length(context_tokens, tokens) for tokens in echoes)
        if is_document:
            # The server's start token is context too.
            context_length = max(context_length, 1)
            _check_window(max(map(len, echoes)) - context_length, request.window)

        scores = {}
        for continuation, whole_text, tokens in zip(request.continuations, whole_texts, echoes, strict=True):
            scores[continuation] = _token_scores(continuation, whole_text, tokens, context_length)
        return Reply(
            prompt_tokens=context_length,
            logprobs={continuation: sum(scored["logprobs"]) for continuation, scored in scores.items()},
            tokens=scores if request.per_token else None,
        )

    def _body(self, text: str) -> dict[str, Any]:
        return {
            "model": self._model_name,
            "prompt": text,
            # To some servers, a budget of 0 means no limit.
            "max_tokens": 1,
            "temperature": 0,
            "echo": True,
            "logprobs": 1,
        }

    async def _echo(self, text: str) -> list[Token]:
        """The text's tokens, without the one that the server generates after them."""
        response, _ = await self._caller.call(PATH, self._body(text), partial(parse, EchoResponse))
        logprobs = response.choices[0].logprobs or Logprobs()
        usage = response.usage or Usage()
        tokens = list(map(Token, logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs))
        generated = 1 if usage.completion_tokens is None else usage.completion_tokens
        tokens = tokens[: max(0, len(tokens) - generated)]
        # A start token may be counted and not echoed.
        fewer_than_counted = (usage.prompt_tokens or 0) - len(tokens) > 1
        if not tokens or fewer_than_counted or _stops_short(tokens, text):
            raise ModelError("it did not echo all of the prompt's tokens")
        return tokens


def _are_lined_up(first: Sequence[Token], second: Sequence[Token]) -> bool:
    """Whether two echoes agree on the likeliest token at the first position where their own tokens differ.

    They must, since what is likeliest at a position cannot depend on the token that stands there. If they do
    not, the server has shifted its log-probabilities by one position.
    """
    position = _shared_length(first, second)
    if position >= min(len(first), len(second)):
        return False
    first_top, second_top = first[position].top, second[position].top
    if not first_top or not second_top:
        return False
    first_best = max(first_top, key=first_top.__getitem__)
    second_best = max(second_top, key=second_top.__getitem__)
    difference = abs(first_top[first_best] - second_top[second_best])
    return first_best == second_best and difference <= BATCH_NOISE


def _join(prompt: str, continuation: str, verbatim: bool) -> str:
    """One text, with a space at the join unless there is whitespace there already."""
    if verbatim or not prompt or prompt[-1].isspace() or continuation[0].isspace():
        return prompt + continuation
    return f"{prompt} {continuation}"


def _check_window(length: int, window: int | None) -> None:
    if window and length > window:
        raise ModelError(
            f"the text's {length} tokens are more than the window of {window}, and an "
            "endpoint reads a text only whole. Shorten the text, or use a checkpoint."
        )


def _shared_length(first: Sequence[Token], second: Sequence[Token]) -> int:
    """How many tokens the two have in common, from the start."""
    length = 0
    for token, other in zip(first, second, strict=False):
        if token.text != other.text:
            break
        length += 1
    return length


def _stops_short(tokens: Sequence[Token], text: str) -> bool:
    """Whether the tokens leave out the end of the text. Only letters and digits in ASCII are sure to show."""
    left_over = text[_token_ends(tokens, text)[-1] :]
    return re.search("[A-Za-z0-9]", left_over) is not None


def _token_ends(tokens: Sequence[Token], text: str) -> list[int]:
    """Where each token ends in the text.

    Servers lose the spaces of some tokens, and give U+FFFD for a token that is part of a character. So each
    token is looked for a little way ahead. One that is not found ends where the one before it did.
    """
    ends = []
    end = 0
    lost_in_a_row = 0
    for token in tokens:
        piece = token.text if text.startswith(token.text, end) else token.text.strip(" \ufffd")
        look_ahead = CHARACTERS_PER_LOST_TOKEN * (lost_in_a_row + 1)
        start = text.find(piece, end, end + len(piece) + look_ahead)
        if piece and start >= 0:
            end = start + len(piece)
            lost_in_a_row = 0
        else:
            lost_in_a_row += 1
        ends.append(end)
    return ends


def _token_scores(
    continuation: str, whole_text: str, tokens: Sequence[Token], context_length: int
) -> TokenScores:
    """The scores of the tokens after the context. `tokens` are those of `whole_text`."""
    scored = tokens[context_length:]
    logprobs = [token.logprob for token in scored if token.logprob is not None]
    if not scored or len(logprobs) < len(scored):
        raise ModelError("the server gave no log-probability for a token of the text")

    # Ends are counted from the start of the continuation, and the last token ends with it.
    offset = len(whole_text) - len(continuation)
    ends = [max(0, end - offset) for end in _token_ends(tokens, whole_text)[context_length:-1]]
    ends.append(len(continuation))
    greedy = all(
        logprob >= max((token.top or {}).values(), default=0)
        for token, logprob in zip(scored, logprobs, strict=True)
    )
    return {"ends": ends, "logprobs": logprobs, "greedy": greedy}
