"""How well a judge agrees with a reference, and the rate that its mistakes hide.

A table's rows are the reference's classes and its columns the judge's. Of two classes, yes is first.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.stats.intervals import Floats, Interval, rate_design_effect, wilson
from pytest_modeleval.stats.resampling import RESAMPLES, percentiles

ENOUGH_KAPPA = 0.6
ENOUGH_LABELS = 50

Classes = NDArray[np.int_]


class Figure(NamedTuple):
    value: float
    interval: Interval
    n: int


class Corrected(NamedTuple):
    figure: Figure
    clipped: bool


@dataclass(frozen=True)
class Confusion:
    counts: Classes
    weighted: Floats
    """Has the same total as `counts`."""
    squares: Floats
    """The summed squares of the weights."""
    even: bool

    def resampled(self) -> Floats:
        """Tables of shares, from a Bayesian bootstrap within each of the judge's classes.

        Each class gets one extra label, spread over its cells, so that an empty cell is not taken
        for an impossible one.
        """
        rng = np.random.default_rng(0)
        totals = self.weighted.sum(axis=0)
        tables = np.zeros((RESAMPLES, *self.weighted.shape))
        # Uneven weights come from sampling by the judge's class, whose shares are then known.
        known = not self.even and totals.all()
        shares = totals[None] if known else rng.gamma(totals + 0.5, size=(RESAMPLES, len(totals)))
        for column, total in enumerate(totals):
            worth = self.weighted[:, column] * total / (self.squares[:, column].sum() or 1)
            tables[:, :, column] = rng.dirichlet(worth + 1 / len(totals), RESAMPLES) * shares[:, [column]]
        found: Floats = tables / tables.sum(axis=(1, 2), keepdims=True)
        return found


def confusion(reference: Classes, judged: Classes, classes: int, weights: Floats | None = None) -> Confusion:
    """From each labelled reply's two classes, numbered from 0, and its sampling weight."""
    weights = np.ones(len(judged)) if weights is None else weights / weights.mean()
    even = bool(np.allclose(weights, 1))

    def summed(values: Floats) -> Floats:
        cells = np.bincount(reference * classes + judged, values, classes**2)
        return cells.astype(np.float64).reshape(classes, classes)

    ones = summed(np.ones(len(judged)))
    return Confusion(ones.astype(int), ones if even else summed(weights), summed(weights**2), even)


def cohen_kappa(tables: Floats) -> Floats:
    """Of one table, or of each in a stack."""
    total = tables.sum(axis=(-2, -1))
    chance = (tables.sum(axis=-1) * tables.sum(axis=-2)).sum(axis=-1)
    found: Floats = (total * np.trace(tables, axis1=-2, axis2=-1) - chance) / (total**2 - chance)
    return found


def kappa(table: Confusion) -> Figure | None:
    """None where both sides gave every reply the same class, so that chance explains it all."""
    n = int(table.counts.sum())
    if table.counts.diagonal().max() == n:
        return None
    return _around(float(cohen_kappa(table.weighted)), cohen_kappa(table.resampled()), n)


def agreement(table: Confusion) -> Figure:
    same = np.eye(len(table.counts), dtype=bool)
    return _share(table, same, np.ones_like(same))


def called_yes(table: Confusion, row: int) -> Figure | None:
    """Of the reference's yes, the catch rate (row 0); of its no, the false-alarm rate (row 1)."""
    if not table.counts[row].any():
        return None
    among = np.zeros((2, 2), dtype=bool)
    among[row] = True
    return _share(table, among & np.array([True, False]), among)


def rogan_gladen(rate: float, catch: float, false_alarm: float) -> float:
    return min(max((rate - false_alarm) / (catch - false_alarm), 0.0), 1.0)


def corrected_rate(table: Confusion, hits: Floats, sizes: Floats) -> Corrected | None:
    """From the judge's hits in each unit. None for a judge that is no better than chance."""
    catch, false_alarm = called_yes(table, 0), called_yes(table, 1)
    if catch is None or false_alarm is None or catch.value <= false_alarm.value:
        return None
    k, n = float(hits.sum()), float(sizes.sum())
    effect = rate_design_effect(hits, sizes)
    rates = np.random.default_rng(1).beta(k / effect + 0.5, (n - k) / effect + 0.5, RESAMPLES)
    tables = table.resampled()
    catches, alarms = (tables[:, :, 0] / tables.sum(axis=2)).T
    useful = catches > alarms
    drawn = np.clip((rates - alarms) / np.where(useful, catches - alarms, 1), 0, 1)
    value = rogan_gladen(k / n, catch.value, false_alarm.value)
    # A resample in which the judge is useless allows any rate.
    low, high = percentiles(np.where(useful, drawn, 0)).low, percentiles(np.where(useful, drawn, 1)).high
    figure = Figure(value, Interval(min(low, value), max(high, value)), round(n))
    return Corrected(figure, not false_alarm.value - 1e-12 <= k / n <= catch.value + 1e-12)


def is_enough(found: Figure | None) -> bool:
    """Whether a kappa shows that two raters, or a judge and its raters, agree."""
    return found is not None and found.n >= ENOUGH_LABELS and found.value >= ENOUGH_KAPPA - 1e-12


def _share(table: Confusion, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Figure:
    value = min(1.0, float(table.weighted[hits].sum() / table.weighted[among].sum()))
    n = int(table.counts[among].sum())
    if table.even:
        return Figure(value, wilson(int(table.counts[hits].sum()), n), n)
    # Wilson's interval cannot see that one unseen miss in a thinly sampled class stands for many.
    tables = table.resampled()
    return _around(value, tables[:, hits].sum(axis=1) / tables[:, among].sum(axis=1), n)


def _around(value: float, resampled: Floats, n: int) -> Figure:
    low, high = percentiles(resampled)
    return Figure(value, Interval(min(low, value), max(high, value)), n)
