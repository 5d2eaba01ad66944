import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats

from pytest_modeleval.cli import main
from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.history import command
from pytest_modeleval.history.series import history
from pytest_modeleval.records import Decoding, Reply, Score
from tests.made_runs import made_run, subject, with_manifest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def right(count, size=100):
    return [at < count for at in range(size)]


def run_of(model, values, seed=0, temperature=1.0, identity=None, **suite):
    tested = subject(model)
    tested = tested.model_copy(update={"model": tested.model.model_copy(update=identity)})
    run = made_run(values, decoding=Decoding(temperature=temperature, seed=seed), **suite)
    return with_manifest(run, subject=tested)


def store(runs):
    for name, run in runs.items():
        Path(name).mkdir(parents=True)
        write_compared_run(Path(name), run.compared(), {})
    return list(runs)


def steps(*scores, **settings):
    return {f"s{at}": run_of(f"s{at}", right(score), **settings) for at, score in enumerate(scores)}


def asked(capsys, *words):
    """The text and the first metric's JSON, of one history."""
    outcomes, run = [], command.run

    def run_and_keep(args):
        outcomes.append(run(args))
        return outcomes[0]

    with patch.object(command, "run", run_and_keep):
        assert main(["history", *words, "--json"]) == 0
    return outcomes[0].text, json.loads(capsys.readouterr().out)["metrics"][0]


def refused(capsys, *words):
    assert main(["history", *words]) == 4
    assert not Path("history.html").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("last", "outside", "words"),
    [
        (
            30,
            True,
            "21.0 points for the worse, is outside both bands. The checkpoint is worse by more than noise.",
        ),
        (53, False, "2.0 points for the better, is inside both bands."),
        (
            44,
            False,
            "is outside the seed-to-seed band and inside the step-to-step band. The paired test confirms",
        ),
    ],
)
def test_the_latest_move_is_held_against_both_bands(capsys, last, outside, words):
    runs = steps(50, 52, 49, 51, last)
    # Eight items of s1 come out the other way.
    runs["again"] = run_of("s1", [at < 48 or 52 <= at < 56 for at in range(100)], seed=1)
    text, found = asked(capsys, *store(runs))
    assert [each["runs"] for each in found["checkpoints"]] == [
        ["s0"],
        ["s1", "again"],
        ["s2"],
        ["s3"],
        ["s4"],
    ]
    assert found["seed_band"]["half_width"] == pytest.approx(stats.t.ppf(0.975, 8) * 8**0.5 / 100)
    assert found["step_band"]["half_width"] == pytest.approx(stats.t.ppf(0.975, 3) * (17 / 3) ** 0.5 / 100)
    assert (found["move"], found["outside_both"]) == (pytest.approx((last - 51) / 100), outside)
    assert "s0 50.0% [40.4, 59.6] 100" in " ".join(text.split())
    assert text.startswith("latest    s4")
    assert words in text


def test_a_formula_has_the_seed_band_of_the_ratio_that_it_is():
    def band(score, **metric):
        draws = np.random.default_rng(0).integers(1, 9, (2, 30, 3, 2)).tolist()
        values = [[[score(*cell) for cell in item] for item in run] for run in draws]
        runs = {
            name: run_of(name, each, metric=metric).alone() for name, each in zip("ab", values, strict=True)
        }
        return history(runs)[0].seed_band.reach

    counted = band(lambda a, b: Score(a / b, counts={"nats": a, "tokens": b}), formula="drift")
    assert counted == pytest.approx(band(lambda a, b: Score(a, out_of=b)))


def test_trials_give_a_seed_band_and_lower_can_be_better(capsys):
    def trials(name, hits):
        values = [[True, False]] * 10 + [[hit, hit] for hit in right(hits, 90)]
        return run_of(name, values, metric={"lower_is_better": True})

    text, found = asked(capsys, *store({"a": trials("a", 40), "b": trials("b", 10)}))
    assert found["seed_band"]["half_width"] == pytest.approx(stats.t.ppf(0.975, 10) * 5**0.5 / 100)
    assert found["outside_both"] is None
    assert "for the better, is outside the seed-to-seed band; there is no step-to-step band." in text


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (steps(50, 48), "cannot be held against noise"),
        (steps(50, 20), "is confirmed by the paired test. There is no band"),
        (steps(50, 20), "No seed-to-seed band: it needs trials"),
        (steps(50, 51, 20), "No step-to-step band: it needs 4 checkpoints"),
        (steps(50, 50, 50, 20), "the earlier checkpoints all have one score"),
        (steps(50, 20, temperature=0.0) | {"x": run_of("s1", right(20), 1, 0.0)}, "decoding is greedy"),
        (steps(50, 20) | {"x": run_of("s1", right(20), 1)}, "no score changed between seeds"),
        (steps(50) | {"x": run_of("s0", right(20), 1)}, "these are runs of one checkpoint"),
        (steps(50) | {"x": run_of("x", [None] * 100)}, "it never applied"),
    ],
)
def test_a_band_that_cannot_be_had_is_not_made_up(capsys, runs, words):
    text, found = asked(capsys, *store(runs))
    assert words in text
    assert found["outside_both"] is None


def test_noise_alone_seldom_leaves_a_band_and_a_real_drop_leaves_both():
    random = np.random.default_rng(0)
    chances = random.beta(0.5, 0.5, 60)

    def series(drop):
        def draw(name, seed=0, kept=1.0):
            return run_of(name, (random.random(60) < chances * kept).tolist(), seed).alone()

        runs = {name: draw(name) for name in "abcde"} | {"e1": draw("e", 1), "f": draw("f", kept=1 - drop)}
        return history(runs)[0]

    unchanged = [series(0.0) for _ in range(200)]
    for band in ("seed_band", "step_band"):
        assert 0.01 <= np.mean([bool(getattr(each, band).outside(each.move)) for each in unchanged]) <= 0.09
    assert np.mean([bool(series(0.8).outside_both) for _ in range(30)]) > 0.85


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (run_of("b", right(5), temperature=0.5), "decoding.temperature"),
        (run_of("b", right(5), identity={"dtype": "bfloat16"}), "modeleval history s0 b --vary dtype"),
        (run_of("b", right(5, 99)), "A history needs the same items"),
        (run_of("s0", right(50)), "one model with one seed"),
        (run_of("b", right(5), partial=True), "'partial', not 'finished'"),
        (
            run_of("b", right(5), metric={"fingerprint": "new", "source": "test"}),
            "not scored by the same code",
        ),
        (run_of("b", [0.5] * 100), "Keep to one kind"),
    ],
)
def test_runs_that_are_not_alike_are_refused(capsys, other, words):
    assert words in refused(capsys, *store(steps(50) | {"b": other}))


def test_a_setting_that_varies_on_purpose_is_shown_and_makes_another_checkpoint(capsys):
    names = store(steps(50) | {"b": run_of("s0", right(5), 1, identity={"dtype": "bfloat16"})})
    assert "named twice" in refused(capsys, "s0", "s0")
    text, found = asked(capsys, *names, "--vary", "dtype")
    assert "may vary  dtype" in text
    assert len(found["checkpoints"]) == 2


def test_one_server_name_may_serve_several_checkpoints(capsys):
    served = {"backend": "endpoint", "hash": None}
    runs = {name: run_of("served", right(n), identity=served) for name, n in (("a", 50), ("b", 40))}
    assert asked(capsys, *store(runs))[1]["move"] == pytest.approx(-0.1)


def test_scores_from_other_code_are_all_made_again(capsys):
    def stale(name, fingerprint):
        run = run_of(name, [False] * 4, metric={"scorer": "exact", "fingerprint": fingerprint})
        run.items["quiz"].update({id_: replace(item, answer="4") for id_, item in run.items["quiz"].items()})
        run.results.replies.update(dict.fromkeys(run.results.replies, Reply("4")))
        return run

    runs = {"a": stale("a", "old"), "b": stale("b", "older"), "c": stale("c", "old")}
    assert [each["k"] for each in asked(capsys, *store(runs))[1]["checkpoints"]] == [4, 4, 4]


def test_a_shells_order_is_not_taken_for_the_order_of_training(capsys):
    names = store({"step-1000": run_of("late", right(60)), "step-200": run_of("early", right(40))})
    assert "modeleval history step-200 step-1000" in refused(capsys, *names)
    assert asked(capsys, *names, "--keep-order")[1]["move"] == pytest.approx(-0.2)


def test_only_a_history_is_overwritten(capsys):
    Path("notes.html").write_text("mine")
    assert "is left as it is" in refused(capsys, *store(steps(50, 40)), "--out", "notes.html")
    assert Path("notes.html").read_text() == "mine"
