"""Ranks the runs, and picks the one to ship.

The runs are ranked by their lead over the baseline. Then:

1. A run that fails a gate is out, whatever its score. The others are *allowed*, and the first is the *top*.
2. The *contenders* are the allowed runs that cannot be told apart from the top, and any that is sure to be
   within a tolerance that the user has given.
3. A contender with a weak spot beside the other contenders is passed over. If they all have one, the half
   with the worst go first, and the rest are looked at again without them.
4. Of those that are left, the highest score is picked. A clearly cheaper one takes its place only if it is
   shown to be within the margin of the best, and no metric leaves a doubt.

"Cannot be told apart" is never enough for that last step. On few items no two runs can be told apart, and
the cheapest would always win. What counts is a run's `shortfall`: the most by which any allowed run could be
ahead of it. The true best is one of those, whether or not it scored highest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

import numpy as np

from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.estimates import Estimate, estimate
from pytest_modeleval.choosing.field import Field, field_of
from pytest_modeleval.choosing.gaps import Gaps, WeakSpot, all_gaps, weaknesses
from pytest_modeleval.choosing.usage import Usage, usage_of
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.gates.report import Decision

USUAL_MARGIN = 0.02
"""How far behind the best a cheaper run may be, where the user gives no tolerance."""
LEAST_SAVING = 0.1
"""A smaller share of the cost is not worth any doubt about quality."""

Certainty = Literal["sure", "within margin", "not sure"]


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One ranked run."""

    name: str
    rank: int
    decision: Decision
    """Against the baseline. The baseline's own has only the gates that need none."""
    gain: float
    """Its lead over the baseline."""
    estimates: Sequence[Estimate | None]
    """For each metric of the field."""
    usage: Usage
    level_with: Sequence[str]
    """The runs that it cannot be told apart from, best first."""
    shortfall: float
    """The most by which any other allowed run could be ahead of it."""
    weak_spots: Sequence[WeakSpot] = ()
    doubts: Sequence[WeakSpot] = ()
    """Both are looked for only in a contender."""

    @property
    def is_allowed(self) -> bool:
        return self.decision.exit_status == 0


@dataclass(frozen=True, kw_only=True)
class Choice:
    baseline: str
    field: Field
    gaps: Gaps
    standings: Mapping[str, Standing]
    """By name, best first. There are none unless two runs and a metric can be compared."""
    unranked: Mapping[str, str]
    """The runs that were set aside, and why."""
    margin: float
    baseline_score: float | None
    """The baseline's mean share over all metrics. None unless they all have a best and a worst value."""
    pick: Standing | None
    """None if no run is allowed. Its weak spots are beside every allowed run, and not only the contenders."""

    @property
    def allowed(self) -> list[Standing]:
        return [standing for standing in self.standings.values() if standing.is_allowed]

    @property
    def top(self) -> Standing | None:
        return next(iter(self.allowed), None)

    @property
    def certainty(self) -> Certainty | None:
        """How sure it is that the pick is the best of the allowed runs."""
        if self.pick is None:
            return None
        if self.pick.shortfall == 0 and not any(one.name in self.pick.level_with for one in self.allowed):
            return "sure"
        return "not sure" if exceeds(self.pick.shortfall, self.margin) else "within margin"

    def is_level_with_top(self, standing: Standing) -> bool:
        return self.top is not None and standing.name in (self.top.name, *self.top.level_with)


def choose(decisions: Mapping[str, Decision], unranked: Mapping[str, str], terms: Terms) -> Choice:
    """`decisions` has the runs to rank, by name, with the baseline first."""
    baseline = next(iter(decisions))
    field = field_of({name: decision.compared.run for name, decision in decisions.items()}, terms)
    can_rank = len(decisions) > 1 and bool(field.metrics)
    gaps = all_gaps(field) if can_rank else {}
    standings = _standings(field, gaps, decisions) if can_rank else {}
    choice = Choice(
        baseline=baseline,
        field=field,
        gaps=gaps,
        standings=standings,
        unranked=unranked,
        margin=USUAL_MARGIN if terms.tolerance is None else terms.tolerance,
        baseline_score=_mean_share(field, standings[baseline]) if can_rank else None,
        pick=None,
    )
    return _with_pick(choice) if choice.allowed else choice


def saving(cheaper: Standing, dearer: Standing) -> float | None:
    """The share of the cost that is saved. None unless both costs are known, and it is worth having."""
    if not (cheaper.usage.cost and dearer.usage.cost and dearer.usage.cost.value):
        return None
    share = 1 - cheaper.usage.cost.value / dearer.usage.cost.value
    return None if exceeds(LEAST_SAVING, share) else share


def _standings(field: Field, gaps: Gaps, decisions: Mapping[str, Decision]) -> dict[str, Standing]:
    baseline, *candidates = field.runs
    gains = {baseline: 0.0} | {name: gaps[name, baseline].lead for name in candidates}
    usage = {name: usage_of(run) for name, run in field.runs.items()}

    def best_then_cheapest(name: str) -> tuple[float, float]:
        cost = usage[name].cost
        return -round(gains[name], 12), cost.value if cost else np.inf

    in_order = sorted(field.runs, key=best_then_cheapest)
    standings = {}
    for rank, name in enumerate(in_order, 1):
        others = [other for other in in_order if other != name]
        leads_over_it = [
            gaps[other, name].bounds.high for other in others if not decisions[other].exit_status
        ]
        standings[name] = Standing(
            name=name,
            rank=rank,
            decision=decisions[name],
            gain=gains[name],
            estimates=[estimate(metric.columns[name], metric.is_share) for metric in field.metrics],
            usage=usage[name],
            level_with=[other for other in others if not gaps[name, other].is_real],
            shortfall=max([0.0, *leads_over_it]),
        )
    return standings


def _with_pick(choice: Choice) -> Choice:
    """Steps 2 to 4."""
    field, allowed = choice.field, [standing.name for standing in choice.allowed]

    def is_within_margin(standing: Standing) -> bool:
        return not exceeds(standing.shortfall, choice.margin)

    contenders = []
    for standing in choice.allowed:
        is_tolerated = field.terms.tolerance is not None and is_within_margin(standing)
        if is_tolerated or choice.is_level_with_top(standing):
            contenders.append(standing.name)

    standings = dict(choice.standings)
    while True:
        for name, (spots, doubts) in weaknesses(field, contenders, rivals=contenders).items():
            standings[name] = replace(standings[name], weak_spots=spots, doubts=doubts)
        sound = [standings[name] for name in contenders if not standings[name].weak_spots]
        if sound:
            break
        # This ends, since a lone contender has no rival.
        mildest_first = sorted(contenders, key=lambda name: _worst_weakness(standings[name]))
        kept = mildest_first[: ceil(len(contenders) / 2)]
        contenders = [name for name in contenders if name in kept]

    highest = sound[0]
    safe = [standing for standing in sound if is_within_margin(standing) and not standing.doubts]
    bargains = [standing for standing in safe if saving(standing, highest)]
    pick = max(bargains, key=lambda standing: saving(standing, highest) or 0.0, default=highest)

    # A run that is no contender is no reason to pick another, but the reader should know where it leads.
    if contenders != allowed:
        spots = weaknesses(field, [pick.name], rivals=allowed)[pick.name].spots
        pick = standings[pick.name] = replace(pick, weak_spots=spots or pick.weak_spots)
    return replace(choice, standings=standings, pick=pick)


def _worst_weakness(standing: Standing) -> float:
    """As a share of its metric's scale."""
    return max(spot.change.drop / (spot.change.scale or 1.0) for spot in standing.weak_spots)


def _mean_share(field: Field, standing: Standing) -> float | None:
    """A run's metrics on one scale, from 0 at their worst to 1 at their best, weighted as in a gap."""
    shares, weights = [], []
    for metric, value in zip(field.metrics, standing.estimates, strict=True):
        bounds = (0.0, 1.0) if metric.is_share else metric.record.bounds
        if bounds is None or value is None:
            return None
        share = (value.value - min(bounds)) / (max(bounds) - min(bounds))
        applies = np.any(metric.columns[standing.name].applies, axis=1)
        if metric.record.lower_is_better:
            # A reply that it does not apply to counts as no harm.
            shares.append(1 - share * applies.mean())
            weights.append(len(applies))
        else:
            shares.append(share)
            weights.append(applies.sum())
    return float(np.average(shares, weights=weights))
