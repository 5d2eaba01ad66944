"""Check the Rust and the prose of training conversations, and write out the clean ones."""

import argparse
import json
import os
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from pytest_modeleval import files
from pytest_modeleval.errors import Misuse
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.rust.rules import RULES
from pytest_modeleval.rust.training_data.checks import Problem, problems
from pytest_modeleval.rust.training_data.entries import Entry, read_entries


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
    if {clean_path.resolve(), report_path.resolve()} & {path.resolve() for path in args.files}:
        raise Misuse(f"--out {files.shown(args.out)} would overwrite an input. Choose another folder.")
    entries = [entry for path in args.files for entry in read_entries(path)]
    compiler = Compiler.of(Path(), args.project, "2024")
    compiler.rust.require("clippy-driver", "rustdoc")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"--out {files.shown(args.out)}: {error.strerror}. Choose another folder.") from None

    selected = [rule for rule in RULES if rule not in args.skip_rule]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        found = list(zip(entries, pool.map(lambda e: problems(e, compiler, selected), entries), strict=True))
    clean = [entry for entry, faults in found if not faults]
    failed = [(entry, faults) for entry, faults in found if faults]

    totals = f"{len(clean)} of {len(entries)} entries are clean, {len(failed)} failed ({compiler.version})."
    report = "\n".join([*(_section(entry, faults) for entry, faults in failed), totals])
    files.write_text(clean_path, "".join(json.dumps(entry.record) + "\n" for entry in clean))
    files.write_text(report_path, report + "\n")
    listed = [
        {"place": entry.place, "source": entry.record.get("source"), "problems": list(map(asdict, faults))}
        for entry, faults in failed
    ]
    data = {"entries": len(entries), "clean": len(clean), "failed": listed, "toolchain": compiler.version}
    written = f"Wrote {files.shown(clean_path)} and {files.shown(report_path)}."
    return Outcome(f"{report}\n{written}", data, int(bool(failed)))


def _section(entry: Entry, faults: list[Problem]) -> str:
    source = entry.record.get("source")
    lines = [f"FAILED {entry.place}" + (f" (source: {source})" if source else "")]
    for fault in faults:
        block = f", block {fault.block}" if fault.block else ""
        lines += [f"  reply {fault.reply}{block}: {fault.check}", textwrap.indent(fault.detail, "    ")]
    return "".join(plain(line) + "\n" for line in "\n".join(lines).expandtabs(4).split("\n"))
