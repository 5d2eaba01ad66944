"""Two sets of labels held against each other: the figures, and their wording."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval import figures
from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.records import Item
from pytest_modeleval.reports.tables import aligned
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.stats import agreement as stats
from pytest_modeleval.stats.agreement import Confusion, Figure

YES, NO = "yes", "no"
FEWEST = 10
"""With fewer labels outside its commonest class, a category's kappa says too little."""
DISAGREEMENTS_SHOWN = 20


class Pair(NamedTuple):
    id: str
    reference: str
    judged: str
    category: str | None = None
    weight: float = 1.0
    text: str | None = None


@dataclass(frozen=True)
class Agreement:
    classes: list[str]
    table: Confusion
    agreement: Figure
    kappa: Figure | None
    catch: Figure | None
    false_alarm: Figure | None

    @property
    def too_few(self) -> bool:
        labels = self.table.counts.sum(axis=1)
        return bool(labels.sum() - labels.max() < FEWEST)


def word(value: bool) -> str:
    return YES if value else NO


def measure(pairs: Sequence[Pair], classes: list[str] | None = None) -> Agreement:
    found = {label for pair in pairs for label in (pair.reference, pair.judged)}
    classes = classes or ([YES, NO] if found <= {YES, NO} else sorted(found))
    table = stats.confusion(
        np.array([classes.index(pair.reference) for pair in pairs]),
        np.array([classes.index(pair.judged) for pair in pairs]),
        len(classes),
        np.array([pair.weight for pair in pairs]),
    )
    catch, false_alarm = (stats.called_yes(table, row) if classes == [YES, NO] else None for row in (0, 1))
    return Agreement(classes, table, stats.agreement(table), stats.kappa(table), catch, false_alarm)


def by_cluster(outcomes: Iterable[tuple[Item, bool]]) -> list[NDArray[np.float64]]:
    """Two arrays: how many outcomes are true in each cluster of items, and how many it has."""
    clusters = defaultdict(list)
    for item, outcome in outcomes:
        clusters[unit_of(item)].append(outcome)
    return [np.array([*map(total, clusters.values())], dtype=float) for total in (sum, len)]


def kappa_text(kappa: Figure | None) -> str:
    if kappa is None:
        return "undefined (every label is the same)"
    return f"{kappa.value:.4f} [{kappa.interval.low:.2f}, {kappa.interval.high:.2f}], n = {kappa.n}"


def rate_text(rate: Figure | None) -> str:
    if rate is None:
        return "none, n = 0"
    return f"{figures.number(rate.value, True)}% {figures.bounds(rate.interval, True)}, n = {rate.n}"


def rate_data(rate: Figure | None) -> dict[str, float] | None:
    return None if rate is None else {"rate": rate.value, **rate.interval._asdict(), "n": rate.n}


def kappa_data(kappa: Figure | None) -> dict[str, float | None]:
    values = (kappa.value, *kappa.interval) if kappa else (None, None, None)
    return dict(zip(("kappa", "kappa_low", "kappa_high"), values, strict=True))


def describe(pairs: Sequence[Pair], reference: str, judged: str) -> tuple[list[str], dict[str, Any]]:
    """The whole comparison, as lines of text and as JSON. The names are those of the two sides."""
    overall = measure(pairs)
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        if pair.category is not None:
            groups[pair.category].append(pair)
    categories = {name: measure(groups[name], overall.classes) for name in sorted(groups)}
    differing = [pair for pair in pairs if pair.reference != pair.judged]
    data = _data(overall) | {
        "classes": overall.classes,
        "categories": [{"category": name} | _data(found) for name, found in categories.items()],
        "disagreements": [pair._asdict() for pair in differing],
    }
    lines = [*_overall(overall, reference, judged), *_categories(categories)]
    lines += ["", figures.count(len(differing), "disagreement") + (":" if differing else ".")]
    for pair in differing[:DISAGREEMENTS_SHOWN]:
        text = "" if pair.text is None else f"  {brief(pair.text)}"
        lines.append(f"  {pair.id}: {reference} {pair.reference}, {judged} {pair.judged}{text}")
    if len(differing) > DISAGREEMENTS_SHOWN:
        lines.append(f"  and {len(differing) - DISAGREEMENTS_SHOWN} more, which --json lists")
    return lines, data


def _data(found: Agreement) -> dict[str, Any]:
    return {
        "n": found.agreement.n,
        **kappa_data(found.kappa),
        "agreement": rate_data(found.agreement),
        "catch": rate_data(found.catch),
        "false_alarm": rate_data(found.false_alarm),
        "table": found.table.counts.tolist(),
        "weighted_table": None if found.table.even else found.table.weighted.tolist(),
        "too_few": found.too_few,
    }


def _overall(found: Agreement, reference: str, judged: str) -> Iterator[str]:
    rows = [["kappa", kappa_text(found.kappa)], ["agreement", rate_text(found.agreement)]]
    if found.classes == [YES, NO]:
        rows += [["catch rate", rate_text(found.catch)], ["false alarms", rate_text(found.false_alarm)]]
    yield from aligned(rows)
    if not found.table.even:
        yield "These are weighted to undo the sampling. The table counts labels."
    yield ""
    body = zip(found.classes, found.table.counts.tolist(), strict=True)
    yield from aligned(
        [["", *(f"{judged} {name}" for name in found.classes)]]
        + [[f"{reference} {name}", *map(str, counts)] for name, counts in body]
    )


def _categories(categories: dict[str, Agreement]) -> Iterator[str]:
    if not categories:
        return
    binary = next(iter(categories.values())).classes == [YES, NO]
    rows = [["category", "kappa", *(["catch rate", "false alarms"] if binary else ["agreement"])]]
    for name, found in categories.items():
        rates = (found.catch, found.false_alarm) if binary else (found.agreement,)
        kappa = "too few labels to tell" if found.too_few else kappa_text(found.kappa)
        rows.append([excerpt(name, 40), kappa, *map(rate_text, rates)])
    yield ""
    yield from aligned(rows)
