"""`evaluate`: a pytest run from Python. It runs in a child process, so the caller's stays as it was."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, RunStopped, nearest
from pytest_modeleval.evaluation.options import Options, baseline_list
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.runs.folder import new_folder, unfinished_run
from pytest_modeleval.runs.store import REPORT_DATA

Name = str | os.PathLike[str]

_LAUNCHERS = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("TORCHELASTIC_", "ACCELERATE_", "FSDP_"),
)
"""These variables would make the child load its model as one of the training's processes."""


class GateOutcome(NamedTuple):
    name: str
    passed: bool
    reason: str


@dataclass(frozen=True)
class EvaluationResult:
    verdict: str
    passed: bool
    """The verdict is `pass`, and no other test failed. A run that gated nothing has not passed."""
    metrics: dict[str, float]
    """Each rate or mean, by `suite::metric`."""
    gates: list[GateOutcome] = field(repr=False)
    folder: Path
    report: dict[str, Any] = field(repr=False)
    """All of report.json."""

    def __bool__(self) -> bool:
        return self.passed


def evaluate(
    paths: Name | Iterable[Name],
    *,
    model: Any = None,
    baseline: Name | Sequence[Name] | None = None,
    out: Name | None = None,
    tokenizer: Any = None,
    args: Sequence[str] = (),
    quiet: bool = False,
    **options: Any,
) -> EvaluationResult | None:
    """Run the suites in `paths`, as `pytest PATHS --model MODEL --baseline BASELINE` would.

    `baseline` may be a list, and the model must then pass against each.
    `model` and `tokenizer` may be loaded ones. `options` are those of `--modeleval-NAME`, and `args` further
    words for pytest. Raises `Misuse` where pytest would refuse. Processes other than rank 0 get None at once.
    """
    if not is_first_process():
        return None
    if callable(model) and not hasattr(model, "parameters"):
        raise Misuse('model: a function is given by its name. Write model="py:module:function".')
    folder = Path(out).absolute() if out else new_folder(str(model) if _is_name(model) else "model")
    unfinished_run(folder)
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        if not (_is_name(model) and _is_name(tokenizer)):
            from pytest_modeleval.training.saving import saved

            model = model if _is_name(model) else stack.enter_context(saved(model, folder / ".model"))
            if not _is_name(tokenizer):
                tokenizer = stack.enter_context(saved(tokenizer, folder / ".tokenizer"))
        named = {"model": model, "baseline": baseline, "out": shown(folder), "tokenizer": tokenizer}
        status, said = run_pytest(paths, named | options, args, quiet)
        if status not in (0, 1) or not (folder / REPORT_DATA).is_file():
            if model is None and status == 0:
                raise Misuse("No eval item ran, as no --model was given. Pass model=.")
            raise RunStopped(f"pytest stored no verdict (exit status {status}):\n{said}")
    return _result(folder, status)


def is_first_process() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", "0") in ("0", "-1")


def run_pytest(
    paths: Name | Iterable[Name], options: Mapping[str, Any], args: Sequence[str], quiet: bool
) -> tuple[int, str]:
    """pytest's exit status and last lines. Raises `Misuse` if it refuses the run."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed or isinstance(args, str):
        raise Misuse('paths takes one path or more, and args a list of words, such as ["-n", "4"].')
    command = [sys.executable, "-P", "-u", "-m", "pytest", "-p", "modeleval", "-q", *args]
    command += [*_flags(options), *(os.fspath(path) for path in listed)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHERS)}
    environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        # The child needs room for a model of its own.
        torch.cuda.empty_cache()
    last: deque[str] = deque(maxlen=40)
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as child:
        try:
            # A notebook shows what goes through `print`, and not what a child writes.
            for line in child.stdout or ():
                last.append(line)
                if not quiet:
                    print(line, end="", flush=True)
        except BaseException:
            child.terminate()
            child.wait()
            raise
    said = "".join(last).strip()
    if child.returncode == 4:
        raise Misuse(said.partition("ERROR: ")[2] or said)
    return child.returncode, said


def baseline_names(baseline: Name | Iterable[Name] | None) -> tuple[str, ...]:
    """The argument `baseline`, which is one name, several or None. Raises `Misuse` for an empty list."""
    if baseline is None:
        return ()
    listed = [baseline] if isinstance(baseline, str | os.PathLike) else baseline
    return baseline_list([os.fspath(name) for name in listed], "baseline")


def _flags(options: Mapping[str, Any]) -> list[str]:
    known, flags = [each.name for each in fields(Options)], []
    for name, value in options.items():
        if name not in known:
            raise Misuse(f"unknown option {name!r}. {nearest(name, known)}")
        flag = "--modeleval-" + name.replace("_", "-")
        if name == "baseline":
            flags += [f"{flag}={one}" for one in baseline_names(value)]
        elif value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={','.join(value) if isinstance(value, list | tuple) else value}")
    return flags


def _is_name(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def overall_rows(report: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By `suite::metric`, the rows of report.json that are of a whole metric and have a value."""
    rows = (row for row in report["metrics"] if row["category"] is None and row["budget"] is None)
    valued = (row | {"value": row.get("rate", row.get("mean"))} for row in rows)
    return {f"{row['suite']}::{row['metric']}": row for row in valued if row["value"] is not None}


def _result(folder: Path, status: int) -> EvaluationResult:
    report = json.loads(read_text(folder / REPORT_DATA))
    return EvaluationResult(
        verdict=report["verdict"],
        passed=report["verdict"] == "pass" and status == 0,
        metrics={name: row["value"] for name, row in overall_rows(report).items()},
        gates=[GateOutcome(gate["name"], gate["passed"], gate["reason"]) for gate in report["gates"]],
        folder=folder,
        report=report,
    )
