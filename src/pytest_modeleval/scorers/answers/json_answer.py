"""Finds JSON in a reply, and the field in it that holds the answer."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from pytest_modeleval.scorers.answers.cues import ANSWER

_STRING = r"""(?<!\\)(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_LIST = r"\[[^\[\]{}]*+\]"
_BARE = r'[^\s,{}\["]++(?=\s*+[,}])'
_OBJECT_START = re.compile(r"""\{\s*+(?:"[^"\n]*+"|'[^'\n]*+')\s*+:""")
_TOKEN = re.compile(rf"{_STRING}|[{{}}]|(?P<unclosed>\")", re.DOTALL)
_FIELD = re.compile(
    rf"(?P<name>{_STRING})(?:\s*+:\s*+(?P<value>{_STRING}|{_LIST}|{_BARE}))?",
    re.DOTALL,
)
_NAMES = [
    re.compile(names, re.IGNORECASE)
    for names in (
        "final[ _-]?answers?",
        rf"(?:(?:correct|best|selected)[ _-]?)?(?:{ANSWER}|答案|答え|정답)(?:[ _-]?(?:letter|choice))?",
        "(?:(?:correct|best|selected|final)[ _-]?)?"
        "(?:result|choice|option|letter|label|class|category|value)",
    )
]
_ONLY_A_FENCE = re.compile(r"[\s`\[\]]*+(?:json)?[\s`\[\]]*+", re.IGNORECASE)


def object_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each outermost stretch that opens as a JSON object does. It may be invalid."""
    end = 0
    while start := _OBJECT_START.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if token["unclosed"]:
                break
            if depth == 0:
                end = token.end()
                break
        yield start.start(), end


def with_fields_stated(text: str) -> str:
    """`text` with "Answer: X" in place of each object that gives one, so that no other field is read."""
    parts, done = [], 0
    for start, end in object_spans(text):
        fields = [(f["name"][1:-1], f["value"]) for f in _FIELD.finditer(text, start, end) if f["value"]]
        by_rank = ([value for name, value in fields if names.fullmatch(name)] for names in _NAMES)
        values = next(filter(None, by_rank), [])
        if not done and _ONLY_A_FENCE.fullmatch(text, 0, start) and _ONLY_A_FENCE.fullmatch(text, end):
            values = values or [value for _, value in fields if text.endswith("}", 0, end)]
        elif not values:
            continue
        given = set(map(_as_text, values))
        parts += [text[done:start], f"\nAnswer: {given.pop()}\n" if len(given) == 1 else ""]
        done = end
    return "".join([*parts, text[done:]])


def _as_text(value: str) -> str:
    if value.startswith("["):
        return re.sub(r"[\"'\s]+", " ", value[1:-1]).replace(" ,", ",").strip()
    # Models often leave LaTeX unescaped, and JSON would read \b and \f as control characters.
    if not re.search(r"(?<!\\)\\[bfrt][a-z]{2}", value):
        with suppress(ValueError):
            return str(json.loads(value)) if value.startswith('"') else value.strip("'")
    return value[1:-1] if value[0] in "\"'" else value
