"""Compares stored runs, without pytest."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.metrics import Metric
from pytest_modeleval.evaluation.relative import (
    NO_BASELINE,
    all_or_none,
    blanked,
    relative_metrics,
    without_tables,
)
from pytest_modeleval.evaluation.rescored import floor_counts, floor_problems
from pytest_modeleval.evaluation.scoring import score_reply
from pytest_modeleval.gates.comparability import Comparison, check_alike, differences
from pytest_modeleval.gates.pairing import Pairing
from pytest_modeleval.models.opened_reasoning import settled
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.context import is_noise_check
from pytest_modeleval.runs.schema import (
    BaselineRecord,
    MetricRecord,
    Results,
    Run,
    with_manifest,
    with_suites,
)
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.stored.stale import Side, UnlikeScores, check_scored_alike, same_reply
from pytest_modeleval.stored.verdicts import graded_together


def against(
    baseline: Run, candidate: Run, names: Sequence[str], terms: Comparison, verify: bool = True
) -> tuple[Run, Run]:
    """The paired part of `baseline`, and `candidate` with that as its baseline. `names` are their folders.

    `verify` runs the user's code again, to see that the stored scores still hold.
    """
    terms = replace(terms, not_run=candidate.manifest.not_run)
    pairing = Pairing(baseline, candidate, terms.not_run)
    found = tuple(differences(pairing, terms))
    as_given = BaselineRecord(name=terms.name, subject=baseline.manifest.subject, differences=found)
    if is_noise_check(with_manifest(candidate, baseline=as_given)):
        terms = replace(terms, vary=("decoding",))
    record = check_alike(pairing, terms)
    baseline_as_stored, as_stored = pairing.as_today(), candidate
    baseline, candidate = scored_alike(baseline_as_stored, candidate, names, terms.vary, record.edited)
    if verify:
        baseline = graded_together(baseline, candidate, names, way_out(candidate, names, terms.vary))
    baseline, candidate = _scored_against(baseline, candidate, as_stored, names, terms.vary)
    if verify:
        earlier = Side(names[0], baseline.results)
        latest = Side(names[1], candidate.results, baseline.results)
        check_scored_alike([earlier], latest, candidate, as_stored, way_out(candidate, names, terms.vary))
    metrics = {name: suite.metrics for name, suite in candidate.manifest.suites.items()}
    scores = {
        key: {m: score for m, score in found.items() if m in metrics[key.suite]}
        for key, found in baseline.results.scores.items()
    }
    replies = {key: without_tables(reply) for key, reply in baseline.results.replies.items()}
    candidate = replace(candidate, baseline=Results(replies, scores))
    if problems := floor_problems([floor_counts(baseline_as_stored, candidate)]):
        candidate = with_manifest(candidate, status="incomplete", problems=tuple(problems))
    return baseline, all_or_none(with_manifest(candidate, baseline=record, vary=terms.vary))


def scored_alike(
    baseline: Run,
    candidate: Run,
    names: Sequence[str],
    vary: Sequence[str] = (),
    edited: Collection[str] = (),
) -> tuple[Run, Run]:
    """Scores both runs again, where their code is not today's, their tags differ, or rows were `edited`.

    Scores that need a baseline are blanked. Raises `UnlikeScores` where only pytest can do it.
    """
    registry = Registry()
    baseline, reread_before = _settled(baseline, None)
    candidate, reread_after = _settled(candidate, baseline)
    for suite in sorted(candidate.manifest.suites.keys() & baseline.manifest.suites.keys()):
        before, after = (run.manifest.suites[suite].metrics for run in (baseline, candidate))
        items, metrics = candidate.items[suite], []
        baseline, reread = _read_alike(baseline, candidate, suite)
        reread |= suite in reread_before or suite in reread_after
        for name, record in after.items():
            same_code = name in before and before[name].fingerprint == record.fingerprint
            if record.needs_baseline:
                continue
            metric = Metric.stored(name, record, registry)
            why = _cannot_score(record, metric, candidate, suite)
            if same_code and suite not in edited and not reread:
                if not why and _has_changed_since(metric, record, items.values()):
                    metrics.append(metric)
                continue
            if why:
                changed = "with the same reasoning tags" if reread else "against the same rows"
                unlike = changed if same_code else "by the same code"
                raise UnlikeScores(
                    f"{suite}::{name} was not scored {unlike} in {' and '.join(names)}, "
                    f"and {why}. {way_out(candidate, names, vary)}"
                )
            metrics.append(metric)
        if metrics:
            today = {metric.name: metric.check(items.values(), {}) for metric in metrics}
            baseline, candidate = (_scored_again(run, suite, metrics, today) for run in (baseline, candidate))
    return _alone(baseline), _alone(candidate)


def _settled(run: Run, baseline: Run | None) -> tuple[Run, set[str]]:
    """`run` with `opens_reasoning` decided, and the suites in which that changes how a reply reads."""
    if any(m.source == "imported" for suite in run.manifest.suites.values() for m in suite.metrics.values()):
        return run, set()
    stored, run = run.results.replies, settled(run, baseline)
    return run, {key.suite for key, reply in run.results.replies.items() if reply is not stored[key]}


def _has_changed_since(metric: Metric, record: MetricRecord, items: Collection[Item]) -> bool:
    """Whether pytest would score the metric by another version, or with another file, than the runs did."""
    if record.costly or not (record.path and Path(record.path).is_file()):
        return False
    try:
        return metric.check(items, {}).fingerprint != record.fingerprint
    except Misuse:
        # It cannot be run here, and the two runs do agree with each other.
        return False


def _holds(kept: Results, replies: Mapping[Key, Reply]) -> bool:
    """Whether a run's copy of its baseline has these replies."""
    return all(same_reply(kept.replies.get(key), reply) for key, reply in replies.items())


def _read_alike(baseline: Run, candidate: Run, suite: str) -> tuple[Run, bool]:
    """`baseline`, read with the candidate's reasoning tags, and whether that changes any of its answers."""
    before, after = (run.manifest.suites[suite] for run in (baseline, candidate))
    imported = any(m.source == "imported" for side in (before, after) for m in side.metrics.values())
    if imported or before.decoding.reasoning_tags == after.decoding.reasoning_tags:
        return baseline, False
    old = baseline.results.replies
    new = {key: reply.tagged(after.decoding) for key, reply in old.items() if key.suite == suite}
    reread = any(
        was.text != now.text for key in new for was, now in zip(old[key].turns, new[key].turns, strict=True)
    )
    return replace(baseline, results=replace(baseline.results, replies=old | new)), reread


def _alone(run: Run) -> Run:
    return blanked(run, found, NO_BASELINE) if (found := relative_metrics(run)) else run


def _scored_against(
    baseline: Run, candidate: Run, as_stored: Run, names: Sequence[str], vary: Sequence[str]
) -> tuple[Run, Run]:
    """Both runs, with each metric that needs a baseline scored against this one."""
    earlier = baseline.results.replies
    for suite, name in sorted(relative_metrics(candidate)):
        if suite not in baseline.manifest.suites:
            continue
        record, items = candidate.manifest.suites[suite].metrics[name], candidate.items[suite]
        metric = Metric.stored(name, record, Registry())
        keys = [key for key in earlier if key.suite == suite]
        if not (why := _cannot_score(record, metric, candidate, suite)):
            record = metric.check(items.values(), {})
            sides = [
                {
                    key: metric.score(items[key.id], run.results.replies[key], None, earlier[key])
                    for key in keys
                }
                for run in (baseline, candidate)
            ]
        elif (kept := as_stored.baseline) and _holds(kept, {key: earlier[key] for key in keys}):
            sides = [{key: side.scores[key][name] for key in keys} for side in (kept, as_stored.results)]
        else:
            raise UnlikeScores(
                f"{suite}::{name} was not scored against {names[0]} in {names[1]}, "
                f"and {why}. {way_out(candidate, names, vary)}"
            )
        baseline = _with_metric(baseline, suite, name, record, sides[0])
        candidate = _with_metric(candidate, suite, name, record, sides[1])
    return baseline, candidate


def _with_metric(run: Run, suite: str, name: str, record: MetricRecord, found: Mapping[Key, Score]) -> Run:
    scores = run.results.scores | {key: run.results.scores.get(key, {}) | {name: found[key]} for key in found}
    changes = {"metrics": run.manifest.suites[suite].metrics | {name: record}}
    return replace(with_suites(run, {suite: changes}), results=replace(run.results, scores=scores))


def _scored_again(run: Run, suite: str, metrics: list[Metric], records: dict[str, MetricRecord]) -> Run:
    scores = dict(run.results.scores)
    for key, reply in run.results.replies.items():
        if key.suite == suite:
            scores[key] = scores.get(key, {}) | score_reply(metrics, run.items[suite][key.id], reply)
    changes = {"metrics": run.manifest.suites[suite].metrics | records, "budgets": ()}
    return replace(with_suites(run, {suite: changes}), results=replace(run.results, scores=scores))


def way_out(candidate: Run, names: Sequence[str], vary: Sequence[str]) -> str:
    """The command with which pytest scores both runs at one time."""
    manifest = candidate.manifest
    records = [record for suite in manifest.suites.values() for record in suite.metrics.values()]
    if not (folders := {str(Path(record.path).parent) for record in records if record.path}):
        return "Run the harness with one task for both."
    options = {
        "vary": ",".join(vary) or None,
        "judge": next((record.judge.name for record in records if record.judge), None),
        "tolerance": manifest.tolerance,
        "relative-tolerance": manifest.relative_tolerance,
        "looks": manifest.looks if manifest.looks > 1 else None,
    }
    command = ["pytest", *sorted(folders), "--model", names[1], "--baseline", names[0]]
    for option, value in options.items():
        command += [] if value is None else [f"--modeleval-{option}", str(value)]
    return f"Run: {shlex.join(command)}"


def _cannot_score(record: MetricRecord, metric: Metric, run: Run, suite: str) -> str | None:
    if record.source == "imported":
        return "imported scores stand as they are"
    if record.source != "scorer":
        return "only pytest can run a Python test again"
    if record.judged:
        return "only pytest can ask a judge"
    if any(metric.scorer_name(item) not in metric.registry for item in run.items[suite].values()):
        return "only pytest loads the scorers of conftest.py"
    return None
