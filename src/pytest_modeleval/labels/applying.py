"""Applies labels to a run, just before its verdict.

A judged metric ends in one of four states:

- People have labelled every reply, the run's and each baseline's. Their labels replace the judge's scores.
- The judge has passed its check. Its scores stay, and the metric's `note` says how well it did.
- The suite trusts the judge, and no check has failed it. Its scores stay, and the metric is marked `trusted`.
- None of these holds. The metric's `unchecked` says what to do, and its gates fail.

A metric whose words raters can mark gets a `note` of what they marked.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.schema import Baseline, ComparedRun
from pytest_modeleval.labels.judge_check.check import JudgeCheck, check
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply, judged_metrics
from pytest_modeleval.labels.marks import marked_metrics, marks_note
from pytest_modeleval.labels.schema import ReplyName
from pytest_modeleval.labels.store import read_labels
from pytest_modeleval.records import Score
from pytest_modeleval.runs.schema import Results, Scores, with_metrics
from pytest_modeleval.stats.agreement import ENOUGH_LABELS


def with_labels(compared: ComparedRun, folder: Path) -> ComparedRun:
    """The run with the labels in `folder` applied.

    Any labels that were applied to it before are taken off, so a stored run may be passed again.
    """
    lines = read_labels(folder)
    for metric in judged_metrics(compared):
        if metric.record.needs_baseline and not compared.baselines:
            # The judge was not asked, and nothing is gated.
            fields = _NO_STANDING
        else:
            result = check(metric, lines)
            compared = _rescored(compared, metric, result.stand_ins)
            fields = _NO_STANDING | _standing(metric, result)
        compared = _with_fields(compared, metric.suite, metric.name, **fields)
    for suite, name in marked_metrics(compared.run):
        compared = _with_fields(compared, suite, name, note=marks_note(compared.run, suite, lines))
    return compared


_NO_STANDING: dict[str, str | None] = {"note": None, "trusted": None, "unchecked": None}


def _standing(metric: JudgedMetric, result: JudgeCheck) -> dict[str, str]:
    """The one field of the metric's record that says how its judge stands."""
    if result.can_gate:
        return {"note": result.summary}
    gates = metric.run.manifest.suites[metric.suite].gates
    is_trusted = any(gate.metric == metric.name and gate.trust_judge for gate in gates)
    if result.has_failed:
        void = " trust_judge does not hold for a judge that has failed its check." if is_trusted else ""
        return {"unchecked": result.summary + void}
    if not is_trusted:
        way_on = "To gate it meanwhile, give the metric a [[gate]] with trust_judge = true and a reason."
        return {"unchecked": f"{result.summary} {way_on}"}
    progress = (
        f" ({result.labelled} of {ENOUGH_LABELS} labels)" if 0 < result.labelled < ENOUGH_LABELS else ""
    )
    return {"trusted": f"Its judge is trusted, not checked{progress}."}


def _rescored(
    compared: ComparedRun, metric: JudgedMetric, stand_ins: Mapping[ReplyName, int] | None
) -> ComparedRun:
    """The run with people's labels as the metric's scores, or with the judge's own if there are none."""

    def changed(stored: Scores, replies: Iterable[JudgedReply]) -> Scores:
        scores = dict(stored)
        for reply in replies:
            score = stored.get(reply.key, {}).get(metric.name)
            if score is None:
                continue
            if stand_ins is None:
                score = score.unlabelled()
            else:
                score = _labelled(score, stand_ins[reply.name], reply.verdict, metric)
            scores[reply.key] = stored[reply.key] | {metric.name: score}
        return scores

    def of_one_model(results: Results) -> Results:
        return replace(results, scores=changed(results.scores, metric.replies_in(results)))

    baselines = []
    for baseline in compared.baselines:
        relative = changed(baseline.relative_scores, metric.pairs_with(baseline))
        baselines.append(Baseline(baseline.record, of_one_model(baseline.results), relative))
    run = replace(compared.run, results=of_one_model(compared.run.results))
    return ComparedRun(run, tuple(baselines), compared.terms)


def _labelled(score: Score, label: int, verdict: int | None, metric: JudgedMetric) -> Score:
    judge_said = "no verdict" if verdict is None else metric.scale.names[verdict]
    return Score(
        label,
        extracted=f"human label (judge: {judge_said})",
        why="labelled on the review page",
        counts=score.counts,
        labelled=True,
        verdict=verdict,
    )


def _with_fields(compared: ComparedRun, suite: str, metric: str, **fields: str | None) -> ComparedRun:
    """A copy with these fields of one metric's record changed."""
    record = compared.run.manifest.suites[suite].metrics[metric].model_copy(update=fields)
    return replace(compared, run=with_metrics(compared.run, suite, {metric: record}))
