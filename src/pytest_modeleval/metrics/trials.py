"""Scores an item once over its trials, for a metric with `trials = "all"` or `"any"`.

Those are pass^k and pass@k, with k the suite's number of trials. Each trial's own score is what a run stores.
They are joined whenever they are read, so labels, shards and scoring again need know nothing of it.

One false trial *settles* "all", and one true trial settles "any". Even then, an error or a gap in another
trial is the item's: were only the unsettled items withheld, the rest would not be a fair sample.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pytest_modeleval.records import Score

OverTrials = Literal["all", "any"]
UNSETTLED = -1


class ItemScore(NamedTuple):
    score: Score | None
    """None if some trial has no score yet."""
    settled_by: int = UNSETTLED
    """The first trial that settles it."""


def item_score(scores: Sequence[Score | None], rule: OverTrials, lower_is_better: bool) -> ItemScore:
    """`scores` are one item's, by trial. None stands for a gap that is no error."""
    made = {trial: score for trial, score in enumerate(scores) if score is not None}
    for trial, score in made.items():
        if (fault := _fault(score, rule)) is not None:
            return ItemScore(Score(None, error=f"trial {trial}: {fault}"))
    if len(made) < len(scores):
        return ItemScore(None)

    applying = {trial: score for trial, score in made.items() if score.value is not None}
    settling_value = rule == "any"
    for trial, score in applying.items():
        if score.value == settling_value:
            return ItemScore(Score(settling_value, unread=score.unread), trial)

    # An item is not right in all of its trials if the metric applies to only some. A model could otherwise
    # pass by giving nothing to score wherever it would fail.
    needs_every_trial = rule == "all" and not lower_is_better
    if not applying or (needs_every_trial and len(applying) < len(scores)):
        return ItemScore(Score(None))
    return ItemScore(Score(not settling_value, unread=all(score.unread for score in applying.values())))


def _fault(score: Score, rule: OverTrials) -> str | None:
    if score.error is not None or score.value is None:
        return score.error
    if score.value not in (0, 1) or score.out_of not in (None, 1):
        return f"trials = {rule!r} needs true or false, and the score is the number {score.value}"
    return None
