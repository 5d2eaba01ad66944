"""Reads numbers as people write them. Values are exact, however many digits they have."""

import re
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_SCALES = {
    2: "hundred",
    3: "thousand|tausend|mille|mila|mil|тысяч[аи]?|тыс|हज़ार|हजार",
    5: "lakhs?|लाख",
    6: "million(?:s|en)?|mill[oó]n(?:es)?|milh(?:ão|ões)|milion[ei]|miljoen|mio|миллион(?:а|ов)?|млн",
    7: "crores?|करोड़",
    9: "billion|milliard(?:s|en?)?|miliard[oi]|mrd|bn|миллиард(?:а|ов)?|млрд",
    12: "trillion",
}
_SCALE = re.compile("|".join(f"(?P<e{power}>{words})" for power, words in _SCALES.items()), re.IGNORECASE)

IN_DOUBT = "‚"
"""Stands for the mark in a number that could be read in two ways."""

UNSIGNED = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?+|(?<![\w.)])\.\d++)"
NUMERAL = re.compile(
    rf"""
    (?=[-\d.√^/nNm])
    (?:
        # Digits that belong to a name or a unit (H2O, x_1, cm^2) are no number at all.
        (?P<name> (?<=[a-zA-Z_])(?:\d++|\^[{{(]?-?\d++) )
      | # These hold digits, but are not the number that any of their digits spell.
        (?P<other> \d++(?:/\d++){{2,}}+ | \d{{4}}-\d\d-\d\d | \d++(?:\.\d++){{2,}}+ | \d++(?::\d++)++
          | (?<!\d,)\d++,(?:\d{{1,2}}|\d{{4,}}+)(?!,?\d)
          | \d++{IN_DOUBT}\d++ )
      | (?P<head> √[ {{(]{{0,2}} | [/^][{{(]? )?
        (?P<minus> (?<![\w)\]}}%°-])- | (?<==[ ])-[ ] | \b[nN]egative[ ] | (?<=is[ ])minus[ ] )?
        (?: (?P<whole>\d++)[ ](?=\d{{1,3}}/\d) )?
        (?P<top>{UNSIGNED})
        (?: [ ]?/[ ]?(?P<bottom>-?{UNSIGNED})
          | (?:[eE]|[ ]?×[ ]?10\^[{{(]?)(?P<power>[-+]?\d{{1,9}})(?!\d)[}})]? )?
        (?P<scale> (?:[ ](?i:{"|".join(_SCALES.values())})(?!\w)){{1,2}} )?
        (?P<tail> \^[{{(]?-?\d++ | [ ]?(?:π|√[ {{(]{{0,2}}\d*+) | \)/\([^()]{{0,40}}\) )?
    )
    """,
    re.VERBOSE,
)

_VARIABLE = r"(?<![^\W\d])(?:[b-zB-HJ-Zα-ω]|[aA](?! \w))(?![\w'])"
_FUNCTION = r"(?:ln|log|exp|(?:arc)?(?:sin|cos|tan|cot)h?|sqrt)"
_FORMULA_BEFORE = re.compile(
    rf"(?:(?:{_VARIABLE}|[π∞]|\\[a-z]++) ?[-+×÷<>≤≥≠] ?\(?|[±∓≠]|\+/?-|\\(?:pm|mp|[lgn]eq?|[lg]t)"
    rf"|\b{_FUNCTION}(?:_\S{{1,4}})? ?[({{]?|√\[\w\]\{{|\b[fgh]\(|(?:∞|\\infty) ?,) ?$"
)
_FORMULA_AFTER = re.compile(
    rf"(?:[abcdeijknpqrtuvwxyzBM]|[xyz]{{2,3}}|ab|[α-λν-ω])(?![^\W\d{IDEOGRAPHS}])| [xyzα-λν-ω](?![\w-])"
    rf"| ?(?:[-+×÷<>≤≥] ?(?:{_VARIABLE}|[π√])|/[nxyzπ√](?!\w)|, ?[-+]?(?:∞|\\infty))"
    rf"| ?\\?{_FUNCTION} ?[({{\d\\x]| ?\\(?:alpha|beta|theta|lambda)|\^(?!\{{?(?:\\circ|o\b"
    rf"| ?(?:st|nd|rd|th)))|\({_VARIABLE}| (?:factorial|squared|cubed|Billionen|billones)\b"
)


@dataclass(frozen=True, slots=True)
class Number:
    top: Decimal
    bottom: Decimal = Decimal(1)

    def equals(self, other: "Number") -> bool:
        return _EXACT.multiply(self.top, other.bottom) == _EXACT.multiply(other.top, self.bottom)


def numerals(text: str, start: int = 0, end: int | None = None) -> list[re.Match[str]]:
    """Everything in plain notation that a reader would take for a number, a date or a formula."""
    return [found for found in NUMERAL.finditer(text, start, end or len(text)) if not found["name"]]


def in_formula(numeral: re.Match[str]) -> bool:
    """Whether it is only a part of something else, as in 3x, x + 3, ±3 or ln 3."""
    text, start = numeral.string, numeral.start()
    before = text[max(start - 24, 0) : start + bool(numeral["minus"])]
    return bool(_FORMULA_BEFORE.search(before) or _FORMULA_AFTER.match(text, numeral.end()))


def value_of(numeral: re.Match[str]) -> Number | None:
    """None for a date, a time, a root, a power, or a division by zero."""
    if not numeral["top"] or numeral["head"] or numeral["tail"]:
        return None
    top, bottom = (Decimal((numeral[part] or "1").replace(",", "")) for part in ("top", "bottom"))
    if numeral["whole"]:
        top = _EXACT.fma(Decimal(numeral["whole"]), bottom, top)
    scales = (_SCALE.fullmatch(word) for word in (numeral["scale"] or "").split())
    power = int(numeral["power"] or 0) + sum(int(str(scale.lastgroup)[1:]) for scale in scales if scale)
    top = _EXACT.scaleb(top, power)
    return Number(top.copy_negate() if numeral["minus"] else top, bottom) if bottom else None
