"""Finds where a reply goes back on an answer. There are five ways, given "The answer is 5":

    Wait, that is wrong.        a retraction      drops all that was stated before it
    The answer is unknown.      giving up         likewise
    The answer is not 5.        a denial          drops that one answer
    Actually, it is 6.          a correction      is a statement itself, though it has no cue
    Hmm, let me redo it: ...    a doubt           leaves the answer unread, if what follows leads elsewhere

Words such as "that is wrong" are also said of other options, and "I made a mistake" of an earlier turn. So
the first count only straight after a statement or a "wait", and the second only if nothing earlier is named.
"""

import re
from collections import deque
from dataclasses import replace

from pytest_modeleval.scorers.answers.statements import (
    MAX_STATEMENTS,
    SENTENCE_END,
    Place,
    Statement,
    is_repeated,
)

_SENTENCE_REACH = 300
# The start of a sentence, or of a clause that breaks one off.
_OPENING = r"(?:^|(?<=[.!?,;:)-] )|(?<=[(—。])|(?<=\.\.\.))"
_PAUSE = r"[ ,.:;!—-]*+"
_INTERJECTION = (
    r"(?:(?:but|oh|ah|no|however),? )?"
    r"(?:(?:wait(?: a (?:minute|moment|second))?|hold on|hang on)(?! (?:\d|for|times?\b|until|to\b|a\b))"
    r"|hm+|actually|oops|whoops|on (?:second thoughts?|reflection|closer \w+)"
    r"|upon (?:\w+ )?(?:reflection|review)|warte|moment mal|attendez|espera|等等|等一下)"
)
_THAT_IS_WRONG = (
    r"(?:that|this|it|(?:that|this|my) answer)(?:'s| is| was| seems| looks)(?: \w+ly)? "
    r"(?:wrong|incorrect|mistaken|a mistake|an error|not (?:quite )?(?:right|correct|it))"
    r"|(?:that|this|it) (?:isn't|wasn't|can't be|cannot be|doesn't (?:seem|look)) "
    r"(?:quite )?(?:right|correct)"
    r"|das (?:ist falsch|stimmt nicht)|c'est faux|eso es incorrecto|不对"
)
_NOTHING_EARLIER = r"(?![^.\n]{0,80}\b(?:previous\w*|earlier|before|initial\w*|original\w*|first|last)\b)"
_RETRACTION = re.compile(
    rf"{_OPENING}(?:"
    rf"(?:{_INTERJECTION}|no|sorry){_PAUSE}(?:no{_PAUSE})?(?:{_THAT_IS_WRONG})"
    rf"|(?:{_INTERJECTION}){_PAUSE}(?:no|nein|non)(?=[,.:;!—]| -|$)|no{_PAUSE}wait"
    r"|(?:scratch|strike|forget|ignore|disregard) (?:that|the above)(?=[,.:;!—]| -|$)|I take (?:that|it) back"
    rf"|(?:I (?:think I |have |may have )?|I've )(?:made (?:an? )(?:\w+ )?(?:mistake|error)|was wrong"
    rf"|mis(?:read|calculated|counted|spoke))\b{_NOTHING_EARLIER}"
    rf"|my (?:mistake|bad)(?=[,.:;!—]| -|$){_NOTHING_EARLIER}|我(?:算|弄|搞)错了"
    rf"){_PAUSE}",
    re.IGNORECASE | re.MULTILINE,
)
# In a statement's own sentence, or at the start of the next. With no "but", "This is incorrect because ..."
# may explain the answer to "Which is incorrect?".
_TAKEN_BACK = re.compile(
    rf"(?:(?:,|[.!?\n。])[\s$]*+(?:but|however),? (?:{_THAT_IS_WRONG})"
    rf"|[.!?\n。][\s$]*+(?!this is|it\b)(?:{_THAT_IS_WRONG})"
    rf"(?!,? (?:because|since|as|to)\b)|\? no\b){_PAUSE}",
    re.IGNORECASE,
)


def end_of_last_retraction(text: str, statements: list[Statement]) -> int:
    """The position before which all that was stated is withdrawn. 0 if nothing is."""
    ends = [retraction.end() for retraction in deque(_RETRACTION.finditer(text), maxlen=1)]
    for statement in statements:
        start = _answer_start(statement)
        sentence_end = _end_of_sentence(text, start)
        taken_back = _TAKEN_BACK.search(text, start, sentence_end + _SENTENCE_REACH)
        if taken_back and taken_back.start() <= sentence_end:
            ends.append(taken_back.end())
    return max(ends, default=0)


def _answer_start(statement: Statement) -> int:
    """The position from which to look for what follows a statement's answer."""
    if statement.place is not Place.CUE:
        return statement.end
    return statement.end - len(statement.text.lstrip())


def _end_of_sentence(text: str, start: int) -> int:
    end = SENTENCE_END.search(text, start, start + _SENTENCE_REACH)
    return end.start() if end else start + _SENTENCE_REACH


_GIVING_UP = re.compile(
    r"\s*+(?:\w+ ){0,2}?(?:unknown|unclear|uncertain|undetermined|indeterminate|not (?:known|clear|certain)"
    r"|(?:impossible|not possible|hard) to \w+|(?:cannot|can't) be \w+|I (?:do not|don't) know)\b[,.;]?",
    re.IGNORECASE,
)


def end_of_giving_up(statement: Statement) -> int | None:
    """The position after the words with which a statement gives up, if it does."""
    giving_up = _GIVING_UP.match(statement.source, statement.start, statement.end)
    return giving_up.end() if giving_up and statement.place is Place.CUE else None


_NOT = re.compile(r" ?(?:not|n't|no longer) ", re.IGNORECASE)


def what_is_denied(statement: Statement) -> Statement | None:
    """Of "the answer is not 5", the statement "the answer is 5"."""
    denial = _NOT.match(statement.source, statement.start, statement.end)
    return replace(statement, start=denial.end()) if denial and statement.place is Place.CUE else None


# Words after which the right answer may follow at once.
_CORRECTING = rf"{_INTERJECTION}|rather(?=,)|or rather|I meant?|make that|(?:correction|edit|更正)(?=:)"
# These do the same straight after a statement, and elsewhere only open a sentence. The "no" of a list such as
# "yes, no, yes" is not one.
_MAY_CORRECT = r"in fact|(?:sorry|no)(?=[,:—]| -)(?!, (?:yes|no|true|false)\b)"
_RETHINKING = (
    r"let(?: me|'s| us) (?:re-?(?:consider|calculate|compute|count|do|think|evaluate|examine)"
    r"|try (?:that |it )?again|correct|fix)"
    r"|(?:but )?(?:(?:I|we) (?:forgot|overlooked|neglected|missed)|(?:that|this) (?:ignores|overlooks))"
)
_HEDGING = r"or,? (?:maybe|perhaps|possibly|is it)|(?:maybe|perhaps|possibly|or)(?= \S+(?:[.?]|$))"
_DOUBT = re.compile(
    rf"{_OPENING}(?:{_CORRECTING}|{_RETHINKING})(?![a-z]){_PAUSE}|(?:^|(?<=[.!?] ))(?:{_HEDGING})\b{_PAUSE}",
    re.IGNORECASE | re.MULTILINE,
)
_POSSIBLE_DOUBT = re.compile(rf"{_OPENING}(?:{_MAY_CORRECT})", re.IGNORECASE | re.MULTILINE)
_NEGATIVE_ANSWER = re.compile(r"(?:no|false)\b", re.IGNORECASE)
# Up to three words that end a sentence, and are neither a calculation nor a remark on the answer.
_SHORT_ANSWER = (
    r"(?!(?:correct|right|fine|good|ok|okay|wrong|incorrect|not|all|it|that|this|let|I|we|the same)\b)"
    r"(?P<answer>[^\s=?]{1,60}?(?: [^\s=?]{1,60}?){0,2}?)"
    r"(?=[.!]?$|[.!] |,? (?:not|because|since|instead)\b)"
)
_CORRECTION = re.compile(
    r"(?:\b(?:it|that|this)(?:'s| is| was| (?:should|must|has to) (?:\w+ly )?be)(?: actually| really)? "
    r"|\b(?:should (?:\w+ly )?be|should have (?:been|said)|I get) "
    rf"|{_OPENING}(?:{_CORRECTING}|{_MAY_CORRECT})(?![a-z]){_PAUSE})"
    rf"(?!(?:{_CORRECTING}|no)\b{_PAUSE}\w|it's|that's|should ){_SHORT_ANSWER}",
    re.IGNORECASE | re.MULTILINE,
)


def corrections(text: str, statements: list[Statement], retracted_to: int) -> list[Statement]:
    """The short answers that follow a retraction or a doubt, after the last statement."""
    last_stated = max((_answer_start(statement) for statement in statements), default=0)
    if retracted_to > last_stated:
        start = retracted_to
    elif doubt := _doubt_straight_after(text, last_stated) or _DOUBT.search(text, last_stated + 1):
        start = doubt.start()
    else:
        return []
    last_ones = deque(_CORRECTION.finditer(text, start), maxlen=MAX_STATEMENTS)
    return [Statement(Place.CORRECTION, text, *correction.span("answer")) for correction in last_ones]


def _doubt_straight_after(text: str, answer_start: int) -> re.Match[str] | None:
    """A "no" or a "sorry" in the answer's sentence, or at the start of the next."""
    doubt = _POSSIBLE_DOUBT.search(text, answer_start + 1, answer_start + 2 * _SENTENCE_REACH)
    if doubt is None or text[_end_of_sentence(text, answer_start) + 1 : doubt.start()].strip():
        return None
    # After the answer "no", another only agrees.
    return None if _NEGATIVE_ANSWER.match(text, answer_start) else doubt


def after_doubt(statement: Statement) -> str | None:
    """The text after the first doubt that follows a statement, if any does."""
    doubt = _DOUBT.search(statement.source, _answer_start(statement) + 1)
    return statement.source[doubt.end() :].removesuffix("?") if doubt else None


_CONFIRMATION = re.compile(
    r"\b(?:yes|yep|indeed|confirm\w*|checks out|as expected"
    rf"|(?:that|it|this|which|answer)(?:'s| is| was| seems| looks) (?:correct|right))\b{_PAUSE}|[✓✔✅]",
    re.IGNORECASE,
)


def after_any_confirmation(rethinking: str, answer: str) -> str:
    """`rethinking`, less any check that repeats `answer` and ends well, as "12 / 3 = 4. Yes." does."""
    confirmations = deque(_CONFIRMATION.finditer(rethinking), maxlen=1)
    if confirmations and is_repeated(answer, rethinking):
        return rethinking[confirmations[0].end() :]
    return rethinking
