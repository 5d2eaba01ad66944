"""Settles the options of a session that may have a model, and registers the objects that it needs.

This runs in the main process, and again in each xdist worker, which gets the same arguments.
"""

import gc
import os.path
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import OFF, Options, without_none
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.garbage import collect_rarely
from pytest_modeleval.plugin.arguments import PREFIX, SHORT_NAMES, asks_for_evaluation, typed_options
from pytest_modeleval.plugin.collection import Collection
from pytest_modeleval.plugin.defaults import ProjectDefaults
from pytest_modeleval.plugin.drawing import DrawingLoop
from pytest_modeleval.plugin.link import DrawingLink, WorkerLink, is_worker
from pytest_modeleval.plugin.repeats import settle_repeats
from pytest_modeleval.plugin.runner import register_runner
from pytest_modeleval.runs.store import is_run
from pytest_modeleval.suites.load import SUFFIX

_RUNS_NO_TEST = ("collectonly", "setuponly", "setupplan", "showfixtures")
"""pytest's names for `--collect-only`, `--setup-only`, `--setup-plan` and `--fixtures`."""


class _Settings(NamedTuple):
    options: Options | None
    """None if there is no model."""
    defaults: ProjectDefaults | None
    fault: str | None = None
    """What is wrong with the settings, if that is to be said only once an eval item is selected."""


def activate(config: pytest.Config) -> None:
    options, defaults, fault = _settings(config)
    if options is None:
        return
    if any(config.getoption(name, False) for name in _RUNS_NO_TEST):
        if "model" in typed_options(config):
            # The options decide which eval items there are. No model is opened.
            Collection(config, options, defaults).register()
        return

    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    collect_rarely()
    # `--lf` skips collecting some files. A run sees that a suite was left out only if it is collected.
    config.pluginmanager.set_blocked("lfplugin-collskip")
    collection = Collection(config, options, defaults, runs_items=True)
    collection.register()
    link: DrawingLink
    if is_worker(config):
        link = WorkerLink(config)
    else:
        # It brings numpy and scipy, which workers do without.
        from pytest_modeleval.plugin.controller import Controller

        link = Controller(config, options, list(defaults.values) if defaults else [], fault)
        config.pluginmanager.register(link, "modeleval-controller")
    register_runner(config, collection, link)
    if options.may_end_early:
        config.pluginmanager.register(DrawingLoop(link), "modeleval-drawing")


def _settings(config: pytest.Config) -> _Settings:
    typed, defaults = typed_options(config), None
    try:
        typed |= settle_repeats(config)
        defaults = ProjectDefaults(config, typed)
        return _Settings(_options(config, typed, defaults.values), defaults)
    except Misuse as error:
        if asks_for_evaluation(typed):
            raise pytest.UsageError(str(error)) from None
        # A fault in `[tool.modeleval]` must not keep the project's ordinary tests from running.
        return _Settings(Options(model=OFF), defaults, fault=str(error))


def _options(config: pytest.Config, typed: dict[str, Any], defaults: dict[str, Any]) -> Options | None:
    """The typed options over the project's defaults. None if there is no model. Raises `Misuse`."""
    values = without_none(defaults | typed)
    if "model" not in values:
        if "baseline" in values and "baseline" in typed:
            raise Misuse("--baseline needs a model to compare with it. Add --model.")
        return None
    _refuse_misdirected_short_names(config, typed, defaults)
    if "baseline" in typed:
        _refuse_a_baseline_given_as_a_path(config)
    if sys.flags.optimize:
        raise Misuse(
            "python -O removes the asserts that score replies. Run without it, and unset PYTHONOPTIMIZE."
        )
    if config.getoption("dist", None) == "each":
        raise Misuse("--dist each would score every item once for each worker. Use --dist load.")
    return Options(**values)


def _refuse_misdirected_short_names(
    config: pytest.Config, typed: dict[str, Any], defaults: dict[str, Any]
) -> None:
    """Refuse a `--model` or `--baseline` that went to another plugin, and seems to have been meant for us.

    The run would otherwise go ahead with the project's default in its place, or with no baseline at all.
    """
    words = [word for arg in config.invocation_params.args for word in arg.split("=", 1)]
    for flag, value in pairwise(words):
        for name in SHORT_NAMES:
            if flag != f"--{name}" or name in typed:
                continue
            if name in defaults or (name == "baseline" and is_stored(value)):
                raise Misuse(
                    f"--{name} belongs to another plugin or a conftest.py. Use {PREFIX}{name} {value}."
                )


def _refuse_a_baseline_given_as_a_path(config: pytest.Config) -> None:
    """Refuse `--baseline A B`, as typed or as a shell expands `runs/*`.

    pytest takes B for a folder of tests and finds none in it, so the run would be gated against A alone.
    """
    words = [word for arg in config.invocation_params.args for word in str(arg).split("=", 1)]
    for flag, value, following in zip(words, words[1:], words[2:], strict=False):
        if flag in ("--baseline", f"{PREFIX}baseline") and _holds_a_model_and_no_test(Path(following)):
            raise Misuse(
                f"{flag} {value} is followed by {following}, which pytest would take for a folder of tests. "
                f"To gate against both, repeat the option: {flag} {value} {flag} {following}."
            )


def _holds_a_model_and_no_test(folder: Path) -> bool:
    # Unlike pathlib, this does not raise on a word that is too long to be a file's name.
    if not os.path.isdir(folder):  # noqa: PTH112
        return False
    holds_a_model = is_run(folder) or any(folder.glob("*.safetensors"))
    return holds_a_model and not any(any(folder.rglob(tests)) for tests in (f"*{SUFFIX}", "*test*.py"))
