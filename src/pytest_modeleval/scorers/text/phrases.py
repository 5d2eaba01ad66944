"""Finds phrases in a text, and reads the lists of them that a suite gives as the option `phrases`."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_text
from pytest_modeleval.records import digest
from pytest_modeleval.scorers.answer_keys import accepted
from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

Phrases = list[str] | str | None
"""The phrases, or the name of a file with one on each line. None leaves the scorer its own."""

_LETTER_OR_DIGIT = rf"[^\W_{IDEOGRAPHS}]"
# Anywhere but inside a word. Unlike \b, this also holds after "certainly!" and between two ideographs.
_EDGE = f"(?:(?<!{_LETTER_OR_DIGIT})|(?!{_LETTER_OR_DIGIT}))"
# Emphasis and a wrapped line may come between two words. A new paragraph may not.
_GAP = r"(?!\n\n)[\s*_]++"


def read_phrases(phrases: list[str] | str, folder: Path | None) -> list[str]:
    """The option's phrases. A file is looked for in `folder`. Its blank lines and comments are skipped."""
    if isinstance(phrases, str):
        lines = [line.strip() for line in read_text((folder or Path()) / phrases).split("\n")]
        phrases = [line for line in lines if line and not line.startswith("#")]
    return accepted([phrase.strip() for phrase in phrases], "list of `phrases`")


def phrase_file_digest(options: Mapping[str, Any], folder: Path) -> str:
    """A scorer's `prepare`. The fingerprint covers only a file's name, and this adds its content."""
    file = options.get("phrases")
    if not isinstance(file, str):
        return ""
    try:
        return digest(read_phrases(file, folder))
    except ValueError:
        raise Misuse(f"{file}: holds no phrases. Write one on each line.") from None


def find_phrases(text: str, phrases: Sequence[str]) -> list[tuple[int, int]]:
    """The start and end of each phrase in `text`, as whole words in any case. None overlap."""
    return [match.span() for match in _any_of(tuple(phrases)).finditer(text)]


@lru_cache(maxsize=32)
def _any_of(phrases: tuple[str, ...]) -> re.Pattern[str]:
    # Where one phrase starts another, the longer must win.
    alternatives = [_phrase_pattern(phrase) for phrase in sorted(phrases, key=len, reverse=True)]
    # Looking at the first character rules out most positions quickly.
    initials = re.escape("".join(sorted({phrase[0] for phrase in phrases})) + "'’")
    return re.compile(f"(?i:(?=[{initials}])){_EDGE}(?i:{'|'.join(alternatives)}){_EDGE}")


def _phrase_pattern(phrase: str) -> str:
    """Matches the phrase with any gaps between its words, and with either kind of apostrophe."""
    words = [re.sub("['’]", "['’]", re.escape(word)) for word in phrase.split()]
    return _GAP.join(words)
