"""The paired tests: the sign-flip test, which decides every change, and a t-test against a tolerance.

The sign-flip test takes one signed number, a move, for each independent unit. If two models are equally
good, each unit could as well have moved the other way. So the test gives every move a random sign, and asks
how often the total would then be as low as the one that was seen. It assumes nothing about the shape of the
moves, so one test serves true/false scores, numbers and ratios alike.

Take the moves -2, -1 and +1, which total -2. Of the 8 choices of signs, one totals -4 and two total -2, so
the one-sided p is 3/8.

Nothing is sampled, so p has no floor. That matters among many tests, where only a very small p counts. The
moves' sizes are first made whole numbers of one small step. Then p is computed in one of three ways:

1. Where all sizes are equal, as for plain true/false items, it is McNemar's exact test.
2. Otherwise the distribution of the total is built exactly, as a convolution of coin flips.
3. Where that would take too long, a saddlepoint approximation gives its tails.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, gammaln, ndtr, stdtr

from pytest_modeleval.stats.intervals import Floats

Steps = NDArray[np.int64]

ALPHA = 0.025
"""The highest one-sided false-alarm rate that one level of tests may have."""

STEPS_IN_A_TYPICAL_MOVE = 100
"""The finest step is the moves' root mean square, divided by this."""
MOST_WORK = 1e8
"""The number of moves times their total steps, past which the convolution gives way to an approximation."""
MOST_STEPS_LISTED = 2000
"""With more steps in all, a test can give so many values of p that listing them gains nothing."""
NEGLIGIBLE = 1e-150
"""Smaller chances are dropped from the ends of a distribution."""

_WHOLE_NUMBER_SLACK = 1e-6
_LARGEST_TILT = 50.0
"""At this tilt, even a move of one step is all but sure to be a gain."""
_BISECTIONS = 64


class Tails(NamedTuple):
    """The chance, were nothing changed, of a total at least as low, and of one at least as high."""

    lower: float
    upper: float

    @property
    def two_sided(self) -> float:
        """The two-sided p: twice the smaller tail."""
        return min(1.0, 2 * min(self.lower, self.upper))


class _Distribution(NamedTuple):
    """A distribution over whole numbers: `chances[i]` is the chance of `first + i`."""

    chances: Floats
    first: int


def mcnemar(down: int, up: int) -> Tails:
    """McNemar's exact test, where `down` items turned false and `up` turned true.

    If nothing changed, each of these items is a fair coin. The binomial's tails are computed by the
    incomplete beta function, which takes the same time for any count.
    """
    lower = float(betainc(down, up + 1, 0.5)) if down else 1.0
    upper = float(betainc(up, down + 1, 0.5)) if up else 1.0
    return Tails(lower, upper)


def sign_flip(moves: Floats) -> Tails:
    """The sign-flip test on any numbers, one for each unit."""
    steps, too_small = _in_steps(moves)
    sizes = np.abs(steps)
    if len(np.unique(sizes)) <= 1 and not len(too_small):
        return mcnemar(int((steps < 0).sum()), int((steps > 0).sum()))

    if len(sizes) * float(sizes.sum()) > MOST_WORK:
        # Flipping a sign changes the total by an even number, so a tail's edge is put one step outside the
        # total that was seen. The distribution is symmetric, so the lower tail is the upper one of -total.
        total = int(steps.sum())
        return Tails(_saddlepoint_tail(sizes, -total - 1), _saddlepoint_tail(sizes, total - 1))

    # The sizes are fixed, so the total rises and falls with the sum of the gains alone.
    chances, first = _distribution_of_gains(sizes)
    seen = int(steps[steps > 0].sum()) - first
    below = float(chances[: max(0, seen)].sum())
    above = float(chances[max(0, seen + 1) :].sum())
    tied = float(chances[seen]) if 0 <= seen < len(chances) else 0.0

    # Moves too small for one step decide among the totals that tie. Otherwise one wild value would round
    # all the other moves away, and hide a loss on every item.
    tie_break = sign_flip(too_small)
    return Tails(min(1.0, below + tied * tie_break.lower), min(1.0, above + tied * tie_break.upper))


def attainable(moves: Floats) -> Floats | None:
    """Every one-sided p that `sign_flip` could give for moves of these sizes, in rising order.

    A test in which little moved cannot give a small p: three lost items give 1/8 at best. The correction for
    many tests uses this to charge such a test less. None where there are too many to be worth listing.
    """
    steps, too_small = _in_steps(moves)
    sizes = np.abs(steps)
    if sizes.sum() > MOST_STEPS_LISTED or len(too_small):
        return None
    chances = _distribution_of_gains(sizes).chances
    return np.cumsum(chances[chances > 0])


def t_test_past(drop: float, tolerance: float, standard_error: float, units: int) -> float:
    """Student's t-test: the one-sided p of a drop this large, were the true drop only `tolerance`.

    The sign-flip test cannot ask this, since signs are only interchangeable where nothing changed. A drop
    within the tolerance, or one with too few units for a standard error, gives 1.
    """
    if units < 2 or drop <= tolerance:
        return 1.0
    if standard_error == 0:
        return 0.0
    return float(stdtr(units - 1, (tolerance - drop) / standard_error))


def _in_steps(moves: Floats) -> tuple[Steps, Floats]:
    """The moves as whole numbers of one step and, apart, those that are too small for one.

    Moves of zero are in neither. Sizes are rounded to the nearest step, as rounding up would let many tiny
    gains outvote real losses.
    """
    moves = moves[moves != 0]
    if not len(moves):
        return np.zeros(0, np.int64), moves
    moves = moves / np.abs(moves).max()  # Squares of very large or very small numbers would not fit.
    finest = sqrt(float(np.mean(moves**2))) / STEPS_IN_A_TYPICAL_MOVE
    step = _common_step(np.unique(np.abs(moves)), finest) or finest
    steps = np.rint(moves / step).astype(np.int64)
    return steps[steps != 0], moves[steps == 0]


def _common_step(sizes: Floats, finest: float) -> float | None:
    """The largest step, no finer than `finest`, of which every size is a multiple. `sizes` are sorted.

    Counts of trials or of a cluster's items have one. Using it needs no rounding, and keeps ties as ties.
    """
    smallest = float(sizes[0])
    candidates = smallest / np.arange(1, int(smallest / finest) + 1)
    for size in sizes:
        multiples = size / candidates
        candidates = candidates[np.abs(multiples - np.rint(multiples)) < _WHOLE_NUMBER_SLACK]
        if not len(candidates):
            return None
    return float(candidates[0])


def _distribution_of_gains(sizes: Steps) -> _Distribution:
    """The distribution of the sum of the positive moves, in steps, when signs are drawn at random."""
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    chances, first = np.ones(1), 0
    for size, count in zip(distinct_sizes.tolist(), counts.tolist(), strict=True):
        # The moves of one size are added together: the number of gains among them is binomial.
        binomial, fewest_gains = _without_negligible_tails(_fair_coins(count))
        convolved = np.zeros(len(chances) + size * (len(binomial) - 1))
        for gains, chance in enumerate(binomial.tolist()):
            shift = gains * size
            convolved[shift : shift + len(chances)] += chance * chances
        chances, dropped = _without_negligible_tails(convolved)
        first += fewest_gains * size + dropped
    return _Distribution(chances, first)


def _fair_coins(count: int) -> Floats:
    """The chance of each number of heads among `count` coins. Logarithms keep the factorials in range."""
    heads = np.arange(count + 1)
    log_ways = gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1)
    chances: Floats = np.exp(log_ways - count * log(2))
    return chances


def _without_negligible_tails(chances: Floats) -> _Distribution:
    """The middle of a distribution that starts at 0. Work then grows with its spread, not its range."""
    if min(chances[0], chances[-1]) > NEGLIGIBLE:
        return _Distribution(chances, 0)
    kept = np.flatnonzero(chances > NEGLIGIBLE)
    return _Distribution(chances[kept[0] : kept[-1] + 1], int(kept[0]))


def _saddlepoint_tail(sizes: Steps, edge: float) -> float:
    """The chance that the total, with signs drawn at random, is above `edge`.

    The coins are tilted until the total's mean is at `edge`. How far they had to be tilted gives the tail,
    by Barndorff-Nielsen's formula. Unlike the normal curve, this stays accurate for a very small p.

    The total's cumulant generating function is K(t) = Σ log cosh(t · size). The tilt is the t at which
    K'(t) = edge. With w = √(2(t · edge - K(t))) and u = t · √K''(t), the tail is Φ(-w - log(u / w) / w).
    """
    if edge < 0:
        return 1 - _saddlepoint_tail(sizes, -edge)
    distinct, counts = np.unique(sizes.astype(float), return_counts=True)
    standard_deviation = sqrt(counts @ distinct**2)
    if edge < standard_deviation / 10:
        # The formula divides zero by zero at the centre, where the normal curve is as good.
        return float(ndtr(-edge / standard_deviation))

    # The tilted mean rises with the tilt, so bisection finds it.
    low, high = 0.0, _LARGEST_TILT
    for _ in range(_BISECTIONS):
        tilt = (low + high) / 2
        tilted_mean = counts @ (distinct * np.tanh(tilt * distinct))
        if tilted_mean < edge:
            low = tilt
        else:
            high = tilt

    log_cosh = np.logaddexp(tilt * distinct, -tilt * distinct) - log(2)
    tilted_variance = counts @ (distinct**2 * np.exp(-2 * log_cosh))
    w = sqrt(2 * (tilt * edge - counts @ log_cosh))
    u = tilt * sqrt(tilted_variance)
    return float(ndtr(-w - log(u / w) / w))
