"""Which gates one suite has, and whether each can be decided at all.

A suite has, in this order: each metric's default gate, if there is a baseline; each limit in its file; and
for each *blocking* metric, such as a leaked secret, a limit of no bad outcome. A gate fails, without looking
at any rate, if some of its replies were not scored or its judge is neither checked nor trusted, or went by
the order of the replies alone. It is skipped if a trusted judge told no replies apart.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pytest_modeleval import figures
from pytest_modeleval.comparison import answered
from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.errors import nearest
from pytest_modeleval.gates.default_gates import metric_gate, wrong_scope
from pytest_modeleval.gates.limits import fault_for_a_rate, gate_name, is_paired, limit_gate, limit_of
from pytest_modeleval.gates.quick_gates import pairs_any_item, sampled_gate
from pytest_modeleval.gates.report import GateOutcome, GateResult, MetricResult, SkippedGate
from pytest_modeleval.gates.trusted_judges import FEWEST_TO_FAIL, told_nothing_apart
from pytest_modeleval.runs.schema import SuiteRecord, gated_metrics
from pytest_modeleval.suites.schema import Gate


def limit_gates_of(name: str, suite: SuiteRecord) -> dict[str, Gate]:
    """By name, the suite's limits, and one for each blocking metric whose block the suite has not lifted."""
    gates = {gate_name(name, gate): gate for gate in suite.gates if not gate.is_allowance}
    for metric in gated_metrics(suite):
        if suite.metrics[metric].blocks and not _is_block_lifted(suite, metric):
            gates[f"{name}::{metric} blocks"] = Gate(metric=metric, max_count=0)
    return gates


def suite_gates(
    comparison: Comparison, name: str, metrics: Mapping[tuple[str, str], list[MetricResult]]
) -> Iterator[GateOutcome]:
    """Decide every gate of one suite. `metrics` has each metric's overall row, and then its categories'."""
    suite = comparison.run.manifest.suites[name]
    allowances = [gate for gate in suite.gates if gate.is_allowance]
    for metric in gated_metrics(suite):
        if outcome := _default_gate(comparison, suite, metrics[name, metric]):
            outcome = _with_trust(outcome, comparison, name, metric, FEWEST_TO_FAIL)
            yield _with_reasons(outcome, [gate for gate in allowances if gate.metric == metric])
    for gate in allowances:
        if fault := _fault(suite, gate, metrics.get((name, gate.metric))):
            yield GateResult(gate_name(name, gate), False, fault, reads_baseline=False)
    for title, gate in limit_gates_of(name, suite).items():
        outcome = _limit_gate(comparison, suite, title, gate, metrics.get((name, gate.metric)))
        reads_baseline = _needs_baseline(suite, gate)
        # One reply can break a limit, and a limit on the run alone rests on the judge even if none differs.
        outcome = _with_trust(outcome, comparison, name, gate.metric, 1 if reads_baseline else 0)
        yield replace(_with_reasons(outcome, [gate]), reads_baseline=reads_baseline)


def _is_block_lifted(suite: SuiteRecord, metric: str) -> bool:
    """A block gives way to `advisory`, and to a limit that itself bounds the bad outcomes."""
    lower_is_better = suite.metrics[metric].lower_is_better
    for gate in suite.gates:
        limit = limit_of(gate)
        caps_them = limit is not None and lower_is_better in limit.caps_bad_outcomes
        if gate.metric == metric and (caps_them or gate.advisory):
            return True
    return False


def _needs_baseline(suite: SuiteRecord, gate: Gate) -> bool:
    record = suite.metrics.get(gate.metric)
    return is_paired(gate) or (record is not None and record.needs_baseline)


def _with_trust(
    outcome: GateOutcome, comparison: Comparison, suite: str, metric: str, fewest_differing: int
) -> GateOutcome:
    """Says so, if a judge that nobody has checked decided the gate. Skips a pass that shows nothing."""
    record = comparison.run.manifest.suites[suite].metrics.get(metric)
    if isinstance(outcome, SkippedGate) or record is None or record.trusted is None:
        return outcome
    if outcome.passed and (why := told_nothing_apart(comparison, suite, metric, fewest_differing)):
        return SkippedGate(outcome.title, why)
    return replace(outcome, finding=f"{outcome.finding} {record.trusted}")


def _with_reasons(outcome: GateOutcome, gates: Iterable[Gate]) -> GateOutcome:
    """Adds the reasons that the suite's author wrote for these gates."""
    reasons = "".join(f" Reason: {gate.reason.rstrip('.')}." for gate in gates if gate.reason)
    if isinstance(outcome, SkippedGate):
        return replace(outcome, why=outcome.why + reasons)
    return replace(outcome, finding=outcome.finding + reasons)


def _default_gate(comparison: Comparison, suite: SuiteRecord, rows: list[MetricResult]) -> GateOutcome | None:
    """None if the metric was not compared with anything."""
    overall = rows[0]
    if silence := _too_few_answers(comparison, suite, overall):
        return silence
    has_errors = overall.coverage.errors or overall.coverage.baseline_errors
    is_sample = overall.sampled and pairs_any_item(comparison, overall.suite)
    if comparison.baseline is None or not (overall.change or overall.applies or has_errors or is_sample):
        return None
    if overall.advisory:
        return SkippedGate(overall.name, _why_advisory(comparison, suite, overall))
    if failed := _undecidable(overall.name, suite, overall, paired=True):
        return failed
    return sampled_gate(comparison, rows) if is_sample else metric_gate(rows)


def _why_advisory(comparison: Comparison, suite: SuiteRecord, row: MetricResult) -> str:
    if allowance(comparison.terms, suite, row.metric, rate=False).needs_tolerance:
        return (
            "Times shift with the machine's load, so they are gated only past a tolerance. "
            "Give it one, such as relative_tolerance = 0.5."
        )
    if any(gate.metric == row.metric for gate in limit_gates_of(row.suite, suite).values()):
        return "Its change is advisory; its limits still apply."
    return "It is advisory."


def _too_few_answers(comparison: Comparison, suite: SuiteRecord, row: MetricResult) -> GateResult | None:
    """A failed gate, if `row` is the metric `answered` and other gates could pass for want of answers.

    A limit on harm, such as "no leak", is passed by silence, so then half of the replies must hold an answer.
    In any other gated suite, at least one must.
    """
    if suite.metrics[row.metric] is not answered.RECORD or row.estimate is None or row.advisory:
        return None
    limited = {gate.metric for gate in limit_gates_of(row.suite, suite).values() if not is_paired(gate)}
    if row.metric in limited:
        # The suite has set its own bar.
        return None
    if any(record.lower_is_better for metric, record in suite.metrics.items() if metric in limited):
        too_few = row.estimate.value < 0.5
    else:
        too_few = row.estimate.value == 0 and bool(limited or comparison.baseline)
    if not too_few:
        return None
    answers = f"Only {row.estimate.total:.0f} of {row.estimate.replies} replies hold an answer"
    text = f"{answers}, so the suite's other figures say little."
    return GateResult(row.name, False, text, scope=wrong_scope(row), reads_baseline=False)


def _limit_gate(
    comparison: Comparison, suite: SuiteRecord, title: str, gate: Gate, rows: list[MetricResult] | None
) -> GateOutcome:
    limit = limit_of(gate)
    assert limit
    if fault := _fault(suite, gate, rows):
        return GateResult(title, False, fault)
    assert rows
    if _needs_baseline(suite, gate) and comparison.baseline is None:
        return SkippedGate(title, "There is no baseline.")
    if _needs_baseline(suite, gate) and rows[0].suite in comparison.left_to_others:
        return SkippedGate(title, "This baseline lacks the suite, so the limit is held against the others.")
    if failed := _undecidable(title, suite, rows[0], paired=limit.paired):
        return failed
    if gate in suite.gates:
        return limit_gate(title, gate, limit, rows)

    # It is a blocking metric's. Nobody asked for it, so it is no failure if the metric never applied.
    if rows[0].estimate is None:
        return SkippedGate(title, "The metric never applied.")
    outcome = limit_gate(title, gate, limit, rows)
    if isinstance(outcome, GateResult) and not outcome.passed:
        return replace(outcome, finding=f"{outcome.finding} It blocks unless the suite gives it a limit.")
    return outcome


def _fault(suite: SuiteRecord, gate: Gate, rows: list[MetricResult] | None) -> str | None:
    """What is wrong with the gate as written, where only the scores could show it."""
    if rows is None:
        hint = nearest(gate.metric, gated_metrics(suite))
        return f"The suite has no metric {gate.metric!r} to gate. {hint}"
    overall = rows[0]
    # A count of harms out of a size may have stayed under 1 only in this run.
    is_rate = overall.kind == "rate" or (overall.share and not overall.lower_is_better)
    return fault_for_a_rate(gate) if is_rate and (overall.estimate or overall.sampled) else None


def _undecidable(title: str, suite: SuiteRecord, row: MetricResult, *, paired: bool) -> GateResult | None:
    """A failed gate, if the metric's scores are not all there or cannot be trusted."""
    coverage, unchecked_judge = row.coverage, suite.metrics[row.metric].unchecked
    expected = coverage.scored + coverage.errors if row.sampled else coverage.expected
    if coverage.scored < expected:
        text = f"Cannot be decided: {coverage.scored} of {expected} replies were scored."
    elif paired and coverage.baseline_errors:
        text = f"Cannot be decided: the baseline has {figures.count(coverage.baseline_errors, 'error')}."
    elif row.head_to_head and row.head_to_head.learnt_nothing:
        text = (
            f"The judge learnt nothing: the {row.head_to_head.order_effect}, and each of those is a tie. "
            "It would pass any model. Use a stronger judge, or a rubric that tells these replies apart."
        )
    elif unchecked_judge is not None:
        text = unchecked_judge
    else:
        return None
    return GateResult(title, False, text)
