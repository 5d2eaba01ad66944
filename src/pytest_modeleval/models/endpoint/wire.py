"""Replies as servers send them."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint.connection import Transient
from pytest_modeleval.reasoning import CLOSE, OPEN, find_stop, first_tag, has_reasoned, opening
from pytest_modeleval.records import Reply, Request

MOST_STOP_STRINGS = 4
EMPTY_REASONING = 8
"""The tokens that a server may count as reasoning where there are only its tags."""

Shape = TypeVar("Shape", bound=BaseModel)


def server_may_stop(request: Request) -> bool:
    """Whether to send the stop strings: not if the model may reason, as the server would stop there too."""
    if not 0 < len(request.decoding.stop) <= MOST_STOP_STRINGS:
        return False
    if isinstance(request.prompt, str):
        return not first_tag(request.prompt, request.decoding.reasoning_tags)
    return request.decoding.thinking is False


class Chunk(BaseModel):
    """A part of a message, as Mistral's reasoning models send it."""

    text: str = ""
    thinking: "list[Chunk]" = []


class CompletionMessage(BaseModel):
    content: str | list[Chunk] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class CompletionChoice(BaseModel):
    message: CompletionMessage | None = None
    text: str | None = None
    finish_reason: str | None = None


class TokenDetails(BaseModel):
    reasoning_tokens: NonNegativeInt | None = None


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    completion_tokens_details: TokenDetails | None = None


class Completion(BaseModel):
    choices: list[CompletionChoice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Said:
    """A completion, before it is held against its request."""

    output: str
    cut_off: bool
    tool_calls: list[dict[str, Any]] | None
    prompt_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int
    counted_apart: bool
    """Its reasoning is counted only in the total, as Gemini's is, and may lie outside the budget."""

    def reasoned(self, request: Request) -> bool:
        shown = has_reasoned(self.output, request.decoding.reasoning_tags)
        return shown or self.reasoning_tokens > EMPTY_REASONING


def parse(shape: type[Shape], data: Any) -> Shape:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise Transient(f"the body is not a completion: {place}: {problem['msg']}", 200) from None


def read(data: Any) -> Said:
    completion = parse(Completion, data)
    choice, usage = completion.choices[0], completion.usage or Usage()
    message, finish = choice.message or CompletionMessage(content=choice.text), choice.finish_reason or ""
    if finish in ("abort", "error"):
        raise Transient(f"the server broke off the reply ({finish})", 200)
    if finish.startswith("content_filter"):
        raise ModelError("the server's content filter withheld the reply")
    cut_off = finish in ("length", "model_length")
    prompt, written = usage.prompt_tokens, usage.completion_tokens or 0
    apart = max(0, (usage.total_tokens or 0) - prompt - written) if prompt else 0
    reasoning = (usage.completion_tokens_details or TokenDetails()).reasoning_tokens
    # Some servers report 0 for a count that they do not keep.
    counts = (prompt or None, written + apart or None, reasoning or apart)
    return Said(_output(message, cut_off), cut_off, message.tool_calls or None, *counts, bool(apart))


def _output(message: CompletionMessage, cut_off: bool) -> str:
    content, reasoning = message.content, message.reasoning_content or message.reasoning
    if isinstance(content, list):
        reasoning = reasoning or "".join(part.text for chunk in content for part in chunk.thinking)
        content = "".join(chunk.text for chunk in content)
    answer = content or message.refusal or ""
    if reasoning:
        return OPEN + reasoning if cut_off and not answer else OPEN + reasoning + CLOSE + answer
    if content is None and not (answer or cut_off or message.tool_calls):
        raise Transient("the reply's content is null, though it was not cut off", 200)
    return answer


def as_reply(said: Said, request: Request, sent_stop: bool) -> Reply:
    """Raises `ModelError` for a completion that would be scored wrongly."""
    decoding, output, cut_off, tokens = request.decoding, said.output, said.cut_off, said.output_tokens
    tags, budget = decoding.reasoning_tags, decoding.max_new_tokens
    if isinstance(request.prompt, str):
        output = opening(request.prompt, tags) + output
    elif decoding.thinking is False and said.reasoned(request):
        raise ModelError("the model reasoned although `thinking = false`: the server does not honour it")

    budgeted = tokens and tokens - said.counted_apart * said.reasoning_tokens
    # One token of slack, for servers that count the end token on top.
    if budgeted and budgeted > budget + 1:
        raise ModelError(f"the server wrote {tokens} tokens: it does not honour max_new_tokens = {budget}")
    stop = find_stop(output, decoding.stop, tags)
    if stop is not None:
        # Left to run on, the server also counted what came after the stop string.
        output, cut_off, tokens = output[:stop], False, tokens if sent_stop else None
    if cut_off and tokens and tokens + said.counted_apart * EMPTY_REASONING < budget:
        raise ModelError(
            f"the server stopped after {tokens} of {budget} tokens: its context is full. "
            "Give it a longer context, or lower max_new_tokens."
        )
    reply = Reply(
        output,
        "length" if cut_off else "stop",
        prompt_tokens=said.prompt_tokens,
        output_tokens=tokens,
        tool_calls=said.tool_calls,
    )
    if decoding.stop and not sent_stop:
        return replace(reply, finish_without_stop="length" if said.cut_off else "stop")
    return reply
