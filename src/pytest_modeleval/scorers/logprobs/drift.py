"""`drift`: how far a model has moved from its baseline, as the KL divergence between their predictions.

The exact divergence at one position needs both models' whole distributions, which no run could store. So the
baseline's run keeps only its `TOP` likeliest tokens at each position, and the new model is asked for its
log-probabilities of those same tokens. The divergence is then the sum of three parts:

1. that of each of those tokens, which is exact;
2. that of the rest of the vocabulary, taken as one token, which is exact too;
3. that within the rest, which is an estimate. Those tokens are taken to scatter as much as the less likely
   half of the kept ones do. On prose this part is about a third of the whole.

Some servers give only their own likeliest tokens, and cannot be asked about others. Of a baseline's token
that such a list lacks, we know just that it is no likelier than the list's `TOP`th. It is given the
probability that makes the divergence least, so the result is a lower bound. A model that has left the
baseline's tokens altogether still shows as far away, which it would not if they were simply counted with the
rest.

Such a token may have fallen any distance, so no upper bound is certain. An estimate is kept for the gates:
at those positions the divergence is doubled, and each such token falls `FURTHER_FALL` nats more.

Each score also carries a histogram of its positions' divergences, from whose sum the 99th percentile is
shown.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.logprobs.perplexity import Window, document_to_score, window_option
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.stats.formula import TALLY, Formula
from pytest_modeleval.tokens import LOGPROB, UNLISTED, TokenScores, unpack

TOP = 20
BATCHING_NOISE = 1e-3
"""Batching alone moves a float32 model's log-probabilities by less than this."""
MAX_GAIN = 3.0
"""In part 3, no token counts as having gained more nats than this, so that one cannot swamp the estimate."""
FURTHER_FALL = 3.0
"""In nats, which is to a twentieth. `benchmarks/lower_bound.py` holds the result against exact drift."""
MIN_LOGPROB = -200
"""Stands in for anything lower, such as minus infinity."""

# The counts that the value does not read. The histogram's bins are evenly spaced on a logarithmic scale.
SAME_TOP = f"{TALLY}same top"
BOUNDED = f"{TALLY}bounded"
UNSEEN = f"{TALLY}unseen nats"
BIN = f"{TALLY}bin "
BINS_A_DECADE = 10
SMALLEST_BINNED = 1e-5


@scorer(
    generates=False,
    documents=document_to_score,
    window=window_option,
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
    [scored] = document_to_score(item, {"text": text, "of": of}) or [as_read(baseline)]
    if not scored:
        return Score(None, why="the baseline's reply is empty")
    before = (baseline.tokens or {})[scored]
    after = (reply.tokens or {})[scored]
    if before["ends"] != after["ends"]:
        return Score(None, error="the two models split the text into different tokens")

    divergences, same_top, unlisted_shares = _compare_positions(before, after)
    nats, tokens = float(divergences.sum()), len(divergences)
    if math.isnan(nats):
        return Score(None, error="a log-probability is not a number: the model's weights may overflow")
    counts = {"nats": nats, "tokens": tokens, SAME_TOP: same_top, **_histogram(divergences)}
    why = f"the same top token at {same_top} of {tokens} positions"
    is_bounded = unlisted_shares > 0
    if is_bounded.any():
        counts[BOUNDED] = int(is_bounded.sum())
        counts[UNSEEN] = float(divergences[is_bounded].sum() + FURTHER_FALL * unlisted_shares.sum())
        why += f"; a lower bound, as the server listed too few tokens at {counts[BOUNDED]}"
    return Score(nats / tokens, why=why, counts=counts)


def _compare_positions(before: TokenScores, after: TokenScores) -> tuple[Any, int, Any]:
    """Each position's divergence, a count of positions, and each position's unlisted share.

    The count is of those where the baseline's likeliest token is still the likeliest. The share is the
    baseline's probability of the tokens that the server did not list.
    """
    import numpy as np

    def table(packed: str) -> Any:
        """A row for each position, and a column for each of `TOP` tokens."""
        return unpack(packed, LOGPROB, len(before["ends"])).astype(float).clip(min=MIN_LOGPROB)

    # Both models' log-probabilities of the baseline's likeliest tokens.
    old = table(before["top_logprobs"])
    new = table(after["at_logprobs"])
    new_likeliest = table(after["top_logprobs"])
    p, q = np.exp(old), np.exp(new)
    rounding = np.abs(old) * np.finfo(LOGPROB).eps

    # The rest is found by subtraction, so it is known no better than the 16-bit rounding allows. Adding that
    # uncertainty to both sides keeps two rests that are nearly zero from seeming far apart.
    uncertainty = (p * rounding).sum(axis=1, keepdims=True) / 2 + 1e-7
    p_rest = (1 - p.sum(axis=1, keepdims=True)).clip(min=0) + uncertainty
    unlisted = new == UNLISTED
    if unlisted.any():
        q = _closest_possible(p, p_rest, q, unlisted, np.exp(new_likeliest[:, -1:]), uncertainty)
        new = np.where(unlisted, np.log(q), new)
    moves = new - old
    q_rest = (1 - q.sum(axis=1, keepdims=True)).clip(min=0) + uncertainty
    rest_move = np.log(q_rest / p_rest)

    scatter = (moves[:, TOP // 2 :] - rest_move).clip(max=MAX_GAIN)
    within_rest = _divergence_term(scatter).mean(axis=1, keepdims=True)
    of_top = p * _divergence_term(moves)
    of_rest = p_rest * (_divergence_term(rest_move) + within_rest)
    divergences = np.hstack([of_top, of_rest]).sum(axis=1)

    unmoved = (np.abs(moves) <= rounding + BATCHING_NOISE).all(axis=1)
    same_top = (unmoved | (new[:, 0] >= new_likeliest[:, 0])) & ~unlisted[:, 0]
    return np.where(unmoved, 0.0, divergences), int(same_top.sum()), (p * unlisted).sum(axis=1)


def _closest_possible(p: Any, p_rest: Any, q: Any, unlisted: Any, most: Any, uncertainty: Any) -> Any:
    """`q`, with the probabilities of its `unlisted` tokens that bring it closest to `p`. None is over `most`.

    The probability that is not accounted for is shared between those tokens and the rest, in the proportions
    of `p`. A token whose share is too large gets `most`, and the others share again what is then left.
    """
    import numpy as np

    sharing, q = unlisted, np.where(unlisted, most, q)
    while True:
        left = (1 - (q * ~sharing).sum(axis=1, keepdims=True)).clip(min=0) + uncertainty
        shares = p * left / ((p * sharing).sum(axis=1, keepdims=True) + p_rest)
        too_large = sharing & (shares > most)
        if not too_large.any():
            return np.where(sharing, shares, q)
        sharing = sharing & ~too_large


def _divergence_term(move: Any) -> Any:
    """A token's part in the divergence, for each unit of its old probability. `move` is log(q / p).

    The textbook term is -move. The added q/p - 1 sums to nothing over the vocabulary, and it cancels the
    first-order effect of rounding.
    """
    return (math.e**move - 1 - move).clip(min=0)


def _histogram(divergences: Any) -> dict[str, int]:
    binned = divergences[divergences >= SMALLEST_BINNED]
    bins = Counter(math.floor(math.log10(divergence) * BINS_A_DECADE) for divergence in binned)
    return {f"{BIN}{number}": count for number, count in sorted(bins.items())}


def _percentile(sums: Mapping[str, float], share: float) -> float:
    """The divergence that this share of positions stay under, from their histogram."""
    bins = {int(name.removeprefix(BIN)): count for name, count in sums.items() if name.startswith(BIN)}
    # Count down from the highest bin, and interpolate within the one where the count runs out.
    positions_above = (1 - share) * sums["tokens"]
    for number in sorted(bins, reverse=True):
        if bins[number] > positions_above:
            return float(10 ** ((number + 1 - positions_above / bins[number]) / BINS_A_DECADE))
        positions_above -= bins[number]
    return 0.0


def _further_figures(sums: Mapping[str, float]) -> dict[str, float]:
    figures = {
        "same top token %": sums[SAME_TOP] / sums["tokens"],
        "99th percentile": _percentile(sums, 0.99),
    }
    if sums.get(BOUNDED):
        figures["positions with only a lower bound %"] = sums[BOUNDED] / sums["tokens"]
    return figures


DRIFT = Formula(
    lambda sums: sums["nats"] / sums["tokens"],
    "nats a token",
    beside=_further_figures,
    understated=lambda sums: sums.get(UNSEEN, 0) / sums["tokens"],
)
