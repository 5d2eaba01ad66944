"""Both engines give what transformers gives for one prompt at a time."""

import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from transformers.models.mistral.modeling_mistral import MistralMLP

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.engine.fallback import PADDABLE_RECURRENT_FAMILIES, GenerateEngine
from pytest_modeleval.models.engine.hardware import TUNINGS
from pytest_modeleval.models.engine.support import ENGINE_FAMILIES
from tests.models.checkpoint.editing import edit_weights
from tests.models.engine.cuda_path import as_if_on_cuda
from tests.models.engine.families import EXPERTS, MIXED, NO_SOFT_CAP, SETTINGS, SLIDING
from tests.models.engine.reference import Reference, ask, ask_and_see_how, chat, open_model, plain, written
from tests.tiny_models import save_tiny_model, tiny_tokenizer


def words(seed, count):
    """Random words, the same for the same seed."""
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
# For each case: the family, its settings, and the engine that must serve it.
CASES = {
    **{family: (family, SETTINGS.get(family, {}), "shared-prefix") for family in ENGINE_FAMILIES},
    "yarn": ("qwen2", rope("yarn", original_max_position_embeddings=512), "shared-prefix"),
    "layer-scaled": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "shared-prefix"),
    "long-window": ("mistral", {"sliding_window": 100}, "shared-prefix"),
    **{
        f"{family}-slides": (family, MIXED | {"use_sliding_window": True}, "shared-prefix")
        for family in ("qwen2", "qwen3", "smollm3")
    },
    "phi3-slides": ("phi3", SLIDING, "shared-prefix"),
    "ministral3-slides": ("ministral3", SLIDING, "shared-prefix"),
    "state-space": ("mamba", {}, "generate"),
    "encoder-decoder": ("t5", {}, "generate"),
    "long-rope": ("llama", LONG_ROPE, "generate"),
}


@pytest.mark.parametrize(("family", "config", "engine"), CASES.values(), ids=CASES)
def test_replies_and_likelihoods_equal_transformers(tmp_path, family, config, engine):
    folder = save_tiny_model(tmp_path, family, **config)
    reference, requests = Reference(folder), mixed_requests()
    if family in SETTINGS:
        requests = requests[::2]
    options = ("Paris", "Paris is", "Paris is the capital", "two and two")
    scored = plain(words(1, 150) + " Answer:", continuations=options)

    expected_replies = [reference.reply(request) for request in requests]

    *replies, likelihoods = ask(folder, [*requests, scored])

    assert open_model(folder).identity.engine == engine
    assert written(replies) == expected_replies
    if engine == "shared-prefix":
        with as_if_on_cuda(page=32, node_overhead=64):
            recorded_replies, decode_steps = ask_and_see_how(folder, requests[:-1], device="cpu")
        assert written(recorded_replies) == expected_replies[:-1]
        assert decode_steps == (NO_SOFT_CAP if family == "gemma2" else "recorded")
    assert len({reply.output for reply in replies}) > 3
    assert [reply.prompt_tokens for reply in replies] == [len(reference.ids(r.prompt)) for r in requests]
    for option in options:
        ids = reference.tokenizer.encode(
            option if reference.seq2seq else f" {option}", add_special_tokens=False
        )
        expected = reference.logprob(reference.ids(scored.prompt), ids)
        assert likelihoods.logprobs[option] == pytest.approx(expected, rel=1e-4)


def test_dynamic_rope_is_not_affected_by_other_prompts(tmp_path):
    folder = save_tiny_model(tmp_path, max_position_embeddings=32, **rope("dynamic"))
    requests = [plain("z" * length) for length in (100, 50, 5, 50)]
    assert open_model(folder).identity.engine == "generate"
    assert written(ask(folder, requests)) == [Reference(folder).reply(request) for request in requests]


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_the_paths_for_other_devices_give_the_same_replies(tmp_path, family, monkeypatch):
    folder, long = save_tiny_model(tmp_path, family, **SETTINGS.get(family, {})), words(3, 900)
    requests = [
        *mixed_requests(),
        plain(long),
        plain(f"{long} two"),
        *[plain("the", temperature=2.0, top_p=0.8)] * 2,
    ]
    requests += [
        plain(prompt, continuations=("Paris is", "Paris is the", long)) for prompt in ("Answer:", "")
    ]
    expected = ask(folder, requests)
    with as_if_on_cuda():
        as_on_cuda = ask(folder, requests)
    monkeypatch.setitem(TUNINGS, "cpu", TUNINGS["mps"])
    as_on_mps = ask(folder, requests)
    for replies in (as_on_cuda, as_on_mps):
        assert written(replies) == written(expected)
        for reply, same in zip(replies[-2:], expected[-2:], strict=True):
            assert reply.logprobs == pytest.approx(same.logprobs, rel=1e-4)
    reference = Reference(folder)
    ids = reference.tokenizer.encode(long, add_special_tokens=False)
    assert expected[-1].logprobs[long] == pytest.approx(reference.logprob([0], ids), rel=1e-5)


RECURRENT = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8}
RECURRENT |= {"linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
RECURRENT |= EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
PADDED = {
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"], RECURRENT),
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 4, "chunk_size": 8},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 16},
    "nemotron_h": {"layers_block_type": ["mamba", "attention"], "mamba_num_heads": 4, "mamba_head_dim": 16}
    | {"n_groups": 1, "ssm_state_size": 4, "chunk_size": 8},
    "llama": LONG_ROPE,
}


@pytest.mark.parametrize("family", [*PADDABLE_RECURRENT_FAMILIES, "llama"])
def test_the_fallback_fills_its_batches_with_prompts_of_any_length(tmp_path, family, monkeypatch):
    folder, sizes = save_tiny_model(tmp_path, family, **PADDED.get(family, {})), []
    # Biases start at zero, which would hide padding that leaks into a state.
    torch.manual_seed(0)
    edit_weights(folder, lambda weights: [weights[name].normal_() for name in weights if "bias" in name])

    def noting_sizes(run_batch):
        def run(engine, batch):
            sizes.append(len(batch))
            run_batch(engine, batch)

        return run

    for method in ("_write", "_score"):
        monkeypatch.setattr(GenerateEngine, method, noting_sizes(getattr(GenerateEngine, method)))
    requests = [plain(words(seed, 3 * seed + 1), max_new_tokens=5) for seed in range(4)]
    scored = [replace(request, continuations=("two", "the capital")) for request in requests]

    replies, reference = ask(folder, [*requests, *scored]), Reference(folder)

    assert sizes == [4, 8]
    assert written(replies[:4]) == [reference.reply(request) for request in requests]
    two = reference.tokenizer.encode(" two", add_special_tokens=False)
    expected = [reference.logprob(reference.ids(request.prompt), two) for request in requests]
    assert [reply.logprobs["two"] for reply in replies[4:]] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_close_to_full(tmp_path, each_path, dtype):
    folder = save_tiny_model(tmp_path, "mistral", initializer_range=0.1)
    requests = [plain(words(1, 80), continuations=("Paris is", "two and two")), *mixed_requests()[:4]]
    (full, *_), (half, *replies) = ask(folder, requests), ask(folder, requests, dtype=dtype)
    assert half.logprobs == pytest.approx(full.logprobs, rel=0.01)
    assert half.logprobs != pytest.approx(full.logprobs, rel=1e-6)
    assert all(reply.output_tokens for reply in replies)


def test_settings_saved_with_the_checkpoint_do_not_steer_decoding(tmp_path, each_path):
    folder = save_tiny_model(tmp_path, "mistral")
    requests = [chat("Hi"), plain("the", max_new_tokens=40), chat("Hi", temperature=5.0)]
    expected = written(ask(folder, requests))
    leaks = {"do_sample": True, "temperature": 0.1, "top_k": 2, "repetition_penalty": 9.0, "num_beams": 3}
    leaks |= {"max_length": 5, "suppress_tokens": list(range(8, 200)), "use_cache": False}
    for name, more in (("generation_config.json", {}), ("config.json", {"dtype": "bfloat16"})):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | leaks | more))
    assert written(ask(folder, requests)) == expected


def test_the_end_ids_of_checkpoint_and_tokenizer_both_end_a_reply(tmp_path, each_path):
    folder = save_tiny_model(tmp_path, "mistral")
    third = Reference(folder).tokens(plain("the"))[2]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [third]}))
    [reply] = ask(folder, [plain("the")])
    assert open_model(folder).identity.tokenizer.end_ids == (1, third)
    assert (reply.finish_reason, reply.output_tokens) == ("stop", 3)


def test_token_ends_give_the_output_of_every_smaller_budget(tiny):
    *shorter, whole = ask(tiny, [plain("the", max_new_tokens=n) for n in range(1, 13)])
    assert len(whole.token_ends) == whole.output_tokens == 12
    for reply, end in zip(shorter, whole.token_ends, strict=False):
        assert whole.output[:end].rstrip("\ufffd") == reply.output.rstrip("\ufffd")


def test_nan_is_an_error_for_the_requests_that_meet_it_and_no_others(tmp_path, each_path):
    folder = save_tiny_model(tmp_path, "mistral")
    poisoned = tiny_tokenizer().convert_tokens_to_ids(["~"])
    healthy = [plain(words(seed, seed), max_new_tokens=3) for seed in range(1, 9)]
    expected = written(ask(folder, healthy))
    edit_weights(
        folder, lambda w: w["model.embed_tokens.weight"].index_fill_(0, torch.tensor(poisoned), math.nan)
    )
    sick = [plain("a ~ b"), plain("a ~ b", temperature=1.0), plain("a ~ b", continuations=("c",))]

    with closing(open_model(folder)) as model:
        futures = model.submit([*sick, *healthy])
        for future in futures[:3]:
            with pytest.raises(ModelError, match="NaN"):
                future.result(60)
        assert written(future.result(60) for future in futures[3:]) == expected
        assert written(future.result(60) for future in model.submit(healthy)) == expected


def test_running_out_of_memory_shrinks_the_batch_and_changes_no_reply(tmp_path, each_path, monkeypatch):
    folder = save_tiny_model(tmp_path, "mistral")
    requests = [plain(words(seed, 30), seed, temperature=seed % 2 * 1.0) for seed in range(12)]
    expected, calls = written(ask(folder, requests)), []
    forward = MistralMLP.forward

    def limited(self, hidden):
        calls.append(hidden.numel() // hidden.shape[-1])
        # Once in the middle of the replies, and whenever the batch is large.
        if len(calls) == 12 or calls[-1] > 300:
            raise torch.OutOfMemoryError("out of memory")
        return forward(self, hidden)

    def embed_unless_repeated(self, ids):
        if ids.flatten().bincount().max() > 60:
            raise torch.OutOfMemoryError("out of memory")
        return self.weight[ids]

    monkeypatch.setattr(MistralMLP, "forward", limited)
    with closing(open_model(folder)) as model:
        assert written(future.result(60) for future in model.submit(requests)) == expected
        assert max(calls) > 300
        # The shared-prefix engine can read a prompt in pieces, so even the smallest piece must be too much.
        monkeypatch.setattr(torch.nn.Embedding, "forward", embed_unless_repeated)
        huge, small = model.submit([plain("z" * 1000), requests[0]])
        with pytest.raises(ModelError, match="not enough memory"):
            huge.result(60)
        assert written([small.result(60)]) == expected[:1]


def test_a_prompt_that_fits_only_in_small_steps_is_answered(tmp_path, monkeypatch):
    folder, request = save_tiny_model(tmp_path, "mistral"), plain(words(1, 600))
    expected, forward = written(ask(folder, [request])), MistralMLP.forward

    def limited(self, hidden):
        if hidden.shape[1] > 100:
            raise torch.OutOfMemoryError("out of memory")
        return forward(self, hidden)

    monkeypatch.setattr(MistralMLP, "forward", limited)
    assert written(ask(folder, [request])) == expected


@pytest.mark.parametrize("each_path", ["shared-prefix", "generate"], indirect=True)
def test_batches_grow_again_after_memory_ran_out_once(tmp_path, each_path, monkeypatch):
    folder, sizes = save_tiny_model(tmp_path, "mistral"), []
    forward = MistralMLP.forward

    def short_of_memory_once(self, hidden):
        tokens = hidden.numel() // hidden.shape[-1]
        if tokens > 1 and not sizes:
            sizes.append(0)
            raise torch.OutOfMemoryError("out of memory")
        if sizes:
            sizes.append(tokens)
        return forward(self, hidden)

    monkeypatch.setattr(MistralMLP, "forward", short_of_memory_once)
    # Each prompt is one token, so a pass has as many tokens as rows.
    requests = [plain("", max_new_tokens=2)] * 40
    with closing(open_model(folder, device="cpu")) as model:
        for batch in (requests[:2], requests):
            assert all(future.result(60) for future in model.submit(batch))
    assert sizes[:2] == [0, 1]
    assert max(sizes) >= 16


def test_a_small_budget_changes_no_reply(tiny, monkeypatch):
    expected = written(ask(tiny, mixed_requests()))
    monkeypatch.setattr("pytest_modeleval.models.engine.shared_prefix.cache_budget", lambda *_: 200_000)
    assert written(ask(tiny, mixed_requests())) == expected


def test_many_rows_and_many_threads_change_no_reply(tiny):
    def converse(seed):
        text = words(0, 100) + words(seed, seed % 30)
        for _ in range(2):
            request = plain(text, max_new_tokens=3 + seed % 70)
            reply = model.submit([request])[0].result(60)
            text += reply.output + " and"
        return request, reply

    with closing(open_model(tiny)) as model, ThreadPoolExecutor(80) as pool:
        requests, replies = zip(*pool.map(converse, range(80)), strict=True)
    reference = Reference(tiny)
    assert written(replies[::9]) == [reference.reply(request) for request in requests[::9]]
    assert written(replies) == written(ask(tiny, requests))
