"""From a run to its verdict, as a pure function of what the run stores.

Two rules hold throughout. What cannot be decided fails, so an error never passes. And whenever the exit
status is 1, a failed gate says why.

With several baselines, the run is decided against each in turn, and must pass against all. They divide the
budget of false alarms between them, so the bound on the tests' false alarms holds for any number of them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import Analysis, analyse, by_metric
from pytest_modeleval.causes.scope import MovedSoFar, Scope
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.parsed_calls import with_parsed_calls
from pytest_modeleval.comparison.schema import BaselineRecord, ComparedRun, Comparison
from pytest_modeleval.comparison.shortfalls import too_few_items, too_few_metrics, way_out
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.default_gates import whole_run_gate
from pytest_modeleval.gates.levels import with_verdicts
from pytest_modeleval.gates.quick_gates import pairs_any_item, summary, why_the_sample_is_void
from pytest_modeleval.gates.report import (
    WHOLE_RUN,
    Decision,
    GateOutcome,
    GateResult,
    MetricResult,
    PoolResult,
    Report,
    SkippedGate,
    Verdict,
)
from pytest_modeleval.gates.suite_gates import limit_gates_of, suite_gates
from pytest_modeleval.gates.trusted_judges import FEWEST_TO_FAIL, told_nothing_apart

INCOMPLETE = "run is incomplete"

G = TypeVar("G", GateResult, SkippedGate)


def decide_run(compared: ComparedRun) -> Decision:
    """Decide the run against each of its baselines, and say in each gate's name which it is about."""
    reports = _with_one_cause_of_incompleteness([decide(comparison) for comparison in compared.comparisons()])

    # A gate on the run alone, such as `above = 0.8`, is about no baseline, and is not to fail once for each.
    outcomes: list[set[GateOutcome]] = [{*report.gates, *report.skipped} for report in reports]
    shared = {gate for gate in set.intersection(*outcomes) if not gate.reads_baseline}

    def named(gates: Sequence[G], comparison: Comparison) -> list[G]:
        return [gate if gate in shared else replace(gate, suffix=comparison.suffix) for gate in gates]

    named_reports = []
    for report in reports:
        gates, skipped = named(report.gates, report.comparison), named(report.skipped, report.comparison)
        named_reports.append(replace(report, gates=gates, skipped=skipped))
    return Decision(compared, named_reports)


def _with_one_cause_of_incompleteness(reports: list[Report]) -> list[Report]:
    """An error in one baseline leaves the run incomplete against all. So their reports quote it too."""
    quoting_errors = [
        gate for report in reports for gate in report.gates if gate.title == INCOMPLETE and gate.examples
    ]
    if not quoting_errors:
        return reports

    def explained(gate: GateResult) -> GateResult:
        return quoting_errors[0] if gate.title == INCOMPLETE and not gate.examples else gate

    return [replace(report, gates=[explained(gate) for gate in report.gates]) for report in reports]


def decide(comparison: Comparison) -> Report:
    """Decide a run against one baseline, or against none."""
    comparison = with_parsed_calls(with_answered(comparison))
    manifest = comparison.run.manifest
    analysis = analyse(comparison)
    pools, rows, slices = with_verdicts(comparison, analysis)

    outcomes: list[GateOutcome] = []
    is_incomplete = False
    if manifest.stopped_early is not None:
        outcomes.append(_stopped_early(manifest.stopped_early, comparison, analysis))
    else:
        void = why_the_sample_is_void(comparison)
        outcomes += _incomplete(comparison, rows, analysis.errors)
        if void and not outcomes:
            text = f"The run cannot pass: {void}. Run it again, or in full."
            outcomes.append(GateResult(INCOMPLETE, False, text))
        is_incomplete = bool(outcomes)
        if is_incomplete:
            # A pool that lacks some of its metrics would not be the whole run.
            pools = []
        if not (manifest.is_shard or void):
            outcomes += _gates(comparison, pools, rows, is_incomplete)
        if not (manifest.is_shard or is_incomplete):
            outcomes += _compared_too_little(comparison, rows)
    gates = [outcome for outcome in outcomes if isinstance(outcome, GateResult)]

    verdict: Verdict
    if is_incomplete:
        verdict = "incomplete"
    elif gates:
        verdict = "pass" if all(gate.passed for gate in gates) else "fail"
    else:
        verdict = "shard" if manifest.is_shard else "ungated"
    return Report(
        comparison=comparison,
        verdict=verdict,
        metrics=rows,
        gates=gates,
        skipped=[outcome for outcome in outcomes if isinstance(outcome, SkippedGate)],
        errors=analysis.errors,
        unpaired=analysis.unpaired,
        calibration=analysis.calibration,
        pools=pools,
        slices=slices,
        gains=analysis.gains,
        members=analysis.members,
    )


def _stopped_early(name: str, comparison: Comparison, analysis: Analysis) -> GateResult:
    """`name` is the gate that stopped the run, with its baseline's name if there are several."""
    progress, scope = "", None
    if name == WHOLE_RUN or name.startswith(f"{WHOLE_RUN} vs "):
        manifest = comparison.run.manifest
        expected = sum(suite.size * suite.trials for suite in manifest.suites.values())
        progress = f" after {len(comparison.run.results.scores)} of {expected} replies"
        if name == WHOLE_RUN + comparison.suffix:
            metric = _lost_most(analysis)
            scope = Scope((metric,), MovedSoFar.of(analysis.gains[metric]))
    for row in analysis.rows:
        if row.category is None and (name == row.name or name.startswith(f"{row.name} vs ")):
            progress = f" after {row.coverage.scored} of {row.coverage.expected} replies"
            if name == row.name + comparison.suffix:
                scope = Scope(
                    ((row.suite, row.metric),), MovedSoFar.of(analysis.gains[row.suite, row.metric])
                )
    text = (
        f"Stopped early{progress}: far more was lost than won. "
        "For the scores, run it in full, with --modeleval-quick 0 and early stop off."
    )
    return GateResult(name, False, text, scope=scope, reads_baseline=False)


def _lost_most(analysis: Analysis) -> tuple[str, str]:
    """The suite and name of the gated metric in which the most replies were lost."""
    gated = [(row.suite, row.metric) for row in analysis.rows if row.budget is None and not row.advisory]
    return max(dict.fromkeys(gated), key=lambda metric: len(MovedSoFar.of(analysis.gains[metric]).lost_keys))


def _incomplete(comparison: Comparison, rows: list[MetricResult], errors: list[str]) -> list[GateResult]:
    """A failed gate if the run broke, and one for each gated suite that ran only in part."""
    manifest, gates = comparison.run.manifest, []
    is_partial_for_no_reason = manifest.status == "partial" and not any(
        suite.partial for suite in manifest.suites.values()
    )
    if errors or not rows or manifest.status in ("running", "incomplete") or is_partial_for_no_reason:
        with_errors = [
            row.name
            for row in rows
            if row.category is None and (row.coverage.errors or row.coverage.baseline_errors)
        ]
        if with_errors:
            why = f"{some(with_errors)} had errors"
        elif rows:
            why = "it did not finish, or its scores cannot be trusted"
        else:
            why = "it has no metric"
        quoted = " ".join(f"{excerpt(error, 400).rstrip('.')}." for error in errors[:3])
        text = f"The run cannot pass: {why}."
        gates.append(GateResult(INCOMPLETE, False, text, quoted, reads_baseline=False))

    for name, suite in sorted(manifest.suites.items()):
        is_gated = comparison.baseline is not None or bool(limit_gates_of(name, suite))
        if suite.partial and is_gated and not manifest.is_shard:
            text = "Some of its tests were deselected, skipped or not reached, so its gates were not decided."
            gates.append(GateResult(f"{name} ran only in part", False, text, reads_baseline=False))
    return gates


def _gates(
    comparison: Comparison, pools: list[PoolResult], rows: list[MetricResult], is_incomplete: bool
) -> list[GateOutcome]:
    manifest, metrics = comparison.run.manifest, by_metric(rows)
    # A pool must not pass in place of its metrics, if their judges told no replies apart.
    untold = {
        f"{suite}::{metric}"
        for suite, metric, _ in manifest.metrics()
        if told_nothing_apart(comparison, suite, metric, FEWEST_TO_FAIL)
    }
    pools = [pool for pool in pools if pool.change.fails or not untold.issuperset(pool.metrics)]
    gates: list[GateOutcome] = []
    for name, suite in sorted(manifest.suites.items()):
        if not suite.partial:
            gates += suite_gates(comparison, name, metrics)
    if manifest.passed_early and not any(pool.change.fails for pool in pools):
        if not is_incomplete and any(isinstance(gate, GateResult) for gate in gates):
            gates.insert(0, GateResult(WHOLE_RUN, True, summary(manifest.passed_early)))
    elif pools:
        gates.insert(0, whole_run_gate(pools))
    if manifest.failed_tests:
        text = f"{figures.count(len(manifest.failed_tests), 'ordinary test')} failed beside the shards."
        listed = f"{some(manifest.failed_tests)}."
        gates.append(GateResult("other tests failed", False, text, listed, reads_baseline=False))
    return gates


def _compared_too_little(comparison: Comparison, rows: list[MetricResult]) -> list[GateResult]:
    """Failed gates where so little pairs with the baseline that a drop could go unseen."""
    if comparison.baseline is None:
        return []
    compared_anything = any(
        row.change or (row.applies and row.applies.lost + row.applies.won) for row in rows
    )
    if quick := comparison.run.manifest.passed_early:
        compared_anything |= any(pairs_any_item(comparison, suite) for suite in quick.sampled)
    if not (compared_anything or comparison.left_to_others >= comparison.run.manifest.suites.keys()):
        text = "No metric has a score for the same item in this run and its baseline."
        return [GateResult("nothing was compared", False, text)]

    baseline, gates = comparison.baseline.record, []
    gated_suites = {row.suite for row in rows if row.budget is None and not row.advisory}
    for suite in sorted(baseline.sizes):
        if suite in comparison.run.manifest.not_run or f"items:{suite}" in comparison.terms.vary:
            continue
        shortfall = _metrics_gone(comparison, baseline, suite)
        if shortfall is None and suite in gated_suites:
            shortfall = _items_gone(comparison, baseline, suite)
        if shortfall:
            text = f"{shortfall} {way_out(f'items:{suite}')}"
            gates.append(GateResult(f"{suite} pairs too few items", False, text))
    return gates


def _metrics_gone(comparison: Comparison, baseline: BaselineRecord, suite: str) -> str | None:
    manifest = comparison.run.manifest
    today = manifest.suites[suite].metrics if suite in manifest.suites else {}
    gone = [
        metric
        for metric in baseline.applied.get(suite, ())
        if metric not in today and f"{suite}::{metric}" not in manifest.not_run
    ]
    return too_few_metrics(gone, _baselines_size(comparison, baseline, suite))


def _items_gone(comparison: Comparison, baseline: BaselineRecord, suite: str) -> str | None:
    size = _baselines_size(comparison, baseline, suite)
    paired = len(comparison.run.items.get(suite, {}).keys() - set(baseline.unpaired.get(suite, ())))
    return too_few_items(paired, size)


def _baselines_size(comparison: Comparison, baseline: BaselineRecord, suite: str) -> int:
    size = baseline.sizes[suite]
    # A stored run is named by its folder. A file of replies, or a live model, is named as its model is.
    is_stored_run = baseline.name != baseline.subject.model.name
    if is_stored_run or size == 0:
        return size
    # A file of replies does not say which items it should hold, and may have been cut short.
    return max(size, len(comparison.run.items.get(suite, ())))
