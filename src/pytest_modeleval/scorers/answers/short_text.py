r"""Scorers for replies whose answer is a word or a phrase, such as a city or the name of a class.

A number or a letter shows by its shape where it ends, and a phrase does not. So a phrase runs to the end of
its clause: "The answer is Oslo, because ..." gives "Oslo". It runs further only if that makes it one of the
*known* phrases (the accepted answers, or the classes), so that "St. Louis" is not cut at its full stop.

Phrases are compared by their *normal form*, which ignores case, spacing, and the punctuation around them.
Merely to contain the answer is never enough for `stated_text`.
"""

import re
from collections.abc import Sequence

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected, listed_values
from pytest_modeleval.scorers.answers.cues import CUE, OR, cue_pattern, cues
from pytest_modeleval.scorers.answers.markup import last_box, without_markup
from pytest_modeleval.scorers.answers.region import answer_region
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.phrases import find_phrases
from pytest_modeleval.stats.macro_f1 import class_counts

Known = dict[str, str]
"""The known phrases as they were written, by their normal forms."""

_CLASS_NOUNS = "label|class|classification|category|intent|sentiment|topic|verdict"
_CLASS_CUE = cue_pattern(extra_nouns=_CLASS_NOUNS, extra_cues=rf"\b(?:{_CLASS_NOUNS})[\"']? ?:")


@scorer
def stated_text(text: str, answer: AnswerKey) -> Score:
    r"""The word or phrase that the reply gives as its answer equals the answer, apart from case and styling.

    That is the last `\boxed`, else what follows the last cue, else a phrase that stands alone at the
    start or the end of the reply.

    "Or" does not end a phrase, so "The answer is Oslo or Bergen" is a wrong answer of three words. "The
    answer is Oslo (or Bergen)" is unread.
    """
    keys = _by_normal_form(accepted(answer), "answer")
    given = _stated_phrase(text, keys, CUE)
    if given is None:
        return Score(False, None, "the reply gives no one word or phrase as its answer", unread=True)
    if _normal_form(given) in keys:
        return Score(True, excerpt(given), "equals the answer")
    return Score(False, excerpt(given), expected(list(keys.values())))


@scorer(formula="macro_f1", lower_is_better=False)
def macro_f1(text: str, answer: AnswerKey, *, labels: list[str] | str) -> Score:
    """The mean over `labels` of each class's F1, for the whole suite.

    A reply's class is its stated phrase, read as in `stated_text`. If it has none, or that is no label, its
    class is the only label that it names anywhere. That search ignores hedges, so "Answer: billing, or maybe
    something else" has the class billing.

    One reply's score only says whether its class is right. The F1 comes from the scores' `counts`, summed
    over all replies.
    """
    names = listed_values(labels, "list of `labels`")
    classes = _by_normal_form(names, "label")
    if len(classes) < max(len(names), 2):
        raise ValueError(
            f"labels = {brief(labels)}. Give a list of two or more, which differ in more than case."
        )
    key, *further_keys = accepted(answer)
    true_class = classes.get(_normal_form(without_markup(key)))
    if further_keys or true_class is None:
        raise ValueError(
            f"the answer {brief(answer)} is not one of the `labels`. Correct it, or add it to them."
        )

    phrase = _stated_phrase(text, classes, _CLASS_CUE) or ""
    given_class = classes.get(_normal_form(phrase)) or _only_class_named(text, classes)
    counts = class_counts(true_class, given_class, len(classes))
    if given_class is None:
        return Score(False, None, "the reply gives no one of the labels", counts=counts, unread=True)
    if given_class == true_class:
        return Score(True, given_class, "equals the answer", counts=counts)
    return Score(False, given_class, expected([true_class]), counts=counts)


# Comparing phrases.

_QUOTES = "\"'“”‘«»„「」『』"
_STARTS_WITH_DOT = re.compile(r"\.\w")
# Brackets around words. Those around only signs may be the answer itself, as in "( )".
_WORDS_IN_BRACKETS = re.compile(r"\([^()]*\w[^()]*\)|\[[^\[\]]*\w[^\[\]]*\]")
_WORD_OR_SIGN = re.compile(r"\w+|\S")


def _normal_form(phrase: str) -> str:
    """A phrase's words and signs, in lower case with a space between them: `"New_York".` is `new york`."""
    # The dot of ".NET" belongs to the name.
    bare = phrase.rstrip(".! ") if _STARTS_WITH_DOT.match(phrase) else phrase.strip(f"{_QUOTES} \n.!。")
    if _WORDS_IN_BRACKETS.fullmatch(bare):
        bare = bare[1:-1]
    return " ".join(_WORD_OR_SIGN.findall(bare.casefold().replace("_", " ")))


def _by_normal_form(phrases: Sequence[str], what: str) -> Known:
    """`what` names the phrases in the error for one that has no normal form."""
    known = {_normal_form(without_markup(phrase)): phrase for phrase in phrases}
    if "" in known:
        raise ValueError(
            f"the {what} {brief(known[''])} is only markup or punctuation. Use the scorer `exact`."
        )
    return known


# Finding the phrase.

_REACH = 1000
"""How many characters are read after a cue, or at either end of the reply."""
_MAX_CLAUSES = 20
"""The most clauses that a known phrase may span."""
_SHORT_REPLY = 4
"""A reply of at most this many words, in one clause, is all answer."""

_SENTENCE_END = re.compile(rf"[.!][{_QUOTES}]?(?!\S)|[\n。।]")
_CLAUSE_END = re.compile(
    # Not every comma, since "Paris, France" is one phrase.
    r",? (?:because|since)\b|, (?:as|so|which|not|it|they|he|she|this|that|there|we|you|I)\b"
    # An aside, in brackets or after a dash.
    r"| \((?=[^\W\d]{2})| - |—"
    # The comma of "Yes, ...", unless it starts a list such as "yes, no, yes".
    r"|(?:(?<=^yes)|(?<=^no)|(?<=^true)|(?<=^false)),(?! ?(?:yes|no|true|false)\b)"
    r"|です|입니다",
    re.IGNORECASE,
)
# What may come before a phrase: the mark of a heading or a bullet, and an adverb.
_FILLER = re.compile(
    r"\s*+(?:(?:#++|-) (?=\w))?(?:(?:therefore|thus|clearly|definitely|indeed),? )?", re.IGNORECASE
)
_HEDGE_WORD = re.compile(rf"\W*+(?:{OR}|maybe|perhaps|possibly)\b", re.IGNORECASE)


def _stated_phrase(reply: str, known: Known, cue_words: re.Pattern[str]) -> str | None:
    region = answer_region(reply, find_answer=lambda part: _find_phrase(part, known, cue_words))
    return _find_phrase(region, known, cue_words)


def _find_phrase(text: str, known: Known, cue_words: re.Pattern[str]) -> str | None:
    if box := last_box(text):
        return box
    for cue in cues(text, cue_words):
        phrase = _opening_phrase(text[cue.end() : cue.end() + _REACH], known)
        if _normal_form(phrase):
            return None if _hedge_word_follows(text, cue.end(), phrase) else phrase
    return _standing_alone(text, known)


def _opening_phrase(text: str, known: Known) -> str:
    """The longest run of opening clauses that is a known phrase, or else the first clause."""
    text = _FILLER.sub("", text, count=1).lstrip(_QUOTES)
    ends = [len(text)]
    for pattern in (_SENTENCE_END, _CLAUSE_END):
        ends += [match.start() for match in pattern.finditer(text)]
    candidates = [text[:end].strip() for end in sorted(ends)[:_MAX_CLAUSES]]
    for candidate in reversed(candidates):
        if _normal_form(candidate) in known:
            return candidate
    return candidates[0]


def _hedge_word_follows(text: str, start: int, phrase: str) -> bool:
    """Whether the next word after `phrase` is one such as "or" or "maybe", as in "Oslo (or Bergen)".

    The word may be in the next sentence, so "Oslo. Perhaps you'd like more?" counts too.
    """
    phrase_end = text.index(phrase, start) + len(phrase)
    return bool(_HEDGE_WORD.match(text, phrase_end))


def _standing_alone(text: str, known: Known) -> str | None:
    """With no box or cue: the whole of a short reply, or else a short first clause or last sentence.

    "Short" is no more words than the longest known phrase. If both are short and they differ, there is no
    telling which is the answer.
    """
    if _normal_form(text) in known:
        return text
    first = _opening_phrase(text[:_REACH], known)
    if first and _hedge_word_follows(text, 0, first):
        return None
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(text[-_REACH:]) if sentence.strip()]
    last = sentences[-1] if sentences else ""

    if _normal_form(first) == _normal_form(text):
        max_words = _SHORT_REPLY
    else:
        max_words = max(len(phrase.split()) for phrase in known.values())
    short = {}
    for phrase in (first, last):
        if _normal_form(phrase) and len(phrase.split()) <= max_words:
            short[_normal_form(phrase)] = phrase
    return next(iter(short.values())) if len(short) == 1 else None


_NEGATION_OR_DOUBT = re.compile(
    r"(?i)\b(?:not|no|non|never|neither|cannot|unclear|unsure|whether)\b|n't\b|\?|[不非没]"
)


def _only_class_named(reply: str, classes: Known) -> str | None:
    """The one class that a reply names, as "This is about billing." does. None if it names none, or several.

    It is also None if the first sentence to name the class has a negation or a doubt, such as "not" or
    "unsure". Later sentences are not checked, and "or" and "maybe" are not among those words.
    """
    names = [without_markup(name).replace("_", " ") for name in classes.values()]
    text = answer_region(reply, find_answer=lambda part: find_phrases(part, names))
    spans = find_phrases(text, names)
    named = {classes.get(_normal_form(text[start:end])) for start, end in spans}
    if len(named) != 1:
        return None

    start, end = spans[0]
    sentence_before = _SENTENCE_END.split(text[:start])[-1]
    sentence_after = _SENTENCE_END.split(text[end:], maxsplit=1)[0]
    if _NEGATION_OR_DOUBT.search(f"{sentence_before} {sentence_after}"):
        return None
    return named.pop()
