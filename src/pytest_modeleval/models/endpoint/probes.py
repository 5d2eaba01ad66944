"""Finds out with short prompts how to ask a server, and whether it does what it is asked.

Many servers accept what they then ignore. That shows in their replies or their token counts.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_modeleval.errors import ModelError, RunStopped, nearest
from pytest_modeleval.models.endpoint import wire
from pytest_modeleval.models.endpoint.connection import Denied, Rejected
from pytest_modeleval.models.endpoint.dialect import (
    Dialect,
    Unsupported,
    body_of,
    negotiate,
    path_of,
    spellings,
)
from pytest_modeleval.models.endpoint.patience import Caller
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Prompt, Request

PROBE = "Here is a list of twenty unrelated words, picked at random:"
PUZZLE = "Which is larger, 17 times 23 or 19 times 21? Reply with one word."
WORD = "The"
NO_MODEL = "no-model-has-this-name"
SHORT_BUDGET, PUZZLE_BUDGET = 24, 1024
LONG_CHARACTERS, LONG_TOKENS = 1000, 250
"""No server's context is too short for a prompt under both."""


class Probed:
    """A server, as it answers the requests that have the same settings as `like`."""

    dialect: Dialect

    def __init__(self, caller: Caller, model: str, like: Request) -> None:
        self._caller, self._model, self._like = caller, model, like
        self._budget = min(SHORT_BUDGET, like.decoding.max_new_tokens)
        self._tokens: int | None = None
        """Its count for `PROBE`."""
        self._fits = (LONG_CHARACTERS, LONG_TOKENS)

    async def learn(self) -> None:
        """Find the dialect. Raises `Unsupported`, or `Rejected` if there is none."""
        like = self._like

        async def send(dialect: Dialect) -> None:
            self._tokens = (await self._ask(dialect=dialect)).prompt_tokens

        try:
            self.dialect = await negotiate(like, send)
        except (Rejected, Unsupported):
            if self._budget == like.decoding.max_new_tokens:
                raise
            # Some servers reject a budget that leaves no room for reasoning.
            self._budget = like.decoding.max_new_tokens
            self.dialect = await negotiate(like, send)
        short = self._request()
        self._caller.short_request = (path_of(short), body_of(short, self._model, self.dialect))
        if isinstance(like.prompt, str):
            await self._check_untemplated()
        elif like.decoding.thinking is not None:
            await self._learn_thinking()
        if like.tools:
            await self._check_tools()
        if like.decoding.temperature:
            await self._check_sampling()

    async def check_whole(self, request: Request, tokens: int | None) -> None:
        """Raise `ModelError` if the server cut a long prompt, so that its two halves have more tokens."""
        text, short = _text_of(request.prompt), self._tokens
        known_to_fit = len(text) <= self._fits[0] and (tokens or 0) <= self._fits[1]
        if known_to_fit or not (tokens and short) or tokens <= short:
            return
        middle = len(text) // 2
        with suppress(Rejected):
            halves = [(await self._ask(half)).prompt_tokens or 0 for half in (text[:middle], text[middle:])]
            if sum(halves) - 2 * short > tokens:
                raise ModelError(f"the server cut the prompt to {tokens} tokens. Give it a longer context.")
        self._fits = (max(len(text), self._fits[0]), max(tokens, self._fits[1]))

    def _request(self, text: str = PROBE, seed: int = 0, **changes: Any) -> Request:
        like = self._like
        prompt = text if isinstance(like.prompt, str) else [{"role": "user", "content": text}]
        return Request(
            prompt, like.decoding.model_copy(update={"max_new_tokens": self._budget} | changes), seed
        )

    async def _send(self, request: Request, dialect: Dialect) -> wire.Said:
        said, _ = await self._caller.call(path_of(request), body_of(request, self._model, dialect), wire.read)
        return said

    async def _ask(self, text: str = PROBE, dialect: Dialect | None = None, **changes: Any) -> wire.Said:
        return await self._send(self._request(text, **changes), dialect or self.dialect)

    async def _counts_tokens(self) -> bool:
        return bool(self._tokens) and (await self._ask(f"{PROBE} {PROBE}")).prompt_tokens != self._tokens

    async def _check_untemplated(self) -> None:
        # One word is at most a start token, a space and itself.
        if (
            self._tokens
            and (tokens := (await self._ask(WORD)).prompt_tokens or 0) > 3
            and tokens < self._tokens
        ):
            raise Unsupported(
                f"the server puts a chat template around plain prompts: one word became {tokens} tokens. "
                "Remove `chat = false`, or serve the model without a template."
            )

    async def _learn_thinking(self) -> None:
        wanted = self._like.decoding.thinking
        why = "the model has no thinking mode" if wanted else "the model reasons anyway"
        for way in range(len(spellings(self._like)["thinking"])):
            dialect = {**self.dialect, "thinking": way}
            try:
                said = await self._ask(dialect=dialect)
                if wanted:
                    honoured = await self._thinks(dialect, said)
                else:
                    honoured = not await self._reasons_anyway(dialect, said)
            except Rejected as error:
                why = str(error) if way == 0 else why
                continue
            if honoured:
                self.dialect, self._tokens = dialect, said.prompt_tokens
                return
        raise Unsupported(
            f"the server does not honour thinking = {json.dumps(wanted)}: {why}. Remove it from the suite. "
            'If the server has a switch of its own, set that, as in extra = { reasoning_effort = "low" }.'
        )

    async def _thinks(self, dialect: Dialect, said: wire.Said) -> bool:
        """Whether the switch changes the prompt, or the model reasons. With no counts, we cannot know."""
        if said.reasoned(self._like) or not await self._counts_tokens():
            return True
        with suppress(Rejected):
            if (await self._ask(dialect=dialect, thinking=False)).prompt_tokens != said.prompt_tokens:
                return True
        # Where the template always opens the reasoning, only its end shows it.
        budget = min(PUZZLE_BUDGET, self._like.decoding.max_new_tokens)
        return (await self._ask(PUZZLE, dialect, max_new_tokens=budget)).reasoned(self._like)

    async def _reasons_anyway(self, dialect: Dialect, said: wire.Said) -> bool:
        if said.cut_off and not said.reasoned(self._like):
            # Where the template always opens the reasoning, only its end shows it.
            with suppress(ModelError):
                said = await self._ask(PUZZLE, dialect, max_new_tokens=PUZZLE_BUDGET)
        return said.reasoned(self._like)

    async def _check_tools(self) -> None:
        """The model sees the tools only if a longer description makes its prompt longer."""
        advice = "Serve the model with a chat template that has tools, and with tool calls turned on."
        first, *others = tools = self._like.tools
        longer = f"{first['function'].get('description', '')} {PROBE}"
        counts = set()
        for offered in (tools, (first | {"function": first["function"] | {"description": longer}}, *others)):
            try:
                counts.add(
                    (await self._send(replace(self._request(), tools=offered), self.dialect)).prompt_tokens
                )
            except ModelError as error:
                raise Unsupported(f"the server rejects the suite's tools: {error}. {advice}") from None
        if len(counts) == 1 and await self._counts_tokens():
            raise Unsupported(
                f"the server drops the suite's tools: their text adds no token to the prompt. {advice}"
            )

    async def _check_sampling(self) -> None:
        """An ignored sampling setting shows at extreme values."""
        decoding = self._like.decoding
        # The suite's cuts are widened, not turned off: the server may reject the value for off.
        hot: dict[str, Any] = {"top_p": max(decoding.top_p, 0.99), "top_k": decoding.top_k and 40}
        hot |= {"temperature": 1.5, "min_p": 0.0, "max_new_tokens": max(self._budget, SHORT_BUDGET)}

        async def outputs(enough: int, among: int, **cut: Any) -> set[str]:
            found: set[str] = set()
            for seed in range(1, among + 1):
                if len(found) < enough:
                    found.add((await self._ask(seed=seed, **hot | cut)).output)
            return found

        try:
            found = await outputs(2, among=5)
        except Rejected:
            hot["temperature"] = 1.0
            found = await outputs(2, among=5)
        # Hidden reasoning may use up the budget, and leave nothing to compare.
        if len(found) < 2 and found != {""}:
            raise Unsupported(
                "the server does not sample: five seeds at a high temperature gave the same reply. "
                "Turn sampling on in the server, or set temperature = 0."
            )
        for name in ("top_k", "min_p"):
            if getattr(decoding, name) and len(await outputs(3, among=3, **{name: 1})) == 3:
                raise Unsupported(
                    f"the server ignores {name}: set to 1, it still gave three different replies. "
                    f"Remove {name} from the suite, or use a server that honours it."
                )


async def check_name(caller: Caller, model: str, listed: Sequence[str]) -> None:
    """Refuse a name that works but is not listed, if any other name works too."""
    if not listed or model in listed or not caller.short_request:
        return
    path, body = caller.short_request
    with suppress(ModelError, Denied):
        await caller.call(path, body | {"model": NO_MODEL}, type, tries=2)
        raise RunStopped(
            f"it serves no model named {model!r}, and answers to any name. {nearest(model, listed)}"
        )


def _text_of(prompt: Prompt) -> str:
    """What any chat template shows of a prompt."""
    if isinstance(prompt, str):
        return prompt
    return "\n".join(without_reasoning(str(message["content"] or "")).strip() for message in prompt)
