"""Finds near copies: runs of whole sentences whose set of words is close to a passage's.

Closeness is the Jaccard similarity: the words in both, over the words in either. A near copy has 0.8 or more.
Comparing every run of sentences with every passage would be far too slow, so a sieve goes first.

A near copy lacks at most a fifth of the passage's words. Of a passage of 30 words it may lack 6, so of the 11
rarest it must have 5, and have them close together. That seldom happens by chance. The sieve looks only for
such meetings of rare words, and only those places are compared in full.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.overlap.blocks import TrainingBlock
from pytest_modeleval.overlap.passages import Passage
from pytest_modeleval.overlap.words import Hashes, Positions, group_starts, joined_ranges

JACCARD = 0.8

_FEWEST_WORDS = 5
"""With fewer distinct words, no copy that lacks one is close enough."""
_RARE_WORDS_TO_MEET = 5
"""More would make the sieve slower, and leave less to compare."""
_BUCKET_BITS = 18
"""The sieve knows a word only by this many leading bits of its hash, its *bucket*."""

# A *sighting* is one occurrence in a block of one of a target's rare words. It is packed into an integer:
#
#     | the target's number | the position in the block: 32 bits | which of its rare words: 6 bits |
#
# So sorting sightings groups them by target, and orders each target's by position.
_WORD_BITS = 6
_WORD_MASK = (1 << _WORD_BITS) - 1
_POSITION_BITS = 32
_POSITION_MASK = (1 << _POSITION_BITS) - 1
_TARGET_SHIFT = _WORD_BITS + _POSITION_BITS

_Sightings = NDArray[np.intp]


def longest_copy(words: int) -> int:
    """The most words that a near copy of so many is taken to have: about half as many again."""
    return words * 3 // 2 + 2


@dataclass(frozen=True)
class _Target:
    """A set of words, by their hashes, of which a near copy is looked for."""

    item: int
    words: frozenset[int]
    distinctive: frozenset[int]
    """Those of `words` that not every prompt has. A copy holds most of them, or only shares the template."""
    allowed: frozenset[int]
    """`words` and the passage's others. Training text may have the template too, without being less close."""
    longest_copy: int

    @property
    def most_missing(self) -> int:
        """How many of `words` a near copy may lack. Lacking more than a fifth, it is below `JACCARD`."""
        return len(self.words) // 5

    @property
    def most_added(self) -> int:
        """How many other words it may have. With more than a quarter as many, it is below `JACCARD`."""
        return len(self.words) // 4

    @property
    def most_distinctive_missing(self) -> int:
        return min(self.most_missing, (len(self.distinctive) - 1) // 2)

    def similarity(self, text_words: set[int]) -> float:
        """The Jaccard similarity of some training text, or 0 if it lacks too many distinctive words."""
        if len(self.distinctive - text_words) > self.most_distinctive_missing:
            return 0.0
        return len(self.words & text_words) / (len(self.words) + len(text_words - self.allowed))


class _Suspect(NamedTuple):
    """A stretch of a block's words that may hold a near copy. It may reach past the block's ends."""

    target: int
    start: int
    stop: int


class NearCopies:
    """Finds near copies of passages, block by block."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._targets: list[_Target] = []
        for passage in passages:
            self._targets += _targets_of(passage)
        self._sieve = _Sieve(self._targets)
        self._item_of_target = np.array([target.item for target in self._targets], np.intp)
        last_item = max((passage.item for passage in passages), default=0)
        self._is_item_wanted = np.ones(last_item + 1, np.bool_)

    def stop_looking_for(self, item: int) -> None:
        """Leave the item out of the searches that follow."""
        self._is_item_wanted[item] = False

    def search(self, block: TrainingBlock) -> Iterator[tuple[int, slice, float]]:
        """Each item with a near copy in the block, where that is, and its Jaccard similarity."""
        words = block.words
        if not len(words) or not self._targets:
            return
        is_target_wanted = self._is_item_wanted[self._item_of_target]
        for suspect in self._sieve.suspects(words.hashes, is_target_wanted):
            target = self._targets[suspect.target]
            similarity, span = _closest(target, block, max(suspect.start, 0), min(suspect.stop, len(words)))
            if similarity >= JACCARD:
                yield target.item, span, similarity


def _targets_of(passage: Passage) -> list[_Target]:
    """The item's own words and, if that is another set, all the words of its own sentences."""
    hashes, sentences = passage.words.hashes, passage.sentences
    own_words = frozenset(hashes[passage.is_own].tolist())
    sentence_words = frozenset(hashes[sentences].tolist())
    word_sets = [own_words] if own_words == sentence_words else [own_words, sentence_words]

    all_words = frozenset(hashes.tolist())
    longest = longest_copy(sentences.stop - sentences.start)
    targets = []
    for words in word_sets:
        distinctive = words - passage.common_words
        if len(words) >= _FEWEST_WORDS and distinctive:
            targets.append(_Target(passage.item, words, distinctive, all_words, longest))
    return targets


def _closest(target: _Target, block: TrainingBlock, start: int, stop: int) -> tuple[float, slice]:
    """The similarity and the span of the run of sentences, between two words, that is most like `target`."""
    best_similarity, best_span = 0.0, slice(start, stop)
    stretch = block.words.hashes[start:stop].tolist()
    if len(target.words.difference(stretch)) > target.most_missing:
        return best_similarity, best_span

    boundaries = np.flatnonzero(block.words.opens_sentence[start : stop + 1]).tolist()
    sentences = [set(stretch[left:right]) for left, right in pairwise(boundaries)]
    for first in range(len(sentences)):
        run_words: set[int] = set()
        for last in range(first, len(sentences)):
            run_words |= sentences[last]
            span = slice(start + boundaries[first], start + boundaries[last + 1])
            # Both only grow as sentences are added.
            is_too_long = span.stop - span.start > target.longest_copy
            if is_too_long or len(run_words - target.allowed) > target.most_added:
                break
            similarity = target.similarity(run_words)
            if similarity > best_similarity and not block.joins_records(span):
                best_similarity, best_span = similarity, span
    return best_similarity, best_span


class _Sieve:
    """Finds the stretches of a block in which enough of a target's rare words meet.

    Which words are rare is learnt from the training text as it passes. Any choice of words would find the
    same copies, but a good one leaves less to compare.
    """

    def __init__(self, targets: Sequence[_Target]) -> None:
        # The buckets of each target's distinctive words, laid end to end.
        buckets = [np.unique(_buckets(np.array(list(target.distinctive), np.uint64))) for target in targets]
        self._target_buckets = np.concatenate([np.zeros(0, np.intp), *buckets])

        # These have an entry for each target.
        self._bucket_counts = np.array([len(of_target) for of_target in buckets], np.intp)
        self._longest_copy = np.array([target.longest_copy for target in targets], np.intp)
        may_lack = np.array([target.most_distinctive_missing for target in targets], np.intp)
        self._rare_word_counts = np.minimum(self._bucket_counts, may_lack + _RARE_WORDS_TO_MEET)
        self._must_meet = np.maximum(self._rare_word_counts - may_lack, 1)

        self._bucket_frequency = np.zeros(1 << _BUCKET_BITS, np.intp)
        self._words_seen = 0
        self._words_seen_when_indexed = 0

    def suspects(self, hashes: Hashes, is_target_wanted: NDArray[np.bool_]) -> list[_Suspect]:
        """The suspect stretches among a block's words, of which there must be at least one."""
        buckets = _buckets(hashes)
        self._words_seen += len(hashes)
        # Indexing is costly, so it is done again only each time that the text has doubled.
        if self._words_seen > 2 * self._words_seen_when_indexed:
            self._words_seen_when_indexed = self._words_seen
            self._bucket_frequency += np.bincount(buckets, minlength=1 << _BUCKET_BITS)
            self._index_rare_words()

        sightings = self._sightings(buckets)
        return self._stretches_around(self._meetings(sightings, is_target_wanted))

    def _index_rare_words(self) -> None:
        """Choose each target's rarest words, and build an inverted index of them.

        A posting is a sighting without its position. Those of bucket `b` are the `_posting_counts[b]`
        entries of `_postings` from `_first_posting[b]` on.
        """
        owners = np.repeat(np.arange(len(self._bucket_counts)), self._bucket_counts)
        frequencies = self._bucket_frequency[self._target_buckets]
        # Each target's buckets stay together, now with the rarest first.
        by_rarity = self._target_buckets[np.lexsort((frequencies, owners))]
        chosen = joined_ranges(group_starts(self._bucket_counts), self._rare_word_counts)
        chosen_buckets = by_rarity[chosen]

        # One target's `chosen` are consecutive numbers, so their last bits tell its words apart.
        postings = owners[chosen] << _TARGET_SHIFT | chosen & _WORD_MASK
        self._postings = postings[np.argsort(chosen_buckets, kind="stable")]
        self._posting_counts = np.bincount(chosen_buckets, minlength=1 << _BUCKET_BITS).astype(np.int32)
        self._first_posting = np.cumsum(self._posting_counts, dtype=np.int32) - self._posting_counts

    def _sightings(self, buckets: Positions) -> _Sightings:
        """Every sighting of a rare word in a block, sorted."""
        counts_by_position = self._posting_counts.take(buckets)
        positions = np.flatnonzero(counts_by_position > 0)
        counts = counts_by_position.take(positions).astype(np.intp)
        firsts = self._first_posting.take(buckets.take(positions)).astype(np.intp)

        sightings: _Sightings = self._postings.take(joined_ranges(firsts, counts))
        sightings |= np.repeat(positions << _WORD_BITS, counts)
        sightings.sort()
        return sightings

    def _meetings(self, sightings: _Sightings, is_target_wanted: NDArray[np.bool_]) -> _Sightings:
        """The sightings from which enough different rare words of the target follow within a copy's length.

        Three tests, each stricter and costlier than the last, narrow down `openers`, which are indices into
        `sightings`. Sightings of different targets differ in their top bits, and so are never close.
        """
        # First, enough sightings must follow closely by the loosest limits of any target.
        lag = int(self._must_meet.min()) - 1
        distances = sightings[lag:] - sightings[: max(len(sightings) - lag, 0)]
        openers = np.flatnonzero(distances < (self._longest_copy.max() + 1) << _WORD_BITS)

        # Then they must do so by their own target's limits.
        targets = sightings[openers] >> _TARGET_SHIFT
        last_in_reach = (sightings[openers] | _WORD_MASK) + (self._longest_copy[targets] << _WORD_BITS)
        last_needed = sightings.take(openers + self._must_meet[targets] - 1, mode="clip")
        passes = (last_needed <= last_in_reach) & is_target_wanted[targets]
        openers, targets, last_in_reach = openers[passes], targets[passes], last_in_reach[passes]
        if not len(openers):
            return sightings[:0]

        # Last, they must be of different words: the same word five times is not five words.
        in_reach = np.searchsorted(sightings, last_in_reach, side="right") - openers
        is_meeting = _distinct_words(sightings, openers, in_reach) >= self._must_meet[targets]
        meetings: _Sightings = sightings[openers[is_meeting]]
        return meetings

    def _stretches_around(self, meetings: _Sightings) -> list[_Suspect]:
        """A copy's length on both sides of each meeting. A target's that lie close together are joined."""
        targets = meetings >> _TARGET_SHIFT
        positions = (meetings >> _WORD_BITS) & _POSITION_MASK
        reach = self._longest_copy[targets]

        # Whether a group ends before each meeting, and then after the last one.
        is_boundary = np.ones(len(meetings) + 1, np.bool_)
        is_boundary[1:-1] = (targets[1:] != targets[:-1]) | (np.diff(positions) > reach[1:])
        is_first, is_last = is_boundary[:-1], is_boundary[1:]
        starts = (positions - reach)[is_first].tolist()
        stops = (positions + reach)[is_last].tolist()
        return list(map(_Suspect, targets[is_first].tolist(), starts, stops))


def _buckets(hashes: Hashes) -> Positions:
    return (hashes >> np.uint64(64 - _BUCKET_BITS)).view(np.intp)


def _distinct_words(sightings: _Sightings, firsts: Positions, counts: Positions) -> NDArray[np.uint64]:
    """For each pair, how many different words the `count` sightings from `first` on are of."""
    # Each word sets one bit of a 64-bit mask. The masks of a group are combined, and their bits counted.
    word_numbers = (sightings[joined_ranges(firsts, counts)] & _WORD_MASK).astype(np.uint64)
    masks = np.bitwise_or.reduceat(np.uint64(1) << word_numbers, group_starts(counts))
    bit_counts: NDArray[np.uint64] = np.unpackbits(masks.view(np.uint8)).reshape(-1, 64).sum(axis=1)
    return bit_counts
