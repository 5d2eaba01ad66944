"""How well stated confidence matches accuracy."""

from dataclasses import dataclass

import numpy as np

from pytest_modeleval.stats.intervals import Floats

BINS = 10


@dataclass(frozen=True)
class Reliability:
    ece: float
    gap: float
    """Mean confidence minus accuracy: above zero is overconfident."""


def bins_of(confidence: Floats) -> Floats:
    return np.minimum(np.floor(BINS * confidence), BINS - 1)


def reliability(confidence: Floats, right: Floats) -> Reliability:
    excess = np.bincount(bins_of(confidence).astype(int), weights=confidence - right)
    return Reliability(float(np.abs(excess).sum()) / len(right), float(excess.sum()) / len(right))
