"""The sentences that stand below the tables: what limits the numbers, and what else changed. Not escaped."""

from collections import Counter
from collections.abc import Iterator

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.comparison.stretches import STRETCH_TOKENS
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.default_gates import describe_drop
from pytest_modeleval.gates.limits import gate_name
from pytest_modeleval.gates.report import WANTED_DROP, MetricResult, Report
from pytest_modeleval.reports.context import cut_off, signature
from pytest_modeleval.reports.tables import pool_line
from pytest_modeleval.runs.schema import Results

Note = tuple[str, str]
"""Its kind, and its text. A short summary keeps only a few of each kind."""

NOT_GATED = "not gated: "
"""Starts the kind of each note on gates that were skipped."""
LARGE_TOKEN_CHANGE = 1.5
FEW_UNITS = 30
"""On fewer, intervals are said to be rough."""


def notes(report: Report, *, item_text: bool = True) -> list[str]:
    return [text for _, text in notes_by_kind(report, item_text)]


def notes_by_kind(report: Report, item_text: bool = True) -> list[Note]:
    found = [
        *_run_notes(report, item_text),
        *_suite_notes(report.comparison),
        *_token_notes(report.comparison),
    ]
    for row in report.metrics:
        found += _row_notes(row)
    for each in report.calibration:
        text = f"{each.unreadable} unreadable"
        if each.accuracy and each.reliability:
            gap = figures.number(each.reliability.gap, True, "+")
            text = (
                f"ECE {each.reliability.ece:.3f}, confidence minus accuracy {gap} points, "
                f"accuracy {phrases.rate_of(each.accuracy, True)}; {text}"
            )
        found.append(("calibration", f"{each.suite}::{each.metric} calibration: {text}."))
    return list(dict.fromkeys(found))


def _run_notes(report: Report, item_text: bool) -> Iterator[Note]:
    manifest = report.comparison.run.manifest
    baseline = report.comparison.baseline.record if report.comparison.baseline else None
    if report.verdict == "shard":
        yield "shard", "This is one shard: no gate is decided until `modeleval merge` joins them all."
    for pool in report.pools:
        if 0 < pool.moved < len(pool.metrics):
            name = pool_line(pool, report).label
            yield (
                "pool",
                f"{name}: its figures are of the {pool.moved} of {len(pool.metrics)} metrics that moved.",
            )
    skipped: dict[str, list[str]] = {}
    for gate in report.skipped:
        skipped.setdefault(gate.why, []).append(gate.title)
    for why, names in skipped.items():
        # Reasons that differ only in their details, such as the items needed, are of one kind.
        yield NOT_GATED + why.partition(":")[0], f"Not gated: {some(names, 10)}. {why}"
    yield from (("rescored", text) for text in (baseline.rescored if baseline else ()))
    allowed = [
        gate_name(name, gate)
        for name, suite in sorted(manifest.suites.items())
        for gate in suite.gates
        if gate.is_allowance and gate.advisory is not False and not gate.reason
    ]
    if allowed:
        yield "allowed", f"Allowed: {some(allowed, 10)}."
    if manifest.not_run:
        yield "not run", f"Not run, being outside the paths that were given: {some(manifest.not_run, 10)}."
    if report.unpaired:
        yield "new", f"Not in the baseline, so not compared: {some(report.unpaired, 10)}."
    for name, ids in baseline.unpaired.items() if baseline else ():
        if ids:
            listed = f": {some(excerpt(item, 60) for item in ids)}" if item_text else ""
            items = figures.count(len(ids), "item")
            yield "unpaired", f"{name}: {items} added, removed or changed, so not paired{listed}."


def _suite_notes(comparison: Comparison) -> Iterator[Note]:
    run, baseline = comparison.run, comparison.baseline
    now, was = cut_off(run.results), cut_off(baseline.results if baseline else Results())
    for name, suite in sorted(run.manifest.suites.items()):
        yield from (("reason", f"{gate_name(name, g)}: {g.reason}") for g in suite.gates if g.reason)
        if suite.partial:
            yield "partial", f"{name}: partial. Its rates cover only what ran."
        if now[name] or was[name]:
            before = f" (baseline: {was[name]})" if baseline else ""
            replies = figures.count(now[name], "reply", "replies")
            yield "cut off", f"{name}: {replies} cut off by the token limit{before}."
        if suite.accepted_overlap:
            items = figures.count(len(suite.accepted_overlap), "item")
            yield "overlap", f"{name}: {items} accepted as overlapping the training data."
        for metric, record in suite.metrics.items():
            judge = record.judge and f"Judged by {signature(record.judge)}."
            if said := [text for text in (judge, record.note, record.unchecked) if text]:
                yield "judge", f"{name}::{metric}: {' '.join(said)}"


def _token_notes(comparison: Comparison) -> Iterator[Note]:
    """A system that is a little better at several times the tokens is not simply better."""
    run, baseline = comparison.run, comparison.baseline
    for kind in ("prompt", "output"):
        was, now = Counter[str](), Counter[str]()
        for key, before in baseline.results.replies.items() if baseline else ():
            counts = [
                getattr(reply, f"{kind}_tokens", None) for reply in (before, run.results.replies.get(key))
            ]
            if counts[0] is not None and counts[1] is not None:
                was[key.suite] += counts[0]
                now[key.suite] += counts[1]
        times = {name: now[name] / was[name] for name in was if was[name]}
        large = [name for name in times if not 1 / LARGE_TOKEN_CHANGE < times[name] < LARGE_TOKEN_CHANGE]
        if large:
            listed = some((f"{times[n]:.2g} times in {n}" for n in sorted(large, key=lambda n: -times[n])), 5)
            yield kind, f"{kind.capitalize()} tokens, against the baseline's: {listed}."


def _row_notes(row: MetricResult) -> Iterator[Note]:
    name, found, change, coverage = row.name, row.estimate, row.change, row.coverage
    unconfirmed = change and change.verdict in ("inconclusive", "no detectable change")
    if change and unconfirmed and change.interval and not change.interval.low <= 0 <= change.interval.high:
        why = f"among {change.tests} tests, chance alone" if change.tests > 1 else "on so few changes, chance"
        place = name if row.category is None else f"{name} in {row.category}"
        kind = "doubt" if row.category is None else "category"
        yield kind, f"{place}: its interval excludes zero, but {why} could do that."
    if row.category is not None or row.budget is not None:
        return
    if row.beside:
        yield "beside", f"{name}: {'; '.join(_figure(row, label) for label in row.beside)}."
    if change and change.in_stretches:
        texts = figures.count(change.items, "text")
        how = f"{texts}, cut into {change.units} stretches of about {STRETCH_TOKENS} tokens"
        yield (
            "stretches",
            f"{name} is tested on {how}. The result holds for these texts, not others like them.",
        )
    if coverage.unread or coverage.baseline_unread:
        replies = figures.count(coverage.unread, "reply", "replies")
        before = f" (baseline: {coverage.baseline_unread})" if change else ""
        yield "unread", f"{name}: no answer could be read in {replies}{before}."
    if coverage.not_applicable and not row.awaits_baseline:
        text = f"{name} does not apply to {coverage.not_applicable} of {coverage.scored} replies."
        if change and row.lower_is_better and row.kind in ("rate", "numeric"):
            text += " Its change is over all replies, and counts those as zero."
        yield "applies", text
    if found and found.units < FEW_UNITS and (found.units < found.replies or found.resampled):
        units = figures.count(found.units, "independent item or cluster", "independent items or clusters")
        yield "rough", f"{row.suite} rests on only {units}, so its intervals are rough."
    if found and found.resampled and found.interval and found.interval.low == found.interval.high:
        yield "constant", f"{name} did not vary, so its interval cannot show how rare another value is."


def _figure(row: MetricResult, label: str) -> str:
    share = label.endswith("%")
    now, was = (
        figures.number(side[label], share) + "%" * share if label in side else None
        for side in (row.beside, row.baseline_beside)
    )
    return f"{label.rstrip(' %')} {now}" + (f" (baseline: {was})" if was else "")


def warnings(report: Report) -> list[str]:
    """The metrics that are far down, and pass because the test cannot confirm it."""
    return [
        f"Unconfirmed: {row.name} is {describe_drop(row.change, row.share)}"
        for row in report.metrics
        if row.category is None
        and row.change
        and row.change.unsettled
        and not (row.change.fails or row.advisory or row.partial)
    ]


def power(report: Report) -> list[str]:
    """What drop the run could have detected, where that means something."""
    pool = next((pool for pool in report.pools if not pool.kind.of_presence), None)
    row = None if pool else report.main_metric
    found = row.change if row else None
    if pool:
        found = pool.change
    if (
        found is None
        or found.verdict == "better"
        or found.churn is None
        or not (found.could_fail or found.fails)
    ):
        return []
    share = row.share if row else True
    alone = sum(each.category is None and each.budget is None for each in report.metrics) == 1
    name = "This suite" if alone else row.name if row else "The whole run"
    move = "rise" if row and row.lower_is_better else "drop"
    if found.detectable_drop is not None and not (share and found.detectable_drop >= 1):
        text = f"{name} can detect a {move} of about {phrases.part(found.detectable_drop, found, share)}."
    elif share and found.verdict != "worse":
        text = f"{name} could miss a {move} of any size."
    else:
        return []
    if share and found.items_needed and found.verdict == "no detectable change" and not found.unsettled:
        wanted = f"{100 * WANTED_DROP:g} points"
        text += f" It is underpowered: {wanted} would take about {found.items_needed} items."
    return [text]
