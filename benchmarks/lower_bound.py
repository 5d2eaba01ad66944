"""Holds drift from a server's likeliest tokens against exact drift: python -m benchmarks.lower_bound.

The copies are the tests' real model, with its weights rounded. No server is needed, since a list of the
likeliest tokens can be cut from the logits.
"""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pytest_modeleval.records import Item, Reply
from pytest_modeleval.scorers.logprobs.drift import DRIFT, TOP, drift
from pytest_modeleval.tokens import LOGPROB, UNLISTED, pack
from tests.support import MODEL, MODEL_COMMIT

BITS, BLOCK, LISTS = (10, 8, 6, 5, 4, 3), 32, (20, 64)


def logprobs(texts, bits=None):
    """A row for each position of each text."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, revision=MODEL_COMMIT, dtype=torch.float32)
    for name, weight in model.named_parameters():
        if bits and weight.dim() == 2 and "embed" not in name:
            blocks = weight.view(-1, BLOCK)
            step = blocks.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            blocks.copy_((blocks / step).round() * step)
    return torch.cat([model(ids).logits[0].log_softmax(-1) for ids in texts])


def measure(old, new, listed=None):
    """The drift, and the most that a gate takes it to be."""

    def reply(own, listed):
        at = own.gather(1, old.topk(TOP).indices)
        if listed:
            at = torch.where(at < own.topk(listed).values[:, -1:], UNLISTED, at)
        tables = {"top_logprobs": own.topk(TOP).values, "at_logprobs": at}
        packed = {name: pack(table.numpy(), LOGPROB) for name, table in tables.items()}
        return Reply(tokens={"text": {"ends": list(range(len(own))), **packed}})

    score = drift("", reply=reply(new, listed), baseline=reply(old, None), item=Item("", "", ""), text="text")
    return score.value, score.value + DRIFT.understated(score.counts)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=MODEL_COMMIT)
    rows = (Path(__file__).parents[1] / "evals/texts.jsonl").read_text(encoding="utf-8").splitlines()[::5]
    texts = [tokenizer(tokenizer.bos_token + json.loads(row)["text"], return_tensors="pt") for row in rows]
    texts = [text.input_ids for text in texts]
    original = logprobs(texts)
    print(f"{len(texts)} texts, {len(original)} positions")
    print("| bits | exact |", " | ".join(f"top {listed}" for listed in LISTS), "|")
    for bits in BITS:
        rounded = logprobs(texts, bits)
        exact, _ = measure(original, rounded)
        spans = ["{:.3g} to {:.3g}".format(*measure(original, rounded, listed)) for listed in LISTS]
        print(f"| {bits} | {exact:.3g} |", " | ".join(spans), "|", flush=True)
