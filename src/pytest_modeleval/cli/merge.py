"""Join the shards of a run, and apply its gates."""

import argparse
from pathlib import Path

from pytest_modeleval.comparison.merge import merge
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.saving import REPORT, save_new_run
from pytest_modeleval.files import shown
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.terminal import summary


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="where the whole run is stored"
    )


def run(args: argparse.Namespace) -> Outcome:
    names = [shown(path) for path in args.shards]
    for name in names:
        if names.count(name) > 1:
            raise Misuse(f"{name} is named twice, so the shards overlap. Name each shard once.")
    shards = {name: load_compared_run(Path(name)) for name in names}
    decision = save_new_run(merge(shards), args.out)
    lines = [*summary(decision, folder=args.out), f"report: {shown(args.out / REPORT)}"]
    return Outcome("\n".join(lines), report_data(decision), decision.exit_status)
