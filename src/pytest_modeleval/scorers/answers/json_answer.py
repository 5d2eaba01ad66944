"""Turns an answer that is given as JSON into plain text, so that the scorers need only one way to read it.

    {"steps": "3 + 4", "answer": 7, "confidence": 0.9}    becomes    Answer: 7

Left as it was, that reply's last number would be 0.9. Patterns are used in place of a JSON parser, since
models often write invalid JSON: in single quotes, with unescaped LaTeX, or cut off.
"""

import json
import re
from typing import NamedTuple

from pytest_modeleval.scorers.answers.cues import ANSWER
from pytest_modeleval.scorers.text.json_parsing import QUOTED_STRING, object_spans

_FLAT_LIST = r"\[[^\[\]{}]*+\]"
_UNQUOTED_VALUE = r'[^\s,{}\["]++(?=\s*+[,}])'
# The value is optional so that every string is consumed whole, and no match starts inside one.
_FIELD = re.compile(
    rf"(?P<name>{QUOTED_STRING})(?:\s*+:\s*+(?P<value>{QUOTED_STRING}|{_FLAT_LIST}|{_UNQUOTED_VALUE}))?",
    re.DOTALL,
)
# The names of fields that may hold the answer, from the surest to the least sure.
_ANSWER_NAMES = [
    re.compile(names, re.IGNORECASE)
    for names in (
        "final[ _-]?answers?",
        rf"(?:(?:correct|best|selected)[ _-]?)?(?:{ANSWER}|答案|答え|정답)(?:[ _-]?(?:letter|choice))?",
        "(?:(?:correct|best|selected|final)[ _-]?)?"
        "(?:result|choice|option|letter|label|class|category|value)",
    )
]
# All that may stand on either side of an object that is the whole reply: a code fence, or a list's brackets.
_WRAPPING = re.compile(r"[\s`\[\]]*+(?:json)?[\s`\[\]]*+", re.IGNORECASE)
# In \boxed, \frac, \right and \times, JSON would read the first letter as a control character.
_UNESCAPED_LATEX = re.compile(r"(?<!\\)\\[bfrt][a-z]{2}")


class _Field(NamedTuple):
    name: str
    value: str
    """As written, with its quotes or brackets."""


def with_json_answers_as_text(text: str) -> str:
    """`text` with "Answer: X" in place of each JSON object that has an answer field.

    If an object is the whole reply and has no answer field, all of its fields count as answer fields. So
    `{"total": 7}` gives 7.

    An object's answer fields must all have the same value. If they differ, as in `{"total": 7, "boxes": 3}`,
    the object is removed and gives no answer. Objects without answer fields stay as they are.
    """
    pieces = []
    copied_to = 0
    for start, end in object_spans(text):
        fields = [
            _Field(match["name"][1:-1], match["value"])
            for match in _FIELD.finditer(text, start, end)
            if match["value"]
        ]
        values = _answer_values(fields)
        if not values:
            is_whole_reply = (
                copied_to == 0 and _WRAPPING.fullmatch(text, 0, start) and _WRAPPING.fullmatch(text, end)
            )
            if not is_whole_reply:
                continue
            # One that was cut off may not have reached its answer.
            if text.endswith("}", 0, end):
                values = [field.value for field in fields]

        pieces.append(text[copied_to:start])
        answers = {_as_text(value) for value in values}
        if len(answers) == 1:
            pieces.append(f"\nAnswer: {answers.pop()}\n")
        copied_to = end
    pieces.append(text[copied_to:])
    return "".join(pieces)


def _answer_values(fields: list[_Field]) -> list[str]:
    """The values of the fields with the surest kind of name that there is."""
    for names in _ANSWER_NAMES:
        values = [field.value for field in fields if names.fullmatch(field.name)]
        if values:
            return values
    return []


def _as_text(value: str) -> str:
    """A field's value without its JSON punctuation. The list `["A", "C"]` becomes `A, C`."""
    if value.startswith("["):
        return re.sub(r"[\"'\s]+", " ", value[1:-1]).replace(" ,", ",").strip()
    if _UNESCAPED_LATEX.search(value):
        return value[1:-1] if value[0] in "\"'" else value
    if not value.startswith('"'):
        return value.strip("'")
    try:
        return str(json.loads(value))
    except ValueError:
        return value[1:-1]
