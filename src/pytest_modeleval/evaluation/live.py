"""Replies that a model makes now."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from pytest_modeleval.analysis.stretches import FEW_TEXTS
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.confidence import read_confidence
from pytest_modeleval.evaluation.jobs import bare_jobs, jobs_for
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.probing import probe, written_by_the_model
from pytest_modeleval.evaluation.relative import at_mark
from pytest_modeleval.evaluation.sources import Wait, planned_run
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job, Trace
from pytest_modeleval.host.spending import having_spent, spent_on, total
from pytest_modeleval.models.backend import ModelOptions, backend_of
from pytest_modeleval.models.opened_reasoning import template_opens
from pytest_modeleval.records import Key, Reply, Request
from pytest_modeleval.runs.schema import (
    Confidence,
    Run,
    Subject,
    with_manifest,
    with_suites,
)
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.tokens import TokenScores

READ_BACK = ("the baseline's reply", "replies")
"""The purposes of the jobs that read a reply."""


def _outcome(call: Mapping[str, Any], reply: Reply) -> Any:
    """One entry of `Reply.calls`."""
    if not (reply.logprobs and reply.tokens):
        return reply.output
    return [[reply.logprobs[text], reply.tokens[text]["greedy"]] for text in call["continuations"]]


class Live:
    """Replies that a model makes now, in a model host."""

    def __init__(
        self, host: Host, options: ModelOptions, plan: Plan, wait: Wait, **subject: str | None
    ) -> None:
        self.host, self._wait = host, wait
        self._planned = plan.suites
        self._jobs: dict[Key, dict[str, Future[Reply]]] = {}
        self._requests: dict[tuple[Key, str], Request] = {}
        self._probed: dict[Key, list[Trace]] = {}
        self.reused_elsewhere = 0
        """How many cached replies went to probes of items that are not in this shard or selection."""
        self._sender = ThreadPoolExecutor(1)
        run = planned_run(plan, Subject(model=wait(host.open(options)), **subject))
        suites = {
            name: suite.model_copy(update=self._as_sent(run, name, options))
            for name, suite in run.manifest.suites.items()
        }
        self.run = with_manifest(run, suites=suites)

    def _as_sent(self, run: Run, suite: str, options: ModelOptions) -> dict[str, Any]:
        """What only the host knows of a suite's prompts. A baseline is not asked for its confidence."""
        schemas = None
        if run.manifest.suites[suite].tools:
            _, job = next(jobs_for(run, Key(suite, next(iter(run.items[suite])), 0), self._planned[suite]))
            schemas = self._wait(self.host.tool_schemas(job))
        confidence = None if options.role == "baseline" else run.manifest.suites[suite].confidence
        return {"tokens": self.tokens(run, suite), "tool_schemas": schemas, "confidence": confidence}

    def tokens(self, run: Run, suite: str) -> str | None:
        """The digest of `run`'s prompts under this model's tokenizer."""
        if run.manifest.subject.model.tokenizer is None:
            return None
        tokens: str | None = self._wait(self.host.check(bare_jobs(run, suite))).tokens
        return tokens

    def check(self, keys: Sequence[Key]) -> None:
        """Refuse the items that the model cannot serve, before its weights load."""
        firsts = dict.fromkeys(key._replace(trial=0) for key in keys)
        jobs = [job for key in firsts for _, job in jobs_for(self.run, key, self._planned[key.suite])]
        checked, subject = self._wait(self.host.check(jobs)), self.run.manifest.subject
        # An endpoint finds out only now which fields its server does not take.
        model = subject.model.model_copy(update={"unsent": checked.unsent})
        self.run = with_manifest(self.run, subject=subject.model_copy(update={"model": model}))
        if refused := checked.refused:
            first, why = min(refused.items())
            suite = jobs[first].key.suite
            ids = dict.fromkeys(
                brief(jobs[at].key.id) for at in sorted(refused) if jobs[at].key.suite == suite
            )
            raise Misuse(f"{self.run.manifest.suites[suite].path}: item {some(ids)}: {why}")

    def prepare(self, keys: Sequence[Key], baseline: Run | None) -> None:
        """Warm the started host up, and decide each suite's `opens_reasoning`. Raises `RunStopped`."""
        selected = {key.suite for key in keys}
        timed = [name for name in sorted(selected) if self._planned[name].timed]
        self._wait(self.host.warm_up([job for name in timed for job in self._generating_jobs(name)[:1]]))
        # A shard that holds no item of a suite still probes it, since all shards must store the same.
        suites = [name for name, s in self.run.manifest.suites.items() if name in selected or not s.partial]
        self._probe(suites, baseline)
        for key in self._probed.keys() - set(keys):
            # Only a reply from the cache has no time.
            self.reused_elsewhere += sum(
                call.seconds is None for traced in self._probed[key] for call in traced.calls
            )

    def _probe(self, suites: Sequence[str], baseline: Run | None) -> None:
        backend, records = backend_of(self.run.manifest.subject.model), self.run.manifest.suites
        in_sight = [
            name
            for name in records
            if backend.runs_here or (backend.completes_plain_text and not records[name].chat)
        ]
        jobs = {name: self._generating_jobs(name) for name in suites if name not in in_sight}
        traces = probe(jobs, lambda probes: self._wait(self.host.trace(probes)))
        replies = {name: written_by_the_model(traces[name]) for name in traces}
        opens = {name: template_opens(self.run, name, replies, baseline) for name in traces}
        opens |= dict.fromkeys(in_sight, False)
        self.run = with_suites(self.run, {name: {"opens_reasoning": opens[name]} for name in opens})
        for name in traces:
            for traced in traces[name]:
                self._probed.setdefault(traced.job.key, []).append(traced)

    def _generating_jobs(self, suite: str) -> list[Job]:
        """The first job of each item that has the model write text."""
        firsts = []
        for id_ in self.run.items[suite]:
            for _, job in jobs_for(self.run, Key(suite, id_, 0), self._planned[suite]):
                if not job.request.continuations:
                    firsts.append(job)
                    break
        return firsts

    def _probed_reply(self, job: Job) -> Reply | None:
        """The reply that a probe already got for this job, unless the probe's finding changes it."""
        for traced in self._probed.get(job.key, ()):
            if replace(traced.job, opens_reasoning=job.opens_reasoning) == job:
                needs_tag = any(
                    job.restore_opening_tag(reply) is not reply for reply in traced.calls or [traced.reply]
                )
                return None if needs_tag else traced.reply
        return None

    def start(self, keys: Sequence[Key], baseline: Mapping[Key, Reply]) -> None:
        """Send every job. `baseline` has the replies that these are paired with."""
        jobs = [pair for key in keys for pair in self._jobs_against(key, baseline.get(key))]
        later = [job for purpose, job in jobs if purpose == "replies"]
        jobs = [(purpose, job) for purpose, job in jobs if purpose != "replies"]
        for (purpose, job), future in zip(jobs, self._submit([job for _, job in jobs]), strict=True):
            self._jobs.setdefault(job.key, {})[purpose] = future
            self._requests[job.key, purpose] = job.request
        for job in later:
            self._jobs[job.key]["replies"] = self._read_back(job)

    def _submit(self, jobs: Sequence[Job]) -> list[Future[Reply]]:
        """A future for each job. One that served as a probe is not run twice."""
        probed = [self._probed_reply(job) for job in jobs]
        sent = iter(self.host.submit([job for job, reply in zip(jobs, probed, strict=True) if reply is None]))
        futures = []
        for reply in probed:
            if reply is None:
                futures.append(next(sent))
            else:
                futures.append(Future[Reply]())
                futures[-1].set_result(reply)
        return futures

    def _jobs_against(self, key: Key, baseline: Reply | None) -> Iterator[tuple[str, Job]]:
        """A trial's jobs, which also read what the baseline read, where a metric compares the two."""
        planned = self._planned[key.suite]
        compared = {reading.of: reading for reading in planned.readings[key.id] if reading.compared}
        for purpose, job in jobs_for(self.run, key, planned):
            if purpose in compared and baseline and baseline.tokens:
                texts = compared[purpose].texts_of(baseline)
                at_ids = tuple(baseline.tokens[text].get("top_ids") for text in texts)
                alike = replace(job, request=replace(job.request, continuations=texts, at_ids=at_ids))
                if purpose != "replies":
                    job = alike
                elif texts:
                    yield READ_BACK[0], alike
            yield purpose, job

    def _read_back(self, job: Job) -> Future[Reply]:
        """Have the model read its own reply, once there is one, unless it is the same as the baseline's."""
        written, read = next(iter(self._jobs[job.key].values())), Future[Reply]()
        sent = self._requests.get((job.key, READ_BACK[0]))

        def pass_on(done: Future[Reply]) -> None:
            if error := done.exception():
                read.set_exception(error)
            else:
                read.set_result(done.result())

        def send() -> None:
            text = "" if written.exception() else as_read(written.result())
            if not text or (sent and text in sent.continuations):
                read.set_result(Reply())
            else:
                own = replace(job, request=replace(job.request, continuations=(text,)))
                self.host.submit([own])[0].add_done_callback(pass_on)

        # Not in the thread that reads the host's answers, which must never wait for the host.
        written.add_done_callback(lambda _: self._sender.submit(send))
        return read

    def pending(self, key: Key) -> list[Future[Reply]]:
        return list(self._jobs[key].values())

    def reply(self, key: Key) -> Reply:
        made = {purpose: future.result() for purpose, future in self._jobs[key].items()}
        if failed := next((reply for reply in made.values() if reply.error is not None), None):
            return failed
        reply = next(iter(made.values()))
        made.pop("confidence", None)
        item = self.run.items[key.suite][key.id]
        called = [made.pop(f"call {number}") for number in range(len(item.calls or ()))]
        calls = list(map(_outcome, item.calls or (), called))
        if written := [each for each in called if not each.logprobs]:
            # They are made side by side, so the slowest gives the time.
            slowest = max(written, key=lambda each: each.seconds or 0)
            reply = replace(reply, seconds=slowest.seconds)
            reply = having_spent(reply, total([spent_on(each) for each in written]))
        logprobs: dict[str, float] = {}
        tokens: dict[str, TokenScores] = {}
        if len(self.run.items[key.suite]) < FEW_TEXTS:
            # Another harness's few documents are compared stretch by stretch, as our own are.
            for call, part in zip(item.calls or (), called, strict=True):
                if not call.get("prompt", item.prompt):
                    tokens |= part.tokens or {}
        # A reply may be the same text as an answer or a choice. Its reading has the tables, so goes last.
        for purpose, part in sorted(made.items(), key=lambda pair: pair[0] in READ_BACK):
            if purpose not in READ_BACK:
                logprobs |= part.logprobs or {}
            request = self._requests.get((key, purpose))
            at_ids = dict(zip(request.continuations, request.at_ids, strict=False)) if request else {}
            for text, found in (part.tokens or {}).items():
                tokens[text] = found | {"at_mark": at_mark(ids)} if (ids := at_ids.get(text)) else found
        seconds = reply.seconds and round(reply.seconds, 3)
        return replace(
            reply, logprobs=logprobs or None, tokens=tokens or None, calls=calls or None, seconds=seconds
        )

    def confidence(self, key: Key) -> Confidence | None:
        future = self._jobs[key].get("confidence")
        return read_confidence(future.result()) if future and future.result().error is None else None

    def finished(self) -> tuple[int, int]:
        """How many keys are answered, of how many."""
        jobs = list(self._jobs.values())
        return sum(all(future.done() for future in futures.values()) for futures in jobs), len(jobs)
