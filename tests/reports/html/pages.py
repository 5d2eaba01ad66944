"""Opening a report in a browser, and reading it."""

import pytest

from pytest_modeleval.files import write_text
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.reports.html.report import render
from tests.made_runs import decision_of, flips, made_run


@pytest.fixture
def show(page, tmp_path):
    """Opens the report of a run or a decision. The page may not break its policy or ask for another file."""
    path, complaints = tmp_path / "report.html", []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(path.as_uri()) or complaints.append(sent.url))

    def opened(run, view=""):
        decision = run if isinstance(run, Decision) else decision_of(run)
        write_text(path, render(decision))
        page.goto(path.as_uri() + view)
        return page

    yield opened
    assert complaints == []


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def names(tab):
    return texts(tab, ".item .name")


def counts(tab):
    pairs = "buttons => buttons.map(button => [button.value, +button.lastChild.textContent])"
    return dict(tab.locator("#kinds button").evaluate_all(pairs))


def rest(tab):
    """Waits until the page has stored the reader's place. Timers of one length fire in order."""
    tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done, 150)))")


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def regression():
    run = made_run(*flips(lost=12, won=2, right=20, wrong=6), categories=["odd", "even"] * 20)
    run.results.replies[Key("quiz", "1", 0)] = Reply("It is a Walrus", "length")
    run.results.scores[Key("quiz", "1", 0)]["correct"] = Score(False, "walrus", "expected a seal")
    run.baseline.replies[Key("quiz", "1", 0)] = Reply("It is a seal")
    return run
