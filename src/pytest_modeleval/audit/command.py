"""List a suite's doubtful items from stored runs: copies, and keys that conflict or that models contradict.

It also counts the items that no run tells apart, prints an `exclude` list to paste, and changes nothing.
"""

import argparse
from pathlib import Path

from pytest_modeleval.audit.evidence import evidence_by_suite, witnesses_of
from pytest_modeleval.audit.exclusions import exclusions
from pytest_modeleval.audit.findings import contradictions, keys_never_given, never_told_apart
from pytest_modeleval.audit.models import unlike_models
from pytest_modeleval.audit.report import SuiteAudit, audit_data, audit_lines
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.copies import find_repeats

USUAL_LIMIT = 10


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="best are three or more, of unlike models"
    )
    parser.add_argument(
        "--limit",
        type=int,
        default=USUAL_LIMIT,
        metavar="N",
        help=f"how many findings of each kind to print (default: {USUAL_LIMIT}); 0 is all, as with --json",
    )


def run(args: argparse.Namespace) -> Outcome:
    if args.limit < 0:
        raise Misuse(f"--limit {args.limit}: give a number of findings, or 0 for all.")
    runs = {shown(folder): load_finished_compared_run(folder) for folder in args.runs}
    witnesses = witnesses_of(runs)
    by_suite = evidence_by_suite(runs, witnesses)
    models = unlike_models(witnesses, by_suite)
    repeats = find_repeats(item for evidence in by_suite for item in evidence.items.values())

    suites = []
    for evidence in by_suite:
        copies = [group for group in repeats.copies if any(item.suite == evidence.suite for item in group)]
        conflicts = [group for group in repeats.conflicts if group[0].suite == evidence.suite]
        contradicted = contradictions(evidence, models)
        proposed = exclusions(evidence, copies, conflicts, contradicted)
        listed = {entry.item.id for entry in contradicted} | {
            item.id for group in conflicts for item in group
        }
        never_given, same = keys_never_given(evidence, listed), never_told_apart(evidence)
        suites.append(SuiteAudit(evidence, copies, conflicts, contradicted, never_given, same, proposed))
    lines = audit_lines(witnesses, models, suites, args.limit)
    return Outcome("\n".join(lines), audit_data(witnesses, models, suites))
