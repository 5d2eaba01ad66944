"""What a pairwise metric, such as `preference`, shows beyond its mean, and whether its judge learnt anything.

A judge has two well-known leanings: toward a position, and toward length. The first only makes ties, since a
pair is won or lost only if both orders agree. But a judge that goes by position alone ties every pair, and
would pass any model. The second cannot be undone, as the longer reply may be the better, so it is reported.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.records import LOST, ORDER_CHANGED, TIED, WON, Key, Reply, digest
from pytest_modeleval.scorers.judges.material import exchange

FEWEST_JUDGED = 10
MOST_PERCENT_CHANGED = 90
"""A judge has learnt nothing if, on at least so many pairs, the order changed more verdicts than this."""


@dataclass(frozen=True)
class HeadToHead:
    """Each figure counts pairs of replies: ours and the baseline's, to one item in one trial."""

    won: int
    lost: int
    tied: int
    """With the pairs of equal replies."""
    judged: int
    """The pairs that a judge saw in both orders, and whose verdict no rater's label has replaced.

    Trials that repeat a pair ask the judge nothing new, and count once.
    """
    order_changed: int
    """Of those, the ones on which it did not give the same verdict in both."""
    unequal_length: int
    """The pairs that were won or lost, and in which one reply is the longer."""
    longer_won: int

    @property
    def learnt_nothing(self) -> bool:
        return self.judged >= FEWEST_JUDGED and 100 * self.order_changed > MOST_PERCENT_CHANGED * self.judged

    @property
    def outcomes(self) -> str:
        return f"won {self.won}, lost {self.lost}, tied {self.tied}"

    @property
    def order_effect(self) -> str:
        return f"order changed the verdict on {self.order_changed} of {self.judged} differing pairs"

    def __str__(self) -> str:
        sentences = [f"{self.outcomes}."]
        if self.judged:
            sentences.append(f"The {self.order_effect}.")
        if self.unequal_length:
            sentences.append(f"The longer reply won {self.longer_won} of {self.unequal_length}.")
        return " ".join(sentences)


def head_to_head(comparison: Comparison, metric: str, keys: Iterable[Key]) -> HeadToHead:
    """`keys` are the replies that have a score against the comparison's baseline."""
    assert comparison.baseline
    ours, theirs = comparison.run.results, comparison.baseline.results
    outcomes = Counter[float | None]()
    order_changed: dict[str, bool] = {}
    unequal_length = longer_won = 0
    for key in keys:
        score = ours.scores[key][metric]
        outcomes[score.value] += 1
        if score.counts and ORDER_CHANGED in score.counts and not score.labelled:
            item = comparison.run.items[key.suite][key.id]
            pair = digest([key.id, *(exchange(item, side.replies[key]) for side in (ours, theirs))])
            order_changed[pair] = bool(score.counts[ORDER_CHANGED])
        if score.value != TIED and (extra := _length(ours.replies[key]) - _length(theirs.replies[key])):
            unequal_length += 1
            longer_won += (extra > 0) == (score.value == WON)
    return HeadToHead(
        won=outcomes[WON],
        lost=outcomes[LOST],
        tied=outcomes[TIED],
        judged=len(order_changed),
        order_changed=sum(order_changed.values()),
        unequal_length=unequal_length,
        longer_won=longer_won,
    )


def _length(reply: Reply) -> int:
    """The characters of its answers, in all turns."""
    return sum(len(turn.text.strip()) for turn in reply.turns)
