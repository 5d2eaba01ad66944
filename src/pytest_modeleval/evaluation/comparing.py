"""Compares stored runs, without pytest."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.metrics import Metric
from pytest_modeleval.evaluation.sources import with_manifest, with_suites
from pytest_modeleval.gates.comparability import Terms, check_alike, differences
from pytest_modeleval.records import Key
from pytest_modeleval.reports.context import is_noise_check
from pytest_modeleval.runs.schema import BaselineRecord, MetricRecord, Results, Run
from pytest_modeleval.scorers.registry import Registry


def against(baseline: Run, candidate: Run, names: Sequence[str], terms: Terms) -> Run:
    """`candidate`, with `baseline` in place of the one it was run against. `names` are their folders."""
    terms = replace(terms, not_run=candidate.manifest.not_run)
    found = tuple(differences(baseline, candidate, terms))
    as_given = BaselineRecord(name=terms.name, subject=baseline.manifest.subject, differences=found)
    if is_noise_check(with_manifest(candidate, baseline=as_given)):
        terms = replace(terms, vary=("decoding",))
    record = check_alike(baseline, candidate, terms)
    unpaired = {(suite, id_) for suite, ids in record.unpaired.items() for id_ in ids}
    keys = [
        key for key in baseline.results.replies if key.suite in candidate.items and key[:2] not in unpaired
    ]
    baseline, candidate = scored_alike(baseline, candidate, keys, names, terms.vary)
    metrics = {name: suite.metrics for name, suite in candidate.manifest.suites.items()}
    paired = Results(
        {key: baseline.results.replies[key] for key in keys},
        {
            key: {m: s for m, s in baseline.results.scores[key].items() if m in metrics[key.suite]}
            for key in keys
        },
    )
    return with_manifest(replace(candidate, baseline=paired), baseline=record, vary=terms.vary)


def scored_alike(
    baseline: Run, candidate: Run, keys: Sequence[Key], names: Sequence[str], vary: Sequence[str] = ()
) -> tuple[Run, Run]:
    """Where the two runs' scores come from different code, both are scored again by today's.

    Of the baseline's replies, only `keys` are. Raises `Misuse` where only pytest can do it.
    """
    baseline, candidate = (replace(run, results=_copy(run.results)) for run in (baseline, candidate))
    registry = Registry()
    for suite in sorted(candidate.manifest.suites.keys() & baseline.manifest.suites.keys()):
        before, after = (run.manifest.suites[suite].metrics for run in (baseline, candidate))
        for name, record in after.items():
            if name in before and before[name].fingerprint == record.fingerprint:
                continue
            metric = Metric.stored(name, record, registry)
            items = candidate.items[suite]
            if why := _cannot_score(record, metric, candidate, suite):
                folders = {
                    str(Path(m.path).parent)
                    for s in candidate.manifest.suites.values()
                    for m in s.metrics.values()
                    if m.path
                }
                command = ["pytest", *sorted(folders), "--model", names[1], "--baseline", names[0]]
                command += ["--modeleval-vary", ",".join(vary)] if vary else []
                command += ["--modeleval-judge", record.judge.name] if record.judge else []
                way_out = (
                    f"Run: {shlex.join(command)}" if folders else "Run the harness with one task for both."
                )
                raise Misuse(
                    f"{suite}::{name} was not scored by the same code in {' and '.join(names)}, "
                    f"and {why}. {way_out}"
                )
            today = {name: metric.check(items.values(), {})}
            for run, its_keys in ((baseline, keys), (candidate, list(candidate.results.replies))):
                for key in (key for key in its_keys if key.suite == suite):
                    score = metric.score(run.items[suite][key.id], run.results.replies[key])
                    run.results.scores.setdefault(key, {})[name] = score
            baseline, candidate = (
                with_suites(
                    run, {suite: {"metrics": run.manifest.suites[suite].metrics | today, "budgets": ()}}
                )
                for run in (baseline, candidate)
            )
    return baseline, candidate


def _copy(results: Results) -> Results:
    return replace(results, scores={key: dict(scores) for key, scores in results.scores.items()})


def _cannot_score(record: MetricRecord, metric: Metric, run: Run, suite: str) -> str | None:
    if record.source == "imported":
        return "imported scores stand as they are"
    if record.source != "scorer":
        return "only pytest can run a Python test again"
    if record.judged:
        return "only pytest can ask a judge"
    if any(metric.scorer_name(item) not in metric.registry for item in run.items[suite].values()):
        return "only pytest loads the scorers of conftest.py"
    return None
