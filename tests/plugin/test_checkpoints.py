"""Local checkpoints through pytest."""

import json
import shutil

import pytest

# pytester forgets the modules that a test imports, and torch cannot be imported twice.
import transformers.modeling_utils  # noqa: F401

from tests.support import MODEL, MODEL_COMMIT
from tests.tiny_models import CHAT_TEMPLATE, save_tiny_model

SHORT = "[decoding]\nmax_new_tokens = 6"


def outputs(project, run):
    return [row["output"] for row in project.read(f"{run}/outputs.jsonl")]


def test_a_warm_run_imports_no_torch_and_new_weights_in_place_are_noticed(project, monkeypatch):
    project.suite(SHORT, n=4)
    save_tiny_model(project.path / "ckpt")
    project.baseline("ckpt")
    model = project.read("base/manifest.json")["subject"]["model"]
    assert (model["name"], model["device"], model["dtype"]) == ("ckpt", "cpu", "float32")
    assert str(project.path) not in (project.path / "base/manifest.json").read_text()
    with monkeypatch.context() as patch:
        project.write("blocked/torch.py", "raise RuntimeError('torch was imported')")
        patch.syspath_prepend(project.path / "blocked")
        assert project.run("ckpt", baseline="base", out="warm").ret == 0
    assert outputs(project, "warm") == outputs(project, "base")
    assert "dtype: float32 in the baseline, bfloat16 now" in project.refused(
        "ckpt", "--modeleval-dtype=bfloat16", baseline="base"
    )
    save_tiny_model(project.path / "ckpt", seed=1)
    project.run("ckpt", baseline="base", out="new")
    assert outputs(project, "new") != outputs(project, "base")


def test_another_chat_template_is_a_difference(project):
    project.suite(SHORT, n=2)
    project.baseline(save_tiny_model(project.path / "a"))
    other = save_tiny_model(project.path / "b", chat_template="Hello. " + CHAT_TEMPLATE)
    assert "--modeleval-vary tokenizer" in project.refused(other, baseline="base")


def test_a_prompt_too_long_for_the_context_is_refused_by_id(project):
    project.suite(SHORT, n=3, prompt=lambda i: "zq " * (5000 if i == 1 else 1))
    assert "item 'q1'" in project.refused(save_tiny_model(project.path / "ckpt"))


def test_likelihoods_budgets_and_confidence_in_one_run(project):
    project.suite('scorer = "likeliest"', n=4, name="pick", choices=["red", "blue"], answer="blue")
    project.suite(
        "budgets = [2]\nconfidence = true\n[metrics]\nlong = { scorer = 'regex', pattern = '(?s).{9}' }\n"
        + SHORT,
        n=4,
    )
    project.baseline(save_tiny_model(project.path / "ckpt"))
    rows = project.read("base/outputs.jsonl")
    picks = {
        row["id"]: row["extracted"] for row in project.read("base/scores.jsonl") if row["suite"] == "pick"
    }
    assert picks == {
        r["id"]: "AB"[r["logprobs"]["blue"] > r["logprobs"]["red"]] for r in rows if r["suite"] == "pick"
    }
    cut = {row["id"]: row["value"] for row in project.read("base/scores.jsonl") if row["metric"] == "long@2"}
    assert cut == {
        r["id"]: len(r["output"][: r["token_ends"][1]].strip()) >= 9 for r in rows if r["suite"] == "quiz"
    }
    assert len(project.read("base/confidence.jsonl")) == 4


@pytest.fixture
def trained(project, real_model):
    """A few real Trainer steps on the real model, in full and as a LoRA adapter."""
    import peft
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    ids = tokenizer("The capital of Peru is Lima.")["input_ids"]
    for name in ("full", "lora"):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            MODEL, revision=MODEL_COMMIT, dtype="float32"
        )
        if name == "lora":
            model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", revision=MODEL_COMMIT))
        settings = transformers.TrainingArguments(
            name, max_steps=2, save_steps=2, learning_rate=1e-4, optim="sgd", report_to=[], use_cpu=True
        )
        data = [{"input_ids": ids, "labels": ids}] * 2
        transformers.Trainer(model, settings, train_dataset=data, processing_class=tokenizer).train()
    yield ["full/checkpoint-2", "lora/checkpoint-2"]
    shutil.rmtree(project.path / "full")


def test_trained_checkpoints_compare_against_their_base_with_no_override(project, trained):
    rows = [
        {"prompt": f"What is the capital of {c}?", "answer": a}
        for c, a in (("Peru", "Lima"), ("Japan", "Tokyo"))
    ]
    project.suite('scorer = "contains"\n[decoding]\nmax_new_tokens = 10', rows=rows)
    assert project.metric(project.baseline(f"{MODEL}@{MODEL_COMMIT}"))["k"] == 2
    hashes = set()
    for checkpoint in trained:
        assert project.run(checkpoint, baseline="base", out=checkpoint[:4] + "-run").ret == 0
        manifest = project.read(f"{checkpoint[:4]}-run/manifest.json")
        assert manifest["baseline"]["differences"] == []
        hashes |= {side["subject"]["model"]["hash"] for side in (manifest, manifest["baseline"])}
    assert len(hashes) == 3, json.dumps(sorted(hashes))


def test_a_quick_gate_asks_a_checkpoint_and_its_baseline_only_for_the_waves_that_are_drawn(project):
    size = 600
    project.suite("[decoding]\nmax_new_tokens = 1", n=size)
    save_tiny_model(project.path / "old")
    save_tiny_model(project.path / "new", rms_norm_eps=1.1e-6)
    assert project.run("new", "--modeleval-quick=0.2", baseline="old", out="quick").ret == 0
    counted = project.read("quick/manifest.json")["passed_early"]["counted"]
    project.run("old", out="full")
    assert counted <= project.read("full/manifest.json")["reused"] < size / 2
