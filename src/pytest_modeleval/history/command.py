"""Plot checkpoints, and say whether the latest move is larger than noise."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.comparability import Circumstances, parse_vary
from pytest_modeleval.comparison.compare import Folders, scored_alike
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.comparison.stale_scores import Side, check_scored_alike, with_one_judges_verdicts
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.history import report
from pytest_modeleval.history.series import check_run, history
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.rows import id_order

PLOT = Path("history.html")
TITLE = b"<title>modeleval history</title>"


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="oldest first")
    parser.add_argument("--keep-order", action="store_true", help="even if step-1000 comes before step-200")
    parser.add_argument("--vary", "--modeleval-vary", metavar="A,B", help="settings that differ on purpose")
    parser.add_argument("--out", type=Path, default=PLOT, metavar="FILE.html", help="default: %(default)s")


def run(args: argparse.Namespace) -> Outcome:
    names, vary = [shown(path) for path in args.runs], parse_vary(args.vary, "--vary")
    if args.out.exists() and not (args.out.is_file() and TITLE in read_bytes(args.out)):
        raise Misuse(
            f"{shown(args.out)}: is not a history, and is left as it is. Name another file with --out."
        )
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise Misuse(f"{twice} is named twice. Name each run once, oldest first.")
    counted = sorted(names, key=id_order)
    if names == sorted(names) != counted and not args.keep_order:
        raise Misuse(
            "the runs are in a shell's order, not by number, which may not be oldest first. "
            f"Add --keep-order if it is, or run: {shlex.join(['modeleval', 'history', *counted])}"
        )
    stored = {name: load_finished_compared_run(Path(name)) for name in names}
    runs, terms = {name: compared.run for name, compared in stored.items()}, Terms(vary=vary)
    options = ["--keep-order"] * args.keep_order + ["--json"] * args.json
    options += [] if args.out == PLOT else ["--out", str(args.out)]
    command = shlex.join(["modeleval", "history", *names, *options, "--vary"])
    *earlier, last = names
    edited = {
        name: check_run(runs[name], runs[last], last, Circumstances(name, terms, command)).edited
        for name in earlier
    }
    runs |= {name: Pairing(runs[name], runs[last]).as_today() for name in earlier}
    # Once the last run has been scored again, runs that matched it before no longer do.
    for name in earlier * 2:
        runs[name], runs[last] = scored_alike(
            runs[name], runs[last], Folders(name, last), terms, edited.pop(name, ())
        )
    way_out = (
        "In the project, score each run again, with a --modeleval-judge-revision for any judge: "
        "pytest --model RUN --modeleval-out NEW"
    )
    for name in earlier:
        runs[name] = with_one_judges_verdicts(
            runs[name], replace(stored[last], run=runs[last]), [name, last], way_out
        )
    *sides, last_side = (Side(name, runs[name].results) for name in names)
    check_scored_alike(sides, last_side, runs[last], stored[last], way_out)
    found = history(runs)
    latest = runs[found[0].checkpoints[-1].runs[0] if found else last]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_text(args.out, report.page(latest, found, vary))
    text = "\n".join([*report.lines(latest, found, vary), f"plot: {shown(args.out)}"])
    return Outcome(text, {"metrics": [report.data(series) for series in found], "plot": shown(args.out)})
