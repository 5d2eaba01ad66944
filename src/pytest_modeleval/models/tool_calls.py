"""Reads the tool calls in a reply, however the model wrote them.

These forms are tried in order:

1. calls that a server or a function gave apart from the text, in `Reply.tool_calls`;
2. the form that was learnt from a checkpoint's chat template (see `call_format`);
3. gpt-oss's: `<|channel|>commentary to=functions.reserve <|message|>{"count": 2}<|call|>`;
4. another family's own form, such as `<function=reserve>` or `[reserve(count=2)]` (see `known_calls`);
5. JSON in tags: `<tool_call>{"name": "reserve", "arguments": {"count": 2}}</tool_call>`;
6. Mistral's: `[TOOL_CALLS]`, and then such JSON or `reserve[ARGS]{"count": 2}`;
7. a reply that is nothing but such JSON.

A reply in none of them is the model's answer. `looks_like_a_call` tells whether it may be a call after all.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_modeleval.models import call_format
from pytest_modeleval.models.known_calls import CODE_FENCE, WRAPPER, known_format
from pytest_modeleval.records import Reply

GPT_OSS_CALL = re.compile(
    r"""
    (?: <\|channel\|> \w+ [ ] )?    # the model writes the channel before the name, and its template after
    to=functions\. ([\w-]+)         # the tool's name
    [^{]{0,80}                      # more markup
    (.*?)                           # the arguments
    (?: <\|call\|> | \Z )
    """,
    re.DOTALL | re.VERBOSE,
)
TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
"""With no closing tag, a call ends at the next one or with the reply."""
MISTRAL_MARK = "[TOOL_CALLS]"
MISTRAL_NAME_AND_ARGUMENTS = re.compile(r"\s*([\w-]+)(?:\[ARGS\])?\s*(\{.*)", re.DOTALL)
STARTS_LIKE_A_CALL = re.compile(r"""\[?\s*\{\s*["'](name|type|function|arguments|parameters)["']\s*:""")
"""An object, or a list of them, whose first key is one that a call has."""
ARGUMENTS_KEY = re.compile(r"""["'](arguments|parameters)["']\s*:""")
ADVICE = 'Write a call as {"name": "the tool", "arguments": {"an argument": "its value"}}.'


class Malformed(Exception):
    """The model meant to call a tool, but the call cannot be read. The message is for the model."""


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any]


def read_calls(reply: Reply, tools: Sequence[dict[str, Any]]) -> tuple[str, list[Call]]:
    """The text around the calls, and the calls. A reply with none is the model's answer."""
    text = reply.text
    if reply.tool_calls:
        return text, [_as_call(value) for value in reply.tool_calls]
    if reply.call_format:
        return _read_learnt_form(text, call_format.CallFormat(**reply.call_format), tools)
    if "<|channel|>" in reply.output and GPT_OSS_CALL.search(text):
        return _read_gpt_oss(text)
    if form := known_format(text, tools):
        text_around, calls = _read_learnt_form(text, form, tools)
        return WRAPPER.sub("", text_around).strip(), calls
    if "<tool_call>" in text:
        return _read_tagged(text)
    if MISTRAL_MARK in text:
        return _read_mistral(text)
    return _read_bare_json(text)


def has_call(reply: Reply, tools: Sequence[dict[str, Any]]) -> bool:
    """Whether the reply calls a tool, or tries to."""
    try:
        return bool(read_calls(reply, tools)[1])
    except Malformed:
        return True


def looks_like_a_call(text: str, tools: Sequence[dict[str, Any]]) -> bool:
    """Whether a text names one of the tools as calls do: before arguments, or inside markup.

    It is only a sign, since an answer may show a call as well.
    """
    names = "|".join(re.escape(tool["function"]["name"]) for tool in tools)
    name = rf"(?<![\w-])(?:{names})(?![\w-])"
    signs = (
        rf"{name}(?:\(|\s*+\{{)",  # reserve(count=2), reserve {"count": 2}
        rf"<[^<>\n]{{0,40}}{name}",  # <call name="reserve">
        rf"<[^<>\n]{{1,40}}>\s*+(?:\w+[.:])?{name}",  # <call>reserve, <call>functions.reserve
        rf"""(?i:name|tool|function|action)["']?:\s*+["']?{name}""",  # "tool": "reserve", Action: reserve
    )
    return bool(names) and any(re.search(sign, text) for sign in signs)


def _read_learnt_form(
    text: str, form: call_format.CallFormat, tools: Sequence[dict[str, Any]]
) -> tuple[str, list[Call]]:
    try:
        text_around, calls = call_format.read(text, form, tools)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"the call cannot be read: {error}. Write a call as {form.example}") from None
    return text_around, [Call(name, arguments) for name, arguments in calls]


def _read_gpt_oss(text: str) -> tuple[str, list[Call]]:
    calls = [_as_call({"name": match[1], "arguments": match[2]}) for match in GPT_OSS_CALL.finditer(text)]
    return GPT_OSS_CALL.sub("", text).strip(), calls


def _read_tagged(text: str) -> tuple[str, list[Call]]:
    calls = []
    for inside_tags in TAGGED_CALL.findall(text):
        calls += _calls_in_json(inside_tags)
    return TAGGED_CALL.sub("", text).strip(), calls


def _read_mistral(text: str) -> tuple[str, list[Call]]:
    text_before, *parts = text.split(MISTRAL_MARK)
    calls = []
    for part in parts:
        if match := MISTRAL_NAME_AND_ARGUMENTS.match(part):
            calls.append(_as_call({"name": match[1], "arguments": match[2]}))
        else:
            calls += _calls_in_json(part)
    return text_before.strip(), calls


def _read_bare_json(text: str) -> tuple[str, list[Call]]:
    # Llama may put this tag before a call.
    bare = text.strip().removeprefix("<|python_tag|>")
    if bare.startswith(CODE_FENCE) and bare.endswith(CODE_FENCE):
        bare = bare[len(CODE_FENCE) : -len(CODE_FENCE)].removeprefix("json").strip()
    # An answer in JSON may have a `name` too; only a call has arguments.
    if STARTS_LIKE_A_CALL.match(bare) and ARGUMENTS_KEY.search(bare):
        return "", _calls_in_json(bare)
    return text, []


def _calls_in_json(text: str) -> list[Call]:
    """One call, or a list of one or more."""
    value = _parse_json(text)
    if isinstance(value, list) and value:
        return [_as_call(member) for member in value]
    return [_as_call(value)]


def _parse_json(text: str) -> Any:
    try:
        value = json.loads(text)
        # Python reads NaN and Infinity, which a run could not store.
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"the call is not valid JSON: {error}. {ADVICE}") from None
    return value


def _as_call(value: Any) -> Call:
    """`{name, arguments}`, which may be inside `function`. The arguments may be JSON text."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise Malformed(f"the call names no tool. {ADVICE}")
    arguments = value.get("arguments", value.get("parameters")) or {}
    if isinstance(arguments, str):
        arguments = _parse_json(arguments)
    if not isinstance(arguments, dict):
        raise Malformed(f"the arguments are not an object. {ADVICE}")
    return Call(value["name"], arguments)
