"""Turns the tokens of a reply into text as they come, and notices when a stop string is complete.

Decoding and searching the whole reply after every token would take quadratic time, so `Output` does both on
the last few tokens only.

Decoding. A token cannot be decoded alone: tokenizers treat the start of a text specially, and one character
may span several tokens. So new tokens are *pending* until their text ends in a whole character. They are
decoded after the tokens that were settled last, whose own text is then cut off the front.

Stop strings. One inside reasoning does not count, and only `find_stop`, on the whole text, can tell for
sure. That search runs only when a stop string shows in the recent text, and the reply is not already known to
be inside reasoning.
"""

from collections.abc import Callable, Container, Mapping, Sequence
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
        decode: Callable[[list[int]], str],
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
        self._settled_pieces = [opening]
        self._settled_length = len(opening)
        self._token_ends: list[int] = []
        self._pending: list[int] = []
        self._pending_text = ""
        self._context = [token for token in before if token not in hidden]
        """The tokens after which the pending ones are decoded."""
        while _HALF_A_CHARACTER in decode(self._context):
            # Half a character would spoil the bytes that follow it.
            del self._context[0]
        self._context_length = len(decode(self._context))

        # Stop strings
        self._given_tags: list[Tags] = [self._markup.get("reasoning_tags"), self._markup.get("template_tags")]
        all_markups = markups(*self._given_tags)
        self._opening_tags = [markup.open for markup in all_markups]
        self._all_tags = self._opening_tags + [markup.close for markup in all_markups]
        self._reach = max(map(len, (*stop, *self._all_tags))) + _CHARACTERS_AFTER_TAG
        self._head = opening
        """The first `_reach` characters of the settled text, after any leading whitespace."""
        self._tail = ""
        """The last `_reach` characters that were settled."""
        self._in_reasoning = bool(opening)
        """The text was inside reasoning when it was last searched, and no tag has come since."""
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
        self._pending.append(token)
        self._pending_text = self._decode(self._context + self._pending)[self._context_length :]
        new_text = self._pending_text.rstrip(_HALF_A_CHARACTER)
        self._token_ends.append(self._settled_length + len(new_text))
        head = (self._head + new_text).lstrip()
        tail = self._tail + new_text
        if new_text == self._pending_text or len(self._pending) >= _MOST_PENDING:
            self._settle()
        if not self._stop:
            return False

        near_a_tag = any(tag in tail for tag in self._all_tags)
        if near_a_tag:
            self._in_reasoning = False
        if not self._in_reasoning and any(stop in tail for stop in self._stop):
            self._search_due = True
        if not self._search_due:
            return False
        # Blank lines before reasoning are no stop. So wait while the text may yet become an opening tag.
        if any(tag != head and tag.startswith(head) for tag in self._opening_tags):
            return False

        text = self._text()
        self._search_due = False
        self._in_reasoning = not near_a_tag and is_unclosed(text, *self._given_tags)
        return find_stop(text, self._stop, *self._given_tags) is not None

    def skip(self) -> None:
        """Count a token that adds no text."""
        self._token_ends.append(self._token_ends[-1] if self._token_ends else self._settled_length)

    def finish(self) -> FinishedOutput:
        text = self._text()
        stop_offset = find_stop(text, self._stop, *self._given_tags)
        text = text[:stop_offset]
        token_ends = [min(end, len(text)) for end in self._token_ends[:-1]]
        # The last token takes whatever is left, even half a character.
        token_ends.append(len(text))
        return FinishedOutput(text, token_ends, stopped=stop_offset is not None)

    def _text(self) -> str:
        return "".join(self._settled_pieces) + self._pending_text

    def _settle(self) -> None:
        """Make the text of the pending tokens final. They become the context for the next."""
        piece = self._pending_text
        self._settled_pieces.append(piece)
        self._settled_length += len(piece)
        self._head = (self._head + piece).lstrip()[: self._reach]
        self._tail = (self._tail + piece)[-self._reach :]
        self._context = self._pending
        self._context_length = len(self._decode(self._context))
        self._pending = []
        self._pending_text = ""
