"""The gates that a run gets without asking: one for each compared metric, and `whole run` for its pools.

`regressions` has already given each change its verdict. This module gathers those into gates, and words them.
A gate that the worst possible candidate would pass too has shown nothing, so it is skipped and not passed.
"""

from math import ceil
from typing import NamedTuple, TypeVar

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.causes.scope import Scope, applying_name
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.report import (
    WHOLE_RUN,
    GateOutcome,
    GateResult,
    MetricResult,
    PoolResult,
    SkippedGate,
    TestedChange,
)
from pytest_modeleval.metrics.columns import NO_CATEGORY

Row = TypeVar("Row")

CANNOT_FAIL = "It cannot fail, so it is not gated"
AT_THE_FLOOR = f"{CANNOT_FAIL}: the baseline is as bad as the metric can be, and there is nothing to lose."


def tested_rows(rows: list[Row]) -> list[Row]:
    """Of a metric's overall row and its categories', those that are tested.

    A lone category repeats its metric.
    """
    return rows if len(rows) > 2 else rows[:1]


def whole_run_gate(pools: list[PoolResult]) -> GateOutcome:
    """It fails if any pool does."""

    def about(pool: PoolResult, text: str) -> str:
        return text if len(pools) == 1 else _after(f"In {some(pool.metrics)}", text)

    if failed := [pool for pool in pools if pool.change.fails]:
        text = figures.first(about(pool, describe_drop(pool.change, share=True)) for pool in failed)
        return GateResult(WHOLE_RUN, False, text, lost_items(failed[0].change), failed[0].scope)
    if passed := [pool for pool in pools if pool.change.could_fail]:
        text = figures.first(about(pool, _describe_pass(pool.change, share=True)) for pool in passed)
        return GateResult(WHOLE_RUN, True, text)
    return SkippedGate(WHOLE_RUN, _why_it_cannot_fail(pools[0].change))


def metric_gate(rows: list[MetricResult]) -> GateOutcome:
    """It fails if the metric does, or a category or class of it, or if it applies less often.

    `rows` are the metric's overall row, and then its categories'.
    """
    overall, tested = rows[0], tested_rows(rows)
    failures: list[tuple[TestedChange, str]] = []
    if drops := _failed_drops(tested):
        failures.append((drops[0].change, _describe_drops(drops)))
    for row in tested:
        for label, recall in row.classes.items():
            text = _after(f"In class '{excerpt(label, 60)}'", describe_drop(recall, share=True))
            failures.append((recall, text))
        if row.applies and row.applies.fails:
            text = f"It applies less often, {describe_drop(row.applies, share=True)}"
            failures.append((row.applies, in_category(row, text)))
    if failures:
        first_change, _ = failures[0]
        text = figures.first(text for _, text in failures)
        return GateResult(overall.name, False, text, lost_items(first_change), _scope_of_failures(tested))

    if overall.change is None:
        return SkippedGate(
            overall.name, "It applies to no reply in both runs, and not detectably less often."
        )
    # Only the value counts here. A gate that could notice no drop in it has not passed, whatever else it
    # watched.
    if not any(row.change and row.change.could_fail for row in tested):
        return SkippedGate(overall.name, _why_it_cannot_fail(overall.change))
    for row in tested:
        if row.change and (doubt := doubt_in_lower_bound(row, row.change.tolerance - row.change.drop)):
            return GateResult(overall.name, False, in_category(row, doubt))
    return GateResult(overall.name, True, _describe_pass(overall.change, overall.share))


class _Drop(NamedTuple):
    row: MetricResult
    change: TestedChange


def _failed_drops(tested: list[MetricResult]) -> list[_Drop]:
    """The rows whose value failed: the whole metric's first, and then its categories' from the worst."""

    def order(drop: _Drop) -> tuple[bool, float]:
        shown_change, _ = phrases.as_shown(drop.change)
        return drop.row.category is not None, -abs(shown_change)

    return sorted((_Drop(row, row.change) for row in tested if row.change and row.change.fails), key=order)


def _describe_drops(drops: list[_Drop]) -> str:
    """The first in full. The others are categories, and only their sizes are given."""
    first, *others = drops
    text = in_category(first.row, describe_drop(first.change, first.row.share))
    if not others:
        return text
    opening = "Failed" if first.row.category is None else "Other failed"
    noun = "category" if len(others) == 1 else "categories"
    return f"{text} {opening} {noun}: {some(map(_category_and_size, others))}."


def _category_and_size(drop: _Drop) -> str:
    """`'law' (20.0 points worse)`."""
    row, change = drop
    name = row.category if row.category == NO_CATEGORY else f"'{excerpt(str(row.category), 60)}'"
    if change.pairwise:
        return f"{name} ({change.lost} lost, {change.won} won)"
    doubt = ", inconclusive" if change.verdict == "inconclusive" else ""
    return f"{name} ({phrases.part(abs(change.delta), change, row.share)} worse{doubt})"


def doubt_in_lower_bound(row: MetricResult, spare: float) -> str | None:
    """Why a row that passes, with so much to `spare`, cannot be shown as passed. None if it can."""
    if row.estimate is None or row.understated <= max(0, spare):
        return None
    return (
        f"Cannot be decided: {figures.value(row.estimate.value, row.share)} is only a lower bound, as the "
        f"server listed too few tokens, and could be {figures.amount(row.understated, row.share)} too low. "
        "Allow that much more, or use a server that scores any token, such as vLLM with --enable-scale-out."
    )


def _scope_of_failures(tested: list[MetricResult]) -> Scope:
    """A drop in the metric's value comes before one in how often it applies."""
    if fell := [row for row in tested if row.classes or (row.change and row.change.fails)]:
        return lost_scope(row_that_covers(fell, tested[0]))
    apply_less = [row for row in tested if row.applies and row.applies.fails]
    return lost_scope(row_that_covers(apply_less, tested[0]), applying=True)


def row_that_covers(failed: list[MetricResult], overall: MetricResult) -> MetricResult:
    """The only row that failed, which may be a category's. Of several, it is the whole metric's."""
    return failed[0] if len(failed) == 1 else overall


def lost_scope(row: MetricResult, *, applying: bool = False) -> Scope:
    if applying:
        return Scope(((row.suite, applying_name(row.metric)),), row.applies, row.category)
    return Scope(((row.suite, row.metric),), row.change, row.category)


def wrong_scope(row: MetricResult) -> Scope | None:
    """None if it has no wrong reply. A plain number is never wrong."""
    if row.bad and (row.share or row.kind == "ratio"):
        return Scope(((row.suite, row.metric),), None, row.category)
    return None


def describe_drop(change: TestedChange, share: bool) -> str:
    """How far it fell and, if that is unconfirmed, how many items would settle it."""
    text = _pairs_lost(change) if change.pairwise else _distance(change, share)
    if change.tolerance:
        text += f", past the tolerance of {phrases.part(change.tolerance, change, share)}"
    if change.verdict == "worse":
        return f"{text}."

    if change.fails:
        why = "Inconclusive: too large a drop to pass, and"
    elif change.could_fail:
        why = "The default gate passes, as"
    else:
        why = "It is not gated, as"
    remedy = f"About {_in_units(change.items_needed, change)}" if change.items_needed else "More items"
    return f"{text}. {why} {_in_units(change.items, change)} cannot confirm it. {remedy} would settle it."


def _distance(change: TestedChange, share: bool) -> str:
    side = "below" if change.delta < 0 else "above"
    text = f"{phrases.part(abs(change.delta), change, share)} {side} the baseline"
    return f"{text} ({phrases.rate_of(change.before, share)})" if change.before else text


def _pairs_lost(change: TestedChange) -> str:
    pairs = figures.count(change.n, "pair")
    text = f"The baseline's reply was preferred in {change.lost} of {pairs}, and this model's in {change.won}"
    if change.tolerance:
        text += f". That is a net loss of {figures.number(change.drop, share=False)} a pair"
    return text


def in_category(row: MetricResult, text: str) -> str:
    """A sentence about a row, which says which category if the row is one."""
    if row.category is None:
        return text
    place = row.category if row.category == NO_CATEGORY else f"category '{excerpt(row.category, 60)}'"
    return _after(f"In {place}", text)


def lost_items(change: TestedChange) -> str:
    if change.lost == len(change.lost_ids):
        return listed_items("Lost", change.lost_ids)
    # With trials, the table's count of lost replies is not that of the items that fell.
    replies = figures.count(change.lost, "reply", "replies")
    items = figures.count(len(change.lost_ids), "item")
    return listed_items(f"Lost {replies}, and {items} fell", change.lost_ids)


def listed_items(label: str, ids: tuple[str, ...]) -> str:
    return f"{label}: {some(excerpt(id_, 60) for id_ in ids)}." if ids else ""


def _describe_pass(change: TestedChange, share: bool) -> str:
    return f"{change.verdict.capitalize()}: {phrases.changed(change, share)}, n = {change.n}."


def _why_it_cannot_fail(change: TestedChange) -> str:
    if not (change.worst.drop and change.worst.units):
        return AT_THE_FLOOR
    if change.items_to_fail is None:
        return f"{CANNOT_FAIL}: its tolerance allows all that the baseline has to lose."
    needed = _in_units(change.items_to_fail, change)
    return f"{CANNOT_FAIL}: even the worst model would lose too little to confirm. It needs about {needed}."


def _in_units(items: int, change: TestedChange) -> str:
    """So many items, counted in clusters where the suite has them."""
    if change.units < change.items:
        return figures.count(ceil(items * change.units / change.items), "cluster")
    return figures.count(items, "item")


def _after(opening: str, sentence: str) -> str:
    return f"{opening}: {sentence[0].lower()}{sentence[1:]}"
