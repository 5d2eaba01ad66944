"""Multiple choice: lettered options, and answer keys that name one."""

import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase

from pytest_modeleval.errors import Misuse, brief

LETTERS = ascii_uppercase


def lettered(choices: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))


def _as_letter(key: str, choices: Sequence[str]) -> list[int]:
    letter = re.fullmatch(r"\(?([A-Za-z])[).]?", key)
    return [LETTERS.index(letter[1].upper())] if letter else []


def _as_text(key: str, choices: Sequence[str]) -> list[int]:
    return [at for at, choice in enumerate(choices) if choice.strip() == key]


def _as_index(key: str, choices: Sequence[str]) -> list[int]:
    index = re.fullmatch(r"([0-9]{1,2})(\.0)?", key)
    return [int(index[1])] if index else []


Reading = Callable[[str, Sequence[str]], list[int]]
READINGS: dict[str, Reading] = {"a letter": _as_letter, "the text": _as_text, "an index from 0": _as_index}


def answer_letters(rows: Sequence[tuple[str, Sequence[str], Sequence[str]]]) -> list[list[str]]:
    """The letters that the keys of each (place, keys, choices) name.

    "2" may be a text or an index, so a reading that fits the whole suite wins over one that fits a row.
    """

    def read(reading: Reading, key: str, choices: Sequence[str]) -> str:
        return "".join(LETTERS[at] for at in reading(key.strip(), choices) if at < len(choices))

    fitting = {
        name: reading
        for name, reading in READINGS.items()
        if all(read(reading, key, choices) for _, keys, choices in rows for key in keys)
    }

    def letters(place: str, key: str, choices: Sequence[str]) -> str:
        found = {name: at for name, way in (fitting or READINGS).items() if (at := read(way, key, choices))}
        if not found:
            raise Misuse(
                f"{place}: the answer {brief(key)} names none of the {len(choices)} choices. "
                "Give a letter, the text, or an index from 0."
            )
        if len(set(found.values())) > 1:
            ways = " or ".join(f"{name} ({letter})" for name, letter in found.items())
            raise Misuse(
                f"{place}: the answer {brief(key)} could be {ways}. Give letters in brackets, such as (B); "
                "for indices, set answer = \"({{ 'ABCDEFGHIJ'[answer | int] }})\"."
            )
        return next(iter(found.values()))

    return [[at for key in keys for at in letters(place, key, choices)] for place, keys, choices in rows]
