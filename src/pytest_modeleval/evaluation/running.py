"""Drives one run, from its plan to its stored verdict."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_modeleval import figures
from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse, RunStopped, some
from pytest_modeleval.evaluation import saving
from pytest_modeleval.evaluation.draft import DraftBaseline
from pytest_modeleval.evaluation.early_hosts import start_early_hosts
from pytest_modeleval.evaluation.judging import Judging, with_reversals
from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.pacing import baselines_that_fit, pace_for
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.preflight import Preflight, ReadyRun
from pytest_modeleval.evaluation.progress import Progress
from pytest_modeleval.evaluation.sources import Stored
from pytest_modeleval.evaluation.trials import ByMetric, Delivery, Scored, TrialScores
from pytest_modeleval.evaluation.trust import may_reuse_replies, may_reuse_verdicts
from pytest_modeleval.evaluation.waves import Waves, seed_of
from pytest_modeleval.files import shown
from pytest_modeleval.gates.early.order import unit_order
from pytest_modeleval.gates.early.rule import EarlyRule
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.host.client import Host
from pytest_modeleval.metrics.logprobs import without_top_tokens
from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.records import Identity, Key, Reply
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.runs.folder import claimed, new_folder, writing
from pytest_modeleval.runs.schema import Results, Subject, with_manifest
from pytest_modeleval.runs.store import MANIFEST, begin_run
from pytest_modeleval.scorers.registry import Registry

MOST_ERRORS = 10
"""How many errors in items that were not needed are stored."""


@dataclass(frozen=True)
class FinishedRun:
    decision: Decision
    folder: Path | None
    """None if the run could not be stored."""


class Evaluation:
    """`start` it, `deliver` each trial's replies, `receive` each case's scores, `finish`, and always `close`.

    If the run may end early, `draw` says which case comes next. Under xdist, `draw` and `deliver` are called
    from one thread for each worker.
    """

    folder: Path
    claimed = False
    """Whether `folder` holds this run."""
    _ready: ReadyRun
    _is_resumed = False
    """Whether `folder` held an unfinished run before."""

    def __init__(
        self,
        options: Options,
        defaulted: Collection[str],
        command: str,
        say: Callable[[str], None],
        show_output: bool,
    ) -> None:
        """`defaulted` names the options that came from the project's defaults. `command` is for messages."""
        self._options, self._defaulted = options, defaulted
        self._command, self._show_output = command, show_output
        self._say, self._progress = say, Progress(say)
        self._closing = ExitStack()
        self._hosts: list[Host] = []
        self._early_hosts: dict[str, Host] = {}
        """Those that have no model yet, by the name of the one that each was started for."""
        self._untrusted: dict[Host, Identity] = {}
        """The models, in any role, that may have changed unseen.

        Nothing of theirs is reused from earlier runs.
        """
        self._verdicts: dict[Key, Future[TrialScores]] = {}
        self._judging: Judging | None = None
        self._waves: Waves | None = None
        """None unless the run may end early."""
        self._baselines_in_waves: list[Live] = []

        self.failed_tests: set[str] = set()
        self.problems: list[str] = []
        """What makes the run incomplete, other than an error in a score."""
        self.stopped: str | None = None
        """Why no further reply is delivered."""

    def start_hosts_early(self) -> None:
        """Optional, before `start`. It does not wait."""
        self._early_hosts = start_early_hosts(self._options, self._new_host)

    def start(self, plan: Plan, registry: Registry) -> None:
        """Check the plan, claim the folder, and set the models to work. Raises `Misuse`."""
        self.problems += plan.problems
        preflight = Preflight(plan, self._options, self._command, self._host_for, self._progress.wait)
        ready = self._ready = preflight.check()
        if ready.judge:
            self._judging = Judging(ready.judge, ready.draft.run_so_far(), registry)
            self._closing.callback(self._judging.close)
        self._untrusted = self._untrusted_models()
        self._claim_folder()
        self.claimed = True

        try:
            self._forget_untrusted_replies()
            if self._options.may_end_early:
                self._start_in_waves(plan)
            else:
                self._start_models()
                self._ask(ready.keys)
        except RunStopped as error:
            self.stop(str(error))

    def keep_together(self, groups: Mapping[Case, str]) -> None:
        if self._waves:
            self._waves.keep_together(groups)

    def draw(self, runner: str) -> Case | None:
        """Wait for the next case that this runner is to score. None if no more are needed."""
        if self._waves is None:
            # The run stopped as it started.
            return None
        try:
            return self._waves.draw(runner)
        except RunStopped as error:
            # A baseline that was answering a wave also stops when the run is decided.
            if not self._waves.is_over:
                self.stop(str(error))
            return None

    def deliver(self, key: Key) -> Delivery | None:
        """Wait for one trial's replies and verdicts, and keep the replies. None once the run has stopped."""
        if self.stopped:
            return None
        try:
            for future in self._ready.candidate.pending(key):
                self._progress.wait(future)
            delivery = self._keep_replies(self._replies(key))
            if key in self._verdicts:
                delivery = self._with_verdicts(delivery, self._progress.wait(self._verdicts[key]))
        except RunStopped as error:
            self.stop(str(error))
            return None
        return delivery

    def receive(self, scored: Scored) -> None:
        """Take one case's scores. The first ones stand, whatever a rerun plugin tries next."""
        if scored.case not in self._ready.draft.awaited:
            return
        self._ready.draft.add(scored)
        if self._waves:
            was_decided = self._waves.rule.is_decided
            self._waves.add(scored)
            if self._waves.rule.is_decided and not was_decided:
                self._end_early(self._waves.rule)

    def end_drawing(self) -> None:
        if self._waves:
            self._waves.end()

    def stop(self, why: str) -> None:
        """End the run as incomplete. The first reason stands."""
        if not self.stopped:
            self.stopped = why
            self.problems.append(why)
        self.end_drawing()

    def withdraw_if_server_failed(self) -> str | None:
        """If a server of ours stopped the run before its first item, store nothing and return why.

        That is a mistake in how the server is set up, and the mended command must find its folder free.
        """
        if not self.stopped or self._ready.draft.results.replies:
            return None
        for host in self._hosts:
            # A host that is closed or dead cannot be asked.
            with suppress(RunStopped):
                if host.has_failed().result():
                    if not self._is_resumed:
                        (self.folder / MANIFEST).unlink(missing_ok=True)
                    self.claimed = False
                    self.close()
                    return self.stopped
        return None

    def finish(self, cut_short: bool) -> FinishedRun:
        """Decide the run, and store it. `cut_short` says that the user told pytest to stop at a failure."""
        self.stopped = self.stopped or "the run is over"
        self.end_drawing()
        for notice in dict.fromkeys(notice for host in self._hosts for notice in host.notices):
            self._say(plain(notice))
        decision = saving.conclude(self._finished_run(cut_short))
        try:
            saving.save(self.folder, decision)
        except OSError as error:
            problem = f"the run could not be stored in {shown(self.folder)}: {error.strerror}"
            run = decision.compared.run
            run = with_manifest(run, status="incomplete", problems=(problem, *run.manifest.problems))
            return FinishedRun(saving.conclude(replace(decision.compared, run=run)), None)
        return FinishedRun(decision, self.folder)

    def close(self) -> None:
        self._closing.close()

    # Starting.

    def _new_host(self) -> Host:
        host = Host(self._show_output)
        self._closing.callback(host.close)
        return host

    def _host_for(self, name: str) -> Host:
        host = self._early_hosts.pop(name, None)
        if host is None or not host.catch_up():
            host = self._new_host()
        self._hosts.append(host)
        return host

    def _untrusted_models(self) -> dict[Host, Identity]:
        ready, untrusted = self._ready, {}
        baselines = ready.draft.baselines.values()
        for baseline in baselines:
            if isinstance(baseline.source, Live) and may_have_changed(baseline.model):
                untrusted[baseline.source.host] = baseline.model

        model = ready.candidate.run.manifest.subject.model
        if isinstance(ready.candidate, Live) and not may_reuse_replies(
            model, [one.model for one in baselines]
        ):
            untrusted[ready.candidate.host] = model

        if ready.judge:
            records = (record for _, _, record in ready.draft.run_so_far().manifest.metrics())
            judge = next(record.judge for record in records if record.judge)
            revision_is_default = "judge_revision" in self._defaulted
            if not may_reuse_verdicts(judge, revision_is_default, has_baseline=bool(baselines)):
                untrusted[ready.judge] = judge
        return untrusted

    def _claim_folder(self) -> None:
        """Take the output folder.

        If it holds an unfinished run, that is resumed or dropped, as the user says.
        """
        draft, options = self._ready.draft, self._options
        subject = self._ready.candidate.run.manifest.subject
        self.folder = Path(options.out).absolute() if options.out else new_folder(subject.model.name)
        if unfinished := self._closing.enter_context(claimed(self.folder)):
            self._is_resumed = True
            if _must_match_to_resume(unfinished.subject) != _must_match_to_resume(subject):
                raise Misuse(
                    f"{shown(self.folder)}: holds an unfinished run of another model, or with other settings "
                    f"({unfinished.subject.model.name}). Repeat its command, or give another folder."
                )
            if options.resume:
                # An untrusted model's replies are cached under the run's id, so this is what finds them
                # again.
                draft.id = unfinished.id
            elif self._untrusted and not options.fresh:
                names = sorted({model.name for model in self._untrusted.values()})
                raise Misuse(
                    f"{shown(self.folder)}: holds an unfinished run, and {some(names)} may have changed "
                    "since. If nothing has, add --modeleval-resume to keep the replies so far. "
                    "Otherwise add --modeleval-fresh to drop them."
                )
        with writing(self.folder):
            begin_run(self.folder, draft.run_so_far().manifest)

    def _forget_untrusted_replies(self) -> None:
        """Drop from the cache what this run will not use, so that it cannot make the next baseline either.

        This touches only what all runs share. What is cached under a run's own id stays, for resuming.
        """
        for host in self._hosts:
            if self._options.fresh or host in self._untrusted:
                self._progress.wait(host.forget())

    def _start_host(self, host: Host, run_id: str) -> None:
        self._progress.wait(host.start(run_id, self._options.fresh, shared=host not in self._untrusted))
        # Every model's user shares one cache, so it says the same to each until their answers differ.
        self._progress.wait(host.start_user(f"{self._ready.draft.id} user", self._options.fresh))

    def _start_models(self, drawn: Sequence[Key] = ()) -> None:
        """`drawn` is as for `probing.probe`."""
        self._start_baselines(drawn)
        self._start_candidate(drawn)
        if self._judging:
            self._start_host(self._judging.host, f"{self._ready.draft.id} judge")

    def _start_baselines(self, drawn: Sequence[Key]) -> None:
        """Get every baseline's replies, apart from those that are asked for in waves.

        Each live one ends before the next model loads, so it needs no memory beside the
        candidate. The judge does: it runs while the candidate generates.
        """
        draft, keys = self._ready.draft, self._ready.keys
        for name, baseline in draft.baselines.items():
            if isinstance(baseline.source, Stored):
                baseline.source.read_as_today(draft.suites, None)
            elif baseline.source not in self._baselines_in_waves:
                source = baseline.source
                if self._options.quick:
                    self._say("a baseline may not fit in memory beside the model, so it answers every item")
                self._start_host(source.host, f"{draft.id} baseline")
                source.prepare(keys, None)
                self._progress.watch(f"baseline {name}" if len(draft.baselines) > 1 else "baseline", source)
                self._get_replies(source, keys)
                source.host.close()
        for source in self._baselines_in_waves:
            self._start_host(source.host, f"{draft.id} baseline")
            source.prepare(keys, None, drawn)

    def _start_candidate(self, drawn: Sequence[Key]) -> None:
        draft, keys, candidate = self._ready.draft, self._ready.keys, self._ready.candidate
        baselines = list(draft.baselines.values())
        # Where the candidate's own replies cannot show what its chat template does, a baseline's is assumed.
        first_baseline = baselines[0].source.run if baselines else None
        if isinstance(candidate, Stored):
            candidate.read_as_today(draft.suites, first_baseline)
        else:
            self._start_host(candidate.host, draft.id)
            candidate.prepare(keys, first_baseline, drawn)
            self._progress.watch("model", candidate, len(keys) if self._options.may_end_early else None)
        for name, suite in candidate.run.manifest.suites.items():
            draft.change_suite(name, opens_reasoning=suite.opens_reasoning)

    def _start_in_waves(self, plan: Plan) -> None:
        ready, options, wait = self._ready, self._options, self._progress.wait
        draft, seed = ready.draft, seed_of(plan, ready.candidate.run, ready.draft.id)
        selected = dict.fromkeys((key.suite, key.id) for key in ready.keys)
        self._say(f"{figures.count(len(selected), 'item')} to draw from, until the run is decided")
        if options.quick and (partial := [name for name, suite in draft.suites.items() if suite.partial]):
            self._say(plain(f"only part of {some(partial)} is selected, so the run cannot pass early"))

        self._baselines_in_waves = baselines_that_fit(ready, options, wait)
        drawn = unit_order((item for items in draft.items.values() for item in items.values()), seed)
        self._start_models([Key(item.suite, item.id, 0) for item in drawn])
        rule = EarlyRule(
            draft.so_far().comparisons(),
            [draft.items[suite][id_] for suite, id_ in selected],
            margin=options.quick or None,
            seed=seed,
            in_full=[name for name, suite in plan.suites.items() if suite.may_record],
        )
        pace = pace_for(ready, self._baselines_in_waves, options, wait)
        self._waves = Waves(rule, draft, pace, self._ask, wait)
        self._waves.ask_for_more()

    # Asking.

    def _ask(self, keys: Sequence[Key]) -> dict[Key, list[Future[Any]]]:
        """Set the candidate and the judge to work on these trials, and give each one's futures."""
        for source in self._baselines_in_waves:
            self._get_replies(source, keys)
        candidate = self._ready.candidate
        if isinstance(candidate, Live):
            candidate.start(keys, {key: list(self._baselines_replies(key).values()) for key in keys})

        futures: dict[Key, list[Future[Any]]] = {key: candidate.pending(key) for key in keys}
        if self._judging:
            for key, verdicts in self._judging.submit(keys, self._replies).items():
                self._verdicts[key] = verdicts
                futures[key].append(verdicts)
        return futures

    def _get_replies(self, baseline: Live, keys: Sequence[Key]) -> None:
        baseline.start(keys, {})
        for key in keys:
            for future in baseline.pending(key):
                self._progress.wait(future)

    # Delivering.

    def _baselines_replies(self, key: Key) -> dict[str, Reply]:
        baselines = self._ready.draft.baselines
        return {name: baseline.source.reply(key) for name, baseline in baselines.items() if baseline.has(key)}

    def _replies(self, key: Key) -> Delivery:
        """One trial's replies, with the scores that the baselines stored and that still hold. It blocks."""
        replies, baselines = self._baselines_replies(key), self._ready.draft.baselines
        reusable = {name: self._reusable_scores(baselines[name], key) for name in replies}
        return Delivery(key, self._ready.candidate.reply(key), replies, TrialScores(baselines=reusable))

    def _reusable_scores(self, baseline: DraftBaseline, key: Key) -> ByMetric:
        """A baseline's stored scores that are costly to make, and would come out the same."""
        stored = baseline.source.run.results.scores.get(key)
        if not stored or self._options.fresh or baseline.is_edited(key):
            return {}
        records_then = baseline.source.run.manifest.suites[key.suite].metrics
        reusable = {}
        for name, record in self._ready.draft.suites[key.suite].metrics.items():
            if name not in stored or record.needs_baseline:
                continue
            if record.judged and self._ready.judge in self._untrusted:
                continue
            same_code = name in records_then and records_then[name].fingerprint == record.fingerprint
            if same_code and (record.judged or record.costly):
                reusable[name] = stored[name]
        return reusable

    def _keep_replies(self, delivery: Delivery) -> Delivery:
        """Put the replies in the draft.

        Only a candidate that is scored at smaller budgets keeps `token_ends`.
        """
        ready, key = self._ready, delivery.key
        suite, reply = ready.draft.suites[key.suite], delivery.reply
        if not suite.budgets:
            reply = _without_token_ends(reply)
        elif reply.token_ends is None and ready.mark_token_ends:
            reply = ready.mark_token_ends(reply)

        def keep(results: Results, kept: Reply, source: Live | Stored) -> None:
            results.replies[key] = kept
            if suite.confidence and (confidence := source.confidence(key)):
                results.confidence[key] = confidence

        keep(ready.draft.results, reply, ready.candidate)
        baselines = {name: _without_token_ends(theirs) for name, theirs in delivery.baselines.items()}
        for name, theirs in baselines.items():
            baseline = ready.draft.baselines[name]
            keep(baseline.results, without_top_tokens(theirs), baseline.source)
        return replace(delivery, reply=reply, baselines=baselines)

    def _with_verdicts(self, delivery: Delivery, verdicts: TrialScores) -> Delivery:
        draft, key = self._ready.draft, delivery.key
        of_baselines = {}
        for name, reused in delivery.known.baselines.items():
            baseline = draft.baselines[name]
            new = {
                metric: score for metric, score in verdicts.baselines[name].items() if metric not in reused
            }
            if not baseline.is_edited(key):
                new = with_reversals(new, baseline.source.run, key, draft.suites[key.suite])
            of_baselines[name] = reused | new
        return replace(delivery, known=replace(verdicts, baselines=of_baselines))

    # Ending.

    def _end_early(self, rule: EarlyRule) -> None:
        """Cancel all that is under way, by ending the models' processes. Finished replies are cached."""
        if rule.passed:
            # An error that is known keeps a run from passing, whether or not its item was drawn in time.
            unscored = sorted({case.key for case in self._ready.draft.awaited})
            errors = [(key, error) for key in unscored if (error := self._error_so_far(key))]
            for key, error in errors[:MOST_ERRORS]:
                self.problems.append(f"{key.suite}::{key.id}, which was not needed, had an error: {error}")
        for host in self._hosts:
            host.close()

    def _error_so_far(self, key: Key) -> str | None:
        """The first error that a model or the judge has given for this trial. It waits for nothing."""
        baselines = self._ready.draft.baselines.values()
        for source in (self._ready.candidate, *(baseline.source for baseline in baselines)):
            if error := source.error_so_far(key):
                return error
        verdicts = self._verdicts.get(key)
        if verdicts is None or not verdicts.done():
            return None
        if stop := verdicts.exception():
            return str(stop)
        return verdicts.result().first_error()

    def _finished_run(self, cut_short: bool) -> ComparedRun:
        candidate, draft = self._ready.candidate, self._ready.draft
        reused = sum(host.reused for host in self._hosts)
        for source in (candidate, *(baseline.source for baseline in draft.baselines.values())):
            if isinstance(source, Live):
                reused -= source.reused_elsewhere
        speed = peak_memory = decode_steps = None
        if isinstance(candidate, Live):
            speed, peak_memory = candidate.host.speed(), candidate.host.peak_memory or None
            decode_steps = candidate.host.decode_steps
        stopped_early = self._waves.rule.stopped if self._waves else None
        if self._waves and self._waves.rule.passed:
            draft.pass_early(self._waves.rule.passed)
        return draft.finish(
            self.problems,
            cut_short or stopped_early is not None,
            reused=max(reused, 0),
            # In a whole run pytest's own exit status covers these. A shard's must reach its merge.
            failed_tests=tuple(sorted(self.failed_tests)) if self._options.shard else (),
            stopped_early=stopped_early,
            tokens_per_second=speed,
            peak_memory_bytes=peak_memory,
            decode_steps=decode_steps,
        )


def _without_token_ends(reply: Reply) -> Reply:
    return reply if reply.token_ends is None else replace(reply, token_ends=None)


def _must_match_to_resume(subject: Subject) -> Subject:
    """All but the prices, and a function's or a file's hash.

    Those may be mended: every reply is priced anew, and none is reused under another hash.
    """
    subject = subject.model_copy(update={"prices": None})
    if not backend_of(subject.model).hashes_source:
        return subject
    return subject.model_copy(update={"model": subject.model.model_copy(update={"hash": None})})
