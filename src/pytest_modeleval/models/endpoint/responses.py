"""Turns a server's JSON into a `Reply`, in two steps.

`read_completion` irons out the ways in which servers send the same thing. It runs inside the retry loop, so
a broken response is asked for again. `as_reply` then holds the completion against its request, and refuses
one that would be scored wrongly, as when the server ignored the budget.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint.connection import Transient
from pytest_modeleval.models.tool_calls import has_call
from pytest_modeleval.reasoning import CLOSE, OPEN, find_stop, has_reasoned, opening, reasoning_in
from pytest_modeleval.records import Reply, Request

EMPTY_REASONING_TOKENS = 8
"""The most tokens that a server may count as reasoning where there are only its tags."""

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""Where servers put a message's reasoning, or its signature. Each takes back the ones that it sends."""

# Finish reasons, other than those for a reply that the model ended.
OUT_OF_TOKENS = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
REPEATED_ITSELF = "repetition"
"""vLLM's, for a reply that it ends because the reply goes round in circles."""
BROKEN_OFF = ("abort", "error", "server_interrupted", "insufficient_system_resource", "network_error")
FILTERED = ("content_filter", "sensitive")

Shape = TypeVar("Shape", bound=BaseModel)


class Chunk(BaseModel):
    """A part of a message, as Mistral's reasoning models send it."""

    model_config = ConfigDict(extra="allow")

    text: str = ""
    thinking: "list[Chunk]" = []


class CompletionMessage(BaseModel):
    content: str | list[Chunk] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: Any = None
    thinking_blocks: Any = None
    extra_content: Any = None
    tool_calls: list[dict[str, Any]] | None = None


class CompletionChoice(BaseModel):
    """A chat completion has `message`, and a plain one `text`."""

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


class CompletionResponse(BaseModel):
    choices: list[CompletionChoice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Completion:
    """What a server generated, in one form for all servers."""

    output: str
    """With any reasoning in front, between tags."""
    message: CompletionMessage
    """As it came."""
    finish_reason: str
    prompt_tokens: int | None
    output_tokens: int | None
    """Reasoning included."""
    reasoning_tokens: int
    reasoning_counted_apart: bool
    """The server counts reasoning only in its total, as Gemini does. It may then lie outside the budget."""

    @property
    def cut_off(self) -> bool:
        return _is_cut_off(self.finish_reason)

    def has_reasoned(self, request: Request) -> bool:
        """Whether the model reasoned, even if the server hides what it wrote."""
        is_shown = has_reasoned(self.output, request.decoding.reasoning_tags)
        return is_shown or self.reasoning_tokens > EMPTY_REASONING_TOKENS


def parse(shape: type[Shape], data: Any) -> Shape:
    """The JSON as a pydantic model. Raises `Transient` if it has another shape."""
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise Transient(f"the body is not a completion: {place}: {problem['msg']}", status=200) from None


def read_completion(data: Any) -> Completion:
    response = parse(CompletionResponse, data)
    choice = response.choices[0]
    finish_reason = (choice.finish_reason or "").lower()
    if finish_reason in BROKEN_OFF:
        raise Transient(f"the server broke off the reply ({finish_reason})", status=200)
    if finish_reason.startswith(FILTERED):
        raise ModelError("the server's content filter withheld the reply")
    message = choice.message or CompletionMessage(content=choice.text)

    # Some servers report 0 for a count that they do not keep, so 0 means unknown.
    usage = response.usage or Usage()
    completion_tokens = usage.completion_tokens or 0
    only_in_total = 0
    if usage.prompt_tokens:
        only_in_total = max(0, (usage.total_tokens or 0) - usage.prompt_tokens - completion_tokens)
    details = usage.completion_tokens_details or TokenDetails()
    output_tokens = (completion_tokens + only_in_total) or None

    cut_off = _is_cut_off(finish_reason)
    output = _output_of(message, cut_off)
    if not (output or message.tool_calls):
        # Behind a reasoning parser, an empty reply is null. Its end token tells it from one that was lost.
        ended_at_once = finish_reason == "stop" and output_tokens
        if message.content is None and not (cut_off or ended_at_once):
            raise Transient("the reply's content is null, though it was not cut off", status=200)
        if cut_off and usage.prompt_tokens and usage.completion_tokens == 0 and not only_in_total:
            # This 0 is a true count: a server that cuts prompts to fit may leave no room for a reply.
            output_tokens = 0
    return Completion(
        output=output,
        message=message,
        finish_reason=finish_reason,
        prompt_tokens=usage.prompt_tokens or None,
        output_tokens=output_tokens,
        reasoning_tokens=details.reasoning_tokens or only_in_total,
        reasoning_counted_apart=only_in_total > 0,
    )


def _is_cut_off(finish_reason: str) -> bool:
    return finish_reason in OUT_OF_TOKENS or finish_reason == REPEATED_ITSELF


def _output_of(message: CompletionMessage, cut_off: bool) -> str:
    """The message's text. Reasoning that the server split off is put back in front, between tags."""
    content = message.content
    reasoning = message.reasoning_content or message.reasoning
    if isinstance(content, list):
        reasoning = reasoning or "".join(part.text for chunk in content for part in chunk.thinking)
        content = "".join(chunk.text for chunk in content)
    answer = content or message.refusal or ""
    if reasoning and cut_off and not answer:
        return OPEN + reasoning
    if reasoning:
        return OPEN + reasoning + CLOSE + answer
    return answer


def as_reply(completion: Completion, request: Request, sent_stop: bool) -> Reply:
    """The reply, cut at its first stop string. Raises `ModelError` if it would be scored wrongly.

    `sent_stop` says whether the server was given the stop strings.
    """
    decoding = request.decoding
    output = completion.output
    if isinstance(request.prompt, str):
        # A plain prompt may end inside reasoning, which the completion then continues.
        output = opening(request.prompt, decoding.reasoning_tags) + output
    elif decoding.thinking is False and completion.has_reasoned(request):
        raise ModelError("the model reasoned although `thinking = false`: the server does not honour it")
    _check_not_over_budget(completion, decoding.max_new_tokens)

    reply = Reply(
        output,
        "length" if completion.cut_off else "stop",
        prompt_tokens=completion.prompt_tokens,
        output_tokens=completion.output_tokens,
        tool_calls=completion.message.tool_calls or None,
    )
    if decoding.stop and not sent_stop:
        reply = replace(reply, finish_without_stop=reply.finish_reason)
    stop_at = find_stop(output, decoding.stop, decoding.reasoning_tags)
    if stop_at is None:
        _check_context_not_full(completion, decoding.max_new_tokens)
    else:
        # A server that was left to run on has also counted what came after the stop string.
        output_tokens = completion.output_tokens if sent_stop else None
        reply = replace(reply, output=output[:stop_at], finish_reason="stop", output_tokens=output_tokens)
    if request.tools:
        reply = replace(reply, reasoning_fields=_reasoning_fields(completion.message, reply, request))
    return reply


def _reasoning_fields(message: CompletionMessage, reply: Reply, request: Request) -> dict[str, Any] | None:
    """How to give the model its reasoning back: in the form in which it came, where there is one."""
    if fields := message.model_dump(include=set(REASONING_FIELDS), exclude_none=True):
        return fields
    reasoning = reasoning_in(reply.output, request.decoding.reasoning_tags)
    if not reasoning:
        return None
    if isinstance(message.content, list) and message.tool_calls:
        return message.model_dump(include={"content"}, exclude_unset=True)
    if message.tool_calls:
        return {"content": reply.output}
    # A call in the text goes back apart from it. Only a server that renders a template leaves calls there.
    if has_call(reply.tagged(request.decoding), request.tools):
        return {"reasoning_content": reasoning}
    return None


def _check_not_over_budget(completion: Completion, budget: int) -> None:
    tokens = completion.output_tokens or 0
    outside_budget = completion.reasoning_tokens if completion.reasoning_counted_apart else 0
    # One token of slack, for servers that count the end token on top.
    if tokens - outside_budget > budget + 1:
        raise ModelError(f"the server wrote {tokens} tokens: it does not honour max_new_tokens = {budget}")


def _check_context_not_full(completion: Completion, budget: int) -> None:
    """A reply that is cut off before its budget is used up has met the end of the server's context."""
    tokens = completion.output_tokens
    slack = EMPTY_REASONING_TOKENS if completion.reasoning_counted_apart else 0
    if completion.finish_reason in OUT_OF_TOKENS and tokens is not None and tokens + slack < budget:
        raise ModelError(
            f"the server stopped after {tokens} of {budget} tokens: its context is full, or it has a lower "
            "limit of its own. Raise that, or lower max_new_tokens."
        )
