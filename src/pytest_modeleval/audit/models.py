"""Which runs count as one model.

Two models that share a wrong answer are evidence against a key only if they err in their own ways. A model
and its quantized copy, its next checkpoint or another of its seeds share most of their mistakes. So two runs
are of one model if they have the same weights, name or base, or if most of their mistakes are the same. That
is measured over the items that either gets wrong, and leaves out those on which neither gives an answer.

Good models on a suite with many wrong keys share most of their "mistakes" too. So a mistake is not held
against two runs if a third, which is unlike both, makes it as well. Without such a third, they count as one.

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
    runs = range(len(witnesses))
    pairs = list(combinations(runs, 2))
    kin = {pair for pair in pairs if _are_kin(*(witnesses[run].model for run in pair))}
    alike = [pair for pair in pairs if pair in kin or _shared_mistakes(suites, *pair) > MOST_SHARED_MISTAKES]

    models = {run: Model([run], None) for run in runs}
    for one, other in alike:
        if models[one] is models[other]:
            continue
        like_either = {run for pair in alike if one in pair or other in pair for run in pair}
        thirds = [run for run in runs if run not in like_either]
        if (one, other) in kin:
            why = "they have the same weights, name or base"
        elif (shared := _shared_mistakes(suites, one, other, thirds)) > MOST_SHARED_MISTAKES:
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


def _shared_mistakes(suites: Sequence[Evidence], one: int, other: int, thirds: Sequence[int] = ()) -> float:
    same = either = 0
    for evidence in suites:
        answers = evidence.said
        for id_, said in answers[one].items():
            if id_ not in answers[other] or not (said.other or answers[other][id_].other):
                continue
            if said.other != answers[other][id_].other:
                either += 1
            elif not any(
                id_ in answers[third] and answers[third][id_].other == said.other for third in thirds
            ):
                either += 1
                same += 1
    return same / either if either else 0.0
