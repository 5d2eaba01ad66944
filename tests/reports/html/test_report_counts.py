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
