"""pass@k and pass^k against enumeration."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.stats.pass_at_k import all_of, any_of


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.integers(1, 7))
def test_pass_k_is_the_mean_over_subsets(trials, k):
    k, good = min(k, len(trials)), np.array([float(sum(trials))])
    assert any_of(good, len(trials), k)[0] == pytest.approx(
        np.mean([any(c) for c in combinations(trials, k)])
    )
    assert all_of(good, len(trials), k)[0] == pytest.approx(
        np.mean([all(c) for c in combinations(trials, k)])
    )
