from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.false_alarms import Design, share_run_before_stop, simulated_run
from pytest_modeleval.gates.early_stop import EarlyStop, unit_order
from pytest_modeleval.records import Key, Score
from tests.made_runs import flips, made_run


def ordered_keys(run):
    trials = run.manifest.suites["quiz"].trials
    return [Key("quiz", i.id, t) for i in unit_order(run.items["quiz"].values()) for t in range(trials)]


def stops_after(run, keys=None):
    stop = EarlyStop(run.comparison(), run.items["quiz"].values())
    for count, key in enumerate(keys or ordered_keys(run), 1):
        if stop.add(key, run.results.scores[key], run.baseline.scores[key]):
            return count
    return None


def test_the_order_is_a_shuffle_that_keeps_clusters_together():
    items = list(made_run([True] * 60, clusters=[str(n % 20) for n in range(60)]).items["quiz"].values())
    runs = [
        [name for name, _ in groupby(i.cluster for i in unit_order(some))] for some in (items, items[::-1])
    ]
    assert runs[0] == runs[1] != sorted(runs[0], key=int)
    assert sorted(runs[0], key=int) == [str(n) for n in range(20)]


def test_it_stops_at_the_threshold_which_grows_with_the_metrics():
    # The mean of 1.1, 1.2, 1.4 and 1.8 to the power b is 173 at b = 11, 306 at 12 and 544 at 13.
    after, before = flips(50)
    assert stops_after(made_run(after, before)) == 12
    assert stops_after(made_run({"a": after, "b": before}, {"a": before, "b": before})) == 13
    assert stops_after(made_run(before, after, metric={"lower_is_better": True})) == 12
    assert stops_after(made_run(before, after)) is None


def test_a_unit_counts_once():
    assert stops_after(made_run([[False] * 3] * 50, [[True] * 3] * 50)) == 36
    assert stops_after(made_run(*flips(55), clusters=[str(n // 5) for n in range(55)])) is None
    run = made_run(*flips(11))
    assert stops_after(run, ordered_keys(run) * 2) is None


def test_errors_and_replies_with_nothing_to_judge_are_no_losses():
    for value in (None, Score(None, error="x")):
        assert stops_after(made_run([value] * 50, [True] * 50)) is None


def test_losses_that_finish_first_do_not_stop_a_level_run():
    run = made_run(*flips(100, 100))
    assert stops_after(run, list(run.results.scores)) is None


@given(st.integers(0, 60), st.randoms(use_true_random=True))
def test_the_order_of_finishing_does_not_change_the_outcome(lost, random):
    run = made_run(*flips(lost, 60 - lost))
    assert bool(stops_after(run, random.sample(ordered_keys(run), 60))) == bool(stops_after(run))


@pytest.mark.slow
def test_simulated_false_alarms_and_saving():
    rng = np.random.default_rng(0)
    level = [share_run_before_stop(simulated_run(Design(1, 1, 200, cluster=2), rng)) for _ in range(300)]
    assert sum(share < 1 for share in level) <= 3
    fallen = [share_run_before_stop(simulated_run(Design(1, 1, 1319, drop=0.1), rng)) for _ in range(15)]
    assert np.mean(fallen) < 0.35
