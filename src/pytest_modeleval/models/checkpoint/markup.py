"""Learns from a chat template how its model writes reasoning and tool calls.

A template renders the assistant's earlier messages in the form that the model was trained to write. So we
render a made-up reply, whose parts are words that occur nowhere else, and look at what stands around them:

    the reply      {"reasoning": "thought7f3a", "content": "answer7f3a"}
    renders as     <ponder>thought7f3a</ponder>answer7f3a<|end|>
    so we learn    reasoning opens with <ponder>, and closes with </ponder>

What is learnt is then tried on the rendered text, with the code that will read real replies. If that does not
give back what went in, the markup has a `problem`, and requests that depend on it are refused before the run.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from pytest_modeleval.errors import brief
from pytest_modeleval.models.call_format import NAME, SECOND_NAME, TAG, Written, learn, shared_start
from pytest_modeleval.models.known_calls import known_format
from pytest_modeleval.models.tool_calls import Call, Malformed, read_calls
from pytest_modeleval.reasoning import opening, without_reasoning
from pytest_modeleval.records import Message, Reply

QUESTION = "question7f3a"
TOOL_RESULT = "result7f3a"
THOUGHT = "thought7f3a"
ANSWER = "answer7f3a"

PLAIN_REPLY: Message = {"role": "assistant", "content": ANSWER}
REASONING_FIELDS = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
"""Templates look for a message's reasoning under any of these keys."""

_ARGUMENTS = {
    "count": -3,
    "digits": "42",
    "flag": True,
    "nested": {"list": [1.5, "a, b", False]},
    "text": 'He said "it\'s <b>é</b>" (twice),\n  in C:\\new',
}
"""Values that a careless parser would change."""

_JSON_TYPES = {int: "integer", str: "string", bool: "boolean", dict: "object"}
_PARAMETERS = {
    "type": "object",
    "properties": {
        key: {"type": _JSON_TYPES[type(value)], "description": key} for key, value in _ARGUMENTS.items()
    },
    "required": [],
}
TOOLS = tuple(
    {"type": "function", "function": {"name": name, "description": "A probe.", "parameters": _PARAMETERS}}
    for name in (NAME, SECOND_NAME)
)

# The tag, such as `<think>` or `[THINK]`, with which a text ends, apart from whitespace.
_LAST_TAG = re.compile(rf"({TAG})\s*\Z")
# A tag that speaks of reasoning, and has no slash before that word, as a closing tag would.
_OPENS_REASONING = re.compile(r"[^/]*(think|thought|reason)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ReasoningMarkup:
    """How a model writes reasoning."""

    example: str = ""
    """A reply with reasoning. Empty if the template has no place for reasoning."""
    tags: list[str] | None = None
    """What opens reasoning, what closes it, and any texts that frame an answer. None for a known markup."""
    answer_header: str = ""
    """What the model writes before an answer, where the answer is a message of its own."""
    problem: str = ""
    """Why reasoning cannot be told from the answer, as words that follow "the chat template"."""


@dataclass(frozen=True, slots=True)
class CallMarkup:
    """How a model writes tool calls."""

    example: str = ""
    """A reply that calls a tool."""
    format: dict[str, str] | None = None
    """The fields of a `CallFormat`. None for JSON in a known form."""
    problem: str = ""
    """Why calls cannot be read, as words that follow "the chat template"."""


class Render(Protocol):
    """Renders messages with the chat template. Gives an empty text if the template rejects them."""

    def __call__(
        self, messages: list[Message], tools: Sequence[Any], *, thinking: bool, add_generation_prompt: bool
    ) -> str: ...


def messages_with_tool_result() -> list[Message]:
    """A question, a call of one of `TOOLS`, and that call's result."""
    return [
        {"role": "user", "content": QUESTION},
        _reply_with_calls([(NAME, {})]),
        {"role": "tool", "content": TOOL_RESULT, "tool_call_id": _call_id(1), "name": NAME},
    ]


def _reply_with_calls(calls: Sequence[Written]) -> Message:
    tool_calls = [
        {"id": _call_id(number), "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls, 1)
    ]
    return {"role": "assistant", "content": "", "tool_calls": tool_calls}


def _call_id(number: int) -> str:
    # Mistral's templates demand nine characters.
    return f"call{number:05}"


class MarkupProbe:
    def __init__(self, render: Render, end_tokens: Collection[str]) -> None:
        self._render = render
        self._end_tokens = end_tokens

    # Reasoning

    def reasoning(self) -> ReasoningMarkup:
        prompt = self._after_question(None)
        plain_turn = self._after_question(PLAIN_REPLY)
        reasoned_turn = self._after_question(PLAIN_REPLY | REASONING_FIELDS)
        if THOUGHT not in reasoned_turn:
            return _markup_from_prompt_alone(prompt, plain_turn)

        # All three begin with the end of the user's message and the start of the assistant's.
        turn_start = shared_start(prompt, plain_turn, reasoned_turn)
        example = self._until_end_token(reasoned_turn.removeprefix(turn_start))
        before_thought, _, rest = example.partition(THOUGHT)
        between, _, after_answer = rest.partition(ANSWER)

        # What stands before an answer without reasoning is a header if it also follows the closing tag.
        header = plain_turn.removeprefix(turn_start).partition(ANSWER)[0]
        if not (header.strip() and between.endswith(header) and between.removesuffix(header).strip()):
            header = ""
        closing_tag = between.removesuffix(header).strip()

        answer_by_known_markups = without_reasoning(opening(turn_start) + example)
        if ANSWER in answer_by_known_markups and THOUGHT not in answer_by_known_markups:
            return ReasoningMarkup(example.removesuffix(after_answer), answer_header=header)

        opening_tag = before_thought.strip()
        whole_example = example
        if not opening_tag and (last_tag := _LAST_TAG.search(turn_start)):
            # The prompt itself ends in the opening tag.
            opening_tag = last_tag[1]
            whole_example = opening_tag + example
        tags = [opening_tag, closing_tag]
        frames = [text.strip() for text in (header, after_answer) if text.strip()]
        if frames:
            # Where answers are framed, the closing tag may end any message, and so is a frame too.
            tags += [closing_tag, *frames]
        if all(tags) and without_reasoning(whole_example, tags).strip() == ANSWER:
            return ReasoningMarkup(whole_example, tags, header)
        return ReasoningMarkup(example, problem=f"writes a reply as {brief(example, 200)}")

    # Tool calls

    def calls(self, reasoning_tags: list[str] | None) -> CallMarkup:
        """Try the known forms of JSON first, and otherwise learn the template's own form."""
        example = self._model_output(_reply_with_calls([(NAME, _ARGUMENTS)]), reasoning_tags)
        if NAME not in example:
            return CallMarkup(problem="does not show a tool call, so its form cannot be learnt")
        # For a form that is not JSON, the template itself is a better guide than our table of families.
        if not known_format(example, TOOLS) and self._calls_read_back(reasoning_tags, None):
            return CallMarkup(example)

        def write(calls: Sequence[Written]) -> str:
            output = self._model_output(_reply_with_calls(calls), reasoning_tags)
            return without_reasoning(output, reasoning_tags)

        try:
            call_format = learn(write)._asdict()
        except ValueError:
            call_format = None
        if call_format and self._calls_read_back(reasoning_tags, call_format):
            return CallMarkup(example, call_format)
        return CallMarkup(problem=f"writes a tool call that cannot be read back, as {brief(example, 300)}")

    def _calls_read_back(self, reasoning_tags: list[str] | None, call_format: dict[str, str] | None) -> bool:
        """Whether calls come back as they went in: alone, after reasoning, after text, and two at once."""
        with_arguments: Written = (NAME, _ARGUMENTS)
        without_arguments: Written = (SECOND_NAME, {})
        cases: list[tuple[list[Written], Message]] = [
            ([with_arguments], {}),
            ([without_arguments], REASONING_FIELDS),
            ([with_arguments], {"content": ANSWER}),
            ([without_arguments, with_arguments], {}),
        ]
        for calls, other_fields in cases:
            output = self._model_output(_reply_with_calls(calls) | other_fields, reasoning_tags)
            reply = Reply(output, template_tags=reasoning_tags, call_format=call_format)
            try:
                text, calls_read = read_calls(reply, TOOLS)
            except Malformed:
                return False
            # A template may have no place for a second call, or for text beside a call.
            calls_shown = [Call(name, arguments) for name, arguments in calls if name in output]
            if calls_read != calls_shown or text not in ("", ANSWER):
                return False
        return True

    def _model_output(self, reply: Message, reasoning_tags: list[str] | None) -> str:
        """The output of a model that gives this reply when `TOOLS` are offered."""
        turn = self._after_question(reply, TOOLS)
        turn_start = shared_start(self._after_question(None, TOOLS), turn)
        written = self._until_end_token(turn.removeprefix(turn_start))
        output = (opening(turn_start, reasoning_tags) + written).rstrip()
        if reasoning_tags:
            # Tags that were learnt already have the end of the turn among their frames.
            return output
        return output.removesuffix(self._end_of_turn)

    @cached_property
    def _end_of_turn(self) -> str:
        """What the template writes after an answer, before any token that ends generation."""
        after_answer = self._after_question(PLAIN_REPLY).partition(ANSWER)[2]
        return self._until_end_token(after_answer).strip()

    # Rendering

    def _after_question(self, reply: Message | None, tools: Sequence[Any] = ()) -> str:
        """What the template writes after the user's question: the reply's turn, or else the prompt's end."""
        messages = [{"role": "user", "content": QUESTION}]
        if reply:
            messages.append(reply)
        text = self._render(messages, tools, thinking=True, add_generation_prompt=reply is None)
        return text.rpartition(QUESTION)[2]

    def _until_end_token(self, text: str) -> str:
        """As much of `text` as a model would write, since generation stops at an end token."""
        offsets = [text.find(token) for token in self._end_tokens if token in text]
        return text[: min(offsets, default=len(text))]


def _markup_from_prompt_alone(prompt: str, plain_turn: str) -> ReasoningMarkup:
    """The markup of a template that leaves reasoning out of earlier messages.

    Nothing can be learnt from it. That is a problem only if the prompt opens reasoning with an unknown tag.
    """
    last_tag = _LAST_TAG.search(prompt.removeprefix(shared_start(prompt, plain_turn)))
    if last_tag and _OPENS_REASONING.match(last_tag[1]) and not opening(prompt):
        return ReasoningMarkup(problem=f"opens reasoning with {last_tag[1]}")
    return ReasoningMarkup()
