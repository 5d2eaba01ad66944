"""When a run passes early, and above all when it must not."""

import random
from dataclasses import replace

import numpy as np
import pytest

from pytest_modeleval.records import UNPARSED_CALLS, Key, Reply, Score
from tests.early_runs import Driven
from tests.made_runs import (
    ABSENT,
    GRADE,
    MACRO_F1,
    PAIRWISE,
    PERPLEXITY,
    against_all,
    classified,
    flips,
    joined,
    made_run,
    text_score,
    with_baseline,
    with_terms,
)

LOWER = {"lower_is_better": True}


def down(lost, size, won=0, **fields):
    return made_run(*flips(lost, won, size - lost - won), **fields)


def early_passes(run, seeds, margin):
    return sum(
        Driven(run, margin, str(seed), wave=50, to_the_end=False).passed is not None for seed in range(seeds)
    )


def never_passes(run, margin=0.02):
    """For a run that is so far past a bound that even 5% of the seeds would be too many."""
    return early_passes(run, 2, margin) == 0


def saying(run, reply, ids, suite="quiz"):
    replies = run.results.replies | {Key(suite, str(id_), 0): reply for id_ in ids}
    return replace(run, results=replace(run.results, replies=replies))


# What it saves.


def test_an_unchanged_model_passes_from_about_200_items_however_many_there_are():
    for size in (2000, 10_000):
        passed = Driven(down(0, size)).passed
        assert 150 < passed.counted < 300
        assert (passed.sampled, passed.items, passed.in_full) == ({"quiz": passed.counted}, size, {})


def test_once_the_whole_run_is_settled_only_unsettled_categories_are_drawn():
    categories = ["rare"] * 30 + ["common"] * 5970
    driven = Driven(down(0, 6000, categories=categories))
    assert sum(int(key.id) <= 30 for key in driven.keys) in range(5, 9)
    assert driven.counted == len(driven.keys) < 310


def test_a_few_large_clusters_run_first_and_do_not_hold_back_the_rest():
    clusters = [f"large {n // 50}" if n < 200 else None for n in range(6000)]
    driven = Driven(down(0, 6000, clusters=clusters))
    assert {key.id for key in driven.keys} >= {str(n) for n in range(1, 201)}
    assert driven.counted < 500


@pytest.mark.parametrize(
    "run",
    [
        made_run([[True, False, True]] * 2000, [[False, True, True]] * 2000),
        made_run([[True, False], [True, True]] * 1000, [[False, False], [True, True]] * 1000,
                 metric={"trials": "all"}),
        made_run([4] * 2000, [4] * 2000, metric=GRADE),
        made_run([False] * 2000, [False] * 2000, metric=LOWER),
        made_run({"a": [True] * 2000, "time": [9.5] * 2000}, {"a": [True] * 2000, "time": [1.5] * 2000},
                 gates=[{"metric": "time", "advisory": True}]),
        down(0, 4000, clusters=[str(n // 4) for n in range(4000)], categories=list("abc" * 1334)[:4000]),
    ],
    ids=["trials", "all trials", "marks", "harm", "advisory number", "clusters across categories"],
)  # fmt: skip
def test_these_can_be_sampled(run):
    driven = Driven(run)
    assert driven.share < 0.3
    assert driven.decision().verdict == "pass"


def test_the_outcome_depends_on_the_seed_and_not_on_timing():
    rng = np.random.default_rng(0)
    suites = []
    for name in ("a", "b"):
        before = rng.random(1500) < 0.6
        after = before ^ (rng.random(1500) < 0.03)
        suites.append(made_run(after.tolist(), before.tolist(), name=name, categories=list("vwxyz" * 300)))
    late_number = made_run([None] * 35 + [2.5] * 5, [None] * 35 + [2.5] * 5, name="c")
    run = joined(*suites, late_number)
    in_order = Driven(run).passed
    assert in_order.in_full == {"c": "correct has no bounds"}
    for wave in (7, 400, 10_000):
        shuffled = Driven(run, wave=wave, arrange=lambda keys: random.Random(0).sample(keys, len(keys)))
        assert shuffled.passed == in_order
    assert Driven(run, seed="other").passed.counted != in_order.counted


def test_wins_that_finish_first_do_not_pass_a_worse_model():
    losses_last = lambda keys: sorted(keys, key=lambda key: -int(key.id))  # noqa: E731
    assert Driven(down(150, 2000), wave=2000, arrange=losses_last).passed is None


# The bounds. A tolerance that is looser than the margin keeps these runs from failing early instead.

LOOSE = {"gates": [{"tolerance": 0.9}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        down(41, 400, **LOOSE),
        down(81, 400, won=40, **LOOSE),
        joined(down(51, 100, name="hit", **LOOSE), down(0, 900, won=30, **LOOSE)),
        down(21, 600, categories=["hit"] * 40 + ["other"] * 560, **LOOSE),
        down(60, 560, clusters=[f"large {n // 6}" if n < 60 else None for n in range(560)], **LOOSE),
        down(41, 400, clusters=[str(n // 2) if n < 200 else None for n in range(400)], **LOOSE),
    ],
    ids=["whole", "whole with wins", "suite", "category", "large clusters", "small clusters"],
)
def test_a_run_just_past_a_bound_seldom_passes_early(run):
    # At a true 5%, more than 6 of 50 has a chance of 1%.
    assert early_passes(run, 50, margin=0.1) <= 6


def test_a_small_category_at_its_bound_sends_the_run_to_its_end():
    driven = Driven(down(6, 3000, categories=["hit"] * 12 + ["other"] * 2988))
    assert (driven.passed, driven.share, driven.decision().verdict) == (None, 1, "fail")


def test_items_without_a_category_are_one():
    assert never_passes(down(10, 3000, categories=[None] * 10 + ["other"] * 2990))


def test_gains_in_one_metric_do_not_excuse_another_of_the_same_items():
    after, before = flips(300, 0, 1700)
    assert never_passes(made_run({"a": after, "b": before}, {"a": before, "b": after}, **LOOSE))


def test_metrics_that_never_move_do_not_water_down_a_drop():
    after, before = flips(100, 0, 1900)
    steady = dict.fromkeys("bcd", [True] * 2000)
    assert never_passes(made_run({"a": after, **steady}, {"a": before, **steady}, **LOOSE))


def test_a_harm_that_rises_is_a_loss():
    before, after = flips(120, 0, 0, 1880)
    assert Driven(made_run(before, after, metric=LOWER)).passed
    assert never_passes(made_run(after, before, metric=LOWER, **LOOSE))
    assert never_passes(made_run(after, [None] * 2000, metric=LOWER, **LOOSE))


def test_marks_move_as_a_share_of_their_scale():
    assert Driven(made_run([3.98] * 2000, [4] * 2000, metric=GRADE, **LOOSE)).passed
    assert never_passes(made_run([3.9] * 2000, [4] * 2000, metric=GRADE, **LOOSE))


def test_a_metric_over_all_trials_is_read_by_item():
    less_steady = (
        [[True, False]] * 2000,
        [[True, True]] * 200 + [[False, False]] * 200 + [[True, False]] * 1600,
    )
    assert Driven(made_run(*less_steady)).passed
    assert never_passes(made_run(*less_steady, metric={"trials": "all"}, **LOOSE))


def test_a_drop_counts_against_the_replies_that_the_metric_applies_to():
    after, before = flips(20, 0, 180)
    assert never_passes(made_run(after + [None] * 2800, before + [None] * 2800, **LOOSE))


def test_it_must_be_shown_against_every_baseline():
    after, before = flips(120, 0, 1880)
    level, better = made_run(after, after, **LOOSE), made_run(after, before, **LOOSE)
    assert never_passes(against_all([level, better]))
    decision = Driven(against_all([level, level])).decision()
    assert [gate.name for gate in decision.gates if gate.passed] == [
        f"{title} vs {name}" for name in ("base1", "base2") for title in ("whole run", "quiz::correct")
    ]


# A margin excuses nothing that is declared to be tighter. Each of these is well within a margin of 10 points.


@pytest.mark.parametrize(
    "tightened",
    [
        lambda **run: down(**run, gates=[{"tolerance": 0.005}]),
        lambda **run: down(**run, gates=[{"tolerance": 0.0}]),
        lambda **run: down(**run, gates=[{"relative_tolerance": 0.005}]),
        lambda **run: down(**run, metric={"allows": {"tolerance": 0.005}}),
        lambda **run: with_terms(down(**run), tolerance=0.005),
        lambda **run: with_terms(down(**run), relative_tolerance=0.005),
        lambda **run: down(**run, gates=[{"max_drop": 0.005}]),
        lambda **run: down(**run, gates=[{"above": 0.995}]),
    ],
)
def test_a_tighter_tolerance_or_limit_holds(tightened):
    run = tightened(lost=30, size=1500)
    assert never_passes(run, margin=0.1)
    assert Driven(run, 0.1).decision().verdict == "fail"


def test_a_relative_tolerance_is_a_share_of_the_baselines_value():
    gates = [{"relative_tolerance": 0.1}]
    assert Driven(made_run(*flips(30, 0, 1470), gates=gates), 0.1).passed
    assert never_passes(made_run(*flips(30, 0, 70, 1400), gates=gates), margin=0.1)


def test_a_tolerance_holds_in_each_category_and_in_the_metrics_own_unit():
    categories = ["hit"] * 100 + ["other"] * 2900
    assert never_passes(down(25, 3000, categories=categories, gates=[{"tolerance": 0.1}]), margin=0.1)
    assert never_passes(
        made_run([3.8] * 900, [4] * 900, metric=GRADE, gates=[{"tolerance": 0.1}]), margin=0.1
    )


def test_a_pool_that_ran_in_full_is_held_to_its_tolerance():
    texts = [
        made_run([text_score(3.015)] * 3, [text_score(3)] * 3, name=f"texts{number}", metric=PERPLEXITY)
        for number in range(3)
    ]
    assert never_passes(joined(down(5, 2000, won=5), *texts))


# What the scores do not show.


def test_a_metric_that_applies_less_often_does_not_pass():
    assert never_passes(made_run([None] * 200 + [True] * 1800, [True] * 2000))


def test_silence_and_unparsed_calls_do_not_pass():
    harmless = made_run([False] * 2000, [False] * 2000, metric=LOWER)
    assert never_passes(saying(harmless, Reply(""), range(1, 161)))
    assert never_passes(saying(harmless, Reply("a call", meta={UNPARSED_CALLS: 1}), range(1, 401)))


def test_a_suite_in_which_neither_model_answers_fails_as_it_would_in_full():
    silent = saying(made_run([False] * 600, [False] * 600), Reply(""), range(1, 601))
    driven = Driven(replace(silent, baseline=silent.results))
    assert (driven.passed, driven.decision().verdict) == (None, "fail")


def test_new_items_do_not_hide_that_neither_model_answers():
    silent = saying(made_run([False] * 600, [False] * 600, name="mute"), Reply(""), range(1, 601), "mute")
    run = joined(replace(silent, baseline=silent.results), down(0, 2000))
    driven = Driven(with_baseline(run, unpaired={"mute": tuple(str(n) for n in range(551, 601))}), wave=50)
    assert driven.passed.in_full == {"mute": "only its new items were left"}
    assert [gate.name for gate in driven.decision().gates if not gate.passed] == ["mute::answered"]


def test_a_baseline_that_lacks_some_scores_leaves_the_run_incomplete():
    driven = Driven(made_run([True] * 500 + [False] * 500, [True] * 500 + [ABSENT] * 500), wave=50)
    assert driven.decision().verdict == "incomplete"


def test_the_judges_scores_are_not_set_against_the_baselines_labels():
    def against(label, verdict):
        return made_run([3] * 600, [Score(label, labelled=True, verdict=verdict)] * 600, metric=GRADE)

    assert never_passes(against(label=3, verdict=4))
    assert Driven(against(label=4, verdict=3)).passed


def test_errors_count_as_losses_and_a_skipped_test_ends_the_sampling():
    assert never_passes(made_run([Score(None, error="x")] * 200 + [True] * 1800, [True] * 2000))
    assert never_passes(made_run([ABSENT] * 200 + [True] * 1800, [True] * 2000))
    assert never_passes(down(0, 2000, partial=True))


def test_new_items_are_no_evidence():
    after, before = flips(20, 0, 180)
    run = made_run(after + [True] * 1800, before + [ABSENT] * 1800, **LOOSE)
    assert never_passes(with_baseline(run, unpaired={"quiz": tuple(str(n) for n in range(201, 2001))}))


def test_a_run_with_only_advisory_metrics_has_nothing_to_show():
    assert never_passes(down(0, 1000, gates=[{"advisory": True}]))


# What runs in full.


def other(values, **fields):
    return made_run(values, values, name="other", **fields)


@pytest.mark.parametrize(
    ("suite", "why"),
    [
        (other([True] * 300, gates=[{"above": 0.5}]), "it has a limit or a blocking metric"),
        (other([False] * 300, metric=LOWER | {"blocks": True}), "it has a limit or a blocking metric"),
        (other([1.0] * 300), "correct has no bounds"),
        (other([None] * 290 + [3] * 10, metric=LOWER), "correct has no bounds"),
        (other([Score(1, out_of=2)] * 300), "correct is a ratio"),
        (other([classified("a", "a", 2)] * 300, metric=MACRO_F1), "correct is a formula"),
        (other([0] * 300, metric=PAIRWISE), "correct is a preference"),
    ],
)
def test_what_a_sample_cannot_vouch_for_runs_in_full(suite, why):
    driven = Driven(joined(down(0, 2000), suite))
    assert (driven.passed.in_full, list(driven.passed.sampled)) == ({"other": why}, ["quiz"])
    assert sum(key.suite == "other" for key in driven.keys) == 300
    assert driven.decision().verdict == "pass"


def test_a_new_suite_runs_in_full():
    run = joined(down(0, 2000), made_run([True] * 300, name="new"))
    run = with_baseline(run, unpaired={"new": tuple(run.items["new"])})
    assert Driven(run).passed.in_full == {"new": "no baseline has its items"}


def test_what_ran_in_full_is_part_of_the_whole_run():
    def with_numbers(after):
        numbers = made_run([after] * 1000, [10.0] * 1000, name="other", gates=[{"tolerance": 5}])
        return joined(down(5, 2000, won=5), numbers)

    assert Driven(with_numbers(9.9)).passed
    assert never_passes(with_numbers(9.0))


def test_a_recorded_metric_is_part_of_the_whole_run():
    def with_recorded(extra):
        suite = made_run(
            {"test": [True] * 500, "extra": extra},
            {"test": [True] * 500, "extra": [True] * 500},
            name="other",
        )
        run = joined(down(5, 2000, won=5), suite)
        # The manifest learns of a recorded metric only when the run ends.
        del run.manifest.suites["other"].metrics["extra"]
        return Driven(run, recorded={"other": {"extra": False}}).passed

    assert with_recorded([True] * 500).in_full == {"other": "a test records metrics of its own"}
    assert with_recorded([False] * 200 + [True] * 300) is None


def test_gains_under_a_tolerance_of_their_own_do_not_excuse_the_other_metrics():
    gaining = down(0, 1000, won=100, name="other", **LOOSE)
    assert Driven(joined(down(0, 1000), gaining)).passed
    assert never_passes(joined(down(60, 1000, won=30), gaining))


def test_silence_is_no_gain_in_a_harm():
    after, before = flips(45, 0, 955)
    harm = {"lower_is_better": True}
    run = made_run(
        {"right": after, "harm": after},
        {"right": before, "harm": before},
        records={"harm": harm},
        gates=[{"tolerance": 0.9}, {"metric": "answered", "advisory": True}],
    )
    assert Driven(run).passed
    assert never_passes(saying(run, Reply(""), range(1, 46)))
