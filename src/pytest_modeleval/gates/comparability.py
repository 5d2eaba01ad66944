"""Refuses to compare runs that differ in more than the thing under test."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.analysis.allowances import allowance
from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.gates.pairing import Pairing, asked, content
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.schema import BaselineRecord, Difference, Run, SuiteRecord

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
)
UNDER_TEST = "pipeline"
EDITED = "edited"
_START = "start token"


def parse_vary(text: str | None, option: str) -> tuple[str, ...]:
    """The settings that are named, then each `items:SUITE`, which also counts as `items`."""
    words, suites = set(), set()
    for part in filter(str.strip, (text or "").split(",")):
        word, colon, suite = (each.strip() for each in part.partition(":"))
        if word.lower() not in VARIABLE:
            raise Misuse(f"{option}: unknown setting {word!r}. {nearest(word, VARIABLE)}")
        if colon and not (suite and word.lower() == "items"):
            raise Misuse(f"{option}: {part.strip()!r}. Only items takes a suite's name, as in items:billing.")
        words.add(word.lower())
        suites |= {f"items:{suite}"} if suite else set()
    return (*(word for word in VARIABLE if word in words), *sorted(suites))


@dataclass(frozen=True)
class Comparison:
    """The circumstances of one comparison."""

    name: str
    """The baseline's."""
    vary: tuple[str, ...] = ()
    command: str = "--modeleval-vary"
    """What the user would type, up to the list of settings."""
    not_run: Collection[str] = ()
    scored: bool = True
    """False before the candidate's tests have run, when what they record is not yet known."""
    tokens: Mapping[str, str | None] = field(default_factory=dict)
    """By suite, the digest of the baseline's prompts under the candidate's tokenizer."""


def check_alike(pairing: Pairing, comparison: Comparison) -> BaselineRecord:
    """Raises `Misuse`, listing every difference, unless `comparison.vary` allows them all."""
    if "items" in comparison.vary and "prompt" not in comparison.vary:
        pairing.leave_out_rewritten()
    found = list(differences(pairing, comparison))
    if refused := [d for d in found if d.setting not in (*comparison.vary, UNDER_TEST, EDITED)]:
        raise Misuse("\n".join(_refusal(refused, pairing, comparison)))
    baseline = pairing.baseline
    recorded = {
        name: {metric: record.test for metric, record in suite.metrics.items() if record.test}
        for name, suite in baseline.manifest.suites.items()
    }
    return BaselineRecord(
        applied=_applied(baseline),
        name=comparison.name,
        subject=baseline.manifest.subject,
        content=content_digest(baseline.results),
        differences=tuple(found),
        unpaired={name: ids for name in pairing.candidate.items if (ids := pairing.unpaired(name))},
        recorded={name: tests for name, tests in recorded.items() if tests},
        sizes={name: len(items) for name, items in baseline.items.items()},
        edited={name: ids for name in pairing.pairs if (ids := tuple(pairing.edited(name)))},
    )


def _refusal(refused: list[Difference], pairing: Pairing, comparison: Comparison) -> Iterator[str]:
    """Its command keeps every pair that there is, and never lifts the floor on their share."""
    settings = {d.setting for d in refused}
    yield f"the baseline {comparison.name} cannot be compared with this run:"
    yield from (f"  {d.what}: {d.baseline} in the baseline, {d.candidate} now" for d in refused)
    if "trials" in settings:
        yield "Trials cannot be paired unless their number is the same: set it with --modeleval-trials."
    if "prompt" in settings and any(map(pairing.reworded, pairing.pairs)):
        yield "Varying prompt compares reworded items. Varying items leaves out those reworded in the data."
    if settings != {"trials"}:
        words = dict.fromkeys(
            [*(word for word in VARIABLE if word in {*settings, *comparison.vary}), *comparison.vary]
        )
        command = f"{comparison.command} {shlex.quote(','.join(words))}"
        yield f"Make the baseline again or, if that is on purpose, run: {command}"


def _applied(baseline: Run) -> dict[str, tuple[str, ...]]:
    found: dict[str, set[str]] = {name: set() for name in baseline.manifest.suites}
    for key, scores in baseline.results.scores.items():
        found[key.suite].update(metric for metric, score in scores.items() if score.value is not None)
    for name, suite in baseline.manifest.suites.items():
        found[name] &= {
            m for m in suite.metrics if not allowance(baseline.manifest, name, m, rate=False).advisory
        }
        found[name] -= {metric for metric, record in suite.metrics.items() if record.needs_baseline}
    return {name: tuple(sorted(metrics)) for name, metrics in found.items() if metrics}


def differences(pairing: Pairing, comparison: Comparison) -> Iterator[Difference]:
    baseline, candidate = pairing.baseline, pairing.candidate
    yield from _models(baseline, candidate, comparison)
    before, after = baseline.manifest.suites, candidate.manifest.suites
    for name in sorted(before.keys() - {*comparison.not_run}):
        if name not in after:
            yield from _unlike("items", f"suite {name}", "present", "absent")
            continue
        yield from _unlike(EDITED, f"{name}: the suite's name", pairing.renamed.get(name, name), name)
        yield from _settings(name, before[name], after[name])
        yield from _unlike(UNDER_TEST, f"{name}: pipeline", baseline.pipeline(name), candidate.pipeline(name))
        yield from _metrics(name, before[name], after[name], comparison)
        yield from _items(name, pairing)


def _unlike(setting: str, what: str, before: Any, after: Any) -> Iterator[Difference]:
    if before != after:
        texts = [
            value if isinstance(value, str) else "none" if value is None else repr(value)
            for value in (before, after)
        ]
        # Long texts are shown from just before the place where they part.
        same = next(
            (at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts))
        )
        start = same - 30 if same > 60 else 0
        old, new = (
            ("..." if start else "") + t[start : start + 100] + "..." * (len(t) > start + 100) for t in texts
        )
        yield Difference(setting=setting, what=what, baseline=old, candidate=new)


def _models(baseline: Run, candidate: Run, comparison: Comparison) -> Iterator[Difference]:
    before, after = baseline.manifest.subject.model, candidate.manifest.subject.model
    if not (backend_of(before).settings_known and backend_of(after).settings_known):
        return
    yield from _unlike("backend", "backend", before.backend, after.backend)
    if before.backend != after.backend:
        return
    for setting in ("device", "dtype", "revision", "quantization"):
        # A baseline that is run alongside has no option of its own to state these with.
        if baseline.manifest.status != "running" or setting in ("device", "dtype"):
            yield from _unlike(setting, setting, getattr(before, setting), getattr(after, setting))
    yield from _unlike(
        EDITED,
        "fields that the server would not take",
        *(", ".join(m.unsent) or None for m in (before, after)),
    )
    if _reads_documents(baseline) and _reads_documents(candidate):
        starts = (_START not in model.unsent for model in (before, after))
        yield from _unlike("tokenizer", "the server adds a start token", *starts)
    if not (before.tokenizer and after.tokenizer):
        return
    ends = (sorted(before.tokenizer.end_ids), sorted(after.tokenizer.end_ids))
    yield from _unlike("tokenizer", "end-of-sequence ids", *ends)
    for name in sorted(baseline.manifest.suites.keys() & candidate.manifest.suites.keys()):
        old, new = baseline.manifest.suites[name].tokens, comparison.tokens.get(name)
        if new is None and _same_prompts(baseline, candidate, name):
            new = candidate.manifest.suites[name].tokens
        if old is None or new is None:
            old, new = before.tokenizer.probe, after.tokenizer.probe
        what = f"{name}: token ids of the prompts (tokenizer or chat template)"
        yield from _unlike("tokenizer", what, f"digest {old[:8]}", f"digest {new[:8]}")


def _reads_documents(run: Run) -> bool:
    return any(not item.prompt for items in run.items.values() for item in items.values())


def _same_prompts(baseline: Run, candidate: Run, name: str) -> bool:
    def prompts(run: Run) -> Any:
        suite, items = run.manifest.suites[name], run.items[name]
        settings = (run.manifest.subject.system_prompt, suite.chat, suite.examples, suite.decoding.thinking)
        return settings, {id_: (item.prompt, item.system) for id_, item in items.items()}

    return bool(prompts(baseline) == prompts(candidate))


def _settings(name: str, before: SuiteRecord, after: SuiteRecord) -> Iterator[Difference]:
    yield from _unlike("trials", f"{name}: trials", before.trials, after.trials)
    for key, value in before.decoding:
        if key == "reasoning_tags" and not after.decoding.stop:
            # Both sides are read with today's tags, which steer generation only through stop strings.
            continue
        yield from _unlike("decoding", f"{name}: decoding.{key}", value, getattr(after.decoding, key))
    for key in ("chat", "tools", "max_steps", "task"):
        yield from _unlike("prompt", f"{name}: {key}", getattr(before, key), getattr(after, key))
    if before.tool_schemas and after.tool_schemas:
        yield from _unlike("prompt", f"{name}: the tools' schemas", before.tool_schemas, after.tool_schemas)
    shots = ([(shot.prompt, shot.answer) for shot in suite.examples] for suite in (before, after))
    yield from _unlike("prompt", f"{name}: few-shot examples", *shots)
    if not {*after.asks} <= {*before.asks}:
        yield from _unlike(
            "prompt", f"{name}: the model gives", ", ".join(before.asks), ", ".join(after.asks)
        )


def _metrics(
    name: str, before: SuiteRecord, after: SuiteRecord, comparison: Comparison
) -> Iterator[Difference]:
    for metric, record in before.metrics.items():
        awaited = not comparison.scored and record.test in after.metrics
        if metric not in after.metrics and f"{name}::{metric}" not in comparison.not_run and not awaited:
            yield from _unlike("items", f"metric {name}::{metric}", "present", "absent")


def _items(name: str, pairing: Pairing) -> Iterator[Difference]:
    baseline, candidate, pairs = pairing.baseline, pairing.candidate, pairing.pairs[name]
    if ids := pairing.gone(name):
        yield from _unlike("items", f"{name}: items {some(ids)}", "present", "absent or reworded")
    # Each part that has changed is shown once, by the first of its items.
    changes: dict[tuple[str, str], list[tuple[str, Any, Any]]] = {}
    for setting, ids in (("prompt", pairing.reworded(name)), (EDITED, pairing.edited(name))):
        for id_ in ids:
            sides = (pairs[id_], baseline), (candidate.items[name][id_], candidate)
            old, new = (content(item) if setting == EDITED else asked(item, run) for item, run in sides)
            parts = [key for key in old | new if old.get(key) != new.get(key)]
            for part in (part for part in parts if part not in {f"column {other}" for other in parts}):
                changes.setdefault((setting, part), []).append((id_, old.get(part), new.get(part)))
    for (setting, part), ((id_, was, now), *others) in changes.items():
        more = f" (and {len(others)} more items)" if others else ""
        yield from _unlike(setting, f"{name}: {part} of item {brief(id_)}{more}", repr(was), repr(now))
