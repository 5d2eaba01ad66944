"""Finds the logs that a path names, and imports them with the reader for their harness."""

import glob
from collections.abc import Mapping
from pathlib import Path

from pytest_modeleval.errors import Misuse, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.importing import inspect_log, lm_eval_log
from pytest_modeleval.importing.logged import LoggedTask, left_out_of, make_run
from pytest_modeleval.runs.schema import Run


def import_run(path: Path, lower_is_better: Mapping[str, bool]) -> tuple[Run, list[str]]:
    """The run, and a sentence on each metric that had to be left out.

    `lower_is_better` gives the direction of some metrics by name, and overrides what the logs say.
    """
    tasks = _read_logs(path)
    metrics: set[str] = set()
    for task in tasks:
        metrics.update(task.metrics)
    if unknown := sorted(lower_is_better.keys() - metrics):
        raise Misuse(f"{shown(path)}: has no metric {unknown[0]!r}. {nearest(unknown[0], metrics)}")
    return make_run(tasks, lower_is_better), left_out_of(tasks)


def _read_logs(path: Path) -> list[LoggedTask]:
    files = _files_at(path)
    results_files = [file for file in files if lm_eval_log.is_results_file(file)]
    if len(results_files) > 1:
        listed = some(map(shown, results_files))
        raise Misuse(f"{shown(path)}: holds {len(results_files)} lm-eval runs: {listed}. Name one.")
    if results_files:
        return lm_eval_log.read(results_files[0])

    # A JSON file that the user names is tried as a log, whatever its name.
    logs = [
        file for file in files if inspect_log.is_log_file(file) or (file == path and file.match("*.json"))
    ]
    if not logs:
        raise Misuse(
            f"{shown(path)}: neither lm-eval's output nor an Inspect log. "
            "Name lm-eval's --output_path, or a .eval file."
        )
    return [inspect_log.read(log) for log in logs]


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.rglob("*"))
    if path.exists():
        return [path]
    # Given `--output_path base.json`, lm-eval writes base_TIME.json.
    if path.suffix == ".json":
        pattern = f"{glob.escape(path.stem)}_{lm_eval_log.TIME_GLOB}.json"
        if files := sorted(path.parent.glob(pattern)):
            return files
    raise Misuse(f"{shown(path)}: there is no such file or folder. Check the path.")
