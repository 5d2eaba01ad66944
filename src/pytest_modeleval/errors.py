"""The three ways things go wrong, and helpers for wording them."""

from collections.abc import Iterable
from difflib import get_close_matches


class Misuse(Exception):
    """Bad input. The message names the place, the value and the way out. Exit status 4."""


class ModelError(Exception):
    """One request got no reply. Its item is an error, and the run goes on."""


class RunStopped(Exception):
    """No further request can succeed. The run ends as incomplete."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = sorted(known)
    close = get_close_matches(name.lower(), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(names) or 'none'}."


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names: "7, 12, 31 and 206 more"."""
    listed = list(names)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def excerpt(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def brief(value: object, limit: int = 80) -> str:
    """A value as a message quotes it: escaped, and cut if long."""
    return excerpt(repr(value), limit)


def describe(error: BaseException) -> str:
    """An exception in one message, without a traceback."""
    ours = isinstance(error, Misuse | ModelError | RunStopped)
    return str(error) if ours else f"{type(error).__name__}: {error}"
