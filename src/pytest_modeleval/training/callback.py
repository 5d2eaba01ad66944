"""Gates each checkpoint that transformers' Trainer saves."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm  # type: ignore[import-untyped]
from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from pytest_modeleval.errors import Misuse, RunStopped, describe, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.runs.store import is_run, load_finished_run
from pytest_modeleval.training.evaluating import (
    EvaluationResult,
    Name,
    baseline_names,
    evaluate,
    overall_rows,
    run_pytest,
)


class ModelevalCallback(TrainerCallback):  # type: ignore[misc]
    """Evaluates each saved checkpoint, logs its figures through the Trainer, and names the best that passed.

    `out` holds a run for each checkpoint. `options` are those of `evaluate`. The checkpoints share one
    budget of false alarms, so that a long training is no likelier to be stopped by chance than a short one.
    """

    def __init__(
        self,
        paths: Name | Iterable[Name],
        *,
        baseline: Name | Sequence[Name] | None = None,
        out: Name | None = None,
        stop_on_failure: bool = False,
        best_by: str | None = None,
        **options: Any,
    ) -> None:
        self._paths = paths if isinstance(paths, str | PathLike) else list(paths)
        self._out, self._stop_on_failure, self._best_by = out, stop_on_failure, best_by
        self._options: dict[str, Any] = {"baseline": baseline, "quiet": True} | options
        self.results: dict[Path, EvaluationResult] = {}
        """By checkpoint, oldest first."""
        self._resumed_a_failure = False

    @property
    def best_checkpoint(self) -> Path | None:
        """The best that passed and that the Trainer has not deleted. Of equals, it is the latest."""
        passed = {
            checkpoint: overall_rows(result.report)
            for checkpoint, result in reversed(self.results.items())
            if result.passed and checkpoint.is_dir()
        }
        if not passed:
            return None
        rows = next(iter(passed.values()))
        shared = [name for name in rows if all(name in others for others in passed.values())]
        gated = [name for name in shared if not rows[name]["advisory"]]
        rates = [name for name in gated if rows[name]["kind"] == "rate"]
        names = [self._best_by] if self._best_by in shared else rates or gated[:1]

        def merit(checkpoint: Path) -> float:
            own = (passed[checkpoint][str(name)] for name in names)
            return float(sum(-row["value"] if row["lower_is_better"] else row["value"] for row in own))

        return max(passed, key=merit)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.results = {}
        _on_first_process(state, lambda: self._check(args))
        # A resumed training's earlier checkpoints may be the best. Their replies are in the cache.
        steps = _on_first_process(state, lambda: _saved_steps(args, state.global_step))
        results = [self._gate(_checkpoint(args, step), args, state) for step in steps]
        self._resumed_a_failure = any(map(self._ends_training, results))
        if self._resumed_a_failure:
            control.should_training_stop = True
            _say(state, "training stops here: resume from before that checkpoint, or without stop_on_failure")

    def on_step_begin(self, args: Any, state: Any, control: Any, *, optimizer: Any = None, **_: Any) -> None:
        # The Trainer looks at `should_training_stop` only after a step. This one must change no weight.
        if self._resumed_a_failure:
            for group in optimizer.param_groups:
                group["lr"] = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._resumed_a_failure:
            control.should_save = control.should_evaluate = control.should_log = False

    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        result = self._gate(_checkpoint(args, state.global_step), args, state)
        figures = {} if result is None else result.metrics
        # MLflow refuses other characters in a name.
        logs = {re.sub(r"[^\w./-]", "_", name.replace("::", "/")): value for name, value in figures.items()}
        logs["passed"] = float(bool(result))
        _log({f"modeleval/{name}": value for name, value in logs.items()}, args, state, control)
        if self._ends_training(result):
            control.should_training_stop = True
            _say(state, "training stops here")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        best = self.best_checkpoint
        _say(
            state,
            f"the best checkpoint that passed is {shown(best)}" if best else "no kept checkpoint passed",
        )

    def _ends_training(self, result: EvaluationResult | None) -> bool:
        return self._stop_on_failure and not result and (result is None or result.verdict != "ungated")

    def _check(self, args: Any) -> None:
        """Refuse faults in the suites and options now, and not hours later."""
        if args.save_strategy == "no":
            raise Misuse("ModelevalCallback gates saved checkpoints, and none is saved. Set save_strategy.")
        later = ("args", "quiet", "tokenizer")
        options = {name: value for name, value in self._options.items() if name not in later}
        for baseline in map(Path, baseline_names(options["baseline"])):
            # A hub id's owner is no folder here.
            is_missing_run = baseline.parent.name and baseline.parent.is_dir() and not baseline.exists()
            if is_run(baseline) or is_missing_run:
                load_finished_run(baseline)
        status, said = run_pytest(self._paths, options | {"model": "model"}, ["--collect-only"], quiet=True)
        if status:
            raise Misuse(f"ModelevalCallback found no eval item to run:\n{said}")

    def _gate(self, checkpoint: Path, args: Any, state: Any) -> EvaluationResult | None:
        first = Path(self._out or Path("runs", Path(args.output_dir).absolute().name), checkpoint.name)
        names = itertools.chain([first], (Path(f"{first}-{number}") for number in itertools.count(2)))
        out = next(name for name in names if not name.exists())
        self.results.pop(checkpoint, None)
        options: dict[str, Any] = {"looks": _checkpoints_to_save(args, state)} | self._options
        try:
            result: EvaluationResult = _on_first_process(
                state, lambda: evaluate(self._paths, model=shown(checkpoint), out=out, **options)
            )
        except (Misuse, RunStopped) as error:
            # At first, the settings are at fault. Later, a passing fault must not end days of training.
            if not self.results:
                raise
            _say(state, f"{checkpoint.name} could not be gated: {error}")
            return None
        is_first = not self.results and result.verdict != "incomplete"
        if is_first and self._best_by and self._best_by not in result.metrics:
            raise Misuse(f"best_by: no metric is {self._best_by!r}. {nearest(self._best_by, result.metrics)}")
        self.results[checkpoint] = result
        failed = some(gate.name for gate in result.gates if not gate.passed)
        verdict = "other tests failed" if result.verdict == "pass" and not result else result.verdict
        _say(state, f"{checkpoint.name}: {verdict}{failed and f' ({failed})'}, in {shown(result.folder)}")
        return result


def _checkpoint(args: Any, step: int) -> Path:
    return Path(args.output_dir, f"checkpoint-{step}").absolute()


def _checkpoints_to_save(args: Any, state: Any) -> int:
    """The most checkpoints that the whole training can save. Each is one more chance of a false alarm."""
    # Saving only the best checkpoints may save one after any evaluation.
    strategy, every = args.save_strategy, state.save_steps
    if strategy == "best":
        strategy, every = args.eval_strategy, state.eval_steps
    count: float = state.num_train_epochs if strategy == "epoch" else state.max_steps / every
    return max(1, ceil(count))


def _saved_steps(args: Any, last: int) -> list[int]:
    names = (path.name.removeprefix("checkpoint-") for path in Path(args.output_dir).glob("checkpoint-*"))
    return sorted(int(name) for name in names if name.isdecimal() and int(name) <= last)


def _on_first_process(state: Any, work: Callable[[], Any]) -> Any:
    """Do `work` on rank 0. The other processes wait, and get its result or its error."""
    outcome: list[Any] = [None]
    if state.is_world_process_zero:
        try:
            outcome = [work()]
        except Exception as error:
            outcome = [error if isinstance(error, Misuse) else RunStopped(describe(error))]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _log(logs: dict[str, float], args: Any, state: Any, control: Any) -> None:
    """Log as `Trainer.log` does. TRL's own would also flush the averages that it is gathering."""
    state.log_history.append(logs | {"epoch": state.epoch, "step": state.global_step})
    # A callback is given no way to reach the others, so their handler is found among its callers.
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    if frame:
        frame.f_locals["self"].on_log(args, state, control, logs)


def _say(state: Any, line: str) -> None:
    if state.is_world_process_zero:
        tqdm.write(plain(f"modeleval: {line}"))
