"""Estimates and changes, as gates and reports word them."""

from pytest_modeleval import figures
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.estimates import Estimate
from pytest_modeleval.stats.intervals import Interval


def rate(estimate: Estimate, share: bool) -> str:
    """A value with its interval: `28.3% [18.5, 40.8]`."""
    return f"{figures.value(estimate.value, share)} {figures.bounds(estimate.interval, share)}"


def size(estimate: Estimate, share: bool) -> str:
    """The n behind a value: a share's denominator, or else the number of replies."""
    return str(round(estimate.size) if share else estimate.replies)


def rate_of(estimate: Estimate, share: bool) -> str:
    """`28.3% [18.5, 40.8], n = 60`."""
    return f"{rate(estimate, share)}, n = {size(estimate, share)}"


def as_shown(change: Change) -> tuple[float, Interval | None]:
    """A change and its interval, as shares of the baseline's value where the metric is read that way."""
    if not (change.relative and change.before):
        return change.delta, change.interval
    start = change.before.value
    if change.interval is None:
        return change.delta / start, None
    return change.delta / start, Interval(change.interval.low / start, change.interval.high / start)


def changed(change: Change, share: bool) -> str:
    """A change with its interval: in points, in percent of the baseline's value, or in the metric's unit."""
    text = figures.moved(*as_shown(change), share or change.relative)
    return text.replace(" ", "% ", 1) if change.relative else text


def part(amount: float, change: Change, share: bool) -> str:
    """An amount, such as a tolerance, in the unit that `change` is shown in."""
    if change.relative and change.before:
        return figures.value(amount / change.before.value, share=True)
    return figures.amount(amount, share)
