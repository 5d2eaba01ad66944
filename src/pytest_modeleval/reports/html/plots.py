"""Where things go in a plot. Every position is a percentage, from the left or from the bottom.

The templates draw these as SVG, which then fits any width without a script.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Estimate
from pytest_modeleval.reports.tables import Table
from pytest_modeleval.stats.intervals import Interval

Ticks = Sequence[tuple[float, str]]
"""The position and the label of each tick on an axis."""

MOST_STEPS = 6
"""The values span at most this many. Rounding both ends outwards may add one."""
ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class Mark:
    """The positions of a value and of its interval's ends."""

    at: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Scale:
    """An axis that runs from `first * step` to `last * step`, with a tick at every step."""

    first: int
    last: int
    step: float
    share: bool
    """Its values are shares, and are labelled in hundredths."""

    def at(self, value: float) -> float:
        return 100 * (value / self.step - self.first) / (self.last - self.first)

    def mark(self, value: float, interval: Interval | None) -> Mark:
        ends = (self.at(interval.low), self.at(interval.high)) if interval else None
        return Mark(self.at(value), ends)

    def ticks(self, *, signed: bool = False, unit: str = "%") -> Ticks:
        """If `signed`, values above zero have a plus. Only shares are given the `unit`."""
        ticks = []
        for steps in range(self.first, self.last + 1):
            value = steps * self.step
            sign = "+" if signed and value else ""
            label = f"{100 * value:{sign}.10g}{unit}" if self.share else f"{value:{sign}.10g}"
            ticks.append((self.at(value), label))
        return ticks


def scale_of(values: Iterable[float], share: bool) -> Scale:
    """The scale that covers `values` in a few round steps: 1, 2 or 5 times a power of ten."""
    all_values = list(values)
    low, high = min(all_values), max(all_values)
    span = high - low
    if span <= ROUNDING_ERROR * max(abs(low), abs(high), ROUNDING_ERROR):
        # There is really one value, so its size sets the step.
        span = abs(high)
    if span <= ROUNDING_ERROR**2:
        span = 1

    power = 10.0 ** floor(log10(span / MOST_STEPS))
    round_steps = [power * multiple for multiple in (1, 2, 5, 10)]
    step = next(step for step in round_steps if span / step <= MOST_STEPS + ROUNDING_ERROR)
    first = floor(low / step + ROUNDING_ERROR)
    last = ceil(high / step - ROUNDING_ERROR)
    return Scale(first, max(first + 1, last), step, share)


def extent(estimates: Iterable[Estimate | None]) -> list[float]:
    """The values that a scale must cover to show these estimates with their intervals."""
    values = []
    for estimate in estimates:
        if estimate:
            values += [estimate.value, *(estimate.interval or ())]
    return values


@dataclass(frozen=True)
class Point:
    x: float
    y: Mark
    title: str
    """Shown under the pointer."""
    is_drop: bool = False
    """The line that leads to it is marked as a real drop."""


def point(x: float, estimate: Estimate, scale: Scale, label: str) -> Point:
    title = f"{label}: {phrases.rate_of(estimate, scale.share)}"
    return Point(x, scale.mark(estimate.value, estimate.interval), title)


@dataclass(frozen=True)
class Shade:
    """A band across the plot."""

    name: str
    """Its class in page.css."""
    label: str
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Chart:
    """What the macro `figure` in parts.html draws."""

    title: str
    points: Sequence[Point]
    x_label: str
    x_ticks: Ticks
    y_label: str
    y_ticks: Ticks
    table: Table
    """The same figures in words."""
    notes: Sequence[str] = ()
    shades: Sequence[Shade] = ()
    diagonal: bool = False
    """Draws the line y = x, in place of one that joins the points."""
