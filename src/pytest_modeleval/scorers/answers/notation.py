r"""Rewrites the numbers of LaTeX and of other languages in *plain notation*, which `numerals.py` reads.

    \frac{3}{4}    3/4                1 250 000      1250000           250万    2500000
    € 12           12                 1.250,5        1250.5            4分之3   3/4
    \sqrt{2}       √{2}               12,34,567      1234567           ٤٢       42

The hard case is a number with a single mark: 1.250 is more than a thousand in German, and not in English. So
the words of the reply decide which way it is read.
"""

import re
import unicodedata
from decimal import Decimal

from pytest_modeleval.scorers.answers.numerals import AMBIGUOUS_MARK, UNSIGNED

_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
# Chinese and Japanese put a fraction's denominator first.
_DENOMINATOR_FIRST = re.compile(r"(?<![\d.])(\d++)分[之の](\d++)")
_CURRENCY = re.compile(r"(?:[€£¥₹₩₽]|(?<![a-zA-Z])(?:USD|EUR|GBP|INR|Rs\.?)) ?(?=[-.]?\d)")
_OR_EQUAL = re.compile(r"(?<![<>])[<>]=")
_LATEX_DECIMAL_COMMA = re.compile(r"(?<=\d)\{,\}(?=\d)")
# "moins", "menos" and "minus" are a sign only after "is". Elsewhere they subtract.
_MINUS_WORD = re.compile(
    r"(?:[负負]|零下|マイナス|(?:(?<=\b[èé] )|(?<=\bes )|(?<=\b[ei]st ))(?:moins|menos|minus) )(?=\d)"
)


def plain_notation(text: str) -> str:
    """`text`, which has been through `without_markup`, with its numbers in plain notation."""
    if not text.isascii():
        text = _FOREIGN_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text)
        text = _DENOMINATOR_FIRST.sub(r"\2/\1", text)
        text = _WITH_MYRIADS.sub(_from_myriads, text)
    if _is_continental(text):
        shows_decimal_comma = bool(_DECIMAL_COMMA.search(text))
        text = _WITH_ONE_MARK.sub(lambda number: _from_continental(number, shows_decimal_comma), text)
    text = _CURRENCY.sub("", text)
    text = text.replace("\\sqrt", "√").replace("\\pi", "π")
    text = _OR_EQUAL.sub(lambda sign: "≤" if "<" in sign[0] else "≥", text)
    text = _LATEX_DECIMAL_COMMA.sub(".", text)
    text = _MINUS_WORD.sub(" -", text)
    text = _GROUPED.sub(_without_groups, text)
    return _LATEX_FRACTION.sub(_with_slash, text)


# Chinese, Japanese and Korean count in myriads (10,000s). Each sign's power of ten:
_MYRIADS = {"万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8}
_BELOW_MYRIAD = {"百": 2, "백": 2, "千": 3, "천": 3}
# Before these characters, 千 is the "kilo" of a unit.
_POWER_SIGN = "[万萬亿億만억百백천]|千(?![克米瓦卡焦帕赫伏])"
# Digits and a sign, and then further signs, Korean spaces, and short runs of digits.
_WITH_MYRIADS = re.compile(
    rf"(?<![\d.,])\d[\d.,]{{0,20}}+ ?(?:{_POWER_SIGN})"
    rf"(?:{_POWER_SIGN}|(?<=[만억]) (?=\d)|(?<!\d)\d{{1,4}}+(?:,\d{{3}})?(?!\d)){{0,12}}+"
)
_DIGITS_OR_SIGN = re.compile(r"\d+(?:\.\d+)?|[^\d., ]")


def _from_myriads(number: re.Match[str]) -> str:
    """1億2千万 as 120000000."""
    total = Decimal(0)  # All up to the last myriad sign.
    group = Decimal(0)  # The hundreds and thousands since then.
    digits = Decimal(0)  # Digits that no sign has followed yet.
    pieces = _DIGITS_OR_SIGN.findall(number[0].replace(",", ""))
    for piece in pieces:
        if piece in _MYRIADS:
            if group + digits:
                total += (group + digits).scaleb(_MYRIADS[piece])
            else:
                # In 3万亿 the second sign multiplies all before it.
                total = total.scaleb(_MYRIADS[piece])
            group = digits = Decimal(0)
        elif piece in _BELOW_MYRIAD:
            group += (digits or Decimal(1)).scaleb(_BELOW_MYRIAD[piece])
            digits = Decimal(0)
        else:
            digits = Decimal(piece)

    if len(pieces[-1]) == 1 and pieces[-1].isdigit():
        # 3万5 is 35,000 in speech, and 30,005 in writing.
        return f"{total:.0f}{AMBIGUOUS_MARK}{digits}"
    return f"{(total + group + digits).normalize():f}"


_ENGLISH_WORD = re.compile(
    r"\b(?:the|is|are|and|of|it|has|to|answer|costs?|he|she|for|with|paid|that)\b", re.IGNORECASE
)
# Signs of a language that writes 1.250,5: common words that are not English, accented words, a trailing €.
_CONTINENTAL_WORD = re.compile(
    r"\b(?:der|das|ist|sind|und|antwort|kostet|macht|ergibt|insgesamt|le|les|est|sont|cela|fait|el|los|es|que"
    r"|respuesta|cuesta|il|sono|risposta|resposta|het|een|zijn|antwoord|jest|wynosi|adalah|cevap)\b"
    r"|\b(?-i:[a-z]*+[ß-öø-ÿąćęłśżčřšžığşơưа-я])\w*|\d ?€",
    re.IGNORECASE,
)
# Numbers that only English notation explains: 2.5, 0.125, 1,000,000.
_DECIMAL_POINT = re.compile(r"(?<![\d.])(?:\d++\.(?:\d\d?|\d{4,}+)|0\.\d++)(?!\.?\d)|,\d{3},\d{3}")
# And one that it does not: 2,5.
_DECIMAL_COMMA = re.compile(r"(?<![\d,])\d++,\d\d?(?!,?\d)")
_WITH_ONE_MARK = re.compile(r"(?<![\d.,])(\d++)([.,])(\d++)(?![.,]\d)")


def _is_continental(text: str) -> bool:
    """Whether `text` is in a language with a decimal comma, and none of its numbers says otherwise."""
    continental_words = len(_CONTINENTAL_WORD.findall(text))
    english_words = len(_ENGLISH_WORD.findall(text))
    return continental_words > english_words and not _DECIMAL_POINT.search(text)


def _from_continental(number: re.Match[str], shows_decimal_comma: bool) -> str:
    """A number with one mark, from such a text. Another of its numbers may show a decimal comma for sure."""
    before, mark, after = number.groups()
    may_be_thousands = len(after) == 3 and len(before) <= 3 and before != "0"
    if mark == ".":
        return before + after if may_be_thousands else number[0]
    if shows_decimal_comma or not may_be_thousands:
        return f"{before}.{after}"
    # Models often keep English thousands in other languages. So 1,000 is a thousand, and 1,250 may be either.
    if after == "000":
        return before + after
    return f"{before}{AMBIGUOUS_MARK}{after}"


# Groups of digits that can be read in only one way, whatever the language.
_GROUPED = re.compile(
    r"""
    (?<![\w.,^/:])(?<!\d[ '])
    (?:
        (?P<whole> [1-9]\d{0,2}(?:[ ']\d{3}(?!\d))++    # 1 250 or 1'250
                 | [1-9]\d{0,2}(?:\.\d{3}(?!\d)){2,}+   # 1.250.000
                 | [1-9]\d{0,2}\.\d{3}(?=,\d)           # 1.250 before decimals
        )
        (?:,(?P<decimals>\d++))?
      | (?P<indian> [1-9]\d?(?:,\d\d(?=,))++,\d{3} )    # 12,34,567
    )
    (?!\d|-[a-z]|/\d)  # Not in "3 100-gram bags" or "1 125/200".
    """,
    re.VERBOSE | re.ASCII,
)


def _without_groups(number: re.Match[str]) -> str:
    digits = re.sub(r"\D", "", number["whole"] or number["indian"])
    return f"{digits}.{number['decimals']}" if number["decimals"] else digits


# Each of the two arguments is in braces, or is a single digit, as in \frac34.
_LATEX_FRACTION = re.compile(r"\\[dtc]?frac ?(?:\{([^{}]*+)\}|(\d)) ?(?:\{([^{}]*+)\}|(\d))")
_SIGNED = re.compile(rf"-?{UNSIGNED}")


def _with_slash(fraction: re.Match[str]) -> str:
    r"""`\frac{3}{4}` as 3/4, and `\frac{x}{4}` as (x)/(4)."""
    numerator = (fraction[1] or fraction[2] or "").strip()
    denominator = (fraction[3] or fraction[4] or "").strip()
    if not (_SIGNED.fullmatch(numerator) and _SIGNED.fullmatch(denominator)):
        return f"({numerator})/({denominator})"

    character_before = fraction.string[max(fraction.start() - 1, 0) : fraction.start()]
    if character_before == "-" and numerator.startswith("-"):
        # `NUMERAL` cannot read --3/4, so the second sign moves to the denominator.
        numerator = numerator[1:]
        denominator = denominator[1:] if denominator.startswith("-") else "-" + denominator
    # 2\frac{1}{2} must become 2 1/2, and not 21/2.
    space = " " if character_before.isalnum() else ""
    return f"{space}{numerator}/{denominator}"
