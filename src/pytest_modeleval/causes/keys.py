"""Finds replies that give the key, although the scorer did not take it. Their format has probably changed.

It is not enough that the key stands somewhere in the reply: many a wrong calculation passes through the
right number. So it must stand where a reply gives its answer:

- alone, in another case or with punctuation around it;
- in what the scorer took, as when `exact` gets "The answer is 18.", unless it is part of a longer formula;
- in a short first line, as in "18" followed by the reasons;
- or in the conclusion, which is what follows the last equals sign, or the last mark of an answer.

With `choices`, or a letter as the key, the reply must name the right option and no other. A key of nothing
but signs must stand alone, since punctuation is everywhere.

None of this decides a score. It only tells the reader where to look.
"""

import inspect
import re
from functools import cache

from pytest_modeleval.errors import excerpt
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Item, Score
from pytest_modeleval.runs.identity import keys_of
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.answer_keys import options_of
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

_CHARACTERS_READ = 1000
_SHORT_LINE = 40
# A number with its sign and its separators, so that neither -18 nor 18.5 holds 18. Or a word, or a sign.
_TOKEN = re.compile(rf"-?\d+(?:[.,/]\d+)*|[^\W\d{IDEOGRAPHS}]+|\S")
# A thousands separator, or the zeros of 18.00.
_NUMBERS_DRESS = re.compile(r"(?<=\d)(?:,(?=\d{3}\b)|\.0+\b)")
_ANSWER_MARK = re.compile(r"\banswer\b|\\boxed\b|####", re.IGNORECASE)
_AROUND_AN_ANSWER = " .*`'\""
_DIGITS = re.compile(r"\d+")
# A capital on its own, unless it is the article or the pronoun.
_OPTION_LETTER = re.compile(r"(?<![\w'’])(?![AI] [a-z])[A-Z](?![\w'’])")


def reads_the_key(record: MetricRecord) -> bool:
    """Whether the metric holds a reply against its item's key. The user's own code is supposed to."""
    if record.lower_is_better:
        return False
    if record.scorer not in SCORERS.ours or traits_named(record.scorer).harness:
        return True
    parameter = _answer_parameter(record.scorer)
    # Where the key is optional, as for `regex`, an option such as `pattern` may have taken its place.
    return parameter is not None and (parameter.default is parameter.empty or not record.options)


@cache
def _answer_parameter(scorer: str) -> inspect.Parameter | None:
    return inspect.signature(SCORERS[scorer]).parameters.get("answer")


def is_unread(score: Score) -> bool:
    """Whether no answer could be read, by our scorer or by a filter of lm-eval's, which leaves a mark."""
    return score.unread or score.extracted == "[invalid]"


def plain_words(text: str) -> str:
    """The text's words and numbers in one spelling, with a space on both sides of each."""
    return " ".join(["", *_TOKEN.findall(_NUMBERS_DRESS.sub("", text.casefold())), ""])


def gives_the_key(item: Item, text: str, score: Score, baseline: tuple[str, Score] | None = None) -> bool:
    """`text` is the reply without its reasoning. `baseline` has the same of the baseline, with its score."""
    keys = keys_of(item)
    text = text.strip()
    ending = text[-_CHARACTERS_READ:]
    if text.strip(_AROUND_AN_ANSWER).casefold() in map(str.casefold, keys):
        return True
    if item.choices or all(map(_OPTION_LETTER.fullmatch, keys)):
        return bool(keys) and _options_named(item, ending) == set(keys)

    taken = (score.extracted or "").strip()
    if _holds_any(taken, keys):
        # Where the scorer found the place of the answer, 1/2 is another answer than 2, and not another form.
        return taken == excerpt(text) or _numbers_in(taken) <= _numbers_in(" ".join(keys))
    if baseline and _differs_only_in_its_answer(text, score, *baseline):
        return False
    first_line = text.partition("\n")[0]
    if len(first_line) <= _SHORT_LINE and "=" not in first_line and _holds_any(first_line, keys):
        return True
    is_equation = any("=" in key for key in keys)
    conclusion = _ANSWER_MARK.split(ending if is_equation else ending.rpartition("=")[2])[-1]
    return _holds_any(conclusion, keys)


def _numbers_in(text: str) -> set[str]:
    return set(_DIGITS.findall(plain_words(text)))


def _holds_any(text: str, keys: list[str]) -> bool:
    words = plain_words(text)
    return any(plain_words(key) in words for key in keys if any(map(str.isalnum, key)))


def _options_named(item: Item, text: str) -> set[str]:
    letters, words = set(_OPTION_LETTER.findall(text)), plain_words(text)
    options = options_of(item)
    if not options:
        return letters
    return {letter for letter in options if letter in letters or plain_words(options[letter]) in words}


def _differs_only_in_its_answer(text: str, score: Score, baseline_text: str, baseline_score: Score) -> bool:
    """Whether the two close in the same words, as "A: 19" and "A: 18" do. The format is then not at fault."""
    if not (score.extracted and baseline_score.extracted):
        return False
    closing, baseline_closing = (side.strip().rpartition("\n")[2] for side in (text, baseline_text))
    return closing.replace(score.extracted, baseline_score.extracted) == baseline_closing
