"""A decline and a cliff, by the paired test."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.history.labels import LONGEST_LABEL, axis_labels
from pytest_modeleval.history.series import history
from pytest_modeleval.history.trends import trends
from pytest_modeleval.records import Reply
from tests.history.test_history import asked, folder, refused, right, run_of, steps, store  # noqa: F401
from tests.made_runs import PERPLEXITY, joined, report_of, text_score, with_manifest


def training(random, changes, items=300, churn=0.01):
    """Each checkpoint's answers. In each step `churn` of them turn wrong, as many turn right, and more turn
    wrong by that step's change, which is in points."""
    answers = [random.random(items) < 0.6]
    for change in changes:
        now = answers[-1].copy()
        swapped = round(churn * items)
        lost = swapped - round(change * items / 100)
        now[random.choice(np.flatnonzero(answers[-1]), lost, replace=False)] = False
        now[random.choice(np.flatnonzero(~answers[-1]), swapped, replace=False)] = True
        answers.append(now)
    return {f"s{number}": run_of(f"s{number}", now.tolist()) for number, now in enumerate(answers, 1)}


def everything(capsys, *words):
    assert main(["history", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_cliff_of_6_points_at_the_eleventh_of_16_is_named(capsys):
    runs = training(np.random.default_rng(0), [0] * 9 + [-6] + [0] * 5)
    text, found = asked(capsys, *store(runs))
    assert "The largest drop is at s11, from s10: -6.0 [" in text
    assert "It is real, allowing for 15 tests of single steps." in text
    assert "modeleval compare s10 s11" in text
    assert [step["to"] for step in found["trend"]["steps"] if step["verdict"] == "worse"] == ["s11"]

    # It is the verdict's own test.
    gated = report_of(replace(runs["s11"], baseline=runs["s10"].results)).metrics[0].change
    largest = found["trend"]["largest_drop"]
    assert (largest["to"], largest["p"], largest["low"]) == ("s11", gated.p, gated.interval.low)


@pytest.mark.parametrize(("items", "churn"), [(100, 0), (300, 0.01)])
def test_12_drops_of_one_point_are_a_real_decline(capsys, items, churn):
    text, found = asked(capsys, *store(training(np.random.default_rng(0), [-1] * 12, items, churn)))
    assert "From s1 to s13: a real decline, -12.0 [" in text
    assert "By itself it may be noise, but the history as a whole declines." in text
    assert "moved as far" not in text
    assert found["trend"]["overall"]["verdict"] == "worse"
    assert found["trend"]["largest_drop"]["verdict"] == "no detectable change"


def test_a_fall_of_46_points_is_not_excused_by_moves_of_12_and_10(capsys):
    text, found = asked(capsys, *store(steps(58, 70, 80, 34)))
    assert found["step_band"]["outside"] is False
    assert "The paired test confirms that the checkpoint is worse." in text
    assert "moved as far" not in text


def test_earlier_checkpoints_are_said_to_have_moved_as_far_only_if_one_did(capsys):
    assert "an earlier checkpoint moved as far" in asked(capsys, *store(steps(50, 54, 52, 49)))[0]
    store({"s9": run_of("s9", right(47))})
    assert "No earlier checkpoint moved as far" in asked(capsys, "s0", "s1", "s2", "s9")[0]


@pytest.mark.parametrize("backend", ["replay", "inspect openai", "endpoint"])
def test_decoding_is_not_called_greedy_where_that_is_unknown(capsys, backend):
    text, _ = asked(capsys, *store(steps(50, 40, temperature=0.0, identity={"backend": backend})))
    assert "decoding is greedy" not in text
    assert "it is not known whether the replies were sampled" in text


def test_decoding_is_not_called_greedy_where_an_item_sets_its_own_temperature(capsys):
    runs = steps(50, 40, temperature=0.0)
    for run in runs.values():
        run.items["quiz"]["1"] = replace(run.items["quiz"]["1"], decoding={"temperature": 0.7})
    assert "run again with another --modeleval-seed" in asked(capsys, *store(runs))[1]["seed_band"]["basis"]


def test_a_category_that_is_lost_is_named_though_its_metric_is_level(capsys):
    def checkpoint(name, legal, slow, rest):
        categories = ["legal"] * 20 + ["slow"] * 20 + ["rest"] * 60
        return run_of(name, right(legal, 20) + right(slow, 20) + right(rest, 60), categories=categories)

    scores = {"a": (20, 20, 20), "b": (20, 16, 24), "c": (6, 12, 42), "d": (6, 8, 46)}
    text, found = asked(capsys, *store({name: checkpoint(name, *one) for name, one in scores.items()}))
    assert "From a to d: no detectable change, 0.0" in text
    assert "Category 'legal' has a real drop at c, from b: -70.0 [" in text
    assert "Category 'slow' has a real decline to d, from a: -60.0 [" in text
    assert "'rest'" not in text
    assert "modeleval compare b c" in text
    assert 'class="declined"' in Path("history.html").read_text()

    # Two levels in each of two families stay within 5% together.
    legal = found["trend"]["categories"]["legal"]
    assert (legal["overall"]["tests"], 4 * legal["overall"]["alpha"]) == (3, pytest.approx(0.045))


def test_a_model_that_falls_silent_has_a_drop_though_it_was_wrong_anyway(capsys):
    runs = steps(50, 50, 50, 50)
    replies = runs["s2"].results.replies
    replies.update({key: Reply("") for key in list(replies)[70:]})
    found = everything(capsys, *store(runs))
    correct, answered = found["metrics"]
    assert [one["rate"] for one in answered["checkpoints"]] == [1, 1, 0.7, 1]
    assert [step["to"] for step in answered["trend"]["steps"] if step["verdict"] == "worse"] == ["s2"]
    assert (correct["trend"]["largest_drop"], found["whole_run"]) == (None, None)


def test_a_metric_that_reads_the_baseline_is_said_to_be_left_out(capsys):
    assert main(["history", *store(steps(50, 20, metric={"needs_baseline": True}))]) == 0
    assert "quiz::correct is left out: each run measured it" in capsys.readouterr().out


def test_the_largest_of_many_level_steps_is_seldom_called_real():
    random = np.random.default_rng(0)
    chances, corrected, uncorrected = random.beta(0.5, 0.5, 100), [], []
    for _ in range(40):
        runs = {f"s{at}": run_of(f"s{at}", (random.random(100) < chances).tolist()) for at in range(16)}
        [trend] = trends(history({name: run.alone() for name, run in runs.items()})).values()
        corrected.append(bool(trend.real_drops))
        uncorrected.append(trend.largest_drop.change.p_worse <= 0.025)
    assert sum(corrected) <= 2 < sum(uncorrected)


def test_two_cliffs_are_both_named_though_the_model_recovers(capsys):
    text, _ = asked(capsys, *store(steps(80, 60, 80, 40, 80)))
    assert "From s0 to s4: no detectable change" in text
    assert "The largest drop is at s3" in text
    assert "Smaller drops that are real: at s1." in text


def test_a_rise_is_the_drop_where_lower_is_better(capsys):
    runs = {
        f"s{at}": run_of(f"s{at}", [text_score(nats + item / 100) for item in range(30)], metric=PERPLEXITY)
        for at, nats in enumerate([2.0, 1.5, 1.7, 1.2])
    }
    text, _ = asked(capsys, *store(runs))
    assert "From s0 to s3: a real gain" in text
    assert "The largest drop is at s2, from s1: +22.1% [" in text


def test_a_drop_that_is_spread_over_many_suites_shows_in_the_whole_run(capsys):
    def checkpoint(name, score):
        return joined(*(run_of(name, right(score), name=f"suite{number}") for number in range(8)))

    names = store({name: checkpoint(name, score) for name, score in zip("abc", (60, 60, 58), strict=True)})
    found = everything(capsys, *names)
    assert {metric["trend"]["overall"]["verdict"] for metric in found["metrics"]} == {"no detectable change"}
    assert found["whole_run"]["overall"]["verdict"] == "worse"
    assert (found["whole_run"]["largest_drop"]["to"], found["whole_run"]["largest_drop"]["lost"]) == ("c", 16)


def test_a_metric_that_stops_applying_is_a_decline(capsys):
    runs = steps(100, 100) | {"s2": run_of("s2", [True] * 20 + [None] * 80)}
    text, found = asked(capsys, *store(runs))
    assert "quiz::correct (how often it applies)\nFrom s0 to s2: a real decline, -80.0" in text
    assert found["applies"]["largest_drop"]["to"] == "s2"


def test_seeds_are_tested_together_and_as_many_of_each(capsys):
    runs = steps(50, 50, 46) | {"x": run_of("s1", right(50), 1), "y": run_of("s2", right(46), 1)}
    assert [step["n"] for step in asked(capsys, *store(runs))[1]["trend"]["steps"]] == [100, 200]


def test_added_items_make_no_cliff_and_hide_none(capsys):
    # The 100 added items are hard, and s3 loses 30 of them.
    scores = [right(80), right(80) + right(30), right(80) + right(30), right(80) + right(0)]
    text, found = asked(capsys, *store({f"s{at}": run_of(f"s{at}", one) for at, one in enumerate(scores)}))
    assert [checkpoint["rate"] for checkpoint in found["checkpoints"]] == [0.8] * 4
    assert [(step["n"], step["lost"]) for step in found["trend"]["steps"]] == [(100, 0), (200, 0), (200, 30)]
    assert "The largest drop is at s3" in text
    assert "On the items that all runs have, the latest checkpoint did not move." in text
    assert "the scores leave out 100 items that an earlier run lacks" in text


def test_an_added_suite_starts_where_it_was_added(capsys):
    def both(name, score):
        return joined(run_of(name, right(50)), run_of(name, right(score), name="new"))

    text, found = asked(capsys, *store(steps(50) | {"b": both("b", 70), "c": both("c", 40)}))
    assert (found["suite"], [one["rate"] for one in found["checkpoints"]]) == ("new", [None, 0.7, 0.4])
    assert "s0 not run 0" in " ".join(text.split())
    assert "From b to c: a real decline" in text


def test_removed_items_are_left_out_only_on_request(capsys):
    names = store(steps(50) | {"b": run_of("b", right(50, 60))})
    assert "modeleval history s0 b --vary items" in refused(capsys, *names)
    assert asked(capsys, *names, "--vary", "items")[1]["move"] == 0


def test_a_run_that_failed_early_is_left_out_and_said_to_be(capsys):
    early = with_manifest(run_of("x", right(5), partial=True), stopped_early="quiz::correct")
    names = store(steps(50, 50) | {"x": early})
    assert "x ended early" in refused(capsys, "s0", "x")
    text, found = asked(capsys, *names)
    assert len(found["checkpoints"]) == 2
    note = "Left out, with only a sample of the items: x, which failed quiz::correct early."
    assert note in text
    assert note in Path("history.html").read_text()


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["runs/step-100", "runs/step-200"], ["step-100", "step-200"]),
        (["runs/s1-llama-8b-instruct-eval", "runs/s12-llama-8b-instruct-eval"], ["s1", "s12"]),
        (["out/checkpoint-100/eval", "out/checkpoint-1000/eval"], ["checkpoint-100", "checkpoint-1000"]),
        (["runs/2027-01-04-101500-final", "runs/2027-02-11-090000-final"], ["01-04-101500", "02-11-090000"]),
        (
            ["base", "a-long-name-of-a-run", "b-long-name-of-a-run"],
            ["base", "a-long-name-o...", "b-long-name-o..."],
        ),
        (["base", *(f"a-long-name-of-{n}-in-the-middle" for n in "xy")], ["1", "2", "3"]),
        (["runs/a", "runs/a/b"], ["a", "a/b"]),
        (["runs/only"], ["only"]),
    ],
)
def test_labels_keep_what_tells_the_runs_apart(names, labels):
    assert axis_labels(names) == labels
    assert max(map(len, labels)) <= LONGEST_LABEL


def test_checkpoints_that_are_numbered_on_the_axis_are_numbered_in_the_table(capsys):
    names = ["base", *(f"a-long-name-of-{letter}-in-the-middle" for letter in "xy")]
    asked(capsys, *store({name: run_of(name, right(50)) for name in names}))
    assert "<td>3: a-long-name-of-y-in-the-middle</td>" in Path("history.html").read_text()
