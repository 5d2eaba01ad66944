"""Hypothesis strategies for whole runs, with every kind of metric."""

from dataclasses import dataclass, replace

from hypothesis import strategies as st

from pytest_modeleval.records import Score
from tests.made_runs import MACRO_F1, PERPLEXITY, classified, joined, made_run, text_score

LOWER = {"lower_is_better": True}
CLASSES = "abc"
ratios = st.tuples(st.integers(0, 3), st.integers(0, 2)).filter(any).map(lambda n: Score(n[0], out_of=sum(n)))
marks = st.sampled_from([0.0, 0.25, 1.0, 3.5])


@dataclass(frozen=True)
class Kind:
    record: dict
    scores: object
    """From an item's number to a strategy for its score."""
    worst: object
    """The same, for a score that is as bad as can be."""


KINDS = {
    "true/false": Kind({}, lambda _: st.booleans(), lambda _: st.just(False)),
    "conditional": Kind({}, lambda _: st.sampled_from([True, True, False, None]), lambda _: st.just(False)),
    "harm": Kind(LOWER, lambda _: st.sampled_from([True, False, False, None]), lambda _: st.just(True)),
    "marks": Kind({}, lambda _: marks, lambda _: st.just(0.0)),
    "penalties": Kind(LOWER, lambda _: marks, lambda _: st.just(1e9)),
    "ratio": Kind({}, lambda _: ratios, lambda _: st.integers(1, 5).map(lambda n: Score(0, out_of=n))),
    "macro-F1": Kind(
        MACRO_F1,
        lambda at: st.sampled_from([*CLASSES, CLASSES[at % 3], None]).map(
            lambda s: classified(CLASSES[at % 3], s, 3)
        ),
        lambda at: st.sampled_from([CLASSES[at % 3 - 1], None]).map(
            lambda s: classified(CLASSES[at % 3], s, 3)
        ),
    ),
    "perplexity": Kind(
        PERPLEXITY,
        lambda at: st.sampled_from([2, 2 + 1e-6, 2.1, 3]).map(lambda nats: text_score(nats, 10 + at)),
        lambda at: st.just(text_score(60, 10 + at)),
    ),
}
GATES = st.sampled_from(
    [[], [], [], [{"tolerance": 0.1}], [{"relative_tolerance": 0.3}], [{"max_drop": 0.4}], [{"margin": 0.6}]]
)


@dataclass(frozen=True)
class Suite:
    """A drawn suite of one metric, `correct`."""

    kind: str
    after: list
    before: list
    fields: dict

    def run(self, name, **changes):
        suite = replace(self, **changes)
        return made_run(suite.after, suite.before, name=name, metric=KINDS[suite.kind].record, **suite.fields)


@st.composite
def suites(draw, kinds=tuple(KINDS), candidate="scores", gates=GATES, most=30):
    """`candidate` is `scores`, or `worst`."""
    name, items, trials = (
        draw(st.sampled_from(kinds)),
        draw(st.integers(1, most)),
        draw(st.sampled_from([1, 1, 2])),
    )
    kind = KINDS[name]
    before = [[draw(kind.scores(at)) for _ in range(trials)] for at in range(items)]
    # Some items keep their scores, and some are lost, so that all verdicts come up.
    ways = draw(
        st.sampled_from([["scores"], ["same", "scores"], ["same", "same", "worst"], ["worst", "scores"]])
    )
    after = []
    for at, scores in enumerate(before):
        way = "worst" if candidate == "worst" else draw(st.sampled_from(ways))
        after.append(scores if way == "same" else [draw(getattr(kind, way)(at)) for _ in scores])
    categories, cluster = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 3]))
    fields = {
        "categories": [f"c{at * categories // items}" for at in range(items)] if categories > 1 else None,
        # Clusters of the same name are one unit, whichever suites they are in.
        "clusters": [f"u{at // cluster}" for at in range(items)] if cluster > 1 else None,
        "gates": draw(gates),
    }
    return Suite(name, after, before, fields)


def run_of(drawn):
    return joined(*(suite.run(f"s{number}") for number, suite in enumerate(drawn)))


def several(least=1):
    return st.lists(suites(), min_size=least, max_size=3)
