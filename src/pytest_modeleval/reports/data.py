"""`report.json`, and the pieces of it that commands print under `--json`."""

from dataclasses import asdict
from typing import Any

from pytest_modeleval.analysis.changes import resampled_rises
from pytest_modeleval.analysis.estimates import Calibration, Estimate, Trials
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.quick_gates import summary
from pytest_modeleval.gates.report import (
    Decision,
    GateResult,
    MetricResult,
    Report,
    SkippedGate,
    TestedChange,
)
from pytest_modeleval.metrics.columns import Kind
from pytest_modeleval.reports.baselines import failing_first
from pytest_modeleval.reports.causes import explanation_data
from pytest_modeleval.reports.notes import cut_off_counts
from pytest_modeleval.reports.verdict import trusted_judges
from pytest_modeleval.stats.intervals import Interval
from pytest_modeleval.stats.resampling import percentiles

JSON = dict[str, Any]

FORMAT = 1
"""Adding a field does not raise it."""

SUITE_SETTINGS = {"decoding", "trials", "size", "partial", "pipeline", "accepted_overlap"}


def report_data(decision: Decision) -> JSON:
    """The top level has the run's verdict, gates and errors, and the figures against its first baseline.

    With several baselines, `baselines` has all of that against each one.
    """
    by_baseline = [_against_one(report) for report in decision.reports]
    data = {"format": FORMAT, **by_baseline[0]}
    data["verdict"] = decision.verdict
    data["gates"] = _gates(decision.gates, failing_first(decision))
    data["unjudged"] = _skipped_gates(decision.skipped)
    data["errors"] = decision.errors
    if quick := decision.compared.run.manifest.passed_early:
        data["passed_early"] = {"summary": summary(quick), **quick.model_dump(mode="json", exclude={"moved"})}
    if len(by_baseline) > 1:
        data["baselines"] = [
            {"name": baseline.name, **figures}
            for baseline, figures in zip(decision.compared.baselines, by_baseline, strict=True)
        ]
    return data


def _against_one(report: Report) -> JSON:
    whole_run, pools = None, []
    for pool in report.pools:
        change = _change(pool.change, "rate")
        pools.append({"name": pool.label, "metrics": pool.metrics, **change})
        if pool is report.deciding_pool:
            whole_run = change
    return {
        "verdict": report.verdict,
        "settings": _settings(report.comparison),
        "metrics": [metric_data(row) for row in report.metrics],
        "slices": [metric_data(row) for row in report.slices],
        "gates": _gates(report.gates, [report]),
        "unjudged": _skipped_gates(report.skipped),
        "whole_run": whole_run,
        "pools": pools,
        "calibration": [_calibration(calibration) for calibration in report.calibration],
        "cut_off": dict(cut_off_counts(report.comparison.run.results)),
        "unpaired": report.unpaired,
        "trusted_judges": trusted_judges(report.comparison.run),
        "errors": report.errors,
    }


def _gates(gates: list[GateResult], reports: list[Report]) -> list[JSON]:
    return [
        {"name": gate.name, "passed": gate.passed, "reason": gate.reason, **explanation_data(gate, reports)}
        for gate in gates
    ]


def _skipped_gates(gates: list[SkippedGate]) -> list[JSON]:
    return [{"name": gate.name, "reason": gate.why} for gate in gates]


def _settings(comparison: Comparison) -> JSON:
    manifest, baseline = comparison.run.manifest, comparison.baseline
    return {
        "subject": manifest.subject.model_dump(mode="json"),
        "baseline": baseline.record.model_dump(mode="json") if baseline else None,
        **comparison.terms.model_dump(mode="json"),
        **manifest.model_dump(mode="json", include={"shard", "not_run", "stopped_early"}),
        "suites": {
            name: suite.model_dump(mode="json", include=SUITE_SETTINGS)
            for name, suite in manifest.suites.items()
        },
    }


def metric_data(row: MetricResult) -> JSON:
    change = _change(row.change, row.kind) if row.change else None
    if change and row.slice:
        # Slices are never gated.
        change["verdict"] = None
    return {
        "suite": row.suite,
        "metric": row.metric,
        "category": row.category,
        **estimate_data(row.estimate, row.kind),
        "change": change,
        "applies": _change(row.applies, "rate") if row.applies else None,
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
        "head_to_head": asdict(row.head_to_head) if row.head_to_head else None,
        "budget": row.budget,
        "trials": _trials(row.trials) if row.trials else None,
    }


def estimate_data(estimate: Estimate | None, kind: Kind = "rate") -> JSON:
    """A count has `k`, `n` and `rate`, and any other metric `n` and `mean`, even with no estimate."""
    total = value = interval = None
    size: float = 0
    units = 0
    if estimate:
        total, size = _without_point(estimate.total), _without_point(estimate.size)
        value, interval, units = estimate.value, estimate.interval, estimate.units
    if kind in ("numeric", "formula"):
        return {"n": size, "mean": value, **interval_data(interval), "units": units}
    return {"k": total, "n": size, "rate": value, **interval_data(interval), "units": units}


def interval_data(interval: Interval | None) -> JSON:
    return interval._asdict() if interval else {"low": None, "high": None}


def _without_point(value: float) -> float:
    """So that a whole number is written as 12, and not as 12.0."""
    return int(value) if float(value).is_integer() else value


def _change(change: TestedChange, kind: Kind) -> JSON:
    bootstrap = None if kind == "formula" else percentiles(resampled_rises(change.tables))
    relative = change.delta / change.before.value if change.before and change.relative else None
    return {
        "lost": change.lost,
        "won": change.won,
        "delta": change.delta,
        **interval_data(change.interval),
        "p": change.p,
        "verdict": change.verdict,
        "n": change.n,
        "units": change.units,
        "p_worse": change.p_worse,
        "adjusted_p": change.adjusted_p,
        "tests": change.tests,
        "alpha": change.alpha,
        "tolerance": change.tolerance,
        "bootstrap": interval_data(bootstrap),
        "relative": relative,
        "detectable_drop": change.detectable_drop,
        "items_needed": change.items_needed,
        "could_fail": change.could_fail,
        "baseline": estimate_data(change.before, kind),
    }


def _trials(trials: Trials) -> JSON:
    return {
        "each": [estimate_data(estimate) for estimate in trials.by_trial],
        "flipped": trials.flipped,
        "pass_at_k": {str(pass_k.k): estimate_data(pass_k.any_good) for pass_k in trials.pass_k},
        "pass_hat_k": {str(pass_k.k): estimate_data(pass_k.all_good) for pass_k in trials.pass_k},
    }


def _calibration(calibration: Calibration) -> JSON:
    reliability = calibration.reliability
    return {
        "suite": calibration.suite,
        "metric": calibration.metric,
        "ece": reliability.ece if reliability else None,
        "gap": reliability.gap if reliability else None,
        "unreadable": calibration.unreadable,
        "accuracy": estimate_data(calibration.accuracy),
        "bins": [
            {"bin": tenth.index, "confidence": tenth.confidence, **estimate_data(tenth.accuracy)}
            for tenth in calibration.bins
        ],
    }
