"""Refuses to compare runs that differ in more than the thing under test.

The thing under test is the model's weights, with its system prompt and pipeline. If anything else differs,
such as the dtype or the decoding, a change in the scores may come from that. `differences` lists all that
differs, each under the name of a *setting*. `check_alike` then refuses the runs, unless the user has named
each of those settings in `--modeleval-vary`.
"""

import os.path
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.older_requests import older_requests
from pytest_modeleval.comparison.pairing import Pairing, asked, scored_content
from pytest_modeleval.comparison.schema import BaselineRecord, Difference, Terms
from pytest_modeleval.comparison.shortfalls import too_few_items, too_few_metrics, way_out
from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.records import Identity, digest
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.schema import Run, Subject, SuiteRecord

VARIABLE = (
    "dtype",
    "device",
    "tokenizer",
    "prompt",
    "decoding",
    "backend",
    "items",
    "revision",
    "quantization",
    "user",
)
"""The settings that `--modeleval-vary` takes. `trials` and `DOCUMENTS` are settings too, and never differ."""
DOCUMENTS = "documents"
"""Whether documents were scored as our token ids, or as text that a server tokenized."""
PIPELINE = "pipeline"
"""Always allowed, as it is part of the thing under test."""
EDITED = "edited"
"""Always allowed, and only reported. Mostly it changes no reply: a corrected key, say, or a suite's name."""

_START_TOKEN = "start token"
"""Stands in `Identity.unsent` where a server puts no start token before a document."""
_UNKNOWN_REVISION = "unknown"
_SHOWN_LENGTH, _SHOWN_LEAD = 100, 30
"""Of two long values, so many characters are shown, starting so many before the place where they part."""


def parse_vary(text: str | None, option: str) -> tuple[str, ...]:
    """The settings that are named, then each `items:SUITE`.

    `items` lets any suite lose items, as long as most of them still pair. `items:billing` allows that too,
    and also lets the suite billing lose any number of items, or whole metrics.
    """
    settings, suites = set(), set()
    for part in (text or "").split(","):
        if not part.strip():
            continue
        word, colon, suite = map(str.strip, part.partition(":"))
        if word.lower() not in VARIABLE:
            raise Misuse(f"{option}: unknown setting {word!r}. {nearest(word, VARIABLE)}")
        if colon and not (suite and word.lower() == "items"):
            raise Misuse(f"{option}: {part.strip()!r}. Only items takes a suite's name, as in items:billing.")
        settings.add(word.lower())
        if suite:
            suites.add(f"items:{suite}")
    return (*(setting for setting in VARIABLE if setting in settings), *sorted(suites))


@dataclass(frozen=True)
class Circumstances:
    """What the check needs to know, beyond the two runs."""

    baseline_name: str
    terms: Terms = field(default_factory=Terms)
    command: str = "--modeleval-vary"
    """For a refusal to quote: what the user would type, up to the list of settings."""
    not_run: Collection[str] = ()
    """The baseline's suites and `suite::metric`s that were not asked for today, and so are not missing."""
    tests_have_run: bool = True
    """Until the candidate's Python tests have run, nobody knows which metrics they will record."""
    servers_are_probed: bool = True
    """Until a server has been probed, nobody knows how it will be asked for log-probabilities."""
    tokens: Mapping[str, str | None] = field(default_factory=dict)
    """By suite, the digest of the baseline's prompts under the candidate's tokenizer, if it is at hand."""
    gets_a_verdict: bool = False
    """The run then fails if too little of a suite pairs. In a history, it does not."""


def check_alike(pairing: Pairing, circumstances: Circumstances) -> BaselineRecord:
    """Describes the baseline for the manifest. Raises `Misuse` if any difference is not allowed.

    Where items may vary and prompts may not, the items that were rewritten are first unpaired, in `pairing`.
    """
    vary = circumstances.terms.vary
    if "items" in vary and "prompt" not in vary:
        pairing.leave_out_rewritten()
    all_differences = tuple(differences(pairing, circumstances))
    allowed = (*vary, PIPELINE, EDITED)
    refused = [difference for difference in all_differences if difference.setting not in allowed]
    if refused:
        raise Misuse("\n".join(_refusal(refused, pairing, circumstances)))

    baseline = pairing.baseline
    recorded: dict[str, dict[str, str]] = {}
    for suite, metric, record in baseline.manifest.metrics():
        if record.test:
            recorded.setdefault(suite, {})[metric] = record.test
    unpaired = {suite: pairing.unpaired(suite) for suite in pairing.candidate.items}
    edited = {suite: tuple(pairing.edited(suite)) for suite in pairing.pairs}
    return BaselineRecord(
        name=circumstances.baseline_name,
        subject=baseline.manifest.subject,
        content=content_digest(baseline.results),
        differences=all_differences,
        unpaired={suite: ids for suite, ids in unpaired.items() if ids},
        recorded=recorded,
        applied=_gated_metrics_that_applied(baseline, circumstances.terms),
        sizes={suite: len(items) for suite, items in baseline.items.items()},
        edited={suite: ids for suite, ids in edited.items() if ids},
    )


def is_noise_check(ours: Subject, baseline: Subject, all_differences: Collection[Difference]) -> bool:
    """Whether the seed is all that sets a run apart from its baseline, so that any change is chance."""
    same_weights = (ours.model.hash, ours.model.revision) == (baseline.model.hash, baseline.model.revision)
    # Without a hash, only the name tells which model it is.
    same_model = same_weights and (ours.model.hash is not None or ours.model.name == baseline.model.name)
    same_around_it = (ours.system_prompt, ours.pipeline) == (baseline.system_prompt, baseline.pipeline)
    only_seeds = all(one.setting == "decoding" and one.what.endswith("seed") for one in all_differences)
    return same_model and same_around_it and only_seeds and bool(all_differences)


def differences(pairing: Pairing, circumstances: Circumstances) -> Iterator[Difference]:
    """Every way in which the runs differ, allowed or not. A suite or metric that is new is no difference."""
    baseline, candidate = pairing.baseline, pairing.candidate
    yield from _in_models(baseline, candidate, circumstances)
    yield from older_requests(baseline, candidate)
    before, after = baseline.manifest.suites, candidate.manifest.suites
    for name in sorted(before.keys() - set(circumstances.not_run)):
        if name not in after:
            yield from _if_unlike("items", f"suite {name}", "present", "absent")
            continue
        yield from _if_unlike(EDITED, f"{name}: the suite's name", pairing.renamed.get(name, name), name)
        yield from _in_settings(name, before[name], after[name])
        yield from _in_users(name, baseline, candidate)
        yield from _if_unlike(
            PIPELINE, f"{name}: pipeline", baseline.pipeline(name), candidate.pipeline(name)
        )
        yield from _in_metrics(name, before[name], after[name], circumstances)
        yield from _in_items(name, pairing)


def _in_models(baseline: Run, candidate: Run, circumstances: Circumstances) -> Iterator[Difference]:
    before, after = baseline.manifest.subject.model, candidate.manifest.subject.model
    if not (backend_of(before).settings_known and backend_of(after).settings_known):
        # A file of replies does not say how they were made.
        return
    if circumstances.servers_are_probed:
        yield from _in_scored_tokens(baseline, candidate)
    if before.backend != after.backend:
        # Their other settings cannot be set side by side: an endpoint has no known dtype or tokenizer.
        yield from _if_unlike("backend", "backend", _run_by(before), _run_by(after))
        return

    if before.server and after.server:
        yield from _if_unlike("backend", "server", _run_by(before), _run_by(after))
        flags_before, flags_after = shlex.join(before.server.flags), shlex.join(after.server.flags)
        yield from _if_unlike("backend", "the server's flags", flags_before or None, flags_after or None)
        if before.server.program != after.server.program:
            return
    yield from _if_unlike("device", "device", before.device, after.device)
    yield from _if_unlike("dtype", "dtype", before.dtype, after.dtype)
    # An endpoint's or a function's revision and quantization are what the user states, and there are no
    # options with which to state those of a baseline that is run alongside the candidate.
    is_stored = baseline.manifest.status != "running"
    weights_were_read = not backend_of(before).weights_change_unseen
    if is_stored:
        yield from _if_unlike("revision", "revision", before.revision, after.revision)
    if is_stored or weights_were_read:
        yield from _if_unlike("quantization", "quantization", before.quantization, after.quantization)
    if before.backend == "endpoint" or before.server:
        # The first version was not stored.
        versions = before.engine or "requests 1", after.engine or "requests 1"
        yield from _if_unlike(EDITED, "how the server is asked", *versions)
    # Which fields a server takes is part of what is served, so it is under test.
    yield from _if_unlike(EDITED, "fields that the server would not take", _unsent(before), _unsent(after))
    yield from _in_tokenizers(baseline, candidate, circumstances)


def scoring_tokenizer(run: Run) -> str | None:
    """The `Tokenizer.probe` of the tokenizer whose ids the model scored. None if it was not given ids."""
    model = run.manifest.subject.model
    if model.tokenizer:
        return model.tokenizer.probe
    return model.logprobs.tokenizer if model.logprobs else None


def _in_scored_tokens(baseline: Run, candidate: Run) -> Iterator[Difference]:
    """Differences in what a server was given to score.

    Sent as text, a document follows whatever the server puts before it, and not the token that we would. That
    alone has moved a perplexity by a fifth, so it can hide any regression, and nothing lets it vary.
    """
    before, after = baseline.manifest.subject.model, candidate.manifest.subject.model
    old, new = scoring_tokenizer(baseline), scoring_tokenizer(candidate)
    if old and new:
        if before.logprobs or after.logprobs:
            what = "the tokenizer or chat template of log-probabilities"
            yield from _if_unlike("tokenizer", what, f"digest {old[:8]}", f"digest {new[:8]}")
        return
    shared_suites = baseline.manifest.suites.keys() & candidate.manifest.suites.keys()
    if not any(
        _scores_documents(baseline, name) and _scores_documents(candidate, name) for name in shared_suites
    ):
        return
    if (old and _was_sent_text(after)) or (new and _was_sent_text(before)):
        sent_before, sent_after = ("token ids", "text") if old else ("text", "token ids")
        yield from _if_unlike(DOCUMENTS, "documents were scored as", sent_before, sent_after)
    else:
        adds_before, adds_after = _START_TOKEN not in before.unsent, _START_TOKEN not in after.unsent
        yield from _if_unlike("tokenizer", "the server adds a start token", adds_before, adds_after)


def _was_sent_text(model: Identity) -> bool:
    if model.logprobs:
        return model.logprobs.tokenizer is None
    # Runs of formats 1 and 2 do not say, and their endpoints were all sent text.
    return model.backend == "endpoint"


def _in_tokenizers(baseline: Run, candidate: Run, circumstances: Circumstances) -> Iterator[Difference]:
    """Two tokenizers, with their chat templates, are alike if they give the same ids for the same prompts."""
    before, after = baseline.manifest.subject.model.tokenizer, candidate.manifest.subject.model.tokenizer
    if not (before and after):
        return
    yield from _if_unlike("tokenizer", "end-of-sequence ids", sorted(before.end_ids), sorted(after.end_ids))
    for name in sorted(baseline.manifest.suites.keys() & candidate.manifest.suites.keys()):
        old, new = baseline.manifest.suites[name].tokens, circumstances.tokens.get(name)
        if new is None and _prompts_of(baseline, name) == _prompts_of(candidate, name):
            new = candidate.manifest.suites[name].tokens
        if old is None or new is None:
            # No digests of the same prompts are to be had. Each run has one of a few fixed prompts.
            old, new = before.probe, after.probe
        what = f"{name}: token ids of the prompts (tokenizer or chat template)"
        yield from _if_unlike("tokenizer", what, f"digest {old[:8]}", f"digest {new[:8]}")


def _in_settings(name: str, before: SuiteRecord, after: SuiteRecord) -> Iterator[Difference]:
    yield from _if_unlike("trials", f"{name}: trials", before.trials, after.trials)
    for key, value in before.decoding:
        if key == "reasoning_tags" and not after.decoding.stop:
            # Both sides are read with today's tags, which steer generation only through stop strings.
            continue
        yield from _if_unlike("decoding", f"{name}: decoding.{key}", value, getattr(after.decoding, key))
    for key in ("chat", "tools", "max_steps", "task"):
        yield from _if_unlike("prompt", f"{name}: {key}", getattr(before, key), getattr(after, key))
    if before.tool_schemas and after.tool_schemas:
        yield from _if_unlike(
            "prompt", f"{name}: the tools' schemas", before.tool_schemas, after.tool_schemas
        )
    yield from _if_unlike("prompt", f"{name}: few-shot examples", _examples_of(before), _examples_of(after))
    # The baseline may hold more than today's metrics need, and never less.
    if not set(after.asks) <= set(before.asks):
        gave, must_give = ", ".join(before.asks), ", ".join(after.asks)
        yield from _if_unlike("prompt", f"{name}: the model gives", gave, must_give)


def _in_users(name: str, baseline: Run, candidate: Run) -> Iterator[Difference]:
    """A more patient or more able user would flatter the model."""
    before, after = baseline.manifest.suites[name].user, candidate.manifest.suites[name].user
    if not (before and after and before.model and after.model):
        # If only one has a user, their items' goals differ. A file does not say how its user was played.
        return
    whose = f"{name}: the simulated user's"
    if (judge_identity(before.model), before.model.dtype) != (judge_identity(after.model), after.model.dtype):
        yield from _if_unlike("user", f"{whose} model", _described(before.model), _described(after.model))
    elif may_have_changed(after.model) and not _were_played_together(baseline, candidate):
        yield from _if_unlike("user", f"{whose} revision", _UNKNOWN_REVISION, "perhaps another")
    yield from _if_unlike("user", f"{whose} prompt", before.prompt, after.prompt)
    yield from _if_unlike("user", f"{whose} max_turns", before.max_turns, after.max_turns)
    for key, value in before.decoding:
        yield from _if_unlike("user", f"{whose} decoding.{key}", value, getattr(after.decoding, key))


def _were_played_together(baseline: Run, candidate: Run) -> bool:
    is_alongside = baseline.manifest.status == "running" and not candidate.manifest.subject.replayed_from
    return is_alongside or baseline.manifest.id == candidate.manifest.id


def _described(model: Identity) -> str:
    """Its name and revision, with a digest of all that tells it from another."""
    revision = f", revision {model.revision}" if model.revision else ""
    return f"{model.name} @{digest([judge_identity(model), model.dtype])[:8]}{revision}"


def _in_metrics(
    name: str, before: SuiteRecord, after: SuiteRecord, circumstances: Circumstances
) -> Iterator[Difference]:
    for metric in _metrics_gone(name, before, after, circumstances):
        yield from _if_unlike("items", f"metric {name}::{metric}", "present", "absent")


def _metrics_gone(
    name: str, before: SuiteRecord, after: SuiteRecord | None, circumstances: Circumstances
) -> Iterator[str]:
    """`after` is None if the whole suite is gone."""
    todays_metrics = after.metrics if after else {}
    for metric, record in before.metrics.items():
        if metric in todays_metrics or f"{name}::{metric}" in circumstances.not_run:
            continue
        may_yet_be_recorded = not circumstances.tests_have_run and record.test in todays_metrics
        if not may_yet_be_recorded:
            yield metric


def _in_items(name: str, pairing: Pairing) -> Iterator[Difference]:
    if gone := pairing.gone(name):
        yield from _if_unlike("items", f"{name}: items {some(gone)}", "present", "absent or reworded")
    old_items, new_items = pairing.pairs[name], pairing.candidate.items[name]
    reworded = {
        id_: (asked(old_items[id_], pairing.baseline), asked(new_items[id_], pairing.candidate))
        for id_ in pairing.reworded(name)
    }
    yield from _in_parts("prompt", name, reworded)
    edited = {
        id_: (scored_content(old_items[id_]), scored_content(new_items[id_])) for id_ in pairing.edited(name)
    }
    yield from _in_parts(EDITED, name, edited)


def _in_parts(
    setting: str, suite: str, items: Mapping[str, tuple[dict[str, Any], dict[str, Any]]]
) -> Iterator[Difference]:
    """One difference for each part that has changed, shown by its first item.

    `items` has old and new parts.
    """
    ids_by_part: dict[str, list[str]] = {}
    for id_, (old, new) in items.items():
        changed = [part for part in old | new if old.get(part) != new.get(part)]
        # "answer" and "column answer" are one edit.
        repeats = {f"column {part}" for part in changed}
        for part in changed:
            if part not in repeats:
                ids_by_part.setdefault(part, []).append(id_)
    for part, (first, *others) in ids_by_part.items():
        old, new = items[first]
        more = f" (and {len(others)} more items)" if others else ""
        what = f"{suite}: {part} of item {brief(first)}{more}"
        yield from _if_unlike(setting, what, repr(old.get(part)), repr(new.get(part)))


def _if_unlike(setting: str, what: str, before: Any, after: Any) -> Iterator[Difference]:
    """One difference, or none if the values are equal."""
    if before == after:
        return
    old, new = _in_words(before), _in_words(after)
    shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    start = shared - _SHOWN_LEAD if shared > 2 * _SHOWN_LEAD else 0
    yield Difference(setting=setting, what=what, baseline=_window(old, start), candidate=_window(new, start))


def _in_words(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else repr(value)


def _window(text: str, start: int) -> str:
    end = start + _SHOWN_LENGTH
    opening = "..." if start else ""
    closing = "..." if len(text) > end else ""
    return opening + text[start:end] + closing


def _run_by(model: Identity) -> str:
    return f"{model.server.program} {model.server.version}" if model.server else model.backend


def _unsent(model: Identity) -> str | None:
    return ", ".join(model.unsent) or None


def _examples_of(suite: SuiteRecord) -> list[Any]:
    return [(example.prompt, example.answer) for example in suite.examples]


def _scores_documents(run: Run, suite: str) -> bool:
    """Whether the suite scores any bare text, with no prompt before it."""
    if any(ask.startswith("documents") for ask in run.manifest.suites[suite].asks):
        return True
    # Another harness's item spells out its own calls.
    for item in run.items[suite].values():
        if any(
            call.get("continuations") and not call.get("prompt", item.prompt) for call in item.calls or ()
        ):
            return True
    return False


def _prompts_of(run: Run, name: str) -> Any:
    """All that goes into the digest `SuiteRecord.tokens`, apart from the tokenizer."""
    suite = run.manifest.suites[name]
    settings = (run.manifest.subject.system_prompt, suite.chat, suite.examples, suite.decoding.thinking)
    return settings, {id_: (item.prompt, item.system) for id_, item in run.items[name].items()}


def _refusal(refused: list[Difference], pairing: Pairing, circumstances: Circumstances) -> Iterator[str]:
    """The lines of the message.

    The command at its end never has a new `items:SUITE`, as whoever pastes it could then pass a drop. So
    where a run would fail without that, no command is given.
    """
    settings, vary = {difference.setting for difference in refused}, circumstances.terms.vary
    yield f"the baseline {circumstances.baseline_name} cannot be compared with this run:"
    for difference in refused:
        yield f"  {difference.what}: {difference.baseline} in the baseline, {difference.candidate} now"
    if "trials" in settings:
        yield "Trials cannot be paired unless their number is the same: set it with --modeleval-trials."
    if DOCUMENTS in settings:
        yield (
            "A server that is sent text scores other tokens, so their perplexities would differ for the same "
            "weights. Run that model again with --modeleval-tokenizer, on a server that takes token ids."
        )
    if any(one.setting == "user" and one.baseline == _UNKNOWN_REVISION for one in refused):
        yield (
            "An endpoint or a function can change behind its name, and a more patient user would excuse a "
            "worse model. Make both runs with --modeleval-user-revision, or give the old model as --baseline."
        )
    if "prompt" in settings and any(pairing.reworded(suite) for suite in pairing.pairs):
        yield "Varying prompt compares reworded items. Varying items leaves out those reworded in the data."
    if not settings - {"trials", DOCUMENTS}:
        return

    needed = [setting for setting in VARIABLE if setting in settings or setting in vary]
    needed += [word for word in vary if word not in needed]
    if circumstances.gets_a_verdict and (shortfalls := _shortfalls(pairing, circumstances)):
        for suite, shortfall in shortfalls.items():
            yield f"{suite} pairs too few items: {shortfall}"
        needed = [word for word in needed if word != "items"] + [f"items:{suite}" for suite in shortfalls]
        if any(pairing.pairs.values()):
            yield way_out(shlex.quote(",".join(needed)))
        else:
            yield "Nothing is left to compare. Restore the suite or make the baseline again."
    else:
        command = f"{circumstances.command} {shlex.quote(','.join(needed))}"
        yield f"Make the baseline again or, if that is on purpose, run: {command}"


def _shortfalls(pairing: Pairing, circumstances: Circumstances) -> dict[str, str]:
    """By suite, why the verdict would find too little of it to compare, even if items may vary."""
    baseline, terms = pairing.baseline, circumstances.terms
    gated_before = _gated_metrics_that_applied(baseline, terms)
    shortfalls = {}
    for name, before in sorted(baseline.manifest.suites.items()):
        if name in circumstances.not_run or f"items:{name}" in terms.vary:
            continue
        after, size = pairing.candidate.manifest.suites.get(name), len(baseline.items[name])
        gone = _metrics_gone(name, before, after, circumstances)
        shortfall = too_few_metrics([metric for metric in gone if metric in gated_before.get(name, ())], size)
        if shortfall is None and after and _has_gated_metric(after, terms):
            shortfall = too_few_items(len(pairing.pairs[name]), size)
        if shortfall:
            shortfalls[name] = shortfall
    return shortfalls


def _has_gated_metric(suite: SuiteRecord, terms: Terms) -> bool:
    return any(not allowance(terms, suite, metric, rate=False).advisory for metric in suite.metrics)


def _gated_metrics_that_applied(baseline: Run, terms: Terms) -> dict[str, tuple[str, ...]]:
    applied: set[tuple[str, str]] = set()
    for key, scores in baseline.results.scores.items():
        applied.update((key.suite, metric) for metric, score in scores.items() if score.value is not None)

    by_suite: dict[str, list[str]] = {}
    for suite, metric, record in baseline.manifest.metrics():
        is_advisory = allowance(terms, baseline.manifest.suites[suite], metric, rate=False).advisory
        if (suite, metric) in applied and not (is_advisory or record.needs_baseline):
            by_suite.setdefault(suite, []).append(metric)
    return {suite: tuple(sorted(metrics)) for suite, metrics in by_suite.items()}
