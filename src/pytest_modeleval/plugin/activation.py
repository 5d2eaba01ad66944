"""Registers the plugins that a run with a model needs."""

import sys
from itertools import pairwise
from typing import Any

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.options import OFF, Options, without_none
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.plugin.arguments import PREFIX, SHORT, typed_options
from pytest_modeleval.plugin.collection import COLLECTION, Collection
from pytest_modeleval.plugin.defaults import ProjectDefaults
from pytest_modeleval.plugin.link import CHANNEL, Link, WorkerLink
from pytest_modeleval.plugin.repeats import settle_repeats
from pytest_modeleval.plugin.runner import Runner


def activate(config: pytest.Config) -> None:
    typed, defaults, refusal = typed_options(config), None, None
    try:
        typed |= settle_repeats(config)
        defaults = ProjectDefaults(config, typed)
        options = _options(config, typed, defaults.values)
    except Misuse as error:
        if typed.keys() & set(SHORT):
            raise pytest.UsageError(str(error)) from None
        # Nothing that was typed asks for an evaluation, so this matters only once eval items are found.
        options, refusal = Options(OFF), str(error)
    if options is None:
        return
    manager = config.pluginmanager
    if any(
        config.getoption(name, False) for name in ("collectonly", "setuponly", "setupplan", "showfixtures")
    ):
        if "model" in typed:
            manager.register(Collection(config, options, runs=False, defaults=defaults), COLLECTION)
        return
    # --lf would not even collect a suite, which must show as cut.
    manager.set_blocked("lfplugin-collskip")
    collection = Collection(config, options, runs=True, defaults=defaults)
    manager.register(collection, COLLECTION)
    link: Link
    if hasattr(config, "workerinput"):
        link = WorkerLink(config.workerinput[CHANNEL])
    else:
        from pytest_modeleval.plugin.controller import Controller

        link = Controller(config, options, list(defaults.values) if defaults else [], refusal)
        manager.register(link, "modeleval-controller")
    manager.register(Runner(collection, link), "modeleval-runner")


def _options(config: pytest.Config, typed: dict[str, Any], defaults: dict[str, Any]) -> Options | None:
    """None if there is no model."""
    options = without_none(defaults | typed)
    if "model" not in options:
        if "baseline" in options and "baseline" in typed:
            raise Misuse("--baseline needs a model to compare with it. Add --model.")
        return None
    words = [word for arg in config.invocation_params.args for word in arg.split("=", 1)]
    for option, value in pairwise(words):
        name = option.removeprefix("--")
        meant = name in defaults or (name == "baseline" and is_stored(value))
        if option in ("--model", "--baseline") and name not in typed and meant:
            raise Misuse(f"{option} belongs to another plugin or a conftest.py. Use {PREFIX}{name} {value}.")
    if sys.flags.optimize:
        raise Misuse(
            "python -O removes the asserts that score replies. Run without it, and unset PYTHONOPTIMIZE."
        )
    if config.getoption("dist", None) == "each":
        raise Misuse("--dist each would score every item once for each worker. Use --dist load.")
    return Options(**options)
