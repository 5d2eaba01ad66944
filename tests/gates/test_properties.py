"""What holds of any run, whatever its kinds of metric."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_modeleval.analysis.measure import analyse
from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.records import Score
from pytest_modeleval.runs.schema import Results
from tests.early_runs import Driven
from tests.gates.drawn_runs import KINDS, run_of, several, suites
from tests.made_runs import joined, report_of, with_manifest, with_terms

many = settings(max_examples=150, suppress_health_check=list(HealthCheck))


def outcome(report):
    changes = [row.change for row in (*report.pools, *report.metrics) if row.change]
    return (
        report.verdict,
        [(gate.name, gate.passed) for gate in report.gates],
        [gate.name for gate in report.skipped],
        [(c.verdict, c.lost, c.won, c.delta, c.p_worse, c.adjusted_p, c.interval) for c in changes],
    )


@many
@given(
    st.lists(suites(["true/false", "conditional", "harm"]), min_size=1, max_size=3),
    several(least=0),
    st.sampled_from([None, 0.1]),
)
@pytest.mark.slow
def test_true_or_false_and_0_or_1_and_out_of_1_get_the_same_verdict(answers, others, tolerance):
    def written(as_score):
        def side(items):
            return [[None if right is None else as_score(right) for right in trials] for trials in items]

        drawn = [replace(suite, after=side(suite.after), before=side(suite.before)) for suite in answers]
        return outcome(report_of(with_terms(run_of(drawn + others), tolerance=tolerance)))

    assert written(bool) == written(float) == written(lambda right: Score(int(right), out_of=1))


@many
@given(several(), suites())
@pytest.mark.slow
def test_adding_a_suite_in_which_nothing_changes_never_turns_a_failure_into_a_pass(drawn, extra):
    alone = report_of(run_of(drawn))
    both = report_of(joined(run_of(drawn), extra.run("extra", after=extra.before)))
    # A run that compared nothing at all has no failure of a model's to keep.
    failures = {gate.name for gate in alone.gates if not gate.passed} - {"nothing was compared"}
    assert failures <= {gate.name for gate in both.gates if not gate.passed}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.data(), several(least=0), st.sampled_from([1, 20]))
@pytest.mark.slow
def test_the_worst_candidate_never_has_a_gate_shown_as_passed(kind, data, others, looks):
    worst = data.draw(suites([kind], candidate="worst"))
    report = report_of(with_terms(run_of([worst, *others]), looks=looks))
    assert [gate.name for gate in report.gates if gate.passed and gate.name.startswith("s0::")] == []


@many
@given(st.lists(suites(candidate="worst"), min_size=1, max_size=4))
def test_a_run_that_is_as_bad_as_can_be_everywhere_never_passes(drawn):
    assert report_of(run_of(drawn)).verdict != "pass"


@many
@given(suites(), st.data())
def test_swapping_one_units_replies_flips_its_move_and_no_other(suite, data):
    suite = replace(suite, fields=suite.fields | {"clusters": None})
    at = data.draw(st.integers(0, len(suite.after) - 1))
    after, before = list(suite.after), list(suite.before)
    after[at], before[at] = before[at], after[at]
    one, other = (
        analyse(run.comparison()).rows[0].change
        for run in (suite.run("s"), suite.run("s", after=after, before=before))
    )
    if one:
        flipped = ~np.isclose(one.moves.values, other.moves.values, atol=0)
        assert np.abs(one.moves.values) == pytest.approx(np.abs(other.moves.values))
        assert flipped.sum() == (str(at + 1) in (*one.lost_ids, *one.won_ids)) or len(after[at]) > 1


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(several())
def test_each_rows_counts_are_the_lists_that_show_gives(tmp_path_factory, capsys, drawn):
    folder = tmp_path_factory.mktemp("run")
    [report] = save_new_run(run_of(drawn).compared(), folder).reports

    def listed(*filters):
        counts = []
        for kind in ("--lost", "--won"):
            capsys.readouterr()
            assert main(["show", str(folder), "--json", kind, *filters]) == 0
            counts.append(len(json.loads(capsys.readouterr().out)))
        return tuple(counts)

    for number, pool in enumerate(report.pools, 1):
        assert listed(f"--pool={number}") == (pool.change.lost, pool.change.won)
    for row in report.metrics:
        scope = [f"--suite={row.suite}", *([f"--category={row.category}"] if row.category else [])]
        if row.change:
            assert listed(*scope, "--metric=correct") == (row.change.lost, row.change.won)
        if row.applies and row.applies.lost + row.applies.won:
            assert listed(*scope, "--metric=correct applies") == (row.applies.lost, row.applies.won)


@many
@given(suites(gates=st.just([]), most=80), st.randoms())
def test_early_stop_never_names_a_metric_whose_moves_so_far_are_gains(suite, random):
    # Copies of the drawn items, under other names, give the bets enough to win on.
    suite = replace(suite, after=suite.after * 4, before=suite.before * 4, fields={})
    run = with_terms(suite.run(f"s{random.randrange(100)}"), relative_tolerance=0.0)
    [name], driven = run.items, Driven(run, margin=None)
    if driven.stopped:
        so_far = Results(run.results.replies, {key: run.results.scores[key] for key in driven.keys})
        partial = {name: run.manifest.suites[name].model_copy(update={"partial": True})}
        change = (
            analyse(with_manifest(replace(run, results=so_far), suites=partial).comparison()).rows[0].change
        )
        assert change.moves.values.sum() < 0 < change.drop
