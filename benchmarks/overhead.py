"""What the plugin costs apart from the model: at pytest's start, on a warm rerun, and on replayed items.

python benchmarks/overhead.py [start] [warm] [replay]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from engine import COMMIT, MODEL, measure

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
ROOT = Path(__file__).resolve().parents[1]


def seconds(command, folder):
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def start(folder):
    (folder / "test_nothing.py").write_text("def test_nothing(): pass")
    bare = [*PYTEST, "--disable-plugin-autoload"]
    pairs = [(seconds([*bare, "-p", "modeleval"], folder), seconds(bare, folder)) for _ in range(40)]
    added = statistics.median(with_it - without for with_it, without in pairs)
    print(f"unused plugin: {1000 * added:+.0f} ms on {1000 * statistics.median(b for _, b in pairs):.0f} ms")


def warm(folder):
    command = [*PYTEST, "evals", "--model", f"{MODEL}@{COMMIT}", "--baseline", "runs/base", "--modeleval-out"]
    times = [seconds([*command, folder / str(number)], ROOT) for number in range(6)]
    print(f"warm rerun of evals/: {statistics.median(times[1:]):.1f} s")


def replay(folder):
    for count in (10_000, 100_000):
        here = folder / str(count)
        (here / "evals").mkdir(parents=True)
        files = {
            "evals/sums.jsonl": lambda i: {"prompt": f"What is {i} + 1?", "answer": i + 1},
            "before.jsonl": lambda i: {"output": f"The answer is {i + i % 2}."},
            "after.jsonl": lambda i: {"output": f"The answer is {i + i // 10 % 2}."},
        }
        for name, row in files.items():
            (here / name).write_text("".join(json.dumps({"id": i} | row(i)) + "\n" for i in range(count)))
        # Categories are blocks of twenty items, so each is half wrong in both runs.
        suite = 'data = "sums.jsonl"\nscorer = "stated_number"\ncategory = "{{ id // 20 % 10 }}"'
        (here / "evals/sums.eval.toml").write_text(suite)
        seconds([*PYTEST, "evals", "--model", "before.jsonl", "--modeleval-out", "base"], here)
        took, gigabytes = measure([*PYTEST, "evals", "--model", "after.jsonl", "--baseline", "base"], here)
        print(f"{count} replayed items, half wrong, with a baseline: {took:.1f} s, {1000 * gigabytes:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("start", "warm", "replay"):
        with tempfile.TemporaryDirectory() as temporary:
            {"start": start, "warm": warm, "replay": replay}[name](Path(temporary))
