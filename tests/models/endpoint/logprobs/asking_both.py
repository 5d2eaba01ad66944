"""Requests of every form, and how a server's replies are held against a checkpoint's."""

from contextlib import closing
from dataclasses import replace

import pytest

from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.records import Decoding, Request
from pytest_modeleval.tokens import ID, LOGPROB, unpack

TEXT = "The capital of France is Paris, naïvely. Two and two is 日本 four. " * 3


def scoring(prompt, *texts, **fields):
    return Request(prompt, Decoding(), continuations=texts, per_token=True, **fields)


CHOICES = scoring("Question: What is two and two? Answer: ", "four", "Paris", "Two and é")
DOCUMENT = scoring("", TEXT, window=16)
REQUESTS = [
    CHOICES,
    replace(CHOICES, verbatim=True),
    replace(CHOICES, per_token=False),
    scoring([{"role": "user", "content": "What is two and two?"}], "four", "no"),
    scoring("", TEXT, "Two."),
    DOCUMENT,
    replace(DOCUMENT, verbatim=True),
]


def run_here(checkpoint, *requests):
    with closing(open_model(ModelOptions(checkpoint, device="cpu"), lambda key, compute: compute())) as model:
        return [future.result(120) for future in model.submit(requests)]


def assert_alike(served, local, tolerance=1e-3):
    assert served.prompt_tokens == local.prompt_tokens
    assert served.logprobs == pytest.approx(local.logprobs, rel=tolerance, abs=tolerance)
    assert (served.tokens or {}).keys() == (local.tokens or {}).keys()
    for text, scores in (local.tokens or {}).items():
        assert served.tokens[text]["logprobs"] == pytest.approx(scores["logprobs"], abs=10 * tolerance)
        assert [served.tokens[text][key] for key in ("ends", "greedy")] == [scores["ends"], scores["greedy"]]


def table(reply, name):
    scores = reply.tokens[TEXT]
    return unpack(scores[name], ID if name == "top_ids" else LOGPROB, len(scores["ends"])).astype(float)
