from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.false_alarms import Design, simulated_run
from pytest_modeleval.gates.early.order import unit_order
from pytest_modeleval.records import Reply, Score
from pytest_modeleval.reports.terminal import summary
from tests.early_runs import Driven, stopped
from tests.made_runs import against_all, flips, joined, made_run, with_terms


def stops_after(run, **how):
    driven = Driven(run, margin=None, **how)
    return driven.counted if driven.stopped else None


def test_the_order_is_a_seeded_shuffle_that_keeps_clusters_together():
    items = list(made_run([True] * 60, clusters=[str(n % 20) for n in range(60)]).items["quiz"].values())

    def clusters(some, seed):
        return [name for name, _ in groupby(item.cluster for item in unit_order(some, seed))]

    assert clusters(items, "a") == clusters(items[::-1], "a") != clusters(items, "b")
    assert sorted(clusters(items, "a"), key=int) == [str(n) for n in range(20)]


def test_it_stops_at_the_threshold_which_grows_with_the_metrics_baselines_and_looks():
    # The mean of 1.1, 1.2, 1.4 and 1.8 to the power b is 173 at b = 11, 306 at 12, 544 at 13 and 970 at 14.
    after, before = flips(50)
    assert stops_after(made_run(after, before)) == 12
    assert stops_after(made_run({"a": after, "b": before}, {"a": before, "b": before})) == 13
    assert stops_after(with_terms(made_run(after, before), looks=4)) == 14
    assert stops_after(against_all([made_run(after, after), made_run(after, before)])) == 13
    assert stops_after(made_run(before, after, metric={"lower_is_better": True})) == 12
    assert stops_after(made_run(before, after)) is None


def test_the_gate_names_its_baseline_and_the_only_metric_that_moved():
    after, before = flips(50)
    assert stopped(against_all([made_run(after, after), made_run(after, before)])) == "quiz::correct vs base2"
    assert stopped(made_run({"a": after, "b": before}, {"a": before, "b": before})) == "quiz::a"


def test_losses_spread_over_many_suites_stop_the_whole_run(tmp_path):
    driven = Driven(joined(*(made_run(*flips(10), name=f"s{number}") for number in range(30))), margin=None)
    assert (driven.stopped, driven.counted) == ("whole run", 13)
    decision = driven.decision()
    [gate] = decision.gates
    assert (decision.verdict, gate.name) == ("fail", "whole run")
    assert gate.finding.startswith("Stopped early after 13 of 300 replies")
    assert any("lost, by --cause" in line for line in summary(decision, folder=tmp_path))


def test_silence_stops_a_run_in_which_no_score_moves():
    run = made_run([False] * 100, [False] * 100)
    run.results.replies.update(dict.fromkeys(run.results.replies, Reply("")))
    driven = Driven(run, margin=None)
    assert (driven.stopped, driven.counted) == ("quiz::answered", 16)
    [gate] = driven.decision().gates
    assert gate.finding.startswith("Stopped early after 16 of 100 replies")


def test_a_unit_counts_once():
    assert stops_after(made_run([[False] * 3] * 50, [[True] * 3] * 50)) == 12
    assert stops_after(made_run(*flips(55), clusters=[str(n // 5) for n in range(55)])) is None
    assert stops_after(made_run(*flips(11)), arrange=lambda keys: keys * 2) is None
    after, before = flips(12)
    assert stops_after(made_run(dict.fromkeys("abc", after), dict.fromkeys("abc", before))) is None


@pytest.mark.parametrize("margin", [None, 0.02])
def test_a_cluster_counts_once_although_it_spans_suites_and_stages(margin):
    clusters = [str(n) for n in range(12)]
    limited = made_run(*flips(12), name="limited", clusters=clusters, gates=[{"max_count": 20}])
    assert Driven(joined(limited, made_run(*flips(12), clusters=clusters)), margin).stopped is None


def test_errors_and_replies_with_nothing_to_score_are_no_losses():
    for value in (None, Score(None, error="x")):
        assert stops_after(made_run([value] * 50, [True] * 50)) is None


def test_losses_that_finish_first_do_not_stop_a_level_run():
    losses_first = lambda keys: sorted(keys, key=lambda key: int(key.id))  # noqa: E731
    assert stops_after(made_run(*flips(100, 100)), wave=200, arrange=losses_first) is None


@settings(max_examples=25)
@given(st.integers(0, 60), st.randoms(use_true_random=True))
def test_the_order_of_finishing_does_not_change_the_outcome(lost, random):
    run = made_run(*flips(lost, 60 - lost))
    assert stops_after(run, wave=60, arrange=lambda keys: random.sample(keys, len(keys))) == stops_after(run)


@pytest.mark.slow
def test_simulated_false_alarms_and_saving():
    rng = np.random.default_rng(0)
    level = [stopped(simulated_run(Design(2, 1, 100, cluster=2), rng)) for _ in range(150)]
    assert sum(map(bool, level)) <= 2
    fallen = [Driven(simulated_run(Design(1, 1, 1319, drop=0.1), rng), margin=None).share for _ in range(8)]
    assert np.mean(fallen) < 0.35
