"""Reports a stored run by one more column."""

from pytest_modeleval.analysis.measure import MOST_SLICES
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.records import column_name
from pytest_modeleval.runs.schema import Run, with_suites


def sliced_by(run: Run, written: str) -> Run:
    """`run`, with this column as its suites' only slice."""
    column, rows = column_name(written), [item.row for items in run.items.values() for item in items.values()]
    values = {str(row[column]) for row in rows if column in row}
    if not values:
        raise Misuse(
            f"--by {written}: no item has that column. {nearest(column, {n for row in rows for n in row})}"
        )
    if len(values) > MOST_SLICES:
        raise Misuse(f"--by {written}: it has {len(values)} values, and the limit is {MOST_SLICES}.")
    return with_suites(run, {name: {"slices": (column,)} for name in run.manifest.suites})
