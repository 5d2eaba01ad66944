"""A choice in words, which the terminal and the page share. They are for a reader who knows no statistics."""

from collections.abc import Iterator
from math import ceil, floor, log10
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.choosing.choice import Choice, Standing, saving
from pytest_modeleval.choosing.gaps import WeakSpot
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.models.backend import may_have_changed

MOST_WEAK_SPOTS_TOLD = 3
MOST_ITEMS_ADVISED = 1_000_000


class Reason(NamedTuple):
    label: str
    text: str


def headline(choice: Choice) -> tuple[str, str]:
    """What to do, and the run's name. The name is empty if there is no run to pick."""
    if not choice.standings:
        return "No choice can be made", ""
    if choice.pick is None:
        return "Ship none of these", ""
    if choice.certainty == "not sure":
        return "Best guess:", choice.pick.name
    return "Keep" if choice.pick.name == choice.baseline else "Ship", choice.pick.name


def reasons(choice: Choice) -> list[Reason]:
    pick = choice.pick
    if not choice.standings:
        why = "No other run can be set beside the baseline."
        if len(choice.field.runs) > 1:
            why = "The runs share no gated metric that scores a reply by itself."
        return [Reason("Why", why)]
    if pick is None:
        return [Reason("Why", "Every run fails a gate, and so does the baseline.")]

    told = [Reason("Why", _why(choice, pick)), Reason("How sure", _how_sure(choice, pick))]
    if pick.weak_spots:
        told.append(Reason("But", weaknesses(pick)))
    if pick.name != choice.baseline:
        told.append(Reason("Against the baseline", _beside_the_baseline(choice, pick)))
    if cheaper := _cheaper_run(choice, pick):
        told.append(Reason("Cheaper", cheaper))
    return told


def points(share: float) -> str:
    return figures.amount(abs(share), share=True)


def failed_gates(standing: Standing) -> str:
    return some(gate.name for gate in standing.decision.gates if not gate.passed)


def weaknesses(standing: Standing) -> str:
    return figures.first(map(_weakness, standing.weak_spots), MOST_WEAK_SPOTS_TOLD)


def _weakness(spot: WeakSpot) -> str:
    return f"It is {_amount(spot)} worse than {spot.rival} {_where(spot)}."


def _amount(spot: WeakSpot) -> str:
    is_share = spot.part.is_applying or spot.part.metric.in_percent
    return phrases.part(abs(spot.change.delta), spot.change, is_share)


def _where(spot: WeakSpot) -> str:
    part = spot.part
    place = f"in how often {part.metric.name} applies" if part.is_applying else f"on {part.metric.name}"
    return place if part.category is None else f"{place}, in category '{excerpt(part.category, 60)}'"


def _why(choice: Choice, pick: Standing) -> str:
    top = choice.top
    assert top
    if len(choice.allowed) == 1:
        return "Every other run fails a gate."
    if pick.name == top.name:
        return "No run that passes its gates scored higher."

    behind = choice.gaps[pick.name, top.name].lead
    scored = f"scored {points(behind)} lower" if behind < 0 else "scored as high"
    if top.weak_spots:
        spot = top.weak_spots[0]
        return (
            f"The top scorer, {top.name}, has a weak spot: it is {_amount(spot)} worse than {spot.rival} "
            f"{_where(spot)}. Overall, this run {scored}."
        )
    return f"It costs {_less(saving(pick, top) or 0.0)} than {top.name}, the top scorer, and {scored}."


def _how_sure(choice: Choice, pick: Standing) -> str:
    if len(choice.allowed) == 1:
        return "Only the gates decided this. Read why the others fail before you rule them out."
    if choice.certainty == "sure":
        return "Sure. It leads every other run that passes its gates, by more than chance would explain."
    if choice.certainty == "within margin":
        return (
            f"Sure enough. It may not be the very best, but is very unlikely to be over "
            f"{points(pick.shortfall)} behind. Up to {points(choice.margin)} are taken as acceptable."
        )
    text = f"Not sure. Another run could really be better, by as much as {points(pick.shortfall)}."
    if needed := _items_needed(choice, pick):
        text += (
            f" To bring that down to {points(choice.margin)} would take about {needed:,} items. "
            f"You have {choice.field.items:,}."
        )
    return text


def _items_needed(choice: Choice, pick: Standing) -> int | None:
    """If the gaps stay as they are. None if no likely number would do."""
    growth = 1.0
    for other in choice.allowed:
        if other.name == pick.name:
            continue
        gap = choice.gaps[other.name, pick.name]
        if gap.evidence is None:
            return None
        while gap.evidence.bounds(gap.lead, growth).high > choice.margin:
            growth *= 1.05
            if growth * choice.field.items > MOST_ITEMS_ADVISED:
                return None
    items = growth * choice.field.items
    two_figures = 10 ** max(0, floor(log10(items)) - 1)
    return int(ceil(items / two_figures) * two_figures)


def _beside_the_baseline(choice: Choice, pick: Standing) -> str:
    gap, baseline = choice.gaps[pick.name, choice.baseline], choice.baseline
    if gap.is_real:
        return f"It is {'better' if gap.lead > 0 else 'worse'} than {baseline}, by about {points(gap.lead)}."
    return f"It cannot be told apart from {baseline}, and could be up to {points(gap.bounds.low)} worse."


def _cheaper_run(choice: Choice, pick: Standing) -> str | None:
    """Why the most tempting cheaper run was not picked: the best of them that passes, else the best."""
    cheaper = [standing for standing in choice.standings.values() if saving(standing, pick)]
    if not cheaper:
        return None
    other = min(cheaper, key=lambda standing: (not standing.is_allowed, standing.rank))
    if not other.is_allowed:
        drawback = f"fails the gate on {failed_gates(other)}"
    elif other.weak_spots:
        drawback = f"has a weak spot {_where(other.weak_spots[0])}"
    elif other.doubts:
        doubt = other.doubts[0]
        drawback = f"scored {_amount(doubt)} worse {_where(doubt)}, which has too few items to settle that"
    elif choice.is_level_with_top(other):
        drawback = f"these items cannot rule out that it is {points(other.shortfall)} worse than the best"
    else:
        drawback = f"is worse than the best, by up to {points(other.shortfall)}"
    return f"{other.name} (rank {other.rank}) costs {_less(saving(other, pick) or 0.0)}, but {drawback}."


def _less(share: float) -> str:
    # Rounded down, so that nothing but a free model costs 100% less.
    return f"{floor(round(100 * share, 6))}% less"


def caveats(choice: Choice) -> Iterator[str]:
    """What was left out, and what else the reader must know before acting."""
    field = choice.field
    for name, why in choice.unranked.items():
        yield f"{name} is not ranked: {why}."
    if not choice.standings:
        return
    if field.items_left_out:
        yield (
            f"The ranking is on the {figures.count(field.items, 'item')} that all runs have. "
            f"It leaves out {field.items_left_out} that only some have."
        )
    if field.metrics_left_out:
        yield (
            f"The score leaves out {some(field.metrics_left_out)}: it takes only metrics that every run has, "
            "and that need no baseline. The gates against the baseline still count."
        )
    for metric in field.metrics:
        record = metric.record
        if doubt := record.unchecked or record.trusted:
            yield f"{metric.name}: {doubt}"
        if record.judge and may_have_changed(record.judge):
            yield f"{metric.name}: Its judge states no revision, and may have changed from run to run."
    yield from _about_costs(choice)


def _about_costs(choice: Choice) -> Iterator[str]:
    names_by_reason: dict[str, list[str]] = {}
    at_suites_prices = []
    for name, standing in choice.standings.items():
        cost, why_not = standing.usage.cost, standing.usage.why_no_cost
        if why_not:
            names_by_reason.setdefault(why_not, []).append(name)
        elif cost and cost.prices and not choice.field.runs[name].manifest.subject.prices:
            at_suites_prices.append(name)
    for why, names in names_by_reason.items():
        whose = "any run" if len(names) == len(choice.standings) else some(names)
        yield f"No cost is known for {whose}: {why}."
    if at_suites_prices:
        whose = "every run" if len(at_suites_prices) == len(choice.standings) else some(at_suites_prices)
        yield f"The cost of {whose} is at the suite's prices. A model's own go in --modeleval-prices."
