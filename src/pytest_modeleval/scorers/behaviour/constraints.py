"""`keeps_constraints`: whether a model remembers its instructions over a conversation.

Each of the row's `rules` is another scorer with its options, and the turn from which it must hold:

    {"scorer": "contains", "any": ["Yours, Sam"], "turn": 2}

A simulated user's later messages are not the row's, so there a rule can only hold from the first turn.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.declare import scorer

ScoreWith = Callable[[str, Mapping[str, Any], Reply], bool | None]
"""Whether a reply is good by the named scorer with these options; None where it does not apply."""


@scorer(version=4)
def keeps_constraints(
    text: str, *, item: Item, reply: Reply, score_with: ScoreWith, rules: list[dict[str, Any]] | None = None
) -> Score:
    """Each rule holds in every reply from the turn that states it."""
    if not rules:
        return Score(None, why="the row has no rules")
    turn_count = len(item.turns or [item.prompt])
    replies = reply.turns
    breaches = []
    any_rule_held = False
    for rule in rules:
        options = dict(rule)
        name = options.pop("scorer", None)
        first_turn = options.pop("turn", 1)
        if not isinstance(name, str) or first_turn not in range(1, turn_count + 1):
            raise ValueError(f"the rule {brief(rule)} needs a scorer, and a turn from 1 to {turn_count}")
        if item.turns and len(replies) != turn_count:
            raise ValueError(f"the item has {turn_count} turns, and replies to {len(replies)}")

        for turn in range(int(first_turn), len(replies) + 1):
            holds = score_with(name, options, replies[turn - 1])
            if holds is True:
                any_rule_held = True
            elif holds is False:
                breaches.append(f"turn {turn} breaks the {name} rule of turn {first_turn}")

    if breaches:
        return Score(False, why="; ".join(breaches))
    if not any_rule_held:
        # A model that writes no code at all must not pass rules about its code.
        return Score(False, why="no reply had what the rules judge", unread=True)
    return Score(True, why="every rule held")
