"""`modeleval review` in a thread, and a browser tab whose time passes only when a test says so."""

import json
from contextlib import suppress
from http.client import HTTPConnection
from queue import Queue
from threading import Thread
from urllib.parse import urlsplit

import pytest

from pytest_modeleval.labels.review import command as review
from tests.labels.judged_runs import command

STOPPED_CLOCK = """
const timers = new Map();
let made = 0;
window.now = 0;
window.setTimeout = (action, delay) => { timers.set(++made, [action, now + delay]); return made; };
window.clearTimeout = (number) => timers.delete(number);
window.passTime = (milliseconds = 10000) => {
    now += milliseconds;
    for (const [number, [action, due]] of timers) if (due <= now && timers.delete(number)) action();
};
"""
# The rater agrees to leave the page, whenever the browser would ask.
ALWAYS_LEAVES = """
addEventListener("beforeunload", (event) => event.isTrusted && event.stopImmediatePropagation());
"""


def ask(url, body=None):
    """A GET, or with a body a POST."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=15)
    try:
        method = "GET" if body is None else "POST"
        connection.request(method, address.path, json.dumps(body) if body else None)
        return json.load(connection.getresponse())
    finally:
        connection.close()


class Review:
    def __init__(self, thread, url):
        self.thread, self.url, self.port = thread, url, urlsplit(url).port

    def answer(self, card, answer, replaces=None):
        return ask(f"{self.url}cards/{card}", {"answer": answer, "replaces": replaces})["saved"]

    def answers(self):
        return ask(f"{self.url}progress")["answers"]

    def stop(self):
        if self.thread.is_alive():
            with suppress(ConnectionError):
                ask(f"{self.url}finish", {})
            self.thread.join()


@pytest.fixture
def reviewing(monkeypatch, tmp_path):
    """Starts the command in an empty working directory, and gives a `Review`."""
    monkeypatch.chdir(tmp_path)
    urls, reviews = Queue(), []

    def note_address(text, file):
        if text.startswith("Open "):
            urls.put(text.split()[1])

    def start(*words, rater="first"):
        thread = Thread(target=command, args=[review, *words, "--rater", rater], daemon=True)
        thread.start()
        reviews.append(Review(thread, urls.get(timeout=60)))
        return reviews[-1]

    monkeypatch.setattr(review, "print", note_address, raising=False)
    yield start
    for started in reviews:
        started.stop()


@pytest.fixture
def tab(page):
    page.context.add_init_script(STOPPED_CLOCK + ALWAYS_LEAVES)
    return page
