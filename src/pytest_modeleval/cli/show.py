"""List a run's lost, won or wrong items, with the replies and the scorer's reasons."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import gains_of, sliced_by
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.gates.verdict import decide, decide_run
from pytest_modeleval.metrics.columns import NO_CATEGORY
from pytest_modeleval.reports.data import metric_data
from pytest_modeleval.reports.items import KINDS, ItemResult, item_lines, item_results
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.tables import FLUSH_RIGHT, aligned, slice_tables
from pytest_modeleval.runs.rows import stored_fields

USUAL_LIMIT = 20


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="only these items (ID or SUITE::ID), of any kind"
    )
    for kind in (*KINDS, "all"):
        default = {"lost": " (the default with a baseline)", "wrong": " (the default without one)"}.get(
            kind, ""
        )
        parser.add_argument(
            f"--{kind}", dest="kinds", action="append_const", const=kind, help=f"{kind} items{default}"
        )
    for name in ("suite", "metric", "category"):
        parser.add_argument(f"--{name}", metavar="NAME", help=f"only this {name}")
    parser.add_argument(
        "--baseline", metavar="NAME", help="which of several; default: the first that the run fails against"
    )
    parser.add_argument(
        "--pool",
        type=int,
        metavar="N",
        help="only what the whole run's Nth pool lost or won, counting from 1",
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="give the rates by this column's values, not the items"
    )
    parser.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {USUAL_LIMIT}, and all with --json; 0 is all"
    )


def run(args: argparse.Namespace) -> Outcome:
    as_stored = _chosen_comparison(args)
    if args.by:
        return _rates_by(as_stored, args)
    stored = with_answered(as_stored)
    kinds = set(args.kinds or ["all" if args.ids else "lost" if stored.baseline else "wrong"])
    if kinds & {"lost", "won"} and not stored.baseline:
        raise Misuse(
            f"{args.run}: was run with no baseline, so nothing is lost or won. Use --wrong, or give it one: "
            f"modeleval compare BASELINE {args.run} --out DIR"
        )
    results = list(item_results(stored, gains_of(stored)))
    metrics = {name for suite in stored.run.manifest.suites.values() for name in suite.metrics}
    known = {
        "suite": set(stored.run.items),
        "metric": metrics | {finding.metric for result in results for finding in result.findings},
        "category": {result.item.category or NO_CATEGORY for result in results},
        "id": {name for result in results for name in _names(result)},
    }
    asked = [(name, getattr(args, name)) for name in ("suite", "metric", "category")] + [
        ("id", i) for i in args.ids
    ]
    for name, value in asked:
        if value is not None and value not in known[name]:
            raise Misuse(f"{args.run}: has no {name} {value!r}. {nearest(value, sorted(known[name])[:50])}")
    if args.pool is not None:
        results = _in_pool(results, as_stored, kinds, args)
    found = sorted(_selected(results, kinds, args), key=_movement, reverse=True)
    limit = args.limit if args.limit is not None else 0 if args.json else USUAL_LIMIT
    listed = found[:limit] if limit > 0 else found
    more = f"; {len(listed)} shown (--limit 0 shows all)" if len(listed) < len(found) else ""
    count = (
        f"{len(found)} {'replies' if 'all' in kinds else ' or '.join(sorted(kinds))}{stored.suffix}{more}."
    )
    return Outcome(
        "\n".join([*(line for r in listed for line in item_lines(r)), count]), [_data(r) for r in listed]
    )


def _chosen_comparison(args: argparse.Namespace) -> Comparison:
    """The run beside the baseline that is named, or else beside the one that its summary leads with."""
    compared = load_compared_run(args.run)
    comparisons, names = compared.comparisons(), [baseline.name for baseline in compared.baselines]
    if args.baseline is not None:
        for spelling in (args.baseline, shown(args.baseline)):
            if spelling in names:
                return comparisons[names.index(spelling)]
        has = f"Its baselines are {', '.join(names)}." if names else "It was run with none."
        raise Misuse(f"{args.run}: has no baseline {args.baseline!r}. {has}")
    if len(comparisons) == 1:
        return comparisons[0]
    leading = decide_run(compared).leading_report.comparison
    return next(comparison for comparison in comparisons if comparison.suffix == leading.suffix)


def _rates_by(comparison: Comparison, args: argparse.Namespace) -> Outcome:
    report = decide(replace(comparison, run=sliced_by(comparison.run, args.by)))
    rows = [
        row for row in report.slices if args.suite in (None, row.suite) and args.metric in (None, row.metric)
    ]
    tables = (
        "\n".join(aligned(table, right=FLUSH_RIGHT)) for table in slice_tables(replace(report, slices=rows))
    )
    return Outcome("\n\n".join(tables), [metric_data(row) for row in rows])


def _in_pool(
    results: list[ItemResult], comparison: Comparison, kinds: set[str], args: argparse.Namespace
) -> list[ItemResult]:
    """The replies that a pool counts as lost or as won, whichever are asked for."""
    pools = decide(comparison).pools
    if not 1 <= args.pool <= len(pools):
        raise Misuse(
            f"--pool {args.pool}: the whole run of {args.run} has {figures.count(len(pools), 'pool')}."
        )
    if not kinds <= {"lost", "won"}:
        raise Misuse("--pool lists what was lost or won. Use it with --lost or --won, and no other kind.")
    change = pools[args.pool - 1].change
    keys = set(change.lost_keys if "lost" in kinds else ()) | set(change.won_keys if "won" in kinds else ())
    return [result for result in results if result.key in keys]


def _movement(result: ItemResult) -> float:
    """How far it moved any metric of numbers. True/false metrics leave the order as it is."""
    return max((abs(f.gain) for f in result.findings if not isinstance(f.score.value, bool)), default=0)


def _names(result: ItemResult) -> set[str]:
    return {result.key.id, f"{result.key.suite}::{result.key.id}"}


def _selected(results: list[ItemResult], kinds: set[str], args: argparse.Namespace) -> Iterator[ItemResult]:
    for result in results:
        findings = [
            f
            for f in result.findings
            if args.metric in (None, f.metric) and ("all" in kinds or f.kinds & kinds)
        ]
        category = result.item.category or NO_CATEGORY
        in_scope = args.suite in (None, result.key.suite) and args.category in (None, category)
        if findings and in_scope and (not args.ids or _names(result) & {*args.ids}):
            yield replace(result, findings=findings)


def _data(result: ItemResult) -> dict[str, Any]:
    return result.key._asdict() | {
        "category": result.item.category,
        "prompt": result.item.prompt,
        "answer": result.item.answer,
        "reply": stored_fields(result.reply),
        "baseline": result.baseline and stored_fields(result.baseline),
        "metrics": {
            f.metric: {
                "kinds": sorted(f.kinds),
                "score": stored_fields(f.score),
                "baseline": None if f.baseline is None else stored_fields(f.baseline),
            }
            for f in result.findings
        },
    }
