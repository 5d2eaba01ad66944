"""Time a quick gate and a full one on an unchanged checkpoint, as whole processes, each with an empty cache.

    python benchmarks/quick_gate.py                              # 2,120 items and a margin of 2 points
    python benchmarks/quick_gate.py --every 8 --margin 0.1       # a small trial

The suites are GSM8K's test set, two tasks of BIG-Bench Hard and NQ301, with replies of a few tokens. The exit
status is 1 if the quick gate does not pass early, or takes over a quarter of the full one's time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from engine import COMMIT, MODEL, PUBLIC_DATA, read_jsonl

MOST_OF_THE_TIME = 0.25
SUITE = """\
data = "{name}.jsonl"
scorer = "{scorer}"
chat = false

[decoding]
max_new_tokens = 6
"""


def suites(data):
    """By name, each one's scorer, and its questions with their answers."""

    def hard(task):
        rows = read_jsonl(data / f"bbh/{task}.words.jsonl")
        return [(row["prompt"].partition("\nA:")[0], row["answer"]) for row in rows]

    sums = read_jsonl(data / "gsm8k/test.jsonl")
    facts = read_jsonl(data / "nq301/NQ301_text-davinci-003_zeroshot.jsonl")
    return {
        "sums": ("stated_number", [(row["question"], row["answer"].split("#### ")[1]) for row in sums]),
        "logic": ("contains", hard("boolean_expressions")),
        "sports": ("contains", hard("sports_understanding")),
        "facts": ("contains", [(row["question"], row["answer"]) for row in facts]),
    }


def write_suites(data, every, folder):
    folder.mkdir()
    for name, (scorer, questions) in suites(data).items():
        rows = [
            {"id": number, "prompt": f"Question: {question}\nShort answer:", "answer": answer}
            for number, (question, answer) in enumerate(questions[::every])
        ]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / f"{name}.eval.toml").write_text(SUITE.format(name=name, scorer=scorer))


def timed_run(folder, name, *options):
    """The seconds that a run took with a cache of its own, and its manifest."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "evals"]
    command += [f"--model={MODEL}@{COMMIT}", f"--modeleval-out={name}", *options]
    environment = os.environ | {"MODELEVAL_CACHE": str(folder / f"{name}-cache")}
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    if name == "quick":
        print(done.stdout)
    return seconds, json.loads((folder / name / "manifest.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--margin", type=float, default=0.02)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth item")
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_suites(args.data, args.every, folder / "evals")
        timed_run(folder, "base")
        quick, manifest = timed_run(folder, "quick", "--baseline=base", f"--modeleval-quick={args.margin}")
        full, _ = timed_run(folder, "full", "--baseline=base")

    items = sum(suite["size"] for suite in manifest["suites"].values())
    counted = manifest["passed_early"]["counted"] if manifest["passed_early"] else items
    print(f"full gate:  {full:5.1f} s, {items} items")
    print(f"quick gate: {quick:5.1f} s, {counted} items, {quick / full:.0%} of the time")
    return int(counted == items or quick > MOST_OF_THE_TIME * full)


if __name__ == "__main__":
    sys.exit(main())
