import math

import pytest

from pytest_modeleval.records import Score
from pytest_modeleval.reports.html.forest import forest
from tests.made_runs import made_run, report_of


def test_perplexitys_change_is_drawn_in_percent_as_it_is_printed():
    def texts(factor):
        values = [factor * (10 + at) for at in range(20)]
        return [Score(each, counts={"nats": math.log(each), "tokens": 1, "bytes": 4}) for each in values]

    run = made_run(texts(1.4), texts(1), metric={"formula": "perplexity", "lower_is_better": True})
    [group] = forest(report_of(run))
    assert group.lines[0].mark.at == pytest.approx({label: x for x, label in group.ticks}["+40%"])


def test_long_labels_of_an_axis_are_thinned_out():
    run = made_run([0.11] * 20, [0.0] * 20, metric={"lower_is_better": True})
    assert [label for _, label in forest(report_of(run))[0].ticks if label] == [
        "0",
        "+0.04",
        "+0.08",
        "+0.12",
    ]
