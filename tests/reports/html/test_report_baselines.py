# ruff: noqa: F811
"""Choosing among several baselines in a report."""

import json
import shlex
from dataclasses import replace

import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import REPORT, save_new_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key, Reply, Row
from pytest_modeleval.reports.html import item_data
from pytest_modeleval.reports.html.report import render
from tests.browser import PHONE, back, browser, in_both_browsers, page  # noqa: F401
from tests.made_runs import against_all, decision_of, joined, made_run
from tests.reports.html.pages import counts, names, regression, show, texts  # noqa: F401
from tests.reports.html.test_report_contents import reading
from tests.reports.html.test_report_counts import assert_rows_agree
from tests.reports.html.test_report_page import HOSTILE, MARKUP, large

ITEMS = range(1, 61)
FORWARD = "new Promise(done => { addEventListener('popstate', () => done()); history.forward(); })"


def against(baseline_wrong, **suite):
    """The run gets the first 20 items wrong, in two suites. `quiz` has categories and a slice."""
    after, before = [n > 20 for n in ITEMS], [n not in baseline_wrong for n in ITEMS]
    quiz = made_run(after, before, categories=["odd", "even"] * 30, slices=("language",), **suite)
    for id_, item in quiz.items["quiz"].items():
        quiz.items["quiz"][id_] = replace(item, row=Row(language="de" if int(id_) <= 10 else "en"))
    quiz.baseline.replies.update(dict.fromkeys(quiz.baseline.replies, Reply(f"missed-{len(baseline_wrong)}")))
    return joined(quiz, made_run(after, after, name="sums"))


def three_baselines(**suite):
    """Against base1 it lost 1 and won 2, against base2 it lost 20, and against base3 it lost 15."""
    return against_all([against(wrong, **suite) for wrong in (range(2, 23), range(0), range(1, 6))])


def renamed(compared, *baseline_names):
    baselines = [
        replace(baseline, record=baseline.record.model_copy(update={"name": name}))
        for baseline, name in zip(compared.baselines, baseline_names, strict=True)
    ]
    return replace(compared, baselines=tuple(baselines))


def chosen(tab):
    [name] = texts(tab, "#baselines [aria-current=true] span:first-child")
    return name


def choose(tab, name):
    tab.click(f"#baselines a:has-text('{name}')")


def test_the_header_has_every_gate_and_the_page_opens_on_the_first_baseline_that_fails(show):
    decision = decide_run(three_baselines())
    tab = show(decision)
    assert sorted(texts(tab, "header .gates dt")) == sorted(gate.name for gate in decision.gates)
    assert [text.split() for text in texts(tab, "#baselines a")] == [
        ["base1", "passed"],
        ["base2", "failed"],
        ["base3", "failed"],
    ]
    assert (chosen(tab), counts(tab)["lost"]) == ("base2", 20)
    assert "base2" not in tab.inner_text("header .facts")


def test_each_baseline_shows_the_figures_and_replies_of_its_own_report(show):
    decision = decide_run(three_baselines())
    tab = show(decision)
    for report, missed in zip(decision.reports, (21, 0, 5), strict=True):
        name, whole = report.comparison.baseline.name, report.whole
        tab.evaluate("history.replaceState(true, '', '#')")
        choose(tab, name)
        assert (counts(tab)["lost"], counts(tab)["won"]) == (whole.lost, whole.won)
        assert names(tab) == list(whole.lost_ids)
        assert f"{whole.verdict}." in tab.inner_text("#whole")
        assert f"lost and {whole.won} won" in tab.inner_text("#whole")
        assert texts(tab, ".against dd") == [f"{name} @basebase"]
        for section, changes in (
            ("#results", [whole, *(row.change for row in report.metrics)]),
            ("#slices", [row.change for row in (report.metrics[0], *report.slices)]),
        ):
            moved = [f"{change.lost}/{change.won}" for change in changes]
            assert texts(tab, f"{section} [data-heading='lost/won']") == moved
        assert texts(tab, ".side h3")[0] == f"Baseline: {name}"
        assert texts(tab, ".said .text")[0] == f"missed-{missed}"
        assert_rows_agree(tab)
        assert chosen(tab) == name


def test_a_gate_leads_to_its_own_baseline_and_a_shared_one_to_the_leading_one(show):
    tab = show(decide_run(three_baselines(gates=[{"above": 0.9}])))
    tab.click("dt a >> text='quiz::correct vs base3'")
    assert (chosen(tab), counts(tab)["lost"]) == ("base3", 15)
    tab.click("dt:has-text('whole run vs base2') + dd a >> text='quiz::2'")
    assert (chosen(tab), texts(tab, ".item[open] .name")) == ("base2", ["quiz::2"])
    tab.click("header summary")
    tab.click("dt a >> text='quiz::correct vs base1'")
    assert (chosen(tab), names(tab)) == ("base1", ["quiz::1"])
    tab.click("dt a >> text='quiz::correct above 0.9'")
    assert (chosen(tab), texts(tab, "[aria-pressed=true]")) == ("base2", ["wrong20"])


@in_both_browsers
def test_the_address_holds_the_choice_through_filters_reload_back_and_forward(show):
    tab = show(decide_run(three_baselines()))

    def view():
        return chosen(tab), tab.inner_text("#results h2"), counts(tab)["lost"]

    choose(tab, "base3")
    assert tab.url.endswith("#baseline=base3")
    tab.select_option("#category", label="even")
    choose(tab, "base1")
    assert tab.url.endswith("#baseline=base1&kind=lost&category=even")
    tab.reload()
    views = [
        ("base2", "Results vs base2", 20),
        ("base3", "Results vs base3", 15),
        ("base3", "Results vs base3", 8),
        ("base1", "Results vs base1", 0),
    ]
    for wanted in reversed(views[1:]):
        assert view() == wanted
        back(tab)
    assert view() == views[0]
    for wanted in views[1:]:
        tab.evaluate(FORWARD)
        assert view() == wanted


@pytest.mark.parametrize(("asked", "shown"), [("base1", "base1"), ("no+such", "base2")])
def test_an_address_that_only_names_a_baseline_opens_at_the_verdict(show, asked, shown):
    tab = show(decide_run(three_baselines()), f"#baseline={asked}")
    assert (chosen(tab), tab.evaluate("scrollY")) == (shown, 0)


def test_a_search_and_an_items_link_keep_to_the_chosen_baseline(show):
    tab = show(decide_run(three_baselines()), "#baseline=base3")
    tab.fill("#search", "missed-21")
    assert counts(tab)["all"] == 0
    tab.fill("#search", "missed-5")
    tab.click("text=outside these filters >> a")
    assert (chosen(tab), counts(tab)["all"]) == ("base3", 60)
    tab.locator(".command a").first.click()
    assert (chosen(tab), texts(tab, ".item[open] .name")) == ("base3", ["quiz::1"])


def test_the_moved_texts_and_the_menu_of_metrics_are_the_chosen_baselines(show):
    def scored(before):
        text = reading("ab", ([1, 2], before), ([1, 2], [-1, -3]))
        code = made_run([None, True], [None if before[0] == -1 else True, True], name="code")
        return joined(text, code)

    tab = show(decide_run(against_all([scored([-1, -1]), scored([-4, -3])])), "#baseline=base1")
    assert tab.inner_text("#moved h3") == "quiz::1 -2.00 nats over 2 tokens"
    assert "code::correct applies" not in texts(tab, "#metric option")
    choose(tab, "base2")
    assert tab.inner_text("#moved h3") == "quiz::1 +3.00 nats over 2 tokens"
    assert texts(tab, "#metric option").count("code::correct applies") == 1
    assert tab.get_attribute("#moved h3 a", "href") == "#baseline=base2&item=quiz::1"


@in_both_browsers
def test_the_keyboard_chooses_a_baseline_and_stays_on_the_chooser(show):
    tab = show(decide_run(three_baselines()))
    tab.locator("header summary").focus()
    for name in ("base1", "base2", "base3"):
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")
        assert chosen(tab) == name
        assert tab.evaluate("document.activeElement.getAttribute('aria-current')") == "true"


def test_names_are_text_and_long_ones_fit_a_phone(show):
    long_name = "runs/" + "a_very_long_name" * 8
    tab = show(decide_run(renamed(three_baselines(), HOSTILE, long_name, "a&item=1 #+%20")))
    tab.set_viewport_size(PHONE)
    for position, (name, lost) in enumerate([(MARKUP, 1), (long_name, 20), ("a&item=1 #+%20", 15)]):
        link = tab.locator("#baselines a").nth(position)
        address = link.get_attribute("href")
        link.click()
        assert (chosen(tab).startswith(name), counts(tab)["lost"]) == (True, lost)
        assert link.bounding_box()["height"] >= 44
        assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        other = tab.context.new_page()
        other.goto(tab.url.partition("#")[0] + address)
        assert chosen(other) == chosen(tab)
    assert (tab.locator("script").count(), tab.locator("img").count()) == (2, 0)


def test_the_printed_command_shows_the_chosen_baselines_reply(page, tmp_path, capsys):
    save_new_run(renamed(three_baselines(), "-Ann's run", "b", "c"), tmp_path / "run")
    page.goto((tmp_path / "run" / REPORT).as_uri())
    page.locator("#baselines a").first.click()
    _, *words = shlex.split(texts(page, ".item code")[0])
    assert main(words) == 0
    assert "baseline missed-21" in capsys.readouterr().out


def test_one_baseline_has_no_chooser_and_is_named_in_no_address(show):
    tab = show(regression())
    tab.click(".gates dt a")
    assert tab.locator("#baselines, template").count() == 0
    assert "baseline=" not in tab.url + render(decision_of(regression())).partition("<script")[0]


def test_the_baselines_share_their_texts_and_the_room_for_them(monkeypatch):
    runs = [large(40, 4000) for _ in range(3)]
    for number, run in enumerate(runs):
        for key in run.baseline.replies:
            if key.id != "40":
                run.baseline.replies[key] = Reply(f"base {number} #{key.id}# ".ljust(4000, "x"))
    # Only the last baseline got this one right, so it is lost against no other.
    runs[-1].baseline.scores[Key("quiz", "39", 0)] = runs[-1].baseline.scores[Key("quiz", "1", 0)]
    decision = decide_run(against_all(runs))

    page_text = render(decision)
    assert [page_text.count(text) for text in ("now #1# ", "then #40# ", '"question 7"')] == [1, 1, 1]

    monkeypatch.setattr(item_data, "ROOM", 200_000)
    stored = json.loads(item_data.items_json(decision))["texts"]
    assert 360_000 < sum(map(len, stored)) < 2 * 200_000
    assert {text.ljust(4000, "x") for text in ("now #39# ", "base 2 #39# ")} <= set(stored)
    assert "base 0 #39# ".ljust(4000, "x") not in stored
