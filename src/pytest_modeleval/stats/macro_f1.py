"""Macro-F1 as a `Formula`: the mean of the classes' F1 scores, in which a rare class counts as much as any.

A class's F1 is the harmonic mean of its precision and recall. That equals 2 · hits / mentions, where a class
is mentioned once by each answer key and once by each reply that names it. Hits and mentions can be summed
over replies, as a formula's counts must be.

Of three classes, a reply of "dog" where the key is "cat" has these counts:

    {"replies": 1, "classes": 3, "mentions cat": 1, "mentions dog": 1, '#["cat", "dog"]': 1}

The last is a tally: the reply's cell in the confusion matrix.
"""

import json
from collections.abc import Mapping
from typing import Any

from pytest_modeleval.stats.formula import TALLY, Formula

NO_CLASS = "(none)"
"""Shown for a reply that names no class."""
MAX_MATRIX = 20
"""With more classes than this, the confusions are shown as a list and not as a matrix."""

_HITS = "hits "
_MENTIONS = "mentions "

_Cells = dict[tuple[str, str | None], float]
"""The number of replies, by their true class and the class that they gave."""
_Table = list[list[str]]


def class_counts(true: str, given: str | None, classes: int) -> dict[str, float]:
    """The counts of one reply, from its true class, the class that it gave, and the number of classes."""
    cell = TALLY + json.dumps([true, given], ensure_ascii=False)
    counts = {"replies": 1.0, "classes": classes, cell: 1.0}
    if given == true:
        counts[_HITS + true] = 1
        counts[_MENTIONS + true] = 2
    else:
        counts[_MENTIONS + true] = 1
        if given is not None:
            counts[_MENTIONS + given] = 1
    return counts


def _macro_f1(sums: Mapping[str, Any]) -> Any:
    # A class that was never hit has no count of hits, and adds its F1 of zero by being left out.
    total_f1 = 0 * sums["replies"]  # Zero, in the shape of the sums.
    for name, hits in sums.items():
        if name.startswith(_HITS):
            mentions = sums[_MENTIONS + name.removeprefix(_HITS)]
            total_f1 = total_f1 + 2 * _share(hits, mentions)
    # Each reply counts the classes once, so this share is one over their number.
    return total_f1 * _share(sums["replies"], sums["classes"])


def _share(part: Any, whole: Any) -> Any:
    """`part / whole`, where 0 / 0 is 0."""
    # An `if` would not work on arrays, so a whole of zero is raised to one.
    return part / (whole + (whole == 0))


def _accuracy(sums: Mapping[str, float]) -> dict[str, float]:
    hits = sum(count for name, count in sums.items() if name.startswith(_HITS))
    return {"accuracy %": _share(hits, sums["replies"])}


def _cells(sums: Mapping[str, float]) -> _Cells:
    """The cells of the confusion matrix that are not empty."""
    cells: _Cells = {}
    for name, count in sums.items():
        if name.startswith(TALLY) and count:
            true, given = json.loads(name.removeprefix(TALLY))
            cells[true, given] = count
    return cells


def _true_class(counts: Mapping[str, float]) -> str:
    [(true, _given)] = _cells(counts)
    return true


def _tables(sums: Mapping[str, float]) -> dict[str, _Table]:
    cells = _cells(sums)
    true_classes = {true for true, _ in cells}
    given_classes = {given for _, given in cells if given is not None}
    classes = sorted(true_classes | given_classes)

    tables = {"Classes": _scores_by_class(cells, classes)}
    if len(classes) > MAX_MATRIX:
        tables["Confusions"] = _confusion_list(cells)
    else:
        tables["Confusion matrix"] = _confusion_matrix(cells, classes)
    return tables


def _scores_by_class(cells: _Cells, classes: list[str]) -> _Table:
    table = [["class", "precision", "recall", "F1", "n"]]
    for name in classes:
        hits = cells.get((name, name), 0)
        in_keys = sum(count for (true, _), count in cells.items() if true == name)
        in_replies = sum(count for (_, given), count in cells.items() if given == name)
        precision = _share(hits, in_replies)
        recall = _share(hits, in_keys)
        f1 = _share(2 * hits, in_keys + in_replies)
        table.append([name, f"{precision:.1%}", f"{recall:.1%}", f"{f1:.1%}", f"{in_keys:g}"])
    return table


def _confusion_list(cells: _Cells) -> _Table:
    """Each kind of mistake, the commonest first."""
    mistakes = []
    for (true, given), count in cells.items():
        if given != true:
            mistakes.append((-count, true, given or NO_CLASS))

    table = [["answer", "reply", "n"]]
    for negated_count, true, given in sorted(mistakes):
        table.append([true, given, f"{-negated_count:g}"])
    return table


def _confusion_matrix(cells: _Cells, classes: list[str]) -> _Table:
    columns: list[str | None] = list(classes)
    if any(given is None for _, given in cells):
        columns.append(None)

    table = [["answer, by reply", *(given or NO_CLASS for given in columns)]]
    for true in classes:
        counts = [cells.get((true, given), 0) for given in columns]
        table.append([true, *(f"{count:g}" for count in counts)])
    return table


MACRO_F1 = Formula(
    _macro_f1, label="macro-F1", share=True, beside=_accuracy, table=_tables, class_of=_true_class
)
