"""What `modeleval history` prints, and its page."""

import shlex
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.comparison.schema import Comparison, Terms
from pytest_modeleval.history.series import Band, Series
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.data import JSON, estimate_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.plots import Chart, Shade, extent, point, scale_of
from pytest_modeleval.reports.tables import SCORE_HEADING, Table, aligned
from pytest_modeleval.runs.schema import Run

MOST_LABELS = 8
LONGEST_LABEL = 16


def _bands(series: Series) -> dict[str, Band]:
    return {"seed-to-seed": series.seed_band, "step-to-step": series.step_band}


def _name(series: Series) -> str:
    return f"{series.suite}::{series.metric}"


def finding(series: Series) -> str:
    move = series.move
    if move is None:
        why = (
            "these are runs of one checkpoint" if len(series.checkpoints) == 1 else "it never applied in one"
        )
        return f"There is no latest move: {why}."
    if not move:
        return "The latest checkpoint did not move."
    way = "better" if (move < 0) == series.lower_is_better else "worse"
    what = f"The latest move, {figures.amount(abs(move), series.share)} for the {way},"
    outside = {name: band.outside(move) for name, band in _bands(series).items()}
    known = {name: side for name, side in outside.items() if side is not None}
    if not known:
        return f"{what} cannot be held against noise: there is neither band."
    if len(known) == 2 and len({*known.values()}) == 1:
        where = f"{'outside' if series.outside_both else 'inside'} both bands"
    else:
        where = " and ".join(
            f"{'outside' if out else 'inside'} the {name} band" for name, out in known.items()
        )
    lacking = "".join(f"; there is no {name} band" for name in outside if name not in known)
    return f"{what} is {where}{lacking}. {_conclusion(series, way)}"


def _conclusion(series: Series, way: str) -> str:
    outside_seeds, outside_steps = (band.outside(series.move) for band in _bands(series).values())
    if outside_seeds is False:
        return "It may be noise: sampling the same weights again moves the score as far."
    if outside_steps is False:
        return "It may be noise: earlier checkpoints moved as far from one to the next."
    if outside_seeds and outside_steps:
        return f"The checkpoint is {way} by more than noise."
    return f"It is more than {'sampling' if outside_seeds else 'the earlier moves'} would explain."


def _band_line(name: str, band: Band, share: bool) -> str:
    if band.reach is None:
        return f"No {name} band: {band.basis}."
    return f"{name.capitalize()} band: ±{figures.amount(band.reach, share)}, {band.basis}."


def _table(series: Series, heading: str) -> Table:
    table = [[heading, SCORE_HEADING, "n"]]
    for each in series.checkpoints:
        found, more = each.estimate, len(each.runs) - 1
        label = each.runs[0] + (f" and {figures.count(more, 'other seed')}" if more else "")
        if found:
            table.append([label, phrases.rate(found, series.share), phrases.size(found, series.share)])
        else:
            table.append([label, "never applied", "0"])
    return table


def _settings(latest: Run, vary: Sequence[str]) -> list[tuple[str, str]]:
    lines = settings(Comparison(latest, terms=Terms(vary=tuple(vary))))
    return [("latest" if label == "model" else label, text) for label, text in lines]


def _notes(latest: Run, found: Sequence[Series]) -> list[str]:
    notes = [
        f"{name}::{metric}: {record.unchecked}"
        for name, suite in latest.manifest.suites.items()
        for metric, record in suite.metrics.items()
        if record.unchecked
    ]
    if len(found) > 1:
        notes.append(
            "Each metric stands by itself: the more there are, the likelier one leaves a band by chance."
        )
    if found and len(found[0].checkpoints) > 1:
        command = shlex.join(["modeleval", "compare", *(each.runs[0] for each in found[0].checkpoints[-2:])])
        notes.append(f"Nothing was gated. For the paired test: {command}")
    return notes


def lines(latest: Run, found: Sequence[Series], vary: Sequence[str]) -> list[str]:
    said = [f"{label:<9} {text}" for label, text in _settings(latest, vary)]
    for series in found:
        said += ["", *aligned(_table(series, _name(series)), right=(2,))]
        said += [*(_band_line(*pair, series.share) for pair in _bands(series).items()), finding(series)]
    return [plain(line) for line in [*said, "", *_notes(latest, found)]]


def data(series: Series) -> JSON:
    def band(found: Band) -> JSON:
        return {"half_width": found.reach, "outside": found.outside(series.move), "basis": found.basis}

    return {
        "suite": series.suite,
        "metric": series.metric,
        "lower_is_better": series.lower_is_better,
        "checkpoints": [
            {"runs": list(each.runs), **estimate_data(each.estimate, series.kind)}
            for each in series.checkpoints
        ],
        "move": series.move,
        "seed_band": band(series.seed_band),
        "step_band": band(series.step_band),
        "outside_both": series.outside_both,
    }


def page(latest: Run, found: Sequence[Series], vary: Sequence[str]) -> str:
    return fill(
        Path(__file__).with_name("history.html"),
        size=figures.count(len(found[0].checkpoints), "checkpoint") if found else "",
        findings=[(_name(series), finding(series)) for series in found],
        settings=_settings(latest, vary),
        charts=[_chart(series) for series in found],
        notes=_notes(latest, found),
    )


def _chart(series: Series) -> Chart:
    """The plot of a series. Its bands lie around the last checkpoint but one, where the latest move began."""
    points, bands = series.checkpoints, _bands(series)
    start = points[-2:][0].estimate
    edges = {
        name: (start.value - band.reach, start.value + band.reach)
        for name, band in bands.items()
        if start and band.reach
    }
    if series.share:
        edges = {name: (max(0.0, low), min(1.0, high)) for name, (low, high) in edges.items()}
    values = [value for each in points if each.estimate for value in extent(each.estimate)]
    scale = scale_of([*values, *(edge for pair in edges.values() for edge in pair)] or [0, 1], series.share)
    placed = [(100 * (at + 0.5) / len(points), each) for at, each in enumerate(points)]
    labelled = placed[:: -ceil(len(points) / MOST_LABELS)]
    said = {name: _band_line(name, band, series.share) for name, band in bands.items()}
    return Chart(
        _name(series) + (" (lower is better)" if series.lower_is_better else ""),
        [point(x, each.estimate, scale, each.runs[0]) for x, each in placed if each.estimate],
        "checkpoint",
        [(x, _short(each.runs[0])) for x, each in reversed(labelled)],
        series.metric,
        scale.ticks(),
        _table(series, "checkpoint"),
        notes=[line for name, line in said.items() if name not in edges],
        shades=[
            Shade(name, said[name], scale.at(low), scale.at(high)) for name, (low, high) in edges.items()
        ],
    )


def _short(folder: str) -> str:
    """A run's label on the axis. It keeps the end, where checkpoints' names differ."""
    name = folder.removeprefix("runs/")
    return name if len(name) <= LONGEST_LABEL else "..." + name[3 - LONGEST_LABEL :]
