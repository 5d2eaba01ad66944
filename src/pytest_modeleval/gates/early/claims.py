"""All that must be shown, against one baseline, before a run passes early.

| the full run would be down by less than | in |
|---|---|
| the margin | the whole run: its scores, and apart from them its checks of presence |
| 5 times the margin | each metric |
| 50 points | each category of each metric |
| a declared tolerance | each metric that has one, and each of its categories |

Every claim must hold, so they need no correction. If any one is false, passing takes winning that one bet.

A claim that moves average more than -2 points is a claim that `move + 0.02 × size`, summed over the units, is
above zero. In that form it needs no count of the replies that a metric applies to, which is not known until
they have all run. Likewise, a relative tolerance of 2% adds 0.02 times the baseline's value. The bet is on
each unit's sum, and not its mean, so a large cluster weighs as much as it does in the full run.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import floor
from typing import NamedTuple

from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.pools import Member
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.early.readings import (
    NOTHING,
    Measure,
    Pair,
    PoolName,
    Reading,
    is_silent_in_one_run,
    measures_of,
)
from pytest_modeleval.gates.quick_gates import CATEGORY_DROP, METRIC_MARGINS, metric_drop
from pytest_modeleval.metrics.columns import NO_CATEGORY
from pytest_modeleval.records import Item
from pytest_modeleval.stats.bets import ROUNDING, BetOnTotal, Population

_SHARE_STEPS = 20
"""The share of a pool that moved is rounded down to twentieths, so that its bet is seldom made again."""

Scored = Sequence[tuple[Item, Sequence[Pair]]]
"""A unit's items, each with its trials."""
_Place = tuple[str, str | None]
"""A suite, or one category of it."""


class Bound(NamedTuple):
    """How far down something may be."""

    points: float = 0.0
    """As a share of its scale."""
    relative: float = 0.0
    """As a share of the baseline's value."""

    def slack(self, reading: Reading) -> float:
        """Above zero if the reading is within the bound."""
        return reading.move + self.points * reading.size + self.relative * reading.before


def bounds_of(measure: Measure, margin: float, *, of_category: bool) -> list[Bound]:
    """A tolerance allows the larger of its two kinds, so it is enough to be within either."""
    points = CATEGORY_DROP if of_category else metric_drop(margin)
    allowed = measure.allowed
    if not allowed.is_declared:
        return [Bound(points)]
    if allowed.absolute or not allowed.relative:
        return [Bound(min(points, allowed.absolute / measure.scale))]
    if measure.record.bounds and min(measure.record.bounds) < 0 and not measure.is_applying:
        # The baseline's value may have either sign, so no share of it can be counted on.
        return [Bound()]
    return [Bound(points), Bound(relative=allowed.relative)]


class _Claim:
    """That the readings of some units are within a bound, taken together."""

    def __init__(self, population: Population, bound: Bound, known: Reading, worst: float) -> None:
        """`known` is the sum of the readings that are not drawn. No item's slack is under `-worst`."""
        self._bound, self._moves = bound, known.move
        self._bet = BetOnTotal(population, worst, bound.slack(known))

    def add(self, reading: Reading) -> None:
        self._moves += reading.move
        self._bet.add(self._bound.slack(reading))

    @property
    def is_shown(self) -> bool:
        """What is not down at all is within any bound, even one of zero."""
        return self._bet.is_won or (self._bet.is_over and self._moves > -ROUNDING)

    @property
    def is_refuted(self) -> bool:
        return self._bet.is_over and not self.is_shown


class _PoolClaim:
    """That the whole run is within the margin.

    In the verdict, a metric in which nothing moved does not water down its pool's drop. So the margin shrinks
    with the share of the pool that has been seen to move. It stops at a fifth, beyond which each metric's
    own claim is the stricter. The share is only ever a reason to ask for more, so the guarantee for the mean
    of all metrics is kept.
    """

    def __init__(self, sizes: Sequence[int], weights: Mapping[object, float], margin: float) -> None:
        """`weights` has the number of items of each metric in the pool."""
        self._population, self._margin = Population(sizes), margin
        self._unmoved, self._weight = dict(weights), sum(weights.values())
        self._weight_moved = 0.0
        self.known = NOTHING
        self._readings: list[Reading] = []
        self._bound: Bound | None = None

    def note_move(self, metric: object) -> None:
        self._weight_moved += self._unmoved.pop(metric, 0.0)

    def add(self, reading: Reading) -> None:
        self._readings.append(reading)
        self.claim.add(reading)
        self.renew()

    def renew(self) -> None:
        """Makes the claim, or makes it again from its first unit if the share that moved has changed."""
        share = 1.0
        if self._weight_moved:
            steps = floor(_SHARE_STEPS * self._weight_moved / self._weight + ROUNDING)
            share = max(steps / _SHARE_STEPS, 1 / METRIC_MARGINS)
        if self._bound != (bound := Bound(self._margin * share)):
            # With one floor for all bounds, a bet that wins on a narrower one would win on the margin too.
            self._bound, self.claim = bound, _Claim(self._population, bound, self.known, worst=1.0)
            for reading in self._readings:
                self.claim.add(reading)


class Claims:
    """Give it the `drawn` units in their order. Only those that it does not need may be passed over."""

    def __init__(
        self,
        comparison: Comparison,
        margin: float,
        exact: Sequence[Member],
        known: Sequence[Scored],
        drawn: Sequence[Sequence[Item]],
    ) -> None:
        """`exact` are the metrics of the suites that ran in full. Other units are `known` or `drawn`."""
        assert comparison.baseline
        self._unpaired = {suite: set(ids) for suite, ids in comparison.baseline.record.unpaired.items()}
        self._unpaired |= {
            suite: set(comparison.run.items.get(suite, ())) for suite in comparison.left_to_others
        }
        known_items = [item for unit in known for item, _ in unit]
        self._with_categories, paired_items = self._survey([known_items, *drawn])
        suites = comparison.run.manifest.suites
        self._measures = {name: measures_of(name, suites[name], comparison.terms) for name in paired_items}
        self._pooled = {
            suite: Counter(measure.pool for measure in measures if measure.pool)
            for suite, measures in self._measures.items()
        }
        """By suite, how many of its measures each pool has."""
        self.lost: Counter[tuple[str, str]] = Counter()
        self.won: Counter[tuple[str, str]] = Counter()
        """By suite and metric, how many of the counted items moved."""

        sizes_by_place, sizes_by_pool = self._sizes(drawn)
        self._pools = self._pool_claims(sizes_by_pool, paired_items, exact, margin)
        # A margin must not excuse a drop that a pool of metrics would confirm to be past their tolerance.
        self.is_refuted = any(_is_past_its_tolerance(member) for member in exact)
        """Whether something cannot be shown, so that the run must go to its end."""

        by_place, by_pool = self._read([scored for unit in known for scored in unit])
        self._open: dict[_Place, list[tuple[Measure, _Claim]]] = {}
        """The claims that are not yet shown."""
        for place in dict.fromkeys([*sizes_by_place, *by_place]):
            suite, category = place
            population, self._open[place] = Population(sizes_by_place.get(place, ())), []
            for measure in self._measures[suite]:
                of_known = by_place.get(place, {}).get(measure, NOTHING)
                for bound in bounds_of(measure, margin, of_category=category is not None):
                    self._open[place].append((measure, _Claim(population, bound, of_known, 1 - bound.points)))
        for name, pool in self._pools.items():
            pool.known = pool.known.plus(by_pool.get(name, NOTHING))
            pool.renew()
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
        for place, readings in by_place.items():
            for measure, claim in self._open.get(place, ()):
                claim.add(readings[measure])
        for name, reading in by_pool.items():
            self._pools[name].add(reading)
        self._close(by_place)

    def _close(self, places: Iterable[_Place]) -> None:
        """Forgets the claims that are shown."""
        for place in places:
            still_open = [
                (measure, claim) for measure, claim in self._open.get(place, ()) if not claim.is_shown
            ]
            self.is_refuted |= any(claim.is_refuted for _, claim in still_open)
            if still_open:
                self._open[place] = still_open
            else:
                self._open.pop(place, None)
        for name, pool in list(self._pools.items()):
            self.is_refuted |= pool.claim.is_refuted
            if pool.claim.is_shown:
                del self._pools[name]

    def _places(self, item: Item) -> tuple[_Place, ...]:
        """An item that is new or reworded has none, as there is nothing to compare it with."""
        if item.id in self._unpaired.get(item.suite, ()):
            return ()
        if item.suite in self._with_categories:
            return (item.suite, None), (item.suite, item.category or NO_CATEGORY)
        return ((item.suite, None),)

    def _read(self, scored: Scored) -> tuple[dict[_Place, dict[Measure, Reading]], dict[PoolName, Reading]]:
        """The sums of these items' readings: in each place, and in each pool that is still open."""
        by_place: dict[_Place, dict[Measure, Reading]] = {}
        by_pool: dict[PoolName, Reading] = {}
        for item, trials in scored:
            places = self._places(item)
            if not places:
                continue
            readings = {measure: measure.read(trials) for measure in self._measures[item.suite]}
            for place in places:
                sums = by_place.get(place)
                by_place[place] = {key: sums[key].plus(readings[key]) for key in sums} if sums else readings
            for measure, reading in readings.items():
                if reading.move:
                    (self.lost if reading.move < 0 else self.won)[item.suite, measure.metric] += 1
                if measure.pool not in self._pools:
                    continue
                if reading.move and measure.record.lower_is_better and is_silent_in_one_run(trials):
                    # Silence does no harm, but that is no gain to set against losses elsewhere.
                    reading = reading._replace(move=min(0.0, reading.move))
                if reading.move:
                    self._pools[measure.pool].note_move(measure)
                by_pool[measure.pool] = by_pool.get(measure.pool, NOTHING).plus(reading)
        return by_place, by_pool

    # Setting up.

    def _survey(self, units: Iterable[Iterable[Item]]) -> tuple[Collection[str], Counter[str]]:
        """The suites that have several categories, and how many paired items each suite has."""
        categories: dict[str, set[str | None]] = {}
        paired_items: Counter[str] = Counter()
        for unit in units:
            for item in unit:
                categories.setdefault(item.suite, set()).add(item.category)
                if item.id not in self._unpaired.get(item.suite, ()):
                    paired_items[item.suite] += 1
        return {suite for suite, names in categories.items() if len(names) > 1}, paired_items

    def _sizes(
        self, drawn: Iterable[Iterable[Item]]
    ) -> tuple[dict[_Place, list[int]], dict[PoolName, list[int]]]:
        """For each place and pool, the size of each unit that has a part in it, in drawn order."""
        by_place: dict[_Place, list[int]] = {}
        by_pool: dict[PoolName, list[int]] = {}
        for unit in drawn:
            in_places: dict[_Place, int] = {}
            for item in unit:
                for place in self._places(item):
                    in_places[place] = in_places.get(place, 0) + 1
            in_pools: dict[PoolName, int] = {}
            for place, items in in_places.items():
                by_place.setdefault(place, []).append(items)
                suite, category = place
                if category is None:
                    for name, measures in self._pooled[suite].items():
                        in_pools[name] = in_pools.get(name, 0) + items * measures
            for name, size in in_pools.items():
                by_pool.setdefault(name, []).append(size)
        return by_place, by_pool

    def _pool_claims(
        self,
        sizes: Mapping[PoolName, Sequence[int]],
        paired_items: Mapping[str, int],
        exact: Sequence[Member],
        margin: float,
    ) -> dict[PoolName, _PoolClaim]:
        pools: dict[PoolName, _PoolClaim] = {}
        names: tuple[PoolName, ...] = ("scores", "presence")
        for name in names:
            readings = dict(_exact_readings(exact, name))
            weights: dict[object, float] = {metric: reading.size for metric, (reading, _) in readings.items()}
            for suite, measures in self._measures.items():
                weights |= {measure: paired_items[suite] for measure in measures if measure.pool == name}
            if not weights:
                continue
            pool = pools[name] = _PoolClaim(sizes.get(name, ()), weights, margin)
            for metric, (reading, moved) in readings.items():
                pool.known = pool.known.plus(reading)
                if moved:
                    pool.note_move(metric)
        return pools


def _exact_readings(
    members: Iterable[Member], pool: PoolName
) -> Iterator[tuple[object, tuple[Reading, bool]]]:
    """For each of the pool's metrics that ran in full: its reading, and whether anything in it moved."""
    for member in members:
        if member.kind.of_presence == (pool == "presence"):
            change = member.change
            items = float(change.moves.items.sum())
            # As in `pooled`, no metric counts for more than 100 points.
            drop = min(1.0, max(-1.0, change.drop / (change.scale or 1.0)))
            yield (
                (member.suite, member.metric, member.is_applying),
                (Reading(-drop * items, items), change.moved),
            )


def _is_past_its_tolerance(member: Member) -> bool:
    return member.change.tolerance > 0 and exceeds(member.change.drop, member.change.tolerance)
