"""The doubtful items of one suite, each with its evidence."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from pytest_modeleval.audit.evidence import Evidence, Said
from pytest_modeleval.audit.models import Model
from pytest_modeleval.causes.keys import gives_the_key
from pytest_modeleval.causes.replies import refuses
from pytest_modeleval.causes.scope import is_wrong
from pytest_modeleval.records import Item, Score
from pytest_modeleval.runs.identity import keys_of

FEW_ANSWERS = 10
"""Where a suite has no more different keys than this, two models often share a wrong answer by chance."""


class Contradiction(NamedTuple):
    """Two or more unlike models give one answer that is not the key, and fewer give the key."""

    item: Item
    agreeing: dict[int, Said]
    """By its position, a run of each model that gives that answer."""
    for_key: list[int]
    """The position of every run that gives the key."""
    is_strong: bool
    """No run gives the key in any form, and enough of those that agree are right on most of the suite."""

    @property
    def answer(self) -> str:
        """As the first of them wrote it."""
        return next(iter(self.agreeing.values())).answer or ""


@dataclass(frozen=True)
class NeverToldApart:
    """The ids of the items that have the same scores in every run and trial."""

    ids: list[str]
    wrong: list[str]
    """Those that are wrong in some metric. The others need not be right: a mark of 2 in 5 is neither."""


def contradictions(evidence: Evidence, models: list[Model]) -> list[Contradiction]:
    """The strongest evidence comes first."""
    different_keys = {key for item in evidence.items.values() for key in keys_of(item)}
    good_models_needed = 3 if len(different_keys) <= FEW_ANSWERS else 2
    found = []
    for item in evidence.items.values():
        if item.answer is not None and (entry := _contradiction(evidence, models, item, good_models_needed)):
            found.append(entry)
    return sorted(found, key=lambda entry: (not entry.is_strong, bool(entry.for_key), -len(entry.agreeing)))


def _contradiction(
    evidence: Evidence, models: list[Model], item: Item, good_models_needed: int
) -> Contradiction | None:
    said = {run: answers[item.id] for run, answers in enumerate(evidence.said) if item.id in answers}
    if sum(answer.other is not None for answer in said.values()) < 2:
        return None

    votes: dict[str, dict[int, Said]] = {}
    for model in models:
        runs = [run for run in model.runs if run in said]
        counts = Counter(said[run].other for run in runs)
        for other, count in counts.items():
            if other is not None and 2 * count > len(runs):
                run = next(run for run in runs if said[run].other == other)
                votes.setdefault(other, {})[run] = said[run]
    agreeing = max(votes.values(), key=len, default={})
    if len(agreeing) < 2:
        return None
    # To decline in the same words is not to agree on an answer.
    agreeing = {run: answer for run, answer in agreeing.items() if not refuses(answer.reply)}

    for_key = runs_that_give_the_key(evidence, item)
    models_for_key = sum(not set(model.runs).isdisjoint(for_key) for model in models)
    if len(agreeing) < 2 or len(agreeing) <= models_for_key:
        return None

    good_models = sum(evidence.is_mostly_right[run] for run in agreeing)
    # Where they say "Paris." for the key Paris, it is the scorer that needs mending.
    only_in_form = any(
        gives_the_key(item, said.answer or "", Score(False, said.answer)) for said in agreeing.values()
    )
    is_strong = good_models >= good_models_needed and not (for_key or only_in_form)
    return Contradiction(item, agreeing, for_key, is_strong)


def keys_never_given(evidence: Evidence, listed: set[str]) -> list[Item]:
    """Apart from the `listed` ids, the items to which good runs give other answers, and no run the key.

    Every wrong key is among these, even where just one model knows the true answer, or the runs count as one
    model. So is every hard item. Those on which the runs agree most come first.
    """
    good_runs = [
        said for said, is_good in zip(evidence.said, evidence.is_mostly_right, strict=True) if is_good
    ]
    most_agreeing = {}
    for id_, item in evidence.items.items():
        if item.answer is None or id_ in listed or runs_that_give_the_key(evidence, item):
            continue
        answers = Counter(said[id_].other for said in good_runs if id_ in said and said[id_].other)
        if answers.total() >= 2:
            most_agreeing[id_] = max(answers.values())
    return [evidence.items[id_] for id_ in sorted(most_agreeing, key=lambda id_: -most_agreeing[id_])]


def runs_that_give_the_key(evidence: Evidence, item: Item) -> list[int]:
    return [run for run, said in enumerate(evidence.said) if item.id in said and said[item.id].gives_key]


def is_told_apart(evidence: Evidence, id_: str, metric: str) -> bool:
    """Whether any two of the item's replies, in any runs or trials, score differently."""
    return len({value for trials in evidence.values(id_, metric) for value in trials}) > 1


def has_bad_outcome(evidence: Evidence, id_: str, metric: str) -> bool:
    lower_is_better = evidence.record.metrics[metric].lower_is_better
    return any(
        is_wrong(score, lower_is_better) for trials in evidence.scores(id_, metric) for score in trials
    )


def never_told_apart(evidence: Evidence) -> NeverToldApart:
    """Of the items that two or more runs have a say on."""
    same = NeverToldApart([], [])
    metrics = evidence.metrics
    for id_ in evidence.items:
        if not metrics or sum(id_ in keys for keys in evidence.keys) < 2:
            continue
        if not any(is_told_apart(evidence, id_, metric) for metric in metrics):
            same.ids.append(id_)
            if any(has_bad_outcome(evidence, id_, metric) for metric in metrics):
                same.wrong.append(id_)
    return same
