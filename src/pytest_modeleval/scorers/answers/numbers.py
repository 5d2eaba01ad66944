r"""Scorers for replies whose answer is a number. Values must be exactly equal, so 0.33 is not 1/3.

`numeric` and `final_numeric` are strict, and search nothing. `numeric` takes a reply that is only a decimal.
`final_numeric` also takes one in an `<answer>` block that ends the reply, but allows fewer ways to write it:
1e3, +5 and 007 are numbers only to `numeric`.

`stated_number` searches free text, in the order of `reading.py`. A box must hold one number and no more than
its unit, so `\boxed{3x}` is unread. So is a cue that gives two numbers ("5 or 6"), a bound ("more than 5") or
a number in words. With no statement, the answer is the last number.
"""

import math
import re
from dataclasses import replace
from decimal import Decimal

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import AND, OR
from pytest_modeleval.scorers.answers.markup import plain_text
from pytest_modeleval.scorers.answers.notation import plain_notation
from pytest_modeleval.scorers.answers.numerals import NUMERAL, Number, in_formula, numerals, value_of
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.statements import Place, Statement, end_of_givens
from pytest_modeleval.scorers.declare import scorer

# +1.5e3, 007, .5. The exponent's length is limited to what `Decimal` can take.
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?0*+[0-9]{0,15}(?<=[0-9]))?")
# The same with no plus sign, exponent or leading zero, and with digits on both sides of any point.
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?")


@scorer(version=2)
def numeric(text: str, answer: AnswerKey) -> Score:
    """The whole reply is one finite decimal, exponent allowed, exactly equal to the answer."""
    keys = _key_values(answer)
    given = without_reasoning(text).strip()
    if not _DECIMAL.fullmatch(given):
        return Score(False, None, f"the reply is not one decimal number: {brief(given)}", unread=True)
    return _compare(Number(Decimal(given)), given, "the reply", keys)


@scorer(version=2)
def final_numeric(text: str, answer: AnswerKey) -> Score:
    """The whole reply, or its single closing `<answer>` block, is one plain decimal equal to the answer."""
    keys = _key_values(answer)
    given = without_reasoning(text).strip()
    where = "the reply"
    if "<answer>" in given or "</answer>" in given:
        if given.count("<answer>") != 1 or given.count("</answer>") != 1 or not given.endswith("</answer>"):
            return Score(False, None, "expected one <answer> block, at the end of the reply", unread=True)
        given = given.partition("<answer>")[2].removesuffix("</answer>").strip()
        where = "the <answer> block"
    if not _PLAIN_DECIMAL.fullmatch(given):
        return Score(False, None, f"{where} is not one plain decimal: {brief(given)}", unread=True)
    return _compare(Number(Decimal(given)), given, where, keys)


@scorer(version=3)
def stated_number(text: str, answer: AnswerKey) -> Score:
    """The number that the reply gives as its answer equals the answer. Units are ignored, so 35% is 35."""
    keys = _key_values(answer)
    given = read(text, Reader("number", _cleaned, _parse, _last_number))
    if isinstance(given, Unread):
        return given.score()
    return _compare(given.value, given.written, given.where, keys)


def number_in(text: str) -> Number | None:
    """The value of a text that is one number and nothing else, in any notation or styling."""
    if _DECIMAL.fullmatch(text):
        return Number(Decimal(text))
    numeral = _only_numeral(_cleaned(text))
    return value_of(numeral) if numeral else None


def _key_values(answer: AnswerKey) -> dict[str, Number]:
    """The value of each accepted answer, by how it is written."""
    keys = {}
    for key in accepted(answer):
        written = key.strip()
        value = number_in(written)
        if value is None:
            raise ValueError(
                f"the answer {brief(key)} is not a number. Write one like 1250, -0.5 or 3/4; "
                "the suite's `answer` template can cut it out of a longer text."
            )
        keys[written] = value
    return keys


def _compare(value: Number, written: str, where: str, keys: dict[str, Number]) -> Score:
    if value in keys.values():
        return Score(True, excerpt(written), f"{where} equals the answer")
    return Score(False, excerpt(written), f"{where} is {brief(written)}; {expected(list(keys))}")


# "5!" is a factorial only where LaTeX closes after it. Elsewhere it is more likely a cheer.
_FACTORIAL = re.compile(r"(?<=\d)!(?= ?(?:[$}]|\\[)\]]))")
_LIST_MARKER = re.compile(r"^ ?(\d{1,3})[.)] (?=\S)", re.MULTILINE)


def _cleaned(text: str) -> str:
    """`text` without styling or the numbers of a list's entries, and in plain notation."""
    text = _FACTORIAL.sub(" factorial", text)
    text = plain_notation(plain_text(text))
    # A line that opens with "42." may be the answer. Only lines that count up from "1." are a list.
    markers = [int(number) for number in _LIST_MARKER.findall(text)]
    if markers[:2] == [1, 2]:
        return _LIST_MARKER.sub("", text)
    return text


def _only_numeral(text: str) -> re.Match[str] | None:
    """The numeral that is all of `text`, apart from a plus sign, a unit's symbol or a full stop."""
    bare = text.strip().removesuffix(".").rstrip(" %°€£").removeprefix("+")
    numeral = NUMERAL.match(bare)
    return numeral if numeral and numeral.end() == len(bare) else None


def _parse(statement: Statement) -> Finding[Number]:
    where = f"the number {statement.place.value}"
    if statement.place is Place.BOX:
        return _in_box(statement.text)
    if statement.place is Place.BOLD:
        return _in_bold(statement, where)
    if statement.place is Place.HASH_LINE:
        numeral = _only_numeral(statement.text)
        return _reading(numeral, where) if numeral else None
    return _in_sentence(statement, where)


def _reading(numeral: re.Match[str], where: str) -> Reading[Number] | Unread:
    value = value_of(numeral)
    if value is None or in_formula(numeral):
        return Unread(f"{where} is not a plain number or fraction", numeral[0])
    return Reading(value, numeral[0], where)


def _in_bold(statement: Statement, where: str) -> Finding[Number]:
    in_bold = numerals(statement.source, statement.start, statement.end)
    if len(in_bold) != 1 or _BOUND.search(statement.source[statement.start : in_bold[0].start()]):
        return None
    numeral = _whole(in_bold[0])
    return _second_answer(numeral) or _reading(numeral, where)


def _whole(numeral: re.Match[str]) -> re.Match[str]:
    """A numeral that the end of a search may have cut short, matched again with no limit."""
    return NUMERAL.match(numeral.string, numeral.start()) or numeral


# In a box.

_EQUALS = re.compile(r"=|≈|\\approx")
# What may stand before a boxed number: brackets, words ("about", "Total:"), a currency's capitals, a plus.
_BOXED_PREFIX = re.compile(r"[ ({]*+(?:[^\W\d_]{2,}+:? ?|[A-Z]{1,2} ?)*+\+?")
# And after it: symbols, exponents and words, as in "9.8 m/s^2" or "30^\circ".
_BOXED_UNIT = re.compile(
    r"(?:[ /×.(){}%°€£¢]|\^[{(]? ?(?:-?\d|\\circ|st|nd|rd|th)|\\(?:circ|degree|mu|Omega)|[^\W\d_]"
    r"|(?<=[^\W\d])-(?=[^\W\d]))*+"
)
# Letters after a boxed number that are variables: one that touches it (in LaTeX, 3m is a product), or one or
# two that are no known unit.
_BOXED_VARIABLES = re.compile(
    r"[a-z]\b| ?(?!(?:[mgshlt]|[kcmdn][mglsw]|in|ft|yd|mi|lb|oz|hr|[ap]\.?m|st|nd|rd|th|sq|cc)\b)"
    r"[a-z]{1,2}(?![\w-])"
)
# x = 2, y = 3
_SECOND_EQUATION = re.compile(r"\d ?(?:[,;]| or | and ) ?[a-zA-Z]\w{0,3} ?=")
# Ends the text before a number that is only a bound: "more than 5", "< 5".
_BOUND = re.compile(r"(?:\b(?:(?:more|less|greater|fewer|larger|smaller) than|between|not)|[<>≤≥]) ?$")


def _in_box(box: str) -> Reading[Number] | Unread:
    """Of a box that holds an equation, such as `x = 3 + 4 = 7`, the last side is read."""
    last_side = re.sub(r"^- ", "-", _EQUALS.split(box)[-1].strip())
    boxed = numerals(last_side)
    if len(boxed) == 1 and _is_plain_quantity(boxed[0]) and not _SECOND_EQUATION.search(box):
        return _reading(boxed[0], "the boxed number")
    return Unread(f"the last \\boxed holds {brief(box)}, which is not one number")


def _is_plain_quantity(numeral: re.Match[str]) -> bool:
    """Whether the text around a numeral is at most a label and a unit."""
    text, start, end = numeral.string, numeral.start(), numeral.end()
    if not _BOXED_PREFIX.fullmatch(text, 0, start) or _BOUND.search(text, 0, start):
        return False
    return bool(_BOXED_UNIT.fullmatch(text, end)) and not _BOXED_VARIABLES.match(text, end)


# In the sentence after a cue.

_CUE_REACH = 120
"""How many characters after a cue are searched for its number."""

# After "the answer is", words that describe the answer and do not give it: "rounded to 2 places", "even".
# "estimated at 5" and "calculated to be 5" do give it.
_REMARK = re.compile(
    r"(?:\w+ly )?(?:(?!estimated|\w+ed (?:to be|as|at)\b)\w+ed|given|in(?! total| all)|within|correct|right"
    r"|wrong|consistent|reasonable|accurate|valid|unique|positive|even|odd|negative(?! \d)|divisible"
    r"|a (?:multiple|factor|power) of)\b(?! ?:)"
)
_DENIAL = re.compile(r"(?:not|n't|no longer) (?!more|less)")
# A line that ends in a colon leads on to the next.
_SENTENCE_END = re.compile(r"[.!?](?!\S)|[。।]|(?<!:)\n")
_NUMBER_IN_WORDS = re.compile(
    r"[零一二两三四五六七八九十]|(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven"
    r"|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b(?! of)"
)


def _in_sentence(statement: Statement, where: str) -> Finding[Number]:
    """The sentence's first numeral after any givens, or the result of the arithmetic that it starts."""
    text = statement.text.lstrip()
    if _DENIAL.match(text) or (statement.is_mid_sentence and _REMARK.match(text)):
        return None
    sentence_end = _SENTENCE_END.search(text, 0, _CUE_REACH)
    end = sentence_end.end() if sentence_end else _CUE_REACH
    in_sentence = numerals(text, end_of_givens(text[:end]), end) or numerals(text, 0, end)
    if not in_sentence:
        if _NUMBER_IN_WORDS.match(text):
            return Unread("the answer is written in words", is_loose=True)
        return None

    numeral = _whole(in_sentence[0])
    words_before = text[: numeral.start()]
    opens_reply = statement.start == len(statement.cue)
    if opens_reply and len(words_before.split()) > 1 and "=" in text[numeral.end() :]:
        # In "Answer: She sells 16 - 7 = 9 ...", the cue only heads the working.
        return None
    finding: Reading[Number] | Unread
    if _BOUND.search(words_before):
        finding = Unread("the answer is a bound, not a number")
    else:
        numeral = _result_of_arithmetic(numeral)
        finding = _second_answer(numeral) or _reading(numeral, where)
    return replace(finding, is_loose=bool(re.search(r"\w\w|≈", words_before)))


# The " + 4 =" of "3 + 4 = 7", with any of GSM8K's calculator notes, such as <<3+4=7>>.
_REST_OF_ARITHMETIC = re.compile(
    r"[ )%]*+(?:[-+×÷/]|\\div)[-+×÷/\d.,() %]*+(?:\\div[\d.,() ]*+)?=(?: ?<<[^<>]*+>>)?"
)


def _result_of_arithmetic(numeral: re.Match[str]) -> re.Match[str]:
    """From the 3 of "3 + 4 = 7", the 7. A numeral that starts no arithmetic is its own result."""
    text = numeral.string
    while arithmetic := _REST_OF_ARITHMETIC.match(text, numeral.end()):
        result_start = arithmetic.end()
        if text.startswith(" ", result_start):
            result_start += 1
        result = NUMERAL.match(text, result_start)
        if result is None:
            break
        numeral = result
    return numeral


# Two answers.

_UNIT = r"(?P<unit>%|(?: [^\W\d]++){0,2}?)"
_OR = rf",? ?\(?(?:{OR}) ?(?:maybe |perhaps |possibly |[a-z] ?= ?)?"
# What joins the numbers of "5 or 6" and "5 cats, or maybe 6", and then of "5 to 6" and "5-6" too.
_ALTERNATIVE = re.compile(_UNIT + _OR)
_ALTERNATIVE_OR_RANGE = re.compile(rf"{_UNIT}{_OR}(?=[-\d.])|%?,? ?(?:to |-)")
# A further number that ends the sentence, as in "5 and 6." or "5 + 6".
_FURTHER_NUMBER = re.compile(
    rf"(?:, | (?:{AND}) | ?[+×÷] ?| - )-?[\d.]*\d[)\]]? ?(?:[.。](?!\d)|$)", re.MULTILINE
)
_NEXT_WORD = re.compile(r" ?(%|[^\W\d]++)")
_ROUNDING = 0.02
"""How far apart a value and its rounded form may be, relative to their size: 1/3 and 0.33."""


def _second_answer(numeral: re.Match[str]) -> Unread | None:
    """The finding that another number is joined to this one, as in "5 or 6"."""
    text = numeral.string
    if joint := _ALTERNATIVE_OR_RANGE.match(text, numeral.end()):
        other = NUMERAL.match(text, joint.end())
        if other and not _is_restatement(numeral, joint["unit"] or "", other):
            return _two_answers(numeral, other)
    if further := _FURTHER_NUMBER.match(text, numeral.end()):
        return Unread(f"the answer is not one number: {brief(numeral[0] + further[0])}")
    return None


def _two_answers(first: re.Match[str], second: re.Match[str]) -> Unread:
    return Unread(f"two answers are given: {brief(first[0])} or {brief(second[0])}")


def _is_restatement(first: re.Match[str], unit: str, second: re.Match[str]) -> bool:
    """Whether the second is the first in another form: "1/3 or 0.33", "0.25 or 25%", "2 ft or 24 in"."""
    next_word = _NEXT_WORD.match(second.string, second.end())
    second_unit = next_word[1] if next_word else ""
    if unit.strip("%") and second_unit and second_unit.rstrip("s") != unit.split()[0].rstrip("s"):
        return True
    if unit != "%" and second.string.startswith("% of", second.end()):
        return True

    first_value, second_value = value_of(first), value_of(second)
    if first_value is None or second_value is None:
        return False
    if (unit == "%") != (second_unit == "%"):
        factor = 100 if unit == "%" else 0.01
        return math.isclose(float(first_value), float(second_value) * factor, rel_tol=_ROUNDING)
    if bool(first["denominator"]) != bool(second["denominator"]):
        return math.isclose(float(first_value), float(second_value), rel_tol=_ROUNDING)
    return first_value == second_value


# With no statement.

_GIVES_UP = re.compile(
    r"(?:cannot|can't) be (?:determined|answered|solved|calculated)|I (?:do not|don't) know"
    r"|(?:not enough|insufficient) information"
    r"|(?:cannot|can't|unable to|impossible to|not possible to) (?:determine|answer|calculate|solve)"
)


def _last_number(text: str) -> Finding[Number]:
    """The last numeral that is not denied, as the 5 of "It is 7, not 5" is."""
    all_numerals = numerals(text)
    while len(all_numerals) > 1 and text.endswith(", not ", 0, all_numerals[-1].start()):
        all_numerals.pop()
    if not all_numerals:
        return None
    last = all_numerals[-1]
    # Its own clause counts, as in "I cannot determine it from these 3 clues".
    clause_start = max(text.rfind(mark, 0, last.start()) for mark in (".", ",", ";", ":", "\n", " but ")) + 1
    if _GIVES_UP.search(text, clause_start):
        return Unread("the reply says that it cannot answer", is_loose=True)
    if len(all_numerals) > 1:
        previous = all_numerals[-2]
        joint = _ALTERNATIVE.fullmatch(text, previous.end(), last.start())
        if joint and not _is_restatement(previous, joint["unit"], last):
            return replace(_two_answers(previous, last), is_loose=True)
    return replace(_reading(last, "the last number"), is_loose=True)
