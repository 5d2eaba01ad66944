"""Macro-F1, from counts of each item's true class and the class that was given."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_modeleval.stats.formula import TALLY, Formula

NO_CLASS = "(none)"
MAX_MATRIX = 20
"""With more classes, the confusions are listed."""


def class_counts(true: str, said: str | None, classes: int) -> dict[str, float]:
    """One reply's counts. A class's F1 is twice its hits over its mentions, in keys and in replies."""
    counts = {"replies": 1.0, "classes": classes, TALLY + json.dumps([true, said], ensure_ascii=False): 1.0}
    if said == true:
        return counts | {f"hits {true}": 1, f"mentions {true}": 2}
    return counts | {f"mentions {name}": 1 for name in (true, said) if name is not None}


def _macro_f1(sums: Mapping[str, Any]) -> Any:
    total = 0 * sums["replies"]
    for name, hits in sums.items():
        if name.startswith("hits "):
            total = total + 2 * _share(hits, sums[name.replace("hits", "mentions", 1)])
    return total * _share(sums["replies"], sums["classes"])


def _share(part: Any, whole: Any) -> Any:
    """Zero out of nothing, for numbers and for arrays."""
    return part / (whole + (whole == 0))


def _cells(sums: Mapping[str, float]) -> dict[tuple[str, str | None], float]:
    tallies = {name.removeprefix(TALLY): count for name, count in sums.items() if name.startswith(TALLY)}
    return {tuple(json.loads(name)): count for name, count in tallies.items() if count}


def _accuracy(sums: Mapping[str, float]) -> dict[str, float]:
    hits = sum(count for name, count in sums.items() if name.startswith("hits "))
    return {"accuracy %": _share(hits, sums["replies"])}


def _tables(sums: Mapping[str, float]) -> dict[str, list[list[str]]]:
    cells = _cells(sums)
    classes = sorted({name for pair in cells for name in pair if name is not None})
    each = [["class", "precision", "recall", "F1", "n"]]
    for name in classes:
        hits = cells.get((name, name), 0)
        in_keys, in_replies = (sum(n for pair, n in cells.items() if pair[side] == name) for side in (0, 1))
        shares = (_share(hits, in_replies), _share(hits, in_keys), _share(2 * hits, in_keys + in_replies))
        each.append([name, *(f"{share:.1%}" for share in shares), f"{in_keys:g}"])
    if len(classes) > MAX_MATRIX:
        wrong = sorted((-n, true, said or NO_CLASS) for (true, said), n in cells.items() if true != said)
        listed = [[true, said, f"{-n:g}"] for n, true, said in wrong]
        return {"Classes": each, "Confusions": [["answer", "reply", "n"], *listed]}
    columns = [*classes, *{said for _, said in cells if said is None}]
    matrix = [[true, *(f"{cells.get((true, said), 0):g}" for said in columns)] for true in classes]
    headings = ["answer, by reply", *(said or NO_CLASS for said in columns)]
    return {"Classes": each, "Confusion matrix": [headings, *matrix]}


def _true_class(counts: Mapping[str, float]) -> str:
    [(true, _said)] = _cells(counts)
    return true


MACRO_F1 = Formula(
    _macro_f1, label="macro-F1", share=True, beside=_accuracy, table=_tables, class_of=_true_class
)
