"""Finds replies that repeat themselves.

A model that is caught in a loop says one piece of text again and again, usually until its tokens run out. So
only the end of a reply is searched, and the time does not grow with its length.

The few characters before an *anchor* are looked for further back. The distance to each earlier place is a
possible period. It is a loop if a long enough stretch before the anchor equals itself, shifted by that
period. There are several anchors, since a model may break out of its loop and finish.
"""

import re

from pytest_modeleval.records import Reply

_CHARACTERS_READ = 4000
_ANCHORS = (1.0, 0.85, 0.7, 0.5)
"""As shares of the text that is read."""
_PROBE_CHARACTERS = 12
_PERIODS_TRIED = 8

_FEWEST_REPEATS = 3
_FEWEST_COUNTED_REPEATS = 8
"""Where only the numbers change. A calculation may well have a few steps that are alike."""
_SHORTEST_LOOP = 30
_LONG_LOOP = 400
"""In characters. A loop under this must fill a third of the reply, which a table's rule does not."""
_NUMBER = re.compile(r"\d+")


def repeats_itself(reply: Reply) -> bool:
    """Whether any turn loops, in its reasoning or its answer, or the reply ends by making one call thrice."""
    last_calls = reply.all_tool_calls[-_FEWEST_REPEATS:]
    if len(last_calls) == _FEWEST_REPEATS and all(call == last_calls[0] for call in last_calls):
        return True
    for output in reply.turn_outputs or [reply.output]:
        if _has_loop(output[-_CHARACTERS_READ:], _FEWEST_REPEATS):
            return True
    # "Step 41: add one. Step 42: add one." A list that comes to its end by itself is no loop.
    if reply.cut_off:
        return _has_loop(_NUMBER.sub("0", reply.output[-_CHARACTERS_READ:]), _FEWEST_COUNTED_REPEATS)
    return False


def _has_loop(text: str, repeats: int) -> bool:
    shortest = max(_SHORTEST_LOOP, min(len(text) // 3, _LONG_LOOP))
    for share in _ANCHORS:
        before_anchor = text[: round(share * len(text))]
        for period in _possible_periods(before_anchor):
            length = max(shortest, repeats * period)
            stretch = before_anchor[-length:]
            if len(stretch) == length and stretch[period:] == stretch[:-period]:
                return True
    return False


def _possible_periods(text: str) -> list[int]:
    """The distances from the text's last few characters to their nearest earlier places."""
    probe, end = text[-_PROBE_CHARACTERS:], len(text)
    periods: list[int] = []
    while end > len(probe) and len(periods) < _PERIODS_TRIED:
        start = text.rfind(probe, 0, end - 1)
        if start < 0:
            break
        end = start + len(probe)
        periods.append(len(text) - end)
    return periods
