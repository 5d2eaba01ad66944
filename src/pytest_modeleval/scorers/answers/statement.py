"""What the scorers that read a stated answer share: a reply's plain text, its boxes, and where it runs on."""

import re
from collections.abc import Callable

from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.scorers.answers.cues import AND, CUE, NEW_QUESTION, OR
from pytest_modeleval.scorers.answers.json_answer import with_fields_stated
from pytest_modeleval.scorers.text.unicode import normalized

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_LOOK_ALIKES = str.maketrans("−–‐‑‒⁄∕’٫٬【】、", "-----//'.,[],", "\u200b\u200c\u200d\u2060\ufeff\u00ad`")

# Compatibility forms would turn 1½ into 11/2 and 5² into 52, so these come first.
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁻]+")

_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\r\n?|[\u2028\u2029]", "\n"),
        (r"\[([^\[\]]*+)\]\((?:https?:|[/#])[^()\[\s]*+\)", r"\1"),
        (r"~~[^~\n]++~~", ""),
        (r"</?(?:b|i|u|p|em|strong|code|mark)>", ""),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"(?<=[\d)])(?:[*x]| [*x] )(?=[\d($])", " × "),
        (r"\*+|(?<!\w)_++|(?<!_)_++(?!\w)", ""),
        (r"(?<=\d)(?:\{,\}|,\\!|_) ?(?=\d{3}(?!\d))", ","),
        (r"\\(?:text[a-z]{0,4}|math[a-z]{2,4}|boldsymbol|mbox) ?\{([^{}]*+)\}", r" \1 "),
        (r"\\(?:text[a-z]{0,4}|math[a-z]{2,4}|boldsymbol|mbox|displaystyle|left|right)(?![a-z])", ""),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\[()\[\]!]|\\(?=[$%#.-])", ""),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\$", ""),
        (r"[^\S\n]+", " "),
        (r" ?\^ ?", "^"),
    ]
]

_BRACE = re.compile(r"\\(?:boxed|fbox) ?\{|\\.|[{}]")
_BOX_JOINT = re.compile(
    rf"\}}(?:[\s$,]|\\[()\[\],;]|\\q?quad|\\text\{{|\}}|{AND}|{OR}){{1,16}}\\(?:boxed|fbox) ?\{{"
)
_ANSWER_BLOCK = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.DOTALL)
_ASKS = re.compile(r"\s*+[^?\n]{0,600}+\?")
_QUESTION_ITSELF = re.compile(r"\s*+.*?(?=\?|\n|\b(?i:answer)\b|\bA:|$)")
_GIVES_UP = re.compile(r"(?i)\b(?:do(?:n't| not) know|can(?:'t| ?not)|not sure|no idea|unknown|unclear)\b")


def with_carets(text: str) -> str:
    """`text` with x² as x^2."""
    return _SUPERSCRIPT.sub(lambda raised: "^" + raised[0].translate(_SUPERSCRIPTS), text)


def without_markup(text: str) -> str:
    """`text` without markdown, or LaTeX that only changes the look. Spaces are single."""
    if not text.isascii():
        text = _FRACTION_SIGN.sub(r" \g<0>", text)
        text = normalized("NFKC", with_carets(text))
    text = text.translate(_LOOK_ALIKES)
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    return text.strip()


def statement(
    reply: str, answers: Callable[[str], object], plain: Callable[[str], str] = without_markup
) -> str:
    """The part of a reply in which to look for its answer, made `plain`. `answers` finds one in a text."""
    text = plain(with_fields_stated(without_reasoning(reply)))
    return _in_answer_block(_before_run_on(text, lambda part: answers(_in_answer_block(part))))


def _in_answer_block(text: str) -> str:
    blocks = _ANSWER_BLOCK.findall(text)
    return str(blocks[-1] if blocks else re.sub("</?answer>", "", text)).strip()


def _before_run_on(text: str, answers: Callable[[str], object]) -> str:
    """The part that answers the question asked.

    A `Question:` after an answer is one that the model made up. One before any answer repeats the
    real question, and its own wording is not an answer. A label such as `Problem:` starts a question
    only if it asks one, or if an answer has been announced.
    """
    start = searched = 0
    for label in NEW_QUESTION.finditer(text):
        latest, searched = text[searched : label.start()], label.end()
        announced = CUE.search(latest) or any(mark in latest for mark in ("\\boxed", "####", "</answer>"))
        if label["maybe"] and not announced and not _ASKS.match(text, label.end()):
            continue
        part = text[start : label.start()]
        said = _QUESTION_ITSELF.sub("", part, count=1) if start else part
        if said.strip() and (answers(said) or _GIVES_UP.search(said)):
            return part
        start = label.end()
    return text[start:]


def last_box(text: str) -> str | None:
    """What the last `\\boxed{...}` holds, passing over empty and unclosed ones.

    Boxes with only a comma, "and" or "or" between them are one answer, with commas.
    """
    if "\\boxed" not in text and "\\fbox" not in text:
        return None
    opened: list[int | None] = []
    last, parts = (0, 0), list[str]()
    for brace in _BRACE.finditer(text):
        if brace[0] == "}":
            start = opened.pop() if opened else None
            if start is not None and start > last[0] and text[start : start + 2].lstrip()[:1] != "}":
                if not _BOX_JOINT.fullmatch(text, last[1], start):
                    parts.clear()
                last = (start, brace.start())
                parts.append(text[start : brace.start()].strip())
        elif brace[0] == "{":
            opened.append(None)
        elif len(brace[0]) > 2:
            opened.append(brace.end())
    return ", ".join(dict.fromkeys(parts)) or None
