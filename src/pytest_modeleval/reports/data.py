"""`report.json`."""

from dataclasses import asdict
from typing import Any

from pytest_modeleval.analysis.changes import resampled_rises
from pytest_modeleval.analysis.estimates import Calibration, Estimate, Trials
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.report import Decision, MetricResult, Report, TestedChange
from pytest_modeleval.metrics.columns import Kind
from pytest_modeleval.reports.context import cut_off
from pytest_modeleval.stats.intervals import Interval
from pytest_modeleval.stats.resampling import percentiles

JSON = dict[str, Any]

FORMAT = 1
"""It stays while fields are only added."""


def report_data(decision: Decision) -> JSON:
    """With several baselines, `baselines` has the figures against each, and the top level has the first's."""
    each = [_against_one(report) for report in decision.reports]
    data = {"format": FORMAT, **each[0], **_verdict_data(decision)}
    if len(each) > 1:
        names = [baseline.name for baseline in decision.compared.baselines]
        data["baselines"] = [{"name": name, **figures} for name, figures in zip(names, each, strict=True)]
    return data


def _verdict_data(decided: Decision | Report) -> JSON:
    return {
        "verdict": decided.verdict,
        "gates": [
            {"name": gate.name, "passed": gate.passed, "reason": gate.reason} for gate in decided.gates
        ],
        "unjudged": [{"name": gate.name, "reason": gate.why} for gate in decided.skipped],
        "errors": decided.errors,
    }


def _against_one(report: Report) -> JSON:
    run, verdict = report.comparison.run, _verdict_data(report)
    pools = {pool.number: _change(pool.change, "rate") for pool in report.pools}
    return {
        "verdict": verdict["verdict"],
        "settings": _settings(report.comparison),
        "metrics": [metric_data(row) for row in report.metrics],
        "slices": [metric_data(row) for row in report.slices],
        "gates": verdict["gates"],
        "unjudged": verdict["unjudged"],
        "whole_run": pools[report.deciding_pool.number] if report.deciding_pool else None,
        "pools": [{"name": p.label, "metrics": p.metrics, **pools[p.number]} for p in report.pools],
        "calibration": [_calibration(found) for found in report.calibration],
        "cut_off": dict(cut_off(run.results)),
        "unpaired": report.unpaired,
        "errors": verdict["errors"],
    }


def _settings(comparison: Comparison) -> JSON:
    manifest, baseline = comparison.run.manifest, comparison.baseline
    kept = {"decoding", "trials", "size", "partial", "pipeline", "accepted_overlap"}
    return {
        "subject": manifest.subject.model_dump(mode="json"),
        "baseline": baseline.record.model_dump(mode="json") if baseline else None,
        **comparison.terms.model_dump(mode="json"),
        **manifest.model_dump(mode="json", include={"shard", "not_run", "stopped_early"}),
        "suites": {
            name: suite.model_dump(mode="json", include=kept) for name, suite in manifest.suites.items()
        },
    }


def metric_data(row: MetricResult) -> JSON:
    return {
        "suite": row.suite,
        "metric": row.metric,
        "category": row.category,
        **estimate_data(row.estimate, row.kind),
        "change": row.change and _change(row.change, row.kind) | ({"verdict": None} if row.slice else {}),
        "applies": row.applies and _change(row.applies, "rate"),
        "collapsed_classes": list(row.classes),
        "kind": row.kind,
        "lower_is_better": row.lower_is_better,
        "coverage": asdict(row.coverage),
        "partial": row.partial,
        "advisory": row.advisory,
        "slice": row.slice,
        "stands_in": row.stands_in,
        "beside": row.beside,
        "tables": row.tables,
        "budget": row.budget,
        "trials": row.trials and _trials(row.trials),
    }


def estimate_data(found: Estimate | None, kind: Kind = "rate") -> JSON:
    n = 0 if found is None else _tidy(found.size)
    value = found and found.value
    head = (
        {"n": n, "mean": value}
        if kind in ("numeric", "formula")
        else {"k": found and _tidy(found.total), "n": n, "rate": value}
    )
    return {**head, **interval_data(found.interval if found else None), "units": found.units if found else 0}


def interval_data(interval: Interval | None) -> JSON:
    return interval._asdict() if interval else {"low": None, "high": None}


def _tidy(value: float) -> float:
    return int(value) if float(value).is_integer() else value


def _change(found: TestedChange, kind: Kind) -> JSON:
    return {
        "lost": found.lost,
        "won": found.won,
        "delta": found.delta,
        **interval_data(found.interval),
        "p": found.p,
        "verdict": found.verdict,
        "n": found.n,
        "units": found.units,
        "p_worse": found.p_worse,
        "adjusted_p": found.adjusted_p,
        "tests": found.tests,
        "alpha": found.alpha,
        "tolerance": found.tolerance,
        "bootstrap": interval_data(None if kind == "formula" else percentiles(resampled_rises(found.tables))),
        "relative": found.delta / found.before.value if found.before and found.relative else None,
        "detectable_drop": found.detectable_drop,
        "items_needed": found.items_needed,
        "could_fail": found.could_fail,
        "baseline": estimate_data(found.before, kind),
    }


def _trials(found: Trials) -> JSON:
    return {
        "each": [estimate_data(trial) for trial in found.by_trial],
        "flipped": found.flipped,
        "pass_at_k": {str(row.k): estimate_data(row.any_good) for row in found.pass_k},
        "pass_hat_k": {str(row.k): estimate_data(row.all_good) for row in found.pass_k},
    }


def _calibration(found: Calibration) -> JSON:
    return {
        "suite": found.suite,
        "metric": found.metric,
        "ece": found.reliability and found.reliability.ece,
        "gap": found.reliability and found.reliability.gap,
        "unreadable": found.unreadable,
        "accuracy": estimate_data(found.accuracy),
        "bins": [
            {"bin": b.index, "confidence": b.confidence, **estimate_data(b.accuracy)} for b in found.bins
        ],
    }
