"""Scorers of how likely a model finds given texts. Nothing is generated."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from pytest_modeleval.files import encode
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey
from pytest_modeleval.scorers.answers.single_choice import choice_kind, choice_texts, key_letters, options_of
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.stats.formula import LOGPROB_ROUNDING, Formula
from pytest_modeleval.suites.choices import LETTERS

Window = Annotated[int, Field(ge=2)]


def document(item: Item, options: Mapping[str, Any]) -> list[str]:
    """The row's `text`, unless it has no such column, or the option `of` names something else."""
    text = options["text"]
    if options["of"] not in (None, "text") or (text is None and not options["of"] and "text" not in item.row):
        return []
    if not (text or "").strip():
        raise ValueError("the text is empty. Fill it in, or remove the row")
    return [text]


def window_of(options: Mapping[str, Any]) -> Any:
    return options["window"]


def _answer(item: Item, options: Mapping[str, Any]) -> list[str]:
    """Where there is no document, the first accepted answer. Of a choice, its text."""
    if document(item, options):
        return []
    if not item.answer:
        raise ValueError("there is neither a text nor an answer. Give the row one of those columns")
    first = item.answer if isinstance(item.answer, str) else item.answer[0]
    choices = options_of(item)
    return [choices[key_letters(first, choices)[0]] if choices else first]


@scorer(
    generates=False,
    documents=document,
    continuations=_answer,
    window=window_of,
    per_token=True,
    lower_is_better=True,
    formula="perplexity",
    allows={"relative_tolerance": 0.01},
)
def perplexity(
    _: str,
    *,
    reply: Reply,
    item: Item,
    text: str | None = None,
    of: Literal["text", "answer"] | None = None,
    window: Window | None = None,
) -> Score:
    """The perplexity of the row's `text`, or else of its answer after its prompt."""
    options = {"text": text, "of": of}
    [scored] = document(item, options) or _answer(item, options)
    if not (reply.logprobs and reply.tokens and scored in reply.tokens):
        return Score(None, error="the reply has no log-probabilities of the text's tokens")
    nats, tokens = -reply.logprobs[scored], len(reply.tokens[scored]["ends"])
    if not nats / tokens < 700:
        return Score(None, error=f"the text's log-probability is {-nats}: the model's weights may overflow")
    counts = {"nats": nats, "tokens": tokens, "bytes": len(encode(scored))}
    return Score(math.exp(nats / tokens), why=f"{nats:.2f} nats over {tokens} tokens", counts=counts)


@scorer(
    generates=False,
    continuations=choice_texts,
    continuation_kind=choice_kind,
    lower_is_better=False,
    allows={"tolerance": 0.01},
)
def choice_probability(
    _: str, answer: AnswerKey, *, reply: Reply, item: Item, of: Literal["text", "letter"] = "text"
) -> Score:
    """The probability of the right option, among the options, by their texts or their letters."""
    texts = dict(zip(LETTERS, choice_texts(item, {"of": of}), strict=False))
    keys = key_letters(answer, options_of(item))
    logprobs = {text: (reply.logprobs or {}).get(text, math.nan) for text in texts.values()}
    highest = max(logprobs.values())
    weights = {text: math.exp(logprob - highest) for text, logprob in logprobs.items()}
    if math.isnan(total := sum(weights.values())):
        return Score(None, error="the reply lacks the log-probability of an option")
    right = sum(weights[text] for text in dict.fromkeys(texts[key] for key in keys))
    listing = ", ".join(f"{letter} {weights[text] / total:.1%}" for letter, text in texts.items())
    return Score(right / total, why=listing)


def _bits_per_byte(sums: Mapping[str, Any]) -> Any:
    return sums["nats"] / sums["bytes"] / math.log(2)


BITS_PER_BYTE = Formula(
    _bits_per_byte, "bits per byte", relative=True, rounding=LOGPROB_ROUNDING, nats_count=lambda _: "nats"
)
PERPLEXITY = Formula(
    lambda sums: math.e ** (sums["nats"] / sums["tokens"]),
    "perplexity",
    relative=True,
    beside=lambda sums: {"bits per byte": _bits_per_byte(sums)},
    rounding=LOGPROB_ROUNDING,
    nats_count=lambda _: "nats",
    needs_equal="tokens",
    otherwise=BITS_PER_BYTE,
)
