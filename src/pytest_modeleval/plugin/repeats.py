"""Finds every value of an option that is given several times, where argparse would keep only the last.

`--baseline` then has them all. Any other option is refused unless its values agree.

pytest reads its arguments from three places. The command line overrides `PYTEST_ADDOPTS`, which overrides
the ini file's `addopts`. That is how defaults are meant to be replaced, so only the values in the strongest
place that names an option count.
"""

import argparse
import os
import shlex
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_modeleval.evaluation.options import baseline_list, one_value
from pytest_modeleval.plugin.arguments import OPTIONS, OUR_SHORT_NAMES, PREFIX


def settle_repeats(config: pytest.Config) -> dict[str, Any]:
    """The value of each option that is repeated, by the fields of `Options`. Raises `Misuse`."""
    weakest_first = (
        config.getini("addopts"),
        shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        config.invocation_params.args,
    )
    short_names = config.stash.get(OUR_SHORT_NAMES, [])
    given: dict[str, list[Any]] = {}
    for words in weakest_first:
        given |= _all_values(words, short_names)

    settled: dict[str, Any] = {}
    for name, values in given.items():
        if len(values) > 1:
            flag = f"--{name}" if name in short_names else PREFIX + name
            value = baseline_list(values, flag) if name == "baseline" else one_value(flag, values)
            settled[name.replace("-", "_")] = value
    return settled


def _all_values(words: Sequence[str], short_names: Sequence[str]) -> dict[str, list[Any]]:
    """Every value that `words` give each of our options, under either spelling."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    for name, option in OPTIONS.items():
        if option.metavar is None:
            continue
        spellings = [PREFIX + name]
        if name in short_names:
            spellings.append(f"--{name}")
        parser.add_argument(
            *spellings, dest=name, type=option.value_type, action="append", default=argparse.SUPPRESS
        )
    ours, _ = parser.parse_known_args([str(word) for word in words])
    return vars(ours)
