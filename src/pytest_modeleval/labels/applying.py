"""Applies labels to a run, just before its verdict.

A judged metric ends in one of three states:

- People have labelled every reply, the run's and each baseline's. Their labels replace the judge's scores.
- The judge has passed its check. Its scores stay, and the metric's `note` says how well it did.
- Neither holds. The metric's `unchecked` says what to do, and its gates fail.

A metric whose words raters can mark gets a `note` of what they marked.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.labels.agreement import yes_or_no
from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, judged_metrics
from pytest_modeleval.labels.marks import marked_metrics, marks_note
from pytest_modeleval.labels.schema import ReplyName
from pytest_modeleval.labels.store import read_labels
from pytest_modeleval.records import Score
from pytest_modeleval.runs.schema import Results, Scores, with_metrics


def with_labels(compared: ComparedRun, folder: Path) -> ComparedRun:
    """The run with the labels in `folder` applied.

    Any labels that were applied to it before are taken off, so a stored run may be passed again.
    """
    lines = read_labels(folder)
    for metric in judged_metrics(compared):
        result = check(metric, lines)
        compared = compared.map_results(partial(_rescored, metric=metric, stand_ins=result.stand_ins))
        if result.can_gate:
            compared = _with_fields(compared, metric.suite, metric.name, unchecked=None, note=result.summary)
        else:
            compared = _with_fields(compared, metric.suite, metric.name, unchecked=result.summary, note=None)
    for suite, name in marked_metrics(compared.run):
        compared = _with_fields(compared, suite, name, note=marks_note(compared.run, suite, lines))
    return compared


def _rescored(results: Results, metric: JudgedMetric, stand_ins: Mapping[ReplyName, bool] | None) -> Results:
    """`results` with people's labels as the metric's scores, or with the judge's own if there are none."""
    scores: Scores = {}
    for reply in metric.replies_in(results):
        score = results.scores.get(reply.key, {}).get(metric.name)
        if score is None:
            continue
        if stand_ins is None:
            scores[reply.key] = {metric.name: score.unlabelled()}
        else:
            scores[reply.key] = {metric.name: _labelled_score(stand_ins[reply.name], reply.verdict)}
    return results.with_scores(scores)


def _labelled_score(label: bool, verdict: bool | None) -> Score:
    judge_said = "no verdict" if verdict is None else yes_or_no(verdict)
    return Score(
        label,
        extracted=f"human label (judge: {judge_said})",
        why="labelled on the review page",
        labelled=True,
        verdict=verdict,
    )


def _with_fields(compared: ComparedRun, suite: str, metric: str, **fields: str | None) -> ComparedRun:
    """A copy with these fields of one metric's record changed."""
    record = compared.run.manifest.suites[suite].metrics[metric].model_copy(update=fields)
    return replace(compared, run=with_metrics(compared.run, suite, {metric: record}))
