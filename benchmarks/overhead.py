"""What the plugin costs apart from the model, in CPU seconds: python benchmarks/overhead.py [start] [replay]

start   what the plugin adds to a run of pytest that does not use it
replay  a whole gate on replies that are read from a file, with the peak of its memory
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from engine import measure

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
WITH_PLUGIN = [*PYTEST, "-p", "modeleval"]


def children_s_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(command, folder):
    before = children_s_seconds()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return children_s_seconds() - before


def start(folder):
    (folder / "test_nothing.py").write_text("def test_nothing(): pass")
    pairs = [(seconds(WITH_PLUGIN, folder), seconds(PYTEST, folder)) for _ in range(20)]
    added = statistics.median(with_it - without for with_it, without in pairs)
    print(f"unused plugin: {1000 * added:+.0f} ms on {1000 * statistics.median(b for _, b in pairs):.0f} ms")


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
        seconds([*WITH_PLUGIN, "evals", "--model", "before.jsonl", "--modeleval-out", "base"], here)
        before = children_s_seconds()
        _, gigabytes = measure([*WITH_PLUGIN, "evals", "--model", "after.jsonl", "--baseline", "base"], here)
        took = children_s_seconds() - before
        print(f"{count} replayed items, half wrong, with a baseline: {took:.1f} s, {1000 * gigabytes:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("start", "replay"):
        with tempfile.TemporaryDirectory() as temporary:
            {"start": start, "replay": replay}[name](Path(temporary))
