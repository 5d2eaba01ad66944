"""How a run's numbers were made: the labelled lines that stand above every result. Not escaped.

model     ckpt @1f2e3d4c   greedy, 256 tokens, float32, cpu
baseline  runs/base @9a8b7c6d
reused    0 replies from the cache
"""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.comparison.comparability import is_noise_check
from pytest_modeleval.comparison.schema import BaselineRecord, Comparison
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.records import Decoding, Identity, LogprobMethod, Prices, digest
from pytest_modeleval.runs.schema import Manifest, Subject, SuiteRecord

DIGEST_CHARACTERS = 8
"""How much of a hash or a commit is shown."""
SETTINGS_UNKNOWN = "replayed, settings unknown"


class Setting(NamedTuple):
    label: str
    text: str

    @property
    def line(self) -> str:
        """For a terminal, where the texts of all settings start in one column."""
        return f"{self.label:<9} {self.text}"


def settings(comparison: Comparison, *, item_text: bool = True) -> list[Setting]:
    """Without `item_text`, the lines quote no prompt and name no item."""
    run = comparison.run
    subject = run.manifest.subject
    baseline = comparison.baseline.record if comparison.baseline else None

    lines = list(_model(run.manifest))
    if baseline:
        lines.append(_baseline(baseline))
    lines += _system_prompt(subject, baseline, item_text)
    lines += _prices(subject, baseline)
    for suite in run.manifest.suites:
        if pipeline := run.pipeline(suite):
            lines.append(Setting("pipeline", f"{suite}: {pipeline}"))
    for record in run.manifest.suites.values():
        if record.user and record.user.model:
            lines.append(_user(record.user.model))
    if baseline:
        lines += _differences(baseline, item_text)
    if comparison.terms.vary:
        lines.append(Setting("may vary", ", ".join(comparison.terms.vary)))
    if baseline and is_noise_check(subject, baseline.subject, baseline.differences):
        lines.append(_noise_check(subject.model))
    lines += _tolerances_and_budget(comparison)
    lines += _origin(run.manifest)
    return list(dict.fromkeys(lines))


def signature(model: Identity, name: str | None = None) -> str:
    """A model's name, or the `name` given, with its version: `ckpt @1f2e3d4c`."""
    version = (model.commit or model.hash or "")[:DIGEST_CHARACTERS] or model.revision
    name = (name or model.name).removesuffix(f"@{model.commit}")
    return f"{name} @{version}" if version else name


def _are_settings_known(subject: Subject) -> bool:
    return backend_of(subject.model).settings_known


def _model(manifest: Manifest) -> Iterator[Setting]:
    """The model and how it ran. Suites that decode in different ways get a line for each way."""
    subject, model = manifest.subject, manifest.subject.model
    if _are_settings_known(subject):
        suites_by_decoding: dict[str, list[str]] = {}
        for name, suite in sorted(manifest.suites.items()):
            suites_by_decoding.setdefault(_suite_decoding(suite, model), []).append(name)

        words = [word for word in (model.dtype, model.quantization, model.device) if word]
        if len(suites_by_decoding) == 1:
            words = [*suites_by_decoding, *words]
        yield Setting("model", f"{signature(model)}   {', '.join(words)}".rstrip())
        if len(suites_by_decoding) > 1:
            for decoding, names in suites_by_decoding.items():
                yield Setting("decoding", f"{some(names, 20)}: {decoding}")
    else:
        yield Setting("model", f"{signature(model)}   {SETTINGS_UNKNOWN}")

    if server := model.server:
        yield Setting("server", f"{server.program} {server.version}   {shlex.join(server.flags)}".rstrip())
    if model.unsent:
        yield Setting("unsent", f"{', '.join(model.unsent)}, which the server would not take")
    if model.logprobs:
        yield Setting("logprobs", _how_asked(model.logprobs, manifest))
    if subject.replayed_from:
        yield Setting("replay", subject.replayed_from)


def _how_asked(method: LogprobMethod, manifest: Manifest) -> str:
    if not method.tokenizer:
        return "of text, as the server tokenizes it"
    text = f"of token ids, by the {method.route} route"
    has_drift = any(record.formula == "drift" for _, _, record in manifest.metrics())
    if has_drift and method.tokens == "likeliest":
        text += ". The server gives only its likeliest tokens, so drift is a lower bound"
    return text


def _suite_decoding(suite: SuiteRecord, model: Identity) -> str:
    if "reply" not in suite.asks:
        text = "likelihood only"
    elif suite.task:
        text = "decoding as its task sets it"
    elif backend_of(model).open is None:
        # A log may leave any setting to its provider, and the run then holds our default in its place.
        text = "decoding as its harness set it"
    elif model.backend == "function":
        text = f"asked for: {_decoding_words(suite.decoding)}"
    else:
        text = _decoding_words(suite.decoding)
    if suite.trials > 1:
        text += f", {suite.trials} trials"
    return text


def _decoding_words(decoding: Decoding) -> str:
    if decoding.temperature:
        words = [f"temperature {decoding.temperature:g}"]
        filters = decoding.model_dump(include={"top_p", "top_k", "min_p"}, exclude_defaults=True)
        words += [f"{name} {value:g}" for name, value in filters.items()]
        words.append(f"seed {decoding.seed}")
    else:
        words = ["greedy"]
    words.append(f"{decoding.max_new_tokens} tokens")
    if decoding.thinking is not None:
        words.append("thinking" if decoding.thinking else "no thinking")
    words += [f"{name} {value}" for name, value in decoding.extra.items()]
    return ", ".join(words)


def _user(model: Identity) -> Setting:
    text = f"simulated by {signature(model)}"
    if may_have_changed(model):
        text += "   no --modeleval-user-revision, so it may be another in any other run"
    return Setting("user", text)


def _baseline(baseline: BaselineRecord) -> Setting:
    text = signature(baseline.subject.model, baseline.name)
    if not _are_settings_known(baseline.subject):
        text += f"   {SETTINGS_UNKNOWN}"
    return Setting("baseline", text)


def _system_prompt(subject: Subject, baseline: BaselineRecord | None, item_text: bool) -> Iterator[Setting]:
    def quoted(prompt: str | None) -> str:
        if prompt is None:
            return "none"
        fingerprint = f"@{digest(prompt)[:DIGEST_CHARACTERS]}"
        return f'"{excerpt(prompt, 60)}" {fingerprint}' if item_text else fingerprint

    prompt = subject.system_prompt
    if baseline and baseline.subject.system_prompt != prompt:
        yield Setting("system", f"{quoted(prompt)}; the baseline's: {quoted(baseline.subject.system_prompt)}")
    elif prompt is not None:
        yield Setting("system", quoted(prompt))


def _prices(subject: Subject, baseline: BaselineRecord | None) -> Iterator[Setting]:
    def in_words(prices: Prices | None) -> str:
        return f"{prices[0]:g} in and {prices[1]:g} out" if prices else "none of its own"

    ours, theirs = subject.prices, baseline.subject.prices if baseline else subject.prices
    text = in_words(ours) + (", for a million tokens" if ours else "")
    if ours != theirs:
        yield Setting("prices", f"{text}; the baseline's: {in_words(theirs)}")
    elif ours:
        yield Setting("prices", text)


def _differences(baseline: BaselineRecord, item_text: bool) -> Iterator[Setting]:
    for difference in baseline.differences:
        # The values that differ may be prompts. A pipeline's are only names.
        if item_text or difference.setting == "pipeline":
            before, after = excerpt(difference.baseline, 80), excerpt(difference.candidate, 80)
            yield Setting("differs", f"{difference.what}: {before} -> {after}")
        else:
            yield Setting("differs", difference.setting)


def _noise_check(model: Identity) -> Setting:
    text = "A noise check: only the seed differs, so every change below is chance"
    if may_have_changed(model):
        text += ", if the model behind this name is unchanged"
    return Setting("noise", f"{text}.")


def _tolerances_and_budget(comparison: Comparison) -> Iterator[Setting]:
    terms = comparison.terms
    if terms.tolerance:
        yield Setting("tolerance", f"{figures.amount(terms.tolerance, True)} in any rate")
    if terms.relative_tolerance:
        yield Setting("tolerance", f"{100 * terms.relative_tolerance:g}% of the baseline's value")
    if terms.looks > 1:
        yield Setting("looks", f"one of {terms.looks} runs that share a budget of false alarms")
    if comparison.budget_shares > 1:
        yield Setting("shared", f"{comparison.budget_shares} baselines share the budget of false alarms")


def _origin(manifest: Manifest) -> Iterator[Setting]:
    """Where the run's replies came from, and what has been done with the run."""
    subject = manifest.subject
    if _are_settings_known(subject) and not subject.replayed_from:
        yield Setting("reused", f"{figures.count(manifest.reused, 'reply', 'replies')} from the cache")
    if manifest.promoted:
        yield Setting("promoted", f"although it failed: {manifest.promoted}")
    if manifest.shard:
        number, shards = manifest.shard
        yield Setting("shard", f"{number} of {shards}")
