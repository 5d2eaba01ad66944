"""Write a suite for each of lm-eval's tasks that is named, or search their names."""

import argparse
import json
import os
import re
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown, write_text
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.suites.load import SUFFIX
from pytest_modeleval.tasks.builtin import builtin_index
from pytest_modeleval.tasks.index import find, is_path
from pytest_modeleval.tasks.needs import TOKENIZER_LINE, needs_of

SUITE_TEMPLATE = """\
lm_eval = {source}
# num_fewshot = 5                       # default: the task's
# chat = true                           # lm-eval's --apply_chat_template
# system = "You are ..."                # lm-eval's --system_instruction
# sample = {{ count = 200, seed = 0 }}    # default: every document
"""
NEXT_STEPS = """\
Store a baseline, then gate a checkpoint against it:

  pytest {folder} --model path/to/baseline --modeleval-out runs/base
  pytest {folder} --model path/to/checkpoint --baseline runs/base"""


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="a task, group or tag, or a task's YAML")
    parser.add_argument("--to", type=Path, default=Path("evals"), metavar="FOLDER", help="default: evals")
    parser.add_argument("--list", nargs="?", const="", metavar="WORD", help="print the names that hold WORD")


def run(args: argparse.Namespace) -> Outcome:
    if bool(args.tasks) == (args.list is not None):
        raise Misuse("name the tasks to add, or search for them with --list WORD. Give one of the two.")
    if args.tasks:
        return _add(args.tasks, args.to)
    return _list(args.list)


def _list(word: str) -> Outcome:
    kinds = {}
    for name, entry in sorted(builtin_index().items()):
        if word.lower() in name.lower():
            # lm-eval's PY_TASK is a task that a Python class defines, which makes no difference here.
            kinds[name] = entry.kind.name.lower().removeprefix("py_")
    if not kinds:
        return Outcome(f"No name holds {word!r}.", kinds, 1)
    lines = [name if kind == "task" else f"{name} ({kind})" for name, kind in kinds.items()]
    return Outcome("\n".join(lines), kinds)


def _add(sources: list[str], folder: Path) -> Outcome:
    # Every source is checked before any file is written.
    suites = {}
    packages, preparations = set(), []
    for source in sources:
        definition = find(source, Path())
        name = definition.name
        path = folder / (re.sub(r"[^\w.+-]", "_", name) + SUFFIX)
        if path.exists() or folder.is_file():
            in_the_way = path if path.exists() else folder
            raise Misuse(f"{shown(in_the_way)}: already exists, and is left as it is.")
        suites[path] = _suite_text(source, folder)

        needs = needs_of(definition.yaml_files)
        if needs.packages:
            packages.update(needs.packages)
            preparations.append(
                f"{name} needs packages that are not installed:\n\n  {needs.install_command}\n"
            )
        if needs.tokenizer:
            suites[path] += f"# {TOKENIZER_LINE}\n"
            preparations.append(
                f"{name} makes its documents to a length in tokens. Name a tokenizer in {shown(path)}:\n\n"
                f"  {TOKENIZER_LINE}\n"
            )

    folder.mkdir(parents=True, exist_ok=True)
    for path, text in suites.items():
        write_text(path, text)
    written = [shown(path) for path in suites]
    next_steps = NEXT_STEPS.format(folder=shown(folder))
    lines = [f"Wrote {', '.join(written)}.", *preparations, next_steps]
    return Outcome("\n".join(lines), {"files": written, "missing_packages": sorted(packages)})


def _suite_text(source: str, folder: Path) -> str:
    if is_path(source):
        # In a suite file, a path starts from that file's folder.
        source = Path(os.path.relpath(source, folder)).as_posix()
    # A JSON string is a TOML string too.
    return SUITE_TEMPLATE.format(source=json.dumps(source, ensure_ascii=False))
