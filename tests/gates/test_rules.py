"""Each kind of `[[gate]]`, when it is judged and before the run."""

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.gates.limits import check_gates
from pytest_modeleval.records import Score
from tests.made_runs import flips, made_run, report_of

LOWER = {"lower_is_better": True}


@pytest.mark.parametrize("kind", ["max_drop", "margin"])
def test_a_paired_gate_waits_for_a_baseline(kind):
    run = made_run([True] * 100, gates=[{kind: 0.5}])
    assert (report_of(run).gates, report_of(run).verdict) == ([], "ungated")
    assert [gate.name.split()[1] for gate in report_of(run).skipped] == [kind]


def own(gate, *values, **fields):
    return report_of(made_run(*values, gates=[gate], **fields)).gates[-1]


@pytest.mark.parametrize(
    ("gate", "values", "passed"),
    [
        ({"below": 0.01}, [False] * 381, True),
        ({"below": 0.01}, [False] * 380, False),
        ({"above": 0.71}, [True] * 118 + [False] * 32, True),
        ({"above": 0.72}, [True] * 118 + [False] * 32, False),
        ({"below": 0.5}, [None] * 100, False),
        ({"below": 5}, [True] * 100, False),
        ({"below": 5}, [1.5], False),
        ({"below": 5}, [1.5, 1.6, 1.7], False),
        ({"below": 5}, [1.5, 1.6] * 5, True),
        ({"below": 5}, [1.5, 8.0] * 5, False),
        ({"below": 0.05}, [0.0] * 25, False),
        ({"below": 0.05}, [0.0] * 24 + [0.1], False),
        ({"above": 0.95}, [1.0] * 24 + [0.9], False),
        ({"above": 0.95}, [1.0] * 99 + [0.9], True),
        ({"above": 0.9}, [Score(500, out_of=500)] * 2, False),
        ({"max_count": 1}, [True, False, None], True),
        ({"max_count": 1}, [[False, False], [True, True]], False),
        ({"max_count": 0}, [Score(2, out_of=3)], False),
        ({"max_count": 9}, [2.5], False),
        ({"max_count": 9, "metric": "corect"}, [True], False),
    ],
)
def test_gates_without_a_baseline(gate, values, passed):
    report = report_of(made_run(values, gates=[gate]))
    assert (report.gates[0].passed, report.verdict) == (passed, "pass" if passed else "fail")


@pytest.mark.parametrize("n", [10, 30, 70, 100, 300])
def test_a_drop_of_exactly_the_limit_is_allowed(n):
    for lost in range(1, 8):
        values = flips(lost, 0, n - lost)
        assert own({"max_drop": lost / n}, *values).passed
        assert not own({"max_drop": lost / n - 1e-7}, *values).passed
    assert own({"max_drop": 0.1}, [0.7] * n, [0.8] * n).passed


def test_a_limit_replaces_the_large_drop_rule_but_not_the_test():
    assert report_of(made_run(*flips(4, 0, 12))).verdict == "fail"
    assert report_of(made_run(*flips(4, 0, 12), gates=[{"max_drop": 0.25}])).verdict == "pass"
    assert report_of(made_run(*flips(20, 0, 80), gates=[{"max_drop": 0.25}])).verdict == "fail"


def test_a_margin_needs_evidence():
    assert own({"margin": 0.037}, *flips(0, 0, 100)).passed
    assert not own({"margin": 0.036}, *flips(0, 0, 100)).passed
    assert not own({"margin": 0.5}, [2.0, 3.0], [2.0, 3.0]).passed
    assert not own({"margin": 0.01}, [0.2, 0.8] * 6, [0.2, 0.8] * 6).passed


@pytest.mark.parametrize("gate", [{"margin": 0.1}, {"max_drop": 0.1}])
def test_limits_follow_the_metrics_direction(gate):
    rising = flips(0, 30, 70)
    assert own(gate, *rising).passed
    assert not own(gate, *rising, metric=LOWER).passed


def test_per_category_leaves_no_item_out():
    values, gate = [True] * 200 + [False] * 2, {"above": 0.8, "per_category": True}
    assert own(gate, values).passed
    result = own(gate, values, categories=["a"] * 200 + [None] * 2)
    assert (result.name, result.passed) == ("quiz::correct above 0.8 per category", False)
    assert result.reason.startswith("In (no category): 0.0%")


def test_a_category_that_stops_applying_fails_its_drop_gate():
    gate, categories = {"max_drop": 0.1, "per_category": True}, ["a", "b"]
    assert own(gate, [True, None], [True, None], categories=categories).passed
    assert not own(gate, [True, None], [True, True], categories=categories).passed


def test_a_blocking_metric_fails_on_one_hit_unless_the_suite_gates_it():
    values, metric = [True] + [False] * 99, {"blocks": True, **LOWER}
    (gate,) = report_of(made_run(values, metric=metric)).gates
    assert (gate.name, gate.passed, gate.examples) == ("quiz::correct blocks", False, "Items: 1.")
    assert report_of(made_run(values, metric=metric, gates=[{"max_count": 1}])).verdict == "pass"


def test_every_gate_on_an_unchecked_metric_fails():
    metric = {"unchecked": "Check the judge."}
    report = report_of(made_run([True], [True], metric=metric, gates=[{"max_count": 1}]))
    assert [(gate.passed, gate.reason) for gate in report.gates] == [(False, "Check the judge.")] * 2
    assert report_of(made_run([True], metric=metric)).verdict == "ungated"


def check(run, rates=("correct",)):
    check_gates(run.manifest.suites["quiz"], "quiz", run.items["quiz"].values(), rates)


@pytest.mark.parametrize("kind", ["below", "above"])
@pytest.mark.parametrize("n", [34, 35, 36, 70, 72])
@pytest.mark.parametrize("shape", ["plain", "trials", "clusters", "categories"])
def test_a_gate_is_refused_exactly_when_a_perfect_run_fails_it(kind, n, shape):
    perfect = kind == "above"
    run = made_run(
        [[perfect] * (3 if shape == "trials" else 1)] * n,
        clusters=[str(i // 2) for i in range(n)] if shape == "clusters" else None,
        categories=[str(i % 2) for i in range(n)] if shape == "categories" else None,
        gates=[{kind: 0.9 if perfect else 0.1, "per_category": True}],
    )
    if report_of(run).verdict == "pass":
        check(run)
    else:
        with pytest.raises(Misuse, match=r"can never pass.* needs 35 "):
            check(run)


@pytest.mark.parametrize(
    ("gate", "said"),
    [({"above": 80}, "write 0.8"), ({"max_drop": 5}, "write 0.05"), ({"below": 0}, "max_count")],
)
def test_a_limit_that_is_no_rate_is_refused_for_rates_only(gate, said):
    run = made_run([True], gates=[gate])
    check(run, rates=())
    with pytest.raises(Misuse, match=said):
        check(run)
