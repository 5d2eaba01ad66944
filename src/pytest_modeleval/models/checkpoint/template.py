"""A checkpoint's chat template: renders messages, and refuses what it would ignore or we could not read."""

import json
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from pytest_modeleval.errors import ModelError, describe
from pytest_modeleval.models.checkpoint.markup import (
    QUESTION,
    TOOL_RESULT,
    TOOLS,
    CallMarkup,
    Probe,
    ReasoningMarkup,
    after_a_call,
)
from pytest_modeleval.reasoning import opening
from pytest_modeleval.records import Decoding, Message

TEMPLATE_DATE = datetime(2025, 1, 1)
"""What a chat template gets when it asks for today's date."""

# transformers passes no function to a template, so a macro takes the place of its clock.
_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(
        f".replace('%{code}', '{TEMPLATE_DATE.strftime(f'%{code}')}')"
        for code in "aAbBcdHIjmMpSUwWxXyYzZDeFT"
    )
    + ".replace('%-d', '1').replace('%-m', '1') }}{% endmacro %}\n"
)
_ASKED: list[Message] = [{"role": "user", "content": QUESTION}]


class ChatTemplate:
    def __init__(self, tokenizer: Any, name: str, end_tokens: Collection[str]) -> None:
        self._tokenizer, self._name = tokenizer, name
        self._it = f"the chat template of {name}"
        self._probe = Probe(self._try, end_tokens)

    @property
    def source(self) -> str | None:
        template = self._tokenizer.chat_template
        if isinstance(template, dict):
            return "\n".join(f"{{# {name} #}}\n{text}" for name, text in sorted(template.items()))
        return template or None

    @cached_property
    def reasoning(self) -> ReasoningMarkup:
        return self._probe.reasoning()

    @cached_property
    def calls(self) -> CallMarkup:
        return self._probe.calls(self.reasoning.tags)

    def prompt(self, messages: list[Message], tools: Sequence[Any], decoding: Decoding) -> str:
        """Raises `ModelError` unless the model would see all that it is given."""
        if not self.source:
            raise ModelError(
                f"{self._name} has no chat template. Set chat = false in the suite for plain completion, "
                "or name a tokenizer that has one with --modeleval-tokenizer."
            )
        variables = self._variables(decoding.extra)

        def render(
            messages: list[Message] = messages,
            tools: Sequence[Any] = tools,
            thinking: bool | None = decoding.thinking,
        ) -> str:
            started = messages[-1]["role"] == "assistant"
            ending = {"add_generation_prompt": not started, "continue_final_message": started}
            return self._render(self._adapted(messages, tools), tools, thinking, **variables | ending)

        text = render()
        if decoding.thinking is not None:
            opens = opening(text, decoding.reasoning_tags, self.reasoning.tags)
            self._check_thinking(
                decoding.thinking, bool(opens), text != render(thinking=not decoding.thinking)
            )
        if tools:
            self._check_tools(shown=text != render(tools=()))
        for message in messages:
            if message["role"] == "system" and text == render(_marked(messages, message)):
                raise ModelError(f"{self._it} drops system prompts. Put the text in the prompt itself.")
        if self._drops_text:
            raise ModelError(f"{self._it} drops the user's text. Name another with --modeleval-tokenizer.")
        return text

    def check_reasoning(self, decoding: Decoding) -> None:
        """Raises `ModelError` if reasoning would be taken for the answer."""
        if self.reasoning.problem and not decoding.reasoning_tags:
            raise ModelError(
                f"{self._it} {self.reasoning.problem}, so reasoning cannot be told from the answer. "
                'Name its tags in [decoding], as reasoning_tags = ["<open>", "</close>"].'
            )

    def _variables(self, extra: dict[str, Any]) -> dict[str, Any]:
        """An endpoint's further fields, as a server would hand them to the template."""
        variables = dict(extra)
        variables |= variables.pop("chat_template_kwargs", {})
        for name in variables:
            if not re.search(rf"\b{re.escape(name)}\b", self.source or ""):
                raise ModelError(f"{self._it} does not read {name!r}. Remove it from `extra` in [decoding].")
        return variables

    def _check_thinking(self, thinking: bool, opens: bool, has_switch: bool) -> None:
        if thinking and not (opens or has_switch or self.reasoning.answer_header):
            raise ModelError(f"{self._it} has no thinking mode. Remove thinking = true from [decoding].")
        if not thinking and (opens or (self.reasoning.shown and not has_switch)):
            cause = "always thinks" if opens else "has a place for reasoning, and no switch for it"
            raise ModelError(f"{self._it} {cause}. Remove thinking = false from [decoding].")

    def _check_tools(self, shown: bool) -> None:
        if not shown:
            problem = "ignores tools, so the model would never see them"
        elif not self._shows_tool_results:
            problem = "has no `tool` role to give a tool's result in"
        elif not (problem := self.calls.problem):
            return
        raise ModelError(
            f"{self._it} {problem}. Remove tools from the suite, name another template with "
            "--modeleval-tokenizer, or serve the model and pass its URL."
        )

    @cached_property
    def _shows_tool_results(self) -> bool:
        return TOOL_RESULT in self._try(after_a_call(), TOOLS, None, True)

    @cached_property
    def _drops_text(self) -> bool:
        shown = self._try(_ASKED, (), None, True)
        return bool(shown) and QUESTION not in shown

    @cached_property
    def _wants_parts(self) -> bool:
        """Some templates of vision-language models show only content that is a list of parts."""
        plain, parts = (self._attempt(each, (), None, True) for each in (_ASKED, _in_parts(_ASKED)))
        return QUESTION not in plain and QUESTION in parts

    @cached_property
    def _leaves_calls_to_us(self) -> bool:
        """Some templates ask for calls in `<tool_call>` tags, and expect earlier ones in the content."""
        messages = after_a_call()
        without = [{key: value for key, value in each.items() if key != "tool_calls"} for each in messages]
        shown = self._attempt(messages, TOOLS, None, True)
        return "<tool_call>" in shown and shown == self._attempt(without, TOOLS, None, True)

    def _adapted(self, messages: list[Message], tools: Sequence[Any]) -> list[Message]:
        if tools and self._leaves_calls_to_us:
            messages = list(map(_with_calls_in_content, messages))
        return _in_parts(messages) if self._wants_parts else messages

    def _try(self, messages: list[Message], tools: Sequence[Any], thinking: bool | None, ask: bool) -> str:
        return self._attempt(self._adapted(messages, tools), tools, thinking, ask)

    def _attempt(
        self, messages: list[Message], tools: Sequence[Any], thinking: bool | None, ask: bool
    ) -> str:
        """A probe's text, which is empty if the template rejects it."""
        try:
            return self._render(messages, tools, thinking, add_generation_prompt=ask)
        except ModelError:
            return ""

    def _render(
        self, messages: list[Message], tools: Sequence[Any], thinking: bool | None, /, **more: Any
    ) -> str:
        switches = {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                chat_template=_CLOCK + self._tokenizer.get_chat_template(tools=list(tools) or None),
                tools=list(tools) or None,
                tokenize=False,
                **switches | more,
            )
        except Exception as error:
            raise ModelError(
                f"{self._it} rejects these messages ({describe(error)}). Change them, or set chat = false."
            ) from None
        return text


def _in_parts(messages: list[Message]) -> list[Message]:
    return [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each["content"], str)
        else each
        for each in messages
    ]


def _with_calls_in_content(message: Message) -> Message:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls") or ()]
    parts = [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return message | {"content": "\n".join(filter(None, parts))} if calls else message


def _marked(messages: list[Message], chosen: Message) -> list[Message]:
    """The messages with one of them changed, to see whether the template shows it."""
    return [{**each, "content": f"{each['content']}!"} if each is chosen else each for each in messages]
