"""`slop`: how much of a reply's prose is stock phrases."""

import re
from pathlib import Path

from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.markdown import stretches
from pytest_modeleval.scorers.text.phrases import Phrases, find_phrases, phrase_file_digest, read_phrases
from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

STOCK_PHRASES = (
    # Flattery and ceremony
    *("great question", "excellent question", "you're absolutely right", "you are absolutely right"),
    *("certainly!", "absolutely!", "I'd be happy to", "I would be happy to", "I hope this helps"),
    *("feel free to", "don't hesitate to", "let me know if you", "happy coding", "as an AI language model"),
    # Announcing what is about to be said
    *("it's important to note", "it is important to note", "it's worth noting", "it is worth noting"),
    *("it's important to remember", "it is important to remember", "it should be noted", "needless to say"),
    *("let's dive in", "let's dive into", "let's break it down", "deep dive", "without further ado"),
    *("when it comes to", "at the end of the day", "at its core", "in conclusion", "in today's"),
    # Inflation
    *("delve", "delves", "delved", "delving", "tapestry", "a testament to", "in the realm of"),
    *("ever-evolving", "ever-changing", "fast-paced", "cutting-edge", "game-changer", "game-changing"),
    *("seamless", "seamlessly", "effortlessly", "blazingly fast", "best-in-class", "multifaceted"),
    *("plays a crucial role", "plays a vital role", "plays a pivotal role", "a plethora of", "a myriad of"),
    *("unlock the power", "unlock the potential", "harness the power", "unleash the", "to the next level"),
    *("embark on", "navigate the complexities", "navigating the complexities", "underscores the importance"),
    *("a treasure trove", "paradigm shift", "look no further", "comprehensive guide", "meticulously"),
)

_BLANK = "\0"
"""Stands in for each character of code. Unlike a space, it keeps a phrase from running across."""
# An ideograph, or from a letter or digit up to the next space.
_WORD = re.compile(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}][^\s{_BLANK}{IDEOGRAPHS}]*+")
_DOC_COMMENT = re.compile(
    r"^[ \t>]*+//[/!](?!/)(?P<line>[^\n]*+\n?)"  # After /// or //!
    r"|^[ \t>]*+/\*[*!](?!/)(?P<starred>.*?)(?:\*/|\Z)"  # In /** */ or /*! */
    r"|^[ \t>]*+r?(?P<quotes>\"\"\"|''')(?P<docstring>.*?)(?:(?P=quotes)|\Z)"
    # Any other long string is matched only so that what looks like a comment inside it is passed over.
    r"|(?P<string>\"\"\"|''').*?(?:(?P=string)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_MARGIN_STAR = re.compile(r"(?<=\n)[ \t]*+\*")
_CODE_IN_COMMENT = re.compile(r"```.*?(?:```|\Z)|>>> [^\n]*+", re.DOTALL)


@scorer(lower_is_better=True, prepare=phrase_file_digest, marked=True, version=3)
def slop(text: str, *, phrases: Phrases = None, folder: Path | None = None) -> Score:
    """Stock phrases per 1,000 words of prose. Code is left out, and its doc comments are not.

    The value is the count, and `out_of` the thousands of words: the metric pools both over all replies.
    """
    stock_phrases = STOCK_PHRASES if phrases is None else read_phrases(phrases, folder)
    prose = _with_code_blanked(without_reasoning(text))
    words = len(_WORD.findall(prose))
    if words == 0:
        return Score(None, None, "the reply has no prose")
    used = [" ".join(prose[start:end].split()) for start, end in find_phrases(prose, stock_phrases)]
    why = f"stock phrases: {len(used)} in {words} words"
    return Score(len(used), excerpt(", ".join(used)) or None, why, out_of=words / 1000)


def _with_code_blanked(text: str) -> str:
    pieces = []
    for start, end, is_code in stretches(text):
        pieces.append(_only_doc_comments(text[start:end]) if is_code else text[start:end])
    return "".join(pieces)


def _only_doc_comments(code: str) -> str:
    """`code` with all blanked but the prose of its doc comments, which keeps its place."""
    pieces = []
    copied_to = 0
    for comment in _DOC_COMMENT.finditer(code):
        for kind in ("line", "starred", "docstring"):
            if comment[kind]:
                start, end = comment.span(kind)
                pieces.append(_BLANK * (comment.start() - copied_to))
                # The comment's own marks become spaces, so that a phrase can run from one line to the next.
                pieces.append(" " * (start - comment.start()))
                pieces.append(_MARGIN_STAR.sub(lambda margin: " " * len(margin[0]), comment[kind]))
                copied_to = end
    pieces.append(_BLANK * (len(code) - copied_to))
    return _CODE_IN_COMMENT.sub(lambda example: _BLANK * len(example[0]), "".join(pieces))
