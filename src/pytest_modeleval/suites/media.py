"""Finds images, sound and video in a suite's rows and messages.

A model is given only text. A question about a picture would be asked without it, and the scores would look
like any others. So such rows are refused. It is the value that gives a column away: one named `image` may as
well hold the name of a container image.
"""

import re
from typing import Any

_KINDS = ("image", "audio", "video")
_PART_TYPE = re.compile(r"(?:input_)?(image|audio|video|file|document)(?:_\w+)?")
"""The `type` of a part of a message: `image`, `image_url`, `input_audio` and the like."""

_EMBEDDED_STARTS = (
    *(f"data:{kind}/" for kind in _KINDS),
    # JPEG, PNG, GIF, and WebP or WAV, in base64
    *("/9j/", "iVBORw0KGgo", "R0lGOD", "UklGR"),
    # What pandas writes into a spreadsheet for a value of `datasets`
    *("{'bytes': ", "<PIL."),
)
_EMBEDDED_KEYS = ({"bytes", "path"}, {"src", "height", "width"}, {"array", "sampling_rate"})
"""Of media as `datasets` stores them, of an image as its viewer exports it, and of a decoded sound."""
_MEDIA_COLUMN = re.compile(
    r"(?:\A|_)(?:image|img|picture|photo|figure|screenshot|frame|audio|video|media)s?(?:_|\d|\Z)|\Afile_name\Z"
)
"""`file_name` is the column in which the hub's folders of images name each file."""
_FILE_OR_ADDRESS = re.compile(
    r"""\.(?:png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|m4a|mp4|mov|webm|avi|mkv)["'\]\s]*\Z"""
    r"""|\A["'\[\s]*https?://""",
    re.IGNORECASE,
)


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
            if any(entry.keys() >= keys for keys in _EMBEDDED_KEYS):
                return True
            if "role" in entry and media_part(entry):
                return True
    return False


def names_media(column: str, value: Any) -> bool:
    """Whether a column that is named for media holds a file's name or an address."""
    if not _MEDIA_COLUMN.search(column):
        return False
    entries = value if isinstance(value, list) else [value]
    return any(isinstance(entry, str) and _FILE_OR_ADDRESS.search(entry) for entry in entries)
