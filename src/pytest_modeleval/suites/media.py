"""Finds images, sound and video in a suite's rows and messages.

A model is given only text. A question about a picture would be asked without it, and the scores would look
like any others. So such rows are refused. It is the value that gives a column away: one named `image` may as
well hold the name of a container image.
"""

import re
from collections.abc import Iterator
from typing import Any

from pytest_modeleval.records import from_cell

_KINDS = ("image", "audio", "video")
_PART_TYPE = re.compile(r"(?:input_)?(image|audio|video|file|document)(?:_\w+)?")
"""The `type` of a part of a message: `image`, `image_url`, `input_audio` and the like."""

_EMBEDDED_STARTS = (
    *(f"data:{kind}/" for kind in _KINDS),
    # JPEG, PNG, GIF, and WebP or WAV, in base64
    *("/9j/", "iVBORw0KGgo", "R0lGOD", "UklGR"),
    # What pandas writes into a spreadsheet for a value of `datasets`, and for a PNG's or a JPEG's bytes
    *("{'bytes': ", "<PIL.", r"b'\x89PNG", r"b'\xff\xd8\xff"),
)
_EMBEDDED_KEYS = ({"src", "height", "width"}, {"array", "sampling_rate"}, {"array", "sampling_rate", "path"})
"""Of an image as the viewer of `datasets` exports it, and of a decoded sound."""

_MEDIUM = r"(?:image|img|picture|photo|screenshot|audio|video)s?"
_MEDIA_COLUMN = re.compile(rf"(?:\A|_){_MEDIUM}(?:_|\d|url|uri|path|file|\Z)")
_FILE_COLUMN = re.compile(r"(?:\A|_)(?:figure|chart|diagram|frame|media)s?(?:_|\d|\Z)|\Afile_?name\Z")
"""These often hold other things, such as an article's address. The hub's image folders use `file_name`."""
_MEDIA_FILE = re.compile(
    r"\.(?:png|jpe?g|gif|webp|bmp|tiff?|svg|heic|avif|wav|mp3|flac|ogg|opus|m4a|aac|mp4|mov|webm|avi|mkv)"
    r"""(?:\?\S*)?["'\]\s]*\Z""",
    re.IGNORECASE,
)
_ADDRESS_OR_BASE64 = re.compile(r"""["'\[\s]*(?:(?:https?|s3|gs)://|[A-Za-z0-9+/]{200})""")


def media_part(value: Any) -> str | None:
    """The kind of the first thing other than text in a message, a part of one, or a list of either."""
    entries = value if isinstance(value, list) else [value]
    for entry in entries:
        if not isinstance(entry, dict):
            continue
        content = entry.get("content")
        for piece in [entry, *content] if isinstance(content, list) else [entry]:
            if isinstance(piece, dict) and (kind := _kind_of(piece)):
                return kind
    return None


def _kind_of(piece: dict[str, Any]) -> str | None:
    """Of a part, or of a message that has its images beside its text, as Ollama's do."""
    if match := _PART_TYPE.fullmatch(str(piece.get("type"))):
        return match[1]
    for kind in _KINDS:
        if piece.get(kind) or piece.get(f"{kind}s") or piece.get(f"{kind}_url"):
            return kind
    return None


def embeds_media(value: Any) -> bool:
    """Whether a row's value, or any in a list, is an image, a sound or a video itself."""
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, str) and entry.startswith(_EMBEDDED_STARTS):
            return True
        if isinstance(entry, dict):
            # `datasets` stores media as `bytes` and a `path`. Another file may have its size under that name.
            is_stored = {"bytes", "path"} <= entry.keys() and isinstance(entry["bytes"], str | None)
            if is_stored or set(entry) in _EMBEDDED_KEYS or ("role" in entry and media_part(entry)):
                return True
    return False


def names_media(column: str, value: Any) -> bool:
    """Whether a column that is named for media holds, at any depth, a file, its name or its address."""
    is_named_for_media = bool(_MEDIA_COLUMN.search(column))
    if not (is_named_for_media or _FILE_COLUMN.search(column)):
        return False
    for text in _texts_in(from_cell(value)):
        if _MEDIA_FILE.search(text) or (is_named_for_media and _ADDRESS_OR_BASE64.match(text)):
            return True
    return False


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(part)
