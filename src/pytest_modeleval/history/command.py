"""Plot checkpoints, and say whether the latest move is larger than noise."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.comparability import Circumstances, parse_vary
from pytest_modeleval.comparison.compare import Folders, scored_alike
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import ComparedRun, Terms
from pytest_modeleval.comparison.stale_scores import Side, check_scored_alike, with_one_judges_verdicts
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.history import report
from pytest_modeleval.history.series import check_run, history
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.rows import id_order
from pytest_modeleval.runs.schema import Run

DEFAULT_PAGE = Path("history.html")
PAGE_TITLE = b"<title>modeleval history</title>"
"""Only a file that holds this is written over."""
HOW_TO_SCORE_AGAIN = (
    "In the project, score each run again, with a --modeleval-judge-revision for any judge: "
    "pytest --model RUN --modeleval-out NEW"
)


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="oldest first")
    parser.add_argument("--keep-order", action="store_true", help="even if step-1000 comes before step-200")
    parser.add_argument("--vary", "--modeleval-vary", metavar="A,B", help="settings that differ on purpose")
    parser.add_argument(
        "--out", type=Path, default=DEFAULT_PAGE, metavar="FILE.html", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> Outcome:
    names = [shown(path) for path in args.runs]
    terms = Terms(vary=parse_vary(args.vary, "--vary"))
    _check_page_may_be_written(args.out)
    _check_order(names, args.keep_order)

    stored = {name: load_finished_compared_run(Path(name)) for name in names}
    runs = _comparable_runs(stored, terms, _command_up_to_vary(names, args))
    all_series = history(runs)

    # The last run that is named may be an earlier checkpoint with another seed.
    latest = runs[all_series[0].checkpoints[-1].name if all_series else names[-1]]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_text(args.out, report.page(latest, all_series, terms.vary))
    text = "\n".join([*report.lines(latest, all_series, terms.vary), f"plot: {shown(args.out)}"])
    return Outcome(text, {"metrics": [report.data(series) for series in all_series], "plot": shown(args.out)})


def _check_page_may_be_written(path: Path) -> None:
    if path.exists() and not (path.is_file() and PAGE_TITLE in read_bytes(path)):
        raise Misuse(f"{shown(path)}: is not a history, and is left as it is. Name another file with --out.")


def _check_order(names: list[str], keep_order: bool) -> None:
    for name in names:
        if names.count(name) > 1:
            raise Misuse(f"{name} is named twice. Name each run once, oldest first.")
    # A shell expands `runs/step-*` in the order of the alphabet, which puts step-1000 before step-200.
    by_number = sorted(names, key=id_order)
    if names == sorted(names) and names != by_number and not keep_order:
        raise Misuse(
            "the runs are in a shell's order, not by number, which may not be oldest first. "
            f"Add --keep-order if it is, or run: {shlex.join(['modeleval', 'history', *by_number])}"
        )


def _command_up_to_vary(names: list[str], args: argparse.Namespace) -> str:
    """The user's command. A refusal ends it with the settings that differ."""
    words = ["modeleval", "history", *names]
    if args.keep_order:
        words.append("--keep-order")
    if args.json:
        words.append("--json")
    if args.out != DEFAULT_PAGE:
        words += ["--out", str(args.out)]
    return shlex.join([*words, "--vary"])


def _comparable_runs(stored: dict[str, ComparedRun], terms: Terms, command: str) -> dict[str, Run]:
    """The runs, all scored alike and with the last one's ids. Raises `Misuse` if they are unlike."""
    runs = {name: compared.run for name, compared in stored.items()}
    *earlier, last = runs

    edited_suites = {}
    for name in earlier:
        record = check_run(runs[name], runs[last], last, Circumstances(name, terms, command))
        edited_suites[name] = record.edited
    for name in earlier:
        runs[name] = Pairing(runs[name], runs[last]).as_today()

    for name in earlier:
        folders = Folders(name, last)
        runs[name], runs[last] = scored_alike(runs[name], runs[last], folders, terms, edited_suites[name])
    # Once the last run has been scored again, runs that matched it before no longer do.
    for name in earlier:
        runs[name], runs[last] = scored_alike(runs[name], runs[last], Folders(name, last), terms)

    # Judges, and the user's own tests and scorers, may have changed in ways that no fingerprint shows.
    latest = replace(stored[last], run=runs[last])
    for name in earlier:
        runs[name] = with_one_judges_verdicts(runs[name], latest, [name, last], HOW_TO_SCORE_AGAIN)
    earlier_sides = [Side(name, runs[name].results) for name in earlier]
    last_side = Side(last, runs[last].results)
    check_scored_alike(earlier_sides, last_side, runs[last], stored[last], HOW_TO_SCORE_AGAIN)
    return runs
