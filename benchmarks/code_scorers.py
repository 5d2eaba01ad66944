"""Checks the code scorers against public data: python -m benchmarks.code_scorers [PART ...]

Parts: humaneval, humanevalpack, fabricated, workers. Each starts from an empty cache.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pytest_modeleval.rust.scorers import fabricated_api, rust_tests
from pytest_modeleval.scorers.code.python import python_tests
from tests.rust.public import fenced, needs_crate, plants, rust_tasks, solution

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def python_tasks(data):
    tasks = map(json.loads, (data / "humaneval/python.jsonl").read_bytes().splitlines())
    return [task | {"tests": f"{task['test']}\ncheck({task['entry_point']})"} for task in tasks]


def humaneval(data):
    tasks = python_tasks(data)
    for name, body in (("canonical", None), ("emptied", "    pass\n")):
        passed = sum(
            python_tests(
                body or task["canonical_solution"],
                prefix=task["prompt"],
                tests=task["tests"],
            ).value
            for task in tasks
        )
        print(f"HumanEval, {name}: {passed} of {len(tasks)} pass")


def humanevalpack(data):
    tasks = rust_tasks(data)
    print("set aside, since they need a crate:", [task["task_id"] for task in tasks if needs_crate(task)])
    tasks = [task for task in tasks if not needs_crate(task)]
    for column, expected in (("canonical_solution", True), ("buggy_solution", False)):
        scores = [
            rust_tests(fenced(solution(task, column)), tests=task["test"], timeout=10) for task in tasks
        ]
        print(f"HumanEvalPack, {column}: {sum(map(bool, scores))} of {len(tasks)} pass")
        for task, score in zip(tasks, scores, strict=True):
            if score.value is not expected or "limit" in score.why or "error" in score.why:
                print(f"  {task['task_id']}: {score.why}")


def fabricated(data):
    tasks = rust_tasks(data)
    for name, code in (
        ("as published", lambda task: task["declaration"] + task["canonical_solution"] + task["test"]),
        ("without unused crates", lambda task: solution(task, "canonical_solution")),
    ):
        scores = {task["task_id"]: fabricated_api(fenced(code(task))) for task in tasks}
        flagged = {id_: score.extracted for id_, score in scores.items() if score}
        print(f"correct solutions {name}: {len(flagged)} of {len(tasks)} flagged", flagged or "")
    planted, caught = Counter(), Counter()
    for task in tasks:
        for kind, name, reply in plants(task, random.Random(task["task_id"])):
            planted[kind] += 1
            if re.search(rf"{name}\b", fabricated_api(reply).extracted or ""):
                caught[kind] += 1
            else:
                print(f"  missed in {task['task_id']}: {kind} {name}")
    for kind in planted:
        print(f"planted, {kind}: {caught[kind]} of {planted[kind]} caught")
    print(f"planted, in all: {caught.total()} of {planted.total()} caught")


def workers(data):
    """Scores the correct solutions of both sets through pytest, in one process and with -n 2."""
    python = [
        {
            "id": task["task_id"],
            "prompt": task["prompt"],
            "prefix": task["prompt"],
            "tests": task["tests"],
            "output": task["canonical_solution"],
        }
        for task in python_tasks(data)
    ]
    rust = [
        {
            "id": task["task_id"],
            "prompt": task["instruction"],
            "tests": task["test"],
            "output": fenced(solution(task, "canonical_solution")),
        }
        for task in rust_tasks(data)
        if not needs_crate(task)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, rows in (("python", python), ("rust", rust), ("replies", python + rust)):
            (folder / f"{file}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "python.eval.toml").write_text('data = "python.jsonl"\nscorer = "python_tests"')
        (folder / "rust.eval.toml").write_text(
            'data = "rust.jsonl"\n[metrics]\ncompiles = "rust_compiles"\npasses = "rust_tests"\n'
        )
        seconds, scores = [], []
        for count in ("0", "2"):
            command = [sys.executable, "-m", "pytest", "-q", "-n", count, "--model", "replies.jsonl"]
            environment = os.environ | {"MODELEVAL_CACHE": str(folder / f"cache-{count}")}
            started = time.perf_counter()
            subprocess.run(
                [*command, "--modeleval-out", count],
                cwd=folder,
                env=environment,
                check=True,
                capture_output=True,
            )
            seconds.append(time.perf_counter() - started)
            scores.append((folder / count / "scores.jsonl").read_text())
    print(
        f"{len(python + rust)} solutions: one process {seconds[0]:.1f} s, -n 2 {seconds[1]:.1f} s, "
        f"{seconds[0] / seconds[1]:.2f} times as fast; same scores: {scores[0] == scores[1]}"
    )


def main():
    parts = {part.__name__: part for part in (humaneval, humanevalpack, fabricated, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the public data")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MODELEVAL_CACHE"] = cache
            parts[name](args.data)


if __name__ == "__main__":
    main()
