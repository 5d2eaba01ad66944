"""Pin suites to their data, by writing its SHA-256, and its revision on the hub, into each suite file.

It also mentions items that are copies of each other, and prompts that have two keys.
"""

import argparse
from pathlib import Path

import tomlkit

from pytest_modeleval import figures
from pytest_modeleval.errors import Misuse, excerpt, some
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.records import Item
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.copies import Repeats, find_repeats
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
        repeats = find_repeats(suite.items)
        lines.append(f"{shown(suite.path)}: {len(suite.items)} items, sha256 {suite.sha256}")
        lines += _repeat_lines(repeats)
        data.append(
            {
                "suite": shown(suite.path),
                "items": len(suite.items),
                "sha256": suite.sha256,
                "copies": _ids(repeats.copies),
                "conflicts": _ids(repeats.conflicts),
            }
        )
    return Outcome("\n".join(lines), data)


def _ids(groups: list[list[Item]]) -> list[list[str]]:
    return [[item.id for item in group] for group in groups]


def _repeat_lines(repeats: Repeats) -> list[str]:
    def first_few(groups: list[list[Item]]) -> str:
        return some(f"({some(excerpt(id_, 60) for id_ in ids)})" for ids in _ids(groups))

    lines = []
    if repeats.copies:
        items = figures.count(
            sum(len(group) - 1 for group in repeats.copies), "item is a copy", "items are copies"
        )
        lines.append(f"  {items} of another: {first_few(repeats.copies)}.")
    if repeats.conflicts:
        prompts = figures.count(len(repeats.conflicts), "prompt has", "prompts have")
        lines.append(f"  {prompts} different keys: {first_few(repeats.conflicts)}.")
    return lines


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
