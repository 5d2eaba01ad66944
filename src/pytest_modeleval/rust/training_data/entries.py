"""Reads conversations from chat JSONL or from Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.scorers.text.markdown import code_blocks
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows

ROLES = ("system", "developer", "user", "assistant", "tool")
SHAPE = 'Write each row as {"messages": [{"role": "user", "content": "..."}, ...]}.'
HEADING = re.compile(r" {0,3}###\s+(system|user|assistant|rejected):?[\s#]*", re.IGNORECASE)
NEAR_HEADING = re.compile(r" {0,3}(#+\s*|\*\*)\**(user|assistant|rejected)[\s:*#]*", re.IGNORECASE)
SOURCE = re.compile(r"\s*<!--\s*source:\s*(.*?)\s*-->\s*", re.IGNORECASE)
RULE = re.compile(r" {0,3}-{3,}\s*")


@dataclass(frozen=True)
class Entry:
    place: str
    record: dict[str, Any]
    """As it is written out: `messages`, and whatever else the entry had."""
    replies: tuple[str, ...]
    """What the assistant says. A message that only calls a tool says nothing."""


def read_entries(path: Path) -> list[Entry]:
    kind = path.suffix.lower()
    if kind in (".md", ".markdown"):
        entries = list(_markdown_entries(files.shown(path), files.read_text(path)))
    elif kind in (".jsonl", ".json"):
        entries = [_chat_entry(found) for found in read_rows(path)]
    else:
        raise Misuse(f"{files.shown(path)}: not a .jsonl, .json or .md file. Name files of those kinds.")
    if not entries:
        raise Misuse(f"{files.shown(path)}: holds no conversation. Add one, or leave the file out.")
    return entries


def _chat_entry(found: Located) -> Entry:
    messages = found.row.get("messages")
    if not isinstance(messages, list):
        raise Misuse(f"{found.place}: messages is {brief(messages)}, not a list. {SHAPE}")
    replies = []
    for message in messages:
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ROLES:
            raise Misuse(f"{found.place}: {brief(message)} has none of the roles {', '.join(ROLES)}. {SHAPE}")
        if role != "assistant" and message.get("content") is None:
            raise Misuse(f"{found.place}: a {role} message has no content. {SHAPE}")
        if role == "assistant" and (message.get("content") or not message.get("tool_calls")):
            replies.append(_text(message.get("content"), found.place))
    if not any(message["role"] == "assistant" for message in messages):
        raise Misuse(f"{found.place}: the conversation has no assistant message. Add one, or remove the row.")
    return Entry(found.place, dict(found.row), tuple(replies))


def _text(content: Any, place: str) -> str:
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise Misuse(f"{place}: the assistant's content is {brief(content)}, not text. {SHAPE}")
    return "".join(map(str, texts))


Line = tuple[int, str, bool]
"""Its number, its text, and whether it lies inside a code fence."""


def _markdown_entries(name: str, text: str) -> Iterator[Entry]:
    lines = text.split("\n")
    fenced: set[int] = set()
    for block in code_blocks(text):
        end = block.line + len(block.code.removesuffix("\n").split("\n")) * bool(block.code)
        if end > len(lines) or not re.search("```|~~~", lines[end - 1]):
            raise Misuse(f"{name}, line {block.line - 1}: this code fence is never closed. Close it.")
        fenced.update(range(block.line, end))
    groups: list[list[Line]] = [[]]
    for number, line in enumerate(lines, 1):
        if number not in fenced and RULE.fullmatch(line):
            groups.append([])
        else:
            groups[-1].append((number, line.lstrip("\ufeff"), number in fenced))
    is_title = True
    for group in groups:
        if entry := _markdown_entry(name, group, is_title):
            is_title = False
            yield entry


def _markdown_entry(name: str, lines: list[Line], is_title: bool) -> Entry | None:
    """Text before the file's first heading is a title. Anywhere else it would be lost, so it is refused."""
    sections: list[tuple[int, str, list[str]]] = []
    extra: dict[str, Any] = {}
    for number, line, is_code in lines:
        if not is_code and (heading := HEADING.fullmatch(line)):
            sections.append((number, heading[1].lower(), []))
        elif not is_code and (source := SOURCE.fullmatch(line)):
            extra["source"] = source[1]
        elif not is_code and (near := NEAR_HEADING.fullmatch(line)):
            raise Misuse(
                f"{name}, line {number}: {brief(line)} is no heading. Write `### {near[2].title()}`."
            )
        elif sections:
            sections[-1][2].append(line)
        elif line.strip() and not is_title:
            raise Misuse(
                f"{name}, line {number}: {brief(line)} follows `---` and has no `### User` above it. "
                "`---` ends an entry; for a rule inside a message, write `***`."
            )
    if not sections:
        return None
    place = f"{name}, line {sections[0][0]}"
    roles = [role for _, role, _ in sections]
    if not re.fullmatch(r"(system )?(user assistant )+(rejected )?", " ".join(roles) + " "):
        raise Misuse(
            f"{place}: the entry's headings are {', '.join(roles)}. Write `### User` and `### Assistant` in "
            "turn, then at most one `### Rejected`, and put `---` between entries."
        )
    messages = [{"role": role, "content": "\n".join(body).strip("\n").rstrip()} for _, role, body in sections]
    if roles[-1] == "rejected":
        extra["rejected"] = messages.pop()["content"]
    replies = tuple(message["content"] for message in messages if message["role"] == "assistant")
    return Entry(place, {"messages": messages, **extra}, replies)
