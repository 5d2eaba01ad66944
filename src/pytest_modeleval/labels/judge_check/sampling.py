"""Draws the replies that raters are asked about, and weights their labels to undo the way they were drawn.

If a judge says no to 5% of replies, a plain random sample of 100 shows next to nothing of its noes. So the
sample is stratified. The *pool* is the distinct replies that have a verdict, and a *stratum* is those of one
category and one verdict. Each verdict gets an equal part of the sample, over its categories.

Rare verdicts are then too common among the labels, so each label is weighted by the replies that it stands
for:

    verdict   in the pool   labelled   stands for   weight
    yes       950           50         19           1.9
    no         50           50          1           0.1

Every shuffle here is a sort by a hash, so the same replies and seed always give the same sample.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply
from pytest_modeleval.labels.judge_check.scales import YES_OR_NO
from pytest_modeleval.labels.schema import Drawn, Line, ReplyName, ReviewSample, format_for, short_hash
from pytest_modeleval.stats.agreement import ENOUGH_LABELS


class _Stratum(NamedTuple):
    category: str | None
    verdict: int


_Strata = dict[_Stratum, list[JudgedReply]]


# Drawing a sample.


class Draw(NamedTuple):
    queue: list[JudgedReply]
    """The replies to show raters, in order."""
    sample: ReviewSample
    """The line that records the choice."""


def draw(metric: JudgedMetric, count: int | None, seed: int) -> Draw:
    """Choose `count` of the run's replies for raters.

    With no `count`, the queue has every reply of the run and of each baseline, even those with no verdict.
    """
    replies = _distinct(metric.all_replies if count is None else metric.run_replies)
    strata = _shuffled_strata(replies, seed)
    by_verdict = {verdict: _spread_over_categories(strata, verdict, seed) for verdict in metric.scale.names}
    pool = _in_turns(by_verdict.values())
    chosen = pool[:count]

    sizes = {verdict: len(with_verdict) for verdict, with_verdict in by_verdict.items()}
    is_yes_or_no = metric.scale is YES_OR_NO
    sample = ReviewSample(
        format=max(map(format_for, sizes)),
        suite=metric.suite,
        metric=metric.name,
        rubric=metric.rubric_hash,
        judge=metric.judge_hash,
        code="syntax",
        pool=short_hash(sorted((reply.name, reply.verdict) for reply in pool)),
        yes=sizes[True] if is_yes_or_no else 0,
        no=sizes[False] if is_yes_or_no else 0,
        numbers={} if is_yes_or_no else sizes,
        drawn=tuple(_as_drawn(reply, strata) for reply in chosen),
    )
    queue = replies if count is None else chosen
    # A reply's place in the queue must not give its verdict away.
    return Draw(sorted(queue, key=lambda reply: short_hash("place", seed, reply.name)), sample)


def _distinct(replies: Sequence[JudgedReply]) -> list[JudgedReply]:
    """One of each set of equal replies: the last that has a verdict, if any has."""
    by_name = {reply.name: reply for reply in replies}
    by_name |= {reply.name: reply for reply in replies if reply.verdict is not None}
    return list(by_name.values())


def _shuffled_strata(replies: Sequence[JudgedReply], seed: int) -> _Strata:
    strata: _Strata = defaultdict(list)
    for reply in sorted(replies, key=lambda reply: short_hash(seed, reply.name)):
        if reply.verdict is not None:
            strata[_Stratum(reply.item.category, reply.verdict)].append(reply)
    return strata


def _spread_over_categories(strata: _Strata, verdict: int, seed: int) -> list[JudgedReply]:
    """The replies with one verdict, ordered so that any first part of them is a good sample.

    They are sorted by how far through its stratum each is. So the list opens with one reply of every
    category, and goes on with each category in proportion to its size.
    """
    ranked = []
    for stratum, replies in strata.items():
        if stratum.verdict != verdict:
            continue
        tie_break = short_hash(seed, stratum.category)
        for position, reply in enumerate(replies):
            rank = (position / len(replies), tie_break)
            ranked.append((rank, reply))
    ranked.sort(key=lambda rank_and_reply: rank_and_reply[0])
    return [reply for _, reply in ranked]


def _in_turns(lists: Iterable[Sequence[JudgedReply]]) -> list[JudgedReply]:
    """One of each list in turn, for as long as it has any."""
    merged = []
    for one_of_each in zip_longest(*lists):
        merged += [reply for reply in one_of_each if reply is not None]
    return merged


def _as_drawn(reply: JudgedReply, strata: _Strata) -> Drawn:
    assert reply.verdict is not None
    category = reply.item.category
    stratum_size = len(strata[_Stratum(category, reply.verdict)])
    return Drawn(**reply.name._asdict(), category=category, verdict=reply.verdict, stratum=stratum_size)


# Finding the stored samples that count.


def stored_samples(lines: Iterable[Line]) -> list[ReviewSample]:
    return [line for line in lines if isinstance(line, ReviewSample)]


def samples_of(metric: JudgedMetric, lines: Iterable[Line]) -> list[ReviewSample]:
    """The samples that were drawn under this metric's rubric and judge, from this run or any other."""
    verdicts = {reply.name: reply.verdict for reply in metric.all_replies}

    def has_same_judge(sample: ReviewSample) -> bool:
        if sample.judge == metric.judge_hash:
            return True
        # A hash of code by its bytes cannot be made again. It is the same judge if it repeats every verdict.
        if sample.code == "bytes":
            return all(verdicts.get(drawn.name) == drawn.verdict for drawn in sample.drawn)
        return False

    return [
        sample
        for sample in stored_samples(lines)
        if sample.suite == metric.suite and sample.rubric == metric.rubric_hash and has_same_judge(sample)
    ]


def is_fair(sample: ReviewSample, labelled: Container[ReplyName], picked: Collection[ReplyName]) -> bool:
    """Whether the labels that a sample has so far may check the judge.

    The page asks in random order, so any part of its labels is fair. Imported ones may be of the easy replies
    alone, and leave the page the hard ones. Both are `picked`, and a sample that holds one counts only once
    it is all labelled.
    """
    names = [drawn.name for drawn in sample.drawn]
    # Among many small samples, some would lie all inside the imported labels, or all outside, by chance.
    is_small = len(names) < min(ENOUGH_LABELS, sum(sample.pool_sizes.values()))
    if picked and is_small:
        return False
    if any(name in picked for name in names):
        return all(name in labelled for name in names)
    return True


# Weighting their labels.


class Weighted(NamedTuple):
    drawn: Drawn
    weight: float


def weighted(samples: Sequence[ReviewSample], labelled: Container[ReplyName]) -> list[Weighted]:
    """Each of the samples' labelled replies once, with its weight.

    Samples of one pool are taken as one sample. Those of different pools count in proportion to their labels,
    and a reply that is in several goes to the pool with the most.
    """
    by_pool: dict[str, dict[ReplyName, Drawn]] = {}
    pool_sizes: dict[str, dict[int, int]] = {}
    for sample in samples:
        pool_sizes[sample.pool] = sample.pool_sizes
        in_pool = by_pool.setdefault(sample.pool, {})
        for drawn in sample.drawn:
            if drawn.name in labelled:
                in_pool[drawn.name] = drawn

    by_name: dict[ReplyName, Weighted] = {}
    for pool in sorted(by_pool, key=lambda pool: len(by_pool[pool]), reverse=True):
        replies = [drawn for name, drawn in by_pool[pool].items() if name not in by_name]
        for drawn, weight in zip(replies, _weights(replies, pool_sizes[pool]), strict=True):
            by_name[drawn.name] = Weighted(drawn, weight)
    return list(by_name.values())


def _weights(replies: Sequence[Drawn], pool_sizes: dict[int, int]) -> list[float]:
    """The weights of one pool's labelled replies, which average 1. `pool_sizes` is by verdict."""
    labels_by_stratum = Counter(_Stratum(drawn.category, drawn.verdict) for drawn in replies)
    stands_for = []
    covered: dict[int, float] = defaultdict(float)
    for drawn in replies:
        replies_per_label = drawn.stratum / labels_by_stratum[_Stratum(drawn.category, drawn.verdict)]
        stands_for.append(replies_per_label)
        covered[drawn.verdict] += replies_per_label

    # A stratum may have no label yet. The others with its verdict are scaled up to stand for it too.
    total = sum(pool_sizes[verdict] for verdict in covered)
    weights = []
    for drawn, replies_per_label in zip(replies, stands_for, strict=True):
        share_of_verdict = replies_per_label / covered[drawn.verdict]
        share_of_pool = share_of_verdict * pool_sizes[drawn.verdict] / total
        weights.append(share_of_pool * len(replies))
    return weights
