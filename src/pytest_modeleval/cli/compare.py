"""Compare stored runs with the first one named, and gate them against it."""

import argparse
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.analysis.measure import sliced_by
from pytest_modeleval.analysis.side_by_side import seen_gap, unpaired
from pytest_modeleval.comparison.comparability import VARIABLE, parse_vary
from pytest_modeleval.comparison.compare import Folders, StoredComparison, compare, scored_alike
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


class _Entry(NamedTuple):
    """One of the runs that are compared with the baseline."""

    name: str
    stored: ComparedRun
    """The run as it was loaded, with this command's terms and slices."""
    paired: StoredComparison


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
    """There are three kinds of answer.

    One run is gated against the baseline, as pytest would gate it. Several are each gated, and ranked too.
    With `--unpaired`, the rates of two runs on different items are set side by side, and nothing is gated.
    """
    baseline_name = shown(args.baseline)
    names = [shown(path) for path in args.runs]
    if len(names) > 1 and (args.out or args.unpaired or args.train):
        raise Misuse(f"--out, --unpaired and --train take two runs, not {len(names) + 1}. Name two.")
    baseline = load_finished_run(Path(baseline_name))
    stored = [load_finished_compared_run(Path(name)) for name in names]
    if args.unpaired:
        return _unpaired(baseline, stored[0], Folders(baseline_name, names[0]), args)

    args = _with_defaults(args, defaults_of(stored[0].run, args.baseline))
    terms = _terms(args)
    candidates = []
    for name, candidate in zip(names, stored, strict=True):
        run = sliced_by(candidate.run, args.by) if args.by else candidate.run
        candidates.append((name, replace(candidate, run=run, terms=terms)))

    command = _command_up_to_vary([baseline_name, *names], args)
    entries = []
    for name, candidate in candidates:
        paired = compare(baseline, candidate, Folders(baseline_name, name), command=command)
        entries.append(_Entry(name, candidate, paired))
    if len(entries) == 1:
        return _gated(entries[0].paired.compared, args)
    return _ranked(baseline_name, entries, args.verbose)


def _with_defaults(args: argparse.Namespace, defaults: Mapping[str, Any]) -> argparse.Namespace:
    """A copy in which `[tool.modeleval]` gives each of the terms that the user did not type."""
    values = vars(args).copy()
    for option in ("tolerance", "relative_tolerance", "vary", "looks"):
        if values[option] is None:
            values[option] = defaults.get(option)
    return argparse.Namespace(**values)


def _terms(args: argparse.Namespace) -> Terms:
    check_tolerances("--", args.tolerance, args.relative_tolerance)
    check_looks("--", args.looks)
    return Terms(
        vary=parse_vary(args.vary, "--vary"),
        tolerance=args.tolerance,
        relative_tolerance=args.relative_tolerance,
        looks=args.looks or 1,
    )


def _command_up_to_vary(folders: Sequence[str], args: argparse.Namespace) -> str:
    """The user's command, ending in `--vary`. A refusal of unlike runs adds the settings, and suggests it."""
    words = ["modeleval", "compare", *folders]
    if args.train:
        words += ["--train", *map(str, args.train)]
    for option in ("tolerance", "relative_tolerance", "looks", "by", "out"):
        value = getattr(args, option)
        if value is not None:
            words += ["--" + option.replace("_", "-"), str(value)]
    if args.json:
        words.append("--json")
    return shlex.join([*words, "--vary"])


# One run.


def _gated(compared: ComparedRun, args: argparse.Namespace) -> Outcome:
    # The search comes first, so that a fault in the training data leaves nothing stored.
    seen = _items_in_training_data(compared.run, args.train) if args.train else set()
    decision = save_new_run(compared, args.out) if args.out else conclude(compared)
    lines = summary(decision, verbose=args.verbose or bool(args.by), folder=args.out)
    data = report_data(decision)
    if args.train:
        gaps = seen_gap(decision.compared.comparisons()[0], seen)
        lines += ["", *comparison.seen_gap_lines(gaps)]
        data["seen_gap"] = comparison.seen_gap_data(gaps)
    if args.out:
        lines.append(f"report: {shown(args.out / REPORT)}")
    return Outcome("\n".join(lines), data, decision.exit_status)


def _items_in_training_data(run: Run, files: Sequence[Path]) -> set[tuple[str, str]]:
    """The suite and the id of each."""
    seen = set()
    for suite, items in run.items.items():
        for search in SEARCHES.values():
            for id_ in search(list(items.values()), files):
                seen.add((suite, id_))
    return seen


# Several runs.


def _ranked(baseline_name: str, entries: Sequence[_Entry], verbose: bool) -> Outcome:
    decisions = [(entry.name, conclude(entry.paired.compared)) for entry in entries]
    baseline_alone = conclude(ComparedRun(entries[0].paired.baseline))
    reports = {name: decision.leading_report for name, decision in decisions}
    candidates = {entry.name: entry.stored for entry in entries}

    def report_between(one: str, other: str) -> Report:
        # Both have been compared with the baseline. So whatever sets them apart is allowed, and their scores
        # have been verified.
        lenient = with_terms(candidates[other], vary=VARIABLE)
        paired = compare(candidates[one].run, lenient, Folders(one, other), verify=False)
        return conclude(paired.compared).leading_report

    ranking = rank(baseline_name, reports, report_between)
    rows = [(name, reports.get(name), level_with) for name, level_with in ranking.items()]
    lines = comparison.ranking(baseline_name, rows)
    lines += comparison.side_by_side([(baseline_name, baseline_alone), *decisions], verbose)
    data = {
        "ranking": [{"run": name, "level_with": level_with} for name, level_with in ranking.items()],
        "baseline": {"run": baseline_name, **report_data(baseline_alone)},
        "runs": [{"run": name, **report_data(decision)} for name, decision in decisions],
    }
    return Outcome("\n".join(lines), data, max(decision.exit_status for _, decision in decisions))


# Two runs on different items.


def _unpaired(baseline: Run, candidate: ComparedRun, folders: Folders, args: argparse.Namespace) -> Outcome:
    if args.out or args.train:
        raise Misuse("--out and --train need paired runs. Drop them, or --unpaired.")
    runs = scored_alike(baseline, candidate.run, folders, with_terms(candidate, vary=()).terms)
    for folder, run in zip(folders, runs, strict=True):
        # This refuses stored scores that today's code would not give.
        way_out = f"Score it again with: pytest --model {shlex.quote(folder)}"
        score_again([Side(folder, run.results)], run, way_out)
    differences = unpaired(*runs)
    lines = comparison.unpaired_lines(folders.baseline, folders.candidate, differences)
    return Outcome(
        "\n".join(lines), {"verdict": "ungated", "unpaired": comparison.unpaired_data(differences)}
    )
