# ruff: noqa: F811
"""Each row of the table leads to as many lost and won replies as it counts."""

from hypothesis import HealthCheck, given, settings

from tests.browser import browser, page  # noqa: F401
from tests.gates.drawn_runs import run_of, several
from tests.made_runs import PERPLEXITY, flips, joined, made_run, text_score
from tests.reports.html.pages import counts, show  # noqa: F401

FOLLOW_EACH_ROW = """() => [...document.querySelectorAll("#results tr:has(th[scope=row])")].map((row) => {
  row.querySelector("a").click();
  const listed = (kind) => document.querySelector(`#kinds [value=${kind}] small`).textContent;
  const cells = [...row.cells].map((cell) => cell.textContent.trim());
  return [cells.find((text) => /^\\d+\\/\\d+$/.test(text)) ?? "0/0", `${listed("lost")}/${listed("won")}`];
})"""


def assert_rows_agree(tab):
    counted, listed = zip(*tab.evaluate(FOLLOW_EACH_ROW), strict=True)
    assert counted == listed


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(several())
def test_each_rows_counts_are_the_lists_that_the_page_gives(show, drawn):
    assert_rows_agree(show(run_of(drawn)))


def test_the_whole_runs_link_lists_only_what_its_pool_counted(show):
    texts = made_run([text_score(3.2)] * 40, [text_score(3)] * 40, name="texts", metric=PERPLEXITY)
    tab = show(joined(made_run(*flips(30, 2, 68)), made_run(*flips(19, 0, 81), name="sums"), texts))
    assert counts(tab)["lost"] == 89
    tab.click(".gates dt a >> text='whole run'")
    assert (counts(tab)["lost"], counts(tab)["won"]) == (49, 2)
    assert tab.inner_text("h1 + p").startswith(
        "Whole run, counting only quiz::correct, sums::correct: worse."
    )
    assert_rows_agree(tab)


def test_the_whole_run_names_the_metrics_that_its_mean_is_of(show):
    level = made_run(*flips(0, 0, 100), name="level")
    tab = show(joined(made_run(*flips(30, 0, 70)), made_run(*flips(10, 0, 90), name="sums"), level))
    results = tab.inner_text("#results")
    assert "-20.0 [" in results
    assert "The mean change of quiz::correct, sums::correct, in points" in results


def test_a_limit_that_fails_without_a_red_row_is_explained(show):
    tab = show(made_run(*flips(3, 0, 97), gates=[{"max_drop": 0.01}]))
    assert "fails on any larger drop, even one that chance could explain" in tab.inner_text("body")
