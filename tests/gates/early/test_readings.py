"""A quick run reads one item at a time what the verdict reads from all of them. The two must agree."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_modeleval.analysis.measure import ScoredMetric
from pytest_modeleval.gates.early.readings import NOTHING, Pair, measures_of
from pytest_modeleval.metrics.columns import Sheet
from pytest_modeleval.records import Key
from tests.early_runs import Driven
from tests.made_runs import made_run, report_of

BOUNDS = [(1, 5), (0, 1), (-1, 1), (100, 110), (-5, -1)]
FROM_LOGPROBS = {"asks": ("choices",)}


@st.composite
def sampled_runs(draw):
    """A run of one metric, of any kind that a quick run samples."""
    record = {"lower_is_better": draw(st.booleans()), "bounds": draw(st.sampled_from([None, None, *BOUNDS]))}
    if record["bounds"]:
        lowest, highest = record["bounds"]
        inner = lowest + 0.3 * (highest - lowest)
        # The last is rounding in a number that is made from log-probabilities, and a move in any other.
        values = [lowest, highest, inner, inner * (1 + 1e-5)]
    else:
        values = [True, False]
        record["trials"] = draw(st.sampled_from([None, None, "all", "any"]))
    values += draw(st.sampled_from([[], [None]]))

    items, trials = draw(st.integers(1, 6)), draw(st.integers(1, 3))
    of_an_item = st.lists(st.sampled_from(values), min_size=trials, max_size=trials)
    scores = st.lists(of_an_item, min_size=items, max_size=items)
    suite = draw(st.sampled_from([{}, FROM_LOGPROBS]))
    gates = draw(st.sampled_from([[], [{"tolerance": 0.1}], [{"relative_tolerance": 0.2}]]))
    return made_run(draw(scores), draw(scores), metric=record, gates=gates, **suite)


def readings(run, is_applying):
    """The quick run's measure of `correct`, and its reading of each item. None if it has no such measure."""
    suite = run.manifest.suites["quiz"]
    for measure in measures_of(suite, run.terms):
        if (measure.metric, measure.is_applying) == ("correct", is_applying):
            by_item = []
            for id_ in run.items["quiz"]:
                keys = [Key("quiz", id_, trial) for trial in range(suite.trials)]
                pairs = [Pair(None, run.results.scores[key], None, run.baseline.scores[key]) for key in keys]
                by_item.append(measure.read(pairs))
            return measure, by_item
    return None, None


def verdicts_metric(run):
    comparison = run.comparison()
    return ScoredMetric(comparison, Sheet(comparison.run, "quiz"), "correct")


def assert_same_moves(by_item, pair, change):
    trials = pair.compared.shape[1]
    gains = pair.good_sign * (pair.after.values - pair.before.values) / change.scale
    assert [reading.move for reading in by_item] == pytest.approx(gains.mean(axis=1), abs=1e-12)
    total_move = trials * sum(reading.move for reading in by_item)
    assert total_move == pytest.approx(-change.drop / change.scale * change.n, abs=1e-9)
    # The bets are valid only if no item can move by more than its size.
    assert all(abs(reading.move) <= reading.size + 1e-12 for reading in by_item)


@settings(max_examples=300)
@given(sampled_runs())
def test_a_metrics_value_is_read_as_the_verdict_reads_it(run):
    metric = verdicts_metric(run)
    pair, change = metric.pair, metric.row().change
    measure, by_item = readings(run, is_applying=False)
    assert measure.allowed == metric.allowed
    if change is None:
        assert set(by_item) == {NOTHING}
        return
    assert_same_moves(by_item, pair, change)

    # The one departure: a reply that the metric applies to in neither run does not help a sample to pass.
    evidence = pair.compared & (metric.before.applies | metric.after.applies)
    assert [reading.size for reading in by_item] == pytest.approx(evidence.mean(axis=1))
    baseline_values = (evidence * pair.before.values).mean(axis=1) / change.scale
    assert [reading.before for reading in by_item] == pytest.approx(baseline_values)


@settings(max_examples=150)
@given(sampled_runs())
def test_how_often_a_metric_applies_is_read_as_the_verdict_reads_it(run):
    metric = verdicts_metric(run)
    change = metric.row().applies
    measure, by_item = readings(run, is_applying=True)
    if change is None:
        assert not any(reading.move for reading in by_item or ())
    else:
        assert measure.allowed == metric.allowed_applying
        assert_same_moves(by_item, metric.applying, change)


def test_a_harm_that_begins_to_apply_counts_from_its_lowest_bound():
    harm = {"lower_is_better": True, "bounds": (100, 110)}
    assert report_of(made_run([100] * 30, [None] * 30, metric=harm)).metrics[0].change.lost == 0

    after, before = [101] * 15 + [100] * 585, [None] * 15 + [100] * 585
    run = made_run(after, before, metric=harm, gates=[{"tolerance": 1.2}])
    report = report_of(run)
    assert (report.metrics[0].change.drop, report.verdict) == (pytest.approx(15 / 600), "pass")
    assert Driven(run, margin=0.1).passed
