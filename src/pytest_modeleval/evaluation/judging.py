"""Scores judged metrics ahead of pytest, many at once, so that the judge's calls batch."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from pytest_modeleval.errors import ModelError, RunStopped
from pytest_modeleval.evaluation.metrics import Metric
from pytest_modeleval.evaluation.scoring import score_reply
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.records import Identity, Item, Key, Reply, Request, Score, digest
from pytest_modeleval.runs.schema import MetricRecord, Run, SuiteRecord
from pytest_modeleval.scorers.registry import Registry

AT_ONCE = 128
Replies = Callable[[Key], Reply]


def judged_metrics(run: Run) -> dict[str, dict[str, MetricRecord]]:
    found = {
        name: {m: r for m, r in s.metrics.items() if r.judged} for name, s in run.manifest.suites.items()
    }
    return {name: records for name, records in found.items() if records}


def judged_by(record: MetricRecord, judge: Identity) -> MetricRecord:
    """A metric with its judge, who is part of its fingerprint. A copy of a checkpoint is the same judge."""
    who = [judge.hash or judge.name, judge.revision, judge.dtype, judge.tokenizer and judge.tokenizer.probe]
    return record.model_copy(update={"judge": judge, "fingerprint": digest([record.fingerprint, who])})


def with_reversals(
    verdicts: Mapping[str, Score], stored: Run, key: Key, today: SuiteRecord
) -> dict[str, Score]:
    """Today's verdicts on a baseline's reply, marked where they overturn the same judge's stored ones."""
    marked = dict(verdicts)
    for name, earlier in stored.results.scores.get(key, {}).items():
        then = stored.manifest.suites[key.suite].metrics.get(name)
        if name not in verdicts or not then or then.needs_baseline:
            continue
        values = {verdicts[name].value, earlier.unlabelled().value}
        if then.fingerprint == today.metrics[name].fingerprint and values == {True, False}:
            marked[name] = replace(verdicts[name], overturned=True)
    return marked


class Judging:
    def __init__(self, host: Host, run: Run, registry: Registry) -> None:
        self.host = host
        self._metrics = {
            suite: {name: Metric.stored(name, record, registry) for name, record in records.items()}
            for suite, records in judged_metrics(run).items()
        }
        for suite, metrics in self._metrics.items():
            for metric in metrics.values():
                metric.check(run.items[suite].values(), {})
        self._pool = ThreadPoolExecutor(AT_ONCE)

    def submit(
        self, key: Key, item: Item, reply: Replies, known: Mapping[str, Score], baseline: Replies | None
    ) -> Future[dict[str, Score]] | None:
        """Start judging one reply, if it needs that. The future fails with `RunStopped`."""
        metrics = [metric for name, metric in self._metrics.get(key.suite, {}).items() if name not in known]
        if not metrics:
            return None
        return self._pool.submit(
            lambda: self._score(key, item, reply(key), baseline(key) if baseline else None, metrics)
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _score(
        self, key: Key, item: Item, reply: Reply, baseline: Reply | None, metrics: list[Metric]
    ) -> dict[str, Score]:
        stops: list[BaseException] = []

        def ask(request: Request) -> Reply:
            future = self.host.submit([Job(key, request, request.prompt)])[0]
            if stop := future.exception():
                stops.append(stop)
            if (verdict := future.result()).error is not None:
                raise ModelError(f"the judge gave no reply: {verdict.error}")
            return verdict

        scores = score_reply(metrics, item, reply, judge=ask, baseline=baseline)
        if stops:
            raise RunStopped(f"the judge stopped: {stops[0]}")
        return scores
