import random
from pathlib import Path

import pytest

from pytest_modeleval import Misuse, evaluate
from tests.tiny_models import BOS, END, PAD, save_tiny_model, tiny_tokenizer


def test_it_gives_the_verdict_again_and_again(project, capsys):
    project.suite()
    base = evaluate("evals", model=project.replies("a.jsonl"), out="base", quiet=True)
    assert (base.verdict, base.passed, base.metrics) == ("ungated", False, {"quiz::correct": 1})
    assert capsys.readouterr().out == ""
    worse = {"model": Path(project.replies("b.jsonl", wrong=range(10))), "baseline": base.folder}
    failed = evaluate([Path("evals")], **worse)
    assert (failed.verdict, bool(failed), failed.metrics) == ("fail", False, {"quiz::correct": 0.75})
    assert [gate[:2] for gate in failed.gates] == [("quiz::correct", False)]
    assert "FAILED quiz::correct" in capsys.readouterr().out
    assert evaluate("evals", **worse, tolerance=0.3).passed
    project.write("evals/test_plain.py", "def test_plain(): assert False")
    assert not evaluate("evals", **worse, tolerance=0.3).passed


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model": "absent.jsonl"}, "absent.jsonl: cannot be read"),
        ({"model": "a.jsonl", "tolerence": 0.1}, "Did you mean 'tolerance'"),
        ({"model": len}, "py:module:function"),
        ({}, "no --model"),
    ],
)
def test_misuse_raises_and_leaves_no_run(project, keys, said):
    project.suite(n=2)
    with pytest.raises(Misuse, match=said):
        evaluate("evals", **keys)
    assert list(project.path.glob("runs/*")) == []


def test_other_ranks_do_nothing(project, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert evaluate("evals", model="absent") is None
    assert not (project.path / "runs").exists()


def test_a_loaded_adapter_is_run_as_it_is_in_memory_and_left_so(project):
    import peft
    import torch
    import transformers

    project.suite("[decoding]\nmax_new_tokens = 6", n=3)
    model = transformers.AutoModelForCausalLM.from_pretrained(save_tiny_model(project.path / "ckpt"))
    model.model.layers[0].mlp.up_proj.weight.data.neg_()
    torch.manual_seed(0)
    settings = peft.LoraConfig(
        target_modules=["q_proj"], modules_to_save=["lm_head"], init_lora_weights=False
    )
    model, tokenizer = peft.get_peft_model(model, settings, adapter_name="ours").train(), tiny_tokenizer()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    states = torch.get_rng_state().tolist(), random.getstate()
    result = evaluate("evals", model=model, tokenizer=tokenizer, out="run")
    assert (torch.get_rng_state().tolist(), random.getstate()) == states
    assert all(module.training for module in model.modules())
    assert all(torch.equal(weights[name], value) for name, value in model.state_dict().items())
    assert list(result.folder.glob(".*")) == []
    for number, row in enumerate(project.read("run/outputs.jsonl")):
        asked = [{"role": "user", "content": f"say {number}"}]
        ids = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
        made = model.generate(**ids, max_new_tokens=6, do_sample=False)[0, ids["input_ids"].shape[1] :]
        # A random adapter may write special tokens that a reply leaves out.
        hidden = tokenizer.convert_tokens_to_ids([BOS, END, PAD, "<|start|>"])
        assert row["output"] == tokenizer.decode([token for token in made.tolist() if token not in hidden])
    with model.disable_adapter(), pytest.raises(Misuse, match="one active adapter"):
        evaluate("evals", model=model, tokenizer=tokenizer)
