"""Learns how a chat template writes tool calls, and reads calls that are written so.

Each family of models has its own syntax for calls, and its template shows that syntax. So `learn` has the
template render a few calls with made-up names and values, and looks at the text between those:

    <run>[probe_first(key_one=7101, key_two=7202)]</run>
    ------           -       -    --            ---------
    head       opening  assign    separator     end

A second rendering, with text for values, shows how text is quoted. One with two calls shows which part of
the end closes a call, and what lies between calls. One with no arguments shows how such a call ends.

These pieces become the regular expressions of a `CallFormat`, which allow any whitespace between tags and
words. `read` then takes a reply apart with them, from left to right.

A value is written in one of two ways. A *literal* is JSON or Python, such as `"Paris"` or `[1, 2]`. *Raw
text* has no escapes, as in `<set city>Paris</set>`. It ends only where what follows is the next key or the
end of the call. Where all values are raw text, the tool's schema decides whether `42` is a number.
"""

import json
import re
from ast import literal_eval
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

# The made-up names and values. No template's own markup holds them.
NAME, SECOND_NAME = "probe_first", "probe_second"
KEY, SECOND_KEY = "key_one", "key_two"
NUMBER, SECOND_NUMBER = 7101, 7202
TEXT, TEXT_WITH_BACKSLASH = "value_one", "x\\y"

Written = tuple[str, dict[str, Any]]
"""A call: the tool's name and its arguments."""
Render = Callable[[Sequence[Written]], str]
"""Gives the text that a chat template writes for these calls."""

TAG = r"<[^<>\n]*>|\[/?[A-Z_]+\]"
"""Markup such as `<tool_call>` or `[TOOL_CALLS]`."""
_PIECE = re.compile(rf"{TAG}|\w+|.", re.DOTALL)
"""A tag, a word, or else one character."""
_IDENTIFIER = r"[\w.-]{1,128}"
"""The name of a tool or of an argument."""
_SPACE = r"\s*+"
"""Any whitespace. It is never given back, which keeps long runs of it from being tried in many ways."""
_NEVER = "(?!)"
"""Matches nothing."""

_LITERAL_TOKEN = (
    _SPACE + "(?:"
    r"""(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""  # in either kind of quotes, with escapes
    r"|(?P<mark>[][{}:,])"  # punctuation
    r"|(?P<word>[\w.+-]++)"  # a number or a constant
    ")"
)
_UNQUOTED_KEY = _SPACE + r"""([^][{}:,"'<]++)(?=:)"""
"""Text before a colon that holds no punctuation, quote or tag."""
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_CDATA_START, _CDATA_END = "<![CDATA[", "]]>"


class CallFormat(NamedTuple):
    """Patterns for the parts of a call, in the order in which they come. Each ends where the next begins.

    It is stored with replies, as `Reply.call_format`.
    """

    sign: str
    """Shows that the model meant to call a tool."""
    first: str
    """Up to the end of the first call's name, which is the group `name`."""
    no_arguments: str
    """The rest of a call that has none."""
    first_key: str
    """Up to the end of the first argument's name, which is group 1."""
    before_text: str
    """Before a value that is raw text."""
    after_text: str
    before_literal: str
    """Before a value that is a literal. Empty if all values are raw text."""
    next_key: str
    close: str
    """The end of a call that has arguments."""
    next: str
    """Up to the end of a further call's name."""
    last: str
    """What follows the last call."""
    quote: str
    """Not a pattern: the mark that encloses raw text, inside lists and objects too. It may be empty."""
    example: str
    """Not a pattern: a call in this format, to show a model that got it wrong."""


class _Markup(NamedTuple):
    """The text that a template writes around the parts of calls. `NAME` stands for a tool's name."""

    head: str
    """Up to the end of the first call's name."""
    opening: str
    """Between the name and the first key."""
    assign: str
    """Between a key and a number."""
    separator: str
    """Between a number and the next key."""
    assign_text: str
    """Between a key and a text."""
    closing_quote: str
    """What follows a text, besides the separator."""
    text_is_raw: bool
    close: str
    """The end of each call that has arguments."""
    close_without_arguments: str
    next_head: str
    """After `close`, up to the end of a further call's name."""
    tail: str
    """After the last call's `close`."""


# Learning a format


def learn(render: Render) -> CallFormat:
    """Raises ValueError unless a rendered call shows its name, and then each key and value in turn."""
    markup = _find_markup(render)
    next_key = f"{_loose(markup.separator)}{_SPACE}({_IDENTIFIER})"
    # At the very end of a reply, the tail may be left out.
    last = rf"(?:{_loose(markup.tail)}|{_SPACE}\Z)"

    first = _searchable(_head_pattern(markup.head))
    first += f"(?={_loose(markup.opening)}|{_loose(markup.close_without_arguments)})"
    # The first tag of the head. If the name is inside that tag, only its start: `<do` of `<do NAME>`.
    tag = re.search(rf"{TAG}|<\w+", markup.head.replace(NAME, "\n"))
    if tag is None:
        # With no tag to mark it, a call could not be told from prose, so it must open the reply.
        first = rf"\A{_SPACE}{first}"

    has_special_quote = markup.text_is_raw and markup.closing_quote not in ("'", '"')
    return CallFormat(
        sign=re.escape(tag[0]) if tag else _NEVER,
        first=first,
        no_arguments=_loose(markup.close_without_arguments),
        first_key=f"{_loose(markup.opening)}{_SPACE}({_IDENTIFIER})",
        before_text=_before_raw_text(markup),
        after_text=_after_raw_text(markup, next_key, last),
        before_literal="" if markup.assign == markup.assign_text else _loose(markup.assign),
        next_key=next_key,
        close=_loose(markup.close),
        next=_head_pattern(markup.next_head),
        last=last,
        quote=markup.closing_quote if has_special_quote else "",
        example=render([("the_tool", {"an_argument": "its value"})]).strip(),
    )


def _find_markup(render: Render) -> _Markup:
    with_numbers = render([(NAME, {KEY: NUMBER, SECOND_KEY: SECOND_NUMBER})])
    before_name, opening, assign, separator, _, end = _split_at(
        with_numbers, NAME, KEY, str(NUMBER), SECOND_KEY, str(SECOND_NUMBER)
    )
    head = before_name + NAME

    with_texts = render([(NAME, {KEY: TEXT, SECOND_KEY: TEXT_WITH_BACKSLASH})])
    _, _, assign_text, after_text, _ = _split_at(with_texts, NAME, KEY, TEXT, SECOND_KEY)

    try:
        two_calls = render([(NAME, {KEY: NUMBER}), (SECOND_NAME, {})])
        after_first_value = two_calls.partition(str(NUMBER))[2]
        before_second_name, _ = _split_at(after_first_value, SECOND_NAME)
    except ValueError:
        # The template takes only one call at a time.
        close, next_head = end, head
    else:
        between_calls = before_second_name.replace(SECOND_NAME, NAME) + NAME
        # What follows a call, whether it is the last or not, belongs to that call.
        close = shared_start(end, between_calls)
        next_head = between_calls.removeprefix(close)
    tail = end.removeprefix(close)

    _, end_without_arguments = _split_at(render([(NAME, {})]), NAME)
    return _Markup(
        head=head,
        opening=opening,
        assign=assign,
        separator=separator,
        assign_text=assign_text,
        closing_quote=after_text.removesuffix(separator),
        text_is_raw=TEXT_WITH_BACKSLASH in with_texts,
        close=close,
        close_without_arguments=end_without_arguments.removesuffix(tail),
        next_head=next_head,
        tail=tail,
    )


def _split_at(text: str, name: str, *marks: str) -> list[str]:
    """The text before, between and after the name and the marks. Of a repeated name, the last counts."""
    problem = "a call does not show its name, and then each key and value"
    if name not in text:
        raise ValueError(problem)
    before, _, rest = text.rpartition(name)
    parts = [before]
    for mark in marks:
        if mark not in rest:
            raise ValueError(problem)
        before, _, rest = rest.partition(mark)
        parts.append(before)
    return [*parts, rest]


def shared_start(*texts: str) -> str:
    """The longest start that the texts share, in whole tags and words."""
    shared = []
    for pieces in zip(*map(_PIECE.findall, texts), strict=False):
        if len(set(pieces)) > 1:
            break
        shared.append(pieces[0])
    return "".join(shared)


def _before_raw_text(markup: _Markup) -> str:
    if not markup.text_is_raw:
        return _NEVER
    # Only the whitespace that the template adds is skipped. Any more is part of the value.
    padding = markup.assign_text.removeprefix(markup.assign_text.rstrip())
    return f"{_loose(markup.assign_text)}(?:{re.escape(padding)})?"


def _after_raw_text(markup: _Markup, next_key: str, last: str) -> str:
    """Raw text may hold anything, so it ends only before another argument or the end of the call."""
    another_argument = f"{next_key}(?:{_loose(markup.assign)}|{_loose(markup.assign_text)})"
    another_call = _loose(markup.next_head.partition(NAME)[0])
    end_of_call = f"{_loose(markup.close)}(?:{another_call}|{last})"
    if markup.closing_quote:
        end_of_text = re.escape(markup.closing_quote) + _SPACE
    else:
        padding = markup.separator.removesuffix(markup.separator.lstrip())
        end_of_text = f"(?:{re.escape(padding)})?"
    return f"{end_of_text}(?={_searchable(another_argument)}|{_searchable(end_of_call)})"


def _head_pattern(head: str) -> str:
    """A pattern for the start of a call. Where `NAME` is there more than once, each is the same tool."""
    before, *after_each_name = map(_loose, head.split(NAME))
    return f"{before}{_SPACE}(?P<name>{_IDENTIFIER})" + f"{_SPACE}(?P=name)".join(after_each_name)


def _loose(text: str) -> str:
    """A pattern for `text` with any whitespace before and between its pieces."""
    return "".join(_SPACE + re.escape(piece) for piece in _PIECE.findall(text) if not piece.isspace())


def _searchable(pattern: str) -> str:
    """The pattern without its leading whitespace, which would make a search for it quadratic."""
    return pattern.removeprefix(_SPACE)


# Reading calls


def read(text: str, form: CallFormat, tools: Sequence[dict[str, Any]]) -> tuple[str, list[Written]]:
    """The text around the calls, and the calls. Raises ValueError for a call that breaks the format."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    reader = _Reader(text, form)
    prose = []
    calls = []
    while head := re.compile(form.first).search(text, reader.position):
        prose.append(text[reader.position : head.start()])
        reader.position = head.end()
        while head:
            name = head["name"]
            calls.append((name, reader.read_arguments(schemas.get(name, {}))))
            head = reader.take(form.next)
        reader.require(form.last)
    prose.append(text[reader.position :])
    text_around = "".join(prose).strip()
    if re.search(form.sign, text_around):
        raise ValueError("it does not begin as a call does")
    return text_around, calls


class _Reader:
    """A position in a text, which moves past each part that is read."""

    def __init__(self, text: str, form: CallFormat) -> None:
        self._text = text
        self._form = form
        self.position = 0

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past the pattern, if it comes next."""
        match = re.compile(pattern, re.DOTALL).match(self._text, self.position)
        if match:
            self.position = match.end()
        return match

    def require(self, pattern: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        rest = self._text[self.position :].strip()
        raise ValueError(f"it goes wrong at {rest[:40]!r}" if rest else "it breaks off")

    def read_arguments(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Read from after a tool's name to the end of its call."""
        arguments = {}
        key = self.take(self._form.first_key)
        while key:
            arguments[key[1]] = self._read_value(key[1], schema)
            key = self.take(self._form.next_key)
        self.require(self._form.close if arguments else self._form.no_arguments)
        return arguments

    def _read_value(self, key: str, schema: dict[str, Any]) -> Any:
        form = self._form
        if not self.take(form.before_text):
            self.require(form.before_literal or _NEVER)
            return self.read_literal()
        text = self.require(f"(.*?){form.after_text}")[1]
        # This is how a template in XML's manner protects a text with `<` in it.
        if text.startswith(_CDATA_START) and text.endswith(_CDATA_END):
            text = text[len(_CDATA_START) : -len(_CDATA_END)]
        # A format that has literals would have used one for anything but text.
        return text if form.before_literal else _typed_by_schema(text, key, schema, form)

    def read_literal(self) -> Any:
        """A value as JSON or Python writes it, or a mix of the two, with or without quotes around keys.

        Each token is rewritten as JSON, until the brackets balance.
        """
        tokens = []
        depth = 0
        while True:
            token = self._read_token_as_json(inside_brackets=depth > 0)
            tokens.append(token)
            if token in ("[", "{"):
                depth += 1
            elif token in ("]", "}"):
                depth -= 1
            if depth <= 0:
                break
        value = json.loads(" ".join(tokens))
        # Python reads NaN and Infinity, which a run could not store.
        json.dumps(value, allow_nan=False)
        return value

    def _read_token_as_json(self, inside_brackets: bool) -> str:
        quote = re.escape(self._form.quote)
        if quote and (raw_text := self.take(f"{_SPACE}{quote}(.*?){quote}")):
            return json.dumps(raw_text[1])
        if inside_brackets and (key := self.take(_UNQUOTED_KEY)):
            return json.dumps(key[1])
        token = self.require(_LITERAL_TOKEN)
        if token["string"]:
            return json.dumps(_unquote(token["string"]))
        return token["mark"] or _PYTHON_CONSTANTS.get(token["word"], token["word"])


def _typed_by_schema(text: str, key: str, schema: dict[str, Any], form: CallFormat) -> Any:
    """The number, list or the like that raw text spells, if the tool takes that for `key`. Else the text."""
    from jsonschema import Draft202012Validator

    with suppress(ValueError):
        reader = _Reader(text, form)
        value = reader.read_literal()
        reader.require(rf"{_SPACE}\Z")
        # The argument's schema may refer to definitions in the tool's.
        argument_schema = schema.get("properties", {}).get(key, {}) | {"$defs": schema.get("$defs", {})}
        if not isinstance(value, str) and Draft202012Validator(argument_schema).is_valid(value):
            return value
    return text


def _unquote(string: str) -> Any:
    """The text of a quoted string, in JSON's notation or else Python's. It may hold real line breaks."""
    with suppress(ValueError):
        return json.loads(string, strict=False)
    try:
        return literal_eval(string.replace("\n", "\\n"))
    except SyntaxError as error:
        raise ValueError(error.msg) from None
