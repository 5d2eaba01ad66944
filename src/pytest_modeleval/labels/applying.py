"""Brings labels to bear on a run, just before its verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import brief, some
from pytest_modeleval.figures import count
from pytest_modeleval.labels.agreement import word
from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, ReplyName, judged_metrics
from pytest_modeleval.labels.store import Line, Marks, item_hash, read_labels, reply_hash
from pytest_modeleval.records import Score
from pytest_modeleval.runs.schema import Results, Run, with_metrics
from pytest_modeleval.scorers.declare import traits_named


def marked_metrics(run: Run) -> list[tuple[str, str]]:
    """The suite and name of each metric for which raters can mark words in a reply."""
    return [
        (suite, metric)
        for suite, record in run.manifest.suites.items()
        for metric, found in record.metrics.items()
        if traits_named(found.scorer).display.marked
    ]


def with_labels(compared: ComparedRun, labels: Path) -> ComparedRun:
    """The run with each judged metric's `unchecked` or `note`, and with labels as scores where they cover it.

    Only the judge's verdicts and today's labels count, so a stored result may be passed again.
    """
    lines = read_labels(labels)
    for metric in judged_metrics(compared):
        found = check(metric, lines)
        compared = compared.map_results(partial(_rescored, metric=metric, labels=found.stand_ins))
        unchecked, note = (None, found.summary) if found.can_gate else (found.summary, None)
        compared = _noted(compared, metric.suite, metric.metric, unchecked=unchecked, note=note)
    for suite, name in marked_metrics(compared.run):
        compared = _noted(compared, suite, name, note=marks_note(compared.run, suite, lines))
    return compared


def marks_note(run: Run, suite: str, lines: Sequence[Line]) -> str | None:
    """What raters marked as slop in this run's replies."""
    latest = {
        (ReplyName(line.id, line.item, line.reply), line.rater, line.human): line
        for line in lines
        if isinstance(line, Marks) and line.suite == suite
    }
    ids = {name.id for name, _, _ in latest}
    here = {
        ReplyName(key.id, item_hash(run.items[suite][key.id]), reply_hash(reply))
        for key, reply in run.results.replies.items()
        if key.suite == suite and key.id in ids
    }
    said = []
    for human, who in ((True, "people"), (False, "models")):
        read = [
            (name, marks) for (name, _, _), marks in latest.items() if name in here and marks.human == human
        ]
        if read:
            spans = {(name, span) for name, marks in read for span in marks.spans}
            texts = Counter(sorted(span.text.casefold() for _, span in spans))
            listed = f": {some(brief(text, 40) for text, _ in texts.most_common())}" if texts else ""
            replies = count(len({name for name, _ in read}), "reply", "replies")
            said.append(
                f"Apart from this figure, {who} marked {count(len(spans), 'span')} in {replies} read{listed}."
            )
    return " ".join(said) or None


def _stand_in(label: bool, verdict: bool | None) -> Score:
    said = "no verdict" if verdict is None else word(verdict)
    shown = f"human label (judge: {said})"
    return Score(label, shown, "labelled on the review page", labelled=True, verdict=verdict)


def _rescored(results: Results, metric: JudgedMetric, labels: dict[ReplyName, bool] | None) -> Results:
    scores = dict(results.scores)
    for case in metric.cases(results):
        own = scores.get(case.key, {})
        if metric.metric not in own:
            continue
        if labels is not None:
            scores[case.key] = own | {metric.metric: _stand_in(labels[case.name], case.verdict)}
        else:
            scores[case.key] = own | {metric.metric: own[metric.metric].unlabelled()}
    return replace(results, scores=scores)


def _noted(compared: ComparedRun, suite: str, metric: str, **fields: str | None) -> ComparedRun:
    record = compared.run.manifest.suites[suite].metrics[metric].model_copy(update=fields)
    return replace(compared, run=with_metrics(compared.run, suite, {metric: record}))
