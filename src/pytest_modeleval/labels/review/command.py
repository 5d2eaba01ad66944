"""Label a run's replies in a browser, or choose blind between two runs' replies."""

import argparse
import getpass
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.labels import preference
from pytest_modeleval.labels.applying import marked_metrics, marks_note
from pytest_modeleval.labels.judge_check.command import checked
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw, is_stored, name_of
from pytest_modeleval.labels.review.cards import Card, choice_cards, marks_cards, verdict_cards
from pytest_modeleval.labels.review.importing import read_verdicts
from pytest_modeleval.labels.review.server import ReviewServer
from pytest_modeleval.labels.store import FOLDER, LabelWriter, Line, read_labels
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.store import load_run

Review = tuple[list[Card], Callable[[], Outcome]]
"""What to show, and how to report on the labels afterwards."""


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="RUN", help="a stored run")
    parser.add_argument("second", metavar="OTHER", nargs="?", help="a second run, to choose between them")
    parser.add_argument("--metric", metavar="[SUITE::]NAME", help="a judged metric, or a slop metric")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--count", type=int, default=100, help="the size of the sample (default: 100)")
    size.add_argument(
        "--all", action="store_true", help="every reply; for a judged metric, the baseline's too"
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample (default: 0)")
    parser.add_argument("--rater", metavar="NAME", help="who is labelling (default: the login name)")
    parser.add_argument("--rater-is-model", action="store_true", help="these labels never count as human")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: any free one)")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--report", action="store_true", help="serve nothing; report on the labels so far")
    instead.add_argument(
        "--import", dest="table", metavar="FILE[:COLUMN]", help="serve nothing; store a table's verdicts"
    )


def run(args: argparse.Namespace) -> Outcome:
    if args.count < 1:
        raise Misuse(f"--count {args.count}: would show nothing. Give 1 or more, or --all.")
    count = None if args.all else args.count
    if args.table is not None and (args.second is not None or not (args.rater or args.rater_is_model)):
        raise Misuse(
            "--import takes one run, and must be told who gave the labels: --rater NAME for a person, "
            "or --rater-is-model."
        )
    rater = args.rater if args.rater is not None else "model" if args.table else _login()
    writer = LabelWriter(FOLDER, rater, not args.rater_is_model)
    stored = load_compared_run(Path(args.first))
    cards, report = (_one_run if args.second is None else _two_runs)(stored, args, count, writer)
    if not args.report and args.table is None:
        if not cards:
            raise Misuse(
                f"{shown(args.first)}: has no reply to show. Two runs need replies that differ, and a sample "
                "needs the judge's verdicts; --all shows replies that have none."
            )
        server = ReviewServer(cards, writer, args.port)
        print(f"Open {server.url}", file=sys.stderr)
        print(
            f"Each label is saved in {FOLDER}/ at once. Finish with q and Enter there, or Ctrl-C here.",
            file=sys.stderr,
        )
        server.serve()
    return report()


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Misuse("This account has no login name. Say who is labelling with --rater.") from None


def _one_run(stored: ComparedRun, args: argparse.Namespace, count: int | None, writer: LabelWriter) -> Review:
    judged = [(metric.suite, metric.metric) for metric in judged_metrics(stored)]
    known = {f"{suite}::{name}": (suite, name) for suite, name in judged + marked_metrics(stored.run)}
    if not known:
        raise Misuse(
            f"{shown(args.first)}: has no judged metric and no slop metric to label. To choose between two "
            "runs' replies, name both."
        )
    if args.metric:
        chosen = [found for label, found in known.items() if args.metric in (label, found[1])]
        if not chosen:
            raise Misuse(f"--metric {args.metric}: cannot be labelled. {nearest(args.metric, known)}")
    else:
        chosen = judged or list(known.values())
    if len(chosen) > 1:
        raise Misuse(f"{shown(args.first)}: has {', '.join(known)} to label. Choose one with --metric.")
    (suite, name), labels = chosen[0], read_labels(FOLDER)

    def marked() -> Outcome:
        note = marks_note(stored.run, suite, read_labels(FOLDER)) or "No reply of this run has been read yet."
        return Outcome(plain(f"{suite}::{name}: {note}"), {"suite": suite, "metric": name, "summary": note})

    if (suite, name) not in judged:
        if args.table is not None:
            raise Misuse(f"{suite}::{name}: is not judged, so it takes no verdicts. Leave out --import.")
        return marks_cards(stored.run, suite, count, args.seed, labels, writer), marked
    metric = JudgedMetric(stored, suite, name)
    if metric.gives_numbers():
        raise Misuse(
            f"{metric}: gives numbers, and labels are yes or no. Make the scorer give true or false."
        )
    if args.table is not None:
        return [], partial(_import, metric, args, count, writer)
    cases, sample = draw(metric, count, args.seed)
    if sample.drawn and not args.report and not is_stored(sample, labels):
        writer.append(sample)
    imported = metric.only_imported(labels)
    cases = [case for case in cases if case.name not in imported] or cases
    # Stopping half-way is no failure here; judge-check is the command whose status says.
    return verdict_cards(metric, cases, labels, writer), lambda: replace(
        checked([metric], args.first), status=0
    )


def _import(
    metric: JudgedMetric, args: argparse.Namespace, count: int | None, writer: LabelWriter
) -> Outcome:
    table, stored = read_verdicts(args.table, metric, writer.rater, writer.human), read_labels(FOLDER)
    same = {"time"}
    latest = {(name, x.rater, x.human): x.model_dump(exclude=same) for name, x in metric.labels(stored)}
    new: list[Line] = [
        label
        for name, label in metric.labels(table.labels)
        if latest.get((name, label.rater, label.human)) != label.model_dump(exclude=same)
    ]
    people = sum(label.human for label in table.labels)
    said = [
        f"Imported {figures.count(len(table.labels), 'label')}: {people} by people, "
        f"{len(table.labels) - people} by models, {len(table.labels) - len(new)} stored already. "
        f"{figures.count(table.skipped, 'row')} skipped."
    ]
    labelled = metric.human_labels([*stored, *new])
    # A table of every reply is its own sample. Any other is held against a random one.
    _, sample = draw(metric, len(metric.run.results.replies), args.seed)
    if any(name_of(drawn) not in labelled for drawn in sample.drawn):
        _, sample = draw(metric, count, args.seed)
    if people and sample.drawn and not is_stored(sample, stored):
        new.append(sample)
    if people and (left := sum(name_of(drawn) not in labelled for drawn in sample.drawn)):
        said.append(
            f"They cover {len(sample.drawn) - left} of a random sample of {len(sample.drawn)}, and check the "
            f"judge once it is all labelled. This command without --import asks for the other {left}."
        )
    if new:
        writer.append(*new)
    found = checked([metric], args.first)
    data = found.data | {"imported": len(table.labels), "human": people, "skipped": table.skipped}
    return Outcome("\n".join([*said, "", found.text]), data)


def _two_runs(
    stored: ComparedRun, args: argparse.Namespace, count: int | None, writer: LabelWriter
) -> Review:
    if args.metric:
        raise Misuse("--metric is for one run, not for a choice between two. Leave it out.")
    other = load_run(Path(args.second))

    def report() -> Outcome:
        names = [shown(args.first), shown(args.second)]
        lines, data = preference.describe(stored.run, other, names, read_labels(FOLDER))
        return Outcome("\n".join(map(plain, lines)), data)

    found, _ = preference.contests(stored.run, other)
    return choice_cards(found, count, args.seed, read_labels(FOLDER), writer), report
