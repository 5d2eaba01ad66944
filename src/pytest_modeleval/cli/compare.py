"""Compare stored runs with the first one named, and gate them against it."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.analysis.measure import sliced_by
from pytest_modeleval.analysis.side_by_side import seen_gap, unpaired
from pytest_modeleval.comparison.comparability import VARIABLE, parse_vary
from pytest_modeleval.comparison.compare import Folders, compare, scored_alike
from pytest_modeleval.comparison.schema import ComparedRun, Terms, with_terms
from pytest_modeleval.comparison.stale_scores import Side, score_again
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import check_looks, check_tolerances, defaults_of
from pytest_modeleval.evaluation.saving import REPORT, conclude, save_new_run
from pytest_modeleval.extensions import SEARCHES
from pytest_modeleval.files import shown
from pytest_modeleval.gates.ranking import rank
from pytest_modeleval.gates.report import Report
from pytest_modeleval.reports import comparison
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.runs.store import load_finished_run


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, metavar="BASELINE")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--vary", "--modeleval-vary", metavar="A,B", help="settings that differ on purpose")
    parser.add_argument("--tolerance", type=float, metavar="T", help="the drop in a rate that passes: 0.02")
    parser.add_argument(
        "--relative-tolerance", type=float, metavar="T", help="the same, as a share of the baseline's value"
    )
    parser.add_argument(
        "--looks", type=int, metavar="N", help="this is one of N runs that share a budget of false alarms"
    )
    parser.add_argument("--by", metavar="COLUMN", help="also report by this column's values")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every category and note")
    parser.add_argument("--unpaired", action="store_true", help="for runs on different items; gates nothing")
    parser.add_argument(
        "--train", nargs="+", type=Path, metavar="FILE", help="training data, for the seen-against-unseen gap"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="store the comparison of two runs, with reports"
    )


def run(args: argparse.Namespace) -> Outcome:
    first, *names = (shown(path) for path in (args.baseline, *args.runs))
    if len(names) > 1 and (args.out or args.unpaired or args.train):
        raise Misuse(f"--out, --unpaired and --train take two runs, not {len(names) + 1}. Name two.")
    baseline = load_finished_run(Path(first))
    candidates = [load_finished_compared_run(Path(name)) for name in names]
    if args.unpaired:
        return _unpaired(baseline, candidates[0], Folders(first, names[0]), args)
    terms = _terms(args, defaults_of(candidates[0].run, args.baseline))
    candidates = [replace(candidate, terms=terms) for candidate in candidates]
    if args.by:
        candidates = [replace(candidate, run=sliced_by(candidate.run, args.by)) for candidate in candidates]
    command = _command([first, *names], args)
    compared = [
        compare(baseline, candidate, Folders(first, name), command=command)
        for name, candidate in zip(names, candidates, strict=True)
    ]
    if len(compared) == 1:
        return _two(compared[0].compared, args)
    decided = [(name, conclude(one.compared)) for name, one in zip(names, compared, strict=True)]
    alone = conclude(ComparedRun(compared[0].baseline))
    by_name = dict(zip(names, candidates, strict=True))
    reports = {name: decision.leading_report for name, decision in decided}

    def between(one: str, other: str) -> Report:
        # Both were allowed against the baseline, so whatever sets them apart is allowed too,
        # and their scores have been verified.
        lenient = with_terms(by_name[other], vary=VARIABLE)
        return conclude(
            compare(by_name[one].run, lenient, Folders(one, other), verify=False).compared
        ).leading_report

    ranked = rank(first, reports, between)
    data = {
        "ranking": [{"run": name, "level_with": level} for name, level in ranked.items()],
        "baseline": {"run": first, **report_data(alone)},
        "runs": [{"run": name, **report_data(decision)} for name, decision in decided],
    }
    lines = comparison.ranking(first, [(name, reports.get(name), level) for name, level in ranked.items()])
    lines += comparison.side_by_side([(first, alone), *decided], args.verbose)
    return Outcome("\n".join(lines), data, max(decision.exit_status for _, decision in decided))


def _terms(args: argparse.Namespace, defaults: dict[str, Any]) -> Terms:
    for option in ("tolerance", "relative_tolerance", "vary", "looks"):
        if getattr(args, option) is None:
            setattr(args, option, defaults.get(option))
    check_tolerances("--", args.tolerance, args.relative_tolerance)
    check_looks("--", args.looks)
    return Terms(
        vary=parse_vary(args.vary, "--vary"),
        tolerance=args.tolerance,
        relative_tolerance=args.relative_tolerance,
        looks=args.looks or 1,
    )


def _command(names: list[str], args: argparse.Namespace) -> str:
    """The user's command, up to the settings that it varies."""
    words = ["modeleval", "compare", *names, *(["--train", *args.train] if args.train else [])]
    for option in ("tolerance", "relative_tolerance", "looks", "by", "out"):
        if (value := getattr(args, option)) is not None:
            words += ["--" + option.replace("_", "-"), value]
    return shlex.join(map(str, [*words, *["--json"] * args.json, "--vary"]))


def _two(paired: ComparedRun, args: argparse.Namespace) -> Outcome:
    seen = {
        (suite, id_)
        for suite, items in (paired.run.items if args.train else {}).items()
        for search in SEARCHES.values()
        for id_ in search(list(items.values()), args.train)
    }
    decision = save_new_run(paired, args.out) if args.out else conclude(paired)
    lines, data = (
        summary(decision, verbose=args.verbose or bool(args.by), folder=args.out),
        report_data(decision),
    )
    if args.train:
        gaps = seen_gap(decision.compared.comparisons()[0], seen)
        lines += ["", *comparison.seen_gap_lines(gaps)]
        data["seen_gap"] = comparison.seen_gap_data(gaps)
    if args.out:
        lines.append(f"report: {shown(args.out / REPORT)}")
    return Outcome("\n".join(lines), data, decision.exit_status)


def _unpaired(before: Run, after: ComparedRun, names: Folders, args: argparse.Namespace) -> Outcome:
    if args.out or args.train:
        raise Misuse("--out and --train need paired runs. Drop them, or --unpaired.")
    alike = scored_alike(before, after.run, names, after.terms.model_copy(update={"vary": ()}))
    for name, each in zip(names, alike, strict=True):
        score_again(
            [Side(name, each.results)], each, f"Score it again with: pytest --model {shlex.quote(name)}"
        )
    found = unpaired(*alike)
    data: dict[str, Any] = {"verdict": "ungated", "unpaired": comparison.unpaired_data(found)}
    return Outcome("\n".join(comparison.unpaired_lines(names[0], names[1], found)), data)
