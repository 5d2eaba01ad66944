"""Scorers of how far a model has moved from its baseline, for better or for worse."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, Literal

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Item, Reply, Score, from_cell
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.logprobs.perplexity import Window, document, window_of
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.stats.formula import TALLY, Formula
from pytest_modeleval.tokens import LOGPROB, TokenScores, unpack

TOP = 20
NOISE = 1e-3
"""Batching alone moves a float32 model's log-probabilities by less than this."""
FARTHEST = 3.0
"""No token stands for the rest by a larger gain, in nats, so that one alone cannot swamp the estimate."""
SAME_TOP, BIN = f"{TALLY}same top", f"{TALLY}bin "
BINS_A_DECADE, SMALLEST = 10, 1e-5
"""Of the histogram of each position's divergence. A smaller divergence is in no bin."""


@scorer(
    generates=False,
    documents=document,
    window=window_of,
    per_token=True,
    top=TOP,
    lower_is_better=True,
    formula="drift",
    allows={"advisory": True},
)
def drift(
    _: str,
    *,
    reply: Reply,
    baseline: Reply,
    item: Item,
    text: str | None = None,
    of: Literal["text", "reply"] | None = None,
    window: Window | None = None,
) -> Score:
    """The mean KL divergence from the baseline, in nats a token, over `text` or the baseline's reply."""
    [scored] = document(item, {"text": text, "of": of}) or [as_read(baseline)]
    if not scored:
        return Score(None, why="the baseline's reply is empty")
    before, after = (baseline.tokens or {})[scored], (reply.tokens or {})[scored]
    if before["ends"] != after["ends"]:
        return Score(None, error="the two models split the text into different tokens")
    divergence, same_top = _by_position(before, after)
    nats, tokens = float(divergence.sum()), len(divergence)
    if math.isnan(nats):
        return Score(None, error="a log-probability is not a number: the model's weights may overflow")
    bins = Counter(math.floor(math.log10(one) * BINS_A_DECADE) for one in divergence[divergence >= SMALLEST])
    counts = {"nats": nats, "tokens": tokens, SAME_TOP: same_top}
    counts |= {f"{BIN}{number}": count for number, count in sorted(bins.items())}
    return Score(nats / tokens, why=f"the same top token at {same_top} of {tokens} positions", counts=counts)


def _by_position(before: TokenScores, after: TokenScores) -> tuple[Any, int]:
    """Each position's divergence, and at how many the baseline's likeliest token still is.

    It is exact over the baseline's likeliest tokens and the rest of the vocabulary as one. Within the rest,
    tokens are taken to scatter as the less likely half of those do: on prose, that is a third of the whole.
    """
    import numpy as np

    tables = before["top_logprobs"], after["at_logprobs"], after["top_logprobs"]
    old, new, own = (unpack(t, LOGPROB, len(before["ends"])).astype(float).clip(min=-200) for t in tables)
    rounding = np.abs(old) * np.finfo(LOGPROB).eps
    p, q = np.exp(old), np.exp(new)
    # The rest is found by subtraction, so it is known no better than the rounding allows.
    unsure = (p * rounding).sum(axis=1, keepdims=True) / 2 + 1e-7
    p_rest, q_rest = ((1 - top.sum(axis=1, keepdims=True)).clip(min=0) + unsure for top in (p, q))
    moves, rest_move = new - old, np.log(q_rest / p_rest)
    within_rest = _cost((moves[:, TOP // 2 :] - rest_move).clip(max=FARTHEST)).mean(axis=1, keepdims=True)
    divergence = np.hstack([p * _cost(moves), p_rest * (_cost(rest_move) + within_rest)]).sum(axis=1)
    unmoved = (np.abs(moves) <= rounding + NOISE).all(axis=1)
    return np.where(unmoved, 0.0, divergence), int((unmoved | (new[:, 0] >= own[:, 0])).sum())


def _cost(move: Any) -> Any:
    """A token's part in the divergence for each unit of its probability, by how far its logarithm moved.

    The plain part is -move. The other terms sum to nothing, and cancel the first-order effect of rounding.
    """
    return (math.e**move - 1 - move).clip(min=0)


def _percentile(sums: Mapping[str, float], share: float) -> float:
    """The divergence that this share of positions stay under, from their histogram."""
    bins = {int(name.removeprefix(BIN)): count for name, count in sums.items() if name.startswith(BIN)}
    above = (1 - share) * sums["tokens"]
    for number in sorted(bins, reverse=True):
        if bins[number] > above:
            return float(10 ** ((number + 1 - above / bins[number]) / BINS_A_DECADE))
        above -= bins[number]
    return 0.0


DRIFT = Formula(
    lambda sums: sums["nats"] / sums["tokens"],
    "nats a token",
    beside=lambda sums: {
        "same top token %": sums[SAME_TOP] / sums["tokens"],
        "99th percentile": _percentile(sums, 0.99),
    },
)


@scorer(version=2, lower_is_better=True, allows={"advisory": True})
def changed(_: str, *, reply: Reply, baseline: Reply) -> Score:
    """An answer or a tool call, in any turn, is not the baseline's. Reasoning and outer space are ignored."""
    for now, before in zip_longest(_deeds(reply), _deeds(baseline), fillvalue=""):
        if now != before:
            return Score(True, why=f"the baseline had {brief(before)} in place of {brief(now)}")
    return Score(False)


def _deeds(reply: Reply) -> list[object]:
    calls = [[call.get("name"), from_cell(call.get("arguments"))] for call in reply.all_tool_calls]
    return [*(turn.text.strip() for turn in reply.turns), *calls]
