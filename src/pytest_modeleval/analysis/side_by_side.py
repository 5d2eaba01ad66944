"""Two comparisons that only inform: runs on different items, and seen items against unseen ones."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pytest_modeleval.analysis.changes import Change, measure_change, resampled_rises
from pytest_modeleval.analysis.measure import Measurement, ScoredMetric, analyse
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.metrics.columns import Kind, Sheet
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stats.intervals import Interval, newcombe
from pytest_modeleval.stats.resampling import FEW_DIFFERENT, percentiles


@dataclass(frozen=True)
class Unpaired:
    """One metric or category, in two runs whose items need not be the same."""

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

    def rows_of(run: Run) -> dict[tuple[str, str, str | None], Measurement[Change]]:
        rows = analyse(with_answered(Comparison(run))).rows
        return {(row.suite if by_name else "", row.metric, row.category): row for row in rows}

    was, now = rows_of(before), rows_of(after)
    differences = [_difference(was[key], row) for key, row in now.items() if key in was]
    if not differences:
        one, other = (some(dict.fromkeys(row.name for row in rows.values())) or "none" for rows in (was, now))
        raise Misuse(
            f"The runs share no metric: one has {one}, the other {other}. "
            "Compare runs of suites with the same names."
        )
    return differences


def _difference(before: Measurement[Change], after: Measurement[Change]) -> Unpaired:
    was, now = before.estimate, after.estimate
    if was is None or now is None or before.kind != after.kind:
        return Unpaired(before, after, None, None)
    interval = None
    if was.interval and now.interval:
        interval = newcombe(was.value, was.interval, now.value, now.interval)
    return Unpaired(before, after, now.value - was.value, interval)


def seen_gap(comparison: Comparison, seen: Collection[tuple[str, str]]) -> list[SeenGap]:
    """For each metric with paired items of both sorts. `seen` holds the suite and id of each seen item."""
    gaps = []
    for row in analyse(comparison).rows:
        if row.category is not None or row.change is None:
            continue
        sheet = Sheet(comparison.run, row.suite)
        pair = ScoredMetric(comparison, sheet, row.metric).pair
        assert pair
        is_seen = np.array([(row.suite, id_) in seen for id_ in sheet.ids], bool)
        on_seen = measure_change(pair[np.flatnonzero(is_seen)])
        on_unseen = measure_change(pair[np.flatnonzero(~is_seen)])
        if on_seen and on_unseen:
            interval = _gap_interval(on_seen, on_unseen, row.kind)
            gaps.append(SeenGap(row, on_seen, on_unseen, on_seen.delta - on_unseen.delta, interval))
    return gaps


def _gap_interval(seen: Change, unseen: Change, kind: Kind) -> Interval | None:
    """A bootstrap of each sort of item apart. Where that will not do, Newcombe's join of their intervals."""
    if seen.interval is None or unseen.interval is None:
        return None
    joined = newcombe(unseen.delta, unseen.interval, seen.delta, seen.interval)
    if kind == "formula":
        return joined
    low, high = percentiles(resampled_rises(seen.tables, seed=0) - resampled_rises(unseen.tables, seed=1))
    if any(change.moves.lost + change.moves.won < FEW_DIFFERENT for change in (seen, unseen)):
        # With so few units that moved, the bootstrap is too narrow, and would make much of one item.
        low, high = min(low, joined.low), max(high, joined.high)
    return Interval(low, high)
