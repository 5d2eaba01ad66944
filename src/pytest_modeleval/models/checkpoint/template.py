"""Renders messages with a checkpoint's chat template, and refuses what the template would ignore.

A template is free to drop a system prompt, the tools or `thinking = false` without a word, and an evaluation
would then measure something else than it says. No template is known by its name. To learn whether one heeds
something, we render the messages with and without it, and see whether the text differs.

To *probe* a template is to render made-up messages with it. That shows the form in which it wants messages,
and (in `markup`) how the model writes reasoning and tool calls.
"""

import json
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from pytest_modeleval.errors import ModelError, describe
from pytest_modeleval.models.checkpoint.markup import (
    ANSWER,
    QUESTION,
    THOUGHT,
    TOOL_RESULT,
    TOOLS,
    CallMarkup,
    MarkupProbe,
    ReasoningMarkup,
    messages_with_tool_result,
)
from pytest_modeleval.models.checkpoint.turn_ends import unlisted_turn_ends
from pytest_modeleval.reasoning import opening
from pytest_modeleval.records import Decoding, Message
from pytest_modeleval.suites.media import media_part

TEMPLATE_DATE = datetime(2025, 1, 1)
"""What a chat template gets when it asks for today's date, so that prompts are the same every day."""

_STRFTIME_CODES = "aAbBcdHIjmMpSUwWxXyYzZDeFT"


def _fixed_clock() -> str:
    """A Jinja macro that formats `TEMPLATE_DATE`, to be put before a template.

    transformers gives templates a function `strftime_now`, and lets us pass no other. The macro shadows it.
    """
    values = {f"%{code}": TEMPLATE_DATE.strftime(f"%{code}") for code in _STRFTIME_CODES}
    values |= {"%-d": str(TEMPLATE_DATE.day), "%-m": str(TEMPLATE_DATE.month)}
    replacements = "".join(f".replace('{code}', '{value}')" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + replacements + " }}{% endmacro %}\n"


_FIXED_CLOCK = _fixed_clock()
_ONE_QUESTION: list[Message] = [{"role": "user", "content": QUESTION}]


class ChatTemplate:
    def __init__(self, tokenizer: Any, name: str, end_tokens: Collection[str]) -> None:
        """`tokenizer` is transformers' own, `name` its name in messages, and `end_tokens` end any reply."""
        self._tokenizer = tokenizer
        self._name = name
        self._subject = f"the chat template of {name}"
        tags = {}
        for token_id, token in tokenizer.added_tokens_decoder.items():
            # Vocabularies also gain runs of whitespace, words and signs such as `###`, which answers hold.
            if token.content.strip() and (token.special or token.content.startswith(("<", "["))):
                tags[token.content] = token_id
        turn_ends = unlisted_turn_ends(self.probe, tags, end_tokens)
        self.end_ids = frozenset(tags[tag] for tag in turn_ends)
        """The further tokens with which this template ends a reply."""
        self._markup = MarkupProbe(self.probe, [*end_tokens, *turn_ends])

    @property
    def source(self) -> str | None:
        """The template's Jinja code. A tokenizer that has several templates gives them all, by name."""
        template = self._tokenizer.chat_template
        if isinstance(template, dict):
            return "\n".join(f"{{# {name} #}}\n{text}" for name, text in sorted(template.items()))
        return template or None

    @cached_property
    def reasoning(self) -> ReasoningMarkup:
        return self._markup.reasoning()

    @cached_property
    def calls(self) -> CallMarkup:
        return self._markup.calls(self.reasoning.tags)

    def prompt(self, messages: list[Message], tools: Sequence[Any], decoding: Decoding) -> str:
        """The text that the model is to go on from. Raises `ModelError` if it would miss anything given."""
        if not self.source:
            raise ModelError(
                f"{self._name} has no chat template. Set chat = false in the suite for plain completion, "
                "or name a tokenizer that has one with --modeleval-tokenizer."
            )
        if kind := media_part(messages):
            # The template would write a placeholder, and the model would answer as if it had seen something.
            raise ModelError(
                f"a message has a part that is not text ({kind}). A checkpoint is given only text."
            )
        thinking = decoding.thinking
        variables = self._variables(decoding.extra)
        # A last message of the assistant's is the start of the reply, so it is left open.
        reply_is_started = messages[-1]["role"] == "assistant"
        variables["add_generation_prompt"] = not reply_is_started
        variables["continue_final_message"] = reply_is_started

        def render(messages: list[Message], tools: Sequence[Any], thinking: bool | None) -> str:
            return self._render(self._adapt(messages, tools), tools, thinking, variables)

        text = render(messages, tools, thinking)
        if thinking is not None:
            self._check_thinking(
                thinking,
                prompt_opens_reasoning=bool(opening(text, decoding.reasoning_tags, self.reasoning.tags)),
                has_switch=text != render(messages, tools, not thinking),
            )
        if tools:
            self._check_tools(shows_tools=text != render(messages, (), thinking))
        for message in messages:
            if message["role"] == "system" and text == render(_alter(messages, message), tools, thinking):
                raise ModelError(f"{self._subject} drops system prompts. Put the text in the prompt itself.")
        if self._drops_user_text:
            raise ModelError(
                f"{self._subject} drops the user's text. Name another with --modeleval-tokenizer."
            )
        return text

    def check_reasoning(self, decoding: Decoding) -> None:
        """Raises `ModelError` if the model's reasoning would be taken for its answer."""
        if self.reasoning.problem and not decoding.reasoning_tags:
            raise ModelError(
                f"{self._subject} {self.reasoning.problem}, so reasoning cannot be told from the answer. "
                'Name its tags in [decoding], as reasoning_tags = ["<open>", "</close>"].'
            )

    def probe(
        self,
        messages: list[Message],
        tools: Sequence[Any] = (),
        *,
        thinking: bool | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        """The text of made-up messages, with no checks. It is empty if the template rejects them."""
        return self._probe_unadapted(
            self._adapt(messages, tools),
            tools,
            thinking=thinking,
            add_generation_prompt=add_generation_prompt,
        )

    # What a request may ask of the template

    def _variables(self, extra: dict[str, Any]) -> dict[str, Any]:
        """`Decoding.extra` as variables of the template, the way that a server would hand them over."""
        variables = dict(extra)
        variables |= variables.pop("chat_template_kwargs", {})
        for name in variables:
            if not re.search(rf"\b{re.escape(name)}\b", self.source or ""):
                raise ModelError(
                    f"{self._subject} does not read {name!r}. Remove it from `extra` in [decoding]."
                )
        return variables

    def _check_thinking(self, thinking: bool, *, prompt_opens_reasoning: bool, has_switch: bool) -> None:
        if thinking:
            # A model whose answers have a header of their own reasons before them, unasked.
            if not (prompt_opens_reasoning or has_switch or self.reasoning.answer_header):
                raise ModelError(
                    f"{self._subject} has no thinking mode. Remove thinking = true from [decoding]."
                )
            return
        if prompt_opens_reasoning:
            problem = "always thinks"
        elif self.reasoning.example and not has_switch:
            problem = "has a place for reasoning, and no switch for it"
        else:
            return
        raise ModelError(f"{self._subject} {problem}. Remove thinking = false from [decoding].")

    def _check_tools(self, *, shows_tools: bool) -> None:
        if not shows_tools:
            problem = "ignores tools, so the model would never see them"
        elif not self._shows_tool_results:
            problem = "has no `tool` role to give a tool's result in"
        else:
            problem = self.calls.problem
        if problem:
            raise ModelError(
                f"{self._subject} {problem}. Remove tools from the suite, name another template with "
                "--modeleval-tokenizer, or serve the model and pass its URL."
            )

    @cached_property
    def _shows_tool_results(self) -> bool:
        return TOOL_RESULT in self.probe(messages_with_tool_result(), TOOLS)

    @cached_property
    def _drops_user_text(self) -> bool:
        text = self.probe(_ONE_QUESTION)
        return bool(text) and QUESTION not in text

    # The form in which the template wants messages

    def _adapt(self, messages: list[Message], tools: Sequence[Any]) -> list[Message]:
        has_reasoning = any("reasoning_content" in message for message in messages)
        if has_reasoning and self._has_one_place_beside_calls:
            messages = [_with_text_in_reasoning(message) for message in messages]
        if tools and self._wants_calls_in_content:
            messages = [_with_calls_in_content(message) for message in messages]
        if self._wants_content_in_parts:
            messages = [_with_content_in_parts(message) for message in messages]
        return messages

    @cached_property
    def _wants_content_in_parts(self) -> bool:
        """Some templates of vision-language models show only content that is a list of parts."""
        as_text = self._probe_unadapted(_ONE_QUESTION)
        as_parts = self._probe_unadapted([_with_content_in_parts(message) for message in _ONE_QUESTION])
        return QUESTION not in as_text and QUESTION in as_parts

    @cached_property
    def _has_one_place_beside_calls(self) -> bool:
        """gpt-oss's template rejects a message that has a call, reasoning and text."""
        question, call, result = messages_with_tool_result()
        with_reasoning = call | {"reasoning_content": THOUGHT}
        takes_reasoning = self._probe_unadapted([question, with_reasoning, result], TOOLS)
        takes_both = self._probe_unadapted([question, with_reasoning | {"content": ANSWER}, result], TOOLS)
        return bool(takes_reasoning) and not takes_both

    @cached_property
    def _wants_calls_in_content(self) -> bool:
        """Some templates ask for calls in `<tool_call>` tags, but ignore a message's `tool_calls`."""
        text = self._probe_unadapted(messages_with_tool_result(), TOOLS)
        if "<tool_call>" not in text:
            return False
        without_calls = messages_with_tool_result()
        for message in without_calls:
            message.pop("tool_calls", None)
        return text == self._probe_unadapted(without_calls, TOOLS)

    # Rendering

    def _probe_unadapted(
        self,
        messages: list[Message],
        tools: Sequence[Any] = (),
        *,
        thinking: bool | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        try:
            return self._render(messages, tools, thinking, {"add_generation_prompt": add_generation_prompt})
        except ModelError:
            return ""

    def _render(
        self, messages: list[Message], tools: Sequence[Any], thinking: bool | None, variables: dict[str, Any]
    ) -> str:
        if thinking is not None:
            # Templates know the switch by either name.
            variables = {"enable_thinking": thinking, "thinking": thinking} | variables
        offered_tools = list(tools) or None
        try:
            template = _FIXED_CLOCK + self._tokenizer.get_chat_template(tools=offered_tools)
            text: str = self._tokenizer.apply_chat_template(
                messages, chat_template=template, tools=offered_tools, tokenize=False, **variables
            )
        except Exception as error:
            raise ModelError(
                f"{self._subject} rejects these messages ({describe(error)}). "
                "Change them, or set chat = false."
            ) from None
        return text


def _with_text_in_reasoning(message: Message) -> Message:
    if not (message.get("tool_calls") and message.get("reasoning_content") and message["content"]):
        return message
    return message | {
        "content": "",
        "reasoning_content": f"{message['reasoning_content']}\n{message['content']}",
    }


def _with_content_in_parts(message: Message) -> Message:
    if not isinstance(message["content"], str):
        return message
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_calls_in_content(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    parts = [message["content"]] if message["content"] else []
    for call in message["tool_calls"]:
        parts.append(f"<tool_call>\n{json.dumps(call['function'], ensure_ascii=False)}\n</tool_call>")
    return message | {"content": "\n".join(parts)}


def _alter(messages: list[Message], chosen: Message) -> list[Message]:
    """The messages with one of them changed, to see whether the template shows that one."""
    altered = chosen | {"content": f"{chosen['content']}!"}
    return [altered if message is chosen else message for message in messages]
