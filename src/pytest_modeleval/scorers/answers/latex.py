r"""Writes a formula as bare LaTeX, however the reply wrote it.

$\frac{1}{2}$.    \frac{1}{2}          sqrt(11)/2    \sqrt{11}/2          2**10    2^{10}
12 square feet    12                   √(5 + 2√6)    \sqrt{5 + 2\sqrt{6}}    pi/4     \pi /4
"""

import re
import unicodedata

from pytest_modeleval.scorers.answers.markup import with_carets

# Stars at the edge of a word are bold type. Those between two operands are a power.
_EMPHASIS = re.compile(r"(?<![\w)}])\*\*|\*\*(?![\w(-])")
_SPACED_POWER = re.compile(r"(?<=[\w)]) \*\* (?=[\w(-])")

_NAMES = (
    "(?:arc)?(?:sin|cos|tan|cot|sec|csc)|sinh|cosh|tanh|log|ln|exp"
    "|pi|alpha|beta|gamma|delta|theta|lambda|sigma|phi|omega"
)
_SIGNS = {
    "−": "-",
    "×": r"\times ",
    "·": r"\times ",
    "⋅": r"\times ",
    "÷": r"\div ",
    "π": r"\pi ",
    "θ": r"\theta ",
    "∞": r"\infty ",
    "±": r"\pm ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "∪": r"\cup ",
    "°": r"^\circ ",
}
# A name that is no part of a word or of a LaTeX command.
_WORD_START = r"(?<![\\a-zA-Z])(?<!\\text\{)(?<!\\mathrm\{)(?<!\\operatorname\{)"

# Each pattern and its replacement, applied in this order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Backticks and LaTeX's delimiters go.
        (r"`|(?<!\\)\$|\\[()]|(?<!\\)\\[\[\]]", ""),
        (r"\*\*", "^"),
        (r"\^(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
        # Names in plain text become commands. After a number and a space, "sec" is a unit.
        (rf"{_WORD_START}(?!(?<=\d )sec$)({_NAMES})(?![a-zA-Z])", r"\\\1"),
        (rf"{_WORD_START}(?i:infinity|inf)(?![a-zA-Z])", r"\\infty"),
        (rf"{_WORD_START}sqrt ?|√ ?", r"\\sqrt"),
        (rf"{_WORD_START}cbrt ?|∛ ?", r"\\sqrt[3]"),
    ]
]
# In plain text a root covers the whole number after it. In LaTeX, \sqrt12 is the root of 1, and then a 2.
_ROOT_OF_ONE_TERM = re.compile(r"((?<![\\a-zA-Z])(?:sqrt|cbrt)|[√∛]) ?(\d+(?:\.\d+)?|[a-zπ](?![a-z]))")
_BRACKET = re.compile(r"(?P<takes_braces>\\sqrt(?:\[3\])?|\^)?\(|\)")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_SUBSCRIPT = re.compile("[₀-₉]+")
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)(?: |\\,)(?=\d{3}(?!\d))")

# Words after a final number: \text{ cm}^2, "square feet", "km". In \text{}, e, i, j, x, y and z are symbols.
# Any one or two words of three or more small letters count.
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\\pi))(?:\s|\\[,;: ])*+"
    r"(?:\\(?:text|mbox|mathrm)\{(?!\s*[eijxyz]\s*\})(?P<in_latex>[a-zA-Z/ .]{1,30})\}"
    r"|(?<= )(?P<bare>[a-z]{3,20}(?: [a-z]{3,20})?|[ckm][mg]))"
    r"(?:\^\{?[23]\}?)?$"
)
# Words in a unit's place that change the value, and so must stay.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|is|hundred|thousand|[mb]illion|trillion|squared|cubed|factorial|[ap]\.?m"
    rf"|plus|minus|times|over|root|halves|thirds|(?!sec\b)(?:{_NAMES})[a-z]?)\b",
    re.IGNORECASE,
)
# Three letters or more that are no part of a LaTeX command.
_PROSE_WORD = re.compile(r"(?<![\\\w{])(?!and\b)[^\W\d_]{3,}")


def without_emphasis(text: str) -> str:
    return _EMPHASIS.sub("", _SPACED_POWER.sub("^", text))


def bare_latex(text: str) -> str:
    """`text` as LaTeX, without delimiters, emphasis, a full stop, or closing words that look like a unit."""
    formula, _ = _formula_and_unit(text)
    return formula


# The usual ways to write each unit of length, mass and time.
_UNITS = [
    re.compile(names)
    for names in (
        *("mm|millimet(?:er|re)s?", "cm|centimet(?:er|re)s?", "m|met(?:er|re)s?", "km|kilomet(?:er|re)s?"),
        *("in|inch(?:es)?", "ft|foot|feet", "yd|yards?", "mi|miles?"),
        *("mg|milligrams?", "g|grams?", "kg|kilograms?", "oz|ounces?", "lbs?|pounds?"),
        *("s|secs?|seconds?", "mins?|minutes?", "h|hrs?|hours?", "days?", "weeks?", "months?", "years?"),
    )
]


def have_unlike_units(first: str, second: str) -> bool:
    """Whether two formulas end in units that are known, and differ. Any other unit is ignored."""
    known = []
    for text in (first, second):
        _, unit = _formula_and_unit(text)
        known += [names for names in _UNITS if names.fullmatch(unit)]
    return len(set(known)) > 1


def _formula_and_unit(text: str) -> tuple[str, str]:
    text = with_carets(without_emphasis(text)).strip().removesuffix(".")
    text = _ROOT_OF_ONE_TERM.sub(r"\1{\2}", text)
    text = _SUBSCRIPT.sub(lambda digits: f"_{{{unicodedata.normalize('NFKC', digits[0])}}}", text)
    text = _FRACTION_SIGN.sub(_as_fraction, text).translate(str.maketrans(_SIGNS))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _SPACE_IN_NUMBER.sub("", _with_braces(text))
    text = text.strip().removesuffix(".").strip()
    unit = _UNIT.search(text)
    if unit is None or _NOT_A_UNIT.search(words := unit["in_latex"] or unit["bare"]):
        return text, ""
    return text[: unit.start()], words.strip(" .").rpartition(" ")[2]


def has_prose(text: str) -> bool:
    """Whether `text` has words that are neither mathematics nor a closing unit."""
    return bool(_PROSE_WORD.search(bare_latex(text)))


def _as_fraction(sign: re.Match[str]) -> str:
    numerator, denominator = unicodedata.normalize("NFKC", sign[0]).split("\N{FRACTION SLASH}")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def _with_braces(text: str) -> str:
    """`text` with braces in place of the round brackets after a root or a caret, however they nest."""
    closers: list[str] = []

    def replacement(bracket: re.Match[str]) -> str:
        if bracket[0] == ")":
            return closers.pop() if closers else ")"
        closers.append("}" if bracket["takes_braces"] else ")")
        return f"{bracket['takes_braces']}{{" if bracket["takes_braces"] else "("

    return _BRACKET.sub(replacement, text)
