"""Tells a model's reasoning from its answer.

    <think>Oslo? No, that is the capital.</think>Bergen

The answer here is "Bergen". Each family of models has its own tags, which we call its *markup*. `KNOWN` lists
the common ones, and every function here takes further ones as `tags`. Three things make this more than a
search for two strings:

- Reasoning may never close, because the reply was cut off. It then runs to the end.
- It may never open, because the chat template put the opening tag in the prompt. A lone closing tag therefore
  makes reasoning of everything before it.
- A tag may be only *mentioned*: in code, in quotes, or as a word of a sentence. It then means nothing.

`_marks` finds the tags, and `_parse` decides from them where the answer is. The public functions all read
that one result, which is remembered, since a run asks about each reply many times.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

OPEN, CLOSE = "<think>", "</think>"

Tags = Sequence[str] | None
"""A markup beyond the known ones: what opens reasoning, what closes it, and any texts that frame answers."""


class Markup(NamedTuple):
    open: str
    close: str
    frame: str = ""
    """A pattern for the tokens that surround an answer and are no part of it.

    In a markup with a frame, `close` may end any message, so a lone one is no sign of reasoning.
    """
    sign: str = ""
    """Text without which an output cannot be in this markup. It spares most outputs any parsing."""


_GPT_OSS_FRAME = (
    r"<\|channel\|>(?:final(?: ?<\|constrain\|>)? ?\w{0,20}|commentary)<\|message\|>"
    r"|<\|start\|>assistant|<\|end\|>|<\|return\|>"
)
KNOWN = (
    Markup(OPEN, CLOSE, sign="think>"),
    Markup("<thinking>", "</thinking>", sign="thinking>"),
    Markup("<seed:think>", "</seed:think>", sign="seed:think>"),
    Markup("[THINK]", "[/THINK]", sign="THINK]"),
    Markup("<|channel>thought", "<channel|>", sign="channel"),
    Markup("<|channel|>analysis<|message|>", "<|end|>", _GPT_OSS_FRAME, sign="<|channel|>"),
    # gpt-oss again, from a server that drops special tokens.
    Markup(OPEN, "assistantfinal", sign="assistantfinal"),
)
"""For replies that come with no chat template to learn from."""


def markups(*tags: Tags) -> tuple[Markup, ...]:
    """The given markups, and then the known ones."""
    if not any(tags):
        return KNOWN
    given = []
    for opens, closes, *frames in filter(None, tags):
        given.append(Markup(opens, closes, frame="|".join(map(re.escape, frames))))
    return (*given, *KNOWN)


def answer_spans(output: str, *tags: Tags) -> list[tuple[int, int]]:
    """The start and end of each stretch of `output` that is answer. There is at least one, maybe empty."""
    return list(_parsed(output, tags).answer_spans)


def without_reasoning(output: str, *tags: Tags) -> str:
    """The answer alone. If anything was removed, so is the space at its start."""
    answer = "".join([output[start:end] for start, end in _parsed(output, tags).answer_spans])
    return output if len(answer) == len(output) else answer.lstrip()


def is_unclosed(output: str, *tags: Tags) -> bool:
    """Whether `output` ends inside reasoning."""
    _, answer_end = answer_spans(output, *tags)[-1]
    return answer_end < len(output)


def has_reasoned(output: str, *tags: Tags) -> bool:
    """Whether `output` has reasoning with anything in it but tags and space."""
    return bool(reasoning_in(output, *tags))


def reasoning_in(output: str, *tags: Tags) -> str:
    """The reasoning alone, without its tags or the space around it."""
    outside_answer = []
    position = 0
    for start, end in answer_spans(output, *tags):
        outside_answer.append(output[position:start])
        position = end
    outside_answer.append(output[position:])
    if not any(outside_answer):
        return ""

    tag_patterns = []
    for markup in _possible_markups(output, tags):
        tag_patterns += [re.escape(markup.open), re.escape(markup.close), markup.frame]
    any_tag = "|".join(filter(None, tag_patterns))
    return re.sub(any_tag, "", "".join(outside_answer)).strip()


def find_stop(output: str, stop: Sequence[str], *tags: Tags) -> int | None:
    """Where the first stop string outside reasoning begins."""
    if not stop:
        return None
    for start, end in answer_spans(output, *tags):
        if (start, end) != (0, len(output)):
            # The blank lines that models put around their reasoning must not count as a stop.
            start = end - len(output[start:end].lstrip())
        positions = [output.find(text, start, end) for text in stop]
        if hits := [position for position in positions if position >= 0]:
            return min(hits)
    return None


def opening(prompt: str, *tags: Tags) -> str:
    """The tag with which the end of a prompt opens reasoning. Empty if it opens none."""
    for markup in markups(*tags):
        if prompt.rstrip().endswith(markup.open.rstrip()):
            return markup.open
    return ""


def first_tag(output: str, *tags: Tags) -> str | None:
    """`CLOSE` if the first tag, in whatever markup, closes reasoning; `OPEN` for any other; else None."""
    return _parsed(output, tags).first_tag


# Parsing each output once.


class _Parsed(NamedTuple):
    answer_spans: tuple[tuple[int, int], ...]
    first_tag: str | None


_MAX_REMEMBERED = 100_000
_remembered: dict[tuple[int, int, tuple[Markup, ...]], _Parsed] = {}
"""By the output's hash and length, so that no text is kept alive, and every copy of a reply finds one entry.

Python computes a string's 64-bit hash only once, so a look-up does not go through the text again.
Scoring, the verdict and the reports each go through all of a run's replies, so a small cache would never hit.
"""


def _parsed(output: str, tags: Sequence[Tags]) -> _Parsed:
    # The known markups are left out of the key, since hashing them would take most of a look-up's time.
    key = hash(output), len(output), markups(*tags)[: -len(KNOWN)]
    parsed = _remembered.get(key)
    if parsed is None:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        possible = _possible_markups(output, tags)
        parsed = _parse(output, possible) if possible else _Parsed(((0, len(output)),), first_tag=None)
        _remembered[key] = parsed
    return parsed


def _possible_markups(output: str, tags: Sequence[Tags]) -> tuple[Markup, ...]:
    return tuple(markup for markup in markups(*tags) if markup.sign in output)


# Deciding where the answer is.


class _Mark(NamedTuple):
    """A tag, a part of a frame, or a stretch of code or quotation, in which tags are hidden."""

    kind: Literal["open", "close", "frame", "code"]
    start: int
    end: int
    markup: Markup | None = None
    """Of an opening or closing tag."""
    mentioned: bool = False
    """The tag seems to be a word of a sentence."""


def _parse(output: str, possible: tuple[Markup, ...]) -> _Parsed:
    spans: list[tuple[int, int]] = []
    first = None
    position = 0
    while mark := _next_tag(output, position, possible):
        if first is None:
            first = CLOSE if mark.kind == "close" else OPEN

        if mark.kind == "close":
            # Nothing opened it, so all that came before was reasoning.
            spans.clear()
            position = mark.end
        elif mark.kind == "frame":
            spans.append((position, mark.start))
            position = mark.end
        else:
            spans.append((position, mark.start))
            end = _end_of_reasoning(output, mark, possible)
            if end is None:
                return _Parsed(tuple(spans), first)
            position = end
    spans.append((position, len(output)))
    return _Parsed(tuple(spans), first)


def _next_tag(output: str, start: int, possible: tuple[Markup, ...]) -> _Mark | None:
    """The next tag or part of a frame that is not only mentioned."""
    for mark in _marks(output, start, possible):
        if mark.kind != "code" and not mark.mentioned:
            return mark
    return None


def _end_of_reasoning(output: str, opened: _Mark, possible: tuple[Markup, ...]) -> int | None:
    """The position after the tag that closes `opened`, or None if none does.

    A closing tag that seems to be only mentioned is kept as a fallback. It serves if no plain one follows
    before the next reasoning opens.
    """
    markup = opened.markup
    assert markup
    if markup.frame or markup.open == markup.close:
        # `_marks` reports no closing tags for these markups.
        close_at = output.find(markup.close, opened.end)
        return close_at + len(markup.close) if close_at >= 0 else None

    fallback = None
    opened_inside = set()
    for mark in _marks(output, opened.end, possible):
        if mark.kind == "code" and fallback is None:
            # The reasoning may have left a fence open, which then seems to hide the tag.
            close_line = f"\n{markup.close}"
            close_at = output.find(close_line, mark.start, mark.end)
            if close_at >= 0:
                fallback = close_at + len(close_line)
        elif mark.kind == "open":
            if fallback is not None and not mark.mentioned:
                break
            opened_inside.add(mark.markup)
        elif mark.kind == "close":
            # Another markup's tag closes this reasoning too, unless it has an opening tag of its own.
            is_same_markup = mark.markup == markup
            if not mark.mentioned and (is_same_markup or mark.markup not in opened_inside):
                return mark.end
            if is_same_markup and fallback is None:
                fallback = mark.end
    return fallback


# Finding the tags.

_CODE = (
    r"(?P<fence>````?)[\w+#-]*+[ \t\r]*+\n(?s:(?!(?P=fence)).)*+(?P=fence)(?!\w)"  # A closed fenced block
    r"|(?<!`)`[^`\n]++`(?![\w`])"  # Inline code
    r"""|(?<!\w)[rfb]{0,2}(?:"[^"\n]*+"|'[^'\n]*+')(?!\w)"""  # A string or a quotation, on one line
)
_LINE_REACH = 200
"""How much of the line before a tag is looked at."""


@lru_cache(maxsize=256)
def _scanner(possible: tuple[Markup, ...]) -> re.Pattern[str]:
    """A pattern for all marks. Its groups are named by kind and by the markup's index, as in `open_0`."""
    groups = []
    for index, markup in enumerate(possible):
        groups.append(f"(?P<open_{index}>{re.escape(markup.open)})")
        if markup.frame:
            groups.append(f"(?P<frame_{index}>{markup.frame})")
        else:
            groups.append(f"(?P<close_{index}>{re.escape(markup.close)})")
    groups.append(f"(?P<code>{_CODE})")
    return re.compile("|".join(groups))


@lru_cache(maxsize=256)
def _tag_or_fence(possible: tuple[Markup, ...]) -> re.Pattern[str]:
    patterns = ["```"]
    for markup in possible:
        patterns += [re.escape(markup.open), markup.frame or re.escape(markup.close)]
    return re.compile("|".join(patterns))


def _scan(output: str, position: int, possible: tuple[Markup, ...]) -> Iterator[re.Match[str]]:
    """The scanner's matches, without the lines that hold neither a tag nor a fence.

    The scanner is slow, and long reasoning is mostly such lines. What is quoted in them can hide no tag.
    """
    while sign := _tag_or_fence(possible).search(output, position):
        position = max(position, output.rfind("\n", position, sign.start()) + 1)
        while position <= sign.start():
            match = _scanner(possible).search(output, position)
            if match is None:
                return
            yield match
            position = match.end()


def _marks(output: str, start: int, possible: tuple[Markup, ...]) -> Iterator[_Mark]:
    """The marks from `start` on, in order."""
    for match in _scan(output, start, possible):
        kind, _, index = str(match.lastgroup).partition("_")
        if kind == "code":
            yield _Mark("code", *match.span())
        elif kind == "frame":
            yield _Mark("frame", *match.span())
        else:
            markup = possible[int(index)]
            before = output[max(start, match.start() - _LINE_REACH) : match.start()].rpartition("\n")[2]
            after = output[match.end() : match.end() + len(markup.close)]
            if kind == "open":
                yield _Mark("open", *match.span(), markup, _is_opening_mentioned(markup, before, after))
            else:
                yield _Mark("close", *match.span(), markup, _is_closing_mentioned(markup, before, after))


# Before a tag: a word and a space, an opening bracket, or a slash.
_MID_SENTENCE = re.compile(r"(?:[^\W\d],? |[(/])\Z")
# After a tag: punctuation, or a word in lower case.
_SENTENCE_GOES_ON = re.compile(r"[.,;:!?)…/-]| [a-z(]")
# Before a tag: the words of a comment in code.
_IN_COMMENT = re.compile(r"(?:#|//) [^\n]*[^\W\d] \Z")


def _is_opening_mentioned(markup: Markup, before: str, after: str) -> bool:
    """As in "it writes <think> first". `before` is the tag's line up to it, and `after` what follows."""
    goes_on = bool(_SENTENCE_GOES_ON.match(after)) or after in ("", markup.close)
    return _is_inside_sentence(before, goes_on)


def _is_closing_mentioned(markup: Markup, before: str, after: str) -> bool:
    """Likewise, and also where the line shows the pair of tags, as in "<think>...</think>"."""
    goes_on = bool(_SENTENCE_GOES_ON.match(after))
    _, opening_tag, between = before.rpartition(markup.open)
    if opening_tag and (goes_on or not re.search(r"\w\w", between)):
        return True
    return _is_inside_sentence(before, goes_on)


def _is_inside_sentence(before: str, goes_on: bool) -> bool:
    if goes_on and _MID_SENTENCE.search(before[-3:]):
        return True
    return bool(_IN_COMMENT.search(before))
