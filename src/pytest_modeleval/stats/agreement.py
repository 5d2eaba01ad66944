"""How well a judge agrees with reference labels, and what a rate would be without its mistakes.

Everything is computed from a confusion table, whose rows are the reference's classes and whose columns are
the judge's. Of two classes, yes is first:

                     judge: yes    judge: no
    reference: yes   caught        missed
    reference: no    false alarm   rightly passed

Labels are costly, so the labelled replies may be drawn more densely from the judge's rarer verdict. Each then
has a weight, for the number of replies that it stands for, and the figures come from the weighted table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.stats.intervals import Floats, Interval, rate_design_effect, wilson
from pytest_modeleval.stats.resampling import RESAMPLES, percentiles

ENOUGH_KAPPA = 0.6
ENOUGH_LABELS = 50

_YES, _NO = 0, 1
_JEFFREYS_PRIOR = 0.5
"""Added to each count before shares are drawn, so that a count of zero does not rule its class out."""
_ROUNDING = 1e-12

Classes = NDArray[np.int_]


class Figure(NamedTuple):
    """An estimate, its 95% interval, and the number of replies that it rests on."""

    value: float
    interval: Interval
    n: int


class Corrected(NamedTuple):
    """A rate, corrected for the judge's mistakes."""

    figure: Figure
    clipped: bool
    """The correction gave a rate below 0 or above 1, and was cut off there."""


@dataclass(frozen=True)
class Confusion:
    """A confusion table of labelled replies."""

    counts: Classes
    """The number of replies in each cell."""
    weighted: Floats
    """The sum of their weights, scaled to have the same total as `counts`."""
    squares: Floats
    """The sum of the squares of those weights."""
    even: bool
    """All replies have the same weight."""

    def resampled(self) -> Floats:
        """A stack of `RESAMPLES` plausible tables, each of shares that add up to 1.

        This is a Bayesian bootstrap within each of the judge's classes. Each class gets one extra label,
        spread over its cells. A plain bootstrap would take an empty cell for an impossible one, and so be
        certain of a judge that has not yet been seen to err.
        """
        rng = np.random.default_rng(0)
        classes = len(self.weighted)
        column_totals = self.weighted.sum(axis=0)

        if not self.even and column_totals.all():
            # Uneven weights come from sampling by the judge's class, whose shares are then known.
            column_shares = column_totals[None]
        else:
            # Gamma draws are Dirichlet draws once they are divided by their sum, as they are below.
            column_shares = rng.gamma(column_totals + _JEFFREYS_PRIOR, size=(RESAMPLES, classes))

        tables = np.zeros((RESAMPLES, classes, classes))
        for column, total in enumerate(column_totals):
            # These add up to Kish's effective sample size, (Σw)² / Σw².
            effective_counts = self.weighted[:, column] * total / (self.squares[:, column].sum() or 1)
            shares_in_column = rng.dirichlet(effective_counts + 1 / classes, RESAMPLES)
            tables[:, :, column] = shares_in_column * column_shares[:, [column]]
        shares: Floats = tables / tables.sum(axis=(1, 2), keepdims=True)
        return shares


def confusion(reference: Classes, judged: Classes, classes: int, weights: Floats | None = None) -> Confusion:
    """The table, from each labelled reply's two classes, numbered from 0, and its sampling weight."""
    ones = np.ones(len(judged))
    weights = ones if weights is None else weights / weights.mean()
    even = bool(np.allclose(weights, 1))
    cell_of_reply = reference * classes + judged

    def sum_by_cell(values: Floats) -> Floats:
        cells = np.bincount(cell_of_reply, weights=values, minlength=classes**2)
        return cells.astype(np.float64).reshape(classes, classes)

    counts = sum_by_cell(ones)
    return Confusion(
        counts=counts.astype(int),
        weighted=counts if even else sum_by_cell(weights),
        squares=sum_by_cell(weights**2),
        even=even,
    )


def agreement(table: Confusion) -> Figure:
    """The share of replies to which the judge and the reference gave the same class."""
    diagonal = np.eye(len(table.counts), dtype=bool)
    return _share_of_cells(table, diagonal, among=np.ones_like(diagonal))


def cohen_kappa(tables: Floats) -> Floats:
    """Cohen's kappa of one table, or of each in a stack: (observed - chance) / (1 - chance) agreement.

    Plain agreement flatters a judge of a rare fault, which agrees 95% of the time by never reporting one that
    5% of replies have. That judge's kappa is 0.
    """
    total = tables.sum(axis=(-2, -1))
    # Both kinds of agreement are here multiplied by the square of the total.
    observed = total * np.trace(tables, axis1=-2, axis2=-1)
    chance = (tables.sum(axis=-1) * tables.sum(axis=-2)).sum(axis=-1)
    kappas: Floats = (observed - chance) / (total**2 - chance)
    return kappas


def weighted_kappa(tables: Floats) -> Floats:
    """As `cohen_kappa`, for classes that are the even steps of a scale: 1 - observed / chance disagreement.

    Two labels disagree by the square of the steps between them, so a 1 for a 5 costs as much as sixteen 4s.
    """
    steps = np.arange(tables.shape[-1])
    costs = (steps[:, None] - steps) ** 2
    by_chance = tables.sum(axis=-1)[..., :, None] * tables.sum(axis=-2)[..., None, :]
    observed = tables.sum(axis=(-2, -1)) * (costs * tables).sum(axis=(-2, -1))
    kappas: Floats = 1 - observed / (costs * by_chance).sum(axis=(-2, -1))
    return kappas


def kappa(table: Confusion, *, weighted: bool = False) -> Figure | None:
    """Kappa with its interval. None if both sides gave every reply one class, where it is 0 / 0."""
    n = int(table.counts.sum())
    if table.counts.diagonal().max() == n:
        return None
    formula = weighted_kappa if weighted else cohen_kappa
    return _with_percentiles(float(formula(table.weighted)), formula(table.resampled()), n)


def is_enough(measured_kappa: Figure | None) -> bool:
    """Whether a kappa shows that two raters, or a judge and its raters, agree."""
    if measured_kappa is None:
        return False
    return measured_kappa.n >= ENOUGH_LABELS and measured_kappa.value >= ENOUGH_KAPPA - _ROUNDING


def called_yes(table: Confusion, row: int) -> Figure | None:
    """The share of one of the reference's two classes that the judge called yes. None if it has no reply.

    For row 0 that is the catch rate (sensitivity), and for row 1 the false-alarm rate (1 - specificity).
    """
    if not table.counts[row].any():
        return None
    whole_row = np.zeros((2, 2), dtype=bool)
    whole_row[row] = True
    yes_cell = np.zeros((2, 2), dtype=bool)
    yes_cell[row, _YES] = True
    return _share_of_cells(table, yes_cell, among=whole_row)


def rogan_gladen(rate: float, catch: float, false_alarm: float) -> float:
    """The Rogan-Gladen estimate of the true rate behind the `rate` that a judge reports, kept from 0 to 1.

    It solves rate = true · catch + (1 - true) · false_alarm.
    """
    return min(max((rate - false_alarm) / (catch - false_alarm), 0.0), 1.0)


def corrected_rate(table: Confusion, hits: Floats, sizes: Floats) -> Corrected | None:
    """A run's rate, corrected by `rogan_gladen`, from the judge's `hits` among each unit's replies.

    None if the labels lack one of the two classes, or show a judge that is no better than chance.
    """
    catch = called_yes(table, _YES)
    false_alarm = called_yes(table, _NO)
    if catch is None or false_alarm is None or catch.value <= false_alarm.value:
        return None

    replies = float(sizes.sum())
    judged_rate = float(hits.sum()) / replies
    value = rogan_gladen(judged_rate, catch.value, false_alarm.value)
    low, high = _corrected_interval(table, hits, sizes)
    figure = Figure(value, Interval(min(low, value), max(high, value)), round(replies))

    # A true rate of 0 is reported as the false-alarm rate, and one of 1 as the catch rate.
    is_possible = false_alarm.value - _ROUNDING <= judged_rate <= catch.value + _ROUNDING
    return Corrected(figure, clipped=not is_possible)


def _corrected_interval(table: Confusion, hits: Floats, sizes: Floats) -> Interval:
    """Draws the judged rate and the judge's two error rates together, since all three are uncertain."""
    effect = rate_design_effect(hits, sizes)
    yeses = float(hits.sum())
    noes = float(sizes.sum()) - yeses
    # The tables are drawn with seed 0, and the rates must not depend on them.
    rng = np.random.default_rng(1)
    judged_rates = rng.beta(yeses / effect + _JEFFREYS_PRIOR, noes / effect + _JEFFREYS_PRIOR, RESAMPLES)

    tables = table.resampled()
    catches, false_alarms = (tables[:, :, _YES] / tables.sum(axis=2)).T
    beats_chance = catches > false_alarms
    divisors = np.where(beats_chance, catches - false_alarms, 1)
    true_rates = np.clip((judged_rates - false_alarms) / divisors, 0, 1)

    # A resample in which the judge is no better than chance allows any rate.
    low = percentiles(np.where(beats_chance, true_rates, 0)).low
    high = percentiles(np.where(beats_chance, true_rates, 1)).high
    return Interval(low, high)


def _share_of_cells(table: Confusion, cells: NDArray[np.bool_], among: NDArray[np.bool_]) -> Figure:
    """The weight in `cells`, as a share of the weight in `among`. Both are masks over the table."""
    value = min(1.0, float(table.weighted[cells].sum() / table.weighted[among].sum()))
    n = int(table.counts[among].sum())
    if table.even:
        return Figure(value, wilson(int(table.counts[cells].sum()), n), n)
    # Wilson's interval cannot see that one unseen miss in a thinly sampled class stands for many.
    tables = table.resampled()
    return _with_percentiles(value, tables[:, cells].sum(axis=1) / tables[:, among].sum(axis=1), n)


def _with_percentiles(value: float, resampled: Floats, n: int) -> Figure:
    """`value` with the percentile interval, stretched to hold it: the prior can pull that to one side."""
    low, high = percentiles(resampled)
    return Figure(value, Interval(min(low, value), max(high, value)), n)
