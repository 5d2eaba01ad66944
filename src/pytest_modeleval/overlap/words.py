"""Turns text into hashed words, a block at a time, with no Python loop over the words.

Words are what whitespace and sentence punctuation part, without case, accents, quotes or emphasis.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.scorers.text.unicode import ACCENTS, IDEOGRAPHS, INVISIBLE

Hashes = NDArray[np.uint64]
Places = NDArray[np.intp]

# What a character is. From LETTER on, it is part of a word.
UNKNOWN, SEVERAL, IGNORED, SPACE, COMMA, BREAK, STOP, LETTER, DIGIT, OPENER, WHOLE_WORD = range(11)

_KINDS = [
    (IGNORED, re.compile(f"[\"'‘’“”«»„`(){{}}_{INVISIBLE}{ACCENTS}]")),
    (BREAK, re.compile(r"[\n\r\x0b\x0c\x1c-\x1f\x85\u2028\u2029?!;<>|\[\]。]")),
    # These two kinds stay in a word only between digits: 3.5, 1,000, 3*4.
    (STOP, re.compile("[.:]")),
    (COMMA, re.compile("[,*]")),
    (SPACE, re.compile(r"[\s\x00-\x1f\\—\u3001\u3008-\u3011]")),
    (DIGIT, re.compile(r"\d")),
    (WHOLE_WORD, re.compile(f"[{IDEOGRAPHS}]")),
]
# Thai, Lao, Myanmar and Khmer have no spaces, and so few letters that any two texts share most. A word is
# taken to begin at every fourth letter of the alphabet, which cuts equal texts alike.
_UNSPACED_ALPHABETS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")

# Filled in as characters are met: the folded code point, shifted left by 4, plus its kind.
_TABLE = np.zeros(0x110000, np.uint32)
_ESCAPED_BREAKS = [ord(letter) for letter in "nrt"]
_BASE = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    starts: Places
    """Where each word begins in the text."""
    ends: Places
    breaks: Places
    """Where the text's sentences end."""

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def opens(self) -> NDArray[np.bool_]:
        """Whether each word opens a sentence, and then whether the last one closes one."""
        opens = np.zeros(len(self) + 1, np.bool_)
        opens[np.searchsorted(self.starts, self.breaks)] = True
        return opens

    @cached_property
    def _sums(self) -> Hashes:
        sums = np.zeros(len(self) + 1, np.uint64)
        np.cumsum(self.hashes * _powers(len(self))[0], out=sums[1:])
        return sums

    def grams(self, size: int) -> Hashes:
        """The hash of the `size` words from each place on."""
        count = max(len(self) - size + 1, 0)
        grams: Hashes = (self._sums[size : size + count] - self._sums[:count]) * _powers(count)[1]
        return grams

    def runs(self, starts: Places, sizes: Places | int) -> Hashes:
        """The same hashes, at some places only."""
        runs: Hashes = (self._sums[starts + sizes] - self._sums[starts]) * _powers(len(self))[1][starts]
        return runs


def split(text: str) -> Words:
    codes = np.frombuffer(f" {text} ".encode("utf-32-le", "surrogatepass"), np.uint32)
    entries, places = _folded(codes)
    kinds = (entries & 15).astype(np.uint8)
    # JSON that was stored as text still has its \n, which must not join the next word.
    escaped = np.flatnonzero(entries[:-1] >> 4 == ord("\\")) + 1
    kinds[escaped[np.isin(entries[escaped] >> 4, _ESCAPED_BREAKS)]] = BREAK
    marks = np.flatnonzero((kinds == STOP) | (kinds == COMMA))
    kinds[marks[(kinds[marks - 1] == DIGIT) & (kinds[marks + 1] == DIGIT)]] = LETTER

    inside = kinds >= LETTER
    joined = inside[:-1] & inside[1:] & (kinds[1:] < OPENER) & (kinds[:-1] != WHOLE_WORD)
    starts = np.flatnonzero(inside[1:] & ~joined) + 1
    lasts = np.flatnonzero(inside[:-1] & ~joined)
    powers, inverses = _powers(len(entries), "uint32")
    sums = np.cumsum(entries * powers, dtype=np.uint32)
    hashes = ((sums.take(lasts) - sums.take(starts - 1)) * inverses.take(starts)).astype(np.uint64)
    # Without this mixing, the hash of a run of words would be a sum that other words could reach too.
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= hashes >> np.uint64(29)
    breaks = np.flatnonzero((kinds == BREAK) | (kinds == STOP))
    return Words(hashes, places.take(starts) - 1, places.take(lasts), places.take(breaks) - 1)


def spread(firsts: Places, counts: Places) -> Places:
    """`range(first, first + count)` for each pair, joined."""
    places: Places = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    return places


class Lookup:
    """Finds many hashes at once among a fixed set of them."""

    def __init__(self, hashes: Hashes) -> None:
        self.hashes = np.unique(hashes)
        bits = min(max(len(self.hashes).bit_length() + 5, 12), 27)
        self._shift = np.uint64(64 - bits)
        self._sieve = np.zeros(1 << bits, np.bool_)
        self._sieve[self.hashes >> self._shift] = True

    def find(self, hashes: Hashes) -> tuple[Places, Places]:
        """Which of `hashes` are in the set, and their places in `self.hashes`."""
        maybe = np.flatnonzero(self._sieve.take((hashes >> self._shift).view(np.int64)))
        places = np.searchsorted(self.hashes, hashes[maybe]).clip(max=len(self.hashes) - 1)
        found = self.hashes[places] == hashes[maybe]
        return maybe[found], places[found]


def _folded(codes: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], Places]:
    """The table's entry for each character that counts, and its place among `codes`."""
    entries = _TABLE.take(codes)
    if not entries.all():
        for code in np.unique(codes[entries == UNKNOWN]).tolist():
            folded = _entries(code)
            _TABLE[code] = folded[0] if len(folded) == 1 else SEVERAL if folded else IGNORED
        entries = _TABLE.take(codes)
    places = np.flatnonzero(entries != IGNORED)
    entries = entries.take(places)
    if len(several := np.flatnonzero(entries == SEVERAL)):
        distinct, which = np.unique(codes[places[several]], return_inverse=True)
        parts = [_entries(code) for code in distinct.tolist()]
        sizes = np.array([len(part) for part in parts])
        counts = np.ones(len(entries), np.intp)
        counts[several] = sizes[which]
        entries, places = np.repeat(entries, counts), np.repeat(places, counts)
        entries[entries == SEVERAL] = np.concatenate(parts)[
            spread((np.cumsum(sizes) - sizes)[which], sizes[which])
        ]
    return entries, places


@cache
def _entries(code: int) -> list[int]:
    """One for each character that this one folds to: none for an accent, two for ß."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
    entries = []
    for character in folded:
        usual = OPENER if _UNSPACED_ALPHABETS.match(character) and ord(character) % 4 == 0 else LETTER
        kind = next((kind for kind, pattern in _KINDS if pattern.match(character)), usual)
        if kind != IGNORED:
            entries.append(ord("-" if character in "‐‒–−" else character) << 4 | kind)
    return entries


def _powers(count: int, kind: str = "uint64") -> tuple[NDArray[Any], NDArray[Any]]:
    """The first powers of the hash's base, and their inverses, in arithmetic that wraps around."""
    powers, inverses = _power_tables(max(count.bit_length(), 12), kind)
    return powers[:count], inverses[:count]


@cache
def _power_tables(bits: int, kind: str) -> list[NDArray[Any]]:
    bases = _BASE, pow(_BASE, -1, 1 << 64)
    return [np.cumprod(np.full(1 << bits, base, np.uint64)).astype(kind) for base in bases]
