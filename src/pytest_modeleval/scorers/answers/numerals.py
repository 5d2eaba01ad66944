"""Finds numerals in a text, and works out their values.

A *numeral* is a match of `NUMERAL`: a stretch that a reader takes in as one numeric thing. Some numerals have
a value, which is exact however many digits there are:

    1,250    -0.5    3/4    2 1/2    1.25e3    1.25 × 10^3    2.5 million

Others have none:

    3:30    2024-01-31    1.2.3    12,5    √2    2^10    3π

These are matched all the same, so that a reply that ends in "3:30" is unread, and is not taken to say 30.

The text must be in plain notation, which `notation.py` makes.
"""

import re
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
"""Arithmetic that never rounds."""


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    """An exact value. Unlike a `Fraction`, it can hold 1e999999999 without writing out the zeros."""

    numerator: Decimal
    denominator: Decimal = Decimal(1)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number):
            return NotImplemented
        left = _EXACT.multiply(self.numerator, other.denominator)
        right = _EXACT.multiply(other.numerator, self.denominator)
        return left == right

    def __float__(self) -> float:
        return float(self.numerator) / (float(self.denominator) or float("nan"))


# Words that multiply a number, by their power of ten.
_SCALE_WORDS = {
    2: "hundred",
    3: "thousand|tausend|mille|mila|mil|тысяч[аи]?|тыс|हज़ार|हजार",
    5: "lakhs?|लाख",
    6: "million(?:s|en)?|mill[oó]n(?:es)?|milh(?:ão|ões)|milion[ei]|miljoen|mio|миллион(?:а|ов)?|млн",
    7: "crores?|करोड़",
    9: "billion|milliard(?:s|en?)?|miliard[oi]|mrd|bn|миллиард(?:а|ов)?|млрд",
    12: "trillion",
}
_SCALES = {power: re.compile(words, re.IGNORECASE) for power, words in _SCALE_WORDS.items()}

AMBIGUOUS_MARK = "\N{SINGLE LOW-9 QUOTATION MARK}"
"""`notation.py` puts this inside a number that could be read in two ways. Such a numeral has no value."""

UNSIGNED = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?+|(?<![\w.)])\.\d++)"
"""1,250 or 1250, with or without decimals; or decimals alone, as in .5"""

NUMERAL = re.compile(
    rf"""
    (?=[-\d.√^/nNm])  # Only for speed: the characters with which any branch can start.
    (?:
        # Digits that belong to a name or a unit (H2O, x_1, cm^2). They are matched only to be skipped.
        (?P<in_name> (?<=[a-zA-Z_])(?:\d++|\^[{{(]?-?\d++) )

      | (?P<no_value>
            \d++(?:/\d++){{2,}}+ | \d{{4}}-\d\d-\d\d       # dates
          | \d++(?:\.\d++){{2,}}+                          # 1.2.3
          | \d++(?::\d++)++                                # 3:30
          | (?<!\d,)\d++,(?:\d{{1,2}}|\d{{4,}}+)(?!,?\d)   # 12,5: a decimal comma, or a list
          | \d++{AMBIGUOUS_MARK}\d++
        )

      | # A root, or the second half of a power or of a fraction such as x/2.
        (?P<operator_before> √[ {{(]{{0,2}} | [/^][{{(]? )?
        # A hyphen straight after a word, a number or a bracket is a dash or a subtraction.
        (?P<minus> (?<![\w)\]}}%°-])- | (?<==[ ])-[ ] | \b[nN]egative[ ] | (?:(?<=is[ ])|^)minus[ ] )?
        # The 2 of 2 1/2.
        (?: (?P<whole>\d++)[ ](?=\d{{1,3}}/\d) )?
        (?P<numerator>{UNSIGNED})
        (?: [ ]?/[ ]?(?P<denominator>-?{UNSIGNED})
          | (?:[eE]|[ ]?×[ ]?10\^[{{(]?)(?P<exponent>[-+]?\d{{1,9}})(?!\d)[}})]? )?
        # Up to two words, as in "3 hundred thousand".
        (?P<scale> (?:[ ](?i:{"|".join(_SCALE_WORDS.values())})(?!\w)){{1,2}} )?
        # A power, a factor of π or a root, or the rest of a fraction such as (x + 1)/(2).
        (?P<operator_after> \^[{{(]?-?\d++ | [ ]?(?:π|√[ {{(]{{0,2}}\d*+) | \)/\([^()]{{0,40}}\) )?
    )
    """,
    re.VERBOSE,
)


def numerals(text: str, start: int = 0, end: int | None = None) -> list[re.Match[str]]:
    """The numerals in `text[start:end]`, in order."""
    matches = NUMERAL.finditer(text, start, end or len(text))
    return [match for match in matches if not match["in_name"]]


def value_of(numeral: re.Match[str]) -> Number | None:
    """A numeral's value. A date, a time, a root, a power and a division by zero have none."""
    if not numeral["numerator"] or numeral["operator_before"] or numeral["operator_after"]:
        return None
    numerator = Decimal(numeral["numerator"].replace(",", ""))
    denominator = Decimal((numeral["denominator"] or "1").replace(",", ""))
    if denominator == 0:
        return None

    if numeral["whole"]:
        numerator = _EXACT.add(_EXACT.multiply(Decimal(numeral["whole"]), denominator), numerator)
    exponent = int(numeral["exponent"] or 0)
    for word in (numeral["scale"] or "").split():
        exponent += _power_of_ten(word)
    numerator = _EXACT.scaleb(numerator, exponent)
    if numeral["minus"]:
        numerator = numerator.copy_negate()
    return Number(numerator, denominator)


def _power_of_ten(scale_word: str) -> int:
    for power, words in _SCALES.items():
        if words.fullmatch(scale_word):
            return power
    return 0


# A letter that stands alone, other than "I" and the article "a".
_VARIABLE = r"(?<![^\W\d])(?:[b-zB-HJ-Zα-ω]|[aA](?! \w))(?![\w'])"
_FUNCTION = r"(?:ln|log|exp|(?:arc)?(?:sin|cos|tan|cot)h?|sqrt)"
# What makes a 3 part of a formula, when it stands just before it:
_FORMULA_BEFORE = re.compile(
    rf"(?:(?:{_VARIABLE}|[π∞]|\\[a-z]++) ?[-+×÷<>≤≥≠] ?\(?"  # x + 3
    r"|[±∓≠]|\+/?-|\\(?:pm|mp|[lgn]eq?|[lg]t)"  # ±3, \leq 3
    rf"|\b{_FUNCTION}(?:_\S{{1,4}})? ?[({{]?|√\[\w\]\{{|\b[fgh]\("  # ln 3, the nth root of 3, f(3)
    r"|(?:∞|\\infty) ?,) ?$"  # (-∞, 3)
)
_FORMULA_REACH = 24
# And when it stands just after it:
_FORMULA_AFTER = re.compile(
    # 3x and 3k, but not a unit, as in 3m or 3g
    rf"(?:[abcdeijknpqrtuvwxyzBM]|[xyz]{{2,3}}|ab|[α-λν-ω])(?![^\W\d{IDEOGRAPHS}])| [xyzα-λν-ω](?![\w-])"
    # 3 + x, 3/n, (3, ∞)
    rf"| ?(?:[-+×÷<>≤≥] ?(?:{_VARIABLE}|[π√])|/[nxyzπ√](?!\w)|, ?[-+]?(?:∞|\\infty))"
    # 3 sin x, 3\theta
    rf"| ?\\?{_FUNCTION} ?[({{\d\\x]| ?\\(?:alpha|beta|theta|lambda)"
    # 3^n, but not degrees or 3^{rd}
    r"|\^(?!\{?(?:\\circ|o\b| ?(?:st|nd|rd|th)))"
    # 3(x + 1), "3 squared", and two words that look like "billion" and mean a thousand times more
    rf"|\({_VARIABLE}| (?:factorial|squared|cubed|Billionen|billones)\b"
)


def in_formula(numeral: re.Match[str]) -> bool:
    """Whether a numeral is only a part of something larger, as in 3x, x + 3, ±3 or ln 3."""
    text = numeral.string
    # The minus sign counts as what stands before, since in "x -3" it is an operator.
    before_end = numeral.start() + 1 if numeral["minus"] else numeral.start()
    before = text[max(numeral.start() - _FORMULA_REACH, 0) : before_end]
    return bool(_FORMULA_BEFORE.search(before) or _FORMULA_AFTER.match(text, numeral.end()))
