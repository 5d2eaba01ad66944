"""The metric `answered`, so that silence is not a pass. It is derived from the replies, and never stored."""

from dataclasses import replace

from pytest_modeleval.reasoning import first_tag, is_unclosed, template_opens
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, Results, Run, SuiteRecord
from pytest_modeleval.suites.schema import ANSWERED

RECORD = MetricRecord(source="scorer", scorer=ANSWERED, lower_is_better=False, fingerprint="")
_YES = Score(True)


def answered(reply: Reply, opened: bool) -> Score:
    """True unless the answer, in any turn, is empty or its reasoning never ended.

    `opened`: the chat template opens reasoning, so a reply that is cut off inside it has no tag.
    """
    if reply.calls and not any(isinstance(call, str) for call in reply.calls):
        return Score(None, why="nothing was generated")
    for turn in reply.turns:
        unclosed = opened and reply.cut_off and not first_tag(turn.output, *turn.tags)
        if unclosed or is_unclosed(turn.output, *turn.tags):
            return Score(False, why="its reasoning never ended")
        if not (turn.text.strip() or reply.tool_calls):
            return Score(False, why="the answer is empty")
    return _YES


def with_answered(run: Run) -> Run:
    """`run` with the metric in each suite that has an unanswered reply on either side, or a gate on it."""
    suites, baseline = run.manifest.suites, run.baseline or Results()
    now, was = _scores(run.results, baseline), _scores(baseline, run.results)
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


def _scores(side: Results, other: Results) -> dict[Key, Score]:
    """Where no reply of a suite finished, the other side's tell whether the template opens reasoning."""
    cut = {key.suite for key, reply in side.replies.items() if reply.cut_off}
    finished = _finished(other, cut) | _finished(side, cut)
    opens = {
        s for s, replies in finished.items() if template_opens([r.output for r in replies], *replies[0].tags)
    }
    return {key: answered(r, key.suite in opens) for key, r in side.replies.items() if r.error is None}


def _finished(side: Results, suites: set[str]) -> dict[str, list[Reply]]:
    replies: dict[str, list[Reply]] = {}
    for key, reply in side.replies.items():
        if key.suite in suites and reply.output and not reply.cut_off:
            replies.setdefault(key.suite, []).append(reply)
    return replies


def _name(suite: SuiteRecord) -> str:
    return f"{ANSWERED}_at_all" if ANSWERED in suite.metrics else ANSWERED
