"""Which of a row's columns a pipeline may not read, because they tell how the item is scored or will go on.

A pipeline is part of the thing under test. One that could read the answer key, even by accident, as when it
passes the whole row to the model, would pass any gate.
"""

from collections.abc import Iterable

from pytest_modeleval.records import Row
from pytest_modeleval.suites.load import Suite
from pytest_modeleval.suites.messages import CONVERSATION_COLUMNS
from pytest_modeleval.suites.schema import is_usual_key
from pytest_modeleval.suites.templates import columns_in

LATER_MESSAGES = {"turns", *CONVERSATION_COLUMNS}
SHOWN_TO_THE_JUDGE_TOO = "context"
"""A judge's option, for what the model is meant to have had, such as a passage."""


def hidden_columns(suite: Suite, read_by_scorers: Iterable[str]) -> frozenset[str]:
    """`read_by_scorers` are the columns that its scorers' parameters take."""
    columns = {column for item in suite.items for column in item.row}
    if suite.task:
        # Another harness's code works out the key, from columns that we cannot tell.
        return frozenset(columns)

    spec = suite.spec
    templates = [spec.answer, spec.tests, spec.turns, spec.user.goal if spec.user else None]
    for metric in (spec.metrics or {}).values():
        options = metric.model_extra or {}
        templates += [value for name, value in options.items() if name != SHOWN_TO_THE_JUDGE_TOO]
    hidden = LATER_MESSAGES | set(read_by_scorers) | columns_in(templates)
    # The usual keys are hidden even where no metric reads them, as a Python test may.
    return frozenset(column for column in columns if column in hidden or is_usual_key(column))


def without_columns(row: Row, hidden: frozenset[str]) -> Row:
    return Row({column: value for column, value in row.items() if column not in hidden})
