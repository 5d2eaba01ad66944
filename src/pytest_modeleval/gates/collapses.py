"""Collapses: drops so large that they fail, although too few units moved for a test to confirm them.

No test can confirm anything on fewer than six units, and the correction for many tests asks for more. These
rules keep a small suite or category from passing whatever happens to it.

They are rules of thumb, outside the tests' bound on false alarms. They matter only where suites are so small
that the tests spend little of that bound. `benchmarks/false_alarms.py` measures the two together, and
`docs/measurements.md` has its figures.

A pairwise metric has none. Most of its items move even between equal models, which would set these off.

A point is a hundredth of the metric's scale, and *net* is units lost less units won. Each net count grows
with the number of looks and baselines. The other conditions do not.

| what | collapses if it is worse by | and |
|---|---|---|
| the whole run | 20 points | net is 4, and at least 5 units are lost for each that is won |
| a metric, category or class | 50 points | net is 6; or every unit is lost, of at least 4 |
| a class | 50 points | the model never gives it any more, and 4 units are lost |
| a true/false or relative metric, or any of 20 items | 20 points | every unit is lost, of at least 4 |
| a metric with under 6 units | over 50 points | net is 6, counted in items |
| a perplexity | 50 points | its losses are 5 times the size of its gains |
| a perplexity with too few units to test | anything | every unit is lost |
"""

from math import floor, inf, log
from typing import Literal, NamedTuple

from pytest_modeleval.analysis.changes import Change, exceeds
from pytest_modeleval.gates.correction import Level

Rule = Level | Literal["class"]
"""Each level has its rule, and so has a class of a metric such as macro-F1."""

LARGE_DROP, HUGE_DROP = 0.2, 0.5
"""As shares of the metric's scale."""
WHOLE_RUN_UNITS, METRIC_UNITS = 4, 6
"""How many more units must be lost than won."""
LOST_FOR_EACH_WON = 5
"""Without this, a run of many one-item suites would often collapse: each that moves, moves all the way."""
ALL_LOST = 4
"""So many units are enough, if every one is lost."""
STEADY_ITEMS = 20
"""A mean of so many items does not fall far by chance, however few clusters they are in."""


class Losses(NamedTuple):
    """What the rules read: of a real change, or of the worst that could have happened."""

    drop: float
    """In the metric's unit."""
    units: int
    lost: int
    won: int
    """These three count units."""
    net_items_lost: int
    gained_for_each_lost: float = 0.0
    """The total size of the gains, over that of the losses."""

    @classmethod
    def of(cls, change: Change) -> "Losses":
        net_items = len(change.lost_ids) - len(change.won_ids)
        moves = change.moves.values
        gained, lost = float(moves[moves > 0].sum()), float(-moves[moves < 0].sum())
        balance = gained / lost if lost else inf
        return cls(change.drop, change.units, change.moves.lost, change.moves.won, net_items, balance)


def has_collapsed(change: Change, losses: Losses, rule: Rule, *, repeats: int, testable: bool) -> bool:
    """Whether `losses` are a collapse of this metric, by one rule.

    `repeats` is how many times the rule is tried: for each checkpoint, and against each baseline.
    `testable` says that the metric has enough units for its test to confirm the loss of them all.
    """

    def is_down(share: float) -> bool:
        return losses.drop > 0 and not exceeds(share * change.scale, losses.drop)

    # A further unit must both change and change for the worse. If at most half of all units change by chance,
    # that makes a collapse about four times rarer. So one unit is added for each fourfold, to the nearest.
    further_units = floor(log(repeats, 4) + 0.5)
    net_lost = losses.lost - losses.won
    all_lost = losses.lost == losses.units
    all_of_enough_lost = all_lost and losses.units >= ALL_LOST

    if rule == "whole":
        is_one_sided = losses.lost >= LOST_FOR_EACH_WON * losses.won
        return is_down(LARGE_DROP) and net_lost >= WHOLE_RUN_UNITS + further_units and is_one_sided

    # A metric, a category or a class.
    if is_down(HUGE_DROP) and (net_lost >= METRIC_UNITS + further_units or all_of_enough_lost):
        return True
    if rule == "category":
        return False
    if rule == "class":
        # The model never gives this class any more. The baseline need not have been perfect on it.
        return is_down(HUGE_DROP) and change.worst.reached and losses.lost >= ALL_LOST

    # Only a metric. Plain numbers all change from run to run, so a few of them are often all lost by chance.
    is_steady = change.true_or_false or change.relative or change.items >= STEADY_ITEMS
    if is_steady and is_down(LARGE_DROP) and all_of_enough_lost:
        return True
    if change.is_perplexity:
        # It is a mean over many tokens, so even one text says much.
        is_ruined = is_down(HUGE_DROP) and losses.gained_for_each_lost <= 1 / LOST_FOR_EACH_WON
        return is_ruined or (not testable and all_lost and losses.drop > 0)
    # No test could ever fail a metric of a few large clusters, so its items are counted.
    has_few_clusters = losses.units < METRIC_UNITS
    is_past_half = exceeds(losses.drop, HUGE_DROP * change.scale)
    return has_few_clusters and is_past_half and losses.net_items_lost >= METRIC_UNITS + further_units
