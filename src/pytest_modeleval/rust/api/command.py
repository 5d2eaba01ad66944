"""Build and pin the index of Rust names that `fabricated_api` checks a suite's replies against."""

import argparse
from pathlib import Path
from typing import Any

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.rust.api import index
from pytest_modeleval.rust.compiler import Compiler, compiler_for
from pytest_modeleval.suites.load import read_spec


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, metavar="SUITE", help="a suite file that uses fabricated_api")


def run(args: argparse.Namespace) -> Outcome:
    folder = args.suite.parent
    # Metrics that name the same project share an index.
    compilers: dict[Path, Compiler] = {}
    for options in _metric_options(args.suite):
        compiler = compiler_for(options, folder)
        compilers[index.pinned_path(compiler, folder)] = compiler

    summaries = [_pin(path, compiler, folder) for path, compiler in compilers.items()]
    lines = ["{path}: {paths} paths, for {for}; hash {hash}".format_map(summary) for summary in summaries]
    return Outcome("\n".join(lines), {"indexes": summaries})


def _metric_options(suite: Path) -> list[dict[str, Any]]:
    """The options of each metric that uses `fabricated_api`. With no such metric, the default options."""
    _, spec = read_spec(suite)
    options = []
    for name, metric in (spec.metrics or {}).items():
        if (metric.scorer or name) == "fabricated_api":
            options.append(metric.model_extra or {})
    # A row's scorer, or a Python test, may use the index without the suite's metrics saying so.
    return options or [{}]


def _pin(path: Path, compiler: Compiler, folder: Path) -> dict[str, object]:
    """Write an index, and return its summary for `--json`."""
    try:
        files.write_text(path, index.build(compiler))
    except OSError as error:
        raise Misuse(f"{files.shown(path)}: {error.strerror}. Make its folder writable.") from None
    pinned = index.load(compiler, folder)
    return {
        "path": files.shown(path),
        "paths": len(pinned.items),
        "for": compiler.version,
        "hash": pinned.hash,
    }
