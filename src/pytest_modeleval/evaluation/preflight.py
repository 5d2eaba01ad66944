"""Everything that is checked before any weights load, so that a mistake costs seconds and not a whole run.

`Preflight.check` goes from the cheapest check to the dearest: the suites, the stored baselines, the
candidate, the live baselines, the pairing with each baseline, and the judge. A model is *opened* here, which
reads its tokenizer or probes its server. Whatever is wrong raises `Misuse`, and nothing is stored.

A large, new checkpoint does load here if no baseline is to run before it, since it takes that long to hash.

A server that we start ourselves must load its weights to be probed, unless the cache knows what probes find.
So what can be refused without it is refused first, and it is stopped again if another model is to run first.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pytest_modeleval.comparison.comparability import (
    Circumstances,
    check_alike,
    parse_vary,
    scoring_tokenizer,
)
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.evaluation import sources
from pytest_modeleval.evaluation.draft import Draft, DraftBaseline
from pytest_modeleval.evaluation.judging import judged_metrics, with_judge
from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.options import Options, parse_prices, server_of
from pytest_modeleval.evaluation.plan import Plan, not_asked_for
from pytest_modeleval.evaluation.sources import Stored, Wait
from pytest_modeleval.extensions import CHECKS
from pytest_modeleval.files import shown
from pytest_modeleval.gates.limits import check_gates
from pytest_modeleval.host.client import Host
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.metrics.budgets import token_end_marker
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.models.backend import ModelOptions, backend_for, backend_of
from pytest_modeleval.models.serving.flags import ADAPTING
from pytest_modeleval.records import Identity, Key, Reply
from pytest_modeleval.runs.folder import unfinished_run
from pytest_modeleval.runs.prices import with_prices
from pytest_modeleval.runs.schema import Run, with_suites
from pytest_modeleval.runs.store import is_run, load_finished_run
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.judges.asking import PROMPT_TAG, trial_request
from pytest_modeleval.scorers.registry import Registry


@dataclass(frozen=True)
class ReadyRun:
    """A run that has passed every check. Its baselines are in the draft."""

    draft: Draft
    keys: list[Key]
    candidate: Live | Stored
    judge: Host | None
    mark_token_ends: Callable[[Reply], Reply] | None
    """For suites with `budgets`, where the candidate's replies do not say where their tokens end."""


@dataclass(frozen=True)
class Preflight:
    plan: Plan
    options: Options
    command: str
    """What the user typed, for a refusal to quote."""
    host_for: Callable[[str], Host]
    """Gives a host, which no other model has, for the model of that name."""
    wait: Wait

    def check(self) -> ReadyRun:
        options, keys = self.options, self.plan.keys
        terms = Terms(
            vary=parse_vary(options.vary, "--modeleval-vary"),
            tolerance=options.tolerance,
            relative_tolerance=options.relative_tolerance,
            looks=options.looks or 1,
        )
        if options.out:
            # This refuses a folder that holds anything but an unfinished run.
            unfinished_run(Path(options.out))
        for name in (options.model, *options.baseline):
            sources.check_kind_of_file(name)
        self._check_suites()
        _check_one_server_for_the_key(options.baseline)

        # A stored baseline says what device and dtype the candidate is to use. A live one follows the
        # candidate.
        stored = {
            name: self._stored_baseline(name, terms) for name in options.baseline if sources.is_stored(name)
        }
        stored_models = [source.run.manifest.subject.model for source in stored.values()]
        with _opening(options.model):
            candidate = self._candidate(keys, stored_models)
        candidate.run = with_prices(candidate.run, parse_prices(options.prices))
        live = {
            name: self._live_baseline(name, candidate, terms)
            for name in options.baseline
            if name not in stored
        }
        baselines = {name: stored.get(name) or live[name] for name in options.baseline}
        _check_declared_tools(candidate.run)
        self._check_base_is_used([candidate, *baselines.values()])
        self._check_backends(candidate, baselines, terms)
        self._check_models(candidate, live, keys)
        draft = Draft(self.plan, candidate.run, terms, options.shard_numbers)

        for name, source in baselines.items():
            with _opening(options.model):
                baseline = self._paired_with(name, source, draft, candidate, keys)
            # A name holds a path or a server's address. So equal names are one baseline, typed in two ways.
            draft.baselines.setdefault(baseline.record.name, baseline)
        if isinstance(candidate, Live):
            _follow_baselines_seeds(draft, candidate)

        self._check_one_call_a_reply(draft.run_so_far())
        mark_token_ends = self._token_end_marker(draft.run_so_far(), candidate, keys)
        with _opening(str(options.judge)):
            judge = self._judge(draft)
        return ReadyRun(draft, keys, candidate, judge, mark_token_ends)

    def _check_suites(self) -> None:
        for name, suite in self.plan.suites.items():
            check_gates(suite.record, name, list(suite.items.values()), suite.rates)
        for check in CHECKS.values():
            check(self.plan)

    # The sources of replies.

    def _stored_baseline(self, name: str, terms: Terms) -> Stored:
        if not is_run(Path(name)):
            return sources.baseline_file(Path(name), self.plan, terms.vary)
        run = load_finished_run(Path(name))
        if run.manifest.is_imported:
            raise Misuse(f"{name}: was imported, so its items are not a suite's. Use modeleval compare.")
        return Stored(run)

    def _candidate(self, keys: list[Key], stored_baselines: Sequence[Identity]) -> Live | Stored:
        options, name = self.options, self.options.model
        if sources.is_stored(name):
            if options.system or options.pipeline:
                raise Misuse(
                    f"{name}: its replies are already made. Drop --modeleval-system and --modeleval-pipeline."
                )
            replay = sources.replay_run if is_run(Path(name)) else sources.replay_file
            stored = replay(Path(name), self.plan)
            sources.check_replies(stored, name, keys, self.plan)
            return stored

        model = ModelOptions(
            name,
            tokenizer=options.tokenizer,
            base=options.base,
            revision=options.revision,
            quantization=options.quantization,
            serve=options.serve,
            serve_args=options.serve_args,
            runs_first=all(map(sources.is_stored, options.baseline)),
        )
        subject = {"system_prompt": options.system_prompt(), "pipeline": options.pipeline}
        model = self._run_like(model, stored_baselines)
        return Live(self.host_for(name), model, self.plan, self.wait, **subject)

    def _live_baseline(self, name: str, candidate: Live | Stored, terms: Terms) -> Live:
        """It gets the candidate's device and dtype, and its tokenizer or base model if it has none.

        It gets no system prompt, pipeline, revision, quantization or prices: those are the candidate's.
        """
        model = ModelOptions(name, "baseline")
        if self._is_served_alike(name, candidate, terms):
            model = replace(model, serve=self.options.serve, serve_args=self.options.serve_args)
        if backend_for(name).runs_here:
            folder = Path(name)
            if (folder / "adapter_config.json").is_file():
                model = replace(model, base=self.options.base)
            elif folder.is_dir() and not any(folder.glob("tokenizer*")):
                model = replace(model, tokenizer=self.options.tokenizer)
            model = self._run_like(model, [candidate.run.manifest.subject.model])
        else:
            # A server that has another tokenizer is refused, and not sent its ids.
            model = self._run_like(replace(model, tokenizer=self.options.tokenizer), [])
        with _opening(name):
            baseline = Live(self.host_for(name), model, self.plan, self.wait)
        if model.serve or model.serve_args:
            self._refuse_to_serve_one_model_twice(name, baseline.run, candidate.run)
        return baseline

    def _is_served_alike(self, baseline: str, candidate: Live | Stored, terms: Terms) -> bool:
        """Whether a baseline gets the candidate's server and flags: not if those are what is under test."""
        server = candidate.run.manifest.subject.model.server
        if not server or "backend" in terms.vary or ADAPTING.intersection(server.flags):
            return False
        return server_of(baseline, server.program) == server.program

    def _refuse_to_serve_one_model_twice(self, name: str, baseline: Run, candidate: Run) -> None:
        """Whatever the server or its flags do to the model would be done to both, and so would pass."""
        ours = candidate.manifest.subject
        has_same_weights = ours.model.hash == baseline.manifest.subject.model.hash
        if has_same_weights and not (ours.system_prompt or ours.pipeline):
            raise Misuse(
                f"the baseline {name} has the model's own weights, and would be served in the same way. "
                "To compare the server and its flags with a run without them, run: "
                f"{self.command} --modeleval-vary backend"
            )

    def _run_like(self, model: ModelOptions, others: Sequence[Identity]) -> ModelOptions:
        """`model`, run as the command line says, and otherwise as the first checkpoint among `others` was."""
        options, device, dtype = self.options, None, None
        checkpoints = [other for other in others if backend_of(other).runs_here]
        if checkpoints and backend_for(model.name, model.serve).runs_here:
            device, dtype = checkpoints[0].device, checkpoints[0].dtype
        return replace(
            model,
            device=options.device or device,
            dtype=options.dtype or dtype,
            concurrency=options.concurrency,
            timeout=options.timeout,
            alone=not self._may_share_the_device(),
        )

    def _may_share_the_device(self) -> bool:
        """Whether a second model may load while the model or a baseline runs. An endpoint has its memory."""
        options, suites = self.options, [suite.record for suite in self.plan.suites.values()]
        # A pipeline may well load a retriever.
        if options.pipeline or any(suite.pipeline for suite in suites):
            return True
        others: list[str | None] = []
        if any(metric.judged for suite in suites for metric in suite.metrics.values()):
            others.append(options.judge)
        if any(suite.user for suite in suites):
            others.append(options.user)
        # Only in a run that may end early does a baseline take turns with the model.
        if options.may_end_early:
            others += [name for name in options.baseline if not sources.is_stored(name)]
        return any(name and backend_for(name).name != "endpoint" for name in others)

    def _check_backends(
        self, candidate: Live | Stored, baselines: Mapping[str, Live | Stored], terms: Terms
    ) -> None:
        """Refuse a baseline that was served in another way now, and not minutes later, with a server up."""
        if "backend" in terms.vary:
            return
        for typed, source in baselines.items():
            ours, theirs = candidate.run.manifest.subject.model, source.run.manifest.subject.model
            if ours.server != theirs.server:
                pairing = Pairing(source.run, candidate.run, not_asked_for(source.run, self.plan))
                circumstances = self._circumstances(typed, source, pairing, terms)
                check_alike(pairing, replace(circumstances, servers_are_probed=False))

    def _check_models(self, candidate: Live | Stored, baselines: Mapping[str, Live], keys: list[Key]) -> None:
        """Refuse the items that a model cannot serve. No two hold their weights at the same time."""
        with_weights = [
            baseline
            for baseline in baselines.values()
            if not backend_of(baseline.run.manifest.subject.model).weights_change_unseen
        ]
        for name, model in ((self.options.model, candidate), *baselines.items()):
            if isinstance(model, Live):
                with _opening(name):
                    self._open_user(model)
                    model.check(self._keys_to_check(keys))
                    # Baselines are checked after the candidate, and run before it.
                    if any(other is not model for other in with_weights):
                        self.wait(model.host.unload())

    def _open_user(self, live: Live) -> None:
        """Give a model its simulated user, if a suite has one."""
        options = self.options
        if not (options.user and any(suite.record.user for suite in self.plan.suites.values())):
            return
        live.open_user(self._helping_model(options.user, "user", options.user_revision))

    def _helping_model(self, name: str, role: Literal["judge", "user"], revision: str | None) -> ModelOptions:
        """Of the run's options, a judge or a simulated user gets only those that say where and how fast."""
        options = self.options
        return ModelOptions(
            name,
            role,
            options.device,
            revision=revision,
            concurrency=options.concurrency,
            timeout=options.timeout,
        )

    def _keys_to_check(self, keys: list[Key]) -> list[Key]:
        """A shard checks every item: what a model finds out is stored, and all shards must agree on it."""
        if not self.options.shard:
            return keys
        return [Key(name, id_, 0) for name, suite in self.plan.suites.items() for id_ in suite.items]

    def _check_base_is_used(self, models: Iterable[Live | Stored]) -> None:
        options = self.options
        if options.base and not any(source.run.manifest.subject.model.base for source in models):
            raise Misuse(
                f"--modeleval-base {options.base} names an adapter's base model, and {options.model} is no "
                "adapter. Did you mean --baseline?"
            )

    # Pairing.

    def _paired_with(
        self, typed: str, source: Live | Stored, draft: Draft, candidate: Live | Stored, keys: list[Key]
    ) -> DraftBaseline:
        """Pair the draft's items with one baseline's, and refuse one that differs in more than is allowed."""
        pairing = Pairing(source.run, draft.run_so_far(), not_asked_for(source.run, self.plan))
        self._check_likeliest_tokens(pairing, typed, source)

        digests = {}
        if isinstance(candidate, Live):
            digests = {suite: candidate.digest_of_prompts(pairing.baseline, suite) for suite in pairing.pairs}
        circumstances = replace(self._circumstances(typed, source, pairing, draft.terms), tokens=digests)
        baseline = DraftBaseline(source, pairing, check_alike(pairing, circumstances))
        draft.not_run += circumstances.not_run
        if isinstance(source, Stored):
            baseline.source = Stored(pairing.as_today())
            sources.check_replies(
                baseline.source, typed, [key for key in keys if baseline.has(key)], self.plan
            )
        return baseline

    def _circumstances(
        self, typed: str, source: Live | Stored, pairing: Pairing, terms: Terms
    ) -> Circumstances:
        is_stored = isinstance(source, Stored)
        return Circumstances(
            baseline_name=shown(typed) if is_stored else source.run.manifest.subject.model.name,
            terms=terms,
            command=f"{self.command} --modeleval-vary",
            # Asked again, now that the baseline's suites have today's names.
            not_run=not_asked_for(pairing.baseline, self.plan),
            tests_have_run=False,
            gets_a_verdict=True,
        )

    def _check_likeliest_tokens(self, pairing: Pairing, typed: str, source: Live | Stored) -> None:
        """Refuse a baseline whose likeliest tokens a metric such as drift needs, and cannot have."""
        suites = set()
        for suite, pairs in pairing.pairs.items():
            needs = (need for id_ in pairs for need in self.plan.suites[suite].texts_to_score[id_])
            if any(need.at_baselines_tokens and need.top for need in needs):
                suites.add(suite)
        if not suites:
            return

        if isinstance(source, Stored):
            # Reworded items are left to `check_alike`, whose message says more.
            reworded = {(suite, id_) for suite in suites for id_ in pairing.reworded(suite)}
            paired = pairing.as_today()
            keys = [key for key in paired.results.replies if key.suite in suites and key[:2] not in reworded]
            sources.check_logprobs(paired, typed, keys, self.plan)

        # Two unknown tokenizers pass. A backend that cannot give likeliest tokens was refused by its own
        # check.
        if scoring_tokenizer(pairing.candidate) != scoring_tokenizer(pairing.baseline):
            record = self.plan.suites[min(suites)].record
            metric = next(name for name, metric in record.metrics.items() if metric.needs_baseline)
            raise Misuse(
                f"{record.path}: the metric {metric!r} compares token by token, and {typed} and "
                f"{self.options.model} are not known to have the same tokenizer and chat template. "
                "If they should, name the baseline's with --modeleval-tokenizer. If not, remove the metric."
            )

    # Budgets, confidence and the judge.

    def _check_one_call_a_reply(self, run: Run) -> None:
        """Refuse `budgets` and `confidence` where a reply is made of several calls of the model."""
        for name, suite in run.manifest.suites.items():
            has_turns = any(len(item.turns or ()) > 1 for item in run.items[name].values())
            several_calls = has_turns or bool(suite.tools or suite.user)
            if suite.budgets and (several_calls or run.pipeline(name)):
                key = "budgets"
            elif suite.confidence and several_calls:
                key = "confidence"
            else:
                continue
            raise Misuse(
                f"{suite.path}: {key} needs one model call for each reply. Remove it from this suite."
            )

    def _token_end_marker(
        self, run: Run, candidate: Live | Stored, keys: list[Key]
    ) -> Callable[[Reply], Reply] | None:
        """None unless `budgets` needs to cut replies that come as text alone."""
        budgeted = [key for key in keys if run.manifest.suites[key.suite].budgets]
        if not budgeted:
            return None
        if isinstance(candidate, Live):
            has_token_ends = backend_of(run.manifest.subject.model).token_ends
        else:
            replies = map(candidate.reply, budgeted)
            has_token_ends = all(reply.token_ends is not None or reply.error for reply in replies)
        if has_token_ends:
            return None
        if not self.options.tokenizer:
            raise Misuse(
                f"{run.manifest.suites[budgeted[0].suite].path}: budgets needs to know where tokens end, and "
                f"{self.options.model} gives only text. Name its tokenizer with --modeleval-tokenizer."
            )
        return token_end_marker(self.options.tokenizer)

    def _judge(self, draft: Draft) -> Host | None:
        """Open the judge, if a metric needs one, and name it in those metrics."""
        options, judged = self.options, judged_metrics(draft.run_so_far())
        # With no baseline, as when the first one is made, a pairwise metric asks nothing.
        records_judged = [record for records in judged.values() for record in records.values()]
        if not any(draft.baselines or not record.pairwise for record in records_judged):
            return None
        assert options.judge, "collection refuses a judged metric without one"
        model = self._helping_model(options.judge, "judge", options.judge_revision)
        host = self.host_for(options.judge)
        judge = self.wait(host.open(model))

        # Only the requests of the built-in judge's prompt are known beforehand, and can be tried.
        sample_jobs = []
        for suite, records in judged.items():
            for record in records.values():
                if PROMPT_TAG in (record.tools or ""):
                    request = trial_request(record.options)
                    sample_jobs.append(Job(Key(suite, "", 0), request, request.prompt))
        checked = self.wait(host.check(sample_jobs))
        if checked.refused:
            position, why = next(iter(checked.refused.items()))
            raise Misuse(f"{draft.suites[sample_jobs[position].key.suite].path}: the judge: {why}")

        judge = judge.model_copy(update={"unsent": checked.unsent})
        for suite, records in judged.items():
            with_their_judge = {name: with_judge(record, judge) for name, record in records.items()}
            draft.change_suite(suite, metrics=draft.suites[suite].metrics | with_their_judge)
        return host


def _check_one_server_for_the_key(baselines: Iterable[str]) -> None:
    """All baselines share one variable for their key, and a key must not go to another's server."""
    servers = {urlsplit(name)[:2] for name in baselines if name.startswith(("http://", "https://"))}
    if len(servers) < 2:
        return
    # Imported late, since it brings in the HTTP client.
    from pytest_modeleval.models.endpoint.connection import KEY_VARIABLES

    variable = KEY_VARIABLES["baseline"]
    if os.environ.get(variable):
        raise Misuse(
            f"{variable} is set, and the baselines are on {len(servers)} servers, which would all be sent "
            "that key. Store a run of each with --model and --modeleval-out, and use those as baselines."
        )


def _check_declared_tools(run: Run) -> None:
    """Check metrics against their suite's tools, whose names only the model's host can find."""
    for suite, name, record in run.manifest.metrics():
        schemas = run.manifest.suites[suite].tool_schemas
        if schemas and traits_named(record.scorer).check_items:
            tools = {schema["function"]["name"] for schema in schemas}
            Metric.stored(name, record, Registry()).check_items(run.items[suite].values(), tools)


def _follow_baselines_seeds(draft: Draft, candidate: Live) -> None:
    """Where items' ids have changed, sample with the seeds of the first stored run that has their suite."""
    all_sources = [baseline.source for baseline in draft.baselines.values()]
    seeds: dict[str, dict[str, Any]] = {}
    for source in all_sources:
        # A file of replies does not say what its seeds were.
        if isinstance(source, Stored) and backend_of(source.run.manifest.subject.model).settings_known:
            for name, suite in source.run.manifest.suites.items():
                seeds.setdefault(name, {"seeded_as": suite.seeded_as})
    for name, fields in seeds.items():
        draft.change_suite(name, **fields)
    for source in (candidate, *all_sources):
        if isinstance(source, Live):
            source.run = with_suites(source.run, seeds)


@contextmanager
def _opening(name: str) -> Iterator[None]:
    """Names the model whose host stops while it is being opened or checked."""
    try:
        yield
    except RunStopped as error:
        raise Misuse(f"{name}: cannot be opened: {error}") from None
