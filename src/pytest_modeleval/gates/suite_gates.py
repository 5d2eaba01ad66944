"""Which gates one suite has, and whether each can be judged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pytest_modeleval.analysis import answered, figures
from pytest_modeleval.analysis.allowances import allowance
from pytest_modeleval.analysis.measure import gated_metrics
from pytest_modeleval.errors import nearest
from pytest_modeleval.gates.limits import gate_name, is_paired, limit_fault, limit_of
from pytest_modeleval.gates.report import GateResult, MetricResult, Unjudged
from pytest_modeleval.gates.rules import default_gate, limit_gate
from pytest_modeleval.runs.schema import Run, SuiteRecord
from pytest_modeleval.suites.schema import Gate


def has_baseline(run: Run) -> bool:
    return run.baseline is not None or run.manifest.baseline is not None


def gates_of(name: str, suite: SuiteRecord) -> dict[str, Gate]:
    """The suite's gates that are tests of their own, and one for each blocking metric that has no limit."""
    gates = {gate_name(name, gate): gate for gate in suite.gates if not gate.is_allowance}
    for metric in gated_metrics(suite):
        record = suite.metrics[metric]
        lifted = any(
            record.lower_is_better in limit.caps if (limit := limit_of(gate)) else gate.advisory
            for gate in suite.gates
            if gate.metric == metric
        )
        if record.blocks and not lifted:
            gates[f"{name}::{metric} blocks"] = Gate(metric=metric, max_count=0)
    return gates


def suite_gates(
    run: Run, name: str, metrics: Mapping[tuple[str, str], list[MetricResult]]
) -> Iterator[GateResult | Unjudged]:
    """Each metric's default gate, then the suite's own."""
    suite = run.manifest.suites[name]
    allowances = [gate for gate in suite.gates if gate.is_allowance]
    for metric in gated_metrics(suite):
        if outcome := _default_gate(run, suite, metrics[name, metric]):
            yield _with_reasons(outcome, *(gate for gate in allowances if gate.metric == metric))
    for gate in allowances:
        if fault := _fault(suite, gate, metrics.get((name, gate.metric))):
            yield GateResult(gate_name(name, gate), False, fault)
    for label, gate in gates_of(name, suite).items():
        yield _with_reasons(_own_gate(run, suite, label, gate, metrics.get((name, gate.metric))), gate)


def _with_reasons(outcome: GateResult | Unjudged, *gates: Gate) -> GateResult | Unjudged:
    reasons = "".join(f" Reason: {gate.reason.rstrip('.')}." for gate in gates if gate.reason)
    if isinstance(outcome, Unjudged):
        return outcome._replace(why=outcome.why + reasons)
    return replace(outcome, finding=outcome.finding + reasons)


def _default_gate(run: Run, suite: SuiteRecord, rows: list[MetricResult]) -> GateResult | Unjudged | None:
    whole = rows[0]
    if whole.estimate and not whole.advisory and _is_silent(run, suite, whole, whole.estimate.value):
        text = f"Only {whole.estimate.total:.0f} of {whole.estimate.replies} replies hold an answer"
        return GateResult(whole.name, False, f"{text}, so the suite's other figures say little.")
    broken = whole.coverage.errors or whole.coverage.baseline_errors
    if not (has_baseline(run) and (whole.change or whole.applies or broken)):
        return None
    if whole.advisory and allowance(run.manifest, whole.suite, whole.metric, rate=False).needs_tolerance:
        why = "Times shift with the machine's load, so they are gated only past a tolerance."
        return Unjudged(whole.name, f"{why} Give it one, such as relative_tolerance = 0.5.")
    if whole.advisory:
        limited = any(gate.metric == whole.metric for gate in gates_of(whole.suite, suite).values())
        return Unjudged(
            whole.name, "Its change is advisory; its limits hold." if limited else "It is advisory."
        )
    return _cannot_judge(whole.name, suite, whole, paired=True) or default_gate(whole.name, rows)


def _is_silent(run: Run, suite: SuiteRecord, row: MetricResult, rate: float) -> bool:
    """Whether `row` is the metric `answered`, and gates could pass for want of answers to judge."""
    if suite.metrics[row.metric] is not answered.RECORD:
        return False
    limits = [gate for gate in gates_of(row.suite, suite).values() if not is_paired(gate)]
    limited = {gate.metric for gate in limits}
    if row.metric in limited:
        return False
    if any(record.lower_is_better for metric, record in suite.metrics.items() if metric in limited):
        return rate < 0.5
    return rate == 0 and bool(limits or has_baseline(run))


def _fault(suite: SuiteRecord, gate: Gate, rows: list[MetricResult] | None) -> str | None:
    """What is wrong with the gate itself, as only the scores can show."""
    if rows is None:
        hint = nearest(gate.metric, gated_metrics(suite))
        return f"The suite has no metric {gate.metric!r} to gate. {hint}"
    whole = rows[0]
    is_rate = whole.kind == "rate" or (whole.share and not whole.lower_is_better)
    return limit_fault(gate) if is_rate and whole.estimate else None


def _own_gate(
    run: Run, suite: SuiteRecord, label: str, gate: Gate, rows: list[MetricResult] | None
) -> GateResult | Unjudged:
    limit = limit_of(gate)
    assert limit
    if (fault := _fault(suite, gate, rows)) or rows is None:
        return GateResult(label, False, str(fault))
    if (limit.paired or suite.metrics[gate.metric].needs_baseline) and not has_baseline(run):
        return Unjudged(label, "There is no baseline.")
    if failed := _cannot_judge(label, suite, rows[0], paired=limit.paired):
        return failed
    if gate in suite.gates:
        return limit_gate(label, gate, limit, rows)
    if rows[0].estimate is None:
        return Unjudged(label, "The metric never applied.")
    result = limit_gate(label, gate, limit, rows)
    if isinstance(result, GateResult) and not result.passed:
        return replace(result, finding=f"{result.finding} It blocks unless the suite gives it a limit.")
    return result


def _cannot_judge(label: str, suite: SuiteRecord, row: MetricResult, *, paired: bool) -> GateResult | None:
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
