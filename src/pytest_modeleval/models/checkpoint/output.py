"""Turns the tokens of a reply into text as they come, and notices when a stop string is complete.

Decoding and searching the whole reply after every token would take quadratic time, so `Output` does both on
the last few tokens only. A reply that has no stop strings is not decoded until it ends.

Decoding. A token cannot be decoded alone: tokenizers treat the start of a text specially, and one character
may span several tokens. So new tokens are *pending* until their text ends in a whole character. They are
decoded after the tokens that were settled last, whose own text is then cut off the front.

Stop strings. One inside reasoning does not count, and only `find_stop`, on the whole text, can tell for
sure. That search runs only when a stop string shows in the recent text, and the reply is not already known to
be inside reasoning, or in the blank lines that follow it.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_modeleval.reasoning import Tags, find_stop, is_unclosed, markups, reasoning_in

_HALF_A_CHARACTER = "\ufffd"
"""What a tokenizer decodes the bytes of an incomplete character to."""

_MOST_PENDING = 64
"""A model may write bytes that never make a character. After so many tokens, they are settled anyway."""

_CHARACTERS_AFTER_TAG = 2
"""It takes so many characters after a reasoning tag to tell whether the tag is only mentioned."""


class FinishedOutput(NamedTuple):
    text: str
    """Up to the first stop string."""
    token_ends: list[int]
    """The length of `text` after each token."""
    stopped: bool
    """Whether there was a stop string."""


class Output:
    """The text of one reply, as it grows."""

    def __init__(
        self,
        decode: Callable[[tuple[int, ...]], str],
        hidden: Container[int],
        stop: Sequence[str],
        before: Sequence[int] = (),
        *,
        opening: str = "",
        markup: Mapping[str, Any] | None = None,
        in_tool_loop: bool = False,
    ) -> None:
        """
        `hidden` are the tokens that add no text. `before` are the prompt's last tokens, if the reply goes on
        from its text. `opening` is the tag with which the prompt opened reasoning, if it did; the text begins
        with it. `markup` holds the fields of a `Reply` that say how reasoning and tool calls are written.
        """
        self._markup = markup or {}
        self._in_tool_loop = in_tool_loop
        self._decode = decode
        self._hidden = hidden
        self._stop = stop

        # Decoding
        self._undecoded: list[int | None] = []
        """Where there are no stop strings, the tokens wait here. None is one that adds no text."""
        self._settled_pieces = [opening]
        self._settled_length = len(opening)
        self._token_ends: list[int] = []
        self._pending: tuple[int, ...] = ()
        self._pending_text = ""
        self._context = tuple(token for token in before if token not in hidden)
        """The tokens after which the pending ones are decoded."""
        while _HALF_A_CHARACTER in decode(self._context):
            # Half a character would spoil the bytes that follow it.
            self._context = self._context[1:]
        self._context_length = len(decode(self._context))

        # Stop strings
        self._given_tags: list[Tags] = [self._markup.get("reasoning_tags"), self._markup.get("template_tags")]
        all_markups = markups(*self._given_tags)
        self._opening_tags = tuple(markup.open for markup in all_markups)
        self._closing_tags = tuple(markup.close for markup in all_markups)
        all_tags = self._opening_tags + self._closing_tags
        self._any_tag = _any_of(all_tags)
        self._any_stop = _any_of(stop)
        self._reach = max(map(len, (*stop, *all_tags))) + _CHARACTERS_AFTER_TAG
        self._head = opening
        """The first `_reach` characters of the settled text, after any leading whitespace."""
        self._tail = ""
        """The last `_reach` characters that were settled."""
        self._in_reasoning = bool(opening)
        """The text was inside reasoning when it was last searched, and no tag has come since."""
        self._in_blank_lines = False
        """The tail was blank when the text was last searched in vain, and still is."""
        self._has_closing_tag = False
        self._search_due = False

    @property
    def markup(self) -> Mapping[str, Any]:
        """The fields of a `Reply` that say how the text is read and, in a tool loop, given back."""
        if self._in_tool_loop and (reasoning := reasoning_in(self.finish().text, *self._given_tags)):
            return {**self._markup, "reasoning_fields": {"reasoning_content": reasoning}}
        return self._markup

    def add(self, token: int) -> bool:
        """Take the next token, and say whether it completes a stop string."""
        if token in self._hidden:
            self.skip()
            return False
        if not self._stop:
            self._undecoded.append(token)
            return False

        new_text = self._decode_next(token)
        head, tail = self._head + new_text, self._tail + new_text
        if not self._pending:
            piece = self._settled_pieces[-1]
            self._tail = (self._tail + piece)[-self._reach :]
            if len(self._head) < self._reach:
                self._head = (self._head + piece).lstrip()[: self._reach]

        if self._in_blank_lines and tail.isspace():
            return False
        self._in_blank_lines = False
        near_a_tag = self._any_tag.search(tail) is not None
        if near_a_tag:
            self._in_reasoning = False
            self._has_closing_tag = self._has_closing_tag or any(tag in tail for tag in self._closing_tags)
        if not self._in_reasoning and self._any_stop.search(tail):
            self._search_due = True
        return self._search_due and self._search(head.lstrip(), tail, near_a_tag)

    def skip(self) -> None:
        """Count a token that adds no text."""
        if self._stop:
            self._repeat_token_end()
        else:
            self._undecoded.append(None)

    def finish(self) -> FinishedOutput:
        for token in self._undecoded:
            if token is None:
                self._repeat_token_end()
            else:
                self._decode_next(token)
        self._undecoded.clear()

        text = self._text()
        stop_offset = find_stop(text, self._stop, *self._given_tags)
        text = text[:stop_offset]
        length = len(text)
        token_ends = [end if end < length else length for end in self._token_ends[:-1]]
        # The last token takes whatever is left, even half a character.
        token_ends.append(length)
        return FinishedOutput(text, token_ends, stopped=stop_offset is not None)

    def _decode_next(self, token: int) -> str:
        """Add a token to the pending ones, and return their text as far as it is whole characters."""
        pending = (*self._pending, token)
        text = self._decode(self._context + pending)[self._context_length :]
        whole_text = text.rstrip(_HALF_A_CHARACTER)
        self._token_ends.append(self._settled_length + len(whole_text))
        if whole_text != text and len(pending) < _MOST_PENDING:
            self._pending, self._pending_text = pending, text
            return whole_text

        # Their text is final, and they become the context for the next.
        self._settled_pieces.append(text)
        self._settled_length += len(text)
        self._context = pending
        self._context_length = len(self._decode(pending))
        self._pending, self._pending_text = (), ""
        return whole_text

    def _repeat_token_end(self) -> None:
        self._token_ends.append(self._token_ends[-1] if self._token_ends else self._settled_length)

    def _text(self) -> str:
        return "".join(self._settled_pieces) + self._pending_text

    def _search(self, head: str, tail: str, near_a_tag: bool) -> bool:
        """Whether a stop string that has shown in the tail counts. `head` is how the text begins."""
        # Blank lines before reasoning are no stop. So wait while the text may yet become an opening tag.
        if any(tag != head and tag.startswith(head) for tag in self._opening_tags):
            return False
        self._search_due = False
        if head.startswith(self._opening_tags) and not self._has_closing_tag:
            # A tag at the very start cannot be quoted or only mentioned, so all of the text is reasoning.
            self._in_reasoning = not near_a_tag
            return False

        text = self._text()
        if find_stop(text, self._stop, *self._given_tags) is not None:
            return True
        self._in_reasoning = not near_a_tag and is_unclosed(text, *self._given_tags)
        self._in_blank_lines = tail.isspace()
        return False


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)))
