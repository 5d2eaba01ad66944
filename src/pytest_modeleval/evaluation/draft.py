"""A run while it is being made. `preflight` settles its settings, and the tests fill in its results."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_modeleval.comparison.baseline_checks import check_rescored, floor_counts, vanished_metrics
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.relative import without_partly_measured
from pytest_modeleval.comparison.schema import Baseline, BaselineRecord, ComparedRun, Terms
from pytest_modeleval.errors import some
from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.plan import Case, Plan, shard_of
from pytest_modeleval.evaluation.saving import status_of
from pytest_modeleval.evaluation.sources import Stored
from pytest_modeleval.evaluation.trials import Scored
from pytest_modeleval.metrics.records import add_recorded
from pytest_modeleval.records import Identity, Key
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.schema import MetricRecord, QuickPass, Results, Run, Scores, with_manifest
from pytest_modeleval.scorers.fingerprint import unimported_fingerprint


@dataclass
class DraftBaseline:
    """One baseline: where its replies come from, and what the run has kept of it so far."""

    source: Live | Stored
    pairing: Pairing
    record: BaselineRecord
    results: Results = field(default_factory=Results)
    relative_scores: Scores = field(default_factory=dict)

    @property
    def model(self) -> Identity:
        return self.source.run.manifest.subject.model

    def has(self, key: Key) -> bool:
        """Whether the item is paired with one of this baseline's."""
        return key.id in self.pairing.pairs.get(key.suite, ())

    def is_edited(self, key: Key) -> bool:
        """Whether the item's row has changed since, so that the baseline's stored scores may not hold."""
        return (key.suite, key.id) in self._edited

    @cached_property
    def _edited(self) -> set[tuple[str, str]]:
        return {(suite, id_) for suite, ids in self.record.edited.items() for id_ in ids}


class Draft:
    def __init__(self, plan: Plan, candidate: Run, terms: Terms, shard: tuple[int, int] | None) -> None:
        """`candidate` says how the replies under test are made."""
        self._plan, self._manifest, self._shard = plan, candidate.manifest, shard
        self._behind_names = behind_names(plan, candidate) if shard else {}
        self.terms = terms
        self.id = candidate.manifest.id
        self.suites = dict(candidate.manifest.suites)
        self.items = candidate.items
        self.not_run = [
            f"{name}::{metric}" for name, suite in plan.suites.items() for metric in suite.not_run
        ]
        self.results = Results()
        self.baselines: dict[str, DraftBaseline] = {}
        """By name, in the order that they were given."""
        self.awaited: dict[Case, None] = dict.fromkeys(plan.cases)
        """The cases whose scores have not come yet, as an ordered set."""
        self._problems: list[str] = []
        self._passed_early: QuickPass | None = None
        self._recorded: dict[str, dict[str, MetricRecord]] = {}
        """By suite, the metrics that Python tests have recorded."""

    def change_suite(self, name: str, **fields: Any) -> None:
        self.suites[name] = self.suites[name].model_copy(update=fields)

    def run_so_far(self) -> Run:
        settings = {
            "id": self.id,
            "suites": dict(self.suites),
            "shard": self._shard,
            "behind_names": self._behind_names,
            "passed_early": self._passed_early,
            "not_run": tuple(dict.fromkeys(self.not_run)),
            "problems": tuple(dict.fromkeys(self._problems)),
        }
        return Run(self._manifest.model_copy(update=settings), self.items, self.results)

    def so_far(self) -> ComparedRun:
        baselines = [
            Baseline(draft.record, draft.results, draft.relative_scores) for draft in self.baselines.values()
        ]
        return ComparedRun(self.run_so_far(), tuple(baselines), self.terms)

    def add(self, scored: Scored) -> None:
        """Take the scores of an awaited case."""
        key, scores = scored.case.key, scored.scores
        del self.awaited[scored.case]
        if scores.own:
            self.results.scores.setdefault(key, {}).update(scores.own)
        else:
            self.change_suite(key.suite, partial=True)
        for name, baseline in self.baselines.items():
            if theirs := scores.baselines.get(name):
                baseline.results.scores.setdefault(key, {}).update(theirs)
            if relative := scores.relative.get(name):
                baseline.relative_scores.setdefault(key, {}).update(relative)
        for metric, lower_is_better in scored.recorded.items():
            self._note_recorded(key.suite, metric, str(scored.case.test), lower_is_better)

    def pass_early(self, shown: QuickPass) -> None:
        """The cases that are still awaited are not needed."""
        self._passed_early = shown
        self.awaited.clear()

    def finish(self, problems: Collection[str], cut_short: bool, **facts: Any) -> ComparedRun:
        """The finished run. `facts` are further fields of its manifest.

        `cut_short` says that it was stopped on purpose, so that missing cases are no error.
        """
        self._problems += problems
        sides = [self.results, *(baseline.results for baseline in self.baselines.values())]
        self.suites = add_recorded(self.suites, self._recorded, sides)
        if cut_short:
            for name in {case.key.suite for case in self.awaited}:
                self.change_suite(name, partial=True)
        elif self.awaited and not self._problems:
            missing = (f"{case.key.suite}::{case.key.id}" for case in self.awaited)
            self._problems.append(f"no result came for {some(missing)}")
        if self._shard:
            self._keep_only_the_shards_items(*self._shard)
        self._check_baselines_scores()

        compared = self.so_far()
        run = with_manifest(compared.run, status=status_of(compared), **facts)
        return without_partly_measured(replace(compared, run=run))

    def _keep_only_the_shards_items(self, number: int, shards: int) -> None:
        self.items = {
            suite: {id_: item for id_, item in items.items() if shard_of(item, shards) == number}
            for suite, items in self.items.items()
        }

    def _check_baselines_scores(self) -> None:
        """Look for signs of a broken scorer.

        Those that only a whole run can show are left to a shard's merge.
        """
        # After a crash, a metric may have no scores only because its tests never ran.
        may_miss_metrics = bool(self._shard or self._problems)
        columns = {name: suite.columns for name, suite in self._plan.suites.items()}
        # With no baseline there is one comparison, and nothing to check.
        for baseline, comparison in zip(self.baselines.values(), self.so_far().comparisons(), strict=False):
            if not may_miss_metrics:
                self._problems += vanished_metrics(comparison)
            rescored = check_rescored(comparison, baseline.pairing, columns)
            self._problems += rescored.problems
            counts = floor_counts(baseline.pairing.as_today(), comparison) if self._shard else {}
            changes = {"rescored": tuple(rescored.explained), "floor_counts": counts}
            baseline.record = baseline.record.model_copy(update=changes)

    def _note_recorded(self, suite: str, name: str, test: str, lower_is_better: bool) -> None:
        recorded = self._recorded.setdefault(suite, {})
        if name not in recorded:
            changes = {"source": "recorded", "test": test, "lower_is_better": lower_is_better}
            recorded[name] = self.suites[suite].metrics[test].model_copy(update=changes)
        if (recorded[name].test, recorded[name].lower_is_better) != (test, lower_is_better):
            self._problems.append(
                f"{suite}::{name} is recorded by two tests, or with two directions. Rename one."
            )


def behind_names(plan: Plan, candidate: Run) -> dict[str, str]:
    """Digests of what a candidate's manifest only names. `merge` compares them between shards."""
    if candidate.manifest.subject.replayed_from:
        # A replay runs no pipeline and no tool.
        return {"replayed run": content_digest(candidate.results)}
    digests = {}
    for name, suite in candidate.manifest.suites.items():
        folder = Path(plan.suites[name].folder)
        for function in (candidate.pipeline(name), *suite.tools):
            if function:
                digests[f"code of {function} in {name}"] = unimported_fingerprint(function, folder)
    return digests
