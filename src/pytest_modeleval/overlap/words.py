"""Turns text into hashed words. It works on whole arrays, since a Python loop over words would be too slow.

Words are what whitespace and sentence punctuation part, without case, accents, quotes or emphasis:

    **Zoë's** café costs 3.5 + 1.    ->    zoes  cafe  costs  3.5  +  1

`split` takes three steps:

1. A table folds each character to its plain form, and gives its kind, such as letter or space.
2. The kinds of neighbouring characters show where words begin and end.
3. Each word is hashed.

Both words and runs of words have polynomial hashes, as in the Rabin-Karp search. The hash of x[i:j] is the
sum of x[k] · B^(k - i), in arithmetic that wraps around. With the running sums S of x[k] · B^k, that is
(S[j] - S[i]) · B^-i. So once those sums are known, any run is hashed in constant time.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.scorers.text.unicode import ACCENTS, IDEOGRAPHS, INVISIBLE

Hashes = NDArray[np.uint64]
Positions = NDArray[np.intp]
_Entries = NDArray[np.uint32]
"""Characters as `_TABLE` has them."""

# The kinds of character. Their order matters: from LETTER on, a character is part of a word, and from
# WORD_OPENER on, it begins a new one.
UNKNOWN = 0  # Not yet met, and so not in the table.
SEVERAL = 1  # Folds to more than one character, as ß does to ss.
IGNORED = 2  # Left out, without parting its neighbours.
SPACE = 3
COMMA = 4  # Parts words, except between digits: 1,000 and 3*4.
BREAK = 5  # Ends a sentence.
STOP = 6  # Ends a sentence, except between digits: 3.5 and 5:30.
LETTER = 7  # Anything that is of no other kind, so arithmetic signs too.
DIGIT = 8
WORD_OPENER = 9
WHOLE_WORD = 10  # A word by itself.

_KIND_PATTERNS = [
    (IGNORED, re.compile(f"[\"'‘’“”«»„`(){{}}_{INVISIBLE}{ACCENTS}]")),
    # Line breaks, closing punctuation, and what chat markup such as <|user|> and [INST] is made of.
    (BREAK, re.compile(r"[\n\r\x0b\x0c\x1c-\x1f\x85\u2028\u2029?!;<>|\[\]。]")),
    (STOP, re.compile("[.:]")),
    (COMMA, re.compile("[,*]")),
    # With control characters, the backslash, the long dash, and the comma and brackets of Chinese.
    (SPACE, re.compile(r"[\s\x00-\x1f\\—\u3001\u3008-\u3011]")),
    (DIGIT, re.compile(r"\d")),
    (WHOLE_WORD, re.compile(f"[{IDEOGRAPHS}]")),
]
"""The first pattern that matches a character gives its kind."""

# Thai, Lao, Myanmar and Khmer have no spaces, and so few letters that any two texts share most. A word is
# taken to begin at every fourth letter of the alphabet, which cuts equal texts alike.
_UNSPACED_ALPHABETS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_ONE_OPENER_IN = 4
_HYPHENS = "‐‒–−"
_ESCAPED_BREAKS = [ord(letter) for letter in "nrt"]

_KIND_BITS = 4
_KIND_MASK = (1 << _KIND_BITS) - 1
_TABLE = np.zeros(0x110000, np.uint32)
"""An entry for each code point: the folded code point above `_KIND_BITS` bits that hold its kind.

It is filled in as characters are met. The entries UNKNOWN, SEVERAL and IGNORED have only a kind.
"""

_BASE = 0x9E3779B97F4A7C15
"""The B of the hashes. It is odd, and so has an inverse modulo any power of two."""
_MIX_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_MIX_SHIFT = np.uint64(29)
_SMALLEST_POWER_TABLE_BITS = 12


@dataclass(frozen=True)
class Words:
    """The words of a text."""

    hashes: Hashes
    starts: Positions
    ends: Positions
    """Word `i` is `text[starts[i] : ends[i]]`."""
    breaks: Positions
    """The positions in the text of the characters that end sentences."""

    def __len__(self) -> int:
        return len(self.hashes)

    def first(self, count: int) -> "Words":
        """The first `count` words, and the ends of sentences up to the next word."""
        breaks = self.breaks
        if count < len(self):
            breaks = breaks[breaks < self.starts[count]]
        return Words(self.hashes[:count], self.starts[:count], self.ends[:count], breaks)

    @cached_property
    def opens_sentence(self) -> NDArray[np.bool_]:
        """Whether a sentence ended before each word. One more entry says whether one ends after the last."""
        opens = np.zeros(len(self) + 1, np.bool_)
        opens[np.searchsorted(self.starts, self.breaks)] = True
        return opens

    @cached_property
    def _running_sums(self) -> Hashes:
        sums = np.zeros(len(self) + 1, np.uint64)
        np.cumsum(self.hashes * _powers(len(self)).rising, out=sums[1:])
        return sums

    def grams(self, size: int) -> Hashes:
        """The hash of every run of `size` words, by the position of its first word."""
        count = max(len(self) - size + 1, 0)
        sums = self._running_sums
        grams: Hashes = (sums[size : size + count] - sums[:count]) * _powers(count).inverse
        return grams

    def runs(self, starts: Positions, sizes: Positions | int) -> Hashes:
        """The hashes that `grams` gives, for only the runs of `sizes` words from `starts`."""
        sums = self._running_sums
        runs: Hashes = (sums[starts + sizes] - sums[starts]) * _powers(len(self)).inverse[starts]
        return runs


def split(text: str) -> Words:
    """The words of `text`."""
    # A space at each end gives every character of the text two neighbours.
    entries, origins = _folded(code_points(f" {text} "))
    kinds = _kinds_in_context(entries)

    # Each of these is about a pair of neighbours.
    in_word = kinds >= LETTER
    left_is_in_word, right_is_in_word = in_word[:-1], in_word[1:]
    in_same_word = left_is_in_word & right_is_in_word & (kinds[1:] < WORD_OPENER) & (kinds[:-1] != WHOLE_WORD)

    firsts = np.flatnonzero(right_is_in_word & ~in_same_word) + 1
    lasts = np.flatnonzero(left_is_in_word & ~in_same_word)
    breaks = np.flatnonzero((kinds == BREAK) | (kinds == STOP))
    # Origins count the added space, so that of a word's last character is already the word's end.
    return Words(
        hashes=_word_hashes(entries, firsts, lasts),
        starts=origins.take(firsts) - 1,
        ends=origins.take(lasts),
        breaks=origins.take(breaks) - 1,
    )


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def joined_ranges(firsts: Positions, counts: Positions) -> Positions:
    """`range(first, first + count)` for each pair, joined: [3, 10] and [2, 3] give [3, 4, 10, 11, 12]."""
    positions: Positions = np.arange(counts.sum()) + np.repeat(firsts - group_starts(counts), counts)
    return positions


def group_starts(sizes: Positions) -> Positions:
    """Where each group starts, if groups of these sizes lie end to end: [2, 3, 1] gives [0, 2, 5]."""
    starts: Positions = np.cumsum(sizes) - sizes
    return starts


def _folded(codes: NDArray[np.uint32]) -> tuple[_Entries, Positions]:
    """The entries that some characters fold to, and for each, the position in `codes` that it came from."""
    entries = _TABLE.take(codes)
    if not entries.all():
        for code in np.unique(codes[entries == UNKNOWN]).tolist():
            _TABLE[code] = _table_entry(code)
        entries = _TABLE.take(codes)

    origins = np.flatnonzero(entries != IGNORED)
    entries = entries.take(origins)
    to_expand = np.flatnonzero(entries == SEVERAL)
    if not len(to_expand):
        return entries, origins

    # Each SEVERAL is repeated to make room, and then overwritten with what its character folds to.
    distinct_codes, which_code = np.unique(codes[origins[to_expand]], return_inverse=True)
    expansions = [_fold(code) for code in distinct_codes.tolist()]
    sizes = np.array([len(expansion) for expansion in expansions])
    repeats = np.ones(len(entries), np.intp)
    repeats[to_expand] = sizes[which_code]
    entries, origins = np.repeat(entries, repeats), np.repeat(origins, repeats)
    picks = joined_ranges(group_starts(sizes)[which_code], sizes[which_code])
    entries[entries == SEVERAL] = np.concatenate(expansions)[picks]
    return entries, origins


def _table_entry(code: int) -> int:
    entries = _fold(code)
    if not entries:
        return IGNORED
    return entries[0] if len(entries) == 1 else SEVERAL


@cache
def _fold(code: int) -> list[int]:
    """An entry for each character that this one folds to: none for an accent, one for É, and two for ß."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
    entries = []
    for character in folded:
        kind = _kind_of(character)
        if kind != IGNORED:
            plain = "-" if character in _HYPHENS else character
            entries.append(ord(plain) << _KIND_BITS | kind)
    return entries


def _kind_of(character: str) -> int:
    for kind, pattern in _KIND_PATTERNS:
        if pattern.match(character):
            return kind
    if _UNSPACED_ALPHABETS.match(character) and ord(character) % _ONE_OPENER_IN == 0:
        return WORD_OPENER
    return LETTER


def _kinds_in_context(entries: _Entries) -> NDArray[np.uint8]:
    """The kind of each character, corrected where it depends on its neighbours."""
    kinds = (entries & _KIND_MASK).astype(np.uint8)

    # JSON that was stored as text still has its \n, whose letter must not join the next word.
    after_backslash = np.flatnonzero(entries[:-1] >> _KIND_BITS == ord("\\")) + 1
    is_escaped_break = np.isin(entries[after_backslash] >> _KIND_BITS, _ESCAPED_BREAKS)
    kinds[after_backslash[is_escaped_break]] = BREAK

    marks = np.flatnonzero((kinds == STOP) | (kinds == COMMA))
    is_between_digits = (kinds[marks - 1] == DIGIT) & (kinds[marks + 1] == DIGIT)
    kinds[marks[is_between_digits]] = LETTER
    return kinds


def _word_hashes(entries: _Entries, firsts: Positions, lasts: Positions) -> Hashes:
    """The hash of each word, from the positions of its first and last characters."""
    powers = _powers(len(entries), "uint32")
    sums = np.cumsum(entries * powers.rising, dtype=np.uint32)
    hashes: Hashes = ((sums.take(lasts) - sums.take(firsts - 1)) * powers.inverse.take(firsts)).astype(
        np.uint64
    )
    # Without this mixing, the hash of a run of words would be a sum that other words could reach too.
    hashes *= _MIX_MULTIPLIER
    hashes ^= hashes >> _MIX_SHIFT
    return hashes


class _Powers(NamedTuple):
    rising: NDArray[Any]
    """B, B², B³ and so on."""
    inverse: NDArray[Any]


def _powers(count: int, dtype: str = "uint64") -> _Powers:
    """The first `count` powers of the hashes' base, and their inverses."""
    # Tables are made in powers of two, so that few are ever needed.
    table = _power_table(max(count.bit_length(), _SMALLEST_POWER_TABLE_BITS), dtype)
    return _Powers(table.rising[:count], table.inverse[:count])


@cache
def _power_table(bits: int, dtype: str) -> _Powers:
    def powers_of(base: int) -> NDArray[Any]:
        return np.cumprod(np.full(1 << bits, base, np.uint64)).astype(dtype)

    return _Powers(powers_of(_BASE), powers_of(pow(_BASE, -1, 1 << 64)))
