"""The texts whose tokens' log-probabilities moved most from the baseline's."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest

import numpy as np

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.records import Key
from pytest_modeleval.reports.html.address import address
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.tokens import TokenScores

MOST_TEXTS = 10
MOST_TOKENS = 200
SHADES = (0.05, 0.25, 1.0)
"""A token has one shade more for each of these that its change reaches, in nats."""
NOISE = 1e-3


@dataclass(frozen=True)
class MovedText:
    name: str
    address: str
    summary: str
    tokens: list[tuple[str, str, str]]
    """Each one's text, class and change."""


def moved_texts(comparison: Comparison) -> list[MovedText]:
    """By the mean size of their tokens' changes."""
    ranked = nlargest(MOST_TEXTS, _scored_by_both(comparison), key=lambda found: np.abs(found[3]).mean())
    return [_shaded(*found) for found in ranked]


def _scored_by_both(comparison: Comparison) -> Iterator[tuple[Key, str, Floats, Floats]]:
    for key, earlier in comparison.baseline.results.replies.items() if comparison.baseline else ():
        reply = comparison.run.results.replies.get(key)
        for text, before in (earlier.tokens or {}).items() if reply and not key.trial else ():
            if reply and (after := (reply.tokens or {}).get(text)):
                ends, changes = _changes(before, after)
                if np.isfinite(changes).all() and (np.abs(changes) > NOISE).any():
                    yield key, text, ends, changes


def _changes(before: TokenScores, after: TokenScores) -> tuple[Floats, Floats]:
    """Where both tokenizers end a token, and the change in each stretch up to there."""
    ends = np.intersect1d(before["ends"], after["ends"])
    was, now = (
        np.cumsum(side["logprobs"])[np.searchsorted(side["ends"], ends, "right") - 1]
        for side in (before, after)
    )
    return ends, np.diff(now - was, prepend=0)


def _shaded(key: Key, text: str, ends: Floats, changes: Floats) -> MovedText:
    """Of a long text, the stretch that moved most."""
    first = int(np.convolve(np.abs(changes), np.ones(min(MOST_TOKENS, len(ends))), "valid").argmax())
    edges, tokens = [0, *ends], []
    for at, change in enumerate(changes[first : first + MOST_TOKENS], first):
        depth = sum(abs(change) >= least for least in SHADES)
        shade = f"{'worse' if change < 0 else 'better'} depth-{depth}" if depth else ""
        tokens.append((text[edges[at] : edges[at + 1]], shade, f"{change:+.2f} nats"))
    summary = f"{changes.sum():+.2f} nats over {len(ends)} tokens"
    if len(tokens) < len(ends):
        summary += f"; these are {first + 1} to {first + len(tokens)}"
    name = f"{key.suite}::{key.id}"
    return MovedText(name, address(item=name), summary, tokens)
