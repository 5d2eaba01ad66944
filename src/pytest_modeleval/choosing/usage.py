"""What a run's replies cost, and how long they took. The suites need no metric for either.

A figure is given only if every reply has it. Leaving some out would count the unknown as a saving: the
replies that lack a token count are often the long ones, and those from the cache have no time.

A reply's tokens already cover its reasoning and all the calls behind it, and leave out a judge's and a
simulated user's. Suites that only score given texts are passed over, as nobody is served those.
"""

from dataclasses import dataclass

import numpy as np

from pytest_modeleval.metrics.records import is_timed
from pytest_modeleval.records import Key, Prices, Reply
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.runs.prices import prices_of
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.behaviour import usage as usage_scorers
from pytest_modeleval.stats.intervals import Interval
from pytest_modeleval.stats.resampling import bootstrap_ratio, widened

REPLIES_PRICED = 1000
"""A cost is that of so many replies, since one reply's has too many zeros to read."""


@dataclass(frozen=True)
class Cost:
    value: float
    interval: Interval | None
    """How it would vary with other items like these. None for a single item."""
    prices: Prices | None
    """None where each reply states its own cost."""


@dataclass(frozen=True)
class Usage:
    cost: Cost | None
    why_no_cost: str | None
    seconds: float | None
    """The median over the replies."""


def usage_of(run: Run) -> Usage:
    """On the run's `items`, which may be fewer than it has replies to."""
    replies = {}
    for key, reply in run.results.replies.items():
        if key.id in run.items.get(key.suite, ()) and "reply" in run.manifest.suites[key.suite].asks:
            replies[key] = reply
    if not replies:
        return Usage(None, "the suites ask for no written reply", None)

    prices, seconds = prices_of(run), _median_seconds(run, replies)
    costs = [usage_scorers.cost("", reply=reply.priced(prices)).value for reply in replies.values()]
    if None in costs and prices:
        return Usage(None, "not every reply has its token counts", seconds)
    if None in costs:
        return Usage(None, "no prices were given with --modeleval-prices", seconds)

    units = [unit_of(run.items[key.suite][key.id]) for key in replies]
    _, unit_of_reply = np.unique(units, return_inverse=True)
    sums = np.bincount(unit_of_reply, REPLIES_PRICED * np.array(costs, float)).astype(float)
    sizes = np.bincount(unit_of_reply).astype(float)
    mean, interval = float(sums.sum() / sizes.sum()), None
    if len(sizes) > 1:
        low, high = widened(bootstrap_ratio(sums, sizes), mean, len(sizes))
        interval = Interval(max(low, 0.0), high)
    return Usage(Cost(mean, interval, prices), None, seconds)


def _median_seconds(run: Run, replies: dict[Key, Reply]) -> float | None:
    """Where some suites have a latency metric, only theirs count: those are warmed up, and never cached."""
    timed_suites = {suite for suite, _, record in run.manifest.metrics() if is_timed(record)}
    seconds = [
        reply.seconds for key, reply in replies.items() if not timed_suites or key.suite in timed_suites
    ]
    if not seconds or None in seconds:
        return None
    return float(np.median(np.array(seconds, float)))
