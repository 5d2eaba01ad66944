"""Replies that a model makes now, in a host process.

A `Live` is opened, `check`ed before its weights load, `prepare`d once its host has started, and then
`start`ed, which sends every job at once. `reply` waits for one trial's jobs and joins their answers into one
`Reply`.

A metric such as drift compares two models' distributions over the same tokens, so the candidate gets further
jobs. They only score texts; it generates once. With baselines A and B:

- If the texts are the item's own, such as a document, it scores them at A's likeliest tokens, and again at
  B's.
- If the text is the reply, it scores A's reply at A's tokens, and B's reply at B's. It also scores its own
  reply, so that this run can be a baseline later. Those jobs need the replies, so they go together once all
  the others are answered. Sent one by one, they would join whichever batch happened to be under way.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import wait as wait_for_all
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pytest_modeleval.comparison.stretches import FEW_TEXTS
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.jobs import (
    SCORE_BASELINES_REPLY,
    SCORE_OWN_REPLY,
    SCORE_TEXTS,
    SCORE_TEXTS_AGAIN,
    STATE_CONFIDENCE,
    bare_jobs,
    call_purpose,
    jobs_for,
    read_confidence,
    user_sample,
)
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.probing import probe, written_by_the_model
from pytest_modeleval.evaluation.sources import Wait, planned_run
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job, Trace
from pytest_modeleval.host.spending import having_spent, spent_on, total
from pytest_modeleval.metrics.logprobs import TextsToScore, joined_token_scores
from pytest_modeleval.models.backend import ModelOptions, backend_of
from pytest_modeleval.models.opened_reasoning import template_opens
from pytest_modeleval.records import Identity, Item, Key, Reply, Request
from pytest_modeleval.runs.schema import Confidence, Run, Subject, with_manifest, with_suites
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.tokens import TokenScores

_ONLY_FOR_TOKENS = (SCORE_OWN_REPLY, SCORE_BASELINES_REPLY, SCORE_TEXTS_AGAIN)
"""These jobs add to `Reply.tokens`, and not to `Reply.logprobs`."""


class _Sent(NamedTuple):
    purpose: str
    request: Request
    future: Future[Reply]


class Live:
    def __init__(
        self,
        host: Host,
        options: ModelOptions,
        plan: Plan,
        wait: Wait,
        system_prompt: str | None = None,
        pipeline: str | None = None,
    ) -> None:
        """Opens the model, without loading its weights."""
        self.host, self._wait = host, wait
        self._planned = plan.suites
        self._sent: dict[Key, list[_Sent]] = {}
        self._probed: dict[Key, list[Trace]] = {}
        self._late_sender = ThreadPoolExecutor(1)
        self.reused_elsewhere = 0
        """How many cached replies went to probes of items that are not in this shard or selection."""

        subject = Subject(model=wait(host.open(options)), system_prompt=system_prompt, pipeline=pipeline)
        run = planned_run(plan, subject)
        self._has_tokenizer = run.manifest.subject.model.tokenizer is not None
        self.run = with_suites(run, {name: self._as_sent(run, name, options) for name in run.manifest.suites})
        """Its settings and items. It never has results."""

    @property
    def model(self) -> Identity:
        return self.run.manifest.subject.model

    def _as_sent(self, run: Run, suite: str, options: ModelOptions) -> dict[str, Any]:
        """The fields of a suite's record that depend on the model."""
        record, schemas = run.manifest.suites[suite], None
        if record.tools:
            any_key = Key(suite, next(iter(run.items[suite])), 0)
            _, job = next(jobs_for(run, any_key, self._planned[suite]))
            schemas = self._wait(self.host.tool_schemas(job))
        # Only the candidate's calibration is reported, so a baseline is not asked for its confidence.
        confidence = None if options.role == "baseline" else record.confidence
        return {
            "tokens": self.digest_of_prompts(run, suite),
            "tool_schemas": schemas,
            "confidence": confidence,
        }

    def open_user(self, options: ModelOptions) -> None:
        """Open the model that plays the user, and name it in the suites that have one."""
        samples = [job for suite in self.run.manifest.suites if (job := user_sample(self.run, suite))]
        model = self._wait(self.host.open_user(options, samples))
        changes = {}
        for name, suite in self.run.manifest.suites.items():
            if suite.user:
                changes[name] = {"user": suite.user.model_copy(update={"model": model})}
        self.run = with_suites(self.run, changes)

    def digest_of_prompts(self, run: Run, suite: str) -> str | None:
        """A digest of `run`'s prompts as this model's token ids. `run` may be another model's."""
        if not (self._has_tokenizer and run.manifest.subject.model.tokenizer):
            return None
        tokens: str | None = self._wait(self.host.check(bare_jobs(run, suite))).tokens
        return tokens

    def check(self, keys: Sequence[Key]) -> None:
        """Refuse the items that the model cannot serve, such as those too long for its context."""
        first_trials = dict.fromkeys(key._replace(trial=0) for key in keys)
        jobs = [job for key in first_trials for _, job in jobs_for(self.run, key, self._planned[key.suite])]
        checked, subject = self._wait(self.host.check(jobs)), self.run.manifest.subject
        # An endpoint finds out only now which fields its server does not take, and how it can be asked.
        model = subject.model.model_copy(update={"unsent": checked.unsent, "logprobs": checked.logprobs})
        self.run = with_manifest(self.run, subject=subject.model_copy(update={"model": model}))
        if checked.refused:
            refused = [jobs[position].key for position in sorted(checked.refused)]
            suite, why = refused[0].suite, checked.refused[min(checked.refused)]
            ids = dict.fromkeys(brief(key.id) for key in refused if key.suite == suite)
            raise Misuse(f"{self.run.manifest.suites[suite].path}: item {some(ids)}: {why}")

    # Before the first job.

    def prepare(self, keys: Sequence[Key], baseline: Run | None, drawn: Sequence[Key] = ()) -> None:
        """Warm the host up, and find out if the chat template opens reasoning. Raises `RunStopped`.

        `drawn` is as for `probe`.
        """
        if self._wait(self.host.keeps_conversations()):
            # It acts on what it is told, so it is sent nothing but the run's own conversations.
            opens = {name: template_opens(self.run, name, {}, baseline) for name in self.run.manifest.suites}
            self.run = with_suites(self.run, {name: {"opens_reasoning": opens[name]} for name in opens})
            return

        selected = {key.suite for key in keys}
        # Otherwise a first reply's time would include loading the model.
        timed = [name for name in sorted(selected) if self._planned[name].timed]
        self._wait(self.host.warm_up([job for name in timed for job in self._generating_jobs(name)[:1]]))

        # A shard that holds no item of a suite still probes it, since all shards must store the same.
        suites = self.run.manifest.suites
        to_probe = [name for name in suites if name in selected or not suites[name].partial]
        self._probe(to_probe, baseline, drawn)
        for key in self._probed.keys() - set(keys):
            for traced in self._probed[key]:
                # Only a reply from the cache has no time.
                self.reused_elsewhere += sum(call.seconds is None for call in traced.calls)

    def _probe(self, suites: Sequence[str], baseline: Run | None, drawn: Sequence[Key]) -> None:
        backend, records = backend_of(self.run.manifest.subject.model), self.run.manifest.suites
        # There is no hidden template if we render it ourselves, or if plain text is sent.
        opens: dict[str, bool | None] = {
            name: False
            for name, record in records.items()
            if backend.runs_here or (backend.completes_plain_text and not record.chat)
        }
        jobs = {name: self._generating_jobs(name) for name in suites if name not in opens}
        traces = probe(jobs, lambda probes: self._wait(self.host.trace(probes)), drawn)
        replies = {name: written_by_the_model(traces[name]) for name in traces}
        for name in traces:
            opens[name] = template_opens(self.run, name, replies, baseline)
            for traced in traces[name]:
                self._probed.setdefault(traced.job.key, []).append(traced)
        self.run = with_suites(self.run, {name: {"opens_reasoning": opens[name]} for name in opens})

    def _generating_jobs(self, suite: str) -> list[Job]:
        """The first job of each item that has the model write text."""
        firsts = []
        for id_ in self.run.items[suite]:
            for _, job in jobs_for(self.run, Key(suite, id_, 0), self._planned[suite]):
                if not job.request.continuations:
                    firsts.append(job)
                    break
        return firsts

    # Sending.

    def start(self, keys: Sequence[Key], baselines: Mapping[Key, Sequence[Reply]]) -> None:
        """Send every job. `baselines` has, for each trial, the replies that it is paired with."""
        jobs = [pair for key in keys for pair in self._jobs_against(key, baselines.get(key, ()))]
        at_once = [(purpose, job) for purpose, job in jobs if purpose != SCORE_OWN_REPLY]
        futures = self._submit([job for _, job in at_once])
        for (purpose, job), future in zip(at_once, futures, strict=True):
            self._sent.setdefault(job.key, []).append(_Sent(purpose, job.request, future))

        late = [(job, Future[Reply]()) for purpose, job in jobs if purpose == SCORE_OWN_REPLY]
        for job, future in late:
            self._sent[job.key].append(_Sent(SCORE_OWN_REPLY, job.request, future))
        if late:
            self._late_sender.submit(self._score_own_replies, late, after=futures)

    def _jobs_against(self, key: Key, baselines: Sequence[Reply]) -> Iterator[tuple[str, Job]]:
        """A trial's jobs, with those that a metric needs in order to compare it with each baseline."""
        planned = self._planned[key.suite]
        needs = planned.texts_to_score[key.id]
        compared = {SCORE_TEXTS[need.kind]: need for need in needs if need.at_baselines_tokens}
        for purpose, job in jobs_for(self.run, key, planned):
            need = compared.get(purpose)
            for_baselines = _at_each_baselines_tokens(job, need, baselines) if need else []
            if purpose == SCORE_OWN_REPLY:
                yield from ((SCORE_BASELINES_REPLY, theirs) for theirs in for_baselines)
                yield purpose, job
            else:
                # The texts are the item's own, so the first baseline's job gives all that the plain one
                # would.
                first, *further = for_baselines or [job]
                yield purpose, first
                yield from ((SCORE_TEXTS_AGAIN, again) for again in further)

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

    def _probed_reply(self, job: Job) -> Reply | None:
        """The reply that a probe already got for this job, unless what the probes found would change it."""
        for traced in self._probed.get(job.key, ()):
            if replace(traced.job, opens_reasoning=job.opens_reasoning) == job:
                replies = traced.calls or [traced.reply]
                needs_tag = any(job.restore_opening_tag(reply) is not reply for reply in replies)
                return None if needs_tag else traced.reply
        return None

    def _score_own_replies(
        self, late: Sequence[tuple[Job, Future[Reply]]], after: Sequence[Future[Reply]]
    ) -> None:
        """Once `after` are done, send each job with its trial's reply as the text, and answer its future."""
        wait_for_all(after)
        try:
            jobs, awaited = [], []
            for job, future in late:
                if text := self._own_text_to_score(job.key):
                    jobs.append(replace(job, request=replace(job.request, continuations=(text,))))
                    awaited.append(future)
                else:
                    future.set_result(Reply())
            sent = self.host.submit(jobs)
        except Exception as error:
            # Nothing reads this thread's own result, and tests are waiting for the futures.
            for _, future in late:
                if not future.done():
                    future.set_exception(error)
            return
        for answer, future in zip(sent, awaited, strict=True):
            answer.add_done_callback(partial(_pass_on, future))

    def _own_text_to_score(self, key: Key) -> str | None:
        """None if there is no reply, or if a baseline said the same, so that it is scored already."""
        # `jobs_for` gives the job that writes the reply first.
        written, *others = self._sent[key]
        if written.future.exception():
            return None
        text = as_read(written.future.result())
        for sent in others:
            if sent.purpose == SCORE_BASELINES_REPLY and text in sent.request.continuations:
                return None
        return text

    # Receiving.

    def pending(self, key: Key) -> list[Future[Reply]]:
        return [sent.future for sent in self._sent[key]]

    def reply(self, key: Key) -> Reply:
        """The trial's first answer, with what its other jobs add. It blocks, and may raise `RunStopped`.

        An error in any job is the trial's. The run is then incomplete, and resuming it asks for only that
        job.
        """
        answers = [(sent, sent.future.result()) for sent in self._sent[key]]
        for _, answer in answers:
            if answer.error is not None:
                return answer
        _, reply = answers[0]

        item = self.run.items[key.suite][key.id]
        call_purposes = {call_purpose(number) for number in range(len(item.calls or ()))}
        calls = [answer for sent, answer in answers if sent.purpose in call_purposes]
        tokens: dict[str, TokenScores] = {}
        if calls:
            reply = _with_calls(reply, item, calls)
            if len(self.run.items[key.suite]) < FEW_TEXTS:
                # Another harness's few documents are compared stretch by stretch, as our own are.
                tokens = _documents_tokens(item, calls)

        logprobs: dict[str, float] = {}
        # A reply may be the same text as a choice. The job that scored it as a reply has the fuller tables.
        # It comes later, so its tables are kept, along with whatever the other had at a baseline's tokens.
        for sent, answer in sorted(answers, key=lambda pair: pair[0].purpose in _ONLY_FOR_TOKENS):
            if sent.purpose in call_purposes or sent.purpose == STATE_CONFIDENCE:
                continue
            if sent.purpose not in _ONLY_FOR_TOKENS:
                logprobs |= answer.logprobs or {}
            at_ids = dict(zip(sent.request.continuations, sent.request.at_ids, strict=False))
            for text, scores in (answer.tokens or {}).items():
                tokens[text] = joined_token_scores(tokens.get(text), scores, at_ids.get(text))
        seconds = reply.seconds and round(reply.seconds, 3)
        reply = reply.priced(self.run.manifest.subject.prices)
        return replace(reply, logprobs=logprobs or None, tokens=tokens or None, seconds=seconds)

    def error_so_far(self, key: Key) -> str | None:
        """The first error in what has arrived for the trial, even if it was asked for only as a probe."""
        # A later probe under this key is the easy question, which is no item.
        replies = [traced.reply for traced in self._probed.get(key, [])[:1]]
        for sent in self._sent.get(key, ()):
            if not sent.future.done():
                continue
            if stop := sent.future.exception():
                return str(stop)
            replies.append(sent.future.result())
        return next((reply.error for reply in replies if reply.error), None)

    def confidence(self, key: Key) -> Confidence | None:
        for sent in self._sent[key]:
            # If it has an error, so has the trial's reply.
            if sent.purpose == STATE_CONFIDENCE and sent.future.result().error is None:
                return read_confidence(sent.future.result())
        return None

    def finished(self) -> tuple[int, int]:
        """How many trials are answered, of how many."""
        trials = list(self._sent.values())
        return sum(all(sent.future.done() for sent in jobs) for jobs in trials), len(trials)


def _pass_on(future: Future[Reply], answer: Future[Reply]) -> None:
    if error := answer.exception():
        future.set_exception(error)
    else:
        future.set_result(answer.result())


def _at_each_baselines_tokens(job: Job, need: TextsToScore, baselines: Sequence[Reply]) -> list[Job]:
    """`job`, changed to score what each baseline scored, at its likeliest tokens.

    Equal jobs are given once.
    """
    jobs = []
    for baseline in baselines:
        texts = need.texts_of(baseline)
        if not (baseline.tokens and texts):
            continue
        at_ids = tuple(baseline.tokens[text].get("top_ids") for text in texts)
        changed = replace(job, request=replace(job.request, continuations=texts, at_ids=at_ids))
        if changed not in jobs:
            jobs.append(changed)
    return jobs


def _with_calls(reply: Reply, item: Item, answers: Sequence[Reply]) -> Reply:
    """`reply` with the outcome of each of `Item.calls`, and the time and cost of those that wrote text."""
    outcomes: list[Any] = []
    for call, answer in zip(item.calls or (), answers, strict=True):
        if answer.logprobs and answer.tokens:
            texts = call["continuations"]
            outcomes.append([[answer.logprobs[text], answer.tokens[text]["greedy"]] for text in texts])
        else:
            outcomes.append(answer.output)
    if written := [answer for answer in answers if not answer.logprobs]:
        # They are made side by side, so the slowest gives the time.
        slowest = max(written, key=lambda answer: answer.seconds or 0)
        reply = replace(reply, seconds=slowest.seconds)
        reply = having_spent(reply, total([spent_on(answer) for answer in written]))
    return replace(reply, calls=outcomes)


def _documents_tokens(item: Item, answers: Sequence[Reply]) -> dict[str, TokenScores]:
    tokens: dict[str, TokenScores] = {}
    for call, answer in zip(item.calls or (), answers, strict=True):
        if not call.get("prompt", item.prompt):
            tokens |= answer.tokens or {}
    return tokens
