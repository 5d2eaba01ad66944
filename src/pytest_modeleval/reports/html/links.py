"""Links from gates and rows to their items.

The page's address holds a *view* of the items, such as `#suite=quiz&metric=correct&kind=lost`. `address.js`
lists its fields. In a run with several baselines, every address also names the one that it is about.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlencode

from pytest_modeleval.analysis.measure import by_metric
from pytest_modeleval.causes.scope import applying_name
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import (
    WHOLE_RUN,
    Decision,
    GateOutcome,
    GateResult,
    MetricResult,
    PoolResult,
    Report,
)
from pytest_modeleval.reports.baselines import failing_first, name_among_several
from pytest_modeleval.reports.causes import Explained, explained_gates, scope_fields, shares, topic_name
from pytest_modeleval.reports.html.cause_data import topic_field
from pytest_modeleval.reports.tables import changes_of
from pytest_modeleval.reports.verdict import metric_of

View = dict[str, str]

_HALF_A_SURROGATE_PAIR = re.compile("[\ud800-\udfff]")
# What stands between the ids in a gate's examples, such as `Lost: 1, 2, 3 and 206 more.` Splitting keeps it.
_BETWEEN_IDS = re.compile(r"(: |, | and \d+ more\.$|\.$)")
LONGEST_ID = 60
"""Gates cut the ids in their examples to this length."""


class Link(NamedTuple):
    text: str
    address: str | None = None
    """None for plain text."""


class LinkedGate(NamedTuple):
    name: Link
    reason: list[Link]
    causes: tuple[list[Link], ...] = ()
    """A line of its causes, and one of its topics."""


def address(report: Report, **view: str | None) -> str:
    """The address of a view of this report's items. Fields that are None are left out."""
    fields = {}
    for field, text in {"baseline": name_among_several(report), **view}.items():
        if text is not None:
            # An address cannot hold one, and a browser puts the replacement character in its place.
            fields[field] = _HALF_A_SURROGATE_PAIR.sub("\ufffd", text)
    return "#" + urlencode(fields, safe=":")


def row_address(report: Report, row: MetricResult, *, applying: bool = False) -> str:
    """The items of a row or, with `applying`, those in which its metric began or ceased to apply."""
    metric = applying_name(row.metric) if applying else row.metric
    return address(report, suite=row.suite, metric=metric, slice=row.slice, category=row.category)


def pool_address(report: Report, pool: PoolResult) -> str:
    """The items that a pool lost."""
    return address(report, **_pool_view(pool))


def linked_gates(decision: Decision) -> dict[GateOutcome, LinkedGate]:
    """Every gate, with links to its items against its own baseline.

    A gate that all the baselines share leads to the one that the page opens on.
    """
    linked: dict[GateOutcome, LinkedGate] = {}
    for report in failing_first(decision):
        rows_by_name = {rows[0].name: rows for rows in by_metric(report.metrics).values()}
        gates: list[GateOutcome] = [*report.gates, *report.skipped]
        for gate in gates:
            if gate not in linked:
                metric_name = metric_of(gate, rows_by_name)
                linked[gate] = _linked_gate(report, gate, rows_by_name[metric_name] if metric_name else [])
    for entry in explained_gates(decision):
        linked[entry.gate] = linked[entry.gate]._replace(causes=tuple(_cause_lines(entry)))
    return linked


def _cause_lines(entry: Explained) -> Iterator[list[Link]]:
    view = {**scope_fields(entry.explanation.scope), "kind": entry.kind}
    replies = f"{entry.explanation.replies} {entry.kind}"
    if entry.causes:
        line = [Link(f"{replies}: ")]
        for cause, count in entry.causes.items():
            text = f"{count} {cause.replace('-', ' ')}"
            line += [Link(text, address(entry.report, **view, cause=cause)), Link(", ")]
        yield [*line[:-1], Link(".")]
    if entry.explanation.topics:
        line = [Link("Common among them: " if entry.causes else f"Common among the {replies}: ")]
        for topic in entry.explanation.topics:
            its_address = address(entry.report, **view, topic=topic_field(topic.filter))
            line.append(Link(topic_name(topic.filter), its_address))
            line += [Link(f" in {topic.replies} ({shares(topic)})"), Link("; ")]
        yield [*line[:-1], Link(".")]


def _linked_gate(report: Report, gate: GateOutcome, rows: list[MetricResult]) -> LinkedGate:
    """`rows` are those of the gate's metric, if it has one: the overall row, and then its categories'."""
    if not isinstance(gate, GateResult):
        name = Link(gate.name, row_address(report, rows[0]) if rows else None)
        return LinkedGate(name, [Link(gate.why)])

    view: View = {}
    # By each id that the gate may give as an example, the item's `suite::id`.
    item_names: dict[str, str] = {}
    if gate.title == WHOLE_RUN and (pool := report.deciding_pool):
        view = _pool_view(pool)
        item_names = {excerpt(item_name, LONGEST_ID): item_name for item_name in pool.change.lost_ids}
    elif rows:
        view = _metric_view(gate, rows[0])
        for item_id in _bad_and_lost_ids(rows):
            item_names[excerpt(item_id, LONGEST_ID)] = f"{rows[0].suite}::{item_id}"
    elif any(row.coverage.errors or row.coverage.baseline_errors for row in report.metrics):
        view = {"kind": "error"}

    reason = [Link(f"{gate.finding} ")]
    for piece in _BETWEEN_IDS.split(gate.examples):
        if piece in item_names:
            reason.append(Link(piece, address(report, **view, item=item_names[piece])))
        else:
            reason.append(Link(piece))
    return LinkedGate(Link(gate.name, address(report, **view) if view else None), reason)


def _pool_view(pool: PoolResult) -> View:
    return {"kind": "lost", "pool": str(pool.number)}


def _metric_view(gate: GateResult, overall: MetricResult) -> View:
    if gate.scope is None:
        return {"suite": overall.suite, "metric": overall.metric}
    view = scope_fields(gate.scope)
    # The list opens on the lost items by itself.
    return view | {"kind": "wrong"} if gate.scope.kind == "wrong" else view


def _bad_and_lost_ids(rows: list[MetricResult]) -> list[str]:
    ids = list(rows[0].bad_ids)
    for row in rows:
        for change in changes_of(row):
            ids += change.lost_ids
    return ids
