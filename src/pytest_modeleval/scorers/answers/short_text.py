"""Scorers for replies whose answer is a word or a phrase, such as the name of a class."""

import re
from collections.abc import Sequence

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected, several
from pytest_modeleval.scorers.answers.cues import CUE, OR, cue_pattern, cues
from pytest_modeleval.scorers.answers.statement import last_box, statement, without_markup
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.phrases import find
from pytest_modeleval.stats.macro_f1 import class_counts

_QUOTES = "\"'“”‘«»„「」『』"
_SENTENCE_END = re.compile(rf"[.!][{_QUOTES}]?(?!\S)|[\n。।]")
_CLAUSE_END = re.compile(
    r",? (?:because|since)\b|, (?:as|so|which|not|it|they|he|she|this|that|there|we|you|I)\b"
    r"| \((?=[^\W\d]{2})| - |—"
    r"|(?:(?<=^yes)|(?<=^no)|(?<=^true)|(?<=^false)),(?! ?(?:yes|no|true|false)\b)|です|입니다",
    re.IGNORECASE,
)
_HEDGE = re.compile(rf"\W*+(?:{OR}|maybe|perhaps|possibly)\b", re.IGNORECASE)
_LEAD = re.compile(
    r"\s*+(?:(?:#++|-) (?=\w))?(?:(?:therefore|thus|clearly|definitely|indeed),? )?", re.IGNORECASE
)
_SHORT_REPLY = 4
"""A reply of so few words is all answer."""
_REACH = 1000

_CLASS_NOUNS = "label|class|classification|category|intent|sentiment|topic|verdict"
_CLASS_CUE = cue_pattern(_CLASS_NOUNS, rf"\b(?:{_CLASS_NOUNS})[\"']? ?:")
_NEGATION = re.compile(
    r"(?i)\b(?:not|no|non|never|neither|cannot|unclear|unsure|whether)\b|n't\b|\?|[不非没]"
)


@scorer
def stated_text(text: str, answer: AnswerKey) -> Score:
    """The word or phrase that the reply gives as its answer equals the answer, apart from case and dress.

    That is the last `\\boxed`, else what follows the last cue, else a phrase that stands alone at the
    start or the end of the reply.
    """
    keys = _by_form(accepted(answer), "answer")
    given = _phrase_in(text, keys, CUE)
    if given is None:
        return Score(False, None, "the reply gives no one word or phrase as its answer", unread=True)
    right = _form(given) in keys
    return Score(right, excerpt(given), "equals the answer" if right else expected(list(keys.values())))


@scorer(formula="macro_f1", lower_is_better=False)
def macro_f1(text: str, answer: AnswerKey, *, labels: list[str] | str) -> Score:
    """The mean over `labels` of each class's F1, for the whole suite.

    A reply's class is read as in `stated_text`, or else is the only one that it names.
    """
    names = several(labels, "list of `labels`")
    classes = _by_form(names, "label")
    if len(classes) < max(len(names), 2):
        raise ValueError(
            f"labels = {brief(labels)}. Give a list of two or more, which differ in more than case."
        )
    key, *others = accepted(answer)
    if others or (true := classes.get(_form(without_markup(key)))) is None:
        raise ValueError(
            f"the answer {brief(answer)} is not one of the `labels`. Correct it, or add it to them."
        )
    given = _phrase_in(text, classes, _CLASS_CUE)
    said = classes.get(_form(given or "")) or _only_named(text, classes)
    counts = class_counts(true, said, len(classes))
    if said is None:
        return Score(False, None, "the reply gives no one of the labels", counts=counts, unread=True)
    return Score(said == true, said, "equals the answer" if said == true else expected([true]), counts=counts)


def _form(phrase: str) -> str:
    """What is compared: the words and signs, without case, spacing, or the quotes and stop around them."""
    bare = phrase.strip(f"{_QUOTES} \n.!。") if not re.match(r"\.\w", phrase) else phrase.rstrip(".! ")
    if re.fullmatch(r"\([^()]*\w[^()]*\)|\[[^\[\]]*\w[^\[\]]*\]", bare):
        bare = bare[1:-1]
    return " ".join(re.findall(r"\w+|\S", bare.casefold().replace("_", " ")))


def _by_form(keys: Sequence[str], what: str) -> dict[str, str]:
    forms = {_form(without_markup(key)): key for key in keys}
    if "" in forms:
        raise ValueError(
            f"the {what} {brief(forms[''])} is only markup or punctuation. Use the scorer `exact`."
        )
    return forms


def _phrase_in(reply: str, known: dict[str, str], cue: re.Pattern[str]) -> str | None:
    def given(text: str) -> str | None:
        if box := last_box(text):
            return box
        for found in cues(text, cue):
            if _form(phrase := _leading(text[found.end() : found.end() + _REACH], known)):
                return None if _is_hedged(text, found.end(), phrase) else phrase
        return _standing_alone(text, known)

    return given(statement(reply, given))


def _leading(text: str, known: dict[str, str]) -> str:
    """The phrase that opens `text`: its first clause, or a known one that goes on, as "St. Louis" does."""
    text = _LEAD.sub("", text, count=1).lstrip(_QUOTES)
    stops = [end.start() for pattern in (_SENTENCE_END, _CLAUSE_END) for end in pattern.finditer(text)]
    phrases = [text[:stop].strip() for stop in sorted([*stops, len(text)])[:20]]
    return next((phrase for phrase in reversed(phrases) if _form(phrase) in known), phrases[0])


def _is_hedged(text: str, start: int, phrase: str) -> bool:
    """Whether another answer is offered straight after, as in "Oslo (or Bergen)"."""
    return bool(_HEDGE.match(text, text.index(phrase, start) + len(phrase)))


def _standing_alone(text: str, known: dict[str, str]) -> str | None:
    """The whole of a short reply, else the short phrase that opens or ends it. Two such are no answer."""
    if _form(text) in known:
        return text
    first = _leading(text[:_REACH], known)
    last = next((part for part in reversed(_SENTENCE_END.split(text[-_REACH:])) if part.strip()), "").strip()
    if first and _is_hedged(text, 0, first):
        return None
    longest = _SHORT_REPLY if _form(first) == _form(text) else max(len(key.split()) for key in known.values())
    short = {_form(one): one for one in (first, last) if _form(one) and len(one.split()) <= longest}
    return short.popitem()[1] if len(short) == 1 else None


def _only_named(reply: str, classes: dict[str, str]) -> str | None:
    """The class of "This is about billing.", where no other is named and nothing is denied."""
    names = [without_markup(name).replace("_", " ") for name in classes.values()]
    text = statement(reply, lambda part: find(part, names))
    spans = find(text, names)
    named = {classes.get(_form(text[start:end])) for start, end in spans}
    if len(named) != 1:
        return None
    start, end = spans[0]
    before, after = _SENTENCE_END.split(text[:start])[-1], _SENTENCE_END.split(text[end:], maxsplit=1)[0]
    return None if _NEGATION.search(f"{before} {after}") else named.pop()
