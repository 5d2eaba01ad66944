"""How much of a reply's prose is stock phrases."""

import re
from pathlib import Path

from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.markdown import stretches
from pytest_modeleval.scorers.text.phrases import Phrases, find, fingerprint, listed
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

_WORD = re.compile(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}][^\s\0{IDEOGRAPHS}]*+")
# Strings are matched too, so that what only looks like a comment inside one is passed over.
_DOC_COMMENT = re.compile(
    r"^[ \t>]*+//[/!](?!/)(?P<line>[^\n]*+\n?)"
    r"|^[ \t>]*+/\*[*!](?!/)(?P<starred>.*?)(?:\*/|\Z)"
    r"|^[ \t>]*+r?(?P<quotes>\"\"\"|''')(?P<docstring>.*?)(?:(?P=quotes)|\Z)"
    r"|(?P<string>\"\"\"|''').*?(?:(?P=string)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_EXAMPLE = re.compile(r"```.*?(?:```|\Z)|>>> [^\n]*+", re.DOTALL)


@scorer(lower_is_better=True, prepare=fingerprint, marked=True, version=2)
def slop(text: str, *, phrases: Phrases = None, folder: Path | None = None) -> Score:
    """Stock phrases per 1,000 words of prose. Code is left out, and its doc comments are not.

    The value is the count, and `out_of` the thousands of words: the metric pools both over all replies.
    """
    known = STOCK_PHRASES if phrases is None else listed(phrases, folder)
    prose = _only_prose(without_reasoning(text))
    if not (words := len(_WORD.findall(prose))):
        return Score(None, None, "the reply has no prose")
    found = [" ".join(prose[start:end].split()) for start, end in find(prose, known)]
    why = f"stock phrases: {len(found)} in {words} words"
    return Score(len(found), excerpt(", ".join(found)) or None, why, out_of=words / 1000)


def _only_prose(text: str) -> str:
    """`text` with its code blanked out, so that every word keeps its place."""
    return "".join(
        _doc_comments(text[start:end]) if code else text[start:end] for start, end, code in stretches(text)
    )


def _doc_comments(code: str) -> str:
    parts, done = [], 0
    for comment in _DOC_COMMENT.finditer(code):
        if kind := next((name for name in ("line", "starred", "docstring") if comment[name]), None):
            start, end = comment.span(kind)
            # NUL parts two comments; spaces let a phrase run on from one `///` line to the next.
            parts += ["\0" * (comment.start() - done), " " * (start - comment.start())]
            parts.append(re.sub(r"(?<=\n)[ \t]*+\*", lambda margin: " " * len(margin[0]), comment[kind]))
            done = end
    kept = "".join(parts).ljust(len(code), "\0")
    return _EXAMPLE.sub(lambda example: "\0" * len(example[0]), kept)
