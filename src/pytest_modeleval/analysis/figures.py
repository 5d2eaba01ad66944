"""Numbers as gates and reports word them."""

from collections.abc import Iterable

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.estimates import Estimate
from pytest_modeleval.stats.intervals import Interval


def number(value: float, share: bool, sign: str = "") -> str:
    """A share in percent. Rounding never turns a few into none, or most into all."""
    if not share:
        return format(value + 0.0, sign + (".0f" if 1000 <= abs(value) < 1e12 else ".4g"))
    percent = 100 * value + 0.0
    digits = next((d for d in range(1, 6) if round(abs(percent), d) not in (0, 100)), 1)
    return f"{percent:{sign}.{digits}f}"


def bounds(interval: Interval | None, share: bool, sign: str = "") -> str:
    if interval is None:
        return "[no interval]"
    return f"[{number(interval.low, share, sign)}, {number(interval.high, share, sign)}]"


def rate(found: Estimate, share: bool) -> str:
    return f"{number(found.value, share)}{'%' if share else ''} {bounds(found.interval, share)}"


def size(found: Estimate, share: bool) -> str:
    return str(round(found.size) if share else found.replies)


def rate_of(found: Estimate, share: bool) -> str:
    return f"{rate(found, share)}, n = {size(found, share)}"


def moved(delta: float, interval: Interval | None, share: bool) -> str:
    return f"{number(delta, share, '+' if delta else '')} {bounds(interval, share, '+')}"


def as_shown(found: Change) -> tuple[float, Interval | None]:
    """A change and its interval, as shares of the baseline's value where the metric is read that way."""
    start = found.before.value if found.relative and found.before else 1
    interval = found.interval and Interval(found.interval.low / start, found.interval.high / start)
    return found.delta / start, interval


def changed(found: Change, share: bool) -> str:
    """A change with its interval: in points, in percent of the baseline's value, or in the metric's unit."""
    text = moved(*as_shown(found), share or found.relative)
    return text.replace(" ", "% ", 1) if found.relative else text


def part(value: float, found: Change, share: bool) -> str:
    """An amount, in the unit that the change is shown in."""
    return (
        f"{number(value / found.before.value, True)}%"
        if found.relative and found.before
        else amount(value, share)
    )


def amount(value: float, share: bool) -> str:
    return f"{number(value, share)}{' points' if share else ''}"


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.2g}"


def p_is(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n} {noun if n == 1 else plural or noun + 's'}"


def first(texts: Iterable[str], limit: int = 3) -> str:
    """The first few sentences, and how many are left out."""
    listed = list(texts)
    more = f" And {len(listed) - limit} more." if len(listed) > limit else ""
    return " ".join(listed[:limit]) + more
