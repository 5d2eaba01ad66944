"""Links to views of the items. `items.js` reads them from the page's address."""

import re
from urllib.parse import urlencode

from pytest_modeleval.analysis.measure import by_metric
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import WHOLE_RUN, GateResult, MetricResult, PoolResult, Report, SkippedGate
from pytest_modeleval.reports.items import applying_name

Linked = tuple[str, str | None]
"""A text, and where it leads."""


def address(**view: str | None) -> str:
    # A browser reads half a surrogate pair as the replacement character.
    given = {key: re.sub("[\ud800-\udfff]", "\ufffd", text) for key, text in view.items() if text is not None}
    return "#" + urlencode(given, safe=":")


def row_address(row: MetricResult, *, applying: bool = False) -> str:
    """The items of a row or, with `applying`, those in which its metric began or ceased to apply."""
    metric = applying_name(row.metric) if applying else row.metric
    return address(suite=row.suite, metric=metric, slice=row.slice, category=row.category)


def pool_view(pool: PoolResult) -> dict[str, str]:
    """The view of what a pool lost."""
    return {"kind": "lost", "pool": str(pool.number)}


def linked_gates(report: Report) -> dict[GateResult | SkippedGate, tuple[Linked, list[Linked]]]:
    """For each gate, its name and its reason, with links to its items."""
    metrics = {rows[0].name: rows for rows in by_metric(report.metrics).values()}
    gates: list[GateResult | SkippedGate] = [*report.gates, *report.skipped]
    found: dict[GateResult | SkippedGate, tuple[Linked, list[Linked]]] = {}
    for gate in gates:
        # A gate's name is its metric's, and then its limit.
        starts = (gate.name[: space.start()] for space in re.finditer(" |$", gate.name))
        rows = next((metrics[name] for name in reversed([*starts]) if name in metrics), [])
        if isinstance(gate, SkippedGate):
            found[gate] = (gate.name, row_address(rows[0]) if rows else None), [(gate.why, None)]
        else:
            found[gate] = _linked(gate, rows, report)
    return found


def _linked(gate: GateResult, rows: list[MetricResult], report: Report) -> tuple[Linked, list[Linked]]:
    view: dict[str, str] = {}
    names: dict[str, str] = {}
    if gate.title == WHOLE_RUN and (pool := report.deciding_pool):
        view, names = pool_view(pool), {name: name for name in pool.change.lost_ids}
    elif rows:
        view = {"suite": rows[0].suite, "metric": rows[0].metric}
        if any(r.applies and r.applies.fails for r in rows) and not any(
            r.change and r.change.fails for r in rows
        ):
            view["metric"] = applying_name(rows[0].metric)
        view |= {"kind": "wrong"} if gate.examples.startswith("Items") else {}
        changes = [found for row in rows for found in (row.change, row.applies) if found]
        ids = [*rows[0].bad_ids, *(each for found in changes for each in found.lost_ids)]
        names = {each: f"{rows[0].suite}::{each}" for each in ids}
    elif any(row.coverage.errors or row.coverage.baseline_errors for row in report.metrics):
        view = {"kind": "error"}
    written = {excerpt(each, 60): name for each, name in names.items()}
    pieces = re.split(r"(: |, | and \d+ more\.$|\.$)", gate.examples)
    examples = [(text, address(**view, item=written[text]) if text in written else None) for text in pieces]
    return (gate.name, address(**view) if view else None), [(f"{gate.finding} ", None), *examples]
