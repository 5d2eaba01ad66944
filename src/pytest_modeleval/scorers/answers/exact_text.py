"""`stated_exact`: for answers in which case, spacing and punctuation count, such as a program's output.

Nothing is cleaned away, so the answer's own edges must show where it is. It is what a code span or a fence
holds, or else the rest of its line.
"""

import json
import re

from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import ANSWER, cue_pattern
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.statements import Place, Statement
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.json_parsing import read_json

_NOUNS = "output|return value"
_CUE = cue_pattern(extra_nouns=_NOUNS, extra_cues=r"^[# ]{0,9}(?:final )?output ?:")
# Bold type around a cue, which is the only styling that goes.
_BOLD_CUE = re.compile(rf"\*\*((?:\w+ ){{0,2}}(?:{ANSWER}|{_NOUNS}):?)\*\*", re.IGNORECASE)
_IN_CODE = re.compile(
    r"\s*+(?:(?P<fence>`{3,}+)[\w+#-]*+\n(?P<block>(?s:.*?))\n(?P=fence)"
    r"|(?:\*\*)?(?P<ticks>`{1,2}+)(?P<span>.+?)(?P=ticks)(?!`)(?:\*\*)?)"
)
_IN_BOLD = re.compile(r"\*\*([^*]+)\*\*\.?")
_OFFERS_ANOTHER = re.compile(r",? \(?(?:or|and|maybe|perhaps)\b")
_REMARK_OR_DENIAL = re.compile(r" ?(?:not|n't) ")
_ASSERTION = re.compile(r"assert .+?\) == (.+)")


@scorer
def stated_exact(text: str, answer: AnswerKey) -> Score:
    """The text that the reply gives as its answer equals the answer, character for character.

    A reply may also state it as the right side of an assertion, as in `assert f(2) == 'aa'`.
    """
    keys = accepted(answer)
    given = _json_field(text) or read(text, Reader("one text as its answer", _cleaned, _parse, _whole, _CUE))
    if isinstance(given, Unread):
        return given.score()
    stated = given.value
    if stated not in keys and (assertion := _ASSERTION.fullmatch(stated)):
        stated = assertion[1]
    if stated in keys:
        return Score(True, excerpt(stated), "equals the answer")
    return Score(False, excerpt(stated), expected(keys))


def _reading(text: str, is_loose: bool = False) -> Reading[str]:
    return Reading(text, text, "the text", is_loose)


def _json_field(reply: str) -> Reading[str] | None:
    """The field `answer` of a reply that is one JSON object. Any other object may be the answer itself."""
    text = without_reasoning(reply).strip()
    try:
        fields = read_json(_code_in(text) or text)
    except ValueError:
        return None
    if not isinstance(fields, dict) or "answer" not in fields:
        return None
    value = fields["answer"]
    return _reading(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _cleaned(reply: str) -> str:
    return _BOLD_CUE.sub(r"\1", reply.replace("\r\n", "\n")).strip()


def _code_in(text: str) -> str | None:
    """The content of a text that is one code span or fenced block."""
    code = _IN_CODE.match(text)
    return (code["block"] or code["span"]) if code and code.end() == len(text) else None


def _parse(statement: Statement) -> Finding[str]:
    text = statement.text
    if statement.place is Place.BOLD or (statement.is_mid_sentence and _REMARK_OR_DENIAL.match(text)):
        return None
    line_start = statement.source.rfind("\n", 0, statement.start) + 1
    if statement.source.startswith("assert ", line_start):
        # In `assert f() == 'answer: 5'`, the cue is a part of the answer.
        return None
    if statement.place is Place.BOX:
        return _reading(re.sub(r"^\\text(?:tt)?\{([^{}]*)\}$", r"\1", text))
    if code := _IN_CODE.match(text):
        if _OFFERS_ANOTHER.match(text, code.end()):
            return Unread("the reply gives two answers")
        return _reading(code["block"] or code["span"] or "")

    line = text.lstrip().partition("\n")[0].rstrip()
    if bold := _IN_BOLD.fullmatch(line):
        return _reading(bold[1])
    # A full stop ends the sentence "The answer is ...", and cannot be inside a quotation or a bracket.
    if statement.is_mid_sentence or line.endswith(("'.", '".', ").", "].", "}.")):
        line = line.removesuffix(".")
    return _reading(line, is_loose=statement.is_mid_sentence and " " in line) if line else None


def _whole(text: str) -> Finding[str]:
    return _reading(_code_in(text) or text) if text else None
