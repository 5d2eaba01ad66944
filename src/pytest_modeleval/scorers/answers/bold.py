"""Tells whether bold type marks the answer, in a reply that states none.

    The total is **42**. That covers 3 tickets.        the answer, and then a comment
    She sold **48** in May. Then 24, so 72 in all.     a step, since a conclusion follows
    She has **16** eggs. She sells some for $26.       either, so the reply is unread

`bold_statements` drops those of the second kind, and `may_be_a_step` knows the third.
"""

import re
from collections import deque

from pytest_modeleval.scorers.answers.cues import THEREFORE
from pytest_modeleval.scorers.answers.statements import (
    SENTENCE_END,
    Passage,
    Place,
    Statement,
    end_of_givens,
    is_repeated,
)

_REACH = 600

# The start of a sentence that concludes, or of a calculation's result.
_CONCLUSION = re.compile(
    rf"(?:^|(?<=[.!?:,] )|(?<=[。,]))(?:{THEREFORE}|in total|in all|(?:al)?together|overall)(?![a-z])"
    r"|^[^\w\n]{0,9}total\b|\b(?:that|which) (?:leaves|makes|gives)\b|\bthe final \w+ is\b"
    r"|\bthe final (?:amount|total|result|value)\b|\bwe (?:get|obtain)\b|, (?:leaving|making|giving)\b|=",
    re.IGNORECASE | re.MULTILINE,
)
_RULES_OUT = re.compile(r"(?:\b(?:not|never|unlike|than|instead of)|n't)(?: [a-z]+)? $", re.IGNORECASE)


def bold_statements(passage: Passage) -> list[Statement]:
    """What is bold from the last conclusion on, or else what is bold before it and repeated in it."""
    statements = [Statement(Place.BOLD, passage.text, start, end) for start, end in passage.bold]
    statements = [statement for statement in statements if not _RULES_OUT.search(statement.before)]
    conclusions = deque(_CONCLUSION.finditer(passage.text), maxlen=1) if statements else None
    if not conclusions:
        return statements
    conclusion_start = conclusions[0].start()
    concluding = [statement for statement in statements if statement.end > conclusion_start]
    conclusion = passage.text[conclusion_start:]
    return concluding or [statement for statement in statements if is_repeated(statement.text, conclusion)]


_OPENS_WORKING = re.compile(
    r"^\W*+(?:first|next|initially|originally|to (?:begin|start)|remember|recall|note|given|let)\b"
    r"|\b(?:we know|we need|starts? with|the key)\b|首先",
    re.IGNORECASE,
)
_GOES_ON_WORKING = re.compile(
    r"\b(?:(?:is|are) then|now (?:has|have|there)|(?:has|have) now|means|total of|difference is|remain\w*"
    r"|\d+ (?:\w+ )?left)\b",
    re.IGNORECASE,
)
_ENDS_CLAUSE = re.compile(r" ?(?:[.,;:!(。\n]|$)")
_REFERRING_BACK = "This|That|These|Those|They are|Here"
_REFERS_BACK = re.compile(rf"\s*+(?:{_REFERRING_BACK})\b")
_COMMENT = re.compile(rf"[^.\n]*+(?:\.?\n\n|\. (?:It|{_REFERRING_BACK})\b)")


def one_of_several(statements: list[Statement]) -> Statement | None:
    """Of bold answers that differ, the one that opens the reply before a comment, or else that closes it."""
    opening = [statement for statement in statements if statement.is_in_first_sentence]
    if opening:
        return opening[0] if len(opening) == 1 and _COMMENT.match(opening[0].after) else None
    *_, previous, last = statements
    is_alone_in_sentence = previous.sentence_end < last.start
    is_in_last_sentence = not re.search(r"\d", last.source[last.sentence_end :])
    return last if is_alone_in_sentence and is_in_last_sentence else None


def may_be_a_step(statement: Statement) -> bool:
    """Whether what is bold may be a number that the question gave, or a result on the way."""
    rest_of_sentence, *later = SENTENCE_END.split(statement.after[:_REACH])
    later = [sentence for sentence in later if sentence.strip()]
    up_to_its_end = statement.before + statement.text
    if _OPENS_WORKING.search(statement.before):
        return True
    if end_of_givens(up_to_its_end + rest_of_sentence) >= len(up_to_its_end):
        return True
    if is_repeated(statement.text, statement.after):
        return False
    if _GOES_ON_WORKING.search(" ".join([rest_of_sentence, *later[:1]])):
        return True

    stands_out = statement.is_predicate or not statement.before.strip() or _ENDS_CLAUSE.match(statement.after)
    if stands_out:
        return False
    # As in "She buys **3** and pays 15".
    if re.match(r"[^,:]*? and \D*+\d", rest_of_sentence):
        return True
    return bool(re.search(r"\d", "".join(later))) and not _REFERS_BACK.match(later[0])
