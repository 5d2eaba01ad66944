"""The texts whose tokens' log-probabilities moved most from the baseline's, with each token shaded.

Two models may cut a text into different tokens. So a *token* here is a stretch between two places where both
tokenizers end one, and its change is that in the sum of the log-probabilities within it:

    baseline   The| wal|rus| sang      -1, -2, -1, -3
    model      The| walrus| sang       -1, -5, -3
    changes    The| walrus| sang        0, -2,  0
"""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.report import Report
from pytest_modeleval.records import Key
from pytest_modeleval.reports.html.links import address
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.tokens import TokenScores

MOST_TEXTS = 10
MOST_TOKENS = 200
SHADES = (0.05, 0.25, 1.0)
"""A token has one shade more for each of these that its change reaches, in nats."""
NOISE = 1e-3
"""A text in which no token changed by more than this, in nats, did not move."""


class ShadedToken(NamedTuple):
    text: str
    shade: str
    """Its classes in page.css."""
    change: str


@dataclass(frozen=True)
class MovedText:
    name: str
    address: str
    summary: str
    tokens: list[ShadedToken]


class _TokenChanges(NamedTuple):
    key: Key
    text: str
    ends: Floats
    """Where in the text each token ends."""
    changes: Floats


def moved_texts(report: Report) -> list[MovedText]:
    """Ranked by the mean size of their tokens' changes."""
    texts = _texts_that_moved(report.comparison)
    ranked = nlargest(MOST_TEXTS, texts, key=lambda moved: np.abs(moved.changes).mean())
    return [_shaded(report, moved) for moved in ranked]


def _texts_that_moved(comparison: Comparison) -> Iterator[_TokenChanges]:
    """Of those that both models scored, in an item's first trial."""
    if comparison.baseline is None:
        return
    for key, baseline_reply in comparison.baseline.results.replies.items():
        reply = comparison.run.results.replies.get(key)
        if key.trial or reply is None or not (reply.tokens and baseline_reply.tokens):
            continue
        for text, before in baseline_reply.tokens.items():
            after = reply.tokens.get(text)
            if not after:
                continue
            ends = np.intersect1d(before["ends"], after["ends"])
            changes = np.diff(_logprob_up_to(ends, after) - _logprob_up_to(ends, before), prepend=0)
            if np.isfinite(changes).all() and (np.abs(changes) > NOISE).any():
                yield _TokenChanges(key, text, ends, changes)


def _logprob_up_to(ends: Floats, tokens: TokenScores) -> Floats:
    """The log-probability of the text up to each of `ends`. Several tokens may end at one place."""
    last_tokens = np.searchsorted(tokens["ends"], ends, "right") - 1
    totals: Floats = np.cumsum(tokens["logprobs"])[last_tokens]
    return totals


def _shaded(report: Report, moved: _TokenChanges) -> MovedText:
    """Of a long text, only the `MOST_TOKENS` in a row that moved most."""
    total = len(moved.ends)
    shown = min(MOST_TOKENS, total)
    movement_by_start = np.convolve(np.abs(moved.changes), np.ones(shown), "valid")
    first = int(movement_by_start.argmax())

    edges = [0, *moved.ends]
    tokens = []
    for index in range(first, first + shown):
        text, change = moved.text[edges[index] : edges[index + 1]], moved.changes[index]
        tokens.append(ShadedToken(text, _shade(change), f"{change:+.2f} nats"))

    summary = f"{moved.changes.sum():+.2f} nats over {total} tokens"
    if shown < total:
        summary += f"; these are {first + 1} to {first + shown}"
    name = f"{moved.key.suite}::{moved.key.id}"
    return MovedText(name, address(report, item=name), summary, tokens)


def _shade(change: float) -> str:
    depth = len([least for least in SHADES if abs(change) >= least])
    if depth == 0:
        return ""
    return f"worse depth-{depth}" if change < 0 else f"better depth-{depth}"
