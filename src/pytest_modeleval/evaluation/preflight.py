"""Everything that is checked before any weights load."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation import sources
from pytest_modeleval.evaluation.budgets import token_counter
from pytest_modeleval.evaluation.draft import Draft
from pytest_modeleval.evaluation.judging import judged_by, judged_metrics
from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.not_run import not_run
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.sources import Stored, Wait
from pytest_modeleval.extensions import CHECKS
from pytest_modeleval.files import shown
from pytest_modeleval.gates.comparability import Comparison, check_alike, parse_vary
from pytest_modeleval.gates.feasible import check_gates
from pytest_modeleval.gates.pairing import Pairing
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.models.backend import ModelOptions, backend_for, backend_of
from pytest_modeleval.records import Identity, Key, Reply
from pytest_modeleval.runs.folder import unfinished_run
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.runs.store import is_run, load_finished_run
from pytest_modeleval.scorers.judges.asking import PROMPT_TAG, trial_request


@dataclass(frozen=True)
class ReadyRun:
    """A run that has passed every check, with the sources of its replies."""

    draft: Draft
    keys: list[Key]
    candidate: Live | Stored
    baseline: Live | Stored | None
    paired: set[Key]
    judge: Host | None
    count_tokens: Callable[[Reply], Reply] | None


@dataclass(frozen=True)
class Preflight:
    plan: Plan
    options: Options
    command: str
    new_host: Callable[[], Host]
    wait: Wait

    def check(self) -> ReadyRun:
        options = self.options
        keys = list(dict.fromkeys(case.key for case in self.plan.cases))
        vary = parse_vary(options.vary, "--modeleval-vary")
        if options.out:
            unfinished_run(Path(options.out))
        self._check_suites()
        baseline: Live | Stored | None = self._stored_baseline(vary)
        candidate = self._candidate(baseline.run.manifest.subject.model if baseline else None, keys)
        draft = Draft(self.plan, options, candidate.run, vary)
        if options.baseline and not baseline:
            baseline = Live(self.new_host(), self._baseline_options(candidate), self.plan, self.wait)
        if options.base and not any(
            side.run.manifest.subject.model.base for side in (candidate, baseline) if side
        ):
            raise Misuse(
                f"--modeleval-base {options.base} names an adapter's base model, and {options.model} is no "
                "adapter. Did you mean --baseline?"
            )
        paired: set[Key] = set()
        if baseline:
            if isinstance(baseline, Live):
                baseline.check(self._to_check(keys))
            pairing = self._pair(draft, baseline, candidate)
            paired = {key for key in keys if key.id in pairing.pairs.get(key.suite, ())}
            if isinstance(baseline, Stored):
                baseline = Stored(pairing.as_today())
                wanted = [key for key in keys if key in paired]
                sources.check_replies(baseline, str(options.baseline), wanted, self.plan)
                if isinstance(candidate, Live):
                    for name, suite in baseline.run.manifest.suites.items():
                        draft.change_suite(name, seeded_as=suite.seeded_as)
                    candidate.run = draft.so_far()
        count_tokens = self._check_extras(draft.so_far(), candidate, keys)
        return ReadyRun(draft, keys, candidate, baseline, paired, self._judge(draft), count_tokens)

    def _check_suites(self) -> None:
        for name, suite in self.plan.suites.items():
            check_gates(suite.record, name, list(suite.items.values()), suite.rates)
        for check in CHECKS.values():
            check(self.plan)

    def _stored_baseline(self, vary: tuple[str, ...]) -> Stored | None:
        name = self.options.baseline
        if not name or not sources.is_stored(name):
            return None
        if not is_run(Path(name)):
            return sources.baseline_file(Path(name), self.plan, vary)
        run = load_finished_run(Path(name))
        if any(
            m.source == "imported" for suite in run.manifest.suites.values() for m in suite.metrics.values()
        ):
            raise Misuse(f"{name}: was imported, so its items are not a suite's. Use modeleval compare.")
        return Stored(run)

    def _candidate(self, baseline: Identity | None, keys: list[Key]) -> Live | Stored:
        options, name = self.options, self.options.model
        if sources.is_stored(name):
            if options.system or options.pipeline:
                raise Misuse(
                    f"{name}: its replies are already made. Drop --modeleval-system and --modeleval-pipeline."
                )
            stored = (sources.replay_run if is_run(Path(name)) else sources.replay_file)(
                Path(name), self.plan
            )
            sources.check_replies(stored, name, keys, self.plan)
            return stored
        model = ModelOptions(
            name,
            tokenizer=options.tokenizer if backend_for(name).runs_here else None,
            base=options.base,
            revision=options.revision,
            quantization=options.quantization,
        )
        subject = {"system_prompt": options.system_prompt(), "pipeline": options.pipeline}
        live = Live(self.new_host(), self._like(model, baseline), self.plan, self.wait, **subject)
        live.check(self._to_check(keys))
        return live

    def _to_check(self, keys: list[Key]) -> list[Key]:
        """A shard checks every item: what a model finds out is stored, and all shards must agree on it."""
        if not self.options.shard:
            return keys
        return [Key(name, id_, 0) for name, suite in self.plan.suites.items() for id_ in suite.items]

    def _like(self, model: ModelOptions, other: Identity | None) -> ModelOptions:
        """`model`, run as the command line says, and otherwise on the device and in the dtype of `other`."""
        options = self.options
        like = other if other and backend_of(other).runs_here and backend_for(model.name).runs_here else None
        return replace(
            model,
            device=options.device or (like.device if like else None),
            dtype=options.dtype or (like.dtype if like else None),
            concurrency=options.concurrency,
            timeout=options.timeout,
        )

    def _baseline_options(self, candidate: Live | Stored) -> ModelOptions:
        """A live baseline's options. It runs as the candidate does, and borrows only parts that it lacks."""
        options, name = self.options, str(self.options.baseline)
        if not backend_for(name).runs_here:
            return ModelOptions(name, "baseline", concurrency=options.concurrency, timeout=options.timeout)
        folder = Path(name)
        adapter = (folder / "adapter_config.json").is_file()
        bare = folder.is_dir() and not adapter and not any(folder.glob("tokenizer*"))
        tokenizer, base = options.tokenizer if bare else None, options.base if adapter else None
        model = ModelOptions(name, "baseline", tokenizer=tokenizer, base=base)
        return self._like(model, candidate.run.manifest.subject.model)

    def _pair(self, draft: Draft, baseline: Live | Stored, candidate: Live | Stored) -> Pairing:
        """Pair the draft with its baseline, and refuse one that differs in more than is allowed."""
        run = draft.so_far()
        pairing = Pairing(baseline.run, run, not_run(baseline.run, self.plan))
        before, name = pairing.baseline, str(self.options.baseline)
        self._check_compared(pairing, name, isinstance(baseline, Stored))
        comparison = Comparison(
            name=shown(name) if isinstance(baseline, Stored) else before.manifest.subject.model.name,
            vary=run.manifest.vary,
            command=f"{self.command} --modeleval-vary",
            not_run=not_run(before, self.plan),
            scored=False,
            tokens={suite: candidate.tokens(before, suite) for suite in pairing.pairs}
            if isinstance(candidate, Live)
            else {},
        )
        draft.pairing, draft.baseline = pairing, check_alike(pairing, comparison)
        draft.not_run += comparison.not_run
        return pairing

    def _check_compared(self, pairing: Pairing, name: str, stored: bool) -> None:
        """Refuse a baseline whose likeliest tokens a metric needs, and cannot have."""
        suites = {
            suite
            for suite, pairs in pairing.pairs.items()
            if any(
                each.compared and each.top for id_ in pairs for each in self.plan.suites[suite].readings[id_]
            )
        }
        if not suites:
            return
        if stored:
            reworded = {(suite, id_) for suite in suites for id_ in pairing.reworded(suite)}
            today = pairing.as_today()
            keys = [key for key in today.results.replies if key.suite in suites and key[:2] not in reworded]
            sources.check_readings(today, name, keys, self.plan)
        ours, theirs = (run.manifest.subject.model.tokenizer for run in (pairing.candidate, pairing.baseline))
        if (ours and ours.probe) != (theirs and theirs.probe):
            suite = self.plan.suites[min(suites)].record
            metric = next(metric for metric, record in suite.metrics.items() if record.needs_baseline)
            raise Misuse(
                f"{suite.path}: the metric {metric!r} compares token by token, and {name} and "
                f"{self.options.model} are not known to have the same tokenizer and chat template. "
                "If they should, name the baseline's with --modeleval-tokenizer. If not, remove the metric."
            )

    def _check_extras(
        self, run: Run, candidate: Live | Stored, keys: list[Key]
    ) -> Callable[[Reply], Reply] | None:
        """Refuse budgets and confidences that cannot be had. Gives a token counter if budgets need one."""
        for name, suite in run.manifest.suites.items():
            several = suite.tools or any(len(item.turns or ()) > 1 for item in run.items[name].values())
            key: Literal["budgets", "confidence"] = "budgets" if suite.budgets else "confidence"
            if getattr(suite, key) and (several or (suite.budgets and run.pipeline(name))):
                raise Misuse(
                    f"{suite.path}: {key} needs one model call for each reply. Remove it from this suite."
                )
        budgeted = [key for key in keys if run.manifest.suites[key.suite].budgets]
        if isinstance(candidate, Live):
            counted = not budgeted or backend_for(self.options.model).token_ends
        else:
            counted = all(
                candidate.reply(k).token_ends is not None or candidate.reply(k).error for k in budgeted
            )
        if counted:
            return None
        if not self.options.tokenizer:
            raise Misuse(
                f"{run.manifest.suites[budgeted[0].suite].path}: budgets needs to know where tokens end, and "
                f"{self.options.model} gives only text. Name its tokenizer with --modeleval-tokenizer."
            )
        return token_counter(self.options.tokenizer)

    def _judge(self, draft: Draft) -> Host | None:
        """Open the judge, if a metric needs one, and name it in those metrics."""
        options, judged = self.options, judged_metrics(draft.so_far())
        if not judged:
            return None
        if not options.judge or sources.is_stored(options.judge):
            name, records = next(iter(judged.items()))
            raise Misuse(
                f"{draft.suites[name].path}: the metric {next(iter(records))!r} needs a judge. "
                "Name a checkpoint, an endpoint or a function with --modeleval-judge."
            )
        model = ModelOptions(
            options.judge,
            "judge",
            options.device,
            revision=options.judge_revision,
            concurrency=options.concurrency,
            timeout=options.timeout,
        )
        host = self.new_host()
        judge = self.wait(host.open(model))
        trials = [
            (name, trial_request(record.options))
            for name, records in judged.items()
            for record in records.values()
            if PROMPT_TAG in (record.tools or "")
        ]
        checked = self.wait(
            host.check([Job(Key(name, "", 0), request, request.prompt) for name, request in trials])
        )
        for at, why in checked.refused.items():
            raise Misuse(f"{draft.suites[trials[at][0]].path}: the judge: {why}")
        judge = judge.model_copy(update={"unsent": checked.unsent})
        for name, records in judged.items():
            marked = {metric: judged_by(record, judge) for metric, record in records.items()}
            draft.change_suite(name, metrics=draft.suites[name].metrics | marked)
        return host
