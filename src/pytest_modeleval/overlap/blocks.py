"""Gives a training file as blocks of words that overlap, so that no copy falls between two.

Each block is the next piece of the file's text, after the last words of the block before it.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pytest_modeleval.overlap.training import INNER_BREAK, STRING_EDGE, pieces
from pytest_modeleval.overlap.words import Positions, Words, code_points, split

_QUOTED_CONTEXT = 300
"""How many characters a quotation may have on each side of the match."""
_LONGEST_QUOTED_MATCH = 2000
_MOST_CHARACTERS_PER_WORD = 200
"""Bounds the overlap between blocks, which would grow without end in a file with no spaces."""

_END_OF_LINE_OR_STRING = re.compile(f"[\n{STRING_EDGE}]")


@dataclass(frozen=True)
class TrainingBlock:
    """Part of a training file. A `span` is a slice of its words."""

    text: str
    first_line: int
    """The file's line on which `text` starts."""
    words: Words

    @cached_property
    def lines(self) -> Positions:
        """The line of each word, from 1."""
        line_ends = np.flatnonzero(code_points(self.text) == ord("\n"))
        return self.first_line + np.searchsorted(line_ends, self.words.starts)

    def joins_records(self, span: slice) -> bool:
        """Whether the words run from one line of JSON into another. In plain text, lines may only wrap."""
        text = self.text[self.words.starts[span.start] : self.words.starts[span.stop - 1]]
        return "\n" in text and STRING_EDGE in text

    def quote(self, span: slice) -> str:
        """The words as the file has them, with what stands near them in their line or JSON string."""
        start = self.words.starts[span.start]
        end = self.words.ends[span.stop - 1]
        before = _END_OF_LINE_OR_STRING.split(self.text[max(start - _QUOTED_CONTEXT, 0) : start])[-1]
        if end - start > _LONGEST_QUOTED_MATCH:
            quotation = before + self.text[start : start + _LONGEST_QUOTED_MATCH] + "..."
        else:
            after = _END_OF_LINE_OR_STRING.split(self.text[end : end + _QUOTED_CONTEXT])[0]
            quotation = before + self.text[start:end] + after
        return quotation.replace(STRING_EDGE, '"').replace(INNER_BREAK, "\n").strip()


def blocks(path: Path, overlap: int) -> Iterator[TrainingBlock]:
    """A file's blocks. Any `overlap` words in a row lie whole in one of them.

    A thread prepares each block while the caller searches the one before.
    """
    stream = _read_blocks(path, overlap)
    with ThreadPoolExecutor(1) as reader:
        next_block = reader.submit(next, stream, None)
        while block := next_block.result():
            next_block = reader.submit(next, stream, None)
            yield block


def _read_blocks(path: Path, overlap: int) -> Iterator[TrainingBlock]:
    # A line break is put at each end of the file, so that it opens and closes with a sentence.
    text, line = "\n", 0
    stream = pieces(path)
    piece: str | None = next(stream)
    while piece is not None:
        text += piece
        piece = next(stream, None)
        if piece is None:
            yield TrainingBlock(text, line, split(text + "\n"))
            return

        words = _finished_words(text)
        yield TrainingBlock(text, line, words)

        # One more word is carried over, since only what precedes a word shows whether it opens a sentence.
        carry_from = int(words.starts[-overlap - 1]) if len(words) > overlap else 0
        carry_from = max(carry_from, len(text) - overlap * _MOST_CHARACTERS_PER_WORD)
        line += text.count("\n", 0, carry_from)
        text = text[carry_from:]


def _finished_words(text: str) -> Words:
    """The words of `text`, without those that the next piece may continue.

    Those end within its last two characters: "3." looks finished until "5" follows.
    """
    words = split(text)
    finished = int(np.searchsorted(words.ends, len(text) - 2))
    return words.first(finished)
