"""Hold a run's judge against human labels, or compare any two columns of labels."""

import argparse
from pathlib import Path
from shlex import quote

from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.figures import count
from pytest_modeleval.files import shown
from pytest_modeleval.labels import agreement
from pytest_modeleval.labels.columns import read_column
from pytest_modeleval.labels.judge_check.check import check, describe
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, judged_metrics
from pytest_modeleval.labels.judge_check.two_columns import pair_columns
from pytest_modeleval.labels.store import FOLDER, read_labels
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome

_WHY_LEFT_OUT = {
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
    if args.second is None:
        return _check_run(args)
    return _compare_columns(args)


def _check_run(args: argparse.Namespace) -> Outcome:
    names_a_column = ":" in args.first and not Path(args.first).exists()
    if names_a_column or args.on or args.by_position or args.yes:
        raise Misuse("One column was given, and it takes two. Write FILE:COLUMN FILE:COLUMN, or a run alone.")
    metrics = judged_metrics(load_compared_run(Path(args.first)))
    if not metrics:
        raise Misuse(f"{shown(args.first)}: has no judged metric. Name a run made with --modeleval-judge.")
    if args.metric is None:
        return report_on_judges(metrics, args.first)
    chosen = [metric for metric in metrics if args.metric in (metric.name, str(metric))]
    if not chosen:
        raise Misuse(f"--metric {args.metric}: is not judged. {nearest(args.metric, map(str, metrics))}")
    return report_on_judges(chosen, args.first)


def report_on_judges(metrics: list[JudgedMetric], folder: str) -> Outcome:
    """Check each metric's judge, for the run in `folder`. The status is 1 if any is not checked yet."""
    labels = read_labels(FOLDER)
    sections = []
    entries = []
    status = 0
    for metric in metrics:
        result = check(metric, labels, quote(folder))
        lines, data = describe(result)
        heading = f"{metric}, judged by {metric.judge.name}"
        sections.append("\n".join(map(plain, [heading, "", *lines])))
        entries.append({"suite": metric.suite, "metric": metric.name, "judge": metric.judge.name} | data)
        if not result.can_gate:
            status = 1
    return Outcome("\n\n".join(sections), {"metrics": entries}, status)


def _compare_columns(args: argparse.Namespace) -> Outcome:
    if args.metric:
        raise Misuse("--metric is for a run, not for two columns. Leave it out.")
    paired = pair_columns(
        read_column(args.first),
        read_column(args.second),
        on=args.on.split(",") if args.on else [],
        by_position=args.by_position,
        yes=args.yes,
    )
    heading = [f"reference  {args.first}", f"judge      {args.second}", f"paired on  {paired.paired_on}"]
    for reason, places in paired.left_out.items():
        if places:
            rows = count(len(places), "row")
            heading.append(f"left out   {rows} {_WHY_LEFT_OUT[reason]}; first: {places[0]}")
    lines, data = agreement.describe(paired.pairs, agreement.measure(paired.pairs), "reference", "judge")
    data |= {"paired_on": paired.paired_on, "left_out": paired.left_out}
    return Outcome("\n".join(map(plain, [*heading, "", *lines])), data)
