"""Whether one group fails more often than another: Fisher's exact test, for many pairs of groups at once."""

import numpy as np
from scipy.special import gammaln

from pytest_modeleval.stats.intervals import Floats


def log_p_of_excess(failed: Floats, size: Floats, others_failed: Floats, others: Floats) -> Floats:
    """The logarithm of the one-sided p that `failed` of `size` is more than `others_failed` of `others`.

    That p is the tail of a hypergeometric distribution. Each term of the tail is a smaller share of the one
    before than that was of its own, so a geometric series with the first share is an upper bound. This gives
    that bound, which is close wherever p is small, and takes the same time for any size. The counts need not
    be whole.
    """
    passed, others_passed = size - failed, others - others_failed
    log_first_term = (
        _log_choose(size, failed)
        + _log_choose(others, others_failed)
        - _log_choose(size + others, failed + others_failed)
    )
    share = passed * others_failed / ((failed + 1) * (others_passed + 1))
    log_p = np.zeros(len(share))
    falls = share < 1
    log_p[falls] = log_first_term[falls] - np.log1p(-share[falls])
    return np.minimum(log_p, 0.0)


def _log_choose(n: Floats, k: Floats) -> Floats:
    logarithm: Floats = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return logarithm
