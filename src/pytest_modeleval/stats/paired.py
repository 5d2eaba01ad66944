"""The paired tests: the sign-flip test, which decides every change, and a t-test against a tolerance.

The sign-flip test takes one signed number, a move, for each independent unit. If two models are equally
good, each unit could as well have moved the other way. So the test gives every move a random sign, and asks
how often the total would then be as low as the one that was seen.

Nothing is sampled, so p has no floor. The moves' sizes are first made whole numbers of one small step, and
the distribution of their total is then a convolution of coin flips. Where all sizes are equal, as for plain
true/false items, this is McNemar's exact test.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, gammaln, ndtr, stdtr

from pytest_modeleval.stats.intervals import Floats

Steps = NDArray[np.int64]

ALPHA = 0.025
"""The most that one level of tests may spend on false alarms."""

STEPS_IN_A_TYPICAL_MOVE = 100
MOST_WORK = 1e8
"""The number of moves times their total steps, past which the convolution gives way to an approximation."""
MOST_STEPS_LISTED = 2000
"""With more steps in all, a test can give so many values of p that listing them gains nothing."""
NEGLIGIBLE = 1e-150


class Tails(NamedTuple):
    """The chance, were nothing changed, of a total at least as low, and of one at least as high."""

    lower: float
    upper: float

    @property
    def two_sided(self) -> float:
        return min(1.0, 2 * min(self))


def mcnemar(down: int, up: int) -> Tails:
    return Tails(
        float(betainc(down, up + 1, 0.5)) if down else 1.0,
        float(betainc(up, down + 1, 0.5)) if up else 1.0,
    )


def sign_flip(moves: Floats) -> Tails:
    """The sign-flip test on any numbers, one for each unit."""
    steps, too_small = _in_steps(moves)
    sizes = np.abs(steps)
    if len(np.unique(sizes)) <= 1 and not len(too_small):
        return mcnemar(int((steps < 0).sum()), int((steps > 0).sum()))

    if len(sizes) * float(sizes.sum()) > MOST_WORK:
        # Totals lie two steps apart, so the edge of each tail is one step from the total that was seen.
        total = int(steps.sum())
        return Tails(_saddlepoint_tail(sizes, -total - 1), _saddlepoint_tail(sizes, total - 1))

    chances, first = _convolved(sizes)
    seen = int(steps[steps > 0].sum()) - first
    below, above = float(chances[: max(0, seen)].sum()), float(chances[max(0, seen + 1) :].sum())
    tied = float(chances[seen]) if 0 <= seen < len(chances) else 0.0
    # Moves too small for one step decide among the totals that tie. Otherwise one wild value would round
    # all the other moves away, and hide a loss on every item.
    tie_break = sign_flip(too_small)
    return Tails(min(1.0, below + tied * tie_break.lower), min(1.0, above + tied * tie_break.upper))


def attainable(moves: Floats) -> Floats | None:
    """Every one-sided p that `sign_flip` could give for moves of these sizes, in rising order.

    None where there are too many to be worth listing.
    """
    steps, too_small = _in_steps(moves)
    sizes = np.abs(steps)
    if sizes.sum() > MOST_STEPS_LISTED or len(too_small):
        return None
    chances, _ = _convolved(sizes)
    return np.cumsum(chances[chances > 0])


def t_test_past(drop: float, tolerance: float, standard_error: float, units: int) -> float:
    """The one-sided p of a drop this large, were the true drop only `tolerance`."""
    if units < 2 or drop <= tolerance:
        return 1.0
    if standard_error == 0:
        return 0.0
    return float(stdtr(units - 1, (tolerance - drop) / standard_error))


def _in_steps(moves: Floats) -> tuple[Steps, Floats]:
    """The moves as whole numbers of one step and, apart, those that are too small for one.

    Sizes are rounded to the nearest step. Rounding up would let many tiny gains outvote real losses.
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
        candidates = candidates[np.abs(multiples - np.rint(multiples)) < 1e-6]
        if not len(candidates):
            return None
    return float(candidates[0])


def _convolved(sizes: Steps) -> tuple[Floats, int]:
    """With signs drawn at random, `chances[i]` is the chance that the gains add up to `first + i` steps."""
    distinct, counts = np.unique(sizes, return_counts=True)
    chances, first = np.ones(1), 0
    for size, count in zip(distinct.tolist(), counts.tolist(), strict=True):
        # The moves of one size are added together: the number of gains among them is binomial.
        binomial, fewest_gains = _without_negligible_tails(_fair_coins(count))
        wider = np.zeros(len(chances) + size * (len(binomial) - 1))
        for gains, chance in enumerate(binomial.tolist()):
            wider[gains * size : gains * size + len(chances)] += chance * chances
        chances, cut = _without_negligible_tails(wider)
        first += fewest_gains * size + cut
    return chances, first


def _fair_coins(count: int) -> Floats:
    """The chance of each number of heads."""
    heads = np.arange(count + 1)
    log_ways = gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1)
    chances: Floats = np.exp(log_ways - count * log(2))
    return chances


def _without_negligible_tails(chances: Floats) -> tuple[Floats, int]:
    """The middle of a distribution, and where it starts. Work then grows with its spread, not its range."""
    if min(chances[0], chances[-1]) > NEGLIGIBLE:
        return chances, 0
    kept = np.flatnonzero(chances > NEGLIGIBLE)
    return chances[kept[0] : kept[-1] + 1], int(kept[0])


def _saddlepoint_tail(sizes: Steps, edge: float) -> float:
    """The chance that the total, with signs drawn at random, is above `edge`.

    The coins are tilted until the total's mean is at `edge`. How far they had to be tilted gives the tail,
    by Barndorff-Nielsen's formula. Unlike the normal curve, this stays accurate for a very small p.
    """
    if edge < 0:
        return 1 - _saddlepoint_tail(sizes, -edge)
    distinct, counts = np.unique(sizes.astype(float), return_counts=True)
    spread = sqrt(counts @ distinct**2)
    if edge < spread / 10:
        # The formula divides zero by zero at the centre, where the normal curve is as good.
        return float(ndtr(-edge / spread))

    # The tilted mean rises with the tilt, and at this upper end even a move of one step is nearly sure.
    low, high = 0.0, 50.0
    for _ in range(64):
        tilt = (low + high) / 2
        if counts @ (distinct * np.tanh(tilt * distinct)) < edge:
            low = tilt
        else:
            high = tilt

    log_cosh = np.logaddexp(tilt * distinct, -tilt * distinct) - log(2)
    tilted_variance = counts @ (distinct**2 * np.exp(-2 * log_cosh))
    root = sqrt(2 * (tilt * edge - counts @ log_cosh))
    return float(ndtr(-root - log(tilt * sqrt(tilted_variance) / root) / root))
