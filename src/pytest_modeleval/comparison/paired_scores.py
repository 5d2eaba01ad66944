"""One metric's scores beside the baseline's, cut to the replies that can be compared.

Each side is a `Column`: arrays with a row for each item and a column for each trial. A score is held as a
value out of a size. The size is 1 except in a ratio, and 0 where the metric does not apply to the reply.

Three rules decide what is compared: `value_if_not_applying`, `is_applying_gated` and `is_only_rounding`. They
take plain values, because a quick run applies them too, to one reply at a time (`gates.early.readings`).
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from pytest_modeleval.metrics.columns import Column, Flags, Rows
from pytest_modeleval.metrics.trials import UNSETTLED
from pytest_modeleval.stats.intervals import Floats

_Values = TypeVar("_Values", Floats, float)


@dataclass(frozen=True, eq=False)
class PairedScores:
    """The same replies are `scored` in both columns. The other fields hold for the whole metric."""

    before: Column
    after: Column
    lower_is_better: bool
    share: bool
    """The metric lies from 0 to 1."""
    true_or_false: bool

    def __getitem__(self, rows: Rows) -> "PairedScores":
        """Some of the items."""
        return replace(self, before=self.before[rows], after=self.after[rows])

    def only(self, kept: Flags) -> "PairedScores":
        """The same items, with only the `kept` replies compared."""
        return replace(self, before=self.before.only(kept), after=self.after.only(kept))

    @property
    def compared(self) -> Flags:
        """For each item and trial, whether it has a score on both sides."""
        return self.after.scored

    @property
    def values_seen(self) -> Floats:
        """The value of each compared reply, in both runs."""
        return np.concatenate([side.own_values[self.compared] for side in (self.before, self.after)])

    @property
    def good_sign(self) -> int:
        """Times a rise in the metric's value, this gives the gain."""
        return -1 if self.lower_is_better else 1


def value_if_not_applying(lower_is_better: bool, bounds: tuple[float, float] | None) -> float | None:
    """What a reply counts as if the metric does not apply to it. None if it is left out.

    A check of code does not apply to a reply without code. Where higher is better, that reply is left out.
    Where lower is better it counts as no harm, so that harm in a reply that gave the baseline nothing to
    score shows as new. No harm is zero, or the nearest bound: no reply may move by more than the whole scale.
    """
    if not lower_is_better:
        return None
    if bounds is None:
        return 0.0
    lowest, highest = bounds
    return min(max(0.0, lowest), highest)


def is_applying_gated(lower_is_better: bool, *, counts_events: bool) -> bool:
    """Whether a metric can fail by applying less often. It `counts_events` if it is true/false or a ratio.

    This keeps a model from passing by no longer writing code. But a model that makes fewer claims has not got
    worse at making false ones, so a harm that counts events is exempt.
    """
    return not (lower_is_better and counts_events)


def is_only_rounding(before: _Values, after: _Values, rounding: float) -> Flags | bool:
    """Whether two values, or arrays of them, differ by less than the share `rounding` of the larger."""
    difference = abs(after - before)
    return (difference < rounding * abs(before)) | (difference < rounding * abs(after))


def paired(before: Column, after: Column, lower_is_better: bool) -> PairedScores:
    """Pairs two runs' scores of the same items."""
    share = before.is_share and after.is_share
    true_or_false = before.is_true_or_false and after.is_true_or_false
    if before.settled_by is not None and after.settled_by is not None:
        # An item that moved is settled in just one of the runs, by a trial in which the two differ.
        differing = np.where(after.settled_by == UNSETTLED, before.settled_by, after.settled_by)
        before, after = replace(before, settled_by=differing), replace(after, settled_by=differing)
    both = before.scored & after.scored
    no_harm = value_if_not_applying(lower_is_better, after.bounds)
    # A formula has no counts for a reply that it does not apply to, so that is always left out.
    if no_harm is None or after.formula:
        both &= before.applies & after.applies
    elif true_or_false or "ratio" not in before.kinds | after.kinds:
        # Such a reply counts as no harm out of 1. In a ratio it stays 0 out of 0.
        before, after = (
            replace(side, values=np.where(side.applies, side.values, no_harm), sizes=both.astype(float))
            for side in (before, after)
        )
    return PairedScores(before, _without_rounding(before, after), lower_is_better, share, true_or_false).only(
        both
    )


def paired_applying(before: Column, after: Column, lower_is_better: bool) -> PairedScores | None:
    """Whether the metric applies, as a true/false metric of its own. None where that needs no watching."""
    if after.is_pairwise:
        # The baseline's own side is a tie by definition, so there it always applies.
        return None
    if not any((side.scored & ~side.applies).any() for side in (before, after)):
        return None
    true_or_false = before.is_true_or_false and after.is_true_or_false
    is_ratio = "ratio" in before.kinds | after.kinds
    if not is_applying_gated(lower_is_better, counts_events=true_or_false or is_ratio):
        return None
    return paired(_where_it_applies(before), _where_it_applies(after), lower_is_better=False)


def classes_of(pair: PairedScores) -> dict[str, PairedScores]:
    """For a metric such as macro-F1: by true class, whether each reply gave that class."""
    formula, counts = pair.before.formula, pair.before.counts
    if formula is None or formula.class_of is None or counts is None:
        return {}
    rows: dict[str, list[int]] = {}
    for row in np.flatnonzero(pair.compared.any(axis=1)).tolist():
        first_trial = counts[row][pair.compared[row]][0]
        rows.setdefault(formula.class_of(first_trial), []).append(row)
    before, after = (replace(side, formula=None, counts=None) for side in (pair.before, pair.after))
    # Without the formula, each score's plain value is left, which says whether the reply was right.
    right = paired(before, after, pair.lower_is_better)
    return {name: right[np.array(rows[name])] for name in sorted(rows)}


def _where_it_applies(column: Column) -> Column:
    return replace(
        column,
        values=column.applies.astype(float),
        sizes=column.scored.astype(float),
        kinds=frozenset(["rate"]),
        is_usage=False,
        bounds=None,
        formula=None,
        counts=None,
    )


def _without_rounding(before: Column, after: Column) -> Column:
    """`after`, with the baseline's scores wherever only rounding tells the two apart."""
    same = before.sizes == after.sizes
    same &= is_only_rounding(before.values, after.values, max(before.rounding, after.rounding))
    if not same.any():
        return after
    after = replace(after, values=np.where(same, before.values, after.values))
    if before.counts is None or after.counts is None:
        return after
    return replace(after, counts=np.where(same, before.counts, after.counts))
