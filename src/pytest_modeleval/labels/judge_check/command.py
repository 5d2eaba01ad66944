"""Hold a run's judge against human labels, or compare any two columns of labels."""

import argparse
from pathlib import Path
from shlex import quote

from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.figures import count
from pytest_modeleval.files import shown
from pytest_modeleval.labels import agreement
from pytest_modeleval.labels.columns import line_up, read_column
from pytest_modeleval.labels.judge_check import check
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, judged_metrics
from pytest_modeleval.labels.store import FOLDER, read_labels
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome

_LEFT_OUT = {
    "unpaired": "with no partner in the other file",
    "blank": "with a blank label",
    "unreadable": "with a sentence that opens with neither yes nor no",
}


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="RUN | FILE:COLUMN", help="a stored run, or the reference labels")
    parser.add_argument("second", metavar="FILE:COLUMN", nargs="?", help="the labels to check")
    parser.add_argument("--metric", metavar="[SUITE::]NAME", help="one of the run's judged metrics")
    pairing = parser.add_mutually_exclusive_group()
    pairing.add_argument("--on", metavar="A,B", help="the columns that identify a row in both files")
    pairing.add_argument("--by-position", action="store_true", help="pair the files' rows in their order")
    parser.add_argument(
        "--yes", metavar="LABEL", action="append", default=[], help="a label that means yes; the rest mean no"
    )


def run(args: argparse.Namespace) -> Outcome:
    if args.second is not None:
        if args.metric:
            raise Misuse("--metric is for a run, not for two columns. Leave it out.")
        return _columns(args)
    if args.on or args.by_position or args.yes or (":" in args.first and not Path(args.first).exists()):
        raise Misuse("One column was given, and it takes two. Write FILE:COLUMN FILE:COLUMN, or a run alone.")
    metrics = judged_metrics(load_compared_run(Path(args.first)))
    if not metrics:
        raise Misuse(f"{shown(args.first)}: has no judged metric. Name a run made with --modeleval-judge.")
    chosen = [metric for metric in metrics if args.metric in (None, metric.metric, str(metric))]
    if not chosen:
        raise Misuse(f"--metric {args.metric}: is not judged. {nearest(args.metric, map(str, metrics))}")
    return checked(chosen, args.first)


def checked(metrics: list[JudgedMetric], folder: str) -> Outcome:
    """Report on each metric's judge. The status is 1 if any of them cannot be gated yet."""
    labels = read_labels(FOLDER)
    text, entries, status = [], [], 0
    for metric in metrics:
        found = check.check(metric, labels, quote(folder))
        lines, data = check.describe(found)
        judge = metric.record.judge and metric.record.judge.name
        text += ["", f"{metric}, judged by {judge}", "", *lines]
        entries.append({"suite": metric.suite, "metric": metric.metric, "judge": judge} | data)
        status |= not found.can_gate
    return Outcome("\n".join(map(plain, text[1:])), {"metrics": entries}, status)


def _columns(args: argparse.Namespace) -> Outcome:
    on = args.on.split(",") if args.on else []
    lined = line_up(read_column(args.first), read_column(args.second), on, args.by_position, args.yes)
    lines, data = agreement.describe(lined.pairs, "reference", "judge")
    text = [f"reference  {args.first}", f"judge      {args.second}", f"paired on  {lined.paired_on}"]
    for reason, places in lined.left_out.items():
        if places:
            text.append(f"left out   {count(len(places), 'row')} {_LEFT_OUT[reason]}; first: {places[0]}")
    data |= {"paired_on": lined.paired_on, "left_out": lined.left_out}
    return Outcome("\n".join(map(plain, [*text, "", *lines])), data)
