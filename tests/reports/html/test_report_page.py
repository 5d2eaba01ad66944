# ruff: noqa: F811
import json
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.evaluation.saving import REPORT, save_new_run
from pytest_modeleval.files import write_text
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.reports.html import item_data
from pytest_modeleval.reports.html.plots import scale_of
from pytest_modeleval.reports.html.report import render
from pytest_modeleval.runs.schema import Confidence
from tests.browser import browser, page  # noqa: F401
from tests.made_runs import decision_of, flips, joined, made_run, report_of, with_manifest
from tests.reports.html.pages import centre, counts, names, regression, show  # noqa: F401

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>'\"&amp;{{7*7}}\\"
HOSTILE = MARKUP + "\ud83d\x00\x1b[2J\u202e"


def large(size, characters=300):
    """A quarter of it is lost."""
    run = made_run(*flips(*[size // 4] * 4), categories=[f"c{n % 10}" for n in range(size)])
    for side, word in ((run.results, "now"), (run.baseline, "then")):
        for key in side.replies:
            side.replies[key] = Reply(f"{word} #{key.id}# ".ljust(characters, "x"))
    return run


def test_a_stored_run_has_the_page(tmp_path):
    save_new_run(regression().compared(), tmp_path / "run")
    assert "<title>modeleval fail: ckpt</title>" in (tmp_path / "run" / REPORT).read_text()


def test_the_verdict_and_settings_come_first_and_rates_have_interval_and_n(show):
    tab = show(regression())
    header = tab.locator("body > :first-child").inner_text()
    assert all(text in header for text in ("Failed", "25.0 points below", "greedy, 256 tokens", "runs/base"))
    cells = [cell.strip() for cell in tab.locator("tr.whole > *").all_inner_texts()]
    assert cells[:3] == ["quiz::correct", "55.0% [39.8, 69.3]", "40"]
    assert cells[5:] == ["12/2", "0.013", "WORSE"]


def test_the_forest_plot_draws_each_change_where_its_axis_says(show):
    run = regression()
    tab, change = show(run), report_of(run).metrics[0].change
    zero, twenty = (centre(tab.locator("thead").get_by_text(text, exact=True))[0] for text in ("0", "-20"))
    bar = tab.locator("tr.whole .mark line").bounding_box()
    drawn = [bar["x"], centre(tab.locator("tr.whole circle"))[0], bar["x"] + bar["width"]]
    assert [0.2 * (x - zero) / (zero - twenty) for x in drawn] == pytest.approx(
        [change.interval.low, change.delta, change.interval.high], abs=0.01
    )
    assert centre(tab.locator("tr.whole .zero"))[0] == pytest.approx(zero, abs=2)


def test_filters_and_search_combine(show):
    tab = show(regression())
    assert counts(tab) == {"lost": 12, "won": 2, "wrong": 18, "cut-off": 1, "error": 0, "all": 40}
    assert names(tab) == [f"quiz::{n}" for n in range(1, 13)]
    tab.click("button[value=won]")
    assert names(tab) == ["quiz::13", "quiz::14"]
    tab.select_option("#category", label="even")
    assert names(tab) == ["quiz::14"]
    tab.click("tr.category >> text=odd")
    assert names(tab) == [f"quiz::{n}" for n in range(1, 13, 2)]
    for words in ("walrus it", "IT IS A SEAL", "expected a"):
        tab.fill("#search", words)
        assert names(tab) == ["quiz::1"]
    tab.fill("#search", "narwhal")
    assert (names(tab), tab.inner_text("#count")) == ([], "Nothing matches.")


def test_a_metric_narrows_what_counts_as_lost(show):
    two = made_run({"a": [False, True], "b": [True, False]}, {"a": [True] * 2, "b": [True] * 2})
    tab = show(joined(two, made_run({"a": [False]}, {"a": [True]}, name="other")))
    assert counts(tab)["lost"] == 3
    tab.select_option("#metric", label="quiz::a")
    assert names(tab) == ["quiz::1"]


def test_replies_stand_side_by_side_with_the_scorers_reason(show):
    tab = show(regression())
    before, after = tab.locator(".item").first.locator(".side").all()
    assert before.inner_text().split("\n") == ["Baseline", "It is a seal", "correct: true"]
    assert all(text in after.inner_text() for text in ("cut off", "It is a Walrus", "expected a seal"))
    assert centre(before)[1] == centre(after)[1]
    tab.locator(".item summary").last.click()
    assert "question 12" in tab.locator(".item").last.locator(".question").inner_text()


def test_turns_and_tool_calls_are_shown_in_order(show):
    run = made_run([False, False])
    run.items["quiz"]["1"] = replace(run.items["quiz"]["1"], turns=["question 1", "and then?"])
    run.results.replies[Key("quiz", "1", 0)] = Reply("two", turn_outputs=["<think>hm</think>one", "two"])
    call = {"id": "1", "function": {"name": "read", "arguments": {"sku": "bolt"}}}
    transcript = [
        {"role": "user", "content": "question 2"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "5 free"},
        {"role": "assistant", "content": "Five."},
    ]
    run.results.replies[Key("quiz", "2", 0)] = Reply("Five.", transcript=transcript, meta={"found": [3]})
    turns, tools = (said.locator(".text").all_text_contents() for said in show(run).locator(".said").all())
    assert turns == ["<think>hm</think>", "one", "and then?", "two"]
    assert tools == ['read({"sku": "bolt"})', "5 free", "Five.", '{"found": [3]}']


def test_an_incomplete_run_opens_on_its_errors_and_has_no_rate(show):
    run = made_run([True, False, Score(None, error="the judge broke"), True])
    run.results.replies[Key("quiz", "4", 0)] = Reply(error="timed out")
    del run.results.scores[Key("quiz", "4", 0)]
    tab = show(run)
    assert tab.inner_text("h1").startswith("Incomplete")
    assert "no rate: 2 of 4 scored, 2 errors" in tab.inner_text("tr.whole")
    assert tab.locator(".mark").count() == 0
    assert names(tab) == ["quiz::3", "quiz::4"]
    assert all(text in tab.inner_text("#list") for text in ("the judge broke", "timed out"))
    assert "lost" not in counts(tab)


def test_markup_and_control_characters_are_text_everywhere(show):
    ids, lost = [HOSTILE, "2"], {HOSTILE: [Score(False, HOSTILE, HOSTILE), True]}
    run = made_run(lost, {HOSTILE: [True] * 2}, name=HOSTILE, ids=ids, categories=[HOSTILE, "__proto__"])
    run.results.replies[Key(HOSTILE, HOSTILE, 0)] = Reply(HOSTILE + "\n😀")
    subject = run.manifest.subject
    model = subject.model.model_copy(update={"name": HOSTILE})
    tab = show(with_manifest(run, subject=subject.model_copy(update={"model": model})))
    seen = MARKUP + r"\ud83d\u0000\u001b[2J\u202e"
    assert tab.locator(".said .text").last.text_content() == seen + "\n😀"
    assert names(tab) == [f"{seen}::{seen}"]
    assert all(MARKUP in text for text in (tab.title(), tab.inner_text(".gates"), tab.inner_text(".forest")))
    assert (tab.locator("script").count(), tab.locator("img").count()) == (2, 0)
    tab.locator("tr.category a").first.click()
    assert counts(tab)["all"] == 1
    tab.click("tr.category >> text=__proto__")
    assert names(tab) == [f"{seen}::2"]


def test_the_policy_stops_any_other_script(page, tmp_path):
    run, path = regression(), tmp_path / "edited.html"
    write_text(path, render(decision_of(run)).replace("</body>", "<script>document.title = 'ran'</script>"))
    page.goto(path.as_uri())
    assert page.title() == "modeleval fail: ckpt"


def test_it_follows_the_readers_theme_and_fits_a_phone(show):
    tab = show(regression())
    colours = "['backgroundColor', 'color'].map(p => +getComputedStyle(document.body)[p].match(/\\d+/))"
    paper, ink = tab.evaluate(colours)
    tab.emulate_media(color_scheme="dark")
    dark_paper, dark_ink = tab.evaluate(colours)
    assert min(paper - ink, dark_ink - dark_paper) > 180
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_calibration_and_budget_plots_appear_where_there_are_data(show):
    assert show(regression()).locator("figure").count() == 0
    right = [True] * 15 + [False] * 5
    run = made_run(right, confidence="correct", budgets=(16,))
    for key, scores in run.results.scores.items():
        scores["correct@16"] = Score(int(key.id) <= 5)
        run.results.confidence[key] = Confidence("", 0.95 if int(key.id) > 10 else 0.55)
    calibration, budgets = show(run).locator("figure").all()
    assert calibration.locator(".y-title").text_content() == "accuracy"
    assert calibration.locator(".mark title").all_text_contents() == [
        "50 to 60%: 100.0% [72.2, 100.0], n = 10",
        "90 to 100%: 50.0% [23.7, 76.3], n = 10",
    ]
    assert budgets.locator(".mark title").all_text_contents() == [
        "16 tokens: 25.0% [11.2, 46.9], n = 20",
        "256 tokens: 75.0% [53.1, 88.8], n = 20",
    ]
    (left, low), (right_x, high) = map(centre, budgets.locator("circle").all())
    assert (left < right_x, low > high) == (True, True)


@pytest.mark.parametrize(
    ("run", "text"),
    [
        (made_run([None, None], [True, None]), "never applied"),
        (made_run([3.5], [1e99]), "[no interval]"),
        (made_run([2.5] * 3), "did not vary"),
        (made_run([[True, False]] * 3), "pass@2"),
        (made_run([Score(1, out_of=3)] * 2, metric={"lower_is_better": True}), "lower is better"),
        (with_manifest(made_run([True]), status="shard", shard=(1, 2)), "this is a shard"),
        (with_manifest(made_run([True]), suites={}), "it has no metric"),
    ],
)
def test_unusual_runs_are_laid_out(run, text):
    run = run if run.manifest.suites else replace(run, results=type(run.results)())
    assert text in render(decision_of(run))


def test_of_very_many_categories_the_failed_ones_are_kept():
    categories = [f"c{n}" for n in range(300)] + ["zebras"] * 30
    run = made_run([True] * 300 + [False] * 30, [True] * 330, categories=categories)
    text = render(decision_of(run))
    assert ">zebras</a>" in text
    assert "201 more rows" in text


def test_a_huge_reply_keeps_both_ends_and_points_to_the_whole(show):
    run = made_run([False])
    run.results.replies[Key("quiz", "1", 0)] = Reply("start" + "x" * 1_000_000 + "end")
    tab = show(run)
    text = tab.locator(".said .text").text_content()
    assert (text[:5], text[-3:]) == ("start", "end")
    assert "980008 characters left out: see modeleval show" in text


def test_long_replies_share_the_room_while_lost_and_short_ones_stay_whole(monkeypatch):
    monkeypatch.setattr(item_data, "ROOM", 100_000)
    run = large(40, 4000)
    texts = json.loads(item_data.items_json(decision_of(run)))["texts"]
    assert 175_000 < sum(map(len, texts)) < 185_000
    assert "now #1# ".ljust(4000, "x") in texts
    assert "question 40" in texts


def test_ten_thousand_items_take_little_memory_and_are_drawn_fifty_at_a_time(show):
    run = large(10_000)
    decision = decision_of(run)
    text = render(decision)
    tracemalloc.start()
    render(decision)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * len(text)
    tab = show(run)
    assert tab.locator("*").count() < 5000
    assert (len(names(tab)), counts(tab)["all"]) == (50, 10_000)
    tab.click("#more")
    assert len(names(tab)) == 100
    tab.fill("#search", "then #2345#")
    assert names(tab) == ["quiz::2345"]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=4))
def test_a_scale_covers_its_values_in_a_few_steps(values):
    scale = scale_of(values, False)
    assert 2 <= len(scale.ticks()) <= 9
    assert all(-0.01 <= scale.at(value) <= 100.01 for value in values)
