r"""Scorers for replies whose answer is a number. Values must be exactly equal, so 0.33 is not 1/3.

`numeric` and `final_numeric` are strict, and search nothing. `numeric` takes a reply that is only a decimal.
`final_numeric` also takes one in an `<answer>` block that ends the reply, but allows fewer ways to write it:
1e3, +5 and 007 are numbers only to `numeric`.

`stated_number` searches free text. It tries four places in turn:

1. the first line of only `#### 24`, which is how GSM8K ends a solution;
2. the last `\boxed{24}`;
3. the sentence after a cue, such as "the answer is 24 dollars";
4. the last numeral.

The search ends, and the reply is unread, at a box that holds anything but one number (`\boxed{3x}`). It also
does at a cue that gives two numbers ("5 or 6"), a bound ("more than 5") or a number in words. A later place
would only pick some number out of the working.

A cue with no number at all does not end the search, and place 4 looks for no hedge. So "We have 3 and 4. The
answer is unknown." is read as 4, and "It is 5 or 6" as 6.
"""

import re
from decimal import Decimal
from typing import NamedTuple

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import AND, OR, cues, ends_mid_sentence
from pytest_modeleval.scorers.answers.markup import last_box, without_markup
from pytest_modeleval.scorers.answers.notation import plain_notation
from pytest_modeleval.scorers.answers.numerals import NUMERAL, Number, in_formula, numerals, value_of
from pytest_modeleval.scorers.answers.region import answer_region
from pytest_modeleval.scorers.declare import scorer

# +1.5e3, 007, .5. The exponent's length is limited to what `Decimal` can take.
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?0*+[0-9]{0,15}(?<=[0-9]))?")
# The same with no plus sign, exponent or leading zero, and with digits on both sides of any point.
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?")


class _Stated(NamedTuple):
    """The numeral that a reply gives as its answer."""

    numeral: re.Match[str]
    where: str
    """Its place, as the score's explanation names it."""


class _Unread(NamedTuple):
    """The finding that a reply gives no one number."""

    why: str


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


@scorer(version=2)
def stated_number(text: str, answer: AnswerKey) -> Score:
    r"""The number that the reply gives as its answer equals the answer. Units are ignored, so 35% is 35.

    That is the first line of only `#### N`, else the last `\boxed`, else the number after the last
    "answer is" or "answer:", else the last number.
    """
    keys = _key_values(answer)
    region = answer_region(text, find_answer=numerals, clean=_cleaned)
    finding = _on_first_hash_line(region) or _in_box(region) or _after_cue(region) or _last_numeral(region)
    if isinstance(finding, _Unread):
        return Score(False, None, finding.why, unread=True)

    numeral, where = finding
    value = value_of(numeral)
    if value is None or in_formula(numeral):
        return Score(False, excerpt(numeral[0]), f"{where} is not a plain number or fraction", unread=True)
    return _compare(value, numeral[0], where, keys)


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
    if any(value.equals(key) for key in keys.values()):
        return Score(True, excerpt(written), f"{where} equals the answer")
    return Score(False, excerpt(written), f"{where} is {brief(written)}; {expected(list(keys))}")


# "5!" is a factorial only where LaTeX closes after it. Elsewhere it is more likely a cheer.
_FACTORIAL = re.compile(r"(?<=\d)!(?= ?(?:[$}]|\\[)\]]))")
_LIST_MARKER = re.compile(r"^ ?(\d{1,3})[.)] (?=\S)", re.MULTILINE)


def _cleaned(text: str) -> str:
    """`text` without styling or the numbers of a list's entries, and in plain notation."""
    text = _FACTORIAL.sub(" factorial", text)
    text = plain_notation(without_markup(text))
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


# Place 1: a #### line.

_HASH_LINE = re.compile(r"^ ?####(?!#) ?(.+)", re.MULTILINE)


def _on_first_hash_line(text: str) -> _Stated | None:
    """The numeral of the first `####` line that holds only a numeral. Other such lines are Markdown headings.

    The line ends a solution, so nothing after it counts: not a box, nor another `####` line, even if that is
    a correction. `math` differs, and puts the box first.
    """
    for line in _HASH_LINE.finditer(text):
        if numeral := _only_numeral(line[1]):
            return _Stated(numeral, "the number after ####")
    return None


# Place 2: a box.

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


def _in_box(text: str) -> _Stated | _Unread | None:
    """Of a box that holds an equation, such as `x = 3 + 4 = 7`, the last side is read."""
    box = last_box(text)
    if box is None:
        return None
    last_side = re.sub(r"^- ", "-", _EQUALS.split(box)[-1].strip())
    boxed = numerals(last_side)
    if len(boxed) == 1 and _is_plain_quantity(boxed[0]) and not _SECOND_EQUATION.search(box):
        return _Stated(boxed[0], "the boxed number")
    return _Unread(f"the last \\boxed holds {brief(box)}, which is not one number")


def _is_plain_quantity(numeral: re.Match[str]) -> bool:
    """Whether the text around a numeral is at most a label and a unit."""
    text, start, end = numeral.string, numeral.start(), numeral.end()
    if not _BOXED_PREFIX.fullmatch(text, 0, start) or _BOUND.search(text, 0, start):
        return False
    return bool(_BOXED_UNIT.fullmatch(text, end)) and not _BOXED_VARIABLES.match(text, end)


# Place 3: after a cue.

_CUE_REACH = 120
"""How many characters after a cue are searched for its number."""

# "answer is not 5". It is deleted, so that its 5 is not read. An earlier "answer is 5" still stands.
_DENIAL = re.compile(r"\banswer(?: is not| isn't) -?[\d.,/]++", re.IGNORECASE)
_NOT_SPACE = re.compile(r"\S")
# After "the answer is", words that describe the answer and do not give it: "rounded to 2 places", "even".
# "estimated at 5" and "calculated to be 5" do give it. Only the opening word or two are looked at, so
# "in fact 24" is taken for a remark, as "in 2 parts" is.
_REMARK = re.compile(
    r"(?:\w+ly )?(?:(?!indeed|estimated|\w+ed (?:to be|as|at)\b)\w+ed|given|in|within|correct|right"
    r"|wrong|consistent|reasonable|accurate|valid|unique|positive|even|odd|negative(?! \d))\b(?! ?:)"
)
# A line that ends in a colon leads on to the next.
_SENTENCE_END = re.compile(r"[.!?](?!\S)|[。।]|(?<!:)\n")
_NUMBER_IN_WORDS = re.compile(
    r"[零一二两三四五六七八九十]|(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven"
    r"|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b(?! of)"
)


def _after_cue(text: str) -> _Stated | _Unread | None:
    """The first numeral in the sentence after a cue.

    A cue is passed over if a remark follows it, or if its sentence has no numeral and does not open with a
    number in words. The result is None if all are, which leaves the reply to place 4.
    """
    text = _DENIAL.sub("", text)
    for cue in cues(text):
        next_character = _NOT_SPACE.search(text, cue.end())
        start = next_character.start() if next_character else len(text)
        if ends_mid_sentence(cue) and _REMARK.match(text, start):
            continue

        numeral = _first_numeral_of_sentence(text, start)
        if numeral is None:
            if _NUMBER_IN_WORDS.match(text, start):
                return _Unread("the answer is written in words")
            continue

        words_before = text[start : numeral.start()]
        if cue.start() == 0 and len(words_before.split()) > 1 and "=" in text[numeral.end() :]:
            # In "Answer: She sells 16 - 7 = 9 ...", the cue only heads the working.
            return None
        if _BOUND.search(words_before):
            return _Unread("the answer is a bound, not a number")
        return _single_answer(_result_of_arithmetic(numeral))
    return None


def _first_numeral_of_sentence(text: str, start: int) -> re.Match[str] | None:
    end = start + _CUE_REACH
    if sentence_end := _SENTENCE_END.search(text, start, end):
        end = sentence_end.end()
    in_sentence = numerals(text, start, end)
    if not in_sentence:
        return None
    # The reach may have cut it short, so it is matched again with no limit.
    return NUMERAL.match(text, in_sentence[0].start()) or in_sentence[0]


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


# What joins the numbers of "5 or 6", "5, or maybe 6", "5 to 6" and "5-6".
_ALTERNATIVE = re.compile(rf"%?,? ?(?:(?:{OR}) ?(?:maybe |perhaps |possibly |[a-z] ?= ?)?|to |-)")
# A further number that ends the sentence, as in "5 and 6." or "5 + 6".
_FURTHER_NUMBER = re.compile(
    rf"(?:, | (?:{AND}) | ?[+×÷] ?| - )-?[\d.]*\d[)\]]? ?(?:[.。](?!\d)|$)", re.MULTILINE
)


def _single_answer(numeral: re.Match[str]) -> _Stated | _Unread:
    """The numeral after a cue, unless another is joined directly to it, as in "5 or 6".

    A word in between hides the second one: "5 apples or 6 apples" is read as 5.
    """
    text = numeral.string
    if joint := _ALTERNATIVE.match(text, numeral.end()):
        other = NUMERAL.match(text, joint.end())
        if other and not _counts_as_restatement(numeral, joint[0], other):
            return _Unread(f"two answers are given: {brief(numeral[0])} or {brief(other[0])}")
    if further := _FURTHER_NUMBER.match(text, numeral.end()):
        return _Unread(f"the answer is not one number: {brief(numeral[0] + further[0])}")
    return _Stated(numeral, "the number after the last answer cue")


def _counts_as_restatement(first: re.Match[str], joint: str, second: re.Match[str]) -> bool:
    """Whether the second numeral is taken for the first in another form: "1/2 or 0.5", "0.25, or 25%".

    It is if their values are equal. A percentage after a plain number also is, whatever its value, so
    "5 or 60%" is read as 5.
    """
    only_second_is_percent = second.string.startswith("%", second.end()) and not joint.startswith("%")
    # The letter o is in "or", "oder", "ou" and "to". It is not in a hyphen, "lub" or "или".
    if only_second_is_percent and "o" in joint:
        return True
    first_value, second_value = value_of(first), value_of(second)
    return first_value is not None and second_value is not None and first_value.equals(second_value)


# Place 4: the last numeral, whatever the sentence says of it.


def _last_numeral(text: str) -> _Stated | _Unread:
    all_numerals = numerals(_DENIAL.sub("", text))
    if not all_numerals:
        return _Unread("the reply states no number")
    return _Stated(all_numerals[-1], "the last number")
