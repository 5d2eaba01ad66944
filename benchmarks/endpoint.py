"""Measures endpoints through whole pytest runs: python -m benchmarks.endpoint [throughput|cpu|agreement]."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from pytest_modeleval.runs.store import load_finished_run
from tests.servers import FakeServer, real_server
from tests.support import MODEL, MODEL_COMMIT

DELAY, CAP, ITEMS = 0.2, 64, 6400


def evaluate(suites, model, out, *options, **variables):
    command = [sys.executable, "-m", "pytest", "-q", *suites, f"--model={model}", f"--modeleval-out={out}"]
    # pytest's cache lists every test that it has ever seen, so a shared one grows with each measurement.
    command += ["-o", f"cache_dir={out.with_name('pytest-cache')}"]
    environment = os.environ | {"MODELEVAL_CACHE": str(out.with_name("cache"))} | variables
    done = subprocess.run([*command, *options], env=environment, capture_output=True, text=True)
    # A failed gate gives 1, and still a finished run.
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return load_finished_run(out).results.replies


def write_echo_suite(folder):
    rows = (json.dumps({"prompt": str(n), "answer": str(n)}) for n in range(ITEMS))
    (folder / "echo.jsonl").write_text("\n".join(rows))
    (folder / "echo.eval.toml").write_text('data = "echo.jsonl"')


def throughput(folder):
    write_echo_suite(folder)
    answered = []

    def answer(body):
        answered.append(time.perf_counter())
        return body["messages"][-1]["content"]

    with FakeServer(answer, delay=DELAY) as server:
        started = time.perf_counter()
        replies = evaluate([folder], server.model, folder / "run", f"--modeleval-concurrency={CAP}")
        whole = time.perf_counter() - started
    assert len(replies) == len(answered) == ITEMS
    assert server.most_in_flight <= CAP
    ideal, busy = ITEMS / CAP * DELAY, answered[-1] - answered[0] + DELAY
    print(f"{ITEMS} replies of {DELAY * 1000:g} ms, {CAP} at once: the ideal is {ideal:.1f} s")
    print(f"first request to last reply: {busy:.1f} s, {ideal / busy:.1%} of the ideal throughput")
    print(f"the whole command: {whole:.1f} s, {ideal / whole:.1%}")


def cpu(folder):
    """Counts pytest and the model host, from start to exit. The mock, in this process, is left out."""
    write_echo_suite(folder)

    def children_s_seconds():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # The plugins that our own tests use, such as pytest-randomly, do their own work for each item.
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_modeleval.plugin"}
    for run, variables in {"alone": alone, "with every installed plugin": {}}.items():
        with FakeServer() as server:
            before = children_s_seconds()
            evaluate([folder], server.model, folder / run, f"--modeleval-concurrency={CAP}", **variables)
            seconds = children_s_seconds() - before
        assert len(server.bodies) == ITEMS
        print(f"{run}: {ITEMS} requests in {seconds:.1f} CPU s, {ITEMS / seconds:.0f} for each CPU second")


def agreement(folder, suites):
    patterns = ["*.json", "*.safetensors", "*.txt"]
    checkpoint = snapshot_download(MODEL, revision=MODEL_COMMIT, allow_patterns=patterns)
    local = evaluate(suites, checkpoint, folder / "local", "--modeleval-device=cpu")
    with real_server(checkpoint) as address:
        served = evaluate(suites, address, folder / "served")
    different = [key for key in local if local[key].output != served[key].output]
    print(f"{len(local) - len(different)} of {len(local)} replies are identical through transformers serve")
    for key in different:
        print(f"{key}\n  checkpoint {local[key].output!r}\n  server     {served[key].output!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["throughput", "cpu", "agreement"])
    parser.add_argument("--suites", nargs="+", default=["evals"])
    args = parser.parse_args()
    parts = {"throughput": throughput, "cpu": cpu, "agreement": lambda folder: agreement(folder, args.suites)}
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
