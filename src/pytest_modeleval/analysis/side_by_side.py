"""Comparisons that inform and never gate: runs on different items, and seen items against unseen ones."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from pytest_modeleval.analysis.answered import with_answered
from pytest_modeleval.analysis.changes import Change, change, resampled_rises
from pytest_modeleval.analysis.columns import Kind, Sheet
from pytest_modeleval.analysis.measure import Measurement, ScoredMetric, analyse
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stats.intervals import Interval, newcombe
from pytest_modeleval.stats.resampling import FEW_DIFFERENT, percentiles


@dataclass(frozen=True)
class Unpaired:
    before: Measurement[Change]
    after: Measurement[Change]
    delta: float | None
    """None where either run has no rate."""
    interval: Interval | None


@dataclass(frozen=True)
class SeenGap:
    """How much more the run gained on its baseline where the training data held the items."""

    row: Measurement[Change]
    seen: Change
    unseen: Change
    gap: float
    interval: Interval | None


def unpaired(before: Run, after: Run) -> list[Unpaired]:
    """Newcombe's interval for each metric and category that both runs have.

    Suites match by name, unless each run has only one.
    """
    by_name = len(before.manifest.suites) > 1 or len(after.manifest.suites) > 1
    was, now = (
        {
            (row.suite if by_name else "", row.metric, row.category): row
            for row in analyse(with_answered(replace(run, baseline=None))).rows
        }
        for run in (before, after)
    )
    found = [_difference(was[key], row) for key, row in now.items() if key in was]
    if not found:
        names = [some(dict.fromkeys(f"{r.suite}::{r.metric}" for r in rows.values())) for rows in (was, now)]
        raise Misuse(
            f"The runs share no metric: one has {names[0] or 'none'}, the other {names[1] or 'none'}. "
            "Compare runs of suites with the same names."
        )
    return found


def _difference(before: Measurement[Change], after: Measurement[Change]) -> Unpaired:
    was, now = before.estimate, after.estimate
    if was is None or now is None or before.kind != after.kind:
        return Unpaired(before, after, None, None)
    interval = was.interval and now.interval and newcombe(was.value, was.interval, now.value, now.interval)
    return Unpaired(before, after, now.value - was.value, interval)


def seen_gap(run: Run, seen: Collection[tuple[str, str]]) -> list[SeenGap]:
    """For each metric with paired items of both sorts. `seen` holds (suite, id)."""
    gaps = []
    for row in analyse(run).rows:
        if row.category is not None or row.change is None:
            continue
        sheet = Sheet(run, row.suite)
        pair = ScoredMetric(run, sheet, row.metric).pair
        assert pair
        is_seen = np.array([(row.suite, item) in seen for item in sheet.ids], bool)
        on, off = change(pair[np.flatnonzero(is_seen)]), change(pair[np.flatnonzero(~is_seen)])
        if on and off:
            gaps.append(SeenGap(row, on, off, on.delta - off.delta, _gap_interval(on, off, row.kind)))
    return gaps


def _gap_interval(seen: Change, unseen: Change, kind: Kind) -> Interval | None:
    if seen.interval is None or unseen.interval is None:
        return None
    scored = newcombe(unseen.delta, unseen.interval, seen.delta, seen.interval)
    if kind == "formula":
        return scored
    low, high = percentiles(resampled_rises(seen.tally, seed=0) - resampled_rises(unseen.tally, seed=1))
    if any(min(side.lost + side.won, side.units) < FEW_DIFFERENT for side in (seen, unseen)):
        # The bootstrap collapses here, and would make much of one item.
        low, high = min(low, scored.low), max(high, scored.high)
    return Interval(low, high)
