"""How a run's numbers were made: the settings that stand above every result. Not escaped."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

from pytest_modeleval import figures
from pytest_modeleval.comparison.comparability import is_noise_check
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Decoding, Identity, digest
from pytest_modeleval.runs.schema import Results, Subject, SuiteRecord

T = TypeVar("T", bound=Hashable)


def cut_off(results: Results) -> Counter[str]:
    return Counter(key.suite for key, reply in results.replies.items() if reply.cut_off)


def signature(model: Identity, name: str | None = None) -> str:
    version = (model.commit or model.hash or "")[:8] or model.revision
    name = (name or model.name).removesuffix(f"@{model.commit}")
    return f"{name} @{version}" if version else name


def decoding_words(decoding: Decoding) -> str:
    words = ["greedy"]
    if decoding.temperature:
        chosen = decoding.model_dump(include={"top_p", "top_k", "min_p"}, exclude_defaults=True)
        words = [f"temperature {decoding.temperature:g}", *(f"{k} {v:g}" for k, v in chosen.items())]
        words.append(f"seed {decoding.seed}")
    words.append(f"{decoding.max_new_tokens} tokens")
    if decoding.thinking is not None:
        words.append("thinking" if decoding.thinking else "no thinking")
    words += [f"{name} {value}" for name, value in decoding.extra.items()]
    return ", ".join(words)


def _suite_words(suite: SuiteRecord) -> str:
    how = decoding_words(suite.decoding) if "reply" in suite.asks else "likelihood only"
    how = "decoding as its task sets it" if suite.task and "reply" in suite.asks else how
    return how + (f", {suite.trials} trials" if suite.trials > 1 else "")


def _unknown(subject: Subject) -> bool:
    return not backend_of(subject.model).settings_known


def settings(comparison: Comparison, *, item_text: bool = True) -> list[tuple[str, str]]:
    """Labelled lines that stand above every result."""
    run, terms = comparison.run, comparison.terms
    manifest = run.manifest
    subject, model = manifest.subject, manifest.subject.model
    baseline = comparison.baseline.record if comparison.baseline else None
    decodings = {name: _suite_words(suite) for name, suite in sorted(manifest.suites.items())}
    shared = set(decodings.values())
    words = [*(shared if len(shared) == 1 else ()), model.dtype, model.quantization, model.device]
    how = "replayed, settings unknown" if _unknown(subject) else ", ".join(filter(None, words))
    lines = [("model", f"{signature(model)}   {how}".rstrip())]
    if len(shared) > 1 and not _unknown(subject):
        for text in dict.fromkeys(decodings.values()):
            lines.append(("decoding", f"{some((n for n in decodings if decodings[n] == text), 20)}: {text}"))
    if model.unsent:
        lines.append(("unsent", f"{', '.join(model.unsent)}, which the server would not take"))
    if subject.replayed_from:
        lines.append(("replay", subject.replayed_from))
    if baseline:
        unknown = "   replayed, settings unknown" if _unknown(baseline.subject) else ""
        lines.append(("baseline", signature(baseline.subject.model, baseline.name) + unknown))
    other = baseline.subject if baseline else subject

    def quoted(text: str | None) -> str:
        if text is None:
            return "none"
        return (f'"{excerpt(text, 60)}" ' if item_text else "") + f"@{digest(text)[:8]}"

    now, was = quoted(subject.system_prompt), quoted(other.system_prompt)
    if now != "none" or was != "none":
        lines.append(("system", now if now == was else f"{now}; the baseline's: {was}"))
    lines += [("pipeline", f"{name}: {used}") for name in manifest.suites if (used := run.pipeline(name))]
    for found in baseline.differences if baseline else ():
        values = f"{excerpt(found.baseline, 80)} -> {excerpt(found.candidate, 80)}"
        public = item_text or found.setting == "pipeline"
        lines.append(("differs", f"{found.what}: {values}" if public else found.setting))
    if terms.vary:
        lines.append(("may vary", ", ".join(terms.vary)))
    if baseline and is_noise_check(subject, baseline.subject, baseline.differences):
        text = "A noise check: only the seed differs, so every change below is chance"
        unsure = backend_of(model).weights_change_unseen and not model.revision
        lines.append(("noise", text + ", if the model behind this name is unchanged" * unsure + "."))
    if terms.tolerance:
        lines.append(("tolerance", f"{figures.amount(terms.tolerance, True)} in any rate"))
    if terms.relative_tolerance:
        lines.append(("tolerance", f"{100 * terms.relative_tolerance:g}% of the baseline's value"))
    if terms.looks > 1:
        lines.append(("looks", f"one of {terms.looks} runs that share a budget of false alarms"))
    if comparison.budget_shares > 1:
        lines.append(("shared", f"{comparison.budget_shares} baselines share the budget of false alarms"))
    if not (_unknown(subject) or subject.replayed_from):
        lines.append(("reused", f"{figures.count(manifest.reused, 'reply', 'replies')} from the cache"))
    if manifest.promoted:
        lines.append(("promoted", f"although it failed: {manifest.promoted}"))
    if manifest.shard:
        lines.append(("shard", "{} of {}".format(*manifest.shard)))
    return list(dict.fromkeys(lines))


def shared_and_own(by_baseline: Sequence[Sequence[T]]) -> tuple[list[T], list[list[T]]]:
    """The lines that are the same against every baseline, to be shown once, and then each one's others."""
    in_all = set.intersection(*map(set, by_baseline))
    own = [[line for line in lines if line not in in_all] for lines in by_baseline]
    return [line for line in by_baseline[0] if line in in_all], own
