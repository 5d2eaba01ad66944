"""Check the Rust and the prose of training conversations, and write out the clean ones."""

import argparse
import json
import os
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.rust.rules import RULES, Rule
from pytest_modeleval.rust.training_data.checks import Problem, find_problems
from pytest_modeleval.rust.training_data.entries import Entry, read_entries


class _FailedEntry(NamedTuple):
    entry: Entry
    problems: list[Problem]


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="chat JSONL, or Markdown")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("checked"),
        metavar="DIR",
        help="the folder for clean.jsonl and report.txt (default: checked)",
    )
    parser.add_argument("--project", metavar="DIR", help="a Cargo package whose crates the code may use")
    parser.add_argument(
        "--skip-rule", action="append", default=[], choices=list(RULES), help="a rule not to apply"
    )


def run(args: argparse.Namespace) -> Outcome:
    clean_path, report_path = args.out / "clean.jsonl", args.out / "report.txt"
    inputs = {path.resolve() for path in args.files}
    if clean_path.resolve() in inputs or report_path.resolve() in inputs:
        raise Misuse(f"--out {files.shown(args.out)} would overwrite an input. Choose another folder.")
    entries = []
    for path in args.files:
        entries += read_entries(path)
    compiler = Compiler.of(Path(), args.project, "2024")
    compiler.toolchain.require("clippy-driver", "rustdoc")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"--out {files.shown(args.out)}: {error.strerror}. Choose another folder.") from None

    selected_rules = [rule for rule in RULES if rule not in args.skip_rule]
    clean, failed = _check_all(entries, compiler, selected_rules)

    totals = f"{len(clean)} of {len(entries)} entries are clean, {len(failed)} failed ({compiler.version})."
    report = "\n".join([*map(_report_section, failed), totals])
    files.write_text(clean_path, "".join(json.dumps(entry.record) + "\n" for entry in clean))
    files.write_text(report_path, report + "\n")

    text = f"{report}\nWrote {files.shown(clean_path)} and {files.shown(report_path)}."
    data = {
        "entries": len(entries),
        "clean": len(clean),
        "failed": [_as_json(failure) for failure in failed],
        "toolchain": compiler.version,
    }
    return Outcome(text, data, 1 if failed else 0)


def _check_all(
    entries: list[Entry], compiler: Compiler, selected_rules: list[Rule]
) -> tuple[list[Entry], list[_FailedEntry]]:
    """The clean entries, and the others."""
    clean, failed = [], []
    # Threads are enough to use every core, since the work is done by the compiler's processes.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda entry: find_problems(entry, compiler, selected_rules), entries)
        for entry, problems in zip(entries, results, strict=True):
            if problems:
                failed.append(_FailedEntry(entry, problems))
            else:
                clean.append(entry)
    return clean, failed


def _report_section(failure: _FailedEntry) -> str:
    heading = f"FAILED {failure.entry.place}"
    if source := failure.entry.record.get("source"):
        heading += f" (source: {source})"
    parts = [heading]
    for problem in failure.problems:
        block = f", block {problem.block}" if problem.block else ""
        parts.append(f"  reply {problem.reply}{block}: {problem.check}")
        parts.append(textwrap.indent(problem.detail, "    "))
    # The details quote the data, which may hold a terminal's control characters.
    lines = "\n".join(parts).expandtabs(4).split("\n")
    return "".join(plain(line) + "\n" for line in lines)


def _as_json(failure: _FailedEntry) -> dict[str, Any]:
    return {
        "place": failure.entry.place,
        "source": failure.entry.record.get("source"),
        "problems": [asdict(problem) for problem in failure.problems],
    }
