"""Both engines score a text token by token as a plain loop over transformers does."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from lm_eval.utils import get_rolling_token_windows

from pytest_modeleval.models.engine import head
from pytest_modeleval.models.engine.hardware import TUNINGS
from pytest_modeleval.records import Decoding, Request
from pytest_modeleval.tokens import ID, LOGPROB, pack, unpack
from tests.models.engine.reference import Reference, ask, open_model, plain
from tests.tiny_models import save_tiny_model

TEXT = "The capital of France is Paris, and two and two is four. Ünï 日本 🙂\n\n  That is all. " * 4


def document(*texts, prompt="", **more):
    return Request(prompt, Decoding(), continuations=texts, **{"per_token": True, "top": 5} | more)


@torch.inference_mode()
def rolling(reference, text, window):
    """The text's ids, and the whole distribution before each, in lm-eval's windows."""
    ids, rows = reference.tokenizer.encode(text, add_special_tokens=False), []
    for inputs, targets in get_rolling_token_windows(ids, reference.tokenizer.bos_token_id, window, 1):
        rows.append(reference.model(torch.tensor([inputs])).logits[0, -len(targets) :].log_softmax(-1))
    return ids, torch.cat(rows)


@pytest.mark.parametrize(
    ("family", "config"),
    [("llama", {}), ("granite", {"logits_scaling": 3.0}), ("mamba", {}), ("cohere", {})],
    ids=["engine", "engine-scaled-logits", "state-space", "scaled-logits"],
)
def test_documents_are_scored_in_the_windows_of_lm_eval(tmp_path, family, config, monkeypatch):
    monkeypatch.setitem(TUNINGS, "cpu", replace(TUNINGS["cpu"], logits_at_once=1))
    reference = Reference(save_tiny_model(tmp_path, family, **config))
    requests = [document(TEXT, "a", TEXT[:70], window=window) for window in (None, 33)]
    replies = ask(tmp_path, [*requests, plain("the")])
    for request, reply in zip(requests, replies, strict=False):
        for text, scores in reply.tokens.items():
            ids, expected = rolling(reference, text, request.window or 2048)
            at_own_ids = expected[range(len(ids)), ids]
            assert scores["logprobs"] == pytest.approx(at_own_ids.tolist(), abs=1e-4)
            assert reply.logprobs[text] == pytest.approx(at_own_ids.sum().item(), rel=1e-5)
            top = unpack(scores["top_logprobs"], LOGPROB, len(ids))
            assert np.allclose(top, expected.topk(5).values, rtol=1e-3, atol=1e-4)
            top_ids = torch.tensor(unpack(scores["top_ids"], ID, len(ids)).astype(int))
            assert np.allclose(top, expected.gather(1, top_ids), rtol=1e-3, atol=1e-4)


def test_logprobs_at_a_models_own_top_ids_are_its_top_logprobs(tiny):
    request = document(TEXT, "four", window=50)
    first = ask(tiny, [request])[0].tokens
    again = ask(tiny, [replace(request, at_ids=(first[TEXT]["top_ids"], None))])[0].tokens
    assert again[TEXT]["at_logprobs"] == first[TEXT]["top_logprobs"]
    assert "at_logprobs" not in again["four"]


def test_ends_place_each_token_in_its_text(tiny):
    text = "The capital of France is"
    for reply in ask(tiny, [document(text), document(text, prompt="Answer:")]):
        assert reply.tokens[text]["ends"][-5:] == [3, 11, 14, 21, 24]
        assert len(reply.tokens[text]["ends"]) == len(reply.tokens[text]["logprobs"])


def test_greedy_says_whether_the_model_would_write_the_text(tiny):
    reference = Reference(tiny)
    texts = {prompt: reference.reply(plain(prompt, max_new_tokens=1))[0] for prompt in "abcdefghijklmnopq"}
    prompt, text = next((prompt, text) for prompt, text in texts.items() if text[1:] and text[0] == " ")
    [reply] = ask(tiny, [document(text, f"{text} zq", prompt=prompt)])
    assert [scores["greedy"] for scores in reply.tokens.values()] == [True, False]


def test_logits_are_made_a_few_positions_at_a_time(tiny, monkeypatch):
    sizes, logits = [], head.Head.logits
    for device, tuning in list(TUNINGS.items()):
        monkeypatch.setitem(TUNINGS, device, replace(tuning, logits_at_once=100 * 384))
    monkeypatch.setattr(head.Head, "logits", lambda self, rows: sizes.append(len(rows)) or logits(self, rows))
    [reply] = ask(tiny, [document(TEXT * 15, window=10**6)])
    assert sum(sizes) == len(reply.tokens[TEXT * 15]["logprobs"]) > 2048
    assert max(sizes) < 128


@pytest.mark.parametrize(
    ("family", "config"),
    [("granite", {"logits_scaling": 3.0}), ("gemma2", {"final_logit_softcapping": 5.0}), ("cohere", {})],
)
def test_scaling_or_capping_logits_takes_no_second_pass_of_the_layers(tmp_path, family, config, monkeypatch):
    save_tiny_model(tmp_path, family, **config)
    passes = []
    with closing(open_model(tmp_path)) as model:
        model.submit([document("a")])[0].result(60)
        embed = torch.nn.functional.embedding
        monkeypatch.setattr(torch.nn.functional, "embedding", lambda *a: passes.append(a) or embed(*a))
        model.submit([document(TEXT)])[0].result(60)
    assert len(passes) == 1


def test_what_cannot_be_scored_is_refused_without_weights(tiny):
    requests = [document(""), document(TEXT * 30, prompt="Say:"), document(TEXT * 30)]
    requests += [
        document("a", at_ids=(pack(table, ID),)) for table in (np.ones((2, 5)), np.full((1, 5), 999))
    ]
    refused = open_model(tiny).check(requests).refused
    assert list(refused) == [0, 1, 3, 4]
    for why, expected in zip(refused.values(), ("empty", "context", "tokenizer", "tokenizer"), strict=True):
        assert expected in why
