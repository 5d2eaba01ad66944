"""Scores requests as token ids, so that a server scores the very tokens that a checkpoint would.

`find_route` tries the routes that a server may have, and takes the first whose answers hold together. Then
two things are checked, as either would give wrong numbers that look right:

- The ids must mean to the server what they mean to our tokenizer. It is asked to spell a sample of them.
- The numbers must be log-probabilities. vLLM can be set to give logits under that name.
"""

import asyncio
import os.path
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from pytest_modeleval.errors import ModelError, RunStopped, brief
from pytest_modeleval.models.checkpoint.encoded import Encoded, PassageScores, joined_scores
from pytest_modeleval.models.endpoint.connection import BESIDE, Denied
from pytest_modeleval.models.endpoint.logprobs import echo
from pytest_modeleval.models.endpoint.logprobs.llama_cpp import LlamaCpp
from pytest_modeleval.models.endpoint.logprobs.routes import Echo, Passage, Route, Sglang, Vllm
from pytest_modeleval.models.endpoint.logprobs.tokenizer import ServedTokenizer
from pytest_modeleval.models.endpoint.names import Listing, read_listing
from pytest_modeleval.models.endpoint.request_bodies import Unsupported
from pytest_modeleval.models.endpoint.retries import FEW_TRIES, TRIES, Caller, Post, unread
from pytest_modeleval.records import LogprobMethod, Reply, Request

LIKELIEST = 20
"""How many of the likeliest tokens a server must list, to be of use to drift."""
SPELT_TOKENS = 48
"""How many tokens, spread over the vocabulary, the server is asked to spell."""
TOKENS_AT_ONCE = 8192
"""Windows of documents go to the server in exchanges of about so many tokens."""
TOKENS_AFTER_WINDOW = 2
"""Beyond a window's inputs, a server needs room for the last target, and for one token that it writes."""


class ByIds:
    def __init__(self, route: Route, tokenizer: ServedTokenizer, context: int | None) -> None:
        self._route = route
        self._tokenizer = tokenizer
        self.takes_many_prompts = route.takes_many_prompts
        self.context = context
        """The most tokens that the server takes, if it says."""

    async def probe(self) -> LogprobMethod:
        """Raises `Unsupported` if the tokenizer is not the server's, or its numbers are wrong."""
        await self._check_tokenizer()
        passage = _probe_passage(self._tokenizer)
        [scores] = await self._route.score([passage])
        self._check_are_logprobs(scores)

        scored_tokens: Literal["own", "likeliest", "any"] = "own"
        if self._route.gives_ids_of_likeliest:
            with suppress(ModelError):
                [scores] = await self._route.score([passage._replace(top=LIKELIEST)])
                self._check_are_logprobs(scores)
                scored_tokens = "likeliest"
        if scored_tokens == "likeliest" and await self._scores_any_token(passage, scores):
            scored_tokens = "any"
        self._route.may_score_any_token = scored_tokens == "any"
        self._route.tries = TRIES
        probe = self._tokenizer.prompter.probe()
        return LogprobMethod(route=self._route.name, tokenizer=probe, tokens=scored_tokens)

    async def score(self, requests: Sequence[Request]) -> list[Reply]:
        all_encoded = [self._tokenizer.prompter.encode(request) for request in requests]
        all_scores: list[PassageScores] = []
        for exchange in _exchanges(all_encoded):
            all_scores += await self._route.score(exchange)

        replies = []
        unused = iter(all_scores)
        for request, encoded in zip(requests, all_encoded, strict=True):
            scores = [next(unused) for _ in encoded.passages()]
            logprobs, tokens = joined_scores(request.continuations, encoded, scores)
            replies.append(
                Reply(prompt_tokens=len(encoded.prompt), output_tokens=0, logprobs=logprobs, tokens=tokens)
            )
        return replies

    async def _check_tokenizer(self) -> None:
        name, ids = self._tokenizer.name, self._tokenizer.telling_tokens(SPELT_TOKENS)
        advice = "Name the tokenizer of the model that it serves with --modeleval-tokenizer."
        try:
            theirs = _without_spaces(await self._route.spell(ids))
        except ModelError as error:
            raise Unsupported(f"the server cannot read the token ids of {name}: {error}. {advice}") from None
        ours = _without_spaces(map(self._tokenizer.spell, ids))
        # Some servers spell a special token as nothing.
        without_special = _without_spaces(map(self._tokenizer.spell, self._tokenizer.without_special(ids)))
        if theirs not in (ours, without_special):
            same = len(os.path.commonprefix([ours, theirs]))  # noqa: RUF071
            raise Unsupported(
                f"{name} is not the server's tokenizer: the ids of {brief(ours[same:])} are "
                f"{brief(theirs[same:])} to the server. {advice}"
            )

    def _check_are_logprobs(self, scores: PassageScores) -> None:
        total = np.exp(scores.top_logprobs.clip(max=1)).sum(axis=1)
        # The probe's text is nonsense, so no model is sure of it.
        if scores.logprobs.max() > 0 or scores.logprobs.min() == 0 or total.max() > 1.01:
            raise Unsupported(
                "the numbers that the server gives are not a model's log-probabilities. "
                "For vLLM, leave out --logprobs-mode."
            )

    async def _scores_any_token(self, passage: Passage, scores: PassageScores) -> bool:
        """Asks for the server's own likeliest tokens in reverse, whose log-probabilities `scores` has."""
        if not self._route.may_score_any_token:
            return False
        asked = passage._replace(top=LIKELIEST, at_ids=scores.top_ids[:, ::-1])
        try:
            [answer] = await self._route.score([asked])
        except (ModelError, RunStopped):
            return False
        return bool(np.abs(answer.at_logprobs[:, ::-1] - scores.top_logprobs).max() <= echo.BATCH_NOISE)


async def find_route(caller: Caller, model_name: str, tokenizer: ServedTokenizer) -> ByIds | None:
    """None if the server scores no token ids."""
    # Loading it takes seconds, in which other requests should go on.
    passage = await asyncio.to_thread(_probe_passage, tokenizer)
    routes, context = await _possible_routes(caller, model_name, tokenizer)
    for route in routes:
        route.tries = FEW_TRIES
        try:
            await route.score([passage, passage._replace(targets=passage.targets[:1])])
        except (ModelError, RunStopped):
            # A gateway may answer for a path that it does not pass on with a 401, or with a redirect.
            continue
        if caller.short_request is None:
            caller.short_request = Post(echo.PATH, echo.completion_body(model_name, [passage.context]))
        return ByIds(route, tokenizer, context)
    return None


def problem_with_ids(request: Request, tokenizer: ServedTokenizer, context: int | None) -> str | None:
    """Why the request cannot be scored as a checkpoint would score it, if it cannot.

    A window is never made smaller to fit, since that changes a perplexity.
    """
    try:
        encoded = tokenizer.prompter.encode(request)
    except ModelError as error:
        return str(error)
    longest = max(len(passage.ids) for passage in _passages(encoded)) - 1
    room = context and context - TOKENS_AFTER_WINDOW
    if encoded.window:
        room = min(room or tokenizer.trained_context, tokenizer.trained_context)
    if room is None or longest <= room:
        return None
    if encoded.window:
        return (
            f"{longest} tokens of the text are to be read at once, and the served model has room for {room}. "
            f"Set a window of at most {room}, for the baseline too, or give the server a longer context."
        )
    return (
        f"the prompt and its text to score have {longest + 1} tokens, and do not fit the server's context of "
        f"{context} with one to spare. Shorten them, or give the server a longer context."
    )


async def _possible_routes(
    caller: Caller, model_name: str, tokenizer: ServedTokenizer
) -> tuple[list[Route], int | None]:
    """The routes to try, the best first, and the server's context if it says."""
    listing = Listing()
    with suppress(ModelError, Denied, LookupError, TypeError):
        listing = read_listing((await caller.call("/models", None, unread, FEW_TRIES)).value)
    if listing.owner == "llamacpp":
        slots, context = 1, None
        with suppress(ModelError, Denied, LookupError, TypeError):
            properties, _ = await caller.call(f"{BESIDE}/props", None, unread, FEW_TRIES)
            slots, context = properties["total_slots"], properties["default_generation_settings"]["n_ctx"]
        letter = _probe_passage(tokenizer).context[0]
        return [LlamaCpp(caller, model_name, slots or 1, tokenizer.is_whole, letter)], context or None

    base, bases = listing.base(model_name), set(listing.names) - set(listing.base_by_adapter)
    routes: list[Route] = [Vllm(caller, model_name), Echo(caller, model_name)]
    if listing.owner == "sglang":
        routes = [Echo(caller, model_name)]
        # Its own route takes no name, so it is used only where it is sure to reach this very model.
        adapter = listing.adapter(model_name)
        if bases == {base} and (adapter or model_name == base):
            routes.insert(0, Sglang(caller, model_name, adapter))
    return routes, listing.context_by_name.get(base)


def _without_spaces(pieces: Iterable[str]) -> str:
    """A token's leading space is kept in some places, and lost in others."""
    return re.sub(r"[\s▁]", "", "".join(pieces))


def _probe_passage(tokenizer: ServedTokenizer) -> Passage:
    """A few letters with low ids, which any model has, so that even a wrong tokenizer finds the route."""
    letters = tokenizer.lowest_letters(12)
    # Out of order, or a model would know the alphabet.
    shuffled = (*letters[::5], *letters[3::4], *letters[1::7])
    return Passage(shuffled[:2], shuffled[2:])


def _passages(encoded: Encoded) -> list[Passage]:
    passages = []
    for passage in encoded.passages():
        # The inputs end with all of the targets but the last.
        context = encoded.prompt[:-1] + passage.inputs[: len(passage.inputs) - len(passage.targets) + 1]
        passages.append(Passage(context, passage.targets, passage.top, passage.at_ids))
    return passages


def _exchanges(all_encoded: Sequence[Encoded]) -> Iterator[list[Passage]]:
    """The passages of these requests, in order. Only documents may need more than one exchange."""
    exchange: list[Passage] = []
    tokens = 0
    for encoded in all_encoded:
        for passage in _passages(encoded):
            if encoded.window and tokens >= TOKENS_AT_ONCE:
                yield exchange
                exchange, tokens = [], 0
            exchange.append(passage)
            tokens += len(passage.ids)
    yield exchange
