"""Both engines give what transformers gives for one prompt at a time."""

import random

import pytest

from pytest_modeleval.backends.local.architecture import ENGINE_FAMILIES
from tests.backends.local.reference import Reference, ask, chat, open_model, plain, written
from tests.tiny_models import save_tiny_model


def words(seed, count):
    vocabulary = ["the", "capital", "of", "France", "is", "two", "and", "four", "42", "tools", "zq"]
    return " ".join(random.Random(seed).choices(vocabulary, k=count))


def mixed_requests():
    """Nested prefixes, equal prompts, a prompt that begins another, and lengths around a page's."""
    examples, other = words(1, 150), words(2, 60)
    requests = [plain(f"{examples} {words(seed, seed)}") for seed in range(4)]
    requests += [plain(f"{examples} {other} {words(seed, 3)}", max_new_tokens=7) for seed in range(3)]
    requests += [chat(words(seed, 17 * seed + 1)) for seed in range(3)]
    return [*requests, requests[1], plain(""), plain(words(9, 40), max_new_tokens=40)]


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0, **more}}


LONG_ROPE = rope(
    "longrope", short_factor=[1.0] * 4, long_factor=[3.0] * 4, original_max_position_embeddings=64
)
CASES = {
    **{family: (family, {}, "shared-prefix") for family in ENGINE_FAMILIES},
    "yarn": ("qwen2", rope("yarn", original_max_position_embeddings=512), "shared-prefix"),
    "layer-scaled": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "shared-prefix"),
    "window-never-reached": ("mistral", {"sliding_window": 2048}, "shared-prefix"),
    "sliding-window": ("mistral", {"sliding_window": 8}, "generate"),
    "some-layers-slide": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
        "generate",
    ),
    "soft-capped": ("gemma2", {"sliding_window": 8}, "generate"),
    "state-space": ("mamba", {}, "generate"),
    "encoder-decoder": ("t5", {}, "generate"),
    "long-rope": ("llama", LONG_ROPE, "generate"),
}


@pytest.mark.parametrize(("family", "config", "engine"), CASES.values(), ids=CASES)
def test_replies_and_likelihoods_equal_transformers(tmp_path, family, config, engine):
    folder = save_tiny_model(tmp_path, family, **config)
    reference, requests = Reference(folder), mixed_requests()
    options = ("Paris", "Paris is", "Paris is the capital", "two and two")
    scored = plain(words(1, 150) + " Answer:", continuations=options)

    *replies, likelihoods = ask(folder, [*requests, scored])

    assert open_model(folder).identity.engine == engine
    assert written(replies) == [reference.reply(request) for request in requests]
    assert len({reply.output for reply in replies}) > 3
    assert [reply.prompt_tokens for reply in replies] == [len(reference.ids(r.prompt)) for r in requests]
    for option in options:
        ids = reference.tokenizer.encode(
            option if reference.seq2seq else f" {option}", add_special_tokens=False
        )
        expected = reference.logprob(reference.ids(scored.prompt), ids)
        assert likelihoods.logprobs[option] == pytest.approx(expected, rel=1e-4)
