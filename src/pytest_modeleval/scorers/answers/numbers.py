"""Scorers for replies whose answer is a number."""

import re
from decimal import Decimal

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import AND, OR, cues
from pytest_modeleval.scorers.answers.notation import plain_notation
from pytest_modeleval.scorers.answers.numerals import NUMERAL, Number, in_formula, numerals, value_of
from pytest_modeleval.scorers.answers.statement import last_box, statement, without_markup
from pytest_modeleval.scorers.declare import scorer

_DECIMAL = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?0*+[0-9]{0,15}(?<=[0-9]))?")
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?")

_HASH_LINE = re.compile(r"^ ?####(?!#) ?(.+)", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
_FACTORIAL = re.compile(r"(?<=\d)!(?= ?(?:[$}]|\\[)\]]))")
_ON_THE_ANSWER = re.compile(
    r"(?:\w+ly )?(?:(?!indeed|estimated|\w+ed (?:to be|as|at)\b)\w+ed|given|in|within|correct|right"
    r"|wrong|consistent|reasonable|accurate|valid|unique|positive|even|odd|negative(?! \d))\b(?! ?:)"
)
_BOUND = re.compile(r"(?:\b(?:(?:more|less|greater|fewer|larger|smaller) than|between|not)|[<>≤≥]) ?$")
_UNIT = re.compile(
    r"(?:[ /×.(){}%°€£¢]|\^[{(]? ?(?:-?\d|\\circ|st|nd|rd|th)|\\(?:circ|degree|mu|Omega)|[^\W\d_]"
    r"|(?<=[^\W\d])-(?=[^\W\d]))*+"
)
# In LaTeX, 3m is a product. A unit of one small letter stands apart.
_VARIABLES = re.compile(
    r"[a-z]\b| ?(?!(?:[mgshlt]|[kcmdn][mglsw]|in|ft|yd|mi|lb|oz|hr|[ap]\.?m|st|nd|rd|th|sq|cc)\b)"
    r"[a-z]{1,2}(?![\w-])"
)
_SECOND_EQUATION = re.compile(r"\d ?(?:[,;]| or | and ) ?[a-zA-Z]\w{0,3} ?=")
_IN_WORDS = re.compile(
    r"[零一二两三四五六七八九十]|(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven"
    r"|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b(?! of)"
)
_BEFORE_BOXED = re.compile(r"[ ({]*+(?:[^\W\d_]{2,}+:? ?|[A-Z]{1,2} ?)*+\+?")
_DENIAL = re.compile(r"\banswer(?: is not| isn't) -?[\d.,/]++", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?!\S)|[。।]|(?<!:)\n")
_LIST_MARKER = re.compile(r"^ ?(\d{1,3})[.)] (?=\S)", re.MULTILINE)
_SUM_UP_TO_RESULT = re.compile(
    r"[ )%]*+(?:[-+×÷/]|\\div)[-+×÷/\d.,() %]*+(?:\\div[\d.,() ]*+)?=(?: ?<<[^<>]*+>>)?"
)
_ALTERNATIVE = re.compile(rf"%?,? ?(?:(?:{OR}) ?(?:maybe |perhaps |possibly |[a-z] ?= ?)?|to |-)")
_LISTED = re.compile(rf"(?:, | (?:{AND}) | ?[+×÷] ?| - )-?[\d.]*\d[)\]]? ?(?:[.。](?!\d)|$)", re.MULTILINE)

# How far past a cue its number may start.
_REACH = 120

Stated = tuple[re.Match[str] | None, str]
"""The numeral given as the answer and where it stood, or None and why there is none."""


@scorer(version=2)
def numeric(text: str, answer: AnswerKey) -> Score:
    """The whole reply is one finite decimal, exponent allowed, exactly equal to the answer."""
    keys = _keys(answer)
    given = without_reasoning(text).strip()
    if not _DECIMAL.fullmatch(given):
        return Score(False, None, f"the reply is not one decimal number: {brief(given)}", unread=True)
    return _verdict(Number(Decimal(given)), given, "the reply", keys)


@scorer(version=2)
def final_numeric(text: str, answer: AnswerKey) -> Score:
    """The whole reply, or its single closing `<answer>` block, is one plain decimal equal to the answer."""
    keys = _keys(answer)
    given, where = without_reasoning(text).strip(), "the reply"
    if "<answer>" in given or "</answer>" in given:
        if given.count("<answer>") != 1 or given.count("</answer>") != 1 or not given.endswith("</answer>"):
            return Score(False, None, "expected one <answer> block, at the end of the reply", unread=True)
        given, where = given.partition("<answer>")[2].removesuffix("</answer>").strip(), "the <answer> block"
    if not _PLAIN_DECIMAL.fullmatch(given):
        return Score(False, None, f"{where} is not one plain decimal: {brief(given)}", unread=True)
    return _verdict(Number(Decimal(given)), given, where, keys)


@scorer(version=2)
def stated_number(text: str, answer: AnswerKey) -> Score:
    """The number that the reply gives as its answer equals the answer.

    That is the first line of only `#### N`, else the last `\\boxed`, else the number after the last
    "answer is" or "answer:", else the last number.
    """
    keys = _keys(answer)
    said = statement(text, numerals, _plain)
    numeral, where = _on_hash_line(said) or _in_box(said) or _after_cue(said) or _last(said)
    if numeral is None:
        return Score(False, None, where, unread=True)
    if (value := value_of(numeral)) is None or in_formula(numeral):
        return Score(False, excerpt(numeral[0]), f"{where} is not a plain number or fraction", unread=True)
    return _verdict(value, numeral[0], where, keys)


def _plain(text: str) -> str:
    # Outside LaTeX, "5!" is more likely a cheer.
    return _without_list_markers(plain_notation(without_markup(_FACTORIAL.sub(" factorial", text))))


def number_in(text: str) -> Number | None:
    """The value of a text that is one number, in any dress, and nothing else."""
    if _DECIMAL.fullmatch(text):
        return Number(Decimal(text))
    numeral = _only_numeral(_plain(text))
    return value_of(numeral) if numeral else None


def _keys(answer: AnswerKey) -> dict[str, Number]:
    keys = {}
    for key in accepted(answer):
        written = key.strip()
        if (value := number_in(written)) is None:
            raise ValueError(
                f"the answer {brief(key)} is not a number. Write one like 1250, -0.5 or 3/4; "
                "the suite's `answer` template can cut it out of a longer text."
            )
        keys[written] = value
    return keys


def _verdict(value: Number, written: str, where: str, keys: dict[str, Number]) -> Score:
    right = any(value.equals(key) for key in keys.values())
    finding = "equals the answer" if right else f"is {brief(written)}; {expected(list(keys))}"
    return Score(right, excerpt(written), f"{where} {finding}")


def _only_numeral(text: str) -> re.Match[str] | None:
    bare = text.strip().removesuffix(".").rstrip(" %°€£").removeprefix("+")
    numeral = NUMERAL.match(bare)
    return numeral if numeral and numeral.end() == len(bare) else None


def _without_list_markers(text: str) -> str:
    """A line that opens with "42." may be the answer; lines that count up from "1." are a list."""
    markers = [int(number) for number in _LIST_MARKER.findall(text)]
    return _LIST_MARKER.sub("", text) if markers[:2] == [1, 2] else text


def _on_hash_line(text: str) -> Stated | None:
    for line in _HASH_LINE.finditer(text):
        if numeral := _only_numeral(line[1]):
            return numeral, "the number after ####"
    return None


def _in_box(text: str) -> Stated | None:
    if (box := last_box(text)) is None:
        return None
    result = re.sub(r"^- ", "-", re.split(r"=|≈|\\approx", box)[-1].strip())
    found = numerals(result)
    if not (
        len(found) == 1
        and _BEFORE_BOXED.fullmatch(result, 0, found[0].start())
        and _UNIT.fullmatch(result, found[0].end())
        and not _VARIABLES.match(result, found[0].end())
        and not _SECOND_EQUATION.search(box)
        and not _BOUND.search(result, 0, found[0].start())
    ):
        return None, f"the last \\boxed holds {brief(box)}, which is not one number"
    return found[0], "the boxed number"


def _after_cue(text: str) -> Stated | None:
    """A cue is passed over if its sentence has no number, or only remarks on the answer ("is rounded")."""
    text = _DENIAL.sub("", text)
    for cue in cues(text):
        start = word.start() if (word := _NOT_SPACE.search(text, cue.end())) else len(text)
        reach = start + _REACH
        if cue[0][-1].isalpha() and _ON_THE_ANSWER.match(text, start):
            continue
        stop = _SENTENCE_END.search(text, start, reach)
        if found := numerals(text, start, stop.end() if stop else reach):
            first = NUMERAL.match(text, found[0].start()) or found[0]
            lead = text[start : first.start()]
            # "Answer: She sells 16 - 7 = 9 ..." heads the working, and states nothing.
            if cue.start() == 0 and len(lead.split()) > 1 and "=" in text[first.end() :]:
                return None
            return (
                (None, "the answer is a bound, not a number")
                if _BOUND.search(lead)
                else _concluded(text, first)
            )
        if _IN_WORDS.match(text, start):
            return None, "the answer is written in words"
    return None


def _concluded(text: str, numeral: re.Match[str]) -> Stated:
    """Of "3 + 4 = 7" the result; of "5 or 6" nothing."""
    while (working := _SUM_UP_TO_RESULT.match(text, numeral.end())) and (
        result := NUMERAL.match(text, working.end() + text.startswith(" ", working.end()))
    ):
        numeral = result
    if (joint := _ALTERNATIVE.match(text, numeral.end())) and (other := NUMERAL.match(text, joint.end())):
        one, two = value_of(numeral), value_of(other)
        in_percent = text.startswith("%", other.end()) and not joint[0].startswith("%") and "o" in joint[0]
        restated = in_percent or (one and two and one.equals(two))
        if not restated:
            return None, f"two answers are given: {brief(numeral[0])} or {brief(other[0])}"
    if more := _LISTED.match(text, numeral.end()):
        return None, f"the answer is not one number: {brief(numeral[0] + more[0])}"
    return numeral, "the number after the last answer cue"


def _last(text: str) -> Stated:
    found = numerals(_DENIAL.sub("", text))
    return (found[-1], "the last number") if found else (None, "the reply states no number")
