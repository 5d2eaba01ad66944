"""Times five of lm-eval's tasks as suites and in lm-eval itself, and checks each document's result.

    python benchmarks/tasks.py                   # a few documents of each
    python benchmarks/tasks.py mmlu              # one subject of MMLU, 5-shot
    python benchmarks/tasks.py --full mmlu       # all that the data folder holds; for mmlu, the whole group
    python benchmarks/tasks.py --batch-sizes 1 8 32 arc_easy

Both run as whole commands on the same files, in float32 on the CPU, each with empty caches.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
HUB = Path(__file__).resolve().parents[2] / "shared" / "data" / "hub"
SUBJECT = "high_school_geography"
CLOSE = 0.01
"""How far, in nats and for a long text in hundreds of nats, two log-probabilities may lie apart."""


@dataclass(frozen=True)
class Workload:
    file: str
    documents: int
    batch_size: int
    """For lm-eval. --batch-sizes tries others. For mmlu, 1 is faster than 2, 4 and 8."""
    num_fewshot: int | None = None
    most: int | None = None
    """The number of documents under --full, if not all."""


WORKLOADS = {
    "gsm8k": Workload("openai/gsm8k/main/test.parquet", 4, 1, most=40),
    "arc_easy": Workload("allenai/ai2_arc/ARC-Easy/test.parquet", 50, 16),
    "hellaswag": Workload("Rowan/hellaswag/default/validation.parquet", 20, 8),
    "mmlu": Workload(f"cais/mmlu/{SUBJECT}/test.parquet", 198, 1, num_fewshot=5),
    "wikitext": Workload("EleutherAI/wikitext_document_level/wikitext-2-raw-v1/test.parquet", 2, 1),
}


def prepare(name, folder, count, full):
    """Cut the task's data to `count` documents. Returns the name of what is to be run."""
    file = folder / WORKLOADS[name].file
    if name == "mmlu" and not full:
        # A subject of MMLU has 100 to 1,534 questions, and of this copy 10. So one is filled from all.
        pooled = pa.concat_tables(map(pq.read_table, sorted(folder.glob("cais/mmlu/*/test.parquet"))))
        pq.write_table(pooled.take([n * len(pooled) // count for n in range(count)]), file)
        return f"mmlu_{SUBJECT}"
    pq.write_table(pq.read_table(file)[:count], file)
    return name


def timed(folder, *command):
    caches = {name: tempfile.mkdtemp(dir=folder) for name in ("MODELEVAL_CACHE", "HF_DATASETS_CACHE")}
    environment = os.environ | caches | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return time.perf_counter() - started


def read_jsonl(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def disagreements(ours, theirs, top):
    """How many documents there are, the largest gap in log-probability, and what differs in which."""
    replies = {row["id"]: row for row in read_jsonl(ours / "outputs.jsonl")}
    scores = {(row["id"], row["metric"]): row["value"] for row in read_jsonl(ours / "scores.jsonl")}
    seen, gap, found = set(), 0.0, {}
    for file in theirs.rglob("samples_*.jsonl"):
        task = file.stem.removeprefix("samples_").rpartition("_")[0]
        for sample in read_jsonl(file):
            id_ = ("" if task == top else f"{task}/") + sample["doc_hash"][:16]
            seen.add(id_)
            if calls := replies[id_].get("calls"):
                given = [each[0] if isinstance(each[0], str) else each[0][0] for each in sample["resps"]]
                for (logprob, _), other in zip(calls[0], map(float, given), strict=True):
                    gap = max(gap, abs(logprob - other))
                    if abs(logprob - other) > CLOSE * max(1, abs(other) / 100):
                        found[id_] = f"log-probability {logprob}, lm-eval's {other}"
            elif replies[id_]["output"] != sample["resps"][0][0]:
                found[id_] = f"reply {replies[id_]['output']!r}, lm-eval's {sample['resps'][0][0]!r}"
            for metric in sample["metrics"]:
                name = metric if sample["filter"] == "none" else f"{metric},{sample['filter']}"
                if not isinstance(sample[metric], list) and scores[id_, name] != sample[metric]:
                    found[id_] = f"{name} {scores[id_, name]}, lm-eval's {sample[metric]}"
    found |= dict.fromkeys(replies.keys() - seen, "lm-eval has no such document")
    expected = json.loads(next(theirs.rglob("results_*.json")).read_text())["results"][top]
    for row in json.loads((ours / "report.json").read_text())["metrics"]:
        other = expected.get(row["metric"], expected.get(f"{row['metric']},none"))
        figure = row.get("mean", row.get("rate"))
        if row["category"] is None and other is not None and abs(figure - other) > 1e-4 * other:
            found[row["metric"]] = f"{figure}, lm-eval's {other}"
    return len(replies), gap, found


def compare(name, model, folder, args):
    workload = WORKLOADS[name]
    for file in filter(Path.is_file, args.hub.rglob("*")):
        (copy := folder / file.relative_to(args.hub)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
    task = prepare(
        name, folder, workload.most if args.full else args.documents or workload.documents, args.full
    )
    suite, shots = f'lm_eval = "{task}"\n', []
    if workload.num_fewshot:
        suite += f"num_fewshot = {workload.num_fewshot}\n"
        shots = ["--num_fewshot", workload.num_fewshot]
    (folder / "bench.eval.toml").write_text(suite)
    options = ["--modeleval-out", "ours", "--modeleval-device", "cpu"]
    ours = timed(folder, sys.executable, "-m", "pytest", "bench.eval.toml", "--model", model, *options)
    command = [sys.executable, "-m", "lm_eval", "--model", "hf", "--device", "cpu", "--tasks", task, *shots]
    command += ["--model_args", f"pretrained={model},dtype=float32", "--log_samples"]
    times = {
        size: timed(folder, *command, "--batch_size", size, "--output_path", f"theirs-{size}")
        for size in args.batch_sizes or [workload.batch_size]
    }
    best = min(times, key=times.get)
    count, gap, found = disagreements(folder / "ours", folder / f"theirs-{best}", task)
    print(
        f"{name:10} {count:4} documents   ours {ours:6.1f} s   lm-eval "
        + ", ".join(f"{seconds:.1f} s (batch {size})" for size, seconds in times.items())
        + f"   {times[best] / ours:.1f}x as fast   {len(found)} differ   largest gap {gap:.1g} nats",
        flush=True,
    )
    for id_, what in found.items():
        print(f"   {id_}: {what}")
    return not found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(WORKLOADS), help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--full", action="store_true", help="every document; of gsm8k, 40")
    parser.add_argument("--documents", type=int, help="this many of each task")
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="for lm-eval; the fastest counts")
    parser.add_argument("--hub", type=Path, default=HUB, help="the data sets, in the hub's layout")
    args = parser.parse_args()
    model = snapshot_download(MODEL, revision=COMMIT, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    with tempfile.TemporaryDirectory() as name:
        agreed = [compare(task, model, Path(name, task), args) for task in args.tasks]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
