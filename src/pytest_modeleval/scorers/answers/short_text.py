r"""Scorers for replies whose answer is a word or a phrase, such as a city or the name of a class.

A number or a letter shows by its shape where it ends, and a phrase does not. So a phrase runs to the end of
its clause: "The answer is Oslo, because ..." gives "Oslo". It runs further only if that makes it one of the
*known* phrases (the accepted answers, or the classes), so that "St. Louis" is not cut at its full stop.

Phrases are compared by their *normal form*, which ignores case, spacing, and the punctuation around them.
Merely to contain the answer is never enough for `stated_text`.
"""

import re
from collections.abc import Sequence
from functools import partial

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected, listed_values
from pytest_modeleval.scorers.answers.cues import CUE, OR, cue_pattern
from pytest_modeleval.scorers.answers.markup import plain_text, without_markup
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.statements import Place, Statement
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.phrases import find_phrases
from pytest_modeleval.stats.macro_f1 import class_counts

Known = dict[str, str]
"""The known phrases as they were written, by their normal forms."""

_CLASS_NOUNS = "label|class|classification|category|intent|sentiment|topic|verdict"
_CLASS_CUE = cue_pattern(extra_nouns=_CLASS_NOUNS, extra_cues=rf"\b(?:{_CLASS_NOUNS})[\"']? ?:")


@scorer(version=2)
def stated_text(text: str, answer: AnswerKey) -> Score:
    """The word or phrase that the reply gives as its answer equals the answer, apart from case and styling.

    "Or" does not end a phrase, so "The answer is Oslo or Bergen" is a wrong answer of three words. "The
    answer is Oslo (or Bergen)" is unread.
    """
    keys = _by_normal_form(accepted(answer), "answer")
    parse, unannounced = partial(_parse, known=keys), partial(_standing_alone, known=keys)
    given = read(text, Reader("one word or phrase as its answer", plain_text, parse, unannounced))
    if isinstance(given, Unread):
        return given.score()
    if given.value in keys:
        return Score(True, excerpt(given.written), "equals the answer")
    return Score(False, excerpt(given.written), expected(list(keys.values())))


@scorer(formula="macro_f1", lower_is_better=False, version=2)
def macro_f1(text: str, answer: AnswerKey, *, labels: list[str] | str) -> Score:
    """The mean over `labels` of each class's F1, for the whole suite.

    A reply's class is its stated phrase, read as in `stated_text`. If it states none, its class is the only
    label that it names anywhere.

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

    parse, unannounced = partial(_parse_class, classes=classes), partial(_unannounced_class, classes=classes)
    given = read(text, Reader("label", plain_text, parse, unannounced, _CLASS_CUE))
    given_class = classes[given.value] if isinstance(given, Reading) else None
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
            f"the {what} {brief(known[''])} is only markup or punctuation. Use the scorer `stated_exact`."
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
_HEDGE_WORD = re.compile(rf"[^\w.!\n]*+(?:{OR}|maybe|perhaps|possibly)\b", re.IGNORECASE)
_DENIAL = re.compile(r"not |n't |no longer ")
_VERDICTS = {"yes", "no", "true", "false"}
_IN_DOUBT = Unread("the reply gives no one word or phrase as its answer")


def _reading(phrase: str, is_loose: bool = False) -> Reading[str]:
    return Reading(_normal_form(phrase), phrase, "the phrase", is_loose)


def _longest(known: Known) -> int:
    """In words."""
    return max(len(phrase.split()) for phrase in known.values())


def _parse(statement: Statement, known: Known) -> Finding[str]:
    text = statement.text[:_REACH]
    if statement.place is Place.BOX:
        return _reading(text)
    if statement.place is Place.BOLD:
        ends_sentence = text.endswith(".") or statement.source[statement.end : statement.end + 1] in ".!\n"
        return _reading(text) if statement.is_predicate and ends_sentence else None

    phrase = _opening_phrase(text, known)
    if not _normal_form(phrase):
        return None
    if _hedge_word_follows(text, phrase):
        return _IN_DOUBT
    if _normal_form(phrase) in known:
        return _reading(phrase)
    if statement.is_mid_sentence and _DENIAL.match(phrase):
        return None
    are_names = all(name[0].isupper() for name in known.values())
    if statement.place is Place.CORRECTION and are_names and phrase.islower():
        # "Actually, it is a lovely city" offers no other name.
        return None
    gives_no_verdict = known.keys() <= _VERDICTS and _VERDICTS.isdisjoint(_normal_form(phrase).split())
    if statement.place is Place.CORRECTION and gives_no_verdict and statement.is_predicate:
        # Nor does "In fact, it is impossible" offer another of yes and no.
        return None
    return _reading(phrase, is_loose=len(phrase.split()) > _longest(known) + 1)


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


def _hedge_word_follows(text: str, phrase: str) -> bool:
    """Whether the sentence goes on from `phrase` with a word such as "or", as in "Oslo (or Bergen)"."""
    return bool(_HEDGE_WORD.match(text, text.index(phrase) + len(phrase)))


def _standing_alone(text: str, known: Known) -> Finding[str]:
    """With no statement: the whole of a short reply, or else a short first clause or last sentence.

    "Short" is no more words than the longest known phrase. If both are short and they differ, there is no
    telling which is the answer.
    """
    if len(text) <= _REACH and _normal_form(text) in known:
        return _reading(text)
    first = _opening_phrase(text[:_REACH], known)
    if first and _hedge_word_follows(text, first):
        return _IN_DOUBT
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(text[-_REACH:]) if sentence.strip()]
    last = sentences[-1] if sentences else ""
    if len(sentences) == 2 and _HEDGE_WORD.match(last) and len(last.split()) <= _longest(known) + 2:
        return _IN_DOUBT

    is_one_clause = _normal_form(first) == _normal_form(text[: 2 * _REACH])
    max_words = _SHORT_REPLY if is_one_clause else _longest(known)
    short = {}
    for phrase in (first, last):
        if _normal_form(phrase) and len(phrase.split()) <= max_words:
            short[_normal_form(phrase)] = phrase
    if len(short) != 1:
        return None
    [(form, phrase)] = short.items()
    return _reading(phrase, is_loose=form not in known)


# Finding a class.


def _parse_class(statement: Statement, classes: Known) -> Finding[str]:
    """A statement that is no label may name one in its sentence: "Label: the billing team"."""
    finding = _parse(statement, classes)
    if not isinstance(finding, Reading) or finding.value in classes:
        return finding
    if statement.place is Place.BOLD:
        return None
    sentence = _SENTENCE_END.split(statement.text.lstrip(), maxsplit=1)[0]
    if named := _only_class_named(sentence, classes):
        return named
    # "The sentiment is angry" may be about something else. "Answer: spam" is an answer, though no label.
    is_the_answer = statement.place is not Place.CUE or CUE.match(statement.cue)
    return _IN_DOUBT if is_the_answer and not finding.is_loose else None


def _unannounced_class(text: str, classes: Known) -> Finding[str]:
    finding = _standing_alone(text, classes)
    if isinstance(finding, Reading) and finding.value in classes:
        return finding
    return _only_class_named(text, classes)


_NEGATION_OR_DOUBT = re.compile(
    r"(?i)\b(?:not|no|non|never|neither|cannot|unclear|unsure|whether|either|maybe|perhaps|possibly)\b"
    r"|n't\b|\?|[不非没]"
)


def _only_class_named(text: str, classes: Known) -> Finding[str]:
    """The one class that a text names, as "This is about billing." does. None if it names none, or several.

    It is in doubt if "or" follows it, or if the first sentence to name it has a word like "not" or "maybe".
    """
    names = [without_markup(name).replace("_", " ") for name in classes.values()]
    spans = find_phrases(text, names)
    named = {_normal_form(text[start:end]) for start, end in spans}
    if len(named) != 1 or not named <= classes.keys():
        return None

    start, end = spans[0]
    sentence_before = _SENTENCE_END.split(text[:start])[-1]
    sentence_after = _SENTENCE_END.split(text[end:], maxsplit=1)[0]
    if _NEGATION_OR_DOUBT.search(f"{sentence_before} {sentence_after}") or _HEDGE_WORD.match(sentence_after):
        return _IN_DOUBT
    return _reading(text[start:end])
