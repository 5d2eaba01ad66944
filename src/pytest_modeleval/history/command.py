"""Plot checkpoints, and test for a decline and for the largest single drop."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.alignment import aligned_with
from pytest_modeleval.comparison.comparability import Circumstances, parse_vary
from pytest_modeleval.comparison.schema import ComparedRun, Terms
from pytest_modeleval.comparison.stale_scores import Side, check_scored_alike, with_one_judges_verdicts
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.files import shown, write_text
from pytest_modeleval.history import report
from pytest_modeleval.history.series import check_run, history
from pytest_modeleval.history.trends import trends
from pytest_modeleval.reports.html.page import check_may_be_written
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.order import check_oldest_first
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.runs.store import check_finished

DEFAULT_PAGE = Path("history.html")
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
    check_may_be_written(args.out, "history")
    check_oldest_first(names, "run", args.keep_order, lambda ordered: _command(ordered, args))

    stored, left_out = _whole_runs(names)
    runs = _comparable_runs(stored, terms, shlex.join([*_command(names, args, with_vary=False), "--vary"]))
    all_series = history(runs)

    # The last run that is named may be an earlier checkpoint with another seed.
    latest = runs[all_series[0].checkpoints[-1].name if all_series else list(runs)[-1]]
    found = report.History(latest, all_series, trends(all_series), terms.vary, left_out)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_text(args.out, report.page(found))
    text = "\n".join([*report.lines(found), f"plot: {shown(args.out)}"])
    return Outcome(text, report.data(found) | {"plot": shown(args.out)})


def _command(names: Sequence[str], args: argparse.Namespace, *, with_vary: bool = True) -> list[str]:
    """The user's command, for a refusal to suggest."""
    words = ["modeleval", "history", *names]
    if args.keep_order:
        words.append("--keep-order")
    if args.json:
        words.append("--json")
    if args.out != DEFAULT_PAGE:
        words += ["--out", str(args.out)]
    if args.vary and with_vary:
        words += ["--vary", args.vary]
    return words


def _whole_runs(names: Sequence[str]) -> tuple[dict[str, ComparedRun], dict[str, str]]:
    """The runs that scored every item and, apart, why each of those that ended early did.

    Such a run ended because of how its items came out, so they are no fair sample: its score would be biased,
    and so would a test. Raises `Misuse` for a run that is unfinished for any other reason.
    """
    whole, left_out = {}, {}
    for name in names:
        compared = load_compared_run(Path(name))
        manifest = compared.run.manifest
        if manifest.stopped_early is not None:
            left_out[name] = f"failed {manifest.stopped_early} early"
        elif manifest.status == "quick":
            left_out[name] = "passed early"
        else:
            check_finished(Path(name), manifest)
            whole[name] = compared
    if left_out and len(whole) < 2:
        raise Misuse(
            f"{some(left_out)} ended early, and a history needs two runs that hold every item. Make them "
            "again without --modeleval-quick and --modeleval-early-stop, which reuses any cached replies."
        )
    return whole, left_out


def _comparable_runs(stored: dict[str, ComparedRun], terms: Terms, command: str) -> dict[str, Run]:
    """The runs, all scored alike and with the last one's ids. Raises `Misuse` if they are unlike."""
    runs = {name: compared.run for name, compared in stored.items()}
    *earlier, last = runs

    for name in earlier:
        check_run(runs[name], runs[last], last, Circumstances(name, terms, command))
    runs = aligned_with(last, runs, terms)

    # Judges, and the user's own tests and scorers, may have changed in ways that no fingerprint shows.
    latest = replace(stored[last], run=runs[last])
    for name in earlier:
        runs[name] = with_one_judges_verdicts(runs[name], latest, [name, last], HOW_TO_SCORE_AGAIN)
    earlier_sides = [Side(name, runs[name].results) for name in earlier]
    last_side = Side(last, runs[last].results)
    check_scored_alike(earlier_sides, last_side, runs[last], stored[last], HOW_TO_SCORE_AGAIN)
    return runs
