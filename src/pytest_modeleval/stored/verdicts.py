"""Makes sure that two stored runs are compared on the verdicts of one and the same judge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_modeleval.errors import some
from pytest_modeleval.evaluation.trust import may_have_changed
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stored.stale import UnlikeScores

FIRST_FORMAT_TO_GRADE_BOTH = 3
"""A run in an earlier format copied its baseline's verdicts, whoever the judge had become."""


def graded_together(baseline: Run, candidate: Run, names: Sequence[str], way_out: str) -> Run:
    """`baseline` with the verdicts that `candidate`'s judge gave it. Raises `UnlikeScores` if none will do.

    An endpoint or a function may have changed between two runs. A run that was gated against this baseline
    holds verdicts on both sides from one time. Otherwise only a revision, or people's labels, will do.
    """
    if baseline.manifest.id == candidate.manifest.id:
        return baseline
    scores, lacking = dict(baseline.results.scores), []
    for suite, record in candidate.manifest.suites.items():
        replies = {key: reply for key, reply in baseline.results.replies.items() if key.suite == suite}
        for name, metric in record.metrics.items():
            if metric.needs_baseline or not (metric.judge and backend_of(metric.judge).weights_change_unseen):
                continue
            if (verdicts := _kept_verdicts(candidate, replies, name)) is not None:
                for key, verdict in verdicts.items():
                    scores[key] = scores.get(key, {}) | {name: verdict}
            elif may_have_changed(metric.judge) and not all(
                _is_labelled(run, suite, name) for run in (baseline, candidate)
            ):
                lacking.append(f"{suite}::{name}")
    if lacking:
        raise UnlikeScores(
            f"{some(lacking)}: {' and '.join(names)} were judged at different times. Its judge states no "
            "revision, and may have changed in between. Have it grade both at once, or make every run with "
            f"--modeleval-judge-revision. {way_out}"
        )
    return replace(baseline, results=replace(baseline.results, scores=scores))


def _kept_verdicts(run: Run, replies: Mapping[Key, Reply], metric: str) -> dict[Key, Score] | None:
    """The verdicts that `run` holds on these replies of a baseline. None unless it holds them all."""
    kept = run.baseline if run.manifest.format >= FIRST_FORMAT_TO_GRADE_BOTH else None
    verdicts = {}
    for key, reply in replies.items():
        if not (
            kept and metric in kept.scores.get(key, {}) and _as_judged(kept.replies[key]) == _as_judged(reply)
        ):
            return None
        verdicts[key] = kept.scores[key][metric]
    return verdicts


def _as_judged(reply: Reply) -> tuple[object, ...]:
    """All of a reply that a judge can be shown."""
    return reply.output, reply.turn_outputs, reply.transcript, reply.tool_calls, reply.state, reply.meta


def _is_labelled(run: Run, suite: str, metric: str) -> bool:
    """Whether people's labels stand in for every verdict."""
    scores = [
        found[metric] for key, found in run.results.scores.items() if key.suite == suite and metric in found
    ]
    return all(score.labelled or score.value is None for score in scores)
