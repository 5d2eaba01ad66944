"""Multiple choice by log-probability: each option is scored as a continuation of the prompt.

The option `of` says whether that continuation is the option's text, or only its letter.
"""

import math
from string import ascii_uppercase
from typing import Literal

from pytest_modeleval.errors import brief
from pytest_modeleval.files import encode
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, expected, key_letters, options_of
from pytest_modeleval.scorers.declare import Options, scorer


def _kind(options: Options) -> str:
    return str(options.get("of") or "text")


def _continuations(item: Item, options: Options) -> list[str]:
    if not item.choices:
        raise ValueError("there are no choices. Give the row that column")
    if _kind(options) == "text":
        return item.choices
    return list(ascii_uppercase[: len(item.choices)])


def _continuations_by_letter(item: Item, of: str) -> dict[str, str]:
    return dict(zip(ascii_uppercase, _continuations(item, {"of": of}), strict=False))


@scorer(generates=False, continuations=_continuations, continuation_kind=_kind)
def likeliest(
    text: str,
    answer: AnswerKey,
    *,
    reply: Reply,
    item: Item,
    of: Literal["text", "letter"] = "text",
    per_byte: bool = False,
) -> Score:
    """The option that the model finds likeliest, by its text or its letter, is the answer."""
    if not item.choices or "" in item.choices:
        raise ValueError("`likeliest` needs options, none of them empty. Give the row or suite `choices`.")
    if of not in ("text", "letter"):
        raise ValueError(f'`of` is {brief(of)}. Give "text" or "letter".')
    keys = key_letters(answer, options_of(item))
    continuations = _continuations_by_letter(item, of)

    logprobs = {}
    for letter, continuation in continuations.items():
        logprob = (reply.logprobs or {}).get(continuation, math.nan)
        if math.isnan(logprob):
            return Score(None, error=f"the reply has no log-probability for {brief(continuation)}")
        logprobs[letter] = logprob / len(encode(continuation)) if per_byte else logprob
    measure = "log-probability per byte" if per_byte else "log-probability"
    listing = f"{measure}: " + ", ".join(f"{letter} {logprob:.3f}" for letter, logprob in logprobs.items())

    highest = max(logprobs.values())
    best = [letter for letter, logprob in logprobs.items() if logprob == highest]
    # Taking the first of a tie would give a model that has collapsed every item whose answer is A.
    # Options with the same text are no tie.
    if len({continuations[letter] for letter in best}) > 1:
        return Score(False, None, f"{', '.join(best)} tie; {listing}")
    for letter in best:
        if letter in keys:
            return Score(True, letter, listing)
    return Score(False, best[0], f"{expected(keys)}; {listing}")


@scorer(
    generates=False,
    continuations=_continuations,
    continuation_kind=_kind,
    lower_is_better=False,
    bounds=lambda _options: (0, 1),
    allows={"tolerance": 0.01},
)
def choice_probability(
    _: str, answer: AnswerKey, *, reply: Reply, item: Item, of: Literal["text", "letter"] = "text"
) -> Score:
    """The probability of the right option, among the options, by their texts or their letters."""
    continuations = _continuations_by_letter(item, of)
    keys = key_letters(answer, options_of(item))

    # A softmax over the distinct texts. Subtracting the highest keeps long options from all rounding to zero.
    logprobs = {text: (reply.logprobs or {}).get(text, math.nan) for text in continuations.values()}
    highest = max(logprobs.values())
    weights = {text: math.exp(logprob - highest) for text, logprob in logprobs.items()}
    total = sum(weights.values())
    if math.isnan(total):
        return Score(None, error="the reply lacks the log-probability of an option")

    right_texts = dict.fromkeys(continuations[key] for key in keys)
    listing = ", ".join(f"{letter} {weights[text] / total:.1%}" for letter, text in continuations.items())
    probability = sum(weights[text] for text in right_texts) / total
    # Where all options are right, adding them in another order can round to just over 1.
    return Score(min(probability, 1.0), why=listing)
