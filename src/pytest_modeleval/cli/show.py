"""List a run's lost, won or wrong items, with the replies and the scorer's reasons.

A reply is listed if it meets every filter. Only --lost with --won means either, as none is both.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import gains_of, sliced_by
from pytest_modeleval.causes.filters import category_of
from pytest_modeleval.causes.replies import CAUSES, Causes
from pytest_modeleval.cli.item_filters import item_filters
from pytest_modeleval.comparison.answered import with_answered
from pytest_modeleval.comparison.parsed_calls import with_parsed_calls
from pytest_modeleval.comparison.schema import ComparedRun, Comparison
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.gates.report import PoolResult, Report
from pytest_modeleval.gates.verdict import decide, decide_run
from pytest_modeleval.records import Key
from pytest_modeleval.reports.data import metric_data
from pytest_modeleval.reports.items import KINDS, Finding, ItemResult, item_lines, item_results
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.tables import FLUSH_RIGHT, aligned, slice_tables
from pytest_modeleval.runs.rows import stored_fields

USUAL_LIMIT = 20
ALL = "all"
"""Asked for like one of `KINDS`, it lists every reply."""
_MOVES = {"lost", "won"}
"""The kinds that need a baseline."""
_MOST_NAMES_OFFERED = 50
"""For a name that the run does not have."""


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="only these items (ID or SUITE::ID), of any kind"
    )
    defaults = {"lost": " (the default with a baseline)", "wrong": " (the default without one)"}
    for kind in (*KINDS, ALL):
        text = f"{kind} items{defaults.get(kind, '')}"
        parser.add_argument(f"--{kind}", dest="kinds", action="append_const", const=kind, help=text)
    for name in ("suite", "metric", "category"):
        parser.add_argument(f"--{name}", metavar="NAME", help=f"only this {name}")
    parser.add_argument("--cause", choices=CAUSES, help="only the lost or wrong replies with this cause")
    parser.add_argument(
        "--where", action="append", metavar="COLUMN=VALUE", help="only the items with this value; repeatable"
    )
    parser.add_argument(
        "--word",
        action="append",
        metavar="WORD",
        help="only prompts with this word, or any of A,B; repeatable",
    )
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
    compared = load_compared_run(args.run)
    if args.by:
        if args.cause or args.where or args.word:
            raise Misuse("--by gives rates over all the items. Drop it, or --cause, --where and --word.")
        sliced = replace(compared, run=sliced_by(compared.run, args.by))
        return _rates_by_slice(_chosen_report(sliced, args), args)

    pools: Sequence[PoolResult] = ()
    if args.pool is not None or _must_choose_baseline(compared, args):
        report = _chosen_report(compared, args)
        comparison, gains, pools = report.comparison, report.gains, report.pools
    else:
        # Nothing needs a verdict, so its intervals and tests are spared.
        comparison = with_parsed_calls(with_answered(_named_comparison(compared, args)))
        gains = gains_of(comparison)

    kinds = _kinds_to_list(comparison, args)
    results = list(item_results(comparison, gains))
    _check_names(comparison, results, args)
    if args.pool is not None:
        results = _in_pool(results, pools, kinds, args)
    selected = _selected(results, kinds, args)
    for chosen in item_filters(comparison.run, args):
        selected = [result for result in selected if chosen.picks(result.item)]
    causes = Causes(comparison, gains)
    if args.cause:
        selected = [result for result in selected if _cause_of(result, causes) == args.cause]
    return _listing(selected, kinds, comparison, causes, args)


# Choosing the baseline.


def _must_choose_baseline(compared: ComparedRun, args: argparse.Namespace) -> bool:
    """Whether the run has several baselines, and the user named none."""
    return len(compared.baselines) > 1 and args.baseline is None


def _chosen_report(compared: ComparedRun, args: argparse.Namespace) -> Report:
    if _must_choose_baseline(compared, args):
        return decide_run(compared).leading_report
    return decide(_named_comparison(compared, args))


def _named_comparison(compared: ComparedRun, args: argparse.Namespace) -> Comparison:
    """The run beside the baseline that `--baseline` names, or beside its only one, or beside none."""
    comparisons = compared.comparisons()
    if args.baseline is None:
        return comparisons[0]
    names = [baseline.name for baseline in compared.baselines]
    for spelling in (args.baseline, shown(args.baseline)):
        if spelling in names:
            return comparisons[names.index(spelling)]
    choices = f"Its baselines are {', '.join(names)}." if names else "It was run with none."
    raise Misuse(f"{args.run}: has no baseline {args.baseline!r}. {choices}")


# Choosing the replies.


def _kinds_to_list(comparison: Comparison, args: argparse.Namespace) -> set[str]:
    if not args.kinds:
        if args.ids:
            return {ALL}
        return {"lost"} if comparison.baseline else {"wrong"}
    # Beside another kind, `all` narrows nothing.
    kinds = set(args.kinds) - {ALL} or {ALL}
    if kinds & _MOVES and not comparison.baseline:
        raise Misuse(
            f"{args.run}: was run with no baseline, so nothing is lost or won. Use --wrong, or give it one: "
            f"modeleval compare BASELINE {args.run} --out DIR"
        )
    return kinds


def _check_names(comparison: Comparison, results: Sequence[ItemResult], args: argparse.Namespace) -> None:
    """Refuse a name that the run does not have. A misspelt one would look as if nothing had been lost."""
    metrics = {metric for _, metric, _ in comparison.run.manifest.metrics()}
    categories: set[str] = set()
    ids: set[str] = set()
    for result in results:
        # Findings have names that the manifest lacks, such as `correct applies`.
        metrics.update(finding.metric for finding in result.findings)
        categories.add(category_of(result.item))
        ids.update(_ids_of(result))

    def check(what: str, name: str | None, known: set[str]) -> None:
        if name is not None and name not in known:
            hint = nearest(name, sorted(known)[:_MOST_NAMES_OFFERED])
            raise Misuse(f"{args.run}: has no {what} {name!r}. {hint}")

    check("suite", args.suite, set(comparison.run.items))
    check("metric", args.metric, metrics)
    check("category", args.category, categories)
    for id_ in args.ids:
        check("id", id_, ids)


def _in_pool(
    results: Sequence[ItemResult], pools: Sequence[PoolResult], kinds: set[str], args: argparse.Namespace
) -> list[ItemResult]:
    """The replies that a pool counts as lost or as won, whichever are asked for, in its own metrics."""
    if not 1 <= args.pool <= len(pools):
        how_many = figures.count(len(pools), "pool")
        raise Misuse(f"--pool {args.pool}: the whole run of {args.run} has {how_many}.")
    if not kinds & _MOVES:
        raise Misuse("--pool lists what was lost or won. Use it with --lost or --won.")
    pool = pools[args.pool - 1]
    change, metrics = pool.change, set(pool.scope.metrics)
    keys: set[Key] = set()
    if "lost" in kinds:
        keys.update(change.lost_keys)
    if "won" in kinds:
        keys.update(change.won_keys)
    in_pool = []
    for result in results:
        if result.key in keys:
            findings = [
                finding for finding in result.findings if (result.key.suite, finding.metric) in metrics
            ]
            in_pool.append(replace(result, findings=findings))
    return in_pool


def _selected(results: Sequence[ItemResult], kinds: set[str], args: argparse.Namespace) -> list[ItemResult]:
    """The replies that are asked for, each with only the findings that are. The largest moves come first."""
    selected = []
    for result in results:
        if args.suite not in (None, result.key.suite) or args.category not in (
            None,
            category_of(result.item),
        ):
            continue
        if args.ids and _ids_of(result).isdisjoint(args.ids):
            continue
        findings = [finding for finding in result.findings if args.metric in (None, finding.metric)]
        if ALL not in kinds:
            findings = [finding for finding in findings if _is_of_kinds(finding, kinds)]
        if findings:
            selected.append(replace(result, findings=findings))
    return sorted(selected, key=_largest_move, reverse=True)


def _is_of_kinds(finding: Finding, kinds: set[str]) -> bool:
    moves = kinds & _MOVES
    return kinds - moves <= finding.kinds and (not moves or bool(moves & finding.kinds))


def _largest_move(result: ItemResult) -> float:
    """In any metric of numbers. True/false metrics leave the order as it is."""
    numeric = [finding for finding in result.findings if not isinstance(finding.score.value, bool)]
    return max((abs(finding.gain) for finding in numeric), default=0)


def _cause_of(result: ItemResult, causes: Causes) -> str | None:
    return causes.of(result.key, [finding.metric for finding in result.findings])


def _ids_of(result: ItemResult) -> set[str]:
    """Both ways in which the user may name the item."""
    return {result.key.id, f"{result.key.suite}::{result.key.id}"}


# Showing them.


def _listing(
    selected: Sequence[ItemResult],
    kinds: set[str],
    comparison: Comparison,
    causes: Causes,
    args: argparse.Namespace,
) -> Outcome:
    limit = args.limit
    if limit is None:
        limit = 0 if args.json else USUAL_LIMIT
    listed = []
    for result in selected[:limit] if limit > 0 else selected:
        listed.append(replace(result, cause=_cause_of(result, causes)))

    lines: list[str] = []
    for result in listed:
        lines += item_lines(result)
    total = f"{len(selected)} {_in_words(kinds)}{comparison.suffix}"
    if len(listed) < len(selected):
        total += f"; {len(listed)} shown (--limit 0 shows all)"
    lines.append(f"{total}.")
    return Outcome("\n".join(lines), [_result_data(result) for result in listed])


def _in_words(kinds: set[str]) -> str:
    """`lost and cut-off`."""
    if ALL in kinds:
        return "replies"
    moves = " or ".join(sorted(kinds & _MOVES))
    return " and ".join(filter(None, [moves, *sorted(kinds - _MOVES)]))


def _result_data(result: ItemResult) -> dict[str, Any]:
    metrics = {}
    for finding in result.findings:
        metrics[finding.metric] = {
            "kinds": sorted(finding.kinds),
            "score": stored_fields(finding.score),
            "baseline": None if finding.baseline is None else stored_fields(finding.baseline),
        }
    return {
        **result.key._asdict(),
        "category": result.item.category,
        "prompt": result.item.prompt,
        "answer": result.item.answer,
        "reply": stored_fields(result.reply),
        "baseline": None if result.baseline is None else stored_fields(result.baseline),
        "metrics": metrics,
        "cause": result.cause,
    }


def _rates_by_slice(report: Report, args: argparse.Namespace) -> Outcome:
    rows = [
        row for row in report.slices if args.suite in (None, row.suite) and args.metric in (None, row.metric)
    ]
    tables = []
    for table in slice_tables(replace(report, slices=rows)):
        tables.append("\n".join(aligned(table, right=FLUSH_RIGHT)))
    return Outcome("\n\n".join(tables), [metric_data(row) for row in rows])
