"""Turns another harness's logs into a run. Their scores stand as they are."""

import glob
from collections.abc import Mapping
from pathlib import Path

from pytest_modeleval.errors import Misuse, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.importing import inspect_log, lm_eval
from pytest_modeleval.importing.logged import Task, assemble
from pytest_modeleval.runs.schema import Run


def import_run(path: Path, lower_is_better: Mapping[str, bool]) -> tuple[Run, list[str]]:
    """The run, and a sentence on each metric that had to be left out."""
    tasks = _read(path)
    known = {metric for task in tasks for metric in task.metrics}
    for metric in sorted(lower_is_better.keys() - known):
        raise Misuse(f"{shown(path)}: has no metric {metric!r}. {nearest(metric, known)}")
    return assemble(tasks, lower_is_better), [line for task in tasks for line in task.left_out]


def _read(path: Path) -> list[Task]:
    # Given `--output_path base.json`, lm-eval writes base_DATE.json.
    dated = (
        path.parent.glob(f"{glob.escape(path.stem)}_{lm_eval.DATE}.json") if path.suffix == ".json" else ()
    )
    files = sorted(path.rglob("*")) if path.is_dir() else [path] if path.exists() else sorted(dated)
    if not files and not path.exists():
        raise Misuse(f"{shown(path)}: there is no such file or folder. Check the path.")
    results = [file for file in files if lm_eval.is_results(file)]
    if len(results) > 1:
        raise Misuse(
            f"{shown(path)}: holds {len(results)} lm-eval runs: {some(map(shown, results))}. Name one."
        )
    if results:
        return lm_eval.read(results[0])
    logs = [
        file
        for file in files
        if file.suffix == ".eval" or file.match("*.json" if file == path else "????-??-??T*.json")
    ]
    if not logs:
        raise Misuse(
            f"{shown(path)}: neither lm-eval's output nor an Inspect log. "
            "Name lm-eval's --output_path, or a .eval file."
        )
    return [inspect_log.read(log) for log in logs]
