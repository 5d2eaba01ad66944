"""Adds up the tokens and the cost of a reply that took several calls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pytest_modeleval.records import COST, Reply

Number = TypeVar("Number", int, float)


class Spent(NamedTuple):
    """What went into a reply. None is unknown, which must never count as a saving."""

    prompt_tokens: int | None
    output_tokens: int | None
    cost: float | None


def spent_on(reply: Reply) -> Spent:
    return Spent(reply.prompt_tokens, reply.output_tokens, reply.stated_cost)


def having_spent(reply: Reply, spent: Spent) -> Reply:
    """`reply`, with these figures in place of its own."""
    meta = dict(reply.meta)
    if spent.cost is not None:
        meta[COST] = spent.cost
    elif reply.stated_cost is not None:
        del meta[COST]
    return replace(reply, prompt_tokens=spent.prompt_tokens, output_tokens=spent.output_tokens, meta=meta)


def total(parts: Sequence[Spent]) -> Spent:
    """The sum of each figure, which is unknown if any part's is."""
    return Spent(
        _sum([part.prompt_tokens for part in parts]),
        _sum([part.output_tokens for part in parts]),
        _sum([part.cost for part in parts]),
    )


def spent_on_turn(reply: Reply, calls: Sequence[Reply]) -> Spent:
    """What went into one turn, given its reply and the model's reply to each of its calls.

    A pipeline may state figures of its own, to cover a retriever or a second client. We cannot know whether
    it has added all of the calls to them, so they stand only where they are larger than the calls' sum.
    """
    if not calls:
        return spent_on(reply)
    return Spent(
        _figure_for_turn(reply.prompt_tokens, [call.prompt_tokens for call in calls]),
        _figure_for_turn(reply.output_tokens, [call.output_tokens for call in calls]),
        _figure_for_turn(reply.stated_cost, [call.stated_cost for call in calls]),
    )


def _figure_for_turn(stated: Number | None, of_calls: Sequence[Number | None]) -> Number | None:
    summed = _sum(of_calls)
    # A pipeline that returns a call's reply passes that call's figure on, which states nothing new.
    if stated is None or stated in of_calls:
        return summed
    return max(stated, summed or 0)


def _sum(figures: Sequence[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if len(known) == len(figures) else None
