"""The verdict on a run that passed early."""

from dataclasses import replace

import pytest

from pytest_modeleval.comparison.schema import with_terms
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Reply, Score
from pytest_modeleval.reports.verdict import verdict_lines
from pytest_modeleval.runs.schema import Results, with_metrics, with_scores
from tests.early_runs import Driven
from tests.made_runs import decision_of, flips, joined, made_run

UNCHANGED = made_run(*flips(0, 0, 2000))
LEVEL = made_run(*flips(20, 20, 1960), categories=list("abcdefghij" * 200))


def failed(decision):
    return [gate.name for gate in decision.gates if not gate.passed]


def test_the_gates_say_what_was_shown_and_the_rows_give_no_rate():
    driven = Driven(LEVEL)
    decision, counted = driven.decision(), driven.counted
    lost = sum(int(key.id) <= 20 for key in driven.keys)
    won = sum(20 < int(key.id) <= 40 for key in driven.keys)
    assert decision.verdict == "pass"
    assert [gate.finding for gate in decision.gates] == [
        f"Shown from {counted} of 2000 items ({counted / 2000:.1%}), with 95% confidence: "
        "the full run would be less than 2.0 points worse.",
        f"Shown from {counted} of 2000 items, with {lost} lost and {won} won: "
        "less than 10.0 points worse, and each category less than 50.0 points.",
    ]
    rows = decision.reports[0].metrics
    assert all(row.sampled and row.estimate is None and row.change is None for row in rows)


def test_a_stored_run_gives_the_same_gates(tmp_path):
    driven = Driven(joined(LEVEL, made_run([1.5] * 30, [1.5] * 30, name="numbers")), wave=64)
    saved = save_new_run(driven.stored(), tmp_path)
    assert saved.verdict == "pass"
    assert (
        decide_run(load_compared_run(tmp_path)).gates == saved.gates == Driven(driven.full).decision().gates
    )


def test_a_sample_is_not_failed_by_a_test_or_a_collapse():
    # These were under way when the run passed. By themselves they would be confirmed as a drop.
    driven = Driven(UNCHANGED, wave=1000)
    stored = driven.stored()
    lost = {key: {"correct": Score(False)} for key in driven.keys[-12:]}
    assert decide_run(replace(stored, run=with_scores(stored.run, lost))).verdict == "pass"


def test_an_error_in_any_item_that_ran_makes_it_incomplete():
    driven = Driven(UNCHANGED, wave=1000)
    stored = driven.stored()
    broken = {driven.keys[-1]: {"correct": Score(None, error="it broke")}}
    decision = decide_run(replace(stored, run=with_scores(stored.run, broken)))
    assert decision.verdict == "incomplete"
    assert not any(gate.passed for gate in decision.gates)


def test_what_ran_in_full_can_fail_it():
    leaks = {"lower_is_better": True, "blocks": True}
    leaking = made_run([True] + [False] * 299, [False] * 300, name="secrets", metric=leaks)
    driven = Driven(joined(LEVEL, leaking))
    assert driven.passed
    assert failed(driven.decision()) == ["secrets::correct blocks"]

    driven = Driven(joined(LEVEL, made_run([0.0] * 9 + [1.0] * 291, [1.0] * 300, name="numbers")))
    assert driven.passed
    assert failed(driven.decision()) == ["numbers::correct"]


def test_what_ran_in_full_is_no_easier_to_fail_than_in_the_full_run():
    # Six losses give p = 1/64, which fails a lone metric and not one of two.
    numbers = made_run([0.0] * 6 + [1.0] * 294, [1.0] * 300, name="numbers")
    for sampled, verdict in ((LEVEL, "pass"), (made_run(*flips(0, 0, 6000)), "fail")):
        driven = Driven(joined(sampled, numbers))
        assert driven.passed
        assert driven.decision().verdict == decision_of(joined(sampled, numbers)).verdict == verdict


def test_a_sample_that_did_not_move_does_not_excuse_the_pool_of_the_others():
    numbers = [made_run([0.0] * 2 + [1.0] * 98, [1.0] * 100, name=f"n{number}") for number in range(5)]
    driven = Driven(joined(made_run(*flips(0, 0, 6000)), *numbers))
    assert driven.passed
    assert failed(driven.decision()) == ["whole run"]


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (made_run(*flips(0, 0, 0, 1000)), "ungated"),
        (made_run(*flips(5, 0, 0, 995)), "ungated"),
        (made_run(*flips(0, 0, 300, 700), gates=[{"tolerance": 0.5}]), "ungated"),
        (made_run([True] * 1000, [True] * 1000, metric={"lower_is_better": True}), "ungated"),
        (made_run([False] * 1000, [False] * 1000, metric={"lower_is_better": True}), "pass"),
        (made_run(*flips(0, 0, 80, 920)), "pass"),
    ],
)
def test_a_gate_that_the_worst_model_would_pass_is_not_shown_as_passed(run, verdict):
    driven = Driven(run, wave=50)
    assert driven.passed
    decision = driven.decision()
    assert decision.verdict == verdict
    assert ("could not have failed" in verdict_lines(decision)[0]) == (verdict == "ungated")


def test_an_unchecked_judge_still_fails_its_gate():
    driven = Driven(made_run(*flips(0, 0, 2000), metric={"judged": True, "unchecked": "Check the judge."}))
    assert failed(driven.decision()) == ["quiz::correct"]


def test_a_trusted_judge_that_told_nothing_apart_shows_nothing():
    run = made_run(*flips(0, 0, 2000), metric={"judged": True, "trusted": "It is trusted."})
    reworded = Results(dict.fromkeys(run.results.replies, Reply("other words")), run.results.scores)
    driven = Driven(replace(run, results=reworded))
    assert driven.passed
    assert driven.decision().verdict == "ungated"


def test_the_pass_holds_for_nothing_else():
    driven = Driven(UNCHANGED)
    stored, first = driven.stored(), driven.keys[0]
    run, [baseline] = stored.run, stored.baselines
    edited = run.manifest.suites["quiz"].metrics["correct"].model_copy(update={"fingerprint": "edited"})
    other_baseline = replace(baseline, record=baseline.record.model_copy(update={"content": "other"}))
    fewer_scores = Results(run.results.replies, {first: run.results.scores[first]})
    overturned = {first: {"correct": Score(False, labelled=True, verdict=1)}}
    for changed in (
        with_terms(stored, tolerance=0.001),
        replace(stored, baselines=(other_baseline,)),
        replace(stored, baselines=()),
        replace(stored, run=with_metrics(run, "quiz", {"correct": edited})),
        replace(stored, run=replace(run, results=fewer_scores)),
        replace(stored, run=with_scores(run, overturned)),
    ):
        decision = decide_run(changed)
        assert (decision.verdict, [gate.name for gate in decision.gates]) == (
            "incomplete",
            ["run is incomplete"],
        )
