"""Reading and writing whole files."""

import json
import os
import unicodedata
from pathlib import Path

from pytest_modeleval.errors import Misuse


def shown(path: Path | str) -> str:
    """A path as messages and stored runs give it: relative, with forward slashes."""
    return Path(os.path.relpath(path)).as_posix()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    """A user's file, as Unicode, with LF line ends."""
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Misuse(
            f"{shown(path)}, line {line}: byte {data[error.start]:#x} is not UTF-8. Save the file as UTF-8."
        ) from None


def odd_character(found: str) -> str | None:
    """Advice where a parser stopped at a character that only looks like a space, a quote or a dash."""
    if not found or found.isascii() or unicodedata.category(found) not in ("Zs", "Cf", "Pi", "Pf", "Pd"):
        return None
    name = unicodedata.name(found).lower()
    return f"It has a {name} (U+{ord(found):04X}) there. Retype that with plain spaces and straight quotes."


def encode(text: str) -> bytes:
    """UTF-8. A lone surrogate becomes `\\ud83d`, which inside JSON reads back as itself."""
    return text.encode("utf-8", "backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a crash leaves the old one or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(encode(text))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
