"""Measures how well two sets of labels agree, and words the result.

One set is the *reference*, usually people's labels. The other is the one being checked, usually a judge's
verdicts. A label's value is its *class*: yes or no, or a word of the user's. The formulas are in
`stats.agreement`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_modeleval import figures
from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.records import Item
from pytest_modeleval.reports.tables import aligned
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.stats import agreement as stats
from pytest_modeleval.stats.agreement import Confusion, Figure
from pytest_modeleval.stats.intervals import Floats

YES, NO = "yes", "no"

FEWEST_RARER_LABELS = 10
"""With fewer labels outside its commonest class, a category's kappa says too little."""
DISAGREEMENTS_SHOWN = 20
CATEGORY_LENGTH = 40
"""How many characters of a category's name are shown."""


def yes_or_no(value: bool) -> str:
    return YES if value else NO


# Measuring.


class Pair(NamedTuple):
    """The two labels of one reply. The fields' names are those of a disagreement under `--json`."""

    id: str
    reference: str
    judged: str
    category: str | None = None
    weight: float = 1.0
    """How much it counts, if some replies were more likely to be labelled than others."""
    text: str | None = None
    """An excerpt of the reply, to show with a disagreement."""


@dataclass(frozen=True)
class Agreement:
    classes: list[str]
    """In the order of the table's rows and columns."""
    table: Confusion
    rate: Figure
    """The share of replies whose two labels are the same."""
    is_marks: bool
    """The classes are the steps of a scale, so kappa is weighted by how far apart two labels are."""
    kappa: Figure | None
    catch: Figure | None
    """Of the reference's yeses, the share that were judged yes."""
    false_alarm: Figure | None
    """Of the reference's noes, the share that were judged yes."""

    @property
    def is_yes_or_no(self) -> bool:
        """Only then can there be a catch rate and a rate of false alarms."""
        return self.classes == [YES, NO]

    @property
    def kappa_name(self) -> str:
        return "weighted kappa" if self.is_marks else "kappa"

    @property
    def has_too_few_labels(self) -> bool:
        by_class = self.table.counts.sum(axis=1)
        return bool(by_class.sum() - by_class.max() < FEWEST_RARER_LABELS)


def measure(pairs: Sequence[Pair], classes: list[str] | None = None, *, is_marks: bool = False) -> Agreement:
    """The agreement of one or more pairs. `classes` defaults to those that occur in them.

    With `is_marks`, they must be every step of the scale, in order.
    """
    classes = classes or _classes_in(pairs)
    table = stats.confusion(
        np.array([classes.index(pair.reference) for pair in pairs]),
        np.array([classes.index(pair.judged) for pair in pairs]),
        len(classes),
        np.array([pair.weight for pair in pairs]),
    )
    catch = false_alarm = None
    if classes == [YES, NO]:
        catch = stats.called_yes(table, classes.index(YES))
        false_alarm = stats.called_yes(table, classes.index(NO))
    kappa = stats.kappa(table, weighted=is_marks)
    return Agreement(classes, table, stats.agreement(table), is_marks, kappa, catch, false_alarm)


def _classes_in(pairs: Sequence[Pair]) -> list[str]:
    classes = {pair.reference for pair in pairs} | {pair.judged for pair in pairs}
    return [YES, NO] if classes <= {YES, NO} else sorted(classes)


def _measure_categories(pairs: Sequence[Pair], overall: Agreement) -> dict[str, Agreement]:
    by_category: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        if pair.category is not None:
            by_category[pair.category].append(pair)
    return {
        category: measure(by_category[category], overall.classes, is_marks=overall.is_marks)
        for category in sorted(by_category)
    }


class UnitCounts(NamedTuple):
    """For each unit of items, how many of its outcomes are true and how many it has."""

    hits: Floats
    sizes: Floats


def count_by_unit(outcomes: Iterable[tuple[Item, bool]]) -> UnitCounts:
    """Outcomes within a unit are not independent, so intervals and tests take them in this form."""
    hits: Counter[int] = Counter()
    sizes: Counter[int] = Counter()
    for item, outcome in outcomes:
        unit = unit_of(item)
        sizes[unit] += 1
        if outcome:
            hits[unit] += 1
    return UnitCounts(
        hits=np.array([hits[unit] for unit in sizes], dtype=float),
        sizes=np.array(list(sizes.values()), dtype=float),
    )


# Wording.


class Description(NamedTuple):
    """A result as a command prints it, and as it prints it under `--json`."""

    lines: list[str]
    data: dict[str, Any]


def kappa_text(kappa: Figure | None) -> str:
    if kappa is None:
        return "undefined (every label is the same)"
    return f"{kappa.value:.4f} [{kappa.interval.low:.2f}, {kappa.interval.high:.2f}], n = {kappa.n}"


def kappa_data(kappa: Figure | None) -> dict[str, float | None]:
    if kappa is None:
        return {"kappa": None, "kappa_low": None, "kappa_high": None}
    return {"kappa": kappa.value, "kappa_low": kappa.interval.low, "kappa_high": kappa.interval.high}


def rate_text(rate: Figure | None) -> str:
    if rate is None:
        return "none, n = 0"
    return f"{figures.number(rate.value, True)}% {figures.bounds(rate.interval, True)}, n = {rate.n}"


def rate_data(rate: Figure | None) -> dict[str, float] | None:
    if rate is None:
        return None
    return {"rate": rate.value, "low": rate.interval.low, "high": rate.interval.high, "n": rate.n}


def describe(pairs: Sequence[Pair], overall: Agreement, reference: str, judged: str) -> Description:
    """The pairs' agreement `overall` and by category, and the disagreements.

    `reference` and `judged` are what to call the two sides, such as "human" and "judge".
    """
    categories = _measure_categories(pairs, overall)
    disagreements = [pair for pair in pairs if pair.reference != pair.judged]

    lines = [*_figure_lines(overall), "", *_table_lines(overall, reference, judged)]
    if categories:
        lines += ["", *_category_lines(categories, overall)]
    lines += ["", *_disagreement_lines(disagreements, reference, judged)]

    data = _data(overall) | {
        "classes": overall.classes,
        "kappa_is_weighted": overall.is_marks,
        "categories": [{"category": name} | _data(agreement) for name, agreement in categories.items()],
        "disagreements": [pair._asdict() for pair in disagreements],
    }
    return Description(lines, data)


def _figure_lines(agreement: Agreement) -> list[str]:
    rows = [[agreement.kappa_name, kappa_text(agreement.kappa)], ["agreement", rate_text(agreement.rate)]]
    if agreement.is_yes_or_no:
        rows.append(["catch rate", rate_text(agreement.catch)])
        rows.append(["false alarms", rate_text(agreement.false_alarm)])
    lines = list(aligned(rows))
    if not agreement.table.even:
        lines.append("These are weighted to undo the sampling. The table counts labels.")
    return lines


def _table_lines(agreement: Agreement, reference: str, judged: str) -> list[str]:
    rows = [["", *(f"{judged} {name}" for name in agreement.classes)]]
    for name, counts in zip(agreement.classes, agreement.table.counts.tolist(), strict=True):
        rows.append([f"{reference} {name}", *map(str, counts)])
    return list(aligned(rows))


def _category_lines(categories: dict[str, Agreement], overall: Agreement) -> list[str]:
    rate_names = ["catch rate", "false alarms"] if overall.is_yes_or_no else ["agreement"]
    rows = [["category", overall.kappa_name, *rate_names]]
    for name, agreement in categories.items():
        kappa = "too few labels to tell" if agreement.has_too_few_labels else kappa_text(agreement.kappa)
        rates = [agreement.catch, agreement.false_alarm] if overall.is_yes_or_no else [agreement.rate]
        rows.append([excerpt(name, CATEGORY_LENGTH), kappa, *map(rate_text, rates)])
    return list(aligned(rows))


def _disagreement_lines(disagreements: Sequence[Pair], reference: str, judged: str) -> list[str]:
    lines = [figures.count(len(disagreements), "disagreement") + (":" if disagreements else ".")]
    for pair in disagreements[:DISAGREEMENTS_SHOWN]:
        text = "" if pair.text is None else f"  {brief(pair.text)}"
        lines.append(f"  {pair.id}: {reference} {pair.reference}, {judged} {pair.judged}{text}")
    if len(disagreements) > DISAGREEMENTS_SHOWN:
        lines.append(f"  and {len(disagreements) - DISAGREEMENTS_SHOWN} more, which --json lists")
    return lines


def _data(agreement: Agreement) -> dict[str, Any]:
    table = agreement.table
    return {
        "n": agreement.rate.n,
        **kappa_data(agreement.kappa),
        "agreement": rate_data(agreement.rate),
        "catch": rate_data(agreement.catch),
        "false_alarm": rate_data(agreement.false_alarm),
        "table": table.counts.tolist(),
        "weighted_table": None if table.even else table.weighted.tolist(),
        "too_few": agreement.has_too_few_labels,
    }
