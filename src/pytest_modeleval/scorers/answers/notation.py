"""Rewrites the numbers of LaTeX and of other languages in the one notation that `numerals` reads."""

import re
import unicodedata
from decimal import Decimal

from pytest_modeleval.scorers.answers.numerals import IN_DOUBT, UNSIGNED

_FRACTION = re.compile(r"\\[dtc]?frac ?(?:\{([^{}]*+)\}|(\d)) ?(?:\{([^{}]*+)\}|(\d))")
_SIGNED = re.compile(rf"-?{UNSIGNED}")
_CURRENCY = re.compile(r"(?:[€£¥₹₩₽]|(?<![a-zA-Z])(?:USD|EUR|GBP|INR|Rs\.?)) ?(?=[-.]?\d)")
_GROUPED = re.compile(
    r"""(?<![\w.,^/:])(?<!\d[ '])
    (?: (?P<whole> [1-9]\d{0,2}(?:[ ']\d{3}(?!\d))++ | [1-9]\d{0,2}(?:\.\d{3}(?!\d)){2,}+
                 | [1-9]\d{0,2}\.\d{3}(?=,\d) ) (?:,(?P<part>\d++))?
      | (?P<indian> [1-9]\d?(?:,\d\d(?=,))++,\d{3} ) )
    (?!\d|-[a-z]|/\d)""",
    re.VERBOSE | re.ASCII,
)
_ONE_MARK = re.compile(r"(?<![\d.,])(\d++)([.,])(\d++)(?![.,]\d)")
_DECIMAL_POINT = re.compile(r"(?<![\d.])(?:\d++\.(?:\d\d?|\d{4,}+)|0\.\d++)(?!\.?\d)|,\d{3},\d{3}")
_DECIMAL_COMMA = re.compile(r"(?<![\d,])\d++,\d\d?(?!,?\d)")
_ENGLISH = re.compile(
    r"\b(?:the|is|are|and|of|it|has|to|answer|costs?|he|she|for|with|paid|that)\b", re.IGNORECASE
)
# Words and letters of languages that write 1.250,5. None of the words is English.
_CONTINENTAL = re.compile(
    r"\b(?:der|das|ist|sind|und|antwort|kostet|macht|ergibt|insgesamt|le|les|est|sont|cela|fait|el|los|es|que"
    r"|respuesta|cuesta|il|sono|risposta|resposta|het|een|zijn|antwoord|jest|wynosi|adalah|cevap)\b"
    r"|\b(?-i:[a-z]*+[ß-öø-ÿąćęłśżčřšžığşơưа-я])\w*|\d ?€",
    re.IGNORECASE,
)
_WITH_MYRIADS = re.compile(
    r"(?<![\d.,])\d[\d.,]{0,20}+ ?(?:[万萬亿億만억百백천]|千(?![克米瓦卡焦帕赫伏]))"
    r"(?:[万萬亿億만억百백천]|千(?![克米瓦卡焦帕赫伏])|(?<=[만억]) (?=\d)"
    r"|(?<!\d)\d{1,4}+(?:,\d{3})?(?!\d)){0,12}+"
)
_PARTS_OF = re.compile(r"(?<![\d.])(\d++)分[之の](\d++)")
_MINUS = re.compile(
    r"(?:[负負]|零下|マイナス|(?:(?<=\b[èé] )|(?<=\bes )|(?<=\b[ei]st ))(?:moins|menos|minus) )(?=\d)"
)
_MYRIADS = {"万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8}
_BELOW_MYRIAD = {"百": 2, "백": 2, "千": 3, "천": 3}


def plain_notation(text: str) -> str:
    """`text`, with its numbers as `NUMERAL` reads them: in English digits, groups and signs."""
    if not text.isascii():
        text = re.sub(r"[^\D0-9]", lambda digit: str(unicodedata.digit(digit[0])), text)
        text = _WITH_MYRIADS.sub(_in_digits, _PARTS_OF.sub(r"\2/\1", text))
    if len(_CONTINENTAL.findall(text)) > len(_ENGLISH.findall(text)) and not _DECIMAL_POINT.search(text):
        sure = bool(_DECIMAL_COMMA.search(text))
        text = _ONE_MARK.sub(lambda number: _from_continental(number, sure), text)
    text = _CURRENCY.sub("", text).replace("\\sqrt", "√").replace("\\pi", "π")
    text = re.sub(r"(?<![<>])[<>]=", lambda sign: "≤" if "<" in sign[0] else "≥", text)
    text = _MINUS.sub(" -", re.sub(r"(?<=\d)\{,\}(?=\d)", ".", text))
    return _FRACTION.sub(_slashed, _GROUPED.sub(_regrouped, text))


def _regrouped(number: re.Match[str]) -> str:
    digits = re.sub(r"\D", "", number["whole"] or number["indian"])
    return f"{digits}.{number['part']}" if number["part"] else digits


def _from_continental(number: re.Match[str], sure: bool) -> str:
    """A number with one mark, in a language whose decimal mark is the comma. `sure` if the reply's is too."""
    whole, mark, part = number.groups()
    grouped = len(part) == 3 and len(whole) <= 3 and whole != "0"
    if mark == ".":
        return whole + part if grouped else number[0]
    if sure or not grouped:
        return f"{whole}.{part}"
    # Models often keep English groups in other languages, so "1,250" may be either.
    return whole + part if part == "000" else f"{whole}{IN_DOUBT}{part}"


def _in_digits(number: re.Match[str]) -> str:
    """1億2千万 as 120000000."""
    total = group = digits = Decimal(0)
    pieces = re.findall(r"\d+(?:\.\d+)?|[^\d., ]", number[0].replace(",", ""))
    for piece in pieces:
        if piece in _MYRIADS:
            # In 3万亿 the second sign multiplies all before it.
            total, group = (total, group + digits) if group + digits else (Decimal(0), total)
            total, group, digits = total + group.scaleb(_MYRIADS[piece]), Decimal(0), Decimal(0)
        elif piece in _BELOW_MYRIAD:
            group, digits = group + (digits or Decimal(1)).scaleb(_BELOW_MYRIAD[piece]), Decimal(0)
        else:
            digits = Decimal(piece)
    # 3万5 is 35,000 in speech, and 30,005 in writing.
    in_doubt = len(pieces[-1]) == 1 and pieces[-1].isdigit()
    return f"{total:.0f}{IN_DOUBT}{digits}" if in_doubt else f"{(total + group + digits).normalize():f}"


def _slashed(fraction: re.Match[str]) -> str:
    top, bottom = (fraction[1] or fraction[2] or "").strip(), (fraction[3] or fraction[4] or "").strip()
    if not (_SIGNED.fullmatch(top) and _SIGNED.fullmatch(bottom)):
        return f"({top})/({bottom})"
    before = fraction.string[max(fraction.start() - 1, 0) : fraction.start()]
    if before == "-" and top.startswith("-"):
        top, bottom = top[1:], bottom[1:] if bottom.startswith("-") else "-" + bottom
    return f"{' ' if before.isalnum() else ''}{top}/{bottom}"
