"""The three ways things go wrong, and helpers for wording their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class Misuse(Exception):
    """Bad input. The message names the place, the value and the way out. Exit status 4."""


class ModelError(Exception):
    """One request got no reply. Its item is an error, and the run goes on."""


class RunStopped(Exception):
    """No further request can succeed. The run ends as incomplete."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence for an unknown name. It suggests the closest known name or, if none is close, lists them."""
    names = sorted(known)
    close_matches = get_close_matches(name.lower(), names, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]!r}?"
    return f"Known: {', '.join(names) or 'none'}."


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, and a count of the rest: "7, 12, 31 and 206 more"."""
    all_names = list(names)
    text = ", ".join(all_names[:limit])
    if len(all_names) > limit:
        text += f" and {len(all_names) - limit} more"
    return text


def excerpt(text: str, limit: int = 200) -> str:
    """The text in at most `limit` characters. If it had to be cut, the last three are dots."""
    if len(text) <= limit:
        return text
    return text[: limit - len("...")] + "..."


def brief(value: object, limit: int = 80) -> str:
    """A value as a message quotes it: its `repr`, cut if long."""
    return excerpt(repr(value), limit)


def describe(error: BaseException) -> str:
    """An exception as text, without a traceback. Only the three above are clear without their type's name."""
    if isinstance(error, Misuse | ModelError | RunStopped):
        return str(error)
    return f"{type(error).__name__}: {error}"
