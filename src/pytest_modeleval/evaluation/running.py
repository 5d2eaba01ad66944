"""One run, from its plan to its stored verdict."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_modeleval.errors import Misuse, RunStopped, some
from pytest_modeleval.evaluation import saving
from pytest_modeleval.evaluation.judging import Judging, with_reversals
from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Answered, Delivery, Plan, Scored
from pytest_modeleval.evaluation.preflight import Preflight, ReadyRun
from pytest_modeleval.evaluation.progress import Progress
from pytest_modeleval.evaluation.relative import without_tables
from pytest_modeleval.evaluation.sources import ReplySource, Stored
from pytest_modeleval.evaluation.trust import may_have_changed, shares_replies, shares_verdicts
from pytest_modeleval.files import shown
from pytest_modeleval.gates.early_stop import EarlyStop
from pytest_modeleval.gates.report import Report
from pytest_modeleval.host.client import Host
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Identity, Key, Score
from pytest_modeleval.runs.folder import claimed, new_folder, writing
from pytest_modeleval.runs.schema import Run, Subject, with_manifest
from pytest_modeleval.runs.store import write_manifest
from pytest_modeleval.scorers.registry import Registry


@dataclass(frozen=True)
class FinishedRun:
    run: Run
    report: Report
    folder: Path | None
    """None if the run could not be stored."""


class Evaluation:
    """`start` it, `deliver` each reply, `receive` each case's scores, `finish`, and always `close`."""

    ready: ReadyRun
    folder: Path
    claimed = False
    """Whether `folder` holds this run."""

    def __init__(
        self,
        options: Options,
        defaulted: Collection[str],
        command: str,
        say: Callable[[str], None],
        show_output: bool,
    ) -> None:
        """`defaulted` names the options that came from the project's defaults."""
        self._options, self._command, self._show_output = options, command, show_output
        self._defaulted = defaulted
        self._asked_afresh: dict[Host, Identity] = {}
        """The models, in any role, that take nothing over from earlier runs."""
        self._progress = Progress(say)
        self._closing = ExitStack()
        self._judged: dict[tuple[Key, bool], Future[dict[str, Score]]] = {}
        self._early_stop: EarlyStop | None = None
        self._stopped_early: str | None = None
        self._hosts: list[Host] = []
        self._edited: set[tuple[str, str]] = set()
        self.failed_tests: set[str] = set()
        self.problems: list[str] = []
        self.stopped: str | None = None
        """Why no further reply is delivered."""

    def start(self, plan: Plan, registry: Registry) -> None:
        """Check the plan, claim the folder, and set the models to work. Raises `Misuse`."""
        self.problems += plan.problems
        try:
            ready = Preflight(plan, self._options, self._command, self._new_host, self._progress.wait).check()
        except RunStopped as error:
            raise Misuse(f"{self._options.model}: cannot be opened: {error}") from None
        self.ready, draft = ready, ready.draft
        judging = Judging(ready.judge, draft.so_far(), registry) if ready.judge else None
        self._asked_afresh = self._models_to_ask_afresh()
        self._claim_folder()
        self.claimed = True
        if record := draft.baseline:
            self._edited = {(suite, id_) for suite, ids in record.edited.items() for id_ in ids}
        if self._options.early_stop:
            items = (item for suite in plan.suites.values() for item in suite.items.values())
            self._early_stop = EarlyStop(draft.so_far().manifest, items)
        try:
            self._generate(judging)
        except RunStopped as error:
            self._stop(str(error))

    def deliver(self, key: Key) -> Delivery | None:
        """Wait for both sides' replies. None once the run has stopped."""
        ready = self.ready
        if self.stopped:
            return None
        try:
            candidate = self._answer(ready.candidate, key, False)
            before = ready.baseline if key in ready.paired else None
            baseline = self._answer(before, key, True) if before else None
        except RunStopped as error:
            self._stop(str(error))
            return None
        return Delivery(key, candidate, baseline)

    def receive(self, scored: Scored) -> None:
        """Take one case's scores. The first verdict stands, whatever a rerun plugin tries next."""
        if scored.case not in self.ready.draft.awaited:
            return
        self.ready.draft.add(scored)
        if self._early_stop and not self.stopped:
            self._stopped_early = self._early_stop.add(scored.case.key, scored.scores, scored.baseline)
            self.stopped = self._stopped_early and f"stopped early: {self._stopped_early} is worse"

    def finish(self, cut_short: bool) -> FinishedRun:
        """Decide the run, and store it. `cut_short`: the user told pytest to stop at a failure."""
        self.stopped = self.stopped or "the run is over"
        run, report = saving.conclude(self._assemble(cut_short))
        try:
            saving.save(self.folder, run, report)
        except OSError as error:
            problem = f"the run could not be stored in {shown(self.folder)}: {error.strerror}"
            run = with_manifest(run, status="incomplete", problems=(problem, *run.manifest.problems))
            return FinishedRun(*saving.conclude(run), None)
        return FinishedRun(run, report, self.folder)

    def close(self) -> None:
        self._closing.close()

    def _new_host(self) -> Host:
        host = Host(self._show_output)
        self._closing.callback(host.close)
        self._hosts.append(host)
        return host

    def _models_to_ask_afresh(self) -> dict[Host, Identity]:
        ready, models = self.ready, {}
        before = ready.baseline.run.manifest.subject.model if ready.baseline else None
        if isinstance(ready.baseline, Live) and before and may_have_changed(before):
            models[ready.baseline.host] = before
        now = ready.candidate.run.manifest.subject.model
        if isinstance(ready.candidate, Live) and not shares_replies(now, before):
            models[ready.candidate.host] = now
        metrics = (metric for suite in ready.draft.suites.values() for metric in suite.metrics.values())
        if ready.judge and (judge := next((metric.judge for metric in metrics if metric.judge), None)):
            revision_is_default = "judge_revision" in self._defaulted
            if not shares_verdicts(judge, revision_is_default, has_baseline=before is not None):
                models[ready.judge] = judge
        return models

    def _claim_folder(self) -> None:
        draft, out = self.ready.draft, self._options.out
        subject = self.ready.candidate.run.manifest.subject
        self.folder = Path(out).absolute() if out else new_folder(subject.model.name)
        if earlier := self._closing.enter_context(claimed(self.folder)):
            if _resumable(earlier.subject) != _resumable(subject):
                raise Misuse(
                    f"{shown(self.folder)}: holds an unfinished run of another model, or with other settings "
                    f"({earlier.subject.model.name}). Repeat its command, or give another folder."
                )
            if self._options.resume:
                # The id is what finds the replies of a model with no revision.
                draft.id = earlier.id
            elif not self._options.fresh and self._asked_afresh:
                names = sorted({model.name for model in self._asked_afresh.values()})
                raise Misuse(
                    f"{shown(self.folder)}: holds an unfinished run, and {some(names)} may have changed "
                    "since. If nothing has, add --modeleval-resume to keep the replies so far. "
                    "Otherwise add --modeleval-fresh to drop them."
                )
        with writing(self.folder):
            write_manifest(self.folder, draft.so_far().manifest, {})

    def _generate(self, judging: Judging | None) -> None:
        ready = self.ready
        baseline, candidate, run_id = ready.baseline, ready.candidate, ready.draft.id
        for host in self._hosts:
            # Replies that this run does not trust must not make the next baseline either.
            if self._options.fresh or host in self._asked_afresh:
                self._progress.wait(host.forget())
        if isinstance(baseline, Stored):
            baseline.read_as_today(ready.draft.suites, None)
        elif baseline:
            # It finishes and leaves before the candidate's weights load, so only one needs to fit.
            self._start_host(baseline.host, f"{run_id} baseline")
            baseline.prepare(ready.keys, None)
            baseline.start(ready.keys, {})
            self._progress.watch("baseline", baseline)
            for key in ready.keys:
                for pending in baseline.pending(key):
                    self._progress.wait(pending)
            baseline.host.close()
        baseline_run = baseline.run if baseline else None
        if isinstance(candidate, Stored):
            candidate.read_as_today(ready.draft.suites, baseline_run)
        else:
            self._start_host(candidate.host, run_id)
            candidate.prepare(ready.keys, baseline_run)
            earlier = {key: baseline.reply(key) for key in ready.paired} if baseline else {}
            candidate.start(ready.keys, earlier)
            self._progress.watch("model", candidate)
        for name, suite in candidate.run.manifest.suites.items():
            ready.draft.change_suite(name, opens_reasoning=suite.opens_reasoning)
        if judging:
            self._closing.callback(judging.close)
            self._start_host(judging.host, f"{run_id} judge")
            for key in ready.keys:
                self._judge(judging, key)

    def _start_host(self, host: Host, run_id: str) -> None:
        self._progress.wait(host.start(run_id, self._options.fresh, shared=host not in self._asked_afresh))

    def _judge(self, judging: Judging, key: Key) -> None:
        ready = self.ready
        item, baseline = ready.draft.items[key.suite][key.id], ready.baseline if key in ready.paired else None
        earlier = baseline.reply if baseline else None
        for source, before in ((ready.candidate, False), (baseline, True)):
            if source:
                known = self._reusable(source, key, before)
                if future := judging.submit(key, item, source.reply, known, earlier):
                    self._judged[key, before] = future

    def _answer(self, source: ReplySource, key: Key, before: bool) -> Answered:
        for future in source.pending(key):
            self._progress.wait(future)
        draft, reply = self.ready.draft, source.reply(key)
        results, suite = draft.baseline_results if before else draft.results, draft.suites[key.suite]
        if before or not suite.budgets:
            reply = reply if reply.token_ends is None else replace(reply, token_ends=None)
        elif reply.token_ends is None and self.ready.count_tokens:
            reply = self.ready.count_tokens(reply)
        results.replies[key] = without_tables(reply) if before else reply
        if suite.confidence and (said := source.confidence(key)):
            results.confidence[key] = said
        judged = self._judged.get((key, before))
        verdicts = self._progress.wait(judged) if judged else {}
        if before and key[:2] not in self._edited:
            verdicts = with_reversals(verdicts, source.run, key, suite)
        return Answered(reply, self._reusable(source, key, before) | verdicts)

    def _reusable(self, source: ReplySource, key: Key, before: bool) -> dict[str, Score]:
        """The baseline's stored scores that are costly to make, and would come out the same."""
        stored = source.run.results.scores.get(key) if before and not self._options.fresh else None
        if not stored or key[:2] in self._edited:
            return {}
        keeps_verdicts = self.ready.judge not in self._asked_afresh
        then = source.run.manifest.suites[key.suite].metrics
        return {
            name: stored[name]
            for name, now in self.ready.draft.suites[key.suite].metrics.items()
            if (keeps_verdicts if now.judged else now.costly)
            and name in stored
            and then[name].fingerprint == now.fingerprint
            and not now.needs_baseline
        }

    def _stop(self, why: str) -> None:
        if not self.stopped:
            self.stopped = why
            self.problems.append(why)

    def _assemble(self, cut_short: bool) -> Run:
        candidate = self.ready.candidate
        host = candidate.host if isinstance(candidate, Live) else None
        reused = sum(host.reused for host in self._hosts)
        for side in (candidate, self.ready.baseline):
            if isinstance(side, Live):
                reused -= side.reused_elsewhere
        return self.ready.draft.finish(
            self.problems,
            cut_short or bool(self._stopped_early),
            reused=max(reused, 0),
            failed_tests=tuple(sorted(self.failed_tests)) if self._options.shard else (),
            stopped_early=self._stopped_early,
            tokens_per_second=host and host.speed(),
            peak_memory_bytes=(host and host.peak_memory) or None,
        )


def _resumable(subject: Subject) -> Subject:
    """What must be unchanged to resume a run. A function or file may be mended: no reply is then reused."""
    if not backend_of(subject.model).hashes_source:
        return subject
    return subject.model_copy(update={"model": subject.model.model_copy(update={"hash": None})})
