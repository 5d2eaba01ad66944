"""The page of a history, in a browser."""

from pathlib import Path

import pytest

from tests.browser import PHONE, browser, in_both_browsers, page  # noqa: F401
from tests.history.test_history import asked, folder, right, run_of, steps, store  # noqa: F401

pytestmark = in_both_browsers


def test_the_page_puts_the_latest_point_outside_the_band_and_names_are_text(page, capsys):  # noqa: F811
    runs = steps(50, 52, 49, 51) | {"<img src=x onerror=alert(1)>": run_of("z", right(30))}
    asked(capsys, *store(runs), "--out", "plots/h.html")
    page.goto(Path("plots/h.html").absolute().as_uri())
    band = page.locator("rect.step-to-step").bounding_box()
    heights = [
        box["y"] + box["height"] / 2 for box in (c.bounding_box() for c in page.locator("circle").all())
    ]
    assert heights[3] == pytest.approx(band["y"] + band["height"] / 2, abs=1)
    assert heights[4] > band["y"] + band["height"]
    assert "<img src=x onerror=alert(1)> (a real drop)" in page.inner_text("table")
    assert page.locator("tr").last.locator("td").all_text_contents()[1:] == ["30.0% [21.9, 39.6]", "100"]
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(("size", "first", "labels"), [(2, 10**9, 2), (8, 1000, 8), (30, 10**9, 2)])
def test_on_a_phone_no_label_prints_over_another_or_off_the_screen(page, capsys, size, first, labels):  # noqa: F811
    runs = {f"long-run-step-{first + n}": run_of(f"s{n}", right(50 + n % 3)) for n in range(size)}
    asked(capsys, *store(runs))
    page.set_viewport_size(PHONE)
    page.goto(Path("history.html").absolute().as_uri())
    boxes = [label.bounding_box() for label in page.locator("text.x:visible").all()]
    edges = [0, *(x for box in boxes for x in (box["x"], box["x"] + box["width"])), 390]
    assert (len(boxes), edges) == (labels, sorted(edges))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_names_the_cliff_and_marks_it(page, capsys):  # noqa: F811
    scores = (70, 71, 70, 50, 51, 50)
    runs = {f"{at}00-llama-8b-instruct-eval": run_of(f"s{at}", right(n)) for at, n in enumerate(scores, 1)}
    asked(capsys, *store(runs))
    page.goto(Path("history.html").absolute().as_uri())
    assert "The largest drop is at 400-llama-8b-instruct-eval" in page.inner_text("header")
    assert page.locator("text.x").all_text_contents() == ["100", "200", "300", "400", "500", "600"]
    [drop], circles = page.locator("line.drop").all(), page.locator("circle").all()
    assert [drop.get_attribute(end) for end in ("x1", "x2")] == [
        one.get_attribute("cx") for one in circles[2:4]
    ]
    key = page.inner_text("figcaption")
    marks = (
        "A dot is",
        "its bar",
        "A red step is",
        "The dashed band is",
        "400-llama-8b-instruct-eval (a real",
    )
    assert [mark for mark in marks if mark not in key] == []
    assert {"real", "p", "lost and won"} <= set(page.locator(".meanings dt").all_text_contents())
    for width in (390, 800, 1100, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
