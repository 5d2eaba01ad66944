"""Compare stored runs with the first one named, and gate them against it."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from pytest_modeleval.analysis.side_by_side import seen_gap, unpaired
from pytest_modeleval.analysis.slicing import sliced_by
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import check_looks, check_tolerances
from pytest_modeleval.evaluation.saving import REPORT, conclude, save_new_run
from pytest_modeleval.extensions import SEARCHES
from pytest_modeleval.files import shown
from pytest_modeleval.gates.comparability import VARIABLE, Comparison, parse_vary
from pytest_modeleval.gates.ranking import rank
from pytest_modeleval.gates.report import Report
from pytest_modeleval.reports import comparison
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.runs.schema import Run, with_manifest
from pytest_modeleval.runs.store import load_finished_run
from pytest_modeleval.stored.comparing import against, scored_alike
from pytest_modeleval.stored.project_code import defaults_of
from pytest_modeleval.stored.stale import Side, score_again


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
    baseline, *runs = (load_finished_run(Path(name)) for name in (first, *names))
    if args.unpaired:
        return _unpaired(baseline, runs[0], [first, names[0]], args)
    defaults = defaults_of(runs[0], args.baseline)
    for option in ("tolerance", "relative_tolerance", "vary", "looks"):
        if getattr(args, option) is None:
            setattr(args, option, defaults.get(option))
    check_tolerances("--", args.tolerance, args.relative_tolerance)
    check_looks("--", args.looks)
    gating = {
        "tolerance": args.tolerance,
        "relative_tolerance": args.relative_tolerance,
        "looks": args.looks or 1,
    }
    runs = [with_manifest(each, **gating) for each in runs]
    runs = [sliced_by(each, args.by) for each in runs] if args.by else runs
    terms = Comparison(first, parse_vary(args.vary, "--vary"), _command([first, *names], args))
    compared = [against(baseline, each, [first, name], terms) for name, each in zip(names, runs, strict=True)]
    paired = [each for _, each in compared]
    if len(paired) == 1:
        return _two(paired[0], args)
    decided = [(name, *conclude(each)) for name, each in zip(names, paired, strict=True)]
    alone = conclude(with_manifest(compared[0][0], baseline=None))
    by_name = dict(zip(names, runs, strict=True))
    reports = {name: report for name, _, report in decided}

    def between(one: str, other: str) -> Report:
        # Both were allowed against the baseline, so whatever sets them apart is allowed too,
        # and their scores have been verified.
        lenient = Comparison(one, VARIABLE)
        return conclude(against(by_name[one], by_name[other], [one, other], lenient, verify=False)[1])[1]

    ranked = rank(first, reports, between)
    data = {
        "ranking": [{"run": name, "level_with": level} for name, level in ranked.items()],
        "baseline": {"run": first, **report_data(*alone)},
        "runs": [{"run": name, **report_data(each, report)} for name, each, report in decided],
    }
    lines = comparison.ranking(first, [(name, reports.get(name), level) for name, level in ranked.items()])
    lines += comparison.side_by_side([(first, *alone), *decided], args.verbose)
    return Outcome("\n".join(lines), data, max(report.exit_status for _, _, report in decided))


def _command(names: list[str], args: argparse.Namespace) -> str:
    """The user's command, up to the settings that it varies."""
    words = ["modeleval", "compare", *names, *(["--train", *args.train] if args.train else [])]
    for option in ("tolerance", "relative_tolerance", "looks", "by", "out"):
        if (value := getattr(args, option)) is not None:
            words += ["--" + option.replace("_", "-"), value]
    return shlex.join(map(str, [*words, *["--json"] * args.json, "--vary"]))


def _two(paired: Run, args: argparse.Namespace) -> Outcome:
    seen = {
        (suite, id_)
        for suite, items in (paired.items if args.train else {}).items()
        for search in SEARCHES.values()
        for id_ in search(list(items.values()), args.train)
    }
    paired, report = save_new_run(paired, args.out) if args.out else conclude(paired)
    lines, data = (
        summary(paired, report, verbose=args.verbose or bool(args.by), folder=args.out),
        report_data(paired, report),
    )
    if args.train:
        gaps = seen_gap(paired, seen)
        lines += ["", *comparison.seen_gap_lines(gaps)]
        data["seen_gap"] = comparison.seen_gap_data(gaps)
    if args.out:
        lines.append(f"report: {shown(args.out / REPORT)}")
    return Outcome("\n".join(lines), data, report.exit_status)


def _unpaired(before: Run, after: Run, names: list[str], args: argparse.Namespace) -> Outcome:
    if args.out or args.train:
        raise Misuse("--out and --train need paired runs. Drop them, or --unpaired.")
    alike = scored_alike(before, after, names)
    for name, each in zip(names, alike, strict=True):
        score_again(
            [Side(name, each.results)], each, f"Score it again with: pytest --model {shlex.quote(name)}"
        )
    found = unpaired(*alike)
    data: dict[str, Any] = {"verdict": "ungated", "unpaired": comparison.unpaired_data(found)}
    return Outcome("\n".join(comparison.unpaired_lines(names[0], names[1], found)), data)
