"""llama.cpp's own server and llama-cpp-python's, serving a tiny checkpoint as GGUF."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from pytest_modeleval.errors import Misuse, ModelError
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.records import Decoding, Request
from tests.models.endpoint.asking import ask, chat, checked
from tests.servers import serving
from tests.tiny_models import save_tiny_model

PROGRAMS = Path(__file__).parents[3] / ".venv" / "llama" / "bin"
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}<|start|>assistant\n"
)
QUESTION = "Question: What is the capital of France? Answer:"
CHOICES = Request(
    QUESTION, Decoding(), continuations=("Paris", "The sum of é and 日本 is 42."), per_token=True
)
DOCUMENT = Request("", Decoding(), continuations=(QUESTION,), per_token=True)


def write_gguf(checkpoint, path, start_token=True):
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_head_count(heads["q_proj"])
    file.add_head_count_kv(heads["k_proj"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("gpt-2")
    file.add_token_list(tokens)
    file.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    file.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    file.add_bos_token_id(config["bos_token_id"])
    file.add_eos_token_id(config["eos_token_id"])
    file.add_add_bos_token(start_token)
    file.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(checkpoint / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves of a head.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


def python_server(file):
    command = [PROGRAMS / "python", "-I", "-m", "llama_cpp.server", "--model", file, "--model_alias", "tiny"]
    return serving([*command, "--n_ctx", "256", "--n_threads", "1", "--n_threads_batch", "1"])


def test_llama_cpp_s_server(checkpoint, tmp_path):
    file = write_gguf(checkpoint, tmp_path / "tiny.gguf")
    # Random weights write broken UTF-8, which the server cannot send.
    letters = {"grammar": "root ::= [a-z ]+"}
    tools = ({"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}},)
    command = [PROGRAMS / "llama-server", "-m", file, "--alias", "tiny", "--jinja", "-c", "512", "-t", "1"]
    with serving(command, "/health") as url:
        address = f"{url}#tiny"
        greedy = [chat(seed=seed, max_new_tokens=8, extra=letters) for seed in (1, 2)]
        sampled = [
            chat(seed=seed, max_new_tokens=8, extra=letters, temperature=1.0, top_k=5) for seed in (1, 2)
        ]
        plain = Request(QUESTION, Decoding(max_new_tokens=8, extra=letters))
        found = checked(address, *greedy, *sampled, plain)
        assert (found.refused, found.unsent) == ({}, ())
        replies = [reply.output for reply in ask(None, *greedy, *sampled, address=address)]
        assert replies[0] == replies[1]
        assert replies[2] != replies[3]
        long, too_long = (
            chat("The capital of France is Paris. " * n, max_new_tokens=8, extra=letters) for n in (40, 100)
        )
        assert ask(None, long, address=address).prompt_tokens > 250
        assert isinstance(ask(None, too_long, address=address), ModelError)

        thinking = chat(thinking=True, max_new_tokens=32, extra=letters)
        refused = checked(address, thinking, CHOICES, chat(tools=tools)).refused
        assert "the suite's tools" in refused[2]
        assert "no thinking mode" in refused[0]
        assert "no log-probabilities of a prompt" in refused[1]
        with pytest.raises(Misuse, match="answers to any name"):
            checked(f"{url}#other", greedy[0])


def test_llama_cpp_continues_a_prefill_unless_it_is_told_not_to(checkpoint, tmp_path):
    file = write_gguf(checkpoint, tmp_path / "tiny.gguf")
    command = [PROGRAMS / "llama-server", "-m", file, "--alias", "tiny", "--jinja", "-c", "512", "-t", "1"]
    decoding = Decoding(max_new_tokens=8, extra={"grammar": "root ::= [a-z]+"})
    prefilled = Request(
        [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "It is"}], decoding
    )
    # Jinja drops the line break at the very end of a template.
    as_text = Request("<|start|>user\nhi<|end|>\n<|start|>assistantIt is", decoding)
    with serving(command, "/health") as url:
        continued, completed = ask(None, prefilled, as_text, address=f"{url}#tiny", concurrency=1)
    assert (continued.output, continued.prompt_tokens) == (completed.output, completed.prompt_tokens)
    with serving([*command, "--no-prefill-assistant"], "/health") as url:
        assert "does not continue it" in checked(f"{url}#tiny", prefilled).refused[0]


def test_llama_cpp_python_scores_as_the_checkpoint_does(checkpoint, tmp_path):
    with python_server(write_gguf(checkpoint, tmp_path / "tiny.gguf")) as url:
        assert checked(f"{url}#tiny", CHOICES).unsent == ()
        assert checked(f"{url}#tiny", DOCUMENT).unsent == ("start token",)
        served = ask(None, CHOICES, DOCUMENT, address=f"{url}#tiny", concurrency=1)
    after_a_break = Request("\n", Decoding(), continuations=(QUESTION,), per_token=True)
    with closing(
        open_model(ModelOptions(str(checkpoint), device="cpu"), lambda key, compute: compute())
    ) as model:
        local = [future.result(120) for future in model.submit([CHOICES, after_a_break])]
    for ours, theirs in zip(local, served, strict=True):
        assert theirs.logprobs == pytest.approx(ours.logprobs, rel=2e-3)
        for text, tokens in ours.tokens.items():
            assert theirs.tokens[text]["logprobs"] == pytest.approx(tokens["logprobs"], abs=0.05)
            assert theirs.tokens[text]["greedy"] == tokens["greedy"]
            assert theirs.tokens[text]["ends"] == tokens["ends"] or not text.isascii()


def test_llama_cpp_python_is_refused_where_its_log_probabilities_are_a_token_off(checkpoint, tmp_path):
    with python_server(write_gguf(checkpoint, tmp_path / "tiny.gguf", start_token=False)) as url:
        assert "Use a checkpoint" in checked(f"{url}#tiny", CHOICES).refused[0]
