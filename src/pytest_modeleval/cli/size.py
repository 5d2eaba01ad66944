"""Say how many items a question needs: a bound, a half-width or a paired drop."""

import argparse
from math import ceil
from pathlib import Path
from typing import Any

from pytest_modeleval import figures
from pytest_modeleval.comparison.comparability import VARIABLE
from pytest_modeleval.comparison.compare import Folders, compare
from pytest_modeleval.comparison.schema import with_terms
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.gates.report import MetricResult
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.store import load_finished_run
from pytest_modeleval.stats import sizing

SMALLEST = 1e-6
CHURN = 0.15
OPTIONS = {
    "below": {"hits", "rate"},
    "above": {"hits", "rate"},
    "half_width": {"rate"},
    "runs": {"drop", "tests"},
    "drop": {"churn", "tests"},
}


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--below", type=float, metavar="RATE", help="items to pass a gate with this `below`")
    add("--above", type=float, metavar="RATE", help="items to pass a gate with this `above`")
    add("--hits", type=int, help="outcomes on the wrong side to allow for (default 0)")
    add("--half-width", type=float, metavar="RATE", help="items for an interval of plus or minus this")
    add("--rate", "--true-rate", type=float, help="the true rate (for --half-width, default 0.5)")
    add("--drop", type=float, metavar="RATE", help="items to detect this paired drop 80%% of the time")
    add(
        "--churn", type=float, help=f"the share of items lost or won (default {CHURN}, or the drop if larger)"
    )
    add("--runs", nargs=2, type=Path, metavar=("BASELINE", "RUN"), help="resample these two stored runs")
    add("--tests", type=int, help="the number of gated metrics (default 1, or as many as the runs have)")


def run(args: argparse.Namespace) -> Outcome:
    question = _question(args)
    if question == "half_width":
        rate = 0.5 if args.rate is None else args.rate
        n = sizing.items_for_half_width(rate, args.half_width)
        text = f"{n} items give plus or minus {100 * args.half_width:g} points at a rate of {100 * rate:g}%."
        return Outcome(text, {"half_width": args.half_width, "rate": rate, "n": n})
    if question == "drop":
        return _from_churn(args.drop, args.churn, args.tests or 1)
    if question == "runs":
        return _from_runs(args.runs[0], args.runs[1], args.drop, args.tests)
    return _bound(question, getattr(args, question), args.hits or 0, args.rate)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _question(args: argparse.Namespace) -> str:
    given = {name for name in set(OPTIONS).union(*OPTIONS.values()) if getattr(args, name) is not None}
    question = next((name for name in OPTIONS if name in given), None)
    if question is None:
        raise Misuse(f"Ask one question, with one of {', '.join(map(_flag, OPTIONS))}.")
    if extra := sorted(given - OPTIONS[question] - {question}):
        raise Misuse(f"{_flag(extra[0])} does not go with {_flag(question)}. Leave one of them out.")
    for name in sorted(given - {"runs"}):
        value = getattr(args, name)
        low, high = {
            "hits": (0, sizing.MAX_ITEMS),
            "tests": (1, sizing.MAX_ITEMS),
            "rate": (0, 1),
            "churn": (0, 1),
            "half_width": (SMALLEST, 0.5),
        }.get(name, (SMALLEST, 1 - SMALLEST))
        if not low <= value <= high:
            hint = " Rates are fractions: for 5%, give 0.05." if isinstance(value, float) else ""
            raise Misuse(f"{_flag(name)} {value} is out of range: give {low:g} to {high:.8g}.{hint}")
    return question


def _bound(kind: str, limit: float, hits: int, rate: float | None) -> Outcome:
    room = limit if kind == "below" else 1 - limit
    n = sizing.fewest_items_below(room, hits)
    outcomes = figures.count(hits, "hit") if kind == "below" else figures.count(hits, "miss", "misses")
    lines = [f"{n} items is the fewest with which {outcomes} can pass {kind} = {limit:g}."]
    data: dict[str, Any] = {kind: limit, "hits": hits, "n": n}
    if rate is not None:
        wrong = rate if kind == "below" else 1 - rate
        if wrong >= room:
            raise Misuse(
                f"--rate {rate:g} is not {kind} {limit:g}, so no size is likely to pass. Change one."
            )
        likely = sizing.first_likely_below(room, wrong)
        data |= {"rate": rate, "fewest": n, "n": likely}
        size = likely or f"over {sizing.MAX_ITEMS}"
        lines += [
            f"At a true rate of {100 * rate:g}%, {size} items is the first size with an 80% chance to pass.",
            "The chance is not monotone: it rises in a sawtooth, so a few more items can lower it.",
        ]
    return Outcome("\n".join(lines), data)


def _from_churn(drop: float, churn: float | None, tests: int) -> Outcome:
    churn = max(CHURN, drop) if churn is None else churn
    if churn < drop:
        raise Misuse(f"--churn {churn:g} is under --drop {drop:g}, yet it includes the lost items. Raise it.")
    n = sizing.items_for_drop(drop, churn, tests)
    text = (
        f"{n} items detect a drop of {100 * drop:g} points 80% of the time, if {100 * churn:g}% of them "
        f"are lost or won, with {figures.count(tests, 'gated metric')}."
    )
    return Outcome(text, {"drop": drop, "churn": churn, "tests": tests, "n": n})


def _from_runs(baseline: Path, candidate: Path, drop: float | None, tests: int | None) -> Outcome:
    before, after = load_finished_run(baseline), load_finished_compared_run(candidate)
    paired = compare(before, with_terms(after, vary=VARIABLE), Folders(str(baseline), str(candidate)))
    report = decide_run(paired.compared).leading_report
    found = [answer for row in report.metrics if (answer := _resample(row, drop, tests))]
    if not found:
        raise Misuse(
            f"{baseline} and {candidate} share no true/false metric, scored without errors on the same items "
            "and trials. Give two finished runs of one suite, or use --churn."
        )
    return Outcome("\n".join(plain(text) for text, _ in found), {"metrics": [data for _, data in found]})


def _resample(row: MetricResult, drop: float | None, tests: int | None) -> tuple[str, dict[str, Any]] | None:
    change = row.change
    if change is None or not change.true_or_false or row.category is not None:
        return None
    gains = (change.tables.after - change.tables.before)[:, 0] * (-1 if row.lower_is_better else 1)
    tests = tests or change.tests
    units = sizing.resampled_units_for_drop(gains, drop and drop * change.n / change.units, tests)
    n = units and ceil(units * change.items / change.units)
    wanted = change.drop if drop is None else drop
    if n:
        answer = f"About {n} items detect a drop of {figures.amount(wanted, True)} 80% of the time."
    elif wanted <= 0:
        answer = "That is no drop: give one with --drop."
    elif wanted * change.n > abs(gains).sum():
        answer = "Too few differ to resample so large a drop: use --drop without --runs."
    else:
        answer = f"So small a drop takes over {sizing.MAX_ITEMS} items."
    text = f"{row.suite}::{row.metric}: {change.lost} lost and {change.won} won of {change.n}. {answer}"
    churn = (change.lost + change.won) / change.n
    return text, {
        "suite": row.suite,
        "metric": row.metric,
        "drop": wanted,
        "churn": churn,
        "tests": tests,
        "n": n,
    }
