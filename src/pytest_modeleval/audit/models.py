"""Which runs count as one model.

Two models that share a wrong answer are evidence against a key only if they err in their own ways. A model
and its quantized copy, its next checkpoint or another of its seeds share most of their mistakes. So two runs
are of one model if they have the same weights, name or base, or if most of their mistakes are the same. That
is measured over the items that either gets wrong, and leaves out those on which neither gives an answer.

Being alike is taken to be transitive, which can only lower the number of models.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from pytest_modeleval.audit.evidence import Evidence, Witness
from pytest_modeleval.records import Identity
from pytest_modeleval.runs.identity import judge_identity

MOST_SHARED_MISTAKES = 0.5


class Model(NamedTuple):
    runs: list[int]
    """Their positions among the witnesses."""
    why: str | None
    """Why the runs count as one, if there are several."""


def unlike_models(witnesses: Sequence[Witness], suites: Sequence[Evidence]) -> list[Model]:
    models = {position: Model([position], None) for position in range(len(witnesses))}
    for one, other in combinations(range(len(witnesses)), 2):
        if models[one] is models[other]:
            continue
        if _are_kin(witnesses[one].model, witnesses[other].model):
            why = "they have the same weights, name or base"
        elif (shared := _shared_mistakes(suites, one, other)) > MOST_SHARED_MISTAKES:
            why = f"{shared:.0%} of their mistakes are the same"
        else:
            continue
        joined = Model(sorted(models[one].runs + models[other].runs), why)
        models.update(dict.fromkeys(joined.runs, joined))
    return [model for position, model in models.items() if position == model.runs[0]]


def _are_kin(one: Identity, other: Identity) -> bool:
    if judge_identity(one).weights == judge_identity(other).weights:
        return True
    return bool(one.base or other.base) and (one.base or one.name) == (other.base or other.name)


def _shared_mistakes(suites: Sequence[Evidence], one: int, other: int) -> float:
    same = either = 0
    for evidence in suites:
        others_answers = evidence.said[other]
        for id_, said in evidence.said[one].items():
            if id_ in others_answers and (said.other or others_answers[id_].other):
                either += 1
                same += said.other == others_answers[id_].other
    return same / either if either else 0.0
