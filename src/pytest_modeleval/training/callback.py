"""Gates each checkpoint that transformers' Trainer saves.

The Trainer calls a callback's `on_*` methods with its `args` (the `TrainingArguments`), its `state` (how far
it has got) and a `control`, whose flags tell it what to do next.

In a distributed training, every process calls them. Only rank 0 evaluates, and it sends each result to the
others, so that all of them stop at the same step.

A training may be resumed from a checkpoint that failed, or from a later one. With `stop_on_failure` it must
then not go on. But the Trainer takes one step before it asks whether to stop, so that step is made harmless.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm.auto import tqdm  # type: ignore[import-untyped]
from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from pytest_modeleval.errors import Misuse, RunStopped, describe, nearest, some
from pytest_modeleval.evaluation.options import OFF, project_defaults
from pytest_modeleval.evaluation.project import project_folder
from pytest_modeleval.files import shown
from pytest_modeleval.models.checkpoint.files import locate_tokenizer
from pytest_modeleval.models.serving.installed import check_server
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.runs.store import is_run, load_finished_run
from pytest_modeleval.training.evaluating import EvaluationResult, OverallFigure, evaluate, overall_figures
from pytest_modeleval.training.pytest_process import Name, baseline_names, run_pytest, server_flags
from pytest_modeleval.training.sharding import require_whole_checkpoints

_T = TypeVar("_T")

# Any character but a letter, a digit and `_./-`. MLflow refuses most of those in a metric's name.
_UNFIT_FOR_A_LOG = re.compile(r"[^\w./-]")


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
        # An iterator would be spent after the first checkpoint.
        self._paths = paths if isinstance(paths, str | PathLike) else list(paths)
        self._out, self._stop_on_failure, self._best_by = out, stop_on_failure, best_by
        self._options: dict[str, Any] = {"baseline": baseline, "quiet": True} | options
        self.results: dict[Path, EvaluationResult] = {}
        """By checkpoint, oldest first."""
        self._resumed_past_a_failure = False

    @property
    def best_checkpoint(self) -> Path | None:
        """The best that passed and that the Trainer has not deleted. Of equals, it is the latest."""
        # Latest first, since `max` gives the first of equals.
        passed = {}
        for checkpoint, result in reversed(self.results.items()):
            if result.passed and checkpoint.is_dir():
                passed[checkpoint] = overall_figures(result.report)
        if not passed:
            return None
        metrics = _metrics_to_rank_by(list(passed.values()), self._best_by)

        def merit(checkpoint: Path) -> float:
            figures = [passed[checkpoint][metric] for metric in metrics]
            return sum(-figure.value if figure.lower_is_better else figure.value for figure in figures)

        return max(passed, key=merit)

    def on_train_begin(
        self,
        args: Any,
        state: Any,
        control: Any,
        *,
        model: Any = None,
        processing_class: Any = None,
        train_dataloader: Any = None,
        **_: Any,
    ) -> None:
        self.results = {}
        require_whole_checkpoints(model)
        _on_first_process(state, lambda: self._check_settings(args))
        saves_tokenizer = processing_class is not None or _collator_has_tokenizer(train_dataloader)
        _on_first_process(state, lambda: self._check_tokenizer(model, saves_tokenizer))

        # A resumed training's earlier checkpoints may be the best. Their replies are in the cache.
        self._resumed_past_a_failure = False
        for step in _on_first_process(state, lambda: _saved_steps(args, state.global_step)):
            result = self._gate(_checkpoint_at(step, args), args, state)
            if self._ends_training(result):
                self._resumed_past_a_failure = True
        if self._resumed_past_a_failure:
            control.should_training_stop = True
            _say(state, "training stops here: resume from before that checkpoint, or without stop_on_failure")

    def on_step_begin(self, args: Any, state: Any, control: Any, *, optimizer: Any = None, **_: Any) -> None:
        if self._resumed_past_a_failure:
            # The one step that the Trainer still takes must change no weight.
            for group in optimizer.param_groups:
                group["lr"] = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._resumed_past_a_failure:
            # Nor may it leave a checkpoint or a log.
            control.should_save = control.should_evaluate = control.should_log = False

    # The Trainer may also decide to save at the end of an epoch.
    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        result = self._gate(_checkpoint_at(state.global_step, args), args, state)
        _log(_logs_of(result), args, state, control)
        if self._ends_training(result):
            control.should_training_stop = True
            _say(state, "training stops here")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if best := self.best_checkpoint:
            is_blind = any(result.passed_early for result in self.results.values())
            caveat = ", leaving out the suites that a quick gate only sampled" if is_blind else ""
            _say(state, f"the best checkpoint that passed is {shown(best)}{caveat}")
        else:
            _say(state, "no kept checkpoint passed")

    def _ends_training(self, result: EvaluationResult | None) -> bool:
        """A checkpoint that could not be gated counts as failed. One that had no gate to pass does not."""
        if not self._stop_on_failure:
            return False
        return result is None or not (result.passed or result.verdict == "ungated")

    def _check_settings(self, args: Any) -> None:
        """Refuse faults in the suites and options now, and not hours later at the first checkpoint."""
        if args.save_strategy == "no":
            raise Misuse("ModelevalCallback gates saved checkpoints, and none is saved. Set save_strategy.")
        for name in baseline_names(self._options["baseline"]):
            if _is_meant_as_stored_run(Path(name)):
                load_finished_run(Path(name))

        # These are not for pytest's command line as they stand. A tokenizer may be a loaded one.
        for_evaluate = ("args", "quiet", "tokenizer")
        options = {name: value for name, value in self._options.items() if name not in for_evaluate}
        # There is no checkpoint yet. Any name serves, since collecting opens no model.
        options["model"] = "model"
        words = [*self._options.get("args", ()), "--collect-only"]
        status, last_lines = run_pytest(self._paths, options, words, quiet=True)
        if status:
            raise Misuse(f"ModelevalCallback found no eval item to run:\n{last_lines}")
        if options.get("serve") not in (None, "none"):
            check_server(options["serve"], server_flags(options.get("serve_args") or ()))

    def _check_tokenizer(self, model: Any, saves_tokenizer: bool) -> None:
        """Refuse a training for whose checkpoints there would be no tokenizer."""
        first_path = self._paths if isinstance(self._paths, str | PathLike) else self._paths[0]
        defaults = project_defaults(project_folder(Path(first_path).absolute(), Path.cwd()))
        options = defaults | {name: value for name, value in self._options.items() if value is not None}
        tokenizer = options.get("tokenizer", OFF)
        if any(str(word).startswith("--modeleval-tokenizer") for word in options.get("args", ())):
            return
        if tokenizer != OFF:
            if isinstance(tokenizer, str | PathLike):
                locate_tokenizer(fspath(tokenizer))
        # An adapter has its base's tokenizer.
        elif not saves_tokenizer and not hasattr(model, "peft_config"):
            raise Misuse(
                "ModelevalCallback gates saved checkpoints, and this Trainer saves no tokenizer with them. "
                "Give the Trainer processing_class=tokenizer, or the callback tokenizer=."
            )

    def _gate(self, checkpoint: Path, args: Any, state: Any) -> EvaluationResult | None:
        """Evaluate a checkpoint, and keep its result. None if it could not be evaluated."""
        runs = Path(self._out or Path("runs", Path(args.output_dir).absolute().name))
        out = _unused_folder(runs / checkpoint.name)
        options: dict[str, Any] = {"looks": _checkpoints_to_save(args, state)} | self._options
        # An older result is not of the weights that are now in this folder.
        self.results.pop(checkpoint, None)
        is_first = not self.results
        try:
            result = _on_first_process(
                state, lambda: evaluate(self._paths, model=shown(checkpoint), out=out, **options)
            )
        except (Misuse, RunStopped) as error:
            # At first, the settings are at fault. Later, a fault that may pass must not end days of training.
            if is_first:
                raise
            _say(state, f"{checkpoint.name} could not be gated: {error}")
            return None
        assert result is not None, "rank 0 always gets a result"

        # An incomplete run may lack any metric's figure.
        if is_first and result.verdict != "incomplete":
            self._check_best_by(result)
        self.results[checkpoint] = result
        _say(state, f"{checkpoint.name}: {_verdict_in_words(result)}, in {shown(result.folder)}")
        return result

    def _check_best_by(self, result: EvaluationResult) -> None:
        sampled = result.report.get("passed_early", {}).get("sampled", {})
        if self._best_by and self._best_by.partition("::")[0] in sampled:
            raise Misuse(
                f"best_by: a quick gate only samples {self._best_by!r}, and gives no figure to rank by. "
                "Pass quick=0, or leave best_by out."
            )
        if self._best_by and self._best_by not in result.metrics:
            raise Misuse(f"best_by: no metric is {self._best_by!r}. {nearest(self._best_by, result.metrics)}")


def _metrics_to_rank_by(checkpoints: Sequence[Mapping[str, OverallFigure]], best_by: str | None) -> list[str]:
    """Of the metrics that every checkpoint has: `best_by`, else the gated rates, else the first gated one."""
    figures = checkpoints[0]
    shared = [metric for metric in figures if all(metric in others for others in checkpoints)]
    if best_by is not None and best_by in shared:
        return [best_by]
    gated = [metric for metric in shared if not figures[metric].advisory]
    rates = [metric for metric in gated if figures[metric].is_rate]
    return rates or gated[:1]


def _is_meant_as_stored_run(baseline: Path) -> bool:
    """Whether it is a stored run, or a name that is missing from a folder which exists.

    A hub id, such as `owner/model`, looks like a path, but its owner is no folder here.
    """
    is_inside_a_folder = bool(baseline.parent.name) and baseline.parent.is_dir()
    return is_run(baseline) or (is_inside_a_folder and not baseline.exists())


# The Trainer's checkpoints.


def _collator_has_tokenizer(dataloader: Any) -> bool:
    """The Trainer saves that one if it has none of its own. It may have put a wrapper around the collator."""
    wrapper = getattr(dataloader, "collate_fn", None)
    collator = getattr(wrapper, "data_collator", wrapper)
    return getattr(collator, "tokenizer", None) is not None


def _checkpoint_at(step: int, args: Any) -> Path:
    return Path(args.output_dir, f"checkpoint-{step}").absolute()


def _saved_steps(args: Any, last: int) -> list[int]:
    """The steps, up to `last`, whose checkpoints are on disk."""
    steps = []
    for path in Path(args.output_dir).glob("checkpoint-*"):
        number = path.name.removeprefix("checkpoint-")
        if number.isdecimal() and int(number) <= last:
            steps.append(int(number))
    return sorted(steps)


def _checkpoints_to_save(args: Any, state: Any) -> int:
    """The most checkpoints that the whole training can save. Each is one more chance of a false alarm."""
    strategy, every = args.save_strategy, state.save_steps
    if strategy == "best":
        # Any evaluation may find the best so far, and save it.
        strategy, every = args.eval_strategy, state.eval_steps
    count: float = state.num_train_epochs if strategy == "epoch" else state.max_steps / every
    return max(1, ceil(count))


def _unused_folder(wanted: Path) -> Path:
    """`wanted` or, if an earlier training has stored a run there, `wanted-2`, `wanted-3` and so on."""
    folder, number = wanted, 1
    while folder.exists():
        number += 1
        folder = Path(f"{wanted}-{number}")
    return folder


def _on_first_process(state: Any, work: Callable[[], _T]) -> _T:
    """Do `work` on rank 0. The other processes wait, and get its result or its error."""
    # A list of one, since that is what torch broadcasts.
    outcome: list[Any] = [None]
    if state.is_world_process_zero:
        try:
            outcome[0] = work()
        except Misuse as error:
            outcome[0] = error
        except Exception as error:
            # Not every exception can be pickled, as it must be to reach the others.
            outcome[0] = RunStopped(describe(error))
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    result: _T = outcome[0]
    return result


# Telling the user.


def _logs_of(result: EvaluationResult | None) -> dict[str, float]:
    if result is None:
        return {"modeleval/passed": 0.0}
    logs = {}
    for metric, value in result.metrics.items():
        name = _UNFIT_FOR_A_LOG.sub("_", metric.replace("::", "/"))
        logs[f"modeleval/{name}"] = value
    logs["modeleval/passed"] = float(result.passed)
    return logs


def _log(logs: dict[str, float], args: Any, state: Any, control: Any) -> None:
    """Log as `Trainer.log` does. TRL's own `log` would also flush the averages that it is gathering."""
    state.log_history.append(logs | {"epoch": state.epoch, "step": state.global_step})
    if handler := _calling_handler():
        handler.on_log(args, state, control, logs)


def _calling_handler() -> Any:
    """The Trainer's `CallbackHandler`, which passes a log to every callback, such as TensorBoard's.

    A callback is given no way to reach it, so it is found among the callers. None if it is not one of them.
    """
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if isinstance(caller, CallbackHandler):
            return caller
        frame = frame.f_back
    return None


def _verdict_in_words(result: EvaluationResult) -> str:
    if result.verdict == "pass" and not result.passed:
        return "other tests failed"
    if failed := [gate.name for gate in result.gates if not gate.passed]:
        return f"{result.verdict} ({some(failed)})"
    return "pass, on a sample" if result.passed_early else result.verdict


def _say(state: Any, line: str) -> None:
    if state.is_world_process_zero:
        # Unlike `print`, this leaves the Trainer's progress bar whole.
        tqdm.write(plain(f"modeleval: {line}"))
