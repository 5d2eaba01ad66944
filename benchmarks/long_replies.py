"""What long replies cost, in CPU seconds: python -m benchmarks.long_replies [growth] [reasoning]

growth     whether scorers take linear time on replies that repeat one thing
reasoning  a whole gate on 1,000 replies with 30 kB of reasoning each, against one on short replies
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import repeat

from tests.scorers.test_long_replies import LONG_REPLIES, SCORERS

ITEMS = 1000
REASONING_SIZE = 30_000
THOUGHTS = [
    "So we have {a} + {b} = {c}, and that's the first part.\n\n",
    'Wait, the question says "{a} more", so let me check that again. ',
    "Hmm, maybe the answer is {b}? No, that isn't right. ",
    "We get $\\frac{{{a}}}{{{b}}} × {c}$, which `round` would change.\n",
]


def seconds(text):
    """Of the slowest scorer."""
    return max(min(repeat(partial(f, text), timer=time.process_time, repeat=2, number=1)) for f in SCORERS)


def growth():
    growths = []
    for piece, text in LONG_REPLIES.items():
        whole = seconds(text)
        growths.append(whole / seconds(text[: len(text) // 4]))
        print(f"{piece!a:20} {len(text):9} characters {whole:6.2f} s, {growths[-1]:.1f} times a quarter's")
    if max(growths) > 10:
        sys.exit("Linear time grows 4 times, and quadratic 16.")


def thinking(draw):
    thoughts = []
    size = 0
    while size < REASONING_SIZE:
        a, b = draw.randrange(100), draw.randrange(1, 100)
        thoughts.append(draw.choice(THOUGHTS).format(a=a, b=b, c=a + b))
        size += len(thoughts[-1])
    return f"<think>\n{''.join(thoughts)}\n</think>\n\n"


def cpu_seconds(folder, *arguments):
    """Of a run of pytest, with the processes that it starts."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "evals", *arguments]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def gate_seconds(folder, reasons):
    """Half of each model's answers are wrong, and half of the items change."""
    draw = random.Random(0)

    def reply(number):
        return {"output": f"{thinking(draw) if reasons else ''}The answer is {number}."}

    files = {
        "evals/sums.jsonl": lambda i: {"prompt": f"What is {i} + 1?", "answer": i + 1},
        "before.jsonl": lambda i: reply(i + i % 2),
        "after.jsonl": lambda i: reply(i + i // 10 % 2),
    }
    (folder / "evals").mkdir()
    for name, row in files.items():
        (folder / name).write_text("".join(json.dumps({"id": i} | row(i)) + "\n" for i in range(ITEMS)))
    (folder / "evals/sums.eval.toml").write_text('data = "sums.jsonl"\nscorer = "stated_number"')
    cpu_seconds(folder, "--model", "before.jsonl", "--modeleval-out", "base")
    return cpu_seconds(folder, "--model", "after.jsonl", "--baseline", "base", "--modeleval-out", "new")


def reasoning():
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        short, long = gate_seconds(Path(first), reasons=False), gate_seconds(Path(second), reasons=True)
    print(f"{ITEMS} replies: {short:.1f} s if short, {long:.1f} s with reasoning, {long / short:.1f} times")
    if long > 3 * short:
        sys.exit("Reasoning should cost at most 3 times as much.")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("growth", "reasoning"):
        {"growth": growth, "reasoning": reasoning}[name]()
