"""Which run is picked, and above all which must not be."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_modeleval.analysis.measure import members_of
from pytest_modeleval.analysis.pools import pooled
from pytest_modeleval.choosing.field import field_of
from pytest_modeleval.choosing.gaps import all_gaps
from pytest_modeleval.cli import main
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.records import Reply
from tests.choosing.candidates import (  # noqa: F401
    Told,
    changed_reply,
    compared,
    folder,
    model,
    right,
    store,
    suites,
)
from tests.made_runs import GRADE, PERPLEXITY, joined, text_score, with_manifest


def test_a_clear_winner_is_sure_and_its_score_cost_and_latency_stand_beside_its_rank():
    told = compared(base=model(right(60), 1), good=model(right(90), 10), bad=model(right(30), 0.1))
    assert (told.pick, told.status) == (("good", "sure"), 1)
    first = " ".join(told.text.splitlines()[2].split())
    assert first == "1 good 90.0% +30.0 [+21.9, +39.6] 0.0 1.5 0.500 s pass"
    assert "base (rank 2) costs 90% less, but is worse than the best" in told.text


def test_a_cheap_run_that_cannot_be_told_apart_is_not_taken_for_equal():
    cheap = right(80, but=range(8), also=range(80, 84))
    told = compared(base=model(right(50), 5), dear=model(right(80), 10), cheap=model(cheap, 1))
    assert (told.runs["cheap"]["level_with"], told.pick) == (["dear"], ("dear", "not sure"))
    assert told.runs["cheap"]["could_be_worse_by"] > 0.12
    assert "cheap (rank 2) costs 90% less, but these items cannot rule out that it is 13." in told.text
    assert "Best guess: dear" in told.text


def test_a_cheap_run_is_picked_once_it_is_shown_to_be_close():
    cheap = right(800, 1000, but=range(6), also=range(800, 804))
    told = compared(base=model(right(500, 1000), 5), dear=model(right(800, 1000), 10), cheap=model(cheap, 1))
    assert told.pick == ("cheap", "within margin")
    assert "It costs 90% less than dear, the top scorer, and scored 0.2 points lower." in told.text
    assert Told("base", "dear", "cheap", "--tolerance", "0").pick[0] == "dear"


def test_a_confirmed_drop_buys_a_saving_only_under_the_users_own_tolerance():
    told = compared(
        base=model(right(500, 1000), 5), dear=model(right(800, 1000), 10), cheap=model(right(792, 1000), 1)
    )
    assert told.runs["cheap"]["could_be_worse_by"] < 0.02
    assert told.pick == ("dear", "sure")
    assert Told("base", "dear", "cheap", "--tolerance", "0.02").pick == ("cheap", "within margin")


def test_a_metric_that_barely_moves_does_not_vouch_for_a_rate_on_few_items():
    def run(price, wobble):
        marks = [3 + wobble * (-1) ** item for item in range(20)]
        return model({"correct": right(15, 20), "mark": marks}, price, records={"mark": GRADE})

    told = compared("--out=choice.html", dear=run(10, 0.0), cheap=run(1, 0.01))
    assert told.runs["cheap"]["could_be_worse_by"] > 0.15
    assert told.pick[1] == "not sure"


def test_the_items_that_it_asks_for_settle_the_choice():
    told = compared("--out=choice.html", a=model(right(20, 24)), b=model(right(20, 24)))
    assert "would take about 200 items. You have 24." in told.text
    more = compared("--out=choice.html", c=model(right(160, 200)), d=model(right(160, 200)))
    assert more.pick == ("c", "within margin")


def test_the_top_scorer_is_not_picked_if_it_fails_a_gate():
    told = compared(
        base=suites(big=right(200, 400), small=right(20, 20)),
        lopsided=suites(big=right(300, 400), small=right(2, 20)),
        even=suites(big=right(230, 400), small=right(20, 20)),
    )
    assert (list(told.runs), told.pick) == (["lopsided", "even", "base"], ("even", "sure"))
    assert told.runs["lopsided"]["score"] == pytest.approx(302 / 420)


@pytest.mark.parametrize("gain", [11, 15], ids=["just behind", "just ahead"])
def test_a_run_that_is_level_but_collapsed_on_one_suite_is_passed_over(gain):
    """The baseline was as bad there, so no gate fails."""
    told = compared(
        base=suites(5, big=right(300, 800), small=right(0, 12)),
        even=suites(10, big=right(600, 800), small=right(12, 12)),
        cheap=suites(1, big=right(600 + gain, 800), small=right(0, 12)),
    )
    cheap = told.runs["cheap"]
    assert (told.status, cheap["level_with"]) == (0, ["even"])
    assert told.pick[0] == "even"
    assert [(spot["metric"], spot["against"]) for spot in cheap["weak_spots"]] == [("small::correct", "even")]
    assert "costs 90% less, but has a weak spot on small::correct." in told.text


def test_a_run_that_is_passed_over_does_not_take_the_others_with_it():
    told = compared(
        base=suites(5, big=right(400, 800), small=right(2, 20)),
        dear=suites(10, big=right(600, 800), small=right(20, 20)),
        cheap=suites(4, big=right(600, 800), small=right(20, 20)),
        lopsided=suites(1, big=right(612, 800), small=right(4, 20)),
    )
    assert told.pick[0] == "cheap"
    assert "But: It is 1.5 points worse than lopsided on big::correct." in told.text


def test_a_large_drop_on_a_suite_too_small_to_confirm_it_buys_no_saving():
    told = compared(
        base=suites(5, big=right(300, 600), small=right(8, 16)),
        dear=suites(10, big=right(500, 600), small=right(16, 16)),
        cheap=suites(1, big=right(500, 600), small=right(13, 16)),
    )
    assert (told.runs["cheap"]["could_be_worse_by"] < 0.02, told.pick[0]) == (True, "dear")
    assert "but scored 18.8 points worse on small::correct, which has too few items" in told.text


def test_the_pick_is_told_where_a_run_that_is_behind_beats_it():
    categories = ["law"] * 20 + ["rest"] * 200
    told = compared(
        base=model(right(0, 20) + right(50, 200), categories=categories),
        best=model(right(0, 20) + right(180, 200), categories=categories),
        lawyer=model(right(18, 20) + right(60, 200), categories=categories),
    )
    assert told.pick == ("best", "sure")
    assert "But: It is 90.0 points worse than lawyer on quiz::correct, in category 'law'." in told.text


def test_silence_wins_no_rank_on_a_metric_of_harm():
    def leaking(count, **fields):
        return model(right(count), metric={"lower_is_better": True}, **fields)

    told = compared(base=leaking(40), silent=leaking(0, reply=Reply("")), careful=leaking(10))
    assert (told.pick[0], told.runs["careful"]["score"], told.runs["silent"]["gain"]) == ("careful", 0.1, 0)


def test_the_baseline_is_kept_if_all_others_fail_and_nothing_is_if_it_fails_too():
    told = compared(base=model(right(80)), a=model(right(50)), b=model(right(40)))
    assert "Keep base\n  Why: Every other run fails a gate." in told.text
    limit = {"gates": [{"above": 0.9}]}
    told = compared(old=model(right(50), **limit), c=model(right(60), **limit), d=model(right(70), **limit))
    assert (told.pick, "Ship none of these" in told.text) == ((None, None), True)


def test_a_run_that_lacks_a_suite_is_not_ranked_and_takes_it_from_nobody():
    told = compared(
        "--vary=items:hard",
        base=suites(easy=right(60), hard=right(20)),
        short=suites(easy=right(99)),
        whole=suites(easy=right(80), hard=right(40)),
    )
    assert (list(told.runs), told.data["choice"]["items"]) == (["whole", "base"], 200)
    assert "short is not ranked: it has only 0 of the 100 items of hard." in told.text


def test_runs_are_ranked_on_the_items_that_all_have():
    told = compared(base=model(right(50)), padded=model(right(60) + right(100)), plain=model(right(70)))
    assert [(name, run["score"]) for name, run in told.runs.items()] == [
        ("plain", 0.7),
        ("padded", 0.6),
        ("base", 0.5),
    ]
    assert "It leaves out 100 that only some have." in told.text


@pytest.mark.parametrize("status", ["quick", "incomplete", "partial", "shard"])
def test_a_run_that_did_not_score_every_item_is_refused(status, capsys):
    runs = {
        "base": model(right(50)),
        "a": model(right(60)),
        "b": with_manifest(model(right(99)), status=status),
    }
    assert main(["compare", *store(runs), "--out", "choice.html"]) == 4
    assert f"b: the run's status is '{status}'" in capsys.readouterr().err
    assert not Path("choice.html").exists()


def test_a_pattern_that_names_the_baseline_again_is_one_run():
    store({"base": model(right(50)), "a": model(right(70))})
    assert list(Told("base", "a", "./base", "a").runs) == ["a", "base"]


def test_with_nothing_to_rank_by_no_run_is_picked():
    def advisory(count):
        return model(right(count), metric={"allows": {"advisory": 1}})

    told = compared("--out=choice.html", base=advisory(50), a=advisory(60), b=advisory(70))
    assert (told.runs, told.pick) == ({}, (None, None))
    assert "No choice can be made" in Path("choice.html").read_text()


def test_a_lower_perplexity_ranks_higher():
    def texts(nats):
        return model([text_score(nats + item / 100) for item in range(30)], metric=PERPLEXITY)

    told = compared("--out=pages", base=texts(2.0), low=texts(1.8), high=texts(2.3))
    assert (list(told.runs), told.pick) == (["low", "base", "high"], ("low", "sure"))
    assert "points better than the baseline" in Path("pages/choice.html").read_text()


def test_a_gap_is_the_gates_own_pool():
    random = np.random.default_rng(0)

    def run():
        clusters = [str(at // 3) for at in range(60)]
        harm = {"lower_is_better": True}
        return joined(
            model((random.random((60, 2)) < 0.6).tolist(), clusters=clusters),
            model(random.integers(1, 6, 40).astype(float).tolist(), name="marks", metric=GRADE),
            changed_reply(
                model(right(random.integers(40)), name="leaks", metric=harm), random.integers(9), output=""
            ),
        )

    before, after = run(), run()
    gap = all_gaps(field_of({"before": before.alone(), "after": after.alone()}, Terms()))["after", "before"]
    members = members_of(with_answered(replace(after, baseline=before.results).comparison()))
    change = pooled([member for member in members if not member.kind.of_presence])
    assert (gap.lead, gap.interval, gap.is_real) == (change.delta, change.interval, change.p <= 0.05)


def test_the_luckiest_of_many_equal_runs_is_seldom_said_to_lead_and_the_bounds_hold():
    random = np.random.default_rng(0)
    chances, corrected, uncorrected = random.beta(0.5, 0.5, 100), 0, 0
    for _ in range(20):
        runs = {f"m{at}": model((random.random(100) < chances).tolist()).alone() for at in range(10)}
        gaps = all_gaps(field_of(runs, Terms())).values()
        corrected += any(gap.is_real or gap.bounds.low > 0 for gap in gaps)
        uncorrected += any(gap.interval.low > 0 for gap in gaps)
    assert corrected <= 2
    assert uncorrected >= 8
