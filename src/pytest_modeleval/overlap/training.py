"""Streams a training file as text, in pieces of bounded size, however long a line is.

JSON is not parsed, as that would need a whole line in memory. Every string in it is training text, whatever
its key, so only its escapes are undone. Any chat format is then read, and a broken line hides nothing. Two
control characters keep what later steps need of its structure. With ␟ for `STRING_EDGE` and ␋ for
`INNER_BREAK`, a line of JSONL becomes:

    {␟text␟: ␟Café "Zoë"␋is closed␟}
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown

PIECE_CHARACTERS = 1 << 18
STRING_EDGE = "\x1f"
"""Stands for the quote at either end of a JSON string."""
INNER_BREAK = "\x0b"
"""Stands for a line break inside a JSON string, so that `\\n` counts the file's own lines."""

_GZIP_MAGIC = b"\x1f\x8b"
_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
# An object's first key, perhaps inside a list: [{"
_OPENS_AS_JSON = re.compile(r'[\s\[]*+\{\s*+"')

# An escape at the end of a piece, which the next piece may continue.
_UNFINISHED_ESCAPE = re.compile(
    r"""
    (?: \\u[dD][89abAB].. )?              # the first half of a surrogate pair
    (?: \\ (?: u[0-9a-fA-F]{0,3} )? )?    # a backslash, or \u with too few digits
    \Z
    """,
    re.VERBOSE,
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
# A backslash that opens none of JSON's escapes.
_BAD_ESCAPE = re.compile(r'\\(?![bfnrt/"]|u[0-9a-fA-F]{4})')
_LINE_BREAK_ESCAPE = re.compile(r"\\(?:n|u000[aA])")
# One or more \uXXXX. The first stands apart, as a pattern that opens with a literal is searched far faster.
_UNICODE_ESCAPES = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")

# A key that holds a list of numbers, or a list of such lists: "input_ids": [1
_TOKEN_IDS = re.compile(r'"(?:input_ids|token_ids|tokens)"\s*+:\s*+\[[\s\[]*+\d')
_PROSE = re.compile(
    r"""
    (?: [^\W\d_] [,.]? [ ] [^\W\d_] [^ \x1f]{0,40}? ){4}   # five words in one string: four gaps amid letters
    | [^\x00-\x7f]{8}                                      # or eight characters of a script without spaces
    """,
    re.VERBOSE,
)
# The end of a string that is a value, and not a key, as no colon follows it.
_STRING_VALUE = re.compile(rf"{STRING_EDGE}[ \t]*+(?:[,}}\]\n]|\Z)")
_NOT_BLANK = re.compile(r"\S")


def require_files(paths: Sequence[Path]) -> None:
    """Refuse a wrong name now, not after hours spent on the files before it."""
    if not paths:
        raise Misuse("no training files are named. Name at least one.")
    for path in paths:
        # Not is_file(), which would refuse a pipe.
        if not path.exists() or path.is_dir():
            raise Misuse(f"{shown(path)}: not a file. Check the path; for a folder, name the files in it.")


def pieces(path: Path) -> Iterator[str]:
    """The text of a file, in at least one piece. A file with no text is refused: it would pass any check."""
    name = shown(path)
    later_pieces = _decoded(path)
    first_piece = next(later_pieces, "")
    if first_piece.startswith("version https://git-lfs"):
        raise Misuse(f"{name}: is a Git LFS pointer, not the data. Run: git lfs pull")

    stream: Iterator[str] = chain([first_piece], later_pieces)
    is_json = _is_json(path, first_piece)
    if is_json:
        stream = _undo_json_escapes(stream)

    sign_of_text = _sign_of_text(first_piece, is_json)
    has_text = False
    for piece in _undo_unicode_escapes(stream):
        if not has_text and sign_of_text.search(piece):
            has_text = True
        yield piece
    if not has_text:
        raise Misuse(f"{name}: holds no text. Give the training data as text, not as token ids.")


def _is_json(path: Path, first_piece: str) -> bool:
    # The last two suffixes, to allow for .jsonl.gz.
    if any(suffix.lower() in _JSON_SUFFIXES for suffix in path.suffixes[-2:]):
        return True
    return _OPENS_AS_JSON.match(first_piece) is not None


def _sign_of_text(first_piece: str, is_json: bool) -> re.Pattern[str]:
    """What shows that a file of this kind holds any text."""
    if _TOKEN_IDS.search(first_piece):
        # Beside token ids, a short string is a label and not the text.
        return _PROSE
    return _STRING_VALUE if is_json else _NOT_BLANK


def _decoded(path: Path) -> Iterator[str]:
    """The file's characters, unzipped and with LF line ends. It never seeks, so the file may be a pipe."""
    name = shown(path)
    line = 1
    try:
        with path.open("rb") as file:
            is_gzip = file.peek(2)[:2] == _GZIP_MAGIC
            data = gzip.GzipFile(fileobj=file) if is_gzip else file
            encoding = json.detect_encoding(data.peek(4)[:4])
            # Bad bytes are let through as lone surrogates, on which encode() then fails. Unlike the
            # decoder's own error, that gives their position in the piece, and so their line.
            text = io.TextIOWrapper(data, encoding, errors="surrogateescape")
            while piece := text.read(PIECE_CHARACTERS):
                if not piece.isascii():
                    piece.encode()
                line += piece.count("\n")
                yield piece
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += error.object.count("\n", 0, error.start)
        raise Misuse(
            f"{name}, line {line}: holds bytes that are not UTF-8. "
            "Give JSONL or text, as UTF-8, plain or gzipped."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Misuse(f"{name}: the gzip data is damaged or cut short: {error}. Copy it again.") from None
    except OSError as error:
        raise Misuse(f"{name}: cannot be read: {error.strerror}. Check the path.") from None


def _split_off_unfinished_escape(text: str) -> tuple[str, str]:
    """`text` in two, the second part being an escape that the next piece may continue, or empty."""
    escape = _UNFINISHED_ESCAPE.search(text, max(len(text) - _LONGEST_ESCAPE, 0))
    if escape is None:
        return text, ""
    return text[: escape.start()], escape[0]


def _undo_json_escapes(stream: Iterator[str]) -> Iterator[str]:
    """Each piece is made into the body of one valid JSON string, so that the fast decoder can do the work."""
    carried = ""
    for piece in stream:
        # Once escaped backslashes are spelt as \u005c, every backslash that is left opens an escape.
        text = (carried + piece).replace("\\\\", "\\u005c")
        text, carried = _split_off_unfinished_escape(text)
        text = _BAD_ESCAPE.sub(" ", text)
        # Likewise for escaped quotes. Every quote that is left is then the edge of a string.
        text = text.replace('\\"', "\\u0022").replace('"', STRING_EDGE)
        text = _LINE_BREAK_ESCAPE.sub(INNER_BREAK, text)
        yield json.loads(f'"{text}"', strict=False)


def _undo_unicode_escapes(stream: Iterator[str]) -> Iterator[str]:
    """Undoes the `\\u` escapes of JSON that was itself stored as text, in a JSON string or a CSV cell."""
    carried = ""
    for piece in stream:
        text, carried = _split_off_unfinished_escape(carried + piece)
        yield _UNICODE_ESCAPES.sub(_escaped_characters, text)
    if carried:
        yield carried


def _escaped_characters(escapes: re.Match[str]) -> str:
    characters: str = json.loads(f'"{escapes[0]}"')
    return characters.replace("\n", INNER_BREAK)
