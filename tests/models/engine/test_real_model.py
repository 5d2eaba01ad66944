import pytest
import torch
from transformers import AutoTokenizer

from tests.models.engine.reference import Reference, ask, chat, open_model, plain, written
from tests.support import MODEL, MODEL_COMMIT

EXAMPLES = "".join(f"Question: What is {n} plus {n + 1}?\nAnswer: {2 * n + 1}\n\n" for n in range(12))


def test_replies_and_likelihoods_equal_transformers(real_model):
    requests = [
        chat("What is the capital of France? Answer in one word.", max_new_tokens=16),
        chat("Write a line about the sea, with an emoji.", max_new_tokens=16),
        *(plain(f"{EXAMPLES}Question: What is {n} plus 2?\nAnswer:", max_new_tokens=8) for n in (3, 14, 15)),
    ]
    stopped = plain(f"{EXAMPLES}Question: What is 3 plus 2?\nAnswer:", stop=("\n\nQuestion:",))
    scored = plain("The capital of France is", continuations=("Paris", "Rome", "a small village"))

    *replies, short, likelihoods = ask(f"{MODEL}@{MODEL_COMMIT}", [*requests, stopped, scored])

    reference = Reference(real_model)
    assert reference.model.dtype == torch.float32
    assert written(replies) == [reference.reply(request) for request in requests]
    assert "Paris" in replies[0].output
    assert (replies[0].finish_reason, replies[2].finish_reason) == ("stop", "length")
    assert (short.output, short.finish_reason) == (replies[2].output.split("\n")[0], "stop")
    for option, logprob in likelihoods.logprobs.items():
        expected = reference.logprob(reference.ids(scored.prompt), reference.ids(f" {option}"))
        assert logprob == pytest.approx(expected, abs=1e-3)


def test_a_hub_id_and_its_folder_are_one_model(real_model):
    named, folder = open_model(f"{MODEL}@{MODEL_COMMIT}"), open_model(real_model)
    assert (named.identity.commit, folder.identity.commit) == (MODEL_COMMIT, None)
    assert (named.identity.hash, named.cache_key) == (folder.identity.hash, folder.cache_key)
    assert (named.identity.dtype, named.identity.tokenizer.end_ids) == ("float32", (2,))


def test_saving_the_tokenizer_again_changes_its_files_and_not_its_probe(real_model, tmp_path):
    AutoTokenizer.from_pretrained(real_model).save_pretrained(tmp_path)
    before = open_model(real_model).identity.tokenizer
    after = open_model(real_model, tokenizer=str(tmp_path)).identity.tokenizer
    assert after.hash != before.hash
    assert (after.probe, after.end_ids) == (before.probe, before.end_ids)
