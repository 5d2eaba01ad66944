"""Lists of phrases that a suite can replace with its own."""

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
"""The phrases, or the name of a file with one on each line."""

_LETTER = rf"[^\W_{IDEOGRAPHS}]"
_EDGE = f"(?:(?<!{_LETTER})|(?!{_LETTER}))"
# Emphasis and a wrapped line may come between two words; a new paragraph may not.
_GAP = r"(?!\n\n)[\s*_]++"


def listed(phrases: list[str] | str, folder: Path | None) -> list[str]:
    if isinstance(phrases, str):
        lines = (line.strip() for line in read_text((folder or Path()) / phrases).split("\n"))
        phrases = [line for line in lines if line and not line.startswith("#")]
    return accepted([phrase.strip() for phrase in phrases], "list of `phrases`")


def fingerprint(options: Mapping[str, Any], folder: Path) -> str:
    """A digest of the phrases that a metric's file holds, since its name says nothing of them."""
    if not isinstance(name := options.get("phrases"), str):
        return ""
    try:
        return digest(listed(name, folder))
    except ValueError:
        raise Misuse(f"{name}: holds no phrases. Write one on each line.") from None


def find(text: str, phrases: Sequence[str]) -> list[tuple[int, int]]:
    """The start and end of each phrase in `text`, as whole words in any case. None overlap."""
    return [found.span() for found in _pattern(tuple(phrases)).finditer(text)]


@lru_cache(maxsize=32)
def _pattern(phrases: tuple[str, ...]) -> re.Pattern[str]:
    sources = (
        _GAP.join(re.sub("['’]", "['’]", re.escape(word)) for word in phrase.split())
        for phrase in sorted(phrases, key=len, reverse=True)
    )
    initials = re.escape("".join(sorted({phrase[0] for phrase in phrases})) + "'’")
    return re.compile(f"(?i:(?=[{initials}])){_EDGE}(?i:{'|'.join(sources)}){_EDGE}")
