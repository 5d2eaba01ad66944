"""Scores the metrics that need a judge, ahead of pytest's tests.

A scorer asks its judge and waits for the answer. Tests run one at a time, so the judge would get one request
at a time, and could batch nothing. Here many threads each score one trial as soon as its replies are there,
as callers in `host/rounds.py`. The tests are then handed the finished scores.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from pytest_modeleval.errors import ModelError, RunStopped
from pytest_modeleval.evaluation.trials import ByMetric, Delivery, TrialScores, score_trial
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.rounds import CALLERS_AT_ONCE, Caller, Rounds
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.records import Identity, Key, Reply, Request, Score, digest
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import MetricRecord, Run, SuiteRecord
from pytest_modeleval.scorers.registry import Registry


def judged_metrics(run: Run) -> dict[str, dict[str, MetricRecord]]:
    """By suite and name. Suites that have none are left out."""
    judged: dict[str, dict[str, MetricRecord]] = {}
    for suite, name, record in run.manifest.metrics():
        if record.judged:
            judged.setdefault(suite, {})[name] = record
    return judged


def with_judge(record: MetricRecord, judge: Identity) -> MetricRecord:
    """A metric with its judge, which becomes part of its fingerprint."""
    who = judge_identity(judge)
    # In another dtype it is the same judge, but may flip a close verdict, so its stored ones are not reused.
    fingerprint = digest([record.fingerprint, [who.weights, who.revision, judge.dtype, who.tokenizer]])
    return record.model_copy(update={"judge": judge, "fingerprint": fingerprint})


def with_reversals(verdicts: Mapping[str, Score], stored: Run, key: Key, today: SuiteRecord) -> ByMetric:
    """Today's verdicts on a baseline's reply, marked where they overturn the same judge's stored ones.

    Many reversals in one direction show that a judge has changed behind its name.
    """
    marked = dict(verdicts)
    for name, earlier in stored.results.scores.get(key, {}).items():
        then = stored.manifest.suites[key.suite].metrics.get(name)
        if name not in verdicts or not then or then.needs_baseline:
            continue
        was, now = earlier.unlabelled().value, verdicts[name].value
        if None not in (was, now) and was != now and then.fingerprint == today.metrics[name].fingerprint:
            marked[name] = replace(verdicts[name], overturns=was)
    return marked


class Judging:
    def __init__(self, host: Host, run: Run, registry: Registry) -> None:
        """`host` holds the judge."""
        self.host, self._items = host, run.items
        self._metrics: dict[str, list[Metric]] = {}
        for suite, records in judged_metrics(run).items():
            self._metrics[suite] = [Metric.stored(name, record, registry) for name, record in records.items()]
            for metric in self._metrics[suite]:
                metric.check(run.items[suite].values(), {})
        judges = [record.judge for _, _, record in run.manifest.metrics() if record.judge]
        self._rounds = Rounds(judges, say=host.notices.append)
        self._pool = self._rounds.pool(CALLERS_AT_ONCE)

    def submit(
        self, keys: Sequence[Key], replies: Callable[[Key], Delivery]
    ) -> dict[Key, Future[TrialScores]]:
        """Start on the trials whose suites need a judge. `replies` blocks until a trial's are there.

        A future fails with `RunStopped` if a model or the judge has stopped.
        """
        score = partial(self._score, replies)
        with self._rounds.paused():
            return {
                key: self._rounds.start(self._pool, key, score) for key in keys if key.suite in self._metrics
            }

    def close(self) -> None:
        self._rounds.close()

    def _score(self, replies: Callable[[Key], Delivery], caller: Caller) -> TrialScores:
        key = caller.key
        # Otherwise a slow model would look like a scorer that is stuck.
        with self._rounds.paused():
            delivery = replies(key)
        # A metric turns every exception into a score's error, so a judge that has stopped is noted on the
        # side.
        stops: list[RunStopped] = []

        def ask_judge(request: Request) -> Reply:
            try:
                reply = caller.ask(self.host.submit, request)
            except RunStopped as stop:
                stops.append(stop)
                raise
            if reply.error is not None:
                raise ModelError(f"the judge gave no reply: {reply.error}")
            return reply

        scores = score_trial(self._metrics[key.suite], self._items[key.suite][key.id], delivery, ask_judge)
        if stops:
            raise RunStopped(f"the judge stopped: {stops[0]}")
        return scores
