"""Reads a column of labels from a user's table, in whatever way its raters and its tools spelled them.

Each cell is reduced to a *class*, so that two spellings of one label are equal:

    cell                               class
    TRUE, Pass, y, "Yes, it is.", 1    yes
    2.0                                2
    Partly                             partly
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.labels.agreement import NO, YES, yes_or_no
from pytest_modeleval.records import column_name
from pytest_modeleval.scorers.judges.verdicts import opening_verdict
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows

YES_WORDS = ("yes", "y", "true", "pass", "correct")
NO_WORDS = ("no", "n", "false", "fail", "incorrect")
BINARY_DIGITS = {"1": YES, "0": NO}

BLANK = ""
"""The class of an empty cell."""
LONGEST_CLASS = 3
"""In words. Among yeses and noes, anything longer is a sentence whose verdict could not be read."""

_NUMBER = re.compile(r"-?[\d.,]+")
_WHOLE_NUMBER_WITH_ZEROS = re.compile(r"^(-?\d+)[.,]0+$")
"""Such as `2.0` or `-1,00`."""
_ID_SAVED_AS_FLOAT = re.compile(r"^(\d+)\.0$")


@dataclass(frozen=True)
class LabelColumn:
    """A table, and the name of its column of labels."""

    path: Path
    name: str
    rows: list[Located]

    def __str__(self) -> str:
        return f"{shown(self.path)}:{self.name}"


def read_column(argument: str) -> LabelColumn:
    """Read the labels that a command's FILE:COLUMN names."""
    path, name = _split_argument(argument)
    rows = read_rows(path)
    if not rows:
        raise Misuse(f"{shown(path)}: has no rows. Name a file of labels.")
    known = column_names(rows)
    if column_name(name) not in known:
        raise Misuse(f"{shown(path)}: has no column {name!r}. {nearest(name, known)}")
    return LabelColumn(path, column_name(name), rows)


def _split_argument(argument: str) -> tuple[Path, str]:
    """Either part may hold a colon. So split at the first that follows a file's name, or else at the last."""
    colons = [position for position, character in enumerate(argument) if character == ":"]
    if not colons:
        raise Misuse(f"{brief(argument)} names no column. Write FILE:COLUMN.")
    colon = next((colon for colon in colons if Path(argument[:colon]).is_file()), colons[-1])
    return Path(argument[:colon]), argument[colon + 1 :]


def column_names(rows: Sequence[Located]) -> list[str]:
    """The columns that any row has, in the order in which they first appear."""
    names: dict[str, None] = {}
    for row in rows:
        names |= dict.fromkeys(row.row)
    return list(names)


def cell(row: Located, name: str) -> str:
    """A cell's text, with single spaces between its words. It is empty if the row has no such value."""
    value = row.row.get(name)
    return "" if value is None else " ".join(str(value).split())


def key_cell(row: Located, name: str) -> str:
    """A cell's text, for matching rows. Tools that save a table add or drop quotes, and write 7 as 7.0."""
    return _ID_SAVED_AS_FLOAT.sub(r"\1", cell(row, name).replace('"', ""))


def class_of(text: str) -> str:
    """The class of one cell. 1 and 0 stay as they are, since only their whole column says what they mean."""
    text = _WHOLE_NUMBER_WITH_ZEROS.sub(r"\1", text.casefold())
    verdict = opening_verdict(text)
    if verdict is not None:
        return yes_or_no(verdict)
    word = text.strip(".*")
    if word in YES_WORDS:
        return YES
    if word in NO_WORDS:
        return NO
    return text


Classes = list[str | None]
"""The class of each row of a column. None stands for a sentence whose verdict could not be read."""


def classes_of(*columns: LabelColumn) -> list[Classes]:
    """The classes of each column. Columns to be compared are read together, to agree on what 1 means."""
    by_column = []
    for column in columns:
        by_column.append([class_of(cell(row, column.name)) for row in column.rows])
    # On a scale from 0 to 2, 1 is not yes.
    if not any(_is_scale(classes) for classes in by_column):
        by_column = [_with_digits_as_words(classes) for classes in by_column]
    return [_without_sentences(classes) for classes in by_column]


def _is_scale(classes: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(label) and label not in BINARY_DIGITS for label in classes)


def _with_digits_as_words(classes: Sequence[str]) -> list[str]:
    return [BINARY_DIGITS.get(label, label) for label in classes]


def _without_sentences(classes: Sequence[str]) -> Classes:
    if YES not in classes and NO not in classes:
        return list(classes)
    return [None if len(label.split(" ")) > LONGEST_CLASS else label for label in classes]
