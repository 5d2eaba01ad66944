"""From a run to its verdict. Whatever cannot be judged fails."""

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.answered import with_answered
from pytest_modeleval.analysis.measure import analyse, by_metric, is_shard
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.levels import with_verdicts
from pytest_modeleval.gates.paired_share import paired_share_gates
from pytest_modeleval.gates.report import GateResult, MetricResult, PoolResult, Report, Unjudged, Verdict
from pytest_modeleval.gates.rules import whole_gate
from pytest_modeleval.gates.suite_gates import gates_of, has_baseline, suite_gates
from pytest_modeleval.runs.schema import Run


def decide(run: Run) -> Report:
    """A pure function of the run. Whenever the exit status is 1, a failed gate says why."""
    run = with_answered(run)
    analysis = analyse(run)
    pools, rows, slices = with_verdicts(run, analysis)

    outcomes: list[GateResult | Unjudged]
    unfinished: list[GateResult] = []
    if run.manifest.stopped_early is not None:
        outcomes = [_stopped(run.manifest.stopped_early, rows)]
    else:
        unfinished = _unfinished(run, rows, analysis.errors)
        pools = [] if unfinished else pools
        outcomes = [*unfinished]
        if not is_shard(run):
            outcomes += _gates(run, pools, rows, bool(unfinished))
    gates = [outcome for outcome in outcomes if isinstance(outcome, GateResult)]

    verdict: Verdict
    if unfinished:
        verdict = "incomplete"
    elif not gates:
        verdict = "shard" if is_shard(run) else "ungated"
    else:
        verdict = "pass" if all(gate.passed for gate in gates) else "fail"
    return Report(
        verdict=verdict,
        metrics=rows,
        gates=gates,
        errors=analysis.errors,
        unpaired=analysis.unpaired,
        calibration=analysis.calibration,
        unjudged=[outcome for outcome in outcomes if isinstance(outcome, Unjudged)],
        pools=pools,
        slices=slices,
        gains=analysis.gains,
        members=analysis.members,
    )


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
        why = "it did not finish, or its scores cannot be trusted" if rows else "it has no metric"
        why = f"{some(touched)} had errors" if touched else why
        quoted = " ".join(f"{excerpt(error, 400).rstrip('.')}." for error in errors[:3])
        gates.append(GateResult("run is incomplete", False, f"The run cannot pass: {why}.", quoted))
    for name, suite in sorted(manifest.suites.items()):
        if suite.partial and not is_shard(run) and (has_baseline(run) or gates_of(name, suite)):
            text = "Some of its tests were deselected, skipped or not reached, so its gates were not judged."
            gates.append(GateResult(f"{name} ran only in part", False, text))
    return gates


def _gates(
    run: Run, pools: list[PoolResult], rows: list[MetricResult], unfinished: bool
) -> list[GateResult | Unjudged]:
    metrics = by_metric(rows)
    gates = [whole_gate(pools)] if pools else []
    for name, suite in sorted(run.manifest.suites.items()):
        if not suite.partial:
            gates += suite_gates(run, name, metrics)
    if run.manifest.failed_tests:
        text = f"{figures.count(len(run.manifest.failed_tests), 'ordinary test')} failed beside the shards."
        gates.append(GateResult("other tests failed", False, text, f"{some(run.manifest.failed_tests)}."))
    if not has_baseline(run) or unfinished:
        return gates
    if any(row.change or (row.applies and row.applies.lost + row.applies.won) for row in rows):
        return [*gates, *paired_share_gates(run, [own[0] for own in metrics.values() if not own[0].advisory])]
    text = "No metric has a score for the same item in this run and its baseline."
    return [*gates, GateResult("nothing was compared", False, text)]
