"""A run with its baselines, in memory. This is all that a verdict and its reports are derived from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pytest_modeleval.records import Schema
from pytest_modeleval.runs.schema import Results, Run, Scores, Subject, with_scores


class Terms(Schema):
    """What the user allows in a comparison. The same terms hold against every baseline."""

    vary: tuple[str, ...] = ()
    """The settings that may differ from the baseline's."""
    tolerance: float | None = None
    relative_tolerance: float | None = None
    """Both are for the metrics to which the suite gives none. They are fractions: 2 points is 0.02."""
    looks: int = 1
    """How many runs share one budget of false alarms, as a training's checkpoints do."""


class Difference(Schema):
    """One way in which a run is unlike its baseline."""

    setting: str
    """The word that `--modeleval-vary` takes for it, or the always allowed `edited` or `pipeline`."""
    what: str
    baseline: str
    candidate: str


class FloorCounts(Schema):
    """How many of the baseline's replies are above a metric's worst score, as stored and as scored today."""

    replies: int = 0
    scored_then: int = 0
    """Those that the metric applied to."""
    above_then: int = 0
    scored_now: int = 0
    above_now: int = 0


class BaselineRecord(Schema):
    """What a run's manifest says of one baseline, so that the baseline's own folder is not needed again."""

    name: str
    subject: Subject
    content: str | None = None
    """A digest of its stored replies and scores, which tells two runs of one model apart."""
    differences: tuple[Difference, ...] = ()
    """All of them are allowed, or else there would be no comparison."""
    unpaired: dict[str, tuple[str, ...]] = {}
    """By suite, the ids that were added, removed or reworded."""
    recorded: dict[str, dict[str, str]] = {}
    """By suite, each metric that one of the baseline's Python tests recorded, and that test."""
    applied: dict[str, tuple[str, ...]] = {}
    """By suite, the gated metrics that applied to some reply when the baseline was stored."""
    sizes: dict[str, int] = {}
    """By suite, under today's name where it has one, how many items the baseline has."""
    edited: dict[str, tuple[str, ...]] = {}
    """By suite, the paired items whose rows have changed since, so that their scores may."""
    rescored: tuple[str, ...] = ()
    """A sentence for each metric on which today's code gives the baseline another rate than it stored."""
    floor_counts: dict[str, FloorCounts] = {}
    """A shard's, by `suite::metric`. Only their sums show whether the baseline fell to the worst score."""


@dataclass(frozen=True)
class Baseline:
    """All that a run keeps of one baseline."""

    record: BaselineRecord
    results: Results = field(default_factory=Results)
    """Its replies to the paired items, under today's ids, and scored by the same code as the run's."""
    relative_scores: Scores = field(default_factory=dict)
    """The candidate's scores against this baseline, on the metrics that read a baseline's reply."""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def suites(self) -> frozenset[str]:
        """Those that it has any item of, under today's names."""
        return frozenset(name for name, size in self.record.sizes.items() if size)


@dataclass(frozen=True)
class Comparison:
    """A run beside one baseline. A run that has none is measured and gated as a comparison with nothing."""

    run: Run
    """It includes its `relative_scores` against this baseline."""
    baseline: Baseline | None = None
    terms: Terms = field(default_factory=Terms)
    budget_shares: int = 1
    """Among how many baselines the run's budget of false alarms is divided."""
    suffix: str = ""
    """` vs NAME` if the run has several baselines. It ends each name that must say which one is meant."""
    left_to_others: frozenset[str] = frozenset()
    """The suites that this baseline lacks and another has, as when a suite is newer than the last release."""


@dataclass(frozen=True)
class ComparedRun:
    """A run with every baseline that it must pass against. There may be none."""

    run: Run
    """Its relative scores are blank, since each baseline has its own. `comparisons` puts them in."""
    baselines: tuple[Baseline, ...] = ()
    terms: Terms = field(default_factory=Terms)

    def comparisons(self) -> list[Comparison]:
        """One for each baseline, in the order that they were named. With no baseline there is still one."""
        if not self.baselines:
            return [Comparison(self.run, None, self.terms)]
        comparisons, shares = [], self._distinct_baselines()
        held_by_any = frozenset().union(*(baseline.suites for baseline in self.baselines))
        for baseline in self.baselines:
            run = with_scores(self.run, baseline.relative_scores)
            suffix = f" vs {baseline.name}" if len(self.baselines) > 1 else ""
            comparisons.append(
                Comparison(run, baseline, self.terms, shares, suffix, held_by_any - baseline.suites)
            )
        return comparisons

    def all_results(self) -> Iterator[Results]:
        """Every score that is held, with the replies that were scored: the run's, and each baseline's."""
        yield self.run.results
        for baseline in self.baselines:
            yield baseline.results
            if baseline.relative_scores:
                yield self._relative_results(baseline)

    def map_results(self, change: Callable[[Results], Results]) -> "ComparedRun":
        """A copy in which `change` has been applied to each of `all_results`."""
        baselines = []
        for baseline in self.baselines:
            relative = change(self._relative_results(baseline)).scores
            baselines.append(Baseline(baseline.record, change(baseline.results), relative))
        return ComparedRun(replace(self.run, results=change(self.run.results)), tuple(baselines), self.terms)

    def _relative_results(self, baseline: Baseline) -> Results:
        replies = self.run.results.replies
        scored = {key: replies[key] for key in baseline.relative_scores if key in replies}
        return Results(scored, baseline.relative_scores)

    def _distinct_baselines(self) -> int:
        """Copies of one run count once.

        Just after a release, the last checkpoint is the release, and the same test made twice raises no more
        false alarms.
        """
        distinct = set()
        for baseline in self.baselines:
            record = baseline.record
            distinct.add((record.content or record.name, record.subject.model_dump_json(exclude={"prices"})))
        return len(distinct)


_HasTerms = TypeVar("_HasTerms", Comparison, ComparedRun)


def with_terms(compared: _HasTerms, **changes: Any) -> _HasTerms:
    """A copy with some of its terms changed."""
    return replace(compared, terms=compared.terms.model_copy(update=changes))
