"""What `modeleval history` prints, as text and as JSON, and its page."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.comparison.schema import Comparison, Terms
from pytest_modeleval.errors import some
from pytest_modeleval.gates.report import WHOLE_RUN
from pytest_modeleval.history import findings
from pytest_modeleval.history.bands import Band
from pytest_modeleval.history.labels import axis_labels
from pytest_modeleval.history.series import Series
from pytest_modeleval.history.trends import APPLYING, Leg, Trend
from pytest_modeleval.reports import meanings
from pytest_modeleval.reports.data import JSON, estimate_data, interval_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.html.key import Entry
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.plots import Chart, Shade, extent, point, scale_of
from pytest_modeleval.reports.settings import Setting, settings
from pytest_modeleval.reports.tables import SCORE_HEADING, Table, aligned
from pytest_modeleval.runs.schema import Run

MOST_LABELS = 8
"""On the axis of checkpoints."""
DOTS_AND_BARS = "A dot is a checkpoint's score, and its bar the range that the true score likely lies in."
BAND_MEANINGS = {
    "seed-to-seed": "The shaded band is where the last dot would lie if only the sampling had changed.",
    "step-to-step": "The dashed band is where the last dot would lie after a step like the earlier ones.",
}


@dataclass(frozen=True)
class History:
    latest: Run
    """A run of the last checkpoint, whose settings are shown."""
    all_series: Sequence[Series]
    trends: Mapping[str, Trend]
    vary: Sequence[str]
    """The settings that may differ."""
    left_out: Mapping[str, str]
    """The runs that ended early, with why."""


class _Finding(NamedTuple):
    name: str
    sentences: list[str]
    is_bad: bool
    """It has a real decline or a real drop."""


def lines(history: History) -> list[str]:
    """Escaped, for a terminal."""
    output = [setting.line for setting in _settings(history)]
    for series in history.all_series:
        output += ["", *aligned(_table(series, heading=series.name), right=(2,))]
        output += [findings.of_band(*named, series.share) for named in findings.bands_of(series).items()]
        output += _sentences(series, history)
        output += _under_own_name(series.name + APPLYING, history)
    output += [*_under_own_name(WHOLE_RUN, history), "", *_left_out(history), *_notes(history)]
    return [plain(line) for line in output]


def _under_own_name(name: str, history: History) -> list[str]:
    """The lines of a trend that has no table, if there is one by this name."""
    trend = history.trends.get(name)
    return ["", name, *findings.of_trend(trend)] if trend else []


def _sentences(series: Series, history: History) -> list[str]:
    trend = history.trends.get(series.name)
    sentences = findings.of_trend(trend) if trend else []
    if series.is_timed:
        sentences.append("Times are not tested, since the load on a machine moves them all together.")
    return [*sentences, findings.of_latest_move(series, trend)]


def data(history: History) -> JSON:
    return {
        "metrics": [_series_data(series, history.trends) for series in history.all_series],
        "whole_run": _trend_data(history.trends.get(WHOLE_RUN)),
        "left_out": [{"run": name, "why": why} for name, why in history.left_out.items()],
    }


def _series_data(series: Series, trends: Mapping[str, Trend]) -> JSON:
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
        "items_left_out": series.items_left_out,
        "trend": _trend_data(trends.get(series.name)),
        "applies": _trend_data(trends.get(series.name + APPLYING)),
        "move": series.move,
        "seed_band": band_data(series.seed_band),
        "step_band": band_data(series.step_band),
        "outside_both": series.outside_both,
    }


def _trend_data(trend: Trend | None) -> JSON | None:
    if trend is None:
        return None
    largest = trend.largest_drop
    return {
        "overall": _leg_data(trend.overall),
        "largest_drop": _leg_data(largest) if largest else None,
        "steps": [_leg_data(step) for step in trend.steps],
        "categories": {name: _trend_data(category) for name, category in trend.categories.items()},
    }


def _leg_data(leg: Leg) -> JSON:
    change = leg.change
    return {
        "from": leg.before,
        "to": leg.after,
        "verdict": change.verdict,
        "delta": change.delta,
        **interval_data(change.interval),
        "lost": change.lost,
        "won": change.won,
        "n": change.n,
        "p": change.p,
        "adjusted_p": change.adjusted_p,
        "tests": change.tests,
        "alpha": change.alpha,
    }


def page(history: History) -> str:
    all_series = history.all_series
    return fill(
        Path(__file__).with_name("history.html"),
        own_style=Path(__file__).with_name("history.css"),
        label_size=_label_size(all_series[0]) if all_series else "",
        size=figures.count(len(all_series[0].checkpoints), "checkpoint") if all_series else "",
        left_out=_left_out(history),
        findings=_findings(history),
        settings=_settings(history),
        charts=[_chart(series, history.trends.get(series.name)) for series in all_series],
        entries=_key(history),
        notes=_notes(history),
    )


def _label_size(series: Series) -> str:
    """The class in history.css that says how narrow a plot has room for all its labels."""
    longest = max(map(len, axis_labels([checkpoint.name for checkpoint in series.checkpoints])))
    if longest <= 4:
        return "tiny-labels"
    return "short-labels" if longest <= 10 else "long-labels"


def _findings(history: History) -> list[_Finding]:
    """Those with a real decline or drop come first."""
    sentences = {name: findings.of_trend(trend) for name, trend in history.trends.items()}
    sentences |= {series.name: _sentences(series, history) for series in history.all_series}
    bad = {
        name
        for name, trend in history.trends.items()
        if any(part.real_falls for part in trend.with_categories())
    }
    listed = [_Finding(name, sentences[name], name in bad) for name in sentences]
    return sorted(listed, key=lambda finding: not finding.is_bad)


def _key(history: History) -> list[Entry]:
    """What the words and figures of the findings mean."""
    key = [
        Entry("real", "Chance would seldom explain it, even among this many steps, metrics and categories."),
        Entry("-3.0 [-5.1, +0.4]", "A change, in points for a rate, and where the true one likely lies."),
        Entry("lost and won", "How many replies scored worse than at the earlier checkpoint, and better."),
        Entry("p", meanings.TERMS["p"]),
        Entry("band", "How far noise alone moves the score in 19 steps of 20, as each plot below explains."),
    ]
    if WHOLE_RUN in history.trends:
        key.insert(0, Entry(WHOLE_RUN, meanings.WHOLE_RUN))
    return key


def _left_out(history: History) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, why in history.left_out.items():
        names_by_reason.setdefault(why, []).append(name)
    return [
        f"Left out, with only a sample of the items: {some(names, MOST_LABELS)}, which {why}."
        for why, names in names_by_reason.items()
    ]


def _table(series: Series, heading: str) -> Table:
    table = [[heading, SCORE_HEADING, "n"]]
    for checkpoint in series.checkpoints:
        label, estimate = checkpoint.name, checkpoint.estimate
        if len(checkpoint.runs) > 1:
            label += f" and {figures.count(len(checkpoint.runs) - 1, 'other seed')}"
        if estimate:
            table.append([label, phrases.rate(estimate, series.share), phrases.size(estimate, series.share)])
        else:
            table.append([label, "never applied" if checkpoint.draws else "not run", "0"])
    return table


def _settings(history: History) -> list[Setting]:
    """A run's usual settings, with its model labelled as the latest of several."""
    usual = settings(Comparison(history.latest, terms=Terms(vary=tuple(history.vary))))
    return [Setting("latest" if label == "model" else label, text) for label, text in usual]


def _notes(history: History) -> list[str]:
    notes = []
    for suite, metric, record in history.latest.manifest.metrics():
        if doubt := record.unchecked or record.trusted:
            notes.append(f"{suite}::{metric}: {doubt}")
        if record.needs_baseline:
            notes.append(f"{suite}::{metric} is left out: each run measured it against its own baseline.")
    for suite, count in {series.suite: series.items_left_out for series in history.all_series}.items():
        if count:
            notes.append(
                f"{suite}: the scores leave out {figures.count(count, 'item')} that an earlier run lacks. "
                "Each test has all the items of its two runs."
            )
    if len(history.all_series) > 1:
        notes.append(
            "The paired tests allow for the number of metrics. The bands do not: the more metrics there are, "
            "the likelier one leaves a band by chance."
        )
    if leg := _leg_to_look_into(history):
        command = shlex.join(["modeleval", "compare", leg.before, leg.after])
        notes.append(f"Nothing was gated. For the gates, and what was lost: {command}")
    return notes


def _leg_to_look_into(history: History) -> Leg | None:
    """The surest drop in one step, else the surest decline, else the latest step."""
    trends = [part for trend in history.trends.values() for part in trend.with_categories()]
    drops = [step for trend in trends for step in trend.real_drops]
    declines = [trend.overall for trend in trends if trend.overall.is_real_drop]
    if drops or declines:
        return min(drops or declines, key=lambda leg: leg.change.p_worse)
    return max((step for trend in trends for step in trend.steps), key=lambda leg: leg.span, default=None)


def _chart(series: Series, trend: Trend | None) -> Chart:
    checkpoints, band_edges = series.checkpoints, _band_edges(series)
    values = extent(checkpoint.estimate for checkpoint in checkpoints)
    for edges in band_edges.values():
        values += edges
    scale = scale_of(values or [0, 1], series.share)
    labels = axis_labels([checkpoint.name for checkpoint in checkpoints])
    parts = trend.with_categories() if trend else []
    real_drops = {step.after for part in parts for step in part.real_drops}

    # Counting back from the latest checkpoint, which so always has a label.
    label_stride = ceil(len(checkpoints) / MOST_LABELS)
    points, x_ticks = [], []
    for position, checkpoint in enumerate(checkpoints):
        x = 100 * (position + 0.5) / len(checkpoints)
        if checkpoint.estimate:
            plotted = point(x, checkpoint.estimate, scale, checkpoint.name)
            points.append(replace(plotted, is_drop=checkpoint.name in real_drops))
        if (len(checkpoints) - 1 - position) % label_stride == 0:
            x_ticks.append((x, labels[position]))

    shades, notes = [], [DOTS_AND_BARS]
    if real_drops:
        notes.append(
            "A red step is a drop that chance does not explain, in the metric or in a category of it."
        )
    for name, band in findings.bands_of(series).items():
        line = findings.of_band(name, band, series.share)
        if name in band_edges:
            low, high = band_edges[name]
            shades.append(Shade(name, line, scale.at(low), scale.at(high)))
            notes.append(BAND_MEANINGS[name])
        else:
            notes.append(line)

    return Chart(
        title=f"{series.name} (lower is better)" if series.lower_is_better else series.name,
        points=points,
        x_label="checkpoint",
        x_ticks=x_ticks,
        y_label=series.metric,
        y_ticks=scale.ticks(),
        table=_table_under_plot(series, labels, real_drops),
        notes=notes,
        shades=shades,
    )


def _table_under_plot(series: Series, labels: Sequence[str], real_drops: Collection[str]) -> Table:
    """It names the red steps too, and gives the labels of the axis if they are only numbers."""
    headings, *rows = _table(series, heading="checkpoint")
    are_numbered = labels == [str(number) for number in range(1, len(labels) + 1)]
    for row, label, checkpoint in zip(rows, labels, series.checkpoints, strict=True):
        if are_numbered:
            row[0] = f"{label}: {row[0]}"
        if checkpoint.name in real_drops:
            row[0] += " (a real drop)"
    return [headings, *rows]


def _band_edges(series: Series) -> dict[str, tuple[float, float]]:
    """By name, the bands that can be drawn. They lie around the score at which the latest move began."""
    checkpoints = series.checkpoints
    start = checkpoints[-2] if len(checkpoints) > 1 else checkpoints[0]
    edges = {}
    for name, band in findings.bands_of(series).items():
        if start.estimate and band.reach:
            low, high = start.estimate.value - band.reach, start.estimate.value + band.reach
            if series.share:
                low, high = max(0.0, low), min(1.0, high)
            edges[name] = (low, high)
    return edges
