"""Multiple choice: lettered options, and answer keys that name them."""

import re
from collections.abc import Callable, Sequence
from math import prod
from string import ascii_uppercase
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Answer

LETTERS = ascii_uppercase
_LABELLED = re.compile(r"\s*(?:[(\[](\w{1,2})[)\]][.:]?\s*|(\w{1,2})(?:\)\s*|[.:]\s+))(\S.*)", re.DOTALL)
_BETWEEN_KEYS = re.compile(r"""(?:[\s,;&+|\[\]"']|\band\b)+""")


class Choices(NamedTuple):
    written: list[str]
    texts: list[str]
    """Without their labels."""
    first: int | None = None
    """The first label, where they are numbers."""


def options_from(written: list[str], labels: Sequence[str] | None = None) -> Choices | None:
    """Options, with any labels that open their texts set apart. None if given `labels` are out of order."""
    texts, found = written, [_LABELLED.fullmatch(text) for text in written]
    if labels is None and all(found):
        names, texts = [one[1] or one[2] for one in found if one], [one[3] for one in found if one]
    else:
        names = list(labels or ())
    if [name.upper() for name in names] == list(LETTERS[: len(written)]):
        return Choices(written, texts)
    for first in (0, 1):
        if names == [str(first + at) for at in range(len(written))]:
            return Choices(written, texts, first)
    return Choices(written, written) if labels is None else None


def lettered(choices: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))


def _as_letter(key: str, options: Choices) -> list[int]:
    letter = re.fullmatch(r"\(?([A-Za-z])[).]?", key)
    return [LETTERS.index(letter[1].upper())] if letter else []


def _as_text(key: str, options: Choices) -> list[int]:
    written = [at for at, text in enumerate(options.written) if text.strip() == key]
    return written or [at for at, text in enumerate(options.texts) if text.strip() == key]


def _as_labelled_text(key: str, options: Choices) -> list[int]:
    both = _LABELLED.fullmatch(key)
    named = _as_letter(both[1] or both[2], options) if both else []
    return [at for at in named if both and at in _as_text(both[3], options)]


def _number(key: str) -> int | None:
    number = re.fullmatch(r"([0-9]{1,2})(\.0)?", key)
    return int(number[1]) if number else None


class Keyed(NamedTuple):
    place: str
    answer: Answer
    options: Choices

    @property
    def keys(self) -> list[str]:
        return [key.strip() for key in ([self.answer] if isinstance(self.answer, str) else self.answer)]


class KeyReader:
    """Turns a suite's keys into letters.

    "2" may be a text or an index, so a reading that fits the whole suite wins over one that fits a row.
    """

    def __init__(self, rows: Sequence[Keyed], count_from: int | None) -> None:
        keys = [(row, part) for row in rows for key in row.keys for part in _parts(key, row.options)]
        self.stated = count_from is not None
        self.first = _first_number(keys) if count_from is None else count_from
        self.ways: dict[str, Callable[[str, Choices], list[int]]] = {
            "a letter": _as_letter,
            "the text": self._as_text,
            f"an index from {self.first}": self._as_index,
        }
        # One key that names nothing must not put all the others in doubt.
        keys = [
            (row, key) for row, key in keys if any(self._read(way, key, row.options) for way in self.ways)
        ]
        fitting = [name for name in self.ways if all(self._read(name, key, row.options) for row, key in keys)]
        self.ways = {name: self.ways[name] for name in fitting} or self.ways

    def letters(self, row: Keyed) -> Answer:
        """One letter, a list of them, or "A, C" for a text that names several."""
        parts = [_parts(key, row.options) for key in row.keys]
        found = [*dict.fromkeys(at for each in parts for part in each for at in self._letters(part, row))]
        if any(len(each) > 1 for each in parts):
            return ", ".join(found)
        return found[0] if len(found) == 1 else found

    def _as_text(self, key: str, options: Choices) -> list[int]:
        if self.stated and _number(key) is not None:
            return []
        return _as_text(key, options) or _as_labelled_text(key, options)

    def _as_index(self, key: str, options: Choices) -> list[int]:
        number, first = _number(key), self.first if self.stated or options.first is None else options.first
        return [] if number is None else [number - first]

    def _read(self, way: str, key: str, options: Choices) -> str:
        return "".join(LETTERS[at] for at in self.ways[way](key, options) if 0 <= at < len(options.texts))

    def _letters(self, key: str, row: Keyed) -> str:
        found = {way: letters for way in self.ways if (letters := self._read(way, key, row.options))}
        if not found:
            raise Misuse(
                f"{row.place}: the answer {brief(key)} names none of the {len(row.options.texts)} choices. "
                f"Give a letter, the text, or an index from {self.first} (set by count_from)."
            )
        if len(set(found.values())) > 1:
            ways = " or ".join(f"{way} ({letters})" for way, letters in found.items())
            raise Misuse(
                f"{row.place}: the answer {brief(key)} could be {ways}. Give letters in brackets, such as "
                "(B); for indices, set count_from = 0 or 1."
            )
        return next(iter(found.values()))


def _parts(key: str, options: Choices) -> list[str]:
    """The keys in "A, C", "AC" or "[0, 2]". An option's own text is one key."""
    if len(key) == 1 or _as_text(key, options):
        return [key]
    run_together = re.fullmatch("[A-Z]{2,}", key) and list(key) == sorted(set(key))
    parts = list(key) if run_together else [part for part in _BETWEEN_KEYS.split(key) if part]
    # "1,2" beside the options 1.2 and 1.5 is no pair of indices.
    numeric = any(re.fullmatch(r"[-\d.,\s]+", text) for text in options.texts) and key[:1] != "["
    named = all(_as_letter(part, options) or (_number(part) is not None and not numeric) for part in parts)
    return parts if parts and named else [key]


def _first_number(keys: Sequence[tuple[Keyed, str]]) -> int:
    """Whether the keys count from 0 or from 1: 0 unless they show otherwise, or leave it in doubt."""
    unlabelled = [(row, key) for row, key in keys if row.options.first is None]
    numbers = [(row, key, number) for row, key in unlabelled if (number := _number(key)) is not None]
    indices = [(row, number) for row, key, number in numbers if not _as_text(key, row.options)]
    if not indices or any(number == 0 for _, number in indices):
        return 0
    if any(number == len(row.options.texts) for row, number in indices):
        return 1
    if any(number == 0 for _, _, number in numbers):
        return 0
    # Counted from 0, so many keys would seldom all miss the first option.
    unlikely = prod(1 - 1 / len(row.options.texts) for row, _ in indices) < 0.01
    beside_letters = any(_as_letter(key, row.options) and not _as_text(key, row.options) for row, key in keys)
    if unlikely or beside_letters:
        row, number = indices[0]
        raise Misuse(
            f"{row.place}: the answer {number} could be counted from 0 or from 1, and no other row shows "
            "which. Set count_from = 0 or count_from = 1 in the suite."
        )
    return 0
