"""`report.json`."""

from dataclasses import asdict
from typing import Any

from pytest_modeleval.analysis.changes import resampled_rises
from pytest_modeleval.analysis.columns import Kind
from pytest_modeleval.analysis.estimates import Calibration, Estimate, Trials
from pytest_modeleval.gates.report import MetricResult, Report, TestedChange
from pytest_modeleval.reports.context import cut_off
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stats.intervals import Interval
from pytest_modeleval.stats.resampling import percentiles

JSON = dict[str, Any]

FORMAT = 1
"""It stays while fields are only added."""


def report_data(run: Run, report: Report) -> JSON:
    manifest = run.manifest
    settings = manifest.model_dump(
        mode="json",
        include={
            "subject",
            "baseline",
            "vary",
            "shard",
            "not_run",
            "stopped_early",
            "tolerance",
            "relative_tolerance",
            "looks",
        },
    )
    kept = {"decoding", "trials", "size", "partial", "pipeline", "accepted_overlap"}
    settings["suites"] = {
        name: s.model_dump(mode="json", include=kept) for name, s in manifest.suites.items()
    }
    pools = {pool.number: _change(pool.change, "rate") for pool in report.pools}
    return {
        "format": FORMAT,
        "verdict": report.verdict,
        "settings": settings,
        "metrics": [metric_data(row) for row in report.metrics],
        "slices": [metric_data(row) for row in report.slices],
        "gates": [{"name": g.name, "passed": g.passed, "reason": g.reason} for g in report.gates],
        "unjudged": [{"name": name, "reason": why} for name, why in report.unjudged],
        "whole_run": pools[report.deciding_pool.number] if report.deciding_pool else None,
        "pools": [{"name": p.label, "metrics": p.metrics, **pools[p.number]} for p in report.pools],
        "calibration": [_calibration(found) for found in report.calibration],
        "cut_off": dict(cut_off(run.results)),
        "unpaired": report.unpaired,
        "errors": report.errors,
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
        "bootstrap": interval_data(None if kind == "formula" else percentiles(resampled_rises(found.tally))),
        "relative": found.delta / found.before.value if found.before and found.relative else None,
        "detectable_drop": found.detectable_drop,
        "items_needed": found.items_needed,
        "could_fail": found.could_fail,
        "baseline": estimate_data(found.before, kind),
    }


def _trials(found: Trials) -> JSON:
    return {
        "each": [estimate_data(trial) for trial in found.each],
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
