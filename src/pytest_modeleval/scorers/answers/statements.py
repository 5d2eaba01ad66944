r"""Finds each place where a reply states an answer, whatever kind of answer that is.

    <answer>24</answer>    a block, which may also be written [ANSWER]24[/ANSWER]
    \boxed{24}             a box
    #### 24                a hash line, which is how GSM8K ends a solution
    The answer is 24.      a cue (`cues.py`). A JSON field has become one by now (`json_answer.py`).

Bold type, as in "It comes to **24**", is a weaker sign, which `bold.py` weighs. Here it is only marked.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

from pytest_modeleval.scorers.answers.cues import is_cancelled, is_side_remark
from pytest_modeleval.scorers.answers.markup import boxes

MAX_STATEMENTS = 50
"""Only the last so many of each kind are tried. A model that has collapsed may repeat one without end."""

# What follows a cue is read this far, and then to the end of the word.
_AFTER_CUE = re.compile(r".{0,2000}\S*+", re.DOTALL)
_REACH_BACK = 200
SENTENCE_END = re.compile(r"[.!?](?!\S)|[\n。]")
SENTENCE_REACH = 300


def end_of_sentence(text: str, start: int) -> int:
    end = SENTENCE_END.search(text, start, start + SENTENCE_REACH)
    return end.start() if end else start + SENTENCE_REACH


class Place(Enum):
    """Each value is how a score's explanation names the place."""

    BLOCK = "in the answer block"
    BOX = "in the box"
    HASH_LINE = "after ####"
    CUE = "after the last answer cue"
    CORRECTION = "in the correction"
    BOLD = "in bold"


@dataclass(frozen=True)
class Statement:
    """A stretch of `source` that is given as the answer. After a cue, it runs on past the answer's end."""

    place: Place
    source: str
    start: int
    end: int
    cue: str = ""
    is_side_remark: bool = False

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def before(self) -> str:
        """Its sentence up to it, with any cue."""
        return SENTENCE_END.split(self.source[max(self.start - _REACH_BACK, 0) : self.start])[-1]

    @property
    def after(self) -> str:
        return self.source[self.end :]

    @property
    def answer_start(self) -> int:
        """The position from which to look for what follows its answer."""
        return self.end - len(self.text.lstrip()) if self.place is Place.CUE else self.end

    @property
    def sentence_end(self) -> int:
        return end_of_sentence(self.source, self.answer_start)

    @property
    def is_mid_sentence(self) -> bool:
        """Whether its cue ends in a word, as "the answer is" does, and not in a colon or a line break."""
        return self.cue[-1:].isalpha()

    @property
    def is_final(self) -> bool:
        """Whether it is called the final answer."""
        cue_start = self.start - len(self.cue)
        return "final" in self.source[max(cue_start - len("final "), 0) : self.start].lower()

    @property
    def is_comment(self) -> bool:
        """Whether its cue only restates, varies or approves an answer: "In hours, the answer is 2"."""
        if self.place is not Place.CUE:
            return False
        # "answer = 0" is a line of a program.
        return "=" in self.cue or bool(_COMMENTING_LEAD.search(self.before) or _APPROVAL.match(self.text))

    @property
    def is_in_first_sentence(self) -> bool:
        return not SENTENCE_END.search(self.source, 0, self.start + 1)

    @property
    def is_predicate(self) -> bool:
        """Whether it is what its sentence says that something is, as in "The capital is Oslo"."""
        return bool(_ENDS_IN_IS.search(self.before))


_ENDS_IN_IS = re.compile(r"(?:\b(?:is|are|was|were|be|by)|'s):? $")
_APPROVAL = re.compile(r" (?:100% )?(?:correct|right|verified|confirmed)\b")
# A sentence up to the end of its cue.
_COMMENTING_LEAD = re.compile(
    # Another form of the answer.
    r"\b(?:as an? (?:decimal|fraction|percent\w*|mixed number)|numerically|equivalently|approximately"
    r"|round(?:ed|ing)|expressed|written|decimal places?)\b"
    r"|^\W*+in (?!total|all|fact|conclusion|summary|short)\w+(?: form)?, "
    # The answer to another question, or one that is wrong.
    r"|^\W*+(?:for|with|without)\b.* would be$|\b(?:wrong|naive|mistaken) (?:approach|method)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Passage:
    """A clean text, and the start and end of each stretch of it that was bold."""

    text: str
    bold: tuple[tuple[int, int], ...] = ()

    def cut(self, start: int, end: int | None = None) -> "Passage":
        """That part of it, without space at either end."""
        text = self.text[start:end]
        start += len(text) - len(text.lstrip())
        text = text.strip()
        shifted = [(first - start, last - start) for first, last in self.bold]
        return Passage(text, tuple(span for span in shifted if span[0] >= 0 and span[1] <= len(text)))


# Statements.

_BLOCK = re.compile(
    r"<answer>((?:(?!</?answer>).)*+)</answer>|\[ANSWER\]((?:(?!\[/?ANSWER\]).)*+)\[/ANSWER\]", re.DOTALL
)
# "#### 42" or "#### $x$", but not a Markdown heading such as "#### 1. Simplify" or "#### 2 ways to see it".
_HASH_LINE = re.compile(
    r"^ ?#### ?(?=[-+.\d$\\]|\([-\d])(?!\d+\. )(?!.*(?:\\boxed|(?<![\\\w{])[^\W\d_]{3}))(.+)", re.MULTILINE
)


def find_statements(text: str, cue_pattern: re.Pattern[str]) -> list[Statement]:
    """The statements in `text`, in order. One inside a block or a box is left to be read with that."""
    statements = []
    for block in deque(_BLOCK.finditer(text), maxlen=MAX_STATEMENTS):
        statements.append(Statement(Place.BLOCK, text, *block.span(block.lastindex or 0)))
    for box in deque(boxes(text), maxlen=MAX_STATEMENTS):
        statements.append(_Box(Place.BOX, text, box.start, box.end, content=box.content))
    # The first hash lines are kept, since one of those ends the solution.
    for _, line in zip(range(MAX_STATEMENTS), _HASH_LINE.finditer(text), strict=False):
        statements.append(Statement(Place.HASH_LINE, text, *line.span(1)))
    for cue in deque(cue_pattern.finditer(text), maxlen=MAX_STATEMENTS):
        if not is_cancelled(cue):
            reach = _AFTER_CUE.match(text, cue.end())
            assert reach
            statements.append(Statement(Place.CUE, text, *reach.span(), cue[0], is_side_remark(cue)))
    return list(_outermost(statements))


@dataclass(frozen=True)
class _Box(Statement):
    r"""Boxes that are joined make one statement: the text of `\boxed{2} or \boxed{3}` is "2, 3"."""

    content: str = ""

    @property
    def text(self) -> str:
        return self.content


def _outermost(statements: list[Statement]) -> Iterator[Statement]:
    enclosed_to = -1
    for statement in sorted(statements, key=lambda statement: statement.start):
        if statement.start <= enclosed_to:
            continue
        if statement.place in (Place.BLOCK, Place.BOX):
            enclosed_to = statement.end
        yield statement


# Bold type.

_BOLD = re.compile(r"(?<![\w*])\*\*(?=\S)([^*\n]{1,200}+)(?<=\S)\*\*(?![\w*])")
_OTHER_BOLD = re.compile(r"</?(?:b|strong)>|(?<!\w)__(?=[^\W_])|(?<=[^\W_])__(?!\w)")
# Characters from Unicode's private area, which stand for the two ends of bold type while a text is cleaned.
_OPEN, _CLOSE = "\ue000", "\ue001"
_BOLD_MARK = re.compile(f"[{_OPEN}{_CLOSE}]")
_STRAY_TAG = re.compile(r"</?answer>|\[/ANSWER\]")


def cleaned(text: str, clean: Callable[[str], str]) -> Passage:
    """`text` after `clean`, with the places of its bold type.

    Cleaning moves every position. So the text is cleaned a second time, with marks around what is bold. If
    the marks have changed the result in any other way, the places are not known, and none is given.
    """
    if not _BLOCK.search(text):
        text = _STRAY_TAG.sub("", text)
    plain = clean(text)
    with_marks = _BOLD.sub(_marked, _OTHER_BOLD.sub("**", text))
    if _OPEN not in with_marks:
        return Passage(plain)
    with_marks = clean(with_marks)
    if _BOLD_MARK.sub("", with_marks) != plain:
        return Passage(plain)

    spans: deque[tuple[int, int]] = deque(maxlen=MAX_STATEMENTS)
    start = 0
    for marks_before, mark in enumerate(_BOLD_MARK.finditer(with_marks)):
        if mark[0] == _OPEN:
            start = mark.start() - marks_before
        else:
            spans.append((start, mark.start() - marks_before))
    return Passage(plain, tuple(spans))


_OPENS_LINE = re.compile(r"(?:\A|\n)[ #>*+-]*+(?:\d+[.)] )?\Z")
# At the start of a line: "**Total:**", "**Total**:", "**2. Add**", "**Step 2: add**", "**Day 2**", or
# several words with no full stop that fill a line above further text.
_HEADING = re.compile(
    r"\*\*(?:[^*]*(?::\*\*|\*\* ?:)|\d+[.)](?: |\*\* )|[^\W\d]+ \d+(?:[:.)](?!\d)|\*\*| -)"
    r"|[^\W\d]+ [^*:=]*[^*.!]\*\* *\r?\n\s*\S)"
)


def _marked(bold: re.Match[str]) -> str:
    """Bold type with marks in place of its stars, unless it is a heading."""
    text, start = bold.string, bold.start()
    if _OPENS_LINE.search(text[max(start - 20, 0) : start]) and _HEADING.match(text, start):
        return bold[0]
    return f"{_OPEN}{bold[1]}{_CLOSE}"


_PREPOSITION = "after|in|for|with|at|on|by|to|from|over|out of"
_CONJUNCTION = "which|that|and|but|so|when|where|while|if|because|since|as"
_GIVENS = re.compile(
    r"\s*+(?:"
    # A phrase that a clause follows: "After 5 years, "
    rf"(?:{_PREPOSITION}|if|when|since|given) (?:[^,]|,\d)*+, (?!(?:{_PREPOSITION}|{_CONJUNCTION}|or|about) )"
    # A subject: "The cost of 3 shirts is ", "The 3 friends "
    rf"|the (?:(?! (?:is|are|was|were|be|{_CONJUNCTION}) )[^,])*+ (?:is|are|was|were|be) "
    r"|(?:the|all) \d++ (?!or |to |and ))",
    re.IGNORECASE,
)


def end_of_givens(sentence: str) -> int:
    """The end of the opening in which a sentence repeats the question's numbers. 0 if it has none.

    An opening counts only if a number follows it, so "The 5 that are left are red" has none.
    """
    givens = _GIVENS.match(sentence)
    return givens.end() if givens and re.search(r"\d", sentence[givens.end() :]) else 0


def is_repeated(words: str, text: str) -> bool:
    """Whether `text` holds `words`, and not as a part of a longer word or number."""
    return bool(re.search(rf"(?<![\w.]){re.escape(words[:_REACH_BACK])}(?!\w|\.\d)", text))
