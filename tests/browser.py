"""Headless Chromium. Import both fixtures: `from tests.browser import browser, page  # noqa: F401`."""

import shutil

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Playwright runs an event loop in this thread while it is open, which would break later asyncio tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.fail("chromium is not on PATH. Install it: apt-get install chromium")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """A new tab. The test fails if a script throws or a dialog opens."""
    opened = browser.new_page(viewport={"width": 1100, "height": 720})
    opened.set_default_timeout(15_000)
    surprises = []
    opened.on("pageerror", lambda error: surprises.append(error.message))
    opened.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    yield opened
    opened.close()
    assert surprises == []
