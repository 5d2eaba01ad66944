# ruff: noqa: F811
"""Getting around a report: its address, Back, a second tab, the keyboard and a phone."""

import shlex

from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import REPORT, save_new_run
from pytest_modeleval.records import Key, Reply
from tests.browser import PHONE, back, browser, in_both_browsers, page  # noqa: F401
from tests.made_runs import flips, made_run
from tests.reports.html.pages import names, regression, rest, show, texts  # noqa: F401

pytestmark = in_both_browsers

VIEW = """() => [
  document.querySelector("[aria-pressed=true]").value,
  document.querySelector("#category").selectedOptions[0].text,
  document.querySelector("#search").value,
  [...document.querySelectorAll(".item .name")].map((name) => name.textContent),
]"""
FOCUS = """() => {
  const { left, top, height } = document.activeElement.getBoundingClientRect();
  const seen = [top + 2, top + height - 2].map((y) => document.elementFromPoint(left + 12, y));
  return [(document.activeElement.querySelector(".name") ?? document.activeElement).textContent,
    seen.every((each) => document.activeElement.contains(each))];
}"""


def test_a_view_survives_reload_and_a_second_tab_and_back_undoes_it_step_by_step(show):
    tab = show(regression())
    views = [tab.evaluate(VIEW)]
    tab.click("button[value=wrong]")
    views.append(tab.evaluate(VIEW))
    tab.select_option("#category", label="even")
    views.append(tab.evaluate(VIEW))
    tab.locator("#search").press_sequentially("n 4")
    wanted = ["wrong", "even", "n 4", ["quiz::4", "quiz::40"]]
    assert tab.evaluate(VIEW) == wanted
    tab.reload()
    other = tab.context.new_page()
    other.goto(tab.url)
    assert tab.evaluate(VIEW) == other.evaluate(VIEW) == wanted
    for view in reversed(views):
        back(tab)
        assert tab.evaluate(VIEW) == view
    assert other.evaluate(VIEW) == wanted


def test_the_address_names_the_item_that_was_opened_however_far_down(show):
    tab = show(made_run(*flips(lost=70)))
    tab.click("#more")
    assert tab.evaluate(FOCUS) == ["quiz::51", True]
    tab.click("text=quiz::66")
    rest(tab)
    other = tab.context.new_page()
    other.goto(tab.url)
    assert texts(other, ".item[open] .name") == ["quiz::66"]
    assert other.evaluate(FOCUS) == ["quiz::66", True]
    other.close()
    tab.bring_to_front()
    tab.reload()
    assert (len(names(tab)), tab.evaluate(FOCUS)) == (70, ["quiz::66", True])
    tab.evaluate("location.hash = 'item=quiz::30'")
    tab.wait_for_selector(".item[open] >> text=quiz::30")
    assert tab.evaluate(FOCUS) == ["quiz::30", True]


def test_the_printed_command_runs_as_it_stands(page, tmp_path, capsys):
    folder = tmp_path / "Ann's runs" / "é 100%"
    save_new_run(made_run([False, False], ids=["-a b", "2"]).compared(), folder)
    page.goto((folder / REPORT).as_uri())
    _, *words = shlex.split(texts(page, ".item:has-text('quiz::-a b') code")[0])
    assert main(words) == 0
    printed = capsys.readouterr().out
    assert ("question -a b" in printed, "question 2" in printed) == (True, False)


def test_search_finds_names_puts_an_exact_one_first_marks_words_and_looks_past_filters(show):
    run = made_run([False] * 3 + [True], [True] * 4, ids=["120", "312", "12", "1200"])
    run.results.replies[Key("quiz", "312", 0)] = Reply("A (big) walrus, not a seal")
    tab = show(run)
    tab.fill("#search", "12")
    assert names(tab) == ["quiz::12", "quiz::120", "quiz::312"]
    tab.fill("#search", "quiz::12")
    assert names(tab) == ["quiz::12", "quiz::120"]
    tab.fill("#search", "SEAL (big")
    assert (names(tab), texts(tab, "mark")) == (["quiz::312"], ["(big", "seal"])
    tab.fill("#search", '"seal walrus"')
    assert (names(tab), tab.inner_text("#count")) == ([], "Nothing matches.")
    tab.fill("#search", "question 1200")
    assert "Nothing matches" not in tab.inner_text("#items")
    tab.click("text=1 match is outside these filters >> a")
    assert names(tab) == ["quiz::1200"]


def test_gates_ids_and_whole_rows_lead_to_their_items_and_a_new_filter_starts_at_the_top(show):
    tab = show(made_run(*flips(lost=60, right=60), categories=["odd", "even"] * 60))
    tab.click(".gates dd a >> text='3'")
    assert (texts(tab, ".item[open] .name"), tab.evaluate(FOCUS)) == (["quiz::3"], ["quiz::3", True])
    tab.click("tr.category:has-text('even') .bar")
    assert (names(tab)[:2], tab.evaluate(FOCUS)) == (["quiz::2", "quiz::4"], ["Items", True])
    tab.click(".gates dt a")
    assert names(tab)[:2] == ["quiz::1", "quiz::2"]
    tab.evaluate("scrollTo(0, document.body.scrollHeight)")
    tab.click("button[value=all]")
    assert 0 < tab.locator(".item").first.bounding_box()["y"] < 150


def test_the_keyboard_alone_goes_from_a_gate_to_its_items_and_is_never_under_the_filters(show):
    tab = show(made_run(*flips(lost=45)))
    tab.keyboard.press("Tab")
    assert tab.evaluate(FOCUS) == ["quiz::correct", True]
    tab.keyboard.press("Enter")
    tab.keyboard.press("Tab")
    assert tab.evaluate(FOCUS) == ["lost45", True]
    tab.locator(".item > summary").last.focus()
    for number in range(44, 22, -1):
        tab.keyboard.press("Shift+Tab")
        assert tab.evaluate(FOCUS) == [f"quiz::{number}", True]
    tab.keyboard.press("Enter")
    tab.wait_for_selector(".item[open] .question >> text=question 23")


def test_a_phone_shows_whole_verdicts_changes_and_names(show):
    ids = [f"high_school_european_history/test/{number}" for number in range(40)]
    tab = show(made_run(*flips(lost=20, right=20), ids=ids, categories=["odd", "even"] * 20))
    tab.set_viewport_size(PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    overflowing = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert tab.locator(".scroll, .name").evaluate_all(overflowing) == 0
    name, change, word = (
        tab.locator(f"tr.whole {cell}").bounding_box() for cell in ("th", "[data-heading=change]", ".word")
    )
    assert 0 < change["y"] - name["y"] < 50
    assert word["height"] < 25
    lines = "h => { const r = new Range(); r.setStart(h.firstChild, 0); r.setEnd(h.firstChild, 6); return r"
    assert tab.locator("h1").evaluate(lines + ".getClientRects().length; }") == 1
