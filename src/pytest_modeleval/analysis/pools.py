"""The whole run: many metrics tested as one, to find a drop that is too small to show in any of them.

Which metrics share a pool:

- They have the same tolerance, so that no metric's tolerance excuses another's drop. Rates, numbers and
  formulas may be mixed. But an absolute tolerance of 2 means something else for each sort of number, so
  numbers that have one must also have the same scorer.
- `answered`, and how often each metric applies, are pooled apart from the rest.
- Advisory metrics are in no pool, since they are not to fail a run. Nor is usage, which is not about quality,
  nor a suite that ran only in part. Nor is a pairwise metric: most of its items move even between equal
  models, which would drown the others' moves.

In a pool, each unit's moves are added up over all metrics and suites, and the sum is what the sign-flip test
flips. Flipping each metric's move apart would count three alike metrics on the same items as three times the
evidence.

A metric in which nothing moved is left out of its pool's figures. Otherwise adding a suite that never changes
would water a drop down. Once a single reply of it moves, it counts with all its items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_modeleval.analysis.changes import Change, Churn, WorstCase
from pytest_modeleval.comparison.moves import CountTables, Moves
from pytest_modeleval.comparison.paired_scores import PairedScores
from pytest_modeleval.metrics.columns import Flags
from pytest_modeleval.records import Key
from pytest_modeleval.runs.rows import key_order
from pytest_modeleval.stats.intervals import Interval, Z, tango
from pytest_modeleval.stats.paired import sign_flip


class PoolKind(NamedTuple):
    """What the members of a pool have in common. It has nothing to do with a metric's `Kind`."""

    of_presence: bool
    """They only check that there is something to score: `answered`, and how often a metric applies.

    These are kept apart, since a wrong answer in place of silence is a gain that must offset no real loss.
    """
    absolute: float
    relative: float
    """Their tolerances."""
    unit: str = ""
    """What an absolute tolerance is measured in, if not a rate's points. A scorer's name stands for it."""


@dataclass(frozen=True)
class Member:
    """One metric's part in the whole run."""

    suite: str
    metric: str
    is_applying: bool
    """It stands for how often the metric applies, and not for its value."""
    kind: PoolKind
    change: Change


@dataclass(frozen=True)
class Pool:
    kind: PoolKind
    members: list[Member]

    @property
    def movers(self) -> list[Member]:
        """The members in which anything moved."""
        return [member for member in self.members if member.change.moved]

    def change(self) -> Change:
        """Of the movers. If there are none, it is all the members' change of zero."""
        return pooled(self.movers or self.members)


def pools_of(members: Sequence[Member]) -> list[Pool]:
    """The pool with no tolerance comes first. A metric that shares its `PoolKind` with none is alone."""
    by_kind: dict[PoolKind, list[Member]] = {}
    for member in members:
        by_kind.setdefault(member.kind, []).append(member)
    return [Pool(kind, by_kind[kind]) for kind in sorted(by_kind)]


def without_silence(pair: PairedScores, silent_in_one_run: Flags) -> PairedScores:
    """A metric of harm, as a pool counts it: without the replies that only one of the two runs answered.

    Silence does no harm, but that is no gain to set against losses elsewhere. Replies that stopped being
    silent are left out too, since dropping only gains would bias the sign-flip test. The metric's own test
    has them all.
    """
    if pair.after.settled_by is not None:
        # Each item is scored once over its trials.
        silent_in_one_run = np.any(silent_in_one_run, axis=1, keepdims=True)
    return pair.only(~silent_in_one_run)


def pooled(members: Sequence[Member]) -> Change:
    """The change in all of these metrics together. It is a share of their scales, and higher is better."""
    changes = [member.change for member in members]
    scales, all_moves = [change.scale for change in changes], [change.moves for change in changes]
    drop = mean_share([change.drop for change in changes], scales, all_moves)
    totals, capped = summed_by_unit([(member.suite, member.change.moves) for member in members])
    # The test reads the capped moves. The interval's width comes from the moves as they are.
    tails, churn = sign_flip(capped.values), Churn.of(totals)
    # The same moves as a plain mean that rose from zero, which is the form that the bootstrap takes.
    tables = CountTables(
        before=np.column_stack([np.zeros(len(totals.units)), totals.items]),
        after=np.column_stack([totals.values, totals.items]),
        formula=None,
    )
    lost_keys = sorted({key for change in changes for key in change.lost_keys}, key=key_order)
    won_keys = sorted({key for change in changes for key in change.won_keys}, key=key_order)
    items, replies = _most_in_each_suite(members)
    worst = WorstCase(
        drop=mean_share([change.worst.drop for change in changes], scales, all_moves),
        units=frozenset().union(*(change.worst.units for change in changes)),
        items=min(items, sum(change.worst.items for change in changes)),
        reached=all(change.worst.reached for change in changes),
    )
    return Change(
        before=None,
        n=replies,
        items=items,
        lost_keys=tuple(lost_keys),
        won_keys=tuple(won_keys),
        lost_ids=_item_names(lost_keys),
        won_ids=_item_names(won_keys),
        delta=-drop + 0.0,
        drop=drop,
        interval=interval_around(churn, -drop),
        p_worse=tails.lower,
        p_better=tails.upper,
        scale=1.0,
        moves=capped,
        tables=tables,
        churn=churn,
        worst=worst,
        tolerance=mean_share([change.tolerance for change in changes], scales, all_moves),
    )


def mean_share(amounts: Sequence[float], scales: Sequence[float], all_moves: Sequence[Moves]) -> float:
    """The mean over all items of one amount for each metric, as a share of that metric's scale.

    No metric counts for more than 100 points, not even one whose worst case is infinite.
    """
    shares = [amount / (scale or 1.0) for amount, scale in zip(amounts, scales, strict=True)]
    mean = float(np.average(np.clip(shares, -1, 1), weights=[moves.items.sum() for moves in all_moves]))
    return round(mean, 15) + 0.0  # Without floating-point dust, and never -0.0.


def summed_by_unit(metrics: Sequence[tuple[str, Moves]]) -> tuple[Moves, Moves]:
    """Each unit's total over all metrics: as it is, and as it is tested. Each metric comes with its suite.

    The tested total is capped at one whole move for each of the unit's items. An item is then lost only
    once, however many metrics it fails, and one wild number cannot swamp all the other units.
    """
    units = np.unique(np.concatenate([moves.units for _, moves in metrics]))
    # `scores` counts an item once for each metric that scores it, and `items` below only once.
    values, scores = np.zeros(len(units)), np.zeros(len(units))
    by_suite: dict[str, list[Moves]] = {}
    for suite, moves in metrics:
        places = np.searchsorted(units, moves.units)
        values[places] += moves.values
        scores[places] += moves.items
        by_suite.setdefault(suite, []).append(moves)
    values = values.round(12)  # A gain and an equal loss leave nothing.

    # The metrics of one suite score the same items, and a cluster may have items in several suites.
    items = np.zeros(len(units))
    for suites_moves in by_suite.values():
        in_suite = np.zeros(len(units))
        for moves in suites_moves:
            np.maximum.at(in_suite, np.searchsorted(units, moves.units), moves.items)
        items += in_suite
    return Moves(units, scores, values), Moves(units, items, values.clip(-items, items))


def _most_in_each_suite(members: Sequence[Member]) -> tuple[int, int]:
    """How many items and replies were compared. Those of a suite count once, whatever its metrics."""
    items: dict[str, int] = {}
    replies: dict[str, int] = {}
    for member in members:
        items[member.suite] = max(items.get(member.suite, 0), member.change.items)
        replies[member.suite] = max(replies.get(member.suite, 0), member.change.n)
    return sum(items.values()), sum(replies.values())


def interval_around(churn: Churn, delta: float, z: float = Z) -> Interval:
    """Tango's interval, around the real change. A formula's moves need not add up to exactly that."""
    low, high = tango(churn.lost, churn.won, churn.n, z)
    centre = (churn.won - churn.lost) / churn.n
    low, high = delta + (low - centre) * churn.step, delta + (high - centre) * churn.step
    return Interval(max(low, -1.0), min(high, 1.0))


def _item_names(keys: list[Key]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"{key.suite}::{key.id}" for key in keys))
