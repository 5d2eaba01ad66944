"""What one model's scores say by themselves: a metric's value, its trials, and the model's calibration.

| kind | 95% interval | where hardly any unit differs from the rest |
|---|---|---|
| a share | Wilson's, with n reduced where replies share a unit | nothing more is needed |
| a pairwise metric | Tango's, on its wins and losses, reduced likewise | nothing more is needed |
| a mean or a ratio | a bootstrap over units | it is widened to allow for some at each extreme |
| a formula | a bootstrap over units | it is widened likewise, if the formula is a share |

That widening is because a bootstrap cannot show what it never saw, such as a rare mistake. The share of units
that a sample may have missed is taken to be the upper end of Wilson's interval for 0 in n.
"""

from dataclasses import dataclass, replace

import numpy as np

from pytest_modeleval.metrics.columns import Column, Flags, Sheet
from pytest_modeleval.metrics.counts import count_names, function_of, unit_table
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.stats.calibration import Reliability, bins_of, reliability
from pytest_modeleval.stats.formula import Formula
from pytest_modeleval.stats.intervals import (
    Floats,
    Interval,
    clustered_wilson,
    design_effect,
    poisson_high,
    tango,
    wilson,
)
from pytest_modeleval.stats.pass_at_k import all_of, any_of
from pytest_modeleval.stats.resampling import FEW_DIFFERENT, bootstrap_ratio, interval_of, value_of, widened

PASS_K = (2, 3, 4, 5, 10, 100)
"""pass@k is given for those of these that are below the number of trials, and for that number."""


@dataclass(frozen=True)
class Estimate:
    """A rate, a ratio or a mean: `total / size`."""

    total: float
    size: float
    replies: int
    units: int
    """The independent clusters or items behind it."""
    interval: Interval | None
    """None for the mean of a single unit."""
    resampled: bool = False

    @property
    def value(self) -> float:
        return self.total / self.size


@dataclass(frozen=True)
class PassK:
    """The chance that, of an item's k trials, any is good (pass@k), and that all are (pass^k)."""

    k: int
    any_good: Estimate
    all_good: Estimate


@dataclass(frozen=True)
class Trials:
    by_trial: tuple[Estimate | None, ...]
    flipped: int
    """Items whose trials did not all get the same value."""
    pass_k: tuple[PassK, ...]


@dataclass(frozen=True)
class ConfidenceBin:
    index: int
    """0 for stated confidences from 0 to 0.1, and so on up to 9."""
    confidence: float
    """Their mean."""
    accuracy: Estimate


@dataclass(frozen=True)
class Calibration:
    """How well the confidence that a model stated matches how often it was right."""

    suite: str
    metric: str
    unreadable: int
    """The replies whose confidence could not be read."""
    accuracy: Estimate | None = None
    """On the replies whose confidence could be read."""
    reliability: Reliability | None = None
    bins: tuple[ConfidenceBin, ...] = ()


def estimate(column: Column, share: bool) -> Estimate | None:
    """None if the metric applies to no reply."""
    sums, sizes = column.by_unit(column.values), column.by_unit(column.sizes)
    sums, sizes = sums[sizes > 0], sizes[sizes > 0]
    if not len(sizes):
        return None
    if column.formula:
        return _of_formula(column.formula, column)
    total, size = float(sums.sum()), float(sizes.sum())
    if column.is_pairwise:
        net_wins = tango(*effective_counts(column.values, column.applies, sums, sizes))
        return Estimate(total, size, int(column.applies.sum()), len(sizes), net_wins)
    interval = clustered_wilson(sums, sizes) if share else _resampled(column, sums, sizes)
    return Estimate(total, size, int(column.applies.sum()), len(sizes), interval, resampled=not share)


def effective_counts(
    gains: Floats, counted: Flags, unit_sums: Floats, unit_sizes: Floats
) -> tuple[float, float, float]:
    """Of gains of -1, 0 or 1: the replies lost, won and `counted`, each divided by the design effect.

    That is how many times larger the variance is than it would be if no two replies shared a unit.
    """
    lost, won = int((gains < 0).sum()), int((gains > 0).sum())
    replies, items = int(counted.sum()), int(counted.any(axis=1).sum())
    variance_if_independent = lost + won - (won - lost) ** 2 / replies
    # Trials whose changes cancel out lower the variance. `least` is how far they are believed to.
    effect = design_effect(unit_sums, unit_sizes, variance_if_independent, least=items / replies)
    return lost / effect, won / effect, replies / effect


def _of_formula(formula: Formula, column: Column) -> Estimate:
    names = count_names(column)
    table, function = unit_table(column, names), function_of(formula, names)
    value, interval = value_of(function, table), interval_of(function, table)
    if formula.share and interval:
        # Resampling cannot invent a mistake, or a success, that was never seen.
        unseen = wilson(0, len(table)).high
        low, high = min(interval.low, value * (1 - unseen)), max(interval.high, value + unseen * (1 - value))
        interval = Interval(max(low, 0.0), min(high, 1.0))
    elif interval and value >= formula.lowest:
        interval = Interval(max(interval.low, formula.lowest), interval.high)
    replies = int(column.applies.sum())
    # A formula has no total of its own. This one makes `total / size` its value.
    return Estimate(value * replies, replies, replies, len(table), interval, resampled=True)


def _resampled(column: Column, sums: Floats, sizes: Floats) -> Interval | None:
    """The interval of a mean or a ratio, from each unit's sum and size."""
    if len(sizes) == 1:
        return None
    total, size = float(sums.sum()), float(sizes.sum())
    # `widened` is Student's correction, for a bootstrap being too narrow on few units.
    low, high = widened(bootstrap_ratio(sums, sizes), total / size, len(sizes))
    means = sums / sizes
    distinct, times = np.unique(means, return_counts=True)
    if len(means) - times.max() < FEW_DIFFERENT:
        # Nearly all units are alike, so resampling cannot show others. Allow for some at each extreme.
        least, most = float(means.min()), float(means.max())
        commonest = distinct[times.argmax()]
        if column.bounds:
            least, most = column.bounds
        elif commonest in (0, 1) and 0 <= least <= most <= 1 and not column.is_usage:
            # Scores that pile up at 0 or at 1, and never pass either, are marks on that scale.
            least, most = 0.0, 1.0
        mean, unseen = total / size, wilson(0, len(sizes)).high
        low, high = min(low, mean - unseen * (mean - least)), max(high, mean + unseen * (most - mean))
    if column.bounds:
        lowest, highest = column.bounds
        return Interval(max(low, lowest), min(high, highest))
    if (column.values < 0).any():
        return Interval(low, high)
    if column.is_count:
        # Resampling cannot invent an event that was never seen.
        high = max(high, poisson_high(total, size))
    return Interval(max(0.0, low), high)


def bad_outcomes(column: Column, share: bool, lower_is_better: bool) -> Flags | None:
    """Which replies count toward a gate's `max_count`. None where the values do not say.

    Where lower is better, that is each value above 0, whatever it measures. Otherwise it is each share that
    is short of full, and each pair that was lost. On a declared scale, its lowest value stands for 0.
    """
    if column.is_pairwise:
        return column.values < 0
    if lower_is_better and column.bounds:
        return column.applies & (column.values > min(column.bounds))
    if lower_is_better:
        return None if (column.values < 0).any() else column.values > 0
    return column.values < column.sizes if share else None


def over_trials(column: Column, lower_is_better: bool) -> Trials:
    """For a true/false metric. pass@k and pass^k use the items that it applies to in every trial."""
    trials = column.values.shape[1]
    by_trial = []
    for trial in range(trials):
        alone = replace(column, values=column.values[:, [trial]], sizes=column.sizes[:, [trial]])
        by_trial.append(estimate(alone, share=True))

    times_true, times_applied = column.values.sum(axis=1), column.sizes.sum(axis=1)
    times_good = trials - times_true if lower_is_better else times_true
    always_applied = (times_applied == trials)[:, None]

    def mean_over_items(chances: Floats) -> Estimate | None:
        values, sizes = chances[:, None] * always_applied, always_applied.astype(float)
        return estimate(replace(column, values=values, sizes=sizes), share=True)

    pass_k = []
    for k in [*(k for k in PASS_K if k < trials), trials]:
        any_good = mean_over_items(any_of(times_good, trials, k))
        all_good = mean_over_items(all_of(times_good, trials, k))
        if any_good and all_good:
            pass_k.append(PassK(k, any_good, all_good))
    flipped = int(((times_true > 0) & (times_true < times_applied)).sum())
    return Trials(tuple(by_trial), flipped, tuple(pass_k))


def calibrate(
    sheet: Sheet, results: Results, metric: str, column: Column, lower_is_better: bool
) -> Calibration:
    """Holds the confidences in `results` against the `column` of a true/false metric."""
    confidences = [results.confidence.get(key) for key in sheet.keys]
    # A missing confidence becomes NaN, which fails both comparisons below.
    stated = np.array([one.value if one else None for one in confidences], float).reshape(sheet.shape)
    readable = column.applies & (stated >= 0) & (stated <= 1)
    unreadable = int((column.applies & ~readable).sum())
    if not readable.any():
        return Calibration(sheet.suite, metric, unreadable)

    right = replace(column, values=column.sizes - column.values) if lower_is_better else column
    bins = []
    for index in np.unique(bins_of(stated[readable])):
        inside = readable & (bins_of(stated) == index)
        if accuracy := estimate(right.only(inside), share=True):
            bins.append(ConfidenceBin(int(index), float(stated[inside].mean()), accuracy))
    return Calibration(
        sheet.suite,
        metric,
        unreadable,
        accuracy=estimate(right.only(readable), share=True),
        reliability=reliability(stated[readable], right.values[readable]),
        bins=tuple(bins),
    )
