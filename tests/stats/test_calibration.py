import numpy as np
import pytest

from pytest_modeleval.stats.calibration import reliability


def test_calibration_errors_in_different_bins_do_not_cancel():
    found = reliability(np.array([1.0, 0.9, 0.3, 0.3]), np.array([1.0, 0, 1, 1]))
    assert (found.ece, found.gap) == pytest.approx((0.5 * 0.45 + 0.5 * 0.7, 0.625 - 0.75))
