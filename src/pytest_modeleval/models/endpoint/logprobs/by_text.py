"""Scores requests as text, through a server that can echo a prompt's tokens with their scores.

To score a continuation, the prompt and the continuation are sent as one text, and the prompt is sent alone
too. The tokens that the two echoes share are the context, and the rest belong to the continuation:

    "It is"        ->  <s>  It  _is
    "It is red"    ->  <s>  It  _is  _red      so "red" has the log-probability of `_red`

A token may span the join. The context then ends before that token for every continuation of the request, so
that all of them are scored from the same place.

After an empty prompt, a continuation is a whole document. The first token of a text has no log-probability,
so something must stand before it: the server's start token or, if it adds none, a line break. Neither is sure
to be what a checkpoint puts there, so such a run's documents are never compared with a checkpoint's.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint.logprobs.echo import BATCH_NOISE, PATH, Token, echo_body, read_echoes
from pytest_modeleval.models.endpoint.request_bodies import Unsupported
from pytest_modeleval.models.endpoint.retries import FEW_TRIES, TRIES, Caller, Post
from pytest_modeleval.records import Reply, Request
from pytest_modeleval.tokens import TokenScores

PROBE = "one two three four five six"
PROBE_ENDINGS = (" seven", " apples")
START_TOKEN = "start token"
"""In `Identity.unsent`, where a line break had to stand before each document instead."""
CHARACTERS_PER_LOST_TOKEN = 4
"""How far to look ahead for a token's text, for itself and for each token before it that was not found."""


class ByText:
    """Call `probe` first."""

    def __init__(self, caller: Caller, model_name: str) -> None:
        self._caller = caller
        self._model_name = model_name
        self.takes_many_prompts = False
        self.adds_start_token = True

    async def probe(self, advice: str) -> None:
        """Raises `Unsupported` unless the server gives each token of a prompt its own log-probability."""
        texts = [PROBE + ending for ending in PROBE_ENDINGS]
        try:
            first, second = await self._echo_all(texts)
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
        self.adds_start_token = not (first_token and PROBE.startswith(first_token))
        if self._caller.short_request is None:
            self._caller.short_request = Post(PATH, echo_body(self._model_name, [PROBE]))
        with suppress(ModelError):
            await self._echo(texts, FEW_TRIES)
            self.takes_many_prompts = True

    async def score(self, requests: Sequence[Request]) -> list[Reply]:
        all_texts = [self._texts_of(request) for request in requests]
        distinct = list(dict.fromkeys(text for context, wholes in all_texts for text in (*wholes, context)))
        distinct = [text for text in distinct if text]
        echoes = dict(zip(distinct, await self._echo_all(distinct), strict=True))
        return [_reply(request, *texts, echoes) for request, texts in zip(requests, all_texts, strict=True)]

    def _texts_of(self, request: Request) -> tuple[str, list[str]]:
        """The context alone, and the prompt with each continuation."""
        assert isinstance(request.prompt, str)
        prompt = request.prompt or ("" if self.adds_start_token else "\n")
        # As in lm-eval, the whitespace at the end of a verbatim prompt is scored with the continuation.
        context = prompt.rstrip() if request.verbatim and request.prompt else prompt
        return context, [_join(prompt, text, request.verbatim) for text in request.continuations]

    async def _echo_all(self, texts: Sequence[str]) -> list[list[Token]]:
        if self.takes_many_prompts:
            return await self._echo(texts)
        return [tokens for text in texts for tokens in await self._echo([text])]

    async def _echo(self, texts: Sequence[str], tries: int = TRIES) -> list[list[Token]]:
        """The tokens of each text, in one exchange."""
        body = echo_body(self._model_name, texts)
        echoes, _ = await self._caller.call(PATH, body, partial(read_echoes, len(texts)), tries)
        if any(map(_stops_short, echoes, texts)):
            raise ModelError("it did not echo all of the prompt's tokens")
        return echoes


def _reply(request: Request, context: str, wholes: Sequence[str], echoes: Mapping[str, list[Token]]) -> Reply:
    context_length = min(_shared_length(echoes.get(context, []), echoes[whole]) for whole in wholes)
    if not request.prompt:
        # The server's start token is context too.
        context_length = max(context_length, 1)
        _check_window(max(len(echoes[whole]) for whole in wholes) - context_length, request.window)

    scores = {}
    for continuation, whole in zip(request.continuations, wholes, strict=True):
        scores[continuation] = _token_scores(continuation, whole, echoes[whole], context_length)
    return Reply(
        prompt_tokens=context_length,
        logprobs={continuation: sum(scored["logprobs"]) for continuation, scored in scores.items()},
        tokens=scores if request.per_token else None,
    )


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
            f"the text's {length} tokens are more than the window of {window}, and only token ids can "
            "be cut into windows. Name the model's tokenizer with --modeleval-tokenizer, or shorten the text."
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
    return {"ends": ends, "logprobs": logprobs, "greedy": all(token.is_likeliest for token in scored)}
