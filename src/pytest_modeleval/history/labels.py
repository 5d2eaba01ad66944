"""Short labels for the checkpoints on a chart's axis. No two are alike."""

import os.path
import re
from collections.abc import Sequence

LONGEST_LABEL = 16
_WORDS = re.compile(r"[^\W_]+|[\W_]")
_FOLDERS = re.compile(r"[^/]+|/")


def axis_labels(names: Sequence[str]) -> list[str]:
    """Each name without the folders that all share or, if any is then too long, without the words.

    What is still too long is cut. If that leaves two alike, the checkpoints are numbered from 1.
    """
    for pieces in (_FOLDERS, _WORDS):
        labels = _without_shared_ends([pieces.findall(name) for name in names])
        if all(0 < len(label) <= LONGEST_LABEL for label in labels):
            return labels

    kept = LONGEST_LABEL - len("...")
    starts = [label if len(label) <= LONGEST_LABEL else label[:kept] + "..." for label in labels]
    ends = [label if len(label) <= LONGEST_LABEL else "..." + label[-kept:] for label in labels]
    for cut in (ends, starts):
        if all(cut) and len(set(cut)) == len(cut):
            return cut
    return [str(number) for number in range(1, len(names) + 1)]


def _without_shared_ends(names: list[list[str]]) -> list[str]:
    """Each name is a list of its pieces. At least one piece of each is kept."""
    shortest = min(map(len, names))
    start = min(len(os.path.commonprefix(names)), shortest - 1)  # noqa: RUF071
    backwards = [pieces[::-1] for pieces in names]
    end = min(len(os.path.commonprefix(backwards)), shortest - 1 - start)  # noqa: RUF071
    return ["".join(pieces[start : len(pieces) - end]) for pieces in names]
