"""A run while it is being built. What it gives at the end is a `Run`, which never changes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import some
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Case, Plan, Scored, shard_of
from pytest_modeleval.evaluation.recorded import add_recorded, lost_metrics
from pytest_modeleval.evaluation.relative import all_or_none
from pytest_modeleval.evaluation.rescored import floor_counts, rescored
from pytest_modeleval.evaluation.saving import status_of
from pytest_modeleval.gates.pairing import Pairing
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.schema import BaselineRecord, MetricRecord, Results, Run
from pytest_modeleval.scorers.fingerprint import unimported_fingerprint


class Draft:
    """Preflight settles its settings, the cases fill in its results, and `finish` makes it a `Run`."""

    def __init__(self, plan: Plan, options: Options, candidate: Run, vary: tuple[str, ...]) -> None:
        """`candidate` says how the replies under test are made."""
        self._plan, self._options, self._vary = plan, options, vary
        self._manifest = candidate.manifest
        self._behind_names = _behind_names(plan, candidate) if options.shard else {}
        self.id = candidate.manifest.id
        self.suites = dict(candidate.manifest.suites)
        self.items = candidate.items
        self.not_run = [f"{name}::{m}" for name, suite in plan.suites.items() for m in suite.not_run]
        self.baseline: BaselineRecord | None = None
        self.pairing: Pairing | None = None
        self.results, self.baseline_results = Results(), Results()
        self.problems: list[str] = []
        self.awaited: dict[Case, None] = dict.fromkeys(plan.cases)
        self._recorded: dict[str, dict[str, MetricRecord]] = {}

    def change_suite(self, name: str, **fields: Any) -> None:
        self.suites[name] = self.suites[name].model_copy(update=fields)

    def so_far(self, **facts: Any) -> Run:
        """The run as it stands. `facts` are further fields of its manifest."""
        settings = {
            "id": self.id,
            "suites": dict(self.suites),
            "baseline": self.baseline,
            "vary": self._vary,
            "shard": self._options.shard_numbers,
            "behind_names": self._behind_names,
            "not_run": tuple(dict.fromkeys(self.not_run)),
            "tolerance": self._options.tolerance,
            "relative_tolerance": self._options.relative_tolerance,
            "looks": self._options.looks or 1,
            "problems": tuple(dict.fromkeys(self.problems)),
        }
        manifest = self._manifest.model_copy(update=settings | facts)
        return Run(manifest, self.items, self.results, self.baseline_results if self.baseline else None)

    def add(self, scored: Scored) -> None:
        """Take the scores of an awaited case."""
        key = scored.case.key
        del self.awaited[scored.case]
        if not scored.scores:
            self.change_suite(key.suite, partial=True)
        for results, scores in ((self.results, scored.scores), (self.baseline_results, scored.baseline)):
            if scores:
                results.scores.setdefault(key, {}).update(scores)
        for name, lower_is_better in scored.recorded.items():
            self._note_recorded(key.suite, name, str(scored.case.test), lower_is_better)

    def finish(self, problems: Collection[str], cut_short: bool, **facts: Any) -> Run:
        """The finished run. `cut_short`: it was stopped on purpose, so cases may be missing."""
        self.problems += problems
        self.suites = add_recorded(self.suites, self._recorded, [self.results, self.baseline_results])
        if cut_short:
            for name in {case.key.suite for case in self.awaited}:
                self.change_suite(name, partial=True)
        elif self.awaited and not self.problems:
            missing = (f"{case.key.suite}::{case.key.id}" for case in self.awaited)
            self.problems.append(f"no result came for {some(missing)}")
        if shard := self._options.shard_numbers:
            self.items = {
                name: {id_: item for id_, item in items.items() if shard_of(item, shard[1]) == shard[0]}
                for name, items in self.items.items()
            }
        elif not self.problems:
            self.problems += lost_metrics(self.so_far())
        if self.baseline and self.pairing:
            sentences, unexplained = rescored(self.so_far(), self.pairing, self._plan)
            counts = floor_counts(self.pairing.as_today(), self.so_far()) if shard else {}
            self.baseline = self.baseline.model_copy(
                update={"rescored": tuple(sentences), "floor_counts": counts}
            )
            self.problems += unexplained
        return all_or_none(self.so_far(status=status_of(self.so_far()), **facts))

    def _note_recorded(self, suite: str, name: str, test: str, lower_is_better: bool) -> None:
        recorded = self._recorded.setdefault(suite, {})
        if name not in recorded:
            changes = {"source": "recorded", "test": test, "lower_is_better": lower_is_better}
            recorded[name] = self.suites[suite].metrics[test].model_copy(update=changes)
        if (recorded[name].test, recorded[name].lower_is_better) != (test, lower_is_better):
            self.problems.append(
                f"{suite}::{name} is recorded by two tests, or with two directions. Rename one."
            )


def _behind_names(plan: Plan, candidate: Run) -> dict[str, str]:
    """Digests of the parts of a candidate that its manifest only names, for `merge` to compare."""
    digests = {}
    if candidate.manifest.subject.replayed_from:
        digests["replayed run"] = content_digest(candidate.results)
        # A replay runs no pipeline and no tool.
        return digests
    for name, suite in candidate.manifest.suites.items():
        for spec in (candidate.pipeline(name), *suite.tools):
            if spec:
                digests[f"code of {spec} in {name}"] = unimported_fingerprint(
                    spec, Path(plan.suites[name].folder)
                )
    return digests
