"""Tells a model's reasoning from its answer. `answer_spans` decides, and the rest follows from it."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

OPEN, CLOSE = "<think>", "</think>"

Tags = Sequence[str] | None
"""A markup beyond the known ones: what opens reasoning, what closes it, and any text that frames answers."""


class Markup(NamedTuple):
    open: str
    close: str
    frame: str = ""
    """A pattern for what surrounds an answer. With one, a lone `close` may end any message."""
    sign: str = ""
    """Text without which an output is not in this markup."""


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
    # The same, from a server that drops special tokens.
    Markup(OPEN, "assistantfinal", sign="assistantfinal"),
)
"""For replies that come with no chat template to learn from."""

_CODE = (
    r"(?P<fence>````?)[\w+#-]*+[ \t\r]*+\n(?s:(?!(?P=fence)).)*+(?P=fence)(?!\w)"
    r"|(?<!`)`[^`\n]++`(?![\w`])"
    r"""|(?<!\w)[rfb]{0,2}(?:"[^"\n]*+"|'[^'\n]*+')(?!\w)"""
)
_MID_SENTENCE = re.compile(r"(?:[^\W\d],? |[(/])\Z")
_SENTENCE_GOES_ON = re.compile(r"[.,;:!?)…/-]| [a-z(]")
_IN_COMMENT = re.compile(r"(?:#|//) [^\n]*[^\W\d] \Z")


class _Mark(NamedTuple):
    kind: Literal["open", "close", "frame", "code"]
    markup: Markup | None
    start: int
    end: int
    mentioned: bool


def markups(*tags: Tags) -> tuple[Markup, ...]:
    """The given markups, and then the known ones."""
    given = (Markup(each[0], each[1], "|".join(map(re.escape, each[2:]))) for each in tags if each)
    return (*given, *KNOWN)


def answer_spans(output: str, *tags: Tags) -> list[tuple[int, int]]:
    """The stretches of `output` that are its answer.

    Reasoning that never closes runs to the end. A lone closing tag ends reasoning that the chat template
    opened. A tag in code, in quotes or as a word of a sentence is only mentioned.
    """
    used, start = _used(output, tags), 0
    spans: list[tuple[int, int]] = []
    while mark := next((each for each in _marks(output, start, used) if not each.mentioned), None):
        if mark.kind == "close":
            spans.clear()
        else:
            spans.append((start, mark.start))
        end = _end_of_reasoning(output, mark, used) if mark.kind == "open" else mark.end
        if end is None:
            return spans
        start = end
    return [*spans, (start, len(output))]


def without_reasoning(output: str, *tags: Tags) -> str:
    """The answer alone."""
    answer = "".join(output[start:end] for start, end in answer_spans(output, *tags))
    return output if len(answer) == len(output) else answer.lstrip()


def is_unclosed(output: str, *tags: Tags) -> bool:
    """Whether `output` ends inside reasoning."""
    return answer_spans(output, *tags)[-1][1] < len(output)


def has_reasoned(output: str, *tags: Tags) -> bool:
    """Whether `output` has reasoning with anything in it."""
    used, spans = _used(output, tags), answer_spans(output, *tags)
    edges = [0, *(edge for span in spans for edge in span), len(output)]
    rest = "".join(output[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    bare = [part for each in used for part in (re.escape(each.open), re.escape(each.close), each.frame)]
    return bool(re.sub("|".join(filter(None, bare)), "", rest).strip())


def find_stop(output: str, stop: Sequence[str], *tags: Tags) -> int | None:
    """Where the first stop string outside reasoning begins.

    The blank lines that models put around their reasoning do not count as a stop.
    """
    for start, end in answer_spans(output, *tags) if stop else ():
        if start or end < len(output):
            start = end - len(output[start:end].lstrip())
        found = [at for text in stop if (at := output.find(text, start, end)) >= 0]
        if found:
            return min(found)
    return None


def opening(prompt: str, *tags: Tags) -> str:
    """The tag with which a prompt's end opens reasoning, or nothing."""
    return next((each.open for each in markups(*tags) if prompt.rstrip().endswith(each.open.rstrip())), "")


def first_tag(output: str, *tags: Tags) -> str | None:
    """`CLOSE` if the first tag, in whatever markup, closes reasoning; `OPEN` for any other; else None."""
    mark = next((each for each in _marks(output, 0, _used(output, tags)) if not each.mentioned), None)
    return mark and (CLOSE if mark.kind == "close" else OPEN)


def _used(output: str, tags: Sequence[Tags]) -> tuple[Markup, ...]:
    return tuple(each for each in markups(*tags) if each.sign in output)


def _end_of_reasoning(output: str, opened: _Mark, used: tuple[Markup, ...]) -> int | None:
    """Where the answer goes on. A tag that may be only a mention serves if no plain one follows."""
    markup, doubtful, nested = opened.markup, None, set()
    assert markup
    if markup.frame or markup.open == markup.close:
        at = output.find(markup.close, opened.end)
        return at + len(markup.close) if at >= 0 else None
    for mark in _marks(output, opened.end, used):
        if mark.kind == "code":
            # Reasoning may leave a fence open.
            if not doubtful and (at := output.find(f"\n{markup.close}", mark.start, mark.end)) >= 0:
                doubtful = at + 1 + len(markup.close)
        elif mark.kind == "open":
            if doubtful and not mark.mentioned:
                break
            nested.add(mark.markup)
        elif mark.kind == "close" and (mark.markup == markup or mark.markup not in nested):
            if not mark.mentioned:
                return mark.end
            doubtful = doubtful or (mark.end if mark.markup == markup else None)
    return doubtful


def _marks(output: str, start: int, used: tuple[Markup, ...]) -> Iterator[_Mark]:
    """The tags from `start` on, and the stretches of code that hide others."""
    for found in _scanner(used).finditer(output, start) if used else ():
        kind, _, number = str(found.lastgroup).partition("_")
        at, end = found.span()
        if kind in ("open", "close"):
            markup, line = used[int(number)], output[max(start, at - 200) : at].rpartition("\n")[2]
            mentioned = _is_mention(markup, kind == "open", line, output[end : end + len(markup.close)])
            yield _Mark("open" if kind == "open" else "close", markup, at, end, mentioned)
        else:
            yield _Mark("frame" if kind == "frame" else "code", None, at, end, kind != "frame")


def _is_mention(markup: Markup, opens: bool, before: str, after: str) -> bool:
    """Whether a tag, between these texts, stands as a word in a sentence or a comment."""
    goes_on = _SENTENCE_GOES_ON.match(after) or (opens and after in ("", markup.close))
    _, paired, between = before.rpartition(markup.open)
    if not opens and paired and (goes_on or not re.search(r"\w\w", between)):
        return True
    return bool((goes_on and _MID_SENTENCE.search(before[-3:])) or _IN_COMMENT.search(before))


@lru_cache(maxsize=256)
def _scanner(used: tuple[Markup, ...]) -> re.Pattern[str]:
    parts = []
    for number, each in enumerate(used):
        parts.append(f"(?P<open_{number}>{re.escape(each.open)})")
        parts.append(
            f"(?P<frame_{number}>{each.frame})"
            if each.frame
            else f"(?P<close_{number}>{re.escape(each.close)})"
        )
    return re.compile("|".join([*parts, f"(?P<code>{_CODE})"]))
