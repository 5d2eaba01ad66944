"""The page of a choice: the advice, a plot of quality against cost, and a line for each run.

The plot's bars are not each run's own interval. Those overlap even where the paired test is sure, since all
runs meet the same hard items. A bar shows how far behind the best a run could be, measured down from the top
score. So it reaches the top's line just where the run cannot be told apart from the top.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.choosing import advice, report
from pytest_modeleval.choosing.choice import Choice, Standing
from pytest_modeleval.choosing.usage import REPLIES_PRICED, Cost
from pytest_modeleval.errors import some
from pytest_modeleval.gates.report import WHOLE_RUN
from pytest_modeleval.reports.html.page import fill
from pytest_modeleval.reports.html.plots import Mark, Scale, Ticks, scale_of
from pytest_modeleval.reports.meanings import Meaning, metric_meaning
from pytest_modeleval.reports.settings import Setting, settings
from pytest_modeleval.stats.intervals import Interval

LOG_SCALE_FROM = 10
"""Costs go on a log scale where the dearest is over so many times the cheapest."""
_WORDS = re.compile(r"[^\W_]+|[\W_]+")


class Kind(NamedTuple):
    """How a run stands, which decides its colour."""

    style: str
    """Its class in choice.css."""
    label: str
    meaning: str


PICKED = Kind("picked", "our pick", "The run that this page advises, for the reasons at the top.")
LEVEL = Kind(
    "level",
    "may be the best",
    "It is the top scorer, or these items cannot tell it from that one, which does not make it equal.",
)
WEAK = Kind(
    "weak", "weak spot", "It is close overall, but clearly worse than a rival on one metric or topic."
)
BEHIND = Kind("behind", "worse", "It scored below the top scorer by more than chance would explain.")
BARRED = Kind("barred", "fails a gate", "It fails a check that a release must pass, whatever its score.")


@dataclass(frozen=True, kw_only=True)
class _Line:
    """One run, as the template shows it."""

    standing: Standing
    name: Sequence[tuple[str, bool]]
    """Its pieces, each with whether it sets this name apart from the others."""
    kind: Kind
    remarks: Sequence[str]
    score: str
    shortfall: str
    cost: str
    latency: str
    ties: str
    by_metric: Sequence[str]
    settings: Sequence[Setting]
    quality: Mark
    price: Mark | None = None


def page(choice: Choice) -> str:
    lines: list[_Line] = []
    quality_ticks: Ticks = []
    cost_ticks: Ticks = []
    top_line, is_log = None, False
    if choice.standings:
        heights = {name: _height(choice, standing) for name, standing in choice.standings.items()}
        scale = scale_of(
            [end for value, bar in heights.values() for end in (value, *(bar or ()))], share=True
        )
        quality_ticks = scale.ticks() if _shows_scores(choice) else scale.ticks(signed=True, unit="")
        top_line = scale.at(heights[choice.top.name][0]) if choice.top else None
        for standing, name in zip(choice.standings.values(), in_pieces(list(heights)), strict=True):
            lines.append(_line(choice, standing, name, scale.mark(*heights[standing.name])))
        if costs := [line.standing.usage.cost for line in lines if line.standing.usage.cost]:
            axis = _CostAxis.of(costs)
            cost_ticks, is_log = axis.ticks(), axis.is_log
            lines = [replace(line, price=axis.mark(line.standing.usage.cost)) for line in lines]

    return fill(
        Path(__file__).with_name("choice.html"),
        own_style=Path(__file__).with_name("choice.css"),
        headline=advice.headline(choice),
        tone=_tone(choice),
        size=f"{figures.count(len(lines), 'run')} on {figures.count(choice.field.items, 'item')}",
        reasons=advice.reasons(choice),
        caveats=list(advice.caveats(choice)),
        lines=lines,
        # Later marks cover earlier ones.
        dots=sorted((line for line in reversed(lines) if line.price), key=lambda line: line.kind is PICKED),
        kinds=[
            kind for kind in (PICKED, LEVEL, WEAK, BEHIND, BARRED) if any(one.kind is kind for one in lines)
        ],
        quality_label="score" if _shows_scores(choice) else "points better than the baseline",
        quality_ticks=quality_ticks,
        top_line=top_line,
        cost_label=f"cost of {REPLIES_PRICED:,} replies" + (" (log scale)" if is_log else ""),
        cost_ticks=cost_ticks,
        has_cost_bars=any(map(_has_cost_bar, lines)),
        replies_priced=f"{REPLIES_PRICED:,}",
        score_meaning=_score_meaning(choice),
        margin=advice.points(choice.margin),
        metrics=choice.field.metrics,
        metric_meanings=_metric_meanings(choice),
    )


def in_pieces(names: Sequence[str]) -> list[list[tuple[str, bool]]]:
    """Each name's pieces, and whether each is a word that at most half of the names have."""
    all_pieces = [_WORDS.findall(name) for name in names]
    names_with = Counter(piece for pieces in all_pieces for piece in set(pieces))
    return [
        [(piece, piece.isalnum() and 2 * names_with[piece] <= len(names)) for piece in pieces]
        for pieces in all_pieces
    ]


def _tone(choice: Choice) -> str:
    """The class in page.css that colours the heading."""
    if choice.pick is None:
        return "fail"
    return "inconclusive" if choice.certainty == "not sure" or choice.pick.weak_spots else "pass"


def _shows_scores(choice: Choice) -> bool:
    """Whether the axis of quality can show the scores themselves, with higher being better."""
    metrics = choice.field.metrics
    if len(metrics) == 1 and (metrics[0].record.lower_is_better or not metrics[0].in_percent):
        return False
    return choice.baseline_score is not None


def _height(choice: Choice, standing: Standing) -> tuple[float, Interval | None]:
    """Where a run's dot and its bar lie on the axis of quality."""
    origin = choice.baseline_score if choice.baseline_score and _shows_scores(choice) else 0.0
    value, top = origin + standing.gain, choice.top
    if top is None:
        return value, None
    reach_up = 0.0
    if standing.name != top.name:
        gap = choice.gaps[standing.name, top.name]
        # The bounds of a real gap may end just at zero, where the bar would seem to say "may be the best".
        reach_up = gap.interval.high if gap.is_real and gap.bounds.high == 0 else gap.bounds.high
    if standing.is_allowed:
        # Nothing is ahead of the best.
        reach_up = min(reach_up, 0.0)
    line = origin + top.gain
    return value, Interval(min(value, line - standing.shortfall), max(value, line + reach_up))


def _kind(choice: Choice, standing: Standing) -> Kind:
    if not standing.is_allowed:
        return BARRED
    if choice.pick and standing.name == choice.pick.name:
        return PICKED
    if standing.weak_spots:
        return WEAK
    return LEVEL if choice.is_level_with_top(standing) else BEHIND


def _line(choice: Choice, standing: Standing, name: Sequence[tuple[str, bool]], quality: Mark) -> _Line:
    remarks = []
    if standing.name == choice.baseline:
        remarks.append("This is the baseline.")
    failed = [gate for gate in standing.decision.gates if not gate.passed]
    # The figure of the gate `whole run` is of the metrics that moved, and would seem to contradict the score.
    failures = [f"Fails {gate.name}: {gate.finding}" for gate in failed if gate.title != WHOLE_RUN]
    if failed:
        remarks.append(
            figures.first(failures, limit=2) or "Fails, as its metrics together are below the baseline's."
        )
    if standing.weak_spots:
        remarks.append(advice.weaknesses(standing))

    score = report.score_text(choice, standing)
    if len(choice.field.metrics) > 1 and choice.baseline_score is None:
        score = figures.number(standing.gain, share=True, sign="+" if standing.gain else "")

    by_metric = []
    for metric, value in zip(choice.field.metrics, standing.estimates, strict=True):
        by_metric.append(phrases.rate(value, metric.in_percent) if value else "never applied")
    return _Line(
        standing=standing,
        name=name,
        kind=_kind(choice, standing),
        remarks=remarks,
        score=score,
        shortfall=f"{advice.points(standing.shortfall)} behind" if standing.shortfall else "not behind",
        cost=report.cost_text(standing),
        latency=report.latency_text(standing),
        ties=_ties(choice, standing),
        by_metric=by_metric,
        settings=settings(standing.decision.leading_report.comparison),
        quality=quality,
    )


def _ties(choice: Choice, standing: Standing) -> str:
    """`rank 2` or `ranks 1-3`. It is empty if the run can be told apart from every other."""
    if not standing.level_with:
        return ""
    noun = "rank" if len(standing.level_with) == 1 else "ranks"
    return f"{noun} {report.ranks_level_with(choice, standing)}"


def _has_cost_bar(line: _Line) -> bool:
    interval = line.price.interval if line.price else None
    return interval is not None and interval[0] != interval[1]


def _metric_meanings(choice: Choice) -> list[Meaning]:
    meanings = {}
    records = {metric.name: metric.record for metric in choice.field.metrics}
    for standing in choice.standings.values():
        for row in standing.decision.leading_report.metrics:
            if row.category is None and row.name in records:
                meanings[row.name] = metric_meaning(row, records[row.name])
    # Many suites often share one scorer, and then one sentence.
    names_by_meaning: dict[str, list[str]] = {}
    for name, meaning in meanings.items():
        names_by_meaning.setdefault(meaning, []).append(name)
    return [(some(names), meaning) for meaning, names in names_by_meaning.items()]


def _score_meaning(choice: Choice) -> str:
    metrics = choice.field.metrics
    if len(metrics) == 1:
        direction = "lower" if metrics[0].record.lower_is_better else "higher"
        return f"The value of {metrics[0].name}, in which {direction} is better."
    if choice.baseline_score is None:
        return "The mean gain over the baseline in points, since these metrics have no common scale."
    return (
        f"The mean of {len(metrics)} metrics over their items, each from 0% at its worst to 100% at its best."
    )


@dataclass(frozen=True)
class _CostAxis:
    scale: Scale
    """Of the costs or, if `is_log`, of their logarithms."""
    is_log: bool

    @classmethod
    def of(cls, costs: Sequence[Cost]) -> "_CostAxis":
        values = [cost.value for cost in costs]
        ends = [end for cost in costs for end in (cost.value, *(cost.interval or ()))]
        if min(ends) > 0 and max(values) > LOG_SCALE_FROM * min(values):
            return cls(
                Scale(floor(log10(min(ends))), ceil(log10(max(ends))), step=1, share=False), is_log=True
            )
        return cls(scale_of([0, *ends], share=False), is_log=False)

    def mark(self, cost: Cost | None) -> Mark | None:
        if cost is None:
            return None
        if not self.is_log:
            return self.scale.mark(cost.value, cost.interval)
        interval = Interval(*map(log10, cost.interval)) if cost.interval else None
        return self.scale.mark(log10(cost.value), interval)

    def ticks(self) -> Ticks:
        if not self.is_log:
            return self.scale.ticks()
        powers = range(self.scale.first, self.scale.last + 1)
        return [(self.scale.at(power), f"{10.0**power:g}") for power in powers]
