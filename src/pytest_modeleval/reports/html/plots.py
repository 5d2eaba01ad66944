"""Where things go in a plot. Every position is a percentage, from the left or from the bottom."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Estimate
from pytest_modeleval.reports.tables import Table
from pytest_modeleval.stats.intervals import Interval

Ticks = Sequence[tuple[float, str]]
MOST_STEPS = 6
NARROWEST = 1e-9


@dataclass(frozen=True)
class Mark:
    at: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Scale:
    first: int
    last: int
    step: float
    share: bool

    def at(self, value: float) -> float:
        return 100 * (value / self.step - self.first) / (self.last - self.first)

    def mark(self, value: float, interval: Interval | None) -> Mark:
        return Mark(self.at(value), (self.at(interval.low), self.at(interval.high)) if interval else None)

    def ticks(self, sign: str = "", unit: str = "%") -> Ticks:
        values = [index * self.step for index in range(self.first, self.last + 1)]
        factor, unit = (100, unit) if self.share else (1, "")
        return [(self.at(v), f"{factor * v:{sign if v else ''}.10g}{unit}") for v in values]


def scale_of(values: Iterable[float], share: bool) -> Scale:
    """Round steps that cover `values`."""
    listed = list(values)
    low, high = min(listed), max(listed)
    span = high - low if high - low > NARROWEST * max(abs(low), abs(high), NARROWEST) else abs(high)
    span = span if span > NARROWEST**2 else 1
    power = 10.0 ** floor(log10(span / MOST_STEPS))
    step = next(power * size for size in (1, 2, 5, 10) if span / (power * size) <= MOST_STEPS + NARROWEST)
    first = floor(low / step + NARROWEST)
    return Scale(first, max(first + 1, ceil(high / step - NARROWEST)), step, share)


def extent(found: Estimate) -> list[float]:
    return [found.value, *(found.interval or ())]


@dataclass(frozen=True)
class Point:
    x: float
    y: Mark
    title: str


def point(x: float, found: Estimate, scale: Scale, label: str) -> Point:
    title = f"{label}: {phrases.rate_of(found, scale.share)}"
    return Point(x, scale.mark(found.value, found.interval), title)


@dataclass(frozen=True)
class Shade:
    """A band across the plot."""

    name: str
    label: str
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    title: str
    points: Sequence[Point]
    x_label: str
    x_ticks: Ticks
    y_label: str
    y_ticks: Ticks
    table: Table
    """The same figures in words, headings first."""
    notes: Sequence[str] = ()
    shades: Sequence[Shade] = ()
    diagonal: bool = False
