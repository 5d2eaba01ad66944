"""The sentences around the tables: what limits the numbers, and what else changed. Not escaped.

`unconfirmed_drops` stand above the results. `notes` stand below them, and `detectable_drop` comes last.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.comparison.schema import BaselineRecord, Comparison
from pytest_modeleval.comparison.stretches import STRETCH_TOKENS
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.default_gates import describe_drop
from pytest_modeleval.gates.limits import gate_name
from pytest_modeleval.gates.report import WANTED_DROP, MetricResult, Report, SkippedGate, TestedChange
from pytest_modeleval.records import UNREAD_CALLS, Reply
from pytest_modeleval.reports.settings import signature
from pytest_modeleval.reports.tables import pool_line
from pytest_modeleval.runs.schema import Manifest, MetricRecord, QuickPass, Results
from pytest_modeleval.stats.paired import ALPHA

NOT_GATED = "not gated: "
"""Starts the kind of each note on gates that were skipped."""
DOUBTFUL_CATEGORY = "doubtful category"
"""The kind of a note that a category's change may be chance. A run can have hundreds."""

MOST_NAMES = 10
"""How many gates or metrics one note lists."""
LARGE_TOKEN_RATIO = 1.5
"""Token counts are pointed out when the run's and the baseline's differ by this factor, either way."""
FEW_UNITS = 30
"""On fewer independent items or clusters, intervals are said to be rough."""


class Note(NamedTuple):
    kind: str
    """It is not shown. A short summary keeps only a few notes of each kind."""
    text: str


def notes(report: Report, *, item_text: bool = True) -> list[Note]:
    """On the run, then on its suites, then on their metrics. Without `item_text` they name no item."""
    all_notes = [
        *_run_notes(report, item_text),
        *_suite_notes(report.comparison),
        *_token_note(report.comparison, "Prompt", lambda reply: reply.prompt_tokens),
        *_token_note(report.comparison, "Output", lambda reply: reply.output_tokens),
    ]
    for row in report.metrics:
        all_notes += _doubt_note(row, report.comparison)
        if row.category is None and row.budget is None:
            all_notes += _metric_notes(row)
    all_notes += map(_calibration_note, report.calibration)
    return list(dict.fromkeys(all_notes))


def cut_off_counts(results: Results) -> Counter[str]:
    """By suite, how many replies the token limit cut off."""
    return Counter(key.suite for key, reply in results.replies.items() if reply.cut_off)


def _unread_call_counts(results: Results) -> Counter[str]:
    """By suite, how many replies had a tool call that could not be read."""
    return Counter(key.suite for key, reply in results.replies.items() if reply.meta.get(UNREAD_CALLS))


def _run_notes(report: Report, item_text: bool) -> Iterator[Note]:
    manifest, baseline = report.comparison.run.manifest, report.comparison.baseline
    if report.verdict == "shard":
        yield Note("shard", "This is one shard: no gate is decided until `modeleval merge` joins them all.")
    if manifest.passed_early:
        yield from _quick_notes(manifest.passed_early)
    for pool in report.pools:
        name = pool_line(pool, report).label
        if pool.leaves_some_out:
            yield Note("pool", f"{name}: its figures are of the metrics that moved: {some(pool.moved)}.")
        # With one mover, that metric's note says the same.
        if len(pool.moved) > 1 and (doubt := _doubt(pool.change, report.comparison)):
            yield Note("doubtful pool", f"{name}: {doubt}")
    yield from _skipped_gate_notes(report.skipped)
    if baseline:
        for text in baseline.record.rescored:
            yield Note("rescored", text)
    if allowances := _unexplained_allowances(manifest):
        yield Note("allowed", f"Loosened by the suites: {some(allowances, MOST_NAMES)}.")
    if manifest.not_run:
        names = some(manifest.not_run, MOST_NAMES)
        yield Note("not run", f"Not run, being outside the paths that were given: {names}.")
    if report.unpaired:
        yield Note("new", f"Not in the baseline, so not compared: {some(report.unpaired, MOST_NAMES)}.")
    if baseline:
        yield from _unpaired_item_notes(baseline.record, item_text)


def _quick_notes(quick: QuickPass) -> Iterator[Note]:
    yield Note(
        "quick",
        f"Sampled, so without rates: {some(sorted(quick.sampled), MOST_NAMES)}. This run cannot be a "
        "baseline. For rates or a baseline, run with --modeleval-quick 0.",
    )
    for suite, why in sorted(quick.in_full.items()):
        yield Note("in full", f"{suite} ran in full: {why}.")


def _skipped_gate_notes(skipped: list[SkippedGate]) -> Iterator[Note]:
    titles_by_reason: dict[str, list[str]] = {}
    for gate in skipped:
        titles_by_reason.setdefault(gate.why, []).append(gate.title)
    for reason, titles in titles_by_reason.items():
        # Reasons that differ only in the details after a colon, such as the items needed, are of one kind.
        kind = NOT_GATED + reason.partition(":")[0]
        yield Note(kind, f"Not gated: {some(titles, MOST_NAMES)}. {reason}")


def _unexplained_allowances(manifest: Manifest) -> list[str]:
    """The tolerances and advisory metrics that give no reason. One with a reason has a note of its own."""
    names = []
    for name, suite in sorted(manifest.suites.items()):
        for gate in suite.gates:
            # `advisory = false` allows nothing.
            if gate.is_allowance and gate.advisory is not False and not gate.reason:
                names.append(gate_name(name, gate))
    return names


def _unpaired_item_notes(baseline: BaselineRecord, item_text: bool) -> Iterator[Note]:
    for suite, ids in baseline.unpaired.items():
        if not ids:
            continue
        text = f"{suite}: {figures.count(len(ids), 'item')} added, removed or changed, so not paired"
        if item_text:
            text += f": {some(excerpt(item_id, 60) for item_id in ids)}"
        yield Note("unpaired", f"{text}.")


def _suite_notes(comparison: Comparison) -> Iterator[Note]:
    run, baseline = comparison.run, comparison.baseline
    cut_off = cut_off_counts(run.results)
    baseline_cut_off = cut_off_counts(baseline.results if baseline else Results())
    unread_calls = _unread_call_counts(run.results)
    baseline_unread_calls = _unread_call_counts(baseline.results if baseline else Results())
    for name, suite in sorted(run.manifest.suites.items()):
        for gate in suite.gates:
            if gate.reason:
                yield Note("reason", f"{gate_name(name, gate)}: {gate.reason}")
        # A run that stopped early has no rates, and its gate says so.
        if suite.partial and not run.manifest.stopped_early:
            yield Note("partial", f"{name}: partial. Its rates cover only what ran.")
        if cut_off[name] or baseline_cut_off[name]:
            replies = figures.count(cut_off[name], "reply", "replies")
            before = f" (baseline: {baseline_cut_off[name]})" if baseline else ""
            yield Note("cut off", f"{name}: {replies} cut off by the token limit{before}.")
        if unread_calls[name] or baseline_unread_calls[name]:
            replies = figures.count(unread_calls[name], "reply", "replies")
            before = f" (baseline: {baseline_unread_calls[name]})" if baseline else ""
            yield Note(
                "unread calls", f"{name}: what looks like a tool call went unread in {replies}{before}."
            )
        if suite.accepted_overlap:
            items = figures.count(len(suite.accepted_overlap), "item")
            yield Note("overlap", f"{name}: {items} accepted as overlapping the training data.")
        for metric, record in suite.metrics.items():
            if record.trials:
                rule = f"true if {record.trials} of its {figures.count(suite.trials, 'trial')} are"
                yield Note("trials", f"{name}::{metric} scores each item once: {rule}.")
            if sentences := _how_it_was_judged(record):
                yield Note("judge", f"{name}::{metric}: {' '.join(sentences)}")


def _how_it_was_judged(record: MetricRecord) -> list[str]:
    sentences = []
    if record.judge:
        sentences.append(f"Judged by {signature(record.judge)}.")
    if record.note:
        sentences.append(record.note)
    if record.trusted:
        sentences.append(record.trusted)
    if record.unchecked:
        sentences.append(record.unchecked)
    return sentences


def _token_note(
    comparison: Comparison, label: str, tokens_of: Callable[[Reply], int | None]
) -> Iterator[Note]:
    """Names the suites that used far more tokens than the baseline did, or far fewer.

    A system that is a little better at several times the tokens is not simply better.
    """
    if comparison.baseline is None:
        return
    totals, baseline_totals = Counter[str](), Counter[str]()
    for key, baseline_reply in comparison.baseline.results.replies.items():
        reply = comparison.run.results.replies.get(key)
        if reply is None:
            continue
        tokens, baseline_tokens = tokens_of(reply), tokens_of(baseline_reply)
        if tokens is not None and baseline_tokens is not None:
            totals[key.suite] += tokens
            baseline_totals[key.suite] += baseline_tokens

    ratios = {suite: totals[suite] / total for suite, total in baseline_totals.items() if total}
    far_off = [suite for suite in ratios if not 1 / LARGE_TOKEN_RATIO < ratios[suite] < LARGE_TOKEN_RATIO]
    if far_off:
        far_off.sort(key=lambda suite: ratios[suite], reverse=True)
        listed = some([f"{ratios[suite]:.2g} times the baseline's in {suite}" for suite in far_off], 5)
        yield Note(f"{label} tokens", f"{label} tokens: {listed}.")


def _doubt_note(row: MetricResult, comparison: Comparison) -> Iterator[Note]:
    doubt = row.change and _doubt(row.change, comparison)
    if doubt and row.category is None:
        yield Note("doubtful metric", f"{row.name}: {doubt}")
    elif doubt:
        yield Note(DOUBTFUL_CATEGORY, f"{row.name} in {row.category}: {doubt}")


def _doubt(change: TestedChange, comparison: Comparison) -> str | None:
    """Explains a line that seems to contradict itself: its interval shows a change, and its test does not."""
    if change.interval is None or change.interval.low <= 0 <= change.interval.high:
        return None
    if change.verdict in ("inconclusive", "no detectable change"):
        return f"its interval excludes zero, but {_why_unconfirmed(change, comparison)}."
    smallest_change = min(abs(change.interval.low), abs(change.interval.high))
    if change.verdict == "worse, maybe within tolerance" and smallest_change > change.tolerance:
        return "its interval is past the tolerance, but the stricter test for a category cannot confirm that."
    return None


def _why_unconfirmed(change: TestedChange, comparison: Comparison) -> str:
    """The correction for many tests is blamed only where the change would be confirmed without it."""
    if exceeds(change.p, 2 * ALPHA):
        if change.moves.lost + change.moves.won < FEW_UNITS:
            return "on so few changes, chance could do that"
        return "the test is stricter than the interval, and finds that chance could do that"
    if not exceeds(change.adjusted_p, change.alpha):
        # Only a formula, such as macro-F1, gets here.
        return "its items and its value moved in opposite directions"

    chances = []
    if change.tests > 1:
        chances.append(f"{change.tests} tests")
    if comparison.budget_shares > 1:
        chances.append(f"{comparison.budget_shares} baselines")
    if comparison.terms.looks > 1:
        chances.append(f"{comparison.terms.looks} looks")
    # With none of those, it shares the budget with the tests of other levels.
    return f"among {' and '.join(chances) or 'all the tests'}, chance alone could do that"


def _metric_notes(row: MetricResult) -> Iterator[Note]:
    """`row` is a metric's overall row."""
    name, estimate, change, coverage = row.name, row.estimate, row.change, row.coverage
    if row.head_to_head:
        yield Note("head to head", f"{name}: {row.head_to_head}")
    if row.beside:
        yield Note("beside", f"{name}: {'; '.join(_further_figure(row, label) for label in row.beside)}.")
    if change and change.in_stretches:
        texts = figures.count(change.items, "text")
        yield Note(
            "stretches",
            f"{name} is tested on {texts}, cut into {change.units} stretches of about {STRETCH_TOKENS} "
            "tokens. The result holds for these texts, not others like them.",
        )
    if coverage.unread or coverage.baseline_unread:
        replies = figures.count(coverage.unread, "reply", "replies")
        before = f" (baseline: {coverage.baseline_unread})" if change else ""
        yield Note("unread", f"{name}: no answer could be read in {replies}{before}.")
    if coverage.not_applicable and not row.awaits_baseline:
        text = f"{name} does not apply to {coverage.not_applicable} of {coverage.scored} replies."
        if change and row.lower_is_better and row.kind in ("rate", "numeric"):
            text += " Its change is over all replies, and counts those as zero."
        yield Note("applies", text)

    if estimate is None:
        return
    # Wilson's interval holds on few items, unless replies share an item or a cluster. A bootstrap does not.
    if estimate.units < FEW_UNITS and (estimate.units < estimate.replies or estimate.resampled):
        units = figures.count(estimate.units, "independent item or cluster", "independent items or clusters")
        yield Note("rough", f"{row.suite} rests on only {units}, so its intervals are rough.")
    if estimate.resampled and estimate.interval and estimate.interval.low == estimate.interval.high:
        yield Note("constant", f"{name} did not vary, so its interval cannot show how rare another value is.")


def _further_figure(row: MetricResult, label: str) -> str:
    """One of `row.beside`, such as `accuracy 80.0% (baseline: 82.0%)`."""
    share = label.endswith("%")
    unit = "%" if share else ""
    text = f"{label.rstrip(' %')} {figures.number(row.beside[label], share)}{unit}"
    if label in row.baseline_beside:
        text += f" (baseline: {figures.number(row.baseline_beside[label], share)}{unit})"
    return text


def _calibration_note(calibration: Calibration) -> Note:
    text = f"{calibration.unreadable} unreadable"
    if calibration.accuracy and calibration.reliability:
        gap = figures.number(calibration.reliability.gap, True, "+")
        text = (
            f"ECE {calibration.reliability.ece:.3f}, confidence minus accuracy {gap} points, "
            f"accuracy {phrases.rate_of(calibration.accuracy, share=True)}; {text}"
        )
    return Note("calibration", f"{calibration.suite}::{calibration.metric} calibration: {text}.")


def unconfirmed_drops(*reports: Report) -> list[str]:
    """A warning for each metric that is far down, and passes because its test cannot confirm the drop."""
    warnings = []
    for report in reports:
        for row in report.metrics:
            change = row.change
            is_gated_metric = row.category is None and not (row.advisory or row.partial)
            if is_gated_metric and change and change.unsettled and not change.fails:
                name = row.name + report.comparison.suffix
                opening = f"{name} is behind." if change.pairwise else f"{name} is"
                warnings.append(f"Unconfirmed: {opening} {describe_drop(change, row.share)}")
    return warnings


def detectable_drop(report: Report) -> list[str]:
    """One line on the smallest drop that the run could have detected, or none where that means nothing."""
    row, change = _main_test(report)
    if change is None or change.verdict == "better" or change.churn is None:
        return []
    if not (change.could_fail or change.fails):
        return []

    metrics = [metric for metric in report.metrics if metric.category is None and metric.budget is None]
    if len(metrics) == 1:
        subject = "This suite"
    elif row:
        subject = row.name
    else:
        subject = "The whole run"
    share = row.share if row else True
    move = "rise" if row and row.lower_is_better else "drop"

    smallest = change.detectable_drop
    # No share can fall by more than all of it.
    if smallest is not None and not (share and smallest >= 1):
        text = f"{subject} can detect a {move} of about {phrases.part(smallest, change, share)}."
        if change.verdict == "worse" and change.drop < smallest:
            text += " It catches a smaller one, like this, less often."
    elif share and change.verdict != "worse":
        text = f"{subject} could miss a {move} of any size."
    else:
        return []
    if share and change.items_needed and change.verdict == "no detectable change" and not change.unsettled:
        wanted = f"{100 * WANTED_DROP:g} points"
        text += f" It is underpowered: {wanted} would take about {change.items_needed} items."
    return [text]


def _main_test(report: Report) -> tuple[MetricResult | None, TestedChange | None]:
    """The change of the first pool of scores, which has no row. Failing that, the main metric's."""
    for pool in report.pools:
        if not pool.kind.of_presence:
            return None, pool.change
    row = report.main_metric
    return row, row.change if row else None
