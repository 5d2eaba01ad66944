"""Turns the tokens of a reply into text, and notices as soon as a stop string is complete.

A GPU writes a token every few microseconds, and a reply may have tens of thousands. So each of these stages
passes on only the little that it cannot decide:

1. A token that cannot complete a stop string or a reasoning tag just *waits*, and is decoded later with
   others. Where there are no stop strings, all tokens wait until the reply ends.
2. Any other token is decoded, and the *tail*, the last few characters of the text, is searched.
3. A stop string inside reasoning does not count, and only `find_stop`, on the whole text, can tell for sure.
   That search runs when a stop string shows in the tail, unless the reply is already known to be inside
   reasoning, or in the blank lines that follow it.
"""

import re
from collections.abc import Container, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pytest_modeleval.models.checkpoint.growing_text import HALF_A_CHARACTER, Decode, GrowingText, PlainText
from pytest_modeleval.reasoning import Markup, Tags, find_stop, is_unclosed, markups, reasoning_in

_CHARACTERS_AFTER_TAG = 2
"""It takes so many characters after a reasoning tag to tell whether the tag is only mentioned."""


class FinishedOutput(NamedTuple):
    text: str
    """Up to the first stop string."""
    token_ends: list[int]
    """The length of `text` after each token."""
    stopped: bool
    """Whether there was a stop string."""


class _Signs:
    """What is looked for in a reply's tail: stop strings, and reasoning tags."""

    def __init__(self, stop: tuple[str, ...], all_markups: tuple[Markup, ...], plain_text: PlainText) -> None:
        self.opening_tags = tuple(markup.open for markup in all_markups)
        self.closing_tags = tuple(markup.close for markup in all_markups)
        tags = self.opening_tags + self.closing_tags
        self.any_tag = re.compile("|".join(map(re.escape, tags)))
        self.any_stop = re.compile("|".join(map(re.escape, stop)))
        self.reach = max(map(len, stop + tags)) + _CHARACTERS_AFTER_TAG
        """The length of the tail."""
        endings = tuple({sign[start:] for sign in stop + tags for start in range(len(sign))})

        @cache
        def completes_none(token: int) -> bool:
            """Whether the token is plain, and no sign can end in it, whatever comes before."""
            text = plain_text(token)
            if not text or text.startswith(endings):
                return False
            return not any(sign in text for sign in stop + tags)

        self.completes_none = completes_none


_signs = lru_cache(maxsize=32)(_Signs)
"""The replies of a suite share one, and with it what is known of each token."""


def _none_is_plain(token: int) -> str:
    return ""


class Output:
    """The text of one reply, as it grows."""

    def __init__(
        self,
        decode: Decode,
        hidden: Container[int],
        stop: Sequence[str],
        before: Sequence[int] = (),
        *,
        plain_text: PlainText = _none_is_plain,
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
        self._hidden = hidden
        self._stop = stop
        self._given_tags: list[Tags] = [self._markup.get("reasoning_tags"), self._markup.get("template_tags")]
        self._signs = _signs(tuple(stop), markups(*self._given_tags), plain_text)

        self._text = GrowingText(decode, plain_text, hidden, before, opening)
        self._waiting: list[int | None] = []
        """The tokens that are not in `_text` yet. None is one that adds no text."""
        self._is_calm = False
        """Nothing in the tail is undecided, so only a token that completes a sign can change anything."""

        self._head = opening
        """The first `reach` characters of the settled text, after any leading whitespace."""
        self._tail = ""
        """The last `reach` characters that were settled."""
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
        if (self._is_calm and self._signs.completes_none(token)) or not self._stop or token in self._hidden:
            self._waiting.append(token)
            return False

        self._decode_waiting()
        settled = self._text.extend((token,))
        new_text = (settled + self._text.pending_text).rstrip(HALF_A_CHARACTER)
        head, tail = self._head + new_text, self._tail + new_text
        self._note_settled(settled)
        return self._look_at_tail(head, tail)

    def skip(self) -> None:
        """Count a token that adds no text."""
        self._waiting.append(None)

    def finish(self) -> FinishedOutput:
        self._decode_waiting()
        text = str(self._text)
        stop_offset = find_stop(text, self._stop, *self._given_tags)
        text = text[:stop_offset]
        length = len(text)
        token_ends = [end if end < length else length for end in self._text.token_ends[:-1]]
        # The last token takes whatever is left, even half a character.
        token_ends.append(length)
        return FinishedOutput(text, token_ends, stopped=stop_offset is not None)

    def _decode_waiting(self) -> None:
        if self._waiting:
            self._note_settled(self._text.extend(self._waiting))
            self._waiting.clear()

    def _note_settled(self, text: str) -> None:
        reach = self._signs.reach
        self._tail = (self._tail + text)[-reach:]
        if len(self._head) < reach:
            self._head = (self._head + text).lstrip()[:reach]

    def _look_at_tail(self, head: str, tail: str) -> bool:
        """Whether the reply stops here. Both texts include the newest token's."""
        if self._in_blank_lines and tail.isspace():
            return False
        self._in_blank_lines = False

        signs = self._signs
        near_a_tag = signs.any_tag.search(tail) is not None
        if near_a_tag:
            self._in_reasoning = False
            self._has_closing_tag = self._has_closing_tag or any(tag in tail for tag in signs.closing_tags)
        if not self._in_reasoning and signs.any_stop.search(tail):
            self._search_due = True
        self._is_calm = self._text.ends_whole and not (near_a_tag or self._search_due)
        return self._search_due and self._search(head.lstrip(), tail, near_a_tag)

    def _search(self, head: str, tail: str, near_a_tag: bool) -> bool:
        """Whether a stop string that has shown in the tail counts."""
        opening_tags = self._signs.opening_tags
        # Blank lines before reasoning are no stop. So wait while the text may yet become an opening tag.
        if any(tag != head and tag.startswith(head) for tag in opening_tags):
            return False
        self._search_due = False
        if head.startswith(opening_tags) and not self._has_closing_tag:
            # A tag at the very start cannot be quoted or only mentioned, so all of the text is reasoning.
            self._in_reasoning = not near_a_tag
            return False

        text = str(self._text)
        if find_stop(text, self._stop, *self._given_tags) is not None:
            return True
        self._in_reasoning = not near_a_tag and is_unclosed(text, *self._given_tags)
        self._in_blank_lines = tail.isspace()
        return False
