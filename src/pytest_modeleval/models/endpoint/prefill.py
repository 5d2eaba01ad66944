"""Finds out how to make a server continue a reply that the prompt has begun.

A prompt that ends with the assistant's message is a *prefill*, as lm-eval's `gen_prefix` makes. Most servers
take it without a word, close that message and start another, so the model answers a different prompt. The
token counts tell. Where the message is left open, its one token makes the prompt one token longer:

    <user>Question<end><assistant>                       n tokens
    <user>Question<end><assistant>A                      n + 1, continued
    <user>Question<end><assistant>A<end><assistant>      more, not continued

Some templates put further tokens before the text of a reply, such as empty reasoning. There the sign is that
`continue_final_message` itself shortens the prompt. A server that counts no tokens is judged by whether its
model finishes a sentence.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.models.endpoint.request_bodies import PREFILLS, USUAL, Dialect, Unsupported
from pytest_modeleval.models.endpoint.responses import Completion
from pytest_modeleval.records import Request

QUESTION = "Repeat this sentence: Seven purple walruses juggle rusty lanterns."
STARTED = "Quoting it: Seven purple walruses juggle"
"""Its first words are not in the question, so a reply that has them got them from the server."""
NEXT_WORD = "rusty"
ONE_TOKEN = "A"

Send = Callable[[Request, Dialect], Awaitable[Completion]]


class Prefilling(NamedTuple):
    dialect: Dialect
    repeats_prefill: bool
    """The server puts the prefill in front of what the model wrote, as Mistral does."""


async def find_prefilling(question: Request, dialect: Dialect, send: Send, counts_tokens: bool) -> Prefilling:
    """Add to the dialect the first way of prefilling that works. `question` asks `QUESTION`."""
    why_not = "it starts a new reply after that one"
    for spelling in range(len(PREFILLS)):
        fuller = {**dialect, "prefill": spelling}
        try:
            completion = await send(_prefilled(question, STARTED), fuller)
            if counts_tokens:
                is_continued = await _counts_show_it(question, fuller, send, completion)
            else:
                is_continued = completion.output.lstrip().startswith(NEXT_WORD)
        except Rejected as error:
            # The fields of the other spellings are only rejected as unknown, which says nothing.
            if not any(PREFILLS[spelling]):
                why_not = str(error)
            continue
        if not is_continued:
            continue
        if completion.has_reasoned(question):
            raise Unsupported(
                "the prompt ends with the start of the reply, and the server takes the rest for reasoning. "
                "Set thinking = false, or serve the model without a reasoning parser."
            )
        return Prefilling(fuller, repeats_prefill=completion.output.lstrip().startswith(STARTED))
    raise Unsupported(
        f"the prompt ends with the start of the reply, and the server does not continue it: {why_not}. "
        "Use a checkpoint, vLLM, SGLang or llama.cpp. An lm-eval task with a gen_prefix also runs under "
        "chat = false."
    )


async def _counts_show_it(question: Request, dialect: Dialect, send: Send, started: Completion) -> bool:
    async def count(request: Request, dialect: Dialect = dialect) -> int:
        return (await send(request, dialect)).prompt_tokens or 0

    with_one_token = _prefilled(question, ONE_TOKEN)
    tokens = await count(with_one_token)
    if (started.prompt_tokens or 0) <= tokens:
        # The server drops the message.
        return False
    if tokens <= await count(question) + 1:
        return True
    if dialect["prefill"] != USUAL:
        return False
    extra = question.decoding.extra | {"continue_final_message": False}
    closed = replace(with_one_token, decoding=question.decoding.model_copy(update={"extra": extra}))
    return tokens < await count(closed, {**dialect, "extra": USUAL})


def _prefilled(question: Request, prefill: str) -> Request:
    assert not isinstance(question.prompt, str)
    return replace(question, prompt=[*question.prompt, {"role": "assistant", "content": prefill}])
