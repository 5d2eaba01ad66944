"""The real llama.cpp, sent token ids, against the same weights as a checkpoint."""

from dataclasses import replace

import pytest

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
from tests.models.endpoint.test_llama_cpp import PROGRAMS, python_server, write_gguf
from tests.servers import serving
from tests.tiny_models import save_tiny_model


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


def test_llama_cpp_scores_as_the_checkpoint_does(checkpoint, tmp_path):
    # It would add no start token to a text, and the checkpoint has one.
    file, tokenizer = write_gguf(checkpoint, tmp_path / "tiny.gguf", start_token=False), str(checkpoint)
    [likeliest] = run_here(tokenizer, replace(DOCUMENT, top=20))
    drift = replace(DOCUMENT, top=20, at_ids=(likeliest.tokens[TEXT]["top_ids"],))
    requests = [*REQUESTS, scoring("Two", " and<|end|> two<|start|>"), drift]
    command = [PROGRAMS / "llama-server", "-m", file, "--alias", "tiny", "-c", "512", "-np", "2", "-t", "1"]
    with serving(command, "/health") as url:
        found = checked(f"{url}#tiny", *requests, scoring("", TEXT * 4), tokenizer=tokenizer)
        served = ask(None, *requests, address=f"{url}#tiny", tokenizer=tokenizer)
        without = checked(f"{url}#tiny", CHOICES).refused[0]
    assert (found.logprobs.route, found.logprobs.tokens) == ("llama.cpp", "likeliest")
    assert list(found.refused) == [len(requests)]
    assert "Set a window of at most 254" in found.refused[len(requests)]
    assert "For llama.cpp, also name the model's tokenizer" in without

    for pair in zip(served, run_here(tokenizer, *requests), strict=True):
        assert_alike(*pair, tolerance=5e-3)
    at = table(served[-1], "at_logprobs")
    assert UNLISTED not in at
    assert at == pytest.approx(table(likeliest, "top_logprobs"), abs=0.05)


def test_llama_cpp_python_takes_no_ids_and_so_is_sent_text(checkpoint, tmp_path):
    with python_server(write_gguf(checkpoint, tmp_path / "tiny.gguf")) as url:
        found = checked(f"{url}#tiny", CHOICES, replace(DOCUMENT, top=20), tokenizer=str(checkpoint))
    assert found.logprobs.tokenizer is None
    assert list(found.refused) == [1]
    assert "This server takes none" in found.refused[1]
