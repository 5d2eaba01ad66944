"""Tells the checkpoints on the command line from pytest's paths and options, and checks them.

The checkpoints are the first words that are no option's, and pytest's paths may stand among them. A mistyped
name is refused here, since the search might not reach it for an hour, or ever.
"""

import argparse
import os.path
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.files import shown
from pytest_modeleval.models.backend import GGUF, backend_for
from pytest_modeleval.models.checkpoint.source import locate
from pytest_modeleval.runs.order import check_oldest_first
from pytest_modeleval.suites.load import SUFFIX

_ORDER_OF_WORDS = "Name the checkpoints together, oldest first, and then pytest's options."
_NOT_FOR_A_BISECT = {
    "--model": "each checkpoint is the model in turn",
    "--modeleval-model": "each checkpoint is the model in turn",
    "--modeleval-shard": "a shard has no verdict",
}
_FILES_OF_A_MODEL = ("config.json", "adapter_config.json", "*.safetensors")


@dataclass(frozen=True)
class Job:
    checkpoints: list[str]
    baselines: list[str] | None
    """None leaves them to `[tool.modeleval]`."""
    pytest_words: list[str]


def job_of(args: argparse.Namespace) -> Job:
    """Raises `Misuse`."""
    # Words after a `--` are pytest's as any others are, and it must not hide the options that we add.
    further_words = [word for word in args.further_words if word != "--"]
    _check_further_words(further_words)
    paths = [word for word in args.checkpoints if _is_test_path(word)]
    checkpoints = [_as_shown(word) for word in args.checkpoints if word not in paths]
    job = Job(checkpoints, args.baseline, [*paths, *further_words])

    for name in checkpoints:
        _check_exists(name)
    if len(checkpoints) < 2:
        raise Misuse(f"bisect takes two checkpoints or more, and got {len(checkpoints)}. {_ORDER_OF_WORDS}")

    def command_with(names: Sequence[str]) -> list[str]:
        words = ["modeleval", "bisect", *names]
        words += [f"--baseline={baseline}" for baseline in job.baselines or ()]
        if args.out:
            words.append(f"--out={args.out}")
        if args.json:
            words.append("--json")
        return words + job.pytest_words

    check_oldest_first(checkpoints, "checkpoint", args.keep_order, command_with)
    return job


def _check_further_words(words: Sequence[str]) -> None:
    for previous, word in pairwise(["", *words]):
        flag = word.partition("=")[0]
        if flag in _NOT_FOR_A_BISECT:
            raise Misuse(f"{flag}: {_NOT_FOR_A_BISECT[flag]}. Leave the option out.")
        may_be_a_value = previous.startswith("-") and "=" not in previous
        if not (may_be_a_value or word.startswith("-")) and _holds_a_model(word):
            # pytest would find no test in it, and it would be left out in silence.
            raise Misuse(
                f"{word} stands apart from the other checkpoints. {_ORDER_OF_WORDS} "
                "For several baselines, repeat --baseline."
            )


def _holds_a_model(name: str) -> bool:
    # Unlike pathlib, this does not raise on a word that is too long to be a file's name.
    if not os.path.exists(name):  # noqa: PTH110
        return False
    if is_stored(name) or name.lower().endswith(GGUF):
        return True
    return any(any(Path(name).glob(pattern)) for pattern in _FILES_OF_A_MODEL)


def _is_test_path(word: str) -> bool:
    # It may go on to name a test, as in `evals/test_quiz.py::test_digit`.
    name = word.partition("::")[0]
    if not os.path.isdir(name):  # noqa: PTH112
        return name.endswith((SUFFIX, ".py"))
    if any(Path(name).glob("*.safetensors")):
        return False
    return any(any(Path(name).rglob(tests)) for tests in (f"*{SUFFIX}", "*test*.py"))


def _as_shown(name: str) -> str:
    """So that `ckpt`, `ckpt/` and `./ckpt` are one name."""
    return shown(name) if os.path.exists(name) else name  # noqa: PTH110


def _check_exists(name: str) -> None:
    """Whether an endpoint or a function answers is left to its run."""
    if name.startswith(("http://", "https://")):
        # Imported late, since it brings in the HTTP client.
        from pytest_modeleval.models.endpoint.connection import split_address

        # This refuses an address with a key in it, before it is printed or stored.
        split_address(name)
    if _holds_a_model(name):
        return
    if os.path.exists(name):  # noqa: PTH110
        raise Misuse(f"{name}: holds no model and no eval test. Leave it out.")
    if backend_for(name).runs_here:
        try:
            locate(name, ["config.json", "adapter_config.json"], "checkpoint")
        except Misuse as error:
            raise Misuse(f"{error} {_ORDER_OF_WORDS}") from None
