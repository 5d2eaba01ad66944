"""Finds where a reply goes back on an answer. There are six ways, given "The answer is 5":

    Wait, that is wrong.        a retraction      drops all that was stated before it
    The answer is unknown.      giving up         likewise
    The answer is not 5.        a denial          drops that one answer
    Actually, it is 6.          a correction      is a statement itself, though it has no cue
    Hmm, let me redo it: ...    a doubt           leaves the answer unread, if what follows leads elsewhere
    It could also be 6.         a rival           leaves the answer unread

Words such as "that is wrong" are also said of other options, and "I made a mistake" of an earlier turn. So
the first count only straight after a statement or a "wait", and the second only if nothing earlier is named.
"""

import re
from collections import deque
from dataclasses import replace

from pytest_modeleval.scorers.answers.cues import THEREFORE
from pytest_modeleval.scorers.answers.statements import (
    MAX_STATEMENTS,
    SENTENCE_REACH,
    Place,
    Statement,
    end_of_sentence,
    is_repeated,
)

_RIVAL_REACH = 2000
# The start of a sentence, or of a clause that breaks one off.
_OPENING = r"(?:^|(?<=[.!?,;:)—-] )|(?<=[(—。])|(?<=\.\.\.))"
_PAUSE = r"[ ,.:;!—-]*+"
_INTERJECTION = (
    r"(?:(?:but|oh|ah|no|however),? )?"
    r"(?:(?:wait(?: a (?:minute|moment|second))?|hold on|hang on)(?! (?:\d|for|times?\b|until|to\b|a\b))"
    r"|hm+|actually|oops|whoops|on (?:second thoughts?|reflection|closer \w+)|in reality"
    r"|(?:upon|after) (?:\w+ )?(?:reflection|review)|(?:look|read|check)ing (?:\w+ )?again"
    r"|warte|moment mal|attendez|espera|等等|等一下)"
)
_THAT_IS_WRONG = (
    r"(?:that|this|it|(?:that|this|my) answer)(?:'s| is| was| seems| looks)(?: \w+ly)? "
    r"(?:wrong|incorrect|mistaken|a mistake|an error|a miscalculation|not (?:quite )?(?:right|correct|it))"
    r"|(?:that|this) (?:contradicts|makes no sense|does(?:n't| not) make sense)"
    r"|(?:that|this|it) (?:isn't|wasn't|can't be|cannot be|doesn't (?:seem|look)) "
    r"(?:quite )?(?:right|correct)"
    r"|das (?:ist falsch|stimmt nicht)|c'est faux|eso es incorrecto|不对"
)
_NOTHING_EARLIER = r"(?![^.\n]{0,80}\b(?:previous\w*|earlier|before|initial\w*|original\w*|first|last)\b)"
_RETRACTION = re.compile(
    rf"{_OPENING}(?:"
    rf"(?:{_INTERJECTION}|no|sorry|I apologize){_PAUSE}(?:no{_PAUSE})?(?:{_THAT_IS_WRONG})"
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
# Of "That can't be right, since there are only 28 days". It holds no new answer.
_REASON = re.compile(r"(?:because|since|as) (?:(?!, )[^.;:=\n]|\.\d){0,300}+", re.IGNORECASE)


def end_of_last_retraction(text: str, statements: list[Statement]) -> int:
    """The position before which all that was stated is withdrawn. 0 if nothing is."""
    ends = [retraction.end() for retraction in deque(_RETRACTION.finditer(text), maxlen=1)]
    for statement in statements:
        sentence_end = statement.sentence_end
        taken_back = _TAKEN_BACK.search(text, statement.answer_start, sentence_end + SENTENCE_REACH)
        if taken_back and taken_back.start() <= sentence_end:
            ends.append(taken_back.end())
    if not ends:
        return 0
    reason = _REASON.match(text, max(ends))
    return reason.end() if reason else max(ends)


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
_CORRECTING = (
    rf"{_INTERJECTION}|rather(?=,)|or rather|I meant?|make that|I(?:'ll| will)? change my answer to"
    r"|(?:correction|edit|更正)(?=:)"
)
# These do the same straight after a statement, and elsewhere only open a sentence. The "no" of a list such as
# "yes, no, yes" is not one.
_MAY_CORRECT = r"in fact(?!,? th(?:at|is))|(?:sorry|no)(?=[,:—]| -)(?!, (?:yes|no|true|false)\b)"
_ADMISSION = r"(?:I|we) (?:forgot|overlooked|neglected|missed)|(?:that|this) (?:ignores|overlooks)"
_RETHINKING = (
    r"let(?: me|'s| us) (?:re-?(?:consider|calculate|compute|count|do|think|evaluate|examine)"
    r"|try (?:that |it )?again|correct|fix)"
    rf"|(?:but )?(?:{_ADMISSION})"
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
    r"(?!(?:correct|right|fine|good|ok|okay|wrong|incorrect|not|all|it|that|this|let|I|we|the same"
    r"|maybe|perhaps|possibly)\b)"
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


_ENDS_CLAUSE = re.compile(r"(?:[.!,;:(\n—-]|\b(?:so|but|then|I think))\W*$|^$", re.IGNORECASE)
_CHECKING = re.compile(r"\b(?:check(?!ing again)|verif|confirm|make sure|to be safe)|\?", re.IGNORECASE)
_ADMITS = re.compile(_ADMISSION, re.IGNORECASE)
_OPENS_WITH_CORRECTING = re.compile(rf"{_CORRECTING}|{_MAY_CORRECT}", re.IGNORECASE)


def corrections(text: str, statements: list[Statement], retracted_to: int) -> list[Statement]:
    """The short answers that follow a retraction, a denial or a doubt, after the last statement."""
    last = max(statements, key=lambda statement: statement.answer_start, default=None)
    last_stated = last.answer_start if last else 0
    is_withdrawn = retracted_to > last_stated
    if is_withdrawn:
        start = retracted_to
    elif last and what_is_denied(last):
        start = last_stated
    elif doubt := _doubt_straight_after(text, last_stated) or _DOUBT.search(text, last_stated + 1):
        start = doubt.start()
    else:
        return []

    # Once the reply has said that it erred, any short answer is taken for the right one.
    kept = []
    for correction in deque(_CORRECTION.finditer(text, start), maxlen=MAX_STATEMENTS):
        lead = text[max(start, correction.start() - SENTENCE_REACH) : correction.start()]
        if last is None or is_withdrawn or _ADMITS.search(lead) or _corrects_after_doubt(correction[0], lead):
            kept.append(Statement(Place.CORRECTION, text, *correction.span("answer")))
    return kept


def _corrects_after_doubt(correction: str, lead: str) -> bool:
    """A doubt may lead to a check, whose "half of it is 25" or "it should be 0" is not about the answer."""
    if _OPENS_WITH_CORRECTING.match(correction):
        return True
    return bool(_ENDS_CLAUSE.search(lead)) and not _CHECKING.search(lead)


def _doubt_straight_after(text: str, answer_start: int) -> re.Match[str] | None:
    """A "no" or a "sorry" in the answer's sentence, or at the start of the next."""
    doubt = _POSSIBLE_DOUBT.search(text, answer_start + 1, answer_start + 2 * SENTENCE_REACH)
    if doubt is None or text[end_of_sentence(text, answer_start) + 1 : doubt.start()].strip():
        return None
    # After the answer "no", another only agrees.
    return None if _NEGATIVE_ANSWER.match(text, answer_start) else doubt


# A sentence that objects, and that is not about another case, as "But if tax is added" is.
_OBJECTION = re.compile(
    r"[.!。\s$]*+(?:but|however|yet)\b,? "
    r"(?!some |many |[^.\n]*\b(?:if|unless|would|note|options?|common)\b)"
    rf"(?=[^.\n]*(?:\b(?:{THEREFORE}|also|must|need to)\b|=))",
    re.IGNORECASE,
)


def after_doubt(statement: Statement) -> str | None:
    """The text after the first doubt that follows a statement, if any does.

    Straight after the statement, "But we must add the tax" is one too.
    """
    text, start = statement.source, statement.answer_start
    objection = _OBJECTION.match(text, statement.sentence_end, statement.sentence_end + SENTENCE_REACH)
    doubt = objection or _DOUBT.search(text, start + 1)
    return text[doubt.end() :].removesuffix("?") if doubt else None


_MAY = r"(?:could|might|may)(?: also| well| equally)? be"
# Up to three words of one clause, unlike those of "it could be argued" or "it may be worth checking".
_RIVAL_TEXT = (
    r"(?!(?:\w{3,}ed|written|it|that|this|worth|easier)\b)"
    r"[^\s=?]{1,60}?(?:(?<![.,;!]) [^\s=?]{1,60}?){0,2}?"
)
_RIVAL = re.compile(
    r"(?:^|(?<=[.!,;] ))(?P<contrast>(?:but|however|although|though|that said|then again),? )?"
    rf"(?:(?:it {_MAY}|alternatively,?|another possibility is) (?P<named_last>{_RIVAL_TEXT})"
    rf"|(?P<named_first>{_RIVAL_TEXT}) (?:(?:is|seems) (?:also|equally)|{_MAY}|would also be) "
    r"(?:possible|plausible|acceptable|correct|right|the answer))"
    r"(?:,? (?:too|as well|though|instead))?(?=[.!]?$|[.!] |, depending)",
    re.IGNORECASE | re.MULTILINE,
)


def rivals(statement: Statement) -> list[Statement]:
    """The further answers that are offered after a statement: "However, D is also possible".

    With no "however", one must come straight after it. Further on, "B is also correct" may be a part of the
    reason for "all of the above". What follows a doubt but is no clear correction, as in "Hmm, maybe it is
    D", is one too, unless the reply then confirms its answer.
    """
    text, start = statement.source, statement.answer_start
    end = start + _RIVAL_REACH
    next_sentence = statement.sentence_end + 1
    offered = []
    for rival in _RIVAL.finditer(text, start + 1, end):
        if rival["contrast"] or not text[next_sentence : rival.start()].strip():
            offered.append(_named_in(rival))
    if doubt := _DOUBT.search(text, start + 1, end):
        for correction in _CORRECTION.finditer(text, doubt.start(), end):
            if not _CONFIRMATION.search(text, correction.end(), end):
                offered.append(Statement(Place.CORRECTION, text, *correction.span("answer")))
    return offered


def closing_rival(text: str) -> tuple[str, Statement] | None:
    """If a text ends by offering a further answer, the text before that, and the answer."""
    for rival in _RIVAL.finditer(text, max(len(text) - SENTENCE_REACH, 0)):
        if len(text) - rival.end() <= len("."):
            return text[: rival.start()].strip(), _named_in(rival)
    return None


def _named_in(rival: re.Match[str]) -> Statement:
    span = rival.span("named_last" if rival["named_last"] else "named_first")
    return Statement(Place.CORRECTION, rival.string, *span)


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
