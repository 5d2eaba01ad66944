"""Our options on pytest's command line. Every pytest run loads this module, so it must stay light.

Each option is `--modeleval-NAME`. `--model` and `--baseline` are short for two of them, but another plugin or
a conftest.py may own those names. So they are added late, and only if they are free.

pytest first reads its arguments before it has loaded any plugin. It cannot know then that `ckpt`, in
`--model ckpt`, is an option's value, and takes it for a test path. That does harm in two ways:

- it would import ckpt/conftest.py, which `remove_values_from_paths` prevents;
- it looks for its rootdir and ini file from the test paths, so `--model /elsewhere/ckpt` loses the project's
  settings. `restart_arguments` is the remedy.

It is also the remedy for `--modeleval-serve-args '-ngl 99'`, whose value argparse takes for an option.
"""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_modeleval.plugin.private import option_names

MARKER = "modeleval"
PREFIX = "--modeleval-"
SERVE_ARGS = f"{PREFIX}serve-args"
SHORT_NAMES = ("model", "baseline")
OUR_SHORT_NAMES = pytest.StashKey[list[str]]()
"""Those of `SHORT_NAMES` that are ours in this session, and not another plugin's."""


class Option(NamedTuple):
    metavar: str | None
    """None for a flag, which takes no value."""
    value_type: type
    help: str


OPTIONS = {
    "model": Option(
        "X", str, "a checkpoint, adapter, hub id, .gguf, URL#name, py:module:function, stored run or .jsonl"
    ),
    "baseline": Option("X", str, "a stored run, anything that --model takes, or none; repeat it for several"),
    "out": Option("DIR", str, "where the run is stored (default: runs/TIME-MODEL)"),
    "system": Option("FILE", str, "a system prompt, as part of the thing under test"),
    "pipeline": Option("F", str, "module:function around the model, or none to turn the suites' off"),
    "vary": Option("A,B", str, "settings that differ from the baseline's on purpose"),
    "tolerance": Option("T", float, "the drop that passes, for each rate with no tolerance of its own: 0.02"),
    "relative-tolerance": Option("T", float, "the same for any metric, as a share of the baseline's value"),
    "device": Option(
        "D", str, "cpu, cuda, cuda:N or mps (default: the baseline's, else cuda if there is one)"
    ),
    "dtype": Option("T", str, "float32, bfloat16 or float16 (default: the baseline's, else by device)"),
    "tokenizer": Option("X", str, "the tokenizer of a server's model, or of a checkpoint saved without one"),
    "base": Option("X", str, "an adapter's base model (default: the one that it names)"),
    "serve": Option("P", str, "start vllm, sglang or llama.cpp to run the model (a .gguf file needs none)"),
    "serve-args": Option("FLAGS", str, "that program's flags, as one word: ='--tensor-parallel-size 8'"),
    "trials": Option("N", int, "replies to each item, in place of the suites' trials"),
    "seed": Option("N", int, "in place of the suites' seeds"),
    "fresh": Option(None, bool, "drop the models' cached replies"),
    "resume": Option(None, bool, "complete an unfinished run: its endpoint or function has not changed"),
    "early-stop": Option(None, bool, "fail as soon as a regression is certain"),
    "quick": Option(
        "MARGIN", float, "also pass as soon as a drop of MARGIN is ruled out: 0.02, or 0 for a full run"
    ),
    "looks": Option(
        "N", int, "this is one of N runs, such as checkpoints, that share one budget of false alarms"
    ),
    "shard": Option("I/N", str, "run one of N parts, for modeleval merge"),
    "judge": Option("X", str, "the model that judged metrics ask"),
    "judge-revision": Option("TEXT", str, "what the judge's endpoint or function serves; it is then cached"),
    "user": Option("X", str, "the model that plays the user, in suites with a [user] table"),
    "user-revision": Option(
        "TEXT", str, "what the user's endpoint or function serves; a stored baseline needs it"
    ),
    "revision": Option("TEXT", str, "what an endpoint or function serves; its replies are then cached"),
    "quantization": Option("TEXT", str, "how an endpoint's or function's weights are quantized"),
    "prices": Option("IN,OUT", str, "the model's prices for a million tokens read and written: 0.15,0.60"),
    "concurrency": Option("N", int, "calls in flight to an endpoint or function, over the whole run"),
    "timeout": Option("S", float, "seconds that one call to an endpoint or function may take"),
}
"""By the name after `PREFIX`. With underscores for hyphens, each is a field of `evaluation`'s `Options`."""

_FLAGS_WITH_A_VALUE = {
    *(PREFIX + name for name, option in OPTIONS.items() if option.metavar),
    *(f"--{name}" for name in SHORT_NAMES),
}


# Adding the options.


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("modeleval", "model evaluation")
    for name, option in OPTIONS.items():
        if option.metavar is None:
            group.addoption(PREFIX + name, help=option.help, action="store_true")
        elif PREFIX + name == SERVE_ARGS:
            # Unless it has an = sign, it takes all that follows, so no plugin's option meets a server's flag.
            group.addoption(SERVE_ARGS, help=option.help, nargs=argparse.REMAINDER)
        else:
            group.addoption(PREFIX + name, help=option.help, metavar=option.metavar, type=option.value_type)


def add_short_names(parser: pytest.Parser, args: Sequence[str]) -> list[str]:
    """Add `--model` and `--baseline`, and return the names that were added.

    A name must be free, and it must be typed too: a conftest.py that loads later may want it.
    """
    typed = {arg.partition("=")[0] for arg in args}
    asks_for_help = "--help" in typed or "-h" in typed
    # What an @file of arguments holds cannot be seen from here.
    has_argument_file = any(arg.startswith("@") for arg in args)
    # Before pytest 9, a name that another group has is not refused until the arguments are parsed.
    taken = option_names(parser)

    group, added = parser.getgroup("modeleval"), []
    for name in SHORT_NAMES:
        flag = f"--{name}"
        is_wanted = flag in typed or asks_for_help or has_argument_file
        if is_wanted and flag not in taken:
            with suppress(ValueError):
                group.addoption(flag, dest=f"modeleval_{name}", metavar="X", help=f"same as {PREFIX}{name}")
                added.append(name)
    return added


# Keeping their values from being taken for test paths.


def remove_values_from_paths(config: pytest.Config, args: Sequence[str]) -> None:
    """Take the values of the short names out of the paths from which pytest loads conftest.py files."""
    paths = config.known_args_namespace.file_or_dir
    for position in _value_positions(args):
        flag, value = args[position - 1], args[position]
        # pytest has read its arguments again since the long names were added.
        if value in paths and not flag.startswith(PREFIX):
            paths.remove(value)


def restart_arguments(config: pytest.Config) -> list[str] | None:
    """The arguments to start again with, if an option's value has been misread. Otherwise None.

    pytest settles its rootdir and ini file before it loads any plugin, so starting again is the only remedy.
    Each value is joined to its option, as in `--model=ckpt`, which cannot be taken for a path.
    """
    args = list(config.invocation_params.args)
    positions = _value_positions(args)
    has_loose_flags = any(args[position - 1] == SERVE_ARGS for position in positions)
    if not (has_loose_flags or any(_may_have_moved_rootdir(config, args[at]) for at in positions)):
        return None
    for position in reversed(positions):
        value = args.pop(position)
        args[position - 1] += f"={value}"
    return args


def _value_positions(args: Sequence[str]) -> list[int]:
    """Where the value of one of our options stands as a word of its own."""
    positions = []
    for position in range(1, len(args)):
        flag, word = args[position - 1], args[position]
        if flag == SERVE_ARGS:
            is_value = word.partition("=")[0] not in _FLAGS_WITH_A_VALUE
        else:
            is_value = flag in _FLAGS_WITH_A_VALUE and not word.startswith("-")
        if is_value:
            positions.append(position)
    return positions


def _may_have_moved_rootdir(config: pytest.Config, value: str) -> bool:
    here = config.invocation_params.dir
    path = Path(here, value)
    try:
        if not path.exists():
            return False
    except (OSError, ValueError):
        # It cannot be a path: it is too long, for example.
        return False
    is_below_here = path.is_relative_to(here) and ".." not in path.parts
    return not (is_below_here and here.is_relative_to(config.rootpath))


# Reading them.


def typed_options(config: pytest.Config) -> dict[str, Any]:
    """The options that pytest's arguments give, by the fields of `Options`.

    Of a repeated option pytest keeps only the last value. `repeats` finds the others.
    """
    typed = {}
    for name in OPTIONS:
        field = name.replace("-", "_")
        value = getattr(config.option, f"modeleval_{field}")
        if value is not None and value is not False:
            typed[field] = value
    if "baseline" in typed:
        typed["baseline"] = (typed["baseline"],)
    if "serve_args" in typed:
        if len(typed["serve_args"]) != 1:
            raise pytest.UsageError(f"{SERVE_ARGS} takes the flags as one word: {SERVE_ARGS}='-ngl 99'.")
        [typed["serve_args"]] = typed["serve_args"]
    return typed


def asks_for_evaluation(typed: dict[str, Any]) -> bool:
    """Whether these options name a model or a baseline."""
    return "model" in typed or "baseline" in typed


def given_paths(config: pytest.Config) -> list[Path]:
    """The files and folders that pytest is to collect from."""
    here = config.invocation_params.dir
    # An argument may go on to name a test, as in `evals/test_quiz.py::test_digit`.
    return [Path(os.path.normpath(here / arg.partition("::")[0])) for arg in config.args]


def project_start(config: pytest.Config) -> Path:
    """Where the search for `[tool.modeleval]` starts, for a path that has no such table above it."""
    here = config.invocation_params.dir
    return here if here.is_relative_to(config.rootpath) else config.rootpath


def may_evaluate(config: pytest.Config) -> bool:
    """A cheap check that spares ordinary sessions the rest of the plugin. `activation` has the last word.

    It is true if a model or a baseline is typed, or if `[tool.modeleval]` names a model. So it is for a
    faulty table, which may have been meant to: a misspelt `model` must not just skip every eval item.
    """
    if asks_for_evaluation(typed_options(config)):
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
        if table is None:
            continue
        has_unknown_key = any(key.replace("_", "-") not in OPTIONS for key in table.keys)
        if "model" in table.keys or has_unknown_key:
            return True
    return False
