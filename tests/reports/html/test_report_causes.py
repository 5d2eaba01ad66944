# ruff: noqa: F811
"""From a failed gate's causes and topics to their items."""

from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key, Score
from tests.browser import back, browser, page  # noqa: F401
from tests.causes.planted import PLANTED, planted_run
from tests.made_runs import against_all, flips, joined, made_run
from tests.reports.html.pages import counts, names, show, texts  # noqa: F401


def names_of(cause):
    return [f"quiz::{n}" for n in PLANTED[cause]]


def test_each_cause_and_topic_leads_to_its_items(show):
    tab = show(planted_run())
    links = tab.locator(".causes a")
    assert links.all_text_contents() == [
        *(f"{len(lost)} {cause.replace('-', ' ')}" for cause, lost in PLANTED.items()),
        'word "walruses"',
        "tier=secret",
    ]
    for position, cause in enumerate([*PLANTED, "wrong", "refused"]):
        links.nth(position).click()
        assert names(tab) == names_of(cause)
    assert tab.locator("#topic").input_value() == "where=tier=secret"
    assert texts(tab, "#cause option") == ["All causes", "refused (15)"]


def test_the_menus_combine_with_each_other_and_with_the_search(show):
    tab = show(planted_run())
    tab.select_option("#cause", "unread")
    tab.select_option("#topic", "where=tier=usual")
    assert names(tab) == names_of("unread")
    tab.fill("#search", "owls")
    assert names(tab) == ["quiz::98"]
    back(tab)
    tab.click("#kinds [value=unread]")
    assert (counts(tab)["unread"], len(names(tab)), tab.is_visible("#cause")) == (10, 10, False)


def test_a_pools_causes_are_of_its_own_metrics_and_baseline(show):
    values, before = flips(12, 0, 30)
    other = made_run(
        {"correct": values, "style": values},
        {"correct": before, "style": before},
        name="other",
        gates=[{"metric": "style", "advisory": True}],
    )
    other.results.scores[Key("other", "1", 0)]["style"] = Score(False, unread=True)
    run = joined(planted_run(), other)
    unchanged = joined(*(made_run([True] * 9, [True] * 9, name=name) for name in ("quiz", "other")))
    tab = show(decide_run(against_all([run, unchanged])))
    tab.locator(".causes a", has_text="3 unread").first.click()
    assert "baseline=base1&pool=1" in tab.url
    assert names(tab) == names_of("unread")
