"""Multiple choice: a question's options, and the answer keys that name them.

Scorers expect options that are lettered from A, and keys that are letters. Data sets have neither. For the
options red, blue and green, each of these keys means B:

    a letter    B, b, (B)
    the text    blue, B. blue
    an index    1 or, in a data set that counts from one, 2

A key can fit two of these notations. Among the options 1, 2 and 3, the key "2" is B as a text and C as an
index. A data set keeps to one notation, so `KeyReader` looks at all of a suite's keys, and uses only the
notations that fit them all. Where none does, it allows any. A key that still has two meanings is refused.
"""

import re
from collections.abc import Callable, Sequence
from math import prod
from string import ascii_uppercase
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Answer

LETTERS = ascii_uppercase

_LABELLED = re.compile(
    r"""
    \s*
    (?: [(\[] (?P<bracketed> \w{1,2}) [)\]] [.:]? \s*   # (A) red    [A]: red
      | (?P<bare> \w{1,2}) (?: \)\s* | [.:]\s+ )        # A) red     A. red     but not 1.5
    )
    (?P<text> \S.*)
    """,
    re.DOTALL | re.VERBOSE,
)
# B, (b), B) or B.
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
# 2, or 2.0 as a column of floats has it.
_INDEX = re.compile(r"([0-9]{1,2})(\.0)?")
# What stands between and around the keys in "A, C", "A and C" or "[0, 2]".
_BETWEEN_KEYS = re.compile(r"""(?:[\s,;&+|\[\]"']|\band\b)+""")
_CAPITALS = re.compile("[A-Z]{2,}")
_LOOKS_NUMERIC = re.compile(r"[-\d.,\s]+")

_TOO_UNLIKELY = 0.01


class Choices(NamedTuple):
    """One question's options."""

    written: list[str]
    """As the data has them, with any labels: "(A) red"."""
    texts: list[str]
    """Without their labels: "red"."""
    first_label: int | None = None
    """0 or 1, where the labels are numbers."""


class AnswerKey(NamedTuple):
    """One row's answer, with the options that it names."""

    place: str
    answer: Answer
    choices: Choices

    @property
    def entries(self) -> list[str]:
        if isinstance(self.answer, str):
            return [self.answer.strip()]
        return [entry.strip() for entry in self.answer]


def parse_choices(written: list[str], labels: Sequence[str] | None = None) -> Choices | None:
    """Options with their labels set apart. None if `labels` are given, and are not in order.

    Without `labels`, they are looked for at the start of each option. They count only if they run A, B, C or
    0, 1, 2 or 1, 2, 3. So "B. subtilis" and "E. coli" stay whole.
    """
    labels_are_given = labels is not None
    texts = written
    if labels is None:
        labels, texts = _split_off_labels(written)

    if [label.upper() for label in labels] == list(LETTERS[: len(written)]):
        return Choices(written, texts)
    for first in (0, 1):
        if list(labels) == [str(number) for number in range(first, first + len(written))]:
            return Choices(written, texts, first)
    if labels_are_given:
        return None
    return Choices(written, written)


def _split_off_labels(written: list[str]) -> tuple[list[str], list[str]]:
    """The options' labels and texts. There are no labels unless every option has one."""
    labels, texts = [], []
    for option in written:
        match = _LABELLED.fullmatch(option)
        if not match:
            return [], written
        labels.append(match["bracketed"] or match["bare"])
        texts.append(match["text"])
    return labels, texts


def lettered(options: Sequence[str]) -> str:
    """The options as a prompt lists them, on lines such as "A. red"."""
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


_Notation = Callable[[str, Choices], list[int]]
"""Gives the positions of the options that a key names. They may be out of range."""


class KeyReader:
    """Turns answer keys into letters, in the notations that fit a whole suite."""

    def __init__(self, all_keys: Sequence[AnswerKey], count_from: int | None) -> None:
        """`count_from` is the suite's setting. If it is None, the keys themselves decide."""
        single_keys = []
        for answer_key in all_keys:
            for entry in answer_key.entries:
                single_keys += [_SingleKey(key, answer_key) for key in _split_key(entry, answer_key.choices)]

        self._count_from_is_stated = count_from is not None
        self.count_from = _infer_count_from(single_keys) if count_from is None else count_from
        # Messages call each notation by its name here.
        notations: dict[str, _Notation] = {
            "a letter": _by_letter,
            "the text": self._by_text,
            f"an index from {self.count_from}": self._by_index,
        }
        self._notations = _fitting_every_key(notations, single_keys) or notations

    def letters(self, answer_key: AnswerKey) -> Answer:
        """The answer as one letter, as a list of letters or, if one text names several options, as "A, C"."""
        letters: list[str] = []
        one_text_names_several = False
        for entry in answer_key.entries:
            keys = _split_key(entry, answer_key.choices)
            if len(keys) > 1:
                one_text_names_several = True
            for key in keys:
                letters.extend(self._only_meaning(key, answer_key))

        letters = list(dict.fromkeys(letters))
        if one_text_names_several:
            return ", ".join(letters)
        return letters[0] if len(letters) == 1 else letters

    def _only_meaning(self, key: str, answer_key: AnswerKey) -> str:
        """The letters that `key` means. Refuses a key with no meaning, or with two."""
        choices = answer_key.choices
        meanings = {}
        for name, notation in self._notations.items():
            if letters := _meaning(key, choices, notation):
                meanings[name] = letters

        if not meanings:
            raise Misuse(
                f"{answer_key.place}: the answer {brief(key)} names none of the {len(choices.texts)} "
                f"choices. Give a letter, the text, or an index from {self.count_from} (set by count_from)."
            )
        distinct_meanings = set(meanings.values())
        if len(distinct_meanings) > 1:
            alternatives = " or ".join(f"{name} ({letters})" for name, letters in meanings.items())
            raise Misuse(
                f"{answer_key.place}: the answer {brief(key)} could be {alternatives}. "
                "Give letters in brackets, such as (B); for indices, set count_from = 0 or 1."
            )
        return distinct_meanings.pop()

    def _by_text(self, key: str, choices: Choices) -> list[int]:
        # By setting `count_from`, the suite says that its numbers are indices.
        if self._count_from_is_stated and _as_index(key) is not None:
            return []
        return _with_text(key, choices) or _with_letter_and_text(key, choices)

    def _by_index(self, key: str, choices: Choices) -> list[int]:
        index = _as_index(key)
        if index is None:
            return []
        # Options that are labelled 1, 2, 3 show how their own key counts.
        if choices.first_label is not None and not self._count_from_is_stated:
            return [index - choices.first_label]
        return [index - self.count_from]


class _SingleKey(NamedTuple):
    """A key that names one option, and the answer that it is part of."""

    text: str
    source: AnswerKey


def _by_letter(key: str, choices: Choices) -> list[int]:
    match = _LETTER.fullmatch(key)
    return [LETTERS.index(match[1].upper())] if match else []


def _with_text(key: str, choices: Choices) -> list[int]:
    """The positions of the options that read `key`, with their labels or else without. Options may repeat."""
    positions = [at for at, option in enumerate(choices.written) if option.strip() == key]
    return positions or [at for at, option in enumerate(choices.texts) if option.strip() == key]


def _with_letter_and_text(key: str, choices: Choices) -> list[int]:
    """For a key such as "B. blue": the position on which its letter and its text agree, if any."""
    match = _LABELLED.fullmatch(key)
    if not match:
        return []
    by_letter = _by_letter(match["bracketed"] or match["bare"], choices)
    by_text = _with_text(match["text"], choices)
    return [position for position in by_letter if position in by_text]


def _as_index(key: str) -> int | None:
    match = _INDEX.fullmatch(key)
    return int(match[1]) if match else None


def _meaning(key: str, choices: Choices, notation: _Notation) -> str:
    """The letters of the options that `key` names in one notation. Empty if it names none."""
    positions = notation(key, choices)
    return "".join(LETTERS[at] for at in positions if 0 <= at < len(choices.texts))


def _fitting_every_key(notations: dict[str, _Notation], keys: Sequence[_SingleKey]) -> dict[str, _Notation]:
    """The notations in which each of the keys names an option."""
    fitting = dict(notations)
    for key in keys:
        choices = key.source.choices
        still_fitting = {}
        for name, notation in fitting.items():
            if _meaning(key.text, choices, notation):
                still_fitting[name] = notation
        # A key that names nothing at all is a fault of its row, and must not put the others in doubt.
        if still_fitting or any(_meaning(key.text, choices, notation) for notation in notations.values()):
            fitting = still_fitting
    return fitting


def _split_key(text: str, choices: Choices) -> list[str]:
    """The single keys in "A, C", "AC" or "[0, 2]". Any other text, such as an option's own, is one key."""
    if len(text) == 1 or _with_text(text, choices):
        return [text]

    # Letters that are run together must be in order, or any word in capitals would be taken for some.
    if _CAPITALS.fullmatch(text) and list(text) == sorted(set(text)):
        parts = list(text)
    else:
        parts = [part for part in _BETWEEN_KEYS.split(text) if part]

    # Beside the options 1.2 and 1.5, "1,2" is no pair of indices, though "[1, 2]" is.
    has_numeric_option = any(_LOOKS_NUMERIC.fullmatch(option) for option in choices.texts)
    may_be_indices = text.startswith("[") or not has_numeric_option
    for part in parts:
        is_index = may_be_indices and _as_index(part) is not None
        if not is_index and not _by_letter(part, choices):
            return [text]
    return parts or [text]


def _infer_count_from(keys: Sequence[_SingleKey]) -> int:
    """Whether a suite's indices count from 0 or from 1.

    An index of 0 shows the one, and an index that equals the number of options shows the other. With neither,
    they count from 0, as most data sets do. But the suite is refused if something suggests 1.
    """
    indices: list[tuple[int, AnswerKey]] = []
    some_key_is_zero = False
    for key in keys:
        number = _as_index(key.text)
        if number is None or key.source.choices.first_label is not None:
            continue
        if number == 0:
            some_key_is_zero = True
        # A number that is also an option's text may be no index, so it is weaker evidence.
        if not _with_text(key.text, key.source.choices):
            indices.append((number, key.source))

    if not indices or any(index == 0 for index, _ in indices):
        return 0
    if any(index == len(source.choices.texts) for index, source in indices):
        return 1
    if some_key_is_zero:
        return 0

    # Counted from 0, many keys would seldom all miss the first option.
    chance_of_no_zero = prod(1 - 1 / len(source.choices.texts) for _, source in indices)
    # Among keys that are letters, numbers tend to be the options' labels 1, 2, 3, as in ARC.
    if chance_of_no_zero < _TOO_UNLIKELY or any(_is_only_a_letter(key) for key in keys):
        index, source = indices[0]
        raise Misuse(
            f"{source.place}: the answer {index} could be counted from 0 or from 1, and no other row shows "
            "which. Set count_from = 0 or count_from = 1 in the suite."
        )
    return 0


def _is_only_a_letter(key: _SingleKey) -> bool:
    choices = key.source.choices
    return bool(_by_letter(key.text, choices)) and not _with_text(key.text, choices)
