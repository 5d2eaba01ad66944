"""All that must be shown, against one baseline, before a run passes early.

| the full run would be down by less than | in |
|---|---|
| the margin | all scores together; those with no tolerance of their own; and the checks of presence |
| 5 times the margin | each metric |
| 50 points | each category of each metric |
| a declared tolerance | each metric that has one, and each of its categories |

Every claim must hold, so they need no correction. If any one is false, passing takes winning that one bet.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.pools import Member, PoolKind
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.early.bounds import Claim, PoolClaim, bounds_of
from pytest_modeleval.gates.early.readings import (
    NOTHING,
    Measure,
    Reading,
    Scored,
    is_silent_in_one_run,
    measures_of,
)
from pytest_modeleval.gates.levels import is_main_pool
from pytest_modeleval.gates.quick_gates import paired_ids
from pytest_modeleval.metrics.columns import NO_CATEGORY
from pytest_modeleval.records import Item
from pytest_modeleval.stats.bets import Population

_Place = tuple[str, str | None]
"""A suite, or one category of it."""


class Claims:
    """Give it the `drawn` units in their order. Only those that it does not need may be passed over."""

    def __init__(
        self,
        comparison: Comparison,
        margin: float,
        exact: Sequence[Member],
        known: Scored,
        drawn: Sequence[Sequence[Item]],
    ) -> None:
        """`exact` are the metrics of the suites that ran in full. Other items are `known` or `drawn`."""
        run, terms = comparison.run, comparison.terms
        self._paired = {suite: paired_ids(comparison, suite) for suite in run.manifest.suites}
        self._with_categories, paired_items = self._survey([[item for item, _ in known], *drawn])
        self._measures = {name: measures_of(run.manifest.suites[name], terms) for name in paired_items}

        self.lost: Counter[tuple[str, str]] = Counter()
        self.won: Counter[tuple[str, str]] = Counter()
        """By suite and metric, how many of the counted items' scores moved."""
        # A margin must not excuse a drop that a pool of metrics would confirm to be past their tolerance.
        self.is_refuted = any(_is_past_its_tolerance(member) for member in exact)
        """Whether something cannot be shown, so that the run must go to its end."""
        self._pools: list[PoolClaim] = []
        self._open: dict[_Place, list[tuple[Measure, Claim]]] = {}
        """These two hold the claims that are not yet shown."""
        self._waiting: Counter[Hashable] = Counter()
        """How many of those read each measure."""

        items_by_unit = [self._items_by_place(unit) for unit in drawn]
        for has in (_is_of_scores, lambda kind: is_main_pool(kind, terms), lambda kind: kind.of_presence):
            self._open_pool(has, exact, paired_items, items_by_unit, margin)
        by_place, by_pool = self._read(known, everything=True)
        for pool, reading in by_pool.items():
            pool.add_known(reading)
        self._open_places(items_by_unit, by_place, margin)
        self._close(list(self._open))

    @property
    def are_shown(self) -> bool:
        return not (self.is_refuted or self._pools or self._open)

    def needs(self, unit: Iterable[Item]) -> bool:
        """Once false, it stays so. Each claim thus sees all of its units, in order, until it is shown."""
        if self._pools:
            return True
        return any(place in self._open for item in unit for place in self._places(item))

    def count(self, unit: Scored) -> None:
        by_place, by_pool = self._read(unit)
        open_places = [place for place in by_place if place in self._open]
        for place in open_places:
            for measure, claim in self._open[place]:
                claim.add(by_place[place][measure])
        for pool, reading in by_pool.items():
            pool.add(reading)
        self._close(open_places)

    def _close(self, places: Iterable[_Place]) -> None:
        """Forgets the claims that are shown."""
        for place in places:
            for measure, claim in list(self._open[place]):
                if claim.is_shown:
                    self._open[place].remove((measure, claim))
                    self._waiting[measure] -= 1
                elif claim.is_refuted:
                    self.is_refuted = True
            if not self._open[place]:
                del self._open[place]
        for pool in list(self._pools):
            if pool.claim.is_shown:
                self._pools.remove(pool)
                self._waiting.subtract(pool.weights.keys())
            elif pool.claim.is_refuted:
                self.is_refuted = True

    def _places(self, item: Item) -> tuple[_Place, ...]:
        """An item that is new or reworded has none, as there is nothing to compare it with."""
        if item.id not in self._paired[item.suite]:
            return ()
        if item.suite in self._with_categories:
            return (item.suite, None), (item.suite, item.category or NO_CATEGORY)
        return ((item.suite, None),)

    def _read(
        self, scored: Scored, everything: bool = False
    ) -> tuple[dict[_Place, dict[Measure, Reading]], dict[PoolClaim, Reading]]:
        """The sums of these items' readings: in each place, and in each pool that is still open.

        Scores are always read, to be counted. The other measures are read only while a claim needs them.
        """
        by_place: dict[_Place, dict[Measure, Reading]] = {}
        by_pool: dict[PoolClaim, Reading] = {}
        for item, trials in scored:
            sums = [by_place.setdefault(place, {}) for place in self._places(item)]
            for measure in self._measures[item.suite] if sums else ():
                is_score = measure.pool is not None and _is_of_scores(measure.pool)
                if not (is_score or everything or self._waiting[measure]):
                    continue
                reading = measure.read(trials)
                for in_place in sums:
                    in_place[measure] = in_place[measure].plus(reading) if measure in in_place else reading
                if reading.move and is_score:
                    (self.lost if reading.move < 0 else self.won)[item.suite, measure.metric] += 1
                if reading.move > 0 and measure.record.lower_is_better and is_silent_in_one_run(trials):
                    # Silence does no harm, but that is no gain to set against losses elsewhere.
                    reading = reading._replace(move=0.0)
                for pool in self._pools:
                    if measure in pool.weights:
                        by_pool[pool] = by_pool[pool].plus(reading) if pool in by_pool else reading
                        if reading.move:
                            pool.note_move(measure)
        return by_place, by_pool

    # Setting up.

    def _survey(self, units: Iterable[Iterable[Item]]) -> tuple[set[str], Counter[str]]:
        """The suites that have several categories, and how many paired items each suite has."""
        categories: set[_Place] = set()
        paired_items: Counter[str] = Counter()
        for unit in units:
            for item in unit:
                categories.add((item.suite, item.category))
                if item.id in self._paired[item.suite]:
                    paired_items[item.suite] += 1
        how_many = Counter(suite for suite, _ in categories)
        return {suite for suite in how_many if how_many[suite] > 1}, paired_items

    def _items_by_place(self, unit: Iterable[Item]) -> dict[_Place, int]:
        items: dict[_Place, int] = {}
        for item in unit:
            for place in self._places(item):
                items[place] = items.get(place, 0) + 1
        return items

    def _open_pool(
        self,
        has: Callable[[PoolKind], bool],
        exact: Sequence[Member],
        paired_items: Mapping[str, int],
        items_by_unit: Iterable[Mapping[_Place, int]],
        margin: float,
    ) -> None:
        """Makes the claim on the metrics whose kind of pool it `has`, unless that is made already."""
        members = {
            (member.suite, member.metric, member.is_applying): member.change
            for member in exact
            if has(member.kind)
        }
        weights: dict[Hashable, float] = {name: change.moves.items.sum() for name, change in members.items()}
        scores_of_an_item: Counter[_Place] = Counter()
        for suite, measures in self._measures.items():
            for measure in measures:
                if measure.pool is not None and has(measure.pool):
                    weights[measure] = paired_items[suite]
                    scores_of_an_item[suite, None] += 1
        if not weights or any(weights == pool.weights for pool in self._pools):
            return

        sizes = []
        for unit in items_by_unit:
            size = 0
            for place, items in unit.items():
                size += items * scores_of_an_item.get(place, 0)
            if size:
                sizes.append(size)
        pool = PoolClaim(sizes, weights, margin)
        for name, change in members.items():
            if change.moved:
                pool.note_move(name)
            # As in `pooled`, no metric counts for more than 100 points.
            drop = min(1.0, max(-1.0, change.drop / (change.scale or 1.0)))
            pool.add_known(Reading(-drop * weights[name], weights[name]))
        self._pools.append(pool)
        self._waiting.update(weights.keys())

    def _open_places(
        self,
        items_by_unit: Iterable[Mapping[_Place, int]],
        known: Mapping[_Place, Mapping[Measure, Reading]],
        margin: float,
    ) -> None:
        """Makes the claims on each metric and category."""
        sizes: dict[_Place, list[int]] = {place: [] for place in known}
        for unit in items_by_unit:
            for place, items in unit.items():
                sizes.setdefault(place, []).append(items)
        for place, of_place in sizes.items():
            (suite, category), population = place, Population(of_place)
            self._open[place] = []
            for measure in self._measures[suite]:
                of_known = known.get(place, {}).get(measure, NOTHING)
                for bound in bounds_of(measure, margin, of_category=category is not None):
                    self._open[place].append((measure, Claim(population, bound, of_known, 1 - bound.points)))
                    self._waiting[measure] += 1


def _is_of_scores(kind: PoolKind) -> bool:
    return not kind.of_presence


def _is_past_its_tolerance(member: Member) -> bool:
    return member.change.tolerance > 0 and exceeds(member.change.drop, member.change.tolerance)
