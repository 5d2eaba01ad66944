"""Label a run's replies in a browser, or choose blind between two runs' replies."""

import argparse
import getpass
import sys
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.labels import preference
from pytest_modeleval.labels.judge_check.check import OFF_SCALE
from pytest_modeleval.labels.judge_check.command import report_on_judges
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.marks import marked_metrics, marks_note
from pytest_modeleval.labels.review.cards import (
    Card,
    choice_cards,
    marks_cards,
    verdict_cards,
)
from pytest_modeleval.labels.review.importing import import_table
from pytest_modeleval.labels.review.server import ReviewServer
from pytest_modeleval.labels.store import FOLDER, LabelWriter, read_labels
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.runs.store import load_run


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="RUN", help="a stored run")
    parser.add_argument("second", metavar="OTHER", nargs="?", help="a second run, to choose between them")
    parser.add_argument("--metric", metavar="[SUITE::]NAME", help="a judged metric, or a slop metric")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--count", type=int, default=100, help="the size of the sample (default: 100)")
    size.add_argument(
        "--all", action="store_true", help="every reply; for a judged metric, each baseline's too"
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
    rater_is_stated = args.rater or args.rater_is_model
    if args.table is not None and (args.second is not None or not rater_is_stated):
        raise Misuse(
            "--import takes one run, and must be told who gave the labels: --rater NAME for a person, "
            "or --rater-is-model."
        )
    writer = LabelWriter(FOLDER, _rater_name(args), human=not args.rater_is_model)
    compared = load_compared_run(Path(args.first))

    if args.second is not None:
        return _review_preference(compared.run, args, writer)
    suite, name = _choose_metric(compared, args)
    if compared.run.manifest.suites[suite].metrics[name].judge is None:
        return _review_marks(compared.run, suite, name, args, writer)

    metric = JudgedMetric(compared, suite, name)
    if metric.is_off_scale():
        raise Misuse(f"{metric}: {OFF_SCALE}")
    if metric.record.needs_baseline and not compared.baselines:
        raise Misuse(
            f"{shown(args.first)}: has no baseline, so {metric} has no pair of replies to label. "
            "Name a run that was made with --baseline."
        )
    if args.table is not None:
        return _import_verdicts(metric, args, writer)
    return _review_verdicts(metric, args, writer)


def _rater_name(args: argparse.Namespace) -> str:
    if args.rater is not None:
        return str(args.rater)
    if args.table:
        # An import with no --rater has --rater-is-model.
        return "model"
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Misuse("This account has no login name. Say who is labelling with --rater.") from None


def _count(args: argparse.Namespace) -> int | None:
    """How many replies to show. None is all."""
    return None if args.all else args.count


def _choose_metric(compared: ComparedRun, args: argparse.Namespace) -> tuple[str, str]:
    """The suite and name of the metric to label. Without --metric, a judged one comes before a slop one."""
    judged = [(metric.suite, metric.name) for metric in judged_metrics(compared)]
    known = {f"{suite}::{name}": (suite, name) for suite, name in judged + marked_metrics(compared.run)}
    if not known:
        raise Misuse(
            f"{shown(args.first)}: has no judged metric and no slop metric to label. A preference is judged "
            "only in a run with a baseline. To choose between two runs' replies yourself, name both."
        )
    if args.metric:
        chosen = [(suite, name) for full, (suite, name) in known.items() if args.metric in (full, name)]
        if not chosen:
            raise Misuse(f"--metric {args.metric}: cannot be labelled. {nearest(args.metric, known)}")
    else:
        chosen = judged or list(known.values())
    if len(chosen) > 1:
        raise Misuse(f"{shown(args.first)}: has {', '.join(known)} to label. Choose one with --metric.")
    return chosen[0]


# Each kind of review serves its cards, unless --report is given, and then reports on all labels so far.


def _review_verdicts(metric: JudgedMetric, args: argparse.Namespace, writer: LabelWriter) -> Outcome:
    if not args.report:
        queue, sample = draw(metric, _count(args), args.seed)
        writer.use_sample(sample)
        # After an import, raters are asked only for what it lacked, if it lacked anything.
        imported = metric.only_imported(read_labels(FOLDER))
        lacking = [reply for reply in queue if reply.name not in imported]
        fills_in = 0 < len(lacking) < len(queue)
        _serve(verdict_cards(metric, lacking or queue, writer.rater, fills_in=fills_in), args, writer)
    # Stopping half-way is no failure here. It is judge-check whose status says if the judge is checked.
    return replace(report_on_judges([metric], args.first), status=0)


def _import_verdicts(metric: JudgedMetric, args: argparse.Namespace, writer: LabelWriter) -> Outcome:
    lines, data = import_table(args.table, metric, writer, _count(args), args.seed)
    report = report_on_judges([metric], args.first)
    return Outcome("\n".join([*lines, "", report.text]), report.data | data)


def _review_marks(
    run: Run, suite: str, metric: str, args: argparse.Namespace, writer: LabelWriter
) -> Outcome:
    if args.table is not None:
        raise Misuse(f"{suite}::{metric}: is not judged, so it takes no verdicts. Leave out --import.")
    if not args.report:
        _serve(marks_cards(run, suite, _count(args), args.seed, writer.rater), args, writer)
    note = marks_note(run, suite, read_labels(FOLDER)) or "No reply of this run has been read yet."
    return Outcome(plain(f"{suite}::{metric}: {note}"), {"suite": suite, "metric": metric, "summary": note})


def _review_preference(first_run: Run, args: argparse.Namespace, writer: LabelWriter) -> Outcome:
    if args.metric:
        raise Misuse("--metric is for one run, not for a choice between two. Leave it out.")
    second_run = load_run(Path(args.second))
    if not args.report:
        differing = preference.contests(first_run, second_run).differing
        _serve(choice_cards(differing, _count(args), args.seed, writer.rater), args, writer)
    names = [shown(args.first), shown(args.second)]
    lines, data = preference.describe(first_run, second_run, names, read_labels(FOLDER))
    return Outcome("\n".join(map(plain, lines)), data)


def _serve(cards: list[Card], args: argparse.Namespace, writer: LabelWriter) -> None:
    """Returns when the rater has finished."""
    # A damaged file of labels is refused now, and not on the page.
    read_labels(FOLDER)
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
