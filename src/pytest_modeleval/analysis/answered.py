"""The metric `answered`, so that silence is not a pass. It is derived from the replies, and never stored."""

from dataclasses import replace

from pytest_modeleval.models.opened_reasoning import settled
from pytest_modeleval.reasoning import is_unclosed
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, Run, SuiteRecord, with_manifest
from pytest_modeleval.suites.schema import ANSWERED

RECORD = MetricRecord(source="scorer", scorer=ANSWERED, lower_is_better=False, fingerprint="")
_YES = Score(True)


def answered(reply: Reply) -> Score:
    """True unless the answer, in any turn, is empty or its reasoning never ended."""
    if reply.calls and not any(isinstance(call, str) for call in reply.calls):
        return Score(None, why="nothing was generated")
    for turn in reply.turns:
        if is_unclosed(turn.output, *turn.tags):
            return Score(False, why="its reasoning never ended")
        if not (turn.text.strip() or turn.tool_calls):
            return Score(False, why="the answer is empty")
    return _YES


def with_answered(run: Run) -> Run:
    """`run` with the metric in each suite that has an unanswered reply on either side, or a gate on it."""
    suites, baseline = run.manifest.suites, run.baseline or Results()
    now, was = _scores(run)
    shown = {name for name, suite in suites.items() for gate in suite.gates if gate.metric == _name(suite)}
    shown |= {key.suite for side in (now, was) for key, score in side.items() if score.value is False}
    names = {name: _name(suite) for name, suite in suites.items() if name in shown and "reply" in suite.asks}
    if not names:
        return run

    def scored(side: Results, found: dict[Key, Score]) -> Results:
        added = {
            key: side.scores.get(key, {}) | {names[key.suite]: score}
            for key, score in found.items()
            if key.suite in names
        }
        return replace(side, scores=side.scores | added)

    suites = suites | {
        name: suites[name].model_copy(update={"metrics": suites[name].metrics | {metric: RECORD}})
        for name, metric in names.items()
    }
    manifest = run.manifest.model_copy(update={"suites": suites})
    return Run(manifest, run.items, scored(run.results, now), run.baseline and scored(baseline, was))


def _scores(run: Run) -> tuple[dict[Key, Score], dict[Key, Score]]:
    """The scores of the run's replies, and of its baseline's."""
    # `settled` changes only runs that were stored without `opens_reasoning`.
    subject = (run.manifest.baseline or run.manifest).subject
    before = settled(replace(with_manifest(run, subject=subject), results=run.baseline or Results()))
    after = settled(run, before)
    now, was = (
        {key: answered(reply) for key, reply in side.results.replies.items() if reply.error is None}
        for side in (after, before)
    )
    return now, was


def _name(suite: SuiteRecord) -> str:
    return f"{ANSWERED}_at_all" if ANSWERED in suite.metrics else ANSWERED
