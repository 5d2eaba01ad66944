"""The page of a choice, in a browser."""

from pathlib import Path

import numpy as np
import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.records import Reply
from tests.browser import browser, in_both_browsers, page  # noqa: F401
from tests.choosing.candidates import Told, compared, folder, model, right, store  # noqa: F401
from tests.reports.html.pages import centre, texts

HOSTILE = "<img src=x onerror=alert(1)>"


def long_names(count):
    """Runs of like quality, with long names that differ in the middle and prices over three powers of ten."""
    random, runs = np.random.default_rng(0), {}
    difficulty = random.random(200)
    for number in range(count):
        skill = 0.6 + (random.uniform(0, 0.15) if number else 0)
        values = (difficulty + random.normal(0, 0.05, 200) < skill).tolist()
        name = f"runs/2027-01-04-llama-3.1-70b-instruct-sft-step-{100 * number}-lr-2e-5-merged-bf16"
        runs[name] = model(values, 10 ** random.uniform(-1, 2))
    return runs


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """The page of 30 runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("crowded"))
        Told(*store(long_names(30)), "--out", "choice.html")
        return Path("choice.html").absolute()


def opened(tab, path="choice.html"):
    address, complaints = Path(path).absolute().as_uri(), []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("request", lambda sent: sent.url == address or complaints.append(sent.url))
    tab.goto(address)
    assert complaints == []
    return tab


@in_both_browsers
def test_it_says_what_to_ship_and_draws_each_run_where_its_figures_put_it(page):  # noqa: F811
    runs = {
        "base": model(right(500, 1000), 4),
        "dear": model(right(800, 1000), 8),
        HOSTILE: model(right(800, 1000, but=range(6), also=range(800, 804)), 2),
        "broken": model(right(400, 1000), 1),
    }
    compared("--out=choice.html", **runs)
    tab = opened(page)
    assert (tab.inner_text("h1"), tab.locator("img").count()) == (f"Ship {HOSTILE}", 0)
    assert texts(tab, "#ranking tbody .word") == ["may be the best", "our pick", "worse", "fails a gate"]
    assert texts(tab, "#ranking .ties") == ["rank 2", "rank 1", "", ""]
    assert "Fails quiz::correct: 10.0 points below the baseline" in tab.inner_text("#ranking")

    dots = {
        kind: centre(tab.locator(f".dot.{kind} circle")) for kind in ("level", "picked", "behind", "barred")
    }
    (dear_x, dear_y), (cheap_x, _), (base_x, base_y), (broken_x, broken_y) = dots.values()
    assert (dear_x - base_x) / (cheap_x - broken_x) == pytest.approx(4, rel=0.03)
    assert (base_y - dear_y) / (broken_y - base_y) == pytest.approx(3, rel=0.03)

    # Every colour that is used has its sentence beside the plot.
    key = " ".join(texts(tab, "#plot dt"))
    assert [
        word for word in (*texts(tab, "#ranking tbody .word"), "dashed line", "bar") if word not in key
    ] == []


@in_both_browsers
def test_a_bar_reaches_the_top_line_just_where_a_run_may_be_the_best(page, crowded):  # noqa: F811
    tab = opened(page, crowded)
    reaches = tab.locator("#ranking tbody:not(.barred)").evaluate_all(
        """lines => lines.map(line => {
            const end = name => parseFloat(line.querySelector(name).getAttribute('x2'));
            return [line.className, end('.mark line') >= end('.top-score')];
        })"""
    )
    assert {(kind, does) for kind, does in reaches} == {("picked", True), ("level", True), ("behind", False)}
    assert sorted(texts(tab, "#ranking b"), key=int) == [str(100 * number) for number in range(30)]


@in_both_browsers
def test_thirty_long_names_fit_every_width(page, crowded):  # noqa: F811
    tab = opened(page, crowded)
    for width in (390, 800, 1100, 1440):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        outside = tab.locator("#ranking td, #ranking th, #plot text").evaluate_all(
            """parts => parts.filter(part => part.getClientRects().length).filter(part => {
                const box = part.getBoundingClientRect();
                const card = part.closest('.card').getBoundingClientRect();
                return box.left < card.left || box.right > card.right;
            }).map(part => part.textContent)"""
        )
        assert outside == []


def test_two_runs_with_no_cost_still_get_their_bars_and_are_told_why_there_is_no_plot():
    free = Reply("a reply")
    compared("--out=choice.html", old=model(right(50), reply=free), new=model(right(80), reply=free))
    written = Path("choice.html").read_text()
    assert "No cost is known for any run: no prices were given with --modeleval-prices." in written
    assert ('id="plot"' in written, "dashed line" in written) == (False, True)


def test_only_a_page_of_a_choice_is_written_over(capsys):
    names = store({"a": model(right(50)), "b": model(right(60)), "c": model(right(70))})
    Path("notes.html").write_text("mine")
    assert main(["compare", *names, "--out", "notes.html"]) == 4
    assert ("is left as it is" in capsys.readouterr().err, Path("notes.html").read_text()) == (True, "mine")
    assert [main(["compare", *names, "--out", "pages"]) for _ in range(2)] == [0, 0]
