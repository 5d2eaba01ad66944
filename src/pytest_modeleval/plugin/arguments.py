"""The command line, and the moment before pytest knows our options."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.plugin.private import option_names

MARKER = "modeleval"
PREFIX = "--modeleval-"
SHORT = ("model", "baseline")
OWN_SHORT_NAMES = pytest.StashKey[list[str]]()
"""Those of `SHORT` that are ours in this run, and not another plugin's."""
OPTIONS: dict[str, tuple[str | None, type, str]] = {
    "model": ("X", str, "a checkpoint, adapter, hub id, URL#name, py:module:function, stored run or .jsonl"),
    "baseline": ("X", str, "a stored run, anything that --model takes, or none; repeat it for several"),
    "out": ("DIR", str, "where the run is stored (default: runs/TIME-MODEL)"),
    "system": ("FILE", str, "a system prompt, as part of the thing under test"),
    "pipeline": ("F", str, "module:function around the model, or none to turn the suites' off"),
    "vary": ("A,B", str, "settings that differ from the baseline's on purpose"),
    "tolerance": ("T", float, "the drop that passes, for each rate with no tolerance of its own: 0.02"),
    "relative-tolerance": ("T", float, "the same for any metric, as a share of the baseline's value"),
    "device": ("D", str, "cpu, cuda, cuda:N or mps (default: the baseline's, else cuda if there is one)"),
    "dtype": ("T", str, "float32, bfloat16 or float16 (default: the baseline's, else by device)"),
    "tokenizer": ("X", str, "the tokenizer of a checkpoint that was saved without one"),
    "base": ("X", str, "an adapter's base model (default: the one that it names)"),
    "trials": ("N", int, "replies to each item, in place of the suites' trials"),
    "seed": ("N", int, "in place of the suites' seeds"),
    "fresh": (None, bool, "drop the models' cached replies"),
    "resume": (None, bool, "complete an unfinished run: its endpoint or function has not changed"),
    "early-stop": (None, bool, "fail as soon as a regression is certain"),
    "looks": ("N", int, "this is one of N runs, such as checkpoints, that share one budget of false alarms"),
    "shard": ("I/N", str, "run one of N parts, for modeleval merge"),
    "judge": ("X", str, "the model that judged metrics ask"),
    "judge-revision": ("TEXT", str, "what the judge's endpoint or function serves; it is then cached"),
    "revision": ("TEXT", str, "what an endpoint or function serves; its replies are then cached"),
    "quantization": ("TEXT", str, "how an endpoint's or function's weights are quantized"),
    "concurrency": ("N", int, "calls in flight to an endpoint or function, over the whole run"),
    "timeout": ("S", float, "seconds that one call to an endpoint or function may take"),
}
WITH_VALUES = {PREFIX + name for name, (metavar, _, _) in OPTIONS.items() if metavar} | {
    f"--{n}" for n in SHORT
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("modeleval", "model evaluation")
    for name, (metavar, kind, text) in OPTIONS.items():
        how: dict[str, Any] = {"metavar": metavar, "type": kind} if metavar else {"action": "store_true"}
        group.addoption(PREFIX + name, help=text, **how)


def add_short_names(parser: pytest.Parser, args: Sequence[str]) -> list[str]:
    """Only where they are free, and typed: a conftest.py that loads later may want them too.

    Returns the names that were added.
    """
    group = parser.getgroup("modeleval")
    # Arguments in an @file cannot be seen from here.
    typed = {"--help" if arg.startswith("@") else arg.partition("=")[0] for arg in args}
    # Before pytest 9, a name that another group has is not refused until the arguments are parsed.
    taken = option_names(parser)
    added = []
    for name in SHORT:
        if typed & {f"--{name}", "--help", "-h"} and f"--{name}" not in taken:
            with suppress(ValueError):
                group.addoption(
                    f"--{name}", dest=f"modeleval_{name}", metavar="X", help=f"same as {PREFIX}{name}"
                )
                added.append(name)
    return added


def typed_options(config: pytest.Config) -> dict[str, Any]:
    """The options that the command line gives, by the fields of `Options`."""
    names = (name.replace("-", "_") for name in OPTIONS)
    values = {name: getattr(config.option, f"modeleval_{name}") for name in names}
    typed = {name: value for name, value in values.items() if value is not None and value is not False}
    if "baseline" in typed:
        # pytest keeps only the last. `repeats.py` finds the others.
        typed["baseline"] = (typed["baseline"],)
    return typed


def project_start(config: pytest.Config) -> Path:
    """Where the search for `[tool.modeleval]` starts, for a path that has no table above it."""
    here = config.invocation_params.dir
    return here if here.is_relative_to(config.rootpath) else config.rootpath


def given_paths(config: pytest.Config) -> list[Path]:
    """The files and folders that pytest is to collect from."""
    here = config.invocation_params.dir
    return [Path(os.path.normpath(here / arg.partition("::")[0])) for arg in config.args]


def may_evaluate(config: pytest.Config) -> bool:
    """Whether a model or a baseline is typed, or a `[tool.modeleval]` names a model or was meant to."""
    if typed_options(config).keys() & set(SHORT):
        return True
    starts = {project_start(config), *given_paths(config)}
    folders = {folder for start in starts for folder in (start, *start.parents)}
    if not any((folder / "pyproject.toml").is_file() for folder in folders):
        return False
    from pytest_modeleval.errors import Misuse
    from pytest_modeleval.evaluation.project import project_table

    for start in starts:
        try:
            table = project_table(start)
        except Misuse:
            return True
        for key in table.keys if table else ():
            if key == "model" or key.replace("_", "-") not in OPTIONS:
                return True
    return False


def _value_positions(args: Sequence[str]) -> Iterator[int]:
    return (at for at in range(1, len(args)) if args[at - 1] in WITH_VALUES and not args[at].startswith("-"))


def hide_values(config: pytest.Config, args: Sequence[str]) -> None:
    """pytest takes the value in `--model ckpt` for a test path, and would import ckpt/conftest.py."""
    paths = config.known_args_namespace.file_or_dir
    for at in _value_positions(args):
        if args[at] in paths and not args[at - 1].startswith(PREFIX):
            paths.remove(args[at])


def restart_arguments(config: pytest.Config) -> list[str] | None:
    """The arguments as `--model=ckpt`, if such a value may have moved the rootdir and lost the ini file.

    pytest settles both before it loads any plugin, so starting over is the only remedy.
    """
    args, here = list(config.invocation_params.args), config.invocation_params.dir
    positions = list(_value_positions(args))
    for at in positions:
        path = Path(here, args[at])
        with suppress(OSError, ValueError):
            inside = path.is_relative_to(here) and ".." not in path.parts
            if path.exists() and not (inside and here.is_relative_to(config.rootpath)):
                break
    else:
        return None
    for at in reversed(positions):
        args[at - 1 : at + 1] = [f"{args[at - 1]}={args[at]}"]
    return args
