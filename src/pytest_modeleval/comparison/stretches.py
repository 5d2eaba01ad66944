"""Cuts a few long texts into stretches, so that their perplexity has enough units to be tested.

One text is one unit, and no test can confirm anything on a handful of units. But each run stores every
token's log-probability, so a text can be compared stretch by stretch. The price is that the result holds
for these texts, and not for others like them: stretches of one text are more alike than texts are.
"""

from dataclasses import replace
from math import isclose

import numpy as np

from pytest_modeleval.comparison.paired_scores import PairedScores
from pytest_modeleval.metrics.counts import Counts
from pytest_modeleval.records import Reply
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.stats.formula import Formula
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.tokens import TokenScores

FEW_TEXTS = 30
STRETCH_TOKENS = 200


def in_stretches(pair: PairedScores, baseline: Results, results: Results) -> PairedScores:
    """`pair` with its long texts cut up, if it is a perplexity of few texts. Otherwise the same object."""
    formula, before_counts, after_counts = pair.after.formula, pair.before.counts, pair.after.counts
    if formula is None or formula.nats_count is None or before_counts is None or after_counts is None:
        return pair
    if len(np.unique(pair.after.units[pair.compared.any(axis=1)])) >= FEW_TEXTS:
        return pair

    before, after = np.full(pair.compared.shape, None), np.full(pair.compared.shape, None)
    cells = zip(*np.nonzero(pair.compared), strict=True)
    for cell, key in zip(cells, pair.after.keys(pair.compared), strict=True):
        before[cell], after[cell] = _cut(
            formula, before_counts[cell], after_counts[cell], baseline.replies[key], results.replies[key]
        )
    if all(len(stretches) == 1 for stretches in after[pair.compared]):
        return pair
    return replace(
        pair, before=replace(pair.before, stretches=before), after=replace(pair.after, stretches=after)
    )


def _cut(
    formula: Formula, before: Counts, after: Counts, baseline: Reply, reply: Reply
) -> tuple[list[Counts], list[Counts]]:
    """Both runs' counts for each stretch of one text. A text that cannot be cut is one stretch."""
    assert formula.nats_count
    nats = formula.nats_count(before)  # The name of the count that holds the text's negative log-probability.
    text = _text_scored(baseline, before[nats])
    if text is None or not (baseline.tokens and reply.tokens and text in reply.tokens):
        return [before], [after]
    was, now = baseline.tokens[text], reply.tokens[text]
    ends = _stretch_ends(was, now)
    if len(ends) < 2:
        return [before], [after]

    # Counts of tokens, words or bytes are shared out by the stretches' lengths, alike in both runs.
    shares = _by_stretch(was, np.ones(len(was["ends"])), ends) / len(was["ends"])
    nats_before = _by_stretch(was, -np.array(was["logprobs"]), ends)
    nats_after = _by_stretch(now, -np.array(now["logprobs"]), ends)
    # As for a whole text, a change that is only rounding is none.
    unchanged = np.abs(nats_after - nats_before) < formula.rounding * shares * len(was["ends"])
    nats_after = np.where(unchanged | (before == after), nats_before, nats_after)

    def shared_out(counts: Counts, own_nats: Floats) -> list[Counts]:
        return [
            {name: count * share for name, count in counts.items()} | {nats: stretch_nats}
            for share, stretch_nats in zip(shares.tolist(), own_nats.tolist(), strict=True)
        ]

    return shared_out(before, nats_before), shared_out(after, nats_after)


def _text_scored(reply: Reply, nats: float) -> str | None:
    """Which of the texts that a reply holds the metric read. Other metrics may have asked for others."""
    for text, tokens in (reply.tokens or {}).items():
        if isclose(-sum(tokens["logprobs"]), nats, rel_tol=1e-3):
            return text
    return None


def _stretch_ends(before: TokenScores, after: TokenScores) -> Floats:
    """Where each stretch ends, in characters. Only places where both runs' tokenizers end a token will do."""
    shared = np.intersect1d(before["ends"], after["ends"])
    stretches = min(round(len(before["ends"]) / STRETCH_TOKENS), len(shared))
    if stretches < 2:
        return np.array([np.inf])
    # Evenly spaced among those places. The last stretch runs to the end of the text.
    inner = shared[np.arange(1, stretches) * len(shared) // stretches - 1]
    return np.append(inner, np.inf)


def _by_stretch(tokens: TokenScores, values: Floats, ends: Floats) -> Floats:
    """The sum, in each stretch, of a value that each token has."""
    return np.bincount(np.searchsorted(ends, tokens["ends"]), values, len(ends)).astype(float)
