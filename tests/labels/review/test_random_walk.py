"""Random clicks in several tabs change no saved label without showing it first, and lose none.

Two tabs are one rater's, on one server or on two, and a third is another rater's. Between their clicks, tabs
are reloaded and closed, and servers stop and start. After each step, the label files are held against what
the tab showed before it. Nothing here asks the server what it has stored.
"""

from collections import Counter
from pathlib import Path
from random import Random

import pytest

from pytest_modeleval.labels.schema import reply_hash
from pytest_modeleval.labels.store import FOLDER, read_labels
from pytest_modeleval.records import Reply
from tests.browser import browser, page  # noqa: F401
from tests.labels.judged_runs import graded_run, judged_run, preferred_run, stored
from tests.labels.review.reviewing import ask, reviewing, tab  # noqa: F401

FEWEST_STEPS, MOST_STEPS = 50, 300
SEED = 0
RUNS = {
    "judge": lambda: [judged_run([True, False])],
    "grade": lambda: [graded_run([2, 4])],
    "preference": lambda: [preferred_run([1, -1])],
    "choice": lambda: [judged_run([True, True], model=name) for name in ("ckpt", "base")],
    "words": lambda: [judged_run([True, True], metric={"scorer": "slop", "judge": None, "tools": None})],
}
"""Each reply reads "MODEL on ID"."""

# How far the browser's own Back and Forward can go within the page.
COUNT_HISTORY = """
const pushState = history.pushState.bind(history);
history.pushState = (...words) => {
    sessionStorage.behind = Number(sessionStorage.behind ?? 0) + 1;
    sessionStorage.ahead = 0;
    pushState(...words);
};
"""
TRAVEL = """(step) => {
    const [from, to] = step < 0 ? ["behind", "ahead"] : ["ahead", "behind"];
    if (!(sessionStorage[from] > 0)) return;
    sessionStorage[from]--;
    sessionStorage[to]++;
    return new Promise((done) => { addEventListener("popstate", () => done()); history.go(step); });
}"""
LOOK = """async () => {
    const main = document.querySelector("main");
    while (main.ariaBusy !== "false") {
        await new Promise((done) => new MutationObserver(done).observe(main, { attributes: true }));
    }
    passTime();
    const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
    return {
        replies: texts("#replies .text"),
        keys: texts("[aria-pressed] kbd"),
        pressed: texts("[aria-pressed=true] kbd"),
        words: texts(".word"),
        marked: texts(".marked"),
        saved: texts(".marked:not(.added), .removed"),
        changed: texts(".added, .removed"),
        isLabelled: texts("#status")[0].includes("this one too"),
        alert: texts("#error")[0],
    };
}"""


def item_of(sight):
    return sight["replies"][0].split()[-1] if sight["replies"] else None


def meaning(kind, key, sight):
    """What a label must say, for this key on this card."""
    if kind == "judge":
        return key == "y"
    if kind == "grade":
        return int(key)
    picked = None if key == "t" else sight["replies"][int(key) - 1]
    if kind == "choice":
        return reply_hash(Reply(picked)) if picked else "tie"
    return {"ckpt": 1, "base": -1}[picked.split()[0]] if picked else 0


def shown_label(kind, sight):
    if kind == "words":
        return sight["saved"] if sight["isLabelled"] else None
    return meaning(kind, sight["pressed"][0], sight) if sight["pressed"] else None


def said(label):
    if label.kind == "marks":
        return " ".join(span.text for span in label.spans).split()
    return (label.better or "tie") if label.kind == "choice" else label.value


def labels():
    return [line for line in read_labels(FOLDER) if line.kind != "sample"]


class Seat:
    """A rater at a tab."""

    def __init__(self, context, rater, url):
        self.context, self.rater, self.url = context, rater, url
        self.open()

    def open(self):
        self.tab = self.context.new_page()
        self.tab.goto(self.url)
        self.sight = self.tab.evaluate(LOOK)
        self.touched = set()
        """Each item and word that was clicked in this tab, and not saved since."""


class Walk:
    def __init__(self, kind, context, start, seed):
        self.kind, self.start, self.random, self.events = kind, start, Random(seed), Counter()
        self.servers = [start("first"), start("first")]
        self.urls = [server.url for server in self.servers]
        self.seats = [Seat(context, "first", url) for url in self.urls]
        self.seats.append(Seat(context, "second", start("second").url))

    def step(self):
        [seat] = self.random.choices(self.seats, [5, 5, 1])
        acts = {self.answer: 16, self.move: 6, self.travel: 4, self.reload: 1, self.reopen: 0.5}
        acts |= {self.stop_a_server: 1, self.start_a_server: 2}
        if seat.sight["words"]:
            acts[self.click_a_word] = 16
        [act] = self.random.choices(list(acts), list(acts.values()))

        before, saw = labels(), seat.sight
        given = act(seat)
        seat.sight = seat.tab.evaluate(LOOK)
        after = labels()
        assert after[: len(before)] == before
        new = after[len(before) :]
        assert {(item_of(seat.sight), word) for word in seat.sight["changed"]} <= seat.touched
        if given is None:
            assert new == []
            if act == self.move and saw["changed"] and not seat.sight["alert"]:
                self.events["left unsaved"] += 1
            return

        earlier = [said(label) for label in before if (label.rater, label.id) == (seat.rater, item_of(saw))]
        if new:
            assert [(label.rater, label.id, said(label)) for label in new] == [
                (seat.rater, item_of(saw), given)
            ]
            seat.touched -= {(item_of(saw), word) for word in saw["words"]}
            if earlier and earlier[-1] != given:
                assert shown_label(self.kind, saw) == earlier[-1]
                self.events["replaced"] += 1
        elif "another tab" in seat.sight["alert"]:
            assert item_of(seat.sight) == item_of(saw)
            assert shown_label(self.kind, seat.sight) == earlier[-1] != shown_label(self.kind, saw)
            self.events["refused"] += 1
        else:
            assert "not running" in seat.sight["alert"]
            assert (item_of(seat.sight), seat.sight["marked"]) == (item_of(saw), saw["marked"])

    # Only `answer` returns something: what the label should say.

    def answer(self, seat):
        if not seat.sight["replies"]:
            return seat.tab.keyboard.press("b")
        if seat.sight["words"]:
            seat.tab.keyboard.press("Enter")
            return seat.sight["marked"]
        key = self.random.choice(seat.sight["keys"])
        seat.tab.keyboard.press(key)
        return meaning(self.kind, key, seat.sight)

    def click_a_word(self, seat):
        word = self.random.choice(seat.sight["words"])
        seat.touched.add((item_of(seat.sight), word))
        seat.tab.locator(".word").get_by_text(word, exact=True).dispatch_event("mouseup")

    def move(self, seat):
        seat.tab.keyboard.press(self.random.choice("bbbfsq"))

    def travel(self, seat):
        seat.tab.evaluate(TRAVEL, self.random.choice([-1, -1, 1]))

    def reload(self, seat):
        self.bring_back(seat.url)
        seat.tab.reload()

    def reopen(self, seat):
        if seat.rater == "first":
            seat.url = self.random.choice(self.urls)
        self.bring_back(seat.url)
        seat.tab.close()
        seat.open()

    def stop_a_server(self, seat):
        if self.servers:
            self.servers.pop(self.random.randrange(len(self.servers))).stop()

    def start_a_server(self, seat):
        if len(self.servers) < 2:
            self.servers.append(self.start("first"))

    def bring_back(self, url):
        """One start of the command must be enough."""
        try:
            ask(f"{url}progress")
        except ConnectionError:
            self.servers.append(self.start("first"))


# Firefox is slow to drive, so it takes only the walk that has the most state in the page.
@pytest.mark.parametrize(
    ("browser", "kind"),
    [*(("chromium", kind) for kind in RUNS), ("firefox", "words")],
    indirect=["browser"],
    scope="module",
)
def test_no_label_changes_unseen(tab, reviewing, kind):  # noqa: F811
    runs = [stored(run, Path(f"run-{number}")) for number, run in enumerate(RUNS[kind]())]
    tab.context.add_init_script(COUNT_HISTORY)
    walk = Walk(kind, tab.context, lambda rater: reviewing(*runs, rater=rater), f"{kind} {SEED}")
    # A walk shows little until each of these has happened, so it goes on until then.
    wanted = Counter({"replaced": 1, "refused": 1, "left unsaved": 3 if kind == "words" else 0})
    for step in range(MOST_STEPS):
        walk.step()
        if step >= FEWEST_STEPS and walk.events >= wanted:
            return
    pytest.fail(f"Too little happened: {walk.events}")
