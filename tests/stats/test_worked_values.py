"""The formulas against values that were worked out apart from this code."""

import json

import numpy as np
import pytest

from pytest_modeleval.stats import sizing
from pytest_modeleval.stats.intervals import clustered_wilson, newcombe, rate_design_effect, wilson
from pytest_modeleval.stats.paired import sign_flip
from tests.made_runs import flips, made_run, report_of


@pytest.fixture
def worked(public_data):
    values = json.loads((public_data.parent / "worked-values.json").read_text())
    assert all(values.values())
    return values


def test_wilson(worked):
    for case in worked["wilson"]:
        assert wilson(case["k"], case["n"]) == pytest.approx(case["interval"], rel=1e-6)


def test_paired_through_the_gate(worked):
    for case in worked["paired"]:
        run = made_run(*flips(case["lost"], case["won"], case["n"] - case["lost"] - case["won"]))
        change = report_of(run).metrics[0].change
        assert (change.p, change.p_worse) == pytest.approx((case["p_two_sided"], case["p_worse"]), rel=1e-6)
        assert change.interval == pytest.approx(case["tango"], rel=1e-6)
        assert change.detectable_drop == pytest.approx(case["detectable_drop"], rel=1e-4)


def test_clustered_rate(worked):
    for case in worked["clustered_rate"]:
        hits, sizes = np.array(case["hits"], float), np.array(case["sizes"], float)
        assert rate_design_effect(hits, sizes) == pytest.approx(case["deff"], rel=1e-6)
        assert clustered_wilson(hits, sizes) == pytest.approx(case["interval"], rel=1e-6)
        cells = [(str(g), i < k) for g, k in enumerate(case["hits"]) for i in range(case["sizes"][g])]
        run = made_run([hit for _, hit in cells], clusters=[name for name, _ in cells])
        assert report_of(run).metrics[0].estimate.interval == pytest.approx(case["interval"], rel=1e-6)


def test_sign_flip(worked):
    for case in worked["sign_flip"]:
        assert sign_flip(np.array(case["unit_differences"], float)).lower == pytest.approx(case["p_worse"])


def test_newcombe(worked):
    for case in worked["newcombe"]:
        (k0, n0), (k1, n1) = case["before"], case["after"]
        assert newcombe(k0 / n0, wilson(k0, n0), k1 / n1, wilson(k1, n1)) == pytest.approx(
            case["interval"], rel=1e-5
        )


def test_sizing(worked):
    for case in worked["fewest_items_below_1_percent"]:
        assert sizing.fewest_items_below(0.01, case["hits"]) == case["n"]
    for case in worked["first_n_with_80_percent_chance_below_1_percent"]:
        assert sizing.first_likely_below(0.01, case["true_rate"]) == case["n"]
    for case in worked["n_for_half_width"]:
        assert sizing.items_for_half_width(case["rate"], case["half_width"]) == case["n"]
