"""From a run to its verdict. Whatever cannot be judged fails."""

from dataclasses import replace

from pytest_modeleval.errors import excerpt, nearest, some
from pytest_modeleval.gates import figures
from pytest_modeleval.gates.changes import with_verdicts
from pytest_modeleval.gates.measure import Measured, gated_metrics, is_shard, measure
from pytest_modeleval.gates.report import GateResult, MetricResult, Report, Verdict
from pytest_modeleval.gates.rules import default_gate, gate_name, suite_gate
from pytest_modeleval.runs.schema import Run, SuiteRecord
from pytest_modeleval.suites.schema import Gate

PAIRED_KINDS = ("max_drop", "margin")


def decide(run: Run) -> Report:
    """A pure function of the run. Whenever the exit status is 1, a failed gate says why."""
    manifest = run.manifest
    found = Measured(errors=list(manifest.problems))
    for name in sorted(manifest.suites):
        measure(run, name, found)
    own_limits = {
        (name, gate.metric)
        for name, suite in manifest.suites.items()
        for gate in suite.gates
        if gate.kind in PAIRED_KINDS
    }
    rows = with_verdicts(found.rows, own_limits)
    verdict: Verdict
    if manifest.stopped_early is not None:
        verdict, gates = "fail", [_stopped(manifest.stopped_early, rows)]
    else:
        unfinished = _unfinished(run, rows, found.errors)
        gates = unfinished + ([] if is_shard(run) else _gates(run, rows, bool(unfinished)))
        if unfinished:
            verdict = "incomplete"
        elif not gates:
            verdict = "shard" if is_shard(run) else "ungated"
        else:
            verdict = "pass" if all(gate.passed for gate in gates) else "fail"
    return Report(verdict, rows, gates, found.errors, found.unpaired, found.calibration)


def has_baseline(run: Run) -> bool:
    return run.baseline is not None or run.manifest.baseline is not None


def gates_of(name: str, suite: SuiteRecord) -> dict[str, Gate]:
    """The suite's own gates, and one for each blocking metric that they leave out."""
    gates = {gate_name(name, gate): gate for gate in suite.gates}
    named = {gate.metric for gate in suite.gates}
    for metric in gated_metrics(suite):
        if suite.metrics[metric].blocks and metric not in named:
            gates[f"{name}::{metric} blocks"] = Gate(metric=metric, max_count=0)
    return gates


def awaiting_baseline(run: Run) -> list[str]:
    """The gates that, like the default one, have nothing to judge in a run without a baseline."""
    suites = {} if has_baseline(run) else run.manifest.suites
    return [
        gate_name(name, g) for name, suite in suites.items() for g in suite.gates if g.kind in PAIRED_KINDS
    ]


def _stopped(name: str, rows: list[MetricResult]) -> GateResult:
    done = [row.coverage for row in rows if row.category is None and f"{row.suite}::{row.metric}" == name]
    after = f" after {done[0].scored} of {done[0].expected} replies" if done else ""
    text = f"Stopped early{after}: far more was lost than won. Run without early stop for the rates."
    return GateResult(name, False, text)


def _unfinished(run: Run, rows: list[MetricResult], errors: list[str]) -> list[GateResult]:
    manifest, gates = run.manifest, []
    unexplained = manifest.status == "partial" and not any(s.partial for s in manifest.suites.values())
    if errors or unexplained or not rows or manifest.status in ("running", "incomplete"):
        touched = [
            f"{row.suite}::{row.metric}"
            for row in rows
            if row.category is None and (row.coverage.errors or row.coverage.baseline_errors)
        ]
        why = (
            f"{some(touched)} had errors" if touched else "it did not finish" if rows else "it has no metric"
        )
        quoted = " ".join(f"{excerpt(error, 400).rstrip('.')}." for error in errors[:3])
        gates.append(GateResult("run is complete", False, f"The run cannot pass: {why}.", quoted))
    for name, suite in sorted(manifest.suites.items()):
        if suite.partial and not is_shard(run) and (has_baseline(run) or gates_of(name, suite)):
            text = "Only part of the suite ran, so its gates were not judged. Run it without -k, -x or --lf."
            gates.append(GateResult(f"{name} is whole", False, text))
    return gates


def _gates(run: Run, rows: list[MetricResult], unfinished: bool) -> list[GateResult]:
    by_metric: dict[tuple[str, str], list[MetricResult]] = {}
    for row in rows:
        if row.budget is None:
            by_metric.setdefault((row.suite, row.metric), []).append(row)
    gates = []
    for name, suite in sorted(run.manifest.suites.items()):
        if suite.partial:
            continue
        for metric in gated_metrics(suite):
            own = by_metric[name, metric]
            broken = own[0].coverage.errors or own[0].coverage.baseline_errors
            if has_baseline(run) and (own[0].change or own[0].applies or broken):
                label = f"{name}::{metric}"
                gates.append(_unjudged(label, suite, own[0], paired=True) or default_gate(label, own))
        for label, gate in gates_of(name, suite).items():
            if label not in awaiting_baseline(run) or (name, gate.metric) not in by_metric:
                gates.append(_own_gate(run, name, label, gate, by_metric.get((name, gate.metric))))
    compared = any(row.change or (row.applies and row.applies.lost + row.applies.won) for row in rows)
    if has_baseline(run) and not unfinished and not compared:
        text = "No metric has a score for the same item in this run and its baseline: nothing was compared."
        gates.append(GateResult("run is paired", False, text))
    return gates


def _own_gate(run: Run, name: str, label: str, gate: Gate, rows: list[MetricResult] | None) -> GateResult:
    suite, paired = run.manifest.suites[name], gate.kind in PAIRED_KINDS
    if rows is None:
        hint = nearest(gate.metric, gated_metrics(suite))
        return GateResult(label, False, f"The suite has no metric {gate.metric!r} to gate. {hint}")
    result = _unjudged(label, suite, rows[0], paired=paired) or suite_gate(label, gate, rows)
    if gate not in suite.gates and not result.passed:
        return replace(result, finding=f"{result.finding} It blocks unless the suite gates it otherwise.")
    return result


def _unjudged(label: str, suite: SuiteRecord, row: MetricResult, *, paired: bool) -> GateResult | None:
    coverage = row.coverage
    if coverage.scored < coverage.expected:
        text = f"Not judged: {coverage.scored} of {coverage.expected} replies were scored."
    elif paired and coverage.baseline_errors:
        text = f"Not judged: the baseline has {figures.count(coverage.baseline_errors, 'error')}."
    elif (unchecked := suite.metrics[row.metric].unchecked) is not None:
        text = unchecked
    else:
        return None
    return GateResult(label, False, text)
