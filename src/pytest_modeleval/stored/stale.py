"""Finds stored scores that no longer hold, before the scores of two runs or shards are put side by side.

A fingerprint shows that the same code made two scores. It cannot show that the code saw the same world: a
scorer or a Python test may read a data file, a variable or a service. Built-in scorers declare all that
they read, so their fingerprints are enough. For any other metric there are two ways to know:

1. Run its code now on the stored replies of every run. If each score comes out as it was stored, they were
   all made alike. If one does not, the runs are refused.
2. Where the code cannot be run, the later run may hold the earlier one's replies, as its baseline. It then
   scored both at one time, and its copy must agree with what the earlier run stored.

A judge, which may have changed behind its name, is left to `verdicts.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.evaluation.metrics import Metric
from pytest_modeleval.evaluation.relative import without_tables
from pytest_modeleval.evaluation.rescored import same_score
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, Run
from pytest_modeleval.scorers.calling import Scorer
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.stored.project_code import Answer, Job, project_root, sampled, score_in_project


class UnlikeScores(Misuse):
    """The runs are of the same items and settings, but their stored scores cannot be compared."""


class Side(NamedTuple):
    """One system's stored replies and scores."""

    folder: str
    results: Results
    baseline: Results | None = None
    """What its scores that need a baseline were made against."""


@dataclass(frozen=True)
class Unverified:
    """A metric whose stored scores could not be made again here."""

    suite: str
    metric: str
    why: str


def check_scored_alike(earlier: Sequence[Side], latest: Side, run: Run, stored: Run, way_out: str) -> None:
    """Raises `UnlikeScores` unless all these sides are known to have been scored alike.

    `run` has their items and metrics. `stored` is the latest run as its folder holds it.
    """
    for doubt in score_again([*earlier, latest], run, way_out):
        for side in earlier:
            if not _is_witnessed(side.results, stored, doubt):
                raise UnlikeScores(
                    f"{doubt.suite}::{doubt.metric} may not have been scored alike in {side.folder} and "
                    f"{latest.folder}, and that cannot be checked here: {doubt.why.rstrip('.')}. {way_out}"
                )


def score_again(sides: Sequence[Side], run: Run, way_out: str) -> list[Unverified]:
    """Run the user's code on every side. Raises `UnlikeScores` if a stored score comes out otherwise."""
    metrics = _metrics_of_users(run)
    replies, origins = _as_trials(sides, metrics.keys())
    baselines = {}
    for key, (side, own_key) in origins.items():
        baseline = side.baseline.replies.get(own_key) if side.baseline else None
        # A run's copy of its baseline lacks the tables of likeliest tokens, which the scorer may have read.
        if baseline and not baseline.tokens:
            baselines[key] = baseline
    job = Job(run.items, metrics, replies, baselines)
    answer = _todays_scores(job, Path(sides[0].folder))

    unverified = []
    for suite, records in metrics.items():
        for name, record in records.items():
            why = None
            for key in sampled(job, suite, record):
                side, own_key = origins[key]
                stored = side.results.scores.get(own_key, {}).get(name)
                if stored is None or stored.error:
                    continue
                today = _todays_score(answer.scores.get(key, {}), name, record)
                if today is None or today.error:
                    why = (
                        why
                        or (today.error if today is not None else answer.problem)
                        or "its test did not run"
                    )
                elif not same_score(stored, today):
                    raise UnlikeScores(
                        f"{suite}::{name}: item {brief(key.id)} was stored as {stored.value} in "
                        f"{side.folder}, and scores {today.value} today. Its code, or a file, variable or "
                        f"service that it uses, has changed, or it is random. {way_out}"
                    )
            if why:
                unverified.append(Unverified(suite, name, why))
    return unverified


def same_reply(kept: Reply | None, reply: Reply) -> bool:
    """Whether two replies differ only in what a run leaves out of its copy of its baseline's."""

    def bare(whole: Reply) -> Reply:
        return replace(without_tables(whole), seconds=None, token_ends=None)

    return kept is not None and bare(kept) == bare(reply)


def _metrics_of_users(run: Run) -> dict[str, dict[str, MetricRecord]]:
    """By suite, the metrics that code other than ours scores, with no judge."""
    chosen: dict[str, dict[str, MetricRecord]] = {}
    for suite, items in run.items.items():
        for name, record in run.manifest.suites[suite].metrics.items():
            if record.source == "imported" or record.judged:
                continue
            if record.source != "scorer" or not _is_built_in(name, record, list(items.values())):
                chosen.setdefault(suite, {})[name] = record
    return chosen


def _is_built_in(name: str, record: MetricRecord, items: Sequence[Item]) -> bool:
    metric = Metric.stored(name, record, Registry())
    scorers = {metric.scorer_name(item) for item in items}
    if not scorers <= SCORERS.ours.keys():
        return False
    if traits_named(record.scorer).harness and not record.costly:
        # Another harness scores, and declines to have its scores reused: it runs a module of the user's.
        return False
    if any("score_with" in Scorer(scorer, SCORERS[scorer]).parameters for scorer in scorers):
        # Its rules name further scorers, and the check fails on any that only conftest.py has.
        try:
            metric.check(items, {})
        except Misuse:
            return False
    return True


def _as_trials(
    sides: Sequence[Side], suites: Iterable[str]
) -> tuple[dict[Key, Reply], dict[Key, tuple[Side, Key]]]:
    """All the sides' replies in these suites under keys of their own, and where each came from."""
    replies, origins, wanted = {}, {}, set(suites)
    counts: dict[tuple[str, str], int] = {}
    for side in sides:
        for own_key, reply in side.results.replies.items():
            if own_key.suite in wanted:
                key = own_key._replace(trial=counts.get(own_key[:2], 0))
                counts[own_key[:2]] = key.trial + 1
                replies[key], origins[key] = reply, (side, own_key)
    return replies, origins


def _todays_scores(job: Job, folder: Path) -> Answer:
    if not job.replies:
        return Answer({})
    records = [record for own in job.metrics.values() for record in own.values()]
    files = {record.path for record in records if record.path}
    root = project_root(files, folder)
    if root is None:
        return Answer({}, f"its code is not here, as there is no {' or no '.join(sorted(files))}")
    return score_in_project(job, files, root)


def _todays_score(scores: Mapping[str, Score], name: str, record: MetricRecord) -> Score | None:
    if name not in scores and record.test and record.test in scores:
        # A metric that its test did not get to record does not apply.
        return Score(None, error=scores[record.test].error)
    return scores.get(name)


def _is_witnessed(earlier: Results, later: Run, doubt: Unverified) -> bool:
    """Whether the later run holds each of the earlier side's replies too, with the same score."""
    for key, reply in earlier.replies.items():
        score = earlier.scores.get(key, {}).get(doubt.metric)
        if key.suite != doubt.suite or score is None:
            continue
        copies = [
            side.scores.get(key, {}).get(doubt.metric)
            for side in (later.baseline, later.results)
            if side and same_reply(side.replies.get(key), reply)
        ]
        if not any(copy is not None and same_score(copy, score) for copy in copies):
            return False
    return True
