"""Times whole commands on a GPU, beside their targets for an H100 and beside lm-eval on vLLM.

    python -m benchmarks.gpu                        # every workload
    python -m benchmarks.gpu few-shot choice        # some of them
    python -m benchmarks.gpu long --only vllm --vllm-python ~/vllm-env/bin/python
    python -m benchmarks.gpu --rehearse             # tiny, on the CPU, and with transformers in vLLM's place

It needs no network. The models have random weights, and take 15 GB in --folder, where later calls find them.
Each of our commands starts with empty caches, so it hashes the weights too. vLLM's compile cache is warm.

A call ends within --minutes. Our commands come first, and it says how to run whatever was left over.
The exit status is 1 if a command fails, or does less work than it should.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks import random_llama

EXAMPLES = 5
OPTIONS = 4


@dataclass(frozen=True)
class Workload:
    items: int
    new_tokens: int | None
    """None scores the options of each item instead."""
    target_seconds: int | None = None
    target_rate: int | None = None
    """In tokens a second, while generating."""
    target_ratio: int | None = None
    """How many times as fast as vLLM's whole command."""
    shape: str = "7.4B"
    chat: bool = False
    """Otherwise every prompt begins with the same examples, of about 800 tokens."""
    is_task: bool = True
    """It is an lm-eval task. Otherwise it is a suite of our own, and only we run it."""


WORKLOADS = {
    "one-item": Workload(1, 16, target_seconds=22, chat=True, is_task=False),
    "few-shot": Workload(1319, 256, target_seconds=60, target_rate=17_000, target_ratio=2),
    "chat": Workload(1319, 512, target_seconds=72, target_rate=15_000, target_ratio=2, chat=True),
    "long": Workload(128, 2048, target_seconds=60, target_rate=7_000, target_ratio=2, chat=True),
    "choice": Workload(1319, None, target_seconds=45, target_ratio=5),
    "small": Workload(1319, 256, target_rate=40_000, shape="135M"),
}


def rehearsal_of(workload):
    new_tokens = workload.new_tokens and workload.new_tokens // 16
    return replace(workload, items=min(workload.items, 2), new_tokens=new_tokens, shape="tiny")


# The files that both programs read.


def write_files(workload, folder):
    chance = random.Random(0)
    examples = [_row(workload, chance, is_example=True) for _ in range(EXAMPLES)]
    items = [_row(workload, chance, is_example=False) for _ in range(workload.items)]
    for name, rows in (("examples", examples), ("items", items)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    if workload.is_task:
        # JSON is YAML too.
        (folder / "bench.yaml").write_text(json.dumps(_task(workload)))
        suite = f'lm_eval = "bench.yaml"\nchat = {json.dumps(workload.chat)}\n'
    else:
        suite = (
            f'data = "items.jsonl"\nscorer = "exact"\n[decoding]\nmax_new_tokens = {workload.new_tokens}\n'
        )
    (folder / "bench.eval.toml").write_text(suite)


def _row(workload, chance, is_example):
    """Questions and worked answers are about as long as GSM8K's."""
    question = random_llama.text(chance, chance.randint(30, 90))
    working = random_llama.text(chance, chance.randint(60, 100))
    if workload.new_tokens:
        prompt = question if workload.chat else f"Question: {question}\nAnswer:"
        return {"prompt": prompt, "answer": working}
    # An option is short, so the examples make up for it with longer questions.
    prompt = f"Question: {question} {working}\nAnswer:" if is_example else f"Question: {question}\nAnswer:"
    options = [random_llama.text(chance, chance.randint(1, 4)) for _ in range(OPTIONS)]
    return {"prompt": prompt, "options": options, "answer": chance.randrange(OPTIONS)}


def _task(workload):
    task = {
        "task": "bench",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "items.jsonl", "train": "examples.jsonl"}},
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_config": {"sampler": "first_n"},
        "num_fewshot": 0 if workload.chat else EXAMPLES,
        "doc_to_text": "prompt",
        "doc_to_target": "answer",
    }
    if not workload.new_tokens:
        return task | {
            "output_type": "multiple_choice",
            "doc_to_choice": "options",
            "metric_list": [{"metric": "acc"}],
        }
    # With no stop string, lm-eval would stop at a blank line.
    until = [random_llama.END] if workload.chat else ["Question:"]
    return task | {
        "output_type": "generate_until",
        "generation_kwargs": {"until": until, "max_gen_toks": workload.new_tokens, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    }


# Running the commands.


class Failed(Exception):
    pass


class OutOfTime(Exception):
    pass


class Bench:
    def __init__(self, args):
        self._folder = args.folder.absolute()
        self._deadline = time.monotonic() + 60 * args.minutes
        self._device = "cpu" if args.rehearse else "cuda"
        self._vllm_python = args.vllm_python
        self.our_seconds = {}
        """By the name of the workload."""

    def ours(self, name, workload):
        """Run our command, and return its line of results."""
        model, folder = self._model(workload), self._work_folder(f"{name}-ours", workload)
        command = [sys.executable, "-m", "pytest", "bench.eval.toml", "--model", model]
        seconds, _ = self._timed(
            [*command, "--modeleval-out", "run", "--modeleval-device", self._device], folder
        )

        lines = (folder / "run/outputs.jsonl").read_text(encoding="utf-8").rstrip("\n").split("\n")
        written = sum(json.loads(line).get("output_tokens") or 0 for line in lines)
        if len(lines) != workload.items or (
            workload.new_tokens and written != len(lines) * workload.new_tokens
        ):
            raise Failed(f"it gave {len(lines)} replies, of {written} tokens in all. See {folder}.")
        self.our_seconds[name] = seconds

        manifest = json.loads((folder / "run/manifest.json").read_text(encoding="utf-8"))
        parts = [
            f"{seconds:.1f} s" + self._beside(workload.target_seconds, " s", lambda most: seconds <= most)
        ]
        if workload.target_rate and (speed := manifest.get("tokens_per_second")):
            target = self._beside(workload.target_rate, "", lambda least: speed["median"] >= least)
            parts.append(f"median {speed['median']:,.0f} tokens/s{target}")
        elif workload.target_rate:
            parts.append(f"too short to show tokens/s (target {workload.target_rate:,})")
        if steps := manifest.get("decode_steps"):
            parts.append(f"decode steps: {steps}")
        return "   ".join(parts)

    def theirs(self, name, workload):
        """Run lm-eval's command, and return its line of results."""
        model, folder = self._model(workload), self._work_folder(f"{name}-lm-eval", workload)
        command = [self._vllm_python, "-m", "lm_eval", "--tasks", "bench.yaml", "--log_samples"]
        command += ["--output_path", "run", *["--apply_chat_template"] * workload.chat]
        if self._device == "cpu":
            command += ["--model", "hf", "--device", "cpu", "--batch_size", "8"]
            command += ["--model_args", f"pretrained={model},dtype=float32"]
        else:
            # With `auto`, vLLM gets all requests at once. Scoring needs memory for logits beside its cache.
            settings = f"dtype=bfloat16,max_model_len={random_llama.CONTEXT},gpu_memory_utilization=0.85"
            command += ["--model", "vllm", "--batch_size", "auto"]
            command += ["--model_args", f"pretrained={model},{settings}"]
            compiled = self._folder / f"{workload.shape}-compiled-by-vllm"
            if not compiled.exists():
                self._timed([*command, "--limit", "1"], self._work_folder("warm-up", workload))
                compiled.touch()
        seconds, log = self._timed(command, folder)

        parts = [f"{seconds:.1f} s"]
        # vLLM's progress bar gives its mean so far.
        if workload.new_tokens and (rates := re.findall(r"output: ([0-9.]+) toks/s", log)):
            parts.append(f"mean {float(rates[-1]):,.0f} tokens/s")
        if name in self.our_seconds:
            ratio = seconds / self.our_seconds[name]
            target = self._beside(workload.target_ratio, "x", lambda least: ratio >= least)
            parts.append(f"we are {ratio:.1f}x as fast{target}")
        return "   ".join(parts)

    def _beside(self, target, unit, is_met):
        if target is None:
            return ""
        if self._device == "cpu":
            return f" (target {target:,}{unit})"
        return f" (target {target:,}{unit}: {'met' if is_met(target) else 'MISSED'})"

    def _model(self, workload):
        folder = self._folder / workload.shape
        if not folder.exists():
            # In a process of its own, so that this one holds none of the GPU's memory.
            arguments = (random_llama.SHAPES[workload.shape], folder, self._device)
            saving = multiprocessing.get_context("spawn").Process(target=random_llama.save, args=arguments)
            saving.start()
            saving.join()
            if saving.exitcode:
                sys.exit(f"The model could not be made on {self._device}. With no GPU, add --rehearse.")
        return folder

    def _work_folder(self, name, workload):
        folder = self._folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_files(workload, folder)
        return folder

    def _timed(self, command, folder):
        """The seconds that a command takes, and what it prints."""
        if time.monotonic() >= self._deadline:
            raise OutOfTime
        caches = {"MODELEVAL_CACHE": str(folder / "cache"), "HF_DATASETS_CACHE": str(folder / "datasets")}
        offline = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "VLLM_NO_USAGE_STATS"), "1")
        log, started = folder / "log.txt", time.monotonic()
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | caches | offline,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            status = process.wait(self._deadline - started)
        except subprocess.TimeoutExpired:
            raise OutOfTime from None
        finally:
            # vLLM's engine is a process of its own, and would keep the GPU's memory.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        seconds, printed = time.monotonic() - started, log.read_text(errors="replace")
        if status:
            raise Failed(f"exit status {status}. The end of {log}:\n{printed[-2000:]}")
        return seconds, printed


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS], help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--only", choices=["ours", "vllm"])
    parser.add_argument("--vllm-python", help="a Python that has vllm and lm-eval; by default, this one")
    parser.add_argument("--minutes", type=float, default=9.5, help="default: 9.5")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "modeleval-gpu-benchmark"))
    parser.add_argument(
        "--rehearse", action="store_true", help="only to see it run; the figures mean nothing"
    )
    args = parser.parse_args()
    if unknown := set(args.workloads) - {*WORKLOADS}:
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if args.vllm_python:
        if not shutil.which(args.vllm_python):
            parser.error(f"--vllm-python: there is no program {args.vllm_python}")
        # Commands run in other folders. Following the link would leave its virtual environment.
        args.vllm_python = str(Path(shutil.which(args.vllm_python)).absolute())
    elif args.rehearse or find_spec("vllm"):
        args.vllm_python = sys.executable
    elif args.only == "vllm":
        parser.error("vLLM is not installed here. Name a Python that has it with --vllm-python.")
    return args


def main():
    args = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(args)
    commands = []
    if args.only != "vllm":
        commands += [(name, "ours", bench.ours) for name in args.workloads]
    if args.only != "ours" and args.vllm_python:
        peer = "lm-eval" if args.rehearse else "vLLM"
        commands += [(name, peer, bench.theirs) for name in args.workloads if WORKLOADS[name].is_task]
    if args.rehearse:
        print("A rehearsal, with a tiny model and a few items. Its figures say nothing of the targets.")
    elif not args.vllm_python:
        print("vLLM is not installed here, and is left out. See --vllm-python.")

    has_failed = False
    for number, (name, program, run) in enumerate(commands):
        workload = rehearsal_of(WORKLOADS[name]) if args.rehearse else WORKLOADS[name]
        try:
            print(f"{name:9} {program:8} {run(name, workload)}")
        except Failed as error:
            print(f"{name:9} {program:8} failed: {error}")
            has_failed = True
        except OutOfTime:
            left_over = dict.fromkeys(name for name, _, _ in commands[number:])
            print(
                f"{name:9} {program:8} out of time. Raise --minutes, or name fewer of: {' '.join(left_over)}"
            )
            break
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
