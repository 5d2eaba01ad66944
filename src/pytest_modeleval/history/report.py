"""What `modeleval history` prints, as text and as JSON, and its page.

`latest` is a run of the last checkpoint, whose settings are shown. `vary` has those that may differ.
"""

import shlex
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.comparison.schema import Comparison, Terms
from pytest_modeleval.history.bands import Band
from pytest_modeleval.history.series import Series
from pytest_modeleval.reports.data import JSON, estimate_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.plots import Chart, Shade, extent, point, scale_of
from pytest_modeleval.reports.settings import Setting, settings
from pytest_modeleval.reports.tables import SCORE_HEADING, Table, aligned
from pytest_modeleval.runs.schema import Run

MOST_LABELS = 8
"""On the axis of checkpoints."""
LONGEST_LABEL = 16


def lines(latest: Run, all_series: Sequence[Series], vary: Sequence[str]) -> list[str]:
    """Escaped, for a terminal."""
    output = [setting.line for setting in _settings(latest, vary)]
    for series in all_series:
        output += ["", *aligned(_table(series, heading=series.name), right=(2,))]
        output += [_band_line(name, band, series.share) for name, band in _bands(series).items()]
        output.append(_finding(series))
    output += ["", *_notes(latest, all_series)]
    return [plain(line) for line in output]


def data(series: Series) -> JSON:
    def band_data(band: Band) -> JSON:
        return {"half_width": band.reach, "outside": band.outside(series.move), "basis": band.basis}

    return {
        "suite": series.suite,
        "metric": series.metric,
        "lower_is_better": series.lower_is_better,
        "checkpoints": [
            {"runs": list(checkpoint.runs), **estimate_data(checkpoint.estimate, series.kind)}
            for checkpoint in series.checkpoints
        ],
        "move": series.move,
        "seed_band": band_data(series.seed_band),
        "step_band": band_data(series.step_band),
        "outside_both": series.outside_both,
    }


def page(latest: Run, all_series: Sequence[Series], vary: Sequence[str]) -> str:
    return fill(
        Path(__file__).with_name("history.html"),
        size=figures.count(len(all_series[0].checkpoints), "checkpoint") if all_series else "",
        findings=[(series.name, _finding(series)) for series in all_series],
        settings=_settings(latest, vary),
        charts=[_chart(series) for series in all_series],
        notes=_notes(latest, all_series),
    )


def _bands(series: Series) -> dict[str, Band]:
    """By their names, which are also their classes in page.css."""
    return {"seed-to-seed": series.seed_band, "step-to-step": series.step_band}


def _finding(series: Series) -> str:
    """Whether the latest move is larger than noise."""
    move = series.move
    if move is None and len(series.checkpoints) == 1:
        return "There is no latest move: these are runs of one checkpoint."
    if move is None:
        return "There is no latest move: it never applied in one."
    if move == 0:
        return "The latest checkpoint did not move."

    has_improved = move < 0 if series.lower_is_better else move > 0
    direction = "better" if has_improved else "worse"
    subject = f"The latest move, {figures.amount(abs(move), series.share)} for the {direction},"
    if series.seed_band.reach is None and series.step_band.reach is None:
        return f"{subject} cannot be held against noise: there is neither band."
    return f"{subject} is {_place_among_bands(series)}. {_conclusion(series, direction)}"


def _place_among_bands(series: Series) -> str:
    """For example, `inside the seed-to-seed band; there is no step-to-step band`."""
    sides, missing = {}, ""
    for name, band in _bands(series).items():
        if band.reach is None:
            missing += f"; there is no {name} band"
        else:
            sides[name] = "outside" if band.outside(series.move) else "inside"
    distinct_sides = set(sides.values())
    if not missing and len(distinct_sides) == 1:
        return f"{distinct_sides.pop()} both bands"
    return " and ".join(f"{side} the {name} band" for name, side in sides.items()) + missing


def _conclusion(series: Series, direction: str) -> str:
    # Each is None if its band is missing.
    outside_seeds = series.seed_band.outside(series.move)
    outside_steps = series.step_band.outside(series.move)
    if outside_seeds is False:
        return "It may be noise: sampling the same weights again moves the score as far."
    if outside_steps is False:
        return "It may be noise: earlier checkpoints moved as far from one to the next."
    if outside_seeds and outside_steps:
        return f"The checkpoint is {direction} by more than noise."
    if outside_seeds:
        return "It is more than sampling would explain."
    return "It is more than the earlier moves would explain."


def _band_line(name: str, band: Band, share: bool) -> str:
    if band.reach is None:
        return f"No {name} band: {band.basis}."
    return f"{name.capitalize()} band: ±{figures.amount(band.reach, share)}, {band.basis}."


def _table(series: Series, heading: str) -> Table:
    table = [[heading, SCORE_HEADING, "n"]]
    for checkpoint in series.checkpoints:
        label, estimate = checkpoint.name, checkpoint.estimate
        if len(checkpoint.runs) > 1:
            label += f" and {figures.count(len(checkpoint.runs) - 1, 'other seed')}"
        if estimate:
            table.append([label, phrases.rate(estimate, series.share), phrases.size(estimate, series.share)])
        else:
            table.append([label, "never applied", "0"])
    return table


def _settings(latest: Run, vary: Sequence[str]) -> list[Setting]:
    """A run's usual settings, with its model labelled as the latest of several."""
    usual = settings(Comparison(latest, terms=Terms(vary=tuple(vary))))
    return [Setting("latest" if label == "model" else label, text) for label, text in usual]


def _notes(latest: Run, all_series: Sequence[Series]) -> list[str]:
    notes = []
    for suite, metric, record in latest.manifest.metrics():
        if doubt := record.unchecked or record.trusted:
            notes.append(f"{suite}::{metric}: {doubt}")
    if len(all_series) > 1:
        notes.append(
            "Each metric stands by itself: the more there are, the likelier one leaves a band by chance."
        )
    if all_series and len(all_series[0].checkpoints) > 1:
        previous, last = all_series[0].checkpoints[-2:]
        command = shlex.join(["modeleval", "compare", previous.name, last.name])
        notes.append(f"Nothing was gated. For the paired test: {command}")
    return notes


def _chart(series: Series) -> Chart:
    checkpoints, band_edges = series.checkpoints, _band_edges(series)
    values = extent(checkpoint.estimate for checkpoint in checkpoints)
    for edges in band_edges.values():
        values += edges
    scale = scale_of(values or [0, 1], series.share)

    # Counting back from the latest checkpoint, which so always has a label.
    label_stride = ceil(len(checkpoints) / MOST_LABELS)
    points, x_ticks = [], []
    for position, checkpoint in enumerate(checkpoints):
        x = 100 * (position + 0.5) / len(checkpoints)
        if checkpoint.estimate:
            points.append(point(x, checkpoint.estimate, scale, checkpoint.name))
        if (len(checkpoints) - 1 - position) % label_stride == 0:
            x_ticks.append((x, _axis_label(checkpoint.name)))

    shades, notes = [], []
    for name, band in _bands(series).items():
        line = _band_line(name, band, series.share)
        if name in band_edges:
            low, high = band_edges[name]
            shades.append(Shade(name, line, scale.at(low), scale.at(high)))
        else:
            notes.append(line)

    return Chart(
        title=f"{series.name} (lower is better)" if series.lower_is_better else series.name,
        points=points,
        x_label="checkpoint",
        x_ticks=x_ticks,
        y_label=series.metric,
        y_ticks=scale.ticks(),
        table=_table(series, heading="checkpoint"),
        notes=notes,
        shades=shades,
    )


def _band_edges(series: Series) -> dict[str, tuple[float, float]]:
    """By name, the bands that can be drawn. They lie around the score at which the latest move began."""
    checkpoints = series.checkpoints
    start = checkpoints[-2] if len(checkpoints) > 1 else checkpoints[0]
    edges = {}
    for name, band in _bands(series).items():
        if start.estimate and band.reach:
            low, high = start.estimate.value - band.reach, start.estimate.value + band.reach
            if series.share:
                low, high = max(0.0, low), min(1.0, high)
            edges[name] = (low, high)
    return edges


def _axis_label(folder: str) -> str:
    """A long name keeps its end, where checkpoints' names differ."""
    name = folder.removeprefix("runs/")
    if len(name) <= LONGEST_LABEL:
        return name
    kept = LONGEST_LABEL - len("...")
    return "..." + name[-kept:]
