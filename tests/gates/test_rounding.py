"""The same weights give log-probabilities that differ in their last digits."""

import math

import pytest

from pytest_modeleval.records import Score
from tests.made_runs import made_run, report_of, with_terms


@pytest.mark.parametrize(("shift", "lost", "verdict"), [(1e-6, 0, "pass"), (1e-3, 40, "fail")])
def test_with_no_tolerance_perplexity_fails_on_a_small_rise_but_not_on_rounding(shift, lost, verdict):
    def texts(shift):
        nats = [2 + at / 40 + shift for at in range(40)]
        return [Score(math.exp(n), counts={"nats": 50 * n, "tokens": 50, "bytes": 200}) for n in nats]

    run = made_run(texts(shift), texts(0), metric={"formula": "perplexity", "lower_is_better": True})
    report = report_of(with_terms(run, relative_tolerance=0.0))
    assert (report.metrics[0].change.lost, report.verdict) == (lost, verdict)
