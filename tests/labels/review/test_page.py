"""The review page loses no label, overwrites none unasked, and gives none to a reply that was not seen."""

# ruff: noqa: F811

import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pytest_modeleval.labels.store import FOLDER, read_labels
from pytest_modeleval.records import Reply
from tests.browser import PHONE, back, browser, in_both_browsers, page  # noqa: F401
from tests.labels.judged_runs import graded_run, judged_run, preferred_run, replying, stored
from tests.labels.review.reviewing import reviewing, tab  # noqa: F401
from tests.labels.review.test_command import _elsewhere, result, serve  # noqa: F401

pytestmark = in_both_browsers

LONG = "\n".join(f"line {number}" for number in range(60))


@pytest.fixture
def judged(tmp_path):
    return stored(judged_run([True, False] * 2 + [True]), tmp_path / "run")


def slop(text, tmp_path):
    return stored(replying([text], metric={"scorer": "slop"}), tmp_path / "slop")


def shows(tab, status):
    expect(tab.locator("#status")).to_have_text(f"first · {status}")


def opened(tab, url, status):
    tab.goto(url)
    shows(tab, status)
    return tab


def press(tab, key, status=None):
    """Presses a key after time enough to read."""
    tab.bring_to_front()
    tab.evaluate("passTime()")
    tab.keyboard.press(key)
    if status:
        shows(tab, status)


def warns(tab, words):
    expect(tab.get_by_role("alert")).to_contain_text(words)


def verdicts():
    return [line.value for line in read_labels(FOLDER) if line.kind == "verdict"]


def marks():
    return [[span.text for span in line.spans] for line in read_labels(FOLDER)]


@pytest.mark.parametrize("servers", [1, 2])
def test_a_second_tab_neither_asks_again_nor_overwrites(tab, reviewing, judged, servers):
    urls = [reviewing(judged).url for _ in range(servers)]
    opened(tab, urls[0], "1 of 5 · 0 labelled")
    other = opened(tab.context.new_page(), urls[-1], "1 of 5 · 0 labelled")
    press(tab, "y", "2 of 5 · 1 labelled")
    press(tab, "y", "3 of 5 · 2 labelled")
    press(other, "n", "1 of 5 · 2 labelled, this one too")
    warns(other, "another tab")
    expect(other.get_by_role("button", pressed=True)).to_contain_text("Yes")
    assert verdicts() == [True, True]
    press(other, "n", "3 of 5 · 2 labelled")
    assert verdicts() == [True, True, False]


def test_a_second_press_or_click_labels_nothing(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    press(tab, "y", "2 of 5 · 1 labelled")
    tab.keyboard.press("y")
    press(tab, "s", "3 of 5 · 1 labelled")
    no = tab.get_by_role("button", name="No")
    tab.evaluate("passTime()")
    no.click()
    shows(tab, "4 of 5 · 2 labelled")
    expect(no).to_be_disabled()
    no.click(force=True)
    press(tab, "s", "5 of 5 · 2 labelled")
    assert verdicts() == [True, False]


def test_skip_and_back_after_a_reload(tab, reviewing, judged):
    url = opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled").url
    press(tab, "s", "2 of 5 · 0 labelled")
    press(tab, "y", "3 of 5 · 1 labelled")
    press(tab, "n", "4 of 5 · 2 labelled")
    tab.reload()
    shows(tab, "4 of 5 · 2 labelled")
    back(tab)
    shows(tab, "3 of 5 · 2 labelled, this one too")

    other = opened(tab.context.new_page(), url, "1 of 5 · 2 labelled")
    press(other, "s", "4 of 5 · 2 labelled")
    press(other, "b", "1 of 5 · 2 labelled")
    press(other, "y", "4 of 5 · 3 labelled")
    other.reload()
    shows(other, "4 of 5 · 3 labelled")
    press(other, "b", "1 of 5 · 3 labelled, this one too")
    press(other, "f", "2 of 5 · 3 labelled, this one too")


def test_finishing_takes_a_second_key_and_buttons_work_by_keyboard(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    press(tab, "q", "0 labelled")
    tab.keyboard.press("Enter")
    press(tab, "q")
    press(tab, "s", "1 of 5 · 0 labelled")
    press(tab, "Tab")
    expect(tab.get_by_role("button", name="Yes")).to_be_focused()
    press(tab, "Enter", "2 of 5 · 1 labelled")
    assert verdicts() == [True]


def test_focus_stays_on_a_button_and_holding_enter_presses_it_once(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    no = tab.get_by_role("button", name="No")
    no.focus()
    press(tab, "Enter", "2 of 5 · 1 labelled")
    expect(no).to_be_focused()
    tab.evaluate("passTime()")
    tab.keyboard.down("Enter")
    shows(tab, "3 of 5 · 2 labelled")
    tab.evaluate("passTime()")
    tab.keyboard.down("Enter")
    tab.keyboard.up("Enter")
    press(tab, "q", "2 labelled")
    expect(tab.get_by_role("button", name="Finish")).to_be_focused()
    assert verdicts() == [False, False]


def test_an_answer_that_comes_too_soon_is_told_so_and_does_not_prolong_the_wait(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    for done in (1, 2):
        tab.evaluate("passTime(300)")
        tab.keyboard.press("y")
        expect(tab.locator("footer")).to_contain_text("That press was not counted")
        tab.evaluate("passTime(300)")
        tab.keyboard.press("n")
        shows(tab, f"{done + 1} of 5 · {done} labelled")
        expect(tab.locator("footer")).not_to_contain_text("not counted")
    assert verdicts() == [False, False]


def test_a_double_click_moves_by_one_card(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    tab.get_by_role("button", name="Skip").click()
    shows(tab, "2 of 5 · 0 labelled")
    # The second half, once the next card is there.
    tab.get_by_role("button", name="Skip").dispatch_event("click", {"detail": 2})
    expect(tab.locator("footer")).to_contain_text("A double click counts as one")
    press(tab, "y", "3 of 5 · 1 labelled")


def test_one_restart_brings_back_the_tabs_of_two_servers(tab, reviewing, judged):
    servers = [reviewing(judged), reviewing(judged)]
    opened(tab, servers[0].url, "1 of 5 · 0 labelled")
    other = opened(tab.context.new_page(), servers[1].url, "1 of 5 · 0 labelled")
    for server in servers:
        server.stop()
    press(tab, "y")
    warns(tab, "Run the same command again")
    reviewing(judged)
    press(tab, "y", "2 of 5 · 1 labelled")
    press(other, "s", "2 of 5 · 1 labelled")


def test_a_wrong_address_gets_a_page_that_says_what_to_do(tab, reviewing, judged):
    server = reviewing(judged)
    for url in (f"http://127.0.0.1:{server.port}/", server.url[:-5], f"{server.url}more"):
        tab.goto(url)
        expect(tab.get_by_role("heading")).to_have_text("This is not the review's address")
        assert server.url.split("/")[-2] not in tab.content()
    opened(tab, server.url.rstrip("/"), "1 of 5 · 0 labelled")


def test_the_end_page_says_what_is_saved_and_what_comes_next(tab, reviewing, judged):
    opened(tab, reviewing(judged).url, "1 of 5 · 0 labelled")
    press(tab, "y", "2 of 5 · 1 labelled")
    press(tab, "q", "1 labelled")
    for words in ("You have labelled 1 of 5", f"saved in {Path.cwd() / FOLDER}. Commit", "resumes"):
        expect(tab.locator("main")).to_contain_text(words)
    press(tab, "Enter")
    for words in ("You can close this tab", "You have labelled 1 of 5"):
        expect(tab.locator("main")).to_contain_text(words)


def test_a_tab_outlives_a_suspension_and_a_restart(tab, serve, judged):
    process, url = serve(judged, "--rater", "first")
    opened(tab, url, "1 of 5 · 0 labelled")
    process.send_signal(signal.SIGSTOP)
    press(tab, "y")
    press(tab, "n")
    warns(tab, "does not answer")
    process.send_signal(signal.SIGCONT)
    shows(tab, "2 of 5 · 1 labelled")
    expect(tab.get_by_role("alert")).to_have_text("")

    process.kill()
    process.wait()
    press(tab, "n")
    warns(tab, "Your answer may not be saved. modeleval review is not running")
    process, _ = serve(judged, "--rater", "first")
    press(tab, "n", "3 of 5 · 2 labelled")
    press(tab, "q", "2 labelled")
    press(tab, "Enter")
    assert result(process)["metrics"][0]["n"] == 2
    assert verdicts() == [True, False]


def test_an_old_tab_cannot_label_other_cards_on_its_port(tab, reviewing, judged):
    server = reviewing(judged)
    opened(tab, server.url, "1 of 5 · 0 labelled")
    server.stop()
    reviewing(judged, "--seed", 1, "--port", server.port)
    press(tab, "y")
    warns(tab, "Nothing was saved. Open the whole address")
    assert verdicts() == []


def test_marks_outlive_a_reload_and_a_second_tab(tab, reviewing, tmp_path):
    url = reviewing(slop("A rich tapestry of words", tmp_path)).url
    opened(tab, url, "1 of 1 · 0 labelled")
    press(tab, "Space")
    tab.reload()
    expect(tab.locator(".marked")).to_have_text(["A"])
    other = opened(tab.context.new_page(), url, "1 of 1 · 0 labelled")
    click(other, "words")
    press(other, "Enter", "1 labelled")
    press(tab, "Enter")
    warns(tab, "another tab")
    expect(tab.locator(".marked")).to_have_text(["A", "words"])
    press(tab, "Enter", "1 labelled")
    assert marks() == [["words"], ["A", "words"]]


def click(tab, word):
    tab.bring_to_front()
    tab.locator("#replies").get_by_text(word, exact=True).click()


def two_tabs_on_saved_marks(tab, reviewing, tmp_path):
    """Both show the saved marks "rich" and "words"."""
    server = reviewing(slop("A rich tapestry of words", tmp_path))
    server.answer(0, [1, 4])
    tabs = [opened(each, server.url, "1 labelled") for each in (tab, tab.context.new_page())]
    for each in tabs:
        press(each, "b", "1 of 1 · 1 labelled, this one too")
    return tabs


def test_an_old_draft_does_not_bring_back_a_mark_that_another_tab_removed(tab, reviewing, tmp_path):
    tab, other = two_tabs_on_saved_marks(tab, reviewing, tmp_path)
    click(other, "A")
    click(other, "A")
    click(tab, "rich")
    press(tab, "Enter", "1 labelled")
    other.bring_to_front()
    back(other)
    shows(other, "1 labelled")
    other.evaluate("history.forward()")
    shows(other, "1 of 1 · 1 labelled, this one too")
    expect(other.locator(".marked")).to_have_text(["words"])
    press(other, "f", "1 labelled")
    assert marks() == [["rich", "words"], ["words"]]


def test_after_a_conflict_the_other_label_shows_and_skip_keeps_it(tab, reviewing, tmp_path):
    tab, other = two_tabs_on_saved_marks(tab, reviewing, tmp_path)
    click(other, "A")
    click(other, "words")
    click(tab, "rich")
    press(tab, "Enter", "1 labelled")
    press(other, "Enter")
    warns(other, "another tab")
    expect(other.locator(".marked")).to_have_text(["A"])
    expect(other.locator(".added")).to_have_text(["A"])
    expect(other.locator(".removed")).to_have_text(["words"])
    press(other, "s", "1 labelled")
    assert marks() == [["rich", "words"], ["words"]]

    expect(other.locator("#ask")).to_have_text("Some marks are not saved.")
    press(other, "Enter")
    press(other, "g", "1 of 1 · 1 labelled, this one too")
    expect(other.locator(".added")).to_have_text(["A"])
    press(other, "u")
    expect(other.locator(".marked")).to_have_text(["words"])
    press(other, "q", "1 labelled")
    expect(other.get_by_role("button", name="Finish")).to_be_visible()
    assert len(marks()) == 2


def asks_before_closing(tab):
    return tab.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def test_closing_a_tab_warns_of_unsaved_marks_on_any_card(tab, reviewing, tmp_path):
    run = stored(replying(["A rich tapestry"] * 2, metric={"scorer": "slop"}), tmp_path / "slop")
    opened(tab, reviewing(run).url, "1 of 2 · 0 labelled")
    assert not asks_before_closing(tab)
    click(tab, "rich")
    assert asks_before_closing(tab)
    press(tab, "f", "2 of 2 · 0 labelled")
    expect(tab.locator("footer")).to_contain_text("Your changes to reply 1 are not saved")
    assert asks_before_closing(tab)
    press(tab, "Enter", "1 of 2 · 1 labelled")
    press(tab, "Enter", "2 labelled")
    assert not asks_before_closing(tab)
    assert marks() == [[], ["rich"]]


def test_highlighted_words_are_marked(tab, reviewing, tmp_path):
    opened(tab, reviewing(slop("A rich tapestry of many words", tmp_path)).url, "1 of 1 · 0 labelled")
    start, end = (tab.get_by_text(word, exact=True).bounding_box() for word in ("A", "tapestry"))
    tab.mouse.move(start["x"] + start["width"] - 1, start["y"] + 8)
    tab.mouse.down()
    tab.mouse.move(end["x"] + end["width"] / 2, end["y"] + 8, steps=3)
    tab.mouse.up()
    expect(tab.locator(".marked")).to_have_text(["rich", "tapestry"])
    tab.get_by_text("words", exact=True).evaluate("word => getSelection().selectAllChildren(word)")
    press(tab, "Enter", "1 labelled")
    assert marks() == [["rich tapestry", "words"]]


def test_on_a_phone_the_cursor_stays_in_sight(tab, reviewing, tmp_path):
    tab.set_viewport_size(PHONE)
    opened(tab, reviewing(slop(LONG, tmp_path)).url, "1 of 1 · 0 labelled")
    for key in ("ArrowDown", "ArrowUp"):
        for _ in range(30):
            tab.keyboard.press(key)
        header, cursor, footer = (
            tab.locator(each).bounding_box() for each in ("header", ".cursor", "footer")
        )
        assert header["height"] <= cursor["y"] <= footer["y"] - cursor["height"]


def test_on_a_phone_each_reply_has_the_width_and_must_come_into_sight(tab, reviewing, tmp_path):
    tab.set_viewport_size(PHONE)
    runs = [stored(replying([f"{name}\n{LONG}"]), tmp_path / name) for name in "ab"]
    opened(tab, reviewing(*runs).url, "1 of 1 · 0 labelled")
    assert [reply.bounding_box()["width"] > 330 for reply in tab.locator("#replies section").all()] == [
        True
    ] * 2
    press(tab, "1")
    warns(tab, "out of sight")
    expect(tab.locator("#replies h2").last).to_be_in_viewport()
    assert read_labels(FOLDER) == []
    on_top = """() => {
        const heading = () => document.querySelector("#replies h2").getBoundingClientRect();
        scrollBy(0, heading().top - 20);
        return document.elementFromPoint(heading().left + 4, 24).closest("header") !== null;
    }"""
    assert tab.evaluate(on_top)
    press(tab, "1", "1 labelled")


def test_tool_calls_are_shown_to_choose_between(tab, reviewing, tmp_path):
    for name in ("refund", "cancel"):
        run = replying([""])
        call = {"id": "call_1", "function": {"name": name, "arguments": '{"order": 7}'}}
        run.results.replies.update(dict.fromkeys(run.results.replies, Reply(tool_calls=[call])))
        stored(run, tmp_path / name)
    opened(tab, reviewing("refund", "cancel").url, "1 of 1 · 0 labelled")
    shown = sorted(tab.locator("#replies .text").all_inner_texts())
    assert shown == ['cancel({"order": 7})', 'refund({"order": 7})']


def test_a_mark_is_given_by_its_digit(tab, reviewing, tmp_path):
    run = stored(graded_run([7, 7, 7], metric={"bounds": (1, 10)}), tmp_path / "run")
    opened(tab, reviewing(run).url, "1 of 3 · 0 labelled")
    expect(tab.locator("#ask")).to_contain_text("from 1 to 10")
    press(tab, "y", "1 of 3 · 0 labelled")
    press(tab, "4", "2 of 3 · 1 labelled")
    press(tab, "0", "3 of 3 · 2 labelled")
    assert verdicts() == [4, 10]
    opened(tab, reviewing(run).url, "3 of 3 · 2 labelled")


def test_a_pair_is_labelled_for_the_reply_that_was_picked_on_either_side(tab, reviewing, tmp_path):
    opened(tab, reviewing(stored(preferred_run([0] * 8), tmp_path / "run")).url, "1 of 8 · 0 labelled")
    keys = []
    for done in range(1, 8):
        shown = tab.locator("#replies").inner_text()
        keys.append("1" if shown.index("ckpt on") < shown.index("base on") else "2")
        press(tab, keys[-1], f"{done + 1} of 8 · {done} labelled")
    assert set(keys) == {"1", "2"}
    assert verdicts() == [1] * 7
