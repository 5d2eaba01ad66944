"""Reads training conversations from chat JSONL or from Markdown.

In Markdown, a heading starts each message and a line of dashes ends an entry:

    <!-- source: where this came from -->
    ### User
    How do I double a number?
    ### Assistant
    Multiply it by 2.
    ### Rejected
    A worse answer, for preference training.
    ---

`### System` may come first, and user and assistant may take several turns. The source and the rejected answer
are optional.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.scorers.text.markdown import code_blocks
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows


@dataclass(frozen=True)
class Entry:
    """One conversation."""

    place: str
    """Its file and line, for messages."""
    record: dict[str, Any]
    """As it is written to clean.jsonl: `messages`, and whatever else the entry had."""
    replies: tuple[str, ...]
    """The text of the assistant's messages, without those that only call a tool."""


def read_entries(path: Path) -> list[Entry]:
    suffix = path.suffix.lower()
    if suffix in (".md", ".markdown"):
        entries = list(_markdown_entries(files.shown(path), files.read_text(path)))
    elif suffix in (".jsonl", ".json"):
        entries = [_chat_entry(located) for located in read_rows(path)]
    else:
        raise Misuse(f"{files.shown(path)}: not a .jsonl, .json or .md file. Name files of those kinds.")
    if not entries:
        raise Misuse(f"{files.shown(path)}: holds no conversation. Add one, or leave the file out.")
    return entries


# Chat JSONL

ROLES = ("system", "developer", "user", "assistant", "tool")
CHAT_ADVICE = 'Write each row as {"messages": [{"role": "user", "content": "..."}, ...]}.'


def _chat_entry(located: Located) -> Entry:
    place, messages = located.place, located.row.get("messages")
    if not isinstance(messages, list):
        raise Misuse(f"{place}: messages is {brief(messages)}, not a list. {CHAT_ADVICE}")
    replies = []
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in ROLES:
            raise Misuse(f"{place}: {brief(message)} has none of the roles {', '.join(ROLES)}. {CHAT_ADVICE}")
        role, content = message["role"], message.get("content")
        if role == "assistant":
            only_calls_tools = not content and message.get("tool_calls")
            if not only_calls_tools:
                replies.append(_content_text(content, place))
        elif content is None:
            raise Misuse(f"{place}: a {role} message has no content. {CHAT_ADVICE}")
    if not any(message["role"] == "assistant" for message in messages):
        raise Misuse(f"{place}: the conversation has no assistant message. Add one, or remove the row.")
    return Entry(place, dict(located.row), tuple(replies))


def _content_text(content: Any, place: str) -> str:
    """The text of an assistant's `content`, which is text itself or a list of `{"text": ...}` parts."""
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    text = ""
    for part in parts:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise Misuse(f"{place}: the assistant's content is {brief(content)}, not text. {CHAT_ADVICE}")
        text += part["text"]
    return text


# Markdown

HEADING = re.compile(r" {0,3}###\s+(?P<role>system|user|assistant|rejected):?[\s#]*", re.IGNORECASE)
MISTYPED_HEADING = re.compile(
    r" {0,3}(#+\s*|\*\*)\**(?P<role>user|assistant|rejected)[\s:*#]*", re.IGNORECASE
)
"""Such as `## User` or `**Assistant:**`. Taken as text, it would silently join two messages."""
SOURCE_COMMENT = re.compile(r"\s*<!--\s*source:\s*(?P<source>.*?)\s*-->\s*", re.IGNORECASE)
SEPARATOR = re.compile(r" {0,3}-{3,}\s*")
ROLE_ORDER = re.compile(r"(system )?(user assistant )+(rejected )?")
BYTE_ORDER_MARK = "\ufeff"


class _Line(NamedTuple):
    number: int
    text: str
    is_code: bool
    """It lies inside a code fence, where nothing is a heading or a separator."""


@dataclass
class _Section:
    """A heading and the lines under it."""

    line_number: int
    role: str
    lines: list[str] = field(default_factory=list)

    @property
    def content(self) -> str:
        return "\n".join(self.lines).strip("\n").rstrip()


def _markdown_entries(file: str, text: str) -> Iterator[Entry]:
    in_title = True
    for lines in _split_at_separators(file, text):
        sections, source = _read_sections(file, lines, may_have_title=in_title)
        if sections:
            in_title = False
            yield _markdown_entry(file, sections, source)


def _split_at_separators(file: str, text: str) -> list[list[_Line]]:
    code_lines = _code_line_numbers(file, text)
    groups: list[list[_Line]] = [[]]
    for number, line in enumerate(text.split("\n"), 1):
        is_code = number in code_lines
        if not is_code and SEPARATOR.fullmatch(line):
            groups.append([])
        else:
            groups[-1].append(_Line(number, line.lstrip(BYTE_ORDER_MARK), is_code))
    return groups


def _code_line_numbers(file: str, text: str) -> set[int]:
    """The lines inside code fences. An unclosed fence is refused, since it would swallow later entries."""
    lines = text.split("\n")
    numbers: set[int] = set()
    for block in code_blocks(text):
        closing_line = block.line
        if block.code:
            closing_line += len(block.code.removesuffix("\n").split("\n"))
        if block.is_unopened:
            raise Misuse(f"{file}, line {closing_line}: this code fence has no partner. Add one.")
        if closing_line > len(lines) or not re.search("```|~~~", lines[closing_line - 1]):
            raise Misuse(f"{file}, line {block.line - 1}: this code fence is never closed. Close it.")
        numbers.update(range(block.line, closing_line))
    return numbers


def _read_sections(file: str, lines: list[_Line], may_have_title: bool) -> tuple[list[_Section], str | None]:
    """One entry's sections, and its source if it gives one.

    Text before the file's first heading is a title. Before a later entry's it is refused, not lost.
    """
    sections: list[_Section] = []
    source = None
    for number, text, is_code in lines:
        if not is_code:
            if heading := HEADING.fullmatch(text):
                sections.append(_Section(number, heading["role"].lower()))
                continue
            if comment := SOURCE_COMMENT.fullmatch(text):
                source = comment["source"]
                continue
            if mistyped := MISTYPED_HEADING.fullmatch(text):
                meant = f"### {mistyped['role'].title()}"
                raise Misuse(f"{file}, line {number}: {brief(text)} is no heading. Write `{meant}`.")
        if sections:
            sections[-1].lines.append(text)
        elif text.strip() and not may_have_title:
            raise Misuse(
                f"{file}, line {number}: {brief(text)} follows `---` and has no `### User` above it. "
                "`---` ends an entry; for a rule inside a message, write `***`."
            )
    return sections, source


def _markdown_entry(file: str, sections: list[_Section], source: str | None) -> Entry:
    place = f"{file}, line {sections[0].line_number}"
    roles = [section.role for section in sections]
    if not ROLE_ORDER.fullmatch(" ".join(roles) + " "):
        raise Misuse(
            f"{place}: the entry's headings are {', '.join(roles)}. Write `### User` and `### Assistant` in "
            "turn, then at most one `### Rejected`, and put `---` between entries."
        )
    messages = [{"role": section.role, "content": section.content} for section in sections]
    record: dict[str, Any] = {"messages": messages}
    if source is not None:
        record["source"] = source
    if roles[-1] == "rejected":
        record["rejected"] = messages.pop()["content"]
    replies = tuple(section.content for section in sections if section.role == "assistant")
    return Entry(place, record, replies)
