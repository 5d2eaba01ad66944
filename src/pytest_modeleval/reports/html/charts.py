"""A run's calibration and token-budget plots."""

from collections.abc import Iterator
from math import log

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.gates.report import MetricResult, Report
from pytest_modeleval.reports.html.plots import Chart, extent, point, scale_of
from pytest_modeleval.reports.tables import SCORE_HEADING, rate_cells
from pytest_modeleval.runs.schema import Run, budget_metric


def charts(run: Run, report: Report) -> Iterator[Chart]:
    yield from (_calibration(found) for found in report.calibration if found.bins)
    rows = {(row.suite, row.metric): row for row in report.metrics if row.category is None}
    for (name, metric), whole in rows.items():
        suite = run.manifest.suites[name]
        cut = {n: rows.get((name, budget_metric(metric, n))) for n in sorted(suite.budgets)}
        by_budget = {n: row for n, row in cut.items() if row and row.estimate}
        if by_budget and whole.estimate:
            yield _budgets(whole, by_budget | {suite.decoding.max_new_tokens: whole})


def _calibration(found: Calibration) -> Chart:
    scale = scale_of([0, 1], True)
    bins = {f"{10 * each.index} to {10 * each.index + 10}%": each for each in found.bins}
    rows = [[name, phrases.rate(b.accuracy, True), str(b.accuracy.replies)] for name, b in bins.items()]
    return Chart(
        f"Calibration of {found.suite}::{found.metric}",
        [point(scale.at(each.confidence), each.accuracy, scale, name) for name, each in bins.items()],
        "stated confidence",
        scale.ticks(),
        "accuracy",
        scale.ticks(),
        [["confidence", "accuracy [95% interval]", "n"], *rows],
        notes=["Below the dashed line, the model is surer than it is right."],
        diagonal=True,
    )


def _budgets(whole: MetricResult, rows: dict[int, MetricResult]) -> Chart:
    found = {budget: row.estimate for budget, row in rows.items() if row.estimate}
    scale = scale_of([0, *(value for each in found.values() for value in extent(each))], whole.share)
    least, most = min(rows), max(rows)
    places = {budget: 5 + 90 * log(budget / least) / (log(most / least) or 1) for budget in found}
    return Chart(
        f"{whole.suite}::{whole.metric} by token budget",
        [point(places[budget], each, scale, f"{budget} tokens") for budget, each in found.items()],
        "max_new_tokens (log scale)",
        [(x, str(budget)) for budget, x in places.items()],
        whole.metric,
        scale.ticks(),
        [["tokens", SCORE_HEADING, "n"], *([str(n), *rate_cells(row)] for n, row in rows.items())],
    )
