"""What report.html costs, and how often noise leaves the bands of a history: python -m benchmarks.reports"""

import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright

from pytest_modeleval.history.series import history
from pytest_modeleval.reports.html.report import render
from tests.browser import launch
from tests.history.test_history import run_of
from tests.made_runs import decision_of
from tests.reports.html.test_report_page import large

HISTORIES = 1000
SEARCH = """() => {
  const [box, started] = [document.getElementById("search"), performance.now()];
  box.value = "then #2345#";
  box.dispatchEvent(new Event("input"));
  return performance.now() - started;
}"""


def page_cost(size):
    run = large(size)
    decision, started = decision_of(run), time.perf_counter()
    text = render(decision)
    seconds = time.perf_counter() - started
    tracemalloc.start()
    render(decision)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{size} items: {seconds:.2f} s, a page of {len(text) / 1e6:.0f} MB, {peak / 1e6:.0f} MB of memory")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = Path(folder, "report.html")
        page.write_text(text, encoding="utf-8")
        tab = launch(playwright, "chromium").new_page()
        tab.goto(page.as_uri())
        opened = tab.evaluate("performance.getEntriesByType('navigation')[0].domInteractive")
        print(f"  opens in {opened:.0f} ms, and a search takes {tab.evaluate(SEARCH):.0f} ms")


def false_alarms():
    """Six checkpoints that are one model, on 300 items; the fifth is run with two seeds."""
    random = np.random.default_rng(0)
    chances, outside = random.beta(0.5, 0.5, 300), []
    for _ in range(HISTORIES):
        runs = {
            f"{name}{seed}": run_of(name, (random.random(300) < chances).tolist(), seed)
            for name, seed in [*((name, 0) for name in "abcdef"), ("e", 1)]
        }
        [found] = history({name: run.alone() for name, run in runs.items()})
        outside.append([bool(band.outside(found.move)) for band in (found.seed_band, found.step_band)])
    seed, step = np.mean(outside, axis=0)
    both = np.all(outside, axis=1).mean()
    print(f"outside the seed band {seed:.1%}, the step band {step:.1%}, both {both:.1%}, of {HISTORIES}")


if __name__ == "__main__":
    page_cost(10_000)
    page_cost(100_000)
    false_alarms()
