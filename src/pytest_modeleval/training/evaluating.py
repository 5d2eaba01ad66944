"""`evaluate`: a pytest run from Python, whose result is read from the report.json that the run stores."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.runs.folder import new_folder, unfinished_run
from pytest_modeleval.runs.store import REPORT_DATA
from pytest_modeleval.training.pytest_process import Name, run_pytest

# pytest's exit statuses when it has run the tests.
_PASSED = 0
_FAILED = 1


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

    @property
    def passed_early(self) -> bool:
        """Whether a quick gate passed on a sample. The sampled suites then have no `metrics`."""
        return self.verdict == "pass" and "passed_early" in self.report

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
    if not _is_first_process():
        return None
    if callable(model) and not hasattr(model, "parameters"):
        raise Misuse('model: a function is given by its name. Write model="py:module:function".')
    model_name = "model" if _is_loaded(model) else str(model)
    folder = Path(out).absolute() if out else new_folder(model_name)
    # This refuses a folder that is taken, before a model is saved into it.
    unfinished_run(folder)

    with ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, folder)
        model = _name_for_pytest(model, folder / ".model", cleanup)
        tokenizer = _name_for_pytest(tokenizer, folder / ".tokenizer", cleanup)
        named = {"model": model, "baseline": baseline, "out": shown(folder), "tokenizer": tokenizer}
        status, last_lines = run_pytest(paths, named | options, args, quiet)
        has_verdict = status in (_PASSED, _FAILED) and (folder / REPORT_DATA).is_file()
        if not has_verdict:
            if model is None and status == _PASSED:
                raise Misuse("No eval item ran, as no --model was given. Pass model=.")
            raise RunStopped(f"pytest stored no verdict (exit status {status}):\n{last_lines}")
    return _read_result(folder, status)


def _is_first_process() -> bool:
    """Whether this is rank 0 of a distributed training, or there is no such training. It imports no torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", "0") in ("0", "-1")


def _is_loaded(model_or_tokenizer: Any) -> bool:
    return model_or_tokenizer is not None and not isinstance(model_or_tokenizer, str | os.PathLike)


def _name_for_pytest(model_or_tokenizer: Any, folder: Path, cleanup: ExitStack) -> Any:
    """A name or None stays as it is. A loaded object is saved in `folder` until `cleanup` ends."""
    if not _is_loaded(model_or_tokenizer):
        return model_or_tokenizer
    # It imports torch, which a caller with only names need not have.
    from pytest_modeleval.training.saving import saved

    return cleanup.enter_context(saved(model_or_tokenizer, folder))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _read_result(folder: Path, exit_status: int) -> EvaluationResult:
    report = json.loads(read_text(folder / REPORT_DATA))
    return EvaluationResult(
        verdict=report["verdict"],
        passed=report["verdict"] == "pass" and exit_status == _PASSED,
        metrics={name: figure.value for name, figure in overall_figures(report).items()},
        gates=[GateOutcome(gate["name"], gate["passed"], gate["reason"]) for gate in report["gates"]],
        folder=folder,
        report=report,
    )


class OverallFigure(NamedTuple):
    """A metric's rate or mean over all of its suite."""

    value: float
    is_rate: bool
    lower_is_better: bool
    advisory: bool


def overall_figures(report: Mapping[str, Any]) -> dict[str, OverallFigure]:
    """By `suite::metric`, the figure of each metric that has one in a report.json."""
    figures = {}
    for row in report["metrics"]:
        value = row.get("rate", row.get("mean"))
        if row["category"] is None and row["budget"] is None and value is not None:
            figure = OverallFigure(value, row["kind"] == "rate", row["lower_is_better"], row["advisory"])
            figures[f"{row['suite']}::{row['metric']}"] = figure
    return figures
