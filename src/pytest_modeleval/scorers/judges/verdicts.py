"""Reads a verdict from a judge's answer. Where there is any doubt there is none, and the score is an error.

Every judge is asked to end with a line such as "VERDICT: yes", "VERDICT: 4" or "VERDICT: B", and all are read
by one rule: the answer states one verdict, however often, and at least once as a sentence of its own.

A judge that is asked for yes or no may leave that line out, and open with the word instead. That word may be
mere politeness, as in "Yes, I have read both. The reply fails." So it counts only if what follows is about
the reply, and does not point the other way.
"""

import re
from collections.abc import Callable
from typing import TypeVar

V = TypeVar("V")

_STYLING = r"""[ \t*_`"']*"""
_FLAGS = re.IGNORECASE | re.MULTILINE


def stated_verdict(response: str, cue: str, pattern: str, meaning: Callable[[str], V]) -> V | None:
    """The one verdict that follows `cue`. `pattern` matches its spellings, and `meaning` reads one."""
    stated = rf"{cue}{_STYLING}:{_STYLING}\r?\n?{_STYLING}({pattern})(?![^\W_])"
    verdicts = {meaning(match[1]) for match in re.finditer(stated, response, _FLAGS)}
    if len(verdicts) != 1:
        return None
    # Inside a sentence, it may be a quotation.
    on_its_own = rf"(?:^|[.!?] )[ \t*_`\"'#-]{{0,12}}(?:final )?{stated}[ \t*_`\"'.!\r]*$"
    return verdicts.pop() if re.search(on_its_own, response, _FLAGS) else None


def yes_or_no_verdict(response: str, cue: str, graded: str) -> bool | None:
    """The verdict in the judge's response to the text `graded`, or None if there is no sure one."""
    if re.search(rf"{cue}{_STYLING}:", response, _FLAGS):
        return stated_verdict(response, cue, "yes|no", lambda word: word.lower() == "yes")
    verdict = opening_verdict(response)
    if verdict is None or _may_be_an_echo(verdict, graded) or _is_in_doubt(verdict, response):
        return None
    return verdict


_OPENING_VERDICT = re.compile(r"[\s*_#]*(yes|no)[ \t*_]*(?:[.,;:!–—]|- |$)", _FLAGS)


def opening_verdict(text: str) -> bool | None:
    """True for "Yes" or "Yes, it is right", and likewise False. None for "No doubt it is right"."""
    match = _OPENING_VERDICT.match(text)
    return match[1].lower() == "yes" if match else None


def _may_be_an_echo(verdict: bool, graded: str) -> bool:
    word = "yes" if verdict else "no"
    return bool(re.search(rf"(?<![^\W_]){word}{_STYLING}(?:[^\w\s]|$)", graded, _FLAGS))


_NOT_ABOUT_THE_REPLY = re.compile(
    r"\W*(?:i|we|let|here|sure|of course|certainly|ok|okay|understood|thanks?|sorry)\b", _FLAGS
)
_REPLY_IS = (
    r"\b(?:reply|answer|response|candidate|it|rubric)(?: is|['’]s) (?:\w+ly |still |indeed |therefore )?"
)
_GOOD = r"(?:correct|right|accurate|acceptable|true|fine|good|met|satisfied)\b"
_BAD = r"(?:wrong|false|(?:in|un)(?:correct|accurate|complete|adequate|sufficient|acceptable|true|met))\w*"

_SAYS_IT_PASSES = re.compile(
    rf"\byes\b|\b(?:meets|satisfies|fulfill?s|passes|does (?:meet|satisfy|pass))\b|{_REPLY_IS}{_GOOD}", _FLAGS
)
_SAYS_IT_FAILS = re.compile(
    rf"\bno[ \t*_]*(?:[.,;:!]|$)|\bfail(?:s|ed)\b|\bshort of\b"
    rf"|(?:not|n['’]t) (?:\w+ )?(?:meet|satisfy|fulfil|pass|{_GOOD})"
    rf"|{_REPLY_IS}{_BAD}",
    _FLAGS,
)
_FINDS_FAULT = re.compile(
    rf"\b(?:no|not|never|neither|nor|cannot|miss(?:es|ed|ing)|errors?|{_BAD})\b|n['’]t\b"
    r"|\b(?:lack|omit|violat|contradict|mistak)",
    _FLAGS,
)


def _is_in_doubt(verdict: bool, response: str) -> bool:
    """Whether the opening word is about the judge's own task, or what follows it points the other way."""
    rest = _OPENING_VERDICT.sub("", response, count=1)
    if _NOT_ABOUT_THE_REPLY.match(rest):
        return True
    if not verdict:
        return bool(_SAYS_IT_PASSES.search(rest))
    if _SAYS_IT_FAILS.search(rest):
        return True
    # A wrong yes passes a bad reply. So unless it says at once that the reply is good, any fault undoes it.
    first_clause = re.split(r"[.,;:!?]", rest)[0]
    return not _SAYS_IT_PASSES.search(first_clause) and bool(_FINDS_FAULT.search(rest))
