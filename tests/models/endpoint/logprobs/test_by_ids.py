"""A server that is sent token ids gives what the checkpoint gives, or is refused."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.models.endpoint.logprobs import by_ids
from pytest_modeleval.tokens import UNLISTED
from tests.models.endpoint.asking import ask, checked
from tests.models.endpoint.logprobs.asking_both import (
    CHOICES,
    DOCUMENT,
    REQUESTS,
    TEXT,
    assert_alike,
    run_here,
    scoring,
    table,
)
from tests.models.endpoint.logprobs.scoring_servers import ScoringServer, Sglang, Vllm, Weights
from tests.tiny_models import save_tiny_model


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return str(save_tiny_model(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="module")
def weights(checkpoint):
    return Weights(checkpoint)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return str(save_tiny_model(tmp_path_factory.mktemp("other"), seed=1))


@pytest.mark.parametrize(
    ("kind", "settings", "route", "tokens"),
    [
        (Vllm, {"scale_out": True}, "vLLM", "any"),
        (Vllm, {}, "vLLM", "likeliest"),
        (Vllm, {"max_logprobs": 5}, "vLLM", "own"),
        (Sglang, {}, "SGLang", "any"),
        (Sglang, {"old": True}, "SGLang", "likeliest"),
        (Sglang, {"only_v1": True}, "echo", "own"),
        (ScoringServer, {}, "echo", "own"),
    ],
)
def test_each_route_scores_as_the_checkpoint_does(kind, settings, route, tokens, checkpoint, weights, other):
    [theirs] = run_here(other, replace(DOCUMENT, top=20))
    drift = replace(DOCUMENT, top=20, at_ids=(theirs.tokens[TEXT]["top_ids"],))
    *local, local_drift = run_here(checkpoint, *REQUESTS, drift)
    with kind(weights, **settings) as server:
        found = checked(server.model, *REQUESTS, drift, tokenizer=checkpoint)
        *served, served_drift = ask(server, *REQUESTS, drift, tokenizer=checkpoint)
    assert (found.logprobs.route, found.logprobs.tokens, found.unsent) == (route, tokens, ())
    for pair in zip(served, local, strict=True):
        assert_alike(*pair)

    if tokens == "own":
        assert list(found.refused) == [len(REQUESTS)]
        assert "no ids of its 20 likeliest tokens" in found.refused[len(REQUESTS)]
        return
    assert found.refused == {}
    assert (table(served_drift, "top_ids") == table(local_drift, "top_ids")).all()
    at, wanted = table(served_drift, "at_logprobs"), table(local_drift, "at_logprobs")
    unlisted = at == UNLISTED
    assert at[~unlisted] == pytest.approx(wanted[~unlisted], abs=0.02)
    assert unlisted.any() == (tokens == "likeliest")
    assert (wanted <= table(local_drift, "top_logprobs")[:, -1:] + 0.02)[unlisted].all()


@pytest.mark.parametrize("kind", [Vllm, Sglang, ScoringServer])
def test_the_model_s_own_words_are_greedy_and_those_of_a_collapsed_one_are_not(kind, checkpoint, weights):
    # Find a prompt whose likeliest next token is still that token when the two are tokenized together.
    for prompt in (f"Two and {n}" for n in range(99)):
        ids = weights.tokenizer.encode(prompt)
        best = int(weights.logits(ids)[-1].argmax())
        word = weights.text(best)
        if weights.tokenizer.encode(prompt + word) == [*ids, best]:
            break
    request = scoring(prompt, word, " Paris", verbatim=True)
    collapsed = Weights(checkpoint)
    collapsed.model.lm_head.weight.data.zero_()
    with kind(weights) as server, kind(collapsed) as broken:
        replies = [ask(one, request, tokenizer=checkpoint) for one in (server, broken)]
    greedy = [[reply.tokens[text]["greedy"] for text in (word, " Paris")] for reply in replies]
    assert greedy == [[True, False], [False, False]]


@pytest.mark.parametrize(("kind", "named"), [(Vllm, True), (Sglang, True), (Vllm, False)])
def test_many_items_go_in_one_request(kind, named, checkpoint, weights):
    requests = [scoring(f"Question {n}:", "yes", "no", "Paris", "four") for n in range(24)]
    options = {"tokenizer": checkpoint} if named else {}
    with kind(weights) as server:
        ask(server, requests[0], **options)
        probes = len(server.posts) - 1
        server.posts.clear()
        served = ask(server, *requests, **options)
    assert len(server.posts) - probes == 3
    for reply, local in zip(served, run_here(checkpoint, *requests), strict=True):
        assert reply.logprobs == pytest.approx(local.logprobs, abs=1e-3)


def test_a_long_document_goes_in_several_requests(checkpoint, weights, monkeypatch):
    monkeypatch.setattr(by_ids, "TOKENS_AT_ONCE", 30)
    with Vllm(weights) as server:
        served = ask(server, CHOICES, DOCUMENT, CHOICES, tokenizer=checkpoint)
    for pair in zip(served, run_here(checkpoint, CHOICES, DOCUMENT, CHOICES), strict=True):
        assert_alike(*pair)
    assert [len(body["prompt"]) for _, body in server.posts[-3:-1]] == [2, 2]


@pytest.mark.parametrize("kind", [Vllm, Sglang, ScoringServer])
def test_a_prompt_that_the_server_cuts_fails_alone(kind, checkpoint, weights):
    with kind(weights, context=100, cuts=True) as server:
        before, cut, after = ask(server, CHOICES, scoring(TEXT * 2, "yes"), CHOICES, tokenizer=checkpoint)
    assert isinstance(cut, ModelError)
    assert "the server read 99 tokens" in str(cut)
    assert before.logprobs == after.logprobs


def test_a_window_is_never_made_smaller_to_fit(checkpoint, weights, tmp_path):
    fits, too_wide = (scoring("", TEXT * 2, window=window) for window in (98, 99))
    with Vllm(weights, context=100) as server:
        refused = checked(server.model, fits, too_wide, scoring(TEXT * 2, "a"), tokenizer=checkpoint).refused
        assert_alike(ask(server, fits, tokenizer=checkpoint), *run_here(checkpoint, fits))
    assert list(refused) == [1, 2]
    assert "Set a window of at most 98" in refused[1]
    assert "do not fit the server's context of 100" in refused[2]

    # This checkpoint would cut the text at 64 tokens, and this server would read on.
    short = str(save_tiny_model(tmp_path, max_position_embeddings=64))
    with Vllm(weights) as server:
        assert "at most 64" in checked(server.model, fits, tokenizer=short).refused[0]


def test_the_tokenizer_s_folder_needs_no_model_that_transformers_knows(checkpoint, weights, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "config.json").write_text(
        '{"model_type": "not-invented-yet", "auto_map": {"AutoConfig": "a.B"}}'
    )
    [local] = run_here(checkpoint, DOCUMENT)
    with Vllm(weights) as server:
        assert_alike(ask(server, DOCUMENT, tokenizer=str(folder)), local)
        (folder / "config.json").unlink()
        assert_alike(ask(server, DOCUMENT, tokenizer=str(folder)), local)


def shifted(tokenizer):
    """The same tokens, of which the last half have each other's ids."""
    vocabulary = tokenizer["model"]["vocab"]
    names = list(vocabulary)[len(vocabulary) // 2 :]
    vocabulary.update(zip(names, [vocabulary[name] for name in reversed(names)], strict=True))


def larger(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary.update({f"word{n}": n for n in range(len(vocabulary), 2 * len(vocabulary))})


def other_markup(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["<s>"], vocabulary["<pad>"] = vocabulary["<pad>"], vocabulary["<s>"]
    for token in tokenizer["added_tokens"]:
        token["id"] = vocabulary[token["content"]]


@pytest.mark.parametrize("kind", [Vllm, Sglang, ScoringServer])
@pytest.mark.parametrize("change", [shifted, larger, other_markup])
def test_a_wrong_tokenizer_is_refused(kind, change, checkpoint, weights, tmp_path):
    file = shutil.copytree(checkpoint, tmp_path / "wrong") / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    change(tokenizer)
    file.write_text(json.dumps(tokenizer))
    with kind(weights) as server:
        refusal = checked(server.model, CHOICES, tokenizer=str(file.parent)).refused[0]
    assert "Name the tokenizer of the model that it serves" in refusal


def test_a_server_may_spell_special_tokens_as_nothing(checkpoint):
    weights = Weights(checkpoint)
    weights.text = lambda id_: weights.tokenizer.decode([id_], skip_special_tokens=True)
    with Vllm(weights) as server:
        assert checked(server.model, CHOICES, tokenizer=checkpoint).refused == {}


def test_logits_are_not_taken_for_log_probabilities(checkpoint, weights):
    with Vllm(weights, logits=True) as server:
        assert "--logprobs-mode" in checked(server.model, CHOICES, tokenizer=checkpoint).refused[0]


def test_a_number_that_is_not_one_is_an_error(checkpoint):
    broken = Weights(checkpoint)
    broken.model.model.embed_tokens.weight.data[broken.tokenizer.encode("?")[-1]] = np.nan
    with Vllm(broken) as server:
        assert "not a number" in str(ask(server, CHOICES, tokenizer=checkpoint))


@pytest.mark.parametrize("name", ["tuned", "tiny:tuned"])
def test_sglang_s_own_route_scores_the_adapter_and_not_its_base(name, checkpoint, weights, other):
    with Sglang(weights, adapter=Weights(other)) as server:
        served = ask(server, CHOICES, address=f"{server.url}#{name}", tokenizer=checkpoint)
    assert server.posts[-1][0] == "/generate"
    assert_alike(served, *run_here(other, CHOICES))


def test_the_cache_s_key_follows_the_tokenizer_s_files(checkpoint, weights, tmp_path):
    copy, changed = (shutil.copytree(checkpoint, tmp_path / name) for name in ("copy", "changed"))
    (changed / "chat_template.jinja").write_text("{{ messages[0].content }}")
    keys = []
    with Vllm(weights) as server:
        for tokenizer in (None, checkpoint, str(copy), str(changed)):
            options = ModelOptions(server.model, revision="1", tokenizer=tokenizer)
            with closing(open_model(options, lambda key, compute: compute())) as model:
                keys.append((model.cache_key, model.logprobs_key))
    assert len({cache_key for cache_key, _ in keys}) == 1
    assert keys[1] == keys[2]
    assert len(set(keys)) == 3
