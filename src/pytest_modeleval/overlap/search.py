"""Looks for a suite's items in training data, and keeps the strongest evidence for each.

There are three kinds of match:

    exact       all of an item's words, in order
    near copy   whole sentences with nearly the same set of words as the item
    13-gram     13 of the item's words in a row
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_modeleval.files import shown
from pytest_modeleval.overlap.blocks import TrainingBlock, blocks
from pytest_modeleval.overlap.near import NearCopies, longest_copy
from pytest_modeleval.overlap.passages import passages_of
from pytest_modeleval.overlap.training import require_files
from pytest_modeleval.overlap.verbatim import ExactCopies, SharedGrams
from pytest_modeleval.records import Item

Kind = Literal["13-gram", "near copy", "exact"]
KINDS: tuple[Kind, ...] = ("exact", "near copy", "13-gram")
"""Strongest first."""


@dataclass(frozen=True, slots=True)
class Match:
    """The strongest evidence that an item is in the training data."""

    id: str
    kind: Kind
    file: str
    line: int
    text: str
    """The training text that matched."""
    share: float
    """The share of the item's 13-grams that are anywhere in training.

    For an item that has none, it is 1 if the match is exact, and otherwise 0.
    """


class _Hit(NamedTuple):
    """Some evidence in one block."""

    kind: Kind
    item: int
    """The item's position in the suite."""
    span: slice
    """Of the block's words."""
    strength: float
    """Orders hits of one kind: a near copy's similarity, or a number of 13-grams."""

    @property
    def rank(self) -> tuple[int, float]:
        """Higher for stronger evidence."""
        return -KINDS.index(self.kind), self.strength


def find_overlap(items: Sequence[Item], train: Sequence[Path]) -> list[Match]:
    """One match for each item that has any, in the items' order."""
    require_files(train)
    passages = passages_of(items)
    if not passages:
        return []
    exact = ExactCopies(passages)
    near = NearCopies(passages)
    grams = SharedGrams(passages, len(items))
    longest_match = longest_copy(max(len(passage.words) for passage in passages))

    best_hits: dict[int, _Hit] = {}
    matches: dict[int, Match] = {}
    for path in train:
        file = shown(path)
        for block in blocks(path, overlap=longest_match):
            for hit in _hits(block, exact, near, grams):
                if hit.item not in best_hits or hit.rank > best_hits[hit.item].rank:
                    best_hits[hit.item] = hit
                    matches[hit.item] = _match(items[hit.item].id, hit, file, block)

    # An item's 13-grams may be spread over many files, so their share is known only now.
    for item, match in matches.items():
        share = grams.share_seen(item)
        if share is not None:
            matches[item] = replace(match, share=share)
    return [matches[item] for item in sorted(matches)]


def _hits(block: TrainingBlock, exact: ExactCopies, near: NearCopies, grams: SharedGrams) -> Iterator[_Hit]:
    # The search for near copies is the costly one, so it drops an item once a copy of it is known.
    for item, span in exact.search(block.words):
        near.stop_looking_for(item)
        yield _Hit("exact", item, span, strength=1)
    for item, span, similarity in near.search(block):
        near.stop_looking_for(item)
        yield _Hit("near copy", item, span, similarity)
    for item, span, count in grams.search(block):
        yield _Hit("13-gram", item, span, count)


def _match(id_: str, hit: _Hit, file: str, block: TrainingBlock) -> Match:
    line = int(block.lines[hit.span.start])
    share = 1.0 if hit.kind == "exact" else 0.0
    return Match(id_, hit.kind, file, line, block.quote(hit.span), share)
