"""Holds servers' perplexity and drift against the checkpoint's, on texts that are longer than one window.

python -m benchmarks.served_logprobs [FILE.gguf ...]

Each file is a conversion of the tests' real model, for `llama-server` to run. With no file, the server is the
tests' own, which runs transformers behind vLLM's fields.
"""

import argparse
import json
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.endpoint import evaluate
from tests.support import MODEL, MODEL_COMMIT

WINDOW, TEXTS, TEXTS_JOINED = 128, 20, 5


def write_suite(folder):
    rows = (Path(__file__).parents[1] / "evals/texts.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [json.loads(row)["text"] for row in rows[:TEXTS]]
    joined = ["\n\n".join(texts[at : at + TEXTS_JOINED]) for at in range(0, len(texts), TEXTS_JOINED)]
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in joined))
    metrics = [f'{name} = {{ scorer = "{name}", window = {WINDOW} }}' for name in ("perplexity", "drift")]
    (folder / "texts.eval.toml").write_text("\n".join(['data = "texts.jsonl"', "[metrics]", *metrics]))


def figures(run):
    rows = json.loads((run / "report.json").read_text(encoding="utf-8"))["metrics"]
    return {row["metric"]: row for row in rows}


def measure(folder, checkpoint, label, model, *more):
    out = folder / label.replace(" ", "-")
    options = ["--baseline", folder / "base", "--modeleval-vary=backend", "--modeleval-tokenizer", checkpoint]
    evaluate([folder / "texts.eval.toml"], model, out, *options, *more)
    before, after = figures(folder / "base"), figures(out)
    perplexity, drift = after["perplexity"]["mean"], after["drift"]
    change = perplexity / before["perplexity"]["mean"] - 1
    bounded = drift["beside"].get("positions with only a lower bound %", 0)
    print(f"{label}: perplexity {perplexity:.4f} ({change:+.3%}), drift {drift['mean']:.3g}", end=", ")
    print(f"a lower bound at {bounded:.1%} of positions", flush=True)


def measure_behind_vllm_s_fields(folder, checkpoint):
    from tests.models.endpoint.logprobs.scoring_servers import Vllm, Weights

    for label, bits, scale_out in [("float32", None, True), ("4-bit", 4, True), ("4-bit top 20", 4, False)]:
        with Vllm(Weights(checkpoint, bits), scale_out=scale_out) as server:
            measure(folder, checkpoint, f"vLLM's fields {label}", server.model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    patterns = ["*.json", "*.safetensors", "*.txt"]
    checkpoint = snapshot_download(MODEL, revision=MODEL_COMMIT, allow_patterns=patterns)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_suite(folder)
        replies = evaluate(
            [folder / "texts.eval.toml"], checkpoint, folder / "base", "--modeleval-device=cpu"
        )
        lengths = [len(scores["ends"]) for reply in replies.values() for scores in reply.tokens.values()]
        perplexity = figures(folder / "base")["perplexity"]["mean"]
        print(f"checkpoint: perplexity {perplexity:.4f}, on texts of {lengths} tokens in windows of {WINDOW}")
        for file in files:
            measure(folder, checkpoint, file.name, file, "--modeleval-serve-args=--threads 1")
        if not files:
            measure_behind_vllm_s_fields(folder, checkpoint)
