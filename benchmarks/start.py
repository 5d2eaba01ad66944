"""Times what a run pays before and after its items, by running a single item in each of several ways.

    python benchmarks/start.py
    python benchmarks/start.py --model path/to/checkpoint

Each line gives the wall time, and the CPU time of this process and all that it started.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree

from huggingface_hub import snapshot_download

from pytest_modeleval import evaluate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
HUB = Path(__file__).resolve().parents[2] / "shared" / "data" / "hub"
DATA_SET = "allenai/ai2_arc"


@contextmanager
def timed(what):
    before, started = sum(os.times()[:4]), time.perf_counter()
    yield
    wall, cpu = time.perf_counter() - started, sum(os.times()[:4]) - before
    print(f"{what:52} {wall:5.1f} s   {cpu:5.1f} s of CPU", flush=True)


def empty_caches():
    for name in ("MODELEVAL_CACHE", "HF_DATASETS_CACHE"):
        os.environ[name] = tempfile.mkdtemp(dir=Path.cwd())


def run_pytest(*words):
    done = subprocess.run([sys.executable, "-m", "pytest", *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def time_commands(checkpoint):
    for what in ("a checkpoint never seen before", "the same again, from the cache"):
        with timed(what):
            run_pytest("one.eval.toml", "--model", checkpoint)
    empty_caches()
    with timed("an lm-eval task and a checkpoint, both new"):
        run_pytest("task.eval.toml", "--model", checkpoint)
    with timed("the same again, from the cache"):
        run_pytest("task.eval.toml", "--model", checkpoint)


def time_training(checkpoint):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

    from pytest_modeleval import ModelevalCallback

    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    empty_caches()
    with timed("evaluate(), of a model in memory"):
        evaluate("one.eval.toml", model=model, tokenizer=tokenizer, quiet=True)

    class Timed(ModelevalCallback):
        def on_train_begin(self, *args, **keywords):
            with timed("the callback, once as training begins"):
                super().on_train_begin(*args, **keywords)

        def on_save(self, *args, **keywords):
            with timed("the callback, at a checkpoint"):
                super().on_save(*args, **keywords)

    ids = torch.arange(4)
    settings = {"optim": "sgd", "learning_rate": 0.01, "dataloader_pin_memory": False, "disable_tqdm": True}
    Trainer(
        model,
        TrainingArguments("trained", max_steps=1, save_steps=1, report_to="none", **settings),
        train_dataset=[{"input_ids": ids, "labels": ids}],
        processing_class=tokenizer,
        callbacks=[Timed("one.eval.toml", quiet=True)],
    ).train()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a checkpoint's folder; by default, SmolLM2-135M-Instruct")
    parser.add_argument("--hub", type=Path, default=HUB, help="the data sets, in the hub's layout")
    args = parser.parse_args()
    patterns = ["*.json", "*.safetensors", "*.txt"]
    checkpoint = Path(
        args.model or snapshot_download(MODEL, revision=COMMIT, allow_patterns=patterns)
    ).absolute()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        copytree(args.hub / DATA_SET, Path(folder, DATA_SET))
        os.chdir(folder)
        Path("one.jsonl").write_text(json.dumps({"prompt": "What is 2 + 2?", "answer": "4"}))
        Path("one.eval.toml").write_text(
            'data = "one.jsonl"\nscorer = "exact"\n[decoding]\nmax_new_tokens = 4'
        )
        Path("task.eval.toml").write_text('lm_eval = "arc_easy"\nsample = { count = 1, seed = 0 }')
        empty_caches()
        time_commands(checkpoint)
        time_training(checkpoint)


if __name__ == "__main__":
    main()
