r"""Markdown and LaTeX in a reply: removes what is only styling, and reads `\boxed{...}`."""

import re
from typing import NamedTuple

from pytest_modeleval.scorers.answers.cues import AND, OR
from pytest_modeleval.scorers.answers.json_answer import with_json_answers_as_text
from pytest_modeleval.scorers.text.unicode import normalized

_NUMBER_SIGN = re.compile("[¼-¾⅐-⅞①-⑳]")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁻]+")
_SUPERSCRIPT_TO_PLAIN = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
# Look-alike punctuation becomes ASCII. Invisible characters and backticks are deleted.
_TO_ASCII = str.maketrans("−–‐‑‒⁄∕’٫٬【】、", "-----//'.,[],", "\u200b\u200c\u200d\u2060\ufeff\u00ad`")

# Each pattern and its replacement, applied in this order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\r\n?|[\u2028\u2029]", "\n"),
        # Markdown and HTML. A link keeps its text, and what is struck out goes.
        (r"\[([^\[\]]*+)\]\((?:https?:|[/#])[^()\[\s]*+\)", r"\1"),
        (r"~~[^~\n]++~~", ""),
        (r"</?(?:b|i|u|p|em|strong|code|mark)>", ""),
        # The stars of 2**3 and 2*3 (or 2x3) are arithmetic. Any that remain after these two are emphasis.
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"(?<=[\d)])(?:[*x]| [*x] )(?=[\d($])", " × "),
        (r"\*+|(?<!\w)_++|(?<!_)_++(?!\w)", ""),
        # The thousands separators of 9{,}500 and 9,\!500 and 9_500.
        (r"(?<=\d)(?:\{,\}|,\\!|_) ?(?=\d{3}(?!\d))", ","),
        # LaTeX's fonts and sizes: \text{kg} keeps its content.
        (r"\\(?:text[a-z]{0,4}|math[a-z]{2,4}|boldsymbol|mbox) ?\{([^{}]*+)\}", r" \1 "),
        (r"\\(?:text[a-z]{0,4}|math[a-z]{2,4}|boldsymbol|mbox|displaystyle|left|right)(?![a-z])", ""),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        # LaTeX's delimiters, escapes and spaces.
        (r"\\[()\[\]!]|\\(?=[$%#.-])", ""),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\$", ""),
        # Spaces are single, and none stands beside a caret.
        (r"[^\S\n]+", " "),
        (r" ?\^ ?", "^"),
    ]
]


def with_carets(text: str) -> str:
    """`text` with x² as x^2."""
    return _SUPERSCRIPT.sub(lambda raised: "^" + raised[0].translate(_SUPERSCRIPT_TO_PLAIN), text)


def without_markup(text: str) -> str:
    r"""`text` without styling: `**$9{,}500** \text{ in all}` becomes `9,500 in all`.

    Line breaks stay, as does LaTeX that means something, such as `\boxed` and `\frac`. The other patterns in
    this package are written for such text, so they expect single spaces and no emphasis.
    """
    if not text.isascii():
        # NFKC alone would turn 1½ into 11/2, C② into C2, and 5² into 52.
        text = _NUMBER_SIGN.sub(r" \g<0>", text)
        text = normalized("NFKC", with_carets(text))
    text = text.translate(_TO_ASCII)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def plain_text(reply: str) -> str:
    """How most readers clean a reply: its JSON answers become text, and its styling goes."""
    return without_markup(with_json_answers_as_text(reply))


# The opening of a box, an escaped character such as \{ (which opens nothing), or a brace.
_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox) ?\{)|\\.|[{}]")
# From one box's closing brace to the next one's opening, with only commas, "and" or "or" in between.
_BETWEEN_JOINED_BOXES = re.compile(
    rf"\}}(?:[\s$,]|\\[()\[\],;]|\\q?quad|\\text\{{|\}}|{AND}|{OR}){{1,16}}\\(?:boxed|fbox) ?\{{"
)


class Box(NamedTuple):
    start: int
    end: int
    content: str


def boxes(text: str) -> list[Box]:
    r"""Each `\boxed{...}`, in order. Empty and unclosed boxes do not count.

    Boxes that are joined make one: the content of `\boxed{2} or \boxed{3}` is "2, 3".
    """
    if "\\boxed" not in text and "\\fbox" not in text:
        return []

    # For each brace that is open: where its content starts if it is a box's, and otherwise None.
    open_braces: list[int | None] = []
    groups: list[list[tuple[int, int]]] = []
    previous_start = previous_end = 0
    for brace in _BRACE.finditer(text):
        if brace["box"]:
            open_braces.append(brace.end())
        elif brace[0] == "{":
            open_braces.append(None)
        elif brace[0] == "}" and open_braces:
            start = open_braces.pop()
            if start is None:
                continue
            is_empty = text[start : start + 2].lstrip().startswith("}")
            surrounds_previous = start <= previous_start
            if is_empty or surrounds_previous:
                continue
            if not (groups and _BETWEEN_JOINED_BOXES.fullmatch(text, previous_end, start)):
                groups.append([])
            previous_start, previous_end = start, brace.start()
            groups[-1].append((previous_start, previous_end))

    found = []
    for spans in groups:
        contents = dict.fromkeys(text[start:end].strip() for start, end in spans)
        found.append(Box(spans[0][0], spans[-1][1], ", ".join(contents)))
    return found


def last_box(text: str) -> str | None:
    """What the last box holds."""
    all_boxes = boxes(text)
    return all_boxes[-1].content if all_boxes else None
