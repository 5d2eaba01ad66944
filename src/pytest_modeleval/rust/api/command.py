"""Build and pin the index of Rust names that `fabricated_api` checks a suite's replies against."""

import argparse
from pathlib import Path

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.rust.api import index
from pytest_modeleval.rust.compiler import Compiler, compiler_for
from pytest_modeleval.suites.load import read_spec


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, metavar="SUITE", help="a suite file that uses fabricated_api")


def run(args: argparse.Namespace) -> Outcome:
    _, spec = read_spec(args.suite)
    folder = args.suite.parent
    metrics = [m for name, m in (spec.metrics or {}).items() if (m.scorer or name) == "fabricated_api"]
    # A row's scorer, or a Python test, may use the index without the suite's metrics saying so.
    compilers = [compiler_for(options, folder) for options in [m.model_extra or {} for m in metrics] or [{}]]
    by_path = {index.location(compiler, folder): compiler for compiler in compilers}
    pinned = [_pin(path, compiler, folder) for path, compiler in by_path.items()]
    lines = ("{path}: {paths} paths, for {for}; hash {hash}".format_map(each) for each in pinned)
    return Outcome("\n".join(lines), {"indexes": pinned})


def _pin(path: Path, compiler: Compiler, folder: Path) -> dict[str, object]:
    try:
        files.write_text(path, index.build(compiler))
    except OSError as error:
        raise Misuse(f"{files.shown(path)}: {error.strerror}. Make its folder writable.") from None
    built = index.load(compiler, folder)
    return {"path": files.shown(path), "paths": len(built.items), "for": compiler.version, "hash": built.hash}
