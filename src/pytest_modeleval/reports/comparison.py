"""What `modeleval compare` prints beside a single run's summary."""

from collections.abc import Sequence
from itertools import chain

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Measurement
from pytest_modeleval.analysis.side_by_side import SeenGap, Unpaired
from pytest_modeleval.comparison.comparability import is_noise_check
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import Decision, Report
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.data import JSON, estimate_data, interval_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.notes import notes, power, warnings
from pytest_modeleval.reports.tables import FLUSH_RIGHT, TableLine, aligned, rate_cells, table_of
from pytest_modeleval.reports.terminal import verdict_lines


def ranking(baseline: str, ranked: Sequence[tuple[str, Report | None, Sequence[str]]]) -> list[str]:
    """Each run, the best first, with its verdict against the baseline and the runs that it is level with."""
    table = [["rank", "run", "change [95% interval]", "verdict", "cannot be told apart from"]]
    basis = "the whole run"
    for place, (name, report, level) in enumerate(ranked, 1):
        row, found = report.overall() if report else (None, None)
        moved = phrases.changed(found, row.share if row else True) if found else ""
        basis = row.name if row else basis
        table.append([str(place), name, moved, report.verdict if report else "baseline", ", ".join(level)])
    return [f"Ranked by {basis}, against {baseline}:", *aligned(table, right=(0, 2)), ""]


def side_by_side(pairs: Sequence[tuple[str, Decision]], verbose: bool = False) -> list[str]:
    """Named runs, the first being the baseline of the others. Its own gates are left out."""
    lines = []
    for name, decision in pairs:
        labelled = settings(decision.leading_report.comparison)
        lines += [name, *(f"  {label:<9} {text}" for label, text in labelled if label != "baseline")]
    groups: dict[str, list[TableLine]] = {}
    for name, decision in pairs:
        report = decision.leading_report
        for row in (*(row for row in report.metrics if verbose or row.category is None), *report.slices):
            own = groups.setdefault(_title(row), [TableLine(_title(row), None, None)])
            own.append(TableLine(f"  {name}", row, row.change))
    lines += ["", *aligned(table_of("", chain.from_iterable(groups.values())), right=FLUSH_RIGHT)]
    for name, decision in pairs[1:]:
        report, baseline = decision.leading_report, decision.compared.baselines[0].record
        is_noise = is_noise_check(
            decision.compared.run.manifest.subject, baseline.subject, baseline.differences
        )
        said = [*warnings(report), *notes(report), *verdict_lines(decision), *power(report)]
        heading = f"{name} against {pairs[0][0]}" + (", a noise check" if is_noise else "")
        lines += ["", heading, *(f"  {line}" for line in said)]
    if len(pairs) > 2:
        lines += ["", "Each run is tested by itself: the more are compared, the likelier one looks changed."]
    return [plain(line) for line in lines]


def _title(row: Measurement[Change]) -> str:
    category = (
        ""
        if row.category is None
        else f" in {row.slice + ' ' if row.slice else ''}{excerpt(row.category, 40)}"
    )
    return f"{row.suite}::{row.metric}{category}"


def unpaired_lines(before: str, after: str, found: Sequence[Unpaired]) -> list[str]:
    table = [["", before, "n", after, "n", "difference [95% interval]"]]
    for each in found:
        share = each.before.share and each.after.share
        moved = "" if each.delta is None else figures.moved(each.delta, each.interval, share)
        table.append([_title(each.after), *rate_cells(each.before), *rate_cells(each.after), moved])
    return [
        *aligned(table, right=(2, 4, 5)),
        "",
        "Unpaired (Newcombe's interval): a difference may come from the items as well as the model.",
        "Nothing was gated.",
    ]


def unpaired_data(found: Sequence[Unpaired]) -> list[JSON]:
    return [
        {
            "suite": each.after.suite,
            "metric": each.after.metric,
            "category": each.after.category,
            "before": estimate_data(each.before.estimate, each.before.kind),
            "after": estimate_data(each.after.estimate, each.after.kind),
            "delta": each.delta,
            **interval_data(each.interval),
        }
        for each in found
    ]


def seen_gap_lines(gaps: Sequence[SeenGap]) -> list[str]:
    if not gaps:
        return ["No seen-against-unseen gap: it needs paired items of both sorts."]
    table = [["", "change on seen items", "n", "on unseen items", "n", "gap [95% interval]"]]
    for each in gaps:
        cells = [_title(each.row)]
        for side in (each.seen, each.unseen):
            cells += [figures.moved(side.delta, side.interval, each.row.share), str(side.n)]
        table.append([*cells, figures.moved(each.gap, each.interval, each.row.share)])
    return aligned(table, right=range(1, 6))


def seen_gap_data(gaps: Sequence[SeenGap]) -> list[JSON]:
    def side(found: Change) -> JSON:
        return {"n": found.n, "delta": found.delta, **interval_data(found.interval)}

    return [
        {
            "suite": each.row.suite,
            "metric": each.row.metric,
            "seen": side(each.seen),
            "unseen": side(each.unseen),
            "gap": each.gap,
            **interval_data(each.interval),
        }
        for each in gaps
    ]
