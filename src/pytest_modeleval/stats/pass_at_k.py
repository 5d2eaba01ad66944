"""Chances over repeated trials of an item, estimated without bias."""

import numpy as np

from pytest_modeleval.stats.intervals import Floats


def all_of(good: Floats, trials: int, k: int) -> Floats:
    """pass^k for each item: the chance that k of its trials, drawn without replacement, are all good."""
    counts, where = np.unique(good, return_inverse=True)
    drawn = np.arange(k)
    chances: Floats = (np.maximum(counts[:, None] - drawn, 0) / (trials - drawn)).prod(axis=1)
    return chances[where]


def any_of(good: Floats, trials: int, k: int) -> Floats:
    """pass@k for each item: the chance that at least one of k is good."""
    return 1 - all_of(trials - good, trials, k)
