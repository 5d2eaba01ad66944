"""Numbers, ratios and formulas get the verdicts that true/false metrics do, and no gate passes unearned."""

import math

import numpy as np
import pytest

from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.reports.terminal import summary
from tests.early_runs import stopped
from tests.made_runs import (
    MACRO_F1,
    PERPLEXITY,
    classified,
    decision_of,
    flips,
    joined,
    made_run,
    report_of,
    text_score,
    with_terms,
)

LOWER = {"lower_is_better": True}
USAGE = LOWER | {"spread": True, "allows": {"advisory": True}}


def failed(run):
    return {gate.name: gate.reason for gate in report_of(run).gates if not gate.passed}


def not_gated(run):
    return {gate.name: gate.why for gate in report_of(run).skipped}


def scored(kind, after, before, **fields):
    """A run of these right and wrong answers, under one kind of metric."""

    def score(at, right):
        if kind == "macro-F1":
            return classified("ab"[at % 2], "ab"[(at + (not right)) % 2], 2)
        return {"true/false": right, "marks": 0.3 + 4.2 * right, "fields": Score(3 * right, out_of=3)}[kind]

    sides = ([score(at, right) for at, right in enumerate(side)] for side in (after, before))
    return made_run(*sides, metric=MACRO_F1 if kind == "macro-F1" else None, **fields)


KINDS = ["true/false", "marks", "fields", "macro-F1"]


def noisy(name="noisy"):
    """A level suite that moves, so that no other is the whole run by itself."""
    return made_run(*flips(30, 30, 400, 40), name=name)


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS], ids=" ".join)
@pytest.mark.slow
def test_a_small_drop_in_every_suite_fails_whatever_the_kind(kinds):
    run = joined(*(scored(kinds[n % len(kinds)], *flips(8, 3, 70, 19), name=f"s{n}") for n in range(20)))
    assert list(failed(run)) == ["whole run"]
    assert (report_of(run).whole.lost, report_of(run).whole.won) == (160, 60)
    assert report_of(run).whole.p < 0.0001


@pytest.mark.parametrize("gate", [{"tolerance": 0.01}, {"relative_tolerance": 0.01}])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_metrics_with_the_same_tolerance_are_pooled_apart_from_the_others(kind, gate):
    suites = [scored(kind, *flips(8, 3, 70, 19), name=f"s{n}", gates=[gate]) for n in range(20)]
    gains = [made_run(*flips(0, 90, 10), name=f"gain{n}") for n in range(2)]
    report = report_of(joined(*suites, *gains))
    assert [pool.change.verdict for pool in report.pools] == ["better", "worse"]
    assert failed(joined(*suites, *gains))["whole run"].startswith("In s0::correct, s1::correct, ")


def test_perplexities_that_are_each_too_small_to_confirm_are_pooled():
    before = [text_score(3)] * 8
    after = [text_score(3.1)] * 6 + [text_score(2.95)] * 2
    run = joined(*(made_run(after, before, name=f"s{n}", metric=PERPLEXITY) for n in range(10)))
    assert list(failed(run)) == ["whole run"]


def test_one_wild_gain_does_not_excuse_a_pool():
    suites = [made_run(*flips(4, 1, 95), name=f"s{n}") for n in range(10)]
    wild = made_run([1e9] + [2.5] * 499, [2.5] * 500, name="wild")
    rare = [classified("b" if at else "a", "b", 2) for at in range(500)]
    found = made_run([classified("a", "a", 2), *rare[1:]], rare, name="rare", metric=MACRO_F1)
    assert "whole run" in failed(joined(*suites, wild))
    assert report_of(joined(*suites, found)).whole.p_worse < 0.0001


def test_one_huge_value_that_did_not_move_hides_no_other_change():
    assert failed(made_run([1e30] + [2.0] * 20, [1e30] + [3.0] * 20))


@pytest.mark.parametrize("wild", [1e3, 1e6, 1e30])
def test_one_wild_loss_hides_no_loss_on_the_other_items(wild):
    before = [n / 200 for n in range(200)]
    after = [wild, *(5 + 5 * error for error in before[1:])]
    assert report_of(made_run(after, before, metric=LOWER)).metrics[0].change.p_worse == pytest.approx(
        0.5**200, rel=1e-9, abs=0
    )


def rare_class(lost, of=5, gates=()):
    before = [classified(true, true, 2) for true in ["rare"] * of + ["common"] * (200 - of)]
    return made_run(
        [classified("rare", "common", 2)] * lost + before[lost:], before, metric=MACRO_F1, gates=gates
    )


def test_losing_all_of_a_rare_class_fails_among_other_suites_too():
    row = report_of(rare_class(5)).metrics[0]
    assert (round(row.estimate.value, 2), row.change.verdict) == (0.49, "inconclusive")
    reason = failed(joined(rare_class(5), noisy()))["quiz::correct"]
    assert "In class 'rare': 100.0 points below" in reason
    assert not failed(joined(rare_class(2), noisy()))


def test_a_rare_class_is_lost_even_if_the_baseline_was_not_perfect_on_it():
    run = rare_class(6, of=6)
    for number in "56":
        run.baseline.scores[Key("quiz", number, 0)]["correct"] = classified("rare", "common", 2)
    run = joined(run, noisy())
    assert "In class 'rare': 66.7 points below" in failed(run)["quiz::correct"]
    assert "A CLASS COLLAPSED" in "\n".join(summary(decision_of(run)))


def test_a_limit_on_the_drop_takes_the_place_of_a_class_s_collapse():
    assert not failed(rare_class(5, gates=[{"max_drop": 0.6}]))


def test_a_limit_on_each_category_leaves_a_class_s_collapse_in_force():
    run = joined(rare_class(5, gates=[{"max_drop": 0.6, "per_category": True}]), noisy())
    assert "In class 'rare'" in failed(run)["quiz::correct"]


def test_a_rare_class_counts_in_the_drop_that_can_be_detected():
    run = rare_class(0)
    # Three of the five rare items can be lost unseen, which is over 20 points.
    assert not failed(joined(rare_class(3), noisy()))
    assert (
        report_of(run).metrics[0].change.detectable_drop
        > report_of(rare_class(3)).metrics[0].change.drop
        > 0.2
    )


def test_losing_all_of_an_lm_eval_tasks_positives_fails():
    def document(true, said):
        counts = {f"is {true}": 1, f"said {said}": 1, f"hit {true}": true == said, "documents": 1}
        return Score(true == said, counts={f"cola|{name}": float(count) for name, count in counts.items()})

    negatives = [document(0, 0)] * 195
    after, before = [document(1, 0)] * 5 + negatives, [document(1, 1)] * 5 + negatives
    for formula in ("lm_eval_f1", "lm_eval_mcc"):
        run = joined(made_run(after, before, metric={"formula": formula}), noisy())
        assert "In class '1 of cola'" in failed(run)["quiz::correct"]


def test_an_unweighted_group_that_falls_by_a_quarter_fails():
    def document(task, right):
        return Score(
            right, counts={f"{task}|sum": right, f"{task}|of": 1, f"{task}|documents": 1, "evenly": 1}
        )

    tasks = ["small"] * 10 + ["large"] * 190
    before = [document(task, True) for task in tasks]
    after = [document("small", False)] * 5 + before[5:]
    run = made_run(after, before, categories=tasks, metric={"formula": "lm_eval_rate"})
    assert (report_of(run).metrics[0].estimate.value, list(failed(run))) == (0.75, ["quiz::correct"])


@pytest.mark.parametrize(("texts", "times"), [(1, 35.5), (1, 1.1), (3, 1.1), (5, 1.1), (5, 1.02)])
def test_a_few_texts_that_are_all_worse_fail(texts, times):
    before = [0.6 + at for at in range(texts)]
    sides = ([text_score(nats + math.log(factor)) for nats in before] for factor in (times, 1))
    assert "quiz::correct" in failed(joined(made_run(*sides, metric=PERPLEXITY), noisy()))


@pytest.mark.parametrize(
    ("after", "fails"), [([3.005] * 3, False), ([3.1, 3.1, 2.99], False), ([6, 6, 2.99], True)]
)
def test_a_few_texts_pass_within_the_tolerance_or_with_one_won_unless_the_drop_is_huge(after, fails):
    run = made_run(list(map(text_score, after)), [text_score(3)] * 3, metric=PERPLEXITY)
    assert report_of(run).verdict == ("fail" if fails else "pass")


@pytest.mark.parametrize(("ruined", "others"), [(5, 2), (3, 3), (3, 27)])
def test_a_few_ruined_texts_fail_however_many_others_there_are(ruined, others):
    after = [text_score(10)] * ruined + [text_score(2.999)] * others
    assert failed(joined(made_run(after, [text_score(3)] * len(after), metric=PERPLEXITY), noisy()))


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_large_clusters_that_are_all_far_down_fail(kind):
    run = scored(kind, *flips(450, 0, 550), clusters=[str(n % 5) for n in range(1000)])
    assert "quiz::correct" in failed(joined(run, noisy()))


def test_a_tolerance_of_its_own_does_not_make_a_metric_stand_for_the_whole_run():
    own = made_run(*flips(4, 0, 16), gates=[{"tolerance": 0.05}])
    assert failed(joined(own, made_run(*flips(right=20), name="still")))
    assert not failed(joined(own, made_run(*flips(1, 1, 18), name="moved")))
    texts = made_run([text_score(3.001)] * 40, [text_score(3)] * 40, name="texts", metric=PERPLEXITY)
    for tolerance in (None, 0.05):
        assert failed(with_terms(joined(made_run(*flips(4, 0, 16)), texts), tolerance=tolerance))


def test_a_run_that_is_a_little_up_still_states_what_it_could_have_missed():
    run = made_run(*flips(2, 3, 15))
    assert "underpowered" in "\n".join(summary(decision_of(run)))


def test_one_lost_item_of_another_metric_does_not_fail():
    assert not failed(joined(*(made_run([0.5 + n % 2], [1.1], name=f"s{n}") for n in range(10))))


def long_texts(before, after, width=1):
    """A run on texts with these nats for each token. The model's tokens may be `width` of the baseline's."""
    texts = ["x" * len(nats) for nats in before]

    def reading(text, nats, width):
        ends = [*range(width, len(text), width), len(text)]
        logprobs = (-np.add.reduceat(nats, range(0, len(text), width))).tolist()
        counts = {"nats": float(sum(nats)), "tokens": len(ends), "bytes": len(text)}
        tokens = {"decoy": {"ends": [5], "logprobs": [-1.0]}, text: {"ends": ends, "logprobs": logprobs}}
        return Score(math.exp(sum(nats) / len(ends)), counts=counts), Reply(tokens=tokens)

    now = [reading(*text, width) for text in zip(texts, after, strict=True)]
    was = [reading(*text, 1) for text in zip(texts, before, strict=True)]
    run = made_run([s for s, _ in now], [s for s, _ in was], metric=PERPLEXITY, asks=("documents",))
    for results, side in ((run.results, now), (run.baseline, was)):
        results.replies.update(zip(list(results.replies), (reply for _, reply in side), strict=True))
    return run


@pytest.mark.parametrize("width", [1, 3])
def test_a_few_long_texts_are_tested_stretch_by_stretch(width):
    rng = np.random.default_rng(0)
    before = rng.uniform(1, 4, (3, 2000))
    # One text is a little better, so the rule for a few texts that are all lost would pass this.
    shifts = np.array([[0.1], [0.1], [-0.002]])
    run = long_texts(before, before + shifts + rng.normal(0, 0.01, before.shape), width)
    change = report_of(run).metrics[0].change
    assert (change.verdict, change.units, change.lost, change.won) == ("worse", 30, 2, 1)
    assert "The result holds for these texts, not others like them." in "\n".join(summary(decision_of(run)))


def test_a_long_text_that_is_worse_only_by_chance_passes():
    rng = np.random.default_rng(1)
    before = rng.uniform(1, 4, (1, 2000))
    noise = rng.normal(0, 1, before.shape)
    change = report_of(long_texts(before, before + noise - noise.mean() + 0.015)).metrics[0].change
    assert (change.lost, change.is_tolerated, change.verdict) == (1, False, "no detectable change")


def test_thirty_texts_are_not_cut_up():
    before = np.ones((30, 600))
    assert report_of(long_texts(before, before + 0.1)).metrics[0].change.units == 30


@pytest.mark.parametrize("kind", ["marks", "fields"])
def test_one_bad_category_is_confirmed_among_hundreds(kind):
    after, before = flips(120, 10, 170)
    for _ in range(170):
        more = flips(8, 8, 4)
        after, before = after + more[0], before + more[1]
    categories = ["bad"] * 300 + [f"c{at // 20}" for at in range(3400)]
    report = report_of(scored(kind, after, before, categories=categories))
    [bad] = [row.change for row in report.metrics if row.category == "bad"]
    assert (report.verdict, bad.verdict, bad.tests) == ("fail", "worse", 171)
    assert bad.adjusted_p < 1e-20


@pytest.mark.parametrize("kind", KINDS)
def test_a_suite_that_does_not_change_excuses_no_collapse(kind):
    assert "quiz::correct" in failed(scored(kind, *flips(5, 0, 15)))
    assert "quiz::correct" in failed(
        joined(scored(kind, *flips(5, 0, 15)), made_run(*flips(right=10), name="b"))
    )


def test_a_suite_that_does_not_change_takes_none_of_the_budget():
    still = made_run(*flips(right=40), name="still", categories=["a", "b"] * 20)
    assert list(failed(joined(made_run(*flips(6, 0, 200)), still))) == ["whole run", "quiz::correct"]


@pytest.mark.parametrize(
    ("lost", "won", "fails"), [(4, 0, True), (5, 1, True), (6, 2, False), (12, 7, False)]
)
def test_the_whole_run_collapses_only_with_five_lost_for_each_won(lost, won, fails):
    answers = zip(*flips(lost, won, 80), strict=True)
    run = joined(*(made_run([now], [was], name=f"s{n}") for n, (now, was) in enumerate(answers)))
    assert report_of(run).verdict == ("fail" if fails else "pass")


@pytest.mark.parametrize(("lost", "verdict"), [(42, "worse, maybe within tolerance"), (70, "worse")])
def test_a_category_fails_only_when_it_is_confirmed_to_be_past_the_tolerance(lost, verdict):
    own, rest = flips(lost, 18, 482 - lost), flips(300, 270, 3930)
    run = made_run(own[0] + rest[0], own[1] + rest[1], categories=["own"] * 500 + ["rest"] * 4500)
    report = report_of(with_terms(run, tolerance=0.02))
    category = report.metrics[1].change
    assert category.drop > 0.04
    assert (category.verdict, report.verdict) == (verdict, "fail" if verdict == "worse" else "pass")


def test_a_category_under_a_tolerance_can_still_collapse():
    run = made_run(*flips(4, 0, 996), categories=["small"] * 4 + ["large"] * 996)
    assert "In category 'small'" in failed(with_terms(run, tolerance=0.02))["quiz::correct"]


def test_a_formula_is_worse_only_if_its_value_really_fell():
    def document(right, size):
        return Score(right / size, counts={"t|sum": right, "t|of": size, "t|documents": 1})

    # Alone, each unit's change would lower the ratio. The one that grew most outweighs them in the end.
    after = [document(0, 1)] * 40 + [document(900, 1000)]
    before = [document(1, 1)] * 40 + [document(0, 30)]
    change = report_of(made_run(after, before, metric={"formula": "lm_eval_mean"})).metrics[0].change
    assert (change.lost, change.drop < 0, change.fails) == (40, True, False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gate_that_could_not_have_failed_is_not_passed_and_says_what_it_needs(kind):
    run = scored(kind, *flips(right=3))
    assert report_of(run).verdict == "ungated"
    assert not_gated(run)["quiz::correct"].endswith("It needs about 4 items.")
    assert report_of(scored(kind, *flips(right=4))).verdict == "pass"


def test_a_low_baseline_needs_more_items_and_so_many_are_enough():
    assert not_gated(made_run(*flips(right=2, wrong=98)))["quiz::correct"].endswith("about 300 items.")
    assert failed(made_run(*flips(lost=6, wrong=294)))


def test_suites_too_small_to_fail_still_join_the_pool():
    report = report_of(joined(*(made_run(*flips(1, 0, 1), name=f"s{n}") for n in range(8))))
    assert ([(gate.name, gate.passed) for gate in report.gates], len(report.skipped)) == (
        [("whole run", False)],
        8,
    )


@pytest.mark.parametrize("gate", [{"tolerance": 0.4}, {"max_drop": 0.4}, {"margin": 0.5}, {"max_count": 100}])
def test_a_limit_that_allows_the_worst_model_is_not_passed(gate):
    run = made_run(*flips(right=30, wrong=70), gates=[gate])
    [(name, why)] = not_gated(run).items()
    assert name.split()[1:2] == ([] if "tolerance" in gate else list(gate))
    assert why.startswith("It cannot fail")


def test_small_costs_are_not_taken_for_shares():
    for metric in (USAGE, LOWER):
        report = report_of(made_run([0.003] * 120, metric=metric, gates=[{"below": 0.02}]))
        assert (report.verdict, report.metrics[0].estimate.interval) == (
            "pass",
            pytest.approx((0.003, 0.003)),
        )
    for costs in ([0.0] * 120, [0.0] * 115 + [0.003] * 5):
        assert report_of(made_run(costs, metric=USAGE, gates=[{"below": 0.002}])).verdict == "pass"


@pytest.mark.parametrize("metric", [USAGE, LOWER])
def test_a_constant_rise_is_known_exactly(metric):
    before = [20.0 + 3 * n for n in range(12)]
    change = report_of(made_run([tokens + 33 for tokens in before], before, metric=metric)).metrics[0].change
    assert change.interval == pytest.approx((33, 33))


@pytest.mark.parametrize(
    ("gate", "slower", "verdict"),
    [
        ({"advisory": False}, 1.1, "ungated"),
        ({"tolerance": 0.0}, 1.1, "ungated"),
        ({"relative_tolerance": 0.5}, 1.1, "pass"),
        ({"relative_tolerance": 0.5}, 1.6, "fail"),
    ],
)
def test_latency_is_gated_only_past_a_stated_tolerance(gate, slower, verdict):
    before = [0.2 + n / 100 for n in range(40)]
    metric = USAGE | {"scorer": "latency"}
    run = made_run([seconds * slower for seconds in before], before, metric=metric, gates=[gate])
    assert report_of(run).verdict == verdict
    assert ("Give it one" in not_gated(run).get("quiz::correct", "")) == (verdict == "ungated")


def test_rounding_in_a_number_made_from_log_probabilities_is_no_move():
    before = [0.2 + n / 100 for n in range(40)]
    run = made_run([chance * (1 - 1e-6) for chance in before], before, asks=("likelihood",))
    assert (report_of(run).metrics[0].change.lost, report_of(run).verdict) == (0, "pass")


def test_early_stop_leaves_alone_a_macro_f1_that_is_better_while_accuracy_is_worse():
    true = ["rare"] * 50 + ["common"] * 950
    before = [classified(each, "common", 2) for each in true]
    after = [classified(each, "rare" if at < 190 else "common", 2) for at, each in enumerate(true)]
    for number in range(10):
        run = made_run(after, before, metric=MACRO_F1, ids=[f"{number}-{at}" for at in range(1000)])
        assert report_of(run).metrics[0].change.delta > 0.15
        assert stopped(run) is None
    assert stopped(made_run(before, [classified(each, each, 2) for each in true], metric=MACRO_F1))


@pytest.mark.parametrize("kind", KINDS)
def test_early_stop_ends_a_losing_run_of_any_kind(kind):
    assert stopped(scored(kind, *flips(120, 20, 300, 60))) == "quiz::correct"


def test_runs_that_share_a_budget_each_need_more_to_fail():
    def verdicts(*counts):
        return [report_of(with_terms(made_run(*flips(*counts)), looks=n)).verdict for n in (1, 20)]

    assert verdicts(7, 0, 293) == verdicts(4, 0, 16) == ["fail", "pass"]
    assert verdicts(10, 0, 290) == verdicts(6, 0, 14) == verdicts(4, 0, 0) == ["fail", "fail"]
