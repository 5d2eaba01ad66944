"""Finds an item's words in the same order: all of them, or any 13 in a row.

Both searches hash every run of words in a block, and look those hashes up among the items'.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pytest_modeleval.overlap.blocks import TrainingBlock
from pytest_modeleval.overlap.passages import GRAM, Passage
from pytest_modeleval.overlap.words import Hashes, Positions, Words, joined_ranges

_FEWEST_OUT_OF_SENTENCE = 5
"""Fewer of an item's words, cut out of their sentence, could be anybody's."""

_FILTER_SPARE_BITS = 5
"""The filter has over 2⁵ cells for each hash in the set, so under 1 in 32 other hashes get past it."""
_FILTER_FEWEST_BITS = 12
_FILTER_MOST_BITS = 27


class _HashSet:
    """A fixed set of hashes, in which many are looked up at once.

    Few of them will be in it. So a table of their leading bits filters out most, before a binary search.
    """

    def __init__(self, hashes: Hashes) -> None:
        self.members = np.unique(hashes)
        bits = len(self.members).bit_length() + _FILTER_SPARE_BITS
        bits = min(max(bits, _FILTER_FEWEST_BITS), _FILTER_MOST_BITS)
        self._shift = np.uint64(64 - bits)
        self._filter = np.zeros(1 << bits, np.bool_)
        self._filter[self.members >> self._shift] = True

    def find(self, hashes: Hashes) -> tuple[Positions, Positions]:
        """For those of `hashes` that are in the set: their positions in `hashes`, and in `members`."""
        candidates = np.flatnonzero(self._filter.take((hashes >> self._shift).view(np.int64)))
        nearest = np.searchsorted(self.members, hashes[candidates]).clip(max=len(self.members) - 1)
        is_member = self.members[nearest] == hashes[candidates]
        return candidates[is_member], nearest[is_member]


class _Seeker(NamedTuple):
    """An item that is waiting for some run of words to turn up."""

    item: int
    needs_whole_sentences: bool
    """The run counts only where it opens and closes sentences of the training text."""


class ExactCopies:
    """Finds whole passages, without their template. Each is reported once.

    Passages have many lengths, and hashing a block at each of them would be slow. So it is first searched
    for their openings, which have 13 words at most. Only where one is found are whole lengths tried.
    """

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._seekers_by_run: dict[int, list[_Seeker]] = defaultdict(list)
        self._run_sizes_by_opening: dict[int, set[int]] = defaultdict(set)
        openings_by_size = defaultdict(list)
        for passage in passages:
            for span, seeker in _runs_to_find(passage):
                size = span.stop - span.start
                opening_size = min(size, GRAM)
                run, opening = passage.words.runs(np.full(2, span.start), np.array([size, opening_size]))
                self._seekers_by_run[int(run)].append(seeker)
                self._run_sizes_by_opening[int(opening)].add(size)
                openings_by_size[opening_size].append(opening)

        self._runs = _HashSet(np.array(list(self._seekers_by_run), np.uint64))
        self._openings_by_size = {
            size: _HashSet(np.array(openings, np.uint64)) for size, openings in openings_by_size.items()
        }

    def search(self, words: Words) -> Iterator[tuple[int, slice]]:
        """Each item with a passage that is now seen for the first time, and where that is among `words`."""
        for opening_size, openings in self._openings_by_size.items():
            starts, members = openings.find(words.grams(opening_size))
            sizes: set[int] = set()
            for opening in openings.members[np.unique(members)].tolist():
                sizes |= self._run_sizes_by_opening[opening]
            for size in sorted(sizes):
                yield from self._search_runs(words, starts[starts + size <= len(words)], size)

    def _search_runs(self, words: Words, starts: Positions, size: int) -> Iterator[tuple[int, slice]]:
        hits, members = self._runs.find(words.runs(starts, size))
        for start, run in zip(starts[hits].tolist(), self._runs.members[members].tolist(), strict=True):
            is_whole_sentences = words.opens_sentence[start] and words.opens_sentence[start + size]
            still_seeking = []
            for seeker in self._seekers_by_run[run]:
                if seeker.needs_whole_sentences and not is_whole_sentences:
                    still_seeking.append(seeker)
                else:
                    yield seeker.item, slice(start, start + size)
            self._seekers_by_run[run] = still_seeking


def _runs_to_find(passage: Passage) -> Iterator[tuple[slice, _Seeker]]:
    """The passage's own sentences and, where the template has words in those, its core alone."""
    sentences, core = passage.sentences, passage.core
    yield sentences, _Seeker(passage.item, needs_whole_sentences=False)
    core_size = core.stop - core.start
    if core != sentences and core_size >= _FEWEST_OUT_OF_SENTENCE:
        yield core, _Seeker(passage.item, needs_whole_sentences=core_size < GRAM)


class SharedGrams:
    """Finds the items' 13-grams, and keeps count of how many of each item's have been seen."""

    def __init__(self, passages: Sequence[Passage], items: int) -> None:
        # The empty array lets an item have no passage.
        parts_by_item = [[np.zeros(0, np.uint64)] for _ in range(items)]
        for passage in passages:
            parts_by_item[passage.item].append(passage.own_grams)
        grams_by_item = [np.unique(np.concatenate(parts)) for parts in parts_by_item]
        all_grams = np.concatenate(grams_by_item)

        self._grams = _HashSet(all_grams)
        self._is_seen = np.zeros(len(self._grams.members), np.bool_)
        self._total_by_item = np.array([len(grams) for grams in grams_by_item])
        self._seen_by_item = np.zeros(items, np.intp)

        # Several items may have one 13-gram. Those that have member `m` of the set are
        # `_owners[_first_owner[m] : _first_owner[m + 1]]`.
        order = np.argsort(all_grams, kind="stable")
        self._owners = np.repeat(np.arange(items), self._total_by_item)[order]
        self._first_owner = np.append(np.searchsorted(all_grams[order], self._grams.members), len(all_grams))

    def share_seen(self, item: int) -> float | None:
        """The share of the item's 13-grams that have been seen so far. None if it has none."""
        if self._total_by_item[item] == 0:
            return None
        return float(self._seen_by_item[item] / self._total_by_item[item])

    def search(self, block: TrainingBlock) -> Iterator[tuple[int, slice, int]]:
        """For each item and line with 13-grams not seen before: the item, their span, and their number."""
        starts, members = self._grams.find(block.words.grams(GRAM))
        is_new = ~self._is_seen[members]
        new_members, first_occurrences = np.unique(members[is_new], return_index=True)
        if not len(new_members):
            return
        self._is_seen[new_members] = True

        # From here on, there is an entry for each pair of a new 13-gram and an item that has it.
        owner_counts = self._first_owner[new_members + 1] - self._first_owner[new_members]
        items = self._owners[joined_ranges(self._first_owner[new_members], owner_counts)]
        starts = np.repeat(starts[is_new][first_occurrences], owner_counts)
        lines = block.lines[starts]
        np.add.at(self._seen_by_item, items, 1)

        starts_by_item_and_line = defaultdict(list)
        for item, line, start in zip(items.tolist(), lines.tolist(), starts.tolist(), strict=True):
            starts_by_item_and_line[item, line].append(start)
        for (item, _), gram_starts in starts_by_item_and_line.items():
            yield item, slice(min(gram_starts), max(gram_starts) + GRAM), len(gram_starts)
