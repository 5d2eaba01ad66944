# ruff: noqa: F811
"""Reading a report: keeping one's place, finding an item, long replies, any width, and the key."""

import pytest

from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.scorers.logprobs.drift import SAME_TOP
from tests.browser import PHONE, back, browser, in_both_browsers, page  # noqa: F401
from tests.made_runs import PAIRWISE, PERPLEXITY, against_all, flips, joined, made_run, text_score
from tests.reports.html.pages import names, rest, show, texts  # noqa: F401
from tests.reports.html.test_report_baselines import FORWARD
from tests.reports.html.test_report_contents import FIRST, reading, replying

pytestmark = in_both_browsers

PLACE = """() => [
  document.querySelectorAll(".item").length,
  [...document.querySelectorAll(".item[open] .name")].map((name) => name.textContent).join(" "),
  document.querySelectorAll(".fold[open]").length,
  Math.round(scrollY),
]"""
# Whether the words can be seen once the page, and nothing inside it, is scrolled to them.
IS_SEEN = """(box, words) => {
  const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && !walker.currentNode.data.includes(words));
  const node = walker.currentNode, range = new Range();
  range.setStart(node, node.data.indexOf(words));
  range.setEnd(node, range.startOffset + words.length);
  scrollBy(0, range.getBoundingClientRect().top - innerHeight / 2);
  const { left, top } = range.getClientRects()[0] ?? { left: 0, top: 0 };
  const parent = node.parentElement;
  return !parent.closest("details:not([open])") && document.elementFromPoint(left + 2, top + 6) === parent;
}"""


def long_reply():
    steps = [f"Step {number} of the working, in some detail." for number in range(300)]
    steps[150] = "Here a walrus comes in."
    return "\n".join([*steps, "So the answer is 41."])


def opened(tab):
    return texts(tab, ".item[open] .name")


def test_back_and_forward_return_to_the_same_cards_at_the_same_height(show):
    run = made_run(*flips(lost=130, won=60))
    run.results.replies[Key("quiz", "90", 0)] = Reply(long_reply())
    tab = show(run)
    tab.click("#more")
    tab.click("text=quiz::90")
    tab.click(".fold summary")
    tab.click("text=quiz::92")
    place = tab.evaluate(PLACE)
    assert place[:3] == [100, "quiz::1 quiz::2 quiz::3 quiz::90 quiz::92", 1]

    # Playwright's own click would first scroll the page.
    tab.dispatch_event("button[value=won]", "click")
    tab.click("text=quiz::170")
    rest(tab)
    among_the_won = tab.evaluate(PLACE)
    back(tab)
    assert tab.evaluate(PLACE) == pytest.approx(place, abs=1)
    assert names(tab) == [f"quiz::{number}" for number in range(1, 101)]
    tab.evaluate(FORWARD)
    assert tab.evaluate(PLACE) == pytest.approx(among_the_won, abs=1)


def test_a_search_for_an_id_opens_that_item_alone_or_says_that_it_is_filtered_out(show):
    tab = show(made_run([False] * 3 + [True], [True] * 4, ids=["120", "312", "12", "20"]))
    tab.fill("#search", "12")
    assert opened(tab) == ["quiz::12"]
    tab.fill("#search", "20")
    assert (names(tab), opened(tab)) == (["quiz::120"], [])
    tab.click("text=quiz::20 is outside these filters >> a")
    assert opened(tab) == ["quiz::20"]


def test_an_address_that_names_what_the_run_lacks_says_so(show):
    tab = show(decide_run(against_all([made_run(*flips(lost=9, won=1))] * 2)), "#item=quiz::99")
    assert ('This run has no item "quiz::99".' in tab.inner_text("#items"), opened(tab)) == (True, [])
    for address, notice in [
        ("item=quiz::10&kind=lost", "quiz::10 is outside these filters: show it"),
        ("baseline=old", 'This run has no baseline "old", so base1 is shown.'),
        *(
            (f"{field}=7", f'This run has no {field} "7".')
            for field in ("suite", "metric", "category", "pool")
        ),
        ("cause=rude", 'This run has no cause "rude".'),
        ("topic=word=owl", 'This run has no topic "word=owl".'),
        ("suite=quiz&metric=correct&cause=wrong&item=quiz::2", None),
    ]:
        tab.evaluate(
            "to => new Promise(done => { onhashchange = () => done(); location.hash = to; })", address
        )
        assert texts(tab, ".notices p") == ([notice] if notice else [])


def test_unread_replies_can_be_listed(show):
    run = made_run(*flips(lost=1, won=1, right=40))
    run.results.scores[FIRST]["correct"] = Score(False, unread=True)
    tab = show(run)
    tab.click("#kinds [value=unread]")
    assert (names(tab), tab.is_visible("#cause"), tab.is_visible("#topic")) == (["quiz::1"], False, False)
    assert "found no answer to read" in tab.inner_text("#about-items")


def test_a_long_reply_shows_its_answer_and_each_hit_and_unfolds_whole(show):
    tab = show(replying(Reply(long_reply()), Reply("So the answer is 42.")))
    reply = tab.locator(".said .text").last
    assert [reply.evaluate(IS_SEEN, words) for words in ("Step 0 ", "walrus", "41.")] == [True, False, True]
    assert reply.bounding_box()["height"] < 500
    tab.fill("#search", '"a walrus comes"')
    assert [reply.evaluate(IS_SEEN, words) for words in ("walrus", "Step 200 ", "41.")] == [True, False, True]
    assert "".join(texts(tab, ".said mark")) == "a walrus comes"
    reply.locator(".fold summary").last.click()
    assert (reply.evaluate(IS_SEEN, "Step 200 "), reply.text_content()) == (True, long_reply())


def of_many_kinds():
    """Its figures are as long as they come, and each metric has an axis of its own."""
    sizes = [1 + number / 7 for number in range(40)]
    drifts = [Score(1, counts={"nats": 0.0123 * size, "tokens": 9, SAME_TOP: 8}) for size in sizes]
    no_drift = [Score(0, counts={"nats": 0, "tokens": 9, SAME_TOP: 9})] * 40
    records = {
        "perplexity": PERPLEXITY,
        "drift": {"formula": "drift", "lower_is_better": True, "allows": {"advisory": True}},
    }
    prose = made_run(
        {"perplexity": [text_score(1.1 * size) for size in sizes], "drift": drifts},
        {"perplexity": [text_score(size) for size in sizes], "drift": no_drift},
        name="texts",
        records=records,
    )
    tolerant = made_run(*flips(lost=12, right=388), name="customer_support", gates=[{"tolerance": 0.05}])
    return joined(
        made_run(*flips(lost=1, won=2, right=20), categories=["a", "b"] * 11 + ["a"]), prose, tolerant
    )


def test_no_width_cuts_the_table_off(show):
    tab = show(of_many_kinds())
    overflows = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
    cut_off = []
    for width in (390, 800, 1056, 1060, 1080, 1100, 1150, 1220, 1440):
        tab.set_viewport_size({"width": width, "height": 720})
        if tab.locator("html, .scroll").evaluate_all(overflows):
            cut_off.append(width)
    assert cut_off == []


def test_on_a_phone_each_metric_has_its_axis_under_its_own_bar(show):
    tab = show(of_many_kinds())
    tab.set_viewport_size(PHONE)
    for group in tab.locator(".forest tbody").all():
        bar = group.locator(".whole .bar").bounding_box()
        [top] = {round(label.bounding_box()["y"]) for label in group.locator("text:not(:empty)").all()}
        assert -3 <= top - (bar["y"] + bar["height"]) < 10


def test_each_metric_and_each_mark_on_the_page_is_explained_and_no_other(show):
    tab = show(of_many_kinds())
    assert "How surprised the model is" in tab.inner_text("tbody:has-text('texts::perplexity')")
    assert "How far the model's predictions" in tab.inner_text("tbody:has-text('texts::drift')")
    terms = texts(tab, "#key dt")
    assert terms[:5] == ["dot and bar", "blue", "worse", "worse, within tolerance", "no detectable change"]
    assert {"95% interval", "lost/won", "p", "tolerance", "advisory", "same top token"} <= set(terms)
    assert not {"better", "inconclusive", "partial", "ECE"} & set(terms)

    def colour(selector):
        return tab.locator(f"{selector} circle").first.evaluate("dot => getComputedStyle(dot).fill")

    for term, metric in (("blue", "drift"), ("worse", "perplexity"), ("no detectable change", "quiz")):
        assert colour(f"#key dt:text-is('{term}')") == colour(f".whole:has-text('{metric}')")
    assert tab.get_attribute("th:text-is('p')", "title") == tab.inner_text("#key dt:text-is('p') + dd")
    assert "neither pass nor fail" in tab.inner_text("#unjudged summary")


def test_an_opened_text_and_a_failed_test_are_in_plain_words(show):
    run = reading("ab cd", ([2, 5], [-1, -1]), ([2, 5], [-1, -3]))
    failure = f"assert 'x' in 'y'\n +  where 'y' = {Reply('y', meta={'k': [1]})!r}.text"
    run.results.scores[FIRST]["correct"] = Score(False, why=failure)
    tab = show(run)
    assert texts(tab, ".said .text") == [
        "the text: a typical token of its 2 is 36.8% likely",
        "the text: a typical token of its 2 is 13.5% likely",
    ]
    assert texts(tab, ".score:has-text('assert')")[0].endswith("where 'y' = reply.text")


def test_an_item_that_is_both_lost_and_won_says_in_which_metric(show):
    records = {"preferred": PAIRWISE, "cost": {"lower_is_better": True}}
    tab = show(made_run({"preferred": [-1], "cost": [2]}, {"preferred": [0], "cost": [3]}, records=records))
    assert texts(tab, ".score .tag") == ["cost: 3", "preferred: -1", "lost", "cost: 2", "won"]
