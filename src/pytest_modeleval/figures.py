"""Plain numbers, as messages and reports word them."""

from collections.abc import Iterable

Bounds = tuple[float, float]


def number(value: float, share: bool, sign: str = "") -> str:
    """A number to four figures or, if it is a `share`, in percent. `sign="+"` marks a positive one."""
    value += 0.0  # Turns -0.0 into 0.0.
    if not share:
        precision = ".0f" if 1000 <= abs(value) < 1e12 else ".4g"
        return format(value, sign + precision)
    percent = 100 * value
    # Rounding must not turn a few into none, or most into all.
    for digits in range(1, 6):
        if round(abs(percent), digits) not in (0, 100):
            return f"{percent:{sign}.{digits}f}"
    return f"{percent:{sign}.1f}"


def value(value: float, share: bool) -> str:
    """A metric's value: `28.3%`, or `12.5`."""
    return number(value, share) + ("%" if share else "")


def amount(value: float, share: bool) -> str:
    """A difference in a metric's value: `2.0 points`, or `12.5`."""
    return number(value, share) + (" points" if share else "")


def bounds(interval: Bounds | None, share: bool, sign: str = "") -> str:
    if interval is None:
        return "[no interval]"
    low, high = interval
    return f"[{number(low, share, sign)}, {number(high, share, sign)}]"


def moved(delta: float, interval: Bounds | None, share: bool) -> str:
    """A change with its interval: `-3.0 [-5.1, +0.4]`."""
    sign = "+" if delta else ""
    return f"{number(delta, share, sign)} {bounds(interval, share, '+')}"


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.2g}"


def p_is(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"


def count(n: int, noun: str, plural: str = "") -> str:
    """`1 item`, or `2 items`."""
    if n == 1:
        return f"1 {noun}"
    return f"{n} {plural or noun + 's'}"


def first(sentences: Iterable[str], limit: int = 3) -> str:
    """The first few sentences, and how many are left out."""
    listed = list(sentences)
    more = f" And {len(listed) - limit} more." if len(listed) > limit else ""
    return " ".join(listed[:limit]) + more
