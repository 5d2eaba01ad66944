"""How far noise alone moves a score from one checkpoint to the next. There are two kinds of noise.

**Seed to seed.** Sampling the same weights again gives another score. A *draw* is one reply to every item: a
trial, or a run with another seed. Each item is sampled independently, so a score's variance is the sum of its
items' variances over the draws. That makes two draws of 300 items tell far more than two rates would.

**Step to step.** Neighbouring checkpoints differ by chance too. The earlier moves are taken as a sample of
such noise, around a mean of zero.

Either band reaches as far as the move's standard error times Student's t.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from scipy.special import stdtrit

from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.estimates import Estimate
from pytest_modeleval.metrics.columns import Column
from pytest_modeleval.metrics.counts import residuals

FEWEST_MOVES = 2
MOST_MOVES = 10
"""Only the latest count, since early in training moves are progress and not noise."""


@dataclass(frozen=True)
class Band:
    """How far noise alone moves a score: 95% of its moves are within `reach`, which is None if unknown."""

    reach: float | None
    basis: str
    """What it was worked out from, or why it could not be."""

    def outside(self, move: float | None) -> bool | None:
        """None if there is no move, or no band."""
        if move is None or self.reach is None:
            return None
        return exceeds(abs(move), self.reach)


@dataclass(frozen=True)
class ScoredCheckpoint:
    runs: tuple[str, ...]
    """Its runs, which differ only in seed."""
    estimate: Estimate | None
    """None if the metric never applied."""
    draws: int
    """Replies to each item, over all seeds and trials. 0 if it was run before these items were added."""

    @property
    def name(self) -> str:
        return self.runs[0]


class _Spread(NamedTuple):
    """Of the score that a single draw gives."""

    variance: float
    degrees_of_freedom: float


def seed_band(
    checkpoints: Sequence[ScoredCheckpoint], columns: Sequence[Column | None], why_one_draw: str
) -> Band:
    """For the move between the last two checkpoints. `columns` have each one's scores, by item and draw.

    `why_one_draw` is the reason to give if no checkpoint has more.
    """
    spreads = {}
    for position, (checkpoint, column) in enumerate(zip(checkpoints, columns, strict=True)):
        if column and checkpoint.estimate and checkpoint.draws > 1:
            spreads[position] = _spread(column, checkpoint.estimate.value)

    # The move's variance is the sum of its two ends'. An end that has only one draw borrows the spread of
    # the nearest checkpoint that has more.
    last = len(checkpoints) - 1
    variance, sources = 0.0, []
    if spreads:
        for end in (max(0, last - 1), last):
            source = _nearest(list(spreads), end)
            variance += spreads[source].variance / max(1, checkpoints[end].draws)
            if source not in sources:
                sources.append(source)

    if not variance:
        return Band(None, "no score changed between seeds" if spreads else why_one_draw)
    freedom = min(spreads[source].degrees_of_freedom for source in sources if spreads[source].variance)
    bases = [f"{checkpoints[source].draws} draws of {checkpoints[source].name}" for source in sources]
    return Band(_reach(sqrt(variance), freedom), f"from {' and '.join(bases)}")


def step_band(earlier_moves: Sequence[float]) -> Band:
    """From the moves before the latest one, oldest first."""
    moves = earlier_moves[-MOST_MOVES:]
    if len(moves) < FEWEST_MOVES:
        # Those moves and the latest lie between this many checkpoints.
        return Band(None, f"it needs {FEWEST_MOVES + 2} checkpoints with a score")
    if not any(moves):
        return Band(None, "the earlier checkpoints all have one score")
    root_mean_square = sqrt(sum(move**2 for move in moves) / len(moves))
    return Band(_reach(root_mean_square, len(moves)), f"from the {len(moves)} moves before the latest")


def _reach(standard_error: float, degrees_of_freedom: float) -> float:
    """Half the width of a two-sided 95% interval."""
    return float(stdtrit(degrees_of_freedom, 0.975)) * standard_error


def _nearest(positions: list[int], wanted: int) -> int:
    """Of two that are as near, the later."""
    return min(positions, key=lambda position: (abs(position - wanted), -position))


def _spread(column: Column, value: float) -> _Spread:
    """`value` is the metric over all of the column's draws. The degrees of freedom are Satterthwaite's."""
    draws = column.values.shape[1]
    # How far each reply pulls the metric from its value.
    pulls = residuals(column.formula, column) if column.formula else column.values - value * column.sizes
    # Taking off an item's first draw leaves its variance as it is, and makes it exactly 0 if all are equal.
    item_variances = (pulls - pulls[:, :1]).var(axis=1, ddof=1)
    if not item_variances.any():
        return _Spread(0.0, 0.0)
    total = item_variances.sum()
    size_of_one_draw = column.sizes.sum() / draws
    freedom = (draws - 1) / ((item_variances / total) ** 2).sum()
    return _Spread(float(total / size_of_one_draw**2), float(freedom))
