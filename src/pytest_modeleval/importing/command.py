"""Turn lm-eval's or Inspect's logs into a run that `compare` takes."""

import argparse
from pathlib import Path

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.files import shown
from pytest_modeleval.importing.logs import import_run
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.folder import new_folder


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", type=Path, help="what lm-eval --log_samples wrote, or an Inspect log")
    parser.add_argument("--out", type=Path, help="the new run's folder (default: runs/<time>-<model>)")
    for direction in ("higher", "lower"):
        parser.add_argument(
            f"--{direction}-is-better",
            action="append",
            default=[],
            metavar="METRIC",
            help="for a metric whose direction the log does not give",
        )


def run(args: argparse.Namespace) -> Outcome:
    imported, left_out = import_run(args.logs, _lower_is_better(args))
    manifest = imported.manifest
    folder = args.out or new_folder(manifest.subject.model.name)
    save_new_run(ComparedRun(imported), folder)

    lines, suites = [], {}
    for name, suite in manifest.suites.items():
        lines.append(f"{name}: {suite.size} items; {'; '.join(suite.metrics)}")
        suites[name] = {"items": suite.size, "metrics": list(suite.metrics)}
    lines += left_out
    lines.append(f"Imported from {manifest.subject.model.engine} into {shown(folder)}")
    is_finished = manifest.status == "finished"
    if not is_finished:
        lines.append("The run is incomplete: some samples failed or have no score, so it cannot be compared.")
    data = {"run": shown(folder), "status": manifest.status, "suites": suites, "left_out": left_out}
    return Outcome("\n".join(lines), data, 0 if is_finished else 1)


def _lower_is_better(args: argparse.Namespace) -> dict[str, bool]:
    """The direction of each metric that the command line names."""
    directions = dict.fromkeys(args.higher_is_better, False)
    for metric in args.lower_is_better:
        if metric in args.higher_is_better:
            raise Misuse(f"{metric!r} is given as both --higher-is-better and --lower-is-better. Keep one.")
        directions[metric] = True
    return directions
