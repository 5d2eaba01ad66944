"""Write a starter suite that works as it stands."""

import argparse
import json
import operator
from itertools import product
from pathlib import Path

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown, write_text
from pytest_modeleval.reports.outcome import Outcome

SUITE = """\
data = "starter.jsonl"      # one item a line; .json, .csv, .parquet and hf://datasets/... work too
prompt = "{{ question }}"   # Jinja over the row; the columns id, answer and category are used as they stand

[decoding]
max_new_tokens = 32

[metrics]
correct = "stated_number"

# With --baseline, every metric is gated already. A [[gate]] adds a bar of your own:
# [[gate]]
# metric = "correct"
# above = 0.5
"""
NEXT_STEPS = """\
Store a baseline, then gate a checkpoint against it:

  pytest {folder} --model HuggingFaceTB/SmolLM2-135M-Instruct --modeleval-out runs/base
  pytest {folder} --model path/to/checkpoint --baseline runs/base"""


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("evals"), help="default: evals")


def run(args: argparse.Namespace) -> Outcome:
    folder: Path = args.folder
    files = {folder / "starter.eval.toml": SUITE, folder / "starter.jsonl": _arithmetic_rows()}
    in_the_way = [folder] if folder.is_file() else [path for path in files if path.exists()]
    if in_the_way:
        raise Misuse(f"{shown(in_the_way[0])}: already exists, and is left as it is. Name another folder.")

    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        write_text(path, text)
    written = [shown(path) for path in files]
    next_steps = NEXT_STEPS.format(folder=shown(folder))
    return Outcome(f"Wrote {' and '.join(written)}.\n{next_steps}", {"files": written})


def _arithmetic_rows() -> str:
    """The text of starter.jsonl: 20 questions in each of three categories."""
    operations = (
        ("add", "+", operator.add),
        ("subtract", "-", operator.sub),
        ("multiply", "*", operator.mul),
    )
    lines = []
    for category, sign, operation in operations:
        for left, right in product((7, 9, 12, 15, 21), (2, 3, 4, 6)):
            row = {
                "id": f"{category}-{left}-{right}",
                "category": category,
                "question": f"{left} {sign} {right} = ?",
                "answer": str(operation(left, right)),
            }
            lines.append(json.dumps(row) + "\n")
    return "".join(lines)
