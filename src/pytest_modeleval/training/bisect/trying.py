"""Runs pytest on one checkpoint. Only a whole verdict counts: anything else stops the search."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.runs.store import REPORT_DATA, read_manifest
from pytest_modeleval.training.bisect.words import Job
from pytest_modeleval.training.pytest_process import run_pytest


@dataclass(frozen=True)
class Tried:
    folder: Path
    verdict: str
    """`pass` or `fail`."""
    failed_gates: dict[str, str]
    """The reason for each, by its name."""
    cached_replies: int


def try_checkpoint(checkpoint: str, job: Job, folder: Path) -> Tried:
    """Raises `Misuse` if pytest refuses the run, and `RunStopped` if that neither passes nor fails."""
    options = {"model": checkpoint, "baseline": job.baselines, "out": shown(folder)}
    # What pytest prints is progress. The standard output is kept for the result, which may be JSON.
    with redirect_stdout(sys.stderr):
        status, _ = run_pytest(None, options, job.pytest_words, quiet=False)
    if not (folder / REPORT_DATA).is_file():
        raise RunStopped(f"pytest stored no verdict (exit status {status}).")

    report = json.loads(read_text(folder / REPORT_DATA))
    verdict = report["verdict"]
    failed_gates = {gate["name"]: gate["reason"] for gate in report["gates"] if not gate["passed"]}
    if verdict == "ungated":
        raise Misuse("nothing was gated. Give a --baseline, and a metric that can fail against it.")
    if verdict not in ("pass", "fail"):
        why = "".join(f" {name}: {reason}" for name, reason in list(failed_gates.items())[:1])
        raise RunStopped(f"its verdict is {verdict!r}, which is neither a pass nor a failure.{why}")
    if verdict == "pass" and status != 0:
        raise RunStopped(
            f"its gates passed, but pytest exited with {status}, as when another test fails. "
            "Mend that test, or name only the folder of your evals."
        )
    return Tried(folder, verdict, failed_gates, read_manifest(folder).reused)
