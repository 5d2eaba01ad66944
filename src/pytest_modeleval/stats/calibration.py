"""How well stated confidence matches accuracy."""

from dataclasses import dataclass

import numpy as np

from pytest_modeleval.stats.intervals import Floats

BINS = 10


@dataclass(frozen=True)
class Reliability:
    ece: float
    """Expected calibration error: how far confidence is from accuracy in each bin, weighted by its size."""
    gap: float
    """Mean confidence minus accuracy: above zero is overconfident."""


def bins_of(confidence: Floats) -> Floats:
    """Which of `BINS` equally wide bins each confidence lies in, from 0. The last bin includes 100%."""
    return np.minimum(np.floor(BINS * confidence), BINS - 1)


def reliability(confidence: Floats, right: Floats) -> Reliability:
    """Compare each reply's confidence, from 0 to 1, with whether it was right.

    Both figures are given because each hides something. In the gap, overconfidence in one bin cancels
    underconfidence in another. ECE lets nothing cancel between bins, but has no direction.
    """
    replies = len(right)
    excess_by_bin = np.bincount(bins_of(confidence).astype(int), weights=confidence - right)
    return Reliability(
        ece=float(np.abs(excess_by_bin).sum()) / replies,
        gap=float(excess_by_bin.sum()) / replies,
    )
