"""Finds the topics that a gate's lost replies gather in: column values and prompt words.

Each *feature* of the items is tried: their suite, their category, each short value of a column, and each word
of the prompt. It is asked whether the replies with that feature were lost more often than those without. Only
the replies that were *at risk* count: for true or false, those that the baseline got right.

Among thousands of words, some always look guilty. So a feature is named only if all of these hold:

- Fisher's test confirms it, after Bonferroni's correction for the number of features tried.
- The odds of a loss are several times as high with it, and it has a fair part of the losses.
- It lost at least twice what it won. On a hard topic, a sampled model loses much of what the baseline got
  right by luck, and wins as much back.

The test counts units, as the gate does. The replies of a cluster, of an item's trials or of its copies may
all be lost together, and are no more evidence than one. So each unit that has the feature counts once, by
the share of those replies that it lost, and likewise among those that lack it.

One topic has many words. The surest feature is taken first and its items are set aside, so another is named
only for the losses that are left. If that one is a word which often comes with an earlier topic's, as
"percent" does with "%", it joins that topic.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from math import log
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.causes.filters import OR, Filter, column_values, prompt_words, singular
from pytest_modeleval.metrics.columns import Flags
from pytest_modeleval.records import Item
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.stats.enrichment import log_p_of_excess
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.stats.resampling import ratio

MOST_TOPICS = 3
MOST_WORDS = 3
"""That one topic is named by."""
LONGEST_VALUE = 60
"""A longer value of a column is a text and not a label. A longer word is no word."""
FEWEST_ITEMS = 4
"""A rarer feature is not tried, and so costs the others nothing in the correction."""

LEAST_ODDS_RATIO = 3
LEAST_PART_OF_LOSSES = 0.05
LOST_FOR_EACH_WON = 2

NEARLY_AS_SURE = 0.9
"""A label says more than a word. It is preferred if its log p is at least this share of the surest's."""
LEAST_OVERLAP = 0.25
"""A word joins a topic that has this share of its items, if that is also twice the topic's share of all."""

_PREFERRED_FIRST = ("suite", "category", "where", "word")


_Amount = TypeVar("_Amount", Floats, float)


class Outcome(NamedTuple):
    """How one item's replies fared."""

    item: Item
    at_risk: int
    lost: int
    won: int


class Found(NamedTuple):
    filter: Filter
    items: Flags
    """For each outcome, whether the filter picks its item."""


class ReadItem(NamedTuple):
    item: Item
    unit: int
    features: NDArray[np.int32]


class FeatureIndex:
    """Numbers the features, and keeps each item's. Several failed gates often have the same items."""

    def __init__(self) -> None:
        # Looking up a new feature gives it the next number.
        self.numbers: dict[str | Filter, int] = defaultdict(count().__next__)
        self._read: dict[int, ReadItem] = {}

    def read(self, item: Item) -> ReadItem:
        # Items cannot be hashed. Each is kept here, so its id() stays its own.
        if id(item) not in self._read:
            features = np.fromiter(map(self.numbers.__getitem__, _features(item)), np.int32)
            self._read[id(item)] = ReadItem(item, unit_of(item), features)
        return self._read[id(item)]


def find_topics(outcomes: Sequence[Outcome], alpha: float, index: FeatureIndex) -> list[Found]:
    """The surest first. Where losses fall at random, there is any with a chance of at most `alpha`."""
    table = _Table(outcomes, index)
    topics: list[Found] = []
    left = np.ones(len(outcomes), bool)
    for _ in range(MOST_TOPICS * MOST_WORDS):
        found = table.surest(left, alpha)
        if found is None:
            break
        left &= ~found.items
        kin = [position for position, topic in enumerate(topics) if _is_same_topic(topic, found)]
        if kin:
            topics[kin[0]] = _joined(topics[kin[0]], found)
        elif len(topics) < MOST_TOPICS:
            topics.append(found)
        else:
            break
    return topics


def has_high_odds(lost: _Amount, kept: _Amount, others_lost: _Amount, others_kept: _Amount) -> Flags | bool:
    """Whether the odds of a loss are `LEAST_ODDS_RATIO` times as high with a feature as without it."""
    return lost * others_kept >= LEAST_ODDS_RATIO * others_lost * kept


def _is_same_topic(topic: Found, found: Found) -> bool:
    if not topic.filter.option == found.filter.option == "word":
        return False
    overlap = topic.items[found.items].mean()
    return bool(overlap >= max(LEAST_OVERLAP, 2 * topic.items.mean()))


def _joined(topic: Found, found: Found) -> Found:
    words = topic.filter.words
    if len(words) == MOST_WORDS:
        return topic
    return Found(Filter("word", OR.join([*words, found.filter.value])), topic.items | found.items)


class _Table:
    """Which item has which feature. It is held as *pairs* of their numbers, as most have few of them."""

    def __init__(self, outcomes: Sequence[Outcome], index: FeatureIndex) -> None:
        self._items = [outcome.item for outcome in outcomes]
        counts = np.array([(outcome.at_risk, outcome.lost, outcome.won) for outcome in outcomes], float)
        self._at_risk, self._lost, self._won = counts.T
        read = [index.read(item) for item in self._items]
        _, self._unit_of_item = np.unique([entry.unit for entry in read], return_inverse=True)

        numbers, by_item = index.numbers, [entry.features for entry in read]
        self._features = list(numbers)
        features = np.concatenate(by_item)
        items = np.repeat(np.arange(len(by_item), dtype=np.int32), [len(its) for its in by_item])

        # What is tried must not depend on which replies were lost, or the correction would fall short.
        is_at_risk = self._at_risk > 0
        items_with = np.bincount(features, is_at_risk[items], len(numbers))
        is_tried = (items_with >= FEWEST_ITEMS) & (items_with < is_at_risk.sum())
        self._tried = int(is_tried.sum())

        # The two conditions that need no test leave few pairs to test.
        lost = np.bincount(features, self._lost[items], len(numbers))
        won = np.bincount(features, self._won[items], len(numbers))
        has_many_losses = lost >= np.maximum(LEAST_PART_OF_LOSSES * self._lost.sum(), LOST_FOR_EACH_WON * won)
        kept = (is_tried & has_many_losses)[features]
        self._pair_item, self._pair_feature = items[kept], features[kept]

        # A *cell* is the pairs of one unit and one feature.
        cells = self._unit_of_item[self._pair_item].astype(np.int64) * len(numbers) + self._pair_feature
        cells, self._pair_cell = np.unique(cells, return_inverse=True)
        self._cell_unit, self._cell_feature = np.divmod(cells, len(numbers))

    def surest(self, left: Flags, alpha: float) -> Found | None:
        """The feature that best explains the losses of the items that are `left`, if any is confirmed."""
        if not len(self._pair_item):
            return None
        lost, units, others_lost, others = self._units_by_feature(left)
        log_p = log_p_of_excess(lost, units, others_lost, others)
        stands_out = has_high_odds(lost, units - lost, others_lost, others - others_lost)
        confirmed = np.flatnonzero(stands_out & (log_p <= log(alpha / self._tried)))
        if not len(confirmed):
            return None

        nearly_surest = confirmed[log_p[confirmed] <= NEARLY_AS_SURE * log_p[confirmed].min()]
        number = min(nearly_surest, key=lambda number: self._preference(number, float(log_p[number])))
        items = np.zeros(len(left), bool)
        items[self._pair_item[self._pair_feature == number]] = True
        feature = self._features[number]
        if isinstance(feature, str):
            feature = Filter("word", _as_spelt(feature, self._items[int(items.argmax())]))
        return Found(feature, items)

    def _preference(self, number: int, log_p: float) -> tuple[int, float, str]:
        """The feature itself breaks ties, since the numbers follow the order of a set."""
        feature = self._features[number]
        option, value = ("word", feature) if isinstance(feature, str) else feature
        return _PREFERRED_FIRST.index(option), round(log_p, 6), value

    def _units_by_feature(self, left: Flags) -> tuple[Floats, Floats, Floats, Floats]:
        """For each feature: the units that were lost with it and that have it, and then the same without."""

        def by_feature(of_cells: Floats | Flags) -> Floats:
            return np.bincount(self._cell_feature, of_cells, len(self._features)).astype(float)

        def by_unit_and_cell(of_items: Floats) -> tuple[Floats, Floats]:
            by_unit = np.bincount(self._unit_of_item, of_items * left)
            by_cell = np.bincount(self._pair_cell, (of_items * left)[self._pair_item])
            return by_unit.astype(float), by_cell.astype(float)

        unit_at_risk, cell_at_risk = by_unit_and_cell(self._at_risk)
        unit_lost, cell_lost = by_unit_and_cell(self._lost)
        lost, units = by_feature(ratio(cell_lost, cell_at_risk)), by_feature(cell_at_risk > 0)

        # Without a feature are all the units, but for each that has it only the rest of its replies.
        of_cell = self._cell_unit
        rest_at_risk, rest_lost = unit_at_risk[of_cell] - cell_at_risk, unit_lost[of_cell] - cell_lost
        share_lost, is_at_risk = ratio(unit_lost, unit_at_risk), unit_at_risk > 0
        others_lost = share_lost.sum() - by_feature(share_lost[of_cell] - ratio(rest_lost, rest_at_risk))
        others = is_at_risk.sum() - by_feature(is_at_risk[of_cell] & (rest_at_risk == 0))
        return lost, units, others_lost.clip(0, others), others


def _features(item: Item) -> set[str | Filter]:
    """A word stands for itself, in the singular."""
    features: set[str | Filter] = {
        singular(word) for word in prompt_words(item) if len(word) <= LONGEST_VALUE
    }
    features.add(Filter("suite", item.suite))
    if item.category:
        features.add(Filter("category", item.category))
    for column, value in column_values(item):
        if len(value) <= LONGEST_VALUE:
            features.add(Filter("where", f"{column}={value}"))
    return features


def _as_spelt(word: str, item: Item) -> str:
    """The word as this item has it, which may be in the plural."""
    return min(spelling for spelling in prompt_words(item) if singular(spelling) == word)
