"""Scorers for what goes wrong over several turns."""

from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from typing import Any

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.markdown import code_blocks

ScoreWith = Callable[[str, Mapping[str, Any], Reply], bool | None]
"""Whether a reply is good by the named scorer with these options; None where it does not apply."""

MAX_LINES_COMPARED = 2000


@scorer(version=3)
def keeps_constraints(
    text: str, *, item: Item, reply: Reply, score_with: ScoreWith, rules: list[dict[str, Any]] | None = None
) -> Score:
    """Each rule holds in every reply from the turn that states it."""
    if not rules:
        return Score(None, why="the row has no rules")
    turns, broken, held = len(item.turns or [item.prompt]), [], 0
    for rule in rules:
        options = dict(rule)
        name, first = options.pop("scorer", None), options.pop("turn", 1)
        if not isinstance(name, str) or first not in range(1, turns + 1):
            raise ValueError(f"the rule {brief(rule)} needs a scorer, and a turn from 1 to {turns}")
        if len(reply.turns) != turns:
            raise ValueError(f"the item has {turns} turns, and replies to {len(reply.turns)}")
        for turn, answer in list(enumerate(reply.turns, 1))[int(first) - 1 :]:
            good = score_with(name, options, answer)
            held += good is True
            if good is False:
                broken.append(f"turn {turn} breaks the {name} rule of turn {first}")
    if broken:
        return Score(False, why="; ".join(broken))
    return (
        Score(True, why="every rule held")
        if held
        else Score(False, why="no reply had what the rules judge", unread=True)
    )


@scorer(version=2)
def edits_only(text: str, *, code: str | None = None, max_changed_lines: int | None = None) -> Score:
    """The code that comes back differs from the pasted `code`, in at most `max_changed_lines` lines."""
    if code is None:
        return Score(None, why="the row has no code")
    if max_changed_lines is None or max_changed_lines < 0:
        raise ValueError("a row with code needs max_changed_lines, 0 or more")
    blocks = code_blocks(text)
    if not blocks:
        return Score(False, why="the reply has no code block", unread=True)
    before = _lines(code)
    # A reply may also quote the original, or show a usage example: its edit is the last block like the code.
    versions = [lines for block in blocks if (lines := _lines(block.code)) != before]
    if not versions:
        return Score(max_changed_lines == 0, "0", "the code came back unchanged")
    known = set(before)
    after = max(reversed(versions), key=lambda lines: len(known.intersection(lines)))
    changed = _changed_lines(before, after, max_changed_lines)
    return Score(
        changed <= max_changed_lines, str(changed), f"{changed} lines differ; {max_changed_lines} may"
    )


def _lines(code: str) -> list[str]:
    return [line.rstrip() for line in code.split("\n") if line.strip()]


def _changed_lines(before: list[str], after: list[str], limit: int) -> int:
    if (grown := abs(len(after) - len(before))) > max(limit, MAX_LINES_COMPARED):
        return grown
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return sum(max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in edits if tag != "equal")
