"""Pin suites to their data, by writing its SHA-256, and its revision on the hub, into each suite file."""

import argparse
from pathlib import Path

import tomlkit

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.suites.load import SUFFIX, Suite, load_suite


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[Path("evals")],
        metavar="SUITE",
        help="suite files, or folders of them (default: evals)",
    )


def run(args: argparse.Namespace) -> Outcome:
    files = []
    for path in args.paths:
        files += sorted(path.rglob(f"*{SUFFIX}")) if path.is_dir() else [path]
    if not files:
        raise Misuse(f"{', '.join(map(shown, args.paths))}: holds no *{SUFFIX} file. Name a suite.")

    # All are loaded first, so that a fault in one leaves every file as it was.
    suites = [load_suite(file, frozen=False) for file in files]
    lines, data = [], []
    for suite in suites:
        _pin(suite)
        lines.append(f"{shown(suite.path)}: {len(suite.items)} items, sha256 {suite.sha256}")
        data.append({"suite": shown(suite.path), "items": len(suite.items), "sha256": suite.sha256})
    return Outcome("\n".join(lines), data)


def _pin(suite: Suite) -> None:
    """Write the pins into the suite's file, and keep its comments, its layout and its line ends."""
    pins = {"sha256": suite.sha256}
    if suite.commit:
        pins["revision"] = suite.commit
    if all(getattr(suite.spec, key) == value for key, value in pins.items()):
        return
    document = tomlkit.parse(suite.text or "")
    document.update(pins)
    line_end = "\r\n" if b"\r\n" in read_bytes(suite.path) else "\n"
    # Resolved, so that a symbolic link stays one.
    write_text(suite.path.resolve(), tomlkit.dumps(document).replace("\n", line_end))
