"""Whether a gate passes, and why. A metric's rows are its overall one, then its categories'."""

from math import ceil

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.columns import NO_CATEGORY
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.limits import Limit
from pytest_modeleval.gates.report import (
    WHOLE_RUN,
    GateResult,
    MetricResult,
    PoolResult,
    TestedChange,
    Unjudged,
)
from pytest_modeleval.suites.schema import Gate

CANNOT_FAIL = "It cannot fail, so it is not gated"
AT_THE_FLOOR = f"{CANNOT_FAIL}: the baseline is as bad as the metric can be, and there is nothing to lose."


def whole_gate(pools: list[PoolResult]) -> GateResult | Unjudged:
    """The gate `whole run` fails if any pool does."""

    def placed(pool: PoolResult, text: str) -> str:
        return text if len(pools) == 1 else _after(f"In {some(pool.metrics)}", text)

    if failed := [pool for pool in pools if pool.change.fails]:
        text = figures.first(placed(pool, regression(pool.change, True)) for pool in failed)
        return GateResult(WHOLE_RUN, False, text, _lost(failed[0].change))
    if passed := [pool for pool in pools if pool.change.could_fail]:
        return GateResult(WHOLE_RUN, True, figures.first(placed(p, _passing(p.change, True)) for p in passed))
    return Unjudged(WHOLE_RUN, _why_it_cannot_fail(pools[0].change))


def default_gate(name: str, rows: list[MetricResult]) -> GateResult | Unjudged:
    overall = rows[0]
    # A lone category only repeats its metric.
    tested = rows if len(rows) > 2 else [overall]
    failures: list[tuple[TestedChange, str]] = []
    for row in tested:
        if row.change and row.change.fails:
            failures.append((row.change, _placed(row, regression(row.change, row.share))))
        for label, recall in row.classes.items():
            failures.append((recall, _after(f"In class '{excerpt(label, 60)}'", regression(recall, True))))
        if row.applies and row.applies.fails:
            text = f"It applies less often, {regression(row.applies, True)}"
            failures.append((row.applies, _placed(row, text)))
    if failures:
        return GateResult(name, False, figures.first(text for _, text in failures), _lost(failures[0][0]))

    if overall.change is None:
        return Unjudged(name, "It applies to no reply in both runs, and not detectably less often.")
    if not any(row.change and row.change.could_fail for row in tested):
        return Unjudged(name, _why_it_cannot_fail(overall.change))
    return GateResult(name, True, _passing(overall.change, overall.share))


def _passing(found: TestedChange, share: bool) -> str:
    return f"{found.verdict.capitalize()}: {figures.changed(found, share)}, n = {found.n}."


def _why_it_cannot_fail(found: TestedChange) -> str:
    if not (found.worst.drop and found.worst.units):
        return AT_THE_FLOOR
    if found.items_to_fail is None:
        return f"{CANNOT_FAIL}: its tolerance allows all that the baseline has to lose."
    needed = _units_like(found, found.items_to_fail)
    return f"{CANNOT_FAIL}: even the worst model would lose too little to confirm. It needs about {needed}."


def _units_like(found: TestedChange, items: int) -> str:
    """So many items, counted in clusters where the suite has them."""
    if found.units < found.items:
        return figures.count(ceil(items * found.units / found.items), "cluster")
    return figures.count(items, "item")


def regression(found: TestedChange, share: bool) -> str:
    """Words a drop, and what would settle one that is unconfirmed."""
    before = f" ({figures.rate_of(found.before, share)})" if found.before else ""
    side = "below" if found.delta < 0 else "above"
    text = f"{figures.part(abs(found.delta), found, share)} {side} the baseline{before}"
    if found.tolerance:
        text += f", past the tolerance of {figures.part(found.tolerance, found, share)}"
    if found.verdict == "worse":
        return f"{text}."
    remedy = f"About {_units_like(found, found.items_needed)}" if found.items_needed else "More items"
    if found.fails:
        why = "Inconclusive: too large a drop to pass, and"
    else:
        why = "It passes, as" if found.could_fail else "It is not gated, as"
    return f"{text}. {why} {_units_like(found, found.items)} cannot confirm it. {remedy} would settle it."


def limit_gate(name: str, gate: Gate, limit: Limit, rows: list[MetricResult]) -> GateResult | Unjudged:
    judged = (rows[1:] if gate.per_category else []) or rows[:1]
    rulings = [(row, found) for row in judged if (found := limit.judge(gate, row))]
    if not rulings:
        why = "No reply is paired with one of the baseline" if limit.paired else "The metric never applied"
        return GateResult(name, False, f"{why}, so there is nothing to judge.")
    failed = [(row, found) for row, found in rulings if not found.passed]
    if not failed and not any(ruling.could_fail for _, ruling in rulings):
        at_the_floor = limit.paired and rows[0].change and not rows[0].change.worst.drop
        why = f"{CANNOT_FAIL}: even the worst model would stay within this limit."
        return Unjudged(name, AT_THE_FLOOR if at_the_floor else why)
    text = figures.first(_placed(row, found.text) for row, found in failed or rulings)
    ids = tuple(item for _, found in failed for item in found.ids)
    if len(failed) == 1 and (change := failed[0][0].change) and limit.paired and ids == change.lost_ids:
        return GateResult(name, False, text, _lost(change))
    return GateResult(name, not failed, text, _listed("Lost" if limit.paired else "Items", ids))


def _placed(row: MetricResult, text: str) -> str:
    if row.category is None:
        return text
    place = row.category if row.category == NO_CATEGORY else f"category '{excerpt(row.category, 60)}'"
    return _after(f"In {place}", text)


def _after(opening: str, text: str) -> str:
    return f"{opening}: {text[0].lower()}{text[1:]}"


def _lost(found: TestedChange) -> str:
    """The items that fell. With trials, the table's count of lost replies is not theirs."""
    if found.lost == len(found.lost_ids):
        return _listed("Lost", found.lost_ids)
    replies, items = figures.count(found.lost, "reply", "replies"), figures.count(len(found.lost_ids), "item")
    return _listed(f"Lost {replies}, and {items} fell", found.lost_ids)


def _listed(label: str, ids: tuple[str, ...]) -> str:
    return f"{label}: {some(excerpt(item, 60) for item in ids)}." if ids else ""
