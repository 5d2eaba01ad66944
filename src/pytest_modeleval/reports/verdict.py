"""The verdict in words, and the way from a gate back to its metric. Not escaped."""

from collections.abc import Container

from pytest_modeleval import figures
from pytest_modeleval.errors import some
from pytest_modeleval.gates.quick_gates import summary
from pytest_modeleval.gates.report import Decision, GateOutcome, GateResult, Report
from pytest_modeleval.runs.schema import Run


def failed_gates(decided: Decision | Report) -> list[GateResult]:
    return [gate for gate in decided.gates if not gate.passed]


def passed_gates(decided: Decision | Report) -> list[GateResult]:
    return [gate for gate in decided.gates if gate.passed]


def trusted_judges(run: Run) -> list[str]:
    """Each `suite::metric` whose judge nobody has checked, and that is gated all the same."""
    return [f"{suite}::{name}" for suite, name, record in run.manifest.metrics() if record.trusted]


def verdict_lines(decision: Decision) -> list[str]:
    """A line for each failed gate, or else one line that says why none failed."""
    if decision.verdict == "pass":
        line = f"PASSED {figures.count(len(decision.gates), 'gate')}."
        if decision.skipped:
            line += f" {len(decision.skipped)} more not gated."
        if quick := decision.compared.run.manifest.passed_early:
            line += f" {summary(quick)}"
        if trusted := trusted_judges(decision.compared.run):
            line += f" The judge of {some(trusted)} is trusted, not checked."
        return [line]
    if decision.verdict == "ungated":
        if any(row.change or row.in_sample for report in decision.reports for row in report.metrics):
            return ["Nothing was gated: every metric is advisory, or could not have failed."]
        return ["Nothing was gated: there is no --baseline, and no [[gate]] that works without one."]
    if decision.verdict == "shard":
        return ["Nothing was gated: this is a shard."]
    return [f"FAILED {gate.name}: {gate.reason}" for gate in failed_gates(decision)]


def metric_of(gate: GateOutcome, metric_names: Container[str]) -> str | None:
    """Which `suite::metric` a gate is about. None for a gate such as `whole run`.

    A gate's title is its metric's name, and then perhaps a limit: `quiz::correct above 0.8`. Names may have
    spaces in them too, so words are dropped from the end until a metric's name is left.
    """
    name = gate.title
    while name not in metric_names:
        if " " not in name:
            return None
        name = name.rpartition(" ")[0]
    return name
