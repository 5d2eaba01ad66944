"""The forms of tool call, other than JSON, that well-known families of models write.

A server without a tool parser, or a function, leaves calls in the text, and shows us no chat template to
learn their form from. So each form here has a function that writes calls as the family's template does, and
`call_format.learn` makes a reader of it.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from pytest_modeleval.models.call_format import CallFormat, Render, Written, learn

WRAPPER = re.compile(r"</?(?:seed:tool_call|minimax:tool_call|tool_call|function_calls)>")
"""Tags that some families put around calls, and that their models often leave out. They carry nothing."""
CODE_FENCE = "```"


class KnownForm(NamedTuple):
    start: str
    """A pattern for the start of a call. A group that matches must name one of the tools."""
    write: Render


def _in_tags(call: str, argument: str, calls: Sequence[Written]) -> str:
    """Calls whose values are raw text. `call` and `argument` are format strings."""
    written = []
    for name, arguments in calls:
        parts = []
        for key, value in arguments.items():
            parts.append(argument.format(key=key, value=value, is_text=json.dumps(isinstance(value, str))))
        written.append(call.format(name=name, arguments="".join(parts)))
    return "\n".join(written)


def _in_python(before: str, between: str, after: str, calls: Sequence[Written]) -> str:
    written = []
    for name, arguments in calls:
        keywords = ", ".join(f"{key}={json.dumps(value)}" for key, value in arguments.items())
        written.append(f"{name}({keywords})")
    return before + between.join(written) + after


def _as_llama(calls: Sequence[Written]) -> str:
    return "".join(f"<function={name}>{json.dumps(arguments)}</function>" for name, arguments in calls)


def _as_gemma(calls: Sequence[Written]) -> str:
    written = []
    for name, arguments in calls:
        parts = []
        for key, value in arguments.items():
            parts.append(f'{key}:<|"|>{value}<|"|>' if isinstance(value, str) else f"{key}:{value}")
        written.append(f"<|tool_call>call:{name}{{{','.join(parts)}}}<tool_call|>")
    return "".join(written)


def _deepseek(prefix: str, outer_tag: str) -> KnownForm:
    """A form of DeepSeek's, in which each tag's name has a prefix."""
    call = f'<{prefix}invoke name="{{name}}">\n{{arguments}}</{prefix}invoke>'
    argument = f'<{prefix}parameter name="{{key}}" string="{{is_text}}">{{value}}</{prefix}parameter>\n'

    def write(calls: Sequence[Written]) -> str:
        return f"<{prefix}{outer_tag}>\n{_in_tags(call, argument, calls)}\n</{prefix}{outer_tag}>"

    return KnownForm(f"<{prefix}{outer_tag}>", write)


_BARE_LIST = r"""(?x)
    \A \s*+ \[ \s*+ ([\w.-]++) \(
    (?! [^\n"']* \)[ ]for[ ] )                           # not a comprehension
    (?= (?s:.*) \) \s*+ \] [ \r]*+ (?: [\n<] | \Z )      # no sentence goes on after it,
      | [^\]]*+ \Z )                                    # or it breaks off
"""
"""With no tag to mark it, a call must be told from an answer in Python, a link or a sentence."""

FORMS = (
    KnownForm(r"<function=[\w.-]++>\s*+\{", _as_llama),
    # Qwen3-Coder, Qwen3.5 and Nemotron
    KnownForm(
        r"<function=(?:[\w.-]++>\s*+(?:<parameter=|</function>)|([\w.-]++)>)",
        partial(
            _in_tags,
            "<function={name}>\n{arguments}</function>",
            "<parameter={key}>\n{value}\n</parameter>\n",
        ),
    ),
    # GLM
    KnownForm(
        r"<tool_call>\s*+[\w.-]++\s*+(?:<arg_key>|</tool_call>)",
        partial(
            _in_tags,
            "<tool_call>{name}{arguments}</tool_call>",
            "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>",
        ),
    ),
    # MiniMax
    KnownForm(
        r'<invoke name="(?:[\w.-]++">\s*+(?:<parameter name=|</invoke>)|([\w.-]++)")',
        partial(
            _in_tags,
            '<invoke name="{name}">\n{arguments}</invoke>',
            '<parameter name="{key}">{value}</parameter>\n',
        ),
    ),
    # DeepSeek V3.2, V4 and V4.1
    _deepseek("｜DSML｜", "function_calls"),
    _deepseek("｜DSML｜", "tool_calls"),
    _deepseek("｜DSML｜ ", "calls"),
    KnownForm(r"<\|tool_call>call:", _as_gemma),
    # Llama 3.2
    KnownForm(_BARE_LIST, partial(_in_python, "[", ", ", "]")),
    # Llama 4
    KnownForm(r"<\|python_start\|>\s*+\[", partial(_in_python, "<|python_start|>[", ", ", "]<|python_end|>")),
    # LFM2
    KnownForm(
        r"<\|tool_call_start\|>\s*+\[\s*+\w",
        partial(_in_python, "<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
    ),
    # Olmo 3
    KnownForm(
        r"<function_calls>\s*+[\w.-]++\(", partial(_in_python, "<function_calls>", "\n", "</function_calls>")
    ),
)

# What starts a call in JSON. Whatever follows may be part of its arguments.
_JSON_START = re.compile(r"<tool_call>\s*+[\[{]|\[TOOL_CALLS\]|\A\s*+(?:```(?:json)?\s*+)?\[?\s*+\{")
_learnt: Callable[[Render], CallFormat] = cache(learn)


def known_format(text: str, tools: Sequence[dict[str, Any]]) -> CallFormat | None:
    """The format of the first call in a text. None if there is no call, or if it is JSON."""
    names = {tool["function"]["name"] for tool in tools}
    json_call = _JSON_START.search(text)
    earliest = json_call.start() if json_call else len(text)
    write = None
    for form in FORMS:
        start = re.search(form.start, text)
        if start and start.start() < earliest and names.issuperset(filter(None, start.groups())):
            earliest, write = start.start(), form.write
    return _learnt(write) if write and not _is_shown_as_code(text, earliest) else None


def _is_shown_as_code(text: str, position: int) -> bool:
    """Whether an answer only shows what is here, between backticks. A reply of one fence does not."""
    before, after = text[:position].lstrip(), text[position:].rstrip()
    is_whole_reply = before.startswith(CODE_FENCE) and before.count("`") == 3 and after.endswith(CODE_FENCE)
    return before.count("`") % 2 == 1 and "`" in after and not is_whole_reply
