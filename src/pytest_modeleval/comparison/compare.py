"""Compares two stored runs, with no model. `modeleval compare` is built on this.

The two runs may have been scored months apart, by other code or against other keys. So for each metric:

- If both runs were scored alike, the stored scores are kept. Alike means by the same code, against the same
  rows, and with the same reasoning tags. `stale_scores` first checks them.
- If they were not, both runs' replies are scored again here. So are two runs that agree with each other, if
  the suite is in the working directory and today's scorer has changed since.
- That works for built-in and installed scorers. For any other metric the runs are refused, with the pytest
  command that scores both at one time. `stale_scores` does start a child pytest, but only to check scores: it
  has no judge, samples costly scorers, and cannot describe a changed metric for the manifest.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.comparison.baseline_checks import floor_counts, floor_problems, vanished_metrics
from pytest_modeleval.comparison.comparability import Circumstances, check_alike, differences, is_noise_check
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.relative import (
    relative_metrics,
    without_partly_measured,
    without_relative_scores,
)
from pytest_modeleval.comparison.schema import Baseline, ComparedRun, Comparison, Terms
from pytest_modeleval.comparison.stale_scores import (
    Side,
    UnlikeScores,
    check_scored_alike,
    same_reply,
    with_one_judges_verdicts,
)
from pytest_modeleval.errors import Misuse
from pytest_modeleval.metrics.logprobs import without_top_tokens
from pytest_modeleval.metrics.metric import Metric, score_reply
from pytest_modeleval.models.opened_reasoning import settled
from pytest_modeleval.records import Item, Key, Reply
from pytest_modeleval.runs.schema import (
    MetricRecord,
    Results,
    Run,
    Scores,
    with_manifest,
    with_metrics,
    with_scores,
    with_suites,
)
from pytest_modeleval.scorers.registry import Registry


class Folders(NamedTuple):
    """Where the two runs are stored, as messages name them."""

    baseline: str
    candidate: str


class StoredComparison(NamedTuple):
    compared: ComparedRun
    """The candidate, with this one baseline in place of any that it had."""
    baseline: Run
    """The baseline's paired items, as a run of their own."""


def compare(
    baseline: Run,
    candidate: ComparedRun,
    folders: Folders,
    *,
    command: str = "--modeleval-vary",
) -> StoredComparison:
    """Compare under the candidate's terms.

    Raises `Misuse` for unlike runs, and `UnlikeScores` for their scores.

    The baselines that the candidate was stored with serve only as witnesses of how it was scored.
    `command` is for a refusal to quote. The user's code is run again, to see that stored scores hold. Where
    the candidate's judge may have changed, the baseline is given that judge's verdicts.
    """
    run, terms = candidate.run, candidate.terms
    pairing = Pairing(baseline, run, run.manifest.not_run)
    circumstances = Circumstances(folders.baseline, terms, command, run.manifest.not_run, gets_a_verdict=True)
    if is_noise_check(
        run.manifest.subject, baseline.manifest.subject, [*differences(pairing, circumstances)]
    ):
        # Two seeds of one model are compared to see the noise, and need no leave. Nothing else differs.
        terms = terms.model_copy(update={"vary": ("decoding",)})
    record = check_alike(pairing, replace(circumstances, terms=terms))

    as_stored = pairing.as_today()
    baseline, run = scored_alike(as_stored, run, folders, terms, record.edited)
    way_out = _way_out(run, folders, terms)
    baseline = with_one_judges_verdicts(baseline, replace(candidate, run=run), folders, way_out)
    baseline, run, relative_scores = _with_relative_scores(
        baseline, replace(candidate, run=run), folders, way_out
    )
    earlier = Side(folders.baseline, baseline.results)
    latest = Side(folders.candidate, run.results.with_scores(relative_scores), baseline.results)
    check_scored_alike([earlier], latest, run, candidate, way_out)

    kept = Baseline(record, _as_a_run_keeps_it(baseline.results, run), relative_scores)
    comparison = Comparison(run, kept, terms)
    problems = vanished_metrics(comparison) + floor_problems(
        comparison, [floor_counts(as_stored, comparison)]
    )
    if problems:
        run = with_manifest(run, status="incomplete", problems=tuple(problems))
    return StoredComparison(without_partly_measured(ComparedRun(run, (kept,), terms)), baseline)


def scored_alike(
    baseline: Run, candidate: Run, folders: Folders, terms: Terms, edited: Collection[str] = ()
) -> tuple[Run, Run]:
    """Both runs, scored again on each metric that needs it. `edited` are the suites whose rows have changed.

    Relative scores are blanked. Raises `UnlikeScores` where only pytest could score a metric again.
    """
    registry = Registry()
    baseline, reread_in_baseline = _with_reasoning_settled(baseline, None)
    candidate, reread_in_candidate = _with_reasoning_settled(candidate, baseline)
    for suite in sorted(candidate.manifest.suites.keys() & baseline.manifest.suites.keys()):
        baseline, tags_matter = _with_candidates_tags(baseline, candidate, suite)
        reads_otherwise = tags_matter or suite in reread_in_baseline or suite in reread_in_candidate
        items = candidate.items[suite].values()

        outdated = []
        for name, record in candidate.manifest.suites[suite].metrics.items():
            if record.needs_baseline:
                continue
            earlier = baseline.manifest.suites[suite].metrics.get(name)
            unlike = None
            if earlier is None or earlier.fingerprint != record.fingerprint:
                unlike = "by the same code"
            elif reads_otherwise:
                unlike = "with the same reasoning tags"
            elif suite in edited:
                unlike = "against the same rows"

            metric = Metric.stored(name, record, registry)
            obstacle = _why_it_needs_pytest(record, metric, items)
            if unlike and obstacle:
                raise UnlikeScores(
                    f"{suite}::{name} was not scored {unlike} in {' and '.join(folders)}, "
                    f"and {obstacle}. {_way_out(candidate, folders, terms)}"
                )
            if unlike or (not obstacle and _has_changed_since(metric, record, items)):
                outdated.append(metric)

        if outdated:
            records = {metric.name: metric.check(items, {}) for metric in outdated}
            baseline = _scored_again(baseline, suite, outdated, records)
            candidate = _scored_again(candidate, suite, outdated, records)
    return without_relative_scores(baseline), without_relative_scores(candidate)


def _with_reasoning_settled(run: Run, baseline: Run | None) -> tuple[Run, set[str]]:
    """Marks the reasoning that was cut off in a run that did not.

    Also gives the suites in which there was any.
    """
    if run.manifest.is_imported:
        return run, set()
    stored, run = run.results.replies, settled(run, baseline)
    return run, {key.suite for key, reply in run.results.replies.items() if reply is not stored[key]}


def _with_candidates_tags(baseline: Run, candidate: Run, suite: str) -> tuple[Run, bool]:
    """`baseline`, read with the candidate's reasoning tags, and whether that changes any of its answers."""
    before, after = baseline.manifest.suites[suite], candidate.manifest.suites[suite]
    records = [*before.metrics.values(), *after.metrics.values()]
    is_imported = any(record.source == "imported" for record in records)
    if is_imported or before.decoding.reasoning_tags == after.decoding.reasoning_tags:
        return baseline, False

    replies, any_changed = dict(baseline.results.replies), False
    for key, old in baseline.results.replies.items():
        if key.suite == suite:
            new = replies[key] = old.tagged(after.decoding)
            any_changed |= [turn.text for turn in old.turns] != [turn.text for turn in new.turns]
    return replace(baseline, results=replace(baseline.results, replies=replies)), any_changed


def _has_changed_since(metric: Metric, record: MetricRecord, items: Collection[Item]) -> bool:
    """Whether pytest would score the metric by another version, or with another file, than the runs did."""
    if record.costly or not (record.path and Path(record.path).is_file()):
        return False
    try:
        return metric.check(items, {}).fingerprint != record.fingerprint
    except Misuse:
        # It cannot be run here, and the two runs do agree with each other.
        return False


def _scored_again(run: Run, suite: str, metrics: list[Metric], records: Mapping[str, MetricRecord]) -> Run:
    scores = {}
    for key, reply in run.results.replies.items():
        if key.suite == suite:
            scores[key] = score_reply(metrics, run.items[suite][key.id], reply)
    # The scores at smaller token budgets are not made again, so they are no longer shown.
    run = with_suites(with_metrics(run, suite, records), {suite: {"budgets": ()}})
    return with_scores(run, scores)


def _with_relative_scores(
    baseline: Run, candidate: ComparedRun, folders: Folders, way_out: str
) -> tuple[Run, Run, Scores]:
    """Scores each relative metric against this baseline, or else finds stored scores that were.

    Gives the baseline with its scores against itself, the candidate's run, and the candidate's scores.
    """
    run = candidate.run
    relative_scores: Scores = {}
    for suite, name in sorted(relative_metrics(run)):
        if suite not in baseline.manifest.suites:
            continue
        record, items = run.manifest.suites[suite].metrics[name], run.items[suite]
        metric = Metric.stored(name, record, Registry())
        replies = {key: reply for key, reply in baseline.results.replies.items() if key.suite == suite}

        obstacle = _why_it_needs_pytest(record, metric, items.values())
        if obstacle is None:
            record = metric.check(items.values(), {})
            before, after = {}, {}
            for key, reply in replies.items():
                before[key] = metric.score(items[key.id], reply, baseline=reply)
                after[key] = metric.score(items[key.id], run.results.replies[key], baseline=reply)
        elif witness := _baseline_that_holds(candidate, replies):
            before = {key: witness.results.scores[key][name] for key in replies}
            after = {key: witness.relative_scores[key][name] for key in replies}
        else:
            raise UnlikeScores(
                f"{suite}::{name} was not scored against {folders.baseline} in {folders.candidate}, "
                f"and {obstacle}. {way_out}"
            )

        run = with_metrics(run, suite, {name: record})
        baseline = with_metrics(baseline, suite, {name: record})
        baseline = with_scores(baseline, {key: {name: score} for key, score in before.items()})
        for key, score in after.items():
            relative_scores.setdefault(key, {})[name] = score
    return baseline, run, relative_scores


def _baseline_that_holds(candidate: ComparedRun, replies: Mapping[Key, Reply]) -> Baseline | None:
    """One of the candidate's stored baselines that has these very replies."""
    for baseline in candidate.baselines:
        if all(same_reply(baseline.results.replies.get(key), reply) for key, reply in replies.items()):
            return baseline
    return None


def _as_a_run_keeps_it(baseline: Results, run: Run) -> Results:
    """A baseline's replies without their large tables, and its scores on the metrics that the run has."""
    replies = {key: without_top_tokens(reply) for key, reply in baseline.replies.items()}
    scores = {}
    for key, by_metric in baseline.scores.items():
        metrics = run.manifest.suites[key.suite].metrics
        scores[key] = {name: score for name, score in by_metric.items() if name in metrics}
    return Results(replies, scores)


def _why_it_needs_pytest(record: MetricRecord, metric: Metric, items: Collection[Item]) -> str | None:
    """Why the metric cannot be scored again here. None if it can."""
    if record.source == "imported":
        return "imported scores stand as they are"
    if record.source != "scorer":
        return "only pytest can run a Python test again"
    if record.judged:
        return "only pytest can ask a judge"
    if any(metric.scorer_name(item) not in metric.registry for item in items):
        return "only pytest loads the scorers of conftest.py"
    return None


def _way_out(candidate: Run, folders: Folders, terms: Terms) -> str:
    """The command with which pytest scores both runs at one time."""
    records = [record for _, _, record in candidate.manifest.metrics()]
    paths = {str(Path(record.path).parent) for record in records if record.path}
    if not paths:
        return "Run the harness with one task for both."
    options = {
        "vary": ",".join(terms.vary) or None,
        "judge": next((record.judge.name for record in records if record.judge), None),
        "tolerance": terms.tolerance,
        "relative-tolerance": terms.relative_tolerance,
        "looks": terms.looks if terms.looks > 1 else None,
    }
    command = ["pytest", *sorted(paths), "--model", folders.candidate, "--baseline", folders.baseline]
    for option, value in options.items():
        if value is not None:
            command += [f"--modeleval-{option}", str(value)]
    return f"Run: {shlex.join(command)}"
