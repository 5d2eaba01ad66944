"""Finds out with short prompts how to ask a server for text, and whether it does what it is asked.

Many servers accept what they then ignore. Each probe looks for a sign of that, in replies or token counts:

    what was asked for         the sign that it is ignored
    a plain prompt             one word comes to more than three tokens, so a chat template was added
    `thinking = true`          the prompt is as long as with `false`, and the model does not reason
    `thinking = false`         the model reasons
    tools                      a longer description of a tool makes the prompt no longer
    a temperature              five seeds give one reply
    `top_k` or `min_p`         at 1, which leaves one token to choose from, three seeds give three replies
    the start of a reply       see `prefill`
    all of a long prompt       its two halves come to more tokens than the whole

Where a server counts no tokens, the signs that need counts cannot be seen, and it is believed.
"""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint import prefill
from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.models.endpoint.generation import Generator
from pytest_modeleval.models.endpoint.request_bodies import (
    REASONING_EFFORT,
    USUAL,
    Dialect,
    Unsupported,
    body_of,
    negotiate,
    path_of,
    prefill_of,
    spellings,
    unsent_settings,
)
from pytest_modeleval.models.endpoint.responses import Completion, read_completion
from pytest_modeleval.models.endpoint.retries import Caller, Post
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Prompt, Reply, Request

PROBE = "Here is a list of twenty unrelated words, picked at random:"
"""It can go on in many ways, so sampled replies to it differ."""
PROBE_BUDGET = 24
PUZZLE = "Which is larger, 17 times 23 or 19 times 21? Reply with one word."
"""A model that can reason will do so for this, and soon finish."""
PUZZLE_BUDGET = 1024
WORD = "The"
MOST_TOKENS_OF_WORD = 3
"""A start token, a space and the word itself."""

# No server's context is too short for a prompt that is within both of these.
SAFE_CHARACTERS = 1000
SAFE_TOKENS = 250


class TextServer:
    """A server, as it generates text for requests with the same settings as `example`. Call `probe` first."""

    dialect: Dialect
    _generator: Generator

    def __init__(self, caller: Caller, model_name: str, example: Request) -> None:
        self._caller = caller
        self._model_name = model_name
        self._example = example
        self._budget = min(PROBE_BUDGET, example.decoding.max_new_tokens)
        self._probe_tokens: int | None = None
        """The server's count of prompt tokens for `PROBE`."""
        self._characters_that_fit = SAFE_CHARACTERS
        self._tokens_that_fit = SAFE_TOKENS

    async def probe(self) -> None:
        """Find the dialect, and check the settings. Raises `Unsupported`, or `Rejected` if none works."""
        example = self._example
        await self._find_dialect()
        short = self._request()
        self._caller.short_request = Post(path_of(short), body_of(short, self._model_name, self.dialect))
        if isinstance(example.prompt, str):
            await self._check_no_template()
        elif example.decoding.thinking is not None:
            await self._find_thinking_switch()
        if example.tools:
            await self._check_tools()
        if example.decoding.temperature:
            await self._check_sampling()
        repeats_prefill = False
        if prefill_of(example) is not None:
            question = self._request(prefill.QUESTION, max_new_tokens=max(self._budget, PROBE_BUDGET))
            self.dialect, repeats_prefill = await prefill.find_prefilling(
                question, self.dialect, self._send, await self._counts_tokens()
            )
        self._generator = Generator(self._caller, self._model_name, self.dialect, repeats_prefill)

    async def generate(self, request: Request) -> Reply:
        reply = await self._generator.generate(request)
        await self._check_prompt_was_not_cut(request, reply.prompt_tokens)
        return reply

    def unsent(self, request: Request) -> list[str]:
        return unsent_settings(request, self.dialect)

    async def _check_prompt_was_not_cut(self, request: Request, prompt_tokens: int | None) -> None:
        """Raise `ModelError` if the server counted fewer tokens in a long prompt than in its two halves.

        This costs two requests, so it is done only for a prompt that is longer than any before it.
        """
        # A count that is absent, or no more than a short prompt's, says nothing of the prompt's length.
        if not prompt_tokens or not self._probe_tokens or prompt_tokens <= self._probe_tokens:
            return
        text = _text_of(request.prompt)
        if len(text) <= self._characters_that_fit and prompt_tokens <= self._tokens_that_fit:
            return
        middle = len(text) // 2
        with suppress(Rejected):
            tokens_in_halves = 0
            for half in (text[:middle], text[middle:]):
                completion = await self._ask(half)
                # Taking off the probe's count more than makes up for the template around each half.
                tokens_in_halves += (completion.prompt_tokens or 0) - self._probe_tokens
            if tokens_in_halves > prompt_tokens:
                raise ModelError(
                    f"the server cut the prompt to {prompt_tokens} tokens. Give it a longer context."
                )
        self._characters_that_fit = max(self._characters_that_fit, len(text))
        self._tokens_that_fit = max(self._tokens_that_fit, prompt_tokens)

    def _request(self, text: str = PROBE, seed: int = 0, **settings: Any) -> Request:
        """A request like the example, with this text and these settings, a small budget, and no tools."""
        is_plain = isinstance(self._example.prompt, str)
        prompt: Prompt = text if is_plain else [{"role": "user", "content": text}]
        decoding = self._example.decoding.model_copy(update={"max_new_tokens": self._budget} | settings)
        return Request(prompt, decoding, seed)

    async def _send(self, request: Request, dialect: Dialect) -> Completion:
        body = body_of(request, self._model_name, dialect)
        completion, _ = await self._caller.call(path_of(request), body, read_completion)
        return completion

    async def _ask(self, text: str = PROBE, dialect: Dialect | None = None, **settings: Any) -> Completion:
        return await self._send(self._request(text, **settings), dialect or self.dialect)

    async def _counts_tokens(self) -> bool:
        """Some servers report no count, and some the same one for any prompt."""
        if not self._probe_tokens:
            return False
        twice_as_long = await self._ask(f"{PROBE} {PROBE}")
        return twice_as_long.prompt_tokens != self._probe_tokens

    async def _find_dialect(self) -> None:
        try:
            self.dialect = await self._negotiate()
        except (Rejected, Unsupported):
            full_budget = self._example.decoding.max_new_tokens
            if self._budget == full_budget:
                raise
            # Some servers reject a budget that leaves no room for reasoning.
            self._budget = full_budget
            self.dialect = await self._negotiate()

    async def _negotiate(self) -> Dialect:
        try:
            return await self._negotiate_beside({})
        except Unsupported:
            if self._example.decoding.thinking is False:
                # OpenAI's models take sampling settings only while they do not reason.
                with suppress(Rejected, Unsupported):
                    return await self._negotiate_beside({"thinking": REASONING_EFFORT})
            raise

    async def _negotiate_beside(self, fixed: Dialect) -> Dialect:
        async def send(dialect: Dialect) -> None:
            completion = await self._ask(dialect={**dialect, **fixed})
            self._probe_tokens = completion.prompt_tokens

        return {**await negotiate(self._example, send), **fixed}

    async def _check_no_template(self) -> None:
        if not self._probe_tokens:
            return
        tokens = (await self._ask(WORD)).prompt_tokens or 0
        # A count that is no less than that of the longer `PROBE` is not a real one.
        if MOST_TOKENS_OF_WORD < tokens < self._probe_tokens:
            raise Unsupported(
                f"the server puts a chat template around plain prompts: one word became {tokens} tokens. "
                "Remove `chat = false`, or serve the model without a template."
            )

    async def _find_thinking_switch(self) -> None:
        """Add to the dialect the first spelling of `thinking` that the server both takes and honours."""
        wanted = self._example.decoding.thinking
        why_not = "the model has no thinking mode" if wanted else "the model reasons anyway"
        for spelling in range(len(spellings(self._example)["thinking"])):
            dialect = {**self.dialect, "thinking": spelling}
            try:
                completion = await self._ask(dialect=dialect)
                if wanted:
                    honoured = await self._turns_thinking_on(dialect, completion)
                else:
                    honoured = await self._turns_thinking_off(dialect, completion)
            except Rejected as error:
                if spelling == USUAL:
                    why_not = str(error)
                continue
            if honoured:
                self.dialect = dialect
                self._probe_tokens = completion.prompt_tokens
                return
        raise Unsupported(
            f"the server does not honour thinking = {json.dumps(wanted)}: {why_not}. "
            "Remove it from the suite. "
            'If the server has a switch of its own, set that, as in extra = { reasoning_effort = "low" }.'
        )

    async def _turns_thinking_on(self, dialect: Dialect, completion: Completion) -> bool:
        """Whether the model reasons, or the switch changes the prompt. With no counts, we assume so."""
        if completion.has_reasoned(self._example) or not await self._counts_tokens():
            return True
        with suppress(Rejected):
            switched_off = await self._ask(dialect=dialect, thinking=False)
            if switched_off.prompt_tokens != completion.prompt_tokens:
                return True
        # Where the template always opens the reasoning, only its end shows it.
        budget = min(PUZZLE_BUDGET, self._example.decoding.max_new_tokens)
        solved = await self._ask(PUZZLE, dialect, max_new_tokens=budget)
        return solved.has_reasoned(self._example)

    async def _turns_thinking_off(self, dialect: Dialect, completion: Completion) -> bool:
        if completion.cut_off and not completion.has_reasoned(self._example):
            # Where the template always opens the reasoning, only its end shows it.
            with suppress(ModelError):
                completion = await self._ask(PUZZLE, dialect, max_new_tokens=PUZZLE_BUDGET)
        return not completion.has_reasoned(self._example)

    async def _check_tools(self) -> None:
        """The model sees the tools only if a longer description makes its prompt longer."""
        first, *others = self._example.tools
        description = first["function"].get("description", "")
        lengthened = first | {"function": first["function"] | {"description": f"{description} {PROBE}"}}
        try:
            usual = await self._send(replace(self._request(), tools=self._example.tools), self.dialect)
            longer = await self._send(replace(self._request(), tools=(lengthened, *others)), self.dialect)
        except ModelError as error:
            advice = _advice_on_tools(str(error))
            raise Unsupported(f"the server rejects the suite's tools: {error}. {advice}") from None
        if usual.prompt_tokens == longer.prompt_tokens and await self._counts_tokens():
            advice = _advice_on_tools("")
            raise Unsupported(
                f"the server drops the suite's tools: their text adds no token to the prompt. {advice}"
            )

    async def _check_sampling(self) -> None:
        """An ignored sampling setting shows at extreme values."""
        decoding = self._example.decoding
        # The suite's top_p and top_k are widened, not turned off: the server may reject the value for off.
        hot = {
            "temperature": 1.5,
            "top_p": max(decoding.top_p, 0.99),
            "top_k": 40 if decoding.top_k else 0,
            "min_p": 0.0,
            "max_new_tokens": max(self._budget, PROBE_BUDGET),
        }
        try:
            outputs = await self._distinct_outputs(hot, enough=2, seeds=5)
        except Rejected:
            # Some servers take no temperature above 1.
            hot["temperature"] = 1.0
            outputs = await self._distinct_outputs(hot, enough=2, seeds=5)
        # Hidden reasoning may use up the budget, and leave nothing to compare.
        if len(outputs) < 2 and outputs != {""}:
            raise Unsupported(
                "the server does not sample: five seeds at a high temperature gave the same reply. "
                "Turn sampling on in the server, or set temperature = 0."
            )
        for name in ("top_k", "min_p"):
            if not getattr(decoding, name):
                continue
            outputs = await self._distinct_outputs(hot | {name: 1}, enough=3, seeds=3)
            if len(outputs) == 3:
                raise Unsupported(
                    f"the server ignores {name}: set to 1, it still gave three different replies. "
                    f"Remove {name} from the suite, or use a server that honours it."
                )

    async def _distinct_outputs(self, settings: dict[str, Any], enough: int, seeds: int) -> set[str]:
        """The replies to `PROBE` under one seed after another, until `enough` of them differ."""
        outputs = set()
        for seed in range(1, seeds + 1):
            completion = await self._ask(seed=seed, **settings)
            outputs.add(completion.output)
            if len(outputs) == enough:
                break
        return outputs


def _text_of(prompt: Prompt) -> str:
    """The part of a prompt that every chat template shows: its messages' text, without reasoning."""
    if isinstance(prompt, str):
        return prompt
    texts = [message["content"] for message in prompt if isinstance(message["content"], str)]
    return "\n".join(without_reasoning(text).strip() for text in texts)


def _advice_on_tools(rejection: str) -> str:
    # OpenAI's words, for GPT-5.4 and later.
    if "reasoning_effort" in rejection:
        return (
            "On chat completions this model takes tools only while it does not reason. Set thinking = false, "
            "and no reasoning_effort, in the suite's [decoding]. To test it with reasoning, call the "
            "Responses API from a function: --model py:module:function."
        )
    return (
        "Serve the model with a chat template that has tools, and with tool calls turned on. "
        "For vLLM that is --enable-auto-tool-choice --tool-call-parser NAME."
    )
