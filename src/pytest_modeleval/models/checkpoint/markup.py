"""Learns a model's markup for reasoning and tool calls, by rendering replies through its chat template."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_modeleval.errors import brief
from pytest_modeleval.models.call_format import NAME, SECOND_NAME, TAG, Written, learn, shared_start
from pytest_modeleval.models.tool_calls import Call, Malformed, read_calls
from pytest_modeleval.reasoning import opening, without_reasoning
from pytest_modeleval.records import Message, Reply

QUESTION, THOUGHT, ANSWER, TOOL_RESULT = "question7f3a", "thought7f3a", "answer7f3a", "result7f3a"

_ARGUMENTS = {
    "count": -3,
    "digits": "42",
    "flag": True,
    "nested": {"list": [1.5, "a, b", False]},
    "text": 'He said "it\'s <b>é</b>" (twice),\n  in C:\\new',
}
"""Values that a careless reading would change."""
_TYPES = {int: "integer", str: "string", bool: "boolean", dict: "object"}
_PARAMETERS = {
    "type": "object",
    "properties": {
        key: {"type": _TYPES[type(value)], "description": key} for key, value in _ARGUMENTS.items()
    },
    "required": [],
}
TOOLS = tuple(
    {"type": "function", "function": {"name": name, "description": "A probe.", "parameters": _PARAMETERS}}
    for name in (NAME, SECOND_NAME)
)
_THOUGHTS = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
_LAST_TAG = re.compile(rf"({TAG})\s*\Z")

Render = Callable[[list[Message], Sequence[Any], bool | None, bool], str]
"""Takes messages, tools, `thinking`, and whether to prompt for a reply. Gives "" for what it rejects."""


@dataclass(frozen=True, slots=True)
class ReasoningMarkup:
    shown: str = ""
    """A reply with reasoning, if the template has a place for that."""
    tags: list[str] | None = None
    """None for a known markup."""
    answer_header: str = ""
    """What the model writes before an answer, where that is a message of its own."""
    problem: str = ""


@dataclass(frozen=True, slots=True)
class CallMarkup:
    shown: str = ""
    format: dict[str, str] | None = None
    """None for JSON in a known form."""
    problem: str = ""


def calling(calls: Sequence[Written], content: str = "") -> Message:
    made = [
        {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls, 1)
    ]
    return {"role": "assistant", "content": content, "tool_calls": made}


def after_a_call() -> list[Message]:
    result = {"role": "tool", "content": TOOL_RESULT, "tool_call_id": "call00001", "name": NAME}
    return [{"role": "user", "content": QUESTION}, calling([(NAME, {})]), result]


class Probe:
    def __init__(self, render: Render, end_tokens: Collection[str]) -> None:
        self._render, self._end_tokens = render, end_tokens

    def reasoning(self) -> ReasoningMarkup:
        answer = {"role": "assistant", "content": ANSWER}
        prompt, plain, reasoned = self._turn(None), self._turn(answer), self._turn(answer | _THOUGHTS)
        if THOUGHT not in reasoned:
            tag = _LAST_TAG.search(prompt.removeprefix(shared_start(prompt, plain)))
            unknown = tag and re.match(r"[^/]*(think|thought|reason)", tag[1], re.I) and not opening(prompt)
            return ReasoningMarkup(problem=f"opens reasoning with {tag[1]}" if tag and unknown else "")

        start = shared_start(prompt, plain, reasoned)
        shown = self._until_end(reasoned.removeprefix(start))
        header = plain.removeprefix(start).partition(ANSWER)[0]
        before, _, rest = shown.partition(THOUGHT)
        between, _, tail = rest.partition(ANSWER)
        header = header if between.endswith(header) and between.removesuffix(header).strip() else ""
        close = between.removesuffix(header).strip()
        known = without_reasoning(opening(start) + shown)
        if ANSWER in known and THOUGHT not in known:
            return ReasoningMarkup(shown.removesuffix(tail), answer_header=header if header.strip() else "")

        # The prompt itself may end in the opening tag.
        opened = "" if before.strip() else "".join(_LAST_TAG.findall(start))
        tags = [before.strip() or opened, close]
        if frames := [part.strip() for part in (header, tail) if part.strip()]:
            tags += [close, *frames]
        if all(tags) and without_reasoning(opened + shown, tags).strip() == ANSWER:
            return ReasoningMarkup(opened + shown, tags, header if header.strip() else "")
        return ReasoningMarkup(shown, problem=f"writes a reply as {brief(shown, 200)}")

    def calls(self, tags: list[str] | None) -> CallMarkup:
        one = [(NAME, _ARGUMENTS)]
        shown = self._written(calling(one), tags)
        if NAME not in shown:
            return CallMarkup(problem="does not show a tool call, so its form cannot be learnt")
        if self._reads_back(tags, None):
            return CallMarkup(shown)
        try:
            form = learn(lambda calls: without_reasoning(self._written(calling(calls), tags), tags))._asdict()
        except ValueError:
            form = None
        if form and self._reads_back(tags, form):
            return CallMarkup(shown, form)
        return CallMarkup(problem=f"writes a tool call that cannot be read back, as {brief(shown, 300)}")

    def _reads_back(self, tags: list[str] | None, form: dict[str, str] | None) -> bool:
        """Whether calls come back as they went in: alone, after reasoning or text, and two at once."""
        full: Written = (NAME, _ARGUMENTS)
        bare: Written = (SECOND_NAME, {})
        cases: list[tuple[list[Written], Message]] = [
            ([full], {}),
            ([bare], _THOUGHTS),
            ([full], {"content": ANSWER}),
            ([bare, full], {}),
        ]
        for calls, more in cases:
            output = self._written(calling(calls) | more, tags)
            # A template may have no place for text beside a call, or for a second call.
            expected = [Call(*call) for call in calls if call[0] in output]
            try:
                text, found = read_calls(Reply(output, template_tags=tags, call_format=form), TOOLS)
            except Malformed:
                return False
            if found != expected or text not in ("", ANSWER):
                return False
        return True

    def _written(self, message: Message, tags: list[str] | None) -> str:
        """The output of a model that gives this reply, where tools are offered."""
        turn = self._turn(message, TOOLS)
        start = shared_start(self._turn(None, TOOLS), turn)
        output = opening(start, tags) + self._until_end(turn.removeprefix(start))
        return output.rstrip() if tags else output.rstrip().removesuffix(self._end_of_turn)

    @cached_property
    def _end_of_turn(self) -> str:
        """What follows an answer, and is not a token that ends generation."""
        return self._until_end(
            self._turn({"role": "assistant", "content": ANSWER}).partition(ANSWER)[2]
        ).strip()

    def _turn(self, reply: Message | None, tools: Sequence[Any] = ()) -> str:
        """What follows the user's question: with no reply, the rest of the prompt."""
        messages = [{"role": "user", "content": QUESTION}, *filter(None, [reply])]
        return self._render(messages, tools, True, reply is None).rpartition(QUESTION)[2]

    def _until_end(self, text: str) -> str:
        return text[: min((at for token in self._end_tokens if (at := text.find(token)) >= 0), default=None)]
