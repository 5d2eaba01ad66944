"""Adds up the tokens and the cost of a reply that took several calls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_modeleval.records import Reply

COST = "cost"
"""The key in `Reply.meta` under which a function or a pipeline states what a reply cost."""


class Spent(NamedTuple):
    """What went into a reply. None is unknown, which must never count as a saving."""

    prompt_tokens: int | None
    output_tokens: int | None
    cost: float | None


def spent_on(reply: Reply) -> Spent:
    cost = reply.meta.get(COST)
    if isinstance(cost, bool) or not isinstance(cost, int | float) or cost < 0:
        cost = None
    return Spent(reply.prompt_tokens, reply.output_tokens, cost)


def total(parts: Sequence[Spent]) -> Spent:
    """The sum of each figure, which is unknown if any part's is."""
    sums: list[Any] = []
    for figures in zip(*parts, strict=True):
        sums.append(None if None in figures else sum(figures))
    return Spent(*sums)


def spent_on_turn(reply: Reply, calls: Sequence[Reply]) -> Spent:
    """What went into one turn's reply, which the model's `calls` led to.

    A pipeline may state figures of its own, to cover a retriever or a second client. We cannot know whether
    it has added all of the calls to them, so they stand only where they are the larger.
    """
    stated = spent_on(reply)
    if not calls:
        return stated
    each_call = [spent_on(call) for call in calls]
    figures: list[Any] = []
    for own, summed, of_calls in zip(stated, total(each_call), zip(*each_call, strict=True), strict=True):
        # Returning a call's reply passes that call's figures on, which states nothing new.
        if own is None or own in of_calls:
            figures.append(summed)
        else:
            figures.append(max(own, summed or 0))
    return Spent(*figures)


def having_spent(reply: Reply, spent: Spent) -> Reply:
    """`reply`, with these figures in place of its own."""
    meta = dict(reply.meta)
    if spent.cost is not None:
        meta[COST] = spent.cost
    elif spent_on(reply).cost is not None:
        del meta[COST]
    return replace(reply, prompt_tokens=spent.prompt_tokens, output_tokens=spent.output_tokens, meta=meta)
