"""Reads and writes whole files, with errors that tell the user what to do."""

import glob
import json
import os
import unicodedata
from pathlib import Path

from pytest_modeleval.errors import Misuse

LOOK_ALIKE_CATEGORIES = ("Zs", "Cf", "Pi", "Pf", "Pd")
"""Unicode's categories of spaces, invisible format characters, opening and closing quotes, and dashes."""


def shown(path: Path | str) -> str:
    """A path as messages and stored runs give it: relative, with forward slashes."""
    return Path(os.path.relpath(path)).as_posix()


def read_bytes(path: Path) -> bytes:
    """A user's file. Raises `Misuse` if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    """A user's file as text, with LF line ends. It may be UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Misuse(
            f"{shown(path)}, line {line}: byte {data[error.start]:#x} is not UTF-8. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def odd_character(character: str) -> str | None:
    """Advice where a parser stopped at a character that only looks like a space, a quote or a dash."""
    if not character or character.isascii() or unicodedata.category(character) not in LOOK_ALIKE_CATEGORIES:
        return None
    name = unicodedata.name(character).lower()
    code_point = f"U+{ord(character):04X}"
    return f"It has a {name} ({code_point}) there. Retype that with plain spaces and straight quotes."


def encode(text: str) -> bytes:
    """The text as UTF-8. A lone surrogate becomes an escape, `\\ud83d`, which JSON reads back as it was."""
    return text.encode("utf-8", "backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a crash leaves the old one or the new one.

    A process that is killed while it writes leaves a hidden draft. The next write of that file removes it.
    """
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.draft"):
        abandoned.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(encode(text))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
