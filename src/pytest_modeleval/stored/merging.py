"""Joins the shards of one run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.recorded import add_recorded, lost_metrics
from pytest_modeleval.evaluation.relative import all_or_none
from pytest_modeleval.evaluation.rescored import floor_problems
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Identity
from pytest_modeleval.runs.schema import MetricRecord, Results, Run, with_manifest
from pytest_modeleval.runs.store import new_manifest
from pytest_modeleval.stored.stale import Side, score_again

# Where a checkpoint was mounted, and labels that were added since, say nothing about a shard's settings.
_FREE = ("name", "base", "replayed_from", "path", "note", "unchecked")
_OWN = {"status", "id", "created", "shard", "environment", "tokens_per_second", "peak_memory_bytes"}
_JOINED: dict[str, Any] = {"reused": True, "failed_tests": True, "baseline": {"rescored", "floor_counts"}}


def merge(shards: Mapping[str, Run]) -> Run:
    """The whole run, from its shards by folder. Raises `Misuse` for a gap, an overlap or unlike settings."""
    _check_numbers(shards)
    _check_same_contents(shards)
    (first_name, first), *others = shards.items()
    for name, shard in others:
        ours, theirs = _settings(first), _settings(shard)
        if key := next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None):
            raise Misuse(
                f"{name}: {key} is {brief(theirs.get(key))}, but {brief(ours.get(key))} in {first_name}. "
                "Run every shard with the same command, suites and model."
            )
    runs = list(shards.values())
    items = {suite: {i: v for run in runs for i, v in run.items[suite].items()} for suite in first.items}
    for suite, record in first.manifest.suites.items():
        if not len(items[suite]) == sum(len(run.items[suite]) for run in runs) == record.size:
            raise Misuse(
                f"the shards do not hold each of the {record.size} items of {suite} once. Run them again."
            )
    fresh = new_manifest(first.manifest.subject)
    results = _joined([run.results for run in runs])
    baseline = first.baseline and _joined([run.baseline for run in runs if run.baseline])
    suites = add_recorded(first.manifest.suites, _recorded(shards), filter(None, (results, baseline)))
    run = Run(first.manifest.model_copy(update={"suites": suites}), items, results, baseline)
    _check_scores(shards, run)
    counts = [each.manifest.baseline.floor_counts for each in runs if each.manifest.baseline]
    problems = (*lost_metrics(run), *floor_problems(counts))
    manifests = sorted((run.manifest for run in runs), key=lambda manifest: manifest.shard or ())
    rescored = tuple(line for each in manifests if each.baseline for line in each.baseline.rescored)
    run = with_manifest(
        run,
        baseline=run.manifest.baseline
        and run.manifest.baseline.model_copy(update={"rescored": rescored, "floor_counts": {}}),
        reused=sum(each.reused for each in manifests),
        failed_tests=tuple(sorted({test for each in manifests for test in each.failed_tests})),
        status="incomplete" if problems else "finished",
        problems=problems,
        id=fresh.id,
        created=fresh.created,
        shard=None,
        behind_names={},
        peak_memory_bytes=max(run.manifest.peak_memory_bytes or 0 for run in runs) or None,
    )
    return all_or_none(run)


def _check_numbers(shards: Mapping[str, Run]) -> None:
    for name, run in shards.items():
        if run.manifest.status != "shard":
            raise Misuse(
                f"{name}: the run's status is {run.manifest.status!r}, not that of a finished shard. "
                "Run it to the end with --modeleval-shard I/N."
            )
    numbers = {name: run.manifest.shard or (0, 0) for name, run in shards.items()}
    if len(totals := {total for _, total in numbers.values()}) > 1:
        found = some(f"{name} is {i}/{n}" for name, (i, n) in numbers.items())
        raise Misuse(f"the shards split the run in different ways: {found}. Use one N for all.")
    total, counts = totals.pop(), Counter(number for number, _ in numbers.values())
    if twice := next((number for number, count in counts.items() if count > 1), None):
        found = " and ".join(name for name, (number, _) in numbers.items() if number == twice)
        raise Misuse(f"{found} are both shard {twice}/{total}. Name each shard once.")
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in counts]:
        raise Misuse(f"shard {some(missing)} is missing. Name all {total}.")


def _check_same_contents(shards: Mapping[str, Run]) -> None:
    """Refuse shards in which one name stood for two things."""

    def contents(run: Run) -> dict[str, str | None]:
        baseline = run.manifest.baseline
        return run.manifest.behind_names | ({"baseline": baseline.content} if baseline else {})

    (first_name, first), *others = shards.items()
    ours = contents(first)
    for name, shard in others:
        for what, theirs in contents(shard).items():
            if ours.get(what, theirs) != theirs:
                raise Misuse(
                    f"{name}: its {what} is not the one that {first_name} had, whatever its name. "
                    "Run every shard again, with the same one."
                )


def _check_scores(shards: Mapping[str, Run], whole: Run) -> None:
    """Refuse shards whose scorers or tests saw unlike files or variables, where that code can be run."""
    sides = []
    for name, shard in shards.items():
        sides.append(Side(name, shard.results, shard.baseline))
        # A shard's copy of its baseline lacks the tables of likeliest tokens, which a scorer may read.
        if shard.baseline and not any(reply.tokens for reply in shard.baseline.replies.values()):
            sides.append(Side(f"{name}, for the baseline", shard.baseline))
    score_again(sides, whole, "Run every shard, and the merge, with the same files and variables.")


def _settings(run: Run) -> dict[str, Any]:
    def flat(value: Any, path: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {path: value}
        parts = {} if value.get("source") == "recorded" else value
        free = _FREE if {"backend", "subject", "model", "fingerprint", "metrics"} & parts.keys() else ()
        if (
            parts.keys() == Identity.model_fields.keys()
            and backend_of(Identity(**parts)).weights_change_unseen
        ):
            free = ()
        inner = (flat(part, f"{path}.{key}".lstrip(".")) for key, part in parts.items() if key not in free)
        return {key: leaf for found in inner for key, leaf in found.items()}

    return flat(run.manifest.model_dump(exclude=dict.fromkeys(_OWN, True) | _JOINED), "")


def _joined(parts: list[Results]) -> Results:
    return Results(
        {key: reply for part in parts for key, reply in part.replies.items()},
        {key: dict(scores) for part in parts for key, scores in part.scores.items()},
        {key: said for part in parts for key, said in part.confidence.items()},
    )


def _recorded(shards: Mapping[str, Run]) -> dict[str, dict[str, MetricRecord]]:
    found: dict[str, dict[str, MetricRecord]] = {}
    for folder, run in shards.items():
        for suite, record in run.manifest.suites.items():
            for name, metric in record.metrics.items():
                if metric.test and found.setdefault(suite, {}).setdefault(name, metric) != metric:
                    raise Misuse(
                        f"{folder}: {suite}::{name} is recorded differently in another shard. Rename one."
                    )
    return found
