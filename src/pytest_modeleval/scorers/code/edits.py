"""`edits_only`: whether a model that is asked for a small change to some code leaves the rest alone."""

from difflib import SequenceMatcher

from pytest_modeleval.records import Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.markdown import code_blocks

MAX_LINES_COMPARED = 2000
"""A diff takes quadratic time, so code that has grown or shrunk by more than this gets none."""


@scorer(version=3)
def edits_only(text: str, *, code: str | None = None, max_changed_lines: int | None = None) -> Score:
    """The code that comes back differs from the pasted `code`, in at most `max_changed_lines` lines."""
    if code is None:
        return Score(None, why="the row has no code")
    if max_changed_lines is None or max_changed_lines < 0:
        raise ValueError("a row with code needs max_changed_lines, 0 or more")
    blocks = [_lines(block.code) for block in code_blocks(text)]
    if not blocks:
        return Score(False, why="the reply has no code block", unread=True)

    before = _lines(code)
    differing = [block for block in blocks if block != before]
    if not differing:
        return Score(max_changed_lines == 0, "0", "the code came back unchanged")
    # A reply may also show an example of use. Its edit is the block that shares the most lines with the
    # original, and of equals the last.
    original_lines = set(before)
    after = max(reversed(differing), key=lambda block: len(original_lines.intersection(block)))
    changed = _count_changed_lines(before, after, max_changed_lines)
    return Score(
        changed <= max_changed_lines, str(changed), f"{changed} lines differ; {max_changed_lines} may"
    )


def _lines(code: str) -> list[str]:
    return [line.rstrip() for line in code.split("\n") if line.strip()]


def _count_changed_lines(before: list[str], after: list[str], limit: int) -> int:
    """A line that is replaced counts once. Far above `limit`, this is only a lower bound."""
    difference_in_length = abs(len(after) - len(before))
    if difference_in_length > max(limit, MAX_LINES_COMPARED):
        return difference_in_length
    changed = 0
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    for kind, before_start, before_end, after_start, after_end in edits:
        if kind != "equal":
            changed += max(before_end - before_start, after_end - after_start)
    return changed
