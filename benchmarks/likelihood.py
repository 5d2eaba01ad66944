"""Holds perplexity and drift against references, and measures their intervals and size.

python benchmarks/likelihood.py [exact] [wikitext] [coverage]

All but `exact` read WikiText from ../shared/data.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from noisy_copy import MODEL, damaged, save_damaged

from pytest_modeleval.comparison.schema import Baseline
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.gates.verdict import decide
from pytest_modeleval.records import Key
from pytest_modeleval.runs.schema import Results, Run

ROOT = Path(__file__).parents[1]
WIKITEXT = ROOT.parent / "shared/data/hub/EleutherAI/wikitext_document_level/wikitext-2-raw-v1/test.parquet"
BOTH = '[metrics]\nperplexity = "perplexity"\ndrift = "drift"\n'


def run(suites, model, out, *more):
    """Evaluate a model with pytest, whatever the verdict. Gives the run beside its baseline, if any."""
    command = ["-m", "pytest", "-q", *suites, "--model", model, "--modeleval-out", out, *more]
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode > 1 or "INCOMPLETE" in done.stdout.upper() or not Path(out, "report.json").exists():
        sys.exit(done.stdout + done.stderr)
    [comparison] = load_compared_run(out).comparisons()
    return comparison


def suite(folder, texts, keys=BOTH):
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / "texts.eval.toml").write_text(f'data = "texts.jsonl"\n{keys}')
    return [folder / "texts.eval.toml"]


def drawn(whole, suite, ids):
    """A run of these items of one suite. An item that is drawn twice counts as two."""
    items = {
        str(n): replace(whole.run.items[suite][id_], id=str(n), category=None, cluster=str(n))
        for n, id_ in enumerate(ids)
    }

    def side(results):
        keys = {Key(suite, str(n), 0): Key(suite, id_, 0) for n, id_ in enumerate(ids)}
        return Results(
            *({new: table[old] for new, old in keys.items()} for table in (results.replies, results.scores))
        )

    manifest = whole.run.manifest
    suites = {suite: manifest.suites[suite].model_copy(update={"size": len(ids)})}
    part = Run(manifest.model_copy(update={"suites": suites}), {suite: items}, side(whole.run.results))
    record = whole.baseline.record.model_copy(update={"sizes": {suite: len(ids)}})
    return replace(whole, run=part, baseline=Baseline(record, side(whole.baseline.results)))


def rows(run):
    return {row.metric: row for row in decide(run).metrics if row.category is None}


def articles():
    """Each of WikiText's articles as it is published, and as lm-eval prepares it."""
    from lm_eval.tasks.wikitext.preprocess_wikitext import wikitext_detokenizer
    from pyarrow.parquet import read_table

    return [(row["page"], wikitext_detokenizer(row)) for row in read_table(WIKITEXT).to_pylist()]


def exact(folder):
    """Against a plain transformers loop, on the example texts."""
    import torch
    from transformers import AutoTokenizer

    lines = (ROOT / "evals/texts.jsonl").read_text().splitlines()[::2]
    texts, tokenizer = [json.loads(line)["text"] for line in lines], AutoTokenizer.from_pretrained(MODEL)
    encoded = [torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(text)]) for text in texts]

    @torch.no_grad()
    def logprobs(model):
        return torch.cat([model(ids[None, :-1]).logits[0].log_softmax(-1) for ids in encoded])

    suites, before = suite(folder, texts), logprobs(damaged(MODEL))
    ours = rows(run(suites, MODEL, folder / "base"))["perplexity"].estimate.value
    plain = torch.nn.functional.nll_loss(before, torch.cat([ids[1:] for ids in encoded])).exp()
    print(f"perplexity of {len(before)} tokens: {ours:.6f}, plain loop {plain:.6f}")
    against = ["--baseline", folder / "base"]
    for bits in (8, 4):
        found = run(suites, save_damaged(folder / "copy", bits=bits), folder / f"{bits}", *against)
        full = (before.exp() * (before - logprobs(damaged(MODEL, bits=bits)))).sum(-1).mean()
        ours = rows(found)["drift"].estimate.value
        print(f"drift at {bits} bits: {ours:.5f}, {ours / full:.1%} of the whole vocabulary's {full:.5f}")
    found = run(suites, MODEL, folder / "same", *against, "--modeleval-shard=1/2", "--modeleval-fresh")
    print(
        "drift of the same model, in other batches:",
        {s["drift"].value for s in found.run.results.scores.values()},
    )


def wikitext(folder):
    """lm-eval's bits per byte, which divides by the bytes of the articles before it prepares them."""
    pages, texts = zip(*articles(), strict=True)
    found = run(
        suite(folder, texts, '[metrics]\np = { scorer = "perplexity", window = 8192 }'), MODEL, folder / "run"
    )
    nats = sum(scores["p"].counts["nats"] for scores in found.run.results.scores.values())
    print(f"bits per byte: {nats / math.log(2) / len(''.join(pages).encode()):.4f}")


def coverage(folder, draws=1000):
    """The corpus is WikiText's paragraphs and headings, whose lengths differ a hundredfold."""
    suites = suite(folder, [line for _, text in articles() for line in text.split("\n") if line.strip()])
    base = run(suites, MODEL, folder / "base")
    tokens = sum(scores["perplexity"].counts["tokens"] for scores in base.run.results.scores.values())
    size = sum(file.stat().st_size for file in (folder / "base").iterdir())
    print(f"the baseline of {tokens} tokens: {size / tokens / 10:.1f} MB for each 100,000")
    whole = run(suites, save_damaged(folder / "copy", bits=6), folder / "run", "--baseline", folder / "base")

    def figures(run):
        perplexity, drift = map(rows(run).get, ("perplexity", "drift"))
        change, was = perplexity.change, perplexity.change.before.value
        return {
            "perplexity": (perplexity.estimate.value, perplexity.estimate.interval),
            "its change": (change.delta / was, [end / was for end in change.interval]),
            "drift": (drift.estimate.value, drift.estimate.interval),
        }

    truth, ids, chance = figures(whole), list(whole.run.items["texts"]), random.Random(0)
    samples = [figures(drawn(whole, "texts", chance.choices(ids, k=30))) for _ in range(draws)]
    for name, (value, _) in truth.items():
        covered = sum(low <= value <= high for _, (low, high) in (sample[name] for sample in samples))
        print(f"{name}: {covered / draws:.1%} of {draws} draws of 30 of {len(ids)} texts cover {value:.4f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exact, wikitext, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
