from pathlib import Path

import pytest

from pytest_modeleval.gates.report import GateResult
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.reports.verdict import metric_of
from tests.made_runs import decision_of, made_run

METRICS = {"quiz::correct", "quiz::correct twice", "quiz::correct vs old"}


@pytest.mark.parametrize(
    ("title", "suffix", "metric"),
    [
        ("quiz::correct", "", "quiz::correct"),
        ("quiz::correct above 0.8 per category", "", "quiz::correct"),
        ("quiz::correct twice above 0.8", "", "quiz::correct twice"),
        ("quiz::correct", " vs old", "quiz::correct"),
        ("quiz::correctness", "", None),
        ("whole run", " vs quiz::correct", None),
    ],
)
def test_a_gates_metric_is_the_longest_name_that_its_title_starts_with(title, suffix, metric):
    assert metric_of(GateResult(title, False, "", suffix=suffix), METRICS) == metric


def test_the_printed_command_tells_a_metric_from_one_whose_name_it_starts_with():
    run = made_run({"right twice": [False] * 20, "right": [True] * 20}, gates=[{"above": 0.5}])
    assert summary(decision_of(run), folder=Path("run"))[-1].endswith("'--metric=right twice' --wrong")
