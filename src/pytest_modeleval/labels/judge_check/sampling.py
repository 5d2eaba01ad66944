"""Draws replies for raters by category and verdict, and weighs the labelled ones to undo that."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from itertools import chain, zip_longest

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply, ReplyName
from pytest_modeleval.labels.store import Drawn, Line, ReviewSample, short_hash
from pytest_modeleval.stats.agreement import ENOUGH_LABELS


def draw(metric: JudgedMetric, count: int | None, seed: int) -> tuple[list[JudgedReply], ReviewSample]:
    """Choose the replies to show raters, and make the line that records the choice.

    Each verdict gets half of `count` where it can, with one reply of each category before any second.
    With no `count`, it takes every reply, the baseline's too, and those that have no verdict.
    """
    found = (metric.baselines_cases() if count is None else []) + metric.cases(metric.run.results)
    # Of equal replies, one with a verdict speaks for the rest.
    cases = {case.name: case for case in sorted(found, key=lambda case: case.verdict is not None)}
    strata: dict[tuple[str | None, bool], list[JudgedReply]] = defaultdict(list)
    for name in sorted(cases, key=lambda name: short_hash(seed, name)):
        if (verdict := cases[name].verdict) is not None:
            strata[cases[name].item.category, verdict].append(cases[name])

    def in_turn(verdict: bool) -> list[JudgedReply]:
        ranked = (
            (at / len(stratum), short_hash(seed, category), case)
            for (category, its_verdict), stratum in strata.items()
            if its_verdict == verdict
            for at, case in enumerate(stratum)
        )
        return [case for *_, case in sorted(ranked, key=lambda entry: entry[:2])]

    yes, no = in_turn(True), in_turn(False)
    chosen = [case for case in chain.from_iterable(zip_longest(yes, no)) if case][:count]
    sample = ReviewSample(
        suite=metric.suite,
        metric=metric.metric,
        rubric=metric.rubric,
        judge=metric.judge,
        code="syntax",
        pool=short_hash(sorted((case.name, case.verdict) for case in yes + no)),
        yes=len(yes),
        no=len(no),
        drawn=tuple(
            Drawn(
                **case.name._asdict(),
                category=case.item.category,
                verdict=bool(case.verdict),
                stratum=len(strata[case.item.category, bool(case.verdict)]),
            )
            for case in chosen
        ),
    )
    # A reply's place in the queue must not give its verdict away.
    queue = cases.values() if count is None else chosen
    return sorted(queue, key=lambda case: short_hash("place", seed, case.name)), sample


def is_stored(sample: ReviewSample, lines: Iterable[Line]) -> bool:
    return any(
        line.model_copy(update={"time": sample.time}) == sample for line in lines if line.kind == "sample"
    )


def samples_of(metric: JudgedMetric, lines: Iterable[Line]) -> list[ReviewSample]:
    """The samples that were drawn under this metric's judge and rubric.

    A hash of code by its bytes cannot be made again, so such a sample counts if today's verdicts repeat it.
    """
    wanted = (metric.suite, metric.rubric)
    cases = metric.baselines_cases() + metric.cases(metric.run.results)
    verdicts = {case.name: case.verdict for case in cases}

    def is_repeated(sample: ReviewSample) -> bool:
        return sample.code == "bytes" and all(verdicts.get(name_of(d)) == d.verdict for d in sample.drawn)

    samples = (
        line for line in lines if isinstance(line, ReviewSample) and (line.suite, line.rubric) == wanted
    )
    return [sample for sample in samples if sample.judge == metric.judge or is_repeated(sample)]


def is_fair(sample: ReviewSample, labelled: Container[ReplyName], imported: Collection[ReplyName]) -> bool:
    """Whether a sample's labels so far may check the judge.

    The page asks in random order, so any part of its labels is fair. Imported ones may be of the easy replies
    alone, and leave the page the hard ones: a sample that holds one counts only once it is all labelled.
    """
    names = list(map(name_of, sample.drawn))
    # Among many small samples, some would lie all inside the imported labels, or all outside, by chance.
    if imported and len(names) < min(ENOUGH_LABELS, sample.yes + sample.no):
        return False
    return all(name in labelled for name in names) or not any(name in imported for name in names)


def name_of(drawn: Drawn) -> ReplyName:
    return ReplyName(drawn.id, drawn.item, drawn.reply)


def weighted(samples: Sequence[ReviewSample], labelled: Container[ReplyName]) -> list[tuple[Drawn, float]]:
    """Each labelled reply once, with its weight. A pool counts in proportion to its labels."""
    pools: dict[str, dict[ReplyName, Drawn]] = defaultdict(dict)
    for sample in samples:
        pools[sample.pool] |= {name_of(d): d for d in sample.drawn if name_of(d) in labelled}
    sizes = {sample.pool: {True: sample.yes, False: sample.no} for sample in samples}
    found: dict[ReplyName, tuple[Drawn, float]] = {}
    for pool in sorted(pools, key=lambda pool: -len(pools[pool])):
        own = [drawn for name, drawn in pools[pool].items() if name not in found]
        labels = Counter((drawn.category, drawn.verdict) for drawn in own)
        weights = [drawn.stratum / labels[drawn.category, drawn.verdict] for drawn in own]
        # Categories that have no label yet are spoken for by the others with their verdict.
        covered = {
            v: sum(w for d, w in zip(own, weights, strict=True) if d.verdict == v) for v in (True, False)
        }
        total = sum(sizes[pool][verdict] for verdict in covered if covered[verdict])
        for drawn, weight in zip(own, weights, strict=True):
            share = weight / covered[drawn.verdict] * sizes[pool][drawn.verdict] / total
            found[name_of(drawn)] = drawn, share * len(own)
    return list(found.values())
