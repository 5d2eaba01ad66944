"""`modeleval review` as a process, used through a real browser."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.review import command as review
from pytest_modeleval.labels.store import FOLDER, read_labels
from pytest_modeleval.records import Reply, Row, Score
from tests.browser import browser, page  # noqa: F401
from tests.labels.judged_runs import command, judged_run, labelled, replying, stored

MARKUP = '</div><script>alert(1)</script><img src=x onerror="alert(2)"> **bold** &amp; {{ 7*7 }}'


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve():
    started = []

    def start(*words):
        line = [Path(sys.executable).with_name("modeleval"), "review", *words, "--json"]
        process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        started.append(process)
        first = process.stderr.readline()
        assert first.startswith("Open http://127.0.0.1:"), first + process.stderr.read()
        return process, first.split()[1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def result(process):
    output, errors = process.communicate(timeout=30)
    assert process.returncode == 0, errors
    return json.loads(output)


def settled(page):  # noqa: F811
    expect(page.locator(".decides").first).to_be_enabled(timeout=15_000)


def press(page, key, status):  # noqa: F811
    settled(page)
    page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text(status)


def finish(page):  # noqa: F811
    page.keyboard.press("q")
    page.locator(".decides", has_text="Finish").click()


def test_labelling_by_keyboard(tmp_path, serve, page):  # noqa: F811
    verdicts = [Score(value, why="the judge's reason") for value in (True, False, True)]
    run = judged_run(verdicts, metric={"options": {"rubric": "It is {{ tone }}."}})
    for key in run.results.replies:
        run.results.replies[key] = Reply(f"<think>hidden</think>{key.id} {MARKUP}\ud83d")
        run.items["quiz"][key.id] = replace(run.items["quiz"][key.id], answer=MARKUP, row=Row(tone="<b>kind"))
    stored(run, tmp_path / "run")
    process, url = serve("run", "--rater", "First")
    bodies = []
    page.on("response", lambda response: bodies.append(response) if "cards/" in response.url else None)
    page.goto(url)
    reply = page.locator("#replies .text")
    expect(reply).to_contain_text(MARKUP)
    expect(page.locator("#context")).to_contain_text("It is <b>kind.")
    assert page.locator("main :is(script, img, b)").count() == 0
    assert set(bodies[0].json()) == {"ask", "context", "replies", "keys"}
    assert "reason" not in bodies[0].text()
    assert "hidden" not in bodies[0].text()

    first = reply.inner_text()[0]
    press(page, "y", "2 of 3 · 1 labelled")
    press(page, "b", "1 of 3")
    expect(page.get_by_role("button", pressed=True)).to_contain_text("Yes")
    press(page, "n", "2 of 3 · 1 labelled")
    saved = [(line.rater, line.id, line.value) for line in read_labels(FOLDER) if line.kind == "verdict"]
    assert saved == [("first", first, True), ("first", first, False)]

    settled(page)
    page.keyboard.down("y")
    expect(page.locator("#status")).to_contain_text("3 of 3 · 2 labelled")
    settled(page)
    page.keyboard.down("y")
    page.keyboard.up("y")
    press(page, "n", "3 labelled")
    page.get_by_role("button", name="Finish").click()
    (found,) = result(process)["metrics"]
    assert (found["n"], found["labels_stand_in"]) == (3, True)
    assert [line.value for line in read_labels(FOLDER) if line.kind == "verdict"] == [
        True,
        False,
        True,
        False,
    ]
    assert sum(line.kind == "sample" for line in read_labels(FOLDER)) == 1


def test_choosing_blind(tmp_path, serve, page):  # noqa: F811
    stored(replying([f"good {n} {MARKUP}" for n in range(7)]), tmp_path / "tuned")
    stored(replying([f"poor {n}" for n in range(7)]), tmp_path / "untuned")
    process, url = serve("tuned", "untuned", "--rater", "first")
    page.goto(url)
    expect(page.locator("#status")).to_contain_text("0 labelled")
    assert "tuned" not in page.content()
    keys = []
    for done in range(1, 7):
        keys.append("1" if page.locator("#replies .text").first.inner_text().startswith("good") else "2")
        press(page, keys[-1], f"{done} labelled")
    assert set(keys) == {"1", "2"}
    page.get_by_role("button", name="A tie").click()
    expect(page.locator("#ask")).to_have_text("Every reply is labelled.")
    process.send_signal(signal.SIGINT)
    data = result(process)
    assert [data["raters"][0][name] for name in ("wins", "losses", "ties")] == [6, 0, 1]
    assert command(review, "tuned", "untuned", "--report").data == data


def test_marking_slop(tmp_path, serve, page):  # noqa: F811
    run = replying(["😀 A rich  tapestry of <i>words</i>\n总而言之"], metric={"scorer": "slop"})
    stored(run, tmp_path / "run")
    process, url = serve("run", "--rater", "first")
    page.goto(url)
    expect(page.locator(".cursor")).to_have_text("😀")
    for key in ("ArrowRight", "ArrowRight", "Space", "Space", "ArrowDown", "Space"):
        page.keyboard.press(key)
    page.get_by_text("<i>words</i>").click()
    press(page, "Enter", "1 labelled")
    press(page, "b", "1 of 1")
    expect(page.locator(".marked")).to_have_text(["rich", "tapestry", "<i>words</i>", "总"])
    page.get_by_text("总").click()
    press(page, "Enter", "1 labelled")
    expect(page.locator("#ask")).to_have_text("Every reply is labelled.")
    finish(page)
    summary = result(process)["summary"]
    assert "people marked 2 spans in 1 reply read: '<i>words</i>', 'rich  tapestry'" in summary
    noted = labelled(run, FOLDER)
    assert (noted.manifest.suites["quiz"].metrics["correct"].note, noted.results) == (summary, run.results)
    other = labelled(replying(["Plain."], metric={"scorer": "slop"}), FOLDER)
    assert other.manifest.suites["quiz"].metrics["correct"].note is None


def test_the_server_answers_only_on_loopback_with_its_token(tmp_path, serve, cache_folder):
    stored(replying(["a"]), tmp_path / "a")
    stored(replying(["b"]), tmp_path / "b")
    process, url = serve("a", "b", "--rater", "first", "--rater-is-model")
    address = urlsplit(url)
    assert [path.stat().st_mode & 0o777 for path in cache_folder.glob("reviews/*")] == [0o600]
    assert [found.laddr.ip for found in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]

    def status(path, body=None, **headers):
        connection = HTTPConnection(address.netloc, timeout=10)
        connection.request("GET" if body is None else "POST", path, body, headers)
        code = connection.getresponse().status
        connection.close()
        return code

    def answer(value):
        return json.dumps({"answer": value, "replaces": None})

    card = f"{address.path}cards/0"
    assert [status(path) for path in ("/", "/cards/0", "/wrong/cards/0", card)] == [403, 403, 403, 200]
    assert status("/wrong/cards/0", answer("1")) == status(card, Host="other.example") == 403
    assert [status(card, body) for body in (answer("y"), answer([1]), "{", '"1"')] == [400] * 4
    assert status(f"{address.path}cards/1") == 404
    assert not FOLDER.exists()
    FOLDER.write_text("a file in the way")
    assert status(card, answer("1")) == 507
    FOLDER.unlink()
    assert status(card, answer("1")) == 200
    assert [line.human for line in read_labels(FOLDER)] == [False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["plain"], "no judged metric and no slop metric"),
        (["plain", "plain"], "no reply to show"),
        (["judged"], "quiz::kind, quiz::right to label. Choose one"),
        (["judged", "--metric", "quiz::rigth"], "Did you mean 'quiz::right'"),
        (["judged", "--count", "0"], "would show nothing"),
        (["judged", "--rater", " "], "cannot be a rater's name"),
        (["judged", "--metric", "kind", "--port", "70000"], "--port 70000"),
    ],
)
def test_misuse(tmp_path, words, message):
    stored(replying(["a"]), tmp_path / "plain")
    stored(judged_run({"kind": [True], "right": [True]}), tmp_path / "judged")
    with pytest.raises(Misuse, match=message):
        command(review, *words)
