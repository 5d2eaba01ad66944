"""Finds stored scores that no longer hold, before the scores of two runs or shards are put side by side.

A fingerprint shows that the same code made two scores. It cannot show that the code saw the same world: a
scorer or a Python test may read a data file, a variable or a service. Built-in scorers declare all that
they read, so their fingerprints are enough. For any other metric there are two ways to know:

1. Run its code now on the stored replies of every run, or on a sample if it is costly. If each score comes
   out as it was stored, they were all made alike. If one does not, the runs are refused.
2. Where the code cannot be run, the later run may hold the earlier one's replies, as its baseline. It then
   scored both at one time, and its copy must agree with what the earlier run stored.

A judge is not asked again here. One whose weights we hashed, or that has a stated revision, is known by its
fingerprint. Any other may have changed behind its name, so only the second way will do, or people's labels of
every reply.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.comparison.baseline_checks import same_score
from pytest_modeleval.comparison.project_code import Answer, Job, project_root, sampled, score_in_project
from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.metrics.logprobs import without_top_tokens
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, Run, Scores, with_scores
from pytest_modeleval.scorers.calling import Scorer
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.registry import Registry

FIRST_FORMAT_TO_GRADE_BOTH = 3
"""A run in an earlier format copied its baseline's verdicts, whoever the judge had become."""


class UnlikeScores(Misuse):
    """The runs are of the same items and settings, but their stored scores cannot be compared."""


class Side(NamedTuple):
    """One model's stored replies and scores."""

    folder: str
    results: Results
    baseline: Results | None = None
    """What its relative scores were made against."""


@dataclass(frozen=True)
class Unverified:
    """A metric whose stored scores could not be made again here."""

    suite: str
    metric: str
    why: str


class _Origin(NamedTuple):
    """Where a reply that is scored again comes from."""

    side: Side
    key: Key


def check_scored_alike(
    earlier: Sequence[Side], latest: Side, run: Run, witness: ComparedRun, way_out: str
) -> None:
    """Raises `UnlikeScores` unless one of the two ways shows that all these sides were scored alike.

    `run` has their items and metrics. `witness` is the latest run as its folder holds it.
    """
    for doubt in score_again([*earlier, latest], run, way_out):
        for side in earlier:
            if not _is_witnessed(side.results, witness, doubt):
                raise UnlikeScores(
                    f"{doubt.suite}::{doubt.metric} may not have been scored alike in {side.folder} and "
                    f"{latest.folder}, and that cannot be checked here: {doubt.why.rstrip('.')}. {way_out}"
                )


def score_again(sides: Sequence[Side], run: Run, way_out: str) -> list[Unverified]:
    """The first way, which lists the metrics whose code would not run.

    Raises `UnlikeScores` if a score comes out otherwise.
    """
    metrics = _metrics_of_users(run)
    origins = _as_trials(sides, metrics.keys())
    replies, baselines = {}, {}
    for key, origin in origins.items():
        replies[key] = origin.side.results.replies[origin.key]
        baseline = origin.side.baseline.replies.get(origin.key) if origin.side.baseline else None
        # A run's copy of its baseline lacks the tables of likeliest tokens, which the scorer may have read.
        # Such relative scores are not checked here. `compare` takes them only from a run that made both
        # sides.
        if baseline and not baseline.tokens:
            baselines[key] = baseline
    job = Job(run.items, metrics, replies, baselines)
    answer = _todays_scores(job, Path(sides[0].folder))

    unverified = []
    for suite, records in metrics.items():
        for name, record in records.items():
            failures = []
            for key in sampled(job, suite, record):
                side, stored_key = origins[key]
                stored = side.results.scores.get(stored_key, {}).get(name)
                if stored is None or stored.error:
                    continue
                today = _todays_score(answer.scores.get(key, {}), name, record)
                if today is None:
                    failures.append(answer.problem or "its test did not run")
                elif today.error:
                    failures.append(today.error)
                elif not same_score(stored, today):
                    raise UnlikeScores(
                        f"{suite}::{name}: item {brief(key.id)} was stored as {stored.value} in "
                        f"{side.folder}, and scores {today.value} today. Its code, or a file, variable or "
                        f"service that it uses, has changed, or it is random. {way_out}"
                    )
            if failures:
                unverified.append(Unverified(suite, name, failures[0]))
    return unverified


def with_one_judges_verdicts(
    baseline: Run, candidate: ComparedRun, folders: Sequence[str], way_out: str
) -> Run:
    """`baseline` with the verdicts that the candidate's judge gave it, where the candidate holds them.

    Raises `UnlikeScores` if it holds none, and the judge may have changed between the two runs.
    """
    run = candidate.run
    if baseline.manifest.id == run.manifest.id:
        return baseline
    in_doubt = []
    for suite, name, record in run.manifest.metrics():
        if record.needs_baseline or not (record.judge and backend_of(record.judge).weights_change_unseen):
            continue
        replies = {key: reply for key, reply in baseline.results.replies.items() if key.suite == suite}
        verdicts = _witnessed_verdicts(candidate, replies, name)
        if verdicts is not None:
            baseline = with_scores(baseline, verdicts)
            continue
        all_labelled = _is_labelled(baseline, suite, name) and _is_labelled(run, suite, name)
        if not (record.judge.revision or all_labelled):
            in_doubt.append(f"{suite}::{name}")
    if in_doubt:
        raise UnlikeScores(
            f"{some(in_doubt)}: {' and '.join(folders)} were judged at different times. Its judge states no "
            "revision, and may have changed in between. Have it grade both at once, or make every run with "
            f"--modeleval-judge-revision. {way_out}"
        )
    return baseline


def same_reply(kept: Reply | None, reply: Reply) -> bool:
    """Whether two replies differ only in price, or in what a run leaves out of its copy of a baseline's."""

    def bare(whole: Reply) -> Reply:
        return replace(without_top_tokens(whole), seconds=None, token_ends=None, prices=None)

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


def _as_trials(sides: Sequence[Side], suites: Collection[str]) -> dict[Key, _Origin]:
    """Numbers all the sides' replies to an item as its trials, so that one pytest run can score them all."""
    origins = {}
    trials_so_far = Counter[tuple[str, str]]()
    for side in sides:
        for key in side.results.replies:
            if key.suite in suites:
                origins[key._replace(trial=trials_so_far[key.suite, key.id])] = _Origin(side, key)
                trials_so_far[key.suite, key.id] += 1
    return origins


def _todays_scores(job: Job, folder: Path) -> Answer:
    if not job.replies:
        return Answer({})
    records = [record for by_name in job.metrics.values() for record in by_name.values()]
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


def _is_witnessed(earlier: Results, witness: ComparedRun, doubt: Unverified) -> bool:
    """The second way: whether `witness` holds each of the earlier side's replies too, with the same score."""
    all_results = list(witness.all_results())

    def is_held(key: Key, reply: Reply, score: Score) -> bool:
        for results in all_results:
            copy = results.scores.get(key, {}).get(doubt.metric)
            if copy is not None and same_score(copy, score) and same_reply(results.replies.get(key), reply):
                return True
        return False

    for key, reply in earlier.replies.items():
        score = earlier.scores.get(key, {}).get(doubt.metric)
        if key.suite == doubt.suite and score is not None and not is_held(key, reply, score):
            return False
    return True


def _witnessed_verdicts(witness: ComparedRun, replies: Mapping[Key, Reply], metric: str) -> Scores | None:
    """The verdicts that `witness` holds on these replies, if one of its baselines has them all."""
    if not replies:
        return {}
    if witness.run.manifest.format < FIRST_FORMAT_TO_GRADE_BOTH:
        return None
    for baseline in witness.baselines:
        kept = baseline.results
        if all(
            metric in kept.scores.get(key, {}) and _as_judged(kept.replies[key]) == _as_judged(reply)
            for key, reply in replies.items()
        ):
            return {key: {metric: kept.scores[key][metric]} for key in replies}
    return None


def _as_judged(reply: Reply) -> tuple[object, ...]:
    """All of a reply that a judge can be shown."""
    return reply.output, reply.turn_outputs, reply.transcript, reply.tool_calls, reply.state, reply.meta


def _is_labelled(run: Run, suite: str, metric: str) -> bool:
    """Whether people's labels stand in for every verdict."""
    for key, scores in run.results.scores.items():
        score = scores.get(metric)
        if key.suite == suite and score is not None and score.value is not None and not score.labelled:
            return False
    return True
