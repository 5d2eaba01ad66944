"""Decodes the tokens of a reply in linear time, and notes where in the text each token ends.

A token cannot always be decoded alone: tokenizers treat the start of a text specially, and one character may
span several tokens. So new tokens are *pending* until their text ends in a whole character. They are decoded
after the tokens that were settled last, whose own text is then cut off the front.

Most tokens need none of that. A *plain* token is made of whole characters, and adds the same text after any
other whole character. That text is looked up, which is ten times as fast.
"""

from collections.abc import Callable, Container, Iterable, Sequence

HALF_A_CHARACTER = "\ufffd"
"""What a tokenizer decodes the bytes of an incomplete character to."""

_MOST_PENDING = 64
"""A model may write bytes that never make a character. After so many tokens, they are settled anyway."""

Decode = Callable[[tuple[int, ...]], str]

PlainText = Callable[[int], str]
"""Gives the text that a plain token adds, and an empty one for any other token."""


class GrowingText:
    def __init__(
        self,
        decode: Decode,
        plain_text: PlainText,
        hidden: Container[int],
        before: Sequence[int],
        opening: str,
    ) -> None:
        """`Output` explains the arguments."""
        self._decode = decode
        self._plain_text = plain_text
        self._hidden = hidden
        self._settled_pieces = [opening]
        self._settled_length = len(opening)
        self._pending: tuple[int, ...] = ()
        self.pending_text = ""
        self.token_ends: list[int] = []
        """The length of the text after each token, without any half character at its end."""

        self._context = tuple(token for token in before if token not in hidden)
        """The tokens after which the pending ones are decoded."""
        while HALF_A_CHARACTER in decode(self._context):
            # Half a character would spoil the bytes that follow it.
            self._context = self._context[1:]
        self.ends_whole = bool(decode(self._context))
        """The tokens so far end in a whole character, so a plain one that follows adds its usual text."""

    def __str__(self) -> str:
        return "".join(self._settled_pieces) + self.pending_text

    def extend(self, tokens: Iterable[int | None]) -> str:
        """Add tokens, and return the text that this settles. None is a token that adds no text."""
        pieces, token_ends, hidden, plain_text = [], self.token_ends, self._hidden, self._plain_text
        for token in tokens:
            if token is None or token in hidden:
                token_ends.append(token_ends[-1] if token_ends else self._settled_length)
            elif self.ends_whole and (piece := plain_text(token)):
                pieces.append(piece)
                self._settled_length += len(piece)
                token_ends.append(self._settled_length)
                self._context = (token,)
            else:
                pieces.append(self._add_to_pending(token))
        settled = "".join(pieces)
        self._settled_pieces.append(settled)
        return settled

    def _add_to_pending(self, token: int) -> str:
        """Returns the text that this settles."""
        pending = (*self._pending, token)
        text = self._decode(self._context + pending)[len(self._decode(self._context)) :]
        whole_length = len(text.rstrip(HALF_A_CHARACTER))
        self.token_ends.append(self._settled_length + whole_length)
        if whole_length < len(text) and len(pending) < _MOST_PENDING:
            self._pending, self.pending_text = pending, text
            self.ends_whole = False
            return ""

        # Their text is final, and they become the context for the next.
        self._settled_length += len(text)
        self._pending, self.pending_text = (), ""
        self._context = pending
        self.ends_whole = self._decode(pending)[-1:] not in ("", HALF_A_CHARACTER)
        return text
