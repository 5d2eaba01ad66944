"""The text of a reply as it grows, a token at a time."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from pytest_modeleval.reasoning import Tags, find_stop, is_unclosed, markups

_UNFINISHED = "\ufffd"
_MOST_PENDING = 64
_AFTER_A_TAG = 2
"""So many characters after a tag tell whether it is only mentioned."""


class Output:
    """Decodes, and looks for stop strings, in the last few tokens only."""

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        hidden: Container[int],
        stop: Sequence[str],
        before: Sequence[int] = (),
        *,
        opening: str = "",
        markup: Mapping[str, Any] | None = None,
    ) -> None:
        """`opening` is the tag that the prompt ends in. `markup` holds fields for the `Reply`."""
        self.markup = markup or {}
        self._tags: list[Tags] = [self.markup.get(name) for name in ("reasoning_tags", "template_tags")]
        self._openings = [each.open for each in markups(*self._tags)]
        self._marks = [*self._openings, *(each.close for each in markups(*self._tags))]
        self._decode, self._hidden, self._stop = decode, hidden, stop
        self._reach = max(map(len, (*stop, *self._marks))) + _AFTER_A_TAG
        # Tokens decode differently at the start of a text, so each is decoded after those before it.
        self._before = [id for id in before if id not in hidden]
        while _UNFINISHED in decode(self._before):
            # Half a character would spoil the bytes that follow it.
            del self._before[0]
        self._skip = len(decode(self._before))
        self._pending: list[int] = []
        self._pending_text = ""
        self._pieces = [opening]
        self._length = len(opening)
        self._recent = ""
        self._start = opening
        self._reasoning = bool(opening)
        """It was inside reasoning when last searched, and no tag has come since."""
        self._suspect = False
        self._ends: list[int] = []

    def add(self, token: int) -> bool:
        """Take a token, and say whether it completes a stop string."""
        if token in self._hidden:
            return self.skip()
        self._pending.append(token)
        self._pending_text = self._decode(self._before + self._pending)[self._skip :]
        whole = self._pending_text.rstrip(_UNFINISHED)
        self._ends.append(self._length + len(whole))
        recent, start = self._recent + whole, (self._start + whole).lstrip()
        if whole == self._pending_text or len(self._pending) >= _MOST_PENDING:
            self._settle()
        if not self._stop:
            return False
        near_tag = any(mark in recent for mark in self._marks)
        self._reasoning &= not near_tag
        self._suspect |= not self._reasoning and any(text in recent for text in self._stop)
        # Blank lines before reasoning are no stop, and only the next tokens tell whether it follows.
        if not self._suspect or any(tag != start and tag.startswith(start) for tag in self._openings):
            return False
        text = self._text()
        self._suspect, self._reasoning = False, not near_tag and is_unclosed(text, *self._tags)
        return find_stop(text, self._stop, *self._tags) is not None

    def skip(self) -> bool:
        """Count a token that adds no text."""
        self._ends.append(self._ends[-1] if self._ends else self._length)
        return False

    def finish(self) -> tuple[str, list[int], bool]:
        """The text before any stop string, its length after each token, and whether one was found."""
        text = self._text()
        stop = find_stop(text, self._stop, *self._tags)
        text = text[:stop]
        return text, [*(min(end, len(text)) for end in self._ends[:-1]), len(text)], stop is not None

    def _text(self) -> str:
        return "".join(self._pieces) + self._pending_text

    def _settle(self) -> None:
        piece = self._pending_text
        self._pieces.append(piece)
        self._length += len(piece)
        self._recent = (self._recent + piece)[-self._reach :]
        self._start = (self._start + piece).lstrip()[: self._reach]
        self._before, self._pending, self._pending_text = self._pending, [], ""
        self._skip = len(self._decode(self._before))
