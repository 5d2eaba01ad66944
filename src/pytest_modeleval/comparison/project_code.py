"""Finds the project of a stored run, and scores stored replies with its Python tests and its scorers.

Only pytest can load those, so a child process does it. Its side is `plugin/rescoring.py`.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import excerpt
from pytest_modeleval.records import Item, Key, Reply, Score, digest
from pytest_modeleval.runs.schema import MetricRecord

PLUGIN = "pytest_modeleval.plugin.rescoring"
OPTION = "--rescore-job"
COSTLY_SAMPLE = 100
"""How many replies a scorer that is declared costly is asked to score again."""


@dataclass(frozen=True)
class Job:
    """What the child is to score."""

    items: dict[str, dict[str, Item]]
    metrics: dict[str, dict[str, MetricRecord]]
    """By suite, then by name."""
    replies: dict[Key, Reply]
    """The replies of several runs to one item are numbered as its trials."""
    baselines: dict[Key, Reply]
    """For a scorer that reads the baseline's reply, the one that each of `replies` was held against."""


@dataclass(frozen=True)
class Answer:
    """What the child sends back."""

    scores: dict[Key, dict[str, Score]]
    problem: str | None = None
    """Why some scores may be missing."""


def answer_file(job_file: Path) -> Path:
    return job_file.with_name("answer")


def sampled(job: Job, suite: str, record: MetricRecord) -> list[Key]:
    """The replies that a metric scores again: all of its suite's, unless it is costly."""
    replies = job.baselines if record.needs_baseline else job.replies
    keys = [key for key in replies if key.suite == suite]
    if record.costly:
        # Sorting by digest draws a sample that is the same in the parent and in the child.
        return sorted(keys, key=digest)[:COSTLY_SAMPLE]
    return keys


def project_root(paths: Iterable[str], run_folder: Path) -> Path | None:
    """The folder that a run was made from: the one in which its suites' `paths` lead to files."""
    here, run_folder, paths = Path.cwd(), run_folder.absolute(), list(paths)
    places = [here, *here.parents, *run_folder.parents]
    if run_folder.is_relative_to(here):
        # From a monorepo's root, the project that holds the run comes first.
        places = list(run_folder.parents)
    for place in places:
        if paths and all((place / path).is_file() for path in paths):
            return place
    return None


def score_in_project(job: Job, files: Iterable[str], root: Path) -> Answer:
    """Run pytest on `files` in `root`, with stored replies in place of a model. It stores no run."""
    with tempfile.TemporaryDirectory() as scratch:
        job_file = Path(scratch, "job")
        job_file.write_bytes(pickle.dumps(job))
        command = [sys.executable, "-m", "pytest", "-p", "modeleval", "-p", PLUGIN, f"{OPTION}={job_file}"]
        command += ["-q", "-o", f"cache_dir={scratch}/cache", "--continue-on-collection-errors"]
        command += [str(root / file) for file in sorted(files)]
        child = subprocess.run(
            command,
            cwd=root,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if answer_file(job_file).is_file():
            answer: Answer = pickle.loads(answer_file(job_file).read_bytes())
            return answer
    last_line = child.stdout.strip().rpartition("\n")[2]
    return Answer({}, f"pytest stopped with: {excerpt(last_line)}")
