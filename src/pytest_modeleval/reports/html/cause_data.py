"""What the page's list needs to filter by cause and topic. `causes.js` reads it.

There is none for a baseline against which no gate failed. Rows are given by their positions. The page works
nothing out for itself, so its filters pick the very replies that `modeleval show` does, even where texts are
clipped.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_modeleval.causes.filters import Filter, column_values
from pytest_modeleval.causes.replies import CAUSES
from pytest_modeleval.causes.topics import LONGEST_VALUE
from pytest_modeleval.gates.report import Report
from pytest_modeleval.reports.causes import topic_name
from pytest_modeleval.reports.items import ItemResult
from pytest_modeleval.runs.rows import id_order

MOST_VALUES = 50
"""A column with more is too long for a menu."""


def topic_field(chosen: Filter) -> str:
    """The value of `topic` in the page's address, such as `word=percent` or `where=language=de`."""
    return f"{chosen.option}={chosen.value}"


def cause_data(report: Report, results: Sequence[ItemResult]) -> dict[str, Any] | None:
    """`kinds` are those whose causes are known, and `byRow` has the cause of each of a row's findings."""
    kinds = {explanation.scope.kind for explanation in report.explanations.values()}
    if not kinds:
        return None
    numbers = {cause: number for number, cause in enumerate(CAUSES)}
    by_row: dict[int, list[int | None]] = {}
    for row, result in enumerate(results):
        causes = []
        for finding in result.findings:
            cause = report.causes.in_metric(result.key, finding.metric) if finding.kinds & kinds else None
            causes.append(numbers[cause] if cause else None)
        if any(cause is not None for cause in causes):
            by_row[row] = causes

    topics = dict(_named_topics(report, results)) | dict(_column_values(results))
    return {
        "names": list(CAUSES),
        "kinds": sorted(kinds),
        "byRow": by_row,
        "poolMetrics": [pool.scope.metrics for pool in report.pools],
        "topics": [[topic_field(chosen), topic_name(chosen), rows] for chosen, rows in topics.items()],
    }


def _named_topics(report: Report, results: Sequence[ItemResult]) -> Iterator[tuple[Filter, list[int]]]:
    named = [topic.filter for explanation in report.explanations.values() for topic in explanation.topics]
    for chosen in dict.fromkeys(named):
        yield chosen, [row for row, result in enumerate(results) if chosen.picks(result.item)]


def _column_values(results: Sequence[ItemResult]) -> Iterator[tuple[Filter, list[int]]]:
    """Of each column that groups the items: it has a few short values, and some of them repeat."""
    by_column: dict[str, dict[str, list[int]]] = {}
    for row, result in enumerate(results):
        for column, value in column_values(result.item):
            rows_by_value = by_column.setdefault(column, {})
            if len(rows_by_value) <= MOST_VALUES:
                rows_by_value.setdefault(value, []).append(row)

    items = len({result.key[:2] for result in results})
    for column, rows_by_value in sorted(by_column.items()):
        is_short = all(len(value) <= LONGEST_VALUE for value in rows_by_value)
        if is_short and 1 < len(rows_by_value) <= min(MOST_VALUES, items // 2):
            for value in sorted(rows_by_value, key=id_order):
                yield Filter("where", f"{column}={value}"), rows_by_value[value]
