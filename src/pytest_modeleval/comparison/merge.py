"""Joins the shards of one run into the run that a single machine would have made.

Shards are made on different machines, minutes or days apart. They are joined only if each is there once, all
have the same settings and baselines, and together they hold each item once.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_modeleval.comparison.baseline_checks import floor_problems, vanished_metrics
from pytest_modeleval.comparison.relative import without_partly_measured
from pytest_modeleval.comparison.schema import Baseline, ComparedRun
from pytest_modeleval.comparison.stale_scores import Side, score_again
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.metrics.records import add_recorded
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Identity, Item
from pytest_modeleval.runs.schema import Manifest, MetricRecord, Results, Run, Scores, with_manifest
from pytest_modeleval.runs.store import new_manifest

_OWN_TO_A_SHARD = {
    *("status", "id", "created", "shard", "reused", "failed_tests"),
    *("environment", "tokens_per_second", "peak_memory_bytes", "decode_steps"),
}
_OWN_TO_A_SHARDS_BASELINE = {"rescored", "floor_counts"}
_INCIDENTAL = ("name", "base", "replayed_from", "path", "note", "trusted", "unchecked")
"""Fields that say where something was mounted, or what labels there were. Shards may differ in them."""
_MARKS_OF_A_RECORD = {"backend", "subject", "model", "fingerprint", "metrics"}
"""Keys that mark a dict as one of our records. In a user's options, `path` may be a real setting.

A metric's options that look like a record do no harm, as its fingerprint covers them too.
"""


def merge(shards: Mapping[str, ComparedRun]) -> ComparedRun:
    """The whole run, from its shards by folder. Raises `Misuse` for a gap, an overlap or unlike settings."""
    _check_numbers({folder: shard.run.manifest for folder, shard in shards.items()})
    _check_same_contents(shards)
    _check_same_settings(shards)

    in_order = sorted(shards.values(), key=lambda shard: shard.run.manifest.shard or ())
    runs, first = [shard.run for shard in in_order], next(iter(shards.values()))
    # By baseline, the part that each shard has of it.
    parts_of_baselines = list(zip(*(shard.baselines for shard in in_order), strict=True))
    results = _joined([run.results for run in runs])
    run = Run(_joined_manifest(first.run.manifest, runs), _joined_items(runs), results)
    whole = ComparedRun(run, tuple(map(_joined_baseline, parts_of_baselines)), first.terms)

    sides = [run.results, *(baseline.results for baseline in whole.baselines)]
    run = with_manifest(run, suites=add_recorded(run.manifest.suites, _recorded_metrics(shards), sides))
    _check_scores(shards, run)

    problems = []
    for comparison, parts in zip(replace(whole, run=run).comparisons(), parts_of_baselines, strict=False):
        problems += vanished_metrics(comparison)
        problems += floor_problems(comparison, [part.record.floor_counts for part in parts])
    run = with_manifest(run, status="incomplete" if problems else "finished", problems=tuple(problems))
    return without_partly_measured(replace(whole, run=run))


def _check_numbers(manifests: Mapping[str, Manifest]) -> None:
    """Refuse anything but shards 1 to N of one N, each finished and named once."""
    for folder, manifest in manifests.items():
        if manifest.status != "shard":
            raise Misuse(
                f"{folder}: the run's status is {manifest.status!r}, not that of a finished shard. "
                "Run it to the end with --modeleval-shard I/N."
            )
    numbers = {folder: manifest.shard or (0, 0) for folder, manifest in manifests.items()}
    totals = {total for _, total in numbers.values()}
    if len(totals) > 1:
        listed = some(f"{folder} is {number}/{total}" for folder, (number, total) in numbers.items())
        raise Misuse(f"the shards split the run in different ways: {listed}. Use one N for all.")

    total = totals.pop()
    times_named = Counter(number for number, _ in numbers.values())
    for number, times in times_named.items():
        if times > 1:
            both = " and ".join(folder for folder in numbers if numbers[folder][0] == number)
            raise Misuse(f"{both} are both shard {number}/{total}. Name each shard once.")
    missing = [f"{number}/{total}" for number in range(1, total + 1) if number not in times_named]
    if missing:
        raise Misuse(f"shard {some(missing)} is missing. Name all {total}.")


def _check_same_contents(shards: Mapping[str, ComparedRun]) -> None:
    """Refuse shards in which one name stood for two things, as when a baseline was promoted in between."""

    def digests(shard: ComparedRun) -> dict[str, str | None]:
        by_what: dict[str, str | None] = dict(shard.run.manifest.behind_names)
        for number, baseline in enumerate(shard.baselines, 1):
            by_what[_baseline_label(number)] = baseline.record.content
        return by_what

    (first_folder, first), *others = shards.items()
    expected = digests(first)
    for folder, shard in others:
        for what, content in digests(shard).items():
            if what in expected and expected[what] != content:
                raise Misuse(
                    f"{folder}: its {what} is not the one that {first_folder} had, whatever its name. "
                    "Run every shard again, with the same one."
                )


def _check_same_settings(shards: Mapping[str, ComparedRun]) -> None:
    (first_folder, first), *others = shards.items()
    expected = _settings(first)
    for folder, shard in others:
        actual = _settings(shard)
        for key in expected | actual:
            if expected.get(key) != actual.get(key):
                raise Misuse(
                    f"{folder}: {key} is {brief(actual.get(key))}, but {brief(expected.get(key))} in "
                    f"{first_folder}. Run every shard with the same command, suites and model."
                )


def _settings(shard: ComparedRun) -> dict[str, Any]:
    """All that shards must agree on, by dotted path."""
    settings = shard.run.manifest.model_dump(exclude=_OWN_TO_A_SHARD) | shard.terms.model_dump()
    settings["the number of baselines"] = len(shard.baselines)
    for number, baseline in enumerate(shard.baselines, 1):
        settings[_baseline_label(number)] = baseline.record.model_dump(exclude=_OWN_TO_A_SHARDS_BASELINE)
    return _flattened(settings, "")


def _flattened(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {path: value}
    if value.get("source") == "recorded":
        # A Python test may record a metric for some items only, so a shard may lack it.
        return {}
    skipped = _INCIDENTAL if _MARKS_OF_A_RECORD & value.keys() and not _is_known_only_by_name(value) else ()
    leaves: dict[str, Any] = {}
    for key, inner in value.items():
        if key not in skipped:
            leaves |= _flattened(inner, f"{path}.{key}" if path else key)
    return leaves


def _is_known_only_by_name(fields: dict[str, Any]) -> bool:
    """Whether these fields are an endpoint's or a function's `Identity`, with no hash of weights."""
    is_identity = {"name", "backend", "unsent"} <= fields.keys() <= Identity.model_fields.keys()
    return is_identity and backend_of(Identity(**fields)).weights_change_unseen


def _baseline_label(number: int) -> str:
    return "baseline" if number == 1 else f"baseline {number}"


def _check_scores(shards: Mapping[str, ComparedRun], whole: Run) -> None:
    """Refuse shards whose scorers or tests saw unlike files or variables, where that code can be run."""
    sides = []
    for folder, shard in shards.items():
        for comparison in shard.comparisons():
            baseline = comparison.baseline.results if comparison.baseline else None
            sides.append(Side(folder, comparison.run.results, baseline))
            # A shard's copy of a baseline lacks the tables of likeliest tokens, which a scorer may read.
            if baseline and not any(reply.tokens for reply in baseline.replies.values()):
                sides.append(Side(f"{folder}, for the baseline", baseline))
    # Code that cannot be run here is no obstacle. The shards come from one command, and a merge often has no
    # checkout.
    score_again(sides, whole, "Run every shard, and the merge, with the same files and variables.")


def _joined_manifest(first: Manifest, runs: Sequence[Run]) -> Manifest:
    manifests, fresh = [run.manifest for run in runs], new_manifest(first.subject)
    decode_steps = {manifest.decode_steps for manifest in manifests if manifest.decode_steps}
    changes: dict[str, Any] = {
        "id": fresh.id,
        "created": fresh.created,
        "shard": None,
        "behind_names": {},
        "reused": sum(manifest.reused for manifest in manifests),
        "failed_tests": tuple(sorted({test for manifest in manifests for test in manifest.failed_tests})),
        "peak_memory_bytes": max(manifest.peak_memory_bytes or 0 for manifest in manifests) or None,
        "decode_steps": "; ".join(sorted(decode_steps)) or None,
    }
    return first.model_copy(update=changes)


def _joined_items(runs: Sequence[Run]) -> dict[str, dict[str, Item]]:
    items: dict[str, dict[str, Item]] = {}
    for suite, record in runs[0].manifest.suites.items():
        items[suite] = {}
        for run in runs:
            items[suite] |= run.items[suite]
        in_all_shards = sum(len(run.items[suite]) for run in runs)
        if not len(items[suite]) == in_all_shards == record.size:
            raise Misuse(
                f"the shards do not hold each of the {record.size} items of {suite} once. Run them again."
            )
    return items


def _joined(parts: Sequence[Results]) -> Results:
    whole = Results()
    for part in parts:
        whole.replies.update(part.replies)
        # Copied, since `add_recorded` writes into them.
        whole.scores.update({key: dict(scores) for key, scores in part.scores.items()})
        whole.confidence.update(part.confidence)
    return whole


def _joined_baseline(parts: Sequence[Baseline]) -> Baseline:
    rescored = tuple(sentence for part in parts for sentence in part.record.rescored)
    record = parts[0].record.model_copy(update={"rescored": rescored, "floor_counts": {}})
    relative_scores: Scores = {}
    for part in parts:
        relative_scores |= part.relative_scores
    return Baseline(record, _joined([part.results for part in parts]), relative_scores)


def _recorded_metrics(shards: Mapping[str, ComparedRun]) -> dict[str, dict[str, MetricRecord]]:
    """By suite, the metrics that Python tests recorded in any shard."""
    recorded: dict[str, dict[str, MetricRecord]] = {}
    for folder, shard in shards.items():
        for suite, name, record in shard.run.manifest.metrics():
            if not record.test:
                continue
            as_first_seen = recorded.setdefault(suite, {}).setdefault(name, record)
            if record != as_first_seen:
                raise Misuse(
                    f"{folder}: {suite}::{name} is recorded differently in another shard. Rename one."
                )
    return recorded
