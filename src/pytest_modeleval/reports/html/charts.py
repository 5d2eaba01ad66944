"""A run's plots of calibration, and of scores by token budget."""

from collections.abc import Iterator
from math import log

from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.gates.report import MetricResult, Report
from pytest_modeleval.reports.html.plots import Chart, extent, point, scale_of
from pytest_modeleval.reports.tables import SCORE_HEADING, score_cell, size_cell
from pytest_modeleval.runs.schema import budget_metric

MARGIN = 5
"""The percentage of the width that is left empty beside the smallest budget, and beside the largest."""


def charts(report: Report) -> Iterator[Chart]:
    for calibration in report.calibration:
        if calibration.bins:
            yield _calibration_chart(calibration)

    overall_rows = {(row.suite, row.metric): row for row in report.metrics if row.category is None}
    for row in overall_rows.values():
        suite = report.comparison.run.manifest.suites[row.suite]
        rows_by_budget = {}
        for budget in sorted(suite.budgets):
            shortened = overall_rows.get((row.suite, budget_metric(row.metric, budget)))
            if shortened and shortened.estimate:
                rows_by_budget[budget] = shortened
        if rows_by_budget and row.estimate:
            rows_by_budget[suite.decoding.max_new_tokens] = row
            yield _budget_chart(row, rows_by_budget)


def _calibration_chart(calibration: Calibration) -> Chart:
    scale = scale_of([0, 1], share=True)
    points, table = [], [["confidence", "accuracy [95% interval]", "n"]]
    for tenth in calibration.bins:
        label = f"{10 * tenth.index} to {10 * (tenth.index + 1)}%"
        points.append(point(scale.at(tenth.confidence), tenth.accuracy, scale, label))
        table.append([label, phrases.rate(tenth.accuracy, share=True), str(tenth.accuracy.replies)])
    return Chart(
        title=f"Calibration of {calibration.suite}::{calibration.metric}",
        points=points,
        x_label="stated confidence",
        x_ticks=scale.ticks(),
        y_label="accuracy",
        y_ticks=scale.ticks(),
        table=table,
        notes=[
            "Each dot is how often the model was right at that confidence, with its 95% interval.",
            "Below the dashed line, the model is surer than it is right.",
        ],
        diagonal=True,
    )


def _budget_chart(overall: MetricResult, rows_by_budget: dict[int, MetricResult]) -> Chart:
    scale = scale_of([0, *extent(row.estimate for row in rows_by_budget.values())], overall.share)
    smallest, largest = min(rows_by_budget), max(rows_by_budget)
    log_span = log(largest / smallest) or 1

    points, x_ticks, table = [], [], [["tokens", SCORE_HEADING, "n"]]
    for budget, row in rows_by_budget.items():
        assert row.estimate
        x = MARGIN + (100 - 2 * MARGIN) * log(budget / smallest) / log_span
        points.append(point(x, row.estimate, scale, f"{budget} tokens"))
        x_ticks.append((x, str(budget)))
        table.append([str(budget), score_cell(row), size_cell(row)])
    return Chart(
        title=f"{overall.name} by token budget",
        points=points,
        x_label="max_new_tokens (log scale)",
        x_ticks=x_ticks,
        y_label=overall.metric,
        y_ticks=scale.ticks(),
        table=table,
        notes=["Each dot is the score had the replies been cut at so many tokens, with its 95% interval."],
    )
