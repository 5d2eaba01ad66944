"""Scores the metrics that need a judge, ahead of pytest's tests.

A scorer asks its judge and waits for the answer. Tests run one at a time, so the judge would get one request
at a time, and could batch nothing. Here many threads each score one trial as soon as its replies are there.
The tests are then handed the finished scores.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from pytest_modeleval.errors import ModelError, RunStopped
from pytest_modeleval.evaluation.trials import ByMetric, Delivery, TrialScores, score_trial
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.records import Identity, Key, Reply, Request, Score, digest
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import MetricRecord, Run, SuiteRecord
from pytest_modeleval.scorers.registry import Registry

AT_ONCE = 128
"""How many trials are being judged at one time, and so how many requests the judge may have to batch."""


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
        self._pool = ThreadPoolExecutor(AT_ONCE)

    def submit(self, key: Key, replies: Callable[[Key], Delivery]) -> Future[TrialScores] | None:
        """Start on one trial, if its suite needs a judge. `replies` blocks until the trial's are there.

        The future fails with `RunStopped` if a model or the judge has stopped.
        """
        if key.suite not in self._metrics:
            return None
        return self._pool.submit(lambda: self._score(replies(key)))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _score(self, delivery: Delivery) -> TrialScores:
        key = delivery.key
        # A metric turns every exception into a score's error, so a judge that has stopped is noted on the
        # side.
        stops: list[BaseException] = []

        def ask_judge(request: Request) -> Reply:
            [future] = self.host.submit([Job(key, request, request.prompt)])
            if stop := future.exception():
                stops.append(stop)
            reply = future.result()
            if reply.error is not None:
                raise ModelError(f"the judge gave no reply: {reply.error}")
            return reply

        scores = score_trial(self._metrics[key.suite], self._items[key.suite][key.id], delivery, ask_judge)
        if stops:
            raise RunStopped(f"the judge stopped: {stops[0]}")
        return scores
