"""Say how many items a question needs: a bound, a half-width or a paired drop."""

import argparse
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.comparison.comparability import VARIABLE
from pytest_modeleval.comparison.compare import Folders, compare
from pytest_modeleval.comparison.schema import with_terms
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.gates.report import MetricResult, TestedChange
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.store import load_finished_run
from pytest_modeleval.stats import sizing

USUAL_CHURN = 0.15
"""The share of items that are lost or won between two models, unless the user says."""
_WIDEST_RATE = 0.5
"""The rate whose interval is widest, and so the safe one to assume."""

_QUESTIONS = {
    "below": {"hits", "rate"},
    "above": {"hits", "rate"},
    "half_width": {"rate"},
    "runs": {"drop", "tests"},
    "drop": {"churn", "tests"},
}
"""Each option that asks a question, and the options that go with it.

The first one that is given is the question. So beside `--runs`, `--drop` asks none of its own.
"""

_SMALLEST = 1e-6
_RANGES = {
    "below": (_SMALLEST, 1 - _SMALLEST),
    "above": (_SMALLEST, 1 - _SMALLEST),
    "drop": (_SMALLEST, 1 - _SMALLEST),
    "half_width": (_SMALLEST, 0.5),
    "rate": (0, 1),
    "churn": (0, 1),
    "hits": (0, sizing.MAX_ITEMS),
    "tests": (1, sizing.MAX_ITEMS),
}
"""The lowest and the highest value of each option that takes a number."""


class _MetricsSize(NamedTuple):
    """The answer to `--runs` for one metric."""

    line: str
    data: dict[str, Any]


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--below", type=float, metavar="RATE", help="items to pass a gate with this `below`")
    add("--above", type=float, metavar="RATE", help="items to pass a gate with this `above`")
    add("--hits", type=int, help="outcomes on the wrong side to allow for (default 0)")
    add("--half-width", type=float, metavar="RATE", help="items for an interval of plus or minus this")
    add("--rate", "--true-rate", type=float, help="the true rate (for --half-width, default 0.5)")
    add("--drop", type=float, metavar="RATE", help="items to detect this paired drop 80%% of the time")
    add(
        "--churn",
        type=float,
        help=f"the share of items lost or won (default {USUAL_CHURN}, or the drop if larger)",
    )
    add("--runs", nargs=2, type=Path, metavar=("BASELINE", "RUN"), help="resample these two stored runs")
    add("--tests", type=int, help="the number of gated metrics (default 1, or as many as the runs have)")


def run(args: argparse.Namespace) -> Outcome:
    """The formulas are in `stats/sizing.py`. This picks one, and words its answer."""
    question = _question(args)
    if question == "half_width":
        return _for_half_width(args.half_width, _WIDEST_RATE if args.rate is None else args.rate)
    if question == "drop":
        return _for_drop(args.drop, args.churn, args.tests or 1)
    if question == "runs":
        return _from_runs(args.runs[0], args.runs[1], args.drop, args.tests)
    return _for_bound(question, getattr(args, question), args.hits or 0, args.rate)


def _question(args: argparse.Namespace) -> str:
    """The one of `_QUESTIONS` that is asked. Raises `Misuse` for options that do not fit it."""
    given = {name for name in (*_QUESTIONS, *_RANGES) if getattr(args, name) is not None}
    asked = [name for name in _QUESTIONS if name in given]
    if not asked:
        raise Misuse(f"Ask one question, with one of {', '.join(map(_flag, _QUESTIONS))}.")
    question = asked[0]
    if unfit := sorted(given - _QUESTIONS[question] - {question}):
        raise Misuse(f"{_flag(unfit[0])} does not go with {_flag(question)}. Leave one of them out.")

    for name in sorted(given & _RANGES.keys()):
        value = getattr(args, name)
        low, high = _RANGES[name]
        if not low <= value <= high:
            hint = " Rates are fractions: for 5%, give 0.05." if isinstance(value, float) else ""
            raise Misuse(f"{_flag(name)} {value} is out of range: give {low:g} to {high:.8g}.{hint}")
    return question


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _for_half_width(half_width: float, rate: float) -> Outcome:
    n = sizing.items_for_half_width(rate, half_width)
    text = f"{n} items give plus or minus {100 * half_width:g} points at a rate of {100 * rate:g}%."
    return Outcome(text, {"half_width": half_width, "rate": rate, "n": n})


def _for_bound(side: str, limit: float, hits: int, true_rate: float | None) -> Outcome:
    """`side` is `below` or `above`. Above 99% means misses below 1%, so one formula serves both."""

    def on_the_wrong_side(rate: float) -> float:
        return rate if side == "below" else 1 - rate

    bound = on_the_wrong_side(limit)
    fewest = sizing.fewest_items_below(bound, hits)
    outcomes = figures.count(hits, "hit") if side == "below" else figures.count(hits, "miss", "misses")
    lines = [f"{fewest} items is the fewest with which {outcomes} can pass {side} = {limit:g}."]
    data: dict[str, Any] = {side: limit, "hits": hits, "n": fewest}
    if true_rate is None:
        return Outcome(lines[0], data)

    if on_the_wrong_side(true_rate) >= bound:
        raise Misuse(
            f"--rate {true_rate:g} is not {side} {limit:g}, so no size is likely to pass. Change one."
        )
    likely = sizing.first_likely_below(bound, on_the_wrong_side(true_rate))
    size = likely or f"over {sizing.MAX_ITEMS}"
    lines += [
        f"At a true rate of {100 * true_rate:g}%, {size} items is the first size with an 80% chance to pass.",
        "The chance is not monotone: it rises in a sawtooth, so a few more items can lower it.",
    ]
    data |= {"rate": true_rate, "fewest": fewest, "n": likely}
    return Outcome("\n".join(lines), data)


def _for_drop(drop: float, churn: float | None, tests: int) -> Outcome:
    if churn is None:
        churn = max(USUAL_CHURN, drop)
    if churn < drop:
        raise Misuse(f"--churn {churn:g} is under --drop {drop:g}, yet it includes the lost items. Raise it.")
    n = sizing.items_for_drop(drop, churn, tests)
    text = (
        f"{n} items detect a drop of {100 * drop:g} points 80% of the time, if {100 * churn:g}% of them "
        f"are lost or won, with {figures.count(tests, 'gated metric')}."
    )
    return Outcome(text, {"drop": drop, "churn": churn, "tests": tests, "n": n})


def _from_runs(baseline: Path, candidate: Path, drop: float | None, tests: int | None) -> Outcome:
    """An answer for each true/false metric of two stored runs. `drop` defaults to the one that they show."""
    before, after = load_finished_run(baseline), load_finished_compared_run(candidate)
    # Nothing is gated here, so any setting may differ.
    paired = compare(before, with_terms(after, vary=VARIABLE), Folders(str(baseline), str(candidate)))
    sizes = []
    for row in decide_run(paired.compared).leading_report.metrics:
        if row.category is None and row.change and row.change.true_or_false:
            sizes.append(_resampled_size(row, row.change, drop, tests or row.change.tests))
    if not sizes:
        raise Misuse(
            f"{baseline} and {candidate} share no true/false metric, scored without errors on the same items "
            "and trials. Give two finished runs of one suite, or use --churn."
        )
    return Outcome("\n".join(plain(size.line) for size in sizes), {"metrics": [size.data for size in sizes]})


def _resampled_size(row: MetricResult, change: TestedChange, drop: float | None, tests: int) -> _MetricsSize:
    """Resampling draws whole units, such as clusters. So it takes a drop, and gives a size, in units."""
    # For each unit, the replies that it won less those that it lost. The first column counts true scores.
    gains = (change.tables.after - change.tables.before)[:, 0]
    if row.lower_is_better:
        gains = -gains
    replies_lost_by_a_unit = None if drop is None else drop * change.n / change.units
    units = sizing.resampled_units_for_drop(gains, replies_lost_by_a_unit, tests)
    items = None if units is None else ceil(units * change.items / change.units)

    if drop is None:
        drop = change.drop
    if items:
        answer = f"About {items} items detect a drop of {figures.amount(drop, True)} 80% of the time."
    elif drop <= 0:
        answer = "That is no drop: give one with --drop."
    elif drop * change.n > abs(gains).sum():
        answer = "Too few differ to resample so large a drop: use --drop without --runs."
    else:
        answer = f"So small a drop takes over {sizing.MAX_ITEMS} items."
    line = f"{row.name}: {change.lost} lost and {change.won} won of {change.n}. {answer}"
    churn = (change.lost + change.won) / change.n
    data = {
        "suite": row.suite,
        "metric": row.metric,
        "drop": drop,
        "churn": churn,
        "tests": tests,
        "n": items,
    }
    return _MetricsSize(line, data)
