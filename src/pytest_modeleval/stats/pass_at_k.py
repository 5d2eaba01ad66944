"""pass@k and pass^k: the chance that any, or all, of k tries at an item are good.

Both are averaged over every choice of k among the item's trials, which estimates them without bias. Raising
the item's rate to the power k would overstate pass^k, and understate pass@k.
"""

import numpy as np

from pytest_modeleval.stats.intervals import Floats


def all_of(good: Floats, trials: int, k: int) -> Floats:
    """pass^k for each item, from its number of `good` trials: C(good, k) / C(trials, k).

    That is the chance that k of its trials, drawn without replacement, are all good.
    """
    # Many items have the same count, so each count is worked out once.
    distinct_counts, count_of_item = np.unique(good, return_inverse=True)
    already_drawn = np.arange(k)
    good_left = np.maximum(distinct_counts[:, None] - already_drawn, 0)
    chances: Floats = (good_left / (trials - already_drawn)).prod(axis=1)
    return chances[count_of_item]


def any_of(good: Floats, trials: int, k: int) -> Floats:
    """pass@k for each item: the chance that k of its trials are not all bad."""
    return 1 - all_of(trials - good, trials, k)
