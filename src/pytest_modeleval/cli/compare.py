"""Compare stored runs with the first one named, and gate them against it.

Several are ranked too, with their cost and latency, and it says which to ship.
"""

import argparse
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.analysis.measure import sliced_by
from pytest_modeleval.analysis.side_by_side import seen_gap, unpaired
from pytest_modeleval.choosing import page as choice_page
from pytest_modeleval.choosing import report as choice_report
from pytest_modeleval.choosing.choice import choose
from pytest_modeleval.choosing.field import set_aside
from pytest_modeleval.comparison.comparability import parse_vary
from pytest_modeleval.comparison.compare import Folders, StoredComparison, compare, scored_alike
from pytest_modeleval.comparison.schema import ComparedRun, Terms, with_terms
from pytest_modeleval.comparison.stale_scores import Side, score_again
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import check_looks, check_tolerances, defaults_of
from pytest_modeleval.evaluation.saving import REPORT, conclude, save_new_run
from pytest_modeleval.extensions import SEARCHES
from pytest_modeleval.files import shown, write_text
from pytest_modeleval.reports import comparison
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.html.page import check_may_be_written
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.runs.prices import each_at_its_own_prices
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.runs.store import load_finished_run

CHOICE_PAGE = "choice.html"
"""The name of the page, where `--out` names a folder."""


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
        "--out",
        type=Path,
        metavar="PATH",
        help="FILE.html for a page on which run to ship, or a folder to store the comparison of two runs",
    )


def run(args: argparse.Namespace) -> Outcome:
    """There are three kinds of answer.

    One run is gated against the baseline, as pytest would gate it. Several are each gated, and ranked too. So
    is one, if `--out` names a page.
    With `--unpaired`, the rates of two runs on different items are set side by side, and nothing is gated.
    """
    baseline_name = shown(args.baseline)
    names = [shown(path) for path in args.runs]
    page = _page_to_write(args.out, len(names))
    is_choice = len(names) > 1 or page is not None
    if is_choice:
        names = _candidates(baseline_name, names, args)
    baseline = load_finished_run(Path(baseline_name))
    stored = [load_finished_compared_run(Path(name)) for name in names]
    baseline, *priced = each_at_its_own_prices([baseline, *(candidate.run for candidate in stored)])
    stored = [replace(candidate, run=run) for candidate, run in zip(stored, priced, strict=True)]
    if args.unpaired:
        return _unpaired(baseline, stored[0], Folders(baseline_name, names[0]), args)

    args = _with_defaults(args, defaults_of(stored[0].run, args.baseline))
    terms = _terms(args)
    candidates = []
    for name, candidate in zip(names, stored, strict=True):
        run = sliced_by(candidate.run, args.by) if args.by else candidate.run
        candidates.append((name, replace(candidate, run=run, terms=terms)))

    command = _command_up_to_vary([baseline_name, *names], args)
    paired = {
        name: compare(baseline, candidate, Folders(baseline_name, name), command=command)
        for name, candidate in candidates
    }
    if not is_choice:
        return _gated(paired[names[0]].compared, args)
    return _ranked(baseline_name, paired, terms, page, args.verbose)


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


def _page_to_write(out: Path | None, candidates: int) -> Path | None:
    """None also where `out` is a folder for the comparison of two runs."""
    if out is None:
        return None
    if out.suffix.lower() != ".html":
        if candidates == 1:
            return None
        out = out / CHOICE_PAGE
    check_may_be_written(out, "choice")
    return out


def _candidates(baseline_name: str, names: Sequence[str], args: argparse.Namespace) -> list[str]:
    """Each run once, and not the baseline, which a pattern such as `runs/*` names again."""
    if args.unpaired or args.train:
        raise Misuse("--unpaired and --train take two runs, and write no page. Name two, or drop the option.")
    candidates = [name for name in dict.fromkeys(names) if name != baseline_name]
    if not candidates:
        raise Misuse(f"{baseline_name} is the only run named, so there is nothing to choose. Name another.")
    return candidates


def _ranked(
    baseline_name: str, paired: Mapping[str, StoredComparison], terms: Terms, page: Path | None, verbose: bool
) -> Outcome:
    decisions = {name: conclude(one.compared) for name, one in paired.items()}
    unranked = set_aside(decisions)
    ranked = {name: decision for name, decision in decisions.items() if name not in unranked}
    # Each comparison has the baseline's items that its own run has too.
    fullest = max(ranked or decisions, key=lambda name: len(paired[name].baseline.results.replies))
    baseline_alone = conclude(ComparedRun(paired[fullest].baseline))
    choice = choose({baseline_name: baseline_alone, **ranked}, unranked, terms)

    lines = choice_report.ranking_lines(choice)
    lines += comparison.side_by_side([(baseline_name, baseline_alone), *decisions.items()], verbose)
    lines += choice_report.advice_lines(choice)
    data = {
        **choice_report.data(choice),
        "baseline": {"run": baseline_name, **report_data(baseline_alone)},
        "runs": [{"run": name, **report_data(decision)} for name, decision in decisions.items()],
    }
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
        write_text(page, choice_page.page(choice))
        lines.append(f"page: {shown(page)}")
        data["page"] = shown(page)
    return Outcome("\n".join(lines), data, max(decision.exit_status for decision in decisions.values()))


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
