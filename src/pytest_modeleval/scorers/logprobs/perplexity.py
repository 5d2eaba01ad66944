"""`perplexity`: e to the power of the mean negative log-probability of a text's tokens.

A suite's perplexity is not the mean of its items'. Each score carries counts of nats, tokens and bytes, and
the formulas at the end of this file make the metric from their sums.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from pytest_modeleval.files import encode
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.answer_keys import key_letters, options_of
from pytest_modeleval.scorers.declare import Options, scorer
from pytest_modeleval.stats.formula import LOGPROB_ROUNDING, Formula

Window = Annotated[int, Field(ge=2)]

_MAX_NATS_A_TOKEN = 700
"""A little above this, the perplexity is too large for a float."""


def document_to_score(item: Item, options: Options) -> list[str]:
    """The option or column `text`, as a list of one. Empty where something else is to be scored.

    That is where `of` names something else, or where it is not set and the row has no such column.
    """
    text, of = options["text"], options["of"]
    if of not in (None, "text"):
        return []
    if of is None and text is None and "text" not in item.row:
        return []
    if not (text or "").strip():
        raise ValueError("the text is empty. Fill it in, or remove the row")
    return [text]


def window_option(options: Options) -> Any:
    return options["window"]


def _answer_to_score(item: Item, options: Options) -> list[str]:
    """Where there is no document, the first accepted answer. For multiple choice, that option's text."""
    if document_to_score(item, options):
        return []
    if not item.answer:
        raise ValueError("there is neither a text nor an answer. Give the row one of those columns")
    answer = item.answer if isinstance(item.answer, str) else item.answer[0]
    if choices := options_of(item):
        [letter] = key_letters(answer, choices)
        return [choices[letter]]
    return [answer]


@scorer(
    generates=False,
    documents=document_to_score,
    continuations=_answer_to_score,
    window=window_option,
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
    [scored] = document_to_score(item, options) or _answer_to_score(item, options)
    if not (reply.logprobs and reply.tokens and scored in reply.tokens):
        return Score(None, error="the reply has no log-probabilities of the text's tokens")

    nats = -reply.logprobs[scored]
    tokens = len(reply.tokens[scored]["ends"])
    if nats / tokens >= _MAX_NATS_A_TOKEN or math.isnan(nats):
        return Score(None, error=f"the text's log-probability is {-nats}: the model's weights may overflow")
    counts = {"nats": nats, "tokens": tokens, "bytes": len(encode(scored))}
    return Score(math.exp(nats / tokens), why=f"{nats:.2f} nats over {tokens} tokens", counts=counts)


def _bits_per_byte(sums: Mapping[str, Any]) -> Any:
    return sums["nats"] / sums["bytes"] / math.log(2)


BITS_PER_BYTE = Formula(
    _bits_per_byte, "bits per byte", relative=True, rounding=LOGPROB_ROUNDING, nats_count=lambda _: "nats"
)
PERPLEXITY = Formula(
    lambda sums: math.e ** (sums["nats"] / sums["tokens"]),
    "perplexity",
    lowest=1.0,
    relative=True,
    beside=lambda sums: {"bits per byte": _bits_per_byte(sums)},
    rounding=LOGPROB_ROUNDING,
    nats_count=lambda _: "nats",
    # Perplexities under different tokenizers cannot be compared.
    needs_equal="tokens",
    otherwise=BITS_PER_BYTE,
)
