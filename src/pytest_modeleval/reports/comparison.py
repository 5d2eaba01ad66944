"""What `modeleval compare` prints that a single run's summary does not have.

Three or more runs are put `side_by_side`, below their ranking. `--unpaired` has a table of its own, and
`--train` adds the gap between the items that were seen in training and the others.
"""

from collections.abc import Sequence

from pytest_modeleval import figures
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Measurement
from pytest_modeleval.analysis.side_by_side import SeenGap, Unpaired
from pytest_modeleval.comparison.comparability import is_noise_check
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.reports.data import JSON, estimate_data, interval_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.notes import detectable_drop, notes, unconfirmed_drops
from pytest_modeleval.reports.settings import settings
from pytest_modeleval.reports.tables import (
    FLUSH_RIGHT,
    INDENT,
    LONGEST_CATEGORY,
    Table,
    TableLine,
    aligned,
    score_cell,
    size_cell,
    table_of,
)
from pytest_modeleval.reports.verdict import verdict_lines


def side_by_side(runs: Sequence[tuple[str, Decision]], verbose: bool = False) -> list[str]:
    """Named runs, the first being the baseline of the others. Its own gates are left out."""
    (baseline_name, _), *candidates = runs
    lines = []
    for name, decision in runs:
        lines.append(name)
        for setting in settings(decision.leading_report.comparison):
            if setting.label != "baseline":
                lines.append(INDENT + setting.line)
    lines += ["", *aligned(_table_by_metric(runs, verbose), right=FLUSH_RIGHT)]
    for name, decision in candidates:
        lines += ["", *_verdict_on(name, decision, baseline_name)]
    if len(candidates) > 1:
        lines += ["", "Each run is tested by itself: the more are compared, the likelier one looks changed."]
    return [plain(line) for line in lines]


def _table_by_metric(runs: Sequence[tuple[str, Decision]], verbose: bool) -> Table:
    """Each metric and slice, with a line under it for each run. If `verbose`, each category too."""
    lines_by_title: dict[str, list[TableLine]] = {}
    for name, decision in runs:
        report = decision.leading_report
        rows = [row for row in report.metrics if verbose or row.category is None]
        for row in rows + report.slices:
            lines_by_title.setdefault(_title(row), []).append(TableLine(INDENT + name, row, row.change))
    lines = []
    for title, lines_of_runs in lines_by_title.items():
        lines += [TableLine(title, None, None), *lines_of_runs]
    return table_of("", lines)


def _verdict_on(name: str, decision: Decision, baseline_name: str) -> list[str]:
    report, baseline = decision.leading_report, decision.compared.baselines[0].record
    heading = f"{name} against {baseline_name}"
    if is_noise_check(decision.compared.run.manifest.subject, baseline.subject, baseline.differences):
        heading += ", a noise check"
    lines = [
        *unconfirmed_drops(report),
        *(note.text for note in notes(report)),
        *verdict_lines(decision),
        *detectable_drop(report),
    ]
    return [heading, *(INDENT + line for line in lines)]


def _title(row: Measurement[Change]) -> str:
    """`quiz::correct`, `quiz::correct in capitals` or, for a slice, `quiz::correct in language de`."""
    if row.category is None:
        return row.name
    category = excerpt(row.category, LONGEST_CATEGORY)
    if row.slice:
        return f"{row.name} in {row.slice} {category}"
    return f"{row.name} in {category}"


def unpaired_lines(before_name: str, after_name: str, differences: Sequence[Unpaired]) -> list[str]:
    table = [["", before_name, "n", after_name, "n", "difference [95% interval]"]]
    for difference in differences:
        before, after = difference.before, difference.after
        moved = ""
        if difference.delta is not None:
            moved = figures.moved(difference.delta, difference.interval, before.share and after.share)
        table.append(
            [_title(after), score_cell(before), size_cell(before), score_cell(after), size_cell(after), moved]
        )
    return [
        *aligned(table, right=(2, 4, 5)),
        "",
        "Unpaired (Newcombe's interval): a difference may come from the items as well as the model.",
        "Nothing was gated.",
    ]


def unpaired_data(differences: Sequence[Unpaired]) -> list[JSON]:
    return [
        {
            "suite": difference.after.suite,
            "metric": difference.after.metric,
            "category": difference.after.category,
            "before": estimate_data(difference.before.estimate, difference.before.kind),
            "after": estimate_data(difference.after.estimate, difference.after.kind),
            "delta": difference.delta,
            **interval_data(difference.interval),
        }
        for difference in differences
    ]


def seen_gap_lines(gaps: Sequence[SeenGap]) -> list[str]:
    if not gaps:
        return ["No seen-against-unseen gap: it needs paired items of both sorts."]
    table = [["", "change on seen items", "n", "on unseen items", "n", "gap [95% interval]"]]
    for gap in gaps:
        share = gap.row.share
        cells = [_title(gap.row)]
        for change in (gap.seen, gap.unseen):
            cells += [figures.moved(change.delta, change.interval, share), str(change.n)]
        cells.append(figures.moved(gap.gap, gap.interval, share))
        table.append(cells)
    return aligned(table, right=range(1, 6))


def seen_gap_data(gaps: Sequence[SeenGap]) -> list[JSON]:
    def change_data(change: Change) -> JSON:
        return {"n": change.n, "delta": change.delta, **interval_data(change.interval)}

    return [
        {
            "suite": gap.row.suite,
            "metric": gap.row.metric,
            "seen": change_data(gap.seen),
            "unseen": change_data(gap.unseen),
            "gap": gap.gap,
            **interval_data(gap.interval),
        }
        for gap in gaps
    ]
